from datetime import datetime
from decimal import Decimal

import psycopg

rows = [
    (1, "tab\tline\n\\", Decimal("-123456789012345678901234567890123456.78"), datetime(2031, 2, 3, 4, 5, 6, 7), True),
    (2, "", None, None, None),
]
db = psycopg.connect()
with db.cursor().copy("COPY items FROM STDIN") as copy:
    for row in rows:
        copy.write_row(row)
assert psycopg.connect().execute("SELECT count(*) FROM items").fetchone() == (0,)

for statement, body, failure in [
    ("COPY items (id) FROM STDIN", "3\nfour\n", psycopg.DataError),
    ("COPY absent FROM STDIN", "3\n", psycopg.errors.UndefinedTable),
    ("COPY items (id) FROM STDIN", None, KeyError),
]:
    try:
        with db.transaction():
            db.execute("INSERT INTO items (id) VALUES (9)")
            with db.cursor().copy(statement) as copy:
                copy.write(body or "8\n")
                if body is None:
                    raise KeyError
        raise AssertionError(statement)
    except failure:
        pass
db.commit()

for binary in (False, True):
    assert db.execute("SELECT * FROM items ORDER BY id", binary=binary).fetchall() == rows
assert db.execute("SELECT id FROM items WHERE price = %b AND at = %b", rows[0][2:4]).fetchall() == [(1,)]
assert db.execute("UPDATE items SET name = %s WHERE id = %s", ("new", "2")).rowcount == 1
