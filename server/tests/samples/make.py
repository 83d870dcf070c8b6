"""Writes the files beside it, which tests load and the fuzzer starts from. It needs pyarrow."""

import os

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
