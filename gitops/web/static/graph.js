// Draws the graph at the positions that the server has computed, or lists it where there is no room for that.

import { draw, linkTo, make, place } from "./dom.js";

const WIDTH = 196, HEIGHT = 44, COLUMN = 240, ROW = 56, MARGIN = 6, TEXT_LEFT = 28, TEXT_WIDTH = WIDTH - TEXT_LEFT - 8;
const ruler = document.createElement("canvas").getContext("2d");
const SIGNS = { Healthy: "✓", Progressing: "…", Degraded: "✕", Missing: "∅", Suspended: "‖", Unknown: "?" };
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export function drawGraph({ nodes, edges }) {
  const left = (node) => MARGIN + node.x * COLUMN, top = (node) => MARGIN + node.y * ROW;
  const lines = edges.map(([from, to, owns]) => {
    const [x1, y1] = [left(nodes[from]) + WIDTH, top(nodes[from]) + HEIGHT / 2];
    const [x2, y2] = [left(nodes[to]), top(nodes[to]) + HEIGHT / 2];
    const d = `M${x1} ${y1} C${x1 + 24} ${y1} ${x2 - 24} ${y2} ${x2} ${y2}`;
    return draw("path", { d, class: owns ? "edge" : "edge needs", "marker-end": "url(#arrow)" });
  });
  const boxes = nodes.map((node) => {
    return draw(
      "a",
      attributes(node),
      draw("title", {}, attributes(node)["aria-label"]),
      draw("rect", { x: left(node), y: top(node), width: WIDTH, height: HEIGHT, rx: 7 }),
      draw("text", { x: left(node) + 9, y: top(node) + 28, class: "sign" }, sign(node)),
      draw("text", { x: left(node) + TEXT_LEFT, y: top(node) + 17, class: "kind" }, fitted(caption(node), 11, caption(node).length - node.kind.length)),
      draw("text", { x: left(node) + TEXT_LEFT, y: top(node) + 34 }, fitted(node.name, 12.5, 6)),
    );
  });
  const arrow = draw("marker", { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" },
    draw("path", { d: "M0 0 L8 4 L0 8 z" }));
  const width = Math.max(0, ...nodes.map(left)) + WIDTH + MARGIN, height = Math.max(0, ...nodes.map(top)) + HEIGHT + MARGIN;
  const picture = draw("svg", { width, height, role: "group", "aria-label": "Owners and dependencies" }, draw("defs", {}, arrow), lines, boxes);
  picture.addEventListener("keydown", (event) => {
    const from = nodes[boxes.indexOf(event.target)];
    if (from && STEPS[event.key]) {
      event.preventDefault();
      boxes[nodes.indexOf(nearest(nodes, from, STEPS[event.key]))]?.focus();
    }
  });
  return picture;
}

export function listGraph({ nodes, edges }) {
  const owned = edges.filter(([, , owns]) => owns), seen = new Set(), children = new Set(owned.map(([, to]) => to));
  const item = (index) => {
    if (seen.has(index)) return null;
    seen.add(index);
    const node = nodes[index], below = owned.filter(([from]) => from === index).map(([, to]) => item(to));
    const label = make("span", {}, make("span", { class: "kind" }, caption(node)), node.name);
    return make("li", {}, make("a", attributes(node), make("span", { class: "sign" }, sign(node)), label), below.length > 0 && make("ul", {}, below));
  };
  const rootOf = (index, depth = 0) => (children.has(index) && depth < nodes.length ? rootOf(owned.find(([, to]) => to === index)[0], depth + 1) : index);
  return make("ul", { class: "tree", "aria-label": "Objects and what they own" }, nodes.map((_, index) => item(rootOf(index))));
}

// A box for many siblings unfolds them.
function attributes(node) {
  const at = place(), isFold = node.count > 1;
  const state = [node.health, node.mark].filter(Boolean).join(", ");
  return {
    href: linkTo(isFold ? { ...at, open: `${at.open ?? ""} ${node.id}`.trim() } : { ...at, id: node.id }),
    class: `node ${node.health} ${isMarked(node) ? "marked" : ""} ${isFold ? "fold" : ""} ${node.id === at.id ? "chosen" : ""}`,
    "data-key": node.id,
    "aria-label": isFold ? `Show ${node.name} objects of kind ${node.kind}` : `${node.id}, ${state}`,
    tabindex: 0,
  };
}

function caption(node) {
  return node.kind + (node.count > 1 ? " · show all" : node.mark && ` · ${node.mark}`);
}

// An object that works, but is not as Git wants it, must not look fine.
function isMarked(node) {
  return Boolean(node.mark) && (node.health === "Healthy" || node.health === "Suspended");
}

function sign(node) {
  return !isMarked(node) ? SIGNS[node.health] : node.mark.endsWith("held") ? "!" : "≠";
}

function nearest(nodes, from, [dx, dy]) {
  const ahead = (node) => (node.x - from.x) * dx + (node.y - from.y) * dy;
  const distance = (node) => ahead(node) + 3 * Math.abs((node.x - from.x) * dy + (node.y - from.y) * dx);
  return nodes.filter((node) => ahead(node) > 0).sort((a, b) => distance(a) - distance(b))[0];
}

// Cuts the middle out of a text that is too wide for its box. The sizes are those in page.css.
function fitted(text, size, keptAtEnd) {
  ruler.font = `${size}px system-ui, sans-serif`;
  const letters = [...text], end = keptAtEnd ? letters.slice(-keptAtEnd).join("") : "";
  let shown = text;
  for (let count = Math.min(letters.length - keptAtEnd - 1, 60); count >= 0 && ruler.measureText(shown).width > TEXT_WIDTH; count--) {
    shown = `${letters.slice(0, count).join("")}…${end}`;
  }
  return shown;
}
