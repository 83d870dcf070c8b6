"""dlt runs a pipeline twice in each disposition. The second run has a new column."""

import os
import sys
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

os.environ |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": os.getcwd(), "LOAD__RAISE_ON_MAX_RETRIES": "1"}

import dlt
import psycopg

AT = datetime(2031, 2, 3, 4, 5, 6, 7, UTC)
FIRST = [
    {"id": 1, "name": "café\t'\\", "price": Decimal("1.50"), "seen": AT, "ok": True, "tags": ["a", "b"]},
    {"id": 2, "name": "old", "ratio": 0.1, "tags": ["c"]},
]
SECOND = [{"id": 2, "name": "new", "city": "Oslo", "tags": ["d"]}, {"id": 3, "city": "Lima"}]
KEPT, OLD, NEW = [(1, FIRST[0]["name"], None)], [(2, "old", None)], [(2, "new", "Oslo"), (3, None, "Lima")]
WANTED = {"append": (KEPT + OLD + NEW, "abcd"), "replace": (NEW, "d"), "merge": (KEPT + NEW, "abd")}


def run(destination: Any) -> None:
    def query(text: str) -> list[tuple[Any, ...]]:
        with psycopg.connect(autocommit=True) as db:
            return db.execute(text).fetchall()

    for number, rows in enumerate([FIRST, SECOND]):
        # With a new folder, dlt has to restore its state and schema from the server.
        pipeline = dlt.pipeline("shop", f"run_{number}", destination=destination, dataset_name="shop")
        resources = [dlt.resource(rows, name=f"by_{how}", write_disposition=how, primary_key="id") for how in WANTED]
        pipeline.run(resources).raise_on_failed_jobs()

    for how, (rows, tags) in WANTED.items():
        found = query(f"SELECT id, name, city FROM shop.by_{how} ORDER BY id, _dlt_load_id")
        assert found == rows, (how, found)
        found = query(f"SELECT value FROM shop.by_{how}__tags ORDER BY value")
        assert found == [(tag,) for tag in tags], (how, found)
    [(price, seen, ok)] = query("SELECT price, seen, ok FROM shop.by_merge WHERE id = 1")
    assert (price, seen.replace(tzinfo=seen.tzinfo or UTC), ok) == (Decimal("1.5"), AT, True)
    assert query("SELECT count(*), max(status) FROM shop._dlt_loads") == [(2, 0)]
    assert sorted(pipeline.dataset().by_merge.select("id").fetchall()) == [(1,), (2,), (3,)]


def mysql() -> None:
    run(dlt.destinations.sqlalchemy(f"mysql+pymysql://u:pw@127.0.0.1:{os.environ['MYSQL_TCP_PORT']}/d"))


def postgres() -> None:
    run(dlt.destinations.postgres(f"postgresql://u:pw@127.0.0.1:{os.environ['PGPORT']}/d"))


globals()[sys.argv[1]]()
