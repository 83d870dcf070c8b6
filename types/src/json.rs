//! JSON text: checking it, and finding the value at a path such as `$.a[0].b`.

use jiter::{Jiter, Peek};

use crate::{Result, error};

const MAX_PATH_STEPS: usize = 100;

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
        Self::steps(text.trim()).filter(|steps| steps.len() <= MAX_PATH_STEPS).map(Self).ok_or_else(|| {
            error!(
                Invalid,
                "Invalid JSON path '{}': write up to {MAX_PATH_STEPS} steps such as $.a.b, $.a[0] or $.\"a.b\"",
                crate::excerpt(text.as_bytes(), 200)
            )
        })
    }

    fn steps(text: &str) -> Option<Vec<Step>> {
        let mut rest = text.strip_prefix('$')?;
        let mut steps = Vec::new();
        while !matches!(rest, "" | ".") {
            let (step, after) = if let Some(inner) = rest.strip_prefix('[').or(rest.strip_prefix(".[")) {
                let (index, after) = inner.split_once(']')?;
                (Step::Index(index.trim().parse().ok()?), after)
            } else if let Some(inner) = rest.strip_prefix(".\"") {
                let (key, after) = inner.split_once('"')?;
                (Step::Key(key.to_owned()), after)
            } else {
                let inner = rest.strip_prefix('.')?;
                let (key, after) = inner.split_at(inner.find(['.', '[']).unwrap_or(inner.len()));
                (Step::Key(Some(key).filter(|key| !matches!(*key, "" | "*"))?.to_owned()), after)
            };
            steps.push(step);
            rest = after;
        }
        Some(steps)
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
