//! SHOW and DESC.

use quayside_types::Result;
use sqlparser::ast::Query;
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::ast::{SHOW_TABLE, ServerListing, Show, Statement, TableName};
use crate::script::render;

const SERVER_LISTINGS: &[(&[&str], ServerListing)] = &[
    (&["BACKENDS"], ServerListing::Backends),
    (&["BROKER"], ServerListing::Brokers),
    (&["CATALOGS"], ServerListing::Catalogs),
    (&["CHARSET", "CHARACTER SET"], ServerListing::Charsets),
    (&["COLLATION"], ServerListing::Collations),
    (&["COMPUTE GROUPS", "CLUSTERS"], ServerListing::ComputeGroups),
    (&["FRONTEND CONFIG"], ServerListing::Config),
    (&["ENGINES", "STORAGE ENGINES"], ServerListing::Engines),
    (&["FRONTENDS"], ServerListing::Frontends),
    (&["PLUGINS"], ServerListing::Plugins),
    (&["PRIVILEGES"], ServerListing::Privileges),
    (&["PROCESSLIST"], ServerListing::Processes),
    (&["PROCEDURE STATUS", "FUNCTION STATUS", "EVENTS"], ServerListing::Routines),
    (&["STATUS", "SESSION STATUS", "GLOBAL STATUS"], ServerListing::Status),
    (&["TRIGGERS"], ServerListing::Triggers),
    (&["VARIABLES", "SESSION VARIABLES"], ServerListing::Variables),
    (&["GLOBAL VARIABLES"], ServerListing::GlobalVariables),
    (&["WARNINGS", "ERRORS"], ServerListing::Warnings),
];

impl Parser<'_, '_> {
    pub(super) fn describe(&mut self) -> Result<Statement> {
        let what = if self.eat("FUNCTION") {
            Show::Function { name: self.name()?, properties: self.properties()? }
        } else {
            let table = self.table_name()?;
            if self.eat("ALL") { Show::DescribeAll(table) } else { Show::Describe(table) }
        };
        Ok(Statement::Show { what, like: None, refine: None })
    }

    pub(super) fn show(&mut self) -> Result<Statement> {
        let full = self.eat("FULL");
        let what = if self.eat("DATABASES") || self.eat("SCHEMAS") {
            self.eat("FROM INTERNAL");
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
        } else if self.eat("ALTER TABLE COLUMN") {
            Show::SchemaChanges { database: self.database_clause()? }
        } else if let Some(words) =
            self.eat_any(&["BUILD INDEX", "ALTER TABLE ROLLUP", "ALTER TABLE MATERIALIZED VIEW"])
        {
            Show::Builds { database: self.database_clause()?, of_indexes: words == "BUILD INDEX" }
        } else if self.eat("CREATE MATERIALIZED VIEW") {
            match (self.table_name()?, self.eat("ON")) {
                (view, true) => Show::CreateMaterializedView { name: view.name, table: self.table_name()? },
                (view, false) => Show::CreateRefreshedView(view),
            }
        } else if self.eat("CONSTRAINTS") {
            Show::Constraints(self.table_clause()?)
        } else if self.eat("DATA") {
            let table = self.at("FROM").then(|| self.table_clause()).transpose()?;
            Show::Data {
                database: table.clone().and_then(|table| table.database),
                table: table.map(|table| table.name),
            }
        } else if self.eat("VIEWS") {
            Show::Views { database: self.database_clause()? }
        } else if self.eat("BUILTIN FUNCTIONS") {
            self.database_clause().map(|_| Show::Functions)?
        } else if self.eat("TABLETS") {
            Show::Tablets(self.table_clause()?)
        } else if self.eat("BACKUPS") {
            self.expect("FROM")?;
            Show::Backups(self.backup_location()?)
        } else if self.eat("CATALOG RECYCLE BIN") {
            Show::RecycleBin
        } else if let Some((_, listing)) =
            SERVER_LISTINGS.iter().find(|(words, _)| self.eat_any(words).is_some())
        {
            self.database_clause()?;
            Show::Server(*listing)
        } else if self.eat("TABLE STATUS") {
            Show::TableStatus { database: self.database_clause()? }
        } else if let Some(word) = self.eat_any(&["INDEX", "INDEXES", "KEY", "KEYS"]) {
            let table = self.table_clause()?;
            let table = TableName { database: self.database_clause()?.or(table.database), ..table };
            Show::Indexes { table, with_key: word.starts_with("KEY") }
        } else if self.eat("CREATE DATABASE") {
            Show::CreateDatabase(self.database_name()?)
        } else if self.eat("ALL GRANTS") {
            Show::AllGrants
        } else if self.eat("GRANTS FOR CURRENT_USER") {
            _ = self.eat_token(&Token::LParen) && self.eat_token(&Token::RParen);
            Show::Grants(None)
        } else if self.eat("GRANTS") {
            Show::Grants(self.eat("FOR").then(|| self.user_name()).transpose()?)
        } else if self.eat("ROLES") {
            Show::Roles
        } else if self.eat("PROPERTY") {
            Show::Property(self.eat("FOR").then(|| self.user_name()).transpose()?.map(|user| user.name))
        } else if self.eat("TRANSACTION ISOLATION LEVEL") {
            Show::Variable("transaction_isolation".to_owned())
        } else if self.eat("TIME ZONE") {
            Show::Variable("time_zone".to_owned())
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
        } else if self.eat("EXPORT") {
            Show::Exports { database: self.database_clause()? }
        } else if self.eat("STREAM LOAD") {
            Show::StreamLoads { database: self.database_clause()? }
        } else if self.eat("TRANSACTION") {
            Show::Transactions { database: self.database_clause()? }
        } else if self.eat("CREATE LOAD FOR") {
            Show::CreateLoad(self.qualified_label()?)
        } else if let Some(what) = self.show_routine()? {
            what
        } else if self.eat("FILE LOAD FOR") {
            self.qualified_label()
                .map(|job| Show::FileJobs { database: job.database, name: Some(job.name) })?
        } else if self.eat("FILE LOAD") {
            Show::FileJobs { database: self.database_clause()?, name: None }
        } else if self.eat("LAST INSERT") {
            Show::LastInsert
        } else if self.inner.peek_nth_token_ref(1).token == Token::EOF {
            Show::Variable(self.name()?.to_lowercase())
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
