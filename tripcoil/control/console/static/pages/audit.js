import { get } from "../api.js";
import { dated, duration } from "../format.js";
import { OVERRIDE_COLUMNS } from "../parts/override-table.js";
import { KINDS } from "../parts/override.js";
import { empty, heading, PAGE_SIZE, pager, table, under } from "../parts/widgets.js";

const when = ({ at, kind, ttl_seconds }) => [dated(at), !KINDS[kind].instant && under(`for ${duration(ttl_seconds)}`)];

export default {
  title: "Audit log",
  load: (params) => get("audit", { ...params, limit: PAGE_SIZE }),
  show: ({ overrides }, params) => [
    heading("Audit log", "Every override, the newest first. Nothing here can be changed or removed."),
    overrides.length
      ? table([...OVERRIDE_COLUMNS, ["When", when, "figure"]], overrides, ({ id }) => id)
      : empty("The log is empty", "Nobody has made an override."),
    pager(params, overrides.length === PAGE_SIZE),
  ],
};
