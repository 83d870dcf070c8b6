"""Other programs read what Quayside writes."""

import csv
import io
import os
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import psycopg

db = psycopg.connect(autocommit=True)
COLUMNS = """id BIGINT, ok BOOLEAN, ratio DOUBLE, price DECIMAL(30,2), day DATE, at DATETIME(6), instant TIMESTAMPTZ(6),
    name STRING, bytes VARBINARY"""
TEXTS = ["", "\\N", "\\.", 'a,"b"', "tab\t", "line\r\n", "\\", " é ", "NULL"]


def row(n: int) -> tuple:
    at = datetime(1960 + n % 100, 2, 3, 4, 5, 6, n % 1_000_000)
    values = (n % 3 == 0, n / 7, Decimal(-(n**5)) / 100, at.date(), at, at.replace(tzinfo=UTC))
    values += (TEXTS[n % len(TEXTS)], n.to_bytes(3))
    return (n, *(None if (n + place) % 11 == 0 else value for place, value in enumerate(values)))


ROWS = [row(n) for n in range(20_000)]


def fill() -> None:
    db.execute(f"CREATE TABLE t ({COLUMNS})")
    with db.cursor().copy("COPY t FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["int8", "bool", "float8", "numeric", "date", "timestamp", "timestamptz", "text", "bytea"])
        for values in ROWS:
            copy.write_row(values)


def copied(statement: str) -> bytes:
    with db.cursor().copy(statement) as copy:
        return b"".join(copy)


def files() -> None:
    import duckdb
    import pyarrow.orc
    import pyarrow.parquet

    fill()
    root = psycopg.connect(user="root", password="sésame", autocommit=True)
    nested = "[id, NULL] AS list, map('k', [day]) AS pairs, named_struct('x', name) AS point"
    expected = [(*row, [row[0], None], [("k", [row[4]])], {"x": row[7]}) for row in ROWS]
    for format, codec in [("parquet", "snappy"), *(("orc", codec) for codec in ("zlib", "snappy", "zstd", "plain"))]:
        folder = Path(os.environ["SERVER_FILES"], format + codec)
        options = f"FORMAT AS {format} PROPERTIES ('compress_type' = '{codec}')"
        root.execute(f"SELECT *, {nested} FROM t ORDER BY id INTO OUTFILE 'file://{folder}/' {options}")
        [path] = folder.iterdir()
        found = [tuple(row.values()) for row in getattr(pyarrow, format).read_table(path).to_pylist()]
        for ours, theirs in zip(expected, found, strict=True):
            assert ours == theirs, (format, ours, theirs)
    [path] = Path(os.environ["SERVER_FILES"], "parquetsnappy").iterdir()
    found = duckdb.execute(f"SELECT id, price, \"at\", name, pairs FROM '{path}'").fetchall()
    assert found == [(row[0], row[3], row[5], row[7], {"k": [row[4]]}) for row in ROWS]

    options = "FORMAT AS csv_with_names PROPERTIES ('enclose' = '\"', 'column_separator' = ',', 'compress_type' = 'gz')"
    root.execute(f"SELECT id, day, name FROM t ORDER BY id INTO OUTFILE 'file://{path.parent}/text_' {options}")
    found = duckdb.execute(f"FROM read_csv('{path.parent}/text_*', nullstr = '\\N', allow_quoted_nulls = false)")
    assert found.fetchall() == [(row[0], row[4], row[7]) for row in ROWS]


def encodings() -> None:
    import duckdb
    import polars
    import pyarrow.parquet

    root = psycopg.connect(user="root", password="sésame", autocommit=True)
    # The last rows break the pattern of the first, from which the encodings are chosen.
    query = """SELECT CASE n WHEN 19998 THEN 9223372036854775807 WHEN 19999 THEN -9223372036854775807 ELSE n END AS id,
        CAST(CASE n WHEN 19998 THEN 2147483647 WHEN 19999 THEN -2147483648 ELSE nullif(n, 7) END AS INT) AS small,
        CAST(n * 0.01 AS DECIMAL(15,2)) AS price, days_add(DATE '2031-01-01', n) AS day,
        seconds_add(CAST('2031-01-01' AS DATETIME), n) AS seen, n % 3 AS kind, md5(CAST(n AS STRING)) AS name
        FROM (SELECT number AS n FROM numbers('number' = '20000')) t ORDER BY n"""
    expected = root.execute(query).fetchall()
    for name, options, rising in [("new", "", "DELTA_BINARY_PACKED"), ("old", "'parquet.version' = 'v1'", "PLAIN")]:
        folder = Path(os.environ["SERVER_FILES"], name)
        root.execute(f"{query} INTO OUTFILE 'file://{folder}/' FORMAT AS parquet PROPERTIES ({options})")
        [path] = folder.iterdir()
        group = pyarrow.parquet.read_metadata(path).row_group(0)
        used = [set(group.column(at).encodings) - {"RLE"} for at in range(group.num_columns)]
        assert used == [{rising}] * 5 + [{"PLAIN", "RLE_DICTIONARY"}, {"PLAIN"}], used
        assert [tuple(row.values()) for row in pyarrow.parquet.read_table(path).to_pylist()] == expected
        assert duckdb.execute(f"FROM '{path}'").fetchall() == expected
        assert polars.read_parquet(path).rows() == expected
        loaded = root.execute(f"SELECT * FROM LOCAL('file_path' = '{name}/*', 'format' = 'parquet') ORDER BY price")
        assert loaded.fetchall() == expected


def copy() -> None:
    fill()
    db.execute("CREATE TABLE again LIKE t")
    for options in ("", "(FORMAT csv, HEADER)", "(FORMAT binary)", "(DELIMITER '|', NULL 'none')", "CSV QUOTE ''''"):
        data = copied(f"COPY t TO STDOUT {options}")
        db.execute("TRUNCATE TABLE again")
        with db.cursor().copy(f"COPY again FROM STDIN {options}") as copy:
            for start in range(0, len(data), 9973):
                copy.write(data[start : start + 9973])
        assert db.execute("SELECT * FROM again ORDER BY id").fetchall() == ROWS, options

    data = copied(
        "COPY (SELECT '=1+1' AS \"@a\", -1, ' -x', DATE '2031-02-03') TO STDOUT (FORMAT csv, HEADER, SPREADSHEET_SAFE)"
    )
    [names, values] = csv.reader(io.StringIO(data.decode()))
    assert (names[0], values) == ("'@a", ["'=1+1", "-1", "' -x", str(date(2031, 2, 3))])

    db.execute("CREATE TABLE odd (id INT, v VARIANT, list ARRAY<VARBINARY>, at TIMESTAMPTZ)")
    db.execute("""INSERT INTO odd VALUES (1, '"12"', [X'00FF'], '1880-01-01 00:00:00+00:00')""")
    db.execute("SET time_zone = 'America/New_York'")
    data = copied("COPY odd TO STDOUT")
    with db.cursor().copy("COPY odd FROM STDIN") as copy:
        copy.write(data)
    db.execute("SET time_zone = 'UTC'")
    found = db.execute("SELECT CAST(v AS JSON), hex(list[1]), at FROM odd").fetchall()
    assert found == [("12", "00FF", datetime(1880, 1, 1, tzinfo=UTC))] * 2, found

    whole = copied("COPY t TO STDOUT (FORMAT binary)")
    for data in (whole[:-7], b"1\t2\n" * 9, whole[:19] + b"\0\x01\0\0\0\0"):
        try:
            with db.cursor().copy("COPY again FROM STDIN (FORMAT binary)") as copy:
                copy.write(data)
            raise AssertionError("damaged data was loaded")
        except psycopg.Error:
            assert db.execute("SELECT count(*) FROM again").fetchall() == [(len(ROWS),)]


globals()[sys.argv[1]]()
