"""One way to create, load and query a table in each of the systems that are compared."""

import contextlib
import csv
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, Protocol

from harness import CACHE, Server, megabytes_in, quayside
from minio import Minio


@dataclass(frozen=True)
class Table:
    columns: dict[str, str]
    key: list[str]
    hashed: str
    unique: bool = False
    name: str = "t"
    buckets: int = 8

    def definitions(self) -> str:
        names = self.key + [name for name in self.columns if name not in self.key]
        return ", ".join(f"{name} {self.columns[name]} NOT NULL" for name in names)


@dataclass(frozen=True)
class Source:
    path: Path
    fields: dict[str, str]
    quoted: bool = False
    derived: dict[str, str] = field(default_factory=dict)
    where: str = ""
    in_minio: bool = False

    @property
    def format(self) -> str:
        return self.path.name.removesuffix(".gz").rpartition(".")[2]

    def insert(self, table: Table, rows: str) -> str:
        names, values = ", ".join([*self.fields, *self.derived]), ", ".join([*self.fields, *self.derived.values()])
        return f"INTO {table.name} ({names}) SELECT {values} FROM {rows} {self.where and 'WHERE ' + self.where}"


class System(Protocol):
    pid: int

    def create(self, table: Table) -> None: ...
    def load(self, table: Table, source: Source) -> None: ...
    def compact(self, table: Table) -> None: ...
    def totals(self, table: Table, values: str) -> tuple[Decimal, ...]: ...
    def megabytes(self) -> float: ...


class Quayside:
    def __init__(self, server: Server) -> None:
        self.server, self.pid, self.minio = server, server.pid, Minio()

    def create(self, table: Table) -> None:
        self.server.sql(
            f"CREATE TABLE {table.name} ({table.definitions()}) {'UNIQUE' if table.unique else 'DUPLICATE'} "
            f"KEY({', '.join(table.key)}) DISTRIBUTED BY HASH({table.hashed}) BUCKETS {table.buckets}"
        )

    def load(self, table: Table, source: Source) -> None:
        if source.in_minio:
            location = f"'uri' = '{self.minio.uri}/bench/{source.path.name}', {self.minio.properties}"
            self.server.sql("INSERT " + source.insert(table, f"S3({location}, 'format' = '{source.format}')"))
            return
        columns = [*source.fields, *(f"{name}={value}" for name, value in source.derived.items())]
        headers = {"format": source.format, "columns": ",".join(columns), "where": source.where}
        headers |= {"column_separator": ",", "enclose": '"'} if source.quoted else {"column_separator": "|"}
        headers |= {"compress_type": "gz" if source.path.suffix == ".gz" else "", "label": f"at{time.time_ns()}"}
        self.server.load(table.name, source.path, **headers)

    def compact(self, table: Table) -> None:
        self.server.sql(f"ADMIN COMPACT TABLE {table.name}")

    def totals(self, table: Table, values: str) -> tuple[Decimal, ...]:
        return tuple(map(Decimal, self.server.sql(f"SELECT {values} FROM {table.name}")[0]))

    def megabytes(self) -> float:
        return megabytes_in(self.server.folder)


class DuckDB:
    def __init__(self, database: Any, folder: Path) -> None:
        self.database, self.folder, self.pid = database, folder, os.getpid()

    def create(self, table: Table) -> None:
        key = f", PRIMARY KEY ({', '.join(table.key)})" if table.unique else ""
        self.database.execute(f"CREATE TABLE {table.name} ({table.definitions()}{key})")

    def load(self, table: Table, source: Source) -> None:
        dialect = "delim = ',', quote = '\"', escape = '\"'" if source.quoted else "delim = '|', quote = ''"
        rows = {
            "csv": f"read_csv('{source.path}', {dialect}, header = false, auto_detect = false, columns = {source.fields})",
            "json": f"read_json('{source.path}', format = 'newline_delimited', columns = {source.fields})",
            "parquet": f"read_parquet('{source.path}')",
        }[source.format]
        # A commit is durable without a checkpoint.
        verb = "INSERT OR REPLACE" if table.unique else "INSERT"
        self.database.execute(f"{verb} {source.insert(table, rows)} ORDER BY {', '.join(table.key)}")

    def compact(self, table: Table) -> None:
        self.database.execute("CHECKPOINT")

    def totals(self, table: Table, values: str) -> tuple[Decimal, ...]:
        return tuple(map(Decimal, self.database.execute(f"SELECT {values} FROM {table.name}").fetchall()[0]))

    def megabytes(self) -> float:
        return megabytes_in(self.folder)


class ClickHouse:
    def __init__(self, session: Any) -> None:
        self.session, self.pid = session, os.getpid()
        session.query("CREATE DATABASE bench")
        session.query("USE bench")
        session.query(f"SET input_format_csv_trim_whitespaces = 0, max_insert_threads = {os.cpu_count()}")

    def create(self, table: Table) -> None:
        self.session.query(
            f"CREATE TABLE {table.name} ({table.definitions()}) ENGINE = {'Replacing' * table.unique}MergeTree "
            f"ORDER BY ({', '.join(table.key)}) SETTINGS fsync_after_insert = 1, fsync_part_directory = 1"
        )

    def load(self, table: Table, source: Source) -> None:
        kind = {"csv": "CSV", "json": "JSONEachRow", "parquet": "Parquet"}[source.format]
        fields = ", ".join(f"{name} {of}" for name, of in source.fields.items())
        insert = source.insert(table, f"file('{source.path}', {kind}, '{fields}')")
        self.session.query(f"INSERT {insert} SETTINGS format_csv_delimiter = '{',' if source.quoted else '|'}'")

    def compact(self, table: Table) -> None:
        self.session.query(f"OPTIMIZE TABLE {table.name} FINAL")

    def totals(self, table: Table, values: str) -> tuple[Decimal, ...]:
        text = str(self.session.query(f"SELECT {values} FROM {table.name} {'FINAL' * table.unique}", "CSV"))
        return tuple(map(Decimal, next(csv.reader([text.strip()]))))

    def megabytes(self) -> float:
        return int(str(self.session.query("SELECT sum(bytes_on_disk) FROM system.parts WHERE active", "CSV"))) / 1e6


NAMES = ["Quayside", "ClickHouse", "DuckDB"]


@contextlib.contextmanager
def start(name: str) -> Iterator[System]:
    """An empty database. Each peer is imported only where it runs, so that it has the process's memory alone."""
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        if name == "Quayside":
            with quayside() as server:
                yield Quayside(server)
        elif name == "DuckDB":
            import duckdb

            with duckdb.connect(f"{folder}/bench.db") as database:
                yield DuckDB(database, Path(folder))
        else:
            from chdb.session import Session

            with Session(folder) as session:
                yield ClickHouse(session)
