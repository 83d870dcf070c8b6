"""A cluster on S3: the time to take over, the price of small commits, and the coordinator's share of the CPU."""

import argparse
import contextlib
import itertools
import json
import signal
import sqlite3
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cluster import cluster
from data import lineitem
from harness import BINARY, CREATE_LINEITEM, Server, cpu_seconds, quayside, timed
from minio import Minio
from small import BODY, BODY_ROWS, CLIENTS, Client, drive, inserts, loads_a_second, stream_loads

BACKENDS = 2


def is_loaded(server: Server, label: str) -> bool:
    """Whether a Stream Load of one row was acknowledged. A standby refuses it."""
    url = f"http://127.0.0.1:{server.http_port}/api/bench/t/_stream_load"
    request = urllib.request.Request(url, b"1\n", {"Authorization": "Basic cm9vdDo=", "label": label}, method="PUT")
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return bool(json.load(reply)["Status"] == "Success")
    except OSError:
        return False


def takeovers(minio: Minio, rounds: int) -> None:
    print("| From the signal to the first acknowledged load | Median | Longest |\n| --- | --- | --- |")
    with cluster(minio, BACKENDS) as (leader, _), quayside(*leader.flags, "--standby") as standby:
        leader.flags, labels = standby.flags, (f"load{number}" for number in itertools.count())
        leader.sql("CREATE TABLE t (id INT)")
        for name, ending in {"`kill -9`": signal.SIGKILL, "A clean stop": signal.SIGTERM}.items():
            times = []
            for _ in range(rounds):
                # The standby catches up. Then a commit just before the signal makes the silence last longest.
                time.sleep(1)
                assert is_loaded(leader, next(labels))
                label, start = next(labels), time.perf_counter()
                leader.process.send_signal(ending)
                while not is_loaded(standby, label):
                    assert time.perf_counter() - start < 120, "the standby did not take over"
                    time.sleep(0.02)
                times.append(time.perf_counter() - start)
                standby.connect()
                leader.process.wait()
                leader.restart()
                leader, standby = standby, leader
            print(f"| {name} | {statistics.median(times):.2f} s | {max(times):.2f} s |")
        assert leader.sql("SELECT count(*) FROM t") == [(4 * rounds,)]


def catalog_commits(server: Server) -> int:
    """Loads that commit at the same moment share one of these, and so one put."""
    with contextlib.closing(sqlite3.connect(f"file:{server.folder}/catalog.db?mode=ro", uri=True)) as catalog:
        return int(catalog.execute("SELECT commits FROM store").fetchone()[0])


def small_loads(minio: Minio, binary: str, seconds: float) -> dict[str, str]:
    ungrouped: Client = partial(stream_loads, mode="off_mode")
    grouped: Client = stream_loads
    figures = {}
    with contextlib.ExitStack() as stack:
        server, _ = stack.enter_context(cluster(minio, BACKENDS, binary=binary))
        if binary == BINARY:
            stack.enter_context(quayside(*server.flags, "--standby"))

        for name, client in {"Stream Load": ungrouped, "Group Commit in `async_mode`": grouped}.items():
            starts = drive(server, client, BODY_ROWS, 1, seconds)[:-1]
            centiles = statistics.quantiles(((b - a) * 1000 for a, b in itertools.pairwise(starts)), n=100)
            figures[f"One client, {name}: median; 99th centile"] = f"{centiles[49]:.1f} ms; {centiles[98]:.1f} ms"

        for name, client, rows in [
            ("Stream Loads", ungrouped, BODY_ROWS),
            ("Stream Loads by Group Commit", grouped, BODY_ROWS),
            ("single-row INSERTs by Group Commit", inserts, 1),
        ]:
            cpu, commits = cpu_seconds(server.pid), catalog_commits(server)
            times = drive(server, client, rows, CLIENTS, seconds)
            cpu, commits = cpu_seconds(server.pid) - cpu, catalog_commits(server) - commits
            rate, name = loads_a_second(times), f"{CLIENTS} clients, {name}"
            figures[f"{name}: loads a second; rows"] = f"{rate:,.0f}; {rate * rows:,.0f}"
            figures[f"{name}: catalog commits a second"] = f"{commits / (times[-1] - times[0]):,.0f}"
            figures[f"{name}: coordinator's CPU for each"] = f"{cpu * 1000 / (len(times) - 1):.2f} ms"
        server.sql("DROP TABLE t FORCE")
    return figures


def send(server: Server, source: Path, copies: int, redirects: int) -> None:
    """Only a request with Expect: 100-continue is redirected."""
    headers = ["-H", "column_separator:|", "-H", "Expect:100-continue" if redirects else "Expect:"]
    command = ["curl", "-sS", "--noproxy", "*", "--location-trusted", "-u", "root:", "-T", str(source), *headers]
    report = ["-w", "%{stderr}%{num_redirects}"]
    url = f"http://127.0.0.1:{server.http_port}/api/bench/t/_stream_load"
    for _ in range(copies):
        done = subprocess.run([*command, *report, url], check=True, capture_output=True, text=True)
        assert done.stderr == str(redirects) and json.loads(done.stdout)["Status"] == "Success", done


def large_loads(minio: Minio, name: str, binary: str, source: Path, copies: int) -> None:
    routes = {"Stream Load, relayed": 0, "Stream Load, redirected": 1} if binary == BINARY else {"Stream Load": 0}
    flags = ["--disable-auto-compaction=true", *(["--stream-load-redirect=true"] if binary == BINARY else [])]
    with cluster(minio, BACKENDS, *flags, binary=binary) as (server, backends):

        def measure(work: str, sources: int, run: Callable[[], object]) -> None:
            def counters() -> list[float]:
                return [cpu_seconds(server.pid), sum(map(cpu_seconds, backends)), cpu_seconds(minio.pid)]

            gigabytes, before, seconds = source.stat().st_size * sources / 1e9, counters(), timed(run)
            # Files are deleted in the background.
            time.sleep(1)
            own, working, serving = ((end - start) / gigabytes for start, end in zip(before, counters(), strict=True))
            share = f"1/{working / own:.0f}" if working > own > 0 else ""
            costs = f"{own:.3f} s | {working:.2f} s | {share} | {serving:.2f} s"
            print(f"| {work}, {name} | {gigabytes:.2f} GB | {seconds:.1f} s | {costs} |")

        server.sql(CREATE_LINEITEM)
        for work, redirects in routes.items():
            measure(work, copies, partial(send, server, source, copies, redirects))
        totals = "SELECT count(l_comment), sum(l_quantity) FROM t"
        loaded = server.sql(totals)
        measure("Compaction", copies * len(routes), partial(server.sql, "ADMIN COMPACT TABLE t"))
        assert server.sql(totals) == loaded
        server.sql("DROP TABLE t FORCE")
        time.sleep(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", help="a binary to compare with, which keeps its catalog on its own disk")
    parser.add_argument("--rounds", type=int, default=3, help="takeovers of each kind")
    parser.add_argument("--seconds", type=float, default=8, help="how long each stream of small loads lasts")
    parser.add_argument("--scale", type=float, default=1, help="of the lineitem that is loaded")
    parser.add_argument("--copies", type=int, default=3, help="how many times it is loaded by each route")
    arguments, minio = parser.parse_args(), Minio()
    binaries = ({"before": arguments.before} if arguments.before else {}) | {"now": BINARY}
    source = lineitem(arguments.scale)

    takeovers(minio, arguments.rounds)

    columns = [small_loads(minio, binary, arguments.seconds) for binary in binaries.values()]
    print(f"\n| Small loads, of {len(BODY):,} bytes | {' | '.join(map(str.title, binaries))} |")
    print("| --- " * (len(columns) + 1) + "|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")

    print("\nCPU is for each GB of CSV.\n")
    print("| Work | CSV | Time | Coordinator's CPU | Backends' CPU | Ratio | MinIO's CPU |\n" + "| --- " * 7 + "|")
    for name, binary in binaries.items():
        large_loads(minio, name, binary, source, arguments.copies)


if __name__ == "__main__":
    main()
