"""daft-doris writes by Stream Load, and reads over MySQL and Flight SQL, whole or by tablet."""

import os
import sys
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

os.environ |= {"DO_NOT_TRACK": "1", "DAFT_ANALYTICS_ENABLED": "0", "DAFT_PROGRESS_BAR": "0", "DAFT_RUNNER": "native"}

import daft
import pymysql
from daft_doris import DorisConnection, DorisTable, read_doris, write_doris

PORTS = {"mysql_port": int(os.environ["MYSQL_TCP_PORT"]), "http_port": int(os.environ["HTTP_PORT"])}
LOGIN = {"host": "127.0.0.1", "username": "u", "password": "pw", **PORTS}
TABLE = """CREATE TABLE sales (id INT NOT NULL, name VARCHAR(20), price DECIMAL(20,2), ratio DOUBLE, ok BOOLEAN,
    at DATETIME(6), day DATE) UNIQUE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 4"""
SAME = {"at": datetime(2031, 2, 3, 4, 5, 6, 7), "day": date(2031, 2, 3)}
ROWS = [
    {"id": n, "name": f"café\t'\\{n}", "price": Decimal(n) / 4, "ratio": n / 10, "ok": n % 2 == 0} | SAME
    for n in range(99)
]
ROWS.append(dict.fromkeys(ROWS[0]) | {"id": 99})


def write(rows: list[dict[str, Any]], **options: Any) -> None:
    frame = daft.from_pylist(rows)
    done = write_doris(frame, connection=DorisConnection(**LOGIN), table=DorisTable("d", "sales"), **options)
    assert done.to_pydict()["loaded_rows"] == [len(rows)], done.to_pydict()


def run(split: str) -> None:
    pymysql.connect(host="127.0.0.1", port=PORTS["mysql_port"], user="u", password="pw", database="d").query(TABLE)
    write([row | {"name": "old", "ratio": -1.0} for row in ROWS[:60]], batch_rows=25)
    write([row | {"ratio": -1.0} for row in ROWS[:60]] + ROWS[60:], operation="upsert")
    write([{"id": row["id"], "ratio": row["ratio"]} for row in ROWS[:60]], operation="partial_update")

    # By default, a failure to list the tablets falls back to one query.
    source = {"database": "d", "table": "sales", "split": split, "discovery_policy": "error", **LOGIN}
    flight = {
        "flight_port": int(os.environ["FLIGHT_PORT"]),
        "flight_secure": True,
        "flight_options": {"adbc.flight.sql.client_option.tls_root_certs": Path("certificate.pem").read_text()},
    }
    for transport in ("mysql", "flight"):
        frame = read_doris(transport=transport, **source, **flight)
        assert frame.sort("id").to_pylist() == ROWS, transport
        some = frame.where((daft.col("id") > 94) & (daft.col("name") != ROWS[96]["name"])).select("id")
        assert some.sort("id").to_pydict() == {"id": [95, 97, 98]}
        assert (frame.count_rows(), len(frame.limit(7).to_pylist())) == (100, 7)
        assert frame.where(daft.col("id") < 0).to_pylist() == []


run(sys.argv[1])
