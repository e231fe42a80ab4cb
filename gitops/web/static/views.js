// Builds each view from the watcher's JSON. `at` is the place in the URL fragment.

import { badge, linkTo, make } from "./dom.js";
import { drawGraph, listGraph } from "./graph.js";

const CARDS = 60, PENDING = 3;

const link = (settings, key, ...children) => make("a", { href: linkTo(settings), "data-key": key }, children);
const objectLink = (id, key = id) => link({ view: "graph", around: id, id }, key, id);
const line = (spans) => make("div", {}, spans.map(([text, colour]) => make("span", { class: colour }, text)));
const sentence = (text) => text.replace(/\.?$/, ".");

export function overview(status, at) {
  return status.clusters.map(({ cluster, ailing }) => {
    const name = cluster ?? "(home)", rows = status.apps.filter((app) => app.cluster === cluster);
    const most = at.all === name ? rows.length : Math.max(8, Math.floor(CARDS / status.clusters.length));
    const hidden = ailing > most ? `, of which ${ailing} need attention` : "";
    const more = rows.length > most && make("p", { class: "tools" }, link({ all: name }, name, `Show all ${rows.length}${hidden}`));
    return make("section", {}, make("h2", {}, cluster ?? "Home cluster"), make("div", { class: "cards" }, rows.slice(0, most).map((row) => card(row, status))), more);
  });
}

function card(row, status) {
  const href = linkTo({ view: "graph", app: row.app, cluster: row.cluster });
  const tone = row.phase === "Error" ? "Degraded" : row.ok || row.health !== "Healthy" ? row.health : "Progressing";
  return make("a", { href, class: `card ${tone}`, "data-key": href }, make("h3", {}, row.app ?? status.project), facts(row));
}

function facts(row) {
  const step = row.causes[0]?.at(-1);
  const details = [`${row.objects} object${row.objects === 1 ? "" : "s"}`, row.revision?.slice(0, 7), row.package?.version, row.groups.length && `in ${row.groups.at(-1)}`];
  const firstHeld = row.pending.find((change) => change.held && change.held.reason !== "Paused" && !row.rollout.some((note) => note.state === change.held.reason));
  const pending = row.pending.filter((change) => change !== firstHeld).slice(0, PENDING);
  const more = row.changes - pending.length - (firstHeld ? 1 : 0);
  return [
    make("p", {}, [row.suspended ? "Suspended" : row.phase, row.sync, row.health].map(badge), firstHeld && badge("held"), row.rollout.map((note) => badge(note.state))),
    make("p", { class: "dim" }, details.filter(Boolean).join(" · ")),
    row.message && row.reason !== firstHeld?.held.reason && make("p", {}, row.message),
    row.rollout.map((note) => note.state !== row.reason && make("p", { class: "cyan" }, note.message)),
    row.approved && !row.changes && make("p", { class: "dim" }, `Approved by ${row.approved.by}`),
    firstHeld && hold(firstHeld),
    row.diff.length ? make("pre", {}, row.diff.map(line)) : pending.map((change) => make("p", {}, pendingText(change))),
    more > 0 && !row.diff.length && make("p", { class: "dim" }, `and ${more} more`),
    step && make("p", {}, `${step.id}: ${step.message}`),
    row.additions.map(({ id, message }) => make("p", { class: "yellow" }, `${id}: ${message}`)),
    row.pauses.map((pause) => make("p", { class: "cyan" }, `${pause.id ?? pause.app ?? "The whole project"} is paused by ${pause.by}${pause.reason ? `: ${pause.reason}` : ""}`)),
    row.asset && make("p", { class: "dim" }, row.asset.baseUrl),
  ];
}

function hold({ id, action, held }) {
  const effect = action === "delete" || action === "replace" ? ", so nothing was deleted" : "";
  return [make("p", {}, `The ${action} of ${id} is held${effect}: ${sentence(held.message)}`), held.remedy && make("p", { class: "yellow" }, held.remedy)];
}

function pendingText({ id, action, drift, held }) {
  if (drift) return `${id} has drifted: it was ${action === "create" ? "deleted" : "changed"} outside Git.`;
  return held ? `The ${action} of ${id} is held.` : `To ${action}: ${id}`;
}

function pager({ page, pages }, at) {
  const turn = (text, to) => to >= 0 && to < pages && link({ ...at, page: to }, text, text);
  return pages > 1 && [make("span", {}, `Page ${page + 1} of ${pages}`), turn("Previous", page - 1), turn("Next", page + 1)];
}

export function graphView(graph, at, { row, project, isNarrow }) {
  const title = at.around ? `Around ${at.around}` : [at.app ?? project, at.cluster].filter(Boolean).join(" on ");
  const legend = !isNarrow && [make("span", {}, "── owns"), make("span", {}, "╌╌ needs")];
  const refold = at.open && link({ ...at, open: null, page: null }, "fold", "Fold healthy objects");
  return [
    make("h2", {}, title),
    row && facts(row),
    row?.diff.length > 0 && [make("h3", {}, "Waiting for approval"), make("pre", {}, row.diff.map(line))],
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
      counts.map(([name, count]) => `${count} ${name}`).join(", "),
      [run.message, ...run.notes].map((text) => text && make("p", {}, text)),
      make("ul", {}, run.changes.map(item), run.changes.length > 0 && more > 0 && make("li", { class: "dim" }, `and ${more} more`)),
    ];
  };
  const cells = (run) => [new Date(run.time).toLocaleString(), [make("code", {}, run.commit?.slice(0, 7)), " ", run.subject], run.trigger, badge(run.result), [run.home, ...run.clusters].filter(Boolean).join(", "), changes(run)];
  const heading = make("tr", {}, titles.map((text) => make("th", {}, text)));
  const rows = runs.map((run) => make("tr", {}, cells(run).map((cell, column) => make("td", { "data-title": titles[column] }, cell))));
  return [make("h2", {}, "History"), runs.length ? make("table", {}, heading, rows) : make("p", {}, "No runs are known.")];
}

export function searchView(results, at) {
  const item = ({ id, health, sync }) => make("li", {}, badge(health), sync === "OutOfSync" && badge(sync), objectLink(id));
  return [make("h2", {}, `${results.total} found`), make("ul", { class: "results" }, results.found.map(item)), make("p", { class: "dim tools" }, pager(results, at))];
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
