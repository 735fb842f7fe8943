import { signIn } from "../api.js";
import { h } from "../dom.js";
import { capital } from "../format.js";
import { refresh } from "../place.js";
import { brand } from "./frame.js";

function submit(event) {
  event.preventDefault();
  const { secret, remember } = event.target.elements;
  signIn(secret.value.trim(), remember.checked);
  refresh();
}

export const signInForm = (problem) =>
  h(
    "form.card.sign-in",
    { onsubmit: submit, "data-key": "sign-in" },
    brand(),
    h("h1", "Sign in"),
    h("label", "Operator token", h("input", { name: "secret", type: "password", required: true, autofocus: true })),
    h("label.check", h("input", { name: "remember", type: "checkbox" }), "Stay signed in on this browser"),
    h("p.problem", { role: "alert" }, problem && capital(problem)),
    h("button.primary", "Sign in"),
    h("p.dim", "On the server's machine, ", h("code", "tripcoil console"), " prints a link that signs you in."),
  );
