//! A recursive-descent parser for Doris's statements, on top of sqlparser's tokens and expressions.

mod access;
mod alter;
mod copy;
mod create;
mod cursor;
mod declaration;
mod export;
mod expression;
mod job;
mod load;
mod load_data;
mod routine;
mod session;
mod show;
mod write;

use quayside_types::{Error, Properties, Result, bail, error};
use sqlparser::ast::{Expr, Query};
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::Token;

pub(crate) use self::expression::interval_unit;
pub use self::session::database_of_search_path;
use crate::ast::{BackendChange, Backup, BackupLocation, Ddl, Mapping, Statement, TableName};
use crate::script::string_of;

/// The first words of each of Doris's statements that is refused, a line for each.
pub const UNSUPPORTED_STATEMENTS: &str = include_str!("parser/unsupported.txt");

pub(crate) struct Parser<'a, 'dialect> {
    inner: &'a mut sqlparser::parser::Parser<'dialect>,
}

fn syntax(error: ParserError) -> Error {
    match error {
        ParserError::RecursionLimitExceeded => error!(Limit, "the statement is nested too deeply"),
        ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
            error!(Syntax, "Syntax error: {}", message.trim_start_matches("Syntax error: "))
        }
    }
}

impl<'a, 'dialect> Parser<'a, 'dialect> {
    pub(crate) fn new(inner: &'a mut sqlparser::parser::Parser<'dialect>) -> Self {
        Self { inner }
    }

    pub(crate) fn statement(&mut self) -> Result<Statement> {
        let ddl = |ddl: Ddl| Statement::Ddl(Box::new(ddl));
        if self.at("SELECT") || self.at("VALUES") || self.peek() == &Token::LParen {
            self.query_statement()
        } else if self.at("WITH") {
            self.with_query()
        } else if self.eat("INSERT") {
            self.insert()
        } else if self.eat("UPDATE") {
            self.update()
        } else if self.eat("DELETE FROM") {
            self.delete()
        } else if self.eat("MERGE INTO") {
            self.merge(None)
        } else if let Some(words) = UNSUPPORTED_STATEMENTS.lines().find(|words| self.at(words)) {
            bail!(Unsupported, "{words} is not supported")
        } else if let Some(statement) = self.without_effect()? {
            Ok(statement)
        } else if self.eat("LOAD DATA") {
            self.load_data()
        } else if self.eat("EXPLAIN")
            || (self.at("DESC SELECT") || self.at("DESCRIBE SELECT")) && self.name().is_ok()
        {
            let analyze = self.eat("ANALYZE");
            // Doris's kinds of plan are all the one plan here.
            self.eat_any(&[
                "PARSED",
                "ANALYZED",
                "REWRITTEN",
                "LOGICAL",
                "OPTIMIZED",
                "PHYSICAL",
                "SHAPE",
                "MEMO",
                "DISTRIBUTED",
                "ALL",
            ]);
            let verbose = self.eat_any(&["VERBOSE", "TREE", "GRAPH", "PLAN"]) == Some("VERBOSE");
            if self.at("EXPLAIN") {
                return self.expected("a query or INSERT");
            }
            Ok(Statement::Explain { analyze, verbose, statement: Box::new(self.statement()?) })
        } else if self.eat("SHOW") {
            self.show()
        } else if self.eat("DESC") || self.eat("DESCRIBE") {
            self.describe()
        } else if let Some(access) = self.access()? {
            Ok(Statement::Access(Box::new(access)))
        } else if let Some(statement) = self.session_statement()? {
            Ok(statement)
        } else if let Some(job) = self.file_job()? {
            Ok(Statement::FileJob(job))
        } else if let Some(job) = self.job()? {
            Ok(Statement::Job(Box::new(job)))
        } else if self.eat("REPLAY LOAD") {
            self.replay()
        } else if self.eat("DRY RUN") {
            self.dry_run()
        } else if let Some(routine) = self.routine()? {
            Ok(Statement::Routine(Box::new(routine)))
        } else if self.eat("ALTER SYSTEM ADD BACKEND") {
            Ok(Statement::Backends(BackendChange::Add {
                addresses: self.list(Self::string)?,
                properties: self.optional_properties()?,
            }))
        } else if self
            .eat_any(&[
                "ALTER SYSTEM DROP BACKEND",
                "ALTER SYSTEM DROPP BACKEND",
                "ALTER SYSTEM DECOMMISSION BACKEND",
            ])
            .is_some()
        {
            self.list(Self::literal).map(|names| Statement::Backends(BackendChange::Drop(names)))
        } else if self.eat("CREATE") {
            self.create().map(ddl)
        } else if self.eat("DROP BACKUP") {
            self.backup_location().map(Backup::Drop).map(Statement::Backup)
        } else if self.eat("DROP") {
            self.drop().map(ddl)
        } else if self.eat("ALTER") {
            self.alter().map(ddl)
        } else if self.eat("BUILD INDEX") {
            self.build_index().map(ddl)
        } else if self.eat("TRUNCATE") {
            self.truncate().map(ddl)
        } else if self.eat("RECOVER") {
            self.recover().map(ddl)
        } else if self.eat("ADMIN COMPACT TABLE") {
            self.compact().map(ddl)
        } else if self.at("LOAD LABEL") {
            self.load().map(|load| Statement::Load(Box::new(load)))
        } else if self.eat("CANCEL LOAD") {
            Ok(Statement::CancelLoad { database: self.database_clause()?, chosen: self.chosen_jobs()? })
        } else if self.eat("EXPORT TABLE") {
            self.export()
        } else if self.eat("CANCEL EXPORT") {
            Ok(Statement::CancelExport { database: self.database_clause()?, chosen: self.chosen_jobs()? })
        } else if self.eat("CLEAN LABEL") {
            self.clean_label()
        } else if self.eat("ADMIN SET FRONTEND CONFIG") || self.eat("ADMIN SET ALL FRONTENDS CONFIG") {
            self.properties().map(Statement::SetConfig)
        } else if self.eat("ADMIN SHOW") {
            self.show()
        } else if self.eat("HELP") {
            self.help()
        } else if self.eat("COPY") {
            self.copy()
        } else if self.eat("BACKUP TO") {
            self.backup_location().map(Backup::Make).map(Statement::Backup)
        } else {
            self.expected("a statement that Quayside supports")
        }
    }

    fn backup_location(&mut self) -> Result<BackupLocation> {
        Ok(BackupLocation { path: self.string()?, properties: self.optional_properties()? })
    }

    /// The statements about Doris's replicas of metadata, statistics and profiles, of which there are none here.
    fn without_effect(&mut self) -> Result<Option<Statement>> {
        let of_table = self.eat_any(&["ANALYZE TABLE", "DROP STATS", "DROP CACHED STATS"]);
        let table = of_table.map(|_| self.table_name()).transpose()?;
        let others = [
            "SYNC",
            "ANALYZE DATABASE",
            "DROP EXPIRED STATS",
            "CLEAN ALL PROFILE",
            "CLEAN ALL QUERY STATS",
            "DEALLOCATE",
            "UNLISTEN",
        ];
        let Some(verb) = of_table.or_else(|| self.eat_any(&others)) else { return Ok(None) };
        while verb != "SYNC" && self.peek() != &Token::EOF {
            self.inner.advance_token();
        }
        Ok(Some(Statement::Nothing { verb, table }))
    }

    pub(crate) fn end(&mut self) -> Result<()> {
        if self.peek() == &Token::EOF { Ok(()) } else { self.expected("the end of the statement") }
    }

    pub(crate) fn expr(&mut self) -> Result<Expr> {
        self.inner.parse_expr().map_err(syntax)
    }

    pub(crate) fn query(&mut self) -> Result<Box<Query>> {
        self.inner.parse_query().map_err(syntax)
    }

    pub(crate) fn mapping(&mut self) -> Result<Mapping> {
        let name = self.name_or_string()?;
        Ok(Mapping { name, value: self.eat_token(&Token::Eq).then(|| self.expr()).transpose()? })
    }

    fn peek(&self) -> &Token {
        &self.inner.peek_token_ref().token
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        self.inner.expected_ref(what, self.inner.peek_token_ref()).map_err(syntax)
    }

    /// Whether the next tokens are these words, in any case and unquoted.
    fn at(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(index, wanted)| {
            matches!(&self.inner.peek_nth_token_ref(index).token,
                Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
        })
    }

    fn eat(&mut self, words: &str) -> bool {
        let found = self.at(words);
        if found {
            words.split(' ').for_each(|_| self.inner.advance_token());
        }
        found
    }

    fn eat_any(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|words| self.eat(words))
    }

    /// Takes the next word if `recognise` knows it.
    fn eat_keyword<T>(&mut self, recognise: impl Fn(&str) -> Option<T>) -> Option<T> {
        let Token::Word(word) = self.peek() else { return None };
        let known = recognise(&word.value).filter(|_| word.quote_style.is_none())?;
        self.inner.advance_token();
        Some(known)
    }

    fn expect(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { self.expected(words) }
    }

    fn eat_token(&mut self, token: &Token) -> bool {
        self.inner.consume_token(token)
    }

    fn expect_token(&mut self, token: &Token) -> Result<()> {
        self.inner.expect_token(token).map(drop).map_err(syntax)
    }

    pub(crate) fn name(&mut self) -> Result<String> {
        let Token::Word(word) = self.peek() else { return self.expected("a name") };
        let name = word.value.clone();
        self.inner.advance_token();
        Ok(name)
    }

    fn string(&mut self) -> Result<String> {
        let Some(text) = string_of(self.peek()).cloned() else { return self.expected("a string in quotes") };
        self.inner.advance_token();
        Ok(text)
    }

    fn name_or_string(&mut self) -> Result<String> {
        if matches!(self.peek(), Token::Word(_)) { self.name() } else { self.string() }
    }

    /// The text of a string, or of a number with its sign.
    fn literal(&mut self) -> Result<String> {
        let sign = if self.eat_token(&Token::Minus) { "-" } else { "" };
        match self.peek() {
            Token::Number(number, _) => {
                let text = format!("{sign}{number}");
                self.inner.advance_token();
                Ok(text)
            }
            _ if sign.is_empty() => {
                self.eat_any(&["TRUE", "FALSE"]).map_or_else(|| self.string(), |word| Ok(word.to_lowercase()))
            }
            _ => self.expected("a number"),
        }
    }

    fn number<T: std::str::FromStr>(&mut self) -> Result<T> {
        let Token::Number(number, _) = self.peek() else { return self.expected("a number") };
        let Ok(number) = number.parse() else { return self.expected("a whole number in range") };
        self.inner.advance_token();
        Ok(number)
    }

    /// One or more items with commas between. A comma before a closing bracket is let through.
    pub(crate) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(&Token::Comma) && self.peek() != &Token::RParen {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn bracketed<T>(&mut self, content: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_token(&Token::LParen)?;
        let content = content(self)?;
        self.expect_token(&Token::RParen)?;
        Ok(content)
    }

    /// A list in brackets, which may be empty.
    fn bracketed_list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.bracketed(
            |parser| if parser.peek() == &Token::RParen { Ok(Vec::new()) } else { parser.list(item) },
        )
    }

    fn names(&mut self) -> Result<Vec<String>> {
        self.bracketed(|parser| parser.list(Self::name_or_string))
    }

    /// The names after `PARTITION` or `PARTITIONS`, if that comes next.
    fn partition_names(&mut self) -> Result<Vec<String>> {
        match self.eat_any(&["PARTITION", "PARTITIONS"]) {
            Some(_) if self.peek() == &Token::LParen => self.names(),
            Some(_) => Ok(vec![self.name()?]),
            None => Ok(Vec::new()),
        }
    }

    /// Up to `parts` names with dots between, after Doris's catalog name if that is given too.
    fn dotted(&mut self, parts: usize) -> Result<Vec<String>> {
        let mut names = vec![self.name()?];
        while names.len() <= parts && self.eat_token(&Token::Period) {
            names.push(self.name()?);
        }
        if names.len() > parts {
            let catalog = names.remove(0);
            if !matches!(catalog.as_str(), "internal" | "quayside") {
                bail!(Invalid, "Unknown catalog '{catalog}'");
            }
        }
        Ok(names)
    }

    fn database_name(&mut self) -> Result<String> {
        Ok(self.dotted(1)?.remove(0))
    }

    fn table_name(&mut self) -> Result<TableName> {
        let mut names = self.dotted(2)?;
        Ok(TableName { name: names.pop().unwrap_or_default(), database: names.pop() })
    }

    fn properties(&mut self) -> Result<Properties> {
        let mut properties = Properties::default();
        self.bracketed_list(|parser| {
            let key = parser.name_or_string()?;
            parser.expect_token(&Token::Eq)?;
            match properties.insert(&key, parser.literal()?) {
                Some(_) => bail!(Invalid, "the property '{key}' is given twice"),
                None => Ok(()),
            }
        })?;
        Ok(properties)
    }

    fn optional_properties(&mut self) -> Result<Properties> {
        if self.eat("PROPERTIES") { self.properties() } else { Ok(Properties::default()) }
    }

    fn bare_properties(&mut self) -> Result<Properties> {
        if self.peek() == &Token::LParen { self.properties() } else { Ok(Properties::default()) }
    }

    fn optional_comment(&mut self) -> Result<String> {
        if !self.eat("COMMENT") {
            return Ok(String::new());
        }
        self.eat_token(&Token::Eq);
        self.string()
    }

    /// The tokens from `start`, a value of `inner.index()`, up to the next one.
    fn tokens_since(&self, start: usize) -> impl Iterator<Item = &Token> {
        (start..self.inner.index())
            .map(|at| &self.inner.token_at(at).token)
            .filter(|token| **token != Token::EOF)
    }
}
