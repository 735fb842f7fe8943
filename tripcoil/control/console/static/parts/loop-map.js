// A session as a picture: one lane for each call, and time from left to right.
// Work that moves on wanders across the lanes; a loop is a straight line or a zigzag of filled dots.

import { h, svg } from "../dom.js";
import { dollars, plural, whole } from "../format.js";
import { toneOf } from "./states.js";

const LANE = 28; // as in timeline.css
const TOP = 30;
const SPEND = 44;
const MAX_LANES = 9;
const ROOM_FOR_A_FLAG = 48; // pixels

export const callText = (step) =>
  step.kind === "tool" ? `${step.name}(${step.arguments ?? ""})` : `${step.agent || "model"} answers`;

// Roughly, in pixels: it only decides how large dots are, and which names fit.
const plotWidth = () => (innerWidth < 960 ? innerWidth * 0.5 : (Math.min(innerWidth, 1500) - 260) * 0.65);

const markOf = (step) => (step.refused ? "refused" : step.repeats ? "repeat" : step.error ? "failed" : "fresh");

/** `drawn` maps a step to the commands that it drew. */
export function loopMap(steps, drawn, reveal) {
  const next = followers(steps);
  const acts = steps.filter((step) => isAct(step, next.get(step)));
  if (!acts.length) return null;
  const lanes = lanesOf(acts);
  const laneOf = new Map(lanes.flatMap((lane, index) => lane.steps.map((step) => [step, index])));
  const x = (index) => ((index + 0.5) / acts.length) * 100;
  const y = (step) => TOP + (laneOf.get(step) + 0.5) * LANE;
  const floor = TOP + lanes.length * LANE;
  const spent = runningCost(steps, acts);
  const height = floor + (spent.at(-1) ? SPEND : 0);
  const radius = Math.min(Math.max(plotWidth() / acts.length / 2, 2.5), 6);
  const dot = (step, index) =>
    svg(
      `circle.${markOf(step)}`,
      {
        cx: `${x(index)}%`,
        cy: y(step),
        r: radius,
        onclick: () => reveal(document.getElementById(`step-${step.number}`)),
      },
      svg("title", `Step ${step.number}: ${callText(step)}\n${step.result ?? ""}`),
    );
  const stroke = (step, index) =>
    index &&
    svg(step.repeats ? "line.path.repeat" : "line.path", {
      x1: `${x(index - 1)}%`,
      y1: y(acts[index - 1]),
      x2: `${x(index)}%`,
      y2: y(step),
    });
  const repeats = acts.filter((step) => step.repeats).length;
  const summary = `${whole(repeats)} of ${plural(acts.length, "call")} in these steps gave an answer seen before`;
  return h(
    "div.map",
    h(
      "div.lanes",
      lanes.map(laneLabel),
      spent.at(-1) && h("div.spent", "Spend in these steps", h("b", dollars(spent.at(-1)))),
    ),
    svg(
      "svg",
      { height, role: "img", "aria-label": summary },
      lanes.map(
        (_, index) => index % 2 === 0 && svg("rect.lane", { y: TOP + index * LANE, height: LANE, width: "100%" }),
      ),
      spent.at(-1) && spendArea(spent, floor),
      flags(acts, drawn, x, height),
      acts.map(stroke),
      acts.map(dot),
    ),
    legend(summary),
  );
}

/** By step, the next one of the same agent: parallel agents' steps are interleaved. */
export function followers(steps) {
  const byAgent = [...Map.groupBy(steps, (step) => step.instance).values()];
  return new Map(byAgent.flatMap((own) => own.map((step, index) => [step, own[index + 1]])));
}

/** A tool call, or a message that asks for none. */
const isAct = (step, next) => step.kind === "tool" || (step.kind === "model" && !step.asked && next?.kind !== "tool");

/** A call that comes again has its own lane. The rest share their tool's, and the rarest tools share the last. */
function lanesOf(acts) {
  const byCall = [
    ...Map.groupBy(
      acts.filter((step) => step.call),
      (step) => step.call,
    ).values(),
  ];
  const largest = (groups, count) => groups.toSorted((a, b) => b.length - a.length).slice(0, count);
  const own = largest(
    byCall.filter((group) => group.length > 1),
    MAX_LANES - 3,
  );
  const placed = new Set(own.flat());
  const toolOf = (step) => (step.kind === "tool" ? step.name : callText(step));
  const byTool = [
    ...Map.groupBy(
      acts.filter((step) => !placed.has(step)),
      toolOf,
    ).values(),
  ];
  const room = MAX_LANES - own.length;
  const shared = largest(byTool, byTool.length > room ? room - 1 : room);
  const rest = byTool.filter((group) => !shared.includes(group)).flat();
  const lanes = [
    ...own.map((steps) => ({ steps, name: callText(steps[0]) })),
    ...shared.map((steps) => ({
      steps,
      name: steps.length > 1 && steps[0].kind === "tool" ? `${steps[0].name}(…)` : callText(steps[0]),
    })),
  ].sort((a, b) => a.steps[0].number - b.steps[0].number);
  return rest.length ? [...lanes, { steps: rest, name: "other tools" }] : lanes;
}

const laneLabel = ({ name, steps }) =>
  h(
    steps.filter((step) => step.repeats).length > 1 ? "div.looping" : "div",
    h("code", { title: name }, name),
    h("b", `×${steps.length}`),
  );

function runningCost(steps, acts) {
  let total = 0;
  const upTo = new Map(steps.map((step) => [step, (total += step.cost_usd ?? 0)]));
  return [...acts.slice(0, -1).map((step) => upTo.get(step)), total];
}

function spendArea(spent, top) {
  const points = spent.map((amount, index) => `${index + 0.5},${1 - amount / spent.at(-1)}`);
  return svg(
    "svg",
    { y: top + 6, height: SPEND - 6, viewBox: `0 0 ${spent.length} 1`, preserveAspectRatio: "none" },
    svg("polygon.spend", { points: `0.5,1 ${points.join(" ")} ${spent.length - 0.5},1` }),
  );
}

/** A flag for each change of rung. Names alternate between two rows, and one that would still collide is left out. */
function flags(acts, drawn, x, height) {
  const rungs = [...drawn].map(([step, commands]) => ({ step, command: commands.at(-1) }));
  const changes = rungs.filter(({ command }, index) => command.action !== rungs[index - 1]?.command.action);
  const taken = [Infinity, Infinity];
  return changes.reverse().map(({ step, command }) => {
    const index = acts.findIndex((act) => act.number >= step.number);
    const at = x(index < 0 ? acts.length - 1 : index);
    const row = taken.findIndex((next) => ((next - at) / 100) * plotWidth() > ROOM_FOR_A_FLAG);
    if (row >= 0) taken[row] = at;
    return svg(
      `g.flag.${toneOf(command)}`,
      svg("line", { x1: `${at}%`, x2: `${at}%`, y1: TOP - 4, y2: height }),
      row >= 0 && svg("text", { x: `${at}%`, y: TOP - 9 - row * 14 }, command.action),
    );
  });
}

function legend(summary) {
  const key = ([mark, text]) => h("span", svg("svg", svg(`circle.${mark}`, { cx: 6, cy: 6, r: 4.5 })), text);
  const keys = { fresh: "new answer", failed: "new failure", repeat: "same answer as before", refused: "refused" };
  return h("div.legend", h("span.summary", summary), Object.entries(keys).map(key));
}
