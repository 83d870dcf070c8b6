//! Splits MySQL's statements into tokens. No full parser knows all of its DDL, and only a little of it matters here.

const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    /// A keyword, a bare name or a number.
    Word(String),
    QuotedName(String),
    Text(String),
    Symbol(char),
}

pub(super) fn tokenize(sql: &str, sql_mode: u64) -> Vec<Token> {
    let is_in_word =
        |character: char| character.is_ascii_alphanumeric() || matches!(character, '_' | '$' | '\u{80}'..);
    let mut tokens = Vec::new();
    let mut rest = sql;
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        let skip_to = |end: &str| after.split_once(end).map_or("", |(_, rest)| rest);
        rest = match first {
            _ if first.is_ascii_whitespace() => after,
            // The server runs what is in such a comment. One that it skipped is logged without the `!`.
            '/' if after.starts_with("*!") => {
                after[2..].trim_start_matches(|digit: char| digit.is_ascii_digit())
            }
            '*' if after.starts_with('/') => &after[1..],
            '/' if after.starts_with('*') => after[1..].split_once("*/").map_or("", |(_, rest)| rest),
            '#' => skip_to("\n"),
            '-' if matches!(after.as_bytes(), [b'-'] | [b'-', ..=b' ', ..]) => skip_to("\n"),
            '`' | '"' | '\'' => {
                let is_name = first == '`' || first == '"' && sql_mode & ANSI_QUOTES != 0;
                let (content, rest) = unquote(after, first, !is_name && sql_mode & NO_BACKSLASH_ESCAPES == 0);
                tokens.push(if is_name { Token::QuotedName(content) } else { Token::Text(content) });
                rest
            }
            _ if is_in_word(first) => {
                let (word, rest) = rest.split_at(rest.find(|next| !is_in_word(next)).unwrap_or(rest.len()));
                tokens.push(Token::Word(word.to_owned()));
                rest
            }
            _ => {
                tokens.push(Token::Symbol(first));
                after
            }
        };
    }
    tokens
}

/// The content up to the closing quote, and what follows that.
fn unquote(text: &str, quote: char, has_escapes: bool) -> (String, &str) {
    let mut content = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' if has_escapes => match characters.next().unwrap_or('\\') {
                '0' => content.push('\0'),
                'b' => content.push('\u{8}'),
                'n' => content.push('\n'),
                'r' => content.push('\r'),
                't' => content.push('\t'),
                'Z' => content.push('\u{1a}'),
                wildcard @ ('%' | '_') => content.extend(['\\', wildcard]),
                itself => content.push(itself),
            },
            _ if character != quote => content.push(character),
            _ if characters.as_str().starts_with(quote) => content.extend(characters.next()),
            _ => break,
        }
    }
    (content, characters.as_str())
}

/// The tokens that are left to read.
#[derive(Clone, Copy)]
pub(super) struct Tokens<'a>(pub &'a [Token]);

impl<'a> Tokens<'a> {
    pub(super) fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Reads these keywords, if all of them come next.
    pub(super) fn eat(&mut self, keywords: &[&str]) -> bool {
        let is_same = |(token, keyword): (&Token, &&str)| matches!(token, Token::Word(word) if word.eq_ignore_ascii_case(keyword));
        let is_next = keywords.len() <= self.0.len() && self.0.iter().zip(keywords).all(is_same);
        if is_next {
            self.0 = &self.0[keywords.len()..];
        }
        is_next
    }

    pub(super) fn eat_any(&mut self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.eat(&[keyword]))
    }

    pub(super) fn eat_symbol(&mut self, symbol: char) -> bool {
        let is_next = self.0.first() == Some(&Token::Symbol(symbol));
        if is_next {
            self.0 = &self.0[1..];
        }
        is_next
    }

    pub(super) fn name(&mut self) -> Option<&'a str> {
        let [Token::Word(name) | Token::QuotedName(name), rest @ ..] = self.0 else { return None };
        self.0 = rest;
        Some(name)
    }

    /// Reads a token, or all that is within a pair of parentheses.
    pub(super) fn skip(&mut self) {
        if self.group().is_none() {
            self.0.split_off_first();
        }
    }

    /// Reads a pair of parentheses, and gives what is within.
    pub(super) fn group(&mut self) -> Option<Self> {
        let inside = self.0.strip_prefix(&[Token::Symbol('(')])?;
        let mut depth = 1;
        let end = inside.iter().position(|token| {
            depth += i32::from(*token == Token::Symbol('(')) - i32::from(*token == Token::Symbol(')'));
            depth == 0
        })?;
        self.0 = &inside[end + 1..];
        Some(Self(&inside[..end]))
    }

    /// What follows these keywords, where they first come outside parentheses.
    pub(super) fn after(mut self, keywords: &[&str]) -> Option<Self> {
        while !self.is_empty() {
            if self.eat(keywords) {
                return Some(self);
            }
            self.skip();
        }
        None
    }

    pub(super) fn has(self, keywords: &[&str]) -> bool {
        self.after(keywords).is_some()
    }

    /// The parts between the commas that are outside parentheses.
    pub(super) fn split(mut self) -> Vec<Self> {
        let mut parts = Vec::new();
        while !self.is_empty() {
            let start = self.0;
            while self.0.first().is_some_and(|token| *token != Token::Symbol(',')) {
                self.skip();
            }
            parts.push(Self(&start[..start.len() - self.0.len()]));
            self.skip();
        }
        parts
    }
}
