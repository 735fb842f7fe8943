import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, within } from "../format.js";
import { overrideButton } from "../parts/override.js";
import { badge, dotted, empty, heading, sessionLink, table, under } from "../parts/widgets.js";

const call = ({ tool, arguments: given }) => `${tool}(${given})`;

const answers = ({ id, claim }) =>
  h(
    "div.actions",
    overrideButton("Approve", "approve", { approval: id }, `${claim.tool} in ${claim.session}`),
    overrideButton("Reject", "reject", { approval: id }, `${claim.tool} in ${claim.session}`),
  );

const COLUMNS = [
  ["Risk", ({ claim }) => badge("wait", `R${claim.risk}`), "tight"],
  ["Session", ({ claim }) => [sessionLink(claim.session), under(dotted(claim.workflow, claim.tenant))], "name"],
  ["Action", ({ claim }) => h("code", call(claim)), "wide"],
  ["Staged", ({ claim, until }) => [ago(claim.at), under("lapses ", within(until))], "figure"],
  ["", answers, "tight"],
];

export default {
  title: "Approvals",
  load: () => get("approvals"),
  show: ({ approvals }) => [
    heading("Approvals", "Actions that wait for a person. None has been carried out."),
    approvals.length
      ? table(COLUMNS, approvals, ({ id }) => id)
      : empty("Nothing is waiting", [
          "A call is staged here when its tool has ",
          h("code", "approval: required"),
          " in the policy.",
        ]),
  ],
};
