from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import pyarrow
import pytest
from quayside_db import Error, Server


def test_a_file_loads_once_and_comes_back_typed(quayside: Server, tmp_path: Path) -> None:
    path = tmp_path / "sales.csv"
    path.write_text('id,day,city,amount\n1,2031-02-03,"Oslo, %s",1.50\n2,,,\n')
    for _ in range(2):
        quayside.load(path, "sales", create=True)
    found = quayside.query("SELECT * FROM sales WHERE city = %s OR id = 2 ORDER BY id -- both", ["Oslo, %s"])
    assert found.to_pydict() == {
        "id": [1, 2],
        "day": [date(2031, 2, 3), None],
        "city": ["Oslo, %s", ""],
        "amount": [Decimal("1.50"), None],
    }
    assert quayside.query("SELECT id FROM sales WHERE id > 9;").schema.types == [pyarrow.int64()]


def test_a_frame_loads_at_each_call(quayside: Server) -> None:
    assert quayside.sql("SHOW TABLES") == []
    frame = pyarrow.table({"id": [1, 2], "tags": [["a", None], []]})
    for _ in range(2):
        quayside.load(frame, "tagged", create=True)
    assert quayside.query("SELECT * FROM tagged ORDER BY id").to_pylist() == frame.take([0, 0, 1, 1]).to_pylist()


def test_a_time_keeps_its_zone(quayside: Server) -> None:
    at = datetime(2031, 2, 3, tzinfo=timezone(timedelta(hours=5)))
    assert quayside.query("SELECT CAST(%s AS TIMESTAMPTZ) AS at", [at])["at"].to_pylist() == [at]


def test_a_query_takes_show_and_has_the_variables_that_were_set() -> None:
    with Server(initial_root_password="sésame") as server:
        server.sql("CREATE TABLE t (id INT)")
        assert server.query("SHOW TABLES").to_pydict() == {"Tables_in_main": ["t"]}
        server.sql("SET time_zone = '+05:00', sql_mode = 'NO_BACKSLASH_ESCAPES'")
        long = "\\'?" * 100
        found = server.query("SELECT %s AS a, hour(from_unixtime(0)) AS a", [long])
        assert [column.to_pylist() for column in found.columns] == [[long], [5]]


def test_a_failure_names_its_cause_and_loads_nothing(quayside: Server) -> None:
    quayside.sql("CREATE TABLE t (id INT)")
    frame = pyarrow.table({"id": ["1", "one"]})
    with pytest.raises(Error, match="one"):
        quayside.load(frame, "t")
    with pytest.raises(Error, match="missing"):
        quayside.query("SELECT missing FROM t")
    assert quayside.sql("SELECT * FROM t") == []
    quayside.load(frame, "t", max_filter_ratio=0.5)
    assert quayside.sql("SELECT * FROM t") == [(1,)]


def test_data_outlives_a_server_with_a_folder(tmp_path: Path) -> None:
    with Server(tmp_path, initial_root_password="sésame") as server:
        server.load(pyarrow.table({"id": [7]}), "t", create=True)
        with pytest.raises(Error, match="did not start"):
            Server(tmp_path)
    with Server(tmp_path, initial_root_password="sésame") as server:
        assert server.sql("SELECT * FROM t") == [(7,)]
    with pytest.raises(Error, match="mem-limt"):
        Server(mem_limt=1)
