import { get, post } from "../api.js";
import { h, toast } from "../dom.js";
import { ago, compact, cost, dollars, duration, plural, whole, words } from "../format.js";
import { commandList, writeItem } from "../parts/commands.js";
import { callText, loopMap } from "../parts/loop-map.js";
import { overrideButton } from "../parts/override.js";
import { releaseButton, stopButton } from "../parts/session-buttons.js";
import { actionBadge, obedience, stateBadge, STATES } from "../parts/states.js";
import { readingAt, reveal, stepLink, stepList, traceLink } from "../parts/steps.js";
import { dotted, table, under } from "../parts/widgets.js";
import { link, linkWith, may, refresh } from "../place.js";

const STRETCH = 200;
const UNITS = { cost_usd: dollars, wall_clock: duration, queueing: duration };

function top(data) {
  const { session, workflow, tenant, user, outcome, command } = data;
  const narrowed = (label, name) => name && [`${label} `, h("a", { href: link("", { search: name }) }, name)];
  const limit = command?.rule.split(".")[1]?.replace("r4_limit", "r4_actions");
  return h(
    "div.heading",
    h(
      "div",
      h("h1", h("span.id", session), " ", stateBadge(data.state)),
      h(
        "p.dim",
        dotted(
          narrowed("Workflow", workflow),
          narrowed("tenant", tenant),
          narrowed("user", user),
          outcome && `outcome ${outcome}`,
        ),
      ),
    ),
    h(
      "div.actions",
      traceLink("Open trace ↗", "button", { session, ...(command?.trace_id ? command : data) }),
      overrideButton("Raise budget", "raise_budget", { session }, `session ${session}`, { limit }),
      releaseButton(data),
      stopButton(data),
    ),
  );
}

function finding(data) {
  const { command, command_at, in_force, state, kill } = data;
  if (!command) return h("div.card.finding.quiet", h("p.dim", "Nothing has tripped in this session."), verdict(data));
  return h(
    `div.card.finding.${in_force ? STATES[state][0] : "quiet"}`,
    h(
      "div",
      h("h2", command.reason),
      under(
        actionBadge(command),
        " ",
        dotted(
          h("code", command.rule),
          command.agent && `agent ${command.agent}`,
          ago(command_at),
          in_force ? obedience(data) : "no longer in force",
        ),
      ),
      kill && kill.id !== command.id && h("p.advice", h("b", "Stopped by "), kill.reason),
      state === "burning" &&
        h(
          "p.advice",
          "It ignores commands, and may ignore yours. End its process, then ",
          h("a", { href: link("connect") }, "give it a Guard"),
          ".",
        ),
      in_force &&
        command.rule === "risk.approval" &&
        h("p.advice", h("a", { href: link("approvals") }, "Approve or reject it")),
      in_force &&
        command.scope === "service" &&
        h("p.advice", h("a", { href: link("services") }, "See the service's breaker")),
    ),
    verdict(data),
  );
}

function verdict({ session, verdict, command }) {
  const give = (label) =>
    post("labels", { session, label }).then(
      () => (toast(label ? "Kept as a label for tuning. It lifts nothing." : "The verdict is withdrawn."), refresh()),
      (error) => toast(error.message),
    );
  const button = (label, text) =>
    h(
      "button",
      {
        onclick: () => give(verdict?.label === label ? null : label),
        "aria-pressed": `${verdict?.label === label}`,
        disabled: !may("approver"),
      },
      text,
    );
  return h(
    "div.verdict",
    h(
      "div.actions",
      button("stuck", "This was stuck"),
      button("healthy", command ? "This was a false alarm" : "This was healthy"),
    ),
    verdict && under(`${verdict.author}, `, ago(verdict.at), ". Press again to withdraw."),
  );
}

function figures({ counts, opened, updated, budgets }) {
  const figure = (name, value, note) => h("div", h("span.dim", name), h("b", value), under(note));
  const budget = ({ name, per, used, limit, raised }) => {
    const unit = UNITS[name] ?? compact;
    const meter = h("meter", {
      value: used,
      max: limit,
      low: limit * 0.7,
      high: limit * 0.999,
      optimum: 0,
      "aria-label": name,
    });
    const title = `${name === "cost_usd" ? "Spend" : words(name)} per ${per}${raised ? ", raised" : ""}`;
    return figure(title, [unit(used), h("small", ` of ${unit(limit)}`)], meter);
  };
  return h(
    "div.card.figures-row",
    figure("Cost", cost(counts), plural(counts.model_calls, "model call")),
    figure(
      "Tokens",
      compact(counts.input_tokens + counts.output_tokens),
      `${compact(counts.output_tokens)} of them output`,
    ),
    figure("Tool calls", whole(counts.tool_calls), `${whole(counts.refused_calls)} refused`),
    figure("Last step", ago(updated), ["first seen ", ago(opened)]),
    budgets.map(budget),
  );
}

function stretches({ from, until, total_steps: total }) {
  const to = (text, end) => h("a.button", { href: linkWith({ until: end, around: "", step: "" }) }, text);
  return h(
    "div.actions",
    total && h("span.dim", `Steps ${whole(from)} to ${whole(until)} of ${whole(total)}`),
    from > 1 && [stepLink("a.button", "First", 1), to("Earlier", from - 1)],
    until < total && [to("Later", until + STRETCH), to("Latest", "")],
  );
}

/** By step, in order, the commands that it drew. */
function drawnBy(steps, commands) {
  const byNumber = Map.groupBy(commands.toReversed(), (told) => told.step);
  const drew = steps.filter((step) => byNumber.has(step.number));
  return new Map(drew.map((step) => [step, byNumber.get(step.number).map((told) => told.command)]));
}

const AGENT_COLUMNS = [
  ["State", ({ state }) => stateBadge(state), "tight"],
  ["Agent", ({ name, instances }) => [h("b", name || "main agent"), instances > 1 && ` ×${whole(instances)}`], "name"],
  ["Cost", cost, "figure"],
  ["Calls", ({ calls }) => whole(calls), "figure"],
  ["Last step", ({ updated }) => ago(updated), "figure"],
];

const repetition = ({ first, last, times, cost_usd }) =>
  h(
    "p.item.repetition",
    h("code", callText(first)),
    [
      ": the same answer ",
      h("b", plural(times, "time")),
      ", from ",
      stepLink("a", `step ${whole(first.number)}`, first.number),
    ],
    [" to ", stepLink("a", whole(last), last), cost_usd && [", for ", h("b", dollars(cost_usd))]],
  );

const panel = (title, aside, ...content) => h("section.card.panel", h("div.top", h("h2", title), aside), content);

async function load(params) {
  const { id: session, until, around, step } = params;
  const { from } = readingAt();
  const asked = [get("timeline", { session, from, until, around, step, limit: STRETCH }), get("writes", { session })];
  const data = Object.assign(...(await Promise.all(asked)));
  return from || !readingAt().from ? data : load(params);
}

export default {
  title: "Session",
  load,
  opened: () => reveal(document.querySelector(".step.marked")),
  show(data) {
    const { steps, commands, writes, agents, repetitions, counted_from } = data;
    const drawn = drawnBy(steps, commands);
    const none = (text) => h("p.item.dim", text);
    const writeRows = writes.toReversed().map(({ claim, ...now }) => writeItem({ ...claim, ...now }));
    return [
      top(data),
      finding(data),
      figures(data),
      h(
        "div.stack",
        agents.length > 1 && table(AGENT_COLUMNS, agents, ({ name, state }) => `${state} ${name}`),
        panel(
          "Timeline",
          stretches(data),
          loopMap(steps, drawn, reveal),
          repetitions.map(repetition),
          counted_from > 1 && none(`Repeats and agents' totals are counted from step ${whole(counted_from)}.`),
        ),
      ),
      h(
        "div.columns",
        panel("Steps", null, steps.length ? stepList(data, drawn) : none("No steps are stored.")),
        h(
          "div.stack",
          panel("Commands", null, commands.length ? commandList(commands) : none("None.")),
          writes.length && panel("Writes", null, writeRows),
        ),
      ),
    ];
  },
};
