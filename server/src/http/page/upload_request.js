// The Stream Load that the form for a file describes.

import { fingerprint, survey } from "./file_survey.js";

/** With any of these, the preview would be no dry run, or the load would not commit once under its label. */
const RESERVED = new Set(["dry_run", "group_commit", "two_phase_commit", "authorization"]);

/** `name: value` on each line. Splitting at line ends keeps one header's text out of the next. */
function typedHeaders(text) {
  const header = (line) => {
    const [, name, value] = line.match(/^\s*([\w.]+)\s*:\s*(.*?)\s*$/s) ?? [];
    if (!name) throw new Error(`An option is written as name: value, and this is not: ${line}`);
    if (RESERVED.has(name.toLowerCase())) throw new Error(`The page sets ${name} itself.`);
    return [name.toLowerCase(), value];
  };
  return Object.fromEntries(text.split(/[\r\n]+/).filter((line) => line.trim()).map(header));
}

function formatHeaders({ format, column_separator }, { isArray, isByLine }) {
  if (format.startsWith("csv")) return { column_separator, enclose: '"', blank_rows: "skip" };
  return format === "json" ? { strip_outer_array: String(isArray), read_json_by_line: String(isByLine) } : {};
}

/** `fields` are the form's values. The label comes from the table and the bytes, so a second drop meets the first's. */
export async function describeLoad(fields, signal) {
  const { file, format, max_filter_ratio, unknown_fields } = fields;
  const [database, table] = JSON.parse(fields.table);
  const { label, ...typed } = typedHeaders(fields.more);
  const guesses = await survey(file);
  const headers = {
    label: label || `web_${await fingerprint(new Blob([fields.table, file]), signal)}`,
    comment: file.name.replace(/\p{Cc}/gu, " "),
    format,
    ...(guesses.codec && { compress_type: guesses.codec }),
    ...formatHeaders(fields, guesses),
    max_filter_ratio,
    unknown_fields,
    strict_mode: "true",
    exact_values: "true",
    group_commit: "off_mode",
  };
  return { database, table, file, headers: { ...headers, ...typed }, hasOwnLabel: Boolean(label) };
}
