// Loading a file. Only the very request that passed a dry run can be sent for real, and any change takes that back.

import { address } from "./address.js";
import { Unreachable, literal, select, streamLoad } from "./api.js";
import { $, patch } from "./dom.js";
import { survey } from "./file_survey.js";
import { plural } from "./format.js";
import { poll } from "./poll.js";
import { readRejects, rejectsCard } from "./rejects.js";
import { describeLoad } from "./upload_request.js";
import { card, faint, grid, link, notice, option } from "./widgets.js";

const SHOWN_REJECTS = 20;

const form = $("#upload form");
const controls = form.elements;
const outcome = $("#upload-outcome");

/** The request that passed its dry run, and what cancels the one under way. */
let previewed, sending;
/** The tables that the user can choose from, and the name of a file for which none is chosen yet. */
let tables = [];
let wantedTable;

function setPreviewed(request, rows) {
  previewed = request;
  controls.load.hidden = !request;
  controls.preview.classList.toggle("primary", !request);
  if (request) patch(controls.load, `Load ${plural(rows, "row")}`);
}

function startAgain() {
  setPreviewed(undefined);
  patch(outcome);
  patch($("#upload-rows"));
  $("#separator").hidden = !controls.format.value.startsWith("csv");
}

export function forget() {
  sending?.abort();
  tables = [];
  startAgain();
}

const tableValue = ({ table_schema, table_name }) => JSON.stringify([table_schema, table_name]);

/** A file that is named after exactly one table most likely belongs there. */
function suggestTable() {
  const alike = tables.filter(({ table_name }) => table_name.toLowerCase() === wantedTable);
  if (alike.length === 1 && !controls.table.value) controls.table.value = tableValue(alike[0]);
  if (tables.length) wantedTable = undefined;
}

export function open(_, stop) {
  const read = async (signal) => {
    const found = await select("SELECT table_schema, table_name FROM tables WHERE table_type = 'BASE TABLE' ORDER BY 1, 2", signal);
    return () => {
      tables = found;
      const choices = tables.map((table) => option(tableValue(table), `${table.table_schema}.${table.table_name}`));
      patch(controls.table, option("", tables.length ? "Choose" : "None yet: create one under SQL"), choices);
      suggestTable();
    };
  };
  poll(read, 5000, stop);
}

async function takeFile() {
  startAgain();
  const [file] = controls.file.files;
  if (!file) return;
  try {
    const { stem, format, separator } = await survey(file);
    if (file !== controls.file.files[0] || sending) return;
    controls.format.value = format;
    controls.column_separator.value = separator;
    wantedTable = stem;
    suggestTable();
    startAgain();
  } catch {
    patch(outcome, notice("bad", `${file.name} cannot be read. Is it a folder?`));
  }
}

const loadLink = ({ database }, { Label }, text) => link(address("load", { database, label: Label }), text);

/** What to say of a reply that is no success. */
function refusal(request, reply) {
  if (reply.Status === "Fail") return notice("bad", reply.DryRun ? "The load would fail: " : "Nothing was loaded: ", reply.Message.replace(/^\[\w+\]/, ""));
  if (request.hasOwnLabel) return notice("warn", "The label ", loadLink(request, reply, reply.Label), " is in use already.");
  const state = reply.ExistingJobStatus === "FINISHED" ? "has been loaded already" : "is being loaded already";
  const again = ". To load it once more, give it another label under More options, such as label: again";
  return notice("plain", "This file ", loadLink(request, reply, state), again);
}

function tally(reply) {
  return [
    reply.NumberFilteredRows > 0 && `, leaving out ${plural(reply.NumberFilteredRows, "bad row")}`,
    reply.NumberUnselectedRows > 0 && `, with ${plural(reply.NumberUnselectedRows, "row")} unselected`,
    ".",
    reply.UnusedFields && `\nIgnored fields: ${reply.UnusedFields.join(", ")}`,
    reply.SchemaChanges && `\nSchema changes: ${reply.SchemaChanges.join("; ")}`,
  ];
}

function rowsCard(rows) {
  const columns = Object.keys(rows[0]).map((name) => ({ name }));
  return card("First rows", "as the table would store them", grid("First rows", columns, rows.map(Object.values)));
}

const showProgress = (share) => ($("#sent").value = share);

async function preview(fields, signal) {
  startAgain();
  patch(outcome, faint("Checking every row…"));
  const request = await describeLoad(fields, signal);
  const reply = await streamLoad({ ...request, headers: { ...request.headers, dry_run: "true" } }, signal, showProgress);
  const rejected = reply.NumberFilteredRows;
  const rejects = rejected > 0 && (await readRejects(`label = ${literal(reply.Label)}`, `LIMIT ${SHOWN_REJECTS}`, signal));
  const pages = rejected > SHOWN_REJECTS && faint(loadLink(request, reply, "All of them"));
  patch($("#upload-rows"), rejects && rejectsCard(rejected, { ...rejects, pages }), reply.Preview?.length > 0 && rowsCard(reply.Preview));
  if (reply.Status !== "Success") return patch(outcome, refusal(request, reply));
  const rows = plural(reply.NumberLoadedRows, "row");
  patch(outcome, notice(rejected ? "warn" : "busy", `Nothing is loaded yet. ${rows} would go into ${request.database}.${request.table}`, tally(reply)));
  setPreviewed(request, reply.NumberLoadedRows);
}

async function load(request, signal) {
  patch(outcome, faint("Loading…"));
  let reply;
  try {
    reply = await streamLoad(request, signal, showProgress);
  } catch (error) {
    const cause = error.name === "AbortError" ? "Cancelled." : error.message;
    return patch(outcome, notice("warn", cause, " The load may or may not have committed. Press Load again: its label lets it in only once."));
  }
  // The load that has the label may still fail, and then this one is needed.
  if (reply.ExistingJobStatus !== "RUNNING") startAgain();
  if (reply.Status !== "Success") return patch(outcome, refusal(request, reply));
  const rows = plural(reply.NumberLoadedRows, "row");
  patch(outcome, notice("good", `Loaded ${rows} into ${request.database}.${request.table}`, tally(reply), "\n", loadLink(request, reply, "See the load")));
}

function setSending(controller) {
  sending = controller;
  controls.settings.disabled = Boolean(sending);
  controls.preview.ariaDisabled = controls.load.ariaDisabled = String(Boolean(sending));
  controls.cancel.hidden = $("#sent").hidden = !sending;
  $("#sent").removeAttribute("value");
}

/** Runs one request at a time, while the form cannot change. */
async function send(work) {
  if (sending) return;
  setSending(new AbortController());
  try {
    await work(sending.signal);
  } catch (error) {
    const hint = error instanceof Unreachable && " If the file has changed since you chose it, choose it again.";
    patch(outcome, error.name === "AbortError" ? faint("Cancelled.") : notice("bad", error.message, hint));
  }
  setSending(undefined);
  // A control that is hidden or disabled loses the focus.
  const focused = document.activeElement;
  if (focused === document.body || !focused.checkVisibility()) (previewed ? controls.preview : outcome).focus();
}

form.oninput = startAgain;
form.onsubmit = (event) => {
  event.preventDefault();
  const fields = Object.fromEntries(new FormData(form));
  send((signal) => preview(fields, signal));
};
controls.file.onchange = takeFile;
controls.load.onclick = () => previewed && send((signal) => load(previewed, signal));
controls.cancel.onclick = () => sending?.abort();

// Left to itself, a browser would open a dropped file in place of the page.
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type !== "drop" || $("main").hidden || sending) return;
    location.hash = "upload";
    if (event.dataTransfer.files.length !== 1) return patch(outcome, notice("warn", "Drop one file at a time."));
    controls.file.files = event.dataTransfer.files;
    takeFile();
  });
}
