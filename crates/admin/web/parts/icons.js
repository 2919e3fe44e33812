import { html } from "../lib/ui.js";

const ring = "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0";

/** Strokes on a grid of 24. */
const PATHS = {
  overview: "M3 13h4l3-8 4 14 3-6h4",
  topics: "M4 6h16M4 12h16M4 18h10",
  channels: "M3 12h6c4 0 3-6 7-6h5M9 12c4 0 3 6 7 6h5",
  stores: "M5 6c0-4 14-4 14 0s-14 4-14 0v12c0 4 14 4 14 0V6M5 12c0 4 14 4 14 0",
  subjects:
    "M12 12h.01M8.5 8a5.5 5.5 0 0 0 0 8M15.5 8a5.5 5.5 0 0 1 0 8M5.5 5a10 10 0 0 0 0 14M18.5 5a10 10 0 0 1 0 14",
  exchanges: "M4 8h15l-4-4M20 16H5l4 4",
  clients: "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3",
  nodes: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
  policies:
    "M4 7h8M18 7h2M4 17h2M12 17h8M12 7a3 3 0 1 0 6 0a3 3 0 1 0-6 0M6 17a3 3 0 1 0 6 0a3 3 0 1 0-6 0",
  users: "M8 8a4 4 0 1 0 8 0a4 4 0 1 0-8 0M4 21c1-8 15-8 16 0",
  search: "M4 11a7 7 0 1 0 14 0a7 7 0 1 0-14 0M16 16l5 5",
  good: `${ring}M8 12.5l3 3 5-6`,
  warn: "M12 4L2.5 20h19zM12 10v4M12 17h.01",
  bad: `${ring}M12 7.5v5.5M12 16.5h.01`,
  neutral: `${ring}M12 11v5.5M12 7.5h.01`,
  theme: `${ring}M12 3v18M12 9l5-4.5M12 14l8-7M12 19l9-8`,
  keys: "M3 6h18v12H3zM7 10h.01M12 10h.01M17 10h.01M8 14h8",
  leave: "M10 4H5v16h5M10 12h11l-4-4M21 12l-4 4",
  add: "M12 5v14M5 12h14",
  pause: "M9 5v14M15 5v14",
  resume: "M7 5l12 7-12 7z",
  send: "M21 3L3 10l8 3 3 8zM11 13L21 3",
  back: "M4 4v6h6M4.5 10a8 8 0 1 1 .5 6",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
