// The view of all jobs, with their lag and what is wrong with them.

import { $, element, patch } from "./dom.js";
import { plural } from "./format.js";
import { jobAddress, jobBadge, readJobs } from "./job_kinds.js";
import { fileLink, fileReason, readTroubledFiles } from "./ledger.js";
import { poll } from "./poll.js";
import { faint, link, list, toned } from "./widgets.js";

const NAMED_FILES = 3;

const troubledCount = ({ files }) => (files ? files.failed + files.changed : 0);

function reasons(job, files) {
  const unnamed = troubledCount(job) - files.length;
  // A job's last error is often that of a failed file, which is named with it below.
  const isOwnError = job.error && !files.some((file) => file.error && job.error.includes(file.error));
  return [
    isOwnError && element("p", {}, toned("bad", job.error)),
    files.map((file) => element("p", { "data-key": file.path }, fileLink(file), ": ", fileReason(file))),
    unnamed > 0 && element("p", { "data-key": "more" }, link(jobAddress(job), plural(unnamed, "more file"))),
  ];
}

async function read(signal) {
  const jobs = await readJobs(signal);
  const filesOf = jobs.some(troubledCount) ? await readTroubledFiles(NAMED_FILES, signal) : () => [];
  const columns = [
    ["Job", "name", (job) => link(jobAddress(job), job.title)],
    ["State", "state", jobBadge],
    ["Kind", "", (job) => job.type],
    ["Lag", "name", (job) => job.lag],
    ["Reason", "prose", (job) => reasons(job, filesOf(job))],
  ];
  const none = "No jobs. CREATE ROUTINE LOAD, CREATE FILE LOAD, CREATE JOB and CREATE MATERIALIZED VIEW make them.";
  return () => patch($("#job-list"), jobs.length ? list(jobs, jobAddress, columns) : faint(none));
}

export function open(_, stop) {
  poll(read, 2000, stop);
}
