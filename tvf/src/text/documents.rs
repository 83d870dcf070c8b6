//! Frames JSON by its brackets. The elements of an outer array stream, so it may be of any size.

use quayside_types::{Result, bail};

use super::{Chunk, Framer, take_front};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Expecting {
    Document,
    FirstElement,
    Element,
    CommaOrEnd,
}

pub(super) struct DocumentFramer {
    strip_outer_array: bool,
    expecting: Expecting,
    next_line: u64,
}

impl DocumentFramer {
    pub(super) fn new(strip_outer_array: bool) -> Self {
        Self { strip_outer_array, expecting: Expecting::Document, next_line: 1 }
    }

    fn line_at(&self, buffer: &[u8], at: usize) -> u64 {
        self.next_line + memchr::memchr_iter(b'\n', &buffer[..at]).count() as u64
    }
}

/// The length of the value that `text` starts with, if all of it is there.
fn value_length(text: &[u8], end: bool) -> Option<usize> {
    if !matches!(text[0], b'{' | b'[' | b'"') {
        let length = text.iter().position(|byte| byte.is_ascii_whitespace() || b",]}[{\"".contains(byte));
        return length.or(end.then_some(text.len())).map(|length| length.max(1));
    }
    let (mut depth, mut at) = (0_usize, 0);
    loop {
        match text.get(at)? {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'"' => loop {
                at += 1 + memchr::memchr2(b'"', b'\\', text.get(at + 1..)?)?;
                if text[at] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}

impl Framer for DocumentFramer {
    fn frame(&mut self, buffer: &mut Vec<u8>, end: bool) -> Result<Option<Chunk>> {
        let (mut at, mut values) = (0, Vec::new());
        while let Some(&byte) = buffer.get(at) {
            let (length, next) = match (self.expecting, byte) {
                _ if byte.is_ascii_whitespace() => (1, self.expecting),
                (Expecting::Document, b'[') if self.strip_outer_array => (1, Expecting::FirstElement),
                (Expecting::FirstElement | Expecting::CommaOrEnd, b']') => (1, Expecting::Document),
                (Expecting::CommaOrEnd, b',') => (1, Expecting::Element),
                (Expecting::CommaOrEnd, _) | (_, b',' | b']' | b'}') => {
                    let found = quayside_types::excerpt(&buffer[at..], 20);
                    bail!(
                        Invalid,
                        "Parse json data failed on line {}: a comma or bracket is missing or out of place at '{found}'",
                        self.line_at(buffer, at)
                    );
                }
                (expecting, _) => {
                    let Some(length) = value_length(&buffer[at..], end) else { break };
                    let is_element = expecting != Expecting::Document;
                    values.push((at..at + length, is_element));
                    (length, if is_element { Expecting::CommaOrEnd } else { Expecting::Document })
                }
            };
            (at, self.expecting) = (at + length, next);
        }
        if end && (at < buffer.len() || self.expecting != Expecting::Document) {
            bail!(
                Invalid,
                "Parse json data failed: the data ends inside a value, from line {} on",
                self.line_at(buffer, at)
            );
        }
        let first_line = self.next_line;
        self.next_line = self.line_at(buffer, at);
        let bytes = take_front(buffer, at);
        Ok((!values.is_empty()).then_some(Chunk {
            bytes,
            first_line,
            records: values.len(),
            values: Some(values),
            ..Chunk::default()
        }))
    }
}
