//! Frames text whose records end with a delimiter, and takes the skipped lines and header off its start.

use std::sync::Arc;

use quayside_types::{Result, bail};

use super::csv::{Scanner, first_record};
use super::marks::Marks;
use super::preamble::check_line;
use super::{Chunk, Framer, take_front};
use crate::options::CsvOptions;
use crate::{Format, Reader};

#[derive(Default)]
pub(crate) struct Preamble {
    pub(super) header: Option<Arc<Header>>,
}

/// The line of a CSV file that names its fields.
pub(super) struct Header {
    pub(super) line: Vec<u8>,
    pub(super) names: Vec<String>,
}

pub(super) struct LineFramer {
    options: CsvOptions,
    /// How many fields a row has, or 0 if that is still to be found.
    width: usize,
    /// Lines still to drop.
    to_skip: usize,
    /// Once no more than so many are left to drop, the first that is not blank holds the names.
    header_lines: usize,
    pub(super) preamble: Preamble,
    pub(super) preamble_bytes: u64,
    next_line: u64,
}

impl LineFramer {
    pub(super) fn new(reader: &Reader, format: Format, preamble: Option<Preamble>) -> Self {
        let mut options = reader.options.csv.clone();
        let (to_skip, header_lines) = match format {
            Format::Csv { .. } if preamble.is_some() => (0, 0),
            Format::Csv { headers: 0 } => (options.skip_lines, 0),
            Format::Csv { headers } => (headers.saturating_add(options.title_lines), headers),
            _ => {
                (options.enclose, options.escape) = (None, None);
                (0, 0)
            }
        };
        Self {
            options,
            width: reader.fields.len(),
            to_skip,
            header_lines,
            preamble: preamble.unwrap_or_default(),
            preamble_bytes: 0,
            next_line: 1,
        }
    }

    pub(super) fn has_preamble(&self) -> bool {
        self.to_skip > 0
    }

    fn count_lines(&mut self, bytes: &[u8]) {
        self.next_line += match self.options.delimiter[..] {
            [byte] => memchr::memchr_iter(byte, bytes).count(),
            ref delimiter => memchr::memmem::find_iter(bytes, delimiter).count(),
        } as u64;
    }

    fn take_preamble(&mut self, buffer: &mut Vec<u8>, end: bool) -> Result<()> {
        let mut start = 0;
        while self.to_skip > 0 && start < buffer.len() {
            let wants_header = self.to_skip <= self.header_lines;
            // A title line need not be valid CSV, so quotes count only in a header.
            let next = if wants_header {
                Scanner::new(&self.options, buffer).record_end(start)
            } else {
                memchr::memmem::find(&buffer[start..], &self.options.delimiter)
                    .map(|at| start + at + self.options.delimiter.len())
            };
            let Some(next) = next.or(end.then_some(buffer.len())) else { break };
            let line = &buffer[start..next];
            check_line(&self.options, line, wants_header, self.width)?;
            start = next;
            if wants_header {
                let names = first_record(&self.options, line);
                if names.is_empty() {
                    continue;
                }
                self.preamble.header = Some(Arc::new(Header { line: line.to_vec(), names }));
                self.header_lines = 0;
            }
            self.to_skip -= 1;
        }
        self.count_lines(&buffer[..start]);
        self.preamble_bytes += buffer.drain(..start).len() as u64;
        Ok(())
    }

    /// Where the last whole record ends.
    fn whole_records(&self, buffer: &[u8]) -> usize {
        let scanner = Scanner::new(&self.options, buffer);
        match self.options.delimiter[..] {
            _ if scanner.has_quoting() => match Marks::find(&self.options, buffer) {
                Some(marks) => marks.last_record_end(),
                None => std::iter::successors(Some(0), |&start| scanner.record_end(start)).last(),
            },
            [byte] => memchr::memrchr(byte, buffer).map(|at| at + 1),
            ref delimiter => {
                memchr::memmem::find_iter(buffer, delimiter).last().map(|at| at + delimiter.len())
            }
        }
        .unwrap_or(0)
    }
}

impl Framer for LineFramer {
    fn frame(&mut self, buffer: &mut Vec<u8>, end: bool) -> Result<Option<Chunk>> {
        self.take_preamble(buffer, end)?;
        if self.to_skip > 0 {
            return Ok(None);
        }
        let whole = self.whole_records(buffer);
        if end
            && self.next_line == 1
            && whole == 0
            && self.options.delimiter == b"\n"
            && matches!(buffer.split_last(), Some((b'\r', rest)) if rest.contains(&b'\r'))
        {
            bail!(Invalid, "the lines end with a carriage return alone: set line_delimiter to \\r");
        }
        if end && Scanner::new(&self.options, buffer).ends_inside_quotes(whole) {
            self.count_lines(&buffer[..whole]);
            bail!(
                Invalid,
                "the quote opened in the record on line {} is never closed: check enclose and escape",
                self.next_line
            );
        }
        let length = if end { buffer.len() } else { whole };
        if length == 0 {
            return Ok(None);
        }
        let (bytes, first_line) = (take_front(buffer, length), self.next_line);
        self.count_lines(&bytes);
        Ok(Some(Chunk {
            bytes,
            first_line,
            records: (self.next_line - first_line) as usize,
            header: self.preamble.header.clone(),
            ..Chunk::default()
        }))
    }
}
