//! Doris's CSV: any separator and delimiter, quotes only on request, `\N` for NULL.

use std::ops::Range;

use quayside_types::packed::Cell;
use quayside_types::{Result, excerpt};

use super::Chunk;
use super::cells::Cells;
use super::marks::Marks;
use crate::Reader;
use crate::matching::Matching;
use crate::options::{BlankRows, CsvOptions};

/// Of a line with more fields than any table has, this many are kept, and the rest are only counted.
const KEPT_FIELDS: usize = 1 << 16;

/// Walks records under any options. The framer and the splitter share it, so they cannot disagree.
pub(super) struct Scanner<'a> {
    options: &'a CsvOptions,
    bytes: &'a [u8],
}

struct RawField {
    text: Range<usize>,
    /// Whether there is more to undo than one pair of enclosing quotes.
    needs_unescaping: bool,
    /// Whether the field goes on after its closing quote, as `"t"ug` does.
    trails: bool,
    /// Where the part that no quotes enclose starts.
    bare_from: usize,
    ending: Ending,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Separator,
    Delimiter,
    Input,
    InsideQuotes,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(options: &'a CsvOptions, bytes: &'a [u8]) -> Self {
        Self { options, bytes }
    }

    pub(super) fn has_quoting(&self) -> bool {
        self.options
            .enclose
            .iter()
            .chain(&self.options.escape)
            .any(|&byte| memchr::memchr(byte, self.bytes).is_some())
    }

    /// An escape that equals the quote means no more than doubling does.
    fn escape(&self) -> Option<u8> {
        self.options.escape.filter(|&escape| Some(escape) != self.options.enclose)
    }

    #[inline]
    fn field(&self, start: usize) -> RawField {
        let (bytes, CsvOptions { separator, delimiter, .. }) = (self.bytes, self.options);
        let rest = |at: usize| bytes.get(at..).unwrap_or_default();
        let (mut at, mut needs_unescaping, mut closed_at) = (start, false, None);
        if let Some(quote) = self.options.enclose.filter(|quote| bytes.get(start) == Some(quote)) {
            at += 1;
            while closed_at.is_none() {
                let Some(found) = memchr::memchr2(quote, self.escape().unwrap_or(quote), rest(at)) else {
                    return RawField {
                        text: start..bytes.len(),
                        needs_unescaping: true,
                        trails: false,
                        bare_from: bytes.len(),
                        ending: Ending::InsideQuotes,
                    };
                };
                at += found + 1;
                if bytes[at - 1] == quote && bytes.get(at) != Some(&quote) {
                    closed_at = Some(at);
                } else {
                    (at, needs_unescaping) = (at + 1, true);
                }
            }
        }
        let escape = self.escape().unwrap_or(separator[0]);
        let ending = loop {
            let Some(found) =
                rest(at).iter().position(|&b| b == separator[0] || b == delimiter[0] || b == escape)
            else {
                at = bytes.len();
                break Ending::Input;
            };
            at += found;
            if rest(at).starts_with(delimiter) {
                break Ending::Delimiter;
            } else if rest(at).starts_with(separator) {
                break Ending::Separator;
            }
            let escapes = Some(bytes[at]) == self.escape();
            needs_unescaping |= escapes;
            at += 1 + usize::from(escapes);
        };
        // The carriage return of a CRLF may follow the closing quote.
        let trails = closed_at.is_some_and(|closed| !matches!(&bytes[closed..at], [] | [b'\r']));
        let bare_from = closed_at.unwrap_or(start);
        RawField { text: start..at, needs_unescaping: needs_unescaping || trails, trails, bare_from, ending }
    }

    /// Passes each field of the record at `start` to `visit`, and returns the last.
    #[inline]
    fn record(&self, mut start: usize, mut visit: impl FnMut(&RawField)) -> RawField {
        loop {
            let field = self.field(start);
            visit(&field);
            if field.ending != Ending::Separator {
                return field;
            }
            start = field.text.end + self.options.separator.len();
        }
    }

    /// Where the next record starts, if the one at `start` is ended by a delimiter.
    pub(super) fn record_end(&self, start: usize) -> Option<usize> {
        let last = self.record(start, |_| {});
        (last.ending == Ending::Delimiter).then(|| last.text.end + self.options.delimiter.len())
    }

    pub(super) fn ends_inside_quotes(&self, start: usize) -> bool {
        self.options.enclose.is_some() && self.record(start, |_| {}).ending == Ending::InsideQuotes
    }

    /// Each field of the first record as it is written, and whether quotes enclose all of it.
    pub(super) fn raw_fields(&self) -> Vec<(&'a [u8], bool)> {
        let mut fields = Vec::new();
        self.record(0, |field| {
            let text = &self.bytes[field.text.clone()];
            let opens = text.first().is_some_and(|&first| Some(first) == self.options.enclose);
            let is_enclosed = opens && !field.trails && field.ending != Ending::InsideQuotes;
            fields.extend((fields.len() < KEPT_FIELDS).then_some((text, is_enclosed)));
        });
        fields
    }

    fn has_stray_quote(&self, field: &RawField) -> bool {
        let (Some(quote), Some(_)) = (self.options.enclose, &self.options.postgres_null) else {
            return false;
        };
        self.bytes.get(field.bare_from..field.text.end).is_some_and(|bare| bare.contains(&quote))
    }

    fn cell(&self, field: &RawField, scratch: &mut Vec<u8>) -> Cell {
        let range = if field.ending == Ending::Separator {
            field.text.clone()
        } else {
            self.without_return(field.text.clone())
        };
        let text = &self.bytes[range.clone()];
        let quote = self.options.enclose.filter(|quote| text.first() == Some(quote));
        if let Some(null) = &self.options.postgres_null {
            if text == null {
                return Cell::NULL;
            }
            if quote.is_none() && !field.needs_unescaping {
                return Cell::at(range);
            }
            if self.options.enclose.is_none() {
                let start = self.bytes.len() + scratch.len();
                super::postgres::unescape(text, scratch);
                return Cell::at(start..self.bytes.len() + scratch.len());
            }
        } else if text == b"\\N" || quote.is_none() && !field.needs_unescaping {
            return self.plain_cell(range);
        }
        if !field.needs_unescaping && text.len() >= 2 && text.last() == text.first() {
            return Cell::at(range.start + 1..range.end - 1);
        }
        let start = self.bytes.len() + scratch.len();
        let (text, mut open) = match text {
            // Quotes that do not enclose the field are data, as in Doris. Postgres drops them.
            [first, inner @ .., last] if field.trails && self.options.postgres_null.is_none() => {
                (if first == last { inner } else { text }, None)
            }
            _ => (&text[usize::from(quote.is_some())..], quote),
        };
        let mut bytes = text.iter().copied().peekable();
        while let Some(byte) = bytes.next() {
            if Some(byte) == self.escape() {
                scratch.push(bytes.next().unwrap_or(byte));
            } else if Some(byte) != open || bytes.next_if_eq(&byte).is_some() {
                scratch.push(byte);
            } else {
                open = None;
            }
        }
        Cell::at(start..self.bytes.len() + scratch.len())
    }

    #[inline]
    fn plain_cell(&self, range: Range<usize>) -> Cell {
        match &self.bytes[range.clone()] {
            b"\\N" => Cell::NULL,
            [] if self.options.empty_is_null => Cell::NULL,
            [b'"', .., b'"'] if self.options.trim_double_quotes => Cell::at(range.start + 1..range.end - 1),
            _ => Cell::at(range),
        }
    }

    /// With the default delimiter, CRLF ends a line too.
    #[inline]
    fn without_return(&self, range: Range<usize>) -> Range<usize> {
        let has_return = self.bytes[range.clone()].ends_with(b"\r") && self.options.delimiter == b"\n";
        range.start..range.end - usize::from(has_return)
    }
}

/// The fields of the first line that is not empty.
pub(super) fn first_record(options: &CsvOptions, bytes: &[u8]) -> Vec<String> {
    let scanner = Scanner::new(options, bytes);
    let mut start = 0;
    while start < bytes.len() {
        let (mut cells, mut scratch) = (Vec::new(), Vec::new());
        let last = scanner.record(start, |field| {
            cells.extend((cells.len() < KEPT_FIELDS).then(|| scanner.cell(field, &mut scratch)));
        });
        if !scanner.without_return(start..last.text.end).is_empty() {
            let all = [bytes, &scratch].concat();
            return cells
                .iter()
                .map(|cell| String::from_utf8_lossy(all.get(cell.range()).unwrap_or_default()).into_owned())
                .collect();
        }
        start = last.text.end + options.delimiter.len();
    }
    Vec::new()
}

pub(super) fn cells(reader: &Reader, chunk: Chunk) -> Result<Cells> {
    let options = &reader.options.csv;
    let header = chunk.header.iter().filter(|_| !reader.fields_are_listed);
    let names: Vec<&str> = header.flat_map(|header| &header.names).map(String::as_str).collect();
    let (width, Matching { positions, unused }) = match reader.match_optional_names(&names)? {
        Some(matching) => (names.len(), matching),
        None => (reader.fields.len(), Matching::by_position(reader.fields.len())),
    };
    let mut splitter = Splitter::new(options, &chunk.bytes, Cells::new(width, positions), chunk.first_line);
    // Only a very long line makes a chunk so large, and the quick way would keep a cell for each of its fields.
    let marks =
        (chunk.bytes.len() <= 8 * super::CHUNK_BYTES).then(|| Marks::find(options, &chunk.bytes)).flatten();
    match (&chunk.messages, marks) {
        (None, Some(marks)) => splitter.split_marked(&marks),
        (None, None) => splitter.split_any(),
        (Some(messages), Some(marks)) if marks.are_lines(messages.len(), options) => {
            splitter.split_marked(&marks);
        }
        (Some(messages), _) => splitter.split_messages(messages, chunk.first_line),
    }
    let out = splitter.out;
    Ok(Cells { bytes: chunk.bytes, header: chunk.header, unused, ..out })
}

pub(super) struct Splitter<'a> {
    scanner: Scanner<'a>,
    pub(super) out: Cells,
    line: u64,
    /// Whether every cell that stands as it was written is sure to be UTF-8.
    all_text: bool,
    /// The fields of this record that were not kept.
    surplus: usize,
    /// Whether this record of a COPY has a quote inside a field. Postgres would take it as opening a quoted part.
    has_stray_quote: bool,
}

impl<'a> Splitter<'a> {
    pub(super) fn new(options: &'a CsvOptions, bytes: &'a [u8], mut out: Cells, line: u64) -> Self {
        let all_text = [bytes, &options.separator, &options.delimiter]
            .iter()
            .all(|part| simdutf8::basic::from_utf8(part).is_ok());
        out.cells.reserve((bytes.len() / 6).min(super::CHUNK_BYTES));
        Self {
            scanner: Scanner::new(options, bytes),
            out,
            line,
            all_text,
            surplus: 0,
            has_stray_quote: false,
        }
    }

    pub(super) fn split_any(&mut self) {
        let Scanner { options, bytes } = self.scanner;
        let mut start = 0;
        while start < bytes.len() {
            let Cells { cells, scratch, .. } = &mut self.out;
            let (mut quoted, most) = (false, cells.len() + KEPT_FIELDS);
            let last = self.scanner.record(start, |field| {
                quoted |= field.needs_unescaping || bytes.get(field.text.start).copied() == options.enclose;
                self.has_stray_quote |= self.scanner.has_stray_quote(field);
                if cells.len() < most {
                    cells.push(self.scanner.cell(field, scratch))
                } else {
                    self.surplus += 1
                }
            });
            self.end_record(start..last.text.end);
            if quoted {
                self.line += memchr::memmem::find_iter(&bytes[start..last.text.end], &options.delimiter)
                    .count() as u64;
            }
            start = last.text.end + options.delimiter.len();
        }
    }

    fn split_messages(&mut self, messages: &[Range<usize>], first_line: u64) {
        let Scanner { options, bytes } = self.scanner;
        for (line, message) in (first_line..).zip(messages) {
            let (within, mut start) = (Scanner::new(options, &bytes[..message.end]), message.start);
            while start < message.end {
                let Cells { cells, scratch, .. } = &mut self.out;
                let last = within.record(start, |field| cells.push(self.scanner.cell(field, scratch)));
                self.line = line;
                if last.ending == Ending::InsideQuotes {
                    self.out.reject(
                        line,
                        "a quote is never closed: check enclose and escape".to_owned(),
                        &bytes[start..message.end],
                    );
                } else {
                    self.end_record(start..last.text.end);
                }
                start = last.text.end + options.delimiter.len();
            }
        }
    }

    pub(super) fn split_marked(&mut self, marks: &Marks) {
        let Scanner { options, bytes } = self.scanner;
        let has_other_nulls = options.empty_is_null || options.postgres_null.is_some();
        let are_verbatim =
            !(marks.has_quotes || marks.has_escapes || has_other_nulls || options.trim_double_quotes)
                && memchr::memchr(b'\\', bytes).is_none();
        let (starts, records) = marks.field_starts(bytes.len());
        for fields in records.windows(2).map(|record| &starts[record[0] as usize..=record[1] as usize]) {
            let cell = |(&start, &next): (&u32, &u32)| Cell::at(start as usize..next as usize - 1);
            self.out.cells.extend(fields.iter().zip(&fields[1..]).map(cell));
            self.end_marked_record(fields[0] as usize, are_verbatim, marks);
        }
    }

    #[inline]
    fn end_marked_record(&mut self, start: usize, are_verbatim: bool, marks: &Marks) {
        let (scanner, Cells { cells, scratch, records, width, .. }) = (&self.scanner, &mut self.out);
        let cells = &mut cells[records.len() * *width..];
        let last = cells[cells.len() - 1].range();
        cells[cells.len() - 1] = Cell::at(scanner.without_return(last.clone()));
        if !are_verbatim {
            let escape = scanner.escape().filter(|&escape| {
                marks.has_escapes && memchr::memchr(escape, &scanner.bytes[start..last.end]).is_some()
            });

            for cell in cells {
                let range = cell.range();
                let text = &scanner.bytes[range.clone()];
                *cell = match (text, &scanner.options.postgres_null) {
                    (_, Some(null)) if text.len() == null.len() && text.iter().eq(null) => Cell::NULL,
                    _ if escape.is_some_and(|escape| text.contains(&escape)) => {
                        scanner.cell(&scanner.field(range.start), scratch)
                    }
                    ([first, rest @ ..], _) if Some(*first) == scanner.options.enclose => match rest {
                        [inner @ .., last] if last == first && !inner.contains(first) => {
                            Cell::at(range.start + 1..range.end - 1)
                        }
                        _ => scanner.cell(&scanner.field(range.start), scratch),
                    },
                    (_, Some(_)) => *cell,
                    (_, None) => scanner.plain_cell(range),
                };
            }
        }
        self.end_record(start..last.end);
        if marks.has_quoted_delimiter {
            let Scanner { options, bytes } = self.scanner;
            self.line += memchr::memchr_iter(options.delimiter[0], &bytes[start..last.end]).count() as u64;
        }
    }

    fn end_record(&mut self, record: Range<usize>) {
        let (Scanner { options, bytes }, out) = (&self.scanner, &mut self.out);
        let record = self.scanner.without_return(record);
        let first = out.records.len() * out.width;
        let is_text = |cell: &Cell| {
            let range = cell.range();
            let text = match bytes.get(range.clone()) {
                Some(written) => Some(written).filter(|_| !self.all_text),
                None => out.scratch.get(range.start - bytes.len()..range.end - bytes.len()),
            };
            text.is_none_or(|text| simdutf8::basic::from_utf8(text).is_ok())
        };
        // Postgres's escapes, such as \xFF, can make any byte.
        let all_text = self.all_text && (options.postgres_null.is_none() || out.scratch.is_empty());
        // To Postgres, an empty line is a row of one column, and `\.` marks the end.
        let is_skipped = match options.postgres_null {
            Some(_) => bytes[record.clone()] == *b"\\." || record.is_empty() && out.width > 1,
            None => record.is_empty(),
        };
        let found = out.cells.len() - first + std::mem::take(&mut self.surplus);
        let separators = found - 1;
        let is_blank = separators > 0 && record.len() == separators * options.separator.len();
        let is_only_spaces = || found < out.width && bytes[record.clone()].trim_ascii().is_empty();
        if is_skipped || options.blank_rows == Some(BlankRows::Skip) && (is_blank || is_only_spaces()) {
            out.blank_rows += usize::from(is_blank);
            out.cells.truncate(first);
        } else if std::mem::take(&mut self.has_stray_quote) {
            out.reject(
                self.line,
                "A quote stands in the middle of a field: enclose the whole field".to_owned(),
                &bytes[record],
            );
        } else if is_blank && options.blank_rows.is_none() {
            let reason = "The line has nothing but separators: set blank_rows to skip to leave such lines out, or to load";
            out.reject(self.line, reason.to_owned(), &bytes[record]);
        } else if !all_text && !out.cells[first..].iter().all(is_text) {
            out.reject(
                self.line,
                "Invalid file encoding: all CSV files must be UTF-8 encoded".to_owned(),
                &bytes[record],
            );
        } else if found != out.width {
            let [separator, delimiter] =
                [&options.separator, &options.delimiter].map(|text| excerpt(text, 64).replace('\t', "\\t"));
            let expected = out.width;
            let reason = format!(
                "Column count mismatch: expected {expected}, but found {found} (sep:{separator} delim:{delimiter})"
            );
            out.reject(self.line, reason, &bytes[record]).field_counts = Some((expected, found));
        } else {
            out.records.push((Cell::at(record), self.line));
        }
        self.line += 1;
    }
}
