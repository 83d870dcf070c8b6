// Every kind of job, read into one shape:
//
//   kind, database, name   which job it is; `database` is empty where the name is unique in the server
//   title, type, state     as the page shows them
//   lag                    how far it is behind its source, as text
//   error                  its last error, if any
//   files                  counts of its failed and changed files, if it has a ledger
//   trouble                what needs attention, to follow its title in a sentence
//   method                 that of its loads in the history
//   details, statement, partitions   for its own view

import { address } from "./address.js";
import { literal, select } from "./api.js";
import { count, duration, plural, size, time, words } from "./format.js";
import { badge } from "./widgets.js";

const waitingFiles = (number) => (number ? `${plural(number, "file")} waiting` : "no file waiting");

async function kafkaJobs(signal) {
  const rows = await select("SELECT * FROM routine_load_job WHERE state NOT IN ('STOPPED', 'CANCELLED')", signal);
  return rows.map((job) => {
    const [lags, offsets, totals, source] = [job.lag, job.progress, job.statistic, job.data_source_properties].map((text) => JSON.parse(text));
    const behind = plural(Object.values(lags).reduce((sum, lag) => sum + lag, 0), "message");
    // A paused job does not watch its topic, which may have grown since.
    const lag = job.state === "PAUSED" ? `at least ${behind}` : behind;
    const reason = job.reason_of_state_changed?.replace(/^ErrorReason\{.*?msg='(.*)'\}$/s, "$1");
    const isByChoice = /^User .* routine load job$/.test(reason);
    return {
      database: job.db_name,
      name: job.job_name,
      type: "Kafka",
      method: "ROUTINE_LOAD",
      state: job.state,
      lag: Object.keys(lags).length ? lag : "unknown",
      error: job.state === "RUNNING" || isByChoice ? null : reason,
      partitions: Object.entries(offsets).map(([partition, offset]) => ({ partition, offset, lag: lags[partition] })),
      details: {
        Table: job.table_name,
        Topic: source.topic,
        Brokers: source.brokerList,
        Loaded: `${plural(totals.loadedRows, "row")}, ${size(totals.receivedBytes)}`,
        Rejected: count(totals.errorRows),
        "First rejected row": job.first_error_msg,
        "Last error of a task": job.other_msg,
        Paused: time(job.pause_time),
        Created: `${time(job.create_time)} by ${job.user_name}`,
      },
    };
  });
}

async function fileJobs(signal) {
  const rows = await select("SELECT * FROM file_load_job", signal);
  return rows.map((job) => ({
    database: job.database_name,
    name: job.job_name,
    type: "files",
    method: "FILE_LOAD",
    state: job.state,
    lag: job.state === "RUNNING" ? waitingFiles(job.waiting_files) : "unknown",
    error: job.error,
    files: { failed: job.failed_files, changed: job.changed_files },
    details: {
      Table: job.table_name,
      Paths: job.paths,
      Loaded: `${plural(job.loaded_files, "file")}, ${plural(job.loaded_rows, "row")}`,
      Rejected: count(job.filtered_rows),
      "Last listed": time(job.listed_at),
      Created: `${time(job.created_at)} by ${job.user_name}`,
    },
  }));
}

/** What a job of CREATE JOB does, and how far it has come. `jobs()` tells some of that only in a sentence. */
function progressOf(job) {
  const activity = job.jobruntimemsg ?? "";
  if (job.executetype !== "STREAMING") {
    const due = job.status === "RUNNING" && activity.match(/\d{4}-[\d-]+ [\d:]+/)?.[0];
    return { type: "scheduled", lag: due ? `next run ${time(due)}` : null };
  }
  const source = job.executesql.match(/^FROM (\w+)/)?.[1];
  if (source) {
    const lag = job.lagms === null ? words(activity) || "unknown" : job.lagms ? duration(job.lagms) : "caught up";
    return { type: `follows ${{ POSTGRES: "PostgreSQL", MYSQL: "MySQL" }[source.toUpperCase()] ?? source}`, lag };
  }
  const [waiting, failed, changed] = (activity.match(/\d+/g) ?? []).map(Number);
  return { type: "each new file", lag: job.status === "PAUSED" ? "unknown" : waitingFiles(waiting), files: { failed, changed } };
}

async function createdJobs(signal) {
  const rows = await select("SELECT * FROM jobs('type' = 'insert')", signal);
  return rows.map((job) => ({
    database: "",
    name: job.name,
    method: "JOB",
    state: job.status,
    error: job.errormsg,
    statement: job.executesql,
    ...progressOf(job),
    details: {
      Schedule: job.recurringstrategy,
      Tasks: `${count(job.succeedtaskcount)} succeeded, ${count(job.failedtaskcount)} failed`,
      "Rows read": count(JSON.parse(job.loadstatistic).scannedRows),
      Position: job.currentoffset,
      Comment: job.comment,
      Created: `${time(job.createtime)} by ${job.definer}`,
    },
  }));
}

async function viewJobs(signal) {
  const rows = await select("SELECT * FROM jobs('type' = 'mv')", signal);
  const views = new Map();
  for (const database of new Set(rows.map((job) => job.mvdatabasename))) {
    for (const view of await select(`SELECT * FROM mv_infos('database' = ${literal(database)})`, signal)) views.set(view.id, view);
  }
  const hasFailed = (view) => view.refreshstate === "FAIL";
  const failures = "SELECT MvId, ErrorMsg FROM tasks('type' = 'mv') WHERE Status = 'FAILED' ORDER BY TaskId";
  const tasks = [...views.values()].some(hasFailed) ? await select(failures, signal) : [];
  return rows.filter((job) => views.has(job.mvid)).map((job) => {
    const view = views.get(job.mvid);
    return {
      database: job.mvdatabasename,
      name: job.mvname,
      type: "materialized view",
      method: "JOB",
      loadsComment: job.name,
      state: job.status,
      lag: view.syncwithbasetables ? "up to date" : "behind its tables",
      error: hasFailed(view) ? (tasks.findLast((task) => task.mvid === job.mvid)?.errormsg ?? "Its last refresh failed") : null,
      statement: view.querysql,
      details: { Refresh: view.refreshinfo, Created: time(job.createtime) },
    };
  });
}

const READERS = { kafka: kafkaJobs, files: fileJobs, job: createdJobs, view: viewJobs };

function troubleOf({ state, error, files }) {
  if (error && state === "PAUSED") return "is paused";
  if (files?.failed) return `has ${plural(files.failed, "failed file")}`;
  if (files?.changed) return `has ${plural(files.changed, "changed file")}`;
  return error ? "has an error" : null;
}

/** Those that the user may see, of one kind or of all. */
export async function readJobs(signal, onlyKind) {
  const jobs = [];
  // One at a time, since a browser opens only six connections and the health check needs one.
  for (const [kind, read] of Object.entries(READERS)) {
    if (onlyKind && kind !== onlyKind) continue;
    for (const job of await read(signal)) {
      jobs.push({ ...job, kind, title: [job.database, job.name].filter(Boolean).join("."), trouble: troubleOf(job) });
    }
  }
  return jobs.sort((a, b) => a.title.localeCompare(b.title));
}

export function jobBadge({ state, error }) {
  const tone = { RUNNING: "good", PAUSED: error ? "bad" : "warn" }[state] ?? "plain";
  return badge(tone, words(state));
}

export const jobAddress = ({ kind, database, name }) => address("job", { kind, database, name });

/** A job's loads have its name as their comment. That of a materialized view's job is made up, and leads nowhere. */
export function jobAddressOfLoad({ method, database_name, comment }) {
  const kind = { ROUTINE_LOAD: "kafka", FILE_LOAD: "files", JOB: "job" }[method];
  if (!kind || !comment || comment.startsWith("inner_mtmv_")) return null;
  return jobAddress({ kind, database: kind === "job" ? "" : database_name, name: comment });
}
