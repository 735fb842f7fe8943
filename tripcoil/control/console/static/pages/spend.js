import { get } from "../api.js";
import { h } from "../dom.js";
import { capital, compact, cost, dollars, whole } from "../format.js";
import { chooser, downloadButton, heading, list } from "../parts/widgets.js";
import { now } from "../place.js";

const GROUPS = { "": "By workflow", tenant: "By tenant", user: "By user", model: "By model", day: "By day" };
const PERIODS = { 1: "Today", 7: "7 days", 30: "30 days", 365: "365 days" };

function period({ days }) {
  const count = Object.hasOwn(PERIODS, days) ? days : 1;
  return { from: new Date((now() - (count - 1) * 86400) * 1000).toISOString().slice(0, 10) };
}

const columns = (by, total) => [
  [capital(by), ({ name }) => name || h("span.dim", `no ${by}`), "name"],
  ["Share", ({ cost_usd }) => h("meter.share", { value: cost_usd, max: total || 1, "aria-label": "Share" }), "wide"],
  ["Cost", (row) => h("b", cost(row)), "figure"],
  ["Calls", ({ calls }) => whole(calls), "figure"],
  ["Tokens in", ({ input_tokens }) => compact(input_tokens), "figure"],
  ["Tokens out", ({ output_tokens }) => compact(output_tokens), "figure"],
];

export default {
  title: "Spend",
  refreshMs: 30000,
  load: (params) => get("spend", { by: params.by, limit: 365, ...period(params) }),
  show: ({ spend, cost_usd: total }, params) => [
    heading(
      "Spend",
      [h("b", dollars(total)), " on models and paid tools. Days are UTC."],
      chooser("Period", "days", PERIODS, params),
      chooser("Group", "by", GROUPS, params),
      downloadButton("Download CSV", "spend.csv", period(params)),
    ),
    list(columns(params.by ?? "workflow", total), spend, ({ name }) => `by ${name}`, [
      "No spend",
      "No model was called in this period.",
    ]),
  ],
};
