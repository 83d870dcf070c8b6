//! Functions that give a changed JSON document. What they do not change stays as it was written.

use quayside_types::format::Formatter;
use quayside_types::json::{Query, Selector, Step, parts};
use quayside_types::{ColumnType, Result, bail};

use super::{as_json, quoted};
use crate::definition::{
    ANY, Behavior, Definition, MANY, Row, TEXT, attempt, define, define_typed, define_varying, text,
};
use crate::limits;

const JSON: ColumnType = ColumnType::Json;

fn joined(is_object: bool, parts: impl IntoIterator<Item = (Option<String>, impl AsRef<str>)>) -> String {
    let mut document = String::from(if is_object { '{' } else { '[' });
    for (name, value) in parts {
        document.extend((document.len() > 1).then_some(','));
        document.extend(name.map(|name| quoted(&name) + ":"));
        document.push_str(value.as_ref());
    }
    document + if is_object { "}" } else { "]" }
}

#[derive(Clone, Copy)]
struct Change<'a> {
    adds: bool,
    replaces: bool,
    /// `None` removes.
    value: Option<&'a str>,
}

/// `None` if nothing changes.
fn apply(document: &str, path: &[Selector], change: Change) -> Option<String> {
    let Some((step, rest)) = path.split_first() else {
        return change.value.filter(|_| change.replaces).map(str::to_owned);
    };
    let key = if let Selector::Step(Step::Key(key)) = step { Some(key) } else { None };
    let mut parts = match (key, document.as_bytes().first()) {
        (Some(_), Some(b'{')) | (None, Some(b'[')) => parts(document)?,
        (Some(_), _) => return None,
        // Anything else is an array of itself alone.
        _ if step.picks(None, 0, 1) => return apply(document, rest, change),
        _ => vec![(None, document)],
    };
    let within;
    match (
        (0..parts.len()).find(|&place| step.picks(parts[place].0.as_deref(), place, parts.len())),
        change.value,
    ) {
        (Some(place), None) if rest.is_empty() => _ = parts.remove(place),
        (Some(place), _) => {
            within = apply(parts[place].1, rest, change)?;
            parts[place].1 = &within;
        }
        (None, Some(value)) if rest.is_empty() && change.adds => {
            parts.insert(
                if matches!(step, Selector::FromLast(_)) { 0 } else { parts.len() },
                (key.cloned(), value),
            );
        }
        (None, _) => return None,
    }
    Some(joined(key.is_some(), parts))
}

fn changed(document: String, path: &str, change: Change) -> Result<String> {
    let path = Query::parse(path)?;
    if path.has_wildcard() || path.selectors.is_empty() && change.value.is_none() {
        bail!(Invalid, "a path must name one part of the document, without a wildcard");
    }
    limits::reserve_value(document.len() + change.value.map_or(0, str::len))?;
    Ok(apply(&document, &path.selectors, change).unwrap_or(document))
}

fn setting(name: &'static str, adds: bool, replaces: bool) -> Definition {
    let typing = |types: &[ColumnType], _: &str| {
        if types.len() < 3 || types.len().is_multiple_of(2) {
            bail!(Invalid, "it takes a document, and then paths and values in turn");
        }
        let wanted = [JSON].into_iter().chain([TEXT, ANY].into_iter().cycle()).take(types.len());
        Ok((crate::definition::parameters(types, &Vec::from_iter(wanted)), JSON))
    };
    define_typed(name, typing).behavior(Behavior::SeesNull).by_array(move |arguments| {
        let formatter = |at: usize| Formatter::json(&arguments.arrays[at], &arguments.types[at]);
        let formatters = (0..arguments.arrays.len()).map(formatter).collect::<Result<Vec<_>>>()?;
        arguments.map_all_rows(|row| {
            let mut paths = (1..row.len()).step_by(2);
            if row.is_null(0) || paths.clone().any(|at| row.is_null(at)) {
                return None;
            }
            let set = |document, at: usize| {
                let value = as_json(&formatters[at + 1], row, at + 1);
                changed(document, row.text(at), Change { adds, replaces, value: Some(&value) })
            };
            attempt(paths.try_fold(row.text(0).to_owned(), set).map(text))
        })
    })
}

fn removing(row: Row) -> Result<String> {
    let change = Change { adds: false, replaces: false, value: None };
    (1..row.len()).try_fold(row.text(0).to_owned(), |document, at| changed(document, row.text(at), change))
}

fn with_sorted_keys(value: &str) -> String {
    let Some(mut parts) = parts(value) else { return value.to_owned() };
    parts.sort_by(|a, b| a.0.cmp(&b.0));
    parts.dedup_by(|later, first| later.0.is_some() && later.0 == first.0);
    joined(value.starts_with('{'), parts.into_iter().map(|(name, part)| (name, with_sorted_keys(part))))
}

fn with_doubles(value: &str) -> String {
    match (parts(value), value.parse::<f64>()) {
        (Some(parts), _) => {
            joined(value.starts_with('{'), parts.into_iter().map(|(name, part)| (name, with_doubles(part))))
        }
        (None, Ok(number)) if number.is_finite() => {
            let mut written = String::new();
            quayside_types::format::write_float(number, 16, &mut written);
            written
        }
        _ => value.to_owned(),
    }
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        setting("json_set", true, true).aliases(&["jsonb_set"]).doc(
            "The document with each value at the path before it. A value may be NULL",
            r#"json_set('{"a": 1}', '$.a', 2, '$.b', 'x')"#,
            r#"{"a":2,"b":"x"}"#,
        ),
        setting("json_insert", true, false).aliases(&["jsonb_insert"]).doc(
            "Likewise, where nothing is yet",
            "json_insert('[1]', '$[0]', 2, '$[5]', 3)",
            "[1,3]",
        ),
        setting("json_replace", false, true).aliases(&["jsonb_replace"]).doc(
            "Likewise, where something is",
            "json_replace('[1]', '$[0]', 2, '$[5]', 3)",
            "[2]",
        ),
        define_varying("json_remove", 2, MANY, &[JSON, TEXT], JSON)
            .by_row(|row| attempt(removing(row).map(text)))
            .doc(
                "The document without what each path in turn finds",
                "json_remove('[1, 2, 3]', '$[0]', '$[0]')",
                "[3]",
            ),
        define("strip_null_value", &[JSON], JSON)
            .by_row(|row| text(Some(row.text(0)).filter(|value| *value != "null")?))
            .doc("NULL in place of JSON's null", "strip_null_value('null')", "NULL"),
        define("sort_json_object_keys", &[JSON], JSON)
            .by_row(|row| text(with_sorted_keys(row.text(0))))
            .aliases(&["sort_jsonb_object_keys"])
            .doc(
                "The document with the first member of each name, in the names' order",
                r#"sort_json_object_keys('{"b": 1, "a": 2}')"#,
                r#"{"a":2,"b":1}"#,
            ),
        define("normalize_json_numbers_to_double", &[JSON], JSON)
            .by_row(|row| text(with_doubles(row.text(0))))
            .aliases(&["normalize_jsonb_numbers_to_double"])
            .doc(
                "The document with each number as a DOUBLE prints",
                "normalize_json_numbers_to_double('[1.50]')",
                "[1.5]",
            ),
    ]
}
