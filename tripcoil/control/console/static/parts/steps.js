// A session's steps in order. Runs of repeats fold into one line, and so does all but the end of a long list.

import { h } from "../dom.js";
import { clock, compact, dollars, plural, words } from "../format.js";
import { server } from "../place.js";
import { callText } from "./loop-map.js";
import { actionBadge, toneOf } from "./states.js";
import { badge, dotted } from "./widgets.js";

const UNFOLDED = 14;

export function traceLink(text, kind, ids) {
  const template = server.status.setup.trace_url;
  if (!template || (template.includes("{trace_id}") && !ids.trace_id)) return null;
  const href = template.replace(/\{(trace_id|span_id|session)\}/g, (_, name) => encodeURIComponent(ids[name] ?? ""));
  return h(`a.${kind}`, { href, target: "_blank", rel: "noreferrer" }, text);
}

export function reveal(number) {
  const row = document.getElementById(`step-${number}`);
  for (let fold = row?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  row?.scrollIntoView({ block: "center" });
  row?.focus({ preventScroll: true });
}

export function stepList(session, steps, drawn, around) {
  const runs = [];
  for (const entry of entries(steps, drawn)) {
    const dull = (entry.step.repeats || entry.step.refused) && !entry.commands && !entry.step.prompt;
    if (dull && runs.at(-1)?.dull) runs.at(-1).entries.push(entry);
    else runs.push({ dull, entries: [entry] });
  }
  const draw = ({ entries }) => {
    const rows = entries.map((entry) => row(session, entry));
    return rows.length > 2 ? fold("repeats", entries, repeatsText(entries), rows) : rows;
  };
  const earlier = runs.length > UNFOLDED + 4 && !around ? runs.splice(0, runs.length - UNFOLDED) : [];
  const hidden = earlier.flatMap((run) => run.entries);
  return h(
    "div.steps",
    hidden.length &&
      fold("earlier", hidden, `Steps ${hidden[0].step.number} to ${hidden.at(-1).step.number}`, earlier.map(draw)),
    runs.map(draw),
  );
}

/** A model call that only asks for a tool is shown with that tool's call. */
function* entries(steps, drawn) {
  for (let index = 0; index < steps.length; index++) {
    const [step, next] = [steps[index], steps[index + 1]];
    const asks = step.kind === "model" && next?.kind === "tool" && !step.error && !drawn.has(step);
    if (asks) index++;
    yield { step: steps[index], asker: asks ? step : null, commands: drawn.get(steps[index]) };
  }
}

const costOf = ({ step, asker }) => (step.cost_usd ?? 0) + (asker?.cost_usd ?? 0);

function repeatsText(entries) {
  const names = [...new Set(entries.map(({ step }) => (step.kind === "tool" ? step.name : "messages")))];
  const what = entries.every(({ step }) => step.refused) ? "refused" : "with nothing new";
  return [h("b", plural(entries.length, "more call")), ` ${what}: `, h("code", names.slice(0, 4).join(", "))];
}

function fold(kind, entries, text, rows) {
  const spent = entries.reduce((sum, entry) => sum + costOf(entry), 0);
  const key = kind === "earlier" ? kind : `fold ${entries[0].step.number}`;
  return h(
    `details.${kind}`,
    { "data-key": key },
    h("summary", text, spent && h("span.figures", dollars(spent))),
    rows,
  );
}

function row(session, entry) {
  const { step, asker, commands } = entry;
  const [prompt, tokens] = [step.prompt ?? asker?.prompt, (step.tokens ?? 0) + (asker?.tokens ?? 0)];
  const tags = [
    step.refused
      ? badge("quiet", "refused")
      : step.error && badge("bad", step.error === "other" ? "failed" : words(step.error)),
    step.repeats && badge("warn", `${step.same_call ? "same as" : "same answer as"} ${step.repeats}`),
  ];
  return h(
    step.repeats ? "div.step.repeat" : "div.step",
    { id: `step-${step.number}`, "data-key": `step ${step.number}`, tabindex: "-1" },
    h("span.number", `${step.number}`),
    h(
      "div.what",
      prompt != null && h("p.prompt", h("b", "User "), prompt),
      asker?.result && h("p.dim", asker.result),
      step.kind !== "user" && h("p", title(step), tags),
      step.result && h("p.result", step.result),
      commands?.map((command) => h(`p.drew.${toneOf(command)}`, actionBadge(command), " ", command.reason)),
    ),
    h(
      "div.figures",
      h("div", dotted(step.agent, traceLink(clock(step.start), "", { ...step, session }) ?? clock(step.start))),
      h(
        "div",
        dotted(
          step.seconds >= 1 && `${step.seconds.toFixed(1)} s`,
          tokens && `${compact(tokens)} tokens`,
          costOf(entry) && dollars(costOf(entry)),
        ),
      ),
    ),
  );
}

function title(step) {
  if (step.kind === "tool") return h("code", callText(step));
  if (step.kind === "end") return h("b", "The run ended");
  return [h("b", step.name || "model"), step.asked && h("span.dim", ` asks for ${step.asked.join(", ")}`)];
}
