// The elements that several pages share.

import { download } from "../api.js";
import { h, toast } from "../dom.js";
import { change, here, link, linkWith } from "../location.js";

export const PAGE_SIZE = 50;

export const code = (text) => h("code", text);
export const dim = (...text) => h("span.dim", text);
export const note = (...text) => h("div.note", text);
export const dotted = (...parts) => parts.filter(Boolean).flatMap((part, index) => (index ? [" · ", part] : [part]));
export const facts = (...parts) => note(dotted(...parts));
export const badge = (tone, text, title) => h(`span.badge.${tone}`, { title }, text);
export const callCode = ({ tool, arguments: given = "" }) => h("pre", `${tool}(${given})`);
export const pageLink = (text, path, params) => h("a", { href: link(path, params) }, text);
export const sessionLink = (id, around) => h("a.id", { href: link("session", { id, around }), title: id }, id);
export const empty = (title, text) => h("div.card.empty", h("h2", title), h("p.dim", text));

export const heading = (title, about, ...actions) =>
  h("div.heading.spread", h("div", h("h1", title), h("p.dim", about)), h("div.row", actions));

export const panel = (title, aside, ...content) =>
  h("section.card.panel", h("div.spread", h("h2", title), aside), content);

export const downloadButton = (text, name, params) =>
  h("button", { onclick: () => download(name, params).catch((error) => toast(error.message)) }, text);

export function snippet(...lines) {
  const text = lines.filter((line) => line !== false).join("\n");
  const copy = () => navigator.clipboard.writeText(text).then(() => toast("Copied."));
  const button = navigator.clipboard && h("button", { onclick: copy }, "Copy");
  return h("div.snippet.row", h("pre", { tabindex: 0 }, text), button);
}

export const options = (choices, chosen) =>
  Object.entries(choices).map(([value, text]) => h("option", { value, selected: value === chosen }, text));

/** A drop-down list that sets one parameter of the page. */
export function chooser(label, name, choices) {
  const onchange = (event) => change({ [name]: event.target.value });
  return h("select", { "aria-label": label, onchange }, options(choices, here().params[name]));
}

/** `kind` is the class of its cells: `name`, `wide`, `tight` or `figure`. `cell(row)` gives their content. */
export const column = (name, kind, cell) => ({ name, kind, cell });

export function table(columns, rows, key) {
  const titles = columns.map(({ name, kind }) => h(`th.note.${kind}`, { scope: "col" }, name));
  const cells = (row) => columns.map(({ name, kind, cell }) => h(`td.${kind}`, { "data-name": name }, cell(row)));
  const lines = rows.map((row) => h("tr", { "data-key": key(row) }, cells(row)));
  return h("table.card", h("thead", h("tr", titles)), h("tbody", lines));
}

/** One page of a table. `none` is the title and the text to show when there are no rows. */
export function pagedTable({ columns, key, none }, rows, more) {
  const offset = Number(here().params.offset) || 0;
  const turn = (text, to) => h("a.button", { href: linkWith({ offset: Math.max(to, 0) }) }, text);
  return [
    rows.length ? table(columns, rows, key) : offset ? empty("No more", "The list ends before here.") : empty(...none),
    h("div.row.end", offset > 0 && turn("Previous", offset - PAGE_SIZE), more && turn("Next", offset + PAGE_SIZE)),
  ];
}
