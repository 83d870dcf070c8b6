//! The statements in the log: the ends of transactions, DDL, and writes that were not logged as rows.

use quayside_types::calendar::SECOND;
use quayside_types::{Result, Zone};

use super::alter;
use super::charset::Collations;
use super::tokens::{Token, Tokens, tokenize};
use crate::cursor::Cursor;
use crate::errors::{cannot_follow, must_copy_again};
use crate::options::Options;
use crate::{SourceTable, Step};

/// A Query event, with the settings of the session that ran it.
pub(super) struct Statement<'a> {
    pub text: &'a [u8],
    database: &'a [u8],
    pub sql_mode: u64,
    collation: usize,
    /// The log has it only if the statement used it.
    pub time_zone: Option<&'a [u8]>,
    /// In microseconds since 1970.
    pub started_at: i64,
}

/// Finds the chosen tables by the names that the log has.
pub(super) struct Chosen<'a> {
    pub options: &'a Options,
    pub tables: &'a [SourceTable],
    pub ignores_case: bool,
    /// What a session's time zone `SYSTEM` means, if that is certain.
    pub system_zone: Option<Zone>,
}

impl Chosen<'_> {
    fn is_same(&self, logged: &[u8], name: &str) -> bool {
        logged == name.as_bytes()
            || self.ignores_case && String::from_utf8_lossy(logged).to_lowercase() == name.to_lowercase()
    }

    fn is_database(&self, name: &[u8]) -> bool {
        self.is_same(name, &self.options.database)
    }

    pub(super) fn find(&self, database: &[u8], name: &[u8]) -> Option<usize> {
        self.is_database(database)
            .then(|| self.tables.iter().position(|table| self.is_same(name, &table.name)))?
    }
}

impl<'a> Statement<'a> {
    pub(super) fn parse(mut body: Cursor<'a>, extra: usize, seconds: u32) -> Result<Self> {
        body.take(8)?;
        let database_length = body.byte()?.into();
        let _error = body.take(2)?;
        let settings_length = body.little_endian(2)? as usize;
        body.take(extra)?;
        let mut settings = Cursor(body.take(settings_length)?);
        let database = body.take(database_length)?;
        body.byte()?;
        let started_at = i64::from(seconds) * SECOND;
        let mut statement =
            Self { text: body.0, database, sql_mode: 0, collation: 0, time_zone: None, started_at };
        while !settings.is_empty() {
            match settings.byte()? {
                0 | 3 | 10 => _ = settings.take(4)?,
                1 => statement.sql_mode = settings.little_endian(8)?,
                4 => statement.collation = settings.little_endian(6)? as usize & 0xFFFF,
                5 => statement.time_zone = Some(settings.counted(1)?),
                6 => _ = settings.counted(1)?,
                7 | 8 => _ = settings.take(2)?,
                9 => _ = settings.take(8)?,
                11 => _ = [settings.counted(1)?, settings.counted(1)?],
                12 => {
                    // The databases that it changed, or 254 for too many to list.
                    for _ in 0..settings.byte()? % 254 {
                        settings.terminated()?;
                    }
                }
                13 => statement.started_at += settings.little_endian(3)? as i64,
                _ => break,
            }
        }
        Ok(statement)
    }

    /// What it does to a chosen table. It fails if that cannot be followed.
    pub(super) fn effect(&self, chosen: &Chosen, collations: &Collations) -> Result<Option<(usize, Step)>> {
        let mut text = Vec::new();
        let is_converted =
            collations.get(self.collation).is_some_and(|charset| charset.write(self.text, &mut text).is_ok());
        let is_legible = self.text.is_ascii() || is_converted && str::from_utf8(&text).is_ok();
        let all =
            tokenize(&String::from_utf8_lossy(if is_converted { &text } else { self.text }), self.sql_mode);
        let mut tokens = Tokens(&all);
        let stop = |index: usize, change| Err(cannot_follow(&chosen.tables[index].name, change));
        if tokens.eat(&["TRUNCATE"]) {
            tokens.eat(&["TABLE"]);
            return Ok(self.table(&mut tokens, chosen).map(|index| (index, Step::Truncate)));
        } else if tokens.eat(&["ALTER", "TABLE"]) {
            let altered = self.table(&mut tokens, chosen);
            if let Some(index) =
                tokens.after(&["WITH", "TABLE"]).and_then(|mut rest| self.table(&mut rest, chosen))
            {
                return stop(index, "it was exchanged with a partition");
            }
            let Some(index) = altered else { return Ok(None) };
            if !is_legible {
                return stop(index, "it was altered in a character set that cannot be read");
            }
            return Ok(alter::apply(&chosen.tables[index], tokens, self, chosen)?.map(|step| (index, step)));
        } else if tokens.eat(&["DROP", "TABLE"])
            || tokens.eat(&["RENAME", "TABLE"])
            || tokens.eat(&["RENAME", "TABLES"])
        {
            tokens.eat(&["IF", "EXISTS"]);
            if let Some(index) = tokens.split().iter_mut().find_map(|name| self.table(name, chosen)) {
                return stop(index, "it was dropped or renamed");
            }
        } else if tokens.eat(&["DROP", "INDEX"]) {
            if tokens.name().is_some_and(|name| name.eq_ignore_ascii_case("PRIMARY"))
                && let Some(index) = tokens.after(&["ON"]).and_then(|mut rest| self.table(&mut rest, chosen))
            {
                return stop(index, "its primary key changed");
            }
        } else if tokens.eat(&["DROP", "DATABASE"]) || tokens.eat(&["DROP", "SCHEMA"]) {
            tokens.eat(&["IF", "EXISTS"]);
            if tokens.name().is_some_and(|name| chosen.is_database(name.as_bytes())) {
                return Err(must_copy_again(format_args!("The database {} was dropped", chosen.options)));
            }
        } else if tokens
            .eat_any(&["INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD", "WITH", "SELECT", "DO", "CALL"])
        {
            // A view, a trigger or a function can hide which table is written, so the whole database counts.
            let is_named = |token: &Token| matches!(token, Token::Word(name) | Token::QuotedName(name) if chosen.is_database(name.as_bytes()));
            if chosen.is_database(self.database) || all.iter().any(is_named) {
                return Err(must_copy_again(format_args!(
                    "A session wrote to {} while its binlog_format was not ROW",
                    chosen.options
                )));
            }
        }
        Ok(None)
    }

    /// Reads a table's name, and gives its index if it is chosen.
    fn table(&self, tokens: &mut Tokens, chosen: &Chosen) -> Option<usize> {
        let first = tokens.name()?.as_bytes();
        if tokens.eat_symbol('.') {
            chosen.find(first, tokens.name()?.as_bytes())
        } else {
            chosen.find(self.database, first)
        }
    }
}
