//! A chunk cut into cells, and those parsed into columns.

use std::sync::Arc;

use quayside_types::packed::{Cell, SLACK};
use quayside_types::{ColumnType, Result, excerpt, parse};

use super::lines::Header;
use super::postgres;
use crate::decoded::{MAX_VALUE_TEXT, Origin};
use crate::saved::{Blob, Context, Record, Unwrapped};
use crate::{BadValue, Decoded, Field, Format, Malformed, Place, Reader};

/// A [`Cell`] is in the chunk or, counting on from its end, in the scratch bytes.
pub(super) struct Cells {
    pub(super) bytes: Vec<u8>,
    /// Text that had to be unescaped.
    pub(super) scratch: Vec<u8>,
    /// Row after row, `width` to each.
    pub(super) cells: Vec<Cell>,
    pub(super) width: usize,
    /// Each row's whole text and line number.
    pub(super) records: Vec<(Cell, u64)>,
    /// For each field, its position in a row.
    pub(super) positions: Vec<Option<usize>>,
    /// The keys or header names that feed no field.
    pub(super) unused: Vec<String>,
    pub(super) malformed: Vec<Malformed>,
    pub(super) blank_rows: usize,
    pub(super) header: Option<Arc<Header>>,
    /// What has been taken off each of `records`.
    pub(super) unwrapped: Option<Unwrapped>,
}

impl Cells {
    pub(super) fn new(width: usize, positions: Vec<Option<usize>>) -> Self {
        Self {
            bytes: Vec::new(),
            scratch: Vec::new(),
            cells: Vec::new(),
            width,
            records: Vec::new(),
            positions,
            unused: Vec::new(),
            malformed: Vec::new(),
            blank_rows: 0,
            header: None,
            unwrapped: None,
        }
    }

    /// Gives up on the row whose cells are being added.
    pub(super) fn reject(&mut self, line: u64, reason: String, text: &[u8]) -> &mut Malformed {
        self.cells.truncate(self.records.len() * self.width);
        self.malformed.push_mut(Malformed {
            line,
            reason,
            record: Record::of_bytes(text),
            field_counts: None,
        })
    }

    #[inline]
    fn cell(&self, row: usize, position: Option<usize>) -> Cell {
        position.map_or(Cell::MISSING, |position| self.cells[row * self.width + position])
    }

    pub(super) fn decode(mut self, reader: &Reader, format: Format, place: Arc<Place>) -> Result<Decoded> {
        self.bytes.append(&mut self.scratch);
        let mut add_default = |field: &Field| {
            let start = self.bytes.len();
            self.bytes.extend(field.default.as_ref()?.as_bytes());
            Some(Cell::at(start..self.bytes.len()))
        };
        let defaults =
            Vec::from_iter(reader.fields.iter().map(|field| add_default(field).unwrap_or(Cell::NULL)));
        self.bytes.extend([0; SLACK]);
        let conversion = parse::Options { empty_is_null: format != Format::Json, ..reader.conversion };
        let rows = self.records.len();
        let (mut columns, mut bad_values, mut cells) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (field, &position)) in reader.fields.iter().zip(&self.positions).enumerate() {
            let Some(column_type) = &field.column_type else {
                columns.push(None);
                continue;
            };
            cells.clear();
            match position {
                Some(position) => {
                    let or_default = |cell| if cell == Cell::MISSING { defaults[index] } else { cell };
                    cells.extend(self.cells.chunks_exact(self.width).map(|row| or_default(row[position])));
                }
                None => cells.resize(rows, defaults[index]),
            }
            if *column_type == ColumnType::Varbinary && reader.options.csv.postgres_null.is_some() {
                cells.iter_mut().for_each(|cell| postgres::decode_bytes(cell, &mut self.bytes));
            }
            let texts = parse::Texts { bytes: &self.bytes, cells: &cells };
            let converted = texts.parse(column_type, conversion)?;
            bad_values.extend(converted.faults.iter().map(|fault| BadValue {
                row: fault.row,
                field: index,
                problem: fault.problem,
                value: excerpt(texts.text(fault.row).unwrap_or_default(), MAX_VALUE_TEXT),
            }));
            columns.push(Some(converted.array));
        }
        let malformed = std::mem::take(&mut self.malformed);
        let is_present = |field| (0..rows).any(|row| self.states(row, field));
        let usage = reader.usage(false, &self.unused, is_present).filter(|_| rows > 0);
        Ok(Decoded {
            columns,
            rows,
            malformed,
            blank_rows: self.blank_rows,
            bad_values,
            place,
            usage,
            origin: Box::new(self),
        })
    }
}

impl Origin for Cells {
    fn line(&self, row: usize) -> u64 {
        self.records[row].1
    }

    fn record(&self, row: usize) -> Record {
        let mut record = Record::of_bytes(&self.bytes[self.records[row].0.range()]);
        record.unwrapped = self.unwrapped;
        record
    }

    fn position(&self, row: usize, field: usize) -> Option<usize> {
        let (record, start) =
            (self.records[row].0.range(), self.cell(row, *self.positions.get(field)?).range().start);
        record.contains(&start).then(|| start - record.start)
    }

    fn context(&self, _: &[usize]) -> Result<Context> {
        Ok(Context::Text { header: self.header.as_ref().map(|header| Blob(header.line.clone())) })
    }

    fn states(&self, row: usize, field: usize) -> bool {
        self.positions.get(field).is_none_or(|&position| self.cell(row, position) != Cell::MISSING)
    }
}
