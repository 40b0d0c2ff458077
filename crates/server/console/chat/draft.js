// Each session's unsent message. Like the token, it belongs to the tab and outlasts a reload.

import { newId } from '../api/request.js';
import { loadFile, removeFile, storeFile } from './stored-files.js';

/**
 * @import {FileKey} from './stored-files.js'
 * @typedef {{key: FileKey, name: string, size: number}} Attachment
 * @typedef {{key: string, route: 'turns' | 'steer'}} Try A try at sending whose answer may have been lost.
 */

const PREFIX = 'draft:';
/** By session. The message that will begin a new session is under the empty id. @type {Map<string, Draft>} */
const drafts = new Map();

export class Draft {
  text = '';
  /** @type {Attachment[]} */
  attachments = [];
  /** Sending the same message again repeats this, so that it cannot run twice. @type {Try | undefined} */
  tried;
  /** @type {Map<string, File>} */
  #files = new Map();
  #session;

  /** @param {string} session */
  static of(session) {
    const draft = drafts.get(session) ?? new Draft(session);
    drafts.set(session, draft);
    return draft;
  }

  /** Forgets every draft of this tab. */
  static async clearAll() {
    const names = Object.keys(sessionStorage).filter((name) => name.startsWith(PREFIX));
    await Promise.all(names.map((name) => Draft.of(name.slice(PREFIX.length)).clear()));
  }

  /** @param {string} session */
  constructor(session) {
    this.#session = session;
    Object.assign(this, JSON.parse(sessionStorage.getItem(PREFIX + session) ?? '{}'));
  }

  get isEmpty() {
    return !this.text.trim() && this.attachments.length === 0;
  }

  #save() {
    sessionStorage.removeItem(PREFIX + this.#session);
    try {
      if (this.text || !this.isEmpty) sessionStorage.setItem(PREFIX + this.#session, JSON.stringify(this));
    } catch {
      // A text beyond the browser's quota stays in the page.
    }
  }

  /** @param {Try | undefined} tried */
  setTry(tried) {
    this.tried = tried;
    this.#save();
  }

  /** @param {string} text */
  write(text) {
    this.text = text;
    this.setTry(undefined);
  }

  /** @param {File} file */
  async attach(file) {
    /** @type {FileKey} */
    const key = [Date.now(), newId()];
    this.#files.set(key[1], file);
    await storeFile(key, file);
    this.attachments.push({ key, name: file.name, size: file.size });
    this.setTry(undefined);
  }

  /** @param {Attachment[]} attachments */
  async detach(...attachments) {
    this.attachments = this.attachments.filter((one) => !attachments.includes(one));
    this.setTry(undefined);
    for (const { key } of attachments) this.#files.delete(key[1]);
    await Promise.all(attachments.map(({ key }) => removeFile(key)));
  }

  /** @param {Attachment} attachment */
  async read({ key, name }) {
    const file = this.#files.get(key[1]) ?? (await loadFile(key));
    if (!file) throw new Error(`the browser did not keep ${name}; remove it and attach it again`);
    return file;
  }

  /** @param {string} session */
  moveTo(session) {
    sessionStorage.removeItem(PREFIX + this.#session);
    drafts.delete(this.#session);
    drafts.set(session, this);
    this.#session = session;
    this.#save();
  }

  clear() {
    this.text = '';
    return this.detach(...this.attachments);
  }
}
