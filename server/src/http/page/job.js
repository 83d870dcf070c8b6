// The view of one job, with its Kafka partitions or its files.

import { address, bindFilters } from "./address.js";
import { $, element, patch } from "./dom.js";
import { count } from "./format.js";
import { jobAddress, jobBadge, readJobs } from "./job_kinds.js";
import { ledgerList, readLedger } from "./ledger.js";
import { poll } from "./poll.js";
import { facts, faint, link, list, notice, paging } from "./widgets.js";

const PAGE_LENGTH = 50;

const fillFilters = bindFilters($("#ledger form"), { from: null });

let shownJob;

function partitionList(partitions) {
  return list(partitions, ({ partition }) => partition, [
    ["Partition", "", ({ partition }) => `Partition ${partition}`],
    ["Last offset loaded", "number", ({ offset }) => (/^\d+$/.test(offset) ? offset : "none")],
    ["Lag", "number", ({ lag }) => (lag === undefined ? "unknown" : count(lag))],
  ]);
}

function describe(job) {
  const loads = address("loads", { search: job.loadsComment ?? job.name, method: job.method });
  return [
    job.error && notice("bad", job.error),
    facts({
      Kind: job.type,
      Lag: job.lag,
      "Failed files": job.files && count(job.files.failed),
      "Changed files": job.files && count(job.files.changed),
      ...job.details,
      History: link(loads, "Its loads"),
    }),
    job.statement && element("pre", {}, job.statement),
    job.partitions?.length > 0 && partitionList(job.partitions),
  ];
}

function draw(name, content, ledger) {
  patch($("#job-name"), name);
  patch($("#job-facts"), content);
  patch($("#ledger-files"), ledger && [ledger.rows.length ? ledgerList(ledger.rows) : faint("No files."), ledger.pages]);
  $("#ledger").hidden = !ledger;
}

export function open(parameters, stop) {
  const wanted = jobAddress(parameters);
  if (wanted !== shownJob) draw(null, faint("Reading…"));
  shownJob = wanted;
  fillFilters(parameters);
  const page = paging(parameters, "from", PAGE_LENGTH);
  const read = async (signal) => {
    const job = (await readJobs(signal, parameters.kind)).find((found) => jobAddress(found) === wanted);
    if (!job) return () => draw(null, faint("There is no such job that you may see."));
    const files = job.files && (await readLedger(job, parameters, page.limit, signal));
    return () => draw([job.title, " ", jobBadge(job)], describe(job), files && page.cut(files));
  };
  poll(read, 2000, stop);
}
