// The overrides in force, and the audit log of all that were ever made.

import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, dated, duration, within, words } from "../format.js";
import { isGrave, overrideButton } from "../parts/override.js";
import { badge, callCode, dotted, heading, list, PAGE_SIZE, sessionLink, under } from "../parts/widgets.js";

const OFFERED = {
  kill: "Stop a session or workflow",
  disable: "Disable a tool or risk class",
  quarantine: "Quarantine a tenant",
  stop_all: "Stop everything",
  reset: "Release",
  raise_budget: "Raise a budget",
};
const NAMES = ["tool", "risk", "session", "workflow", "tenant", "user", "service"];

function effect({ subject = {}, ...override }) {
  const names = { session: subject.session, ...override };
  const named = NAMES.filter((name) => names[name]).map((name) =>
    h("span", h("span.dim", `${name} `), name === "session" ? sessionLink(names[name]) : h("code", names[name])),
  );
  const raises = Object.entries(override.budgets ?? {}).map(([name, amount]) => `${name} +${amount}`);
  const id = override.command ?? override.approval ?? override.write;
  return [
    named.length || id ? dotted(...named, ...raises, override.outcome) : "every agent",
    subject.tool && callCode(subject),
    subject.lifted?.map((command) => h("p", "Lifted the ", command)),
    id && under(h("code", id)),
  ];
}

const COLUMNS = [
  ["Override", ({ kind }) => badge(isGrave(kind) ? "bad" : "good", words(kind)), "tight"],
  ["On", effect, "wide"],
  ["Reason", ({ reason, code }) => [reason, code && under(code)], "name"],
  ["By", ({ author }) => author],
];
const IN_FORCE = [
  ...COLUMNS,
  ["Ends", ({ at, ends }) => [within(ends), under("made ", ago(at))], "figure"],
  [
    "",
    (made) =>
      made.kind !== "reset" &&
      overrideButton("Lift", "lift", { command: made.id }, `this ${words(made.kind)}`, {
        details: h("div", effect({ ...made, subject: {} })),
      }),
    "tight",
  ],
];
const AUDITED = [
  ...COLUMNS,
  ["When", ({ at, ends }) => [dated(at), ends && under(`for ${duration(ends - at)}`)], "figure"],
];

export const overrides = {
  title: "Overrides",
  load: (params) => get("overrides", { ...params, limit: PAGE_SIZE }),
  show: ({ overrides, more }) => [
    heading("Overrides", "An override holds in every mode, until it ends or is lifted."),
    h(
      "div.actions",
      Object.entries(OFFERED).map(([kind, text]) => overrideButton(text, kind)),
    ),
    list(IN_FORCE, overrides, ({ id }) => id, ["No override is in force", "Past ones are in the audit log."], more),
  ],
};

export const audit = {
  title: "Audit log",
  load: (params) => get("audit", { ...params, limit: PAGE_SIZE }),
  show: ({ overrides, more }) => [
    heading("Audit log", "Every override, the newest first. Nothing here can be changed or removed."),
    list(AUDITED, overrides, ({ id }) => id, ["The log is empty", "Nobody has made an override."], more),
  ],
};
