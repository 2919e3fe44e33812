// What people type into forms. An empty field gives `undefined`, and a bad one throws.

/** @type {Record<string, number>} */
const TIME = { d: 864e5, h: 36e5, m: 6e4, s: 1e3, ms: 1 };
/** @type {Record<string, number>} */
const SIZE = {
  TiB: 2 ** 40,
  TB: 1e12,
  GiB: 2 ** 30,
  GB: 1e9,
  MiB: 2 ** 20,
  MB: 1e6,
  KiB: 2 ** 10,
  kB: 1e3,
  B: 1,
  "": 1,
};

/** @param {Record<string, number>} units @param {string} expected */
const reader = (units, expected) => (/** @type {string} */ text, /** @type {string} */ label) => {
  if (!text.trim()) return undefined;
  const parts = [...text.matchAll(/\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*/gi)];
  const size = (/** @type {string} */ unit) =>
    Object.entries(units).find(([name]) => name.toLowerCase() === unit.toLowerCase())?.[1];
  const total = parts.reduce(
    (sum, [, amount, unit]) => sum + Number(amount) * (size(unit) ?? NaN),
    0,
  );
  const bare = parts.length > 1 && parts.some(([, , unit]) => !unit);
  if (parts.map(([all]) => all).join("") !== text || bare || Number.isNaN(total))
    throw new Error(`${label} must be ${expected}.`);
  return Math.round(total);
};

/** In the largest unit that loses nothing. @param {Record<string, number>} units */
const writer = (units) => (/** @type {number | undefined} */ amount) => {
  const [unit, size] = Object.entries(units).find(([, one]) => amount && amount % one === 0) ??
    Object.entries(units).at(-1) ?? ["", 1];
  return typeof amount === "number" ? `${amount / size}${unit}` : "";
};

export const readTime = reader(TIME, "a time such as 30s, 15m, 1h30m or 7d");
export const readSize = reader(SIZE, "a size such as 500MB or 10GiB");
export const writeTime = writer(TIME);
export const writeSize = writer(SIZE);

/** @param {string} text @param {string} label */
export function readWhole(text, label) {
  if (!text.trim()) return undefined;
  if (!/^\s*-?\d+\s*$/.test(text)) throw new Error(`${label} must be a whole number.`);
  return Number(text);
}

/** Lines of `name: value`. @param {string} text @param {string} label */
export function readPairs(text, label) {
  const pairs = text
    .split(/\r?\n/)
    .filter((line) => line.trim())
    .map((line) => {
      const [, name, value] = line.match(/^\s*([^:]+?)\s*:\s*(.*?)\s*$/) ?? [];
      if (!name) throw new Error(`${label} must be lines such as “tenant: acme”.`);
      return [name, value];
    });
  return pairs.length ? Object.fromEntries(pairs) : undefined;
}
