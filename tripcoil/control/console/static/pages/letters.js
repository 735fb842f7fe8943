import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, cost } from "../format.js";
import { writeBadge } from "../parts/commands.js";
import { dotted, empty, heading, PAGE_SIZE, pager, sessionLink, table, under } from "../parts/widgets.js";

const action = ({ state, tool, arguments: given }) => h("p", writeBadge(state), " ", h("code", `${tool}(${given})`));

const COLUMNS = [
  ["Session", ({ command }) => [sessionLink(command.session), under(dotted(command.workflow, command.tenant))], "name"],
  [
    "Why it was stopped",
    ({ command }) => [
      h("div.reason", command.reason),
      under(dotted(h("code", command.rule), command.fallback && `fallback: ${command.fallback}`)),
    ],
    "wide",
  ],
  ["Writes", ({ actions }) => (actions.length ? actions.map(action) : h("span.dim", "none")), "name"],
  ["Cost", ({ counts }) => cost(counts), "figure"],
  ["When", ({ at }) => ago(at), "figure"],
];

export default {
  title: "Dead letters",
  load: (params) => get("dead-letters", { ...params, limit: PAGE_SIZE }),
  show: ({ dead_letters: letters }, params) => [
    heading("Dead letters", "Runs that were stopped, with the writes that somebody may have to finish or undo."),
    letters.length
      ? table(COLUMNS, letters, ({ command }) => `${command.id} ${command.session}`)
      : empty("No dead letters", "No run has been stopped."),
    pager(params, letters.length === PAGE_SIZE),
  ],
};
