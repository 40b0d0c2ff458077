// The plugin graph as a picture: providers on the left, those who take from them on the right.

import { el } from '../ui/dom.js';

/**
 * @typedef {{from: number, to: number, port: string, optional: boolean}} Wire
 * @typedef {{plugins: {id: string, version: string, per_turn: boolean}[], wires: Wire[]}} Graph
 */

const [WIDTH, HEIGHT, COLUMN, ROW, MARGIN] = [150, 44, 230, 64, 4];

/** @param {string} tag @param {Record<string, string | number>} attributes @param {...(Node | string)} children */
function shape(tag, attributes, ...children) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * Each plugin stands just left of its nearest taker. A wire that crosses a column gets a lane there, so that it passes
 * behind no box.
 * @param {Graph} graph
 */
function layOut({ plugins, wires }) {
  const depth = plugins.map(() => 0);
  // Plugins come in the order of activation, so takers come after their providers.
  for (const { from, to } of wires.toSorted((a, b) => b.from - a.from))
    depth[from] = Math.max(depth[from], depth[to] + 1);
  const deepest = Math.max(...depth);
  const heights = Array.from({ length: deepest + 1 }, () => 0);
  /** @param {number} level @param {number} height */
  const place = (level, height) => {
    heights[level] += height;
    return { x: MARGIN + (deepest - level) * COLUMN, y: heights[level] - height / 2, level };
  };
  /** @type {Map<string, {x: number, y: number, level: number}>} */
  const lanes = new Map();
  const boxes = plugins.map((_, from) => {
    const furthest = Math.min(...wires.filter((wire) => wire.from === from).map((wire) => depth[wire.to]));
    for (let level = depth[from] - 1; level > furthest; level--) lanes.set(`${from} ${level}`, place(level, ROW / 3));
    return place(depth[from], ROW);
  });
  const height = Math.max(...heights);
  for (const spot of [...boxes, ...lanes.values()]) spot.y += (height - heights[spot.level]) / 2;
  const routes = wires.map(({ from, to }) => {
    const crossed = Array.from(
      { length: Math.max(depth[from] - depth[to] - 1, 0) },
      (_, step) => depth[from] - 1 - step,
    );
    return [boxes[from], ...crossed.flatMap((level) => lanes.get(`${from} ${level}`) ?? []), boxes[to]];
  });
  return { boxes, routes, height, width: deepest * COLUMN + WIDTH + 2 * MARGIN };
}

/** @param {{x: number, y: number}[]} stops */
function path(stops) {
  const bend = (COLUMN - WIDTH) / 2;
  const legs = stops
    .slice(1)
    .map(({ x, y }, last) => `H${x - 2 * bend} C${x - bend},${stops[last].y} ${x - bend},${y} ${x},${y}`);
  return `M${stops[0].x + WIDTH},${stops[0].y} ${legs.join(' ')} m-6,-4 l6,4 l-6,4`;
}

/** @param {Graph} graph */
export function drawGraph(graph) {
  const { plugins, wires } = graph;
  const { boxes, routes, width, height } = layOut(graph);
  const caption = el('p', 'faint mono');
  const lines = wires.map((wire, index) =>
    shape('g', { class: wire.optional ? 'wire optional' : 'wire' }, shape('path', { d: path(routes[index]) })),
  );
  const nodes = plugins.map(({ id, version, per_turn }, index) => {
    const takes = wires.filter((wire) => wire.to === index).map((wire) => `${wire.port} from ${plugins[wire.from].id}`);
    const gives = wires.filter((wire) => wire.from === index).map((wire) => `${wire.port} to ${plugins[wire.to].id}`);
    const ports = `${id} takes ${takes.join(', ') || 'nothing'}\n${id} gives ${gives.join(', ') || 'nothing'}`;
    const transform = `translate(${boxes[index].x},${boxes[index].y - HEIGHT / 2})`;
    const node = shape(
      'g',
      { class: 'node', transform, tabindex: 0, role: 'img', 'aria-label': ports },
      shape('rect', { width: WIDTH, height: HEIGHT, rx: 8 }),
      shape('text', { x: WIDTH / 2, y: 19 }, id.length > 19 ? `${id.slice(0, 18)}…` : id),
      shape('text', { x: WIDTH / 2, y: 34 }, per_turn ? `${version}, each turn` : version),
    );
    const light = () => {
      wires.forEach((wire, which) => lines[which].classList.toggle('lit', wire.from === index || wire.to === index));
      caption.textContent = ports;
    };
    node.addEventListener('pointerenter', light);
    node.addEventListener('focus', light);
    return node;
  });
  return [shape('svg', { viewBox: `0 0 ${width} ${height}`, width: '100%', height }, ...lines, ...nodes), caption];
}
