"""The 22 TPC-H queries on loaded tables, beside DuckDB's own tables and DataFusion on plain Parquet."""

import math
import statistics
import time
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import data
import datafusion
import duckdb
from harness import quayside
from inputs import Source, Table
from systems import Quayside

Rows = list[tuple[Any, ...]]


def same(left: Any, right: Any) -> bool:
    """The systems keep different numbers of digits in a quotient."""
    if isinstance(left, Decimal | float):
        return math.isclose(left, right, rel_tol=1e-11, abs_tol=1e-4)
    return bool(left == right)


def compare(scale: float, rounds: int) -> dict[str, float]:
    """Gives the lead over DuckDB on each query."""
    queries = Path(__file__).with_name("tpch.sql").read_text().split(";")[:-1]
    with quayside() as server, duckdb.connect() as database:
        ours, context = Quayside(server), datafusion.SessionContext()
        for path in data.tpch(scale).iterdir():
            database.execute(f"CREATE TABLE {path.stem} AS FROM '{path}'")
            context.register_parquet(path.stem, path)
            described = database.execute(f"DESCRIBE {path.stem}").fetchall()
            columns = {name: of.replace("VARCHAR", "VARCHAR(200)") for name, of, *_ in described}
            first = described[0][0]
            table = Table(columns, [first], first, name=path.stem, buckets=8 if path.stat().st_size > 1e7 else 1)
            ours.create(table)
            ours.load(table, Source(path, columns))
            ours.compact(table)
        runners: dict[str, Callable[[str], Rows]] = {
            "Quayside": server.sql,
            "DataFusion on Parquet": lambda query: [tuple(row.values()) for row in context.sql(query).to_pylist()],
            "DuckDB": lambda query: database.execute(query).fetchall(),
        }
        times: dict[str, list[list[float]]] = {name: [[] for _ in queries] for name in runners}
        for number, query in enumerate(queries):
            expected = runners["DuckDB"](query)
            assert expected, f"query {number + 1} finds nothing"
            for name, run in [*runners.items()] * rounds:
                start = time.perf_counter()
                rows = run(query)
                times[name][number].append(time.perf_counter() - start)
                for row, wanted in zip(rows, expected, strict=True):
                    assert all(map(same, row, wanted)), f"query {number + 1} in {name}: {row}, not {wanted}"

    print("\n| TPC-H | All 22 | Each, in ms |\n| --- | --- | --- |")
    for name, each in times.items():
        medians = [statistics.median(seconds) for seconds in each]
        print(f"| {name} | {sum(medians):.2f} s | {' '.join(f'{median * 1000:.0f}' for median in medians)} |")
    ours_each, theirs = (map(statistics.median, times[name]) for name in ("Quayside", "DuckDB"))
    return {f"TPC-H query {n}": peer / own for n, (own, peer) in enumerate(zip(ours_each, theirs, strict=True), 1)}
