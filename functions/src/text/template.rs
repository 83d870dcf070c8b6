//! `format` and `printf`, which fill the placeholders in a text.

use std::sync::LazyLock;

use datafusion::arrow::array::ArrayRef;
use quayside_types::format::Formatter;
use quayside_types::{ColumnType, Result, bail, error};
use regex::{Captures, Regex};

use super::keep;
use crate::definition::{Arguments, Definition, MANY, Row, TEXT, attempt, define_typed, expect_count, text};
use crate::limits;

/// Both find a doubled mark, a placeholder, or a mark that is neither. Widths have at most four digits.
static BRACES: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"\{\{|\}\}|\{(?<place>[0-9]*)(?::(?:(?<fill>[^{}])?(?<align>[<>^]))?(?<flags>[+ ]?0?)(?<width>[0-9]{0,4})(?:\.(?<precision>[0-9]{1,4}))?(?<kind>[sdxXobfFeEgG])?)?\}|[{}]",
    )
});
static PERCENTS: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"%%|%(?:(?<place>[0-9]+)\$)?(?<flags>[-+ 0]*)(?<width>[0-9]{0,4})(?:\.(?<precision>[0-9]{1,4}))?[hl]*(?<kind>[sdiuxXofFeEgG])|%",
    )
});

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).unwrap_or_else(|cause| unreachable!("{cause}"))
}

/// With a sign and two digits in the exponent, as C has it.
fn scientific(value: f64, places: usize) -> (String, i32) {
    let text = format!("{value:.places$e}");
    let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    let exponent = exponent.parse().unwrap_or(0);
    (format!("{digits}e{exponent:+03}"), exponent)
}

fn general(value: f64, digits: usize) -> String {
    let (short, exponent) = scientific(value, digits.max(1) - 1);
    let places = usize::try_from(digits.max(1) as i32 - 1 - exponent).ok().filter(|_| exponent >= -4);
    let text = places.map_or(short, |places| format!("{value:.places$}"));
    let (number, rest) = text.split_at(text.find('e').unwrap_or(text.len()));
    [if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }, rest]
        .concat()
}

/// `value` is the argument as it prints by itself.
fn fill(placeholder: &Captures, value: &str, of: &ColumnType, is_printf: bool) -> Result<String> {
    let part = |name| placeholder.name(name).map_or("", |found| found.as_str());
    let (kind, flags, precision) = (part("kind"), part("flags"), part("precision").parse::<usize>().ok());
    let is_number = of.is_number() || *of == ColumnType::Boolean;
    let (whole, real) = (value.parse::<i128>().ok(), value.parse::<f64>().ok().filter(|_| is_number));
    let whole =
        whole.filter(|_| is_number).map(|whole| (if whole < 0 { "-" } else { "" }, whole.unsigned_abs()));
    let mut body = match (kind.to_lowercase().as_str(), whole, real) {
        ("d" | "i" | "u", Some(_), _) => value.to_owned(),
        ("x", Some((sign, size)), _) => format!("{sign}{size:x}"),
        ("o", Some((sign, size)), _) => format!("{sign}{size:o}"),
        ("b", Some((sign, size)), _) => format!("{sign}{size:b}"),
        ("f", _, Some(real)) => format!("{real:.*}", precision.unwrap_or(6)),
        ("e", _, Some(real)) => scientific(real, precision.unwrap_or(6)).0,
        ("g", _, Some(real)) => general(real, precision.unwrap_or(6)),
        ("", _, Some(real)) if let Some(digits) = precision => general(real, digits),
        ("" | "s", ..) => keep(value, precision.map_or(i64::MAX, |most| most as i64)).to_owned(),
        _ => bail!(Invalid, "{} does not take {of}", &placeholder[0]),
    };
    if kind.starts_with(char::is_uppercase) {
        body.make_ascii_uppercase();
    }
    if let Some(sign) =
        flags.chars().find(|flag| "+ ".contains(*flag)).filter(|_| is_number && !body.starts_with('-'))
    {
        body.insert(0, sign);
    }
    let missing = part("width").parse::<usize>().unwrap_or(0).saturating_sub(body.chars().count());
    let before = match part("align") {
        "<" => 0,
        "^" => missing / 2,
        "" if flags.contains('-') || !is_printf && !is_number => 0,
        "" if flags.contains('0') && is_number => {
            body.insert_str(usize::from(body.starts_with(['-', '+', ' '])), &"0".repeat(missing));
            return Ok(body);
        }
        _ => missing,
    };
    let mark = placeholder.name("fill").map_or(" ", |found| found.as_str());
    Ok([mark.repeat(before), body, mark.repeat(missing - before)].concat())
}

fn evaluate(arguments: &Arguments, is_printf: bool) -> Result<ArrayRef> {
    let formatters =
        arguments.arrays.iter().zip(&arguments.types).map(|(values, of)| Formatter::new(values, of));
    let formatters = formatters.collect::<Result<Vec<_>>>()?;
    let filled = |row: Row| {
        let (template, mut result, mut end, mut unnumbered) = (row.text(0), String::new(), 0, 1..);
        for found in if is_printf { &PERCENTS } else { &BRACES }.captures_iter(template) {
            result +=
                &template[std::mem::replace(&mut end, found.get_match().end())..found.get_match().start()];
            match &found[0] {
                doubled @ ("{{" | "}}" | "%%") => result += &doubled[1..],
                mark @ ("{" | "}" | "%") => bail!(Invalid, "a {mark} is not part of a placeholder"),
                written => {
                    let place = found.name("place").and_then(|place| place.as_str().parse::<usize>().ok());
                    let at = place
                        .map_or_else(|| unnumbered.next(), |place| place.checked_add((!is_printf).into()));
                    let at = at.filter(|at| (1..row.len()).contains(at));
                    let at = at.ok_or_else(|| error!(Invalid, "there is no argument for {written}"))?;
                    let value = formatters[at].text(arguments.position(at, row.index)).unwrap_or_default();
                    limits::reserve(2 * result.len())?;
                    result += &fill(&found, &value, &arguments.types[at], is_printf)?;
                }
            }
        }
        Ok(text(result + &template[end..]))
    };
    arguments.map_rows(|row| attempt(filled(row)))
}

fn template(name: &'static str, is_printf: bool) -> Definition {
    define_typed(name, |types, _| {
        expect_count(types, 1, MANY).map(|()| ([&[TEXT], &types[1..]].concat(), TEXT))
    })
    .by_array(move |arguments| evaluate(arguments, is_printf))
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        template("format", false).doc("Fills placeholders in braces, which may have a place from 0, an alignment, a width and a precision", "format('{1:*>5} {0:.2f}', 2.5, 'tug')", "**tug 2.50"),
        template("printf", true).doc("Fills placeholders as C does", "printf('%-4s%03d%%', 'tug', 7)", "tug 007%"),
    ]
}
