"""LOAD LABEL from MinIO over many small files and over one large CSV, and a cancel halfway."""

import argparse
import os
import re
import tempfile
import time
from functools import partial
from pathlib import Path

from data import lineitem
from harness import CACHE, CREATE_LINEITEM, Server, cpu_seconds, megabytes_of, quayside, timed
from minio import Minio

SMALL_FILES = 10_000


def write_small(folder: Path, source: Path) -> int:
    """Shares the source's lines among the files, and returns how many there are."""
    lines = source.read_bytes().splitlines(keepends=True)
    for index in range(SMALL_FILES):
        (folder / f"{index}.csv").write_bytes(b"".join(lines[index::SMALL_FILES]))
    return len(lines)


def write_large(folder: Path, source: Path, size: float) -> int:
    content, rows = source.read_bytes(), 0
    with (folder / "0.csv").open("wb") as out:
        while out.tell() < size:
            out.write(content)
            rows += content.count(b"\n")
    return rows


def prepare(server: Server, minio: Minio, name: str) -> str:
    server.sql(CREATE_LINEITEM)
    data = f"DATA INFILE ('{minio.uri}/{name}/*.csv') INTO TABLE t COLUMNS TERMINATED BY '|'"
    return f"LOAD LABEL job ({data}) WITH S3 ({minio.properties})"


def measure(minio: Minio, name: str, folder: Path, rows: int) -> None:
    paths = [folder / f"{index}.csv" for index in range(len(list(folder.iterdir())))]
    minio.upload(paths, name)
    with quayside() as server:
        statement, serving = prepare(server, minio, name), cpu_seconds(minio.pid)
        seconds = timed(partial(server.run_job, statement, "job"))
        cores, minio_cores = cpu_seconds(server.pid) / seconds, (cpu_seconds(minio.pid) - serving) / seconds
        memory = megabytes_of(server.pid)
        assert server.sql("SELECT count(*) FROM t") == [(rows,)]
    size = sum(path.stat().st_size for path in paths) / 1e6
    print(f"| {len(paths):,} | {size:,.0f} MB | {seconds:.1f} s | {cores:.2f} | {minio_cores:.2f} | {memory:.0f} MB |")


def cancel_halfway(minio: Minio) -> None:
    with quayside() as server:
        segments = server.folder / "segments"
        server.sql(prepare(server, minio, "large"))
        before = set(segments.iterdir())
        while not re.search(r"LOAD:[5-9]\d%", (job := server.sql("SHOW LOAD")[0])[3]):
            assert job[2] in ("PENDING", "LOADING"), job
            time.sleep(0.05)
        written, start = len(set(segments.iterdir()) - before), time.perf_counter()
        seconds = timed(partial(server.sql, "CANCEL LOAD WHERE LABEL = 'job'"))
        while set(segments.iterdir()) != before:
            assert time.perf_counter() - start < 30, "files are left"
            time.sleep(0.01)
        assert server.sql("SELECT count(*) FROM t") == [(0,)]
        print(f"\nCANCEL LOAD at {job[3]} returned in {seconds:.2f} s and left no rows.")
        print(f"Its {written} files were gone after {time.perf_counter() - start:.2f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=5)
    size, minio, source = parser.parse_args().gigabytes * 1e9, Minio(), lineitem(1)
    print(f"| Files | Size | Time | Cores used, of {os.cpu_count()} | Cores for MinIO | Peak memory |")
    print("| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        measure(minio, "small", Path(folder), write_small(Path(folder), source))
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        measure(minio, "large", Path(folder), write_large(Path(folder), source, size))
    cancel_halfway(minio)


if __name__ == "__main__":
    main()
