//! LOAD LABEL, and the statements that manage its labels and brokers.

use quayside_types::{Properties, Result, bail};
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::ast::{Control, DataDescription, Ddl, FileJob, Load, PartitionChoice, Statement, TableName};
use crate::script::render;

impl Parser<'_, '_> {
    pub(crate) fn load(&mut self) -> Result<Load> {
        self.expect("LOAD LABEL")?;
        self.named_load()
    }

    /// `None` if another kind of statement comes next.
    pub(super) fn file_job(&mut self) -> Result<Option<FileJob>> {
        if let Some(words) = self.eat_any(&["CREATE FILE LOAD", "CREATE OR REPLACE FILE LOAD"]) {
            return Ok(Some(FileJob::Create {
                replace: words.contains("REPLACE"),
                load: Box::new(self.named_load()?),
            }));
        }
        let verbs = [
            ("PAUSE FILE LOAD", Control::Pause),
            ("RESUME FILE LOAD", Control::Resume),
            ("STOP FILE LOAD", Control::Stop),
        ];
        let Some((_, verb)) = verbs.into_iter().find(|(words, _)| self.eat(words)) else { return Ok(None) };
        self.expect("FOR")?;
        Ok(Some(FileJob::Control { verb, name: self.qualified_label()? }))
    }

    pub(super) fn replay(&mut self) -> Result<Statement> {
        let of = self.qualified_label()?;
        self.expect("WITH LABEL")?;
        Ok(Statement::Replay { of, label: self.label()?, properties: self.optional_properties()? })
    }

    pub(super) fn dry_run(&mut self) -> Result<Statement> {
        if !["INSERT", "WITH", "LOAD LABEL", "REPLAY LOAD"].iter().any(|words| self.at(words)) {
            return self.expected("INSERT, LOAD LABEL or REPLAY LOAD");
        }
        Ok(Statement::DryRun(Box::new(self.statement()?)))
    }

    fn named_load(&mut self) -> Result<Load> {
        let start = self.inner.index();
        let label = self.qualified_label()?;
        let descriptions = self.bracketed(|parser| {
            let mut descriptions = Vec::new();
            while descriptions.is_empty() || parser.peek() != &Token::RParen {
                descriptions.push(parser.data_description()?);
                // Doris's own examples leave the comma out.
                parser.eat_token(&Token::Comma);
            }
            Ok(descriptions)
        })?;
        self.expect("WITH")?;
        let (storage, broker, storage_properties) = self.storage()?;
        let (properties, comment) = (self.optional_properties()?, self.optional_comment()?);
        Ok(Load {
            label,
            descriptions,
            storage,
            broker,
            storage_properties,
            properties,
            comment,
            text: format!("LOAD LABEL {}", render(self.tokens_since(start)).trim_start()),
        })
    }

    /// What follows WITH: the kind of storage, a broker's name, and properties.
    pub(super) fn storage(&mut self) -> Result<(&'static str, Option<String>, Properties)> {
        let Some(kind) = self.eat_any(&["S3", "HDFS", "LOCAL", "BROKER"]) else {
            return self.expected("S3, HDFS, LOCAL or BROKER");
        };
        let broker =
            (kind == "BROKER" && self.peek() != &Token::LParen).then(|| self.name_or_string()).transpose()?;
        Ok((kind, broker, self.bare_properties()?))
    }

    pub(super) fn qualified_label(&mut self) -> Result<TableName> {
        let first = self.label()?;
        if self.eat_token(&Token::Period) {
            return Ok(TableName { database: Some(first), name: self.label()? });
        }
        Ok(TableName { database: None, name: first })
    }

    pub(crate) fn data_description(&mut self) -> Result<DataDescription> {
        let (start, mut clauses) = (self.inner.index(), Vec::new());
        self.eat("WITH");
        clauses
            .extend(self.eat_any(&["APPEND", "MERGE", "DELETE"]).map(|kind| ("merge_type", kind.to_owned())));
        self.expect("DATA INFILE")?;
        let paths = self.bracketed(|parser| parser.list(Self::string))?;
        clauses.extend(self.eat("NEGATIVE").then(|| ("negative", "true".to_owned())));
        self.expect("INTO TABLE")?;
        let table = self.name()?;
        let temporary = self.eat("TEMPORARY");
        let partitions = match self.partition_names()? {
            names if names.is_empty() => PartitionChoice::All,
            names => PartitionChoice::Named { names, temporary },
        };
        let named = [
            ("COLUMNS TERMINATED BY", "column_separator"),
            ("LINES TERMINATED BY", "line_delimiter"),
            ("FORMAT AS", "format"),
            ("COMPRESS_TYPE AS", "compress_type"),
        ];
        while let Some((_, key)) = named.iter().find(|(words, _)| self.eat(words)) {
            clauses.push((key, self.name_or_string()?));
        }
        let mut mappings =
            if self.peek() == &Token::LParen { self.bracketed_list(Self::mapping)? } else { Vec::new() };
        let path_columns = if self.eat("COLUMNS FROM PATH AS") { self.names()? } else { Vec::new() };
        if self.eat("SET") {
            mappings.extend(self.bracketed_list(|parser| match parser.mapping()? {
                mapping if mapping.value.is_some() => Ok(mapping),
                _ => parser.expected("="),
            })?);
        }
        let mut condition_after = |words| self.eat(words).then(|| self.expr()).transpose();
        let (preceding_filter, condition, delete_on) =
            (condition_after("PRECEDING FILTER")?, condition_after("WHERE")?, condition_after("DELETE ON")?);
        if self.eat("ORDER BY") {
            clauses.push(("function_column.sequence_col", self.name()?));
        }
        let mut properties = self.optional_properties()?;
        for (key, value) in clauses {
            if properties.insert(key, value).is_some() {
                bail!(Invalid, "{key} is given twice for table {table}");
            }
        }
        Ok(DataDescription {
            paths,
            table,
            partitions,
            mappings,
            path_columns,
            preceding_filter,
            condition,
            delete_on,
            properties,
            text: render(self.tokens_since(start)),
        })
    }

    pub(super) fn clean_label(&mut self) -> Result<Statement> {
        let label = (!self.at("FROM") && !self.at("IN")).then(|| self.label()).transpose()?;
        match self.database_clause()? {
            Some(database) => Ok(Statement::CleanLabel { database, label }),
            None => self.expected("FROM"),
        }
    }

    pub(super) fn brokers(&mut self) -> Result<Ddl> {
        let Some(words) = self.eat_any(&["ADD BROKER", "DROP BROKER", "DROP ALL BROKER"]) else {
            return self.expected("ADD or DROP, and BACKEND or BROKER");
        };
        let name = self.name_or_string()?;
        let addresses = if words == "DROP ALL BROKER" { Vec::new() } else { self.list(Self::string)? };
        Ok(if words == "ADD BROKER" {
            Ddl::AddBrokers { name, addresses }
        } else {
            Ddl::DropBrokers { name, addresses }
        })
    }
}
