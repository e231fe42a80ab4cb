// Draws the graph at the positions that the server has computed.

import { draw, linkTo, place } from "./dom.js";

const WIDTH = 196, HEIGHT = 44, COLUMN = 240, ROW = 56, MARGIN = 6, LETTERS = 24;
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
    const state = [node.health, node.sync === "OutOfSync" && "out of sync"].filter(Boolean).join(", ");
    const chosen = node.id === place().id ? "chosen" : "";
    return draw(
      "a",
      { href: linkTo({ ...place(), id: node.id }), class: `node ${node.health} ${chosen}`, "data-key": node.id,
        "aria-label": `${node.id}, ${state}`, tabindex: 0 },
      draw("title", {}, `${node.id}\n${state}`),
      draw("rect", { x: left(node), y: top(node), width: WIDTH, height: HEIGHT, rx: 7 }),
      draw("text", { x: left(node) + 9, y: top(node) + 28, class: "sign" }, SIGNS[node.health]),
      draw("text", { x: left(node) + 28, y: top(node) + 17, class: "kind" },
        shortened(node.kind + (node.sync === "OutOfSync" ? " · out of sync" : ""), LETTERS + 4)),
      draw("text", { x: left(node) + 28, y: top(node) + 34 }, shortened(node.name, LETTERS - 2)),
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

function nearest(nodes, from, [dx, dy]) {
  const ahead = (node) => (node.x - from.x) * dx + (node.y - from.y) * dy;
  const distance = (node) => ahead(node) + 3 * Math.abs((node.x - from.x) * dy + (node.y - from.y) * dx);
  return nodes.filter((node) => ahead(node) > 0).sort((a, b) => distance(a) - distance(b))[0];
}

function shortened(text, most) {
  return text.length > most ? `${text.slice(0, most - 7)}…${text.slice(-6)}` : text;
}
