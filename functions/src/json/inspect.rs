//! Functions that ask about a JSON document's shape and content.

use std::collections::BTreeMap;

use quayside_types::json::{self, Query, parts};
use quayside_types::{ColumnType, Numeral, Result, bail};

use super::{find, quoted};
use crate::definition::{
    Definition, Row, TEXT, Value, array_of, attempt, define, define_varying, fail, int, list, text,
};
use crate::pattern::is_like;

const JSON: ColumnType = ColumnType::Json;

/// Runs `read` on the document, or on its value at the path in the argument at `place`, if there is such an argument.
fn at_path<'a>(row: Row<'a>, place: usize, read: impl Fn(&str) -> Option<Value<'a>>) -> Option<Value<'a>> {
    if place >= row.len() {
        return read(row.text(0));
    }
    row.with_compiled(place, Query::parse, |path| read(&find(path, row)?))
}

fn kind(value: &str) -> &'static str {
    match value.as_bytes().first() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "bool",
        Some(b'n') => "null",
        _ if value.parse::<i32>().is_ok() => "int",
        _ if value.parse::<i64>().is_ok() => "bigint",
        _ if value.parse::<i128>().is_ok() => "largeint",
        _ => "double",
    }
}

fn types_by_path<'a>(document: &str) -> Result<Option<Value<'a>>> {
    let (mut types, mut pending) = (BTreeMap::new(), vec![(String::new(), document)]);
    while let Some((path, value)) = pending.pop() {
        let name = match kind(value) {
            "object" => {
                let (members, dot) =
                    (parts(value).unwrap_or_default(), if path.is_empty() { "" } else { "." });
                crate::limits::reserve(3 * (members.len() * path.len() + value.len()))?;
                pending.extend(
                    members
                        .into_iter()
                        .map(|(name, member)| (format!("{path}{dot}{}", name.unwrap_or_default()), member)),
                );
                continue;
            }
            "null" => continue,
            "int" if value.parse::<i8>().is_ok() => "tinyint",
            "int" if value.parse::<i16>().is_ok() => "smallint",
            other => other,
        };
        types.insert(path, name);
    }
    let entries = Vec::from_iter(types.iter().map(|(path, name)| format!(r#"{}:"{name}""#, quoted(path))));
    Ok(text(format!("{{{}}}", entries.join(","))))
}

/// MySQL's rule: an array holds what any element does, and an object holds one whose every member it holds.
fn contains(whole: &str, part: &str) -> Result<bool> {
    quayside_watch::check()?;
    let (outer, inner) = (parts(whole).unwrap_or_default(), parts(part).unwrap_or_default());
    let is_in_any = |name: &Option<String>, part: &str| {
        let mut alike = outer.iter().filter(|(other, _)| other == name);
        alike.try_fold(false, |found, (_, whole)| Ok(found || contains(whole, part)?))
    };
    match (kind(whole), kind(part)) {
        ("array", "array") | ("object", "object") => {
            inner.iter().try_fold(true, |all, (name, part)| Ok(all && is_in_any(name, part)?))
        }
        ("array", _) => is_in_any(&None, part),
        ("string", "string") => Ok(json::unquote(whole) == json::unquote(part)),
        _ => {
            Ok(whole == part
                || Numeral::parse(whole).is_some_and(|number| Some(number) == Numeral::parse(part)))
        }
    }
}

/// Adds the paths of the strings within `value` that match a pattern of LIKE, until there are `most`.
fn search(value: &str, path: &str, pattern: &str, most: usize, found: &mut Vec<String>) -> Result<()> {
    if json::unquote(value).map(|content| is_like(&content, pattern)).transpose()? == Some(true) {
        crate::limits::reserve(found.len() * path.len())?;
        found.push(quoted(path));
    }
    for (place, (name, part)) in parts(value).unwrap_or_default().into_iter().enumerate() {
        let step = match name {
            _ if found.len() >= most => break,
            Some(name)
                if !name.is_empty()
                    && name.chars().all(|character| character.is_alphanumeric() || character == '_') =>
            {
                format!(".{name}")
            }
            Some(name) => format!(".{}", quoted(&name)),
            None => format!("[{place}]"),
        };
        search(part, &format!("{path}{step}"), pattern, most, found)?;
    }
    Ok(())
}

fn paths_of_matches(row: Row<'_>) -> Result<Option<Value<'_>>> {
    let most = match row.text(1).to_lowercase().as_str() {
        "one" => 1,
        "all" => usize::MAX,
        _ => bail!(Invalid, "the second argument must be 'one' or 'all'"),
    };
    let mut found = Vec::new();
    search(row.text(0), "$", row.text(2), most, &mut found)?;
    found.sort();
    Ok(if found.len() > 1 { text(format!("[{}]", found.join(","))) } else { found.pop().and_then(text) })
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        define("json_exists_path", &[JSON, TEXT], ColumnType::Boolean)
            .by_row(|row| row.with_compiled(1, Query::parse, |path| int(find(path, row).is_some())))
            .aliases(&["jsonb_exists_path"])
            .doc("Whether anything is at a path", "json_exists_path('[1]', '$[1]')", "0"),
        define_varying("json_type", 1, 2, &[JSON, TEXT], TEXT)
            .by_row(|row| at_path(row, 1, |value| text(kind(value))))
            .aliases(&["jsonb_type"])
            .doc(
                "The kind of a document, or here and below of its value at a path: object, array, string, bool, null, int, bigint, largeint or double",
                "json_type('[1.5]', '$[0]')",
                "double",
            ),
        define_varying("json_length", 1, 2, &[JSON, TEXT], ColumnType::Int)
            .by_row(|row| at_path(row, 1, |value| int(parts(value).map_or(1, |parts| parts.len()))))
            .doc("Its number of members or elements, or 1 for anything else", "json_length('[5, [6, 7]]')", "2"),
        define_varying("json_keys", 1, 2, &[JSON, TEXT], array_of(TEXT))
            .by_row(|row| {
                if row.len() == 2 && Query::parse(row.text(1)).is_ok_and(|path| path.has_wildcard()) {
                    return fail("the path must not have a wildcard");
                }
                at_path(row, 1, |value| list(parts(value).filter(|_| kind(value) == "object")?.into_iter().map(|(name, _)| text(name?))))
            })
            .aliases(&["jsonb_keys"])
            .doc("The names of its members, or NULL if it is no object", r#"json_keys('{"a": 1}')"#, r#"["a"]"#),
        define_varying("json_contains", 2, 3, &[JSON, JSON, TEXT], ColumnType::Boolean)
            .by_row(|row| at_path(row, 2, |value| attempt(contains(value, row.text(1)).map(int))))
            .doc("Whether it has all that a second document has", "json_contains('[1, 2, 3]', '[3, 1]')", "1"),
        define("json_search", &[JSON, TEXT, TEXT], JSON).by_row(|row| attempt(paths_of_matches(row))).doc(
            "The path of `'one'` or `'all'` of the strings that match a pattern of LIKE, or NULL",
            r#"json_search('["pier", "tug"]', 'one', 't%')"#,
            r#""$[1]""#,
        ),
        define("variant_type", &[JSON], TEXT).by_row(|row| attempt(types_by_path(row.text(0)))).doc(
            "The type of the value at each path of a VARIANT, as JSON text",
            r#"variant_type('{"a": {"b": 300}, "c": [1]}')"#,
            r#"{"a.b":"smallint","c":"array"}"#,
        ),
        super::hash::definition(),
    ]
}
