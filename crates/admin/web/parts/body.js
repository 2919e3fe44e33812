// A message's body as JSON, text or hex.

import { html, useMemo, useState } from "../lib/ui.js";
import { bytes } from "../lib/format.js";
import { Choice } from "./basics.js";

/** Colouring more than this makes too many elements. */
const MOST_COLOURED = 64 << 10;

/**
 * `undefined` unless it is UTF-8.
 * @param {Uint8Array} data
 * @param {boolean} cut whether it may end in the middle of a character
 */
function asText(data, cut) {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(data, { stream: cut });
  } catch {
    return undefined;
  }
}

/** Makes visible the characters that may well be what a consumer choked on. @param {string} text */
const visible = (text) =>
  text.replace(/(?![\n\t\u200d])[\p{Cc}\p{Cf}]/gu, (char) => {
    const code = char.codePointAt(0) ?? 0;
    return code < 32 ? String.fromCodePoint(0x2400 + code) : `\\u{${code.toString(16)}}`;
  });

/** @param {number} n @param {number} width */
const hex = (n, width) => n.toString(16).padStart(width, "0");

/** @param {Iterable<number>} data */
const hexPairs = (data) => Array.from(data, (byte) => hex(byte, 2)).join(" ");

/** @param {Uint8Array} data @param {number} width bytes in a line */
function hexDump(data, width) {
  const lines = [];
  for (let at = 0; at < data.length; at += width) {
    const line = data.subarray(at, at + width);
    const chars = Array.from(line, (byte) =>
      byte > 31 && byte < 127 ? String.fromCharCode(byte) : "·",
    );
    lines.push(`${hex(at, 5)}  ${hexPairs(line).padEnd(width * 3)} ${chars.join("")}`);
  }
  return lines.join("\n");
}

/** Why `text` is not JSON, or nothing if it is. @param {string} text */
function jsonFault(text) {
  try {
    JSON.parse(text);
    return "";
  } catch (error) {
    return error instanceof Error ? error.message : String(error);
  }
}

/**
 * Indents valid JSON token by token. Parsing and printing it would round large numbers and drop
 * repeated keys, and so show something other than what the consumer was given.
 * @param {string} text
 */
function indented(text) {
  const tokens = text.match(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:]+/g) ?? [];
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, 40))}`;
  return tokens.map((token, index) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if ("{[,".includes(token) && token.length === 1) return token + newline();
    if (token === "}" || token === "]") return newline() + token;
    if (token === ":") return ": ";
    if (text.length > MOST_COLOURED) return visible(token);
    const kind = tokens[index + 1] === ":" ? "key" : token[0] === '"' ? "string" : "literal";
    return html`<span class=${kind}>${visible(token)}</span>`;
  });
}

/** The start of a body, on one line. @param {Uint8Array} data */
export function preview(data) {
  const text = asText(data.subarray(0, 240), data.length > 240);
  return text === undefined ? hexPairs(data.subarray(0, 60)) : visible(text.replace(/\s+/g, " "));
}

/** @param {{data: Uint8Array<ArrayBuffer>, size: number, name: string}} props `data` may be the start only. */
export function Body({ data, size, name }) {
  const cut = data.length < size;
  const text = useMemo(() => asText(data, cut), [data]);
  const fault = useMemo(() => (text === undefined ? "" : jsonFault(text)), [text]);
  const formats =
    text === undefined ? ["Hex", "Text"] : fault ? ["Text", "Hex"] : ["JSON", "Text", "Hex"];
  const [format, setFormat] = useState(formats[0]);
  const shown = useMemo(() => {
    if (format === "Hex") return hexDump(data, innerWidth < 760 ? 8 : 16);
    return format === "JSON"
      ? indented(text ?? "")
      : visible(text ?? new TextDecoder().decode(data));
  }, [data, format]);

  function save() {
    const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href));
  }

  return html`<div class="stack">
    <div class="row spread">
      <${Choice} label="Format" value=${format} onChange=${setFormat} options=${formats.map((f) => [f, f])} />
      <div class="row">
        <span class="dim">${cut && `The first ${bytes(data.length)} of `}${bytes(size)}</span>
        ${!cut && html`<button class="small" onClick=${save}>Save</button>`}
      </div>
    </div>
    <pre class="body ${format.toLowerCase()}" tabindex="0">${shown}</pre>
    ${fault && !cut && /^\W?\s*[{[]/.test(text ?? "") && html`<p class="warn toned">Not valid JSON: ${fault}</p>`}
  </div>`;
}
