// The server's HTTP API. The password is kept in this module only, so closing the tab forgets it.

let authorization;

/** Fires `expired` when the server stops accepting the login. */
export const session = new EventTarget();

/** The request got no reply, so whether it took effect is unknown. */
export class Unreachable extends Error {
  constructor() {
    super("The server cannot be reached.");
  }
}

/** A header carries bytes, which a browser takes as one character each. */
const utf8Bytes = (text) => Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");

/** Text as a SQL string. It holds in `select`, which fixes the meaning of a backslash. */
export const literal = (text) => `'${String(text).replace(/[\\']/g, "$&$&")}'`;

/** A whole number for SQL, from text such as a part of the page's address. Anything else is 0. */
export const whole = (text) => (/^\d{1,15}$/.test(text) ? Number(text) : 0);

/** A condition that holds if the expression has the text in it, in any case. No character is a wildcard. */
export const contains = (expression, text) => `instr(lower(${expression}), lower(${literal(text)})) > 0`;

function parse(text, status) {
  try {
    // A reply has one value on each line. Integers that a double would round become text.
    return JSON.parse(text.replace(/\n *(-?\d{16,})(?=,?\n)/g, '"$1"'));
  } catch {
    throw new Error(`The reply was HTTP ${status}, and not the server's JSON.`);
  }
}

async function call(path, request) {
  let response, text;
  try {
    response = await fetch(`api/${path}`, { cache: "no-store", ...request });
    text = await response.text();
  } catch {
    throw request.signal?.aborted ? request.signal.reason : new Unreachable();
  }
  return parse(text, response.status);
}

function post(login, script, database, signal) {
  const request = { method: "POST", headers: { Authorization: login }, body: JSON.stringify({ stmt: script }), signal };
  return call(`query/internal/${encodeURIComponent(database)}`, request);
}

/** A missing privilege is refused just as a wrong password is, so this tries a statement that needs none. */
async function checkLogin(login) {
  const { code } = await post(login, "SELECT 1", "information_schema");
  if (code !== 401 || login !== authorization) return;
  authorization = undefined;
  session.dispatchEvent(new Event("expired"));
}

export async function logIn(user, password, signal) {
  const login = `Basic ${btoa(utf8Bytes(`${user}:${password}`))}`;
  const { code, msg } = await post(login, "SELECT 1", "information_schema", signal);
  if (code !== 0) throw new Error(msg);
  authorization = login;
}

/** Runs a script in a new session, and gives the last statement's result as the server sent it. */
export async function execute(script, database, signal) {
  const login = authorization;
  if (!login) throw new Error("Log in first.");
  const { code, msg, data } = await post(login, script, database, signal);
  if (code === 401) await checkLogin(login);
  if (code !== 0) throw new Error(msg);
  return data;
}

/** One of the page's own queries. Its rows are objects with names in lower case, and times in UTC. */
export async function select(query, signal) {
  const { meta, data } = await execute(`SET time_zone = '+00:00', sql_mode = ''; ${query}`, "information_schema", signal);
  return data.map((row) => Object.fromEntries(meta.map(({ name }, at) => [name.toLowerCase(), row[at]])));
}

export async function checkHealth(signal) {
  const { code, msg } = await call("health", { signal });
  if (code !== 0) throw new Error(`The server is not healthy: ${msg}`);
}

/** Gives Stream Load's reply. It uses XMLHttpRequest because `fetch` does not tell how much is sent. */
export async function streamLoad({ database, table, file, headers }, signal, onProgress) {
  signal.throwIfAborted();
  const login = authorization;
  const request = new XMLHttpRequest();
  request.open("PUT", `api/${encodeURIComponent(database)}/${encodeURIComponent(table)}/_stream_load`);
  request.setRequestHeader("Authorization", login);
  for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, utf8Bytes(value));
  request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / (total || 1));
  signal.addEventListener("abort", () => request.abort());
  await new Promise((resolve, reject) => {
    request.onload = resolve;
    request.onerror = () => reject(new Unreachable());
    request.onabort = () => reject(signal.reason);
    request.send(file);
  });
  const reply = parse(request.responseText, request.status);
  if (!reply.Status) throw new Error(reply.msg);
  if (reply.Message.startsWith("[NOT_AUTHORIZED]")) await checkLogin(login);
  return reply;
}
