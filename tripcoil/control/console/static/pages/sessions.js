import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, compact, cost, duration, whole } from "../format.js";
import { change, linkWith, now, server } from "../location.js";
import { overrideButton, releaseButton, stopButton } from "../parts/override.js";
import { labelBadge, obedience, stateBadge, STATES } from "../parts/states.js";
import {
  chooser,
  code,
  column,
  dim,
  facts,
  heading,
  note,
  PAGE_SIZE,
  pagedTable,
  sessionLink,
} from "../parts/widgets.js";
import connect from "./connect.js";

const VIEWS = {
  "": "All sessions",
  tripped: "Ever tripped",
  ...Object.fromEntries(Object.entries(STATES).map(([state, [, name]]) => [state, name])),
};
const HINT = "Search by session, workflow, tenant or user";
const STOPPED = ["partly_stopped", "ignored", "stopped"];

function why(row) {
  const { command, in_force, blocked_since, outcome, state } = row;
  const waited = state === "waiting" && blocked_since && `waiting for ${duration(now() - blocked_since)}`;
  if (!command) return dim(waited || outcome);
  const reason = in_force ? h("div.reason", command.reason) : h("div.reason.dim", "Earlier: ", command.reason);
  const killed = row.kill && "stopped by an operator";
  return [reason, facts(code(command.rule), waited || obedience(row), killed, labelBadge(row.label))];
}

const buttons = (row) => h("div.row", STOPPED.includes(row.state) && releaseButton(row), stopButton(row));
const tokens = (counts) => `${compact(counts.input_tokens + counts.output_tokens)} tokens`;

const TABLE = {
  key: ({ session }) => session,
  none: ["No session matches", "Try another search, or show all."],
  columns: [
    column("State", "tight", ({ state }) => stateBadge(state)),
    column("Session", "name", (row) => [sessionLink(row.session), facts(row.workflow, row.command?.agent, row.tenant)]),
    column("Why", "wide", why),
    column("Cost", "figure", ({ counts }) => [h("b", cost(counts)), note(tokens(counts))]),
    column("Calls", "figure", ({ counts }) => whole(counts.model_calls + counts.tool_calls)),
    column("Last step", "figure", ({ updated }) => ago(updated)),
    column("", "tight", (row) => row.state !== "idle" && buttons(row)),
  ],
};

function tiles(counts, show) {
  const tile = ([state, [tone, name, title]]) => {
    const isShown = show === state;
    const attributes = { href: linkWith({ show: isShown ? "" : state }), "aria-current": isShown && "true", title };
    return h(`a.card.tile.note.${counts[state] ? tone : "quiet"}`, attributes, h("b", whole(counts[state] ?? 0)), name);
  };
  const { idle, ...counted } = STATES;
  return h("div.tiles", Object.entries(counted).map(tile));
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
    const box = { type: "search", value: params.search, placeholder: HINT, "aria-label": HINT, oninput: search };
    const orders = { "": params.show === "tripped" ? "Latest first" : "Worst first", cost: "Costliest first" };
    return [
      heading("Sessions", "Live, the worst first.", overrideButton("Stop everything", "stop_all")),
      tiles(states, params.show),
      h("div.row", h("input", box), chooser("Show", "show", VIEWS), chooser("Order", "sort", orders)),
      pagedTable(TABLE, sessions, more),
    ];
  },
};
