"""200 clients load without pause, while the server's memory, open files and rowsets are watched."""

import argparse
import asyncio
import json
import time
from pathlib import Path

from harness import Server, megabytes_of, quayside

CLIENTS, ROWS = 200, 100
# Each table's model, and the header that its clients send.
TABLES = {
    "plain": ("n INT) DUPLICATE", "format: csv"),
    "grouped": ("n INT) DUPLICATE", "group_commit: async_mode"),
    "summed": ("n BIGINT SUM) AGGREGATE", "group_commit: sync_mode"),
    "keyed": ("n INT) UNIQUE", "format: csv"),
}


async def load(server: Server, client: int, table: str, end: float) -> int:
    reader, writer = await asyncio.open_connection("127.0.0.1", server.http_port)
    body, loads = "".join(f"{client * ROWS + row}\t1\n" for row in range(ROWS)), 0
    while time.monotonic() < end:
        head = f"PUT /api/bench/{table}/_stream_load HTTP/1.1\nHost: localhost\nAuthorization: Basic cm9vdDo=\n"
        head += f"{TABLES[table][1]}\nlabel: c{client}_{loads}\nContent-Length: {len(body)}\n\n"
        writer.write((head.replace("\n", "\r\n") + body).encode())
        await reader.readuntil(b"\r\n\r\n")
        reply = json.loads(await reader.readuntil(b"\n}\n"))
        assert reply["Status"] == "Success", reply
        loads += 1
    writer.close()
    return loads


async def watch(server: Server, seconds: int) -> None:
    print("| Second | Memory | Open files | Most rowsets in a tablet |\n| --- | --- | --- | --- |")
    for step in range(1, 11):
        await asyncio.sleep(seconds * 0.099)
        rowsets = max(tablet[7] for table in TABLES for tablet in server.sql(f"SHOW TABLETS FROM {table}"))
        memory, files = megabytes_of(server.pid, "VmRSS"), len(list(Path(f"/proc/{server.pid}/fd").iterdir()))
        print(f"| {step * seconds // 10} | {memory:.0f} MB | {files} | {rowsets} |", flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    seconds, names = parser.parse_args().seconds, list(TABLES)
    with quayside() as server:
        for table, (model, _) in TABLES.items():
            server.sql(
                f"CREATE TABLE {table} (k BIGINT, {model} KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 4 "
                "PROPERTIES ('group_commit_interval_ms' = '200')"
            )
        watching, end = asyncio.create_task(watch(server, seconds)), time.monotonic() + seconds
        loads = await asyncio.gather(*(load(server, client, names[client % 4], end) for client in range(CLIENTS)))
        await watching
        server.restart()
        for index, table in enumerate(names):
            expected = ROWS * (CLIENTS // 4 if table == "keyed" else sum(loads[index::4]))
            assert server.sql(f"SELECT sum(n) FROM {table}") == [(expected,)], table
        print(
            f"\n{sum(loads):,} loads of {ROWS} rows, all there after a kill: {[sum(loads[at::4]) for at in range(4)]}"
        )


if __name__ == "__main__":
    asyncio.run(main())
