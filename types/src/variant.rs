//! VARIANT: a value whose type may differ from row to row.
//!
//! Each value is held as a *document*: JSON in the one spelling that the value has. Members are sorted by name,
//! there is no white space, and numbers and escapes are as short as they can be, so `{"b": 1.50, "a": "\u0078"}`
//! is held as `{"a":"x","b":1.5}`. Equal values thus have equal text, and group and join as they are. Any part
//! of a document is a document too. JSON's `null` is SQL's NULL, except inside an array or object.
//!
//! The Arrow type is a struct around that text. Field metadata would not do: `CASE`, `max` and plans sent to
//! backends drop it, and the string `ann` would turn into the text `"ann"`.

mod members;

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Fields};
use jiter::{Jiter, Peek};

pub use self::members::{Names, common_members, split_members};
use crate::json::{self, Path, Step};
use crate::numeral::Numeral;
use crate::parse::{Converted, Fault, Problem};
use crate::{Result, bail};

/// How deep arrays and objects may nest. JSON columns have the same limit.
const MAX_DEPTH: usize = 200;

/// The names of a STRUCT's members are in lower case, so no STRUCT column has this type.
pub(crate) static FIELDS: LazyLock<Fields> =
    LazyLock::new(|| vec![Field::new("$VARIANT", DataType::Utf8, true)].into());

/// The documents of a VARIANT array.
pub fn documents(values: &ArrayRef) -> Result<StringArray> {
    let Some(wrapper) = values.as_struct_opt().filter(|wrapper| *wrapper.fields() == *FIELDS) else {
        bail!(Internal, "{} is not the type of a variant", values.data_type());
    };
    let (offsets, bytes, nulls) = wrapper.column(0).as_string::<i32>().clone().into_parts();
    if nulls.as_ref() == wrapper.nulls() {
        return Ok(wrapper.column(0).as_string::<i32>().clone());
    }
    Ok(StringArray::try_new(offsets, bytes, NullBuffer::union(nulls.as_ref(), wrapper.nulls()))?)
}

/// The inverse of [`documents`].
pub fn from_documents(documents: StringArray) -> ArrayRef {
    let nulls = documents.nulls().cloned();
    Arc::new(StructArray::new(FIELDS.clone(), vec![Arc::new(documents)], nulls))
}

/// Text that is not JSON is a string. That is a fault if it starts like an array or object, as a cut one does.
pub(crate) fn parse<'a>(cells: impl ExactSizeIterator<Item = Option<&'a [u8]>>) -> Result<Converted> {
    let mut documents = StringBuilder::with_capacity(cells.len(), 0);
    let mut faults = Vec::new();
    let mut writer = Writer::default();
    for (row, cell) in cells.enumerate() {
        let Some(text) = cell else {
            documents.append_null();
            continue;
        };
        let mut string = String::new();
        let document = match writer.document(text) {
            Some(document) => Some(document).filter(|document| *document != "null"),
            None if let Ok(text) = std::str::from_utf8(text) => {
                if text.trim_start().starts_with(['{', '[']) {
                    faults.push(Fault { row, problem: Problem::Invalid });
                }
                json::write_string(text, &mut string);
                Some(string.as_str())
            }
            None => {
                faults.push(Fault { row, problem: Problem::NotUtf8 });
                None
            }
        };
        if documents.values_slice().len() + document.map_or(0, str::len) > i32::MAX as usize {
            bail!(Limit, "one batch of variants is larger than 2 GiB");
        }
        documents.append_option(document);
    }
    Ok(Converted { array: from_documents(documents.finish()), faults })
}

/// Spells JSON as a document. Its buffers serve one row after another.
#[derive(Default)]
struct Writer {
    out: Vec<u8>,
    /// The members of the objects that are open, outermost first.
    members: Vec<Member>,
    unsorted: Vec<u8>,
}

/// Where a member is in the output.
struct Member {
    name: Range<usize>,
    whole: Range<usize>,
}

impl Writer {
    fn document(&mut self, text: &[u8]) -> Option<&str> {
        self.out.clear();
        self.members.clear();
        let mut reader = Jiter::new(text);
        let peek = reader.peek().ok()?;
        self.value(&mut reader, peek, 0)?;
        reader.finish().ok()?;
        simdutf8::basic::from_utf8(&self.out).ok()
    }

    fn value(&mut self, reader: &mut Jiter, peek: Peek, depth: usize) -> Option<()> {
        match peek {
            _ if depth > MAX_DEPTH => return None,
            Peek::Object => self.object(reader, depth)?,
            Peek::Array => {
                self.out.push(b'[');
                let mut next = reader.known_array().ok()?;
                while let Some(peek) = next {
                    self.value(reader, peek, depth + 1)?;
                    next = reader.array_step().ok()?;
                    self.out.extend(next.map(|_| b','));
                }
                self.out.push(b']');
            }
            Peek::String => self.string(reader.known_str().ok()?),
            _ => {
                let start = reader.current_index();
                reader.known_skip(peek).ok()?;
                self.literal(reader.slice_to_current(start));
            }
        }
        Some(())
    }

    fn object(&mut self, reader: &mut Jiter, depth: usize) -> Option<()> {
        self.out.push(b'{');
        let (first_byte, first_member) = (self.out.len(), self.members.len());
        let mut next = reader.known_object().ok()?;
        while let Some(name) = next {
            let start = self.out.len();
            self.string(name);
            let name = start + 1..self.out.len() - 1;
            self.out.push(b':');
            let peek = reader.peek().ok()?;
            self.value(reader, peek, depth + 1)?;
            self.out.push(b',');
            self.members.push(Member { name, whole: start..self.out.len() });
            next = reader.next_key().ok()?;
        }
        let members = &mut self.members[first_member..];
        if !members.is_sorted_by_key(|member| &self.out[member.name.clone()]) {
            // The sort is stable, so a path still finds the first of two members with one name.
            members.sort_by_key(|member| &self.out[member.name.clone()]);
            self.unsorted.clear();
            self.unsorted.extend_from_slice(&self.out[first_byte..]);
            self.out.truncate(first_byte);
            for Member { whole, .. } in members.iter() {
                self.out.extend_from_slice(&self.unsorted[whole.start - first_byte..whole.end - first_byte]);
            }
        }
        self.members.truncate(first_member);
        self.out.pop_if(|last| *last == b',');
        self.out.push(b'}');
        Some(())
    }

    fn string(&mut self, text: &str) {
        // A fold has no early exit, which lets the compiler test many bytes at once.
        if text.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
            let mut escaped = String::new();
            json::write_string(text, &mut escaped);
            self.out.extend_from_slice(escaped.as_bytes());
        } else {
            self.out.push(b'"');
            self.out.extend_from_slice(text.as_bytes());
            self.out.push(b'"');
        }
    }

    /// A number, `true`, `false` or `null`.
    fn literal(&mut self, text: &[u8]) {
        const SHORT: usize = 40;
        let is_plain = text.len() <= SHORT && !text.iter().any(|byte| matches!(byte, b'e' | b'E'));
        if is_plain {
            let mut text = text;
            if text.contains(&b'.') {
                let last = text.iter().rposition(|&byte| byte != b'0').unwrap_or(0);
                text = &text[..last + usize::from(text[last] != b'.')];
            }
            self.out.extend_from_slice(if text == b"-0" { b"0" } else { text });
        } else if !matches!(text, b"true" | b"false")
            && let Some(number) = std::str::from_utf8(text).ok().and_then(Numeral::parse)
        {
            self.out.extend_from_slice(number.to_string().as_bytes());
        } else {
            self.out.extend_from_slice(text);
        }
    }
}

/// Prints a document: a string without its quotes, an array of scalars as an ARRAY prints, and the rest as JSON.
pub(crate) fn write(document: &str, out: &mut String) {
    if let Some(string) = json::unquote(document) {
        out.push_str(&string);
    } else if let Some(items) = elements(document)
        && !items.iter().any(|item| item.starts_with(['{', '[']))
    {
        out.extend(["[", &items.join(", "), "]"]);
    } else {
        out.push_str(document);
    }
}

fn elements(document: &str) -> Option<Vec<&str>> {
    let mut reader = Jiter::new(document.as_bytes());
    let mut items = Vec::new();
    let mut next = reader.next_array().ok()?;
    while let Some(peek) = next {
        let start = reader.current_index();
        reader.known_skip(peek).ok()?;
        items.push(document.get(start..reader.current_index())?);
        next = reader.array_step().ok()?;
    }
    Some(items)
}

/// The member of an object.
pub fn member<'a>(document: &'a str, name: &str) -> Option<&'a str> {
    let found = Path(vec![Step::Key(name.to_owned())]).find(document.as_bytes())?;
    std::str::from_utf8(found).ok().filter(|found| *found != "null")
}

/// The element of an array. Positions count from 1, or back from -1.
pub fn element(document: &str, position: i64) -> Option<&str> {
    let mut items = elements(document)?.into_iter();
    let skipped = usize::try_from(position.unsigned_abs()).ok()?.checked_sub(1)?;
    let found = if position < 0 { items.nth_back(skipped) } else { items.nth(skipped) };
    found.filter(|found| *found != "null")
}

/// Text that sorts as the value does: booleans, then numbers by size, strings, arrays and objects.
pub fn sort_key(document: &str) -> String {
    if let Some(string) = json::unquote(document) {
        format!("c{string}")
    } else if document.starts_with(['[', '{']) {
        format!("d{document}")
    } else if let Some(number) = Numeral::parse(document) {
        format!("b{} {document}", number.sort_key())
    } else {
        format!("a{document}")
    }
}

/// The document that has this [`sort_key`].
pub fn of_sort_key(key: &str) -> Option<String> {
    match key.split_at_checked(1)? {
        ("b", number) => Some(number.split_once(' ')?.1.to_owned()),
        ("c", string) => {
            let mut document = String::new();
            json::write_string(string, &mut document);
            Some(document)
        }
        (_, document) => Some(document.to_owned()),
    }
}

/// Text that sorts as the number that the value casts to, exactly. `None` if it casts to none.
pub fn number_key(document: &str) -> Option<String> {
    let string = json::unquote(document);
    let text = match document {
        "true" => "1",
        "false" => "0",
        _ => string.as_deref().map_or(document, str::trim),
    };
    Numeral::parse(text).map(|number| number.sort_key())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn document(text: &str) -> Option<String> {
        Writer::default().document(text.as_bytes()).map(str::to_owned)
    }

    #[test]
    fn a_value_has_one_spelling() {
        for (written, held) in [
            (
                r#" {"b": [1.50, -0.0, 2E2, 100], "a": {"z": "\u0078\"", "": {}}} "#,
                r#"{"a":{"":{},"z":"x\""},"b":[1.5,0,200,100]}"#,
            ),
            (r#"{"b": 1, "a": 2, "b": 3}"#, r#"{"a":2,"b":1,"b":3}"#),
            ("[true, false, null, []]", "[true,false,null,[]]"),
            ("12.5e-3", "0.0125"),
            ("-120e998", "-1.2e+1000"),
        ] {
            assert_eq!(document(written).as_deref(), Some(held));
            assert_eq!(document(held).as_deref(), Some(held));
        }
        for broken in ["", "007", "{\"a\":1} 2", "[1,]", &"[".repeat(100_000)] {
            assert_eq!(document(broken), None);
        }
    }

    #[test]
    fn keys_sort_as_values_do() {
        let ascending = r#"false true -1e+99 -10 -1.25 -1.2 -0.001 0 0.001 1.2 1.25 9 10 1e+99 "" "10" "a" "a!" "a\"" [1] {}"#;
        let keys: Vec<String> = ascending.split(' ').map(sort_key).collect();
        assert!(keys.is_sorted_by(|a, b| a < b));
        assert_eq!(keys.iter().filter_map(|key| of_sort_key(key)).collect::<Vec<_>>().join(" "), ascending);
    }
}
