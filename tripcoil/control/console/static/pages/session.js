import { get, post } from "../api.js";
import { h, toast } from "../dom.js";
import { ago, capital, compact, cost, dollars, duration, plural, whole, words } from "../format.js";
import { linkWith, may, refresh } from "../location.js";
import { commandList, writeItem } from "../parts/commands.js";
import { eraseButton } from "../parts/erase.js";
import { callText, loopMap } from "../parts/loop-map.js";
import { overrideButton, releaseButton, stopButton } from "../parts/override.js";
import { actionBadge, obedience, stateBadge, STATES } from "../parts/states.js";
import { readingAt, reveal, stepLink, stepList, traceLink } from "../parts/steps.js";
import { code, column, dotted, heading, note, pageLink, panel, snippet, table } from "../parts/widgets.js";

const STEPS_A_PAGE = 200;
const UNITS = { cost_usd: dollars, wall_clock: duration, queueing: duration };

function top(data) {
  const { session, workflow, tenant, user, outcome, command } = data;
  const search = (label, name) => name && [`${label} `, pageLink(name, "", { search: name })];
  const limit = command?.rule.split(".")[1]?.replace("r4_limit", "r4_actions");
  return heading(
    [h("span.id", session), " ", stateBadge(data.state)],
    dotted(
      search("Workflow", workflow),
      search("tenant", tenant),
      search("user", user),
      outcome && `outcome ${outcome}`,
    ),
    traceLink("Open trace ↗", "button", { session, ...(command?.trace_id ? command : data) }),
    eraseButton("Erase", { session, user, tenant }),
    overrideButton("Raise budget", "raise_budget", { session }, `session ${session}`, { limit }),
    releaseButton(data),
    stopButton(data),
  );
}

function finding(data) {
  const content = data.command ? whatTripped(data) : h("p.dim", "Nothing has tripped in this session.");
  const tone = data.in_force ? STATES[data.state][0] : "quiet";
  return h(`div.finding.card.tinted.spread.${tone}`, content, verdict(data));
}

function whatTripped(data) {
  const { command, command_at, in_force, state, kill } = data;
  const since = in_force ? obedience(data) : "no longer in force";
  const about = dotted(code(command.rule), command.agent && `agent ${command.agent}`, ago(command_at), since);
  const ignores = "It ignores commands, and may ignore yours. End its process, then ";
  return h(
    "div",
    h("h2", command.reason),
    note(actionBadge(command), " ", about),
    kill && kill.id !== command.id && h("p", h("b", "Stopped by "), kill.reason),
    state === "burning" && h("p", ignores, pageLink("give it a Guard", "connect"), "."),
    in_force && command.rule === "risk.approval" && h("p", pageLink("Approve or reject it", "approvals")),
    in_force && command.scope === "service" && h("p", pageLink("See the service's breaker", "services")),
  );
}

function verdict({ session, verdict, command }) {
  const give = (label) =>
    post("labels", { session, label }).then(
      () => (toast(label ? "Kept as a label for tuning. It lifts nothing." : "The verdict is withdrawn."), refresh()),
      (error) => toast(error.message),
    );
  const button = (label, text) => {
    const isGiven = verdict?.label === label;
    const onclick = () => give(isGiven ? null : label);
    return h("button", { onclick, "aria-pressed": `${isGiven}`, disabled: !may("approver") }, text);
  };
  const healthy = button("healthy", command ? "This was a false alarm" : "This was healthy");
  const author = verdict && note(`${verdict.author}, `, ago(verdict.at), ". Press again to withdraw.");
  return h("div", h("div.row", button("stuck", "This was stuck"), healthy), author);
}

/** After a verdict of false alarm: the narrowest change to the policy that would have spared the session. */
function remedy({ fix, pending }) {
  const none = "No loop setting spares it. Either a budget or an operator halted it, or the policy has changed since.";
  const found = fix && [
    h("p.dim", "This is the narrowest change that would have spared it. Merge it into the policy file."),
    snippet(fix.yaml),
    h("p", fix.effect.summary),
    fix.caveat && note(fix.caveat),
  ];
  return h("section.card.stack.how", h("h2", "The fix"), found || h("p.dim", pending ? "Working it out…" : none));
}

function figures({ counts, opened, updated, budgets }) {
  const { model_calls, tool_calls, refused_calls, input_tokens, output_tokens } = counts;
  const figure = (name, value, detail) => h("div", note(name), h("b", value), note(detail));
  const budget = ({ name, per, used, limit, raised }) => {
    const unit = UNITS[name] ?? compact;
    const meter = { value: used, max: limit, low: limit * 0.7, high: limit * 0.999, optimum: 0, "aria-label": name };
    const title = `${name === "cost_usd" ? "Spend" : capital(words(name))} per ${per}${raised ? ", raised" : ""}`;
    return figure(title, [unit(used), h("small", ` of ${unit(limit)}`)], h("meter", meter));
  };
  return h(
    "div.card.figures-row",
    figure("Cost", cost(counts), plural(model_calls, "model call")),
    figure("Tokens", compact(input_tokens + output_tokens), `${compact(output_tokens)} of them output`),
    figure("Tool calls", whole(tool_calls), `${whole(refused_calls)} refused`),
    figure("Last step", ago(updated), ["first seen ", ago(opened)]),
    budgets.map(budget),
  );
}

function stepPager({ from, until, total_steps: total }) {
  const to = (text, end) => h("a.button", { href: linkWith({ until: end, around: "", step: "" }) }, text);
  return h(
    "div.row",
    total && h("span.note", `Steps ${whole(from)} to ${whole(until)} of ${whole(total)}`),
    from > 1 && [stepLink("a.button", "First", 1), to("Earlier", from - 1)],
    until < total && [to("Later", until + STEPS_A_PAGE), to("Latest", "")],
  );
}

/** By step, in order, the commands that it triggered. */
function commandsByStep(steps, commands) {
  const byNumber = Map.groupBy(commands.toReversed(), (issued) => issued.step);
  const triggers = steps.filter((step) => byNumber.has(step.number));
  return new Map(triggers.map((step) => [step, byNumber.get(step.number).map((issued) => issued.command)]));
}

const AGENT_COLUMNS = [
  column("State", "tight", ({ state }) => stateBadge(state)),
  column("Agent", "name", (row) => [
    h("b", row.name || "main agent"),
    row.instances > 1 && ` ×${whole(row.instances)}`,
  ]),
  column("Cost", "figure", cost),
  column("Calls", "figure", ({ calls }) => whole(calls)),
  column("Last step", "figure", ({ updated }) => ago(updated)),
];

function repetition({ first, last, times, cost_usd }) {
  const what = [code(callText(first)), ": the same answer ", h("b", plural(times, "time"))];
  const [from, to] = [stepLink("a", `step ${whole(first.number)}`, first.number), stepLink("a", whole(last), last)];
  return h("p.item.repetition", what, ", from ", from, " to ", to, cost_usd && [", for ", h("b", dollars(cost_usd))]);
}

async function load(params) {
  const { id: session, until, around, step } = params;
  const { from } = readingAt();
  const asked = [
    get("timeline", { session, from, until, around, step, limit: STEPS_A_PAGE }),
    get("writes", { session }),
  ];
  const data = Object.assign(...(await Promise.all(asked)));
  if (data.command && data.verdict?.label === "healthy") data.remedy = await get("fix", { session });
  return from || !readingAt().from ? data : load(params);
}

export default {
  title: "Session",
  load,
  opened: () => reveal(document.querySelector(".step.marked")),
  show(data) {
    const { steps, commands, writes, agents, repetitions, counted_from } = data;
    const commandsOf = commandsByStep(steps, commands);
    const none = (text) => h("p.item.dim", text);
    const writeRows = writes.toReversed().map(({ claim, ...now }) => writeItem({ ...claim, ...now }));
    const cutNote =
      counted_from > 1 && none(`Repeats and agents' totals are counted from step ${whole(counted_from)}.`);
    const main = panel("Steps", null, steps.length ? stepList(data, commandsOf) : none("No steps are stored."));
    const side = [
      panel("Commands", null, commands.length ? commandList(commands) : none("None.")),
      writes.length && panel("Writes", null, writeRows),
    ];
    return [
      top(data),
      h("div.stack", finding(data), data.remedy && remedy(data.remedy)),
      figures(data),
      // In one element, so that the steps below keep their place in the page when the table comes and goes.
      h(
        "div.stack",
        agents.length > 1 && table(AGENT_COLUMNS, agents, ({ name, state }) => `${state} ${name}`),
        panel("Timeline", stepPager(data), loopMap(steps, commandsOf, reveal), repetitions.map(repetition), cutNote),
      ),
      h("div.stack.columns", main, h("div.stack", side)),
    ];
  },
};
