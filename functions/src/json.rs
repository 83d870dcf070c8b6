//! JSON functions, which take paths such as `$.a[0]`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringBuilder};
use quayside_types::format::Formatter;
use quayside_types::json::{self, Path};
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
        row.with_compiled(1, Path::parse, |path| {
            let value = find(path, row)?;
            convert(value).or_else(|| {
                (row.env().checked && !matches!(value, "null" | r#""""#)).then(|| {
                    let value = excerpt(value.as_bytes(), 256);
                    Value::Error(error!(DataQuality, "cannot convert {value} to {}", row.arguments.returns))
                })
            })
        })
    })
}

fn find<'a>(path: &Path, row: Row<'a>) -> Option<&'a str> {
    std::str::from_utf8(path.find(row.text(0).as_bytes())?).ok()
}

/// The value at one path, or an array of the values that several paths find.
fn extract_json(row: Row<'_>) -> Option<Value<'_>> {
    if row.len() == 2 {
        return row.with_compiled(1, Path::parse, |path| text(json::compact(find(path, row)?.as_bytes())?));
    }
    let paths = (1..row.len()).map(|at| Path::parse(row.text(at))).collect::<Result<Vec<_>>>();
    attempt(paths.map(|paths| {
        let found: Vec<&str> = paths.iter().filter_map(|path| find(path, row)).collect();
        found.first()?;
        let bytes = found.iter().map(|value| value.len()).sum();
        large(bytes, || text(json::compact(format!("[{}]", found.join(",")).as_bytes())?))
    }))
}

/// The content of a JSON string. Any other text, such as one that only starts with a string, is unchanged.
fn unquoted(value: &str) -> Option<Value<'_>> {
    let is_whole =
        |content: &String| content.len() + 2 == value.len() || json::compact(value.as_bytes()).is_some();
    let content = value.starts_with('"').then(|| json::unquote(value)).flatten();
    content.filter(|content| value.ends_with('"') && is_whole(content)).map_or_else(|| text(value), text)
}

/// A number, whether or not it is in quotes.
fn number<T: std::str::FromStr>(value: &str) -> Option<T> {
    value.trim_matches('"').parse().ok()
}

fn construct(arguments: &Arguments, is_object: bool) -> Result<ArrayRef> {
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
            document.extend((at > 0).then_some(if is_object && at % 2 == 1 { ':' } else { ',' }));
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

fn compact(row: Row<'_>) -> Option<Value<'_>> {
    text(json::compact(row.text(0).as_bytes())?)
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        define_varying("json_extract", 2, MANY, &[TEXT], ColumnType::Json)
            .by_row(extract_json)
            .aliases(&["jsonb_extract"])
            .doc(
                "The JSON at a path, or an array of what several paths find. NULL if there is none",
                r#"json_extract('{"a": [1, 2]}', '$.a[1]')"#,
                "2",
            ),
        extract("json_extract_string", TEXT, unquoted).doc(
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
            .aliases(&["get_json_int"])
            .doc("The INT at a path, or NULL", r#"json_extract_int('{"a": 7}', '$.a')"#, "7"),
        extract("json_extract_bigint", INT, |value| int(number::<i64>(value)?))
            .aliases(&["get_json_bigint"])
            .doc(
                "The BIGINT at a path, or NULL",
                "json_extract_bigint('[5000000000]', '$[0]')",
                "5000000000",
            ),
        extract("json_extract_double", ColumnType::Double, |value| number(value).map(Value::Float))
            .aliases(&["get_json_double"])
            .doc("The DOUBLE at a path, or NULL", r#"json_extract_double('{"a": 2.5}', '$.a')"#, "2.5"),
        extract("json_extract_bool", ColumnType::Boolean, |value| int(value.parse::<bool>().ok()?)).doc(
            "The BOOLEAN at a path, or NULL",
            r#"json_extract_bool('{"a": true}', '$.a')"#,
            "1",
        ),
        define("json_unquote", &[TEXT], TEXT).by_row(|row| unquoted(row.text(0))).doc(
            "The content of a JSON string. Other text is unchanged",
            r#"json_unquote('"tug"')"#,
            "tug",
        ),
        define("json_valid", &[TEXT], ColumnType::Int).by_row(|row| int(compact(row).is_some())).doc(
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
            .doc("Text as JSON. Malformed text is an error", "json_parse('[1, 2]')", "[1,2]"),
        define("json_parse_error_to_null", &[TEXT], ColumnType::Json).by_row(compact).doc(
            "Text as JSON, or NULL",
            "json_parse_error_to_null('[1,')",
            "NULL",
        ),
        define_varying("json_object", 0, MANY, &[ANY], ColumnType::Json)
            .behavior(Behavior::SeesNull)
            .by_array(|arguments| construct(arguments, true))
            .doc(
                "An object from keys and values in turn. A value may be NULL",
                "json_object('a', 1, 'b', NULL)",
                r#"{"a":1,"b":null}"#,
            ),
        define_varying("json_array", 0, MANY, &[ANY], ColumnType::Json)
            .behavior(Behavior::SeesNull)
            .by_array(|arguments| construct(arguments, false))
            .doc(
                "A JSON array of the arguments, which may be NULL",
                "json_array(1, 'a', NULL)",
                r#"[1,"a",null]"#,
            ),
    ]
}
