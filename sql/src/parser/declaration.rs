//! Indexes, rollups, synchronous materialized views and constraints.

use quayside_types::{DeclarationKind, Properties, Result, bail};
use sqlparser::ast::{SetExpr, TableFactor};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::ast::{Alteration, ColumnDef, Ddl, Declaration, TableName};
use crate::script::render;

fn declaration(kind: DeclarationKind, name: String, columns: Vec<String>) -> Declaration {
    Declaration {
        kind,
        name,
        if_not_exists: false,
        columns,
        detail: String::new(),
        properties: Properties::default(),
        comment: String::new(),
    }
}

fn alter(name: TableName, change: Alteration) -> Ddl {
    Ddl::Alter { name, if_exists: false, changes: vec![change] }
}

/// Without a name, it is called after its columns.
fn unique_constraint(name: Option<String>, columns: Vec<String>) -> Declaration {
    let if_not_exists = name.is_none();
    let name = name.unwrap_or_else(|| format!("{}_key", columns.join("_").replace(['.', '/', '#'], "_")));
    Declaration {
        if_not_exists,
        detail: "UNIQUE".to_owned(),
        ..declaration(DeclarationKind::Constraint, name, columns)
    }
}

pub(super) fn unique_constraint_of(column: &ColumnDef) -> Option<Declaration> {
    column.is_unique.then(|| unique_constraint(None, vec![column.name.clone()]))
}

impl Parser<'_, '_> {
    /// An index's definition among a table's columns or after ADD, if one comes next.
    pub(super) fn index(&mut self) -> Result<Option<Declaration>> {
        let is_named = self.inner.peek_nth_token_ref(2).token == Token::LParen
            && !matches!(self.inner.peek_nth_token_ref(3).token, Token::Number(..));
        let if_not_exists = self.eat("INDEX IF NOT EXISTS");
        if !(if_not_exists || is_named && self.eat("INDEX")) {
            return Ok(None);
        }
        let name = self.name()?;
        self.index_of(name, if_not_exists).map(Some)
    }

    /// An index or `[CONSTRAINT name] UNIQUE (columns)`, if one comes next among a table's columns.
    pub(super) fn table_declaration(&mut self) -> Result<Option<Declaration>> {
        let is_named = self.at("CONSTRAINT")
            && self.inner.peek_nth_token_ref(3).token == Token::LParen
            && matches!(&self.inner.peek_nth_token_ref(2).token, Token::Word(word) if word.keyword == Keyword::UNIQUE);
        let is_unnamed = self.at("UNIQUE") && self.inner.peek_nth_token_ref(1).token == Token::LParen;
        if !is_named && !is_unnamed {
            return self.index();
        }
        let name = self.eat("CONSTRAINT").then(|| self.name()).transpose()?;
        self.expect("UNIQUE")?;
        Ok(Some(unique_constraint(name, self.names()?)))
    }

    fn index_of(&mut self, name: String, if_not_exists: bool) -> Result<Declaration> {
        let columns = self.names()?;
        let detail = if self.eat("USING") { self.name()?.to_uppercase() } else { "INVERTED".to_owned() };
        let (properties, comment) = (self.optional_properties()?, self.optional_comment()?);
        Ok(Declaration {
            if_not_exists,
            detail,
            properties,
            comment,
            ..declaration(DeclarationKind::Index, name, columns)
        })
    }

    pub(super) fn create_index(&mut self) -> Result<Ddl> {
        let (if_not_exists, name) = (self.eat("IF NOT EXISTS"), self.name()?);
        self.expect("ON")?;
        Ok(alter(self.table_name()?, Alteration::Declare(self.index_of(name, if_not_exists)?)))
    }

    /// `[IF EXISTS] name ON table`
    pub(super) fn drop_declaration(&mut self, kind: DeclarationKind) -> Result<Ddl> {
        let (if_exists, name) = (self.eat("IF EXISTS"), self.table_name()?.name);
        self.expect("ON")?;
        Ok(alter(self.table_name()?, Alteration::Undeclare { kind, name, if_exists }))
    }

    pub(super) fn build_index(&mut self) -> Result<Ddl> {
        let index = (!self.at("ON")).then(|| self.name()).transpose()?;
        self.expect("ON")?;
        let name = self.table_name()?;
        Ok(Ddl::Alter {
            name,
            if_exists: false,
            changes: vec![
                Alteration::ModifyPartitions(self.partition_names()?),
                Alteration::BuildIndex(index),
            ],
        })
    }

    pub(super) fn rollup(&mut self) -> Result<Declaration> {
        let rollup = declaration(DeclarationKind::Rollup, self.name()?, self.names()?);
        if self.eat("DUPLICATE KEY") {
            self.names()?;
        }
        if self.eat("FROM") {
            self.name()?;
        }
        Ok(Declaration { properties: self.optional_properties()?, ..rollup })
    }

    pub(super) fn constraint(&mut self) -> Result<Declaration> {
        let name = self.name()?;
        let Some(kind) = self.eat_any(&["PRIMARY KEY", "UNIQUE", "FOREIGN KEY"]) else {
            return self.expected("PRIMARY KEY, UNIQUE or FOREIGN KEY");
        };
        let (columns, start) = (self.names()?, self.inner.index());
        if kind == "FOREIGN KEY" {
            self.expect("REFERENCES")?;
            self.table_name()?;
            self.names()?;
        }
        let detail = format!("{kind} {}", render(self.tokens_since(start))).trim().to_owned();
        Ok(Declaration { detail, ..declaration(DeclarationKind::Constraint, name, columns) })
    }

    pub(super) fn materialized_view(&mut self) -> Result<Ddl> {
        const ASYNCHRONOUS: &str = "a synchronous materialized view is only AS SELECT from one table: add REFRESH for an asynchronous one";
        let (if_not_exists, name) = (self.eat("IF NOT EXISTS"), self.table_name()?);
        let (comment, properties) = (self.optional_comment()?, self.optional_properties()?);
        if !self.eat("AS") && !self.at("SELECT") {
            bail!(Unsupported, "{ASYNCHRONOUS}");
        }
        let start = self.inner.index();
        let query = self.query()?;
        let from = if let SetExpr::Select(select) = &*query.body { &select.from[..] } else { &[] };
        let mut table = match from {
            [only]
                if only.joins.is_empty()
                    && let TableFactor::Table { name, args: None, .. } = &only.relation =>
            {
                name.0.iter().rev().filter_map(|part| Some(part.as_ident()?.value.clone()))
            }
            _ => bail!(Unsupported, "{ASYNCHRONOUS}"),
        };
        let table =
            TableName { name: table.next().unwrap_or_default(), database: table.next().or(name.database) };
        let detail = render(self.tokens_since(start));
        self.optional_properties()?;
        let view = Declaration {
            if_not_exists,
            detail,
            properties,
            comment,
            ..declaration(DeclarationKind::View, name.name, Vec::new())
        };
        Ok(alter(table, Alteration::Declare(view)))
    }
}
