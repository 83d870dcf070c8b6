//! The statements of Routine Load.

use quayside_types::{Properties, Result, bail};
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::ast::{Control, DataDescription, PartitionChoice, Routine, Show};
use crate::script::render;

impl Parser<'_, '_> {
    /// `None` if another kind of statement comes next.
    pub(super) fn routine(&mut self) -> Result<Option<Routine>> {
        if self.eat("CREATE ROUTINE LOAD") {
            return self.create_routine().map(Some);
        }
        if self.eat("ALTER ROUTINE LOAD FOR") {
            let (name, properties) = (self.qualified_label()?, self.optional_properties()?);
            let source = if self.at("FROM") { self.kafka_source()? } else { Properties::default() };
            return Ok(Some(Routine::Alter { name, properties, source }));
        }
        let verb = match self.eat_any(&["PAUSE", "RESUME", "STOP"]) {
            Some("PAUSE") => Control::Pause,
            Some("RESUME") => Control::Resume,
            Some(_) => Control::Stop,
            None => return Ok(None),
        };
        if verb != Control::Stop && self.eat("ALL ROUTINE LOAD") {
            return Ok(Some(Routine::Control { verb, name: None }));
        }
        self.expect("ROUTINE LOAD FOR")?;
        Ok(Some(Routine::Control { verb, name: Some(self.qualified_label()?) }))
    }

    fn create_routine(&mut self) -> Result<Routine> {
        let (name, table) = (self.qualified_label()?, self.eat("ON").then(|| self.table_name()).transpose()?);
        let start = self.inner.index();
        self.routine_clauses()?;
        let clauses = render(self.tokens_since(start));
        let (properties, source) = (self.optional_properties()?, self.kafka_source()?);
        Ok(Routine::Create { name, table, clauses, properties, source, comment: self.optional_comment()? })
    }

    fn kafka_source(&mut self) -> Result<Properties> {
        self.expect("FROM KAFKA").and_then(|()| self.properties())
    }

    pub(crate) fn routine_clauses(&mut self) -> Result<DataDescription> {
        const CLAUSES: &[&str] = &[
            "WITH",
            "COLUMNS TERMINATED BY",
            "COLUMNS",
            "PRECEDING FILTER",
            "WHERE",
            "TEMPORARY",
            "DELETE ON",
            "ORDER BY",
        ];
        let (mut found, mut seen) = (DataDescription::default(), Vec::new());
        while let Some(clause) =
            self.eat_any(CLAUSES).or((self.at("PARTITION") || self.at("PARTITIONS")).then_some("PARTITION"))
        {
            let kind = if clause == "TEMPORARY" { "PARTITION" } else { clause };
            if seen.contains(&kind) {
                bail!(Invalid, "the {kind} clause is given twice");
            }
            seen.push(kind);
            match clause {
                "WITH" => _ = found.properties.insert("merge_type", self.name()?),
                "COLUMNS TERMINATED BY" => _ = found.properties.insert("column_separator", self.string()?),
                "ORDER BY" => _ = found.properties.insert("function_column.sequence_col", self.name()?),
                "COLUMNS" => found.mappings = self.bracketed_list(Self::mapping)?,
                "PRECEDING FILTER" => found.preceding_filter = Some(self.expr()?),
                "WHERE" => found.condition = Some(self.expr()?),
                "DELETE ON" => found.delete_on = Some(self.expr()?),
                _ => {
                    let names = self.partition_names()?;
                    if names.is_empty() {
                        return self.expected("PARTITION");
                    }
                    found.partitions = PartitionChoice::Named { names, temporary: clause == "TEMPORARY" };
                }
            }
            self.eat_token(&Token::Comma);
        }
        Ok(found)
    }

    /// `None` if SHOW is followed by something else.
    pub(super) fn show_routine(&mut self) -> Result<Option<Show>> {
        Ok(Some(if self.eat("ROUTINE LOAD TASK") {
            let database = self.database_clause()?;
            self.expect("WHERE JOBNAME")?;
            self.expect_token(&Token::Eq)?;
            Show::RoutineTasks { database, name: self.name_or_string()? }
        } else if let Some(words) = self.eat_any(&["CREATE ROUTINE LOAD FOR", "ALL CREATE ROUTINE LOAD FOR"])
        {
            Show::CreateRoutine { all: words.starts_with("ALL"), name: self.qualified_label()? }
        } else if let Some(words) = self.eat_any(&["ROUTINE LOAD", "ALL ROUTINE LOAD"]) {
            let (database, name) = match self.eat("FOR") {
                true => self.qualified_label().map(|job| (job.database, Some(job.name)))?,
                false => (self.database_clause()?, None),
            };
            Show::Routines { all: words.starts_with("ALL"), database, name }
        } else {
            return Ok(None);
        }))
    }
}
