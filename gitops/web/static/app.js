// One App's page: the chosen instance, the rollout across the clusters, what waits, and what a group or a Catalog has.

import { badge, HOME, line, link, make, moment, withoutCommand } from "./dom.js";
import { cellLink, grid, instancesOf } from "./grid.js";
import { graphView, objectLink } from "./views.js";

const UNTIL = { Soaking: "Soaks until ", Window: "The window opens at " };

export function appView(app, at, context) {
  const { fleet } = context, { instance, steps } = app, name = at.app ?? "";
  const title = make("h2", {}, name || fleet.project, instance?.cluster && ` on ${instance.cluster}`);
  if (app.error) return [title, make("p", {}, app.error), make("p", { class: "tools" }, link({}, "all", "All Apps"), link({ view: "history" }, "history", "History"))];
  const parts = steps.flatMap((step) => step.parts);
  const hasRollout = parts.length > 1 || parts.some((part) => part.cells.length > 1 || part.behind || part.command || part.rollout.length);
  const members = instancesOf(fleet).filter((each) => each.app.groups.includes(name) && (!instance?.cluster || each.cell.cluster === instance.cluster));
  return [
    title,
    instance && facts(instance, fleet),
    hasRollout && [make("h3", {}, "Rollout"), make("ol", { class: "timeline" }, steps.map((step) => stepItem(step, name, fleet, instance)))],
    app.diff.length > 0 && [make("h3", {}, "Not deployed"), make("pre", { class: "diff" }, app.diff.map(line))],
    members.length > 0 && [make("h3", {}, "Apps in this group"), grid(members, fleet, { group: name })],
    app.packages.length > 0 && [make("h3", {}, "Packages"), packages(app.packages)],
    app.graph?.total > 0 && [make("h3", {}, "Objects"), graphView(app.graph, at, context)],
  ];
}

function facts(row, fleet) {
  const { cell } = row, tone = (state) => fleet.states[state].tone;
  const groups = row.groups.map((group) => [" · in ", link({ view: "app", app: group }, `group:${group}`, group)]);
  const details = [`${row.objects} object${row.objects === 1 ? "" : "s"}`, cell.commit || "not deployed", cell.behind && `${cell.behind} behind`, cell.version];
  const step = ({ id, event, health, message }) => make("li", {}, event ? `Event ${event}` : [objectLink(id, `cause:${id}`), ` is ${health}`], message && `: ${message}`);
  const explained = row.causes.filter((steps) => steps.length > 1);
  return make(
    "section",
    { class: "facts" },
    make("p", {}, badge(row.state, tone(row.state)), [row.phase, row.sync, row.health].filter((word) => word !== row.state).map((word) => badge(word, row.ok ? word : "dim"))),
    make("p", { class: "dim" }, details.filter(Boolean).join(" · "), groups),
    row.findings.map(({ state, cause }) => [
      make("p", {}, make("b", { class: tone(state) }, state), `: ${withoutCommand(cause)}`),
      state === "Held" && row.remedies.map((remedy) => make("p", { class: "yellow" }, remedy)),
    ]),
    explained.map((steps) => make("ul", { class: "chain" }, steps.map(step))),
    row.additions.map(({ id, message }) => make("p", { class: "yellow" }, `${id}: ${message}`)),
    row.asset && make("p", { class: "dim" }, row.asset.baseUrl),
  );
}

function stepItem({ number, parts }, name, fleet, instance) {
  const order = Object.keys(fleet.states), worst = order[Math.min(...parts.map((part) => order.indexOf(part.state)))];
  return make("li", { class: fleet.states[worst].tone }, number && make("h4", {}, `Step ${number}`), parts.map((part) => stepPart(part, name, fleet, instance)));
}

function stepPart({ cells, cause, behind, rollout, approved, upgrade, command, ...part }, name, fleet, instance) {
  // The facts above already say why the chosen instance is as it is.
  const isExplained = cells.length === 1 && cells[0].cluster === instance?.cell.cluster;
  const ending = rollout.filter((note) => note.until && UNTIL[note.state]);
  return make(
    "div",
    { class: "part" },
    make("div", { class: "cells" }, cells.map((cell) => cellLink(cell, name, fleet))),
    behind && make("p", {}, make("code", {}, behind.waiting.slice(0, 7)), behind.subject && ` “${behind.subject}”`, ` ${part.lag}.`, behind.since && [" Behind since ", moment(behind.since)]),
    upgrade && make("p", {}, `${part.package.name} goes from ${part.package.version} to ${upgrade}`),
    cause && !isExplained && !ending.some((note) => note.message === cause) && make("p", {}, make("b", { class: fleet.states[part.state].tone }, part.state), `: ${withoutCommand(cause)}`),
    !isExplained && part.remedies.map((remedy) => make("p", { class: "yellow" }, remedy)),
    ending.map((note) => make("p", {}, UNTIL[note.state], moment(note.until))),
    approved && make("p", { class: "dim" }, `Approved by ${approved.by} at `, moment(approved.at)),
    command && copyable(command, cells[0].cluster || HOME),
  );
}

function copyable(command, key) {
  const code = make("code", {}, command), button = make("button", { type: "button", "data-key": `copy:${key}` }, "Copy");
  button.addEventListener("click", async () => {
    // Without TLS there is no clipboard, and the selection is left for the keyboard.
    getSelection().selectAllChildren(code);
    if (await navigator.clipboard?.writeText(command).then(() => true, () => false)) button.textContent = "Copied";
  });
  return make("p", { class: "command" }, code, button);
}

function packages(offered) {
  const titles = ["Package", "Versions", "Channels", "Installed by"];
  const cells = ({ name, versions, channels, apps }) => [
    name,
    versions.join(", "),
    Object.entries(channels).map((pair) => pair.join(" ")).join(", "),
    make("ul", {}, apps.map((app) => make("li", {}, link({ view: "app", app }, `${name}:${app}`, app)))),
  ];
  const row = (each) => make("tr", {}, cells(each).map((cell, column) => make("td", { "data-title": titles[column] }, cell)));
  return make("table", { class: "list" }, make("tr", {}, titles.map((text) => make("th", {}, text))), offered.map(row));
}
