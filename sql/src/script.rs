//! Statements as tokens: splitting, limits, parameters, and showing them.

pub(crate) mod cursor;
pub(crate) mod written;

use std::fmt::Write;
use std::sync::Arc;

use quayside_types::{ColumnType, Error, Result, bail, error};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

use crate::ast::{Assignment, Ddl, Insert};
use crate::parser::Parser;
use crate::respell::respell;
use crate::secrets::redactions;
use crate::{MoreRows, SqlMode, Statement, rows};

/// Brackets within brackets.
const MAX_NESTING: usize = 64;
/// Operators chained in one expression. The tree is that deep, and every pass over it recurses.
const MAX_CHAIN: usize = 2000;
/// The memory that each token takes while a script is split, and then in a statement's tree and plans.
const TOKEN_BYTES: usize = 256;
const TREE_BYTES: usize = 768;
/// What is shown in place of a secret.
pub const HIDDEN: &str = "*XXX";

/// One statement, cut into tokens.
#[derive(Clone)]
pub struct Unparsed {
    tokens: Vec<TokenWithSpan>,
    mode: SqlMode,
    more_rows: Option<MoreRows>,
}

/// The value of `$n`.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// `None` is NULL.
    pub text: Option<String>,
    pub column_type: ColumnType,
}

/// The value of a `?`, as the client would have written it into the statement.
#[derive(Clone, Debug)]
pub enum Literal {
    Null,
    Number(String),
    Text(String),
    Bytes(Vec<u8>),
}

/// Splits a script at its semicolons, leaving out empty statements.
pub fn split(script: impl Into<String>, mode: SqlMode) -> Result<Vec<Unparsed>> {
    let script = Arc::new(script.into());
    if let Some((rest, lists)) = rows::cut(&script, mode)
        && let Ok(mut statements) = split_tokens(&rest, mode)
    {
        let mut lists = lists.into_iter();
        let holds = statements.iter_mut().all(|statement| statement.put_back(&mut lists));
        if holds && lists.next().is_none() {
            return Ok(statements);
        }
    }
    split_tokens(&script, mode)
}

fn split_tokens(script: &str, mode: SqlMode) -> Result<Vec<Unparsed>> {
    let mut statements = vec![Vec::new()];
    for token in Unparsed::new(script, mode)?.tokens {
        match statements.last_mut() {
            Some(tokens) if token.token != Token::SemiColon => tokens.push(token),
            _ => statements.push(Vec::new()),
        }
    }
    statements.retain(|tokens| tokens.iter().any(|token| !is_space(token)));
    Ok(statements.into_iter().map(|tokens| Unparsed { tokens, mode, more_rows: None }).collect())
}

/// Asks for memory and for a thread of its own, if the statement is long enough to matter.
fn claim(bytes: usize) -> Result<()> {
    if bytes < 1 << 20 {
        return Ok(());
    }
    quayside_watch::threads::hand_over_worker();
    quayside_watch::claim(bytes).map_err(|error| error.about("the statement is too long"))
}

impl Unparsed {
    pub(crate) fn new(text: &str, mode: SqlMode) -> Result<Self> {
        claim(rows::count_tokens(text, mode) * TOKEN_BYTES + 2 * text.len())?;
        let mut tokens = Tokenizer::new(&mode, text)
            .tokenize_with_location()
            .map(crate::tokens::recut)
            .map_err(|e| error!(Syntax, "Syntax error: {e}"))?;
        if tokens.iter().any(|token| dumped_view(&token.token).is_some()) {
            let expand = |token: TokenWithSpan| match dumped_view(&token.token) {
                Some(statement) => Ok(Self::new(statement, mode)?.tokens),
                None => Ok(vec![token]),
            };
            tokens = tokens.into_iter().map(expand).collect::<Result<Vec<_>>>()?.concat();
        }
        for token in &mut tokens {
            match token.token {
                Token::StringConcat if !mode.pipes_as_concat => token.token = Token::make_keyword("OR"),
                Token::Overlap => token.token = Token::make_keyword("AND"),
                // Postgres clients write a value that has a backslash so. sqlparser parses it only as Postgres.
                Token::EscapedStringLiteral(ref mut text) => {
                    token.token = Token::SingleQuotedString(std::mem::take(text));
                }
                Token::Whitespace(Whitespace::MultiLineComment(ref text))
                    if variables_in_hint(text).is_some() => {}
                Token::Whitespace(Whitespace::SingleLineComment { .. } | Whitespace::MultiLineComment(_)) => {
                    token.token = Token::Whitespace(Whitespace::Space);
                }
                _ => {}
            }
        }
        Ok(Self { tokens, mode, more_rows: None })
    }

    /// Takes the next of `lists` in place of a mark. Returns false if it has a mark where no rows can be.
    fn put_back(&mut self, lists: &mut impl Iterator<Item = MoreRows>) -> bool {
        let is_mark =
            |token: &TokenWithSpan| matches!(&token.token, Token::Placeholder(name) if name == rows::MARK);
        let Some(mark) = self.tokens.iter().position(is_mark) else { return true };
        let is_last = self.tokens.drain(mark..).skip(1).all(|token| is_space(&token));
        self.more_rows = lists.next();
        is_last && self.more_rows.is_some() && self.clone().parse().is_ok()
    }

    /// Whether `text` ends with a semicolon outside any string or comment.
    pub fn is_complete(text: &str, mode: SqlMode) -> bool {
        let ends = |script: Self| {
            script.tokens.iter().rfind(|t| !is_space(t)).is_some_and(|t| t.token == Token::SemiColon)
        };
        Self::new(text, mode).is_ok_and(ends)
    }

    pub fn parse(mut self) -> Result<Statement> {
        let more_rows = self.more_rows.take();
        let is_stored = matches!(self.keywords().next(), Some(Keyword::CREATE | Keyword::ALTER));
        let written = if is_stored { self.tokens.clone() } else { Vec::new() };
        // The parser has seen the query respelt.
        let text_from = |start| {
            render(written.iter().skip_while(|token| token.span.start < start).map(|token| &token.token))
        };
        match (self.parse_with(|parser| parser.statement())?, more_rows) {
            (Statement::Ddl(mut ddl), _) => {
                if let Ddl::CreateView(view) = &mut *ddl {
                    view.text = text_from(view.start);
                }
                Ok(Statement::Ddl(ddl))
            }
            (Statement::Job(mut job), None) => {
                job.stored_sql().into_iter().for_each(|sql| sql.text = text_from(sql.start));
                Ok(Statement::Job(job))
            }
            (statement, None) => Ok(statement),
            (Statement::Insert(insert), more_rows) if insert.values().is_some() => {
                Ok(Statement::Insert(Box::new(Insert { more_rows, ..*insert })))
            }
            _ => bail!(Internal, "only an INSERT can have more rows"),
        }
    }

    /// What its `/*+ SET_VAR(...) */` hints set while it runs.
    pub fn hinted_variables(&self) -> Result<Vec<Assignment>> {
        let hints = self.tokens.iter().filter_map(|token| match &token.token {
            Token::Whitespace(Whitespace::MultiLineComment(text)) => variables_in_hint(text),
            _ => None,
        });
        let parse = |hint| Self::new(hint, SqlMode::default())?.parse_with(|parser| parser.hint());
        Ok(hints.map(parse).collect::<Result<Vec<_>>>()?.concat())
    }

    /// The file that the client must send, if it is a LOAD DATA LOCAL INFILE.
    pub fn local_file(&self) -> Result<Option<String>> {
        if !self.keywords().take(2).eq([Keyword::LOAD, Keyword::DATA]) {
            return Ok(None);
        }
        Ok(if let Statement::Copy { file, .. } = self.clone().parse()? { file } else { None })
    }

    fn keywords(&self) -> impl Iterator<Item = Keyword> {
        self.tokens
            .iter()
            .filter_map(|token| if let Token::Word(word) = &token.token { Some(word.keyword) } else { None })
    }

    /// Whether it runs a SELECT, by itself or for a write.
    pub fn has_query(&self) -> bool {
        !matches!(self.keywords().next(), Some(Keyword::GRANT | Keyword::REVOKE))
            && self.keywords().any(|word| matches!(word, Keyword::SELECT | Keyword::STDOUT))
    }

    /// Whether it reads rows through a plan, and can be run again after it has failed.
    pub fn reads_rows(&self) -> bool {
        self.has_query()
            || matches!(self.keywords().next(), Some(Keyword::UPDATE | Keyword::DELETE | Keyword::MERGE))
    }

    /// Whether it is a query or changes rows, and so defines nothing.
    pub fn is_about_rows(&self) -> bool {
        use Keyword::{DELETE, EXPLAIN, INSERT, MERGE, SELECT, UPDATE, WITH};
        matches!(self.keywords().next(), Some(SELECT | WITH | INSERT | UPDATE | DELETE | MERGE | EXPLAIN))
    }

    pub(crate) fn parse_with<T>(self, parse: impl FnOnce(&mut Parser) -> Result<T>) -> Result<T> {
        self.check_depth()?;
        claim(self.tokens.iter().filter(|token| !is_space(token)).count() * TREE_BYTES)?;
        let mut inner = sqlparser::parser::Parser::new(&self.mode)
            .with_recursion_limit(MAX_NESTING * 4)
            .with_tokens_with_locations(respell(self.tokens));
        let mut parser = Parser::new(&mut inner);
        let parsed = parse(&mut parser).and_then(|parsed| parser.end().map(|()| parsed));
        parsed.map_err(|error| redact_error(&error, &inner.into_tokens()))
    }

    pub fn is_copy(&self) -> bool {
        let first = self.tokens.iter().find(|token| !is_space(token));
        first.is_some_and(|first| matches!(&first.token, Token::Word(word) if word.keyword == Keyword::COPY))
    }

    /// The start of the statement, with its secrets hidden.
    pub fn summary(&self) -> String {
        const MOST: usize = 1000;
        let tokens = &self.tokens[..self.tokens.len().min(MOST / 2)];
        let mut hidden = redactions(tokens, false).into_iter().peekable();
        let mut text = String::new();
        for (at, token) in tokens.iter().enumerate() {
            _ = match string_of(&token.token) {
                _ if let Some((_, shown)) = hidden.next_if(|(secret, _)| *secret == at) => {
                    write!(text, "{shown}")
                }
                Some(long) if long.len() > MOST => write!(text, "'...'"),
                _ => write!(text, "{}", token.token),
            };
        }
        quayside_types::excerpt(text.trim().replace('\n', " ").as_bytes(), MOST)
    }

    /// Turns each `?` into `$n`.
    pub fn number_parameters(mut self) -> Result<Self> {
        let marks = self
            .tokens
            .iter_mut()
            .filter(|token| matches!(&token.token, Token::Placeholder(mark) if mark == "?"));
        for (number, token) in (1_u32..).zip(marks) {
            if number > u16::MAX.into() {
                bail!(Limit, "a prepared statement may have at most {} parameters", u16::MAX);
            }
            token.token = Token::Placeholder(format!("${number}"));
        }
        Ok(self)
    }

    /// Like [`Self::bind`], for values that carry no type.
    pub fn bind_literals(&self, values: &[Literal]) -> Result<Self> {
        let (mut tokens, mut is_in_limit) = (Vec::with_capacity(self.tokens.len()), false);
        for token in &self.tokens {
            let mut push = |part| tokens.push(TokenWithSpan::new(part, token.span));
            is_in_limit = match &token.token {
                Token::Word(word) => matches!(word.keyword, Keyword::LIMIT | Keyword::OFFSET),
                Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::Placeholder(_) => {
                    is_in_limit
                }
                _ => false,
            };
            match parameter_number(&token.token).map(|number| (number, values.get(number - 1))) {
                None => push(token.token.clone()),
                // JavaScript's drivers send every number as a double or as text.
                Some((_, Some(Literal::Text(text) | Literal::Number(text))))
                    if is_in_limit
                        && let Some(count) = text
                            .parse()
                            .ok()
                            .filter(|count: &f64| (0.0..1e15).contains(count) && count.fract() == 0.0) =>
                {
                    push(Token::Number((count as u64).to_string(), false));
                }
                Some((_, Some(Literal::Null))) => push(Token::make_keyword("NULL")),
                Some((_, Some(Literal::Text(text)))) => push(Token::SingleQuotedString(text.clone())),
                Some((_, Some(Literal::Bytes(bytes)))) => {
                    let mut digits = String::with_capacity(2 * bytes.len());
                    bytes.iter().for_each(|byte| _ = write!(digits, "{byte:02x}"));
                    push(Token::HexStringLiteral(digits));
                }
                Some((_, Some(Literal::Number(text)))) if text.parse().is_ok_and(f64::is_finite) => {
                    if text.starts_with('-') {
                        push(Token::Minus);
                    }
                    push(Token::Number(text.trim_start_matches(['-', '+']).to_owned(), false));
                }
                Some((number, _)) => {
                    bail!(Invalid, "parameter {number} is missing, or is not a finite number")
                }
            }
        }
        Ok(Self { tokens, mode: self.mode, more_rows: self.more_rows.clone() })
    }

    /// The highest `n` among the statement's `$n`.
    pub fn parameter_count(&self) -> usize {
        self.tokens.iter().filter_map(|token| parameter_number(&token.token)).max().unwrap_or(0)
    }

    /// How often any `$n` stands in the statement.
    pub fn parameter_uses(&self) -> usize {
        self.tokens.iter().filter_map(|token| parameter_number(&token.token)).count()
    }

    /// Replaces each `$n` with a literal. One that is not a value of its type is an error. VARBINARY is in hexadecimal.
    pub fn bind(&self, parameters: &[Parameter]) -> Result<Self> {
        let mut tokens = Vec::with_capacity(self.tokens.len());
        for token in &self.tokens {
            let Some(number) = parameter_number(&token.token) else {
                tokens.push(token.clone());
                continue;
            };
            let Some(Parameter { text, column_type }) = parameters.get(number - 1) else {
                bail!(Invalid, "no value was given for parameter ${number}");
            };
            // Bare text also fits where the grammar wants a string, such as a label or a property.
            if let (Some(text), ColumnType::String) = (text, column_type) {
                tokens.push(TokenWithSpan::new(Token::SingleQuotedString(text.clone()), token.span));
                continue;
            }
            quayside_types::parse::literal(text.as_deref(), column_type)
                .map_err(|e| e.about(format_args!("${number}")))?;
            let quoted = if *column_type == ColumnType::Varbinary {
                Token::HexStringLiteral
            } else {
                Token::SingleQuotedString
            };
            let value = text.clone().map_or_else(|| Token::make_keyword("NULL"), quoted);
            let mut literal =
                vec![Token::make_keyword("CAST"), Token::LParen, value, Token::make_keyword("AS")];
            literal.extend(
                Self::new(&format!("{column_type})"), SqlMode::STORED)?.tokens.into_iter().map(|t| t.token),
            );
            let literal = if column_type.is_text() && text.is_some() { &literal[2..3] } else { &literal };
            tokens.extend(literal.iter().map(|part| TokenWithSpan::new(part.clone(), token.span)));
        }
        Ok(Self { tokens, mode: self.mode, more_rows: self.more_rows.clone() })
    }

    /// Bounds the depth of the tree before there is one: dropping a deep tree would overflow the stack.
    fn check_depth(&self) -> Result<()> {
        #[derive(Default)]
        struct Level {
            /// Operators since the last comma, and the depth of the deepest bracket among them.
            chain: usize,
            inner: usize,
            /// Joins and set operations, which chain across commas.
            relations: usize,
            deepest: usize,
        }
        let (mut level, mut outer) = (Level::default(), Vec::new());
        // A name's first period only qualifies it. Further ones, like subscripts, each nest.
        let mut is_in_path = false;
        for token in &self.tokens {
            let keyword =
                if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword };
            match (&token.token, keyword) {
                (Token::LParen | Token::LBracket | Token::LBrace, _) => {
                    level.chain += usize::from(token.token == Token::LBracket);
                    outer.push(std::mem::take(&mut level));
                }
                (Token::Period, _) => level.chain += usize::from(std::mem::replace(&mut is_in_path, true)),
                (Token::RParen | Token::RBracket | Token::RBrace, _) => {
                    let closed = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                    level.inner = level.inner.max(closed.deepest + 1);
                }
                (Token::Comma, _) | (_, Keyword::WHEN) => (level.chain, level.inner) = (0, 0),
                (
                    _,
                    Keyword::UNION | Keyword::EXCEPT | Keyword::MINUS | Keyword::INTERSECT | Keyword::JOIN,
                ) => {
                    (level.chain, level.relations) = (0, level.relations + 1);
                }
                (Token::Word(_), Keyword::NoKeyword) | (Token::Whitespace(_) | Token::Number(..), _) => {}
                (other, Keyword::NoKeyword) if string_of(other).is_some() => {}
                _ => level.chain += 1,
            }
            is_in_path &= matches!(token.token, Token::Period | Token::Whitespace(_))
                || matches!(token.token, Token::Word(_)) && keyword == Keyword::NoKeyword;
            level.deepest = level.deepest.max(level.chain + level.inner + level.relations);
            if outer.len() > MAX_NESTING {
                bail!(Limit, "the statement nests brackets more than {MAX_NESTING} deep");
            }
            if level.deepest > MAX_CHAIN {
                bail!(
                    Limit,
                    "the statement chains more than {MAX_CHAIN} operators; use IN for a long list of values"
                );
            }
        }
        Ok(())
    }
}

pub(crate) fn is_space(token: &TokenWithSpan) -> bool {
    matches!(token.token, Token::Whitespace(_))
}

/// mysqldump puts its statements about views into comments that MySQL runs. The other such comments do not matter here.
fn dumped_view(token: &Token) -> Option<&str> {
    let Token::Whitespace(Whitespace::MultiLineComment(text)) = token else { return None };
    let statement = text.strip_prefix("!50001 ")?;
    (statement.starts_with("CREATE VIEW ") || statement.starts_with("DROP VIEW ")).then_some(statement)
}

/// A comment's text from its first SET_VAR on, if it is a hint.
fn variables_in_hint(comment: &str) -> Option<&str> {
    let hints = comment.strip_prefix('+')?;
    Some(&hints[hints.to_ascii_uppercase().find("SET_VAR")?..])
}

fn parameter_number(token: &Token) -> Option<usize> {
    let Token::Placeholder(name) = token else { return None };
    name.strip_prefix('$')?.parse::<u16>().ok().filter(|&number| number > 0).map(usize::from)
}

/// The content of a string, or of a quoted name, which stands for one where only a string can.
pub(crate) fn string_of(token: &Token) -> Option<&String> {
    match token {
        Token::SingleQuotedString(text)
        | Token::DoubleQuotedString(text)
        | Token::EscapedStringLiteral(text) => Some(text),
        Token::Word(word) if word.quote_style.is_some() => Some(&word.value),
        _ => None,
    }
}

/// Whether a property's value must never be shown.
pub fn is_secret(key: &str) -> bool {
    let key = key.to_lowercase();
    let marks = [
        "secret",
        "password",
        "token",
        "keytab_content",
        "account_key",
        "private_key",
        "key.pem",
        "keystore.key",
        "passphrase",
        "jaas",
        "oauthbearer.config",
    ];
    marks.iter().any(|mark| key.contains(mark))
}

/// A syntax error quotes the token at which parsing stopped, which may be a secret.
fn redact_error(error: &Error, tokens: &[TokenWithSpan]) -> Error {
    let hide = |message: String, (at, shown): (usize, Token)| {
        let TokenWithSpan { token, span } = &tokens[at];
        message.replace(&format!("{token}{}", span.start), &format!("{shown}{}", span.start))
    };
    Error::new(error.kind(), redactions(tokens, false).into_iter().fold(error.to_string(), hide))
}

/// Stored SQL with its secrets hidden, for showing.
pub fn redact(stored: &str) -> Result<String> {
    let mut tokens = Unparsed::new(stored, SqlMode::STORED)?.tokens;
    for (at, shown) in redactions(&tokens, true) {
        tokens[at].token = shown;
    }
    Ok(render(tokens.iter().map(|token| &token.token)))
}

/// Writes tokens so that [`SqlMode::STORED`] reads the same ones back.
pub(crate) fn render<'a>(tokens: impl Iterator<Item = &'a Token>) -> String {
    let spell = |token: &Token| match (token, string_of(token)) {
        (Token::Word(_), Some(name)) => quote_name(name),
        (_, Some(text)) => quote_text(text),
        // It may stand where `||` or `&&` did, with no space around it.
        (Token::Word(word), None) if matches!(word.keyword, Keyword::OR | Keyword::AND) => {
            format!(" {word} ")
        }
        _ => token.to_string(),
    };
    tokens
        .map(spell)
        .fold(String::new(), |mut text, token| {
            text.push_str(if text.ends_with(' ') { token.trim_start_matches(' ') } else { &token });
            text
        })
        .trim()
        .to_owned()
}

pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn quote_text(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
