"""A server's HTTP port, as root, for setting the scene of a test."""

import base64
import contextlib
import http.client
import json
from collections.abc import Callable, Iterator
from typing import Any


class Server:
    def __init__(self, port: int) -> None:
        self.port = port
        self.login = {"Authorization": "Basic " + base64.b64encode(b"root:").decode()}

    def connect(self) -> contextlib.closing[http.client.HTTPConnection]:
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=180))

    def sql(self, script: str) -> list[list[Any]]:
        with self.connect() as connection:
            connection.request("POST", "/api/query/internal/d", json.dumps({"stmt": script}), self.login)
            reply = json.load(connection.getresponse())
        assert reply["code"] == 0, reply
        return reply["data"].get("data", [])

    def load(self, table: str, rows: str, **headers: str) -> dict[str, Any]:
        with self.connect() as connection:
            connection.request("PUT", f"/api/d/{table}/_stream_load", rows.encode(), self.login | headers)
            return json.load(connection.getresponse())

    @contextlib.contextmanager
    def open_load(self, table: str, **headers: str) -> Iterator[Callable[[str], None]]:
        """A load that runs until the block ends, and must succeed. It gives a function that sends more rows."""
        with self.connect() as connection:
            connection.putrequest("PUT", f"/api/d/{table}/_stream_load")
            for name, value in (self.login | headers | {"Transfer-Encoding": "chunked"}).items():
                connection.putheader(name, value)
            connection.endheaders()

            def send(rows: str) -> None:
                connection.send(b"%x\r\n%s\r\n" % (len(rows.encode()), rows.encode()))

            yield send
            send("")
            reply = json.load(connection.getresponse())
            assert reply["Status"] == "Success", reply
