"""Queries, key operations and many partitions, beside DuckDB and ClickHouse. Every answer is checked."""

import argparse
import asyncio
import datetime
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import asyncpg
import data
import duckdb
from answers import Runner, check, medians, milliseconds, peers
from harness import CACHE, Server, quayside, timed

EVENTS = {
    "ts": "DATETIME(3)",
    "id": "BIGINT",
    "user_id": "BIGINT",
    "session": "VARCHAR(36)",
    "url": "VARCHAR(200)",
    "country": "VARCHAR(2)",
    "device": "VARCHAR(10)",
    "status": "INT",
    "page_id": "INT",
    "latency": "DOUBLE",
    "amount": "DECIMAL(12,2)",
}


def events(rows: int) -> Path:
    """A year of a web site's requests, in the order of their times. A user has 25 on average."""
    return data.export(
        f"events-{rows}.parquet",
        f"""SELECT TIMESTAMP '2030-01-01' + to_milliseconds(n * {31_536_000_000 // rows}) AS ts,
            (hash(n, 1) >> 1)::BIGINT AS id, (hash(hash(n, 2) % {rows // 25}) >> 1)::BIGINT AS user_id,
            md5((n // 4)::TEXT)::UUID::TEXT AS session,
            'https://shop.example/' || ['item', 'search', 'cart', 'help'][(hash(n, 3) % 4 + 1)::INT] || '/'
                || hash(n, 4) % 50000 || '?ref=' || hash(n, 5) % 20 AS url,
            chr((65 + hash(n, 6) % 8)::INT) || chr((65 + hash(n, 7) % 5)::INT) AS country,
            ['phone', 'desktop', 'tablet'][(hash(n, 8) % 3 + 1)::INT] AS device,
            (CASE WHEN hash(n, 9) % 50000 = 0 THEN 503 WHEN hash(n, 9) % 20 = 0 THEN 404 ELSE 200 END)::INT AS status,
            (hash(n, 10) % 1000)::INT AS page_id, (hash(n, 11) % 1000000007) / 1e6 AS latency,
            (hash(n, 12) % 50000 * 0.01)::DECIMAL(12,2) AS amount
        FROM range({rows}) AS numbers(n)""",
        "FORMAT parquet",
    )


def documents(rows: int) -> Path:
    return data.export(
        f"documents-{rows}.json",
        f"""SELECT n AS id, {{'kind': 'kind' || hash(n) % 12, 'size': hash(n, 1) % 1000, 'note': md5(n::TEXT),
            'client': {{'os': 'os' || hash(n, 2) % 5, 'version': hash(n, 3) % 40}}}} AS doc FROM range({rows}) AS numbers(n)""",
        "FORMAT json",
    )


def queries(some_id: int) -> dict[str, str]:
    day = "ts >= '2030-06-01 00:00:00' AND ts < '2030-06-02 00:00:00'"
    first = "SELECT user_id, page_id, row_number() OVER (PARTITION BY user_id ORDER BY ts) AS n FROM events"
    return {
        "Count with a filter": "SELECT count(*) FROM events WHERE status = 404",
        "Latest ten rows": "SELECT * FROM events ORDER BY ts DESC LIMIT 10",
        "Top ten by another column": "SELECT * FROM events ORDER BY latency DESC, id LIMIT 10",
        "Sums over few groups": "SELECT country, device, sum(amount), avg(latency) FROM events GROUP BY 1, 2 ORDER BY 1, 2",
        "Sums by month": "SELECT date_trunc('month', ts) AS m, count(*), sum(amount) FROM events GROUP BY m ORDER BY m",
        "One day": f"SELECT count(*), sum(amount) FROM events WHERE {day}",
        "Rare rows in full": "SELECT * FROM events WHERE status = 503 ORDER BY ts",
        "One id that is not the key": f"SELECT * FROM events WHERE id = {some_id}",
        "Join with a small side": "SELECT section, sum(amount) FROM events JOIN pages USING (page_id) "
        "WHERE section < 's2' GROUP BY section ORDER BY section",
        "First row of each user": f"SELECT count(*), sum(page_id) FROM ({first}) AS ranked WHERE n = 1",
        "Top users": "SELECT user_id, sum(amount) AS s FROM events GROUP BY user_id ORDER BY s DESC, user_id LIMIT 10",
        "Distinct users": "SELECT count(DISTINCT user_id) FROM events",
        "Text search": "SELECT count(*) FROM events WHERE url LIKE '%/cart/123%'",
        "Top URLs": "SELECT url, count(*) AS n FROM events WHERE status = 404 GROUP BY url ORDER BY n DESC, url LIMIT 10",
        "Group by a path of a VARIANT": "SELECT {path} AS os, count(*) FROM documents GROUP BY os ORDER BY os",
    }


PATHS = {
    "Quayside": "CAST(doc['client']['os'] AS STRING)",
    "DuckDB": "doc.client.os::TEXT",
    "ClickHouse": "doc.client.os.:String",
}


def definitions(names: list[str]) -> str:
    return ", ".join(f"{name} {EVENTS[name]} NOT NULL" for name in names)


def fill_events(server: Server, rows: int) -> None:
    server.sql(f"CREATE TABLE events ({definitions([*EVENTS])}) DUPLICATE KEY(ts) DISTRIBUTED BY HASH(id) BUCKETS 8")
    server.load("events", events(rows), format="parquet")
    server.sql("ADMIN COMPACT TABLE events")
    server.sql("CREATE TABLE documents (id BIGINT, doc VARIANT) DUPLICATE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 8")
    server.load("documents", documents(rows // 5), format="json", read_json_by_line="true")
    server.sql("ADMIN COMPACT TABLE documents")


def fill_peers(duck: Runner, clickhouse: Runner, rows: int) -> None:
    duck(f"CREATE TABLE events AS FROM '{events(rows)}'")
    duck(f"CREATE TABLE documents AS SELECT id, doc::VARIANT AS doc FROM '{documents(rows // 5)}'")
    duck("CHECKPOINT")
    clickhouse(f"CREATE TABLE events ({definitions([*EVENTS])}) ENGINE = MergeTree ORDER BY ts")
    clickhouse(f"INSERT INTO events SELECT * FROM file('{events(rows)}')")
    clickhouse("CREATE TABLE documents (id BIGINT, doc JSON) ENGINE = MergeTree ORDER BY id")
    clickhouse(f"INSERT INTO documents FROM INFILE '{documents(rows // 5)}' FORMAT JSONEachRow")
    for table in "events", "documents":
        clickhouse(f"OPTIMIZE TABLE {table} FINAL")


def compare_queries(rows: int, rounds: int) -> None:
    """The small server's cache is a tenth of the decoded table, at about 160 bytes a row."""
    with quayside() as server, quayside("--mem-limit", str(max(rows * 32, 160 << 20))) as small, peers() as both:
        runners = {"Quayside": server.sql, "DuckDB": both[0], "ClickHouse": both[1]}
        fill_events(server, rows)
        fill_events(small, rows)
        fill_peers(*both, rows)
        pages = ", ".join(f"({page}, 's{page % 10}')" for page in range(1000))
        for run in [*runners.values(), small.sql]:
            engine = "ENGINE = MergeTree ORDER BY page_id" if run is both[1] else ""
            run(f"CREATE TABLE pages (page_id INT, section VARCHAR(10)) {engine}")
            run(f"INSERT INTO pages VALUES {pages}")
        print("| Query, in ms | " + " | ".join(runners) + " | Lead over the faster | After a restart | Small cache |")
        print("| --- " * 7 + "|")
        leads = []
        for title, template in queries(both[0](f"SELECT id FROM events OFFSET {rows // 3} LIMIT 1")[0][0]).items():
            texts = {name: template.replace("{path}", PATHS[name]) for name in runners}
            ours, wanted = texts["Quayside"], both[0](texts["DuckDB"])
            server.restart()
            cold = timed(partial(server.sql, ours))
            for name, run in [*runners.items(), ("Quayside", small.sql)]:
                check(run(texts[name]), wanted, f"{title} in {name}")
            times = medians(runners, texts, rounds)
            cramped = statistics.median(timed(partial(small.sql, ours)) for _ in range(3))
            leads.append(min(times[1:]) / times[0])
            cells = [*map(milliseconds, times), f"{leads[-1]:.2f}", milliseconds(cold), milliseconds(cramped)]
            print(f"| {title} | {' | '.join(cells)} |", flush=True)
        print(f"\nThe geometric mean of the leads is {statistics.geometric_mean(leads):.2f}.")


def key_operations(server: Server, duck: Runner | None, rows: int) -> dict[str, list[float]]:
    """Each operation's median time in Quayside, and then in DuckDB."""
    names = ["id", *(name for name in EVENTS if name != "id")]
    table, source = f"keyed{rows}", events(rows)
    server.sql(f"CREATE TABLE {table} ({definitions(names)}) UNIQUE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 8")
    server.load(table, source, format="parquet")
    server.sql(f"ADMIN COMPACT TABLE {table}")
    if duck:
        duck(f"CREATE TABLE {table} ({definitions(names)}, PRIMARY KEY (id))")
        duck(f"INSERT INTO {table} BY NAME FROM '{source}'")
        duck("CHECKPOINT")
    keys = [key for (key,) in duckdb.execute(f"SELECT id FROM '{source}' USING SAMPLE 20000 (reservoir, 1)").fetchall()]
    runners = [server.sql, *([duck] if duck else [])]
    totals = (
        f"SELECT count(*), sum(status), sum(amount), max(ts), sum(user_id % 7), sum(page_id), max(latency), "
        f"max(session), max(url), max(country), max(device), max(id) FROM {table}"
    )
    for run in runners:
        run(totals)
    statements = {
        "Row by key": f"SELECT * FROM {table} WHERE id = {{}}",
        "UPDATE of one row": f"UPDATE {table} SET status = status + 1 WHERE id = {{}}",
        "DELETE of one row": f"DELETE FROM {table} WHERE id = {{}}",
    }
    turns: dict[str, list[list[float]]] = {}
    for title, statement in statements.items():
        turns[title] = [[timed(partial(run, statement.format(key))) for run in runners] for key in keys[-101:]]
        del keys[-101:]
    for _ in range(9):
        with tempfile.NamedTemporaryFile("w", dir=CACHE, suffix=".csv") as body:
            body.writelines(f"{key}\t{key % 997}\n" for key in random.sample(keys, 1000))
            body.flush()
            ours = partial(server.load, table, Path(body.name), partial_columns="true", columns="id,amount")
            changes = f"read_csv('{body.name}', delim = '\t', auto_detect = false, columns = {{k: BIGINT, v: INT}})"
            theirs = f"UPDATE {table} SET amount = v FROM {changes} WHERE id = k"
            turn = [timed(ours), *([timed(partial(duck, theirs))] if duck else [])]
        turns.setdefault("Partial update of 1,000 scattered keys", []).append(turn)
    if duck:
        for query in totals, statements["Row by key"].format(keys[0]):
            check(server.sql(query), duck(query), query)
        for connections in 1, 16:
            rate = asyncio.run(lookups_a_second(server, table, keys, connections))
            print(f"Prepared lookups with {connections} at a time: {rate:,.0f} a second.\n")
    return {title: [statistics.median(each) for each in zip(*times, strict=True)] for title, times in turns.items()}


async def lookups_a_second(server: Server, table: str, keys: list[int], connections: int) -> float:
    async def look_up(connection: asyncpg.Connection) -> None:
        statement = await connection.prepare(f"SELECT id, url, status FROM {table} WHERE id = $1")
        for key in random.sample(keys, 4000):
            assert (await statement.fetchrow(key))[0] == key
        await connection.close()

    address = f"postgres://root@127.0.0.1:{server.postgres_port}/bench"
    clients, start = [await asyncpg.connect(address) for _ in range(connections)], time.perf_counter()
    await asyncio.gather(*map(look_up, clients))
    return 4000 * connections / (time.perf_counter() - start)


def compare_keys(rows: int) -> None:
    with quayside() as server, peers() as (duck, _):
        times = key_operations(server, duck, rows)
    with quayside() as server:
        larger = key_operations(server, None, rows * 10)
    print(f"| {rows:,} rows, in ms | Quayside | DuckDB | Lead | Ten times the rows |\n" + "| --- " * 5 + "|")
    for title, (ours, theirs) in times.items():
        cells = [milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.2f}", milliseconds(larger[title][0])]
        print(f"| {title} | {' | '.join(cells)} |")
    mean = statistics.geometric_mean(theirs / ours for ours, theirs in times.values())
    print(f"\nThe geometric mean of the leads is {mean:.2f}.")


def load_days(server: Server, table: str, first: int, days: int, rows: int) -> float:
    start = datetime.date(2000, 1, 1) + datetime.timedelta(first)
    with tempfile.NamedTemporaryFile("w", dir=CACHE) as body:
        for row in range(rows):
            values = [start + datetime.timedelta(row % days), row, 1, *(random.randrange(100_000) for _ in range(11))]
            body.write("\t".join(map(str, values)) + "\n")
        body.flush()
        return timed(partial(server.load, table, Path(body.name)))


def create_days(server: Server, table: str, buckets: int) -> None:
    server.sql(
        f"CREATE TABLE {table} (day DATE NOT NULL, id BIGINT, {', '.join(f'c{n} INT' for n in range(1, 13))}) "
        f"DUPLICATE KEY(day) AUTO PARTITION BY RANGE (date_trunc(day, 'day')) () DISTRIBUTED BY HASH(id) BUCKETS {buckets}"
    )


def many_partitions() -> None:
    with quayside() as server:
        create_days(server, "year", 10)
        loads, scans = [], []
        for count in range(1, 101):
            loads.append(load_days(server, "year", 0, 365, 11_000))
            start = time.perf_counter()
            assert server.sql("SELECT sum(c1) FROM year") == [(count * 11_000,)]
            scans.append(time.perf_counter() - start)
        print("| Work | Time, in ms |\n| --- | --- |")
        print(f"| One of 100 loads of 0.9 MB into 365 days and 10 buckets | {milliseconds(statistics.median(loads))} |")
        print(f"| The slowest `sum` after one of them | {milliseconds(max(scans))} |")
        server.restart()
        print(f"| The `sum` after a restart | {milliseconds(timed(partial(server.sql, 'SELECT sum(c1) FROM year')))} |")
        print(f"| `ADMIN COMPACT TABLE` | {milliseconds(timed(partial(server.sql, 'ADMIN COMPACT TABLE year')))} |")
        create_days(server, "years", 32)
        print(
            f"| 3.5 MB into 1,095 days and 32 buckets | {milliseconds(load_days(server, 'years', 0, 1095, 43_000))} |"
        )
        create_days(server, "decades", 1)
        for first in range(0, 19_000, 1900):
            load_days(server, "decades", first, 1900, 1900)
        one_row = statistics.median(load_days(server, "decades", day, 1, 1) for day in range(51))
        print(f"| One row into 19,000 partitions | {milliseconds(one_row)} |")
        assert server.sql("SELECT count(*) FROM decades") == [(19_051,)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--only", choices=["queries", "keys", "partitions"])
    options = parser.parse_args()
    random.seed(1)
    parts: dict[str, Callable[[], None]] = {
        "queries": partial(compare_queries, options.rows, options.runs),
        "keys": partial(compare_keys, options.rows // 5),
        "partitions": many_partitions,
    }
    for name, part in parts.items():
        if options.only in (None, name):
            part()
            print()


if __name__ == "__main__":
    main()
