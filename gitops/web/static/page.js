// Polls the watcher every second, and redraws only what has changed. An answer that is late counts as no answer.

import { linkTo, make, place } from "./dom.js";
import { graphView, historyView, objectView, overview, searchView } from "./views.js";

const POLL_MS = 1000, SILENT_MS = 5000, GIVE_UP_MS = 15000;
const VIEWS = { graph: graphView, history: historyView, search: searchView };
const [main, panel, search, summary, notices] = ["main", "panel", "search", "summary", "notices"].map((id) => document.getElementById(id));
const narrow = matchMedia("(max-width: 800px)");
const drawn = new Map();

// Each route is polled on its own, so that a slow one cannot hold back the status.
class Feed {
  follow(name, settings = {}) {
    const url = name && `api/${name}?${new URLSearchParams(settings)}`;
    if (url === this.url) return;
    Object.assign(this, { url, data: null, error: null, at: Date.now() });
    this.poll();
  }

  async poll() {
    clearTimeout(this.timer);
    this.request?.abort();
    const request = (this.request = new AbortController());
    if (!this.url) return;
    const giveUp = setTimeout(() => request.abort(), GIVE_UP_MS);
    const result = await ask(this.url, request.signal);
    clearTimeout(giveUp);
    if (request !== this.request) return;
    Object.assign(this, result);
    if (!document.hidden || this === status) this.timer = setTimeout(() => this.poll(), POLL_MS);
    render();
  }

  get isSilent() {
    return Boolean(this.url) && (Boolean(this.error) || Date.now() - this.at > SILENT_MS);
  }
}

async function ask(url, signal) {
  try {
    const answer = await fetch(url, { signal });
    if (answer.headers.get("Content-Type")?.includes("json")) return { data: await answer.json(), error: null, at: Date.now() };
    return { error: { code: answer.status, text: (await answer.text()).slice(0, 200) } };
  } catch {
    return { error: {} };
  }
}

const status = new Feed(), content = new Feed(), object = new Feed();
let at = {}, arrival = null, wantsResult = false;

const keyed = (element, key) => [...element.querySelectorAll("[data-key]")].find((link) => link.dataset.key === key);

// A redraw keeps the keyboard focus, on the same link if that is still there.
function show(element, data, build) {
  const text = JSON.stringify(data);
  if (drawn.get(element) === text) return;
  drawn.set(element, text);
  const hadFocus = element.contains(document.activeElement), { key } = document.activeElement.dataset;
  element.replaceChildren(...[build()].flat(Infinity).filter(Boolean));
  if (hadFocus) ((key && keyed(element, key)) || element).focus({ preventScroll: true });
}

function render() {
  const known = status.data && (status.isSilent ? doubted(status.data) : status.data);
  showHeader(known);
  showNotices(known);
  main.classList.toggle("stale", status.isSilent || content.isSilent);
  panel.classList.toggle("stale", status.isSilent || object.isSilent);
  panel.hidden = !at.id;
  const shown = object.data ?? { error: object.isSilent ? "The watcher does not answer." : "Reading…" };
  if (at.id) show(panel, [at, shown], () => objectView(shown, at));
  if (!known || (content.url && !content.data)) {
    if (content.isSilent) show(main, null, () => make("p", {}, "The watcher does not answer."));
    return;
  }
  const row = known.apps.find((app) => at.view === "graph" && !at.around && (app.app ?? "") === (at.app ?? "") && (app.cluster ?? "") === (at.cluster ?? ""));
  const context = { row, project: known.project, isNarrow: narrow.matches }, { data } = content;
  show(main, [at, data ?? known.apps, context], () => (data?.error ? make("p", {}, data.error) : data ? VIEWS[at.view](data, at, context) : overview(known, at)));
  arrive();
}

function doubted(data) {
  const apps = data.apps.map((app) => ({ ...app, ok: false, sync: "Unknown", health: "Unknown" }));
  return { ...data, apps, ok: false, notices: [] };
}

function showHeader(known) {
  const isSignedOut = status.error?.code === 401;
  const [verdict, tone] = isSignedOut ? ["Signed out", "red"] : status.isSilent ? ["Status unknown", "red"] : [known?.verdict, known?.tone];
  show(summary, [verdict, tone, known?.commit], () => [known?.commit && make("code", {}, known.commit.slice(0, 7)), make("span", { class: tone }, verdict)]);
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.dataset.view === (at.view ?? "overview") ? "page" : null;
  if (!known) return;
  const mark = status.isSilent ? "?" : known.apps.filter((app) => !app.ok).length || (known.tone === "red" && "!");
  document.title = `${mark ? `(${mark}) ` : ""}${known.project} · gitops`;
  document.getElementById("project").textContent = known.project;
}

function showNotices(known) {
  const silent = [status, content, object].find((feed) => feed.isSilent), since = (feed) => (Date.now() - feed.at) / 1000;
  const all = (known?.notices ?? []).map((notice) => ({ ...notice, age: notice.age && notice.age + since(status) }));
  if (silent) all.unshift({ tone: "red", ...silence(silent), age: silent.data && since(silent) });
  const paragraph = ({ tone, text, form }) => make("div", { class: `notice ${tone}` }, make("p", {}, text, " ", make("span", { class: "age", "aria-live": "off" })), form && signIn());
  show(notices, all.map(({ text }) => text), () => all.map(paragraph));
  // The ages change in place, so that a screen reader does not repeat each notice every second.
  notices.querySelectorAll(".age").forEach((span, index) => (span.textContent = all[index].age ? `The data is ${duration(all[index].age)} old.` : ""));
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

function duration(seconds) {
  return seconds < 120 ? `${Math.round(seconds)} s` : seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

function navigate() {
  const from = at, without = ({ id, open, all, ...rest }) => JSON.stringify(rest);
  at = place();
  arrival = { isNewView: without(from) !== without(at) || arrival?.isNewView, closed: !at.id && from.id };
  if ((at.q ?? "").trim() !== search.value.trim()) search.value = at.q ?? "";
  content.follow(Object.hasOwn(VIEWS, at.view) && at.view, at.view === "graph" ? { ...at, fold: 1 } : at);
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
  if (arrival.isNewView) main.scrollTo(0, 0);
  if (arrival.closed && document.activeElement === main) keyed(main, arrival.closed)?.focus();
  if (at.id) keyed(main, at.id)?.scrollIntoView({ block: "nearest", inline: "nearest" });
  arrival = null;
}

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
setInterval(render, POLL_MS / 2);
status.follow("status");
navigate();
