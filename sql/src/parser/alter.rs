//! Statements that change or remove what exists: ALTER, DROP, TRUNCATE, RECOVER and ADMIN COMPACT.

use quayside_types::{Properties, Result, bail};
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::ast::{Alteration, Ddl, Position, Recoverable};

impl Parser<'_, '_> {
    pub(super) fn drop(&mut self) -> Result<Ddl> {
        let kind = self.eat_any(&["DATABASE", "SCHEMA", "TABLE", "VIEW"]);
        let if_exists = self.eat("IF EXISTS");
        Ok(match kind {
            Some("TABLE") => Ddl::DropTable { name: self.table_name()?, if_exists, force: self.eat("FORCE") },
            Some("VIEW") => Ddl::DropView { name: self.table_name()?, if_exists },
            Some(_) => Ddl::DropDatabase { name: self.database_name()?, if_exists, force: self.eat("FORCE") },
            None => return self.expected("DATABASE, TABLE or VIEW"),
        })
    }

    pub(super) fn truncate(&mut self) -> Result<Ddl> {
        self.eat("TABLE");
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
            return self.view(true);
        }
        if self.eat("SYSTEM") {
            return self.brokers();
        }
        self.expect("TABLE")?;
        Ok(Ddl::Alter { name: self.table_name()?, changes: self.list(Self::alterations)?.concat() })
    }

    fn alterations(&mut self) -> Result<Vec<Alteration>> {
        let change = if self.eat("ADD COLUMN") {
            if self.peek() == &Token::LParen {
                return self.bracketed_list(|parser| Ok(Alteration::AddColumn(parser.column()?, None)));
            }
            Alteration::AddColumn(self.column()?, self.position()?)
        } else if self.eat("ADD") {
            if self.index()? {
                return Ok(Vec::new());
            }
            let (temporary, partition) = (self.eat("TEMPORARY"), self.partition()?);
            Alteration::AddPartition { partition, temporary, distribution: self.distribution()? }
        } else if self.eat("DROP COLUMN") {
            Alteration::DropColumn(self.name()?)
        } else if self.eat("DROP INDEX") {
            self.eat("IF EXISTS");
            return self.name().map(|_| Vec::new());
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
                _ => Alteration::ModifyColumn(self.column()?, self.position()?),
            }
        } else if self.eat("MODIFY COMMENT") {
            Alteration::Comment(self.string()?)
        } else if let Some(words) = self.eat_any(&["RENAME COLUMN", "RENAME PARTITION"]) {
            let from = self.name()?;
            self.eat("TO");
            let to = self.name()?;
            if words == "RENAME COLUMN" {
                Alteration::RenameColumn { from, to }
            } else {
                Alteration::RenamePartition { from, to }
            }
        } else if self.eat("RENAME") {
            self.eat("TO");
            Alteration::Rename(self.name()?)
        } else if self.eat("REPLACE WITH TABLE") {
            Alteration::ReplaceWithTable { other: self.name()?, properties: self.optional_properties()? }
        } else if self.eat("REPLACE") {
            let old = self.partition_names()?;
            self.expect("WITH TEMPORARY")?;
            Alteration::ReplacePartitions {
                old,
                new: self.partition_names()?,
                properties: self.optional_properties()?,
            }
        } else if self.eat("SET") {
            Alteration::Set(self.properties()?)
        } else if self.eat("ENABLE FEATURE") {
            let feature = self.string()?;
            if !feature.eq_ignore_ascii_case("UPDATE_FLEXIBLE_COLUMNS") {
                bail!(Unsupported, "ENABLE FEATURE \"{feature}\" is not supported");
            }
            Alteration::Set(Properties::from_iter([("enable_unique_key_skip_bitmap_column", "true")]))
        } else {
            return self.expected("ADD, DROP, MODIFY, RENAME, REPLACE or SET");
        };
        Ok(vec![change])
    }

    fn position(&mut self) -> Result<Option<Position>> {
        if self.eat("AFTER") {
            Ok(Some(Position::After(self.name()?)))
        } else {
            Ok(self.eat("FIRST").then_some(Position::First))
        }
    }
}
