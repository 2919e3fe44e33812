// The frame around every page, and which page an address means.

import { loginNeeded, useLive } from "./lib/api.js";
import { count } from "./lib/format.js";
import { link, place, STORES } from "./lib/router.js";
import { STATUS } from "./lib/status.js";
import { summary } from "./lib/summary.js";
import { html, render, useEffect, useErrorBoundary } from "./lib/ui.js";
import { ClientPage, Clients } from "./pages/clients.js";
import { ExchangePage, Exchanges } from "./pages/exchanges.js";
import { Channels, Stores, Topics } from "./pages/lists.js";
import { Login, Session } from "./pages/login.js";
import { GroupWarning, NodePage, Nodes } from "./pages/nodes.js";
import { Overview } from "./pages/overview.js";
import { Policies } from "./pages/policies.js";
import { QueuePage } from "./pages/queue.js";
import { SubjectPage, Subjects } from "./pages/subjects.js";
import { Users } from "./pages/users.js";
import { badge, empty, Heading, notice, pending } from "./parts/basics.js";
import { close, Overlays } from "./parts/dialog.js";
import { icon } from "./parts/icons.js";
import { listenForKeys, showKeys, showPalette } from "./parts/keys.js";

/** @typedef {import("./lib/types.js").Summary} Summary */

/**
 * @typedef {object} Section
 * @property {string} title
 * @property {string} path
 * @property {string} key
 * @property {Function} list
 * @property {(names: string[], query: Record<string, string>) => import("./lib/ui.js").View} [one]
 * @property {(summary: Summary) => unknown} [shown]
 */

/** @param {Summary} all */
const oneNode = (all) => !all.cluster;

/** @type {Section[]} */
const SECTIONS = [
  { title: "Overview", path: "", key: "o", list: Overview },
  {
    title: "Topics",
    path: "topics",
    key: "t",
    list: Topics,
    one: ([topic, channel], { namespace }) =>
      html`<${QueuePage} namespace=${namespace} topic=${topic} channel=${channel} />`,
  },
  { title: "Channels", path: "channels", key: "c", list: Channels },
  {
    title: "Stores",
    path: "stores",
    key: "s",
    list: Stores,
    shown: oneNode,
    one: ([topic]) => html`<${QueuePage} namespace=${STORES} topic=${topic} />`,
  },
  {
    title: "Subjects",
    path: "subjects",
    key: "j",
    list: Subjects,
    shown: oneNode,
    one: ([name], { kind }) => html`<${SubjectPage} name=${name} kind=${kind} />`,
  },
  {
    title: "Exchanges",
    path: "exchanges",
    key: "e",
    list: Exchanges,
    shown: oneNode,
    one: ([name], { namespace }) => html`<${ExchangePage} namespace=${namespace} name=${name} />`,
  },
  {
    title: "Clients",
    path: "clients",
    key: "l",
    list: Clients,
    one: ([id]) => html`<${ClientPage} id=${id} />`,
  },
  {
    title: "Policies",
    path: "policies",
    key: "p",
    list: Policies,
    shown: (all) => !all.cluster || all.weir_nodes.length,
  },
  {
    title: "Nodes",
    path: "nodes",
    key: "n",
    list: Nodes,
    one: ([address]) => html`<${NodePage} address=${address} />`,
  },
  {
    title: "Users",
    path: "users",
    key: "u",
    list: Users,
    shown: (all) => !all.cluster && all.may.users,
  },
];

/** nsqadmin's pages that have no page of the same name here. @type {Record<string, string>} */
const FORMERLY = { counter: "", lookup: "topics" };

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

/** Goes over to the other theme. Back at the system's own, it follows the system again. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  if (wanted === system) {
    delete root.dataset.theme;
    delete localStorage.theme;
  } else {
    root.dataset.theme = localStorage.theme = wanted;
  }
}

/** @param {{sections: Section[], current?: Section}} props */
function Side({ sections, current }) {
  const { name, counts, problems } = summary.value;
  /** @param {Section} section */
  function tally({ path }) {
    if (!path)
      return problems.length > 0 && badge(STATUS[problems[0].status].tone, count(counts.problems));
    const total = /** @type {Record<string, number>} */ (counts)[path];
    return total > 0 && html`<small>${count(total)}</small>`;
  }
  useEffect(
    () =>
      document
        .querySelector("nav [aria-current]")
        ?.scrollIntoView({ block: "nearest", inline: "center" }),
    [current],
  );
  return html`<aside class="side"><div>
    <a class="brand" href=${link([])}><img src="static/icon.svg" alt="" width="30" height="30" /><div><strong>Weir</strong><small>${name}</small></div></a>
    <button class="find" aria-label="Go to" onClick=${() => showPalette(sections)}>${icon("search")}<span>Go to…</span><kbd>Ctrl K</kbd></button>
    <nav aria-label="Sections">
      ${sections.map(
        (section) => html`
        <a href=${link([section.path])} aria-current=${section === current ? "page" : undefined}>
          ${icon(/** @type {"topics"} */ (section.path || "overview"))}${section.title}${tally(section)}
        </a>`,
      )}
    </nav>
    <footer>
      <${Session} />
      <button class="bare for-keyboards" aria-label="Keyboard shortcuts" title="Keyboard shortcuts" onClick=${() => showKeys(sections)}>${icon("keys")}</button>
      <button class="bare" aria-label="Switch between light and dark" title="Light or dark" onClick=${switchTheme}>${icon("theme")}</button>
    </footer>
  </div></aside>`;
}

/** @param {string[]} warnings */
function warn(warnings) {
  const more = warnings.length > 3 && html`<br />And ${warnings.length - 3} more.`;
  return (
    warnings.length > 0 &&
    notice(
      "warn",
      html`${warnings.slice(0, 3).map((text, index) => html`${index > 0 && html`<br />`}${text}`)}${more}`,
    )
  );
}

/** A fault in one page leaves the others within reach. @param {{section?: Section}} props */
function Page({ section }) {
  const [fault] = useErrorBoundary((error) => console.error(error));
  const {
    path: [, ...names],
    query,
  } = place.value;
  if (fault)
    return html`<div class="card">${empty("This page could not be drawn", String(fault))}</div>`;
  if (section && !names.length) return html`<${section.list} />`;
  return (
    section?.one?.(names, query) ??
    html`<${Heading} title="Not found" /><div class="card">${empty("There is no page here", "Check the address, or choose a section.")}</div>`
  );
}

function Shell() {
  const { path, query } = place.use();
  /** @type {import("./lib/api.js").Live<Summary>} */
  const live = useLive("watch/summary");
  if (live.data) summary.value = live.data;
  const sections = live.data ? SECTIONS.filter(({ shown }) => shown?.(summary.value) ?? true) : [];
  useEffect(() => listenForKeys(sections), [sections.length]);
  const page = JSON.stringify([path, query.namespace]);
  useEffect(close, [page]);
  const back =
    query.node && html`<a class="button" href=${link([], { node: "" })}>Show the whole cluster</a>`;
  if (!live.data) return html`<main class="login">${pending(live)}${live.error && back}</main>`;

  const [first = ""] = path;
  const current = sections.find(
    (section) => section.path === (Object.hasOwn(FORMERLY, first) ? FORMERLY[first] : first),
  );
  return html`<div class="shell">
    <button class="skip" onClick=${() => document.querySelector("main")?.focus()}>Skip to the page</button>
    <${Side} sections=${sections} current=${current} />
    <main tabindex="-1">
      ${live.error && notice("bad", html`<strong>${live.error.message}</strong> What you see is out of date. Trying again…`)}
      ${query.node && notice("neutral", html`You are looking at <strong>${query.node}</strong> alone.`, back)}
      ${warn(live.data.warnings)}
      ${!live.data.cluster && html`<${GroupWarning} />`}
      <${Page} key=${page} section=${current} />
    </main>
    <${Overlays} />
  </div>`;
}

const App = () =>
  loginNeeded.use() ? html`<${Login} />` : html`<${Shell} key=${place.use().query.node ?? ""} />`;

render(html`<${App} />`, document.body);
