// What a session was told, with the evidence, and the writes that it claimed.

import { h } from "../dom.js";
import { ago, within, words } from "../format.js";
import { linkWith } from "../place.js";
import { overrideButton } from "./override.js";
import { liftButton } from "./session-buttons.js";
import { actionBadge } from "./states.js";
import { badge, dotted, under } from "./widgets.js";

const UNFOLDED = 6;
const WRITE_TONES = { committed: "good", unknown: "bad", claimed: "wait" };

export const writeBadge = (state) => badge(WRITE_TONES[state] ?? "quiet", state);

export function commandList(commands, shownSpans) {
  const items = commands.map((told, index) => item(told, shownSpans, index === 0));
  const older = items.splice(UNFOLDED);
  return [
    items,
    older.length && h("details.item", { "data-key": "older" }, h("summary", `${older.length} earlier`), older),
  ];
}

function item({ command, at, ends, in_force, obeyed_at }, shownSpans, newest) {
  const facts = [
    ...Object.entries(command.evidence),
    ["told the model", command.message],
    ["scope", command.scope],
    ["fallback", command.fallback],
    ["policy", command.policy],
  ].filter(([, value]) => value != null && value !== "" && value.length !== 0);
  const elsewhere = command.span_id && !shownSpans.has(command.span_id);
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
        elsewhere && h("a", { href: linkWith({ around: command.id, until: "" }) }, "go to its step"),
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

export const writeList = (writes) =>
  writes
    .toReversed()
    .map(({ claim, state, at }) =>
      h(
        "div.item",
        { "data-key": claim.id },
        h(
          "div.top",
          h("span", writeBadge(state), ` R${claim.risk}`),
          state === "unknown" && overrideButton("Resolve", "resolve", { write: claim.key }, claim.tool),
        ),
        h("p", h("code", `${claim.tool}(${claim.arguments})`)),
        under(dotted(ago(at), ["key ", h("code", claim.key)])),
      ),
    );
