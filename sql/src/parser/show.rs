//! SHOW and DESC.

use quayside_types::Result;
use sqlparser::ast::Query;
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::ast::{SHOW_TABLE, Show, Statement, TableName};
use crate::script::render;

impl Parser<'_, '_> {
    pub(super) fn describe(&mut self) -> Result<Statement> {
        let what = if self.eat("FUNCTION") {
            Show::Function { name: self.name()?, properties: self.properties()? }
        } else {
            Show::Columns { table: self.table_name()?, full: false }
        };
        Ok(Statement::Show { what, like: None, refine: None })
    }

    pub(super) fn show(&mut self) -> Result<Statement> {
        let full = self.eat("FULL");
        let what = if self.eat("DATABASES") || self.eat("SCHEMAS") {
            Show::Databases
        } else if self.eat("TABLES") {
            Show::Tables { database: self.database_clause()?, full }
        } else if self.eat("COLUMNS") || self.eat("FIELDS") {
            let table = self.table_clause()?;
            Show::Columns {
                table: TableName { database: self.database_clause()?.or(table.database), ..table },
                full,
            }
        } else if self.eat("CREATE TABLE") || self.eat("CREATE VIEW") {
            Show::CreateTable(self.table_name()?)
        } else if let Some(words) = self.eat_any(&["PARTITIONS", "TEMPORARY PARTITIONS"]) {
            Show::Partitions { table: self.table_clause()?, temporary: words != "PARTITIONS" }
        } else if self.eat("DYNAMIC PARTITION TABLES") {
            Show::DynamicPartitionTables { database: self.database_clause()? }
        } else if self.eat("TABLETS") {
            Show::Tablets(self.table_clause()?)
        } else if self.eat("CATALOG RECYCLE BIN") {
            Show::RecycleBin
        } else if self.eat("BACKENDS") {
            Show::Backends
        } else if self.eat_any(&["VARIABLES", "SESSION VARIABLES", "GLOBAL VARIABLES"]).is_some() {
            Show::Variables
        } else if self.eat("BROKER") {
            Show::Brokers
        } else if self.eat("FRONTEND CONFIG") {
            Show::Config
        } else if self.eat("LOAD WARNINGS") {
            let (database, url) =
                (self.database_clause()?, self.eat("ON").then(|| self.string()).transpose()?);
            Show::LoadWarnings {
                database,
                chosen: url.is_none().then(|| self.chosen_jobs()).transpose()?,
                url,
            }
        } else if self.eat("LOAD") {
            Show::Loads { database: self.database_clause()? }
        } else if self.eat("STREAM LOAD") {
            Show::StreamLoads { database: self.database_clause()? }
        } else if self.eat("TRANSACTION") {
            Show::Transactions { database: self.database_clause()? }
        } else if self.eat("CREATE LOAD FOR") {
            Show::CreateLoad(self.qualified_label()?)
        } else if let Some(what) = self.show_routine()? {
            what
        } else if self.eat("LAST INSERT") {
            Show::LastInsert
        } else if self.eat("WARNINGS") {
            Show::Warnings
        } else {
            return self.expected("something that Quayside can SHOW");
        };
        let like = self.eat("LIKE").then(|| self.string()).transpose()?;
        Ok(Statement::Show { what, like, refine: self.refinement()? })
    }

    pub(super) fn help(&mut self) -> Result<Statement> {
        let mut words = vec![self.name_or_string()?];
        while self.peek() != &Token::EOF {
            words.push(self.name()?);
        }
        Ok(Statement::Show { what: Show::Help(words.join(" ")), like: None, refine: None })
    }

    pub(super) fn chosen_jobs(&mut self) -> Result<Box<Query>> {
        match self.at("WHERE").then(|| self.refinement()).transpose()?.flatten() {
            Some(query) => Ok(query),
            None => self.expected("WHERE LABEL = \"label\""),
        }
    }

    fn refinement(&mut self) -> Result<Option<Box<Query>>> {
        if !["WHERE", "ORDER", "LIMIT"].iter().any(|word| self.at(word)) {
            return Ok(None);
        }
        let start = self.inner.index();
        while self.peek() != &Token::EOF {
            self.inner.advance_token();
        }
        // Doris users write LABEL = "x" whichever port they use, and no SHOW column needs double quotes.
        let tokens: Vec<Token> = (self.tokens_since(start))
            .map(|token| match token {
                Token::Word(word) if word.quote_style == Some('"') => {
                    Token::SingleQuotedString(word.value.clone())
                }
                other => other.clone(),
            })
            .collect();
        crate::parse_stored_query(&format!("SELECT * FROM {SHOW_TABLE} {}", render(tokens.iter()))).map(Some)
    }

    pub(super) fn database_clause(&mut self) -> Result<Option<String>> {
        self.eat_any(&["FROM", "IN"]).map(|_| self.database_name()).transpose()
    }

    fn table_clause(&mut self) -> Result<TableName> {
        if self.eat_any(&["FROM", "IN"]).is_some() { self.table_name() } else { self.expected("FROM") }
    }
}
