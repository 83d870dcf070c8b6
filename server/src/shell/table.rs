//! Rows laid out for people: in a box that fits the terminal, or one value on each line.

use std::collections::VecDeque;

use comfy_table::{CellAlignment, ContentArrangement};

use super::link::{Column, Kind, Row};
use crate::terminal::{escaped_line, escaped_lines};

const BOX: &str = "││──├─┼┤│    ┬┴┌┐└┘";
/// A column is wrapped no narrower than this. If the rows still do not fit, they are printed vertically.
const NARROWEST: u16 = 12;

/// Keeps the first and the last rows of a result, with their numbers.
pub(super) struct Table {
    most: usize,
    first: Vec<(u64, Row)>,
    last: VecDeque<(u64, Row)>,
}

fn cell(value: &Option<String>) -> String {
    escaped_lines(value.as_deref().unwrap_or("NULL")).replace('\t', r"\t")
}

pub(super) fn vertical(columns: &[Column], number: u64, row: &Row) -> String {
    let names = Vec::from_iter(columns.iter().map(|column| escaped_line(&column.name)));
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0).min(u16::MAX.into());
    let lines = names.iter().zip(row).map(|(name, value)| format!("\n{name:>width$}: {}", cell(value)));
    format!("──── row {number} ────{}", String::from_iter(lines))
}

impl Table {
    pub(super) fn new(most: usize) -> Self {
        Self { most, first: Vec::new(), last: VecDeque::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.first.len() + self.last.len()
    }

    pub(super) fn add(&mut self, number: u64, row: Row) {
        if self.first.len() < self.most.div_ceil(2) {
            return self.first.push((number, row));
        }
        self.last.push_back((number, row));
        if self.len() > self.most {
            self.last.pop_front();
        }
    }

    pub(super) fn render(&self, columns: &[Column]) -> String {
        let mut table = comfy_table::Table::new();
        table.load_preset(BOX).set_header(columns.iter().map(|column| escaped_line(&column.name)));
        let mut expected = 1;
        for (number, row) in self.first.iter().chain(&self.last) {
            if *number != expected {
                table.add_row(columns.iter().map(|_| "⋮"));
            }
            table.add_row(row.iter().map(cell));
            expected = number + 1;
        }
        for (shown, _) in table.column_iter_mut().zip(columns).filter(|(_, of)| of.kind == Kind::Number) {
            shown.set_cell_alignment(CellAlignment::Right);
        }
        if let Some((_, width)) = console::Term::stdout().size_checked() {
            let widths = table.column_max_content_widths();
            let needed: usize = widths.iter().map(|widest| usize::from(NARROWEST.min(*widest)) + 3).sum();
            if needed >= width.into() && self.len() > 0 {
                let rows = self.first.iter().chain(&self.last);
                return rows.map(|(number, row)| vertical(columns, *number, row) + "\n").collect();
            }
            table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
        }
        format!("{table}\n")
    }
}
