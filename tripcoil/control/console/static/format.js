import { h } from "./dom.js";
import { now } from "./location.js";

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const USD = { style: "currency", currency: "USD" };
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const FULL = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long", hourCycle: "h23" });

export const whole = (number) => Math.round(number).toLocaleString("en");
export const compact = (number) => COMPACT.format(number);
export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const clock = (seconds) => CLOCK.format(seconds * 1000);

/** Two digits of even the smallest amount. */
export function dollars(amount) {
  const digits = Math.max(2, 1 - Math.floor(Math.log10(Math.abs(amount) || 1)));
  return amount.toLocaleString("en", { ...USD, minimumFractionDigits: Math.min(digits, 12) });
}

/** Of a step, or of totals. A call whose price or usage is unknown is charged an estimate. */
export function cost({ cost_usd, unpriced_calls: calls, estimated = calls > 0 }) {
  if (!estimated) return dollars(cost_usd);
  const title = `${calls ? plural(calls, "call") : "This call"} had no known price or usage`;
  return h("span", { title }, cost_usd ? [dollars(cost_usd), h("small", " estimated")] : "no price");
}

export function duration(seconds) {
  if (seconds < 90) return `${Math.round(Math.max(seconds, 0))} s`;
  if (seconds < 3570) return `${Math.round(seconds / 60)} min`;
  return seconds < 2 * 86400 ? `${+(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86400)} days`;
}

const time = (seconds, text) => h("time", { title: FULL.format(seconds * 1000) }, text);

export const ago = (seconds) => time(seconds, now() - seconds < 3 ? "just now" : `${duration(now() - seconds)} ago`);
export const within = (seconds) => time(seconds, `in ${duration(seconds - now())}`);
export const dated = (seconds) => h("time", FULL.format(seconds * 1000));
