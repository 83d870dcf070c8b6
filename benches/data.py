"""The benchmarks' input, generated on first use."""

import json
import random
import subprocess
import tempfile
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import pyarrow.ipc
import pyarrow.orc
import pyarrow.parquet
from harness import CACHE, LINEITEM

WIDE = {"id": "BIGINT"} | {
    f"c{n}": ("BIGINT", "DECIMAL(15,2)", "DATE", "VARCHAR(400)", "VARCHAR(400)")[n % 5] for n in range(1, 100)
}


def cached(name: str, write: Callable[[Path], object]) -> Path:
    path = CACHE / name
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            write(Path(folder, name))
            Path(folder, name).rename(path)
    return path


def export(name: str, query: str, options: str = "DELIMITER '|', HEADER false, QUOTE ''") -> Path:
    return cached(name, lambda path: duckdb.execute(f"COPY ({query}) TO '{path}' ({options})"))


def tpch(scale: float) -> Path:
    """A folder with a Parquet file for each table."""
    generate = ["tpchgen-cli", "parquet", "-s", f"{scale:g}", "--output-dir"]
    return cached(f"tpch-{scale:g}", lambda path: subprocess.run([*generate, path], check=True, capture_output=True))


def lineitem_rows(scale: float) -> str:
    return f"SELECT {', '.join(LINEITEM)} FROM '{tpch(scale)}/lineitem.parquet'"


def lineitem(scale: float) -> Path:
    """With | between fields and no header."""
    return export(f"lineitem-{scale:g}.csv", lineitem_rows(scale))


def repeated(source: Path, times: int) -> Path:
    def write(path: Path) -> None:
        with path.open("wb") as out:
            subprocess.run(["cat", *[source] * times], stdout=out, check=True)

    return cached(f"{times}-times-{source.name}", write)


def gzipped(source: Path) -> Path:
    def write(path: Path) -> None:
        with path.open("wb") as out:
            subprocess.run(["gzip", "-1c", source], stdout=out, check=True)

    return cached(f"{source.name}.gz", write)


def wide(scale: float) -> Path:
    """Forty of its columns are text: twenty of about 200 bytes of words, and twenty of 64 hexadecimal digits."""
    values = (
        "hash(id, {n}) % 1000000000",
        "(hash(id, {n}) % 10000000 * 0.01)::DECIMAL(15,2)",
        "DATE '2030-01-01' + (hash(id, {n}) % 3650)::INT",
        "trim(array_to_string(words[{n} // 5 + 1 : {n} // 5 + 7], ' '))",
        "sha256(id || '-{n}')",
    )
    columns = ", ".join(values[n % 5].format(n=n) for n in range(1, 100))
    rows = f"SELECT l_orderkey // 120 AS id, list(l_comment) AS words FROM ({lineitem_rows(scale)}) GROUP BY 1 HAVING count(*) > 26"
    return export(f"wide-{scale:g}.csv", f"SELECT id, {columns} FROM ({rows}) ORDER BY hash(id)")


EVENTS = {
    "ts": "DATETIME(3)",
    "id": "BIGINT",
    "user_id": "BIGINT",
    "session": "VARCHAR(36)",
    "kind": "VARCHAR(16)",
    "country": "VARCHAR(2)",
    "url": "VARCHAR(200)",
    "referrer": "VARCHAR(200)",
    "status": "INT",
    "bytes": "INT",
    "seconds": "DOUBLE",
}


def event_rows(scale: float) -> str:
    """A year of a web site's log, roughly in order of time."""
    count = int(2e6 * scale)

    def pick(words: str, seed: int) -> str:
        return f"{words.split()}[1 + (pow(hash(n, {seed}) % 1000 / 1000, 2) * {len(words.split())})::INT % {len(words.split())}]"

    values = {
        "ts": f"epoch_ms((1924992000000 + n * {31535000000 // count} + hash(n, 1) % 600000)::BIGINT)",
        "id": "(hash(n, 2) >> 1)::BIGINT",
        "user_id": "(hash(hash(n, 3) % 300000) >> 1)::BIGINT",
        "session": "md5((n // 40 * 5 + hash(n, 4) % 5)::VARCHAR)::UUID::VARCHAR",
        "kind": pick("view click scroll search add_to_cart checkout login", 5),
        "country": pick("US CN IN DE BR GB JP FR NG ID MX KR CA ES IT PL", 6),
        "url": f"'https://shop.example/' || {pick('item list search help account', 7)} || '/' || hash(n, 8) % 200000 || '?c=' || left(md5(n::VARCHAR), (hash(n, 9) % 16)::INT)",
        "referrer": f"'https://' || {pick('search news mail social video', 10)} || '.example/' || hash(n, 11) % 500",
        "status": pick("200 304 302 404 500", 12) + "::INT",
        "bytes": "(hash(n, 13) % 250000)::INT",
        "seconds": "ln(1 + hash(n, 14) % 1000000007 / 1e8)",
    }
    return f"SELECT {', '.join(f'{value} AS {name}' for name, value in values.items())} FROM range({count}) r(n)"


def converted(parquet: Path, kind: str) -> Path:
    """As ORC, or as an Arrow stream."""

    def write(path: Path) -> None:
        rows = pyarrow.parquet.read_table(parquet)
        if kind == "orc":
            pyarrow.orc.write_table(rows, path, compression="snappy")
            return
        with pyarrow.ipc.new_stream(path, rows.schema) as stream:
            stream.write_table(rows, max_chunksize=65536)

    return cached(f"{parquet.stem}.{kind}", write)


def insert_statement(name: str, query: str) -> Path:
    def literal(value: object) -> str:
        text = value.isoformat(" ", "milliseconds") if isinstance(value, datetime) else str(value)
        return text if isinstance(value, int | float) else f"'{text}'"

    rows = (f"({', '.join(map(literal, row))})" for row in duckdb.execute(query).fetchall())
    return cached(name, lambda path: path.write_text("INSERT INTO t VALUES " + ",\n".join(rows)))


READINGS = {"device": "VARCHAR(16)", "ts": "DATETIME(3)"} | {
    f"{quantity}_{place}": of
    for quantity, of in [("temperature", "DOUBLE?"), ("pulses", "INT?"), ("state", "VARCHAR(16)?")]
    for place in ("inlet", "outlet", "motor", "case", "tank", "pump")
}
READING_ARRAYS = {"samples": "ARRAY<INT>", "spectrum": "ARRAY<DOUBLE>", "tags": "ARRAY<VARCHAR(16)>"}


def readings(scale: float) -> Path:
    """JSON lines from sensors. Each has some of the keys, in an order of its own."""
    dice = random.Random(1)
    values: dict[str, Callable[[], object]] = {
        "DOUBLE?": lambda: round(dice.gauss(40, 15), 2),
        "INT?": lambda: dice.randrange(100000),
        "VARCHAR(16)?": lambda: dice.choice(["ok", "idle", "starting", "overheated"]),
    }

    def line(number: int) -> str:
        time = datetime(2031, 1, 1) + timedelta(milliseconds=number * 37)
        members: list[tuple[str, object]] = [("device", f"dev-{dice.randrange(5000):05}")]
        members.append(("ts", time.isoformat(" ", "milliseconds")))
        members += [(name, values[of]()) for name, of in READINGS.items() if of in values and dice.random() < 0.4]
        dice.shuffle(members)
        return json.dumps(dict(members)) + "\n"

    return cached(f"{scale:g}-readings.json", lambda path: path.write_text("".join(map(line, range(int(1e6 * scale))))))


def array_rows(scale: float) -> str:
    def array(element: str, most: int) -> str:
        return f"[{element} FOR i IN range((hash(n, {most}) % {most})::INT)]"

    return (
        "SELECT printf('dev-%05d', hash(n) % 5000) AS device, epoch_ms(1924992000000 + n * 37) AS ts, "
        f"{array('(hash(n, i) % 4096)::INT', 16)} AS samples, {array('hash(i, n) % 100000 / 1000', 8)} AS spectrum, "
        f"""{array("'tag' || hash(n + i) % 50", 5)} AS tags FROM range({int(1e6 * scale)}) r(n)"""
    )
