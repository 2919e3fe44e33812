// Users, their rights and their tokens.

import { change, useLive } from "../lib/api.js";
import { plural } from "../lib/format.js";
import { html } from "../lib/ui.js";
import { badge, button, empty, Heading, nothing, number, when } from "../parts/basics.js";
import { ask, close, Modal, overlay } from "../parts/dialog.js";
import { List } from "../parts/table.js";
import { logIn } from "./login.js";

/** @typedef {import("../lib/types.js").Grant} Grant */
/** @typedef {{name: string, grants: Grant[], has_password: boolean, tokens: {id: string, created_at: number}[], fixed: boolean, clients: number}} User */

/** @param {Grant} grant */
const writeGrant = ({ right, pattern, vhost }) =>
  `${right} ${pattern}${vhost ? ` in ${vhost}` : ""}`;

/** @param {string} text @returns {Grant[]} */
const readGrants = (text) =>
  text
    .split(/\r?\n/)
    .filter((line) => line.trim())
    .map((line) => {
      const [, right, pattern, vhost] =
        line.match(/^\s*(read|write|admin)\s+(.+?)(?:\s+in\s+(.+?))?\s*$/i) ?? [];
      if (!right) throw new Error(`“${line}” is not read, write or admin, and then a pattern.`);
      return { right: right.toLowerCase(), pattern, vhost };
    });

/** @param {User | undefined} user @param {boolean} [isFirst] */
const edit = (user, isFirst) =>
  ask({
    title: user ? `User ${user.name}` : "New user",
    text:
      isFirst &&
      "The first user turns authentication on: from then on every client, of every protocol, must log in.",
    fields: [
      !user && { name: "name", label: "Name", required: true, half: true },
      {
        name: "password",
        label: "Password",
        type: "password",
        autocomplete: "new-password",
        placeholder: user ? "Unchanged" : "",
        required: isFirst,
        half: !user,
      },
      {
        name: "grants",
        label: "Rights",
        type: "textarea",
        value: isFirst ? "admin *" : user?.grants.map(writeGrant).join("\n"),
        placeholder: "read orders*\nwrite clicks in shop",
        hint: "One a line: read, write or admin, a name pattern, and optionally “in” a vhost.",
      },
    ],
    verb: "Save",
    danger: isFirst,
    async run(form) {
      const name = user?.name ?? form.name;
      await change(
        "PUT",
        "user",
        { name },
        { password: form.password || undefined, grants: readGrants(form.grants) },
      );
      if (isFirst) await logIn({ user: name, password: form.password });
      return `Saved ${name}.`;
    },
  });

/** @param {User} user */
const remove = ({ name, clients }) =>
  ask({
    title: `Delete the user ${name}?`,
    text: `Their password and tokens stop working${clients ? `, and their ${plural(clients, "connection")} will be closed` : ""}.`,
    verb: "Delete",
    danger: true,
    run: () => change("DELETE", "user", { name }).then(() => `Deleted ${name}.`),
  });

/** @param {string} token */
const reveal = (token) =>
  overlay.set(html`<${Modal} key="token" label="The new token"><div class="stack sheet">
    <h2>The new token</h2>
    <p class="dim">Copy it now. It is not shown again.</p>
    <pre class="body">${token}</pre>
    <footer class="row"><button onClick=${close}>Done</button></footer>
  </div><//>`);

/** @param {User} user */
const newToken = ({ name }) =>
  ask({
    title: `New token for ${name}`,
    text: "A token gives a program this user's rights, on every protocol, until it is revoked.",
    verb: "Create",
    run: () =>
      change("POST", "token", { name }).then(({ token }) => ({
        done: "",
        next: () => reveal(token),
      })),
  });

/** @param {string} name @param {string} id */
const revoke = (name, id) =>
  ask({
    title: `Revoke the token ${id}?`,
    text: "The connections that logged in with it are closed.",
    verb: "Revoke",
    danger: true,
    run: () => change("DELETE", "token", { name, id }).then(() => "Revoked."),
  });

/** @param {User} user */
const tokens = ({ name, tokens: all }) =>
  all.length
    ? all.map(
        ({ id, created_at }) =>
          html`<div class="row"><code>${id}</code><span class="dim">${when(created_at)}</span>${button("Revoke", () => revoke(name, id), "small bare")}</div>`,
      )
    : nothing();

/** @param {User} user */
const actions = (user) =>
  user.fixed
    ? html`<span class="dim">Set by a flag</span>`
    : html`<div class="row wraps">${button("Edit", () => edit(user), "small")}${button("New token", () => newToken(user), "small")}${button("Delete", () => remove(user), "small bad")}</div>`;

/** @type {import("../parts/table.js").Column<User>[]} */
const COLUMNS = [
  {
    title: "User",
    sort: "name",
    look: "name",
    cell: ({ name, has_password }) =>
      html`<strong>${name}</strong> ${!has_password && badge("neutral", "no password")}`,
  },
  {
    title: "Rights",
    look: "prose",
    cell: ({ grants }) =>
      grants.length
        ? grants.map((grant) => html`<div><code>${writeGrant(grant)}</code></div>`)
        : nothing(),
  },
  { title: "Tokens", look: "wide", cell: tokens },
  {
    title: "Clients",
    sort: "-clients",
    look: "number wide",
    cell: ({ clients }) => number(clients),
  },
  { title: "", look: "number", cell: actions },
];

export function Users() {
  /** @type {import("../lib/api.js").Live<{auth: boolean}>} */
  const { data: session } = useLive("session", {}, { every: Infinity });
  return html`
    <${Heading} title="Users" about="One login and one set of rights for every protocol, and for these pages.">
      ${session && button("New user", () => edit(undefined, !session.auth), "primary", "add")}
    <//>
    <${List} path="users" noun="users" columns=${COLUMNS}
      whenEmpty=${empty("No users", session?.auth === false && "Anybody who can reach this node may do anything. Adding the first user turns authentication on.")} />`;
}
