// The words and colours for a session's state and for a command.

import { h } from "../dom.js";
import { dollars, plural } from "../format.js";
import { badge, dotted } from "./widgets.js";

// Each has a tone, a name and a meaning.
export const STATES = {
  burning: ["fire", "Still burning", "Halted, and its calls go on"],
  shadow: ["shadow", "Would trip", "In shadow: nothing stops it"],
  waiting: ["wait", "Waiting", "Blocked, not failed"],
  partly_stopped: ["warn", "Partly stopped", "An agent is stopped, and others go on"],
  ignored: ["bad", "Ignored it", "Halted, went on, and has since ended or gone silent"],
  stopped: ["bad", "Stopped", "A stop is in force"],
  blocked: ["warn", "Call blocked", "The run goes on"],
  warned: ["warn", "Warned", "Nudged or degraded"],
  running: ["good", "Running", "Nothing in force"],
  idle: ["quiet", "Idle", "Finished, or silent"],
};
const TONES = { release: "good", nudge: "warn", degrade: "warn", block: "bad", pause: "wait", stop: "bad" };

export const stateBadge = (state) => badge(...STATES[state]);

export const toneOf = ({ action, shadow }) => (shadow ? "shadow" : TONES[action]);

export const actionBadge = (command) => badge(toneOf(command), `${command.shadow ? "would " : ""}${command.action}`);

export const labelBadge = (label) => label && badge("quiet", label === "stuck" ? "marked stuck" : "false alarm");

/** Whether the halt in force was obeyed. */
export function obedience({ aftermath, state }) {
  if (!aftermath) return null;
  const { obeyed, calls, cost_usd, other_calls, other_cost_usd, more } = aftermath;
  const since = (calls, spent) =>
    `${more ? "at least " : ""}${plural(calls, "more call")}${spent ? `, ${dollars(spent)}` : ""} since`;
  const tone = ["burning", "ignored"].includes(state) ? "b.toned.bad" : "span";
  return dotted(
    obeyed ? h("b.toned.good", "Obeyed") : calls ? h(tone, since(calls, cost_usd)) : !other_calls && "No calls since",
    other_calls && h("b.toned.warn", `other agents: ${since(other_calls, other_cost_usd)}`),
  );
}
