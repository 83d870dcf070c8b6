//! String functions. Positions count characters from 1; `length` counts bytes.

pub(crate) mod edit;
pub(crate) mod measure;
pub(crate) mod numbers;
pub(crate) mod packed;
pub(crate) mod regexp;
pub(crate) mod template;
pub(crate) mod unicode;
pub(crate) mod url;
mod xml;
pub(crate) mod xpath;

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::compute::kernels::length::length;
use quayside_types::{ColumnType, Result, error};

use crate::definition::{
    BYTES, Behavior, Definition, INT, MANY, Row, TEXT, Value, array_of, attempt, define, define_typed,
    define_varying, expect_count, int, large, list, text,
};
use crate::{array, limits};

/// The longest text that `repeat`, `lpad` and `rpad` make.
const MAX_MADE: usize = 16 << 20;

fn skip(text: &str, characters: u64) -> &str {
    text.char_indices().nth(characters.try_into().unwrap_or(usize::MAX)).map_or("", |(at, _)| &text[at..])
}

fn keep(text: &str, characters: i64) -> &str {
    &text[..text.len() - skip(text, characters.max(0).unsigned_abs()).len()]
}

fn substring(text: &str, position: i64, length: i64) -> &str {
    let from = if position < 0 {
        (text.chars().count() as u64).checked_sub(position.unsigned_abs())
    } else {
        position.unsigned_abs().checked_sub(1)
    };
    from.map_or("", |from| keep(skip(text, from), length))
}

fn locate(text: &str, wanted: &str, from: i64) -> usize {
    let rest = substring(text, from.max(0), i64::MAX);
    rest.find(wanted)
        .filter(|_| from > 0)
        .map_or(0, |at| text[..text.len() - rest.len() + at].chars().count() + 1)
}

fn too_long<'a>() -> Option<Value<'a>> {
    Some(Value::Error(error!(Limit, "the result would be longer than {} MiB", MAX_MADE >> 20)))
}

fn pad(row: Row<'_>, on_left: bool) -> Option<Value<'_>> {
    let (kept, width) = (keep(row.text(0), row.int(1)), usize::try_from(row.int(1)).ok()?);
    if width > MAX_MADE {
        return too_long();
    }
    let missing = width - kept.chars().count();
    let length = row.text(2).chars().count();
    if missing > 0 && length == 0 {
        return text("");
    }
    let (whole, rest) = (missing / length.max(1), keep(row.text(2), (missing % length.max(1)) as i64));
    large(kept.len() + (whole + 1) * row.text(2).len(), || {
        let padding = row.text(2).repeat(whole);
        text(if on_left { [&padding, rest, kept] } else { [kept, &padding, rest] }.concat())
    })
}

/// `parts` with a separator between them.
pub(crate) fn joined<'a>(parts: impl Iterator<Item = &'a str> + Clone, separator: &str) -> Option<Value<'a>> {
    let bytes = parts.clone().map(|part| part.len() + separator.len()).sum();
    large(bytes, || {
        let mut all = String::with_capacity(bytes);
        all.extend(parts.flat_map(|part| [separator, part]).skip(1));
        text(all)
    })
}

/// An empty second argument is found around every character.
fn replace(row: Row<'_>) -> Option<Value<'_>> {
    let (whole, old, new) = (row.text(0), row.text(1), row.text(2));
    // Counting is worth it only where the result could be large.
    let could_be_large = whole.len() / old.len().max(1) * new.len() > 1 << 16;
    let added = if could_be_large { whole.matches(old).count() * new.len() } else { 0 };
    large(whole.len() + added, || text(whole.replace(old, new)))
}

fn edit_distance<'a>(from: &str, to: &str) -> Result<Option<Value<'a>>> {
    limits::reserve(12 * to.len())?;
    let (to, steps) = (Vec::from_iter(to.chars()), from.len() * to.len());
    // For each start of `to`, its distance from the characters of `from` so far.
    let (mut distances, mut unchecked) = (Vec::from_iter(0..=to.len()), 0);
    for (done, character) in from.chars().enumerate() {
        unchecked += to.len();
        if unchecked > 1 << 12 {
            unchecked = limits::spend(steps, 0).map(|()| 0)?;
        }
        let mut diagonal = std::mem::replace(&mut distances[0], done + 1);
        for (at, other) in to.iter().enumerate() {
            let best =
                (diagonal + usize::from(character != *other)).min(distances[at].min(distances[at + 1]) + 1);
            diagonal = std::mem::replace(&mut distances[at + 1], best);
        }
    }
    Ok(int(distances[to.len()]))
}

fn trim(name: &'static str, start: bool, end: bool) -> Definition {
    define_varying(name, 1, 2, &[TEXT], TEXT).by_row(move |row| {
        let (whole, unwanted) = (row.text(0), row.text_or(1, " "));
        let rest = if start && !unwanted.is_empty() { whole.trim_start_matches(unwanted) } else { whole };
        text(if end && !unwanted.is_empty() { rest.trim_end_matches(unwanted) } else { rest })
    })
}

fn join(row: Row<'_>) -> Option<Value<'_>> {
    let is_array = |at: usize| row.arguments.types[at].is_nested();
    if row.is_null(0) {
        return None;
    }
    // Doris's rule for a NULL among arrays.
    if row.has_null() && (1..row.len()).any(is_array) {
        return text("");
    }
    let mut parts = Vec::new();
    for at in (1..row.len()).filter(|&at| !row.is_null(at)) {
        if is_array(at) {
            parts.extend(row.texts(at)?.flatten());
        } else {
            parts.push(row.text(at));
        }
    }
    joined(parts.into_iter(), row.text(0))
}

/// Text is always UTF-8 here, so bytes that are not come out as NULL.
fn unhex(row: Row<'_>) -> Option<Value<'_>> {
    match hex::decode(row.text(0)) {
        Ok(bytes) => text(String::from_utf8(bytes).ok()?),
        Err(_) if row.env().checked => None,
        Err(_) => text(""),
    }
}

pub(crate) fn definitions() -> Vec<Definition> {
    let join_types = |types: &[ColumnType], _: &str| {
        expect_count(types, 2, MANY)?;
        let part =
            |given: &ColumnType| if matches!(given, ColumnType::Array(_)) { array_of(TEXT) } else { TEXT };
        Ok(([TEXT].into_iter().chain(types[1..].iter().map(part)).collect(), TEXT))
    };
    let reverse_types = |types: &[ColumnType], _: &str| {
        expect_count(types, 1, 1)?;
        let wanted = if matches!(types[0], ColumnType::Array(_)) { types[0].clone() } else { TEXT };
        Ok((vec![wanted.clone()], wanted))
    };
    vec![
        define_typed("length", |types, _| {
            expect_count(types, 1, 1)
                .map(|()| (vec![if types[0] == BYTES { BYTES } else { TEXT }], ColumnType::Int))
        })
        .by_array(|arguments| Ok(length(&arguments.full(0)?)?))
        .doc("The number of bytes", "length('né')", "3"),
        define("bit_length", &[TEXT], INT).by_row(|row| int(row.text(0).len() as i128 * 8)).doc(
            "The number of bits",
            "bit_length('né')",
            "24",
        ),
        define("char_length", &[TEXT], ColumnType::Int)
            .by_datafusion("character_length")
            .aliases(&["character_length"])
            .doc("The number of characters", "char_length('né')", "2"),
        define("ascii", &[TEXT], ColumnType::Int)
            .by_row(|row| int(row.text(0).bytes().next().unwrap_or(0)))
            .doc("The first byte, or 0 for empty text", "ascii('é')", "195"),
        define("upper", &[TEXT], TEXT).by_datafusion("upper").aliases(&["ucase"]).doc(
            "In upper case",
            "upper('Quay')",
            "QUAY",
        ),
        define("lower", &[TEXT], TEXT).by_datafusion("lower").aliases(&["lcase"]).doc(
            "In lower case",
            "lower('Quay')",
            "quay",
        ),
        define("initcap", &[TEXT], TEXT).by_datafusion("initcap").doc(
            "Each word with a capital, and the rest in lower case",
            "initcap('nORTH pier')",
            "North Pier",
        ),
        define_typed("reverse", reverse_types)
            .by_array(|arguments| {
                if arguments.returns == TEXT {
                    arguments.map_rows(|row| text(row.text(0).chars().rev().collect::<String>()))
                } else {
                    array::reverse(arguments)
                }
            })
            .doc(
                "The characters of text, or the elements of an array, last first",
                "reverse([1, 20])",
                "[20, 1]",
            ),
        define_varying("substr", 2, 3, &[TEXT, INT], TEXT)
            .by_row(|row| text(substring(row.text(0), row.int(1), row.int_or(2, i64::MAX))))
            .aliases(&["substring", "mid"])
            .doc(
                "The characters from a place, up to a length if given. Places count from 1, or back \
                 from -1",
                "substr('harbour', 4, 2)",
                "bo",
            ),
        define("left", &[TEXT, INT], TEXT)
            .by_row(|row| text(keep(row.text(0), row.int(1))))
            .aliases(&["strleft"])
            .doc("The first characters", "left('harbour', 3)", "har"),
        define("right", &[TEXT, INT], TEXT)
            .by_row(|row| {
                text(match row.int(1) {
                    from @ ..0 => substring(row.text(0), from.saturating_neg(), i64::MAX),
                    count => skip(
                        row.text(0),
                        (row.text(0).chars().count() as u64).saturating_sub(count.unsigned_abs()),
                    ),
                })
            })
            .aliases(&["strright"])
            .doc(
                "The last characters, or for a negative count those from that place on",
                "right('harbour', 3)",
                "our",
            ),
        define("split_part", &[TEXT, TEXT, INT], TEXT)
            .by_row(|row| {
                let (whole, separator, index) =
                    (row.text(0), row.text(1), row.int(2).unsigned_abs().checked_sub(1)? as usize);
                if separator.is_empty() {
                    return text("");
                }
                whole.contains(separator).then_some(())?;
                text(if row.int(2) > 0 {
                    whole.split(separator).nth(index)
                } else {
                    whole.rsplit(separator).nth(index)
                }?)
            })
            .doc(
                "A piece between separators, counted from 1 or back from -1. NULL if there is none, \
                 or no separator",
                "split_part('a-b-c', '-', -1)",
                "c",
            ),
        define("substring_index", &[TEXT, TEXT, INT], TEXT)
            .by_row(|row| {
                let (whole, separator) = (row.text(0), row.text(1));
                text(match row.int(2).unsigned_abs().checked_sub(1).filter(|_| !separator.is_empty()) {
                    None => "",
                    Some(index) if row.int(2) > 0 => whole
                        .match_indices(separator)
                        .nth(index as usize)
                        .map_or(whole, |(at, _)| &whole[..at]),
                    Some(index) => whole
                        .rmatch_indices(separator)
                        .nth(index as usize)
                        .map_or(whole, |(at, _)| &whole[at + separator.len()..]),
                })
            })
            .doc(
                "The text before the nth separator, or after the nth from the end",
                "substring_index('a-b-c', '-', 2)",
                "a-b",
            ),
        define("split_by_string", &[TEXT, TEXT], array_of(TEXT))
            .by_row(|row| {
                let (whole, separator) = (row.text(0), row.text(1));
                let is_piece = |part: &&str| !part.is_empty() || !separator.is_empty() && !whole.is_empty();
                list(whole.split(separator).filter(is_piece).map(text))
            })
            .aliases(&["split_by_char"])
            .doc(
                "An array of the pieces between separators",
                "split_by_string('a--b', '-')",
                r#"["a", "", "b"]"#,
            ),
        define_varying("concat", 1, MANY, &[TEXT], TEXT)
            .by_row(|row| text((0..row.len()).map(|part| row.text(part)).collect::<String>()))
            .doc("The arguments end to end", "concat('berth ', 7)", "berth 7"),
        define_typed("concat_ws", join_types).behavior(Behavior::SeesNull).by_row(join).doc(
            "Joins texts or arrays' elements with the first argument, skipping NULLs. A NULL \
                 among arrays gives empty text",
            "concat_ws('/', ['a', NULL, 'b'])",
            "a/b",
        ),
        define("repeat", &[TEXT, INT], TEXT)
            .by_row(|row| match row.int(1).max(0) as usize {
                count if count.saturating_mul(row.text(0).len()) > MAX_MADE => too_long(),
                _ if row.text(0).is_empty() => text(""),
                count => large(count * row.text(0).len(), || text(row.text(0).repeat(count))),
            })
            .doc("The text a number of times", "repeat('ab', 2)", "abab"),
        define("replace_empty", &[TEXT, TEXT, TEXT], TEXT).by_row(replace).doc(
            "`replace`, but empty text is found around every character",
            "replace_empty('ab', '', '-')",
            "-a-b-",
        ),
        define("replace", &[TEXT, TEXT, TEXT], TEXT)
            .by_row(|row| if row.text(1).is_empty() { text(row.text(0)) } else { replace(row) })
            .doc("Replaces every occurrence", "replace('a-b-c', '-', '+')", "a+b+c"),
        define("translate", &[TEXT, TEXT, TEXT], TEXT).by_datafusion("translate").doc(
            "Replaces each character of the second argument with that of the third, or with \
                 nothing",
            "translate('1,5 kg', ', ', '.')",
            "1.5kg",
        ),
        define("lpad", &[TEXT, INT, TEXT], TEXT).by_row(|row| pad(row, true)).doc(
            "Pads on the left, or cuts, to a number of characters",
            "lpad('7', 3, '0')",
            "007",
        ),
        define("rpad", &[TEXT, INT, TEXT], TEXT).by_row(|row| pad(row, false)).doc(
            "Pads on the right, or cuts",
            "rpad('7', 3, '0')",
            "700",
        ),
        trim("trim", true, true).doc(
            "Takes spaces, or repeats of a whole second argument, off both ends",
            "trim('ababcab', 'ab')",
            "c",
        ),
        trim("ltrim", true, false).doc("`trim` at the start only", "ltrim('00700', '0')", "700"),
        trim("rtrim", false, true).doc("`trim` at the end only", "rtrim('00700', '0')", "007"),
        define_varying("locate", 2, 3, &[TEXT, TEXT, INT], ColumnType::Int)
            .by_row(|row| int(locate(row.text(1), row.text(0), row.int_or(2, 1))))
            .aliases(&["position"])
            .doc(
                "The place of the first argument in the second, from an optional start, or 0",
                "position('bo', 'harbour')",
                "4",
            ),
        define("instr", &[TEXT, TEXT], ColumnType::Int).by_datafusion("strpos").doc(
            "The place of the second argument in the first, or 0",
            "instr('harbour', 'bo')",
            "4",
        ),
        define("find_in_set", &[TEXT, TEXT], ColumnType::Int).by_datafusion("find_in_set").doc(
            "The place of an item in a list with commas, or 0",
            "find_in_set('b', 'a,b,c')",
            "2",
        ),
        define("levenshtein", &[TEXT, TEXT], ColumnType::Int)
            .by_row(|row| attempt(edit_distance(row.text(0), row.text(1))))
            .doc(
                "The fewest characters to add, remove or change to make one text the other",
                "levenshtein('harbour', 'arbor')",
                "2",
            ),
        define("starts_with", &[TEXT, TEXT], ColumnType::Boolean).by_datafusion("starts_with").doc(
            "Whether text has a prefix",
            "starts_with('harbour', 'har')",
            "1",
        ),
        define("ends_with", &[TEXT, TEXT], ColumnType::Boolean).by_datafusion("ends_with").doc(
            "Whether text has a suffix",
            "ends_with('harbour', 'har')",
            "0",
        ),
        define("unhex", &[TEXT], TEXT).behavior(Behavior::Conversion).by_row(unhex).doc(
            "Text from hexadecimal digits. Bad digits give empty text, and bytes that are not \
                 UTF-8 give NULL",
            "unhex('6869')",
            "hi",
        ),
        define("from_base64", &[TEXT], TEXT)
            .behavior(Behavior::Conversion)
            .by_row(|row| text(String::from_utf8(BASE64_STANDARD.decode(row.text(0)).ok()?).ok()?))
            .doc("Text from Base64, or NULL if it is malformed or not UTF-8", "from_base64('aGk=')", "hi"),
        define("uuid", &[], TEXT).behavior(Behavior::Volatile).by_datafusion("uuid").doc(
            "A random UUID for each row",
            "length(uuid())",
            "36",
        ),
    ]
}
