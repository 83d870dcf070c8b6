"""Loads, upserts and queries in Quayside, ClickHouse and DuckDB, taking turns, with the results compared."""

import argparse
import multiprocessing
import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import systems
from harness import cpu_seconds, megabytes_of, quayside, timed
from works import LINES, Work, works

T = TypeVar("T")
# Tuning began with these, so they stay out of the mean.
HEADLINES = ("lineitem: CSV", "lineitem: JSON lines", "lineitem: Parquet")


@dataclass
class Run:
    seconds: float
    memory: float
    totals: tuple[Decimal, ...]
    # CPU seconds and megabytes on disk, before and after compaction.
    costs: list[tuple[float, float]]


def measure(name: str, work: Work, compacts: bool) -> Run:
    with systems.start(name) as system:
        if work.source.method != "create":
            system.create(work.table)
        if work.base:
            filled = replace(work.table, name="base") if work.source.method == "table" else work.table
            if filled != work.table:
                system.create(filled)
            system.load(filled, work.base)
            system.compact(filled)
        os.sync()
        # So that every system finds its input in the page cache.
        subprocess.run(["cat", work.source.path], stdout=subprocess.DEVNULL, check=True)

        def cpu() -> float:
            """With the client's, where there is one."""
            return sum(map(cpu_seconds, {system.pid, os.getpid()})) + sum(os.times()[2:4])

        def once() -> None:
            system.load(work.table, work.source)
            if work.base and work.source.method != "table":
                system.totals(work.table, "count(*), sum(l_quantity), sum(l_extendedprice)")

        idle = cpu()
        seconds = statistics.median(timed(once) for _ in range(work.repeats))
        memory, costs = megabytes_of(system.pid), [(cpu() - idle, system.megabytes())]
        if compacts:
            system.compact(work.table)
            costs.append((cpu() - idle, system.megabytes()))
        return Run(seconds, memory, system.totals(work.table, work.table.totals()), costs)


def apart(function: Callable[..., T], *arguments: Any) -> T:
    """In a new process, so that its peak memory is this work's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def show(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.1f} ms"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def median_time(runs: list[Run]) -> float:
    return statistics.median(run.seconds for run in runs)


def lead(runs: dict[str, list[Run]]) -> float:
    ours, *peers = map(median_time, runs.values())
    return min(peers, default=ours) / ours


def compare(work: Work, rounds: int, names: list[str]) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {name: [] for name in systems.able_to(work.source) if name in names}
    for _ in range(rounds):
        for name, each in runs.items():
            each.append(apart(measure, name, work, True))
    totals = {run.totals for each in runs.values() for run in each}
    assert len(totals) == 1, f"the systems disagree about {work.title}: {totals}"
    size = f"{work.source.path.stat().st_size / 1e6:,.1f} MB"
    times = [show(median_time(runs[name])) if name in runs else "" for name in systems.NAMES]
    cpu = {name: statistics.median(run.costs[1][0] for run in each) for name, each in runs.items()}
    ours = cpu.pop("Quayside")
    leads = f"{lead(runs):.2f}", f"{min(cpu.values(), default=ours) / ours:.2f}"
    print_row(work.title, size, *times, *leads)
    return runs


def print_costs(runs: dict[str, list[Run]]) -> None:
    print("\n| CSV | Peak memory | CPU | CPU with compaction | On disk | After compaction |\n" + "| --- " * 6 + "|")
    for name, each in runs.items():
        cpu, disk = ([statistics.median(run.costs[at][of] for run in each) for at in (0, 1)] for of in (0, 1))
        memory = max(run.memory for run in each)
        print(f"| {name} | {memory:,.0f} MB | {cpu[0]:.1f} s | {cpu[1]:.1f} s | {disk[0]:.0f} MB | {disk[1]:.0f} MB |")


def print_growth(work: Work, once: list[Run]) -> None:
    import data

    large = replace(work, source=replace(work.source, path=data.repeated(work.source.path, 10)))
    run = apart(measure, "Quayside", large, False)
    large.source.path.unlink()
    assert run.totals == tuple(10 * total for total in once[0].totals)
    ratio = run.seconds / median_time(once)
    print(f"\nTen times the CSV: {run.seconds:.1f} s, {ratio:.1f} times as long, in {run.memory:.0f} MB.")


def print_start(rounds: int) -> None:
    with quayside() as server:
        for number in range(1000):
            server.sql(
                f"CREATE TABLE t{number} ({systems.definitions(LINES)}) DISTRIBUTED BY HASH(l_orderkey) BUCKETS 8"
            )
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
    import routine

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="", help="a pattern for the titles to run, or growth, routine, start or tpch")
    parser.add_argument("--alone", action="store_true", help="without the peers")
    parser.add_argument("--chart", type=Path, help="where to draw the leads as SVG")
    options = parser.parse_args()
    pattern = options.only.replace("growth", HEADLINES[0])
    chosen = [work for work in works(options.scale) if re.search(pattern, work.title)]

    headings = ["Work", "Input", *systems.NAMES, "Lead over the faster", "In CPU with compaction"]
    print_row(*headings)
    print_row(*["---"] * len(headings))
    names = systems.NAMES[:1] if options.alone else systems.NAMES
    results = {work.title: compare(work, options.runs, names) for work in chosen}
    leads = {title: lead(runs) for title, runs in results.items()}
    if others := [value for title, value in leads.items() if title not in HEADLINES]:
        print(
            f"\nApart from lineitem's CSV, JSON and Parquet, the mean lead is {statistics.geometric_mean(others):.2f}."
        )
    if HEADLINES[0] in results:
        print_costs(results[HEADLINES[0]])
    extras: dict[str, Callable[[], None]] = {
        "growth": lambda: print_growth(chosen[0], results[HEADLINES[0]]["Quayside"]),
        "routine": routine.main,
        "start": partial(print_start, options.runs),
        "tpch": lambda: leads.update(queries.compare(options.scale, options.runs)),
    }
    for name, extra in extras.items():
        if options.only in ("", name):
            extra()
    if options.chart:
        options.chart.write_text(chart.bars(leads))


if __name__ == "__main__":
    main()
