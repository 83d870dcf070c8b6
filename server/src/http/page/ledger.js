// A job's ledger: the files that it has read, and what became of each.

import { address } from "./address.js";
import { contains, literal, select } from "./api.js";
import { count, size, time, words } from "./format.js";
import { badge, link, list, toned } from "./widgets.js";

const TONES = { LOADED: "good", CHANGED: "warn", FAILED: "bad" };

/** A file job and a job of CREATE JOB may have the same name, but their labels start differently. */
const KIND = "if(label LIKE 'job%', 'job', 'files')";
const TROUBLE_FIRST = "state = 'FAILED' DESC, state = 'CHANGED' DESC, read_at DESC, path";

export function readLedger({ kind, database, name }, { search, state }, limit, signal) {
  const conditions = [
    `${KIND} = ${literal(kind)} AND job_name = ${literal(name)}`,
    database && `database_name = ${literal(database)}`,
    search && contains("path", search),
    state && `state = ${literal(state)}`,
  ];
  return select(`SELECT * FROM file_load_ledger WHERE ${conditions.filter(Boolean).join(" AND ")} ORDER BY ${TROUBLE_FIRST} ${limit}`, signal);
}

/** Gives a function from a job to its first few failed and changed files. */
export async function readTroubledFiles(most, signal) {
  const files = await select(
    `SELECT * FROM (
       SELECT *, ${KIND} AS kind, row_number() OVER (PARTITION BY database_name, job_name, ${KIND} ORDER BY ${TROUBLE_FIRST}) AS place
       FROM file_load_ledger WHERE state IN ('FAILED', 'CHANGED')
     ) AS troubled WHERE place <= ${most} ORDER BY place`,
    signal,
  );
  return ({ kind, database, name }) =>
    files.filter((file) => file.kind === kind && file.job_name === name && (!database || file.database_name === database));
}

export const fileLink = (file) => link(address("load", { database: file.database_name, label: file.label }), file.path);

export function fileReason({ state, error }) {
  if (state === "CHANGED") return toned("warn", "Changed after it was loaded, and not loaded again. Its first rows stay");
  return error && toned("bad", error);
}

export function ledgerList(files) {
  return list(files, (file) => file.path, [
    ["Path", "name", fileLink],
    ["State", "state", (file) => badge(TONES[file.state] ?? "plain", words(file.state))],
    ["Read", "", (file) => time(file.read_at)],
    ["Size", "number", (file) => size(file.bytes)],
    ["Loaded", "number", (file) => count(file.loaded_rows)],
    ["Rejected", "number", (file) => (file.filtered_rows ? count(file.filtered_rows) : null)],
    ["Reason", "prose", fileReason],
  ]);
}
