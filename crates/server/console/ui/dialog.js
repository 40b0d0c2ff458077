// Asking before something that cannot be taken back.

import { el } from './dom.js';

/**
 * Resolves to whether the person agreed. The focus starts on a field, or else on the button that changes nothing.
 * @param {{title: string, yes: string, no?: string, isDangerous?: boolean}} question
 * @param {...(Node | false)} content
 * @returns {Promise<boolean>}
 */
export function confirm({ title, yes, no = 'Cancel', isDangerous = false }, ...content) {
  const agree = el('button', isDangerous ? 'danger' : 'primary', yes);
  agree.value = 'yes';
  const decline = el('button', '', no);
  decline.type = 'button';
  const form = el('form', '', el('h2', '', title), ...content, el('div', 'row end', decline, agree));
  form.method = 'dialog';
  const dialog = el('dialog', 'question', form);
  dialog.ariaLabel = title;
  decline.addEventListener('click', () => dialog.close());
  // The second click of the double click that opened it must not answer it.
  agree.addEventListener('click', (event) => event.detail > 1 && event.preventDefault());
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener('close', () => {
      dialog.remove();
      resolve(dialog.returnValue === 'yes');
    });
  });
}
