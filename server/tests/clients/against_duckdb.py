"""Seeded writes and queries on tables of many blocks, each answer against DuckDB's.

The generated comparison has small tables. These are large enough for a scan to skip blocks, for joins and sorts to
filter it as they run, and for delete vectors to be extended.
"""

import os
import random
import sys

import duckdb
import pymysql

ROWS = 60_000
rand = random.Random(int(sys.argv[1]))
ours = pymysql.connect(host="127.0.0.1", port=int(os.environ["MYSQL_TCP_PORT"]), user="root", database="d").cursor()
duck = duckdb.connect()
duck.execute("SET default_null_order = 'NULLS_FIRST_ON_ASC_LAST_ON_DESC'")
COLUMNS = "k BIGINT NOT NULL, seq INT NOT NULL, g INT, ts DATETIME, name VARCHAR(40), price DECIMAL(12,2), ratio DOUBLE"
NUMBERS = {"k": ROWS, "seq": 5, "g": 300, "price": 50, "ratio": 100}


def values(first: int, count: int, step: int) -> tuple[str, str]:
    """The same rows as a query for each system. The SQL is what both understand."""
    salt = rand.randrange(1, 1000)
    items = f"""number * {step} + {first} AS k, (number + {salt}) % 5 AS seq, nullif((number * {salt}) % 301, 7) AS g, {{}} AS ts,
        CASE number % 9 WHEN 0 THEN NULL WHEN 1 THEN '' WHEN 2 THEN concat('a rather long name ', number % 700)
            ELSE concat('n', (number + {salt}) % 40) END AS name,
        nullif((number * 31 + {salt}) % 10000 - 5000, 3) * 0.01 AS price, nullif((number * 7919) % 801 - 400, 9) / 4 AS ratio"""
    start, minutes = "TIMESTAMP '2030-01-01 00:00:00'", f"nullif(number * {step} + {first}, 77)"
    return (
        f"SELECT {items.format(f'minutes_add({start}, {minutes})')} FROM numbers('number' = '{count}')",
        f"SELECT {items.format(f'{start} + to_minutes({minutes})')} FROM range({count}) AS numbers(number)",
    )


def both(statement: str) -> None:
    assert ours.execute(statement) == duck.execute(statement).fetchall()[0][0], statement


def load(first: int, count: int, step: int) -> None:
    mine, theirs = values(first, count, step)
    for table in "dup", "uniq", "sequenced":
        ours.execute(f"INSERT INTO {table} {mine}")
    duck.execute(f"INSERT INTO dup {theirs}; INSERT OR REPLACE INTO uniq {theirs}")
    duck.execute(
        f"INSERT OR REPLACE INTO sequenced FROM ({theirs}) AS new "
        "WHERE NOT EXISTS (FROM sequenced AS old WHERE old.k = new.k AND old.seq > new.seq)"
    )


def condition() -> str:
    column = rand.choice([*NUMBERS])
    value, day = rand.randrange(-5, NUMBERS[column]), f"'2030-01-{rand.randrange(1, 32):02}'"
    more = rand.choice(["", ", NULL", ", 'n3', ''"])
    tests = [
        f"{column} {rand.choice(['=', '<', '<=', '>', '>=', '<>'])} {value}",
        f"{column} BETWEEN {value} AND {value + rand.choice([0, 3, 9000])}",
        f"({column} IS NULL OR {column} IN ({value}, 0, 2))",
        f"name {rand.choice(['=', '<>', '>', 'LIKE'])} '{rand.choice(['n7', '', 'a rather long name 2', 'n1%'])}'",
        f"CAST(ts AS DATE) {rand.choice(['=', '<', '>='])} {day}",
        f"date_trunc('month', ts) = '2030-0{rand.randrange(1, 3)}-01 00:00:00'",
        f"name {rand.choice(['', 'NOT'])} IN ('n1', 'a rather long name 11'{more})",
        f"ts > {day}",
        f"k % 97 = {value % 97}",
    ]
    return " AND ".join(rand.choices(tests, k=rand.randrange(1, 3)))


def query() -> str:
    table, other = rand.choices(["dup", "uniq", "sequenced"], k=2)
    where = f"WHERE {condition()}" if rand.random() < 0.7 else ""
    keys = ", ".join(
        rand.sample(["g", "name", "price", "seq", "hour(ts)", "day(ts)", "k % 20000"], rand.randrange(1, 4))
    )
    order = f"{rand.choice(['k', 'g', 'ts', 'name', 'price', 'ratio'])} {rand.choice(['ASC', 'DESC'])}"
    order += rand.choice(["", " NULLS FIRST", " NULLS LAST"])
    totals, key = "count(*), sum(k), sum(price), min(name), max(ts), sum(ratio)", rand.choice(["k", "g", "name", "ts"])
    side = f"(SELECT DISTINCT {key} AS other FROM {other} WHERE {condition()} AND k % 3 = 0 AND seq < 2)"
    rank = f"{rand.choice(['row_number', 'row_number', 'rank'])}() OVER (PARTITION BY {keys} ORDER BY {order}, k)"
    shapes = [
        f"SELECT {totals} FROM {table} {where}",
        f"SELECT min(k), max(g + 1), max(price) FROM {table} {where}",
        f"SELECT * FROM {table} {where} ORDER BY {order}, 1, 2, 3, 4, 5, 6, 7 LIMIT {rand.choice([1, 10, 300])}",
        f"SELECT count(*), sum(n * n), sum(s * n) FROM (SELECT count(*) AS n, sum(k) AS s FROM {table} {where} GROUP BY {keys}) AS t",
        f"SELECT name, count(DISTINCT g), sum(price * price - 1) FROM {table} {where} GROUP BY name ORDER BY name",
        (
            f"SELECT {totals} FROM {table} {rand.choice(['', 'RIGHT'])} JOIN {side} AS s "
            f"ON {key} {rand.choice(['=', '=', 'IS NOT DISTINCT FROM'])} other"
        ),
        f"SELECT {totals} FROM {table} WHERE {key} {rand.choice(['', 'NOT'])} IN {side}",
        (
            f"SELECT {totals}, sum(twin) FROM {table} JOIN (SELECT k AS id, g AS twin FROM {other}) AS t ON k = id + 1 "
            f"JOIN (SELECT k AS last FROM uniq) AS u ON last = id JOIN {side} AS s ON {key} = other AND last > twin"
        ),
        f"SELECT {totals} FROM {table} WHERE {rand.choice(['', 'NOT'])} EXISTS (SELECT 1 FROM {side} AS s WHERE other = {key})",
        f"SELECT count(*), sum(k) FROM (SELECT k, {rank} AS n FROM {table} {where}) AS t WHERE n = 1",
        f"SELECT * FROM {rand.choice(['uniq', 'sequenced'])} WHERE k = {rand.randrange(ROWS + 99)}",
    ]
    return rand.choice(shapes)


for name, model in {"dup": "DUPLICATE", "uniq": "UNIQUE", "sequenced": "UNIQUE"}.items():
    sequence = ", 'function_column.sequence_col' = 'seq'" * (name == "sequenced")
    ours.execute(
        f"CREATE TABLE {name} ({COLUMNS}) {model} KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 2 "
        f"PROPERTIES ('disable_auto_compaction' = 'true'{sequence})"
    )
    duck.execute(f"CREATE TABLE {name} ({COLUMNS}{', PRIMARY KEY (k)' * (name != 'dup')})")
load(0, ROWS, 1)
for _ in range(int(sys.argv[2])):
    key, table = rand.randrange(ROWS), rand.choice(["dup", "uniq"])
    match rand.randrange(9):
        case 0 | 1 | 2 | 3:
            load(key, rand.choice([1, 40, 300, 9000]), rand.choice([1, 7, 199]))
        case 4:
            both(f"DELETE FROM {table} WHERE {condition()} AND k % 11 = {key % 11}")
        case 5:
            both(f"DELETE FROM {table} WHERE k = {key}")
        case 6 | 7:
            both(f"UPDATE uniq SET g = g + 1, name = NULL, price = price * 2 WHERE k = {key}")
        case _:
            ours.execute(f"ADMIN COMPACT TABLE {rand.choice([table, 'sequenced'])}")
    for text in (query() for _ in range(8)):
        ours.execute(text)
        found, wanted = list(ours.fetchall()), duck.execute(text).fetchall()
        assert found == wanted, f"{text}\ngave {found[:5]}\nnot {wanted[:5]}"
