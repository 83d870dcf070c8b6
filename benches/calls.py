"""Times every function on a million rows, through its example in docs/functions.md."""

import argparse
import functools
import re
import sys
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
    # The example may use another of its names.
    call = re.search(rf"\b{name}\(", example, re.IGNORECASE) or re.match(r"\w+\(", example)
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
    if name.startswith("match_"):
        return f"SELECT count(s {name} 'abc') FROM sample"
    if family.startswith(("Aggregate", "Window")) or re.search(r"\b(id|n|s)\b", re.sub("'[^']*'", "", example)):
        return f"SELECT count(v) FROM (SELECT {example} AS v FROM sample) q"
    for start, end in arguments(name, example):
        if example[start:end].strip() == "NULL":
            continue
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


# Those whose example is an operator, or has no argument that a column could stand for.
CALLS = {
    "bitmap_count": "bitmap_count(to_bitmap(7))",
    "hll_cardinality": "hll_cardinality(hll_hash(7))",
    "extract": "extract(YEAR FROM days_add('2024-01-01', n))",
    "like": "like('harbour', '%bo%')",
    "regexp": "regexp('harbour', 'b[a-z]+r')",
    "uuid": "concat(uuid(), n)",
    "uuid_numeric": "greatest(uuid_numeric(), n)",
}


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
        server.sql("SET query_timeout = 5")
        for family, name, example in examples():
            if not re.search(options.only, name):
                continue
            try:
                query = query_for(server, family, name, CALLS.get(name, example), options.rows)
                if query is None:
                    untimed.append(name)
                    continue
                seconds = timed(functools.partial(server.sql, query))
            except MySQLError as error:
                untimed.append(f"{name} ({error})")
                continue
            print(f"{name} {seconds * 1000:.0f} ms", file=sys.stderr)
            families.setdefault(family, []).append((seconds * 1000, name))
    print("| Family | Functions | Median, ms | The slowest, ms |\n| --- | --- | --- | --- |")
    for family, times in families.items():
        times.sort(reverse=True)
        slowest = ", ".join(f"`{name}` {millis:.0f}" for millis, name in times[:3])
        print(f"| {family} | {len(times)} | {times[len(times) // 2][0]:.0f} | {slowest} |")
    print("Not timed:", ", ".join(untimed))


if __name__ == "__main__":
    main()
