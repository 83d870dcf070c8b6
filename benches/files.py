"""Loads 40 Parquet files from MinIO by INSERT ... SELECT FROM S3() and by LOAD LABEL."""

import argparse
import json
import statistics
from functools import partial
from pathlib import Path

import duckdb
import pymysql
from harness import CACHE, megabytes_of, quayside, timed
from minio import Minio

FILES = 40
COLUMNS = (
    "event_time DATETIME, event_id BIGINT, user_id BIGINT, event_type VARCHAR(32), region VARCHAR(16), "
    "product_id BIGINT, revenue DECIMAL(12,2)"
)
ROWS = """SELECT TIMESTAMP '2030-01-01' + to_seconds((hash(n) % 31536000)::BIGINT) AS event_time, n AS event_id,
    (hash(n, 1) % 1000000)::BIGINT AS user_id, ['view', 'cart', 'purchase'][1 + n % 3] AS event_type,
    'region_' || hash(n, 2) % 20 AS region, (hash(n, 3) % 50000)::BIGINT AS product_id,
    ((hash(n, 4) % 100000) * 0.01)::DECIMAL(12,2) AS revenue FROM range({}, {}) AS numbers(n)"""
CHECK = "SELECT count(*), sum(event_id), sum(user_id), sum(revenue), min(event_time), max(event_time) FROM {}"


def upload(rows: int, minio: Minio) -> Path:
    folder = CACHE / f"events-{rows}"
    folder.mkdir(exist_ok=True)
    for index in range(FILES):
        path = folder / f"part-{index:02}.parquet"
        if not path.exists():
            query = ROWS.format(rows * index // FILES, rows * (index + 1) // FILES)
            duckdb.execute(f"COPY ({query}) TO '{path}'")
    minio.upload(sorted(folder.iterdir()), folder.name)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows, minio = parser.parse_args().rows, Minio()
    folder = upload(rows, minio)
    expected = duckdb.execute(CHECK.format(f"'{folder}/*.parquet'")).fetchall()
    uri, keys = f"{minio.uri}/{folder.name}/*.parquet", minio.properties
    statements = {
        "INSERT": f'INSERT INTO events WITH LABEL once SELECT * FROM S3("uri" = "{uri}", "format" = "parquet", {keys})',
        "LOAD LABEL": f'LOAD LABEL once (DATA INFILE ("{uri}") INTO TABLE events) WITH S3 ({keys})',
    }
    size = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
    print(
        f"{rows:,} rows in {FILES} files, {size:.0f} MB; counts and sums agree with DuckDB, and a second run is refused"
    )
    print("\n| Statement | Median | Backends | Peak memory |\n| --- | --- | --- | --- |")
    for name, statement in statements.items():
        times, memory = [], 0.0
        for _ in range(3):
            with quayside() as server:
                server.sql(
                    f"CREATE TABLE events ({COLUMNS}) DUPLICATE KEY(event_time) DISTRIBUTED BY HASH(event_id) BUCKETS 8"
                )
                times.append(timed(partial(server.run_job, statement, "once")))
                memory = max(memory, megabytes_of(server.pid))
                backends = len(json.loads(server.sql("SHOW LOAD")[0][14])["BackendBytes"])
                try:
                    server.sql(statement)
                    raise AssertionError("the label loaded twice")
                except pymysql.OperationalError as refusal:
                    assert "has already been used" in str(refusal)
                assert server.sql(CHECK.format("events")) == expected
        print(f"| {name} | {statistics.median(times):.2f} s | {backends} | {memory:.0f} MB |")


if __name__ == "__main__":
    main()
