"""Times every function on a million rows, through its example in docs/functions.md."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

from harness import Server, quayside, timed
from pymysql import MySQLError

PAGE = Path(__file__).parent.parent / "docs" / "functions.md"
ENTRY = re.compile(r"\| `(\w+)`.* \| `(.+?)` \| (?:`.*`|[^`|]*) \|$")
TOKEN = re.compile(r"'(?:[^'\\]|\\.)*'|.", re.DOTALL)


def examples() -> Iterator[tuple[str, str, str]]:
    """Each function's family, name and example."""
    family = ""
    for line in PAGE.read_text().splitlines():
        family = line[3:] if line.startswith("## ") else family
        if entry := ENTRY.match(line):
            yield family, entry[1], entry[2].replace("\\|", "|")


def arguments(name: str, example: str) -> Iterator[tuple[int, int]]:
    """Where each argument of the function's call starts and ends."""
    call = re.search(rf"\b{name}\(", example, re.IGNORECASE)
    if not call:
        return
    start, depth = call.end(), 0
    for token in TOKEN.finditer(example, start):
        if depth == 0 and token[0] in ",)":
            yield start, token.start()
            start = token.end()
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth < 0:
            return


def query_for(server: Server, family: str, name: str, example: str, rows: int) -> str | None:
    """A query that calls the function for each row. `None` if no argument can be a column."""
    if family.startswith(("Aggregate", "Window")) or re.search(rf"\b{name}\([^']*\b(id|n|s)\b", example):
        return f"SELECT count(v) FROM (SELECT {example} AS v FROM sample) q"
    for start, end in arguments(name, example):
        call = f"{example[:start]}a{example[end:]}"
        source = f"LATERAL VIEW {call} x AS v" if "explode" in name else ""
        query = f"SELECT count({'1' if source else call}) FROM input {source}"
        server.sql("DROP TABLE IF EXISTS input FORCE")
        try:
            server.sql(f'CREATE TABLE input AS SELECT number, {example[start:end]} AS a FROM numbers("number" = "0")')
            server.sql(query)
        except MySQLError:
            continue
        server.sql(f'INSERT INTO input SELECT number, {example[start:end]} FROM numbers("number" = "{rows}")')
        return query
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", default="", help="a regular expression for the functions' names")
    options = parser.parse_args()
    families: dict[str, list[tuple[float, str]]] = {}
    untimed = []
    with quayside() as server:
        server.sql(
            "CREATE TABLE sample AS SELECT CAST(number + 1 AS INT) AS id, "
            "CAST(nullif(number * 7919 % 1000, 0) AS INT) AS n, left(md5(number), 3) AS s "
            f'FROM numbers("number" = "{options.rows}")'
        )
        for family, name, example in examples():
            if not re.search(options.only, name):
                continue
            try:
                query = query_for(server, family, name, example, options.rows)
                if query is None:
                    untimed.append(name)
                    continue
                seconds = min(timed(lambda query=query: server.sql(query)) for _ in range(2))  # type: ignore[misc]
            except MySQLError as error:
                untimed.append(f"{name} ({error})")
                continue
            families.setdefault(family, []).append((seconds * 1000, name))
    print("| Family | Functions | Median, ms | The slowest, ms |\n| --- | --- | --- | --- |")
    for family, times in families.items():
        times.sort(reverse=True)
        slowest = ", ".join(f"`{name}` {millis:.0f}" for millis, name in times[:3])
        print(f"| {family} | {len(times)} | {times[len(times) // 2][0]:.0f} | {slowest} |")
    print("Not timed:", ", ".join(untimed))


if __name__ == "__main__":
    main()
