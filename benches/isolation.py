"""The latency of small loads on an idle server, and while heavy queries fill every core."""

import contextlib
import http.client
import json
import os
import statistics
import threading
import time
from collections.abc import Callable
from functools import partial

import pymysql
from harness import Server, cpu_seconds, quayside, timed

LOADS, PAUSE, ROUNDS = 400, 0.005, 3
BODY = "".join(f"{n}\tregion_{n % 20}\t{n * 104729:064x}\n" for n in range(100)).encode()
HEAVY = {
    "Joins that never end": [
        "SELECT count(*) FROM big a JOIN big b ON a.id < b.id AND a.id > b.id + b.g",
        "SELECT count(*) FROM big a JOIN big b ON a.g = b.g AND a.id + b.id < 0",
        "SELECT levenshtein(repeat('a', 500000), repeat('b', 500000))",
    ],
    "Groupings, sorts and windows": [
        "SELECT note, count(*) AS n FROM big GROUP BY note ORDER BY n DESC LIMIT 10",
        "SELECT max(r) FROM (SELECT rank() OVER (ORDER BY note) AS r FROM big) a",
        "SELECT count(*) FROM big a JOIN big b ON a.note = b.note",
    ],
}
CLIENTS = 6


def stream_load(client: http.client.HTTPConnection) -> None:
    client.request("PUT", "/api/bench/small/_stream_load", BODY, {"Authorization": "Basic cm9vdDo="})
    reply = json.load(client.getresponse())
    assert reply["Status"] == "Success", reply


def latencies(load: Callable[[], object]) -> list[float]:
    times = []
    for _ in range(LOADS):
        time.sleep(PAUSE)
        times.append(timed(load) * 1000)
    return times


def repeat(connection: "pymysql.Connection[pymysql.cursors.Cursor]", query: str, errors: list[int]) -> None:
    try:
        while True:
            connection.cursor().execute(query)
    except pymysql.OperationalError as error:
        errors.append(error.args[0])


def beside(server: Server, queries: list[str], load: Callable[[], object]) -> tuple[list[float], float]:
    """The loads' latencies, and how many cores the server used meanwhile."""
    connect = partial(pymysql.connect, host="127.0.0.1", port=server.connection.port, user="root", database="bench")
    connections, errors = [connect() for _ in range(CLIENTS)], list[int]()
    ids = [connection.thread_id() for connection in connections]
    threads = [
        threading.Thread(target=repeat, args=(connection, queries[number % len(queries)], errors))
        for number, connection in enumerate(connections)
    ]
    for thread in threads:
        thread.start()
    time.sleep(1)
    start, used = time.perf_counter(), cpu_seconds(server.pid)
    times = latencies(load)
    cores = (cpu_seconds(server.pid) - used) / (time.perf_counter() - start)
    assert not errors, errors
    for number, thread in zip(ids, threads, strict=True):
        server.sql(f"KILL {number}")
        thread.join()
    time.sleep(1)
    return times, cores


def main() -> None:
    print("| Load | Beside | Cores used | Median | 99th percentile | Times the idle one |\n" + "| --- " * 6 + "|")
    with quayside() as server, contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.http_port)) as client:
        server.sql("CREATE TABLE small (id BIGINT, region VARCHAR(16), note VARCHAR(64)) DUPLICATE KEY(id)")
        server.sql("CREATE TABLE big (id BIGINT, g INT, note STRING) DUPLICATE KEY(id)")
        server.sql("INSERT INTO big SELECT number, number % 2, md5(number) FROM numbers('number' = '3000000')")
        os.sync()
        loads: dict[str, Callable[[], object]] = {
            "Stream Load of 100 rows": partial(stream_load, client),
            "INSERT of one row": partial(server.sql, "INSERT INTO small VALUES (1, 'region_3', 'a note')"),
        }
        for name, load in loads.items():
            times: dict[str, list[float]] = {work: [] for work in ["Nothing", *HEAVY]}
            cores = dict.fromkeys(HEAVY, 0.0)
            for _ in range(ROUNDS):
                times["Nothing"] += latencies(load)
                for work, queries in HEAVY.items():
                    more, used = beside(server, queries, load)
                    times[work] += more
                    cores[work] += used / ROUNDS
            worst = {work: statistics.quantiles(some, n=100)[-1] for work, some in times.items()}
            for work, some in times.items():
                used_cores = f"{cores[work]:.2f}" if work in cores else ""
                print(
                    f"| {name} | {work} | {used_cores} | {statistics.median(some):.1f} ms | {worst[work]:.1f} ms "
                    f"| {worst[work] / worst['Nothing']:.1f} |"
                )


if __name__ == "__main__":
    main()
