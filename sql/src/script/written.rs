//! Scripts as their user wrote them, for a client that sends text rather than tokens.

use quayside_types::{Result, error};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::{Unparsed, dumped_view, is_space, split};
use crate::SqlMode;
use crate::secrets::{is_text, redactions};

/// Each token, with the byte at which it starts.
fn tokens_with_offsets(script: &str, mode: SqlMode) -> Result<impl Iterator<Item = (usize, TokenWithSpan)>> {
    let tokens = Tokenizer::new(&mode, script).tokenize_with_location();
    let tokens = tokens.map_err(|cause| error!(Syntax, "Syntax error: {cause}"))?;
    // Tokens know their lines and columns, and come in order.
    let (mut characters, mut place) = (script.char_indices().peekable(), (1, 1));
    Ok(tokens.into_iter().map(move |token| {
        let wanted = (token.span.start.line, token.span.start.column);
        while let Some((_, passed)) = characters.next_if(|_| place < wanted) {
            place = if passed == '\n' { (place.0 + 1, 1) } else { (place.0, place.1 + 1) };
        }
        (characters.peek().map_or(script.len(), |(offset, _)| *offset), token)
    }))
}

/// Like [`split`], but gives each statement's text. Comments before one are left out.
pub fn split_text(script: &str, mode: SqlMode) -> Result<Vec<&str>> {
    let (mut statements, mut start) = (Vec::new(), None);
    for (offset, token) in tokens_with_offsets(script, mode)? {
        if token.token == Token::SemiColon {
            statements.extend(start.take().map(|start| &script[start..offset]));
        } else if start.is_none() && (!is_space(&token) || dumped_view(&token.token).is_some()) {
            start = Some(offset);
        }
    }
    statements.extend(start.map(|start| &script[start..]));
    Ok(statements)
}

/// The parts around each `\G` that is outside any string or comment. MySQL's client takes it for a semicolon.
pub fn split_at_vertical_marks(script: &str, mode: SqlMode) -> Result<Vec<&str>> {
    const MARK: &str = r"\G";
    let (mut parts, mut start) = (Vec::new(), 0);
    if script.contains(MARK) {
        for (offset, token) in tokens_with_offsets(script, mode)? {
            if token.token == Token::Backslash && script[offset..].starts_with(MARK) {
                parts.push(&script[start..offset]);
                start = offset + MARK.len();
            }
        }
    }
    parts.push(&script[start..]);
    Ok(parts)
}

/// Whether a script may hold a password or a key. Where the grammar is broken, any string may be one.
pub fn has_secret(script: &str, mode: SqlMode) -> bool {
    let is_plain = |statement: Unparsed| {
        let has_text = statement.tokens.iter().any(|token| is_text(&token.token));
        redactions(&statement.tokens, false).is_empty() && (!has_text || statement.parse().is_ok())
    };
    let is_plain_part = |part| split(part, mode).is_ok_and(|statements| statements.into_iter().all(is_plain));
    !split_at_vertical_marks(script, mode).is_ok_and(|parts| parts.into_iter().all(is_plain_part))
}
