"""Calls the tools of doris-mcp-server over its standard input and output, as an assistant's host does."""

import json
import os
import subprocess
from typing import Any

import psycopg

SETTINGS = {
    "DORIS_HOST": "127.0.0.1",
    "DORIS_PORT": os.environ["MYSQL_TCP_PORT"],
    "DORIS_FE_HTTP_PORT": os.environ["HTTP_PORT"],
    "DORIS_BE_WEBSERVER_PORT": os.environ["HTTP_PORT"],
    "DORIS_USER": "u",
    "DORIS_PASSWORD": "pw",
    "DORIS_DATABASE": "d",
    "OTEL_SDK_DISABLED": "true",
}


def send(**message: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)


def ask(method: str, **params: Any) -> Any:
    send(id=1, method=method, params=params)
    answer = next(message for message in map(json.loads, server.stdout) if "id" in message)
    assert "result" in answer, answer
    return answer["result"]


def call(domain: str, tool: str, **arguments: Any) -> Any:
    # A call without arguments probes the server and lists the tools that it can serve.
    version = ask("tools/call", name=domain, arguments={})["structuredContent"]["manifest_version"]
    request = {"child_tool": tool, "arguments": arguments, "manifest_version": version}
    answer = ask("tools/call", name=domain, arguments=request)["structuredContent"]
    assert answer["mode"] == "result" and answer["data"]["status"] == "success", answer
    return answer["data"]["data"]


with psycopg.connect(autocommit=True) as db:
    db.execute("INSERT INTO items (id, name, price) VALUES (1, 'café', 1.5), (2, NULL, 9)")

with subprocess.Popen(
    ["doris-mcp-server", "--transport", "stdio"],
    env=os.environ | SETTINGS,
    stdin=subprocess.PIPE,
    stdout=subprocess.PIPE,
    encoding="utf-8",
) as server:
    ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "test", "version": "1"})
    send(method="notifications/initialized")

    assert "d" in [item["name"] for item in call("doris_catalog", "list_databases")["items"]]
    tables = call("doris_catalog", "list_tables", database="d")["items"]
    assert [(table["name"], table["type"]) for table in tables] == [("cheap", "view"), ("items", "table")]

    about = call("doris_catalog", "get_table_context", database="d", table="items")
    columns = [(c["column_name"], c["data_type"], c["is_nullable"]) for c in about["schema"]["data"]["columns"]]
    assert columns == [
        ("id", "int", False),
        ("name", "varchar(20)", True),
        ("price", "decimal(38,2)", True),
        ("at", "datetime(6)", True),
        ("ok", "boolean", True),
    ]
    comments = about["comments"]["data"]
    assert (comments["table"]["comment"], comments["columns"]["id"]) == ("for sale", "the key")
    assert call("doris_catalog", "get_table_size", database="d", table="items")["row_count"] == 2

    rows = call("doris_query", "execute_query", sql="SELECT id, name FROM items WHERE price > 1 ORDER BY id")["rows"]
    assert rows == [{"id": 1, "name": "café"}, {"id": 2, "name": None}], rows
    assert "table=items" in call("doris_query", "explain_query", sql="SELECT * FROM items")["plan_text"]
