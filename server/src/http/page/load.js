// The view of one load: its whole message, its counts, its files and its rejected rows.

import { address } from "./address.js";
import { literal, select, whole } from "./api.js";
import { $, patch } from "./dom.js";
import { count, duration, size, time, words } from "./format.js";
import { jobAddressOfLoad } from "./job_kinds.js";
import { SHOWN_STATE, progressBar, stateBadge, tableName } from "./load_state.js";
import { poll } from "./poll.js";
import { readRejects, rejectsCard } from "./rejects.js";
import { card, facts, faint, link, list, notice, paging } from "./widgets.js";

const PAGE_LENGTH = 50;
/** Reading rejected rows is costly, and those of a load that has ended change only when they expire. */
const SETTLED_MILLISECONDS = 30_000;

let shownLoad;

/** A label names the load that took it, and not a later one that was refused for it. */
async function readLoad({ id, database = "", label }, signal) {
  const condition = label ? `label = ${literal(label)} AND database_name = ${literal(database)}` : `load_id = ${whole(id)}`;
  const query = `SELECT *, ${SHOWN_STATE} AS shown_state FROM loads WHERE ${condition} ORDER BY txn_id IS NULL, load_id DESC LIMIT 1`;
  return (await select(query, signal))[0];
}

/** The load whose label a resent one met. */
async function readOriginal(load, signal) {
  const txn = load.shown_state === "RESENT" && load.error.match(/txn \[(\d+)\]$/)?.[1];
  if (!txn) return undefined;
  return (await select(`SELECT load_id, state FROM loads WHERE label = ${literal(load.label)} AND txn_id = ${whole(txn)}`, signal))[0];
}

function verdict(load, original) {
  if (load.shown_state !== "RESENT") return load.error && notice(load.state === "FAILED" ? "bad" : "warn", load.error);
  const first = original && [" ", link(address("load", { id: original.load_id }), "The first load"), ` is ${words(original.state)}.`];
  // A resend is harmless only if the first load goes on to commit.
  const isLost = original?.state === "FAILED";
  return notice(isLost ? "warn" : "plain", "This was sent before, so nothing was loaded again.", first, "\n", load.error);
}

function loadFacts(load) {
  const job = jobAddressOfLoad(load);
  const labelled = (label) => link(address("load", { database: load.database_name, label }), label);
  return facts({
    Table: link(address("loads", { search: tableName(load) }), tableName(load)),
    Method: words(load.method),
    Started: time(load.started_at),
    Ended: time(load.finished_at),
    Took: duration(load.duration_ms),
    "Rows read": count(load.total_rows),
    [load.state === "DRY_RUN" ? "Would load" : "Loaded"]: count(load.loaded_rows),
    Rejected: count(load.filtered_rows),
    "Unselected by a filter": count(load.unselected_rows),
    Input: [size(load.bytes), load.state === "RUNNING" && load.expected_bytes > 0 && ` of ${size(load.expected_bytes)}`, " ", progressBar(load)],
    "Ignored fields": load.unused_fields,
    "Schema changes": load.schema_changes,
    "Replayed by": load.replayed_by && labelled(load.replayed_by),
    [job ? "Job" : "Comment"]: job ? link(job, load.comment) : load.comment,
    User: [load.user_name, load.client && ` from ${load.client}`],
    Transaction: load.txn_id && String(load.txn_id),
  });
}

function filesCard(total, { rows, pages }) {
  const table = list(rows, (file) => file.path, [
    ["Path", "name", (file) => file.path],
    ["Rows", "number", (file) => file.total_rows !== null && count(file.total_rows)],
    ["Size", "number", (file) => size(file.bytes)],
    ["Version", "name", (file) => file.version],
  ]);
  return card("Files", count(total), table, pages);
}

async function readCards(load, parameters, signal) {
  const condition = `load_id = ${whole(load.load_id)}`;
  const cards = [];
  if (load.filtered_rows) {
    const page = paging(parameters, "rejects", PAGE_LENGTH);
    const { byColumn, rows } = await readRejects(condition, page.limit, signal);
    cards.push(() => rejectsCard(load.filtered_rows, { byColumn, ...page.cut(rows) }));
  }
  if (load.files) {
    const page = paging(parameters, "files", PAGE_LENGTH);
    const files = await select(`SELECT * FROM load_files WHERE ${condition} ORDER BY path ${page.limit}`, signal);
    cards.push(() => filesCard(load.files, page.cut(files)));
  }
  return cards;
}

function draw(name, content, cards) {
  patch($("#load-name"), name);
  patch($("#load-facts"), content);
  patch($("#load-rows"), cards.map((build) => build()));
}

export function open(parameters, stop) {
  const wanted = JSON.stringify([parameters.id, parameters.database, parameters.label]);
  if (wanted !== shownLoad) draw(null, faint("Reading…"), []);
  shownLoad = wanted;
  let cards, cardsState, cardsReadAt;
  const read = async (signal) => {
    const load = await readLoad(parameters, signal);
    if (!load) return () => draw(null, faint("The history has no such load that you may see. It may have expired."), []);
    const original = await readOriginal(load, signal);
    if (load.state === "RUNNING" || load.state !== cardsState || performance.now() - cardsReadAt > SETTLED_MILLISECONDS) {
      cards = await readCards(load, parameters, signal);
      cardsState = load.state;
      cardsReadAt = performance.now();
    }
    return () => draw([load.label || load.load_id, " ", stateBadge(load)], [verdict(load, original), loadFacts(load)], cards);
  };
  poll(read, 1000, stop);
}
