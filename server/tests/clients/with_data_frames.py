"""Each library writes a frame to a new table, or reads one, and must get the same rows back."""

import os
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow

POSTGRES = f"postgresql://u:pw@127.0.0.1:{os.environ['PGPORT']}/d"
MYSQL = f"mysql://u:pw@127.0.0.1:{os.environ['MYSQL_TCP_PORT']}/d"
ENGINES = [POSTGRES.replace(":", "+psycopg:", 1), MYSQL.replace(":", "+pymysql:", 1)]
AT = datetime(2031, 2, 3, 4, 5, 6)
ROWS = [
    {"id": 1, "name": "café\t'\\", "ratio": 0.1, "ok": True, "at": AT, "day": date(2031, 2, 3)},
    {"id": 2, "name": None, "ratio": None, "ok": False, "at": None, "day": None},
]
ITEMS = [{"id": 1, "name": "a", "price": Decimal("1.50"), "at": AT}, {"id": 2, "name": None, "price": None, "at": None}]


def fill_items() -> None:
    import psycopg

    with psycopg.connect(autocommit=True) as db:
        db.execute("INSERT INTO items (id, name, price, at) VALUES (1, 'a', 1.5, %s), (2, NULL, NULL, NULL)", [AT])


def pandas() -> None:
    import pandas
    import sqlalchemy

    for number, url in enumerate(ENGINES):
        engine, name = sqlalchemy.create_engine(url), f"of_pandas_{number}"
        for mode in ("fail", "replace", "append"):
            pandas.DataFrame(ROWS).to_sql(name, engine, if_exists=mode)
        found = pandas.read_sql(f"SELECT * FROM {name} ORDER BY id", engine).drop(columns="index")
        assert pyarrow.Table.from_pandas(found).to_pylist() == [row for row in ROWS for _ in range(2)], found
        assert len(pandas.read_sql_table(name, engine)) == 4


def polars() -> None:
    import polars

    for number, (url, engine) in enumerate([*((url, "sqlalchemy") for url in ENGINES), (POSTGRES, "adbc")]):
        polars.DataFrame(ROWS).write_database(f"of_polars_{number}", url, engine=engine)
        found = polars.read_database_uri(f"SELECT * FROM of_polars_{number} ORDER BY id", POSTGRES, engine="adbc")
        assert found.to_dicts() == ROWS, found


def connectorx() -> None:
    import connectorx

    fill_items()
    query = "SELECT id, name, price, at FROM items"
    for url in (POSTGRES, MYSQL):
        for parts in ({}, {"partition_on": "id", "partition_num": 2}):
            found = connectorx.read_sql(url, query, return_type="arrow", **parts)
            assert found.sort_by("id").to_pylist() == ITEMS, found
        assert len(connectorx.read_sql(url, query)) == 2


def adbc() -> None:
    import adbc_driver_postgresql.dbapi

    extras = {"bytes": b"\0\xff", "instant": AT.replace(tzinfo=UTC)}
    rows = [row | extras for row in ROWS]
    with adbc_driver_postgresql.dbapi.connect(POSTGRES) as db, db.cursor() as cursor:
        for mode in ("create", "replace", "create_append"):
            assert cursor.adbc_ingest("of_adbc", pyarrow.Table.from_pylist(rows), mode=mode) == 2
            db.commit()
        cursor.execute("SELECT DISTINCT * FROM of_adbc ORDER BY id")
        assert cursor.fetch_arrow_table().to_pylist() == rows
        cursor.execute("SELECT count(*) FROM of_adbc WHERE id = $1", (2,))
        assert cursor.fetchall() == [(2,)]
        assert db.adbc_get_table_schema("of_adbc").names == list(rows[0])


def ibis_on(url: str) -> None:
    import ibis
    import pandas

    fill_items()
    db = ibis.connect(url)
    assert db.list_tables() == ["cheap", "items"], db.list_tables()
    # DESCRIBE says Yes, as in Doris, and ibis knows only YES. A table with NULLs must be named in a query instead.
    items = db.sql("SELECT * FROM items") if url == MYSQL else db.table("items")
    assert items.select(*ITEMS[0]).order_by("id").to_pyarrow().to_pylist() == ITEMS

    sales = pandas.DataFrame({"id": [1, 2, 3], "city": ["Oslo", "Lima", "Oslo"], "amount": [1.5, 2.0, 4.0], "at": AT})
    table = db.create_table("sales", sales)
    assert table.order_by("id").execute().to_dict("records") == sales.to_dict("records")
    db.insert("sales", sales.assign(id=sales.id + 3))
    totals = table.filter(table.id > 1).group_by("city").aggregate(total=table.amount.sum(), n=ibis._.count())
    assert totals.order_by("city").execute().values.tolist() == [["Lima", 4.0, 2], ["Oslo", 9.5, 3]]

    lands = ibis.memtable({"city": ["Lima", "Rome"], "land": ["Peru", "Italy"]})
    joined = table.join(lands, "city").select("id", "land").order_by("id")
    assert joined.execute().values.tolist() == [[2, "Peru"], [5, "Peru"]]

    with table.filter(table.city == "Oslo").cache() as cached:
        db.insert("sales", sales, overwrite=True)
        assert (cached.count().execute(), table.count().execute()) == (4, 3)
    best = db.sql("SELECT city, max(amount) AS most FROM sales GROUP BY city")
    assert best.filter(best.most > 3).execute().values.tolist() == [["Oslo", 4.0]]

    assert db.create_view("early", table.filter(table.id < 3)).amount.sum().execute() == 3.5
    assert db.create_table("sales", sales[:1], overwrite=True).count().execute() == 1
    db.drop_view("early")
    # Another session sees none of the temporary tables.
    found = ibis.connect(url).list_tables()
    assert found == ["cheap", "items", "sales"], found


def ibis_mysql() -> None:
    ibis_on(MYSQL)


def ibis_postgres() -> None:
    ibis_on(POSTGRES)


globals()[sys.argv[1]]()
