// The current page and its parameters, which are kept in the URL's fragment, and the server's last status.

import { query } from "./api.js";

export const server = { status: null, clockAhead: 0 };

export function here() {
  const [path, ...search] = location.hash.replace(/^#\/?/, "").split("?");
  return { path, params: Object.fromEntries(new URLSearchParams(search.join("?"))) };
}

export const link = (path, params) => `#/${path}${query(params)}`;

/** This page with other parameters, from the start of its list. */
export const linkWith = (changes) => link(here().path, { ...here().params, offset: 0, ...changes });

export const refresh = () => dispatchEvent(new Event("refresh"));

export function change(changes) {
  history.replaceState(null, "", linkWith(changes));
  refresh();
}

/** By the server's clock, in seconds. */
export const now = () => Date.now() / 1000 + server.clockAhead;

export const may = (role) => ["admin", role].includes(server.status.you.role);
