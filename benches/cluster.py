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

from data import lineitem
from harness import CACHE, LINEITEM, Server, cpu_seconds, quayside
from minio import Minio

ROWS = 6_001_215


@dataclass
class Figures:
    seconds: float
    backend_cpu: float
    minio_cpu: float
    coordinator_cpu: float
    coordinator_bytes: float
    compaction_cpu: float


@contextlib.contextmanager
def backend(core: int, secret: str) -> Iterator[tuple[int, str]]:
    """Its process id and its address."""
    command = ["taskset", "-c", str(core), os.environ["QUAYSIDE_BINARY"], "backend", "--be-port=0", secret]
    with subprocess.Popen([*command, f"--data-dir={CACHE}"], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            yield process.pid, process.stderr.readline().partition("ready on ")[2].strip()
        finally:
            process.terminate()


def network_bytes(server: Server) -> int:
    """Sent and received on the coordinator's open connections, except those of its SQL clients."""
    sockets = subprocess.run(["ss", "-tinpOH"], check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    own = [line for line in sockets if f"pid={server.pid}," in line and f":{server.connection.port} " not in line]
    return sum(int(count) for line in own for count in re.findall(r"bytes_(?:sent|received):(\d+)", line))


def measure(minio: Minio, count: int, copies: int) -> Figures:
    secret = f"--cluster-secret={secrets.token_hex(16)}"
    storage = [f"--storage-uri={minio.uri}/bench-{secrets.token_hex(8)}", *minio.storage_flags]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(quayside(secret, *storage, "--disable-auto-compaction=true"))
        backends = [stack.enter_context(backend(core, secret)) for core in sorted(os.sched_getaffinity(0))[:count]]
        for _, address in backends:
            server.sql(f"ALTER SYSTEM ADD BACKEND '{address}'")
        columns = ", ".join(f"{column} {kind}" for column, kind in LINEITEM.items())
        server.sql(f"CREATE TABLE t ({columns}) DUPLICATE KEY(l_orderkey) DISTRIBUTED BY HASH(l_orderkey) BUCKETS 8")
        data = f"DATA INFILE ('{minio.uri}/cluster/{{1..{copies}}}/*') INTO TABLE t COLUMNS TERMINATED BY '|'"

        def counters() -> list[float]:
            working = sum(cpu_seconds(pid) for pid, _ in backends)
            return [working, cpu_seconds(minio.pid), cpu_seconds(server.pid), network_bytes(server)]

        before = counters()
        # Asking seldom keeps the questions out of the coordinator's CPU.
        server.run_job(f"LOAD LABEL job ({data}) WITH S3 ({minio.properties})", "job", pause=1)
        used = [after - start for after, start in zip(counters(), before, strict=True)]
        [(milliseconds,)] = server.sql("SELECT duration_ms FROM information_schema.loads")
        compacting = cpu_seconds(server.pid)
        server.sql("ADMIN COMPACT TABLE t")
        compacting = cpu_seconds(server.pid) - compacting
        assert server.sql("SELECT count(l_comment), sum(l_quantity) FROM t") == [(ROWS * copies, 153_078_795 * copies)]
        server.sql("DROP TABLE t FORCE")
        return Figures(milliseconds / 1000, used[0], used[1], used[2], used[3], compacting)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=3, help="how many times lineitem is in the input")
    copies, minio, source = parser.parse_args().copies, Minio(), lineitem(1)
    for copy in range(1, copies + 1):
        minio.upload([source], f"cluster/{copy}")
    runs = [{count: measure(minio, count, copies) for count in (1, 2)} for _ in range(3)]
    gigabytes, times = source.stat().st_size * copies / 1e9, []
    print(f"{gigabytes:.2f} GB. All but the time is for each GB.\n")
    print("| Backends | Time | Backends' CPU | MinIO's CPU | Coordinator's CPU | Its network | Its CPU to compact |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for count in (1, 2):
        seconds, *rest = map(statistics.median, zip(*(astuple(run[count]) for run in runs), strict=True))
        working, serving, cpu, network, compacting = (figure / gigabytes for figure in rest)
        costs = f"{working:.2f} s | {serving:.2f} s | {cpu * 1000:.0f} ms | {network / 1e6:.2f} MB | {compacting:.2f} s"
        print(f"| {count} | {seconds:.1f} s | {costs} |")
        times.append(seconds)
    print(f"\nTwo backends are {times[0] / times[1]:.2f} times as fast as one.")


if __name__ == "__main__":
    main()
