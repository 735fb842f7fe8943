// The pages that are one table each.

import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, cost, dated, duration, plural, within, words } from "../format.js";
import { writeItem } from "../parts/commands.js";
import { eraseButton } from "../parts/erase.js";
import { isSevere, liftButton, overrideButton } from "../parts/override.js";
import { actionBadge } from "../parts/states.js";
import { badge, callCode, code, dim, dotted, facts, note, sessionLink } from "../parts/widgets.js";
import { chooser, column, downloadButton, heading, PAGE_SIZE, pagedTable } from "../parts/widgets.js";

/** The server answers `path` with its rows under `field`, and `actions()` gives the buttons beside the title. */
const tablePage = ({ title, about, path, field = path, rows = (data) => data[field], actions, ...table }) => ({
  title,
  load: (params) => get(path, { ...params, limit: PAGE_SIZE }),
  show: (data) => [heading(title, about, actions?.()), pagedTable(table, rows(data), data.more)],
});

const reason = (command, ...more) => [h("div.reason", command.reason), facts(code(command.rule), ...more)];

const LEAST = { "": "Blocks, pauses and stops", nudge: "Nudges and degrades too", stop: "Stops only" };

export const trips = tablePage({
  title: "Trips",
  about: "Every command, the newest first.",
  path: "trips",
  actions: () => [chooser("Show", "least", LEAST), downloadButton("Export verdicts", "labels.csv")],
  key: ({ command }) => command.id,
  none: ["No trips", "A loop or a passed limit will show here."],
  columns: [
    column("Command", "tight", ({ command }) => actionBadge(command)),
    column("Session", "name", ({ command }) => [
      command.session ? sessionLink(command.session, command.id) : h("span", command.tool ?? command.scope),
      facts(command.workflow, command.agent, command.tenant),
    ]),
    column("Why", "wide", ({ command }) => reason(command, `covers: ${command.scope}`)),
    column("When", "figure", ({ at, ends, in_force }) => [ago(at), note(in_force ? ["ends ", within(ends)] : "over")]),
    column("", "tight", liftButton),
  ],
});

function answers({ id, session, claim }) {
  const button = (text, kind) =>
    overrideButton(text, kind, { approval: id }, `${claim.tool} in ${session}`, { details: callCode(claim) });
  return h("div.row", button("Approve", "approve"), button("Reject", "reject"));
}

export const approvals = tablePage({
  title: "Approvals",
  about: "Actions that wait for a person. None has been carried out.",
  path: "approvals",
  key: ({ id }) => id,
  none: [
    "Nothing is waiting",
    ["A call waits here if its tool has ", code("approval: required"), " and its agent is not stopped."],
  ],
  columns: [
    column("Risk", "tight", ({ claim }) => badge("wait", `R${claim.risk}`)),
    column("Session", "name", ({ session, claim }) => [
      sessionLink(session),
      facts(claim.workflow, claim.tenant, claim.user),
    ]),
    column("Action", "wide", ({ claim }) => callCode(claim)),
    column("Staged", "figure", ({ claim, until }) => [ago(claim.at), note("lapses ", within(until))]),
    column("", "tight", answers),
  ],
});

export const letters = tablePage({
  title: "Dead letters",
  about: "Runs that were stopped, with the writes that somebody may have to finish or undo.",
  path: "dead-letters",
  field: "dead_letters",
  key: ({ command }) => `${command.id} ${command.session}`,
  none: ["No dead letters", "No run has been stopped."],
  columns: [
    column("Session", "name", ({ command }) => [
      sessionLink(command.session, command.id),
      facts(command.workflow, command.tenant),
    ]),
    column("Why it was stopped", "name", ({ command, in_force }) =>
      reason(command, command.fallback && `fallback: ${command.fallback}`, !in_force && "over"),
    ),
    column("Writes", "wide", ({ actions }) => (actions.length ? actions.map(writeItem) : dim("none"))),
    column("Cost", "figure", ({ counts }) => cost(counts)),
    column("When", "figure", ({ at }) => ago(at)),
  ],
});

const PHASES = { open: ["bad", "Open"], half_open: ["warn", "Half-open"], closed: ["good", "Closed"] };

function health({ incident, updated }) {
  if (!incident) return dim(updated ? ["Last called ", ago(updated)] : "Not called yet");
  const { failures, error_class, since, last_error } = incident;
  return [`${plural(failures, "call")} failed (${words(error_class)}), from `, ago(since), note(last_error)];
}

const nextProbe = ({ phase, probe_at }) =>
  phase === "open" ? within(probe_at) : phase !== "closed" && "the next call";

const closeButton = ({ key, phase }) =>
  phase !== "closed" && overrideButton("Close", "reset", { service: key }, `service ${key}`);

export const services = tablePage({
  title: "Services",
  about: "One breaker for each service, across every session. While it is open, callers wait.",
  path: "services",
  rows: ({ services, declared }) =>
    Object.entries(declared)
      .map(([key, tools]) => ({ key, tools, phase: "closed", ...services.find((each) => each.key === key) }))
      .sort((a, b) => (a.phase === "closed") - (b.phase === "closed")),
  key: ({ key }) => key,
  none: ["No services are declared", "Name them under services: in the policy."],
  columns: [
    column("Breaker", "tight", ({ phase }) => badge(...PHASES[phase])),
    column("Service", "name", ({ key, tools }) => [h("b", key), note(tools.join(", "))]),
    column("Health", "wide", health),
    column("Next probe", "figure", nextProbe),
    column("", "tight", closeButton),
  ],
});

// The kinds of override that have a button on the Overrides page.
const OFFERED = {
  kill: "Stop a session or workflow",
  disable: "Disable a tool or risk class",
  quarantine: "Quarantine a tenant",
  stop_all: "Stop everything",
  reset: "Release",
  raise_budget: "Raise a budget",
};
const TARGETS = ["tool", "risk", "session", "workflow", "tenant", "user", "service"];

function effect({ subject = {}, ...override }) {
  const names = { session: subject.session, ...override };
  const isLink = (name) => name === "session" && names.session !== "(erased)";
  const target = (name) => h("span", dim(`${name} `), (isLink(name) ? sessionLink : code)(names[name]));
  const named = TARGETS.filter((name) => names[name]).map(target);
  const raises = Object.entries(override.budgets ?? {}).map(([name, amount]) => `${name} +${amount}`);
  if (override.kind === "erase") raises.push(plural(override.sessions, "session"));
  const id = override.command ?? override.approval ?? override.write;
  return [
    named.length || id ? dotted(...named, ...raises, override.outcome) : "every agent",
    subject.tool && callCode(subject),
    subject.lifted?.map((command) => h("p", "Lifted the ", command)),
    id && note(code(id)),
  ];
}

function liftOverrideButton({ subject, ...made }) {
  const extras = { details: h("div", effect(made)) };
  const what = `this ${words(made.kind)}`;
  return made.kind !== "reset" && overrideButton("Lift", "lift", { command: made.id }, what, extras);
}

const OVERRIDE_COLUMNS = [
  column("Override", "tight", ({ kind }) => badge(isSevere(kind) ? "bad" : "good", words(kind))),
  column("On", "wide", effect),
  column("Reason", "name", (made) => [made.reason, made.code && note(made.code)]),
  column("By", "", ({ author }) => author),
];

export const overrides = tablePage({
  title: "Overrides",
  about: "An override holds in every mode, until it ends or is lifted.",
  path: "overrides",
  actions: () => Object.entries(OFFERED).map(([kind, text]) => overrideButton(text, kind)),
  key: ({ id }) => id,
  none: ["No override is in force", "Past ones are in the audit log."],
  columns: [
    ...OVERRIDE_COLUMNS,
    column("Ends", "figure", ({ at, ends }) => [within(ends), note("made ", ago(at))]),
    column("", "tight", liftOverrideButton),
  ],
});

export const audit = tablePage({
  title: "Audit log",
  about: "Every override and erasure, the newest first. No entry can be removed; an erasure only takes names out.",
  actions: () => eraseButton("Erase data"),
  path: "audit",
  field: "overrides",
  key: ({ id }) => id,
  none: ["The log is empty", "Nobody has made an override."],
  columns: [
    ...OVERRIDE_COLUMNS,
    column("When", "figure", ({ at, ends }) => [dated(at), ends && note(`for ${duration(ends - at)}`)]),
  ],
});
