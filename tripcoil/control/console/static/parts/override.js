// The one dialog through which every override is made.

import { post } from "../api.js";
import { h, toast } from "../dom.js";
import { capital, words } from "../format.js";
import { may, refresh } from "../place.js";
import { options } from "./widgets.js";

const LENGTHS = { 900: "15 minutes", 3600: "1 hour", 14400: "4 hours", 86400: "1 day", 604800: "7 days" };
const LIMITS = [
  ...["cost_usd", "tokens", "steps", "model_calls", "writes", "wall_clock", "no_progress", "queueing", "depth"],
  ...["fan_out", "max_calls", "budget_usd", "r4_actions"],
];

// `targets` are what it may name. One that is `instant` has no length to choose.
export const KINDS = {
  kill: {
    verb: "Stop",
    effect: "Its next call is refused, in every turn, until this ends or is lifted.",
    targets: ["session", "workflow", "user"],
    grave: true,
  },
  reset: {
    verb: "Release",
    effect:
      "Lifts the halts on it, and starts its count afresh. A tenant's or user's daily cap is waived until this ends.",
    targets: ["session", "service", "workflow", "tool", "tenant", "user"],
  },
  raise_budget: {
    verb: "Raise the budget of",
    effect: "Adds to one limit, and lifts the halt that it caused. A later raise of that limit replaces this one.",
    targets: ["session"],
  },
  disable: {
    verb: "Disable",
    effect: "Calls are refused, and runs go on. A name may be a glob; a risk class includes those above it.",
    targets: ["tool", "risk"],
    grave: true,
  },
  quarantine: {
    verb: "Quarantine",
    effect: "Every session of the tenant is stopped.",
    targets: ["tenant"],
    grave: true,
  },
  stop_all: {
    verb: "Stop every agent",
    effect: "In every workflow and tenant, whatever the mode.",
    targets: [],
    grave: true,
  },
  lift: { verb: "Lift", effect: "It ends now.", instant: true },
  approve: { verb: "Approve", effect: "It may be carried out once, with exactly these arguments." },
  reject: { verb: "Reject", effect: "The agent is told not to try it again.", grave: true },
  resolve: {
    verb: "Resolve",
    effect: "Say what you found. Only a write that failed or was undone may be tried again.",
    instant: true,
  },
};

const select = (name, values, text = words) =>
  h(
    "select",
    { name },
    values.map((value) => h("option", { value }, text(value))),
  );

export const overrideButton = (text, kind, fixed, what, limit) =>
  may(["approve", "reject"].includes(kind) ? "approver" : "admin") &&
  h(KINDS[kind].grave ? "button.danger" : "button", { onclick: () => ask(kind, fixed, what, limit) }, text);

/** Without `fixed` targets, the operator names one. */
function ask(kind, fixed, what = "", limit) {
  const { verb, effect, targets, grave, instant } = KINDS[kind];
  const form = h(
    "form",
    { onsubmit: (event) => submit(event, kind, fixed) },
    h("h2", { id: "override-title" }, `${verb} ${what}`),
    h("p.dim", effect),
    !fixed && targets.length && targetFields(kind, targets),
    kind === "raise_budget" && budgetFields(limit),
    kind === "resolve" && h("label", "Outcome", select("outcome", ["committed", "failed", "compensated"])),
    h("label", "Reason", h("input", { name: "reason", required: true, maxlength: 2000, autofocus: !!fixed })),
    h(
      "div.pair",
      h("label", "Code (optional)", h("input", { name: "code", maxlength: 512, placeholder: "INC-1234" })),
      !instant && h("label", "Ends after", h("select", { name: "seconds" }, options(LENGTHS, "3600"))),
    ),
    h("p.problem", { role: "alert" }),
    h(
      "div.actions",
      h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
      h(grave ? "button.primary.danger" : "button.primary", { name: "confirm" }, verb.split(" ")[0]),
    ),
  );
  const dialog = h("dialog.card", { "aria-labelledby": "override-title", onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

const targetFields = (kind, targets) => [
  h(
    "div.pair",
    h(
      "label",
      "What",
      select("target", targets, (name) => (name === "risk" ? "risk class (R0 to R4)" : name)),
    ),
    h("label", "Name", h("input", { name: "named", required: true, autofocus: true })),
  ),
  kind === "disable" && h("label", "Only in this workflow (optional)", h("input", { name: "workflow" })),
];

function budgetFields(limit) {
  const limits = LIMITS.includes(limit) ? [...new Set([limit, ...LIMITS])] : LIMITS;
  return h(
    "div.pair",
    h("label", "Limit", select("limit", limits, String)),
    h(
      "label",
      "Add",
      h("input", { name: "amount", type: "number", min: 0, step: "any", required: true, autofocus: true }),
    ),
  );
}

async function submit(event, kind, fixed) {
  event.preventDefault();
  const form = event.target;
  const { target, named, limit, amount, seconds, ...rest } = Object.fromEntries(new FormData(form));
  const override = { kind, ...fixed, ...Object.fromEntries(Object.entries(rest).filter(([, value]) => value)) };
  if (target) override[target] = target === "risk" ? named.trim().toUpperCase() : named.trim();
  if (limit) override.budgets = { [limit]: Number(amount) };
  if (seconds) override.ttl_seconds = Number(seconds);
  form.elements.confirm.disabled = true;
  try {
    await post("overrides", override);
    form.closest("dialog").close();
    toast("Done, and in the audit log.");
    refresh();
  } catch (error) {
    form.querySelector(".problem").textContent = capital(error.message);
    form.elements.confirm.disabled = false;
  }
}
