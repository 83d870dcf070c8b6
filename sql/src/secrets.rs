//! Finds the passwords and storage keys among a statement's tokens.
//!
//! It works on tokens, not on the syntax tree, because a statement that does not parse has secrets too.

use quayside_types::properties::{HIDDEN, redact_uri, redact_value};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::script::string_of;

/// The words that a bracketed list of properties follows.
const LIST_OPENERS: &[&str] = &[
    "S3",
    "HDFS",
    "LOCAL",
    "FILE",
    "HTTP_STREAM",
    "BROKER",
    "KAFKA",
    "POSTGRES",
    "MYSQL",
    "PROPERTIES",
    "CONFIG",
];

/// The tokens of a statement without its spaces.
struct Words<'a>(Vec<&'a Token>);

/// What a pair of brackets holds.
#[derive(Clone, Copy)]
enum Brackets {
    Properties,
    Paths,
    /// The arguments of a function that takes a key.
    Cipher,
    Other,
}

impl Words<'_> {
    /// The token that is `distance` before the one `at`.
    fn before(&self, at: usize, distance: usize) -> &Token {
        at.checked_sub(distance).map_or(&Token::EOF, |at| self.0[at])
    }

    /// Whether the token `at` is followed by `=`.
    fn is_key(&self, at: usize) -> bool {
        self.0.get(at + 1) == Some(&&Token::Eq)
    }

    fn brackets(&self, at: usize) -> Brackets {
        let (name, lead) = (self.before(at, 1), self.before(at, 2));
        let is_own_name = is_word(lead, &["TABLE", "INTO", "LABEL"])
            || *lead == Token::Period && is_word(self.before(at, 4), &["LABEL"]);
        let is_known_list = is_word(name, LIST_OPENERS) && !is_own_name
            || is_word(lead, &["BROKER", "FUNCTION"])
                && is_word(self.before(at, 3), &["WITH", "DESC", "DESCRIBE"]);
        let is_misspelt_list = is_word(lead, &["FROM", "JOIN", "WITH"])
            && matches!(name, Token::Word(_))
            && self.is_key(at + 1)
            && is_text(self.0[at + 1]);
        if is_known_list || is_misspelt_list {
            Brackets::Properties
        } else if is_word(name, &["INFILE"]) {
            Brackets::Paths
        } else if is_word(name, &["AES_DECRYPT", "AES_ENCRYPT", "SM4_DECRYPT", "SM4_ENCRYPT"]) {
            Brackets::Cipher
        } else {
            Brackets::Other
        }
    }

    /// What may be shown of a token in a list of properties. `None` if all of it.
    fn in_properties(&self, at: usize) -> Option<String> {
        let token = self.0[at];
        if *self.before(at, 1) != Token::Eq {
            // Text that is neither a key nor a value may be a value that has lost its key.
            return (is_text(token) && !self.is_key(at)).then(|| HIDDEN.to_owned());
        }
        let key = content(self.before(at, 2)).unwrap_or_default();
        let value = content(token)?;
        Some(redact_value(&key, &value)).filter(|shown| *shown != value)
    }

    fn is_path(&self, at: usize) -> bool {
        let is_led = is_word(self.before(at, 1), &["OUTFILE", "TO", "BACKUP", "BACKUPS"])
            || is_word(self.before(at, 2), &["BACKUPS"]);
        is_led && is_text(self.0[at])
    }

    fn is_password(&self, at: usize) -> bool {
        let (token, previous) = (self.0[at], self.before(at, 1));
        let starts_with = |first, second| is_word(self.0[0], &[first]) && is_word(self.0[1], &[second]);
        if at > 1 && starts_with("SET", "PASSWORD") && self.0[..at].contains(&&Token::Eq) {
            return content(token).is_some() && !is_word(token, &["PASSWORD"]);
        }
        if is_word(previous, &["BY"]) && (2..=4).any(|back| is_word(self.before(at, back), &["IDENTIFIED"])) {
            return content(token).is_some() && !is_word(token, &["PASSWORD"]);
        }
        let lead = if matches!(previous, Token::LParen | Token::Eq) { self.before(at, 2) } else { previous };
        is_word(lead, &["PASSWORD"]) && is_text(token)
    }
}

fn is_word(token: &Token, choices: &[&str]) -> bool {
    matches!(token, Token::Word(word) if choices.iter().any(|choice| word.value.eq_ignore_ascii_case(choice)))
}

/// Whether the token is a string of any spelling, such as `N'a'` or `$$a$$`.
pub(crate) fn is_text(token: &Token) -> bool {
    match token {
        Token::Word(word) => word.quote_style == Some('"'),
        Token::DollarQuotedString(_) => true,
        other => string_of(other).is_some() || other.to_string().ends_with(['\'', '"']),
    }
}

/// What a word, number or string says. `None` for punctuation.
fn content(token: &Token) -> Option<String> {
    let is_value = matches!(token, Token::Word(_) | Token::Number(..)) || is_text(token);
    string_of(token).cloned().or_else(|| is_value.then(|| token.to_string()))
}

/// Any URL, without all that comes before its last `@`. A statement may have failed because a password has a slash, and
/// so looks like a path.
fn without_login(text: &str) -> Option<String> {
    let (scheme, rest) = text.split_once("://")?;
    Some(format!("{scheme}://{HIDDEN}@{}", rest.rsplit_once('@')?.1))
}

/// The position of each token that holds a secret, in order, with the token to show in its place.
///
/// A stored definition is shown with the arguments of its ciphers, or its dump would restore with other keys.
pub(crate) fn redactions(tokens: &[TokenWithSpan], is_stored: bool) -> Vec<(usize, Token)> {
    let all = tokens.iter().map(|token| &token.token).enumerate();
    let (positions, words): (Vec<_>, _) =
        all.filter(|(_, token)| !matches!(token, Token::Whitespace(_))).unzip();
    let words = Words(words);
    let mut open = Vec::new();
    let mut found = Vec::new();
    for (at, token) in words.0.iter().enumerate() {
        let shown = match (token, open.last().copied()) {
            (Token::LParen, outer) => {
                open.push(match (outer, words.brackets(at)) {
                    (Some(Brackets::Cipher), Brackets::Other) => Brackets::Cipher,
                    (None | Some(Brackets::Other | Brackets::Cipher), inner) => inner,
                    (Some(outer), _) => outer,
                });
                None
            }
            (Token::RParen, _) => {
                open.pop();
                None
            }
            (_, Some(Brackets::Properties)) => words.in_properties(at),
            (_, Some(Brackets::Cipher)) if !is_stored => is_text(token).then(|| HIDDEN.to_owned()),
            (_, Some(Brackets::Paths)) => {
                content(token).and_then(|path| Some(redact_uri(&path)).filter(|shown| *shown != path))
            }
            _ if words.is_path(at) => {
                content(token).and_then(|path| Some(redact_uri(&path)).filter(|shown| *shown != path))
            }
            _ => words.is_password(at).then(|| HIDDEN.to_owned()),
        };
        let login_hidden = || shown.clone().or_else(|| content(token)).as_deref().and_then(without_login);
        let shown = (!is_stored && is_text(token)).then(login_hidden).flatten().or(shown);
        let quote = match token {
            Token::DoubleQuotedString(_) | Token::Word(_) => Token::DoubleQuotedString,
            _ => Token::SingleQuotedString,
        };
        found.extend(shown.map(|shown| (positions[at], quote(shown))));
    }
    found
}
