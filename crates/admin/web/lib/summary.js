/** The latest summary. The shell asks for it, draws no page until it has one, and draws all again with each. */
export const summary = /** @type {{value: import("./types.js").Summary}} */ ({});
