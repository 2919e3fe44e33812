// The libraries, in one place. Whatever goes into an `html` template's slots is shown as text.

import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";
import { useEffect, useState } from "../vendor/hooks.js";

export { render } from "../vendor/preact.js";
export * from "../vendor/hooks.js";

/** @typedef {import("../vendor/preact.js").ComponentChildren} View */

/** @type {(strings: TemplateStringsArray, ...slots: unknown[]) => View} */
export const html = htm.bind(h);

/**
 * A value outside the tree of components, which any of them may follow.
 * @template T
 */
export class Shared {
  /** @type {Set<() => void>} */
  #followers = new Set();

  /** @param {T} value */
  constructor(value) {
    this.value = value;
  }

  /** @param {T} value */
  set(value) {
    this.value = value;
    for (const follower of this.#followers) follower();
  }

  /** A hook: gives the value, and draws the component again when it changes. */
  use() {
    const [, redraw] = useState({});
    const drawn = this.value;
    useEffect(() => {
      const follower = () => redraw({});
      if (drawn !== this.value) follower();
      this.#followers.add(follower);
      return () => void this.#followers.delete(follower);
    }, []);
    return drawn;
  }
}
