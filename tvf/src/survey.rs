//! Column types for a new table, from every value of some files. A type is chosen only if it keeps them all.

mod drift;
mod widen;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use quayside_types::packed::digits_end;
use quayside_types::{ColumnType, Result, Zone, bail, error, parse};

pub use self::drift::Drift;
use crate::infer::MAX_FIELDS;
use crate::reader::Pieces;
use crate::{Decoded, Field, File, Format, ReadOptions, Reader, Split, infer_fields, text};

const INTEGER: u8 = 1;
const FRACTION: u8 = 2;
const EXPONENT: u8 = 4;
const DATE: u8 = 8;
const TIME: u8 = 16;
const TRUTH: u8 = 32;
const TEXT: u8 = 64;
const NESTED: u8 = 128;
/// Up to this many texts in a column of numbers or dates may be a mistake, such as a row of totals.
const FEW: usize = 10;

#[derive(Default)]
pub struct Survey {
    columns: Vec<(String, Seen)>,
}

#[derive(Default)]
struct Seen {
    kinds: u8,
    /// The most digits before and after a point.
    whole: usize,
    fraction: usize,
    overflows_bigint: bool,
    overflows_double: bool,
    is_json: bool,
    /// How many values looked typed and how many did not, and the first of those.
    typed: usize,
    texts: usize,
    first_text: Option<String>,
    /// From a format that carries types.
    declared: Option<ColumnType>,
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(digits_end(text.as_bytes(), 0).unwrap_or(0))
}

#[inline(always)]
fn has_shape(text: &str, shape: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| {
        if wanted == b'9' { byte.is_ascii_digit() } else { byte == wanted || (byte, wanted) == (b'T', b' ') }
    };
    text.len() == shape.len() && text.bytes().zip(shape.bytes()).fold(true, |all, pair| all & fits(pair))
}

impl Seen {
    /// Only a number that prints as it was written: not `007`, `+1` or `-0`.
    fn number(&mut self, text: &str) -> Option<u8> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, rest) = split_digits(unsigned);
        let (fraction, rest) = match rest.strip_prefix('.').map(split_digits) {
            Some((fraction, rest)) => (Some(fraction), rest),
            None => (None, rest),
        };
        let exponent = if rest.is_empty() { None } else { Some(rest.strip_prefix(['e', 'E'])?) };
        // Outside JSON, 12E34 is more likely a code than a number.
        let is_exponent = |exponent: &str| exponent.strip_prefix(['+', '-']).map_or(self.is_json, is_digits);
        if whole.is_empty()
            || whole.len() > 1 && whole.starts_with('0')
            || text == "-0"
            || fraction == Some("")
            || !exponent.is_none_or(is_exponent)
        {
            return None;
        }
        if unsigned.len() > 15 || exponent.is_some() {
            self.overflows_double =
                self.overflows_double || !parse::float_keeps_digits::<f64>(text.as_bytes());
        }
        // Texts of one length are in the order of their numbers.
        let greatest = if text.starts_with('-') { "9223372036854775808" } else { "9223372036854775807" };
        self.overflows_bigint |= (whole.len(), whole) > (greatest.len(), greatest);
        (self.whole, self.fraction) =
            (self.whole.max(whole.len()), self.fraction.max(fraction.map_or(0, str::len)));
        Some(if exponent.is_some() {
            EXPONENT
        } else if fraction.is_some() {
            FRACTION
        } else {
            INTEGER
        })
    }

    /// Only without a zone, which a DATETIME would not keep.
    fn time(&mut self, text: &str) -> Option<u8> {
        let (seconds, fraction) = match text.split_at_checked(19) {
            Some((seconds, rest)) if !rest.is_empty() => (seconds, Some(rest.strip_prefix('.')?)),
            _ => (text, None),
        };
        if has_shape(seconds, "9999-99-99 99:99:99")
            && fraction.is_none_or(|digits| is_digits(digits) && digits.len() <= 6)
        {
            self.fraction = self.fraction.max(fraction.map_or(0, str::len));
            return Some(TIME);
        }
        has_shape(text, "9999-99-99").then_some(DATE)
    }

    fn kind(&mut self, text: &str) -> u8 {
        match text.as_bytes() {
            [] => 0,
            [b'{' | b'[', ..] if self.is_json => NESTED,
            [b'"', .., b'"'] if self.is_json => self.time(&text[1..text.len() - 1]).unwrap_or(TEXT),
            _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => TRUTH,
            _ => self.number(text).or_else(|| self.time(text)).unwrap_or(TEXT),
        }
    }

    /// `later` is of the values that follow.
    fn merge(&mut self, later: Self) {
        self.kinds |= later.kinds;
        self.is_json |= later.is_json;
        (self.whole, self.fraction) = (self.whole.max(later.whole), self.fraction.max(later.fraction));
        self.overflows_bigint |= later.overflows_bigint;
        self.overflows_double |= later.overflows_double;
        (self.typed, self.texts) = (self.typed + later.typed, self.texts + later.texts);
        self.first_text = self.first_text.take().or(later.first_text);
    }

    fn declare(&mut self, of: &ColumnType) {
        self.declared = Some(self.declared.as_ref().map_or(of.clone(), |known| known.lossless_common(of)));
    }

    fn add(&mut self, values: &StringArray) -> Result<()> {
        for value in values.iter().flatten() {
            if self.texts > FEW && !self.is_json {
                break;
            }
            let kind = self.kind(value);
            self.kinds |= kind;
            if kind == TEXT {
                self.texts += 1;
                self.first_text.get_or_insert_with(|| quayside_types::excerpt(value.as_bytes(), 40));
            } else if kind != 0 {
                self.typed += 1;
            }
        }
        // The shape of a date does not make it one.
        if self.kinds != 0 && self.kinds & !(DATE | TIME) == 0 {
            let unquoted = || values.iter().map(|value| value.map(|text| text.trim_matches('"'))).collect();
            let texts: StringArray = if self.is_json { unquoted() } else { values.clone() };
            let of = if self.kinds == DATE { ColumnType::Date } else { ColumnType::DateTime(Some(6)) };
            let options = parse::Options { empty_is_null: true, ..parse::Options::cast(Zone::UTC) };
            if !parse::Texts::parse_array(&texts, &of, options)?.faults.is_empty() {
                self.kinds |= TEXT;
            }
        }
        Ok(())
    }

    fn column_type(&self) -> ColumnType {
        let (only, digits) = (|kinds: u8| self.kinds & !kinds == 0, self.whole + self.fraction);
        let found = match self.kinds {
            0 => ColumnType::Null,
            INTEGER if !self.overflows_bigint => ColumnType::BigInt,
            INTEGER => ColumnType::String,
            TRUTH => ColumnType::Boolean,
            DATE => ColumnType::Date,
            _ if only(DATE | TIME) => ColumnType::DateTime(Some(self.fraction as u8)),
            _ if only(INTEGER | FRACTION) && digits <= 38 => {
                ColumnType::Decimal(if digits <= 18 { 18 } else { 38 }, self.fraction as u8)
            }
            _ if only(INTEGER | FRACTION | EXPONENT) && !self.overflows_double => ColumnType::Double,
            // As text, JSON's true would load as 1.
            kinds if self.is_json && kinds & (NESTED | TRUTH) != 0 => ColumnType::Json,
            _ => ColumnType::String,
        };
        self.declared.as_ref().map_or(found.clone(), |declared| declared.lossless_common(&found))
    }
}

fn reader(options: &ReadOptions, names: &[String], of: &ColumnType) -> Arc<Reader> {
    let fields =
        names.iter().map(|name| Field { name: name.clone(), column_type: Some(of.clone()), default: None });
    Arc::new(Reader {
        fields_are_listed: true,
        ..Reader::new(options.clone(), fields.collect(), exact(Zone::UTC))
    })
}

/// As `quayside load` has values read.
fn exact(zone: Zone) -> parse::Options {
    parse::Options { exact: true, empty_is_null: true, ..parse::Options::cast(zone) }
}

/// Each piece's rows, with what `look` finds in it. Pieces are read side by side, and come in order.
fn decode_pieces<T: Send + 'static>(
    pieces: Pieces,
    look: impl Fn(&Decoded) -> Result<T> + Copy + Send + 'static,
) -> BoxStream<'static, Result<(T, Decoded)>> {
    let decode = move |piece: crate::Piece| async move {
        let work = move || piece.decode().and_then(|rows| Ok((look(&rows)?, rows)));
        tokio::task::spawn_blocking(quayside_watch::inherit_blocking(work))
            .await
            .map_err(|cause| error!(Internal, "{cause}"))?
    };
    pieces.map_ok(decode).try_buffered(4).boxed()
}

fn seen_in(rows: &Decoded, is_json: bool) -> Result<Vec<Seen>> {
    let seen_in = |values: &ArrayRef| {
        let mut seen = Seen { is_json, ..Seen::default() };
        seen.add(values.as_string()).map(|()| seen)
    };
    rows.columns.iter().flatten().map(seen_in).collect()
}

impl Survey {
    /// [`Self::opening`] gives at least so much, if the file has it.
    pub const OPENING_BYTES: usize = 1 << 20;

    /// The start of a text file, decompressed and as UTF-8.
    pub async fn opening(file: &File, options: &ReadOptions) -> Result<Vec<u8>> {
        let (mut pieces, mut bytes) =
            (reader(options, &[], &ColumnType::String).plain_bytes(file), Vec::new());
        while bytes.len() < Self::OPENING_BYTES
            && let Some(piece) = pieces.try_next().await?
        {
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    }

    /// The cells of a CSV file's header, or `c1` and so on if its format has none.
    pub async fn header(file: &File, options: &ReadOptions) -> Result<Vec<String>> {
        text::csv_names(&reader(options, &[], &ColumnType::String), options.format(file.path()), file).await
    }

    /// Up to `most` rows from the start of a CSV file, of those that have `width` fields.
    pub async fn first_rows(
        file: &File,
        options: &ReadOptions,
        width: usize,
        most: usize,
    ) -> Result<Vec<Vec<String>>> {
        let names = Vec::from_iter((0..width).map(|position| position.to_string()));
        let pieces = reader(options, &names, &ColumnType::String).read_split(Split::whole(file.clone()));
        let Some(((), rows)) = decode_pieces(pieces.take(1).boxed(), |_| Ok(())).try_next().await? else {
            return Ok(Vec::new());
        };
        let cell = |values: &ArrayRef, row| values.as_string::<i32>().value(row).trim().to_owned();
        let cells = |row| rows.columns.iter().flatten().map(|values| cell(values, row)).collect();
        Ok((0..rows.rows.min(most)).map(cells).collect())
    }

    /// Adds a value that stands for a whole file, such as one in its path.
    pub fn add_constant(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        self.column(name)?.add(&StringArray::from(vec![value]))
    }

    /// Whether a column keeps this text as it is written.
    pub fn keeps(of: &ColumnType, text: &str) -> Result<bool> {
        Ok(parse::Texts::parse_array(&StringArray::from(vec![text]), of, exact(Zone::UTC))?.faults.is_empty())
    }

    fn column(&mut self, name: &str) -> Result<&mut Seen> {
        let known = self
            .columns
            .iter()
            .position(|(known, _)| known == name || known.to_lowercase() == name.to_lowercase());
        Ok(match known {
            Some(at) => &mut self.columns[at].1,
            None if self.columns.len() == MAX_FIELDS => {
                bail!(Limit, "a table may have at most {MAX_FIELDS} columns")
            }
            None => &mut self.columns.push_mut((name.to_owned(), Seen::default())).1,
        })
    }

    fn add_json(&mut self, names: &[String], rows: &Decoded) -> Result<()> {
        for (name, values) in names.iter().zip(rows.columns.iter().flatten()) {
            let seen = self.column(name)?;
            seen.is_json = true;
            seen.add(values.as_string())?;
        }
        Ok(())
    }

    /// `names` are those of a CSV file's fields. Other formats have their own.
    pub async fn add(&mut self, file: &File, options: &ReadOptions, names: &[String]) -> Result<()> {
        match options.format(file.path()) {
            Format::Csv { .. } => {
                names.iter().try_for_each(|name| self.column(name).map(drop))?;
                let mut pieces = decode_pieces(
                    reader(options, names, &ColumnType::String).read_split(Split::whole(file.clone())),
                    |rows| seen_in(rows, false),
                );
                let mut balance = 0;
                let mut first = None;
                while let Some((seen, rows)) = pieces.try_next().await? {
                    balance += rows.rows as i64 - rows.malformed.len() as i64;
                    first = first
                        .or(rows.malformed.first().map(|bad| format!("line {}: {}", bad.line, bad.reason)));
                    for (name, seen) in names.iter().zip(seen) {
                        self.column(name)?.merge(seen);
                    }
                }
                if let (Some(first), true) = (first, balance < 0) {
                    bail!(
                        Invalid,
                        "most lines do not fit the first. It may be a title, which the option title_lines passes over, or lack \
                         a name for a field of row names. The first is {first}"
                    );
                }
            }
            Format::Json => {
                let keyless = Reader {
                    needs_every_key: true,
                    ..Reader::clone(&reader(options, &[], &ColumnType::Json))
                };
                let mut chunks = text::chunks(&keyless, Format::Json, keyless.plain_bytes(file), None);
                while let Some(chunk) = chunks.try_next().await? {
                    let keys = text::json_keys(&keyless, &chunk)?;
                    let rows = text::piece(
                        &reader(options, &keys, &ColumnType::Json),
                        Format::Json,
                        chunk,
                        &Arc::default(),
                    )
                    .decode()?;
                    self.add_json(&keys, &rows)?;
                }
            }
            _ => {
                for (name, of) in infer_fields(std::slice::from_ref(file), options).await? {
                    self.column(&name)?.declare(&of);
                }
            }
        }
        Ok(())
    }

    /// The columns that are text because of a few values, each with the first of them.
    pub fn surprises(&self) -> impl Iterator<Item = (&str, &str)> {
        let surprising = self.columns.iter().filter(|(_, seen)| seen.texts <= FEW && seen.typed > seen.texts);
        surprising.filter_map(|(name, seen)| Some((name.as_str(), seen.first_text.as_deref()?)))
    }

    /// A column that has had no value has the type of NULL.
    pub fn columns(&self) -> impl Iterator<Item = (&str, ColumnType)> {
        self.columns.iter().map(|(name, seen)| (name.as_str(), seen.column_type()))
    }
}
