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

const groups = (items, keyOf) => [...Map.groupBy(items, keyOf).values()];

const markOf = (step) => (step.refused ? "refused" : step.repeats ? "repeat" : step.error ? "failed" : "fresh");

/** `commandsOf` maps a step to the commands that it triggered. */
export function loopMap(steps, commandsOf, reveal) {
  const next = nextSteps(steps);
  const calls = steps.filter((step) => isCall(step, next.get(step)));
  if (!calls.length) return null;
  const lanes = lanesOf(calls);
  const laneOf = new Map(lanes.flatMap((lane, index) => lane.steps.map((step) => [step, index])));
  const x = (index) => ((index + 0.5) / calls.length) * 100;
  const y = (step) => TOP + (laneOf.get(step) + 0.5) * LANE;
  const floor = TOP + lanes.length * LANE;
  const spent = runningCost(steps, calls);
  const total = spent.at(-1);
  const height = floor + (total ? SPEND : 0);
  const radius = Math.min(Math.max(plotWidth() / calls.length / 2, 2.5), 6);
  const point = (index) => [`${x(index)}%`, y(calls[index])];
  const dots = calls.map((step, index) => {
    const [cx, cy] = point(index);
    const onclick = () => reveal(document.getElementById(`step-${step.number}`));
    const title = svg("title", `Step ${step.number}: ${callText(step)}\n${step.result ?? ""}`);
    return svg(`circle.${markOf(step)}`, { cx, cy, r: radius, onclick }, title);
  });
  const lines = calls.slice(1).map((step, before) => {
    const [x1, y1, x2, y2] = [...point(before), ...point(before + 1)];
    return svg(step.repeats ? "line.path.repeat" : "line.path", { x1, y1, x2, y2 });
  });
  const stripe = (_, index) =>
    index % 2 === 0 && svg("rect.lane", { y: TOP + index * LANE, height: LANE, width: "100%" });
  const layers = [
    lanes.map(stripe),
    total && spendArea(spent, floor),
    flags(calls, commandsOf, x, height),
    lines,
    dots,
  ];
  const repeats = calls.filter((step) => step.repeats).length;
  const summary = `${whole(repeats)} of ${plural(calls.length, "call")} in these steps gave an answer seen before`;
  const spendLabel = total && h("div.spent.spread", "Spend in these steps", h("b", dollars(total)));
  const plot = svg("svg", { height, role: "img", "aria-label": summary }, layers);
  return h("div.map", h("div.lanes.note", lanes.map(laneLabel), spendLabel), plot, legend(summary));
}

/** By step, the next one of the same agent: parallel agents' steps are interleaved. */
export function nextSteps(steps) {
  const byAgent = groups(steps, (step) => step.instance);
  return new Map(byAgent.flatMap((own) => own.map((step, index) => [step, own[index + 1]])));
}

/** A tool call, or a message that asks for none. */
const isCall = (step, next) => step.kind === "tool" || (step.kind === "model" && !step.asked && next?.kind !== "tool");

/** A call that comes again has its own lane. The rest share their tool's, and the rarest tools share the last. */
function lanesOf(calls) {
  const largest = (lists, count) => lists.toSorted((a, b) => b.length - a.length).slice(0, count);
  const repeated = groups(calls, (step) => step.call).filter((group) => group[0].call && group.length > 1);
  const own = largest(repeated, MAX_LANES - 3);
  const placed = new Set(own.flat());
  const others = calls.filter((step) => !placed.has(step));
  const byTool = groups(others, (step) => (step.kind === "tool" ? step.name : callText(step)));
  const room = MAX_LANES - own.length;
  const shared = largest(byTool, byTool.length > room ? room - 1 : room);
  const rest = byTool.filter((group) => !shared.includes(group)).flat();
  const lanes = [...own, ...shared].map((steps) => {
    const varies = shared.includes(steps) && steps.length > 1 && steps[0].kind === "tool";
    return { steps, name: varies ? `${steps[0].name}(…)` : callText(steps[0]) };
  });
  lanes.sort((a, b) => a.steps[0].number - b.steps[0].number);
  return rest.length ? [...lanes, { steps: rest, name: "other tools" }] : lanes;
}

function laneLabel({ name, steps }) {
  const loops = steps.filter((step) => step.repeats).length > 1;
  return h(loops ? "div.spread.looping" : "div.spread", h("code", { title: name }, name), h("b", `×${steps.length}`));
}

function runningCost(steps, calls) {
  let total = 0;
  const upTo = new Map(steps.map((step) => [step, (total += step.cost_usd ?? 0)]));
  return [...calls.slice(0, -1).map((step) => upTo.get(step)), total];
}

function spendArea(spent, top) {
  const points = spent.map((amount, index) => `${index + 0.5},${1 - amount / spent.at(-1)}`);
  return svg(
    "svg",
    { y: top + 6, height: SPEND - 6, viewBox: `0 0 ${spent.length} 1`, preserveAspectRatio: "none" },
    svg("polygon.spend", { points: `0.5,1 ${points.join(" ")} ${spent.length - 0.5},1` }),
  );
}

/** A flag for each change of action. Names alternate between two rows, and one that would still collide is left out. */
function flags(calls, commandsOf, x, height) {
  const issued = [...commandsOf].map(([step, commands]) => ({ step, command: commands.at(-1) }));
  const changes = issued.filter(({ command }, index) => command.action !== issued[index - 1]?.command.action);
  const taken = [Infinity, Infinity];
  return changes.reverse().map(({ step, command }) => {
    const index = calls.findIndex((call) => call.number >= step.number);
    const at = x(index < 0 ? calls.length - 1 : index);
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
  const dot = (mark) => svg("svg", { width: 12, height: 12 }, svg(`circle.${mark}`, { cx: 6, cy: 6, r: 4.5 }));
  const marks = { fresh: "new answer", failed: "new failure", repeat: "same answer as before", refused: "refused" };
  const keys = Object.entries(marks).map(([mark, text]) => h("span.row", dot(mark), text));
  return h("div.legend.row.note", h("span", summary), keys);
}
