// Signing in and out. The token is kept for the tab.

import { Draft } from './chat/draft.js';
import { onPress } from './ui/action.js';
import { byId, find } from './ui/dom.js';
import { address } from './ui/links.js';

const login = find('login', HTMLDialogElement);
const field = find('token', HTMLInputElement);

export const isSigningIn = () => login.open;

/** A fragment is never sent to a server, so a link may carry the token. It is taken out of the history at once. */
export function takeTokenFromAddress() {
  const wanted = address();
  const token = wanted.get('token');
  if (token) {
    sessionStorage.setItem('token', token);
    wanted.delete('token');
    history.replaceState(null, '', `#${wanted}`);
    login.close();
  }
  // A host that authenticates by cookie has its own way out.
  byId('sign-out').hidden = sessionStorage.getItem('token') === null;
}

/** @param {() => void} reopen */
export function onSignIn(reopen) {
  login.addEventListener('submit', () => {
    sessionStorage.setItem('token', field.value.trim());
    field.value = '';
    reopen();
  });
}

addEventListener('unauthorized', () => {
  byId('refused').hidden = sessionStorage.getItem('token') === null;
  if (!login.open) login.showModal();
});
onPress(byId('sign-out'), async () => {
  await Draft.clearAll();
  sessionStorage.removeItem('token');
  // A fresh page holds nothing of what was read.
  history.replaceState(null, '', location.pathname);
  location.reload();
});
