// The SQL box. Statements are never taken from the page's address, so a link cannot run one.

import { Unreachable, execute, select } from "./api.js";
import { $, element, patch } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { poll } from "./poll.js";
import { card, faint, grid, notice, option } from "./widgets.js";

const SHOWN_ROWS = 1000;
const KEPT_SCRIPTS = 10;
const NUMBER_TYPE = /INT$|^DECIMAL|^FLOAT|^DOUBLE/;

const form = $("#sql form");
const { script, database, run, cancel } = form.elements;

/** Cancels the script that is running. */
let running;
let earlier = [];

export function forget() {
  running?.abort();
  earlier = [];
}

export function open(_, stop) {
  script.focus();
  const read = async (signal) => {
    const names = await select("SELECT schema_name AS name FROM schemata ORDER BY 1", signal);
    const { data } = await execute("SELECT @@time_zone", "information_schema", signal);
    return () => {
      const isSystem = ({ name }) => ["information_schema", "mysql", "pg_catalog"].includes(name);
      const chosen = database.value;
      patch(database, names.toSorted((a, b) => isSystem(a) - isSystem(b)).map(({ name }) => option(name, name)));
      if (names.some(({ name }) => name === chosen)) database.value = chosen;
      patch($("#sql-zone"), `, in the time zone ${data[0][0]}`);
    };
  };
  poll(read, 5000, stop);
}

function remember(text) {
  earlier = [text, ...earlier.filter((other) => other !== text)].slice(0, KEPT_SCRIPTS);
  const recall = (kept) => {
    const button = element("button", { type: "button" }, kept);
    button.onclick = () => {
      script.value = kept;
      script.focus();
    };
    return button;
  };
  $("#sql-earlier").replaceChildren(card("Earlier statements", "kept until the tab closes", earlier.map(recall)));
}

function showResult({ meta, data, rows }, took) {
  if (!meta) return patch($("#sql-outcome"), notice("good", `Done in ${took}. ${plural(rows, "row")} affected.`));
  const cut = data.length > SHOWN_ROWS && ` The first ${count(SHOWN_ROWS)} are shown.`;
  const columns = meta.map(({ name, type }) => ({ name, isNumber: NUMBER_TYPE.test(type) }));
  patch($("#sql-outcome"), faint(`${plural(data.length, "row")} in ${took}.`, cut));
  patch($("#sql-result"), grid("Result", columns, data.slice(0, SHOWN_ROWS)));
}

function showFailure(error) {
  if (error.name === "AbortError") return patch($("#sql-outcome"), notice("warn", "Cancelled. What had committed by then stays."));
  patch($("#sql-outcome"), notice("bad", error.message, error instanceof Unreachable && " The statements may or may not have run."));
}

function setRunning(controller) {
  running = controller;
  run.ariaDisabled = String(Boolean(running));
  if (!running && document.activeElement === cancel) script.focus();
  cancel.hidden = !running;
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const text = script.value.slice(script.selectionStart, script.selectionEnd).trim() || script.value.trim();
  if (running || !text) return;
  setRunning(new AbortController());
  remember(text);
  patch($("#sql-outcome"), faint("Running…"));
  patch($("#sql-result"));
  const started = performance.now();
  try {
    const result = await execute(text, database.value || "information_schema", running.signal);
    showResult(result, duration(performance.now() - started));
  } catch (error) {
    showFailure(error);
  }
  setRunning(undefined);
};

form.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    form.requestSubmit();
  } else if (event.key === "Escape") {
    running?.abort();
  }
};

cancel.onclick = () => running?.abort();
