//! Finds fields in JSON, by key or by path, in one pass over each row. Numbers stay as written.

use std::ops::Range;

use foldhash::HashMap;
use jiter::{Jiter, JiterError, Peek};
use quayside_types::json::Step;
use quayside_types::packed::Cell;
use quayside_types::{ColumnType, Result, bail};

use super::Chunk;
use super::cells::Cells;
use super::keys::{UnusedKeys, check_dropped_keys};
use super::shapes::Shapes;
use crate::saved::Unwrapped;
use crate::{Reader, UnknownFields};

/// The wanted paths, as a tree.
#[derive(Default)]
struct Node {
    /// The fields that take this value.
    fields: Vec<usize>,
    keys: Vec<(String, Node)>,
    exact: HashMap<String, usize>,
    /// Empty for stated paths, which match only as they are spelt.
    any_case: HashMap<String, usize>,
    indexes: Vec<(usize, Node)>,
}

impl Node {
    fn of(reader: &Reader) -> Self {
        let mut root = Self::default();
        if let Some(paths) = &reader.options.json.paths {
            paths.iter().zip(0..reader.fields.len()).for_each(|(path, field)| root.add(&path.0, field));
            return root;
        }
        for (index, field) in reader.fields.iter().enumerate() {
            root.add(&[Step::Key(field.name.clone())], index);
            root.any_case.entry(field.name.to_lowercase()).or_insert(root.exact[&field.name]);
        }
        root
    }

    fn add(&mut self, path: &[Step], field: usize) {
        let child = match path.first() {
            None => return self.fields.push(field),
            Some(Step::Key(key)) => {
                let at = *self.exact.entry(key.clone()).or_insert(self.keys.len());
                if at == self.keys.len() {
                    self.keys.push((key.clone(), Self::default()));
                }
                &mut self.keys[at].1
            }
            Some(&Step::Index(index)) => {
                let at =
                    self.indexes.iter().position(|(known, _)| *known == index).unwrap_or(self.indexes.len());
                if at == self.indexes.len() {
                    self.indexes.push((index, Self::default()));
                }
                &mut self.indexes[at].1
            }
        };
        child.add(&path[1..], field);
    }

    /// Teaches `shapes` a row that the parser has just read.
    fn teach<'a>(&'a self, shapes: &mut Shapes<'a>, row: &'a [u8], reader: &Reader) {
        let keeps_json =
            |&field: &usize| reader.fields[field].column_type.as_ref().is_some_and(ColumnType::is_document);
        shapes.learn(row, Some(self), |object, key| {
            let Some(child) = object.and_then(|node| Some(&node.keys[node.find(key, 0)?.0].1)) else {
                return Some((None, &[][..]));
            };
            let is_plain = child.indexes.is_empty() && !child.fields.iter().any(keeps_json);
            is_plain.then_some((Some(child), &child.fields[..]))
        });
    }

    /// The child for `key`, and whether it is spelt the same. Keys mostly come in order, hence `guess`.
    fn find(&self, key: &str, guess: usize) -> Option<(usize, bool)> {
        if self.keys.get(guess).is_some_and(|(known, _)| known == key) {
            return Some((guess, true));
        }
        let loose = || {
            if self.any_case.is_empty()
                || key.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase())
            {
                self.any_case.get(key)
            } else {
                self.any_case.get(&key.to_lowercase())
            }
        };
        self.exact.get(key).map(|&at| (at, true)).or_else(|| loose().map(|&at| (at, false)))
    }
}

struct Walker<'a> {
    reader: &'a Reader,
    bytes: &'a [u8],
    out: Cells,
    unused: UnusedKeys,
    /// The fields of this row that a key in another case has filled, each with that key.
    loose_keys: Vec<(usize, String)>,
    /// A field for which this row has two keys.
    repeated: Option<usize>,
    /// A position in `bytes` and the line that it is on.
    counted: (usize, u64),
}

/// Scratch starts with these, which is what `true` and `false` load as.
const TRUTH_VALUES: &[u8] = b"01";

pub(super) fn cells(reader: &Reader, chunk: Chunk) -> Result<Cells> {
    let out = walk(reader, &chunk)?;
    reader.check_unused(&out.unused)?;
    if reader.fields_are_inferred && reader.options.unknown_fields != Some(UnknownFields::Ignore) {
        check_dropped_keys(reader, &out.unused)?;
    }
    Ok(Cells { bytes: chunk.bytes, ..out })
}

/// The keys of a chunk's rows, for a reader that has no fields yet.
pub(crate) fn keys(reader: &Reader, chunk: &Chunk) -> Result<Vec<String>> {
    let Cells { unused: keys, malformed, .. } = walk(reader, chunk)?;
    match malformed.first() {
        Some(bad) if keys.is_empty() => bail!(Invalid, "line {}: {}", bad.line, bad.reason),
        _ => Ok(keys),
    }
}

fn walk(reader: &Reader, chunk: &Chunk) -> Result<Cells> {
    let wanted = Node::of(reader);
    let width = reader.fields.len();
    let mut out = Cells::new(width, (0..width).map(Some).collect());
    out.scratch.extend(TRUTH_VALUES);
    let options = &reader.options.json;
    let had_array = options.strip_outer_array || chunk.unwrapped.contains(&Some(Unwrapped::OuterArray));
    out.unwrapped = if options.root.is_some() || chunk.unwrapped.contains(&Some(Unwrapped::Root)) {
        Some(Unwrapped::Root)
    } else {
        had_array.then_some(Unwrapped::OuterArray)
    };
    out.cells.reserve((chunk.bytes.len() / 16).min(super::CHUNK_BYTES));
    let bytes = &chunk.bytes[..];
    let mut walker = Walker {
        reader,
        bytes,
        out,
        unused: UnusedKeys::new(reader),
        loose_keys: Vec::new(),
        repeated: None,
        counted: (0, chunk.first_line),
    };
    let all_text = simdutf8::basic::from_utf8(bytes).is_ok();
    let is_text =
        |range: &Range<usize>| all_text || simdutf8::basic::from_utf8(&bytes[range.clone()]).is_ok();
    let not_text = || "Invalid file encoding: JSON must be UTF-8 encoded".to_owned();

    let takes_keys_only = wanted.fields.is_empty() && options.root.is_none();
    let has_arrays_in_lines = options.strip_outer_array && chunk.values.is_none();
    let mut shapes = Shapes::new(all_text && takes_keys_only && !has_arrays_in_lines);

    if let Some(values) = &chunk.values {
        for (range, is_element) in values.iter().cloned() {
            let (line, rows) = (walker.line_at(range.start), walker.out.records.len());
            if is_element && walker.known_row(&mut shapes, range.clone(), line) {
                continue;
            }
            if !is_text(&range) {
                walker.out.reject(line, not_text(), &bytes[range]).record.unwrapped =
                    is_element.then_some(Unwrapped::OuterArray);
            } else if let Err(cause) = if is_element {
                walker.element(&wanted, range.clone(), true, line)
            } else {
                walker.documents(&wanted, range.clone(), line)
            } {
                // Without lines to go by, nobody can say where the damage ends.
                bail!(
                    Invalid,
                    "Parse json data failed in the value that starts on line {line}: {}",
                    cause.error_type
                );
            } else if is_element && walker.out.records.len() > rows {
                wanted.teach(&mut shapes, &bytes[range], reader);
            }
        }
        return Ok(walker.finish());
    }
    let (delimiter, is_lines) = (&reader.options.csv.delimiter, chunk.messages.is_none());
    let mut start = 0;
    let lines = memchr::memmem::find_iter(bytes, delimiter)
        .chain([bytes.len()])
        .map(|end| std::mem::replace(&mut start, end + delimiter.len())..end);
    let records =
        chunk.messages.iter().flatten().cloned().chain(is_lines.then_some(lines).into_iter().flatten());
    for (line, range) in (chunk.first_line..).zip(records) {
        if walker.known_row(&mut shapes, range.clone(), line) {
            continue;
        }
        let (rows, malformed) = (walker.out.records.len(), walker.out.malformed.len());
        let unused = walker.unused.len();
        let unwrapped = chunk.unwrapped.get((line - chunk.first_line) as usize).copied().flatten();
        if !is_text(&range) {
            walker.out.reject(line, not_text(), &bytes[range]).record.unwrapped = unwrapped;
        } else if let Err(cause) = match unwrapped {
            None => walker.documents(&wanted, range.clone(), line),
            Some(off) => walker.element(&wanted, range.clone(), off != Unwrapped::Root, line),
        } {
            let unfinished = is_lines && cause.error_type.to_string().starts_with("EOF");
            let hint =
                if unfinished { "; if documents span lines, set read_json_by_line to false" } else { "" };
            let reason = format!("Parse json data failed: {}{hint}", cause.error_type);
            if is_lines && reader.options.json.strip_outer_array {
                bail!(Invalid, "line {line}: {reason}");
            }
            walker.out.records.truncate(rows);
            walker.out.malformed.truncate(malformed);
            walker.unused.truncate(unused);
            walker.out.reject(line, reason, &bytes[range]).record.unwrapped = unwrapped;
        } else if walker.out.records.len() > rows {
            wanted.teach(&mut shapes, &bytes[range], reader);
        }
    }
    Ok(walker.finish())
}

type Walked<T = ()> = std::result::Result<T, JiterError>;

impl<'a> Walker<'a> {
    fn finish(self) -> Cells {
        Cells { unused: self.unused.into_names(), ..self.out }
    }

    fn line_at(&mut self, position: usize) -> u64 {
        let (from, line) = self.counted;
        self.counted =
            (position, line + memchr::memchr_iter(b'\n', &self.bytes[from..position]).count() as u64);
        self.counted.1
    }

    /// The position in the chunk of a slice of it.
    fn range_of(&self, part: &[u8]) -> Option<Range<usize>> {
        let start = part.as_ptr().addr().checked_sub(self.bytes.as_ptr().addr())?;
        (start + part.len() <= self.bytes.len()).then_some(start..start + part.len())
    }

    /// Reads a line as one row, if it has a known shape.
    #[inline]
    fn known_row(&mut self, shapes: &mut Shapes, range: Range<usize>, line: u64) -> bool {
        let first = self.out.cells.len();
        self.out.cells.resize(first + self.out.width, Cell::MISSING);
        let truths = (!self.reader.conversion.exact).then_some(self.bytes.len());
        let fits = shapes.read(self.bytes, range.clone(), truths, &mut self.out.cells[first..]);
        if fits {
            let length = self.bytes[range.clone()].trim_ascii_end().len();
            self.out.records.push((Cell::at(range.start..range.start + length), line));
        } else {
            self.out.cells.truncate(first);
        }
        fits
    }

    /// Reads each document in `range`.
    fn documents(&mut self, wanted: &Node, mut range: Range<usize>, line: u64) -> Walked {
        let options = &self.reader.options.json;
        loop {
            range.start = range.end - self.bytes[range.clone()].trim_ascii_start().len();
            let Some(&first) = self.bytes[range.clone()].first() else { return Ok(()) };
            if first == b'{' && options.root.is_none() && !options.strip_outer_array {
                range.start = self.row(wanted, range.clone(), line)?;
                continue;
            }
            let mut json = Jiter::new(&self.bytes[range.clone()]);
            json.next_skip()?;
            let mut document = range.start..range.start + json.current_index();
            range.start = document.end;
            let (whole, roots_elements) = (&self.bytes[document.clone()], first == b'[');
            if !roots_elements {
                let Some(root) = self.root(document, None, line) else { continue };
                document = root;
            }
            let text = &self.bytes[document.clone()];
            match (text[0] == b'[', options.strip_outer_array) {
                (false, false) => _ = self.row(wanted, document, line)?,
                (true, false) => {
                    _ = self.out.reject(
                        line,
                        "JSON data is array-object, `strip_outer_array` must be TRUE.".to_owned(),
                        whole,
                    )
                }
                (false, true) => {
                    _ = self.out.reject(
                        line,
                        "JSON data is not an array-object, `strip_outer_array` must be FALSE.".to_owned(),
                        whole,
                    )
                }
                (true, true) => {
                    let mut json = Jiter::new(text);
                    let mut next = json.next_array()?;
                    while let Some(peek) = next {
                        let start = document.start + json.current_index();
                        json.known_skip(peek)?;
                        self.element(
                            wanted,
                            start..document.start + json.current_index(),
                            roots_elements,
                            line,
                        )?;
                        next = json.array_step()?;
                    }
                }
            }
        }
    }

    /// The value at `json_root`. A document without one is rejected.
    fn root(
        &mut self,
        document: Range<usize>,
        unwrapped: Option<Unwrapped>,
        line: u64,
    ) -> Option<Range<usize>> {
        let Some(path) = &self.reader.options.json.root else { return Some(document) };
        let root = path.find(&self.bytes[document.clone()]).and_then(|root| self.range_of(root));
        if root.is_none() {
            self.out
                .reject(line, "JSON Root not found: check json_root".to_owned(), &self.bytes[document])
                .record
                .unwrapped = unwrapped;
        }
        root
    }

    fn element(&mut self, wanted: &Node, mut element: Range<usize>, apply_root: bool, line: u64) -> Walked {
        if apply_root && self.reader.options.json.root.is_some() {
            Jiter::new(&self.bytes[element.clone()]).next_skip()?;
            let Some(root) = self.root(element, Some(Unwrapped::OuterArray), line) else { return Ok(()) };
            element = root;
        }
        self.row(wanted, element, line).map(drop)
    }

    /// Reads the value that `range` starts with as one row, and returns where it ends.
    fn row(&mut self, wanted: &Node, range: Range<usize>, line: u64) -> Walked<usize> {
        let first = self.out.cells.len();
        self.out.cells.resize(first + self.out.width, Cell::MISSING);
        let mut json = Jiter::new(&self.bytes[range.clone()]);
        let peek = json.peek()?;
        let unused = self.unused.len();
        self.unused.start_row();
        self.loose_keys.clear();
        self.repeated = None;
        self.value(&mut json, peek, wanted, first)?;
        let record = range.start..range.start + json.current_index();
        if let Some(reason) = self.fault(peek, first) {
            self.unused.truncate(unused);
            self.out.reject(line, reason, &self.bytes[record.clone()]).record.unwrapped = self.out.unwrapped;
        } else {
            self.out.records.push((Cell::at(record.clone()), line));
        }
        Ok(record.end)
    }

    /// Why the value just read, whose cells start at `first`, is not a row.
    fn fault(&self, peek: Peek, first: usize) -> Option<String> {
        let reader = self.reader;
        if peek != Peek::Object && (peek != Peek::Array || reader.options.json.paths.is_none()) {
            return Some("a row must be a JSON object".to_owned());
        }
        if reader.needs_a_match && self.out.cells[first..].iter().all(|cell| *cell == Cell::MISSING) {
            let names: Vec<&str> = reader.fields.iter().map(|field| field.name.as_str()).collect();
            return Some(format!(
                "There is no column matching jsonpaths in the json file, columns:[{}], please check columns, jsonpaths and json_root",
                names.join(", ")
            ));
        }
        let is_refused = reader.conversion.exact && !reader.allows_repeated_keys;
        let field = &reader.fields[self.repeated.filter(|_| is_refused)?];
        Some(format!("the object has two keys for the column {}, so one value would be lost", field.name))
    }

    /// Settles which key feeds a field when a row has it in several cases: the one that is spelt as the
    /// field is, or else the first. The others are unused.
    fn choose_spelling(&mut self, key: &str, is_exact: bool, field: usize, first: usize) {
        let cell = &mut self.out.cells[first + field];
        if *cell == Cell::MISSING {
            self.loose_keys.extend((!is_exact).then(|| (field, key.to_owned())));
            return;
        }
        self.repeated = Some(field);
        match self.loose_keys.iter().position(|(filled, _)| *filled == field) {
            Some(earlier) if is_exact => {
                *cell = Cell::MISSING;
                self.unused.add(&self.loose_keys.swap_remove(earlier).1);
            }
            Some(earlier) if self.loose_keys[earlier].1 == key => {}
            None if is_exact => {}
            _ => self.unused.add(key),
        }
    }

    /// Reads one value into the row whose cells start at `first`. Of two values for a field, the first stays.
    fn value(&mut self, json: &mut Jiter<'a>, peek: Peek, node: &Node, first: usize) -> Walked {
        let start = json.current_index();
        let mut content = None;
        match peek {
            Peek::Object
                if !node.keys.is_empty() || self.reader.needs_every_key && node.fields.is_empty() =>
            {
                let (mut key, mut guess) = (json.known_object()?, 0);
                while let Some(name) = key {
                    if let Some((at, is_exact)) = node.find(name, guess) {
                        let child = &node.keys[at].1;
                        if !is_exact || !self.loose_keys.is_empty() {
                            child
                                .fields
                                .iter()
                                .for_each(|&field| self.choose_spelling(name, is_exact, field, first));
                        }
                        let peek = json.peek()?;
                        self.value(json, peek, child, first)?;
                        guess = at + 1;
                    } else {
                        self.unused.add(name);
                        json.next_skip()?;
                    }
                    key = json.next_key()?;
                }
            }
            Peek::Array if !node.indexes.is_empty() => {
                let (mut next, mut index) = (json.known_array()?, 0);
                while let Some(peek) = next {
                    match node.indexes.iter().find(|(wanted, _)| *wanted == index) {
                        Some((_, child)) => self.value(json, peek, child, first)?,
                        None => json.known_skip(peek)?,
                    }
                    (next, index) = (json.array_step()?, index + 1);
                }
            }
            Peek::String => {
                let text = json.known_str()?.as_bytes();
                content = Some(self.range_of(text).unwrap_or_else(|| {
                    let start = self.bytes.len() + self.out.scratch.len();
                    self.out.scratch.extend_from_slice(text);
                    start..start + text.len()
                }));
            }
            _ => json.known_skip(peek)?,
        }
        for &field in &node.fields {
            if self.out.cells[first + field] != Cell::MISSING {
                self.repeated = Some(field);
                continue;
            }
            let written = || self.range_of(json.slice_to_current(start)).map_or(Cell::NULL, Cell::at);
            let truth = |value: usize| Cell::at(self.bytes.len() + value..self.bytes.len() + value + 1);
            let keeps_json =
                self.reader.fields[field].column_type.as_ref().is_some_and(ColumnType::is_document);
            self.out.cells[first + field] = match (peek, content.clone()) {
                (Peek::Null, _) => Cell::NULL,
                // Connectors send a JSON column's objects inside strings. Any other string stays one.
                (_, Some(text)) if !keeps_json || self.holds_document(text.clone()) => Cell::at(text),
                (Peek::False | Peek::True, _) if self.reader.conversion.exact => written(),
                (Peek::False, _) if !keeps_json => truth(0),
                (Peek::True, _) if !keeps_json => truth(1),
                _ => written(),
            };
        }
        Ok(())
    }

    fn holds_document(&self, range: Range<usize>) -> bool {
        if self.reader.conversion.exact {
            return false;
        }
        let scratch = || &self.out.scratch[range.start - self.bytes.len()..range.end - self.bytes.len()];
        let text = self.bytes.get(range.clone()).unwrap_or_else(scratch).trim_ascii();
        let mut json = Jiter::new(text);
        matches!(text.first(), Some(b'{' | b'[')) && json.next_skip().and_then(|()| json.finish()).is_ok()
    }
}
