// Asking the server again and again, without burdening it or getting in the reader's way.

import { localTime } from "./format.js";
import { report } from "./status.js";

/** Milliseconds without an answer, after which the page says so, and after which it asks again. */
const SLOW = 5000;
const ABANDONED = 60_000;
/** A poll rests this many times as long as its answer took, up to a limit. */
const REST_FACTOR = 4;
const LONGEST_REST = 10_000;
/** How long after the pointer last moved over a list its reader may still be aiming at a row. */
const AIMING = 1000;

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

let isPressed = false;
let movedAt = -Infinity;
for (const type of ["pointerdown", "pointermove", "pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(type, (event) => {
    const isOverList = Boolean(event.target.closest?.(".list"));
    isPressed = isOverList && event.buttons === 1 && type !== "contextmenu";
    movedAt = isOverList ? performance.now() : -Infinity;
  });
}

/** A new row would push the others from under the pointer, and the click would miss. */
const isAiming = () => isPressed || performance.now() - movedAt < AIMING;

/**
 * Calls `read(signal)` until `stop` is aborted, with at least `interval` milliseconds between calls. `read` asks the
 * server, and may give a function that draws the answer.
 */
export async function poll(read, interval, stop) {
  const source = Symbol();
  const complain = (problem) => stop.aborted || report(source, problem);
  stop.addEventListener("abort", () => report(source));
  for (let isFirst = true; !stop.aborted; isFirst = false) {
    const started = performance.now();
    const silence = `The server has not answered since ${localTime(new Date())}.`;
    const timer = setTimeout(complain, SLOW, silence);
    let draw;
    try {
      draw = await read(AbortSignal.any([stop, AbortSignal.timeout(ABANDONED)]));
      complain();
    } catch (error) {
      complain(error.name === "TimeoutError" ? silence : error.message.replace(/\.?$/, "."));
    }
    clearTimeout(timer);
    const rest = Math.min(LONGEST_REST, REST_FACTOR * (performance.now() - started));
    while (draw && !isFirst && isAiming() && !stop.aborted) await sleep(100);
    if (!stop.aborted) draw?.();
    await sleep(Math.max(interval, rest));
    while (document.hidden && !stop.aborted) await sleep(250);
  }
}
