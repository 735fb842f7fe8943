import { get, post } from "../api.js";
import { h, toast } from "../dom.js";
import { ago, compact, cost, dollars, duration, plural, whole, words } from "../format.js";
import { commandList, writeList } from "../parts/commands.js";
import { loopMap } from "../parts/loop-map.js";
import { overrideButton } from "../parts/override.js";
import { releaseButton, stopButton } from "../parts/session-buttons.js";
import { actionBadge, obedience, stateBadge, STATES } from "../parts/states.js";
import { reveal, stepList, traceLink } from "../parts/steps.js";
import { dotted, under } from "../parts/widgets.js";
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
      overrideButton("Raise budget", "raise_budget", { session }, `session ${session}`, limit),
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
      () => (toast("Kept as a label for tuning. It lifts nothing."), refresh()),
      (error) => toast(error.message),
    );
  const button = (label, text) =>
    h(
      "button",
      { onclick: () => give(label), "aria-pressed": `${verdict?.label === label}`, disabled: !may("approver") },
      text,
    );
  return h(
    "div.verdict",
    h(
      "div.actions",
      button("stuck", "This was stuck"),
      button("healthy", command ? "This was a false alarm" : "This was healthy"),
    ),
    verdict && under(`${verdict.author}, `, ago(verdict.at)),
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
  const to = (text, end) => h("a.button", { href: linkWith({ until: end, around: "" }) }, text);
  return h(
    "div.actions",
    total && h("span.dim", `Steps ${whole(from)} to ${whole(until)} of ${whole(total)}`),
    from > 1 && [to("First", STRETCH), to("Earlier", from - 1)],
    until < total && [to("Later", until + STRETCH), to("Latest", "")],
  );
}

/** By step, in order, the commands that it drew. A release says little there. */
function drawnBy(steps, commands) {
  const told = commands.map(({ command }) => command).filter((each) => each.span_id && each.action !== "release");
  const bySpan = Map.groupBy(told.reverse(), (command) => command.span_id);
  return new Map(steps.filter((step) => bySpan.has(step.span_id)).map((step) => [step, bySpan.get(step.span_id)]));
}

const panel = (title, aside, ...content) => h("section.card.panel", h("div.top", h("h2", title), aside), content);

export default {
  title: "Session",
  async load({ id: session, until, around }) {
    const asked = [get("timeline", { session, until, around, limit: STRETCH }), get("writes", { session })];
    return Object.assign(...(await Promise.all(asked)));
  },
  show(data, { around }) {
    const { session, steps, commands, writes } = data;
    const drawn = drawnBy(steps, commands);
    const none = (text) => h("p.item.dim", text);
    return [
      top(data),
      finding(data),
      figures(data),
      panel("Timeline", stretches(data), loopMap(steps, drawn, reveal)),
      h(
        "div.columns",
        panel("Steps", null, steps.length ? stepList(session, steps, drawn, around) : none("No steps are stored.")),
        h(
          "div.stack",
          panel(
            "Commands",
            null,
            commands.length ? commandList(commands, new Set(steps.map((step) => step.span_id))) : none("None."),
          ),
          writes.length && panel("Writes", null, writeList(writes)),
        ),
      ),
    ];
  },
};
