"""The tables that are loaded, and what is loaded into them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

# Names with Doris's types. A type that ends in "?" may be NULL.
Columns = dict[str, str]
Method = Literal["stream", "s3", "broker", "copy", "values", "postgres batch", "mysql batch", "create", "table"]


@dataclass(frozen=True)
class Table:
    columns: Columns
    key: list[str]
    hashed: str
    # Rows with one key replace each other in a UNIQUE table, and are summed in an AGGREGATE one.
    model: Literal["DUPLICATE", "UNIQUE", "AGGREGATE"] = "DUPLICATE"
    name: str = "t"
    buckets: int = 8
    partitioned_by_day: str = ""

    @property
    def names(self) -> list[str]:
        return self.key + [name for name in self.columns if name not in self.key]

    def totals(self) -> str:
        """Exact sums that every value has a part in."""

        def term(name: str, of: str) -> str:
            terms = {
                "ARRAY": f"size({name})",
                "VARCHAR": f"length({name})",
                "DATETIME": f"day({name}) + second({name})",
                "DATE": f"year({name}) + day({name})",
                "BIGINT": f"{name} % 1000003",
                "DOUBLE": f"floor({name} * 16)",
            }
            return next((term for start, term in terms.items() if of.startswith(start)), name)

        return ", ".join(["count(*)", *(f"sum({term(name, of)})" for name, of in self.columns.items())])


@dataclass(frozen=True)
class Source:
    path: Path
    fields: Columns
    # How Quayside gets the rows. The peers read the file, unless it holds a statement or a batch.
    method: Method = "stream"
    quoted: bool = False
    is_one_array: bool = False
    # For JSON: the object that holds a field, if it is not at the top.
    parents: dict[str, str] = field(default_factory=dict)
    derived: dict[str, str] = field(default_factory=dict)
    where: str = ""

    @property
    def format(self) -> str:
        return self.path.suffixes[-2 if self.compression else -1][1:]

    @property
    def compression(self) -> str:
        return {".gz": "gz", ".zst": "zstd"}.get(self.path.suffix, "")

    def path_of(self, name: str) -> str:
        return f"{self.parents[name]}.{name}" if name in self.parents else name

    def insert(self, table: Table, rows: str, groups: bool = False) -> str:
        values = {name: self.derived.get(name, self.path_of(name)) for name in table.names}
        if groups:
            values = {name: value if name in table.key else f"sum({value})" for name, value in values.items()}
        clauses = f"{self.where and 'WHERE ' + self.where} {'GROUP BY ALL' * groups}"
        return f"INTO {table.name} ({', '.join(values)}) SELECT {', '.join(values.values())} FROM {rows} {clauses}"
