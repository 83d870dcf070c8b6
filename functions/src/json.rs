//! JSON functions, which take paths such as `$.a[0]`.

pub(crate) mod edit;
mod hash;
pub(crate) mod inspect;

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringBuilder};
use quayside_types::format::Formatter;
use quayside_types::json::{self, Query};
use quayside_types::{ColumnType, Result, bail, error, excerpt};

use crate::definition::{
    ANY, Arguments, Behavior, Definition, INT, MANY, Row, TEXT, Value, attempt, define, define_varying, int,
    large, text,
};

/// `convert` gets the JSON text at the path. In a strict load, a value that it cannot convert is an error.
fn extract(
    name: &'static str,
    returns: ColumnType,
    convert: for<'a> fn(&'a str) -> Option<Value<'a>>,
) -> Definition {
    define(name, &[TEXT, TEXT], returns).by_row(move |row| {
        row.with_compiled(1, Query::parse, |path| {
            let value = find(path, row)?;
            let converted = match &value {
                Cow::Borrowed(value) => convert(value),
                Cow::Owned(value) => convert(value).map(Value::into_owned),
            };
            converted.or_else(|| {
                (row.env().checked && !matches!(&*value, "null" | r#""""#)).then(|| {
                    let value = excerpt(value.as_bytes(), 256);
                    Value::Error(error!(DataQuality, "cannot convert {value} to {}", row.arguments.returns))
                })
            })
        })
    })
}

/// The value at a path, or an array of those that a path with a wildcard finds.
fn find<'a>(path: &Query, row: Row<'a>) -> Option<Cow<'a, str>> {
    let document = row.text(0);
    if let Some(path) = &path.plain {
        return std::str::from_utf8(path.find(document.as_bytes())?).ok().map(Cow::Borrowed);
    }
    match path.find_all(document)[..] {
        [] => None,
        [value] if !path.has_wildcard() => Some(value.into()),
        ref all => json::compact(format!("[{}]", all.join(",")).as_bytes()).map(Cow::Owned),
    }
}

/// The value at one path, or an array of the values that several paths find.
fn extract_json(row: Row<'_>) -> Option<Value<'_>> {
    if row.len() == 2 {
        return row.with_compiled(1, Query::parse, |path| text(json::compact(find(path, row)?.as_bytes())?));
    }
    let paths = (1..row.len()).map(|at| Query::parse(row.text(at))).collect::<Result<Vec<_>>>();
    attempt(paths.map(|paths| {
        let found: Vec<&str> = paths.iter().flat_map(|path| path.find_all(row.text(0))).collect();
        found.first()?;
        let bytes = found.iter().map(|value| value.len()).sum();
        large(bytes, || text(json::compact(format!("[{}]", found.join(",")).as_bytes())?))
    }))
}

/// The content of a JSON string. Any other text, such as one that only starts with a string, is unchanged.
pub(crate) fn unquoted(value: &str) -> Option<Value<'_>> {
    let is_whole =
        |content: &String| content.len() + 2 == value.len() || json::compact(value.as_bytes()).is_some();
    let content = value.starts_with('"').then(|| json::unquote(value)).flatten();
    content.filter(|content| value.ends_with('"') && is_whole(content)).map_or_else(|| text(value), text)
}

/// A number, whether or not it is in quotes.
fn number<T: std::str::FromStr>(value: &str) -> Option<T> {
    value.trim_matches('"').parse().ok()
}

fn construct(arguments: &Arguments, is_object: bool, skips_nulls: bool) -> Result<ArrayRef> {
    if is_object && arguments.arrays.len() % 2 == 1 {
        bail!(Invalid, "it takes a value for each key");
    }
    let formatters = arguments
        .arrays
        .iter()
        .zip(&arguments.types)
        .map(|(array, of)| Formatter::json(array, of))
        .collect::<Result<Vec<_>>>()?;
    let mut documents = StringBuilder::new();
    for row in 0..arguments.rows {
        let mut document = String::from(if is_object { '{' } else { '[' });
        for (at, formatter) in formatters.iter().enumerate() {
            if skips_nulls && (Row { arguments, index: row }).is_null(at) {
                continue;
            }
            document.extend((document.len() > 1).then_some(if is_object && at % 2 == 1 { ':' } else { ',' }));
            if is_object && at % 2 == 0 {
                let Some(key) = formatter.text(arguments.position(at, row)) else {
                    bail!(Invalid, "a key cannot be NULL")
                };
                json::write_string(&key, &mut document);
            } else {
                formatter.write_nested(arguments.position(at, row), &mut document);
            }
        }
        document.push(if is_object { '}' } else { ']' });
        documents.append_value(document);
    }
    Ok(Arc::new(documents.finish()))
}

pub(crate) fn quoted(content: &str) -> String {
    let mut string = String::new();
    json::write_string(content, &mut string);
    string
}

/// A row's argument, whose formatter is `values`.
fn as_json(values: &Formatter, row: Row, argument: usize) -> String {
    let mut document = String::new();
    values.write_nested(row.arguments.position(argument, row.index), &mut document);
    document
}

fn compact(row: Row<'_>) -> Option<Value<'_>> {
    text(json::compact(row.text(0).as_bytes())?)
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        define_varying("json_extract", 2, MANY, &[TEXT], ColumnType::Json)
            .by_row(extract_json)
            .aliases(&["jsonb_extract"])
            .doc(
                "The JSON at a path, also written `doc -> path`, or NULL. Several paths, or one with `.*`, `[*]` or `**`, give an array. `[last]` and `[last-1]` count from the end",
                r#"json_extract('{"a": [1, 2]}', '$.a[1]')"#,
                "2",
            ),
        extract("json_extract_string", TEXT, unquoted).aliases(&["jsonb_extract_string", "json_extract_no_quotes"]).doc(
            "The value at a path as text, without a string's quotes. JSON's null is the text \
                 `null`",
            r#"json_extract_string('{"a": null}', '$.a')"#,
            "null",
        ),
        extract("get_json_string", TEXT, |value| unquoted(value).filter(|_| value != "null")).doc(
            "The same, but JSON's null is NULL",
            r#"get_json_string('{"a": "tug"}', '$.a')"#,
            "tug",
        ),
        extract("json_extract_int", ColumnType::Int, |value| int(number::<i32>(value)?))
            .aliases(&["get_json_int", "jsonb_extract_int"])
            .doc("The INT at a path, or NULL", r#"json_extract_int('{"a": 7}', '$.a')"#, "7"),
        extract("json_extract_bigint", INT, |value| int(number::<i64>(value)?))
            .aliases(&["get_json_bigint", "jsonb_extract_bigint"])
            .doc(
                "The BIGINT at a path, or NULL",
                "json_extract_bigint('[5000000000]', '$[0]')",
                "5000000000",
            ),
        extract("json_extract_largeint", ColumnType::LargeInt, |value| int(number::<i128>(value)?))
            .aliases(&["jsonb_extract_largeint"])
            .doc("The LARGEINT at a path, or NULL", "json_extract_largeint('[7]', '$[0]')", "7"),
        extract("json_extract_isnull", ColumnType::Boolean, |value| int(value == "null"))
            .aliases(&["jsonb_extract_isnull"])
            .doc("Whether JSON's null is at a path, or NULL if nothing is", "json_extract_isnull('[null]', '$[0]')", "1"),
        extract("json_extract_double", ColumnType::Double, |value| number(value).map(Value::Float))
            .aliases(&["get_json_double", "jsonb_extract_double"])
            .doc("The DOUBLE at a path, or NULL", r#"json_extract_double('{"a": 2.5}', '$.a')"#, "2.5"),
        extract("json_extract_bool", ColumnType::Boolean, |value| int(value.parse::<bool>().ok()?)).aliases(&["jsonb_extract_bool"]).doc(
            "The BOOLEAN at a path, or NULL",
            r#"json_extract_bool('{"a": true}', '$.a')"#,
            "1",
        ),
        define("json_unquote", &[TEXT], TEXT).by_row(|row| unquoted(row.text(0))).doc(
            "The content of a JSON string. Other text is unchanged",
            r#"json_unquote('"tug"')"#,
            "tug",
        ),
        define("json_valid", &[TEXT], ColumnType::Int).by_row(|row| int(compact(row).is_some())).aliases(&["jsonb_valid"]).doc(
            "Whether text is JSON",
            r#"json_valid('{"a":')"#,
            "0",
        ),
        define("json_parse", &[TEXT], ColumnType::Json)
            .by_row(|row| {
                compact(row).or_else(|| {
                    Some(Value::Error(error!(
                        Invalid,
                        "'{}' is not valid JSON",
                        excerpt(row.text(0).as_bytes(), 256)
                    )))
                })
            })
            .aliases(&["jsonb_parse", "json_parse_notnull", "json_parse_nullable", "jsonb_parse_notnull", "jsonb_parse_nullable"])
            .doc("Text as JSON. Malformed text is an error", "json_parse('[1, 2]')", "[1,2]"),
        define("json_parse_error_to_null", &[TEXT], ColumnType::Json).by_row(compact).aliases(&["jsonb_parse_error_to_null", "json_parse_nullable_error_to_null", "jsonb_parse_nullable_error_to_null", "json_parse_error_to_invalid", "json_parse_notnull_error_to_invalid", "json_parse_nullable_error_to_invalid", "jsonb_parse_error_to_invalid", "jsonb_parse_notnull_error_to_invalid", "jsonb_parse_nullable_error_to_invalid"]).doc(
            "Text as JSON, or NULL",
            "json_parse_error_to_null('[1,')",
            "NULL",
        ),
        define_varying("json_parse_error_to_value", 1, 2, &[TEXT, ColumnType::Json], ColumnType::Json)
            .behavior(Behavior::HandlesNull)
            .by_row(|row| match compact(row) {
                _ if row.is_null(0) => None,
                None if !row.has_null() => text(row.text_or(1, "{}")),
                parsed => parsed,
            })
            .aliases(&[
                "jsonb_parse_error_to_value",
                "json_parse_notnull_error_to_value",
                "json_parse_nullable_error_to_value",
                "jsonb_parse_notnull_error_to_value",
                "jsonb_parse_nullable_error_to_value",
            ])
            .doc("Text as JSON, or else a second argument or `{}`", "json_parse_error_to_value('[1,', '[]')", "[]"),
        define("json_quote", &[TEXT], TEXT).by_row(|row| text(quoted(row.text(0)))).doc("Text as a JSON string", "json_quote('tug')", r#""tug""#),
        define("to_json", &[ANY], ColumnType::Json)
            .by_array(|arguments| {
                let values = Formatter::json(&arguments.arrays[0], &arguments.types[0])?;
                arguments.map_rows(|row| text(as_json(&values, row, 0)))
            })
            .doc("Any value as JSON. Text becomes a string", "to_json(['a', NULL])", r#"["a",null]"#),
        define_varying("json_array_ignore_null", 0, MANY, &[ANY], ColumnType::Json)
            .behavior(Behavior::SeesNull)
            .by_array(|arguments| construct(arguments, false, true))
            .aliases(&["jsonb_array_ignore_null"])
            .doc("A JSON array of the arguments that are not NULL", "json_array_ignore_null(1, NULL)", "[1]"),
        define_varying("json_object", 0, MANY, &[ANY], ColumnType::Json)
            .behavior(Behavior::SeesNull)
            .by_array(|arguments| construct(arguments, true, false))
.aliases(&["jsonb_object"])
            .doc(
                "An object from keys and values in turn. A value may be NULL",
                "json_object('a', 1, 'b', NULL)",
                r#"{"a":1,"b":null}"#,
            ),
        define_varying("json_array", 0, MANY, &[ANY], ColumnType::Json)
            .behavior(Behavior::SeesNull)
            .by_array(|arguments| construct(arguments, false, false))
.aliases(&["jsonb_array"])
            .doc(
                "A JSON array of the arguments, which may be NULL",
                "json_array(1, 'a', NULL)",
                r#"[1,"a",null]"#,
            ),
    ]
}
