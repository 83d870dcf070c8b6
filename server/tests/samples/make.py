"""Writes the files beside it, which tests load and the fuzzer starts from. It needs pyarrow and polars."""

import os

import polars
import pyarrow as pa
from pyarrow import orc, parquet

IDS = range(40)
ROWS = pa.table(
    {
        "id": pa.array(IDS, pa.int64()),
        "name": ["n" * (1 + row % 4) for row in IDS],
        "list": pa.array([[[row] * (row % 3)] * (row % 4) for row in IDS], pa.list_(pa.list_(pa.int32()))),
        "pairs": pa.array([{"a": row, "b": None} for row in IDS], pa.map_(pa.string(), pa.int32())),
    }
)

os.chdir(os.path.dirname(os.path.abspath(__file__)))
orc.write_table(ROWS, "plain.orc", dictionary_key_size_threshold=1.0)
orc.write_table(ROWS, "zlib.orc", compression="zlib", file_version="0.11")
for codec in ("snappy", "lz4", "zstd"):
    orc.write_table(ROWS, f"{codec}.orc", compression=codec)
for name, options in {
    "v1": {"compression": "none", "column_encoding": {"name": "DELTA_BYTE_ARRAY"}, "use_dictionary": ["id"]},
    "v2": {"data_page_version": "2.0", "column_encoding": {"name": "DELTA_LENGTH_BYTE_ARRAY"}, "use_dictionary": False},
    "checksums": {"compression": "none", "write_page_checksum": True},
}.items():
    parquet.write_table(ROWS, f"{name}.parquet", store_schema=False, **options)
with pa.ipc.new_stream("zstd.arrow", ROWS.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
    writer.write_table(ROWS)

# In nanoseconds. Arrow's writer gives a time before 1970 a negative fraction.
TIMES = [-304707110750000000, -1, None, 1700000000123456789, 1700006399999999700]
orc.write_table(
    pa.table(
        {
            "id": range(5),
            "ts": pa.array(TIMES, pa.timestamp("ns")),
            "instant": pa.array(TIMES, pa.timestamp("ns", "UTC")),
            "far": pa.array([-62135596800000000, -250000, None, 0, 253402300799999999], pa.timestamp("us")),
            "inside": pa.array(
                [None, [], [None, {"ts": None}], [{"ts": TIMES[0]}], [None, {"ts": TIMES[3]}]],
                pa.list_(pa.struct({"ts": pa.timestamp("ns")})),
            ),
            "either": pa.UnionArray.from_sparse(
                pa.array([0, 1, 0, 1, 0], pa.int8()),
                [pa.array([1, None, None, None, 5]), pa.array([None, "b", None, "d", None])],
            ),
        }
    ),
    "times.orc",
)

UUID = bytes.fromhex("9b2f6c1e83d44a57b1c05e7d2a90f3c8")
UUIDS = pa.ExtensionArray.from_storage(pa.uuid(), pa.array([UUID, None], pa.binary(16)))
KINDS = pa.table(
    {
        "id": [1, 2],
        "uuid": UUIDS,
        "uuids": pa.ListArray.from_arrays([0, 2, 2], UUIDS),
        "raw": [b"\x9f\x00\xff\x80", b"abcd"],
        "raws": [[b"ok", b"\xff"], [b"ok"]],
        "day": [b"2030-01-02", None],
        "huge": pa.array([10**39 - 1, 5], pa.decimal256(39, 0)),
        "unsigned": pa.array([2**64 - 1, 0], pa.uint64()),
        "half": pa.array([1.5, -0.25], pa.float16()),
    }
)
parquet.write_table(KINDS, "kinds.parquet", store_schema=False)
with pa.ipc.new_file("kinds.arrow", KINDS.schema) as writer:
    writer.write_table(KINDS)

FRAME = polars.DataFrame(
    {"id": [1, 2], "name": ["a", None], "kind": polars.Series(["x", "y"], dtype=polars.Categorical)}
)
FRAME.write_ipc("polars.feather", compression="zstd")
