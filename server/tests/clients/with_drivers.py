"""The parts of Python's drivers that go beyond plain statements."""

import asyncio
import io
import os
import sys
import uuid
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from types import ModuleType

AT = datetime(2031, 2, 3, 4, 5, 6, 7)
ZONED = AT.replace(tzinfo=timezone(timedelta(hours=-8)))
KEY = uuid.UUID(int=7)
KINDS = "CREATE TABLE kinds (id INT, instant TIMESTAMPTZ(6), bytes VARBINARY, uid VARCHAR(36), at DATETIME(6))"
MYSQL = {"host": "127.0.0.1", "port": int(os.environ["MYSQL_TCP_PORT"]), "user": "u", "password": "pw", "database": "d"}
ROWS = [(1, "a\tb\\", Decimal("1.50"), AT, True), (2, None, None, None, None)]


def asyncpg() -> None:
    import asyncpg

    async def work() -> None:
        async with asyncpg.create_pool(min_size=1, max_size=1) as pool:
            async with pool.acquire() as db:
                assert await db.copy_records_to_table("items", records=ROWS) == "COPY 2"
            assert [tuple(row) for row in await pool.fetch("SELECT * FROM items ORDER BY id")] == ROWS
            assert await pool.fetchval("SELECT $1::int + 1", 41) == 42
            tiny = Decimal("0.000000000012")
            assert await pool.fetchval("SELECT $1::numeric", tiny) == tiny
            assert await pool.fetchval("SELECT id + $1 FROM items WHERE id = 2", 40) == 42
            assert await pool.fetchval("SELECT count(*) FROM items WHERE id = ANY($1::int[])", [2, 3]) == 1
            names = ['a"\\', None, "a\tb\\"]
            assert await pool.fetchval("SELECT id FROM items WHERE name = ANY($1)", names) == 1
            assert await pool.fetchval("SELECT 3 = ANY($1::int[])", [1, None]) is None
            await pool.execute(
                "CREATE TABLE lists (ids ARRAY<INT>, names ARRAY<VARCHAR(9)>, prices ARRAY<DECIMAL(9,2)>)"
            )
            await pool.execute("INSERT INTO lists VALUES ($1, $2, $3)", [1, None], [*names, "null"], [Decimal("1.5")])
            stored = await pool.fetchrow("SELECT ids, names[1], names[2], names[3], names[4], prices FROM lists")
            assert tuple(stored) == ("[1, null]", *names, "null", "[1.50]"), stored
            out = io.BytesIO()
            await pool.copy_from_query("SELECT id, name FROM items WHERE id = $1", 1, output=out, format="csv")
            assert out.getvalue() == b"1,a\tb\\\n"
            async with pool.acquire() as db, db.transaction():
                assert [row[0] async for row in db.cursor("SELECT id FROM items ORDER BY id", prefetch=1)] == [1, 2]

    asyncio.run(work())


def either_psycopg(library: ModuleType) -> None:
    db = library.connect(options="-c TimeZone=UTC")
    cursor = db.cursor()
    cursor.execute(KINDS)
    cursor.execute(
        "INSERT INTO kinds VALUES (1, %s, %s, %s, %s), (2, NULL, NULL, NULL, NULL)", [ZONED, b"\0\xff", KEY, ZONED]
    )
    cursor.execute("SELECT instant, bytes, uid, at FROM kinds WHERE uid = %s AND instant = %s", [KEY, ZONED])
    [(instant, data, uid, at)] = cursor.fetchall()
    assert (instant, bytes(data), uid, at) == (ZONED, b"\0\xff", str(KEY), ZONED.astimezone(UTC).replace(tzinfo=None))
    cursor.execute("SELECT id FROM kinds WHERE id = ANY(%s)", [[2, 3]])
    assert cursor.fetchall() == [(2,)]
    with db.cursor(name="some rows") as named:
        named.execute("SELECT id FROM kinds WHERE id > %s ORDER BY id", [0])
        assert (named.fetchone(), named.fetchmany(5), named.fetchall()) == ((1,), [(2,)], [])
    with db.cursor(name="held", withhold=True) as held:
        held.execute("SELECT number FROM numbers('number' = '100000') ORDER BY number")
        held.scroll(9)
        db.commit()
        assert [row[0] for row in held] == list(range(9, 100000))
    db.commit()
    # To Postgres, the sign after a name counts westwards.
    cursor = library.connect(options="-c TimeZone=GMT-08:00").cursor()
    cursor.execute("SELECT instant, CAST(instant AS DATETIME(6)) FROM kinds WHERE id = 1")
    assert cursor.fetchall() == [(ZONED, AT + timedelta(hours=16))]


def psycopg() -> None:
    import psycopg

    either_psycopg(psycopg)
    db = psycopg.connect(options="-csearch_path=later,public", autocommit=True)
    for statement, parameters, state in [
        ("SELECT * FROM t", [], "42P01"),
        ("INSERT INTO later.t VALUES (%s)", [1], "42P01"),
        ("CREATE TABLE t (id INT)", [], "3F000"),
    ]:
        try:
            db.execute(statement, parameters)
            raise AssertionError(f"not refused: {statement}")
        except psycopg.Error as error:
            assert error.sqlstate == state, (statement, error.sqlstate)
    db.execute("CREATE SCHEMA later; CREATE TABLE t (id INT)")
    listed = "SELECT table_name FROM information_schema.tables WHERE table_catalog = current_database()"
    assert db.execute(f"{listed} AND table_schema = 'later'").fetchall() == [("t",)]


def psycopg2() -> None:
    import psycopg2.extras

    psycopg2.extras.register_uuid()
    either_psycopg(psycopg2)


def mysql_connector() -> None:
    import mysql.connector

    db = mysql.connector.connect(**MYSQL, use_pure=True, compress=True, autocommit=True)
    cursor = db.cursor(prepared=True)
    cursor.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?)", ROWS)
    cursor.execute("SELECT * FROM items ORDER BY id LIMIT ? OFFSET ?", (1.0, "0"))
    assert cursor.fetchall() == ROWS[:1]
    cursor = db.cursor()
    cursor.execute(f"SELECT repeat('x', 3000000), length('{'y' * 100000}')")
    assert cursor.fetchall() == [("x" * 3000000, 100000)]

    cursor.execute(KINDS)
    every = bytes(range(256)) + b"\\%\\_''"
    db.cursor(prepared=True).execute("INSERT INTO kinds (id, bytes) VALUES (?, ?)", (1, every))
    cursor.execute("INSERT INTO kinds (id, uid, bytes) /* it's */ VALUES (2, 'é''s', %s)", (every,))
    cursor.execute("SET sql_mode = 'NO_BACKSLASH_ESCAPES'")
    db.cmd_query(b"INSERT INTO kinds (id, bytes) VALUES (3, _binary'" + every.replace(b"'", b"''") + b"')")
    cursor.execute("SELECT bytes, uid FROM kinds ORDER BY id")
    assert cursor.fetchall() == [(every, None), (every, "é's"), (every, None)]
    for in_latin_1 in (b"INSERT INTO kinds (uid) VALUES ('caf\xe9')", b"SELECT 1 AS `caf\xe9`"):
        try:
            db.cmd_query(in_latin_1)
            raise AssertionError(f"not refused: {in_latin_1!r}")
        except mysql.connector.Error as error:
            assert "not UTF-8" in str(error), error

    db = mysql.connector.connect(**MYSQL, use_pure=True)
    db.cursor().execute("SET @mine = 1")
    db.cmd_change_user("u", "pw", "d")
    cursor = db.cursor()
    cursor.execute("SELECT @mine, database()")
    assert cursor.fetchall() == [(None, "d")]
    try:
        db.cmd_change_user("root", "wrong", "d")
        raise AssertionError("a wrong password changed the user")
    except mysql.connector.Error as error:
        assert "Access denied" in str(error), error


def pymysql() -> None:
    import pymysql

    cursor = pymysql.connect(**MYSQL, autocommit=True).cursor()
    cursor.execute("CREATE TABLE numbered (id BIGINT NOT NULL AUTO_INCREMENT(5), name STRING) UNIQUE KEY(id)")
    cursor.execute("INSERT INTO numbered (name) VALUES ('a'), ('b')")
    first = cursor.lastrowid
    cursor.execute("SELECT min(id) FROM numbered")
    assert cursor.fetchall() == ((first,),)
    cursor.execute("SHOW KEYS FROM numbered")
    assert [(key[2], key[4]) for key in cursor.fetchall()] == [("PRIMARY", "id")]
    cursor.execute(
        "SELECT data_type FROM information_schema.columns WHERE table_name = 'numbered' AND column_name = 'name'"
    )
    assert cursor.fetchall() == (("varchar",),)
    cursor.execute("SELECT @@version_comment")
    assert cursor.fetchone()[0].startswith("Doris version doris-4.")
    assert cursor.execute("DELETE FROM numbered") == 2


globals()[sys.argv[1]]()
