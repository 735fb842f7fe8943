import { get } from "../api.js";
import { h } from "../dom.js";
import { capital, compact, cost, dollars, whole } from "../format.js";
import { change, here, now } from "../location.js";
import { chooser, column, dim, downloadButton, heading, note, options, PAGE_SIZE, pagedTable } from "../parts/widgets.js";

const GROUPS = {
  "": "By workflow",
  tenant: "By tenant",
  user: "By user",
  model: "By model",
  day: "By day",
  "tenant-day": "By tenant and day",
};
const PERIODS = { 1: "Today", 7: "7 days", 30: "30 days", 365: "365 days", month: "This month", last: "Last month" };

/** The first and the last day. Dates in the address come before a named period. */
function range({ days, from, to }) {
  if (from || to) return { from, to };
  const today = new Date(now() * 1000);
  const [year, month, day] = [today.getUTCFullYear(), today.getUTCMonth(), today.getUTCDate()];
  const date = (...parts) => new Date(Date.UTC(year, ...parts)).toISOString().slice(0, 10);
  if (days === "last") return { from: date(month - 1, 1), to: date(month, 0) };
  const count = days === "month" ? day : Object.hasOwn(PERIODS, days) ? days : 1;
  return { from: date(month, day - count + 1), to: date(month, day) };
}

/** A person edits one end at a time, so the last day may come before the first. */
function orderedRange(params) {
  const { from, to } = range(params);
  return from && to && from > to ? { from: to, to: from } : { from, to };
}

function rangeFields(params) {
  const days = range(params);
  const date = (label, name) => {
    const onchange = ({ target }) => change({ ...range(here().params), days: "", [name]: target.value });
    return h("input", { type: "date", "aria-label": label, value: days[name], onchange });
  };
  const hasDates = params.from || params.to;
  const choices = options(hasDates ? { ...PERIODS, dates: "These dates" } : PERIODS, hasDates ? "dates" : params.days);
  const onchange = ({ target }) => change({ days: target.value, from: "", to: "" });
  return [h("select", { "aria-label": "Period", onchange }, choices), date("From", "from"), date("To", "to")];
}

const spendTable = (groups, total) => ({
  key: (row) => JSON.stringify(groups.map((by) => row[by])),
  none: ["No spend", "No model was called in this period."],
  columns: [
    ...groups.map((by) => column(capital(by), "name", (row) => row[by] || dim(`no ${by}`))),
    column("Share", "wide", ({ cost_usd }) => h("meter", { value: cost_usd, max: total || 1, "aria-label": "Share" })),
    column("Cost", "figure", (row) => h("b", cost(row))),
    column("Calls", "figure", ({ calls }) => whole(calls)),
    column("Tokens in", "figure", ({ input_tokens }) => compact(input_tokens)),
    column("Tokens out", "figure", ({ output_tokens }) => compact(output_tokens)),
    column("Saved (estimate)", "figure", ({ saved_usd }) => dollars(saved_usd)),
    column("Spent after halts", "figure", ({ ignored_usd }) => dollars(ignored_usd)),
  ],
});

export default {
  title: "Spend",
  refreshMs: 30000,
  load: (params) => get("spend", { by: params.by, limit: PAGE_SIZE, offset: params.offset, ...orderedRange(params) }),
  show({ spend, more, cost_usd, saved_usd, ignored_usd, savings_method }, params) {
    const figure = (name, amount, detail) => h("div", note(name), h("b", dollars(amount)), note(detail));
    const csv = downloadButton("Download CSV", "spend.csv", orderedRange(params));
    return [
      heading("Spend", "Days are UTC.", rangeFields(params), chooser("Group", "by", GROUPS), csv),
      h(
        "div.card.figures-row",
        figure("Spent", cost_usd, "on models and paid tools"),
        figure("Spent after halts", ignored_usd, "of that, by agents that ignored a halt"),
        figure("Saved by halts", saved_usd, "a cautious estimate"),
      ),
      note("How savings are estimated: ", savings_method),
      pagedTable(spendTable((params.by || "workflow").split("-"), cost_usd), spend, more),
    ];
  },
};
