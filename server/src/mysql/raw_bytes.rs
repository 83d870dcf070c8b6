//! Statements with bytes in their strings, as drivers and mysqldump write a BLOB: `_binary '<FF>\0'`.
//!
//! A statement must be text, so each string that is not UTF-8 is spelt in hexadecimal instead: `_binary x'ff00'`.

use quayside::SqlMode;

/// `None` if something other than a string is not UTF-8.
pub(super) fn as_hex_literals(mut rest: &[u8], mode: SqlMode) -> Option<String> {
    let mut script = Vec::with_capacity(rest.len());
    while !rest.is_empty() {
        let length = match *rest {
            [quote @ (b'\'' | b'"' | b'`'), ..] => {
                let is_name = quote == b'`' || quote == b'"' && mode.ansi_quotes;
                let has_escapes = !is_name && (!mode.no_backslash_escapes || ends_with_prefix_e(&script));
                let (content, length) = unquote(rest, quote, has_escapes)?;
                if !is_name && str::from_utf8(&rest[..length]).is_err() {
                    script.extend_from_slice(format!(" x'{}'", hex::encode(content)).as_bytes());
                    rest = &rest[length..];
                    continue;
                }
                length
            }
            [b'#', ..] | [b'-', b'-', ..] => {
                rest.iter().position(|byte| *byte == b'\n').unwrap_or(rest.len())
            }
            [b'/', b'*', ..] => rest[2..].windows(2).position(|pair| pair == b"*/")? + 4,
            _ => 1,
        };
        script.extend_from_slice(rest.split_off(..length)?);
    }
    String::from_utf8(script).ok()
}

/// Postgres's `E'...'` has escapes in any mode.
fn ends_with_prefix_e(script: &[u8]) -> bool {
    matches!(script, [.., before, b'E' | b'e'] if !before.is_ascii_alphanumeric() && *before != b'_')
}

/// The content of the string that `text` starts with, and its length as written. `None` if it is never closed.
fn unquote(text: &[u8], quote: u8, has_escapes: bool) -> Option<(Vec<u8>, usize)> {
    let mut content = Vec::new();
    let mut at = 1;
    loop {
        let (byte, length) = match *text.get(at..)? {
            [] => return None,
            // These keep their backslash, for LIKE.
            [b'\\', b'%' | b'_', ..] => (b'\\', 1),
            [b'\\', letter, ..] if has_escapes => (unescaped(letter), 2),
            [first, second, ..] if first == quote && second == quote => (quote, 2),
            [first, ..] if first == quote => return Some((content, at + 1)),
            [other, ..] => (other, 1),
        };
        content.push(byte);
        at += length;
    }
}

fn unescaped(letter: u8) -> u8 {
    match letter {
        b'0' => 0,
        b'b' => 0x08,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'Z' => 0x1A,
        other => other,
    }
}
