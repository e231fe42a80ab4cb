// Polls the watcher every second, and redraws only what has changed.

import { badge, linkTo, make, place } from "./dom.js";
import { drawGraph } from "./graph.js";

const POLL_MS = 1000, CARDS = 60;
const [main, panel, search] = ["main", "panel", "search"].map((id) => document.getElementById(id));
const drawn = new Map();
let round = 0, timer;

async function ask(name, settings = {}) {
  const answer = await fetch(`api/${name}?${new URLSearchParams(settings)}`);
  if (!answer.headers.get("Content-Type").includes("json")) throw new Error(await answer.text());
  return answer.json();
}

// A redraw keeps the keyboard focus.
function show(element, data, build) {
  const text = JSON.stringify(data);
  if (drawn.get(element) === text) return;
  drawn.set(element, text);
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...[build()].flat(Infinity).filter(Boolean));
  if (key) [...element.querySelectorAll("[data-key]")].find((link) => link.dataset.key === key)?.focus({ preventScroll: true });
}

async function refresh() {
  clearTimeout(timer);
  const thisRound = ++round, at = place(), view = at.view ?? "overview";
  try {
    const asked = { graph: () => ask("graph", at), history: () => ask("history"), search: () => ask("search", at) }[view];
    const [status, data, object] = await Promise.all([ask("status"), asked?.(), at.id && ask("object", { id: at.id })]);
    if (thisRound !== round) return;
    showHeader(status, view);
    const build = { graph: graphView, history: historyView, search: searchView }[view] ?? overview;
    const row = status.apps.find((app) => !at.around && (app.app ?? "") === (at.app ?? "") && (app.cluster ?? "") === (at.cluster ?? ""));
    show(main, [at, data ?? status.apps, row], () => (data?.error ? make("p", {}, data.error) : build(data ?? status, at, row, status)));
    const wasHidden = panel.hidden;
    panel.hidden = !object;
    if (object) show(panel, [at, object], () => objectView(object, at));
    if (object && wasHidden && thisRound > 1) panel.focus({ preventScroll: true });
  } catch (error) {
    if (thisRound !== round) return;
    showNotices([`The watcher does not answer, so this may be out of date. ${error.message}`]);
  }
  if (!document.hidden) timer = setTimeout(refresh, POLL_MS);
}

function showHeader(status, view) {
  const unhealthy = status.apps.filter((app) => !app.ok).length, summary = document.getElementById("summary");
  document.title = `${unhealthy ? `(${unhealthy}) ` : ""}${status.project} · gitops`;
  document.getElementById("project").textContent = status.project;
  const verdict = status.state !== "live" ? "" : unhealthy ? `${unhealthy} of ${status.apps.length} need attention` : "In sync and healthy";
  show(summary, [verdict, status.commit], () => [status.commit && make("code", {}, status.commit.slice(0, 7)), verdict]);
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.dataset.view === view ? "page" : null;
  showNotices([
    status.state === "loading" && "Reading the clusters…",
    status.state === "idle" && "This replica is standing by, or has nothing to reconcile yet.",
    status.pin && `${status.pin.by} rolled back to ${status.pin.commit.slice(0, 7)}. It stays there until the next commit.`,
    ...status.errors.slice(0, 5).map((error) => [error.source, error.message].filter(Boolean).join(": ")),
  ]);
}

function showNotices(texts) {
  show(document.getElementById("notices"), texts, () => texts.map((text) => text && make("p", {}, text)));
}

function overview(status, at) {
  return status.clusters.map(({ cluster }) => {
    const name = cluster ?? "home", rows = status.apps.filter((app) => app.cluster === cluster);
    const most = at.all === name ? rows.length : Math.max(8, Math.floor(CARDS / status.clusters.length));
    const more = rows.length > most && make("a", { href: linkTo({ all: name }), "data-key": name }, `Show all ${rows.length}`);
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
  return [
    make("p", {}, [row.suspended ? "Suspended" : row.phase, row.sync, row.health].map(badge)),
    make("p", { class: "dim" }, details.filter(Boolean).join(" · ")),
    row.message && make("p", {}, row.message),
    step && make("p", {}, `${step.id}: ${step.message}`),
    row.pauses.map((pause) => make("p", { class: "cyan" }, `${pause.id ?? pause.app ?? "The whole project"} is paused by ${pause.by}${pause.reason ? `: ${pause.reason}` : ""}`)),
    row.asset && make("p", { class: "dim" }, row.asset.baseUrl),
  ];
}

function graphView(graph, at, row, status) {
  const title = at.around ? `Around ${at.around}` : [at.app ?? status.project, at.cluster].filter(Boolean).join(" on ");
  const turn = (text, page) => page >= 0 && page < graph.pages && make("a", { href: linkTo({ ...at, page }), "data-key": text }, text);
  const paging = graph.pages > 1 && [`${graph.total} objects, page ${graph.page + 1} of ${graph.pages}`, turn("Previous", graph.page - 1), turn("Next", graph.page + 1)];
  return [
    make("h2", {}, title),
    row && facts(row),
    make("p", { class: "dim tools" }, make("span", {}, "── owns"), make("span", {}, "╌╌ needs"), paging),
    drawGraph(graph),
  ];
}

function historyView({ runs }) {
  const counts = (run) => Object.entries(run.counts).filter(([, count]) => count).map(([name, count]) => `${count} ${name}`).join(", ");
  const cells = (run) => [new Date(run.time).toLocaleString(), make("code", {}, run.commit?.slice(0, 7)), run.trigger, badge(run.result), counts(run), run.clusters.join(", ")];
  const heading = make("tr", {}, ["Time", "Commit", "By", "Result", "Changes", "Clusters"].map((text) => make("th", {}, text)));
  const rows = runs.map((run) => make("tr", {}, cells(run).map((cell) => make("td", {}, cell))));
  return [make("h2", {}, "History"), runs.length ? make("table", {}, heading, rows) : make("p", {}, "No run has changed anything yet.")];
}

function searchView({ total, found }) {
  const item = ({ id, health }) => make("li", {}, badge(health), make("a", { href: linkTo({ view: "graph", around: id, id }), "data-key": id }, id));
  const more = total > found.length ? `, the first ${found.length} shown` : "";
  return [make("h2", {}, `${total} found${more}`), make("ul", {}, found.map(item))];
}

function objectView(object, at) {
  const line = (spans) => make("div", {}, spans.map(([text, colour]) => make("span", { class: colour }, text)));
  const close = make("a", { href: linkTo({ ...at, id: null }), "data-key": "close", class: "close", "aria-label": "Close" }, "✕");
  if (object.error) return [close, make("p", {}, object.error)];
  return [
    close,
    make("h2", {}, object.id),
    make("dl", {}, object.why.map(([title, lines]) => [make("dt", {}, title), make("dd", {}, lines.map(line))])),
    make("a", { href: linkTo({ view: "graph", around: object.id, id: object.id }), "data-key": "around" }, "Show only its relations"),
    make("h3", {}, object.isPending || !object.diff.length ? "Diff" : "Last change"),
    object.diff.length ? make("pre", {}, object.diff.map(line)) : make("p", { class: "dim" }, "No changes."),
    object.manifest && [make("h3", {}, "Manifest"), make("pre", {}, object.manifest)],
  ];
}

search.value = place().q ?? "";
search.addEventListener("input", () => {
  const target = search.value.trim() ? linkTo({ view: "search", q: search.value }) : "#";
  if (place().view === "search") location.replace(target);
  else location.assign(target);
});

document.addEventListener("keydown", (event) => {
  const { id } = place();
  if (event.target === search) {
    if (event.key === "Enter" || event.key === "ArrowDown") main.querySelector("a")?.focus();
  } else if (event.key === "/") {
    event.preventDefault();
    search.select();
  } else if (event.key === "Escape" && id) {
    [...main.querySelectorAll("[data-key]")].find((link) => link.dataset.key === id)?.focus();
    location.assign(linkTo({ ...place(), id: null }));
  }
});

document.documentElement.dataset.theme = localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  localStorage.theme = dataset.theme = dataset.theme === "dark" ? "light" : "dark";
});

addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
