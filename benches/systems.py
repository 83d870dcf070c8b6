"""One way to create, load and query a table in each of the systems that are compared."""

import asyncio
import contextlib
import csv
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from harness import BINARY, CACHE, Server, megabytes_in, quayside
from inputs import Columns, Source, Table
from minio import Minio


class System(Protocol):
    pid: int

    def create(self, table: Table) -> None: ...
    def load(self, table: Table, source: Source) -> None: ...
    def compact(self, table: Table) -> None: ...
    def totals(self, table: Table, values: str) -> tuple[Decimal, ...]: ...
    def megabytes(self) -> float: ...


def definitions(table: Table, spell: Callable[[str], str] = str, of_values: str = "") -> str:
    def definition(name: str, of: str) -> str:
        nullability = "NULL" if of.endswith("?") else "NOT NULL"
        return f"{name} {spell(of.removesuffix('?'))} {'' if name in table.key else of_values} {nullability}"

    return ", ".join(definition(name, table.columns[name]) for name in table.names)


def nested_fields(source: Source, spell: Callable[[str], str], struct: str) -> Columns:
    fields = {name: spell(of) for name, of in source.fields.items() if name not in source.parents}
    for parent in source.parents.values():
        members = (f"{name} {spell(source.fields[name])}" for name, of in source.parents.items() if of == parent)
        fields[parent] = f"{struct}({', '.join(members)})"
    return fields


@cache
def rows_of(path: Path) -> list[tuple[Any, ...]]:
    import pyarrow.parquet

    return [tuple(row.values()) for row in pyarrow.parquet.read_table(path).to_pylist()]


def prepared_insert(table: Table, source: Source, marker: str) -> str:
    markers = ", ".join(marker.format(number + 1) for number in range(len(source.fields)))
    return f"INSERT INTO {table.name} ({', '.join(source.fields)}) VALUES ({markers})"


class Quayside:
    def __init__(self, server: Server) -> None:
        self.server, self.pid, self.minio = server, server.pid, Minio()

    def create(self, table: Table) -> None:
        day = table.partitioned_by_day
        partitions = day and f"AUTO PARTITION BY RANGE (date_trunc({day}, 'day')) ()"
        self.server.sql(
            f"CREATE TABLE {table.name} ({definitions(table, of_values='SUM' * (table.model == 'AGGREGATE'))}) "
            f"{table.model} KEY({', '.join(table.key)}) {partitions} "
            f"DISTRIBUTED BY HASH({table.hashed}) BUCKETS {table.buckets}"
        )

    def load(self, table: Table, source: Source) -> None:
        label, uri = f"at{time.time_ns()}", f"{self.minio.uri}/bench/{source.path.name}"
        match source.method:
            case "stream":
                self.stream_load(table, source, label)
            case "s3":
                rows = f"S3('uri' = '{uri}', {self.minio.properties}, 'format' = '{source.format}')"
                self.server.sql("INSERT " + source.insert(table, rows))
            case "broker":
                files = f"DATA INFILE ('{uri}') INTO TABLE {table.name} COLUMNS TERMINATED BY '|' ({', '.join(source.fields)})"
                self.server.run_job(f"LOAD LABEL {label} ({files}) WITH S3 ({self.minio.properties})", label, 0.01)
            case "table":
                self.server.sql("INSERT " + source.insert(table, "base"))
            case "values":
                self.server.sql(source.path.read_text())
            case "create":
                url = f"http://127.0.0.1:{self.server.http_port}"
                command = ["load", str(source.path), "--table", f"bench.{table.name}", "--create", "--url", url]
                subprocess.run([BINARY, *command], check=True, capture_output=True)
            case "mysql batch":
                self.mysql_batch(table, source)
            case "copy" | "postgres batch":
                asyncio.run(self.over_postgres(table, source))

    def stream_load(self, table: Table, source: Source, label: str) -> None:
        columns = [*source.fields, *(f"{name}={value}" for name, value in source.derived.items())]
        headers = {"format": source.format, "columns": ",".join(columns), "where": source.where}
        headers |= {"column_separator": ",", "enclose": '"'} if source.quoted else {"column_separator": "|"}
        if source.parents:
            headers["jsonpaths"] = str([f"$.{source.path_of(name)}" for name in source.fields]).replace("'", '"')
        if source.is_one_array:
            headers["strip_outer_array"] = "true"
        self.server.load(table.name, source.path, **headers, compress_type=source.compression, label=label)

    async def over_postgres(self, table: Table, source: Source) -> None:
        import asyncpg

        client = await asyncpg.connect(host="127.0.0.1", port=self.server.postgres_port, user="root", database="bench")
        if source.method == "copy":
            columns = list(source.fields)
            await client.copy_to_table(table.name, source=source.path, columns=columns, format="csv", delimiter="|")
        else:
            await client.executemany(prepared_insert(table, source, "${}"), rows_of(source.path))
        await client.close()

    def mysql_batch(self, table: Table, source: Source) -> None:
        import mysql.connector

        address = {"host": "127.0.0.1", "port": self.server.mysql_port}
        with mysql.connector.connect(**address, user="root", database="bench") as client:
            client.start_transaction()
            client.cursor(prepared=True).executemany(prepared_insert(table, source, "?"), rows_of(source.path))
            client.commit()

    def compact(self, table: Table) -> None:
        self.server.sql(f"ADMIN COMPACT TABLE {table.name}")

    def totals(self, table: Table, values: str) -> tuple[Decimal, ...]:
        return tuple(map(Decimal, self.server.sql(f"SELECT {values} FROM {table.name}")[0]))

    def megabytes(self) -> float:
        return megabytes_in(self.server.folder)


class DuckDB:
    def __init__(self, database: Any, folder: Path) -> None:
        self.database, self.folder, self.pid = database, folder, os.getpid()

    @staticmethod
    def spell(of: str) -> str:
        return re.sub(r"ARRAY<(.*)>", r"\1[]", of.removesuffix("?")).replace("DATETIME(3)", "TIMESTAMP")

    def create(self, table: Table) -> None:
        key = f", PRIMARY KEY ({', '.join(table.key)})" if table.model == "UNIQUE" else ""
        self.database.execute(f"CREATE TABLE {table.name} ({definitions(table, self.spell)}{key})")

    def load(self, table: Table, source: Source) -> None:
        # A commit is durable without a checkpoint.
        match source.method:
            case "values":
                self.database.execute(source.path.read_text())
            case "postgres batch" | "mysql batch":
                self.database.begin().executemany(prepared_insert(table, source, "?"), rows_of(source.path)).commit()
            case "create":
                self.database.execute(f"CREATE TABLE {table.name} AS FROM '{source.path}'")
            case _:
                verb = "INSERT OR REPLACE" if table.model == "UNIQUE" else "INSERT"
                insert = source.insert(table, self.rows(source), groups=table.model == "AGGREGATE")
                places = ", ".join(str(place + 1) for place in range(len(table.key)))
                self.database.execute(f"{verb} {insert} ORDER BY {places}")

    def rows(self, source: Source) -> str:
        if source.method == "table":
            return "base"
        if source.format in ("orc", "arrow"):
            import pyarrow.dataset
            import pyarrow.ipc

            is_orc, path = source.format == "orc", str(source.path)
            rows = pyarrow.dataset.dataset(path, format="orc") if is_orc else pyarrow.ipc.open_stream(path)
            self.database.register("arrow_rows", rows)
            return "arrow_rows"
        dialect = "delim = ',', quote = '\"', escape = '\"'" if source.quoted else "delim = '|', quote = ''"
        layout = "array" if source.is_one_array else "newline_delimited"
        fields = nested_fields(source, self.spell, "STRUCT")
        return {
            "csv": f"read_csv('{source.path}', {dialect}, header = false, auto_detect = false, columns = {fields})",
            "json": f"read_json('{source.path}', format = '{layout}', columns = {fields})",
            "parquet": f"read_parquet('{source.path}')",
        }[source.format]

    def compact(self, table: Table) -> None:
        self.database.execute("CHECKPOINT")

    def totals(self, table: Table, values: str) -> tuple[Decimal, ...]:
        query = f"SELECT {values.replace('size(', 'len(')} FROM {table.name}"
        return tuple(map(Decimal, self.database.execute(query).fetchall()[0]))

    def megabytes(self) -> float:
        return megabytes_in(self.folder)


class ClickHouse:
    DURABLE = "SETTINGS fsync_after_insert = 1, fsync_part_directory = 1"

    def __init__(self, session: Any) -> None:
        self.session, self.pid = session, os.getpid()
        session.query("CREATE DATABASE bench")
        session.query("USE bench")
        session.query(f"SET input_format_csv_trim_whitespaces = 0, max_insert_threads = {os.cpu_count()}")
        session.query("SET max_partitions_per_insert_block = 0, max_query_size = 100000000, session_timezone = 'UTC'")

    @staticmethod
    def spell(of: str) -> str:
        plain = re.sub(r"ARRAY<(.*)>", r"Array(\1)", of).replace("DATETIME(3)", "DateTime64(3)")
        return f"Nullable({plain[:-1]})" if of.endswith("?") else plain

    def create(self, table: Table) -> None:
        engine = {"DUPLICATE": "", "UNIQUE": "Replacing", "AGGREGATE": "Summing"}[table.model]
        day = table.partitioned_by_day
        self.session.query(
            f"CREATE TABLE {table.name} ({definitions(table, self.spell)}) ENGINE = {engine}MergeTree "
            f"{day and f'PARTITION BY toDate({day})'} ORDER BY ({', '.join(table.key)}) {self.DURABLE}"
        )

    def load(self, table: Table, source: Source) -> None:
        match source.method:
            case "values":
                self.session.query(source.path.read_text())
            case "table":
                self.session.query("INSERT " + source.insert(table, "base"))
            case "create":
                rows = f"SELECT * FROM file('{source.path}', CSVWithNames)"
                self.session.query(f"CREATE TABLE {table.name} ENGINE = MergeTree ORDER BY () {self.DURABLE} AS {rows}")
            case _:
                kinds = {
                    "csv": "CSV",
                    "json": "JSONEachRow",
                    "parquet": "Parquet",
                    "orc": "ORC",
                    "arrow": "ArrowStream",
                }
                fields = ", ".join(map(" ".join, nested_fields(source, self.spell, "Tuple").items()))
                insert = source.insert(table, f"file('{source.path}', {kinds[source.format]}, '{fields}')")
                self.session.query(f"INSERT {insert} SETTINGS format_csv_delimiter = '{',' if source.quoted else '|'}'")

    def compact(self, table: Table) -> None:
        self.session.query(f"OPTIMIZE TABLE {table.name} FINAL")

    def totals(self, table: Table, values: str) -> tuple[Decimal, ...]:
        query = (
            f"SELECT {values.replace('size(', 'length(')} FROM {table.name} {'FINAL' * (table.model != 'DUPLICATE')}"
        )
        return tuple(map(Decimal, next(csv.reader([str(self.session.query(query, "CSV")).strip()]))))

    def megabytes(self) -> float:
        return int(str(self.session.query("SELECT sum(bytes_on_disk) FROM system.parts WHERE active", "CSV"))) / 1e6


NAMES = ["Quayside", "ClickHouse", "DuckDB"]


def able_to(source: Source) -> list[str]:
    """ClickHouse has no prepared statements."""
    return [name for name in NAMES if name != "ClickHouse" or not source.method.endswith("batch")]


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
