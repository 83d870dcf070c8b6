//! How a load's input has drifted from its table: the fields that have no column, and the values that their
//! columns would not keep.
//!
//! The input is read once as the load would read it, which finds the misfits and the names of the new fields.
//! Only text that has new fields is read again, for their types.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::AsArray;
use futures::TryStreamExt;
use quayside_types::parse::{self, Problem};
use quayside_types::{ColumnType, MAX_PRECISION, MAX_VARCHAR, Numeral, Result, bail};

use super::widen::can_widen;
use super::{EXPONENT, Seen, Survey, decode_pieces, has_shape, reader, seen_in, split_digits};
use crate::infer::MAX_FIELDS;
use crate::{
    Context, Decoded, Field, File, Format, Messages, Reader, Record, Split, UsageRequest, infer_fields,
};

pub struct Drift {
    /// Reads the columns that could widen, and reports each value that one would change.
    probe: Arc<Reader>,
    /// One for each of the probe's fields.
    misfits: Vec<Misfits>,
    /// The names, in lower case, that are not for a new column to take.
    taken: HashSet<String>,
    new_fields: Survey,
}

/// The values that a wider type of the same kind would keep. Others stay bad values.
#[derive(Default)]
struct Misfits {
    exist: bool,
    /// The most digits before and after a point.
    whole: usize,
    fraction: usize,
    overflows_bigint: bool,
    longest: usize,
}

impl Misfits {
    fn add(&mut self, stored: &ColumnType, text: &str) {
        let mut seen = Seen { is_json: true, ..Seen::default() };
        if stored.is_temporal() {
            let Some((seconds, rest)) = text.split_at_checked(19) else { return };
            if !has_shape(seconds, "9999-99-99 99:99:99") {
                return;
            }
            let (fraction, _) = split_digits(rest.strip_prefix('.').unwrap_or_default());
            seen.fraction = fraction.trim_end_matches('0').len().min(6);
        } else if let Some((precision, scale)) = stored.digits() {
            let Some(kind) = seen.number(text) else { return };
            let Some(number) = Numeral::parse(text) else { return };
            (seen.whole, seen.fraction) = (number.whole_digits() as usize, number.places() as usize);
            if seen.whole.max((precision - scale).into()) + usize::from(scale) > MAX_PRECISION.into() {
                return;
            }
            // An integer column reads no exponent.
            seen.overflows_bigint |= kind == EXPONENT;
        } else if stored.is_float() && (seen.number(text).is_none() || seen.overflows_double) {
            return;
        }
        self.exist = true;
        self.whole = self.whole.max(seen.whole);
        self.fraction = self.fraction.max(seen.fraction);
        self.overflows_bigint |= seen.overflows_bigint;
        self.longest = self.longest.max(text.len());
    }

    /// A decimal gains only the digits that it needs, which leaves room to widen it again on either side.
    fn wider_type(&self, stored: &ColumnType) -> Option<ColumnType> {
        let wider = match *stored {
            _ if !self.exist => return None,
            ColumnType::Date => ColumnType::DateTime(Some(self.fraction as u8)),
            ColumnType::DateTime(digits) => ColumnType::DateTime(Some(digits?.max(self.fraction as u8))),
            ColumnType::Float => ColumnType::Double,
            _ if stored.is_text() && self.longest <= MAX_VARCHAR as usize => ColumnType::Varchar(MAX_VARCHAR),
            _ if stored.is_text() => ColumnType::String,
            _ if stored.is_integer() && self.fraction == 0 && !self.overflows_bigint => ColumnType::BigInt,
            _ => {
                let (precision, scale) = stored.digits()?;
                let whole = (precision - scale).max(self.whole as u8);
                let scale = scale.max(self.fraction.min((MAX_PRECISION - whole).into()) as u8);
                ColumnType::Decimal(whole + scale, scale)
            }
        };
        Some(wider).filter(|wider| wider != stored)
    }
}

/// The distinct names of the new fields in one part of the input.
#[derive(Default)]
struct Names {
    in_order: Vec<String>,
    lower: HashSet<String>,
}

impl Drift {
    /// `load` is the reader for the table as it is. `stored` gives the type of the column that a field goes
    /// straight into, and `columns` are the names of all the table's.
    pub fn new<'a>(
        load: &Reader,
        stored: impl Fn(&str) -> Option<ColumnType>,
        columns: impl Iterator<Item = &'a str>,
    ) -> Self {
        let field = |field: &Field| Field {
            name: field.name.clone(),
            column_type: stored(&field.name).filter(|of| can_widen(of) || *of == ColumnType::Float),
            default: None,
        };
        let request = UsageRequest { keeps_names_whole: true, ..UsageRequest::default() };
        let probe = Reader {
            fields: load.fields.iter().map(field).collect(),
            path_fields: Vec::new(),
            conversion: parse::Options { exact: true, cut_text: false, ..load.conversion },
            usage_request: Some(request),
            allows_repeated_keys: !load.conversion.exact,
            ..load.clone()
        };
        let from_path = load.path_fields.iter().map(|field| field.name.to_lowercase());
        Self {
            misfits: probe.fields.iter().map(|_| Misfits::default()).collect(),
            probe: Arc::new(probe),
            taken: columns.map(str::to_lowercase).chain(from_path).collect(),
            new_fields: Survey::default(),
        }
    }

    /// Takes note of the misfits among the probe's rows, and adds the new fields to `names`.
    fn add_probed(&mut self, rows: Decoded, format: Format, names: &mut Names) -> Result<()> {
        let is_json = !matches!(format, Format::Csv { .. });
        let has_exponent = |text: &str| Seen { is_json, ..Seen::default() }.number(text) == Some(EXPONENT);
        for bad in &rows.bad_values {
            let Some(stored) = &self.probe.fields[bad.field].column_type else { continue };
            let text = match (bad.problem, &rows.columns[bad.field]) {
                (Problem::TooLong, Some(values)) => values.as_string::<i32>().value(bad.row),
                (Problem::OutOfRange | Problem::Fraction | Problem::Inexact, _) if !stored.is_text() => {
                    bad.value.trim()
                }
                (Problem::Invalid, _) if stored.is_integer() && has_exponent(bad.value.trim()) => {
                    bad.value.trim()
                }
                _ => continue,
            };
            self.misfits[bad.field].add(stored, text);
        }
        for name in rows.usage.into_iter().flat_map(|usage| usage.unused) {
            let name = if matches!(format, Format::Csv { .. }) { name.trim().to_owned() } else { name };
            let lower = name.to_lowercase();
            if !self.taken.contains(&lower) && names.lower.insert(lower) {
                names.in_order.push(name);
            }
        }
        if names.in_order.len() > MAX_FIELDS {
            bail!(Invalid, "unknown_fields is add, and over {MAX_FIELDS} fields have no column");
        }
        Ok(())
    }

    /// A reader of the new fields' values as they are written.
    fn reader_of(&self, names: &[String], format: Format) -> Arc<Reader> {
        let of = if format == Format::Json { ColumnType::Json } else { ColumnType::String };
        Arc::new(Reader {
            fields_are_listed: false,
            allows_repeated_keys: self.probe.allows_repeated_keys,
            ..Reader::clone(&reader(&self.probe.options, names, &of))
        })
    }

    fn add_seen(&mut self, names: &[String], seen: Vec<Seen>) -> Result<()> {
        names
            .iter()
            .zip(seen)
            .try_for_each(|(name, seen)| self.new_fields.column(name).map(|all| all.merge(seen)))
    }

    /// A file that `is_body` is a request's, and so has no name to tell its format or to show.
    pub async fn add_file(&mut self, file: &File, is_body: bool) -> Result<()> {
        let format = self.probe.options.format(if is_body { "" } else { file.path() });
        if format == (Format::Csv { headers: 0 }) {
            bail!(Unsupported, "unknown_fields = add needs fields with names: set format to csv_with_names");
        }
        let read = |reader: &Arc<Reader>| match is_body {
            true => reader.read_spooled(file.clone()),
            false => reader.read_split(Split::whole(file.clone())),
        };
        let mut names = Names::default();
        let mut pieces = decode_pieces(read(&self.probe), |_| Ok(()));
        while let Some(((), rows)) = pieces.try_next().await? {
            self.add_probed(rows, format, &mut names)?;
        }
        if names.in_order.is_empty() {
            return Ok(());
        }
        if format.is_typed() {
            let fields = infer_fields(std::slice::from_ref(file), &self.probe.options).await?;
            let mut new = fields.into_iter().filter(|(name, _)| names.lower.contains(&name.to_lowercase()));
            return new
                .try_for_each(|(name, of)| self.new_fields.column(&name).map(|seen| seen.declare(&of)));
        }
        let look = move |rows: &Decoded| seen_in(rows, format == Format::Json);
        let mut pieces = decode_pieces(read(&self.reader_of(&names.in_order, format)), look);
        while let Some((seen, _)) = pieces.try_next().await? {
            self.add_seen(&names.in_order, seen)?;
        }
        Ok(())
    }

    /// It blocks.
    pub fn add_messages(&mut self, messages: &Messages) -> Result<()> {
        let decode = |reader: &Arc<Reader>| reader.read_messages(messages.clone()).decode();
        let mut names = Names::default();
        self.add_probed(decode(&self.probe)?, Format::Json, &mut names)?;
        let mut undeclared = Vec::new();
        for name in names.in_order {
            let seen = self.new_fields.column(&name)?;
            match messages.declared.get(&name) {
                Some(of) => seen.declare(of),
                None => undeclared.push(name),
            }
        }
        self.add_values(&undeclared, Format::Json, decode)
    }

    /// Adds rejected rows, as [`Reader::read_again`] takes them. It blocks.
    pub fn add_saved(&mut self, file: &str, context: &Context, records: &[&Record]) -> Result<()> {
        let decode = |reader: &Arc<Reader>| reader.read_again(file, context, records.iter().copied());
        let format = self.probe.options.format(file);
        let mut names = Names::default();
        self.add_probed(decode(&self.probe)?, format, &mut names)?;
        match context {
            Context::Text { .. } => self.add_values(&names.in_order, format, decode),
            // A typed row keeps only the fields that had a column.
            Context::Rows(_) => Ok(()),
        }
    }

    fn add_values(
        &mut self,
        names: &[String],
        format: Format,
        decode: impl Fn(&Arc<Reader>) -> Result<Decoded>,
    ) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let rows = decode(&self.reader_of(names, format))?;
        self.add_seen(names, seen_in(&rows, format == Format::Json)?)
    }

    /// The new fields in the order met, without those that have neither a value nor a declared type.
    pub fn new_columns(&self) -> impl Iterator<Item = (&str, ColumnType)> {
        let with_digits = |leaf: &ColumnType| match leaf {
            ColumnType::DateTime(None) => ColumnType::DateTime(Some(6)),
            other => other.clone(),
        };
        let typed = self.new_fields.columns().filter(|(_, of)| *of != ColumnType::Null);
        typed.map(move |(name, of)| (name, of.map_leaves(&with_digits)))
    }

    /// The columns that have misfits, each with a type that keeps those and all that it may hold now.
    pub fn wider_columns(&self) -> impl Iterator<Item = (&str, ColumnType)> {
        self.probe.fields.iter().zip(&self.misfits).filter_map(|(field, misfits)| {
            Some((field.name.as_str(), misfits.wider_type(field.column_type.as_ref()?)?))
        })
    }
}
