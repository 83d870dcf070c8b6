"""Loads 40 Parquet files from MinIO by INSERT ... SELECT FROM S3() and by LOAD LABEL."""

import argparse
import json
import shlex
import statistics
import subprocess
import time
from pathlib import Path

import duckdb
import pymysql
from harness import CACHE, Server, peak_megabytes, quayside, timed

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


def start_minio() -> dict[str, str]:
    script = Path(__file__).parent.parent / "scripts" / "services"
    exports = subprocess.run([script, "up", "s3"], check=True, stdout=subprocess.PIPE, text=True).stdout
    return dict(word.split("=", 1) for word in shlex.split(exports) if "=" in word)


def upload(rows: int, s3: dict[str, str]) -> Path:
    folder = CACHE / f"events-{rows}"
    folder.mkdir(exist_ok=True)
    for index in range(FILES):
        path = folder / f"part-{index:02}.parquet"
        if not path.exists():
            duckdb.sql(ROWS.format(rows * index // FILES, rows * (index + 1) // FILES)).write_parquet(str(path))
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", f"{s3['QS_S3_ACCESS_KEY']}:{s3['QS_S3_SECRET_KEY']}"]
        url = f"{s3['QS_S3_ENDPOINT']}/{s3['QS_S3_BUCKET']}/{folder.name}/{path.name}"
        unsigned = ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        subprocess.run(["curl", "-fsS", "--noproxy", "*", *signing, *unsigned, "-T", path, url], check=True)
    return folder


def run_job(server: Server, statement: str, label: str) -> None:
    server.sql(statement)
    while (job := server.sql(f"SHOW LOAD WHERE LABEL = '{label}'")[0])[2] in ("PENDING", "LOADING"):
        time.sleep(0.02)
    assert job[2] == "FINISHED", job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows, s3 = parser.parse_args().rows, start_minio()
    folder = upload(rows, s3)
    expected = duckdb.sql(CHECK.format(f"'{folder}/*.parquet'")).fetchall()
    uri = f"s3://{s3['QS_S3_BUCKET']}/{folder.name}/*.parquet"
    keys = (
        f'"s3.endpoint" = "{s3["QS_S3_ENDPOINT"]}", "s3.access_key" = "{s3["QS_S3_ACCESS_KEY"]}", '
        f'"s3.secret_key" = "{s3["QS_S3_SECRET_KEY"]}"'
    )
    statements = {
        "INSERT": f'INSERT INTO events WITH LABEL once SELECT * FROM S3("uri" = "{uri}", "format" = "parquet", {keys})',
        "LOAD LABEL": f'LOAD LABEL once (DATA INFILE ("{uri}") INTO TABLE events) WITH S3 ({keys})',
    }
    size = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
    print(f"{rows:,} rows in {FILES} files, {size:.0f} MB; counts and sums agree with DuckDB, and a second run is refused")
    print("\n| Statement | Median | Backends | Peak memory |\n| --- | --- | --- | --- |")
    for name, statement in statements.items():
        times, memory = [], 0.0
        for _ in range(3):
            with quayside() as server:
                server.sql(f"CREATE TABLE events ({COLUMNS}) DUPLICATE KEY(event_time) DISTRIBUTED BY HASH(event_id) BUCKETS 8")
                times.append(timed(lambda: run_job(server, statement, "once")))  # noqa: B023
                memory = max(memory, peak_megabytes(server.pid))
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
