// What surrounds every page: the navigation, and whatever an operator must not miss.

import { signOut } from "../api.js";
import { h } from "../dom.js";
import { within } from "../format.js";
import { link, refresh, server } from "../place.js";
import { overrideButton } from "./override.js";

// Path, name, and the count in the server's status that asks for attention.
const PLACES = [
  ["", "Sessions"],
  ["trips", "Trips"],
  ["approvals", "Approvals", "approvals"],
  ["letters", "Dead letters"],
  ["services", "Services", "open_breakers"],
  ["overrides", "Overrides", "overrides"],
  ["audit", "Audit log"],
  ["spend", "Spend"],
  ["connect", "Connect"],
];

export const brand = () => h("a.brand", { href: link("") }, h("img", { src: "console/coil.svg", alt: "" }), "tripcoil");

export function frame(path, problem, content) {
  const { status } = server;
  const current = path === "session" ? "" : path;
  const place = ([to, name, count]) =>
    h(
      "a",
      { href: link(to), "aria-current": to === current && "page" },
      name,
      status[count] && h("span.count", `${status[count]}`),
    );
  return h(
    "div.frame",
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to content"),
    h("header", brand(), h("nav", { "aria-label": "Pages" }, PLACES.map(place)), about(status)),
    h("main", { tabindex: "-1" }, h("div", { "aria-live": "polite" }, notices(status, problem)), content),
  );
}

const about = ({ policy, you }) =>
  h(
    "div.about",
    h("div", "Policy ", h("b", policy.version)),
    h("div", "Mode ", h("b", policy.mode)),
    h("div", h("b", you.name), ` (${you.role})`),
    h("button.plain", { onclick: () => (signOut(), refresh()) }, "Sign out"),
  );

const notice = (tone, title, text, action) => h(`div.notice.${tone}`, h("p", h("b", title), " ", text), action);

function notices({ ready, policy, stop_all: stop }, problem) {
  return [
    problem && notice("bad", "This page is out of date.", `Trying again: ${problem}.`),
    !ready && notice("bad", "The server is not ready.", "Spans sent now may not be judged; see its log."),
    policy.problem &&
      notice("warn", `The policy file was refused, and ${policy.version} stays in force.`, policy.problem),
    stop &&
      notice(
        "bad",
        "Every agent is stopped.",
        [stop.reason, ". It ends ", within(Date.parse(stop.expires_at) / 1000), "."],
        overrideButton("Lift", "lift", { command: stop.id }, "the stop of every agent"),
      ),
  ];
}
