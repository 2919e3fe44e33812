// Numbers and times, as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** Exact while that is easy to read. @param {number} n */
export const count = (n) => (n < 1e6 ? whole.format(n) : compact(n));

/** @param {number} n */
export const exact = (n) => whole.format(n);

/** @param {number} n */
export const compact = (n) => short.format(n).replace("K", "k");

/** @param {number} perSecond */
export function rate(perSecond) {
  if (perSecond >= 1e4) return compact(perSecond);
  if (perSecond >= 10 || perSecond === 0) return whole.format(perSecond);
  return perSecond < 0.05 ? "<0.1" : perSecond.toFixed(1);
}

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${Number((n / 1024 ** power).toPrecision(n / 1024 ** power < 1000 ? 3 : 4))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @type {[string, number][]} */
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

/** In its two largest units, such as `4m 12s`. @param {number} seconds */
export function span(seconds) {
  if (seconds < 1) return seconds >= 0.001 ? `${Math.round(seconds * 1000)}ms` : "0s";
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  const parts = UNITS.slice(first, first + 2).map(([unit, size], index) => {
    const amount = Math.floor((index ? seconds % UNITS[first][1] : seconds) / size);
    return amount ? amount + unit : "";
  });
  return parts.join(" ").trim();
}

/** The time of day. @param {number} ms since 1970 @param {boolean} [seconds] */
export const clock = (ms, seconds) =>
  new Date(ms).toLocaleTimeString([], {
    hourCycle: "h23",
    timeStyle: seconds ? "medium" : "short",
  });

/** @param {number | string} time */
export const moment = (time) =>
  new Date(time).toLocaleString([], { hourCycle: "h23", dateStyle: "medium", timeStyle: "long" });
