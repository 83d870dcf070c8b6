//! Statements that change or remove what exists: ALTER, DROP, TRUNCATE, RECOVER and ADMIN COMPACT.

use quayside_types::{DeclarationKind, Properties, Result, bail};
use sqlparser::tokenizer::Token;

use super::Parser;
use super::declaration::unique_constraint_of;
use crate::ast::{Alteration, Ddl, Position, Recoverable, RollupChange};

impl Parser<'_, '_> {
    pub(super) fn drop(&mut self) -> Result<Ddl> {
        if let Some(words) = self.eat_any(&["INDEX", "MATERIALIZED VIEW"]) {
            return self.drop_declaration(if words == "INDEX" {
                DeclarationKind::Index
            } else {
                DeclarationKind::View
            });
        }
        let only_temporary = self.at("TEMPORARY TABLE") && self.eat("TEMPORARY");
        let kind = self.eat_any(&["DATABASE", "SCHEMA", "TABLE", "VIEW"]);
        let if_exists = self.eat("IF EXISTS");
        Ok(match kind {
            Some("TABLE") => Ddl::DropTable {
                name: self.table_name()?,
                if_exists,
                only_temporary,
                force: self.eat("FORCE"),
            },
            Some("VIEW") => Ddl::DropView { name: self.table_name()?, if_exists },
            Some(_) => Ddl::DropDatabase { name: self.database_name()?, if_exists, force: self.eat("FORCE") },
            None => return self.expected("DATABASE, TABLE, VIEW or INDEX"),
        })
    }

    pub(super) fn truncate(&mut self) -> Result<Ddl> {
        self.eat("TABLE");
        // Postgres's word for leaving out the tables that inherit, unless it is the table's name.
        if matches!(self.inner.peek_nth_token_ref(1).token, Token::Word(_))
            && !["ONLY FORCE", "ONLY PARTITION", "ONLY PARTITIONS"].iter().any(|words| self.at(words))
        {
            self.eat("ONLY");
        }
        Ok(Ddl::Truncate {
            name: self.table_name()?,
            partitions: self.partition_names()?,
            force: self.eat("FORCE"),
        })
    }

    pub(super) fn compact(&mut self) -> Result<Ddl> {
        let compact = Ddl::Compact { name: self.table_name()?, partitions: self.partition_names()? };
        // Doris chooses a kind of compaction here; ours always merges everything.
        if self.eat("WHERE TYPE") {
            self.expect_token(&Token::Eq)?;
            self.string()?;
        }
        Ok(compact)
    }

    pub(super) fn recover(&mut self) -> Result<Ddl> {
        let Some(kind) = self.eat_any(&["DATABASE", "TABLE", "PARTITION"]) else {
            return self.expected("DATABASE, TABLE or PARTITION");
        };
        let name = self.table_name()?;
        let id = matches!(self.peek(), Token::Number(..)).then(|| self.number()).transpose()?;
        let new_name = self.eat("AS").then(|| self.name()).transpose()?;
        let what = match kind {
            "DATABASE" => Recoverable::Database(name.name),
            "TABLE" => Recoverable::Table(name),
            _ => Recoverable::Partition(self.expect("FROM").and_then(|()| self.table_name())?, name.name),
        };
        Ok(Ddl::Recover { what, id, new_name })
    }

    pub(super) fn alter(&mut self) -> Result<Ddl> {
        if self.eat("VIEW") {
            return self.view(true, false);
        }
        if self.eat("SYSTEM") {
            return self.brokers();
        }
        self.expect("TABLE")?;
        let if_exists = self.eat("IF EXISTS");
        let name = self.table_name()?;
        let changes = if self.eat("ADD ROLLUP") {
            self.list(|parser| {
                parser.eat("ADD ROLLUP");
                parser.rollup().map(Alteration::Declare)
            })?
        } else if self.eat("DROP ROLLUP") {
            self.list(|parser| {
                parser.eat("DROP ROLLUP");
                parser.undeclaration(DeclarationKind::Rollup)
            })?
        } else {
            self.list(Self::alterations)?.concat()
        };
        Ok(Ddl::Alter { name, if_exists, changes })
    }

    fn undeclaration(&mut self, kind: DeclarationKind) -> Result<Alteration> {
        Ok(Alteration::Undeclare { kind, if_exists: self.eat("IF EXISTS"), name: self.name()? })
    }

    /// What may follow a change of columns: the rollup that it is for, and properties that steer Doris's job.
    fn rollup_clause(&mut self) -> Result<Option<String>> {
        let rollup = self.eat_any(&["TO", "IN", "FROM"]).map(|_| self.name()).transpose()?;
        self.optional_properties()?;
        Ok(rollup)
    }

    fn add_columns(&mut self) -> Result<Vec<Alteration>> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let (columns, position) = match self.peek() {
            Token::LParen => (self.bracketed_list(Self::column)?, None),
            _ => (vec![self.column()?], self.position()?),
        };
        let rollup = self.rollup_clause()?;
        let add = |column: crate::ast::ColumnDef| {
            let change = RollupChange::Add(column.name.clone());
            let constraint = unique_constraint_of(&column).map(Alteration::Declare);
            // A column may join a rollup when the table has it already.
            let added = Alteration::AddColumn {
                column,
                position: position.clone(),
                if_not_exists: if_not_exists || rollup.is_some(),
            };
            let in_rollup = rollup.clone().map(|name| Alteration::ChangeRollup { name, change });
            [added].into_iter().chain(in_rollup).chain(constraint)
        };
        Ok(columns.into_iter().flat_map(add).collect())
    }

    fn alterations(&mut self) -> Result<Vec<Alteration>> {
        let change = if self.eat("ADD COLUMN") {
            return self.add_columns();
        } else if self.eat("ADD CONSTRAINT") {
            Alteration::Declare(self.constraint()?)
        } else if self.eat("DROP CONSTRAINT") {
            self.undeclaration(DeclarationKind::Constraint)?
        } else if self.eat("ADD") {
            if let Some(index) = self.index()? {
                return Ok(vec![Alteration::Declare(index)]);
            }
            let (temporary, partition, distribution) =
                (self.eat("TEMPORARY"), self.partition()?, self.distribution()?);
            if self.eat("PROPERTIES") {
                self.partition_properties()?;
            }
            Alteration::AddPartition { partition, temporary, distribution }
        } else if self.eat("DROP COLUMN") {
            match (self.eat("IF EXISTS"), self.name()?, self.rollup_clause()?) {
                (_, column, Some(name)) => {
                    Alteration::ChangeRollup { name, change: RollupChange::Drop(column) }
                }
                (if_exists, name, None) => Alteration::DropColumn { name, if_exists },
            }
        } else if self.eat("ORDER BY") {
            match (self.names()?, self.rollup_clause()?) {
                (columns, Some(name)) => {
                    Alteration::ChangeRollup { name, change: RollupChange::Order(columns) }
                }
                (columns, None) => Alteration::OrderColumns(columns),
            }
        } else if self.eat("DROP INDEX") {
            self.undeclaration(DeclarationKind::Index)?
        } else if self.eat("MODIFY DISTRIBUTION") {
            let Some(distribution) = self.distribution()? else { return self.expected("DISTRIBUTED BY") };
            Alteration::Distribute(distribution)
        } else if self.eat("MODIFY PARTITION") || self.eat("MODIFY TEMPORARY PARTITION") {
            let names = match (self.peek(), &self.inner.peek_nth_token_ref(1).token) {
                (Token::LParen, Token::Mul) => {
                    self.bracketed(|parser| parser.expect_token(&Token::Mul)).map(|()| Vec::new())?
                }
                (Token::LParen, _) => self.names()?,
                _ => vec![self.name()?],
            };
            self.expect("SET")?;
            self.partition_properties().map(|()| Alteration::ModifyPartitions(names))?
        } else if let Some(words) = self.eat_any(&["DROP PARTITION", "DROP TEMPORARY PARTITION"]) {
            let (if_exists, name) = (self.eat("IF EXISTS"), self.name()?);
            Alteration::DropPartition {
                name,
                temporary: words != "DROP PARTITION",
                if_exists,
                force: self.eat("FORCE"),
            }
        } else if self.eat("MODIFY COLUMN") {
            match &self.inner.peek_nth_token_ref(1).token {
                Token::Word(word) if word.value.eq_ignore_ascii_case("comment") => {
                    Alteration::CommentColumn { name: self.name()?, comment: self.optional_comment()? }
                }
                Token::Word(word) if word.value.eq_ignore_ascii_case("set") => {
                    return self.name().and_then(|_| self.statistics());
                }
                _ => {
                    let column = self.column()?;
                    let constraint = unique_constraint_of(&column).map(Alteration::Declare);
                    let change = Alteration::ModifyColumn(column, self.position()?);
                    self.rollup_clause()?;
                    return Ok([change].into_iter().chain(constraint).collect());
                }
            }
        } else if self.eat("MODIFY COMMENT") {
            Alteration::Comment(self.string()?)
        } else if let Some(words) = self.eat_any(&["RENAME COLUMN", "RENAME PARTITION", "RENAME ROLLUP"]) {
            let from = self.name()?;
            self.eat("TO");
            let to = self.name()?;
            match words {
                "RENAME COLUMN" => Alteration::RenameColumn { from, to },
                "RENAME ROLLUP" => Alteration::RenameRollup { from, to },
                _ => Alteration::RenamePartition { from, to },
            }
        } else if self.eat("RENAME") {
            self.eat("TO");
            Alteration::Rename(self.name()?)
        } else if self.eat("REPLACE WITH TABLE") {
            let change =
                Alteration::ReplaceWithTable { other: self.name()?, properties: self.optional_properties()? };
            self.eat("FORCE");
            change
        } else if self.eat("REPLACE") {
            let old = self.partition_names()?;
            self.expect("WITH TEMPORARY")?;
            let new = self.partition_names()?;
            self.eat("FORCE");
            Alteration::ReplacePartitions { old, new, properties: self.optional_properties()? }
        } else if self.at("SET STATS") {
            return self.statistics();
        } else if self.eat("SET") {
            Alteration::Set(self.properties()?)
        } else if self.eat("ENABLE FEATURE") {
            match self.string()?.to_uppercase().as_str() {
                "UPDATE_FLEXIBLE_COLUMNS" => {
                    Alteration::Set(Properties::from_iter([("enable_unique_key_skip_bitmap_column", "true")]))
                }
                // Every Unique table has it.
                "BATCH_DELETE" => return Ok(Vec::new()),
                "SEQUENCE_LOAD" => {
                    self.expect("WITH PROPERTIES")?;
                    let mut properties = self.properties()?;
                    let Some(of) = properties.take("function_column.sequence_type") else {
                        bail!(Invalid, "SEQUENCE_LOAD needs the property function_column.sequence_type")
                    };
                    properties.refuse_rest("SEQUENCE_LOAD").map(|()| Alteration::AddSequence(of))?
                }
                feature => bail!(Unsupported, "ENABLE FEATURE \"{feature}\" is not supported"),
            }
        } else {
            return self.expected("ADD, DROP, MODIFY, RENAME, REPLACE or SET");
        };
        Ok(vec![change])
    }

    /// Statistics for Doris's own planner.
    fn statistics(&mut self) -> Result<Vec<Alteration>> {
        self.expect("SET STATS")?;
        self.properties()?;
        Ok(vec![Alteration::ModifyPartitions(self.partition_names()?)])
    }

    fn position(&mut self) -> Result<Option<Position>> {
        if self.eat("AFTER") {
            Ok(Some(Position::After(self.name()?)))
        } else {
            Ok(self.eat("FIRST").then_some(Position::First))
        }
    }
}
