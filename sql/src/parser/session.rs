//! Statements about the session itself: USE, SET, transactions and KILL.

use quayside_types::{Result, bail};
use sqlparser::ast::Expr;
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::ast::Statement;
use crate::build;

impl Parser<'_, '_> {
    /// `None` if another kind of statement comes next.
    pub(super) fn session_statement(&mut self) -> Result<Option<Statement>> {
        Ok(Some(if self.eat("USE") {
            let mut name = if self.peek() == &Token::AtSign { String::new() } else { self.database_name()? };
            if self.eat_token(&Token::AtSign) {
                name.push('@');
            }
            if name.ends_with('@') || matches!(self.peek(), Token::Word(word) if word.value.starts_with('@'))
            {
                name += &self.name()?;
            }
            Statement::Use(name)
        } else if self.eat("SWITCH INTERNAL") {
            Statement::Set(Vec::new())
        } else if self.eat("SET") {
            self.set()?
        } else if self.eat("DISCARD ALL") {
            Statement::Reset
        } else if self.eat("RESET") {
            Statement::Set(vec![(self.name()?.to_lowercase(), None)])
        } else if self.eat("BEGIN") || self.eat("START TRANSACTION") {
            self.eat_any(&["WORK", "TRANSACTION"]);
            self.transaction_modes()?;
            Statement::Begin(self.eat("WITH LABEL").then(|| self.label()).transpose()?)
        } else if let Some(ending) = self.eat_any(&["COMMIT", "END", "ROLLBACK", "ABORT"]) {
            self.eat_any(&["WORK", "TRANSACTION"]);
            match ending {
                "COMMIT" | "END" => Statement::Commit,
                _ if self.eat("TO SAVEPOINT") || self.eat("TO") => Statement::RollbackTo(self.name()?),
                _ => Statement::Rollback,
            }
        } else if self.eat("SAVEPOINT") {
            Statement::Savepoint(self.name()?)
        } else if self.eat("RELEASE SAVEPOINT") || self.eat("RELEASE") {
            Statement::Release(self.name()?)
        } else if self.eat("DEALLOCATE") {
            self.eat("PREPARE");
            self.name().map(|_| Statement::Deallocate)?
        } else if self.eat("KILL") {
            let only_query = self.eat_any(&["QUERY", "CONNECTION"]) == Some("QUERY");
            Statement::Kill { id: self.number()?, only_query }
        } else {
            return Ok(None);
        }))
    }

    /// Drivers state these as a matter of course, and Doris ignores them.
    fn transaction_modes(&mut self) -> Result<()> {
        const MODES: &[&str] = &[
            "ISOLATION LEVEL READ COMMITTED",
            "ISOLATION LEVEL READ UNCOMMITTED",
            "ISOLATION LEVEL REPEATABLE READ",
            "READ ONLY",
            "READ WRITE",
        ];
        while self.eat_any(MODES).is_some() {
            self.eat_token(&Token::Comma);
        }
        if self.at("ISOLATION LEVEL SERIALIZABLE") {
            bail!(Unsupported, "SERIALIZABLE is not supported: transactions are READ COMMITTED");
        }
        Ok(())
    }

    fn set(&mut self) -> Result<Statement> {
        if self.eat("NAMES") {
            let charset = self.name_or_string()?;
            if self.eat("COLLATE") {
                self.name_or_string()?;
            }
            return Ok(Statement::Set(vec![("character_set_client".to_owned(), Some(build::text(charset)))]));
        }
        if self.eat("TIME ZONE") {
            return Ok(Statement::Set(vec![("time_zone".to_owned(), Some(build::text(self.string()?)))]));
        }
        if self
            .eat_any(&["SESSION TRANSACTION", "TRANSACTION", "SESSION CHARACTERISTICS AS TRANSACTION"])
            .is_some()
        {
            return self.transaction_modes().map(|()| Statement::Set(Vec::new()));
        }
        if self.eat("SEARCH_PATH") {
            _ = self.eat("TO") || self.eat_token(&Token::Eq);
            let is_ours = |name: &String| {
                !["$user", "public", "pg_catalog", "default"].contains(&name.to_lowercase().as_str())
            };
            return Ok(self
                .list(Self::name_or_string)?
                .into_iter()
                .find(is_ours)
                .map_or(Statement::Set(Vec::new()), Statement::Use));
        }
        let assignment = |parser: &mut Self| {
            if parser.at("GLOBAL") || parser.at("@@GLOBAL") {
                bail!(Unsupported, "SET GLOBAL is not supported: change the server's settings, or use SET");
            }
            if parser.eat_any(&["SESSION", "LOCAL", "@@SESSION", "@@LOCAL"]).is_some() {
                parser.eat_token(&Token::Period);
            }
            let name = parser.name()?.trim_start_matches("@@").to_lowercase();
            if !parser.eat("TO") {
                parser.expect_token(&Token::Eq)?;
            }
            let value = match parser.eat_any(&["DEFAULT", "ON"]) {
                Some("DEFAULT") => None,
                Some(word) => Some(build::text(word)),
                None => Some(match parser.expr()? {
                    Expr::Identifier(word) if !word.value.starts_with('@') => build::text(word.value),
                    value => value,
                }),
            };
            Ok((name, value))
        };
        self.list(assignment).map(Statement::Set)
    }
}
