//! The options with which to read a file, from its name and its first bytes.

use quayside::{Properties, Result};
use quayside_tvf::{Codec, Format, ReadOptions, Survey};
use quayside_types::bail;

use super::sources::Source;

/// With their spellings as options.
const SEPARATORS: [(u8, &str); 4] = [(b',', ","), (b'\t', "\\t"), (b';', ";"), (b'|', "|")];
/// How many lines must agree on a separator.
const COMPARED_LINES: usize = 100;

/// How to read a file in order to learn its fields, of which none is unknown yet.
pub(super) fn survey_options(options: &Properties) -> Result<ReadOptions> {
    let mut options = options.clone();
    options.take("unknown_fields");
    ReadOptions::take(&mut options)
}

/// What the user has `given` always wins.
pub(super) async fn options_for(source: &Source, given: &Properties) -> Result<Properties> {
    let (name, mut options) = (source.name.to_lowercase(), Properties::default());
    let mut suffixes = name.rsplit('.').peekable();
    let codec = if source.is_pipe() {
        Codec::name_for_magic(&source.file.read(0..source.file.size().min(8)).await?)
    } else {
        suffixes.next_if_map(|suffix| Codec::name_for_suffix(suffix).ok_or(suffix))
    };
    options.extend(codec.map(|codec| ("compress_type", codec)).into_iter().collect());
    options.extend(given.clone());
    let suffix = suffixes.next().unwrap_or_default();
    let format = match given.get("format") {
        Some(format) => format,
        None if source.is_pipe() => format_of_content(&opening(source, &options).await?),
        None => format_of_suffix(suffix)?,
    };
    options.insert("format", format);
    let mut found = match Format::parse(format)? {
        Format::Csv { .. } => {
            let usual = if matches!(suffix, "tsv" | "tab") { "\\t" } else { "," };
            csv_layout(&opening(source, &options).await?, usual, &options)?
        }
        Format::Json => json_layout(&opening(source, &options).await?, given),
        _ => Properties::default(),
    };
    found.extend(options);
    // HTTP would trim these from a header.
    for key in ["column_separator", "line_delimiter"] {
        if let Some(text) = found.get(key).filter(|text| text.trim() != *text) {
            found.insert(key, format!("\\x{}", hex::encode(text)));
        }
    }
    Ok(found)
}

async fn opening(source: &Source, options: &Properties) -> Result<Vec<u8>> {
    let bytes = Survey::opening(&source.file, &survey_options(options)?).await?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn format_of_suffix(suffix: &str) -> Result<&str> {
    Ok(match suffix {
        "csv" | "tsv" | "tab" | "txt" => "csv_with_names",
        "json" | "jsonl" | "ndjson" => "json",
        "parquet" | "orc" | "avro" => suffix,
        "arrow" | "arrows" | "feather" | "ipc" => "arrow",
        "xls" | "xlsx" | "ods" => bail!(Unsupported, "this is a workbook: save it as CSV"),
        _ => bail!(
            Invalid,
            "its name does not tell its format: add -o format=csv_with_names, csv, json, parquet, orc, arrow or avro"
        ),
    })
}

fn format_of_content(opening: &[u8]) -> &'static str {
    // A header may start with the letters of a mark, as ORCID does.
    let is_binary = opening.contains(&0);
    match opening.trim_ascii_start() {
        [b'P', b'A', b'R', b'1', ..] if is_binary => "parquet",
        [b'O', b'R', b'C', ..] if is_binary => "orc",
        [b'O', b'b', b'j', 1, ..] => "avro",
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xFF, 0xFF, 0xFF, 0xFF, ..] => "arrow",
        [b'{', ..] => "json",
        // SQL Server's tools write a header such as [id],[name].
        [b'[', rest @ ..] if !rest.first().is_some_and(u8::is_ascii_alphabetic) => "json",
        _ => "csv_with_names",
    }
}

fn json_layout(opening: &[u8], given: &Properties) -> Properties {
    let mut options = Properties::default();
    if ["strip_outer_array", "read_json_by_line"].iter().all(|key| given.get(key).is_none()) {
        let opening = opening.trim_ascii_start();
        let first_line = opening.split(|byte| *byte == b'\n').next().unwrap_or_default().trim_ascii_end();
        let has_lines =
            opening.starts_with(b"{") && first_line.ends_with(b"}") && !first_line.contains(&b'\r');
        options.insert("strip_outer_array", opening.starts_with(b"[").to_string());
        options.insert("read_json_by_line", has_lines.to_string());
    }
    options
}

/// The text without what is quoted, in which separators and line ends are data.
fn unquoted(text: &[u8]) -> Vec<u8> {
    Vec::from_iter(text.split(|byte| *byte == b'"').step_by(2)).join(&b'"')
}

/// `usual` is the separator that the file's name suggests.
fn csv_layout(opening: &[u8], usual: &str, known: &Properties) -> Result<Properties> {
    let mut options = Properties::from_iter([("enclose", "\""), ("blank_rows", "skip")]);
    let bare = unquoted(opening);
    let line_end = if bare.contains(&b'\r') && !bare.contains(&b'\n') { b'\r' } else { b'\n' };
    if line_end == b'\r' {
        options.insert("line_delimiter", "\\r");
    }
    let has_header = known.get("format").map(Format::parse).transpose()? != Some(Format::Csv { headers: 0 });
    let skipping = if has_header { "title_lines" } else { "skip_lines" };
    // Excel reads such a first line as the name of the separator.
    if let [b's', b'e', b'p', b'=', mark @ (b'\t' | b'!'..=b'~'), b'\r' | b'\n', ..] = opening {
        options.insert("column_separator", char::from(*mark));
        options.insert(skipping, "1");
    } else if known.get("column_separator").is_none() {
        let skipped: usize = known.clone().take_number(skipping)?.unwrap_or(0);
        let rows = opening.splitn(skipped.saturating_add(1), |byte| *byte == line_end).nth(skipped);
        let rows = unquoted(rows.unwrap_or_default());
        let mut lines = Vec::from_iter(rows.split(|byte| *byte == line_end).take(COMPARED_LINES + 1));
        // The last may be cut short.
        lines.pop_if(|_| opening.len() >= Survey::OPENING_BYTES);
        lines.retain(|line| !line.trim_ascii().is_empty());
        options.insert("column_separator", separator_of(&lines, usual)?);
    }
    Ok(options)
}

/// The separator that cuts every line into as many fields.
fn separator_of<'a>(lines: &[&[u8]], usual: &'a str) -> Result<&'a str> {
    let count = |line: &[u8], mark: u8| line.iter().filter(|byte| **byte == mark).count();
    let is_regular = |(mark, _): &&(u8, &str)| {
        let in_first = lines.first().map_or(0, |first| count(first, *mark));
        in_first > 0 && lines.iter().all(|line| count(line, *mark) == in_first)
    };
    let regular = Vec::from_iter(SEPARATORS.iter().filter(is_regular).map(|(_, spelling)| *spelling));
    // As in `id, name`, where the space belongs to no value.
    let is_spaced =
        |line: &&[u8]| line.split(|byte| *byte == b',').skip(1).all(|field| field.starts_with(b" "));
    Ok(match regular[..] {
        [",", ";"] if usual == "," && lines.len() > 1 => bail!(
            Invalid,
            "every line has both ',' and ';', as with decimal commas: add -o 'column_separator=;' or -o column_separator=,"
        ),
        [","] if lines.len() > 1 && lines.iter().all(is_spaced) => ", ",
        [only] => only,
        _ => usual,
    })
}

/// For a header of one cell, a separator that it holds.
pub(super) fn separator_in(heading: &str) -> Option<&'static str> {
    SEPARATORS.iter().find(|(mark, _)| heading.as_bytes().contains(mark)).map(|(_, spelling)| *spelling)
}
