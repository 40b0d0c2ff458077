// The files of drafts, in the browser's database. Where a browser gives none, they last until the page is left.

const STORE = 'files';
/** A tab that is closed leaves its files behind. */
const KEEP_MS = 7 * 24 * 60 * 60 * 1000;

/** @type {Promise<IDBDatabase>} */
const opened = new Promise((resolve, reject) => {
  const opening = indexedDB.open('keelwork-drafts');
  opening.addEventListener('upgradeneeded', () => opening.result.createObjectStore(STORE));
  opening.addEventListener('success', () => resolve(opening.result));
  opening.addEventListener('error', () => reject(opening.error));
});

/**
 * Resolves once the request is committed, or to nothing if it failed.
 * @template T
 * @param {(store: IDBObjectStore) => IDBRequest<T>} ask
 * @returns {Promise<T | undefined>}
 */
async function transact(ask) {
  try {
    const transaction = (await opened).transaction(STORE, 'readwrite');
    const asked = ask(transaction.objectStore(STORE));
    return await new Promise((resolve) => {
      transaction.addEventListener('complete', () => resolve(asked.result));
      transaction.addEventListener('abort', () => resolve(undefined));
    });
  } catch {
    return undefined;
  }
}

/** @typedef {[number, string]} FileKey When it was attached, and an id. */

/** @param {FileKey} key @param {File} file */
export const storeFile = (key, file) => transact((store) => store.put(file, key));

/** @param {FileKey} key @returns {Promise<File | undefined>} */
export const loadFile = (key) => transact((store) => store.get(key));

/** @param {FileKey} key */
export const removeFile = (key) => transact((store) => store.delete(key));

transact((store) => store.delete(IDBKeyRange.upperBound([Date.now() - KEEP_MS])));
