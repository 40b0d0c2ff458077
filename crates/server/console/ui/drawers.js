// The side panels, which slide over the conversation where the window has no room for them.

import { byId } from './dom.js';

/** Each panel, by the button that opens it. The style sheet hides a button whose panel is always shown. */
const DRAWERS = new Map([
  [byId('open-nav'), byId('nav')],
  [byId('open-details'), byId('details')],
]);

/** @param {HTMLElement | undefined} opened */
function show(opened) {
  for (const [opener, panel] of DRAWERS) {
    opener.ariaExpanded = String(panel === opened);
    panel.classList.toggle('open', panel === opened);
    panel.inert = opened !== undefined && panel !== opened;
  }
  byId('main').inert = opened !== undefined;
  byId('scrim').hidden = opened === undefined;
}

export function closeDrawers() {
  const opener = [...DRAWERS.keys()].find((one) => one.ariaExpanded === 'true');
  show(undefined);
  opener?.focus();
}

for (const [opener, panel] of DRAWERS) {
  opener.addEventListener('click', () => {
    show(panel);
    panel.focus();
  });
  panel.querySelector('.close')?.addEventListener('click', closeDrawers);
  // A link to the page that is already open changes no address.
  panel.addEventListener('click', ({ target }) => target instanceof Element && target.closest('a') && closeDrawers());
}
byId('scrim').addEventListener('click', closeDrawers);
addEventListener('keydown', ({ key }) => key === 'Escape' && !document.querySelector('dialog[open]') && closeDrawers());
for (const width of [760, 1180]) matchMedia(`(max-width: ${width}px)`).addEventListener('change', closeDrawers);
