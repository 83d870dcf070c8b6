"""LOAD LABEL on one and on two backend processes, each pinned to a core, and what it costs the coordinator."""

import argparse
import contextlib
import os
import re
import secrets
import statistics
import subprocess
from collections.abc import Iterator
from dataclasses import astuple, dataclass

from data import gzipped, lineitem, tpch
from harness import BINARY, CACHE, CREATE_LINEITEM, Server, cpu_seconds, quayside
from minio import Minio

ROWS = 6_001_215
CORES = sorted(os.sched_getaffinity(0))
# The input, how many backends, and how many cores MinIO may use: theirs first.
SETUPS: dict[str, tuple[str, int, int]] = {
    f"{name} | {count}": (name, count, len(CORES)) for name in ("CSV", "gzip", "Parquet") for count in (1, 2)
} | {"CSV | 1, with MinIO on its core": ("CSV", 1, 1)}


@dataclass
class Figures:
    seconds: float
    backend_cpu: float
    minio_cpu: float
    coordinator_cpu: float
    coordinator_bytes: float


@contextlib.contextmanager
def backend(core: int, secret: str, binary: str = BINARY) -> Iterator[tuple[int, str]]:
    """Its process id and its address."""
    command = ["taskset", "-c", str(core), binary, "backend", "--be-port=0", secret]
    with subprocess.Popen([*command, f"--data-dir={CACHE}"], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            yield process.pid, process.stderr.readline().partition("ready on ")[2].strip()
        finally:
            process.terminate()


@contextlib.contextmanager
def confined(pid: int, cores: list[int]) -> Iterator[None]:
    def pin(allowed: list[int]) -> None:
        subprocess.run(["taskset", "-apc", ",".join(map(str, allowed)), str(pid)], check=True, capture_output=True)

    pin(cores)
    try:
        yield
    finally:
        pin(CORES)


def network_bytes(server: Server) -> int:
    """Sent and received on the coordinator's open connections, except those of its SQL clients."""
    sockets = subprocess.run(["ss", "-tinpOH"], check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    own = [line for line in sockets if f"pid={server.pid}," in line and f":{server.connection.port} " not in line]
    return sum(int(count) for line in own for count in re.findall(r"bytes_(?:sent|received):(\d+)", line))


@contextlib.contextmanager
def cluster(minio: Minio, count: int, *flags: str, binary: str = BINARY) -> Iterator[tuple[Server, list[int]]]:
    """A coordinator on a new folder of MinIO, and the process ids of its backends."""
    secret = f"--cluster-secret={secrets.token_hex(16)}"
    storage = [f"--storage-uri={minio.uri}/bench-{secrets.token_hex(8)}", *minio.storage_flags]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(quayside(secret, *storage, *flags, binary=binary))
        backends = [stack.enter_context(backend(core, secret, binary)) for core in CORES[:count]]
        for _, address in backends:
            server.sql(f"ALTER SYSTEM ADD BACKEND '{address}'")
        yield server, [pid for pid, _ in backends]


def measure(minio: Minio, name: str, count: int, minio_cores: int, copies: int) -> Figures:
    with (
        cluster(minio, count, "--disable-auto-compaction=true") as (server, backends),
        confined(minio.pid, CORES[:minio_cores]),
    ):
        server.sql(CREATE_LINEITEM)
        data = f"DATA INFILE ('{minio.uri}/cluster/{name}/{{1..{copies}}}/*') INTO TABLE t"
        data += "" if name == "Parquet" else " COLUMNS TERMINATED BY '|'"

        def counters() -> list[float]:
            working = sum(map(cpu_seconds, backends))
            return [working, cpu_seconds(minio.pid), cpu_seconds(server.pid), network_bytes(server)]

        before = counters()
        # Asking seldom keeps the questions out of the coordinator's CPU.
        server.run_job(f"LOAD LABEL job ({data}) WITH S3 ({minio.properties})", "job", pause=1)
        used = [after - start for after, start in zip(counters(), before, strict=True)]
        [(milliseconds,)] = server.sql("SELECT duration_ms FROM information_schema.loads")
        assert server.sql("SELECT count(l_comment), sum(l_quantity) FROM t") == [(ROWS * copies, 153_078_795 * copies)]
        server.sql("DROP TABLE t FORCE")
        return Figures(milliseconds / 1000, *used)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=2, help="how many times lineitem is in the input")
    copies, minio, source = parser.parse_args().copies, Minio(), lineitem(1)
    for name, path in {"CSV": source, "gzip": gzipped(source), "Parquet": tpch(1) / "lineitem.parquet"}.items():
        for copy in range(1, copies + 1):
            minio.upload([path], f"cluster/{name}/{copy}")
    runs = [{name: measure(minio, *setup, copies) for name, setup in SETUPS.items()} for _ in range(3)]
    gigabytes = source.stat().st_size * copies / 1e9
    print(f"As CSV, the input is {gigabytes:.2f} GB. All but the time is for each GB of that.\n")
    print("| Input | Backends | Time | Backends' CPU | MinIO's CPU | Coordinator's CPU | Coordinator's network |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for name in SETUPS:
        seconds, *rest = map(statistics.median, zip(*(astuple(run[name]) for run in runs), strict=True))
        working, serving, cpu, network = (figure / gigabytes for figure in rest)
        costs = f"{working:.1f} s | {serving:.1f} s | {cpu:.2f} s | {network / 1e6:.2f} MB"
        print(f"| {name} | {seconds:.1f} s | {costs} |")


if __name__ == "__main__":
    main()
