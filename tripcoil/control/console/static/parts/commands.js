// What a session was told, with the evidence, and the writes that it claimed.

import { h } from "../dom.js";
import { ago, within, words } from "../format.js";
import { overrideButton } from "./override.js";
import { liftButton } from "./session-buttons.js";
import { actionBadge } from "./states.js";
import { stepLink } from "./steps.js";
import { badge, callCode, dotted, under } from "./widgets.js";

const UNFOLDED = 6;
const WRITE_TONES = { committed: "good", unknown: "bad", claimed: "wait" };

export function commandList(commands) {
  const items = commands.map((told, index) => item(told, index === 0));
  const older = items.splice(UNFOLDED);
  return [
    items,
    older.length && h("details.item", { "data-key": "older" }, h("summary", `${older.length} earlier`), older),
  ];
}

function item({ command, at, ends, in_force, obeyed_at }, newest) {
  const facts = [
    ...Object.entries(command.evidence),
    ["told the model", command.message],
    ["scope", command.scope],
    ["fallback", command.fallback],
    ["policy", command.policy],
  ].filter(([, value]) => value != null && value !== "" && value.length !== 0);
  return h(
    "div.item",
    { "data-key": command.id },
    h("div.top", h("span", actionBadge(command), " ", h("code", command.rule)), liftButton({ command, in_force })),
    h("p", command.reason),
    under(
      dotted(
        ago(at),
        in_force && ["ends ", within(ends)],
        obeyed_at && h("span.said.good", "obeyed"),
        command.span_id && !command.releases && stepLink("a", "go to its step", "", command.id),
      ),
    ),
    h(
      "details",
      { open: newest },
      h("summary", "Evidence"),
      h(
        "dl",
        facts.map(([name, value]) => [h("dt", words(name)), h("dd", factText(value))]),
      ),
    ),
  );
}

function factText(value) {
  if (Array.isArray(value)) return value.map((each) => h("div.each", factText(each)));
  if (typeof value === "number") return `${+value.toFixed(4)}`;
  return typeof value === "object" ? JSON.stringify(value) : `${value}`;
}

/** One that was never claimed has no key, and is known only from its step. */
export function writeItem(write) {
  const { key, tool, risk, state, at } = write;
  const resolve = () => overrideButton("Resolve", "resolve", { write: key }, tool, { details: callCode(write) });
  return h(
    "div.item",
    { "data-key": key },
    h(
      "div.top",
      h("span", badge(WRITE_TONES[state] ?? "quiet", state), ` R${risk}`),
      key && state === "unknown" && resolve(),
    ),
    callCode(write),
    under(dotted(ago(at), key ? ["key ", h("code", key)] : "not claimed")),
  );
}
