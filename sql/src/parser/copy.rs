//! Postgres's `COPY ... FROM STDIN`, in its present spelling and its old one.

use quayside_types::{Properties, Result, bail, parse_flag};
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::ast::Statement;
use crate::quote_name;

impl Parser<'_, '_> {
    pub(super) fn copy(&mut self) -> Result<Statement> {
        let target = self.table_name().and_then(|table| {
            Ok((table, (self.peek() == &Token::LParen).then(|| self.names()).transpose()?))
        });
        let (Ok((table, columns)), true) = (target, self.eat("FROM STDIN")) else {
            bail!(
                Unsupported,
                "COPY is not supported except FROM STDIN: use psql's \\copy, or read files with S3() or LOCAL()"
            )
        };
        let mut options = Properties::from_iter([("format", "pg_text")]);
        if let Some(names) = columns {
            options
                .insert("columns", names.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(","));
        }
        self.eat("WITH");
        let is_bracketed = self.eat_token(&Token::LParen);
        while !matches!(self.peek(), Token::EOF | Token::RParen) {
            let name = self.name()?.to_lowercase();
            self.eat("AS");
            let has_value = !matches!(self.peek(), Token::EOF | Token::RParen | Token::Comma)
                && (is_bracketed || !matches!(name.as_str(), "csv" | "binary" | "header" | "freeze"));
            let value = match self.peek() {
                _ if !has_value => "true".to_owned(),
                Token::Word(_) => self.name()?,
                _ => self.literal()?,
            };
            add_option(&mut options, &name, value)?;
            self.eat_token(&Token::Comma);
        }
        if is_bracketed {
            self.expect_token(&Token::RParen)?;
        }
        if let Some(escape) = options.take("escape")
            && escape != options.get("enclose").unwrap_or("\"")
        {
            bail!(Unsupported, "COPY's ESCAPE is not supported unless it is the quote");
        }
        Ok(Statement::Copy { table, file: None, options })
    }
}

fn add_option(options: &mut Properties, name: &str, value: String) -> Result<()> {
    match (name, value.to_lowercase().as_str()) {
        ("csv", _) | ("format", "csv") => options.insert("format", "pg_csv"),
        ("format", "text") | ("freeze", _) | ("encoding", "utf8" | "utf-8") => None,
        ("header", flag) => options.insert("skip_lines", u8::from(parse_flag("HEADER", flag)?).to_string()),
        ("encoding", name) => options.insert("encoding", name.replace("win1", "windows-1")),
        ("delimiter", _) => options.insert("column_separator", value),
        ("null", _) => options.insert("null_format", value),
        ("quote", _) => options.insert("enclose", value),
        ("escape" | "label" | "max_filter_ratio" | "strict_mode", _) => options.insert(name, value),
        _ => bail!(Unsupported, "the COPY option {name} {value} is not supported"),
    };
    Ok(())
}
