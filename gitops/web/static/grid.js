// The first screen: Apps by clusters, with counts that filter them. `at` is the place in the URL fragment.

import { HOME, link, linkTo, listed, make, withoutCommand } from "./dom.js";

const ATTENTION = "attention", BEHIND = "behind", MOST_CHIPS = 12, MOST_CAUSES = 2, MOST_HEALTHY = 6;
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export function gridView(fleet, at) {
  const all = instancesOf(fleet), chosen = all.filter((each) => matches(each, at));
  const isFiltered = FACETS.some(({ key }) => at[key]);
  const count = make("p", { class: "dim tools" }, make("span", {}, `${chosen.length} of ${all.length} shown`), link({}, "clear", "Clear the filters"));
  return [
    make("h2", { class: "unseen" }, "Apps"),
    chosen.length > 0 && skipLink(),
    make("div", { class: "filters" }, FACETS.map((facet) => chips(facet, all, fleet, at))),
    isFiltered && count,
    chosen.length > 0 && grid(chosen, fleet, at),
  ];
}

function skipLink() {
  const button = make("button", { type: "button", class: "skip", "data-key": "skip" }, "Skip the filters");
  button.addEventListener("click", () => document.querySelector(".grid tbody a").focus());
  return button;
}

export function instancesOf(fleet) {
  const labels = new Map(fleet.clusters.map((cluster) => [cluster.name, Object.entries(cluster.labels).map((pair) => pair.join("="))]));
  return fleet.apps.flatMap((app) => app.cells.map((cell) => ({ app, cell, labels: labels.get(cell.cluster), ...fleet.states[cell.state] })));
}

// Each facet gives the values that an instance has for it.
export const FACETS = [
  { key: "state", title: "State", of: ({ cell, attention }) => [attention && ATTENTION, cell.behind && BEHIND, cell.state].filter(Boolean) },
  { key: "label", title: "Label", of: ({ labels }) => labels },
  { key: "group", title: "Group", of: ({ app }) => app.groups },
  { key: "cluster", title: "Cluster", of: ({ cell }) => [cell.cluster || HOME] },
];

function matches(instance, at, except = null) {
  return FACETS.every(({ key, of }) => key === except || !at[key] || of(instance).includes(at[key]));
}

export function counted(instances, facet) {
  const counts = new Map();
  for (const value of instances.flatMap(facet.of)) counts.set(value, (counts.get(value) ?? 0) + 1);
  return counts;
}

function chips(facet, all, fleet, at) {
  const { key } = facet, counts = counted(all.filter((each) => matches(each, at, key)), facet);
  if (at[key] && !counts.has(at[key])) counts.set(at[key], 0);
  const order = key === "state" ? [ATTENTION, BEHIND, ...Object.keys(fleet.states)] : [...counts.keys()].sort(naturally);
  const values = [...new Set([...order, ...counts.keys()])].filter((value) => counts.has(value));
  if (!values.length || (key === "cluster" && fleet.clusters.length < 2 && !at[key])) return null;
  const isCut = key !== "state" && values.length > MOST_CHIPS && at.more !== key;
  const shown = isCut ? values.filter((value, index) => index < MOST_CHIPS / 2 || value === at[key]) : values;
  const chip = (value) => {
    const isOn = at[key] === value, tone = key !== "state" ? "" : value === ATTENTION ? "yellow" : (fleet.states[value]?.tone ?? "");
    const href = linkTo({ ...at, [key]: isOn ? null : value });
    const text = key === "state" && value === ATTENTION ? "Needs attention" : key === "state" && value === BEHIND ? "Behind" : value;
    return make("a", { href, class: `chip ${tone}`, "data-key": `${key}:${value}`, "aria-current": isOn ? "true" : null }, text, " ", make("b", {}, counts.get(value)));
  };
  const more = isCut && link({ ...at, more: key }, `${key}:${values[MOST_CHIPS / 2]}`, `all ${values.length}`);
  return make("div", { class: `facet ${key}`, role: "group", "aria-label": facet.title }, make("span", { class: "dim" }, facet.title), shown.map(chip), more);
}

export function grid(instances, fleet, at = {}) {
  const byApp = Map.groupBy(instances, ({ app }) => app), used = new Set(instances.map(({ cell }) => cell.cluster));
  const columns = fleet.clusters.map(({ name }) => name).filter((name) => used.has(name));
  const heading = (name) => make("th", { scope: "col" }, link({ ...at, cluster: name || HOME }, `column:${name}`, name || HOME));
  const groups = new Set(fleet.apps.flatMap((app) => app.groups));
  const rows = [...byApp].map(([app, its]) => {
    const cells = new Map(its.map(({ cell }) => [cell.cluster, cell]));
    const name = make("th", { scope: "row" }, link({ view: "app", app: app.name }, `app:${app.name}`, app.name || fleet.project), groups.has(app.name) && make("small", {}, " group"));
    // A phone has room only for the cells that are not healthy.
    const healthy = its.filter(({ cell }) => cell.state === "Healthy").length, isFolded = healthy > MOST_HEALTHY;
    const fold = isFolded && make("td", { class: "folded" }, link({ view: "app", app: app.name }, `healthy:${app.name}`, `${healthy} healthy`));
    const place = (cell) => make("td", { class: isFolded && cell?.state === "Healthy" ? "foldable" : null }, cell && cellLink(cell, app.name, fleet));
    const row = make("tr", {}, name, columns.map((cluster) => place(cells.get(cluster))), fold);
    const why = causes(its);
    return make("tbody", {}, row, why.length > 0 && make("tr", { class: "why" }, make("td", { colspan: columns.length + 1 }, why)));
  });
  const table = make("table", { class: "grid" }, make("thead", {}, make("tr", {}, make("th", { scope: "col" }, "App"), columns.map(heading))), rows);
  table.addEventListener("keydown", move);
  return table;
}

export function cellLink(cell, app, fleet) {
  const cluster = cell.cluster || HOME, behind = cell.behind && `${cell.behind} behind`;
  const label = [`${app || fleet.project} on ${cluster}: ${cell.state}`, cell.commit, behind, cell.cause].filter(Boolean).join(", ");
  return make(
    "a",
    { href: linkTo({ view: "app", app, cluster }), class: `cell ${fleet.states[cell.state].tone}`, "data-key": `${app}@${cluster}`, title: label, "aria-label": label },
    make("span", { class: "place" }, cluster),
    make("b", {}, cell.state),
    make("code", {}, cell.commit || "–"),
    behind && make("span", { class: "behind" }, behind),
    cell.version && make("span", {}, cell.version),
  );
}

// One line for each of the App's worst states. The cells come with the worst first.
function causes(instances) {
  const byState = [...Map.groupBy(instances.filter(({ cell }) => cell.cause), ({ cell }) => cell.state)];
  return byState.slice(0, MOST_CAUSES).map(([state, alike]) => {
    const clusters = alike.map(({ cell }) => cell.cluster).filter(Boolean).sort(naturally);
    return make("p", {}, make("b", { class: alike[0].tone }, state, clusters.length > 0 && ` on ${listed(clusters, 3)}`), `: ${withoutCommand(alike[0].cell.cause)}`);
  });
}

function move(event) {
  const [dx, dy] = STEPS[event.key] ?? [], from = event.target.closest("td, th");
  if (dx === undefined || event.altKey || !from) return;
  event.preventDefault();
  const rows = [...event.currentTarget.querySelectorAll("tr:not(.why)")];
  let [x, y] = [from.cellIndex + dx, rows.indexOf(from.parentElement) + dy];
  while (rows[y]?.cells[x] && !rows[y].cells[x].querySelector("a")) [x, y] = [x + dx, y + dy];
  const next = rows[y]?.cells[x]?.querySelector("a");
  next?.focus();
  next?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function naturally(a, b) {
  return a.localeCompare(b, "en", { numeric: true });
}
