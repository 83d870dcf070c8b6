// The parts that views are made of. A tone is one of good, busy, warn, bad and plain.

import { addressWith } from "./address.js";
import { whole } from "./api.js";
import { element } from "./dom.js";
import { count, excerpt } from "./format.js";

const SHOWN_CHARACTERS = 2000;

export const badge = (tone, text) => element("span", { class: `badge ${tone}` }, text);
export const toned = (tone, text) => element("span", { class: `toned ${tone}` }, text);
export const notice = (tone, ...content) => element("p", { class: `notice ${tone}` }, content);
export const faint = (...content) => element("p", { class: "faint" }, content);
export const link = (href, ...content) => element("a", { href }, content);
export const option = (value, text) => element("option", { value, "data-key": value }, text);

export function card(title, remark, ...content) {
  const heading = element("h3", {}, title, " ", remark && element("small", {}, remark));
  return element("div", { class: "card", "data-key": title }, heading, content);
}

/** Names and values. Those without a value are left out. */
export function facts(values) {
  const present = Object.entries(values).filter(([, value]) => value);
  const fact = ([name, value]) => element("div", { "data-key": name }, element("dt", {}, name), element("dd", {}, value));
  return element("dl", {}, present.map(fact));
}

/**
 * A table that becomes a list on a narrow screen. Each column is `[heading, kind, contentOfRow]`, and its kind is a
 * class of the style sheet. `key` tells the rows apart.
 */
export function list(rows, key, columns) {
  const heading = ([text, kind]) => element("th", { class: kind, scope: "col" }, text);
  const cells = (row) => columns.map(([text, kind, of]) => element("td", { class: kind, "data-heading": text }, of(row)));
  const line = (row, at) => element("tr", { "data-key": key(row, at) }, cells(row));
  const head = element("thead", {}, element("tr", {}, columns.map(heading)));
  // Under another address it is another list, and no row of the last one may stay.
  return element("table", { class: "list" }, head, element("tbody", { "data-key": location.hash }, rows.map(line)));
}

/** Rows of the user's data, which scroll sideways. Each column is `{ name, isNumber }`, and each row an array. */
export function grid(title, columns, rows) {
  const kind = (at) => columns[at].isNumber && "number";
  const content = (value) => (value === null ? toned("plain", "NULL") : excerpt(String(value), SHOWN_CHARACTERS));
  const line = (row) => element("tr", {}, row.map((value, at) => element("td", { class: kind(at) }, content(value))));
  const headings = columns.map(({ name }, at) => element("th", { class: kind(at), scope: "col" }, name));
  const table = element("table", {}, element("thead", {}, element("tr", {}, headings)), element("tbody", {}, rows.map(line)));
  return element("div", { class: "grid", role: "region", "aria-label": title, tabindex: 0 }, table);
}

/** `steps` maps the text of each link to its changes of the address. One without any stays, to keep the focus. */
export function pager(remark, steps) {
  if (!Object.values(steps).some(Boolean)) return null;
  const step = ([text, changes]) => element("a", { href: addressWith(changes || {}), "aria-disabled": !changes && "true" }, text);
  return element("nav", { class: "pager", "aria-label": "Pages" }, element("small", {}, remark), Object.entries(steps).map(step));
}

/** Paging by position, which the parameter `name` holds. `limit` ends the query, and `cut` takes its rows. */
export function paging(parameters, name, length) {
  const offset = whole(parameters[name]);
  return {
    limit: `LIMIT ${length + 1} OFFSET ${offset}`,
    cut(found) {
      const rows = found.slice(0, length);
      const steps = {
        Previous: offset > 0 && { [name]: Math.max(0, offset - length) },
        Next: found.length > length && { [name]: offset + length },
      };
      return { rows, pages: pager(rows.length > 0 && `${count(offset + 1)} to ${count(offset + rows.length)}`, steps) };
    },
  };
}
