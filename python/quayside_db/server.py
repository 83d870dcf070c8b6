"""A server in a child process."""

import contextlib
import os
import re
import subprocess
import tempfile
import time
import uuid
import weakref
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

import pymysql

from quayside_db import binary

if TYPE_CHECKING:
    import pyarrow

READY = re.compile(r"ready on .*postgres (\d+), mysql (\d+), http (\d+), flight (\d+).*\n")
# `quayside load` ends so when it has loaded every file, without and with rejected rows.
LOADED = (0, 3)


class Error(Exception):
    """The server did not start, or refused a statement or a load."""


class Frame(Protocol):
    """A table of pandas, polars, pyarrow or DuckDB."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def _stop(process: subprocess.Popen[bytes], scratch: tempfile.TemporaryDirectory[str]) -> None:
    process.terminate()
    process.wait()
    scratch.cleanup()


class Server:
    """Listens on free ports of 127.0.0.1. Without a `data_dir`, its data goes when it is closed.

    `settings` are the server's own, such as `mem_limit`. `database` is made if it is missing.
    """

    host = "127.0.0.1"

    def __init__(
        self, data_dir: str | os.PathLike[str] | None = None, database: str = "main", **settings: str | int | bool
    ) -> None:
        scratch = tempfile.TemporaryDirectory(prefix="quayside-")
        self._log = Path(scratch.name, "log")
        self.password = str(settings.pop("initial_root_password", ""))
        self.files = Path(str(settings.pop("user_files_secure_path", Path(scratch.name, "files")))).resolve()
        """The folder that `LOCAL()` reads and that exports write."""
        self.files.mkdir(exist_ok=True)
        settings = {"pg_port": 0, "mysql_port": 0, "http_port": 0, "arrow_flight_sql_port": 0, **settings}
        settings |= {"data_dir": str(data_dir or Path(scratch.name, "data")), "user_files_secure_path": str(self.files)}
        flags = [
            f"--{name.replace('_', '-')}={binary.spell(value)}"
            for name, value in settings.items()
            if not _is_secret(name)
        ]
        secrets = {name: value for name, value in settings.items() if _is_secret(name)}
        secrets |= {"initial_root_password": self.password} if self.password else {}
        with self._log.open("wb") as log:
            process = subprocess.Popen([binary.path(), "serve", *flags], stderr=log, env=binary.environment(secrets))
        self._close = weakref.finalize(self, _stop, process, scratch)
        try:
            while not (ready := READY.search(self.log)):
                if process.poll() is not None:
                    raise Error(f"the server did not start: {self.log}")
                time.sleep(0.005)
            self.postgres_port, self.mysql_port, self.http_port, self.flight_port = map(int, ready.groups())
            self._connection = pymysql.connect(
                host=self.host, port=self.mysql_port, user="root", password=self.password.encode(), autocommit=True
            )
            self.use(database)
        except BaseException:
            self._close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._connection.open:
            self._connection.close()
        self._close()

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def http_url(self) -> str:
        return f"http://{self.host}:{self.http_port}"

    def use(self, database: str) -> None:
        """Makes the database if it is missing. Names without one then mean its tables."""
        self.sql(f"CREATE DATABASE IF NOT EXISTS `{database.replace('`', '``')}`")
        self._connection.select_db(database)

    @property
    def database(self) -> str:
        return str(self.sql("SELECT database()")[0][0])

    def sql(self, statement: str, parameters: Sequence[object] | None = None) -> list[tuple[Any, ...]]:
        """Runs one statement in Doris's SQL. Each `%s` takes one of `parameters`."""
        with self._cursor() as cursor:
            cursor.execute(statement, _with_offsets(parameters))
            return list(cursor.fetchall())

    @contextlib.contextmanager
    def _cursor(self) -> Iterator[pymysql.cursors.Cursor]:
        if not self._connection.open:
            raise Error("the server is closed")
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except pymysql.Error as error:
            raise Error(error.args[-1]) from error

    def query(self, query: str, parameters: Sequence[object] | None = None) -> "pyarrow.Table":
        """The rows of a SELECT or a SHOW, over Flight SQL. It has the database and the variables that `sql` has."""
        from quayside_db import flight

        with self._cursor() as cursor:
            text = cursor.mogrify(query, _with_offsets(parameters))
        changed = sorted(set(self.sql("SHOW VARIABLES")) - set(self.sql("SHOW GLOBAL VARIABLES")))
        # Hexadecimal reads the same in every sql_mode.
        settings = [f"SET @@{name} = unhex('{value.encode().hex()}')" for name, value in changed]
        try:
            return flight.run(self.host, self.flight_port, self.password, [*settings, text])
        except flight.FAILURES as error:
            raise Error(str(error)) from error

    def load(
        self, rows: str | os.PathLike[str] | Frame, table: str, *, create: bool = False, **options: str | float | bool
    ) -> None:
        """Loads a file as `quayside load` does, and so only once. A frame is loaded at each call.

        `create` makes the table if it is missing. `options` are Stream Load's.
        """
        flags = ["--table", table if "." in table else f"{self.database}.{table}", "--url", self.http_url]
        flags += ["--create"] * create + [f"-o{name}={binary.spell(value)}" for name, value in options.items()]
        if isinstance(rows, str | os.PathLike):
            self._load(Path(rows), flags)
            return
        import pyarrow.parquet

        frame = pyarrow.table(rows)
        # These are pandas's names for an index that has none.
        frame = frame.drop_columns([name for name in frame.column_names if re.fullmatch(r"__index_level_\d+__", name)])
        with tempfile.TemporaryDirectory() as folder:
            pyarrow.parquet.write_table(frame, path := Path(folder, "frame.parquet"))
            self._load(path, [*flags, "--label-prefix", uuid.uuid4().hex])

    def _load(self, path: Path, flags: list[str]) -> None:
        command = [binary.path(), "load", *flags, "--", str(path)]
        environment = binary.environment({"password": self.password}) | {"no_proxy": self.host}
        ran = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )
        if ran.returncode not in LOADED:
            raise Error(ran.stdout.strip())


def _with_offsets(parameters: Sequence[object] | None) -> list[object] | None:
    """PyMySQL would drop a time's zone."""
    if parameters is None:
        return None
    return [value.isoformat(" ") if isinstance(value, datetime) else value for value in parameters]


def _is_secret(setting: str) -> bool:
    """The others go as flags, so that a misspelt one is refused."""
    return setting in ("cluster_secret", "storage_secret_key")
