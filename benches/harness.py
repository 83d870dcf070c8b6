"""What the benchmarks share: a server of their own, timing, and TPC-H's lineitem."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pymysql

CACHE = Path(os.environ["QUAYSIDE_BENCH_DIR"])
BINARY = os.environ["QUAYSIDE_BINARY"]

LINEITEM = {
    "l_orderkey": "BIGINT",
    "l_partkey": "BIGINT",
    "l_suppkey": "BIGINT",
    "l_linenumber": "INT",
    "l_quantity": "DECIMAL(15,2)",
    "l_extendedprice": "DECIMAL(15,2)",
    "l_discount": "DECIMAL(15,2)",
    "l_tax": "DECIMAL(15,2)",
    "l_returnflag": "VARCHAR(1)",
    "l_linestatus": "VARCHAR(1)",
    "l_shipdate": "DATE",
    "l_commitdate": "DATE",
    "l_receiptdate": "DATE",
    "l_shipinstruct": "VARCHAR(25)",
    "l_shipmode": "VARCHAR(10)",
    "l_comment": "VARCHAR(44)",
}
CREATE_LINEITEM = (
    f"CREATE TABLE t ({', '.join(f'{column} {kind}' for column, kind in LINEITEM.items())}) "
    "DUPLICATE KEY(l_orderkey) DISTRIBUTED BY HASH(l_orderkey) BUCKETS 8"
)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def megabytes_of(pid: int, measure: str = "VmHWM") -> float:
    """Resident memory: by default its peak."""
    found = re.search(rf"{measure}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert found, "the kernel reports no such figure"
    return int(found[1]) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def megabytes_in(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


class Server:
    """With default settings, but for `flags`."""

    def __init__(self, folder: Path, *flags: str, binary: str = BINARY) -> None:
        self.folder, self.flags, self.binary = folder, flags, binary
        self.start()

    def start(self) -> float:
        """Returns the seconds until it was ready, or stood by."""
        ports = ["--pg-port", "0", "--mysql-port", "0", "--http-port", "0"]
        command = [self.binary, "serve", "--data-dir", str(self.folder), *ports, *self.flags]
        started = time.perf_counter()
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self.pid = self.process.pid
        if "--standby" in self.flags:
            self.http_port = int(self.await_line(r"standing by on .* http (\d+)")[1])
            return time.perf_counter() - started
        return self.connect() - started

    def await_line(self, pattern: str) -> re.Match[str]:
        assert self.process.stderr
        earlier = []
        for line in self.process.stderr:
            if found := re.search(pattern, line):
                return found
            earlier.append(line)
        raise RuntimeError(f"the server ended: {earlier}")

    def connect(self) -> float:
        """Waits until it is ready, and returns when that was."""
        ready = self.await_line(r"postgres (\d+), mysql (\d+), http (\d+)(?:, flight (\d+))?")
        moment = time.perf_counter()
        self.postgres_port, self.mysql_port, self.http_port, self.flight_port = map(int, ready.groups("0"))
        self.connection = pymysql.connect(host="127.0.0.1", port=self.mysql_port, user="root", autocommit=True)
        self.sql("CREATE DATABASE IF NOT EXISTS bench")
        self.sql("USE bench")
        return moment

    def stop(self) -> None:
        self.process.kill()
        self.process.communicate()

    def restart(self) -> float:
        self.stop()
        return self.start()

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        with self.connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def run_job(self, statement: str, label: str, pause: float = 0.05) -> None:
        self.sql(statement)
        while (job := self.sql(f"SHOW LOAD WHERE LABEL = '{label}'")[0])[2] in ("PENDING", "LOADING"):
            time.sleep(pause)
        assert job[2] == "FINISHED", job

    def load(self, table: str, path: Path, **headers: str) -> None:
        client = http.client.HTTPConnection("127.0.0.1", self.http_port)
        with contextlib.closing(client), path.open("rb") as body:
            headers |= {"Authorization": "Basic cm9vdDo=", "Content-Length": str(path.stat().st_size)}
            client.request("PUT", f"/api/bench/{table}/_stream_load", headers=headers)
            client.sock.sendfile(body)
            reply = json.load(client.getresponse())
        assert reply["Status"] == "Success", reply


@contextlib.contextmanager
def quayside(*flags: str, binary: str = BINARY) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        server = Server(Path(folder), *flags, binary=binary)
        try:
            yield server
        finally:
            server.stop()
