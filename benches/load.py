"""Loads, upserts and queries in Quayside, ClickHouse and DuckDB, taking turns, with the results compared."""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import systems
from harness import LINEITEM, cpu_seconds, megabytes_of, quayside, timed
from minio import Minio
from systems import Source, Table

T = TypeVar("T")
LINES = Table(LINEITEM, ["l_shipdate", "l_orderkey"], "l_orderkey")


@dataclass(frozen=True)
class Work:
    title: str
    table: Table
    source: Source
    # Loaded before the clock starts, which then also covers the first query.
    base: Source | None = None
    repeats: int = 1
    compacts: bool = False


@dataclass
class Run:
    seconds: float
    memory: float
    totals: tuple[Decimal, ...]
    # CPU seconds and megabytes on disk, before and after compaction.
    costs: list[tuple[float, float]]


def totals_of(columns: dict[str, str]) -> str:
    def term(name: str, of: str) -> str:
        return f"length({name})" if "CHAR" in of else f"year({name}) + day({name})" if of == "DATE" else name

    return ", ".join(["count(*)", *(f"sum({term(name, of)})" for name, of in columns.items())])


def measure(name: str, work: Work) -> Run:
    with systems.start(name) as system:
        system.create(work.table)
        if work.base:
            system.load(work.table, work.base)
            system.compact(work.table)
        os.sync()
        # So that every system finds its input in the page cache.
        subprocess.run(["cat", work.source.path], stdout=subprocess.DEVNULL, check=True)

        def cpu() -> float:
            """With the client's, where there is one."""
            return sum(map(cpu_seconds, {system.pid, os.getpid()}))

        def once() -> None:
            system.load(work.table, work.source)
            if work.base:
                system.totals(work.table, "count(*), sum(l_quantity), sum(l_extendedprice)")

        idle = cpu()
        seconds = statistics.median(timed(once) for _ in range(work.repeats))
        memory, costs = megabytes_of(system.pid), [(cpu() - idle, system.megabytes())]
        if work.compacts:
            system.compact(work.table)
            costs.append((cpu() - idle, system.megabytes()))
        return Run(seconds, memory, system.totals(work.table, totals_of(work.table.columns)), costs)


def apart(function: Callable[..., T], *arguments: Any) -> T:
    """In a new process, so that its peak memory is this work's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def works(scale: float) -> Iterator[Work]:
    import data

    rows, plain = data.lineitem_rows(scale), Source(data.lineitem(scale), LINEITEM)

    def source(name: str, query: str, *options: str) -> Source:
        return Source(data.export(f"{scale:g}-{name}", query, *options), LINEITEM)

    yield Work("CSV", LINES, plain, compacts=True)
    yield Work("JSON lines", LINES, source("lines.json", f"{rows} LIMIT {2e6 * scale:.0f}", "FORMAT json"))
    parquet = source("lineitem.parquet", rows, "FORMAT parquet")
    yield Work("Parquet", LINES, parquet)
    Minio().upload([parquet.path], "bench")
    yield Work("Parquet from MinIO", LINES, replace(parquet, in_minio=True))
    yield Work("gzip CSV", LINES, replace(plain, path=data.gzipped(plain.path)))
    texts = ", ".join(name for name, of in LINEITEM.items() if "CHAR" in of or of == "DATE")
    yield Work(
        "Quoted CSV", LINES, replace(source("quoted.csv", rows, f"HEADER false, FORCE_QUOTE ({texts})"), quoted=True)
    )
    derived = {"net": "l_extendedprice * (1 - l_discount)", "ship_year": "year(l_shipdate)"}
    table = replace(LINES, columns=LINEITEM | {"net": "DECIMAL(18,4)", "ship_year": "INT"})
    yield Work("Derived columns and a where", table, replace(plain, derived=derived, where="l_quantity > 10"))
    yield Work("100 columns", Table(data.WIDE, ["id"], "id"), Source(data.wide(scale), data.WIDE))
    changed = f"SELECT * REPLACE (l_quantity + 1 AS l_quantity) FROM ({rows})"
    base = source("base.csv", f"{rows} WHERE l_orderkey % 6 IN (0, 1)")
    upserts = source("upserts.csv", f"{changed} WHERE l_orderkey % 6 IN (1, 2) ORDER BY hash(l_orderkey)")
    keyed = replace(LINES, key=["l_orderkey", "l_linenumber"], unique=True)
    yield Work("50% upserts and a query", keyed, upserts, base)
    yield Work("1,000 rows", LINES, source("small.csv", f"{rows} LIMIT 1000"), repeats=101)


def show(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.1f} ms"


def compare(work: Work, rounds: int) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {name: [] for name in systems.NAMES}
    for _ in range(rounds):
        for name, each in runs.items():
            each.append(apart(measure, name, work))
    totals = {run.totals for each in runs.values() for run in each}
    assert len(totals) == 1, f"the systems disagree about {work.title}: {totals}"
    ours, *peers = (statistics.median(run.seconds for run in each) for each in runs.values())
    size = f"{work.source.path.stat().st_size / 1e6:,.1f} MB"
    print("", work.title, size, *map(show, [ours, *peers]), f"{min(peers) / ours:.2f}", "", sep=" | ", flush=True)
    return runs


def print_costs(runs: dict[str, list[Run]]) -> None:
    print("\n| CSV | Peak memory | CPU | CPU with compaction | On disk | After compaction |\n" + "| --- " * 6 + "|")
    for name, each in runs.items():
        cpu, disk = ([statistics.median(run.costs[at][of] for run in each) for at in (0, 1)] for of in (0, 1))
        memory = max(run.memory for run in each)
        print(f"| {name} | {memory:,.0f} MB | {cpu[0]:.1f} s | {cpu[1]:.1f} s | {disk[0]:.0f} MB | {disk[1]:.0f} MB |")


def print_growth(work: Work, once: list[Run]) -> None:
    import data

    large = replace(work, source=replace(work.source, path=data.repeated(work.source.path, 10)), compacts=False)
    run = apart(measure, "Quayside", large)
    large.source.path.unlink()
    assert run.totals == tuple(10 * total for total in once[0].totals)
    ratio = run.seconds / statistics.median(each.seconds for each in once)
    print(f"\nTen times the CSV: {run.seconds:.1f} s, {ratio:.1f} times as long, in {run.memory:.0f} MB.")


def print_start(rounds: int) -> None:
    with quayside() as server:
        for number in range(1000):
            server.sql(f"CREATE TABLE t{number} ({LINES.definitions()}) DISTRIBUTED BY HASH(l_orderkey) BUCKETS 8")
            server.sql(
                f"INSERT INTO t{number} VALUES ('2030-01-01', 1, 2, 3, 4, 5, 6, 0, 0, 'a', 'b', now(), now(), 'c', 'd', 'e')"
            )
        seconds = statistics.median(server.restart() for _ in range(rounds))
        time.sleep(3)
        print(
            f"\nWith 1,000 tables: ready in {show(seconds)}, and {megabytes_of(server.pid, 'VmRSS'):.0f} MB when idle."
        )
        assert server.sql("SELECT count(*) FROM t999") == [(1,)]


def main() -> None:
    import chart
    import queries

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="", help="a word from the titles to run, or tpch, growth or start")
    parser.add_argument("--chart", type=Path, help="where to draw the table as SVG")
    options = parser.parse_args()
    chosen = [work for work in works(options.scale) if options.only.replace("growth", "CSV") in work.title]
    chosen = chosen[:1] if options.only in ("CSV", "growth") else chosen

    print("| Work | Input | " + " | ".join(systems.NAMES) + " | Lead over the faster |\n" + "| --- " * 6 + "|")
    results = {work.title: compare(work, options.runs) for work in chosen}
    if "CSV" in results:
        print_costs(results["CSV"])
    extras: dict[str, Callable[[], None]] = {
        "growth": lambda: print_growth(chosen[0], results["CSV"]["Quayside"]),
        "start": partial(print_start, options.runs),
        "tpch": partial(queries.compare, options.scale, options.runs),
    }
    for name, extra in extras.items():
        if options.only in ("", name):
            extra()
    if options.chart:
        medians = {
            title: {name: statistics.median(run.seconds for run in each) for name, each in runs.items()}
            for title, runs in results.items()
            if title in ("CSV", "JSON lines", "Parquet", "50% upserts and a query")
        }
        options.chart.write_text(chart.bars(medians))


if __name__ == "__main__":
    main()
