// Whatever comes from the server is put into the page as text nodes, never as markup.

const $ = (selector) => document.querySelector(selector);
const CHART_SECONDS = 120;
const SHOWN_REJECTS = 100;
const SHOWN_CHARACTERS = 600;

// The password is kept in this variable only, so closing the tab forgets it.
let authorization;
let samples = [];

async function query(statement) {
  const response = await fetch("api/query/internal/information_schema", {
    method: "POST",
    headers: { Authorization: authorization },
    body: JSON.stringify({ stmt: statement }),
  });
  const { code, msg, data } = await response.json();
  if (code !== 0) throw new Error(msg);
  return data.data.map((row) => Object.fromEntries(data.meta.map(({ name }, at) => [name, row[at]])));
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const count = (number) => Math.round(number).toLocaleString("en");

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function state(name) {
  const className = { FINISHED: "good", RUNNING: "good", alive: "good", FAILED: "bad", PAUSED: "bad", down: "bad" }[name];
  return element("span", { className: className ?? "" }, name.toLowerCase().replace("_", " "));
}

// `columns` maps each heading to a function of the row. A heading that ends in # is for numbers.
function show(section, rows, columns) {
  const className = (heading) => (heading.endsWith("#") ? "number" : "");
  const cell = (row, [heading, of]) => {
    const content = of(row) ?? "";
    return element("td", { className: className(heading), title: content instanceof Node ? "" : content }, content);
  };
  const headings = Object.keys(columns).map((heading) => element("th", { className: className(heading) }, heading.replace("#", "")));
  const lines = rows.map((row) => element("tr", {}, ...Object.entries(columns).map((column) => cell(row, column))));
  const table = rows.length ? element("table", {}, element("tr", {}, ...headings), ...lines) : element("p", { className: "none" }, "None");
  // Leaving it alone keeps the reader's selection and focus.
  const place = $(`#${section} > div`);
  if (!table.isEqualNode(place.firstChild)) place.replaceChildren(table);
}

function marked({ raw_row, value, value_position }) {
  const characters = [...raw_row];
  const before = value_position ? characters.slice(0, value_position - 1).join("").length : raw_row.indexOf(value);
  // A quoted field may start a character before its value. Without a position, only a lone match is sure.
  const start = value_position ? raw_row.indexOf(value, before) : before === raw_row.lastIndexOf(value) ? before : -1;
  if (!value || start < 0 || start > before + 1) return element("code", {}, raw_row.slice(0, SHOWN_CHARACTERS));
  const [from, end] = [Math.max(0, start - SHOWN_CHARACTERS / 2), start + value.length];
  return element("code", {}, raw_row.slice(from, start), element("mark", {}, value), raw_row.slice(end, end + SHOWN_CHARACTERS / 2));
}

async function showRejects(load) {
  const rows = await query(`SELECT * FROM load_rejects WHERE load_id = ${Number(load.load_id)} LIMIT ${SHOWN_REJECTS}`);
  $("#rejects small").textContent = `${count(rows.length)} of ${count(load.filtered_rows)} in ${load.label}`;
  show("rejects", rows, {
    Where: (row) =>
      row.kafka_offset !== null
        ? `partition ${row.kafka_partition}, offset ${row.kafka_offset}`
        : `${row.file ?? ""} line ${row.line}${row.after_byte ? ` after byte ${row.after_byte}` : ""}`.trim(),
    Column: (row) => row.column_name,
    Row: marked,
    Reason: (row) => row.reason,
  });
  $("#rejects").hidden = false;
  $("#rejects").scrollIntoView({ block: "nearest" });
}

async function showLoads() {
  const loads = await query("SELECT * FROM loads LIMIT 50");
  const progress = (load) => element("progress", load.expected_bytes ? { max: load.expected_bytes, value: load.bytes } : {});
  const rejects = (load) => element("button", { name: load.load_id, onclick: () => report(showRejects(load)) }, count(load.filtered_rows));
  loads.sort((a, b) => (b.state === "RUNNING") - (a.state === "RUNNING") || b.load_id - a.load_id);
  show("loads", loads, {
    Started: (load) => load.started_at.slice(5, 19),
    Label: (load) => load.label,
    Table: (load) => `${load.database_name}.${load.table_name}`,
    Method: (load) => load.method.toLowerCase().replace("_", " "),
    State: (load) => (load.state === "RUNNING" ? progress(load) : state(load.state)),
    "Loaded#": (load) => count(load.loaded_rows),
    "Rejected#": (load) => (load.filtered_rows ? rejects(load) : "0"),
    "Read#": (load) => size(load.bytes),
    "Seconds#": (load) => (load.duration_ms / 1000).toFixed(1),
    User: (load) => load.user_name,
    Note: (load) => load.error ?? (load.replayed_by ? `replayed by ${load.replayed_by}` : load.comment),
  });
}

async function showThroughput() {
  const [{ Value }] = await query("SHOW STATUS LIKE 'read_rows_total'");
  const [at, rows, last] = [performance.now() / 1000, Number(Value), samples.at(-1)];
  samples = samples.filter((sample) => sample.at > at - CHART_SECONDS);
  samples.push({ at, rows, rate: last ? Math.max(0, rows - last.rows) / (at - last.at) : 0 });
  const peak = Math.max(...samples.map((sample) => sample.rate));
  // The chart widens from the first sample, until it spans its two minutes.
  const x = (sample) => ((sample.at - samples[0].at) / Math.max(10, at - samples[0].at)) * 120;
  const points = samples.map((sample) => `${x(sample)},${100 - (95 * sample.rate) / (peak || 1)}`);
  $("#chart").setAttribute("points", `0,100 ${points.join(" ")} ${x(samples.at(-1))},100`);
  $("#rate").textContent = count(samples.at(-1).rate);
  $("#peak").textContent = `peak ${count(peak)} in the last ${count(at - samples[0].at)} s`;
}

async function showRest() {
  const [tables, backends, kafka, files] = await Promise.all(
    [
      "SELECT table_schema, table_name, table_rows, data_length FROM tables WHERE table_type = 'BASE TABLE' ORDER BY 4 DESC, 1, 2 LIMIT 200",
      "SHOW BACKENDS",
      "SELECT job_name, db_name, state, lag, reason_of_state_changed FROM routine_load_job WHERE state NOT IN ('STOPPED', 'CANCELLED')",
      "SELECT * FROM file_load_job",
    ].map(query),
  );
  show("tables", tables, {
    Table: (table) => `${table.table_schema}.${table.table_name}`,
    "Stored rows#": (table) => count(table.table_rows),
    "Size#": (table) => size(table.data_length),
  });
  show("backends", backends, {
    Id: (backend) => backend.BackendId,
    Host: (backend) => (backend.BePort ? `${backend.Host}:${backend.BePort}` : "in process"),
    Group: (backend) => backend.ComputeGroup,
    State: (backend) => state(backend.Alive === "true" ? "alive" : "down"),
    "Busy#": (backend) => (backend.BePort ? count(backend.BusySlots) : `${backend.BusySlots} of ${backend.TaskSlots}`),
    Note: (backend) => backend.ErrMsg,
  });
  show("kafka", kafka, {
    Job: (job) => `${job.db_name}.${job.job_name}`,
    State: (job) => state(job.state),
    "Lag#": (job) => count(Object.values(JSON.parse(job.lag || "{}")).reduce((sum, lag) => sum + Number(lag), 0)),
    Note: (job) => job.reason_of_state_changed,
  });
  show("files", files, {
    Job: (job) => `${job.database_name}.${job.job_name}`,
    State: (job) => state(job.state),
    "Loaded#": (job) => count(job.loaded_files),
    "Waiting#": (job) => count(job.waiting_files),
    "Failed#": (job) => count(job.failed_files),
    Note: (job) => job.error,
  });
}

async function report(work) {
  try {
    await work;
    $("#problem").textContent = "";
    return true;
  } catch (error) {
    $("#problem").textContent = error.message;
    return false;
  }
}

async function refresh(round) {
  if (!document.hidden) await report(Promise.all([showLoads(), showThroughput(), round % 5 === 0 && showRest()]));
  setTimeout(refresh, 1000, round + 1);
}

$("#login").onsubmit = async (event) => {
  event.preventDefault();
  const { user, password } = event.target.elements;
  authorization = `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${user.value}:${password.value}`)))}`;
  if (!(await report(query("SELECT 1"))) || $("#login").hidden) return;
  password.value = "";
  [$("#login").hidden, $("main").hidden, $("#leave").hidden] = [true, false, false];
  refresh(0);
};
$("#leave").onclick = () => location.reload();
