// A load's state as the page tells it. The history calls a load FAILED when it was only sent again after it had
// begun or succeeded, which is how clients load exactly once. The page calls that "resent".

import { element } from "./dom.js";
import { words } from "./format.js";
import { badge } from "./widgets.js";

/** The errors of a label in use, and of a file that `quayside load` skips. */
const IS_RESENT = `(state = 'FAILED' AND coalesce(
  error LIKE 'Label [%] has already been used, relate to txn [%]' OR error = 'the file has been loaded into this table already', false))`;

/** An expression over `loads`, whose values are the keys of `TONES`. */
export const SHOWN_STATE = `if(${IS_RESENT}, 'RESENT', state)`;

export const TONES = { RUNNING: "busy", PREPARED: "busy", FINISHED: "good", FAILED: "bad", RESENT: "plain", DRY_RUN: "plain" };

export const stateBadge = (load) => badge(TONES[load.shown_state] ?? "plain", words(load.shown_state));

export function progressBar({ state, bytes, expected_bytes }) {
  if (state !== "RUNNING") return null;
  return element("progress", { "aria-label": "Share of the input that is read", ...(expected_bytes && { max: expected_bytes, value: bytes }) });
}

export const tableName = (load) => [load.database_name, load.table_name].filter(Boolean).join(".");
