// Node's mysql2 sends every number as a DOUBLE, even in LIMIT.
const { deepStrictEqual: expect, rejects } = require("node:assert");
const mysql = require("mysql2/promise");

const LOGIN = { host: "127.0.0.1", port: +process.env.MYSQL_TCP_PORT, user: "u", password: "pw", database: "d" };
const OPTIONS = { ...LOGIN, timezone: "Z", rowsAsArray: true };
const ROWS = [
  [1, "café\t'\\?", "-123456789012345678901234567890123456.78", new Date("2031-02-03T04:05:06.007Z"), 1],
  [2, null, null, null, null],
  [3, "", "1.50", null, 0],
];
const rows = async (answer) => (await answer)[0];

async function prepared(db) {
  await db.query("TRUNCATE TABLE items");
  for (const row of ROWS) expect((await rows(db.execute("INSERT INTO items VALUES (?, ?, ?, ?, ?)", row))).affectedRows, 1);
  expect(await rows(db.query("SELECT * FROM items ORDER BY id")), ROWS);
  expect(await rows(db.execute("SELECT * FROM items ORDER BY id LIMIT ?", [2])), ROWS.slice(0, 2));
  expect(await rows(db.execute("SELECT * FROM items ORDER BY id LIMIT ?, ?", ["1", "1"])), [ROWS[1]]);
  expect(await rows(db.execute("SELECT * FROM items ORDER BY id LIMIT ? OFFSET ?", [5, 2])), [ROWS[2]]);
  expect(await rows(db.execute("SELECT id FROM items WHERE at = ? AND ok = ?", [ROWS[0][3], true])), [[1]]);
  expect((await rows(db.execute("UPDATE items SET name = ? WHERE id > ?", ["z", 1]))).affectedRows, 2);
  const long = "y".repeat(100000);
  expect(await rows(db.execute("SELECT repeat('x', 3000000), ?", [long])), [["x".repeat(3000000), long]]);
}

async function changeUser(db) {
  await db.query("SET @mine = 1");
  await db.changeUser({ user: "u", password: "pw", database: "information_schema" });
  expect(await rows(db.execute("SELECT @mine, database()")), [[null, "information_schema"]]);
  await rejects(db.changeUser({ user: "u", password: "wrong" }), { code: "ER_ACCESS_DENIED_ERROR" });
}

async function pooled() {
  const pool = mysql.createPool({ ...OPTIONS, connectionLimit: 3 });
  await pool.query("CREATE TABLE numbered (id BIGINT NOT NULL AUTO_INCREMENT, v INT) UNIQUE KEY(id)");
  const add = async (v) => [(await rows(pool.execute("INSERT INTO numbered (v) VALUES (?)", [v]))).insertId, v];
  const added = await Promise.all([...Array(12).keys()].map(add));
  expect(await rows(pool.query("SELECT id, v FROM numbered ORDER BY v")), added);

  const db = await pool.getConnection();
  for (const [end, v] of [["rollback", 100], ["commit", 200]]) {
    await db.beginTransaction();
    await db.query("INSERT INTO numbered (v) VALUES ?", [[[v], [v + 1]]]);
    await db[end]();
  }
  await db.ping();
  db.release();
  expect(await rows(pool.execute("SELECT v FROM numbered WHERE v >= ? ORDER BY v", [100])), [[200], [201]]);
  await pool.end();
}

async function main() {
  for (const compress of [false, true]) {
    const db = await mysql.createConnection({ ...OPTIONS, compress });
    await prepared(db);
    await changeUser(db);
    db.destroy();
  }
  await pooled();
}

// Node exits with 0 when a promise is left waiting on a closed socket.
process.exitCode = 1;
main().then(() => (process.exitCode = 0));
