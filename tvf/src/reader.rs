//! Reads a request body or a split in any format, as pieces that decode into the fields asked for.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::{UInt32Array, UInt64Array};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use quayside_types::{ColumnStats, ColumnType, Result, error, parse};

use crate::decoded::{BadValue, Decoded};
use crate::{ByteStream, File, Format, Piece, Place, ReadOptions, Split, UsageRequest, columnar, text};

pub(crate) type Pieces = BoxStream<'static, Result<Piece>>;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Field {
    pub name: String,
    /// `None` for a field that is there but not needed.
    pub column_type: Option<ColumnType>,
    /// The value of a row that lacks the field. `None` is NULL.
    pub default: Option<String>,
}

/// Given the row groups' row counts and a way to get a field's statistics, says which may match.
pub type Pruner =
    Arc<dyn Fn(UInt64Array, &dyn Fn(&str) -> Option<ColumnStats>) -> Result<Vec<bool>> + Send + Sync>;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Reader {
    pub options: ReadOptions,
    pub fields: Vec<Field>,
    /// Fields that come from `name=value` folders. In what is decoded they follow `fields`.
    pub path_fields: Vec<Field>,
    pub conversion: parse::Options,
    /// Whether the user listed the fields. If so a CSV header is ignored, and a Parquet or ORC file may
    /// lack one only if it has no field to spare.
    pub fields_are_listed: bool,
    /// Whether the fields were named after what the files hold, as a table function's are.
    pub fields_are_inferred: bool,
    /// Whether a record with none of the fields is a mistake, rather than a row of NULLs.
    pub needs_a_match: bool,
    /// Whether a JSON key that is no field's is an error.
    pub needs_every_key: bool,
    /// Whether an exact reader takes the first of two values for a field, as any other does.
    pub allows_repeated_keys: bool,
    pub usage_request: Option<UsageRequest>,
    /// How many values each row will come to, if that is more than its fields.
    pub row_width: usize,
    #[serde(skip)]
    pub pruner: Option<Pruner>,
    /// The most rows that will be used from one split.
    pub limit: Option<usize>,
}

impl Reader {
    pub fn new(options: ReadOptions, fields: Vec<Field>, conversion: parse::Options) -> Self {
        Self {
            options,
            fields,
            path_fields: Vec::new(),
            conversion,
            fields_are_listed: false,
            fields_are_inferred: false,
            needs_a_match: false,
            needs_every_key: false,
            allows_repeated_keys: false,
            usage_request: None,
            row_width: 0,
            pruner: None,
            limit: None,
        }
    }

    /// Reads a format that does not [need seeking](Format::needs_seeking), as it arrives.
    pub fn read_body(self: &Arc<Self>, body: ByteStream) -> Pieces {
        let body = self.options.body_codec().decompress(body);
        guarded(match self.options.format("") {
            Format::Arrow => columnar::read_arrow(self, body, String::new()),
            Format::Avro => columnar::read_avro(self, body, String::new()),
            format => text::read(self, format, self.options.as_utf8(body), Place::default(), None),
        })
    }

    /// Reads a body that was written to a file first.
    pub fn read_spooled(self: &Arc<Self>, body: File) -> Pieces {
        guarded(self.pieces(Split::whole(body), self.options.format(""), String::new()))
    }

    pub fn read_split(self: &Arc<Self>, split: Split) -> Pieces {
        let (reader, file) = (Arc::clone(self), split.file.clone());
        let pieces = guarded(self.pieces(split, self.options.format(file.path()), file.to_string()));
        let finish = move |piece: Result<Piece>| {
            let Piece { bytes, decode } = piece.map_err(|error| error.about(&file))?;
            let (reader, file) = (Arc::clone(&reader), file.clone());
            let decode = move || {
                decode()
                    .and_then(|rows| reader.add_path_fields(rows, file.path()))
                    .map_err(|e| e.about(&file))
            };
            Ok(Piece { bytes, decode: Box::new(decode) })
        };
        pieces.map(finish).boxed()
    }

    fn pieces(self: &Arc<Self>, split: Split, format: Format, name: String) -> Pieces {
        let reader = Arc::clone(self);
        let open = async move {
            match format {
                _ if split.file.size() == 0 => Ok(stream::empty().boxed()),
                Format::Parquet => columnar::read_parquet(&reader, split, name).await,
                Format::Orc => columnar::read_orc(&reader, split, name).await,
                Format::Arrow => Ok(columnar::read_arrow(&reader, reader.plain_bytes(&split.file), name)),
                Format::Avro => Ok(columnar::read_avro(&reader, reader.plain_bytes(&split.file), name)),
                _ => text::read_split(&reader, format, split, name).await,
            }
        };
        stream::once(open).try_flatten().boxed()
    }

    pub(crate) fn plain_bytes(&self, file: &File) -> ByteStream {
        self.options.as_utf8(self.options.codec(file.path()).decompress(file.stream(0..file.size())))
    }

    pub(crate) fn add_path_fields(&self, mut decoded: Decoded, path: &str) -> Result<Decoded> {
        for (field, Field { name, column_type, .. }) in (self.fields.len()..).zip(&self.path_fields) {
            let value = crate::source::path_value(path, name)?;
            let Some(column_type) = column_type else {
                decoded.columns.push(None);
                continue;
            };
            let parsed = parse::column([value.map(str::as_bytes)].into_iter(), column_type, self.conversion)?;
            for problem in parsed.faults.iter().map(|fault| fault.problem) {
                let bad = |row| BadValue { row, field, problem, value: value.unwrap_or_default().to_owned() };
                decoded.bad_values.extend((0..decoded.rows).map(bad));
            }
            decoded.columns.push(Some(arrow::compute::take(
                &parsed.array,
                &UInt32Array::from_value(0, decoded.rows),
                None,
            )?));
        }
        Ok(decoded)
    }
}

/// The Parquet and ORC libraries panic on some damaged files.
fn guarded(pieces: Pieces) -> Pieces {
    AssertUnwindSafe(pieces).catch_unwind().map(|piece| piece.unwrap_or_else(|_| Err(damaged()))).boxed()
}

pub(crate) fn damaged() -> quayside_types::Error {
    error!(Invalid, "the file is damaged")
}
