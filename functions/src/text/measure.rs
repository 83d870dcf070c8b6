//! Functions that count, compare or classify texts.

use std::collections::HashSet;

use quayside_types::ColumnType;
use uuid::Uuid;

use super::substring;
use crate::definition::{
    Behavior, Definition, INT, Row, TEXT, Value, array_of, attempt, define, define_varying, fail, float, int,
    list, text,
};
use crate::limits;

/// Each letter's digit, from A on. A vowel has 0, and H and W have none.
const SOUNDS: &[u8; 26] = b"0123012-02245501262301-202";

fn soundex(row: Row<'_>) -> Option<Value<'_>> {
    let (mut code, mut last) = (String::new(), b'0');
    for character in row.text(0).chars() {
        if code.len() == 4 {
            break;
        } else if !character.is_ascii() {
            return fail("it takes only ASCII");
        } else if character.is_ascii_alphabetic() {
            let letter = character.to_ascii_uppercase();
            let sound = SOUNDS[letter as usize - 'A' as usize];
            if code.is_empty() {
                code.push(letter);
            } else if sound != last && sound > b'0' {
                code.push(sound.into());
            }
            last = if sound == b'-' { last } else { sound };
        }
    }
    text(if code.is_empty() { code } else { format!("{code:0<4}") })
}

fn similarity(row: Row<'_>) -> Option<Value<'_>> {
    let Ok(size @ 1..) = usize::try_from(row.int(2)) else { return fail("the size must be above 0") };
    let bytes = row.text(0).len() + row.text(1).len();
    if size > 1 << 8 && size < bytes {
        return fail("the size may be at most 256");
    }
    attempt(limits::reserve(64 * bytes).map(|()| {
        let [first, second] = [0, 1].map(|at| HashSet::<_>::from_iter(row.text(at).as_bytes().windows(size)));
        float(2.0 * first.intersection(&second).count() as f64 / (first.len() + second.len()).max(1) as f64)
    }))
}

fn positions(row: Row<'_>) -> Option<Value<'_>> {
    let place = |wanted: &str| int(row.text(0).find(wanted).map_or(0, |at| at + 1));
    list(row.texts(1)?.map(|wanted| attempt(limits::reserve(row.text(0).len()).map(|()| place(wanted?)))))
}

/// Hexadecimal digits alone, with hyphens, or with hyphens in braces.
fn parse_uuid(text: &str) -> Option<Uuid> {
    Uuid::try_parse(text).ok().filter(|_| !text.starts_with("urn:"))
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        define("strcmp", &[TEXT, TEXT], ColumnType::TinyInt)
            .by_row(|row| int(row.text(0).cmp(row.text(1)) as i8))
            .doc("-1, 0 or 1, by the order of the bytes", "strcmp('pier', 'dock')", "1"),
        define_varying("count_substrings", 2, 3, &[TEXT, TEXT, INT], ColumnType::Int)
            .by_row(|row| {
                let rest = substring(row.text(0), row.int_or(2, 1).max(0), i64::MAX);
                int(if row.text(1).is_empty() { 0 } else { rest.matches(row.text(1)).count() })
            })
            .doc(
                "How often the second text is in the first, from an optional place",
                "count_substrings('aaaaa', 'aa')",
                "2",
            ),
        define("multi_search_all_positions", &[TEXT, array_of(TEXT)], array_of(ColumnType::Int))
            .by_row(positions)
            .doc(
                "The byte at which each text first is, or 0",
                "multi_search_all_positions('harbour', ['r', 'x'])",
                "[3, 0]",
            ),
        define("not_null_or_empty", &[TEXT], ColumnType::Boolean)
            .behavior(Behavior::HandlesNull)
            .by_row(|row| int(!row.is_null(0) && !row.text(0).is_empty()))
            .doc("Whether there is any text", "not_null_or_empty(NULL)", "0"),
        define("soundex", &[TEXT], TEXT).by_row(soundex).doc(
            "The American Soundex code of ASCII text",
            "soundex('Harbour')",
            "H616",
        ),
        define("ngram_search", &[TEXT, TEXT, INT], ColumnType::Double).by_row(similarity).doc(
            "The share of the runs of n bytes that two texts have in common",
            "ngram_search('abc', 'bcd', 2)",
            "0.5",
        ),
        define("is_uuid", &[TEXT], ColumnType::Boolean)
            .by_row(|row| int(parse_uuid(row.text(0)).is_some()))
            .doc("Whether text is a UUID, with or without hyphens", "is_uuid(uuid())", "1"),
        define("uuid_to_int", &[TEXT], ColumnType::LargeInt)
            .behavior(Behavior::Conversion)
            .by_row(|row| int(parse_uuid(row.text(0))?.to_u128_le() as i128))
            .doc(
                "A UUID as a LARGEINT, with its first byte lowest",
                "uuid_to_int('07000000-0000-0000-0000-000000000000')",
                "7",
            ),
        define("int_to_uuid", &[ColumnType::LargeInt], TEXT)
            .by_row(|row| text(Uuid::from_u128_le(row.exact(0) as u128).to_string()))
            .doc("The reverse", "int_to_uuid(7)", "07000000-0000-0000-0000-000000000000"),
        define("uuid_numeric", &[], ColumnType::LargeInt)
            .behavior(Behavior::Volatile)
            .by_row(|_| int(rand::random::<i128>()))
            .doc("A random LARGEINT for each row", "uuid_numeric() IS NULL", "0"),
    ]
}
