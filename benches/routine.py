"""Routine Load drains a JSON backlog, beside a Stream Load of the same rows."""

import contextlib
import ctypes
import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import confluent_kafka
from harness import CACHE, Server, quayside, timed

# librdkafka's mock cluster keeps about 5 MB of each partition.
PARTITIONS, ROWS, RUNS = 64, 1_280_000, 3
TABLE = (
    "CREATE TABLE t (at DATETIME, id BIGINT, user_id BIGINT, kind VARCHAR(16), revenue DECIMAL(12,2), note STRING) "
    "DUPLICATE KEY(at, id) DISTRIBUTED BY HASH(id) BUCKETS 8"
)


def event(n: int) -> bytes:
    at = f"2031-02-{n % 28 + 1:02} {n % 24:02}:{n % 59:02}:{n % 53:02}"
    fields = {"at": at, "id": n, "user_id": n * 7919 % 100003, "kind": f"kind_{n % 7}", "revenue": n % 9973 / 100}
    return json.dumps({**fields, "note": f"{n * 104729**9:064x}"[-64:]}).encode()


@contextlib.contextmanager
def mock_cluster() -> Iterator[str]:
    """The Python package has no call for this, so it goes to the library that the package bundles."""
    library = ctypes.CDLL(str(next(Path(confluent_kafka.__file__).parents[1].glob("confluent_kafka.libs/librdkafka*"))))
    library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    client = ctypes.c_void_p(library.rd_kafka_new(0, None, ctypes.create_string_buffer(512), 512))
    cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(client, 1))
    assert library.rd_kafka_mock_topic_create(cluster, b"events", PARTITIONS, 1) == 0
    try:
        yield library.rd_kafka_mock_cluster_bootstraps(cluster).decode()
    finally:
        library.rd_kafka_mock_cluster_destroy(cluster)


def drain(server: Server, brokers: str) -> None:
    server.sql(
        f"CREATE ROUTINE LOAD job ON t PROPERTIES ('format' = 'json') FROM KAFKA ('kafka_broker_list' = '{brokers}', "
        "'kafka_topic' = 'events', 'property.kafka_default_offsets' = 'OFFSET_BEGINNING')"
    )
    while json.loads((job := server.sql("SHOW ROUTINE LOAD")[0])[14])["loadedRows"] < ROWS:
        assert job[8] != "PAUSED", job
        time.sleep(0.02)


def run(brokers: str | None, path: Path) -> tuple[float, int]:
    with quayside() as server:
        server.sql(TABLE)
        seconds = timed(lambda: drain(server, brokers) if brokers else server.load("t", path, format="json"))
        assert server.sql("SELECT count(*), sum(id) FROM t") == [(ROWS, ROWS * (ROWS - 1) // 2)]
        return seconds, max(tablet[7] for tablet in server.sql("SHOW TABLETS FROM t"))


def main() -> None:
    path = CACHE / "events.json"
    with mock_cluster() as brokers, path.open("wb") as file:
        producer = confluent_kafka.Producer({"bootstrap.servers": brokers, "linger.ms": 1000})
        for partition in range(PARTITIONS):
            for value in map(event, range(partition, ROWS, PARTITIONS)):
                file.write(value + b"\n")
                producer.produce("events", value, partition=partition)
            assert producer.flush(60) == 0
        file.flush()
        del producer
        runs = [(run(None, path), run(brokers, path)) for _ in range(RUNS)]
    print(f"{ROWS:,} rows, {path.stat().st_size / 1e6:.0f} MB\n\n| Method | Median | Most rowsets in a tablet |")
    print("| --- | --- | --- |")
    for name, results in zip(["Stream Load", "Routine Load"], zip(*runs, strict=True), strict=True):
        print(f"| {name} | {statistics.median(r[0] for r in results):.2f} s | {max(r[1] for r in results)} |")


if __name__ == "__main__":
    main()
