//! Records as they came, kept so that they can be read again under other options.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use quayside_types::{Result, error, excerpt};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::decoded::MAX_ROW_TEXT;
use crate::message::Annex;
use crate::{Decoded, Reader, columnar, text};

/// Bytes that JSON holds as base64.
#[derive(Clone, Debug, Default)]
pub struct Blob(pub Vec<u8>);

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

impl Blob {
    /// As an Arrow IPC stream.
    pub fn of_batch(batch: &RecordBatch) -> Result<Self> {
        let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema())?;
        writer.write(batch)?;
        Ok(Self(writer.into_inner()?))
    }

    pub fn to_batch(&self) -> Result<RecordBatch> {
        Ok(StreamReader::try_new(&self.0[..], None)?
            .next()
            .ok_or_else(|| error!(Corrupt, "a saved batch is empty"))??)
    }
}

/// How much of a JSON document had been taken off a record when it was set aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Unwrapped {
    OuterArray,
    Root,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// On one line, and shortened if it is long.
    pub text: String,
    /// Set where `text` is not exactly the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    exact: Option<Blob>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) unwrapped: Option<Unwrapped>,
    /// Set if its message had more to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) annex: Option<Annex>,
}

impl Record {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        let text = excerpt(bytes, MAX_ROW_TEXT);
        Self { exact: (text.as_bytes() != bytes).then(|| Blob(bytes.to_vec())), text, ..Self::default() }
    }

    /// For a row of typed values, which its [`Context`] holds exactly.
    pub fn of_values(values: impl Iterator<Item = String>) -> Self {
        Self {
            text: excerpt(values.collect::<Vec<_>>().join(" ").as_bytes(), MAX_ROW_TEXT),
            ..Self::default()
        }
    }

    pub fn bytes(&self) -> &[u8] {
        self.exact.as_ref().map_or(self.text.as_bytes(), |exact| &exact.0)
    }
}

/// What else it takes to read some records of one piece again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Context {
    Text { header: Option<Blob> },
    Rows(Blob),
}

impl Context {
    pub fn of_rows<'a>(
        columns: impl Iterator<Item = (&'a str, &'a ArrayRef)>,
        rows: &[usize],
    ) -> Result<Self> {
        let rows = UInt32Array::from_iter_values(rows.iter().map(|&row| row as u32));
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for (name, values) in columns {
            // These would bring every other row's values along.
            let plain = match values.data_type() {
                DataType::Utf8View => &DataType::Utf8,
                DataType::BinaryView => &DataType::Binary,
                DataType::Dictionary(_, of) => of,
                other => other,
            };
            arrays.push(cast(&take(values, &rows, None)?, plain)?);
            fields.push(Field::new(name, plain.clone(), true));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Blob::of_batch(&RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
            .map(Self::Rows)
    }
}

impl Reader {
    /// Reads each record on its own. A row's line is the position of its record, from 1.
    pub fn read_again<'a>(
        self: &Arc<Self>,
        file: &str,
        context: &Context,
        records: impl Iterator<Item = &'a Record>,
    ) -> Result<Decoded> {
        let piece = match context {
            Context::Text { header } => {
                text::read_again(self, self.options.format(file), header.as_ref(), records)?
            }
            Context::Rows(rows) => columnar::read_again(self, rows.to_batch()?)?,
        };
        let decoded = piece.decode()?;
        // A message's annex has given its path fields already.
        if decoded.columns.len() > self.fields.len() {
            Ok(decoded)
        } else {
            self.add_path_fields(decoded, file)
        }
    }
}
