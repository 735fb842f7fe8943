// A session's steps in order. Runs of repeats fold into one line, and so does all but the end of a long list.

import { h } from "../dom.js";
import { clock, compact, cost, dollars, plural, words } from "../format.js";
import { linkWith, server } from "../location.js";
import { callText, nextSteps } from "./loop-map.js";
import { actionBadge, toneOf } from "./states.js";
import { badge, code, dotted } from "./widgets.js";

const UNFOLDED = 20;

export function traceLink(text, kind, ids) {
  const template = server.status.setup.trace_url;
  if (!template || (template.includes("{trace_id}") && !ids.trace_id)) return null;
  const href = template.replace(/\{(trace_id|span_id|session)\}/g, (_, name) => encodeURIComponent(ids[name] ?? ""));
  return h(`a.${kind}`, { href, target: "_blank", rel: "noreferrer" }, text);
}

/** To the step of that number, or the one that triggered the command `around`. */
export function stepLink(spec, text, step, around) {
  const href = linkWith({ step, around, until: "" });
  const again = () => {
    if (href === location.hash) reveal(document.querySelector(".step.marked"));
  };
  return h(spec, { href, onclick: again }, text);
}

export function reveal(row) {
  for (let fold = row?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  row?.scrollIntoView({ block: "center" });
  row?.focus({ preventScroll: true });
}

/** Where the list begins and is folded, if somebody is reading it. New steps must then not move the old ones. */
export function readingAt() {
  const list = document.querySelector(".steps");
  const isRead = list?.dataset.hash === location.hash && (scrollY > 0 || list.querySelector("details[open]"));
  return isRead ? list.dataset : {};
}

export function stepList({ session, steps, from, marked }, commandsOf) {
  const next = nextSteps(steps);
  const isStale = (step) => step.repeats || step.refused || (step.kind === "model" && isAsking(step));
  const isAsking = (step) => !step.error && next.get(step)?.kind === "tool" && isStale(next.get(step));
  const markedStep = marked && (steps.find((step) => step.number >= marked) ?? steps.at(-1));
  const runs = [];
  for (const step of steps) {
    const folds = isStale(step) && !commandsOf.has(step) && step.prompt == null && step !== markedStep;
    if (folds && runs.at(-1)?.folds) runs.at(-1).steps.push(step);
    else runs.push({ folds, steps: [step] });
  }
  const nameOf = agentNames(steps);
  const draw = ({ steps }) => {
    const rows = steps.map((step) => row(session, step, nameOf(step), commandsOf.get(step), step === markedStep));
    return rows.length > 4 ? fold("repeats", steps, repeatsText(steps, next), rows) : rows;
  };
  const isLong = runs.length > UNFOLDED + 4 && !marked;
  const cut = readingAt().cut ?? (isLong ? runs.at(-UNFOLDED).steps[0].number : 0);
  const earlier = runs.filter((run) => run.steps[0].number < cut);
  const hidden = earlier.flatMap((run) => run.steps);
  return h(
    "div.steps",
    { "data-hash": location.hash, "data-from": from, "data-cut": cut },
    hidden.length && fold("earlier", hidden, `Steps ${hidden[0].number} to ${hidden.at(-1).number}`, earlier.map(draw)),
    runs.slice(earlier.length).map(draw),
  );
}

/** Agents of one name are numbered. */
function agentNames(steps) {
  const named = [...Map.groupBy(steps, (step) => step.agent)];
  const instances = new Map(named.map(([name, own]) => [name, [...new Set(own.map((step) => step.instance))]]));
  return ({ agent, instance }) =>
    agent && instances.get(agent).length > 1 ? `${agent} #${instances.get(agent).indexOf(instance) + 1}` : agent;
}

function repeatsText(steps, next) {
  const calls = steps.filter((step) => step.kind === "tool" || next.get(step)?.kind !== "tool");
  const names = [...new Set(calls.map((step) => (step.kind === "tool" ? step.name : "messages")))];
  const what = calls.every((step) => step.refused) ? "refused" : "with nothing new";
  return [h("b", plural(calls.length, "more call")), ` ${what}: `, code(names.slice(0, 4).join(", "))];
}

function fold(kind, steps, text, rows) {
  const spent = steps.reduce((sum, step) => sum + (step.cost_usd ?? 0), 0);
  const figure = `${steps.some((step) => step.estimated) ? "~" : ""}${dollars(spent)}`;
  return h(
    `details.${kind}`,
    { "data-key": kind === "earlier" ? kind : `fold ${steps[0].number}` },
    h("summary", text, spent && h("span.figures.note", figure)),
    rows,
  );
}

function row(session, step, agent, commands, isMarked) {
  const time = clock(step.start + (step.kind === "end" ? step.seconds : 0));
  const error = step.error && badge("bad", step.error === "other" ? "failed" : words(step.error));
  const tags = [
    step.refused ? badge("quiet", "refused") : error,
    step.repeats && stepLink("a.badge.warn", `same ${step.same_call ? "" : "answer "}as ${step.repeats}`, step.repeats),
  ];
  const lines = [
    (step.prompt != null || step.kind === "user") && h("p", h("b", "User "), step.prompt || "began a turn"),
    step.kind !== "user" && h("p", title(step), tags),
    step.result && h("p.note", "→ ", step.result),
    commands?.map((command) => h(`p.note.toned.${toneOf(command)}`, actionBadge(command), " ", command.reason)),
  ];
  const usage = [step.tokens && `${compact(step.tokens)} tokens`, step.cost_usd && cost(step)];
  const seconds = step.seconds >= 1 && `${step.seconds.toFixed(1)} s`;
  return h(
    `div.step.${step.kind}.${step.repeats ? "repeat" : ""}.${isMarked ? "marked" : ""}`,
    { id: `step-${step.number}`, "data-key": `step ${step.number}`, tabindex: "-1" },
    h("span.number.note", `${step.number}`),
    h("div", lines),
    h("div.figures.note", dotted(...usage, seconds, agent, traceLink(time, "", { ...step, session }) ?? time)),
  );
}

function title(step) {
  if (step.kind === "tool") return code(callText(step));
  if (step.kind === "end") return h("b", "The run ended");
  return h("span.note", step.name || "model", step.asked && ` asks for ${step.asked.join(", ")}`);
}
