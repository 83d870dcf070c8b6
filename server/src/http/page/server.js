// The view of backends and tables.

import { address } from "./address.js";
import { select } from "./api.js";
import { $, patch } from "./dom.js";
import { count, size, time } from "./format.js";
import { poll } from "./poll.js";
import { badge, faint, link, list, paging, toned } from "./widgets.js";

const PAGE_LENGTH = 50;

export async function readBackends(signal) {
  const backends = await select("SHOW BACKENDS", signal);
  return backends.map((backend) => ({
    ...backend,
    name: backend.beport ? `${backend.host}:${backend.beport}` : `In process (${backend.backendid})`,
    isAlive: backend.alive === "true",
  }));
}

function backendList(backends) {
  return list(backends, (backend) => backend.backendid, [
    ["Backend", "name", (backend) => backend.name],
    ["State", "state", (backend) => (backend.isAlive ? badge("good", "alive") : badge("bad", "down"))],
    ["Group", "name", (backend) => backend.computegroup],
    ["Busy slots", "number", (backend) => (backend.beport ? count(backend.busyslots) : `${backend.busyslots} of ${backend.taskslots}`)],
    ["Last heard", "", (backend) => time(backend.lastheartbeat)],
    ["Reason", "prose", (backend) => backend.errmsg && toned("bad", backend.errmsg)],
  ]);
}

function tableList(tables) {
  if (!tables.length) return faint("No tables.");
  return list(tables, (table) => table.name, [
    ["Table", "name", (table) => link(address("loads", { search: table.name }), table.name)],
    ["Stored rows", "number", (table) => count(table.table_rows)],
    ["Size", "number", (table) => size(table.data_length)],
  ]);
}

export function open(parameters, stop) {
  const page = paging(parameters, "from", PAGE_LENGTH);
  const read = async (signal) => {
    const backends = await readBackends(signal);
    const tables = await select(
      `SELECT concat(table_schema, '.', table_name) AS name, table_rows, data_length FROM tables
       WHERE table_type = 'BASE TABLE' ORDER BY 3 DESC, 1 ${page.limit}`,
      signal,
    );
    return () => {
      const { rows, pages } = page.cut(tables);
      patch($("#backends"), backendList(backends));
      patch($("#tables"), tableList(rows), pages);
    };
  };
  poll(read, 3000, stop);
}
