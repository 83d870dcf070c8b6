//! The reference page, `docs/functions.md`, and its examples as queries.

use crate::missing;
use crate::registry::{Definition, FAMILIES, Family, Kind, definitions};

const INTRODUCTION: &str = "\
# Functions

A name that Doris has means what it means in Doris, or is [refused](#not-supported-yet). DataFusion's other functions are available too, with DataFusion's meaning.

Arguments are converted as by `CAST`. A NULL argument gives NULL unless the function's line says otherwise, and aggregates skip NULLs. In a strict load, a conversion that fails [rejects the row](loading.md#bad-rows).

The examples run in UTC. Those of aggregates and window functions read this table, and the result of a window function or a generator has a value for each row:

| id | n | s |
| --- | --- | --- |
| 1 | 10 | b |
| 2 | NULL | a |
| 3 | 40 | NULL |
| 4 | 10 | b |

This page is made from the registry in `functions/`, by `QUAYSIDE_REWRITE=1 cargo test --workspace --test dialect`.
";

/// The table of the introduction.
const TABLE: &str = "(SELECT 1 AS id, 10 AS n, 'b' AS s UNION ALL SELECT 2, NULL, 'a' \
                     UNION ALL SELECT 3, 40, NULL UNION ALL SELECT 4, 10, 'b') t";

pub struct Example {
    pub query: String,
    /// The value of each row, with `, ` between them.
    pub result: &'static str,
}

pub fn examples() -> impl Iterator<Item = Example> {
    definitions().filter_map(|definition| {
        let (expression, result) = definition.example.as_ref()?;
        let query = match definition.kind {
            Kind::Aggregate(_) => format!("SELECT {expression} FROM {TABLE}"),
            Kind::Window(_) => format!("SELECT {expression} FROM {TABLE} ORDER BY id"),
            Kind::Generator(_) => format!("SELECT x FROM (SELECT 1) t LATERAL VIEW {expression} g AS x"),
            _ => format!("SELECT {expression}"),
        };
        Some(Example { query, result })
    })
}

pub fn page() -> String {
    let mut page = INTRODUCTION.to_owned();
    let is_documented =
        |family: &&Family| family.definitions.iter().any(|definition| !definition.summary.is_empty());
    for family in FAMILIES.iter().filter(is_documented) {
        page += &format!("\n## {}\n\n", family.title);
        page += "| Function | Meaning | Example | Result |\n| --- | --- | --- | --- |\n";
        page.extend(family.definitions.iter().filter(|definition| !definition.summary.is_empty()).map(line));
    }
    page += "\n## Not supported yet\n\nDoris has these functions, and a call of one fails with its name. ";
    page +=
        "A program that [embeds Quayside](embedding.md) can register its own under any of these names.\n\n";
    page + &names(missing::names()) + "\n"
}

fn names<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

fn line(definition: &Definition) -> String {
    let (example, result) = match &definition.example {
        Some((example, result)) => (format!("`{example}`"), format!("`{result}`")),
        None => Default::default(),
    };
    let cells = [names(definition.names.iter().copied()), definition.summary.clone(), example, result];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}
