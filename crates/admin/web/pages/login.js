// Logging in and out. The session is a cookie that scripts cannot read.

import { change, loginNeeded, useLive } from "../lib/api.js";
import { html, useEffect, useState } from "../lib/ui.js";
import { Choice } from "../parts/basics.js";
import { act, Input, useSubmit } from "../parts/dialog.js";
import { icon } from "../parts/icons.js";

/** A cluster's session is its own, whichever node is being looked at. */
const HERE = { node: "" };

/** @param {Record<string, string>} credentials */
export const logIn = (credentials) => change("POST", "session", HERE, credentials);

export function Login() {
  const [way, setWay] = useState("password");
  const { onSubmit, busy, failure } = useSubmit(async (credentials) => {
    await logIn(credentials).catch((error) => {
      throw error.status === 401
        ? new Error(way === "token" ? "That token is not known." : "Wrong user name or password.")
        : error;
    });
    loginNeeded.set(false);
  });
  useEffect(() => {
    document.title = "Log in · Weir";
    document.querySelector("input")?.focus();
  }, [way]);
  return html`<main class="login"><form class="card stack" onSubmit=${onSubmit}>
    <div class="row spread">
      <div class="brand"><img src="static/icon.svg" alt="" width="30" height="30" /><h1>Weir</h1></div>
      <${Choice} label="Log in with" value=${way} onChange=${setWay} options=${[
        ["password", "Password"],
        ["token", "Token"],
      ]} />
    </div>
    ${
      way === "token"
        ? html`<${Input} key="token" name="token" label="Token or secret" type="password" required />`
        : html`<${Input} name="user" label="User" autocomplete="username" required />
          <${Input} name="password" label="Password" type="password" autocomplete="current-password" required />`
    }
    ${failure}
    <button class="primary" aria-busy=${busy}>Log in</button>
  </form></main>`;
}

export function Session() {
  /** @type {import("../lib/api.js").Live<{user: string | null, auth: boolean}>} */
  const { data } = useLive("session", HERE, { every: Infinity });
  const leave = () =>
    act(() =>
      change("DELETE", "session", HERE).then(() => ({
        done: "",
        next: () => loginNeeded.set(true),
      })),
    );
  return html`<span class="who">${data && (data.auth ? data.user : "No login")}</span>
    ${data?.auth && html`<button class="bare" aria-label="Log out" title="Log out" onClick=${leave}>${icon("leave")}</button>`}`;
}
