//! CREATE DATABASE, TABLE and VIEW.

use quayside_types::{Aggregation, DefaultValue, KeyModel, Result, TimeUnit, bail};
use sqlparser::tokenizer::Token;

use super::Parser;
use super::declaration::unique_constraint_of;
use crate::ast::{
    Bound, ColumnDef, CreateTable, CreateView, Ddl, Distribution, PartitionDef, PartitionValues, Partitioning,
};
use crate::script::render;

impl Parser<'_, '_> {
    pub(super) fn create(&mut self) -> Result<Ddl> {
        let replace = self.eat("OR REPLACE");
        let temporary = self.eat_any(&["TEMPORARY", "TEMP", "LOCAL TEMPORARY", "LOCAL TEMP"]).is_some();
        if self.eat("VIEW") {
            self.view(replace, temporary)
        } else if replace {
            self.expected("VIEW")
        } else if self.eat("TABLE") {
            self.create_table(temporary)
        } else if temporary {
            self.expected("TABLE or VIEW")
        } else if self.eat("DATABASE") || self.eat("SCHEMA") {
            let (if_not_exists, name) = (self.eat("IF NOT EXISTS"), self.database_name()?);
            let mut properties = self.optional_properties()?;
            properties.take_any(&["replication_num", "replication_allocation"]);
            properties.refuse_rest("a database")?;
            Ok(Ddl::CreateDatabase { name, if_not_exists })
        } else if self.eat("INDEX") {
            self.create_index()
        } else if self.eat("MATERIALIZED VIEW") {
            self.materialized_view()
        } else if self.at("EXTERNAL") {
            bail!(Unsupported, "CREATE EXTERNAL TABLE is not supported: read files with S3() or LOCAL()")
        } else {
            self.expected("DATABASE, TABLE, VIEW or INDEX")
        }
    }

    pub(super) fn view(&mut self, replace: bool, temporary: bool) -> Result<Ddl> {
        let (if_not_exists, name) = (self.eat("IF NOT EXISTS"), self.table_name()?);
        let mut columns = Vec::new();
        if self.peek() == &Token::LParen {
            columns = self.view_columns()?;
        }
        let comment = self.optional_comment()?;
        self.expect("AS")?;
        let start = self.inner.peek_token_ref().span.start;
        self.query()?;
        Ok(Ddl::CreateView(CreateView {
            name,
            if_not_exists,
            replace,
            temporary,
            columns,
            comment,
            text: String::new(),
            start,
        }))
    }

    pub(super) fn view_columns(&mut self) -> Result<Vec<String>> {
        self.bracketed_list(|parser| parser.name().and_then(|name| parser.optional_comment().map(|_| name)))
    }

    fn create_table(&mut self, temporary: bool) -> Result<Ddl> {
        let (if_not_exists, name) = (self.eat("IF NOT EXISTS"), self.table_name()?);
        if self.eat("LIKE") {
            let source = self.table_name()?;
            if self.eat("WITH ROLLUP") && self.peek() == &Token::LParen {
                self.names()?;
            }
            return Ok(Ddl::CreateTableLike { name, if_not_exists, temporary, source });
        }
        let (mut columns, mut names, mut declarations) = (Vec::new(), Vec::new(), Vec::new());
        if self.peek() == &Token::LParen {
            if matches!(self.inner.peek_nth_token_ref(2).token, Token::Comma | Token::RParen) {
                names = self.names()?;
            } else {
                self.bracketed_list(|parser| match parser.table_declaration()? {
                    Some(declared) => {
                        declarations.push(declared);
                        Ok(())
                    }
                    None => parser.column().map(|column| columns.push(column)),
                })?;
            }
        }
        declarations.extend(columns.iter().filter_map(unique_constraint_of));
        let mut table =
            CreateTable { if_not_exists, temporary, columns, declarations, ..CreateTable::new(name) };
        self.table_clauses(&mut table)?;
        if table.columns.is_empty() {
            self.eat("AS");
            table.query = Some((names, self.query()?));
        }
        Ok(Ddl::CreateTable(Box::new(table)))
    }

    fn table_clauses(&mut self, table: &mut CreateTable) -> Result<()> {
        if self.eat("ENGINE") {
            self.eat_token(&Token::Eq);
            let engine = self.name_or_string()?;
            if !engine.eq_ignore_ascii_case("olap") {
                bail!(Unsupported, "ENGINE = {engine} is not supported, only OLAP");
            }
        }
        if let Some(model) = self.eat_keyword(KeyModel::from_keyword) {
            self.expect("KEY")?;
            table.keys = Some((model, self.names()?));
            // A sort order apart from the key only changes how Doris lays rows out.
            if self.eat("ORDER BY") || self.eat("CLUSTER BY") {
                self.names()?;
            }
        }
        table.comment = self.optional_comment()?;
        if let Some(words) = self.eat_any(&["PARTITION BY", "AUTO PARTITION BY"]) {
            table.partitioning = Some(self.partitioning(words != "PARTITION BY")?);
        }
        table.distribution = self.distribution()?;
        if self.eat("ROLLUP") {
            table.declarations.extend(self.bracketed_list(Self::rollup)?);
        }
        table.properties = self.optional_properties()?;
        Ok(())
    }

    pub(super) fn column(&mut self) -> Result<ColumnDef> {
        let name = self.name()?;
        let (start, is_old) =
            (self.inner.index(), ["DECIMALV2", "DATEV1", "DATETIMEV1"].iter().any(|old| self.at(old)));
        let column_type = self.column_type().map_err(|error| error.about(format_args!("column {name}")))?;
        let old_type = is_old.then(|| render(self.tokens_since(start)).to_lowercase().replace(' ', ""));
        let mut column = ColumnDef { old_type, ..ColumnDef::new(name, column_type) };
        loop {
            if self.eat("KEY") {
                column.key = true;
            } else if !self.at("UNIQUE KEY") && self.eat("UNIQUE") {
                // UNIQUE KEY is refused here, since its writer expects a Unique table.
                column.is_unique = true;
            } else if let Some(aggregation) = self.eat_keyword(Aggregation::from_keyword) {
                column.aggregation = Some(aggregation);
            } else if let Some(words) = self.eat_any(&["NULL", "NOT NULL"]) {
                column.nullable = Some(words == "NULL");
            } else if self.eat("AUTO_INCREMENT") {
                column.auto_increment =
                    Some(if self.peek() == &Token::LParen { self.bracketed(Self::number)? } else { 1 });
            } else if self.eat("DEFAULT") {
                column.default = self.default_value()?;
            } else if self.eat("ON UPDATE CURRENT_TIMESTAMP") {
                self.fraction_digits()?;
                column.on_update_now = true;
            } else if self.at("COMMENT") {
                column.comment = self.optional_comment()?;
            } else if self.eat("AS") || self.eat("GENERATED ALWAYS AS") {
                column.generated = Some(self.bracketed(|parser| {
                    let start = parser.inner.index();
                    parser.expr().map(|_| render(parser.tokens_since(start)))
                })?);
                self.eat("STORED");
            } else {
                return Ok(column);
            }
        }
    }

    fn default_value(&mut self) -> Result<Option<DefaultValue>> {
        let words = ["NULL", "CURRENT_DATE", "CURRENT_TIMESTAMP", "NOW", "PI", "E", "BITMAP_EMPTY"];
        Ok(Some(match self.eat_any(&words) {
            Some("NULL") => return Ok(None),
            Some("CURRENT_DATE") => self.fraction_digits().map(|_| DefaultValue::CurrentDate)?,
            Some("CURRENT_TIMESTAMP" | "NOW") => DefaultValue::CurrentTimestamp(self.fraction_digits()?),
            Some("PI") => DefaultValue::Literal(std::f64::consts::PI.to_string()),
            Some("E") => DefaultValue::Literal(std::f64::consts::E.to_string()),
            Some(_) => DefaultValue::Literal(String::new()),
            None => DefaultValue::Literal(self.literal()?),
        }))
    }

    fn fraction_digits(&mut self) -> Result<u8> {
        let digits =
            if self.peek() == &Token::LParen { self.bracketed_list(Self::number)? } else { Vec::new() };
        match digits[..] {
            [] => Ok(0),
            [digits @ 0..=6] => Ok(digits),
            _ => bail!(Invalid, "CURRENT_TIMESTAMP takes a precision from 0 to 6"),
        }
    }

    fn partitioning(&mut self, auto: bool) -> Result<Partitioning> {
        let list = self.eat_any(&["RANGE", "LIST"]) == Some("LIST");
        let mut unit = None;
        let columns = self.bracketed(|parser| {
            if !parser.eat("DATE_TRUNC") {
                return parser.list(Self::name);
            }
            parser.bracketed(|parser| {
                let column = parser.name()?;
                parser.expect_token(&Token::Comma)?;
                let word = parser.string()?;
                unit = TimeUnit::from_keyword(&word);
                if unit.is_none() {
                    bail!(Invalid, "'{word}' is not a unit of time");
                }
                Ok(vec![column])
            })
        })?;
        let partitions =
            if self.peek() == &Token::LParen { self.bracketed_list(Self::partition)? } else { Vec::new() };
        Ok(Partitioning { list, auto: auto || unit.is_some(), columns, unit, partitions })
    }

    pub(super) fn partition(&mut self) -> Result<PartitionDef> {
        if self.eat("FROM") || self.eat("PARTITIONS FROM") {
            let from = self.bracketed(Self::literal)?;
            self.expect("TO")?;
            let to = self.bracketed(Self::literal)?;
            self.expect("INTERVAL")?;
            return Ok(PartitionDef::Series {
                from,
                to,
                step: self.number()?,
                unit: self.eat_keyword(TimeUnit::from_keyword),
            });
        }
        self.expect("PARTITION")?;
        let (if_not_exists, name) = (self.eat("IF NOT EXISTS"), self.name()?);
        let values = if !self.eat("VALUES") {
            PartitionValues::In(Vec::new())
        } else if self.eat("LESS THAN") {
            PartitionValues::LessThan(self.tuple()?)
        } else if self.eat("IN") {
            PartitionValues::In(self.bracketed_list(Self::tuple)?)
        } else {
            self.expect_token(&Token::LBracket)?;
            let lower = self.tuple()?;
            self.expect_token(&Token::Comma)?;
            let upper = self.tuple()?;
            self.expect_token(&Token::RParen)?;
            PartitionValues::Range(lower, upper)
        };
        if self.peek() == &Token::LParen {
            self.partition_properties()?;
        }
        Ok(PartitionDef::Named { name, if_not_exists, values })
    }

    /// They only steer Doris's own storage.
    pub(super) fn partition_properties(&mut self) -> Result<()> {
        let mut properties = self.properties()?;
        properties.take_any(&[
            "replication_num",
            "replication_allocation",
            "storage_medium",
            "storage_policy",
        ]);
        properties.take_any(&["storage_cooldown_time", "version_info"]);
        if properties.take_flag("in_memory")? == Some(true) {
            bail!(Unsupported, "in_memory = true is not supported for a partition");
        }
        properties.refuse_rest("a partition")
    }

    fn tuple(&mut self) -> Result<Vec<Bound>> {
        let bound = |parser: &mut Self| match parser.eat_any(&["MAXVALUE", "NULL"]) {
            Some("NULL") => Ok(Bound::Null),
            Some(_) => Ok(Bound::Max),
            None => parser.literal().map(Bound::Value),
        };
        if self.peek() == &Token::LParen {
            self.bracketed(|parser| parser.list(bound))
        } else {
            Ok(vec![bound(self)?])
        }
    }

    pub(super) fn distribution(&mut self) -> Result<Option<Distribution>> {
        if !self.eat("DISTRIBUTED BY") {
            return Ok(None);
        }
        let hash_columns =
            if self.eat("RANDOM") { Vec::new() } else { self.expect("HASH").and_then(|()| self.names())? };
        let buckets = (self.eat("BUCKETS") && !self.eat("AUTO")).then(|| self.number()).transpose()?;
        Ok(Some(Distribution { hash_columns, buckets }))
    }
}
