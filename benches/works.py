"""What the load benchmark loads: every method, format and key model, on four unlike sets of data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from harness import LINEITEM
from inputs import Source, Table
from minio import Minio

LINES = Table(LINEITEM, ["l_shipdate", "l_orderkey"], "l_orderkey")


@dataclass(frozen=True)
class Work:
    title: str
    table: Table
    source: Source
    # Loaded before the clock starts: into the table `base`, if the source is a table. Otherwise into the table
    # itself, and the clock then also covers the first query.
    base: Source | None = None
    repeats: int = 1


def lineitem(scale: float) -> Iterator[Work]:
    import data

    rows, plain = data.lineitem_rows(scale), Source(data.lineitem(scale), LINEITEM)

    def source(name: str, query: str, *options: str) -> Source:
        return Source(data.export(f"{scale:g}-{name}", query, *options), LINEITEM)

    yield Work("CSV", LINES, plain)
    yield Work("JSON lines", LINES, source("lines.json", f"{rows} LIMIT {2e6 * scale:.0f}", "FORMAT json"))
    parquet = source("lineitem.parquet", rows, "FORMAT parquet")
    yield Work("Parquet", LINES, parquet)
    Minio().upload([parquet.path], "bench")
    yield Work("Parquet from MinIO", LINES, replace(parquet, method="s3"))
    yield Work("gzip CSV", LINES, replace(plain, path=data.gzipped(plain.path)))
    texts = ", ".join(name for name, of in LINEITEM.items() if "CHAR" in of or of == "DATE")
    quoted = source("quoted.csv", rows, f"HEADER false, FORCE_QUOTE ({texts})")
    yield Work("quoted CSV", LINES, replace(quoted, quoted=True))
    derived = {"net": "l_extendedprice * (1 - l_discount)", "ship_year": "year(l_shipdate)"}
    table = replace(LINES, columns=LINEITEM | {"net": "DECIMAL(18,4)", "ship_year": "INT"})
    yield Work("derived columns and a where", table, replace(plain, derived=derived, where="l_quantity > 10"))
    changed = f"SELECT * REPLACE (l_quantity + 1 AS l_quantity) FROM ({rows})"
    base = source("base.csv", f"{rows} WHERE l_orderkey % 6 IN (0, 1)")
    upserts = source("upserts.csv", f"{changed} WHERE l_orderkey % 6 IN (1, 2) ORDER BY hash(l_orderkey)")
    yield Work(
        "50% upserts and a query", replace(LINES, key=["l_orderkey", "l_linenumber"], model="UNIQUE"), upserts, base
    )
    yield Work("1,000 rows", LINES, source("small.csv", f"{rows} LIMIT 1000"), repeats=101)


def wide(scale: float) -> Iterator[Work]:
    import data

    yield Work("100 columns", Table(data.WIDE, ["id"], "id"), Source(data.wide(scale), data.WIDE))


def events(scale: float) -> Iterator[Work]:
    import data

    table, rows = Table(data.EVENTS, ["ts", "id"], "id"), data.event_rows(scale)

    def source(name: str, *options: str, query: str = rows) -> Source:
        return Source(data.export(f"{scale:g}-events{name}", query, *options), data.EVENTS)

    plain, parquet = source(".csv"), source(".parquet", "FORMAT parquet")
    half = f"{rows} LIMIT {1e6 * scale:.0f}"
    yield Work("CSV", table, plain)
    yield Work("zstd CSV", table, source(".csv.zst"))
    yield Work("JSON lines", table, source(".json", "FORMAT json", query=half))
    yield Work(
        "one JSON array", table, replace(source("-array.json", "FORMAT json, ARRAY", query=half), is_one_array=True)
    )
    parents = {"user_id": "who", "session": "who", "country": "who", "url": "page", "referrer": "page"}
    members = {parent: ", ".join(name for name in parents if parents[name] == parent) for parent in parents.values()}
    objects = ", ".join(f"struct_pack({names}) AS {parent}" for parent, names in members.items())
    nested = source(
        "-nested.json", "FORMAT json", query=f"SELECT * EXCLUDE ({', '.join(parents)}), {objects} FROM ({half})"
    )
    yield Work("nested JSON by jsonpaths", table, replace(nested, parents=parents))
    yield Work("Parquet", table, parquet)
    yield Work("ORC", table, replace(parquet, path=data.converted(parquet.path, "orc")))
    yield Work("Arrow", table, replace(parquet, path=data.converted(parquet.path, "arrow")))
    Minio().upload([plain.path], "bench")
    yield Work("Broker Load from MinIO", table, replace(plain, method="broker"))
    yield Work("COPY", table, replace(plain, method="copy"))
    yield Work("load --create", table, replace(source("-header.csv", "HEADER"), method="create"))
    yield Work("table to table", table, replace(plain, method="table"), base=plain)
    yield Work("365 day partitions", replace(table, partitioned_by_day="ts", buckets=1), plain)
    totals = {"day": "DATE", "country": "VARCHAR(2)", "kind": "VARCHAR(16)", "hits": "BIGINT", "bytes": "BIGINT"}
    rollup = Table(totals, ["day", "country", "kind"], "country", "AGGREGATE")
    yield Work("rollup", rollup, replace(plain, derived={"day": "CAST(ts AS DATE)", "hits": "1"}))
    yield Work("Unique Key", Table(data.EVENTS, ["id"], "id", "UNIQUE"), plain)
    few = source("-few.parquet", "FORMAT parquet", query=f"{rows} LIMIT 2000")
    yield Work("2,000 prepared rows over Postgres", table, replace(few, method="postgres batch"), repeats=5)
    yield Work("2,000 prepared rows over MySQL", table, replace(few, method="mysql batch"), repeats=5)
    statement = data.insert_statement("events.sql", f"{rows} LIMIT 10000")
    yield Work("10,000 VALUES", table, Source(statement, data.EVENTS, "values"), repeats=21)
    yield Work("1,000 rows of JSON", table, source("-few.json", "FORMAT json", query=f"{rows} LIMIT 1000"), repeats=101)


def readings(scale: float) -> Iterator[Work]:
    import data

    table = Table(data.READINGS, ["device", "ts"], "device")
    yield Work("optional keys in any order", table, Source(data.readings(scale), data.READINGS))
    columns = {name: data.READINGS[name] for name in ("device", "ts")} | data.READING_ARRAYS
    for name in ("JSON", "Parquet"):
        path = data.export(f"{scale:g}-arrays.{name.lower()}", data.array_rows(scale), f"FORMAT {name}")
        yield Work(f"{name} with arrays", replace(table, columns=columns), Source(path, columns))


def works(scale: float) -> Iterator[Work]:
    for data_set in (lineitem, wide, events, readings):
        yield from (replace(work, title=f"{data_set.__name__}: {work.title}") for work in data_set(scale))
