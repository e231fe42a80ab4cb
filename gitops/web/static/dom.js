// Builds elements. Text only ever becomes a text node, so nothing from a manifest can be markup.

export function make(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function draw(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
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

export function badge(word) {
  return make("span", { class: `badge ${word}` }, word);
}
