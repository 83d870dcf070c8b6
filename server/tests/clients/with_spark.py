"""Spark creates a table over JDBC, appends to it and reads it back in parts. It also reads an export."""

import os
import sys
from datetime import date, datetime
from decimal import Decimal

os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost", "PYSPARK_PYTHON": sys.executable}

from pyspark.sql import SparkSession

SETTINGS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.extraClassPath": "/usr/share/java/postgresql.jar:/usr/share/java/mariadb-java-client.jar",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    "spark.sql.catalogImplementation": "in-memory",
    "spark.sql.maxMetadataStringLength": "1000",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
# Spark picks its MySQL dialect by the scheme, which MariaDB's driver accepts too.
URLS = {
    "mysql": f"jdbc:mysql://127.0.0.1:{os.environ['MYSQL_TCP_PORT']}/d?permitMysqlScheme",
    "postgres": f"jdbc:postgresql://127.0.0.1:{os.environ['PGPORT']}/d",
}
DRIVERS = {"mysql": "org.mariadb.jdbc.Driver", "postgres": "org.postgresql.Driver"}
SCHEMA = "id long, name string, price decimal(20,2), ratio double, ok boolean, at timestamp, day date, bytes binary"
AT = datetime(2031, 2, 3, 4, 5, 6)
ROWS = [(n, f"café'\\{n}", Decimal(n) / 4, n / 10, n % 2 == 0, AT, date(2031, 2, n), b"\0\xff") for n in range(1, 20)]
ROWS.append((20, *[None] * 7))


def parquet() -> None:
    import psycopg

    query = """SELECT number, CAST(number AS INT) AS small, CAST(number * 0.01 AS DECIMAL(15,2)) AS price,
        days_add(DATE '2031-01-01', number) AS day, seconds_add(CAST('2031-01-01' AS DATETIME), number) AS seen
        FROM numbers('number' = '5000') ORDER BY 1"""
    folder = f"file://{os.environ['SERVER_FILES']}/out/"
    with psycopg.connect(user="root", password="sésame", autocommit=True) as root:
        root.execute(f"{query} INTO OUTFILE '{folder}' FORMAT AS parquet")
        assert list(map(tuple, spark.read.parquet(folder).collect())) == root.execute(query).fetchall()


def run(port: str) -> None:
    url, login = URLS[port], {"user": "u", "password": "pw", "driver": DRIVERS[port]}
    for mode, rows in [("error", ROWS[15:]), ("overwrite", ROWS[:10]), ("append", ROWS[10:])]:
        spark.createDataFrame(rows, SCHEMA).write.jdbc(url, "of_spark", mode, login)

    parts = spark.read.jdbc(url, "of_spark", "id", 1, 20, 3, properties=login)
    assert parts.rdd.getNumPartitions() == 3
    found = sorted(map(tuple, parts.collect()))
    assert found == ROWS, found
    some = parts.where("price > 2 AND name LIKE 'caf%' AND ok AND day < DATE '2031-02-15'").select("id")
    assert "*GreaterThan(price," in some._jdf.queryExecution().executedPlan().toString()
    assert sorted(row.id for row in some.collect()) == [10, 12, 14]
    assert parts.count() == 20

    spark.createDataFrame(ROWS[:2], SCHEMA).write.option("truncate", True).jdbc(url, "of_spark", "overwrite", login)
    total = spark.read.format("jdbc").options(url=url, query="SELECT sum(price) AS total FROM of_spark", **login)
    assert total.load().first().total == Decimal("0.75")


spark = SparkSession.builder.master("local[1]").config(map=SETTINGS).getOrCreate()
if sys.argv[1] == "parquet":
    parquet()
else:
    run(sys.argv[1])
spark.stop()
