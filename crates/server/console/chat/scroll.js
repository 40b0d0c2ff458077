// Keeping the conversation at its end while it grows, unless the reader has scrolled up.

import { byId } from '../ui/dom.js';

const NEAR_END_PIXELS = 40;

const scroller = byId('scroller');
let isPinned = true;
let lastTop = 0;

export function scrollToEnd() {
  isPinned = true;
  scroller.scrollTo(0, scroller.scrollHeight);
}

scroller.addEventListener('scroll', () => {
  // Only moving up lets go: the conversation may have grown since it was last scrolled to its end.
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PIXELS;
  isPinned = isAtEnd || (isPinned && scroller.scrollTop >= lastTop);
  lastTop = scroller.scrollTop;
});
// What the reader unfolds must not be pushed out of sight.
scroller.addEventListener('click', ({ target }) => {
  if (target instanceof Element && target.closest('details:not([open]) > summary, .zoom')) isPinned = false;
});
const growth = new ResizeObserver(() => isPinned && scrollToEnd());
for (const element of [scroller, ...scroller.children]) growth.observe(element);
