// The graph, the history, the search results and one object. `at` is the place in the URL fragment.

import { badge, line, link, linkTo, make, utc } from "./dom.js";
import { drawGraph, listGraph } from "./graph.js";
import { counted, FACETS, instancesOf } from "./grid.js";

const MOST_FOUND = 20;
const PAST_TENSE = { create: "created", update: "updated", replace: "replaced", delete: "deleted" };

export function objectLink(id, key = id) {
  return link({ view: "graph", around: id, id }, key, id);
}

function pager({ page, pages }, at) {
  const turn = (text, to) => to >= 0 && to < pages && link({ ...at, page: to }, text, text);
  return pages > 1 && [make("span", {}, `Page ${page + 1} of ${pages}`), turn("Previous", page - 1), turn("Next", page + 1)];
}

export function relationsView(graph, at, context) {
  if (graph.error) return make("p", {}, graph.error);
  return [make("h2", {}, at.around ? `Around ${at.around}` : context.fleet.project), graphView(graph, at, context)];
}

export function graphView(graph, at, { isNarrow }) {
  const legend = !isNarrow && [make("span", {}, "── owns"), make("span", {}, "╌╌ needs")];
  const refold = at.open && link({ ...at, open: null, page: null }, "fold", "Fold healthy objects");
  return [
    graph.total > 0 && make("p", { class: "dim tools" }, legend, make("span", {}, `${graph.total} in all`), pager(graph, at), refold),
    isNarrow ? listGraph(graph) : drawGraph(graph),
  ];
}

export function historyView({ runs }) {
  const titles = ["Time", "Commit", "By", "Result", "Clusters", "Changes"];
  const changes = (run) => {
    const counts = Object.entries(run.counts).filter(([, count]) => count);
    const more = counts.reduce((sum, [, count]) => sum + count, 0) - run.changes.length;
    const item = ({ id, action, result }) => make("li", {}, make("span", { class: "dim" }, result === "done" ? `${action} ` : `${action} (${result}) `), objectLink(id, `${run.time} ${id}`));
    return [
      counts.map(([name, count]) => `${count} ${PAST_TENSE[name] ?? name}`).join(", ") || "none",
      [run.message, ...run.notes].map((text) => text && make("p", {}, text)),
      make("ul", {}, run.changes.map(item), run.changes.length > 0 && more > 0 && make("li", { class: "dim" }, `and ${more} more`)),
    ];
  };
  const cells = (run) => [utc(run.time), [make("code", {}, run.commit?.slice(0, 7)), " ", run.subject], run.trigger, badge(run.result), [run.home, ...run.clusters].filter(Boolean).join(", "), changes(run)];
  const heading = make("tr", {}, titles.map((text) => make("th", {}, text)));
  const rows = runs.map((run) => make("tr", {}, cells(run).map((cell, column) => make("td", { "data-title": titles[column] }, cell))));
  return [make("h2", {}, "History"), runs.length ? make("table", { class: "list" }, heading, rows) : make("p", {}, "No runs are known.")];
}

export function searchView(objects, at, { fleet }) {
  const named = namedLike(at.q ?? "", fleet);
  const item = ({ id, health, mark }) => make("li", {}, badge(health), mark && badge(mark, "yellow"), objectLink(id));
  const more = named.length > MOST_FOUND && make("li", { class: "dim" }, `and ${named.length - MOST_FOUND} more`);
  return [
    make("h2", {}, `${named.length + objects.total} found`),
    !objects.page && make("ul", { class: "results" }, named.slice(0, MOST_FOUND).map(({ kind, name, to, note }) => make("li", {}, badge(kind, "dim"), link(to, `${kind}:${name}`, name), make("span", { class: "dim" }, ` ${note}`))), more),
    make("ul", { class: "results" }, objects.found.map(item)),
    make("p", { class: "dim tools" }, pager(objects, at)),
  ];
}

// The Apps, groups, packages, clusters, labels and states that have every word.
function namedLike(query, fleet) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean), instances = instancesOf(fleet);
  const groups = new Set(fleet.apps.flatMap((app) => app.groups)), found = [];
  for (const app of fleet.apps) {
    const to = { view: "app", app: app.name }, name = app.name || fleet.project;
    found.push({ kind: groups.has(app.name) ? "Group" : "App", name, to, note: app.cells[0].state });
    found.push(...app.packages.map((each) => ({ kind: "Package", name: each, to, note: `in ${name}` })));
  }
  for (const facet of FACETS.filter(({ key }) => key !== "group")) {
    for (const [name, count] of counted(instances, facet)) found.push({ kind: facet.title, name, to: { [facet.key]: name }, note: `${count} in all` });
  }
  const isExact = ({ name }) => Number(words.includes(name.toLowerCase()));
  const matching = found.filter(({ name }) => words.every((word) => name.toLowerCase().includes(word)));
  // Several words may name one cell, as in "web prod-1" or "web degraded".
  for (const { app, cell } of words.length > 1 || query.includes("@") ? instances : []) {
    const name = `${app.name || fleet.project}@${cell.cluster}`, text = `${name} ${cell.state}`.toLowerCase();
    if (cell.cluster && words.every((word) => text.includes(word))) matching.push({ kind: "App", name, to: { view: "app", app: app.name, cluster: cell.cluster }, note: cell.state });
  }
  return matching.sort((a, b) => isExact(b) - isExact(a));
}

export function objectView(object, at) {
  const close = make("a", { href: linkTo({ ...at, id: null }), "data-key": "close", class: "close", "aria-label": "Close" }, "✕");
  if (object.error) return [close, make("p", {}, object.error)];
  return [
    close,
    make("h2", {}, object.id),
    object.doubt && make("p", { class: "red" }, object.doubt),
    make("dl", {}, object.why.map(([title, lines]) => [make("dt", {}, title), make("dd", {}, lines.map(line))])),
    make("p", { class: "tools" }, link({ view: "graph", around: object.id, id: object.id }, "around", "Show only its relations")),
    make("h3", {}, object.isPending || !object.diff.length ? "Diff" : "Last change"),
    object.diff.length ? make("pre", {}, object.diff.map(line)) : make("p", { class: "dim" }, object.doubt ? "Not known." : "No changes."),
    object.manifest && [make("h3", {}, "Manifest"), make("pre", {}, object.manifest)],
  ];
}
