import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, within } from "../format.js";
import { liftButton } from "../parts/session-buttons.js";
import { actionBadge } from "../parts/states.js";
import { chooser, dotted, downloadButton, heading, list, PAGE_SIZE, sessionLink, under } from "../parts/widgets.js";

const LEAST = { "": "Blocks, pauses and stops", nudge: "Nudges and degrades too", stop: "Stops only" };

const where = ({ command }) => [
  command.session ? sessionLink(command.session, command.id) : h("span", command.tool ?? command.scope),
  under(dotted(command.workflow, command.agent, command.tenant)),
];

const COLUMNS = [
  ["Command", ({ command }) => actionBadge(command), "tight"],
  ["Session", where, "name"],
  [
    "Why",
    ({ command }) => [
      h("div.reason", command.reason),
      under(dotted(h("code", command.rule), `covers: ${command.scope}`)),
    ],
    "wide",
  ],
  ["When", ({ at, ends, in_force }) => [ago(at), under(in_force ? ["ends ", within(ends)] : "over")], "figure"],
  ["", liftButton, "tight"],
];

export default {
  title: "Trips",
  load: (params) => get("trips", { ...params, limit: PAGE_SIZE }),
  show: ({ trips, more }, params) => [
    heading(
      "Trips",
      "Every command, the newest first.",
      chooser("Show", "least", LEAST, params),
      downloadButton("Export verdicts", "labels.csv"),
    ),
    list(COLUMNS, trips, ({ command }) => command.id, ["No trips", "A loop or a passed limit will show here."], more),
  ],
};
