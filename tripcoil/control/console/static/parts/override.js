// The buttons that make overrides, and the one dialog that they open. The server says what each kind needs and does.

import { post } from "../api.js";
import { h, toast } from "../dom.js";
import { capital } from "../format.js";
import { may, refresh, server } from "../location.js";
import { options } from "./widgets.js";

const LENGTHS = { 900: "15 minutes", 3600: "1 hour", 14400: "4 hours", 86400: "1 day", 604800: "7 days" };

const kindOf = (name) => server.status.override_kinds[name];

export const isSevere = (kind) => ["reject", "erase"].includes(kind) || kindOf(kind).halts;

const field = (label, control) => h("label.stack", label, control);
export const input = (label, name, more) => field(label, h("input", { name, ...more }));
export const pair = (...fields) => h("div.stack.pair", fields);

export const select = (label, name, values) =>
  field(label, h("select", { name }, options(Object.fromEntries(values.map((each) => [each, each])))));

/** Without `fixed` targets, the operator names one. `details` is shown in full, and `limit` is the one to raise. */
export const overrideButton = (text, kind, fixed, what = "", extras = {}) =>
  may(kindOf(kind).role) &&
  h(isSevere(kind) ? "button.danger" : "button", { onclick: () => ask(kind, fixed, what, extras) }, text);

export const stopButton = ({ session, kill }) =>
  !kill && overrideButton("Stop", "kill", { session }, `session ${session}`);

/** Resetting a session would do nothing to a halt that holds for many, so that one is offered instead. */
export function releaseButton({ session, in_force, command }) {
  const scope = in_force && command.scope;
  if (!["workflow", "tenant", "user", "service", "all"].includes(scope)) {
    return overrideButton("Release", "reset", { session }, `session ${session}`);
  }
  const [text, what] = [`Release ${scope}`, scope === "all" ? "every agent" : `${scope} ${command[scope]}`];
  return command.rule.startsWith("override.")
    ? overrideButton(text, "lift", { command: command.id }, `the stop of ${what}`)
    : overrideButton(text, "reset", { [scope]: command[scope] }, what);
}

export const liftButton = ({ command, in_force }) =>
  in_force &&
  !command.shadow &&
  command.rule !== "risk.approval" &&
  overrideButton("Lift", "lift", { command: command.id }, `this ${command.action}`, { details: command.reason });

function ask(kind, fixed, what, { limit, details }) {
  const { verb, targets, needs, instant } = kindOf(kind);
  const { raisable } = server.status;
  const effect = h("p.dim");
  const lasting = field("Ends after", h("select", { name: "ttl_seconds" }, options(LENGTHS, "3600")));
  const first = { required: true, autofocus: true };
  const amount = input("Add", "amount", { type: "number", min: 0, step: "any", ...first });
  const limits = [raisable.includes(limit) ? limit : "cost_usd", ...raisable];
  const form = h(
    "form.stack",
    { onsubmit: (event) => submit(event, kind, fixed), oninput: explain },
    h("h2", { id: "override-title" }, `${verb} ${what}`),
    details,
    effect,
    !fixed && !targets.all && pair(select("What", "target", Object.keys(targets)), input("Name", "named", first)),
    kind === "disable" && input("Only in this workflow (optional)", "workflow"),
    needs === "budgets" && pair(select("Limit", "limit", limits), amount),
    needs === "outcome" && select("Outcome", "outcome", ["committed", "failed", "compensated"]),
    input("Reason", "reason", { required: true, maxlength: 2000, autofocus: !!fixed }),
    pair(input("Code (optional)", "code", { maxlength: 512, placeholder: "INC-1234" }), lasting),
    h("p.toned.bad", { role: "alert" }),
    h(
      "div.row.end",
      h("button", { type: "button", onclick: () => form.closest("dialog").close() }, "Cancel"),
      h(isSevere(kind) ? "button.primary.danger" : "button.primary", { name: "confirm" }, verb.split(" ")[0]),
      h("button", { name: "force", hidden: true }, "Do it anyway"),
    ),
  );

  function explain() {
    const target = form.elements.target?.value ?? Object.keys(fixed ?? targets)[0];
    effect.textContent = targets[target];
    lasting.hidden = lasting.lastChild.disabled = instant.includes(target);
    form.elements.force.hidden = true; // it was offered for what was typed before
  }

  explain();
  openDialog(form);
}

export function openDialog(form) {
  const dialog = h("dialog.card", { "aria-labelledby": "override-title", onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

async function submit(event, kind, fixed) {
  event.preventDefault();
  const form = event.target;
  const typed = [...new FormData(form)].filter(([, value]) => value).map(([name, value]) => [name, value.trim()]);
  const { target, named, limit, amount, ttl_seconds, ...rest } = Object.fromEntries(typed);
  const override = { kind, ...fixed, ...rest, force: event.submitter === form.elements.force };
  if (target) override[target] = target === "risk" ? named.toUpperCase() : named;
  if (limit) override.budgets = { [limit]: Number(amount) };
  if (ttl_seconds) override.ttl_seconds = Number(ttl_seconds);
  form.elements.confirm.disabled = true;
  try {
    const { warning } = await post("overrides", override);
    form.closest("dialog").close();
    toast(warning ? `In the audit log, but ${warning}.` : "Done, and in the audit log.");
    refresh();
  } catch ({ status, message, answer }) {
    const unsure = [0, 502, 503, 504].includes(status) ? ". It may have been made: trying again makes no second." : "";
    form.querySelector("[role=alert]").textContent = capital(message) + unsure;
    form.elements.confirm.disabled = false;
    form.elements.force.hidden = !answer?.can_force;
  }
}
