"""What a Unique Key table costs beside a Duplicate one: scans, disk, and upserts."""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

from harness import CACHE, Server, quayside, timed

SCAN = "SELECT count(*), sum(qty), sum(price), max(at), sum(length(note)) FROM {}"
SMALL_LOADS, SMALL_ROWS = 1000, 1000


def create(server: Server, table: str, model: str) -> None:
    server.sql(
        f"CREATE TABLE {table} (id BIGINT NOT NULL, qty INT, price DECIMAL(12,2), at DATETIME, note VARCHAR(40)) "
        f"{model} KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 8"
    )


def fill(server: Server, table: str, rows: int) -> None:
    server.sql(
        f"INSERT INTO {table} SELECT number, number * 7919 % 1000, number * 104729 % 1000003 * 0.01, "
        "seconds_add(TIMESTAMP '2030-01-01 00:00:00', number * 7907 % 31536000), left(md5(number), 20) "
        f'FROM numbers("number" = "{rows}")'
    )


def upsert(server: Server, table: str, keys: list[int]) -> float:
    with tempfile.NamedTemporaryFile("w", dir=CACHE) as body:
        body.writelines(
            f"{key}\t{key % 997}\t{key % 99991 / 100}\t2031-02-03 04:05:06\t{random.getrandbits(80):020x}\n"
            for key in keys
        )
        body.flush()
        return timed(lambda: server.load(table, Path(body.name)))


def settle(server: Server, table: str) -> None:
    while server.sql(f"SHOW TABLETS FROM {table} WHERE CompactionDue = 'true'"):
        time.sleep(0.2)


def scan(server: Server, table: str) -> float:
    return timed(lambda: server.sql(SCAN.format(table)))


def segment_bytes(server: Server) -> int:
    return sum(path.stat().st_size for path in (server.folder / "segments").iterdir())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    random.seed(1)
    with quayside() as server:
        create(server, "keyed", "UNIQUE")
        fill(server, "keyed", rows)
        for _ in range(SMALL_LOADS):
            upsert(server, "keyed", random.sample(range(rows), SMALL_ROWS))
        settle(server, "keyed")
        keyed_bytes, first_scan = segment_bytes(server), scan(server, "keyed")
        create(server, "plain", "DUPLICATE")
        server.sql("INSERT INTO plain SELECT * FROM keyed")
        server.sql("ADMIN COMPACT TABLE plain")
        plain_bytes = segment_bytes(server) - keyed_bytes
        assert server.sql(SCAN.format("keyed")) == server.sql(SCAN.format("plain"))
        pairs = [(scan(server, "keyed"), scan(server, "plain")) for _ in range(15)]
        keyed, plain = (statistics.median(times) for times in zip(*pairs, strict=True))
        print(f"After {SMALL_LOADS} loads of {SMALL_ROWS} random keys into {rows:,} rows")
        print("\n| | Unique | Duplicate | Ratio |\n| --- | --- | --- | --- |")
        print(f"| Scan | {keyed:.3f} s | {plain:.3f} s | {keyed / plain:.2f} |")
        print(f"| First scan | {first_scan:.3f} s | | {first_scan / plain:.2f} |")
        print(f"| Disk | {keyed_bytes / 1e6:.0f} MB | {plain_bytes / 1e6:.0f} MB | {keyed_bytes / plain_bytes:.2f} |")

        create(server, "small", "UNIQUE")
        fill(server, "small", rows // 10)
        print("\n| Table rows | Upserted | Load | Load and first scan |\n| --- | --- | --- | --- |")
        for table, size, batch in [
            ("small", rows // 10, rows // 100),
            ("keyed", rows, rows // 100),
            ("keyed", rows, rows // 1000),
        ]:
            times = []
            for _ in range(3):
                settle(server, table)
                load = upsert(server, table, random.sample(range(size), batch))
                times.append((load, load + scan(server, table)))
            load, both = (statistics.median(column) for column in zip(*times, strict=True))
            print(f"| {size:,} | {batch:,} | {load:.3f} s | {both:.3f} s |")


if __name__ == "__main__":
    main()
