//! Users, roles and grants.

use quayside_types::{Privileges, Properties, Result, Scope, bail};
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::ast::{Access, Grantee, Password, UserName};
use crate::script::string_of;

impl Parser<'_, '_> {
    /// `None` if another kind of statement comes next.
    pub(super) fn access(&mut self) -> Result<Option<Access>> {
        const OPENINGS: &[&str] = &[
            "CREATE USER",
            "CREATE ROLE",
            "DROP USER",
            "DROP ROLE",
            "ALTER USER",
            "SET PASSWORD",
            "SET PROPERTY",
            "GRANT",
            "REVOKE",
        ];
        let Some(opening) = self.eat_any(OPENINGS) else { return Ok(None) };
        Ok(Some(match opening {
            "CREATE USER" | "CREATE ROLE" => {
                let (if_not_exists, grantee) =
                    (self.eat("IF NOT EXISTS"), self.grantee(opening.ends_with("ROLE"))?);
                let is_user = matches!(grantee, Grantee::User(_));
                let password =
                    if is_user && self.eat("IDENTIFIED BY") { self.password()? } else { Password::default() };
                let roles = if is_user && self.eat("DEFAULT ROLE") {
                    self.list(Self::name_or_string)?
                } else {
                    Vec::new()
                };
                self.optional_comment()?;
                Access::Create { grantee, if_not_exists, password, roles }
            }
            "DROP USER" | "DROP ROLE" => {
                let if_exists = self.eat("IF EXISTS");
                Access::Drop { grantee: self.grantee(opening.ends_with("ROLE"))?, if_exists }
            }
            "ALTER USER" => {
                let user = Some(self.user_name()?);
                self.expect("IDENTIFIED BY")?;
                Access::SetPassword { user, password: self.password()? }
            }
            "SET PASSWORD" => {
                let user = self.eat("FOR").then(|| self.user_name()).transpose()?;
                self.expect_token(&Token::Eq)?;
                let password =
                    if self.eat("PASSWORD") { self.bracketed(Self::password)? } else { self.password()? };
                Access::SetPassword { user, password }
            }
            "SET PROPERTY" => {
                let user = self.eat("FOR").then(|| self.user_name()).transpose()?.map(|user| user.name);
                let pair = |parser: &mut Self| {
                    let key = parser.name_or_string()?;
                    parser.expect_token(&Token::Eq).and_then(|()| Ok((key, parser.literal()?)))
                };
                Access::SetProperty { user, properties: Properties::from_iter(self.list(pair)?) }
            }
            _ => self.grant(opening == "REVOKE")?,
        }))
    }

    /// The message must not quote what it found.
    fn password(&mut self) -> Result<Password> {
        match self.string() {
            Ok(text) if !(text.len() == 41 && text.starts_with('*')) => Ok(Password(text)),
            _ => bail!(Syntax, "Syntax error: give the password itself, in quotes, and not a hash of it"),
        }
    }

    /// `name` or `name@host`. Without quotes, the @ is part of a word.
    pub(super) fn user_name(&mut self) -> Result<UserName> {
        let is_quoted = string_of(self.peek()).is_some();
        let first = self.name_or_string()?;
        let (name, host) = match first.split_once('@').filter(|_| !is_quoted) {
            Some((name, host)) => (name.to_owned(), Some(host.to_owned())),
            None if self.eat_token(&Token::AtSign) => (first, Some(String::new())),
            None => (first, self.eat_keyword(|word| word.strip_prefix('@').map(str::to_owned))),
        };
        let host = match host {
            Some(host) if host.is_empty() => self.name_or_string()?,
            host => host.unwrap_or_else(|| "%".to_owned()),
        };
        Ok(UserName { name, host })
    }

    fn grantee(&mut self, is_role: bool) -> Result<Grantee> {
        if is_role { self.name_or_string().map(Grantee::Role) } else { self.user_name().map(Grantee::User) }
    }

    fn grant(&mut self, revoke: bool) -> Result<Access> {
        let preposition = if revoke { "FROM" } else { "TO" };
        let Some(first) = self.eat_keyword(Privileges::from_keyword).filter(|_| !self.at(preposition)) else {
            let roles = self.list(Self::name_or_string)?;
            if self.at("ON") {
                bail!(Invalid, "Unknown privilege '{}'", roles[0]);
            }
            self.expect(preposition)?;
            return Ok(Access::GrantRoles { revoke, roles, user: self.user_name()? });
        };
        let mut privileges = first;
        self.eat("PRIVILEGES");
        while self.eat_token(&Token::Comma) {
            let Some(next) = self.eat_keyword(Privileges::from_keyword) else {
                return self.expected("a privilege");
            };
            privileges = privileges | next;
        }
        self.expect("ON")?;
        let scope = self.scope()?;
        self.expect(preposition)?;
        let is_role = self.eat("ROLE");
        Ok(Access::Grant { revoke, privileges, scope, grantee: self.grantee(is_role)? })
    }

    /// `None` is `*`.
    fn name_or_star(&mut self) -> Result<Option<String>> {
        if self.eat_token(&Token::Mul) {
            Ok(None)
        } else {
            self.name_or_string().map(|name| (name != "*").then_some(name))
        }
    }

    fn scope(&mut self) -> Result<Scope> {
        if let Some(kind) = self.eat_any(&["RESOURCE", "COMPUTE GROUP", "CLUSTER"]) {
            let name = self.name_or_star()?.unwrap_or_else(|| "%".to_owned());
            return Ok(if kind == "RESOURCE" {
                Scope::Resource(name.to_lowercase())
            } else {
                Scope::ComputeGroup(name)
            });
        }
        if self.at("WORKLOAD GROUP") {
            bail!(Unsupported, "workload groups are not supported");
        }
        let mut parts = vec![self.name_or_star()?];
        while parts.len() < 3 && self.eat_token(&Token::Period) {
            parts.push(self.name_or_star()?);
        }
        if parts.len() == 3
            && let Some(catalog) = parts.remove(0).filter(|catalog| catalog != "internal")
        {
            bail!(Invalid, "Unknown catalog '{catalog}'");
        }
        Ok(match &parts[..] {
            [None, None] => Scope::Global,
            [Some(database), None] => Scope::Database(database.clone()),
            [Some(database), Some(table)] => Scope::table(database, table),
            [None] => Scope::Database(String::new()),
            [Some(table)] => Scope::table("", table),
            _ => bail!(Invalid, "grant on *.*.*, on database.* or on database.table"),
        })
    }
}
