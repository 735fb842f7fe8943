import { h } from "../dom.js";
import { words } from "../format.js";
import { KINDS } from "./override.js";
import { badge, dotted, sessionLink, under } from "./widgets.js";

const TARGETS = ["tool", "risk", "session", "workflow", "tenant", "user", "service", "command", "approval", "write"];

function targets(override) {
  const named = TARGETS.filter((name) => override[name]).map((name) =>
    h("span", h("span.dim", `${name} `), name === "session" ? sessionLink(override[name]) : h("code", override[name])),
  );
  const raises = Object.entries(override.budgets ?? {}).map(([name, amount]) => `${name} +${amount}`);
  return named.length ? dotted(...named, ...raises, override.outcome) : "every agent";
}

/** What the overrides in force and the audit log both show. */
export const OVERRIDE_COLUMNS = [
  ["Override", ({ kind }) => badge(KINDS[kind].grave ? "bad" : "good", words(kind)), "tight"],
  ["On", targets],
  ["Reason", ({ reason, code }) => [reason, code && under(code)], "wide"],
  ["By", ({ author }) => author],
];
