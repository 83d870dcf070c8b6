"""What the benchmarks share: a server of their own, timing, and TPC-H's lineitem."""

import contextlib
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


def lineitem(scale: float) -> Path:
    """lineitem with | between fields and no header, generated on first use."""
    path = CACHE / f"lineitem-{scale:g}.csv"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            generate = ["tpchgen-cli", "-s", f"{scale:g}", "--tables", "lineitem", "--output-dir", folder]
            subprocess.run(generate, check=True, capture_output=True)
            clean = Path(folder, "clean")
            with Path(folder, "lineitem.tbl").open("rb") as lines, clean.open("wb") as out:
                out.writelines(line.removesuffix(b"|\n") + b"\n" for line in lines)
            clean.rename(path)
    return path


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_megabytes(pid: int) -> float:
    found = re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert found, "the kernel reports no peak memory"
    return int(found[1]) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def megabytes_in(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


class Server:
    def __init__(self, pid: int, folder: Path, postgres_port: int, mysql_port: int, http_port: int) -> None:
        self.pid, self.folder, self.postgres_port, self.http_port = pid, folder, postgres_port, http_port
        self.connection = pymysql.connect(host="127.0.0.1", port=mysql_port, user="root", autocommit=True)
        self.sql("CREATE DATABASE bench")
        self.sql("USE bench")

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        with self.connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def run_job(self, statement: str, label: str) -> None:
        self.sql(statement)
        while (job := self.sql(f"SHOW LOAD WHERE LABEL = '{label}'")[0])[2] in ("PENDING", "LOADING"):
            time.sleep(0.05)
        assert job[2] == "FINISHED", job

    def load(self, table: str, path: Path, **headers: str) -> None:
        url = f"http://127.0.0.1:{self.http_port}/api/bench/{table}/_stream_load"
        options = [part for name, value in headers.items() for part in ("-H", f"{name}: {value}")]
        command = ["curl", "-sS", "--noproxy", "*", "-u", "root:", *options, "-T", str(path), url]
        reply = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        assert reply["Status"] == "Success", reply


@contextlib.contextmanager
def quayside() -> Iterator[Server]:
    """A server with default settings, on an empty data directory."""
    ports = ["--pg-port", "0", "--mysql-port", "0", "--http-port", "0"]
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        command = [os.environ["QUAYSIDE_BINARY"], "serve", "--data-dir", folder, *ports]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert process.stderr
                line = process.stderr.readline()
                ready = re.search(r"postgres (\d+), mysql (\d+), http (\d+)", line)
                assert ready, line
                yield Server(process.pid, Path(folder), *map(int, ready.groups()))
            finally:
                process.kill()
