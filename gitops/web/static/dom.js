// Builds elements. Text only ever becomes a text node, so nothing from a manifest can be markup.

export const HOME = "(home)";

export function make(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function draw(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// The URL fragment holds all view state, so views can be linked to and Back works.
export function place() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

export function linkTo(settings) {
  const given = Object.entries(settings).filter(([, value]) => value || value === 0);
  return `#${new URLSearchParams(given)}`;
}

// The key finds the link again after a redraw, or after Back.
export function link(settings, key, ...children) {
  return make("a", { href: linkTo(settings), "data-key": key }, children);
}

export function badge(word, tone = "") {
  return make("span", { class: `badge ${tone || word}` }, word);
}

export function line(spans) {
  return make("div", {}, spans.map(([text, colour]) => make("span", { class: colour }, text)));
}

export function listed(names, most) {
  return names.slice(0, most).join(", ") + (names.length > most ? `, and ${names.length - most} more` : "");
}

// For a message that stands for several clusters. Its command names only one.
export function withoutCommand(message) {
  return message.replace(/\.? To (deploy them|go on), run: .*/, "");
}

// Messages from the watcher name times in UTC, and so does everything else.
export function utc(time) {
  return `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

// A time with how long ago, or how far ahead, it is. `tick` keeps that current.
export function moment(time) {
  return [make("time", { datetime: time }, utc(time)), make("span", { "data-time": Date.parse(time) })];
}

export function tick(now) {
  for (const span of document.querySelectorAll("[data-time]")) {
    const seconds = (span.dataset.time - now) / 1000;
    const text = seconds > 0 ? ` (in ${duration(seconds)})` : ` (${duration(-seconds)} ago)`;
    if (span.textContent !== text) span.textContent = text;
  }
}

export function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}
