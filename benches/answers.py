"""Puts the same query to Quayside, DuckDB and ClickHouse, and compares their answers and times."""

import contextlib
import datetime
import json
import math
import statistics
import tempfile
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from typing import Any

import duckdb
from chdb.session import Session
from harness import CACHE, timed

Rows = list[tuple[Any, ...]]
Runner = Callable[[str], Rows]


def same(found: Any, wanted: Any) -> bool:
    if isinstance(wanted, datetime.date):
        return datetime.datetime.fromisoformat(str(found)) == datetime.datetime.fromisoformat(str(wanted))
    if isinstance(wanted, Decimal | float):
        return math.isclose(float(found), wanted, rel_tol=1e-9)
    return str(found) == str(wanted)


def check(found: Rows, wanted: Rows, what: str) -> None:
    assert wanted and len(found) == len(wanted), f"{what}: {len(found)} rows, not {len(wanted)}"
    for row, expected in zip(found, wanted, strict=True):
        assert len(row) == len(expected) and all(map(same, row, expected)), f"{what}: {row}, not {expected}"


@contextlib.contextmanager
def peers() -> Iterator[tuple[Runner, Runner]]:
    """DuckDB and ClickHouse, each on a database on disk."""
    with (
        tempfile.TemporaryDirectory(dir=CACHE) as folder,
        duckdb.connect(f"{folder}/duck.db") as duck,
        Session(f"{folder}/house") as house,
    ):

        def ask_clickhouse(query: str) -> Rows:
            return [tuple(json.loads(line)) for line in str(house.query(query, "JSONCompactEachRow")).splitlines()]

        ask_clickhouse("CREATE DATABASE bench")
        ask_clickhouse("USE bench")
        yield lambda query: duck.execute(query).fetchall(), ask_clickhouse


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.{2 if seconds < 0.001 else 1 if seconds < 0.1 else 0}f}"


def medians(runners: dict[str, Runner], texts: dict[str, str], rounds: int) -> list[float]:
    """Each system's time for its text of a query. They take turns."""
    turns = [[timed(partial(run, texts[name])) for name, run in runners.items()] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*turns, strict=True)]
