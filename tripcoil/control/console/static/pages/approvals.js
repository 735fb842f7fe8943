import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, within } from "../format.js";
import { overrideButton } from "../parts/override.js";
import { badge, callCode, dotted, heading, list, sessionLink, under } from "../parts/widgets.js";

function answers({ id, session, claim }) {
  const button = (text, kind) =>
    overrideButton(text, kind, { approval: id }, `${claim.tool} in ${session}`, { details: callCode(claim) });
  return h("div.actions", button("Approve", "approve"), button("Reject", "reject"));
}

const COLUMNS = [
  ["Risk", ({ claim }) => badge("wait", `R${claim.risk}`), "tight"],
  [
    "Session",
    ({ session, claim }) => [sessionLink(session), under(dotted(claim.workflow, claim.tenant, claim.user))],
    "name",
  ],
  ["Action", ({ claim }) => callCode(claim), "wide"],
  ["Staged", ({ claim, until }) => [ago(claim.at), under("lapses ", within(until))], "figure"],
  ["", answers, "tight"],
];

export default {
  title: "Approvals",
  load: () => get("approvals"),
  show: ({ approvals }) => [
    heading("Approvals", "Actions that wait for a person. None has been carried out."),
    list(COLUMNS, approvals, ({ id }) => id, [
      "Nothing is waiting",
      ["A call waits here if its tool has ", h("code", "approval: required"), " and its agent is not stopped."],
    ]),
  ],
};
