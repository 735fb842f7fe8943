// A session's commands, with their evidence, and the writes that it claimed.

import { h } from "../dom.js";
import { ago, within, words } from "../format.js";
import { liftButton, overrideButton } from "./override.js";
import { actionBadge } from "./states.js";
import { stepLink } from "./steps.js";
import { badge, callCode, code, facts } from "./widgets.js";

const UNFOLDED = 6;
const WRITE_TONES = { committed: "good", unknown: "bad", claimed: "wait" };

export function commandList(commands) {
  const items = commands.map((issued, index) => item(issued, index === 0));
  const older = items.splice(UNFOLDED);
  const fold =
    older.length && h("details.item", { "data-key": "older" }, h("summary", `${older.length} earlier`), older);
  return [items, fold];
}

function item({ command, at, ends, in_force, obeyed_at }, newest) {
  const { evidence, message, scope, fallback, policy } = command;
  const entries = [...Object.entries(evidence), ...Object.entries({ told_the_model: message, scope, fallback, policy })]
    .filter(([, value]) => value != null && value.length !== 0)
    .map(([name, value]) => [h("dt", words(name)), h("dd", factText(value))]);
  const toStep = command.span_id && !command.releases && stepLink("a", "go to its step", "", command.id);
  return h(
    "div.item",
    { "data-key": command.id },
    h("div.spread", h("span", actionBadge(command), " ", code(command.rule)), liftButton({ command, in_force })),
    h("p", command.reason),
    facts(ago(at), in_force && ["ends ", within(ends)], obeyed_at && h("b.toned.good", "obeyed"), toStep),
    h("details.note", { open: newest }, h("summary", "Evidence"), h("dl", entries)),
  );
}

function factText(value) {
  if (Array.isArray(value)) return value.map((each) => h("div", factText(each)));
  if (typeof value === "number") return `${+value.toFixed(4)}`;
  return typeof value === "object" ? JSON.stringify(value) : `${value}`;
}

/** A write that was never claimed has no key, and is known only from its step. */
export function writeItem(write) {
  const { key, tool, risk, state, at } = write;
  const isOpen = key && state === "unknown";
  const resolve = isOpen && overrideButton("Resolve", "resolve", { write: key }, tool, { details: callCode(write) });
  const top = h("div.spread", h("span", badge(WRITE_TONES[state] ?? "quiet", state), ` R${risk}`), resolve);
  const claim = key ? ["key ", code(key)] : "not claimed";
  return h("div.item", { "data-key": key }, top, callCode(write), facts(ago(at), claim));
}
