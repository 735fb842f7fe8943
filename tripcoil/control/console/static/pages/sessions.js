import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, compact, cost, duration, whole } from "../format.js";
import { overrideButton } from "../parts/override.js";
import { releaseButton, stopButton } from "../parts/session-buttons.js";
import { labelBadge, obedience, stateBadge, STATES } from "../parts/states.js";
import { chooser, dotted, heading, list, PAGE_SIZE, sessionLink, under } from "../parts/widgets.js";
import { change, linkWith, now, server } from "../place.js";
import connect from "./connect.js";

const VIEWS = {
  "": "All sessions",
  tripped: "Ever tripped",
  ...Object.fromEntries(Object.entries(STATES).map(([state, [, name]]) => [state, name])),
};
const STOPPED = ["partly_stopped", "ignored", "stopped"];

function why(row) {
  const { command, in_force, blocked_since, outcome, state } = row;
  const waited = state === "waiting" && blocked_since && `waiting for ${duration(now() - blocked_since)}`;
  if (!command) return h("span.dim", waited || outcome);
  const reason = in_force ? h("div.reason", command.reason) : h("div.reason.dim", "Earlier: ", command.reason);
  return [
    reason,
    under(
      dotted(
        h("code", command.rule),
        waited || obedience(row),
        row.kill && "stopped by an operator",
        labelBadge(row.label),
      ),
    ),
  ];
}

const COLUMNS = [
  ["State", ({ state }) => stateBadge(state), "tight"],
  ["Session", (row) => [sessionLink(row.session), under(dotted(row.workflow, row.command?.agent, row.tenant))], "name"],
  ["Why", why, "wide"],
  [
    "Cost",
    ({ counts }) => [h("b", cost(counts)), under(`${compact(counts.input_tokens + counts.output_tokens)} tokens`)],
    "figure",
  ],
  ["Calls", ({ counts }) => whole(counts.model_calls + counts.tool_calls), "figure"],
  ["Last step", ({ updated }) => ago(updated), "figure"],
  [
    "",
    (row) =>
      row.state !== "idle" && h("div.actions", STOPPED.includes(row.state) && releaseButton(row), stopButton(row)),
    "tight",
  ],
];

function tiles(counts, show) {
  const tile = ([state, [tone, name, meaning]]) =>
    h(
      `a.card.tile.${counts[state] ? tone : "none"}`,
      {
        href: linkWith({ show: show === state ? "" : state }),
        "aria-current": show === state && "true",
        title: meaning,
      },
      h("b", whole(counts[state] ?? 0)),
      name,
    );
  return h(
    "div.tiles",
    Object.entries(STATES)
      .filter(([state]) => state !== "idle")
      .map(tile),
  );
}

let typing;

function search({ target }) {
  clearTimeout(typing);
  typing = setTimeout(() => target.isConnected && change({ search: target.value }), 150);
}

export default {
  title: "Sessions",
  async load(params) {
    const found = await get("sessions", { ...params, limit: PAGE_SIZE });
    return found.sessions.length ? found : { ...found, arrived: await connect.load() };
  },
  show({ sessions, states, more, arrived }, params) {
    if (arrived && server.status.empty) return connect.show(arrived);
    const hint = "Search by session, workflow, tenant or user";
    return [
      heading("Sessions", "Live, the worst first.", overrideButton("Stop everything", "stop_all")),
      tiles(states, params.show),
      h(
        "div.filters",
        h("input", { type: "search", value: params.search, placeholder: hint, "aria-label": hint, oninput: search }),
        chooser("Show", "show", VIEWS, params),
        chooser(
          "Order",
          "sort",
          { "": params.show === "tripped" ? "Latest first" : "Worst first", cost: "Costliest first" },
          params,
        ),
      ),
      list(COLUMNS, sessions, (row) => row.session, ["No session matches", "Try another search, or show all."], more),
    ];
  },
};
