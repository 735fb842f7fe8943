import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, cost } from "../format.js";
import { writeItem } from "../parts/commands.js";
import { dotted, heading, list, PAGE_SIZE, sessionLink, under } from "../parts/widgets.js";

const COLUMNS = [
  [
    "Session",
    ({ command }) => [sessionLink(command.session, command.id), under(dotted(command.workflow, command.tenant))],
    "name",
  ],
  [
    "Why it was stopped",
    ({ command, in_force }) => [
      h("div.reason", command.reason),
      under(dotted(h("code", command.rule), command.fallback && `fallback: ${command.fallback}`, !in_force && "over")),
    ],
    "name",
  ],
  ["Writes", ({ actions }) => (actions.length ? actions.map(writeItem) : h("span.dim", "none")), "wide"],
  ["Cost", ({ counts }) => cost(counts), "figure"],
  ["When", ({ at }) => ago(at), "figure"],
];

const key = ({ command }) => `${command.id} ${command.session}`;

export default {
  title: "Dead letters",
  load: (params) => get("dead-letters", { ...params, limit: PAGE_SIZE }),
  show: ({ dead_letters: letters, more }) => [
    heading("Dead letters", "Runs that were stopped, with the writes that somebody may have to finish or undo."),
    list(COLUMNS, letters, key, ["No dead letters", "No run has been stopped."], more),
  ],
};
