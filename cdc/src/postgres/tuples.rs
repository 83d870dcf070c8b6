//! Turns pgoutput's inserts, updates and deletes into rows.

use std::ops::Range;

use quayside_types::{Result, Zone};

use super::catalog::Definition;
use super::types::Format;
use crate::SourceTable;
use crate::cursor::Cursor;
use crate::errors::{cannot_follow, malformed};
use crate::rows::RowsBuilder;

#[derive(Clone)]
enum Cell {
    Null,
    /// A value that is stored out of line, and that an update did not touch.
    Unchanged,
    /// Where its text is in the message.
    Text(Range<usize>),
}

/// Reads the changes to one table.
pub(super) struct TupleDecoder {
    table: String,
    zone: Zone,
    /// How many cells a tuple has.
    width: usize,
    /// For each column that is copied, its place in a tuple and its format.
    columns: Vec<(usize, Format)>,
    /// The key's places in `columns`.
    key: Vec<usize>,
    old: Vec<Cell>,
    new: Vec<Cell>,
}

impl TupleDecoder {
    pub(super) fn new(table: &SourceTable, zone: Zone) -> Result<Self> {
        let fields = &Definition::of(table)?.fields;
        let columns =
            fields.iter().enumerate().filter_map(|(place, field)| Some((place, field.format.clone()?)));
        let key =
            table.key.iter().filter_map(|name| table.columns.iter().position(|column| column.name == *name));
        Ok(Self {
            table: table.name.clone(),
            zone,
            width: fields.len(),
            columns: columns.collect(),
            key: key.collect(),
            old: Vec::new(),
            new: Vec::new(),
        })
    }

    /// `message` is what follows the table's oid: an old tuple, a new one, or both.
    pub(super) fn decode(&mut self, message: &[u8], rows: &mut RowsBuilder) -> Result<()> {
        self.read_tuples(message)?;
        let text =
            |cell: &Cell| if let Cell::Text(range) = cell { Some(&message[range.clone()]) } else { None };
        for (new, old) in self.new.iter_mut().zip(&self.old) {
            if matches!((&*new, old), (Cell::Unchanged, Cell::Text(_))) {
                *new = old.clone();
            }
        }
        let key_places = || self.key.iter().map(|&column| self.columns[column].0);
        let lacks_key =
            |tuple: &[Cell]| !tuple.is_empty() && key_places().any(|place| text(&tuple[place]).is_none());
        if lacks_key(&self.old) || lacks_key(&self.new) {
            return Err(cannot_follow(&self.table, "a change in the log lacks the primary key"));
        }
        let is_key_gone = !self.old.is_empty()
            && (self.new.is_empty()
                || key_places().any(|place| text(&self.old[place]) != text(&self.new[place])));
        if is_key_gone {
            for (index, (column, (place, format))) in rows.columns.iter_mut().zip(&self.columns).enumerate() {
                match text(&self.old[*place]).filter(|_| self.key.contains(&index)) {
                    Some(text) => column.push(|out| format.write(text, self.zone, out))?,
                    None => column.push_null(),
                }
            }
            rows.end_row(true);
        }
        if self.new.is_empty() {
            return Ok(());
        }
        let mut unchanged = Vec::new();
        for (index, (column, (place, format))) in rows.columns.iter_mut().zip(&self.columns).enumerate() {
            match &self.new[*place] {
                Cell::Text(range) => {
                    column.push(|out| format.write(&message[range.clone()], self.zone, out))?
                }
                Cell::Null => column.push_null(),
                Cell::Unchanged => unchanged.push(index),
            }
        }
        if !unchanged.is_empty() {
            let before = if is_key_gone { &self.old } else { &self.new };
            let parts = self.key.iter().map(|&column| &self.columns[column]);
            let key = parts
                .map(|(place, format)| format.text(text(&before[*place]).unwrap_or_default(), self.zone));
            self.fill(unchanged, key.collect::<Result<_>>()?, rows)?;
        }
        rows.end_row(false);
        Ok(())
    }

    /// Takes unchanged values from the last row in this step that had `key`. Those that it lacked too are wherever
    /// its own are, which follows a chain of key changes back to the start of the step.
    fn fill(&self, mut missing: Vec<usize>, mut key: Vec<String>, rows: &mut RowsBuilder) -> Result<()> {
        if let Some(row) = rows.last_row(&self.key, &key) {
            let mut lacking = Vec::new();
            if let Some(earlier) = rows.unchanged_in(row) {
                lacking.clone_from(&earlier.columns);
                key.clone_from(&earlier.key);
            }
            for column in missing.extract_if(.., |column| !lacking.contains(column)) {
                rows.columns[column].repeat(row)?;
            }
        }
        if !missing.is_empty() {
            missing.iter().for_each(|&column| rows.columns[column].push_null());
            rows.mark_unchanged(missing, key);
        }
        Ok(())
    }

    fn read_tuples(&mut self, message: &[u8]) -> Result<()> {
        self.old.clear();
        self.new.clear();
        let mut rest = Cursor(message);
        while !rest.is_empty() {
            let cells = if rest.byte()? == b'N' { &mut self.new } else { &mut self.old };
            if rest.big_endian(2)? != self.width as u64 {
                return Err(malformed("row"));
            }
            for _ in 0..self.width {
                cells.push(match rest.byte()? {
                    b'n' => Cell::Null,
                    b'u' => Cell::Unchanged,
                    b't' => {
                        let length = rest.big_endian(4)? as usize;
                        let start = message.len() - rest.0.len();
                        Cell::Text(start..start + rest.take(length)?.len())
                    }
                    _ => return Err(malformed("row")),
                });
            }
        }
        Ok(())
    }
}
