// Shows the page that the URL names, and keeps it current. A page is `{title, load(params), show(data, params)}`,
// and may have `opened()`, which is called once it first shows for an address.

import { dropRefusedToken, get, signIn, token } from "./api.js";
import { h, patch } from "./dom.js";
import { change, here, server } from "./location.js";
import connect from "./pages/connect.js";
import session from "./pages/session.js";
import sessions from "./pages/sessions.js";
import spend from "./pages/spend.js";
import { approvals, audit, letters, overrides, services, trips } from "./pages/tables.js";
import { frame, signInForm } from "./parts/frame.js";
import { empty } from "./parts/widgets.js";

const MENU = { "": sessions, trips, approvals, letters, services, overrides, audit, spend, connect };
const PAGES = new Map(Object.entries({ ...MENU, session }));
const REFRESH_MS = 2000;
const LONGEST_REST_MS = 15000;
let latest = 0;
let timer;
let shown = { hash: null, content: () => null };

const paint = (...content) => patch(document.getElementById("app"), h("div", { id: "app" }, content));

async function show() {
  clearTimeout(timer);
  const { path, params } = here();
  if (params.token) {
    signIn(params.token);
    return change({ token: "" }); // out of the address bar at once
  }
  const turn = ++latest;
  if (!token()) return paint(signInForm());
  const [began, hash, page] = [performance.now(), location.hash, PAGES.get(path) ?? sessions];
  const [status, data] = await Promise.allSettled([get("status"), page.load(params)]);
  if (turn !== latest) return;
  if ([401, 403].includes(status.reason?.status)) {
    dropRefusedToken();
    return paint(signInForm(status.reason.message));
  }
  // A slow server is asked less often: the console must not add to its trouble.
  const rest = Math.min(5 * (performance.now() - began), LONGEST_REST_MS);
  timer = setTimeout(whenVisible, Math.max(page.refreshMs ?? REFRESH_MS, rest));
  if (status.value) Object.assign(server, { status: status.value, clockAhead: status.value.now - Date.now() / 1000 });
  if (!server.status) return paint(empty("No connection", `Trying again: ${status.reason.message}.`));
  const isNew = shown.hash !== hash;
  if (data.value) shown = { hash, content: () => page.show(data.value, params) };
  else if (isNew) shown = { hash: null, content: () => empty("Nothing to show", data.reason.message) };
  document.title = `${page.title} · tripcoil`;
  const problem = status.reason ?? (shown.hash && data.reason);
  const content = h("div.stack", { "data-key": `${path} ${params.id}` }, shown.content());
  paint(frame(MENU, path, problem?.message, content));
  if (isNew && data.value) {
    scrollTo(0, 0);
    page.opened?.();
  }
}

const whenVisible = () => document.hidden || show();

addEventListener("refresh", show);
document.addEventListener("visibilitychange", whenVisible);
addEventListener("hashchange", ({ oldURL, newURL }) => {
  document.querySelector("dialog")?.close();
  if (oldURL.split("?")[0] !== newURL.split("?")[0]) document.querySelector("main")?.focus({ preventScroll: true });
  show();
});
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea")) return;
  event.preventDefault();
  search.focus();
});
show();
