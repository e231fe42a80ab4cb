// Follows the URL fragment, and redraws only what has changed.

import { appView } from "./app.js";
import { duration, linkTo, make, place, tick } from "./dom.js";
import { Feed, now } from "./feed.js";
import { gridView } from "./grid.js";
import { historyView, objectView, relationsView, searchView } from "./views.js";

const VIEWS = { app: appView, graph: relationsView, history: historyView, search: searchView };
const [main, panel, search, summary, notices] = ["main", "panel", "search", "summary", "notices"].map((id) => document.getElementById(id));
const narrow = matchMedia("(max-width: 800px)");
// The other feeds wait for the header, so that it is never green above a view that already shows a failure.
const status = new Feed(render, { pollsWhileHidden: true });
const content = new Feed(render, { notAheadOf: status }), object = new Feed(render, { notAheadOf: status });
const drawn = new Map();
const positions = new Map(); // By entry of the browser's history: where `main` was scrolled to, and which link had the focus.
let at = {}, entry = null, focused = null, arrival = null, wantsResult = false;

const keyed = (element, key) => key && element.querySelector(`[data-key="${CSS.escape(key)}"]`);

// A redraw keeps the keyboard focus, on the same link if that is still there.
function show(element, inputs, build) {
  const text = JSON.stringify(inputs);
  if (drawn.get(element) === text) return;
  drawn.set(element, text);
  const hadFocus = element.contains(document.activeElement), { key } = document.activeElement.dataset;
  element.replaceChildren(...[build()].flat(Infinity).filter(Boolean));
  if (hadFocus) (keyed(element, key) || element).focus({ preventScroll: true });
}

function render() {
  const isSilent = status.isSilent;
  showHeader(status.data);
  showNotices(isSilent ? null : status.data);
  main.classList.toggle("stale", isSilent || content.isSilent);
  panel.classList.toggle("stale", isSilent || object.isSilent);
  panel.hidden = !at.id;
  const shown = object.data ?? { error: object.isSilent ? "The watcher does not answer." : "Reading…" };
  if (at.id) show(panel, [at, object.version ?? shown], () => objectView(shown, at));
  if (status.data && (content.data || !content.url)) {
    show(main, [at, status.version, content.version, isSilent, narrow.matches], () => {
      const fleet = isSilent ? doubted(status.data) : status.data;
      return content.url ? VIEWS[at.view](content.data, at, { fleet, isNarrow: narrow.matches }) : gridView(fleet, at);
    });
    arrive();
  } else if (content.isSilent) {
    show(main, null, () => make("p", {}, "The watcher does not answer."));
  }
  tick(now());
}

function doubted(fleet) {
  const apps = fleet.apps.map((app) => ({ ...app, cells: app.cells.map(({ cluster, commit }) => ({ cluster, commit, state: "Unknown" })) }));
  return { ...fleet, apps };
}

function showHeader(fleet) {
  const isSignedOut = status.error?.code === 401;
  const [verdict, tone] = isSignedOut ? ["Signed out", "red"] : status.isSilent ? ["Status unknown", "red"] : [fleet?.verdict, fleet?.tone];
  const ailing = fleet ? fleet.apps.reduce((sum, app) => sum + app.cells.filter((cell) => fleet.states[cell.state].attention).length, 0) : 0;
  show(summary, [verdict, tone, fleet?.commit, ailing > 0], () => [
    fleet?.commit && make("code", {}, fleet.commit.slice(0, 7)),
    ailing > 0 ? make("a", { class: tone, href: linkTo({ state: "attention" }), "data-key": "verdict" }, verdict) : make("span", { class: tone }, verdict),
  ]);
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.dataset.view === (at.view ?? "overview") ? "page" : null;
  document.getElementById("sign-out").hidden = !fleet?.canSignOut || isSignedOut;
  if (!fleet) return;
  const mark = status.isSilent ? "?" : (fleet.state === "live" && ailing) || (fleet.tone === "red" && "!");
  document.title = `${mark ? `(${mark}) ` : ""}${fleet.project} · gitops`;
  document.getElementById("project").textContent = fleet.project;
}

function showNotices(fleet) {
  const silent = [status, content, object].find((feed) => feed.isSilent);
  const all = (fleet?.notices ?? []).map((notice) => ({ ...notice, age: notice.currentAt && now() / 1000 - notice.currentAt }));
  if (silent) all.unshift({ tone: "red", ...silence(silent), age: silent.data && (Date.now() - silent.at) / 1000 });
  const paragraph = ({ tone, text, form }) => make("div", { class: `notice ${tone}` }, make("p", {}, text, " ", make("span", { class: "age", "aria-live": "off" })), form && signIn());
  show(notices, all.map(({ text }) => text), () => all.map(paragraph));
  // The ages change in place, so that a screen reader does not repeat each notice every second.
  notices.querySelectorAll(".age").forEach((span, index) => (span.textContent = all[index].age > 0 ? `The data is ${duration(all[index].age)} old.` : ""));
}

function silence({ error }) {
  if (error?.code === 401) return { text: "You are signed out. Sign in with the watcher's token.", form: true };
  if (error?.code) return { text: `The watcher answered with status ${error.code}, so this may be out of date. ${error.text}` };
  return { text: "The watcher does not answer, so this may be out of date." };
}

function signIn() {
  const token = make("input", { name: "token", type: "password", "aria-label": "Token", autocomplete: "current-password", required: "" });
  return make("form", { method: "post" }, token, " ", make("button", { type: "submit" }, "Sign in"));
}

function navigate() {
  const from = at, without = ({ id, open, more, ...rest }) => JSON.stringify(rest);
  if (!arrival) positions.set(entry, { top: main.scrollTop, left: main.scrollLeft, key: focused });
  if (!history.state?.entry) history.replaceState({ entry: Math.random() }, "");
  [at, entry] = [place(), history.state.entry];
  arrival = { isNewView: without(from) !== without(at) || arrival?.isNewView, closed: !at.id && from.id, position: positions.get(entry) };
  if ((at.q ?? "").trim() !== search.value.trim()) search.value = at.q ?? "";
  content.follow(Object.hasOwn(VIEWS, at.view) && at.view, at.view === "graph" || at.view === "app" ? { ...at, fold: 1 } : at);
  object.follow(at.id && "object", { id: at.id });
  const wasInPanel = panel.contains(document.activeElement);
  render();
  if (at.id && at.id !== from.id) {
    panel.scrollTo(0, 0);
    panel.focus({ preventScroll: true });
  } else if (!at.id && wasInPanel) (keyed(main, from.id) ?? main).focus({ preventScroll: true });
}

// Runs once the view that a navigation asked for has been drawn.
function arrive() {
  if (wantsResult && at.view === "search" && at.q === search.value) {
    wantsResult = false;
    if (document.activeElement === search) main.querySelector("a")?.focus();
  }
  if (!arrival) return;
  const { isNewView, closed, position } = arrival;
  arrival = null;
  if (position) {
    main.scrollTo(position.left, position.top);
    if (!at.id) keyed(main, position.key)?.focus({ preventScroll: true });
    return;
  }
  if (isNewView) main.scrollTo(0, 0);
  if (closed && document.activeElement === main) keyed(main, closed)?.focus();
  if (at.id) keyed(main, at.id)?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

// Safari gives a link no focus when it is clicked.
for (const type of ["focusin", "click"]) main.addEventListener(type, (event) => (focused = event.target.closest("[data-key]")?.dataset.key));

search.addEventListener("input", () => {
  const target = search.value.trim() ? linkTo({ view: "search", q: search.value }) : "#";
  wantsResult = false;
  if (place().view === "search") location.replace(target);
  else location.assign(target);
});

document.addEventListener("keydown", (event) => {
  if (event.target === search && (event.key === "Enter" || event.key === "ArrowDown")) {
    event.preventDefault();
    wantsResult = true;
    render();
  } else if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    search.select();
  } else if (event.key === "Escape" && at.id && event.target !== search) {
    location.assign(linkTo({ ...at, id: null }));
  }
});

document.documentElement.dataset.theme = localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  localStorage.theme = dataset.theme = dataset.theme === "dark" ? "light" : "dark";
});

addEventListener("hashchange", navigate);
narrow.addEventListener("change", render);
document.addEventListener("visibilitychange", () => document.hidden || [status, content, object].forEach((feed) => feed.poll()));
setInterval(render, 500);
status.follow("fleet");
navigate();
