//! JSON text: checking it, and finding the value at a path such as `$.a[0].b`.

mod query;

use jiter::{Jiter, Peek};

pub use self::query::{Query, Selector, parts};
use crate::{Result, error};

/// `text` without the white space between tokens, if it is one JSON document. Numbers stay as written.
pub fn compact(text: &[u8]) -> Option<String> {
    let mut reader = Jiter::new(text);
    reader.next_skip().and_then(|()| reader.finish()).ok()?;
    let (mut in_string, mut escaped) = (false, false);
    let mut compact = text.to_vec();
    compact.retain(|&byte| {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        in_string || !byte.is_ascii_whitespace()
    });
    String::from_utf8(compact).ok()
}

/// The content of `text`, if it is a JSON string.
pub fn unquote(text: &str) -> Option<String> {
    Jiter::new(text.as_bytes()).next_str().ok().map(str::to_owned)
}

pub fn write_string(text: &str, out: &mut String) {
    out.push('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => out.extend(['\\', character]),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            '\u{8}' => out.push_str("\\b"),
            '\u{c}' => out.push_str("\\f"),
            ..' ' => out.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => out.push(character),
        }
    }
    out.push('"');
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Step {
    Key(String),
    Index(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Path(pub Vec<Step>);

impl Path {
    pub fn parse(text: &str) -> Result<Self> {
        Query::parse(text)?.plain.ok_or_else(|| {
            let path = crate::excerpt(text.as_bytes(), 200);
            error!(Invalid, "Invalid JSON path '{path}': here it must name one value, as $.a[0] does")
        })
    }

    /// The text of the value at this path. `None` if there is none or the JSON before it is broken.
    pub fn find<'a>(&self, document: &'a [u8]) -> Option<&'a [u8]> {
        let mut reader = Jiter::new(document);
        let mut peek = reader.peek().ok()?;
        for step in &self.0 {
            match (step, peek) {
                (Step::Key(wanted), Peek::Object) => {
                    let mut found = reader.known_object().ok()?? == wanted;
                    while !found {
                        reader.next_skip().ok()?;
                        found = reader.next_key().ok()?? == wanted;
                    }
                    peek = reader.peek().ok()?;
                }
                (Step::Index(index), Peek::Array) => {
                    peek = reader.known_array().ok()??;
                    for _ in 0..*index {
                        reader.known_skip(peek).ok()?;
                        peek = reader.array_step().ok()??;
                    }
                }
                _ => return None,
            }
        }
        let start = reader.current_index();
        reader.known_skip(peek).ok()?;
        Some(reader.slice_to_current(start))
    }
}
