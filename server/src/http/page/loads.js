// The first view: what needs attention, the throughput, and the history with its search.

import { address, bindFilters } from "./address.js";
import { contains, literal, select, whole } from "./api.js";
import { $, element, patch } from "./dom.js";
import { count, duration, excerpt, plural, time, words } from "./format.js";
import { jobAddress, readJobs } from "./job_kinds.js";
import { SHOWN_STATE, TONES, progressBar, stateBadge, tableName } from "./load_state.js";
import { poll } from "./poll.js";
import { readBackends } from "./server.js";
import { drawThroughput, forgetThroughput, readThroughput } from "./throughput.js";
import { faint, link, list, notice, option, pager, toned } from "./widgets.js";

const PAGE_LENGTH = 25;
/** The history starts with what is running and what ended last, so the first page needs only this much of it. */
const HEAD = 1000;
const BEYOND_EVERY_ID = 999_999_999_999_999;
const SHOWN_CHARACTERS = 400;
const NAMED_TROUBLES = 5;
const METHODS = ["STREAM_LOAD", "INSERT", "BROKER_LOAD", "ROUTINE_LOAD", "FILE_LOAD", "JOB", "MULTI_LOAD", "COPY", "REPLAY"];
const SEARCHED = "concat_ws(' ', label, concat(database_name, '.', table_name), user_name, comment, error)";

const form = $("#loads form");
const choices = (names) => [option("", "Any"), names.map((name) => option(name, words(name).replace(/^./, (first) => first.toUpperCase())))];
patch(form.elements.state, choices([...Object.keys(TONES), "WITH_REJECTED_ROWS"]));
patch(form.elements.method, choices(METHODS));
const fillFilters = bindFilters(form, { before: null, after: null });

export const forget = forgetThroughput;

function conditionsOf({ search = "", state, method, hours }) {
  return [
    ...search.split(/\s+/).map((word) => word && contains(SEARCHED, word)),
    state && (state === "WITH_REJECTED_ROWS" ? "filtered_rows > 0" : `${SHOWN_STATE} = ${literal(state)}`),
    method && `method = ${literal(method)}`,
    whole(hours) && `started_at >= hours_sub(now(), ${whole(hours)})`,
  ].filter(Boolean);
}

const selectLoads = (source, conditions, order, limit, signal) =>
  select(
    `SELECT load_id, label, database_name, table_name, method, state, ${SHOWN_STATE} AS shown_state, loaded_rows,
       filtered_rows, bytes, expected_bytes, started_at, duration_ms, error, replayed_by, comment
     FROM ${source} WHERE ${conditions.join(" AND ") || "true"} ORDER BY ${order} LIMIT ${limit}`,
    signal,
  );

/** The newest loads, and above them any older one that is still running. */
async function readFirstPage(conditions, signal) {
  const source = conditions.length ? "loads" : `(SELECT * FROM loads LIMIT ${HEAD}) AS latest`;
  const found = await selectLoads(source, conditions, "state = 'RUNNING' DESC, load_id DESC", 2 * PAGE_LENGTH + 1, signal);
  const newest = found.toSorted((a, b) => b.load_id - a.load_id).slice(0, PAGE_LENGTH);
  const loads = found.filter((load) => load.state === "RUNNING" || newest.includes(load));
  // If running loads fill the answer, those that have ended come on the next page, however new they are.
  const isCrowded = found.filter((load) => load.state === "RUNNING").length > PAGE_LENGTH;
  const older = isCrowded ? BEYOND_EVERY_ID : found.length > PAGE_LENGTH && newest.at(-1).load_id;
  return { loads, older };
}

/** A page is bounded by an id and not by a position, so new loads do not shift it. */
async function readPage(parameters, signal) {
  const conditions = conditionsOf(parameters);
  const before = whole(parameters.before);
  const after = whole(parameters.after);
  if (before) {
    const found = await selectLoads("loads", [...conditions, `load_id < ${before}`], "load_id DESC", PAGE_LENGTH + 1, signal);
    const loads = found.slice(0, PAGE_LENGTH);
    return { loads, newer: loads[0]?.load_id ?? before, older: found.length > PAGE_LENGTH && loads.at(-1).load_id };
  }
  if (after) {
    const found = await selectLoads("loads", [...conditions, `load_id > ${after}`], "load_id", PAGE_LENGTH + 1, signal);
    const loads = found.slice(0, PAGE_LENGTH).reverse();
    if (found.length > PAGE_LENGTH) return { loads, newer: loads[0].load_id, older: loads.at(-1).load_id };
  }
  return readFirstPage(conditions, signal);
}

function reason(load) {
  if (load.shown_state === "RESENT") return toned("plain", "Sent before, so not loaded again");
  return load.error && toned(TONES[load.shown_state], excerpt(load.error, SHOWN_CHARACTERS));
}

function drawPage({ loads, newer, older }, isFiltered) {
  const name = (load) => element("a", { href: address("load", { id: load.load_id }), title: load.label }, load.label || `load ${load.load_id}`);
  const table = list(loads, (load) => load.load_id, [
    ["Label", "clipped", name],
    ["State", "state", (load) => progressBar(load) ?? stateBadge(load)],
    ["Table", "name", tableName],
    ["Method", "", (load) => words(load.method)],
    ["Started", "", (load) => time(load.started_at)],
    ["Took", "number", (load) => duration(load.duration_ms)],
    ["Loaded", "number", (load) => count(load.loaded_rows)],
    ["Rejected", "number", (load) => (load.filtered_rows ? toned("bad", count(load.filtered_rows)) : null)],
    ["Comment", "clipped", (load) => (load.replayed_by ? `replayed by ${load.replayed_by}` : excerpt(load.comment ?? "", SHOWN_CHARACTERS))],
    ["Reason", "prose", reason],
  ]);
  const pages = pager(plural(loads.length, "load"), {
    Newest: newer && { before: null, after: null },
    Newer: newer && { before: null, after: newer },
    Older: older && { before: older, after: null },
  });
  const none = isFiltered ? faint("No load matches.") : faint("No loads yet. ", link("#upload", "Load a file"), " to begin.");
  // An empty table stays, since it may still hold a row that is in use. The style sheet hides it otherwise.
  patch($("#history"), table, !loads.length && none, pages);
  $("#history").ariaBusy = null;
}

async function readAttention(signal) {
  const backends = (await readBackends(signal)).filter((backend) => !backend.isAlive);
  const jobs = (await readJobs(signal)).filter((job) => job.trouble);
  const troubles = [
    ...backends.map((backend) => link("#server", `backend ${backend.name} is down`)),
    ...jobs.map((job) => link(jobAddress(job), `${job.title} ${job.trouble}`)),
  ];
  const named = troubles.slice(0, NAMED_TROUBLES).map((trouble, at) => [at > 0 && ", ", trouble]);
  const rest = troubles.length > NAMED_TROUBLES && [", and ", link("#jobs", `${troubles.length - NAMED_TROUBLES} more`)];
  return () => patch($("#attention"), troubles.length > 0 && notice("warn", "Needs attention: ", named, rest));
}

export function open(parameters, stop) {
  fillFilters(parameters);
  drawThroughput();
  $("#history").ariaBusy = "true";
  const readHistory = async (signal) => {
    const page = await readPage(parameters, signal);
    return () => drawPage(page, Object.keys(parameters).length > 0);
  };
  poll(readHistory, 1000, stop);
  poll(readThroughput, 1000, stop);
  poll(readAttention, 5000, stop);
}
