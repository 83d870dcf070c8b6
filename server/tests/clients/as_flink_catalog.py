"""Sends what the catalog of Flink's Doris connector sends. The connector itself is published on Maven only."""

import os
from typing import Any

import pymysql

db = pymysql.connect(host="127.0.0.1", port=int(os.environ["MYSQL_TCP_PORT"]), user="u", password="pw")
# Each column's type in Doris, and the type that Flink must arrive at.
TYPES = {
    "id": ("VARCHAR(65533)", "VARCHAR(65533)"),
    "flag": ("BOOLEAN", "BOOLEAN"),
    "tiny": ("TINYINT", "TINYINT"),
    "small": ("SMALLINT", "SMALLINT"),
    "medium": ("INT", "INT"),
    "big": ("BIGINT", "BIGINT"),
    "huge": ("LARGEINT", "STRING"),
    "single": ("FLOAT", "FLOAT"),
    "ratio": ("DOUBLE", "DOUBLE"),
    "price": ("DECIMALV3(20,4)", "DECIMAL(20,4)"),
    "code": ("CHAR(9)", "CHAR(9)"),
    "note": ("STRING", "VARCHAR(2147483647)"),
    "day": ("DATEV2", "DATE"),
    "second": ("DATETIMEV2(0)", "TIMESTAMP(0)"),
    "micro": ("DATETIMEV2(6)", "TIMESTAMP(6)"),
    "doc": ("JSON", "STRING"),
    "anything": ("VARIANT", "STRING"),
    "list": ("ARRAY<INT>", "STRING"),
    "pairs": ("MAP<STRING,INT>", "STRING"),
    "parts": ("STRUCT<a:INT>", "STRING"),
    "address": ("IPV4", "STRING"),
}


def query(text: str) -> list[dict[str, Any]]:
    cursor = db.cursor(pymysql.cursors.DictCursor)
    cursor.execute(text)
    return list(cursor.fetchall())


def databases() -> set[str]:
    return {row["SCHEMA_NAME"] for row in query("SELECT `SCHEMA_NAME` FROM `INFORMATION_SCHEMA`.`SCHEMATA`;")}


def tables() -> list[str]:
    rows = query("SELECT TABLE_NAME FROM information_schema.`TABLES` WHERE TABLE_SCHEMA = 'lake'")
    return [row["TABLE_NAME"] for row in rows]


def flink_type(column: dict[str, Any]) -> str:
    # JDBC reads a NULL number as 0.
    name, size, digits = column["DATA_TYPE"].upper(), column["COLUMN_SIZE"] or 0, column["DECIMAL_DIGITS"] or 0
    match name:
        case "TINYINT" if size == 0:
            return "BOOLEAN"
        case "CHAR" | "VARCHAR":
            return f"{name}({size})"
        case "DECIMAL":
            return f"DECIMAL({size},{digits})"
        case "DATETIME":
            return f"TIMESTAMP({digits})"
        case "LARGEINT" | "BIGINT UNSIGNED" | "JSON" | "VARIANT" | "ARRAY" | "MAP" | "STRUCT" | "IPV4":
            return "STRING"
    return name


assert "lake" not in databases()
query("CREATE DATABASE IF NOT EXISTS lake")
assert "lake" in databases() and tables() == []
columns = ",".join(f"`{name}` {declared} COMMENT ''" for name, (declared, _) in TYPES.items())
query(
    f"CREATE TABLE IF NOT EXISTS `lake`.`kinds`({columns} ) UNIQUE KEY(`id`) COMMENT 'it\\'s new' "
    " DISTRIBUTED BY HASH(`id`) BUCKETS AUTO  PROPERTIES ('replication_num'='1','light_schema_change'='true')"
)
assert tables() == ["kinds"]

described = query(
    "SELECT COLUMN_NAME,DATA_TYPE,COLUMN_SIZE,DECIMAL_DIGITS FROM `information_schema`.`COLUMNS` "
    "WHERE `TABLE_SCHEMA`= 'lake' AND `TABLE_NAME`= 'kinds'"
)
# The query has no ORDER BY, yet its order becomes that of the table in Flink.
found = [(column["COLUMN_NAME"], flink_type(column)) for column in described]
assert found == [(name, wanted) for name, (_, wanted) in TYPES.items()], found
[frontend] = query("SHOW FRONTENDS")
assert f"{frontend['Host']}:{frontend['HttpPort']}" == f"127.0.0.1:{os.environ['HTTP_PORT']}"
assert frontend["ArrowFlightSqlPort"] == int(os.environ["FLIGHT_PORT"])

query("DROP TABLE IF EXISTS lake.kinds")
assert tables() == []
query("DROP DATABASE IF EXISTS lake")
assert "lake" not in databases()
