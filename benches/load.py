"""Times a durable, sorted load of TPC-H lineitem in Quayside, DuckDB and ClickHouse."""

import argparse
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from harness import CACHE, LINEITEM, lineitem, megabytes_in, peak_megabytes, quayside, timed

KEY = ["l_shipdate", "l_orderkey"]
SUMS = ["l_orderkey", "l_quantity", "l_extendedprice", "year(l_shipdate)", "length(l_comment)"]
CHECK = f"SELECT count(*), {', '.join(f'sum({value})' for value in SUMS)} FROM lineitem"


class Run(NamedTuple):
    seconds: float
    memory: float
    disk: float
    totals: tuple[Decimal, ...]


def in_quayside(source: Path) -> Run:
    names = KEY + [name for name in LINEITEM if name not in KEY]
    columns = ", ".join(f"{name} {LINEITEM[name]} NOT NULL" for name in names)
    with quayside() as server:
        server.sql(
            f"CREATE TABLE lineitem ({columns}) DUPLICATE KEY({', '.join(KEY)}) "
            "DISTRIBUTED BY HASH(l_orderkey) BUCKETS 8"
        )
        seconds = timed(lambda: server.load("lineitem", source, column_separator="|", columns=",".join(LINEITEM)))
        memory, disk = peak_megabytes(server.pid), megabytes_in(server.folder)
        return Run(seconds, memory, disk, tuple(map(Decimal, server.sql(CHECK)[0])))


def in_duckdb(source: Path) -> Run:
    import duckdb

    with tempfile.TemporaryDirectory(dir=CACHE) as folder, duckdb.connect(f"{folder}/bench.db") as database:
        database.execute(f"CREATE TABLE lineitem ({', '.join(f'{n} {t} NOT NULL' for n, t in LINEITEM.items())})")
        rows = f"read_csv(?, delim = '|', header = false, quote = '', auto_detect = false, columns = {LINEITEM})"
        insert = f"INSERT INTO lineitem SELECT * FROM {rows} ORDER BY {', '.join(KEY)}"
        seconds = timed(lambda: database.execute(insert, [str(source)]).execute("CHECKPOINT"))
        memory, disk = peak_megabytes(os.getpid()), megabytes_in(Path(folder))
        return Run(seconds, memory, disk, tuple(map(Decimal, database.execute(CHECK).fetchall()[0])))


def in_clickhouse(source: Path) -> Run:
    from chdb.session import Session

    columns = ", ".join(f"{name} {'String' if 'CHAR' in kind else kind}" for name, kind in LINEITEM.items())
    with tempfile.TemporaryDirectory(dir=CACHE) as folder, Session(folder) as session:
        session.query("CREATE DATABASE bench")
        session.query("USE bench")
        session.query(
            f"CREATE TABLE lineitem ({columns}) ENGINE = MergeTree ORDER BY ({', '.join(KEY)}) "
            "SETTINGS fsync_after_insert = 1, fsync_part_directory = 1"
        )
        insert = (
            f"INSERT INTO lineitem SELECT * FROM file('{source}', CSV, '{columns}') SETTINGS "
            f"format_csv_delimiter = '|', input_format_csv_trim_whitespaces = 0, max_insert_threads = {os.cpu_count()}"
        )
        seconds = timed(lambda: session.query(insert))
        memory, disk = peak_megabytes(os.getpid()), megabytes_in(Path(folder))
        return Run(seconds, memory, disk, tuple(map(Decimal, str(session.query(CHECK, "CSV")).strip().split(","))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    source = lineitem(options.scale)
    systems: dict[str, Callable[[Path], Run]] = {
        "Quayside": in_quayside,
        "ClickHouse": in_clickhouse,
        "DuckDB": in_duckdb,
    }
    runs: dict[str, list[Run]] = {name: [] for name in systems}
    for _ in range(options.runs):
        for name, load in systems.items():
            os.sync()
            # A new process each time, so that its peak memory is this load's.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                runs[name].append(process.submit(load, source).result())
    totals = {run.totals for each in runs.values() for run in each}
    assert len(totals) == 1, f"the systems disagree: {totals}"

    print(
        f"{totals.pop()[0]:,} rows, {source.stat().st_size / 1e6:.0f} MB, {os.cpu_count()} cores; counts and sums agree"
    )
    print("\n| System | Median | Range | Peak memory | On disk |\n| --- | --- | --- | --- | --- |")
    for name, each in runs.items():
        times = [run.seconds for run in each]
        print(
            f"| {name} | {statistics.median(times):.2f} s | {min(times):.2f} to {max(times):.2f} s "
            f"| {max(run.memory for run in each):.0f} MB | {each[-1].disk:.0f} MB |"
        )


if __name__ == "__main__":
    main()
