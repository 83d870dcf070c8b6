//! Functions that take a regular expression or a LIKE pattern.

use std::borrow::Cow;
use std::ops::Range;

use quayside_types::{ColumnType, Result};
use regex_automata::util::captures::Captures;

use super::joined;
use crate::definition::{
    Behavior, Builder, Definition, INT, Row, TEXT, Value, array_of, attempt, define, define_varying, int,
    list, text,
};
use crate::limits;
use crate::pattern::{Pattern, is_like};

/// A function of a text and then a regular expression.
fn searching(
    function: Builder,
    body: for<'a> fn(Row<'a>, &Pattern) -> Result<Option<Value<'a>>>,
) -> Definition {
    function.by_row(move |row| row.with_compiled(1, Pattern::new, |pattern| attempt(body(row, pattern))))
}

/// Doris writes a group as `\1`, and the regex crate as `${1}`.
fn replacement(text: &str) -> String {
    let (mut characters, mut result) = (text.chars(), String::new());
    while let Some(character) = characters.next() {
        let escaped = character == '\\';
        match if escaped { characters.next().unwrap_or(character) } else { character } {
            group @ '0'..='9' if escaped => result.push_str(&format!("${{{group}}}")),
            '$' => result.push_str("$$"),
            other => result.push(other),
        }
    }
    result
}

fn replace_matches<'a>(
    pattern: &Pattern,
    whole: &'a str,
    new: &str,
    most: usize,
) -> Result<Option<Value<'a>>> {
    let (mut result, mut end, references) = (String::new(), 0, new.matches('$').count());
    let mut skip_to = |range: Range<usize>, result: &mut String| -> Result<()> {
        let bytes = result.len() + range.start - end + new.len() + references * range.len();
        limits::reserve(if bytes > result.capacity() { 2 * bytes } else { 0 })?;
        result.push_str(&whole[end..range.start]);
        end = range.end;
        Ok(())
    };
    if references == 0 {
        let mut matches = pattern.find_all(whole).take(most);
        matches.try_for_each(|found| skip_to(found?, &mut result).map(|()| result += new))?;
    } else {
        for groups in pattern.capture_all(whole).take(most) {
            let groups = groups?;
            groups.get_match().iter().try_for_each(|found| skip_to(found.range(), &mut result))?;
            groups.interpolate_string_into(whole, new, &mut result);
        }
    }
    Ok(if end == 0 && result.is_empty() { text(whole) } else { text(result + &whole[end..]) })
}

fn replacing(name: &'static str, most: usize) -> Definition {
    define(name, &[TEXT, TEXT, TEXT], TEXT).by_array(move |arguments| {
        let constant =
            (arguments.arrays[2].len() == 1).then(|| replacement(Row { arguments, index: 0 }.text(2)));
        arguments.map_rows(|row| {
            let new = constant.as_deref().map_or_else(|| Cow::Owned(replacement(row.text(2))), Cow::Borrowed);
            row.with_compiled(1, Pattern::new, |pattern| {
                attempt(replace_matches(pattern, row.text(0), &new, most))
            })
        })
    })
}

fn count<'a>(row: Row<'a>, pattern: &Pattern) -> Result<Option<Value<'a>>> {
    pattern
        .find_all(row.text(0))
        .try_fold(0, |count, found| Ok(count + usize::from(!found?.is_empty())))
        .map(int)
}

fn first_group<'a>(row: Row<'a>, pattern: &Pattern) -> Result<Option<&'a str>> {
    let group = |groups: Captures| match groups.get_group(row.int(2).try_into().ok()?) {
        Some(span) => Some(&row.text(0)[span]),
        None => (row.int(2) < groups.group_len() as i64).then_some(""),
    };
    Ok(pattern.capture_all(row.text(0)).next().transpose()?.and_then(group))
}

fn first_groups<'a>(row: Row<'a>, pattern: &Pattern) -> Result<Option<Value<'a>>> {
    limits::reserve(2 * row.text(0).len() * size_of::<&str>())?;
    let mut parts = Vec::new();
    for groups in pattern.capture_all(row.text(0)) {
        let groups = groups?;
        if groups.group_len() > 1 && groups.get_match().is_some_and(|found| !found.is_empty()) {
            parts.push(groups.get_group(1).map_or("", |span| &row.text(0)[span]));
        }
    }
    Ok(match joined(parts.iter().copied(), "','") {
        Some(Value::Text(all)) if !parts.is_empty() => text(format!("['{all}']")),
        other => other,
    })
}

fn split<'a>(row: Row<'a>, pattern: &Pattern) -> Result<Option<Value<'a>>> {
    let (whole, mut start) = (row.text(0), 0);
    let is_inside = |at: &Range<usize>| !at.is_empty() || (1..whole.len()).contains(&at.start);
    let cuts = pattern.find_all(whole).filter(|found| found.as_ref().map_or(true, is_inside));
    let most = usize::try_from(row.int_or(2, 0).saturating_sub(1)).unwrap_or(usize::MAX);
    let end = (!whole.is_empty()).then_some(Ok(whole.len()..whole.len()));
    let mut piece = |cut: Range<usize>| text(&whole[std::mem::replace(&mut start, cut.end)..cut.start]);
    Ok(list(cuts.take(most).chain(end).map(|cut| attempt(cut.map(&mut piece)))))
}

fn matches_any(row: Row<'_>) -> Option<Value<'_>> {
    if row.has_null() {
        return int(0);
    }
    let any = Vec::from_iter(row.texts(1)?.flatten().map(|pattern| format!("(?:{pattern})"))).join("|");
    row.with_memo(&any, Pattern::new, |pattern| {
        attempt(pattern.is_match(row.text(0)).map(|found| int(found && !any.is_empty())))
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        define("like", &[TEXT, TEXT], ColumnType::Boolean)
            .by_row(|row| attempt(is_like(row.text(0), row.text(1)).map(int)))
            .doc("Whether text fits a pattern of `%` and `_`", "'berth 7' LIKE concat('b%', '_')", "1"),
        searching(define("regexp", &[TEXT, TEXT], ColumnType::Boolean), |row, pattern| {
            pattern.is_match(row.text(0)).map(int)
        })
        .aliases(&["rlike"])
        .doc("Whether a pattern matches anywhere", "'berth 7' REGEXP '[0-9]$'", "1"),
        define("multi_match_any", &[TEXT, array_of(TEXT)], ColumnType::TinyInt)
            .behavior(Behavior::HandlesNull)
            .by_row(matches_any)
            .doc(
                "Whether any of the patterns does. It is never NULL",
                "multi_match_any('berth 7', ['^pier', '[0-9]'])",
                "1",
            ),
        searching(define("regexp_count", &[TEXT, TEXT], ColumnType::Int), count).doc(
            "How often a pattern matches",
            "regexp_count('a1b22', '[0-9]+')",
            "2",
        ),
        searching(define("regexp_extract", &[TEXT, TEXT, INT], TEXT), |row, pattern| {
            Ok(text(first_group(row, pattern)?.unwrap_or("")))
        })
        .doc(
            "A group of the first match, or empty text",
            "regexp_extract('berth 17', '([0-9]+)', 1)",
            "17",
        ),
        searching(define("regexp_extract_or_null", &[TEXT, TEXT, INT], TEXT), |row, pattern| {
            Ok(first_group(row, pattern)?.and_then(text))
        })
        .doc("The same, or NULL", "regexp_extract_or_null('berth', '([0-9]+)', 1)", "NULL"),
        searching(define("regexp_extract_all", &[TEXT, TEXT], TEXT), first_groups).doc(
            "The first group of every match, as one text. It is empty if there is none",
            "regexp_extract_all('a1b22', '([0-9]+)')",
            "['1','22']",
        ),
        replacing("regexp_replace", usize::MAX).doc(
            r"Replaces every match. `\1` is the first group",
            "regexp_replace('a1b22', '[0-9]+', '_')",
            "a_b_",
        ),
        replacing("regexp_replace_one", 1).doc(
            "Replaces the first match",
            "regexp_replace_one('a1b22', '[0-9]+', '_')",
            "a_b22",
        ),
        searching(define_varying("split_by_regexp", 2, 3, &[TEXT, TEXT, INT], array_of(TEXT)), split).doc(
            "An array of the pieces between matches, up to a number if given",
            "split_by_regexp('a1b22c', '[0-9]+', 2)",
            r#"["a", "b22c"]"#,
        ),
    ]
}
