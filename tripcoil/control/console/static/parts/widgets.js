import { download } from "../api.js";
import { h, toast } from "../dom.js";
import { change, link, linkWith } from "../place.js";

export const PAGE_SIZE = 50;

export const heading = (title, about, ...actions) =>
  h("div.heading", h("div", h("h1", title), h("p.dim", about)), h("div.actions", actions));

export const empty = (title, text) => h("div.card.empty", h("h2", title), h("p.dim", text));

export const badge = (tone, text, title) => h(`span.badge.${tone}`, { title }, text);

export const sessionLink = (id, around) => h("a.id", { href: link("session", { id, around }), title: id }, id);

export const under = (...text) => h("div.under", text);

export const dotted = (...parts) => parts.filter(Boolean).flatMap((part, index) => (index ? [" · ", part] : [part]));

export const downloadButton = (text, name, params) =>
  h("button", { onclick: () => download(name, params).catch((error) => toast(error.message)) }, text);

/** A column is `[name, cell(row), class]`. */
export function table(columns, rows, key) {
  const cells = (row) => columns.map(([name, cell, kind = ""]) => h(`td.${kind}`, { "data-name": name }, cell(row)));
  return h(
    "table.card",
    h(
      "thead",
      h(
        "tr",
        columns.map(([name, , kind = ""]) => h(`th.${kind}`, { scope: "col" }, name)),
      ),
    ),
    h(
      "tbody",
      rows.map((row) => h("tr", { "data-key": key(row) }, cells(row))),
    ),
  );
}

export function pager(params, more) {
  const offset = Number(params.offset) || 0;
  return h(
    "div.actions.pager",
    offset > 0 && h("a.button", { href: linkWith({ offset: Math.max(offset - PAGE_SIZE, 0) }) }, "Previous"),
    more && h("a.button", { href: linkWith({ offset: offset + PAGE_SIZE }) }, "Next"),
  );
}

export const options = (choices, chosen) =>
  Object.entries(choices).map(([value, text]) => h("option", { value, selected: value === chosen }, text));

/** A list that sets one parameter of the page. */
export const chooser = (label, name, choices, params) =>
  h(
    "select",
    { "aria-label": label, onchange: (event) => change({ [name]: event.target.value }) },
    options(choices, params[name]),
  );
