import { download } from "../api.js";
import { h, toast } from "../dom.js";
import { change, here, link, linkWith } from "../place.js";

export const PAGE_SIZE = 50;

export const heading = (title, about, ...actions) =>
  h("div.heading", h("div", h("h1", title), h("p.dim", about)), h("div.actions", actions));

export const empty = (title, text) => h("div.card.empty", h("h2", title), h("p.dim", text));

export const badge = (tone, text, title) => h(`span.badge.${tone}`, { title }, text);

export const sessionLink = (id, around) => h("a.id", { href: link("session", { id, around }), title: id }, id);

export const callCode = ({ tool, arguments: given = "" }) => h("pre.call", `${tool}(${given})`);

export const under = (...text) => h("div.under", text);

export const dotted = (...parts) => parts.filter(Boolean).flatMap((part, index) => (index ? [" · ", part] : [part]));

export const downloadButton = (text, name, params) =>
  h("button", { onclick: () => download(name, params).catch((error) => toast(error.message)) }, text);

/** A page of a table. A column is `[name, cell(row), class]`, and `none` is the title and text for an empty one. */
export function list(columns, rows, key, none, more) {
  const offset = Number(here().params.offset) || 0;
  const turn = (text, to) => h("a.button", { href: linkWith({ offset: Math.max(to, 0) }) }, text);
  return [
    rows.length ? table(columns, rows, key) : offset ? empty("No more", "The list ends before here.") : empty(...none),
    h(
      "div.actions.pager",
      offset > 0 && turn("Previous", offset - PAGE_SIZE),
      more && turn("Next", offset + PAGE_SIZE),
    ),
  ];
}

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

export const options = (choices, chosen) =>
  Object.entries(choices).map(([value, text]) => h("option", { value, selected: value === chosen }, text));

/** A list that sets one parameter of the page. */
export const chooser = (label, name, choices, params) =>
  h(
    "select",
    { "aria-label": label, onchange: (event) => change({ [name]: event.target.value }) },
    options(choices, params[name]),
  );
