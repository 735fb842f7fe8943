// The words and colours for a session's state and for a command.

import { h } from "../dom.js";
import { dollars, plural } from "../format.js";
import { badge } from "./widgets.js";

// Each has a tone, a name and a meaning.
export const STATES = {
  burning: ["fire", "Still burning", "Halted, and its calls go on"],
  shadow: ["shadow", "Would trip", "In shadow: nothing stops it"],
  waiting: ["wait", "Waiting", "Blocked, not failed"],
  ignored: ["bad", "Ignored it", "Halted, went on, and has since ended or gone silent"],
  stopped: ["bad", "Stopped", "Ended with its fallback"],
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
  const { obeyed, calls, cost_usd, more } = aftermath;
  if (obeyed) return h("span.said.good", "Obeyed");
  if (!calls) return h("span", "No calls since");
  const spent = cost_usd ? `, ${dollars(cost_usd)}` : "";
  const since = `${more ? "At least " : ""}${plural(calls, "more call")}${spent} since`;
  return h(["burning", "ignored"].includes(state) ? "span.said.bad" : "span", since);
}
