// The images and documents of stored messages. They need the token too, so they are fetched and not linked.

import { request, sessionPath } from '../api/request.js';
import { button, explain } from '../ui/action.js';
import { anchor, el, folded } from '../ui/dom.js';
import { counted, size, visible } from '../ui/format.js';

/** @import {FilePart, Frame, ImagePart} from '../api/types.js' */

const PREVIEW_BYTES = 20_000;

/** @param {Frame} frame @param {string} blob */
async function read({ session, seq = 0 }, blob) {
  return (await request('GET', sessionPath(session, 'events', seq, 'files', blob))).blob();
}

/** @param {ImagePart} part @param {Frame} frame */
export function image({ blob, name, width, height }, frame) {
  const element = el('img', '');
  element.alt = name ?? `Image, ${width} by ${height}`;
  element.addEventListener('load', () => URL.revokeObjectURL(element.src));
  read(frame, blob).then(
    (content) => (element.src = URL.createObjectURL(content)),
    () => (element.alt += ', which could not be loaded'),
  );
  const zoom = button('', 'zoom', () => (zoom.ariaPressed = String(zoom.ariaPressed !== 'true')));
  zoom.ariaPressed = 'false';
  zoom.title = 'Enlarge';
  zoom.append(element);
  return zoom;
}

/** @param {Blob} content @param {string} name */
function save(content, name) {
  const link = anchor(URL.createObjectURL(content), '');
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** The start of a text file, which is read when it is first unfolded. @param {() => Promise<Blob>} load */
function preview(load) {
  const text = el('pre', '');
  const element = folded('Preview', text);
  async function fill() {
    const content = await load();
    return (await content.slice(0, PREVIEW_BYTES).text()) + (content.size > PREVIEW_BYTES ? '\n…' : '');
  }
  element.addEventListener('toggle', async () => element.open && (text.textContent = await fill().catch(explain)));
  return element;
}

/** @param {FilePart} part @param {Frame} frame */
export function file({ blob, name = 'Unnamed file', media_type, bytes, pages, seconds }, frame) {
  const load = () => read(frame, blob);
  const facts = [media_type, pages && counted(pages, 'page'), seconds && `${seconds} s`, bytes && size(bytes)];
  const about = el(
    'div',
    'grow',
    el('b', 'cut', visible(name)),
    el('span', 'faint', facts.filter(Boolean).join(' · ')),
  );
  const download = button('Download', 'small', async () => save(await load(), name), name);
  return el('div', 'file', el('div', 'row', about, download), media_type.startsWith('text/') && preview(load));
}
