//! A chunk cut into cells, and those parsed into columns.

use std::ops::Range;
use std::sync::Arc;

use quayside_types::{Result, excerpt, parse};

use crate::decoded::{MAX_ROW_TEXT, MAX_VALUE_TEXT, Origin};
use crate::{BadValue, Decoded, Format, Malformed, Place, Reader};

/// Where a field's text is: in the chunk or, counting on from its end, in the scratch bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cell {
    start: u32,
    length: u32,
}

impl Cell {
    pub(super) const NULL: Self = Self { start: u32::MAX, length: 0 };
    pub(super) const MISSING: Self = Self { start: u32::MAX, length: 1 };

    #[inline]
    pub(super) fn at(range: Range<usize>) -> Self {
        Self { start: range.start as u32, length: (range.end - range.start) as u32 }
    }

    #[inline]
    pub(super) fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.length as usize
    }
}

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
    pub(super) malformed: Vec<Malformed>,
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
            malformed: Vec::new(),
        }
    }

    /// Gives up on the row whose cells are being added.
    pub(super) fn reject(&mut self, line: u64, reason: String, text: &[u8]) -> &mut Malformed {
        self.cells.truncate(self.records.len() * self.width);
        self.malformed.push_mut(Malformed {
            line,
            reason,
            text: excerpt(text, MAX_ROW_TEXT),
            field_counts: None,
        })
    }

    #[inline]
    fn cell(&self, row: usize, position: Option<usize>) -> Cell {
        position.map_or(Cell::MISSING, |position| self.cells[row * self.width + position])
    }

    pub(super) fn decode(mut self, reader: &Reader, format: Format, place: Arc<Place>) -> Result<Decoded> {
        self.bytes.append(&mut self.scratch);
        let conversion = parse::Options { empty_is_null: format != Format::Json, ..reader.conversion };
        let rows = self.records.len();
        let (mut columns, mut bad_values) = (Vec::new(), Vec::new());
        for (index, (field, &position)) in reader.fields.iter().zip(&self.positions).enumerate() {
            let Some(column_type) = &field.column_type else {
                columns.push(None);
                continue;
            };
            let default = field.default.as_deref().map(str::as_bytes);
            let text = |row: usize| match self.cell(row, position) {
                cell if cell.start != u32::MAX => Some(&self.bytes[cell.range()]),
                Cell::NULL => None,
                _ => default,
            };
            let converted = parse::column((0..rows).map(text), column_type, conversion)?;
            bad_values.extend(converted.faults.iter().map(|fault| BadValue {
                row: fault.row,
                field: index,
                problem: fault.problem,
                value: excerpt(text(fault.row).unwrap_or_default(), MAX_VALUE_TEXT),
            }));
            columns.push(Some(converted.array));
        }
        let malformed = std::mem::take(&mut self.malformed);
        Ok(Decoded { columns, rows, malformed, bad_values, place, origin: Box::new(self) })
    }
}

impl Origin for Cells {
    fn line(&self, row: usize) -> u64 {
        self.records[row].1
    }

    fn text(&self, row: usize) -> String {
        excerpt(&self.bytes[self.records[row].0.range()], MAX_ROW_TEXT)
    }

    fn states(&self, row: usize, field: usize) -> bool {
        self.positions.get(field).is_none_or(|&position| self.cell(row, position) != Cell::MISSING)
    }
}
