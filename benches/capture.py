"""Follows PostgreSQL and MySQL: the first copy beside the source's own, a backlog of changes, and the lag when idle."""

import argparse
import shlex
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import data
from harness import CACHE, LINEITEM, Server, quayside, timed

SERVICES = Path(__file__).parent.parent / "scripts" / "services"
DATABASE = "capture_bench"
ROWS_IN_TRANSACTION = 100


class Source:
    """A new database on a server of scripts/services. It uses that server's own command-line client."""

    def __init__(self, kind: str) -> None:
        exports = subprocess.run([SERVICES, "up", kind], check=True, stdout=subprocess.PIPE, text=True).stdout
        found = dict(word.split("=", 1) for word in shlex.split(exports) if "=" in word)
        port, user, password = (found[f"QS_{kind.upper()}_{name}"] for name in ("PORT", "USER", "PASSWORD"))
        self.kind, self.is_postgres = kind, kind == "postgres"
        self.uri = f"postgresql://{user}:{password}@127.0.0.1:{port}/"
        self.login = ["--no-defaults", "-h127.0.0.1", f"-P{port}", f"-u{user}", f"-p{password}", "--ssl-mode=DISABLED"]
        url = f"jdbc:{'postgresql' if self.is_postgres else kind}://127.0.0.1:{port}/{DATABASE}"
        self.options = f"'jdbc_url' = '{url}', 'user' = '{user}', 'password' = '{password}', 'database' = '{DATABASE}'"
        self.run(f"DROP DATABASE IF EXISTS {DATABASE}; CREATE DATABASE {DATABASE};", kind)

    def client(self, database: str) -> list[str]:
        if self.is_postgres:
            return ["psql", "-XAtqvON_ERROR_STOP=1", "-F\t", self.uri + database]
        return ["mysql", *self.login, "-Nn", "--local-infile", database]

    def run(self, script: str, database: str = DATABASE) -> str:
        return subprocess.run(self.client(database), input=script, text=True, capture_output=True, check=True).stdout

    def fill(self, path: Path) -> None:
        columns = ", ".join(f"{name} {kind}" for name, kind in LINEITEM.items())
        self.run(f"CREATE TABLE t ({columns}, PRIMARY KEY (l_orderkey, l_linenumber));")
        if self.is_postgres:
            self.run(f"\\copy t FROM '{path}' DELIMITER '|'\nVACUUM ANALYZE t; CHECKPOINT;")
        else:
            load = f"LOAD DATA LOCAL INFILE '{path}' INTO TABLE t FIELDS TERMINATED BY '|'"
            self.run(f"SET GLOBAL local_infile = ON; SET sql_log_bin = 0; {load}; ANALYZE TABLE t;")

    def dump(self) -> None:
        copy = [*self.client(DATABASE), "-cCOPY t TO STDOUT"]
        mysqldump = ["mysqldump", *self.login, "--single-transaction", "--set-gtid-purged=OFF", DATABASE, "t"]
        with tempfile.TemporaryFile(dir=CACHE) as file:
            subprocess.run(copy if self.is_postgres else mysqldump, stdout=file, stderr=subprocess.DEVNULL, check=True)


def wait_for(server: Server, query: str, value: object) -> None:
    while server.sql(query) != [(value,)]:
        if paused := server.sql("SELECT ErrorMsg FROM jobs('type' = 'insert') WHERE Status = 'PAUSED'"):
            raise RuntimeError(paused)
        time.sleep(0.02)


def check(server: Server, source: Source) -> None:
    totals = "SELECT count(*), sum(l_partkey), sum(l_extendedprice), sum(length(l_comment)) FROM t"
    assert [str(value) for value in server.sql(totals)[0]] == source.run(totals).split()


def copy(server: Server, source: Source) -> None:
    server.sql(f"CREATE JOB j ON STREAMING FROM {source.kind} ({source.options}) TO DATABASE bench")
    wait_for(server, "SELECT tick FROM clock WHERE id = 1", 0)


def backlog(server: Server, source: Source, changes: int) -> float:
    """Changes a second."""
    server.sql("PAUSE JOB WHERE jobName = 'j'")
    # An order has four lines on average, and a quarter of the keys are orders.
    starts = range(0, changes, ROWS_IN_TRANSACTION)
    update = "UPDATE t SET l_partkey = l_partkey + 1 WHERE l_orderkey >= {} AND l_orderkey < {};"
    source.run("\n".join(update.format(start, start + ROWS_IN_TRANSACTION) for start in starts))
    source.run("UPDATE clock SET tick = 1;")
    changed = int(source.run(f"SELECT count(*) FROM t WHERE l_orderkey < {starts[-1] + ROWS_IN_TRANSACTION};"))
    started = time.perf_counter()
    server.sql("RESUME JOB WHERE jobName = 'j'")
    wait_for(server, "SELECT tick FROM clock WHERE id = 1", 1)
    return changed / (time.perf_counter() - started)


def lags(server: Server, source: Source) -> list[float]:
    """From the start of a client that changes one row, until the change is visible."""
    found = []
    for tick in range(2, 22):
        time.sleep(0.37)
        started = time.perf_counter()
        source.run(f"UPDATE clock SET tick = {tick};")
        wait_for(server, "SELECT tick FROM clock WHERE id = 1", tick)
        found.append(time.perf_counter() - started)
    return found


def measure(kind: str, scale: float, rounds: int) -> None:
    source = Source(kind)
    source.fill(data.lineitem(scale))
    source.run("CREATE TABLE clock (id INT PRIMARY KEY, tick INT); INSERT INTO clock VALUES (1, 0);")
    dumps, copies, rates, delays = [], [], [], []
    for _ in range(rounds):
        source.run("UPDATE clock SET tick = 0;")
        dumps.append(timed(source.dump))
        with quayside() as server:
            started = time.perf_counter()
            copy(server, source)
            copies.append(time.perf_counter() - started)
            check(server, source)
            rates.append(backlog(server, source, int(2e6 * scale)))
            check(server, source)
            delays += lags(server, source)
            server.sql("DROP JOB WHERE jobName = 'j'")
    source.run(f"DROP DATABASE {DATABASE};", kind)
    ours, theirs, rate, lag = map(statistics.median, (copies, dumps, rates, delays))
    cells = f"{ours:.2f} s | {theirs:.2f} s | {ours / theirs:.2f} | {rate:,.0f} | {lag:.2f} s, {max(delays):.2f} s"
    print(f"| {kind} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=0.2)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("sources", nargs="*", default=["postgres", "mysql"])
    options = parser.parse_args()
    print("| Source | First copy | Its own dump | Ratio | Changes a second | Idle lag: median, worst |")
    print("| --- | --- | --- | --- | --- | --- |")
    for kind in options.sources:
        measure(kind, options.scale, options.runs)


if __name__ == "__main__":
    main()
