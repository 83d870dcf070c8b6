//! Guesses why a row was rejected. A hint only words the message; it never changes how data is read.

use quayside_tvf::{Format, Malformed, ReadOptions};
use quayside_types::ColumnType;
use quayside_types::parse::Problem;

const QUOTED: &str = "The fields look quoted: set enclose to \"";
const HEADER: &str = "If that is a header, set format to csv_with_names. For a title, set skip_lines, or title_lines above a header";

pub(super) fn for_record(record: &Malformed, options: &ReadOptions) -> Option<String> {
    let text = &record.record.text;
    if record.reason.contains("encoding") {
        return Some("Set encoding to the file's, such as windows-1252".to_owned());
    }
    if record.field_counts.is_none() && text.trim() == "[" {
        return Some("It looks like one array over many lines: set strip_outer_array to true".to_owned());
    }
    let (expected, found) = record.field_counts?;
    let separator = String::from_utf8_lossy(options.column_separator());
    let candidates = [(",", ","), (";", ";"), ("|", "|"), ("\t", "\\t"), ("\\u{1}", "\\x01")];
    let fits = |(written, _): &&(&str, &str)| {
        *written != separator && text.matches(written).count() + 1 >= expected && text.contains(written)
    };
    Some(match candidates.iter().filter(fits).min_by_key(|(written, _)| text.matches(written).count()) {
        _ if text.starts_with('{') || text.starts_with("[{") => {
            "It looks like JSON: set format to json".to_owned()
        }
        _ if text.contains("\\r") && found > expected => {
            "If lines end with a carriage return alone, set line_delimiter to \\r".to_owned()
        }
        Some((_, name)) if found < expected => {
            format!("The fields look separated by '{name}': set column_separator")
        }
        _ if text.contains('"') && !options.has_enclose() => QUOTED.to_owned(),
        _ if found > expected && text.ends_with(&*separator) => {
            "The line ends with a separator: name the empty last field in columns".to_owned()
        }
        _ if matches!(options.format(""), Format::Csv { headers: 1.. }) => {
            "Check column_separator, and that the header is the first line. To drop the fields that have no column, set unknown_fields to ignore".to_owned()
        }
        _ if record.line == 1 && found < expected => format!("Check column_separator and columns. {HEADER}"),
        _ => "Check column_separator, and list the fields in columns if they are not the table's".to_owned(),
    })
}

pub(super) fn for_value(column: &str, of: &ColumnType, value: &str, problem: Problem) -> Option<String> {
    let is_digits_and = |marks: &str| {
        value.contains(|c: char| c.is_ascii_digit())
            && value.chars().all(|c| c.is_ascii_digit() || marks.contains(c))
    };
    Some(match problem {
        _ if value.trim_matches(['"', ' ']).eq_ignore_ascii_case(column) => HEADER.to_owned(),
        _ if value.starts_with('"') && value.ends_with('"') => QUOTED.to_owned(),
        Problem::Invalid
            if ["null", "na", "n/a", "none", "-"].iter().any(|word| value.eq_ignore_ascii_case(word)) =>
        {
            format!("If it stands for NULL, map it in columns: {column} = nullif({column}, '{value}')")
        }
        Problem::Invalid if of.is_number() && value.contains(',') && is_digits_and(",.-+ ") => {
            format!(
                "For a decimal comma, map it in columns: {column} = replace({column}, ',', '.'); for a thousands separator, replace it with ''"
            )
        }
        Problem::Invalid | Problem::AmbiguousDate
            if of.is_temporal() && value.len() >= 9 && is_digits_and("") =>
        {
            let (unit, call) = match value.len() {
                ..12 => ("seconds", format!("from_unixtime({column})")),
                12..15 => ("milliseconds", format!("from_millisecond({column})")),
                15..18 => ("microseconds", format!("from_microsecond({column})")),
                _ => ("nanoseconds", format!("from_microsecond(CAST({column} AS BIGINT) DIV 1000)")),
            };
            format!("For {unit} since 1970, map it in columns: {column} = {call}")
        }
        // A day that does not exist, in the usual spelling.
        Problem::Invalid if matches!(value.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _]) => return None,
        Problem::Invalid | Problem::AmbiguousDate if of.is_temporal() => {
            format!(
                "For another date spelling, map it in columns, such as {column} = str_to_date({column}, '%d/%m/%Y')"
            )
        }
        _ => return None,
    })
}
