// A load's rejected rows, with each bad value marked.

import { select } from "./api.js";
import { element } from "./dom.js";
import { count, excerpt, plural } from "./format.js";
import { card, faint, list } from "./widgets.js";

const FETCHED_CHARACTERS = 20_000;
/** On each side of the bad value. */
const SHOWN_CHARACTERS = 300;

/** Where the bad value starts in its row, or -1 if that is not certain. */
function valueStart({ raw_row, value, value_position }) {
  if (!value) return -1;
  if (!value_position) return raw_row.indexOf(value) === raw_row.lastIndexOf(value) ? raw_row.indexOf(value) : -1;
  const field = [...raw_row].slice(0, value_position - 1).join("").length;
  const start = raw_row.indexOf(value, field);
  // A quoted field starts a character before its value.
  return start <= field + 1 ? start : -1;
}

function marked(reject) {
  const { raw_row, value } = reject;
  const start = valueStart(reject);
  if (start < 0) return element("code", {}, excerpt(raw_row, 2 * SHOWN_CHARACTERS));
  const from = Math.max(0, start - SHOWN_CHARACTERS);
  const after = excerpt(raw_row.slice(start + value.length), SHOWN_CHARACTERS);
  return element("code", {}, from > 0 && "…", raw_row.slice(from, start), element("mark", {}, excerpt(value, SHOWN_CHARACTERS)), after);
}

function place({ file, line, after_byte, kafka_partition, kafka_offset }) {
  if (kafka_offset !== null) return `partition ${kafka_partition}, offset ${kafka_offset}`;
  return [file, `line ${line}`, after_byte && `after byte ${after_byte}`].filter(Boolean).join(" ");
}

/** Those of the load that `condition` picks, in the order of its input. `limit` is the query's LIMIT clause. */
export async function readRejects(condition, limit, signal) {
  const byColumn = await select(
    `SELECT column_name, count(*) AS total FROM load_rejects WHERE ${condition} GROUP BY 1 ORDER BY 2 DESC, 1 NULLS LAST`,
    signal,
  );
  const rows = await select(
    `SELECT file, after_byte, line, kafka_partition, kafka_offset, column_name, value_position, reason,
       left(value, ${FETCHED_CHARACTERS}) AS value, left(raw_row, ${FETCHED_CHARACTERS}) AS raw_row
     FROM load_rejects WHERE ${condition} ORDER BY 1, 2, 3, 4, 5, 6, 8 ${limit}`,
    signal,
  );
  return { byColumn, rows };
}

/** `rejected` is the load's own count, of which the server may have kept only a part. */
export function rejectsCard(rejected, { byColumn, rows, pages }) {
  const kept = byColumn.reduce((sum, { total }) => sum + total, 0);
  const shares = byColumn.map(({ column_name, total }) => `${count(total)} ${column_name ? `in ${column_name}` : "in no single column"}`);
  const table = list(rows, (reject, at) => `${place(reject)} ${at}`, [
    ["Where", "name", place],
    ["Column", "name", (reject) => reject.column_name],
    ["Row", "prose", marked],
    ["Reason", "prose", (reject) => reject.reason],
  ]);
  const shortfall = kept < rejected && faint(`The server has ${count(kept)} of the ${plural(rejected, "rejected row")}.`);
  return card("Rejected rows", shares.join(", "), shortfall, rows.length > 0 && element("div", { class: "rejects" }, table), pages);
}
