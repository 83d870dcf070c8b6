"""ClickBench's 43 queries on generated rows, beside DuckDB and ClickHouse."""

import argparse
import re
import statistics
from functools import partial
from pathlib import Path

import data
from answers import Runner, check, medians, milliseconds, peers
from harness import Server, quayside, timed

KEY = "CounterID, EventDate, UserID, EventTime, WatchID"


def skewed(seed: str, count: int, power: int) -> str:
    """A number below `count`. The higher the power, the more often it is small."""
    return f"floor(pow(hash({seed}) % 1000000007 / 1000000007, {power}) * {count})::BIGINT"


def columns(rows: int) -> dict[str, tuple[str, str]]:
    """Each column's type, and its value for hit `n`, which is of a `person`, a `page` and a `source`."""

    def sometimes(seed: str, one_in: int, value: str = "1", otherwise: str = "0") -> tuple[str, str]:
        of = "SMALLINT" if otherwise == "0" else "STRING"
        return of, f"CASE WHEN hash({seed}) % {one_in} = 0 THEN {value} ELSE {otherwise} END"

    def address(page: str) -> str:
        site = f"CASE WHEN hash({page}, 1) % 5000 = 0 THEN 'www.google.' ELSE 'site' END || {skewed(page, 3000, 6)}"
        query = f"repeat(md5({page}::TEXT)[:16], (hash({page}, 2) % 7)::INT)"
        return f"'http://' || {site} || '.example/catalog/' || {page} || '?from=' || {query}"

    def words(seed: str) -> str:
        return f"'купить ' || md5({seed}::TEXT)[:(6 + hash({seed}) % 20)::INT] || ' недорого ' || {seed} % 1000"

    time = "TIMESTAMP '2013-07-02' + to_seconds((hash(n // 3) % (30 * 86400 - 600) + hash(n) % 600)::BIGINT)"
    asked = {
        "CounterID": ("INT", f"CASE WHEN hash(n // 3, 1) % 25 = 0 THEN 62 ELSE {skewed('person, 1', 6000, 8)} END"),
        "EventDate": ("DATE", f"({time})::DATE"),
        # ClickHouse's average overflows on wider ones.
        "UserID": ("BIGINT", "hash(person, 2) >> 28"),
        "EventTime": ("DATETIME", time),
        "WatchID": ("BIGINT", "hash(n, 3) >> 1"),
        "Title": ("STRING", f"{words('(page // 2)')} || CASE WHEN hash(page) % 2500 = 0 THEN ' Google' ELSE '' END"),
        "URL": ("STRING", address("page")),
        "Referer": ("STRING", f"CASE WHEN hash(n, 4) % 5 = 0 THEN '' ELSE {address('source')} END"),
        "URLHash": ("BIGINT", "hash(page, 5) >> 1"),
        "RefererHash": ("BIGINT", "hash(source, 6) >> 1"),
        "ClientIP": ("INT", "hash(person // 2, 7) >> 34"),
        "RegionID": ("INT", skewed("person, 8", 9000, 8)),
        "ResolutionWidth": ("SMALLINT", f"1024 + 8 * {skewed('person, 9', 200, 3)}"),
        "WindowClientWidth": ("SMALLINT", "300 + hash(person, 10) % 1600"),
        "WindowClientHeight": ("SMALLINT", "200 + hash(person, 11) % 900"),
        "TraficSourceID": ("SMALLINT", f"{skewed('n, 12', 10, 2)} - 1"),
        "MobilePhone": sometimes("person, 13", 18, "1 + hash(person, 14) % 40"),
        "MobilePhoneModel": sometimes("person, 13", 18, f"'model ' || {skewed('person, 15', 160, 4)}", "''"),
        "SearchEngineID": sometimes("n, 16", 8, f"1 + {skewed('n, 17', 90, 6)}"),
        "SearchPhrase": sometimes("n, 16", 8, words(skewed("n, 18", rows // 6, 3)), "''"),
        "AdvEngineID": sometimes("n, 19", 160, f"1 + {skewed('n, 20', 18, 3)}"),
        "IsRefresh": sometimes("n, 21", 14),
        "IsLink": sometimes("n, 22", 14),
        "IsDownload": sometimes("n, 23", 500),
        "DontCountHits": sometimes("n, 24", 12),
    }
    # No query names the other 80, but one reads them all.
    text, number = partial(sometimes, value="'tag' || n % 97", otherwise="''"), partial(sometimes, value="n % 997")
    return asked | {f"Other{at}": (number if at % 4 else text)(f"n, {100 + at}", 3 + at) for at in range(80)}


def hits(rows: int) -> Path:
    values = ", ".join(f"({value})::{of} AS {name}" for name, (of, value) in columns(rows).items())
    hit = f"{skewed('n // 3, 30', rows // 4, 2)} AS person, {skewed('n, 31', rows // 2, 8)} AS page"
    source = f"SELECT n, {hit}, {skewed('n, 32', rows // 2, 8)} AS source FROM range({rows}) AS numbers(n)"
    return data.export(f"hits-{rows}.parquet", f"SELECT {values} FROM ({source})", "FORMAT parquet")


def definitions(rows: int) -> str:
    return ", ".join(f"{name} {of} NOT NULL" for name, (of, _) in columns(rows).items())


def fill(server: Server, rows: int) -> None:
    server.sql(f"CREATE TABLE hits ({definitions(rows)}) DUPLICATE KEY({KEY}) DISTRIBUTED BY HASH(UserID) BUCKETS 8")
    server.load("hits", hits(rows), format="parquet")
    server.sql("ADMIN COMPACT TABLE hits")


def fill_peers(duck: Runner, clickhouse: Runner, rows: int) -> None:
    duck(f"CREATE TABLE hits AS FROM '{hits(rows)}' ORDER BY {KEY}")
    duck("CHECKPOINT")
    clickhouse(f"CREATE TABLE hits ({definitions(rows).replace('STRING', 'TEXT')}) ENGINE = MergeTree ORDER BY ({KEY})")
    clickhouse(f"INSERT INTO hits SELECT * FROM file('{hits(rows)}')")
    clickhouse("OPTIMIZE TABLE hits FINAL")


def queries(run: Runner, system: str) -> list[str]:
    """The constants are those of the rows: the commonest value of each column."""

    def commonest(column: str) -> int:
        return int(run(f"SELECT {column} FROM hits GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 1")[0][0])

    host = r"'^https?://(?:www\.)?([^/]+)/.*$', '\1'"
    parts = {
        "user": commonest("UserID"),
        "url": commonest("URLHash"),
        "referer": commonest("RefererHash"),
        "july": "CounterID = 62 AND EventDate >= '2013-07-01' AND EventDate <= '2013-07-31'",
        "ninety_sums": ", ".join(["sum(ResolutionWidth)", *(f"sum(ResolutionWidth + {n})" for n in range(1, 90))]),
        "bytes": "strlen" if system == "DuckDB" else "length",
        "host": host if system == "DuckDB" else host.replace("\\", "\\\\"),
    }
    script = re.sub("--.*", "", Path(__file__).with_suffix(".sql").read_text())
    return [query.strip().format(**parts) for query in script.split(";")[:-1]]


def without_ties(query: str, width: int) -> str:
    """With an order by all its columns after its own, so that only one answer is right."""
    body, limit, rest = query.partition(" LIMIT ")
    order = ", ".join(map(str, range(1, width + 1)))
    return f"{body}{',' if 'ORDER BY' in body else ' ORDER BY'} {order}{limit}{rest}"


def compare(rows: int, rounds: int) -> None:
    with quayside() as server, peers() as (duck, clickhouse):
        runners = {"Quayside": server.sql, "DuckDB": duck, "ClickHouse": clickhouse}
        fill(server, rows)
        fill_peers(duck, clickhouse, rows)
        every = {name: queries(run, name) for name, run in runners.items()}
        print("| Query, in ms | " + " | ".join(runners) + " | Lead over the faster | After a restart |")
        print("| --- " * 6 + "|")
        table = []
        for number in range(len(every["Quayside"])):
            texts = {name: each[number] for name, each in every.items()}
            server.restart()
            cold, wanted = timed(partial(server.sql, texts["Quayside"])), duck(texts["DuckDB"])
            assert wanted, f"Q{number} finds nothing among so few rows"
            wanted = duck(without_ties(texts["DuckDB"], len(wanted[0])))
            for name, run in runners.items():
                check(run(without_ties(texts[name], len(wanted[0]))), wanted, f"Q{number} in {name}")
                assert len(run(texts[name])) == len(wanted), f"Q{number} in {name}"
            table.append(times := medians(runners, texts, rounds))
            cells = [*map(milliseconds, times), f"{min(times[1:]) / times[0]:.2f}", milliseconds(cold)]
            print(f"| Q{number} | {' | '.join(cells)} |", flush=True)
        print(f"| All | {' | '.join(milliseconds(sum(each)) for each in zip(*table, strict=True))} | | |")
        for name, theirs in ("DuckDB", slice(1, 2)), ("ClickHouse", slice(2, 3)), ("the faster", slice(1, 3)):
            lead = statistics.geometric_mean(min(times[theirs]) / times[0] for times in table)
            print(f"\nThe geometric mean of the leads over {name} is {lead:.2f}.", end="")
        print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    compare(options.rows, options.runs)
