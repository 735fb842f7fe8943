import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, within, words } from "../format.js";
import { OVERRIDE_COLUMNS } from "../parts/override-table.js";
import { overrideButton } from "../parts/override.js";
import { empty, heading, PAGE_SIZE, pager, table, under } from "../parts/widgets.js";

const OFFERED = {
  kill: "Stop a session or workflow",
  disable: "Disable a tool or risk class",
  quarantine: "Quarantine a tenant",
  stop_all: "Stop everything",
  reset: "Release",
  raise_budget: "Raise a budget",
};

const COLUMNS = [
  ...OVERRIDE_COLUMNS,
  ["Ends", ({ at, ttl_seconds }) => [within(at + ttl_seconds), under("made ", ago(at))], "figure"],
  [
    "",
    ({ id, kind }) => kind !== "reset" && overrideButton("Lift", "lift", { command: id }, `this ${words(kind)}`),
    "tight",
  ],
];

export default {
  title: "Overrides",
  load: (params) => get("overrides", { ...params, limit: PAGE_SIZE }),
  show: ({ overrides }, params) => [
    heading("Overrides", "An operator's word holds in every mode, until it ends or is lifted."),
    h(
      "div.actions",
      Object.entries(OFFERED).map(([kind, text]) => overrideButton(text, kind)),
    ),
    overrides.length
      ? table(COLUMNS, overrides, ({ id }) => id)
      : empty("No override is in force", "Past ones are in the audit log."),
    pager(params, overrides.length === PAGE_SIZE),
  ],
};
