import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, plural, within, words } from "../format.js";
import { overrideButton } from "../parts/override.js";
import { badge, heading, list, under } from "../parts/widgets.js";

const PHASES = { open: ["bad", "Open"], half_open: ["warn", "Half-open"], closed: ["good", "Closed"] };

function trouble({ incident, updated }) {
  if (!incident) return h("span.dim", updated ? ["Last called ", ago(updated)] : "Not called yet");
  const { failures, error_class, since, last_error } = incident;
  return [`${plural(failures, "call")} failed (${words(error_class)}), from `, ago(since), under(last_error)];
}

const COLUMNS = [
  ["Breaker", ({ phase }) => badge(...PHASES[phase]), "tight"],
  ["Service", ({ key, tools }) => [h("b", key), under(tools.join(", "))], "name"],
  ["Health", trouble, "wide"],
  [
    "Next probe",
    ({ phase, probe_at }) => (phase === "open" ? within(probe_at) : phase === "half_open" && "the next call"),
    "figure",
  ],
  [
    "",
    ({ key, phase }) => phase !== "closed" && overrideButton("Close", "reset", { service: key }, `service ${key}`),
    "tight",
  ],
];

export default {
  title: "Services",
  load: () => get("services"),
  show({ services, declared }) {
    const rows = Object.entries(declared)
      .map(([key, tools]) => ({ key, tools, phase: "closed", ...services.find((each) => each.key === key) }))
      .sort((a, b) => (a.phase === "closed") - (b.phase === "closed"));
    return [
      heading("Services", "One breaker for each service, across every session. While it is open, callers wait."),
      list(COLUMNS, rows, ({ key }) => key, ["No services are declared", "Name them under services: in the policy."]),
    ];
  },
};
