// Builds and updates the page. A string only ever becomes a text node, so text from a trace cannot become markup.

const EVENTS = ["onclick", "oninput", "onchange", "onsubmit", "onclose"];

/** `h("td.right", {title}, ...children)`. The attributes are optional, and empty children are left out. */
export const h = (spec, ...rest) => build((tag) => document.createElement(tag), spec, rest);

export const svg = (spec, ...rest) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), spec, rest);

function build(create, spec, rest) {
  const [tag, ...classes] = spec.split(".");
  const node = create(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (EVENTS.includes(name)) node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  if (classes.some(Boolean)) node.classList.add(...classes.filter(Boolean));
  node.append(...rest.flat(Infinity).filter(Boolean).map(legible));
  return node;
}

// A character that is invisible, or that reverses the text after it, could disguise what somebody is about to approve.
const DISGUISING = /[\u200b\u2060\ufeff\u202a-\u202e\u2066-\u2069]/g;
const escaped = (character) => `\\u${character.charCodeAt(0).toString(16)}`;
const legible = (child) => (typeof child === "string" ? child.replace(DISGUISING, escaped) : child);

/** Makes `old` look like `fresh`, keeping focus, selection, typed text and opened folds. */
export function patch(old, fresh) {
  const focused = document.activeElement;
  update(old, fresh);
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

const keyOf = (node) => node.dataset?.key;

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && name !== "open") old.setAttribute(name, value);
  }
  for (const name of EVENTS) if (old[name] !== fresh[name]) old[name] = fresh[name];
  const value = fresh.value;
  updateChildren(old, fresh);
  if (old.matches("input, select") && old !== document.activeElement) old.value = value;
}

/** A fresh child is matched with the old one of the same `data-key`, or if it has none, with the next in line. */
function updateChildren(old, fresh) {
  const keyed = new Map([...old.children].filter(keyOf).map((child) => [keyOf(child), child]));
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const match = keyOf(child) ? keyed.get(keyOf(child)) : next && !keyOf(next) && next;
    keyed.delete(keyOf(child));
    const kept = match && match.nodeName === child.nodeName ? match : child;
    if (kept === match) update(match, child);
    if (kept === next) next = next.nextSibling;
    else if (match && match === next) {
      next = next.nextSibling;
      match.replaceWith(kept);
    } else old.insertBefore(kept, next);
  }
  while (next) {
    const stale = next;
    next = next.nextSibling;
    stale.remove();
  }
}

let toastTimer;

export function toast(text) {
  const node = document.getElementById("toast");
  node.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (node.textContent = ""), 3000 + 70 * text.length);
}
