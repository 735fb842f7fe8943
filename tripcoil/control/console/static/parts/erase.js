// The button that erases a user, a session or a tenant. Its dialog first says how much would go.

import { post } from "../api.js";
import { h, toast } from "../dom.js";
import { capital, plural } from "../format.js";
import { link, may, refresh } from "../location.js";
import { input, openDialog, pair, select } from "./override.js";

const ABOUT = "Removes their steps, commands and approvals for good. Totals stay, without the name.";

/** `names` gives the user, the session and the tenant to offer. */
export const eraseButton = (text, names = {}) => may("admin") && h("button", { onclick: () => ask(names) }, text);

function ask(names) {
  const form = h(
    "form.stack",
    { onsubmit: submit, oninput: ({ target }) => target.name !== "reason" && startOver(target.name === "target") },
    h("h2", { id: "override-title" }, "Erase data"),
    h("p.dim", ABOUT),
    pair(select("Whose", "target", ["session", "user", "tenant"]), input("Name", "named", { required: true })),
    input("Reason", "reason", { required: true, maxlength: 2000 }),
    h("p.toned.bad", { role: "alert" }),
    h(
      "div.row.end",
      h("button", { type: "button", onclick: () => form.closest("dialog").close() }, "Cancel"),
      h("button.primary.danger", { name: "confirm" }),
    ),
  );
  const { target, named, reason, confirm } = form.elements;
  const say = (text) => (form.querySelector("[role=alert]").textContent = text);
  let counted = null; // whom the operator has been told about

  function startOver(refill) {
    if (refill) named.value = names[target.value] ?? named.value;
    [counted, confirm.textContent] = [null, "Continue"];
    say("");
  }

  async function submit(event) {
    event.preventDefault();
    const whom = { [target.value]: named.value };
    const isConfirmed = counted === JSON.stringify(whom);
    confirm.disabled = true;
    try {
      const answer = await post("erasures", { ...whom, reason: reason.value, dry_run: !isConfirmed });
      if (isConfirmed) return finish(answer);
      const what = `${plural(answer.sessions, "session")}, and ends ${plural(answer.halts, "halt")} in force`;
      say(answer.found ? `This erases ${what}. It cannot be undone.` : "Nothing is on record under exactly that name.");
      [counted, confirm.textContent] = [JSON.stringify(whom), "Erase"];
    } catch ({ status, message }) {
      say(capital(message) + (isConfirmed && !status ? ". It may still be erasing: see the audit log." : ""));
    }
    confirm.disabled = false;
  }

  function finish({ cleared, on_kafka }) {
    form.closest("dialog").close();
    const later = [!cleared && "The file is still being cleared.", on_kafka && "Kafka's copies expire within 30 days."];
    toast(["Erased, and in the audit log.", ...later].filter(Boolean).join(" "));
    location.replace(link("audit"));
    refresh();
  }

  startOver(true);
  openDialog(form);
}
