// Rows read each second, by the loads that the user may see.
//
// Each sample adds up the rows of the loads that are running or have ended since some mark. That sum only grows, so
// the difference between two samples with the same mark is what was read between them. A sample therefore takes the
// sum twice: at the last sample's mark, and at a new one for the next sample.

import { literal, select } from "./api.js";
import { $, element, patch } from "./dom.js";
import { count } from "./format.js";

const CHART_SECONDS = 120;
/** A load's end is stamped before its commit shows, so the mark lies this far back. */
const MARK_SECONDS = 10;
/** Rows are counted in batches, so a shorter step would show peaks that never were. */
const LEAST_SECONDS = 0.8;
/** The history starts with the latest loads, so a sample reads only its head, which grows on a busy server. */
const LEAST_LOADS = 500;

let samples, last, head;

export function forgetThroughput() {
  samples = [];
  last = undefined;
  head = LEAST_LOADS;
}
forgetThroughput();

export async function readThroughput(signal) {
  const newMark = `seconds_sub(now(3), ${MARK_SECONDS})`;
  const oldMark = last ? literal(last.mark) : newMark;
  const isAfter = (mark) => `finished_at IS NULL OR finished_at >= ${mark}`;
  const [sample] = await select(
    `SELECT unix_timestamp(now(3)) AS at, ${newMark} AS mark,
       coalesce(sum(if(${isAfter(oldMark)}, total_rows, 0)), 0) AS at_old_mark,
       coalesce(sum(if(${isAfter(newMark)}, total_rows, 0)), 0) AS at_new_mark,
       count(if(${isAfter(oldMark)}, 1, NULL)) AS loads
     FROM (SELECT finished_at, total_rows FROM loads LIMIT ${head}) AS latest`,
    signal,
  );
  const at = Number(sample.at);
  if (last && Math.abs(at - last.at) < LEAST_SECONDS) return;
  const isComplete = sample.loads < head;
  samples = samples.filter((earlier) => earlier.at > at - CHART_SECONDS);
  if (isComplete && last && at > last.at) {
    samples.push({ at, rate: Math.max(0, sample.at_old_mark - last.at_new_mark) / (at - last.at) });
  }
  last = isComplete ? { ...sample, at } : undefined;
  head = Math.max(LEAST_LOADS, 4 * sample.loads);
  // The chart moves no row, so it need not wait for the pointer to rest.
  drawThroughput();
}

export function drawThroughput() {
  const peak = Math.max(0, ...samples.map((sample) => sample.rate));
  const seconds = samples.length ? samples.at(-1).at - samples[0].at : 0;
  // The chart widens from the first sample, until it spans its two minutes.
  const x = (sample) => (100 * (sample.at - samples[0].at)) / Math.max(10, seconds);
  const line = samples.map((sample) => `${x(sample)},${99 - (95 * sample.rate) / (peak || 1)}`).join(" ");
  const rate = element("span", { id: "rate" }, samples.length ? count(samples.at(-1).rate) : "…");
  const remark = element("small", { id: "peak" }, `by loads that you may see, peak ${count(peak)} in the last ${count(seconds)} s`);
  const chart = element(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": "Chart of rows read per second" },
    samples.length > 0 && element("polygon", { points: `0,100 ${line} ${x(samples.at(-1))},100` }),
    element("polyline", { points: line }),
  );
  patch($("#throughput"), element("h3", {}, "Rows read per second ", rate, " ", remark), chart);
}
