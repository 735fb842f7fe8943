// What surrounds every page: the navigation and urgent notices, or the sign-in form.

import { signIn, signOut } from "../api.js";
import { h } from "../dom.js";
import { capital, within } from "../format.js";
import { link, refresh, server } from "../location.js";
import { overrideButton } from "./override.js";
import { badge, code } from "./widgets.js";

// By page, the count in the server's status that is shown beside its name.
const COUNTS = { approvals: "approvals", services: "open_breakers", overrides: "overrides" };

const brand = () =>
  h("a.brand.row", { href: link("") }, h("img", { src: "console/coil.svg", alt: "", width: 26 }), "tripcoil");

/** `menu` has the pages by path. */
export function frame(menu, path, problem, content) {
  const { status } = server;
  const current = path === "session" ? "" : path;
  const links = Object.entries(menu).map(([to, { title }]) => {
    const number = to === "connect" ? status.blind_services.length : status[COUNTS[to]];
    const count = number > 0 && badge(to === "connect" ? "warn" : "quiet", `${number}`);
    return h("a.spread", { href: link(to), "aria-current": to === current && "page" }, title, count);
  });
  return h(
    "div.frame",
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to content"),
    h("header", brand(), h("nav", { "aria-label": "Pages" }, links), about(status)),
    h("main", { tabindex: "-1" }, h("div", { "aria-live": "polite" }, notices(status, problem, path)), content),
  );
}

const about = ({ policy, you }) =>
  h(
    "div.about.note",
    h("div", "Policy ", h("b", policy.version)),
    h("div", "Mode ", h("b", policy.mode)),
    h("div", h("b", you.name), ` (${you.role})`),
    h("button.plain", { onclick: () => (signOut(), refresh()) }, "Sign out"),
  );

const notice = (tone, title, text, action) =>
  h(`div.notice.card.tinted.spread.${tone}`, h("p", h("b", title), " ", text), action);

function stopAllNotice({ id, reason, expires_at }) {
  const lift = overrideButton("Lift", "lift", { command: id }, "the stop of every agent");
  const text = [reason, ". It ends ", within(Date.parse(expires_at) / 1000), "."];
  return notice("bad", "Every agent is stopped.", text, lift);
}

function blindNotice(services) {
  const named = services.slice(0, 3).join(", ") + (services.length > 3 ? ` and ${services.length - 3} more` : "");
  const text = `The traces of ${named} lack something that a check needs.`;
  return notice("warn", "Some runs are not fully protected.", text, h("a", { href: link("connect") }, "See why"));
}

const notices = ({ ready, policy: { version, problem: refusal }, stop_all, blind_services: blind }, problem, path) => [
  problem && notice("bad", "This page is out of date.", `Trying again: ${problem}.`),
  !ready && notice("bad", "The server is not ready.", "Spans sent now may not be judged; see its log."),
  refusal && notice("warn", `The policy file was refused, and ${version} stays in force.`, refusal),
  blind.length > 0 && path === "" && blindNotice(blind),
  stop_all && stopAllNotice(stop_all),
];

function submit(event) {
  event.preventDefault();
  const { secret, remember } = event.target.elements;
  signIn(secret.value.trim(), remember.checked);
  refresh();
}

export function signInForm(problem) {
  const secret = h("input", { name: "secret", type: "password", required: true, autofocus: true });
  return h(
    "form.card.stack.sign-in",
    { onsubmit: submit, "data-key": "sign-in" },
    brand(),
    h("h1", "Sign in"),
    h("label.stack", "Operator token", secret),
    h("label.row", h("input", { name: "remember", type: "checkbox" }), "Stay signed in on this browser"),
    h("p.toned.bad", { role: "alert" }, problem && capital(problem)),
    h("button.primary", "Sign in"),
    h("p.dim", "On the server's machine, ", code("tripcoil console"), " prints a link that signs you in."),
  );
}
