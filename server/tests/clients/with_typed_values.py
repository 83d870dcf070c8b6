import ipaddress
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import psycopg
import pymysql

row = (
    ipaddress.ip_address("10.0.0.1"),
    ipaddress.ip_address("2001:db8::1"),
    Decimal("-" + "9" * 60 + ".25"),
    datetime(2031, 10, 26, 0, 30, 0, 7, UTC),
    -timedelta(hours=100, microseconds=5),
    b"\x00\xff",
)
db = psycopg.connect(host="127.0.0.1", port=sys.argv[1], user="root", dbname="d", autocommit=True)
db.execute("SET time_zone = 'Europe/Oslo'")
db.execute("CREATE TABLE t (a IPV4, b IPV6, c DECIMAL(76, 2), d TIMESTAMPTZ(6), e TIME(6), f VARBINARY)")
db.execute("INSERT INTO t VALUES (%b, %b, %b, %b, %b, %b)", row)
db.execute("INSERT INTO t VALUES (%t, %t, %t, %t, %t, %t)", row)
assert db.execute("SELECT j -> %s FROM (SELECT CAST('[7]' AS JSON) AS j) q", ["$[0]"]).fetchall() == [(7,)]
for binary in (False, True):
    # Python takes no time in the hour that Oslo repeats for equal to one in another zone.
    found = db.execute("SELECT * FROM t", binary=binary).fetchall()
    assert [(*each[:3], each[3].astimezone(UTC), *each[4:]) for each in found] == [row, row]

door = {"host": "127.0.0.1", "port": int(sys.argv[2]), "user": "root", "database": "d"}
cursor = pymysql.connect(**door, local_infile=True, autocommit=True).cursor()
cursor.execute("SELECT a, c, e, f FROM t LIMIT 1")
assert cursor.fetchall() == (("10.0.0.1", row[2], row[4], row[5]),)

cursor.execute("CREATE TABLE loaded (k INT, twice INT)")
with tempfile.NamedTemporaryFile("w") as file:
    file.writelines(["k,other\n", *(f"{k},x\n" for k in range(100_000))])
    file.flush()
    load = f"LOAD DATA LOCAL INFILE '{file.name}' INTO TABLE loaded COLUMNS TERMINATED BY ','"
    for client, statement, cause in [
        (cursor, load + " (k, @other)", "not a valid int"),
        (pymysql.connect(**door).cursor(), load, "does not allow LOAD DATA LOCAL"),
    ]:
        try:
            client.execute(statement)
            raise AssertionError(statement)
        except pymysql.MySQLError as error:
            assert cause in str(error), error
    assert cursor.execute(load + " IGNORE 1 LINES (k, @other) SET (twice = k * 2)") == 100_000
cursor.execute("SELECT count(*), max(twice) FROM loaded")
assert cursor.fetchall() == ((100_000, 199_998),)
