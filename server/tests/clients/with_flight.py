"""Arrow Flight SQL, through ADBC's driver."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import adbc_driver_flightsql.dbapi as flight
import pyarrow

AT = datetime(2031, 2, 3, 4, 5, 6, 7)
ITEMS = [(1, "a'?", Decimal("1.50"), AT, True), (2, None, None, None, None)]
VALUES = {"id": 1, "name": "é", "ratio": 0.1, "day": date(2031, 2, 3), "at": AT, "instant": AT.replace(tzinfo=UTC)}
VALUES |= {"bytes": b"\0\xff", "tags": ["a", None], "point": {"x": Decimal("1.5")}}
TABLE = pyarrow.Table.from_pylist([VALUES, dict.fromkeys(VALUES) | {"id": 2}])


def connect(user: str = "u", password: str = "pw", scheme: str = "grpc", **options: str) -> flight.Connection:
    uri = f"{scheme}://127.0.0.1:{os.environ['FLIGHT_PORT']}"
    return flight.connect(uri, {"username": user, "password": password, **options}, autocommit=True)


def rows(db: flight.Connection, statement: str, parameters: tuple | None = None) -> list[tuple]:
    with db.cursor() as cursor:
        return cursor.execute(statement, parameters).fetchall()


@contextlib.contextmanager
def refused(cause: str) -> Iterator[None]:
    try:
        yield
    except (flight.Error, pyarrow.ArrowException, OSError) as error:
        assert cause in str(error), error
    else:
        raise AssertionError(f"not refused: {cause}")


def statements() -> None:
    with connect() as db, db.cursor() as cursor:
        rows(db, "USE d")
        cursor.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?)", ITEMS)
        assert rows(db, "SELECT * FROM items ORDER BY id") == ITEMS
        assert rows(db, "SELECT id FROM items WHERE name = ? AND at = ?", ("a'?", AT)) == [(1,)]
        with refused("not nullable"):
            cursor.executemany("INSERT INTO items (id) VALUES (?)", [(3,), (None,)])
        assert rows(db, "SELECT id FROM items WHERE id > 2") == []
        others = """SELECT CAST(1 AS LARGEINT), CAST('::1' AS IPV6), CAST('{"a":1}' AS VARIANT), to_bitmap(1), NULL"""
        assert rows(db, others) == [("1", "::1", '{"a":1}', None, None)]
        numbers = "FROM numbers('number' = '300000')"
        found = cursor.execute(f"SELECT number {numbers} ORDER BY 1").fetch_arrow_table()
        assert found["number"].to_pylist() == list(range(300000))
        with refused("too late"):
            rows(db, f"SELECT assert_true(number < 299999, 'too late') {numbers}")

        assert db.adbc_get_info()["vendor_name"] == "Quayside"
        assert db.adbc_get_table_schema("items", db_schema_filter="d").field("price").type == pyarrow.decimal128(38, 2)
        [catalog] = db.adbc_get_objects(db_schema_filter="d").read_all().to_pylist()
        tables = catalog["catalog_db_schemas"][0]["db_schema_tables"]
        assert [(table["table_name"], table["table_type"]) for table in tables] == [
            ("cheap", "VIEW"),
            ("items", "TABLE"),
        ]


def ingest() -> None:
    with connect() as db, db.cursor() as cursor:
        rows(db, "USE d")
        for mode, copies in [("create", 1), ("append", 2), ("replace", 1), ("create_append", 2)]:
            assert cursor.adbc_ingest("t", TABLE, mode) == 2
            found = cursor.execute("SELECT * FROM t ORDER BY id").fetch_arrow_table()
            assert found.to_pylist() == [row for row in TABLE.to_pylist() for _ in range(copies)], found
        with refused("already exists"):
            cursor.adbc_ingest("t", TABLE, "create")
        with refused("no column other"):
            cursor.adbc_ingest("t", pyarrow.table({"other": [1]}), "append")

        def broken() -> Iterator[pyarrow.RecordBatch]:
            yield from TABLE.to_batches()
            time.sleep(0.3)
            raise ValueError("the source broke")

        for name, mode in [("t", "append"), ("t", "replace"), ("new", "create")]:
            with refused("the source broke"), db.cursor() as other:
                other.adbc_ingest(name, pyarrow.RecordBatchReader.from_batches(TABLE.schema, broken()), mode)
        assert rows(db, "SELECT count(*) FROM t") == [(4,)]
        assert rows(db, "SHOW TABLES") == [("cheap",), ("items",), ("t",)]

        for attempt in (contextlib.nullcontext(), refused("already been used")):
            with attempt, db.cursor() as labelled:
                labelled.adbc_statement.set_options(**{"adbc.flight.sql.rpc.call_header.label": "once"})
                labelled.adbc_ingest("t", TABLE, "append")
        assert rows(db, "SELECT count(*) FROM t") == [(6,)]


def access() -> None:
    with refused("Access denied"):
        connect(password="wrong")
    with refused("no session"):
        header = {"adbc.flight.sql.authorization_header": "Bearer 0"}
        rows(flight.connect(f"grpc://127.0.0.1:{os.environ['FLIGHT_PORT']}", header, autocommit=True), "SELECT 1")
    authority = {"adbc.flight.sql.client_option.tls_root_certs": Path("certificate.pem").read_text()}
    with connect("root", "sésame", "grpc+tls", **authority) as root:
        rows(root, "CREATE USER guest IDENTIFIED BY 'pw'")
        with connect("guest") as guest, guest.cursor() as cursor:
            with refused("Access denied"):
                rows(guest, "SELECT * FROM d.items")
            with refused("Access denied"):
                cursor.adbc_ingest("items", pyarrow.table({"id": [1]}), "append", db_schema_name="d")
            assert "items" not in str(guest.adbc_get_objects().read_all().to_pylist())
        sessions = "SELECT count(*) FROM information_schema.processlist WHERE User = 'guest'"
        assert rows(root, sessions) == [(0,)]


def primary_keys() -> None:
    import pyarrow.flight

    def field(number: int, content: bytes) -> bytes:
        return bytes([number << 3 | 2, len(content)]) + content

    # ADBC never sends this command.
    def key_of(table: str) -> list[tuple]:
        kind = b"type.googleapis.com/arrow.flight.protocol.sql.CommandGetPrimaryKeys"
        command = field(1, kind) + field(2, field(2, b"d") + field(3, table.encode()))
        [endpoint] = client.get_flight_info(pyarrow.flight.FlightDescriptor.for_command(command), login).endpoints
        return [tuple(row.values()) for row in client.do_get(endpoint.ticket, login).read_all().to_pylist()]

    with connect() as db:
        rows(db, "CREATE TABLE d.pairs (a INT, b DATE, v INT) UNIQUE KEY(a, b)")
        rows(db, "CREATE TABLE d.log (a INT, v INT) DUPLICATE KEY(a)")
    client = pyarrow.flight.connect(f"grpc://127.0.0.1:{os.environ['FLIGHT_PORT']}")
    login = pyarrow.flight.FlightCallOptions(headers=[client.authenticate_basic_token("u", "pw")])
    assert key_of("pairs") == [
        ("internal", "d", "pairs", "a", "PRIMARY", 1),
        ("internal", "d", "pairs", "b", "PRIMARY", 2),
    ]
    assert key_of("log") == []
    with refused("does not exist"):
        key_of("missing")


def kill() -> None:
    endless = "SELECT sum(crc32(CAST(number AS STRING))) FROM numbers('number' = '1000000000000')"
    db = connect()
    [(session,)] = rows(db, "SELECT connection_id()")
    with connect() as other, ThreadPoolExecutor() as threads:
        state = f"SELECT count(*) FROM information_schema.processlist WHERE Id = {session}"
        for statement, sessions_left, cause in [("KILL QUERY", 1, "interrupted"), ("KILL", 0, "no session")]:
            assert rows(db, "SELECT 1") == [(1,)]
            running = threads.submit(rows, db, endless)
            while rows(other, f"{state} AND Command = 'Query' AND Time > 0")[0][0] == 0:
                time.sleep(0.05)
            rows(other, f"{statement} {session}")
            with refused(cause):
                running.result()
            while rows(other, state)[0][0] != sessions_left:
                time.sleep(0.05)
    with refused("no session"):
        rows(db, "SELECT 1")


globals()[sys.argv[1]]()
