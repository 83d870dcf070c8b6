"""The benchmarks' input, generated on first use."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import duckdb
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
