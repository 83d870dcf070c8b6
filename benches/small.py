"""Many small durable loads from 32 clients: Group Commit, and single-row INSERTs beside ClickHouse's."""

import asyncio
import json
import struct
import tempfile
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from chdb.session import Session
from harness import CACHE, Server, quayside

CLIENTS, SECONDS = 32, 10
COLUMNS = "id BIGINT, user_id BIGINT, region VARCHAR(16), note VARCHAR(64)"
BODY = "".join(f"{n}\t{n * 7919 % 100003}\tregion_{n % 20}\t{n * 104729:064x}\n" for n in range(1000, 1118)).encode()
BODY_ROWS = BODY.count(b"\n")
INSERT = "INSERT INTO t VALUES ({}, 7, 'region_3', 'a note')"

Client = Callable[[Server, Callable[[], int | None]], Awaitable[None]]


async def stream_loads(server: Server, take: Callable[[], int | None], mode: str = "async_mode") -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", server.http_port)
    while (number := take()) is not None:
        head = (
            "PUT /api/bench/t/_stream_load HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic cm9vdDo=\r\n"
            f"group_commit: {mode}\r\nlabel: load{number}\r\nContent-Length: {len(BODY)}\r\n\r\n"
        )
        writer.write(head.encode() + BODY)
        await reader.readuntil(b"\r\n\r\n")
        reply = json.loads(await reader.readuntil(b"\n}\n"))
        assert reply["Status"] == "Success", reply
    writer.close()


async def inserts(server: Server, take: Callable[[], int | None]) -> None:
    """Speaks the Postgres protocol by hand, so that the client takes little of the CPU."""
    reader, writer = await asyncio.open_connection("127.0.0.1", server.postgres_port)

    async def send(kind: bytes, payload: bytes) -> bytes:
        writer.write(kind + struct.pack("!I", len(payload) + 4) + payload)
        return await reader.readuntil(b"Z\0\0\0\5I")

    await send(b"", b"\0\3\0\0user\0root\0database\0bench\0\0")
    await send(b"Q", b"SET group_commit = async_mode\0")
    while (number := take()) is not None:
        reply = await send(b"Q", INSERT.format(number).encode() + b"\0")
        assert b"INSERT 0 1" in reply, reply
    writer.close()


def drive(
    server: Server, client: Client, rows_each: int, clients: int = CLIENTS, seconds: float = SECONDS
) -> list[float]:
    """Fills a new table `t`. Returns the time at which each load began, and last that at which all were visible."""
    server.sql("DROP TABLE IF EXISTS t FORCE")
    server.sql("CLEAN LABEL FROM bench")
    server.sql(f"CREATE TABLE t ({COLUMNS}) DUPLICATE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 8")
    times: list[float] = []

    def take() -> int | None:
        now = time.perf_counter()
        if times and now - times[0] >= seconds:
            return None
        times.append(now)
        return len(times)

    async def run() -> None:
        await asyncio.gather(*(client(server, take) for _ in range(clients)))

    asyncio.run(run())
    server.sql("ALTER TABLE t MODIFY COMMENT 'this publishes the group'")
    end = time.perf_counter()
    assert server.sql("SELECT count(*) FROM t") == [(len(times) * rows_each,)]
    return [*times, end]


def loads_a_second(times: list[float]) -> float:
    return (len(times) - 1) / (times[-1] - times[0])


def in_quayside(client: Client, rows_each: int) -> tuple[float, int]:
    """Rows a second, counting the time to publish the last group, and the most rowsets in a tablet."""
    with quayside() as server:
        rate = loads_a_second(drive(server, client, rows_each)) * rows_each
        with server.connection.cursor() as cursor:
            cursor.execute("SHOW TABLETS FROM t")
            position = [column[0] for column in cursor.description].index("VersionCount")
            return rate, max(row[position] for row in cursor.fetchall())


def insert_until(folder: str, end: float, _: int) -> int:
    with Session(folder) as session:
        count = 0
        while time.perf_counter() < end:
            session.query(INSERT.format(count))
            count += 1
        return count


def in_clickhouse() -> float:
    with tempfile.TemporaryDirectory(dir=CACHE) as folder, Session(folder) as session:
        session.query(
            "CREATE TABLE t (id Int64, user_id Int64, region String, note String) ENGINE = MergeTree ORDER BY id "
            "SETTINGS fsync_after_insert = 1, fsync_part_directory = 1"
        )
        start = time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as threads:
            rows = sum(threads.map(partial(insert_until, folder, start + SECONDS), range(CLIENTS)))
        seconds = time.perf_counter() - start
        assert int(str(session.query("SELECT count() FROM t", "CSV"))) == rows
        return rows / seconds


def main() -> None:
    print("| Work | Rows a second | Most rowsets in a tablet |\n| --- | --- | --- |")
    rate, rowsets = in_quayside(stream_loads, BODY_ROWS)
    print(f"| Labelled Stream Loads of {len(BODY):,} bytes | {rate:,.0f} | {rowsets} |")
    rate, rowsets = in_quayside(inserts, 1)
    print(f"| Single-row INSERTs | {rate:,.0f} | {rowsets} |")
    print(f"| Single-row INSERTs into ClickHouse | {in_clickhouse():,.0f} | |")


if __name__ == "__main__":
    main()
