// The one dialog through which every override is made. The server says what each kind needs and does.

import { post } from "../api.js";
import { h, toast } from "../dom.js";
import { capital } from "../format.js";
import { may, refresh, server } from "../place.js";
import { options } from "./widgets.js";

const LENGTHS = { 900: "15 minutes", 3600: "1 hour", 14400: "4 hours", 86400: "1 day", 604800: "7 days" };

const kindOf = (name) => server.status.override_kinds[name];

export const isGrave = (kind) => kindOf(kind).halts || kind === "reject";

const select = (label, name, values, more) =>
  h("label", label, h("select", { name, ...more }, options(Object.fromEntries(values.map((each) => [each, each])))));

const input = (label, name, more) => h("label", label, h("input", { name, ...more }));

/** Without `fixed` targets, the operator names one. `details` is shown in full, and `limit` is the one to raise. */
export const overrideButton = (text, kind, fixed, what = "", extras = {}) =>
  may(kindOf(kind).role) &&
  h(isGrave(kind) ? "button.danger" : "button", { onclick: () => ask(kind, fixed, what, extras) }, text);

function ask(kind, fixed, what, { limit, details }) {
  const { verb, targets, needs, instant } = kindOf(kind);
  const { raisable } = server.status;
  const effect = h("p.dim");
  const lasting = h("label", "Ends after", h("select", { name: "ttl_seconds" }, options(LENGTHS, "3600")));
  const form = h(
    "form",
    { onsubmit: (event) => submit(event, kind, fixed), oninput: explain },
    h("h2", { id: "override-title" }, `${verb} ${what}`),
    details,
    effect,
    !fixed &&
      !targets.all &&
      h(
        "div.pair",
        select("What", "target", Object.keys(targets)),
        input("Name", "named", { required: true, autofocus: true }),
      ),
    kind === "disable" && input("Only in this workflow (optional)", "workflow"),
    needs === "budgets" &&
      h(
        "div.pair",
        select("Limit", "limit", [raisable.includes(limit) ? limit : "cost_usd", ...raisable]),
        input("Add", "amount", { type: "number", min: 0, step: "any", required: true, autofocus: true }),
      ),
    needs === "outcome" && select("Outcome", "outcome", ["committed", "failed", "compensated"]),
    input("Reason", "reason", { required: true, maxlength: 2000, autofocus: !!fixed }),
    h("div.pair", input("Code (optional)", "code", { maxlength: 512, placeholder: "INC-1234" }), lasting),
    h("p.problem", { role: "alert" }),
    h(
      "div.actions",
      h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
      h(isGrave(kind) ? "button.primary.danger" : "button.primary", { name: "confirm" }, verb.split(" ")[0]),
      h("button", { name: "force", hidden: true }, "Do it anyway"),
    ),
  );

  function explain() {
    const target = form.elements.target?.value ?? Object.keys(fixed ?? targets)[0];
    effect.textContent = targets[target];
    lasting.hidden = lasting.lastChild.disabled = instant.includes(target);
    form.elements.force.hidden = true; // it was offered for what was typed before
  }

  const dialog = h("dialog.card", { "aria-labelledby": "override-title", onclose: () => dialog.remove() }, form);
  explain();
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
    form.querySelector(".problem").textContent = capital(message) + unsure;
    form.elements.confirm.disabled = false;
    form.elements.force.hidden = !answer?.can_force;
  }
}
