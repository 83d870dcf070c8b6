//! MySQL's `LOAD DATA LOCAL INFILE`, with Doris's clauses and the commonest of MySQL's own.

use quayside_types::{Properties, Result, bail};
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::ast::Statement;
use crate::quote_name;
use crate::script::render;

impl Parser<'_, '_> {
    pub(super) fn load_data(&mut self) -> Result<Statement> {
        if !self.eat("LOCAL INFILE") {
            bail!(
                Unsupported,
                "LOAD DATA is not supported without LOCAL: read the server's files with LOCAL()"
            );
        }
        let file = Some(self.string()?);
        self.expect("INTO TABLE")?;
        let (table, mut options) = (self.table_name()?, Properties::default());
        let partitions = Vec::from_iter(self.partition_names()?.iter().map(|name| quote_name(name)));
        (!partitions.is_empty()).then(|| options.insert("partitions", partitions.join(",")));
        if self.eat("CHARACTER SET") {
            options.insert("encoding", self.name_or_string()?.to_lowercase().replace("utf8mb4", "utf8"));
        }
        self.eat_any(&["COLUMNS", "FIELDS"]);
        let clauses = [
            ("TERMINATED BY", "column_separator"),
            ("OPTIONALLY ENCLOSED BY", "enclose"),
            ("ENCLOSED BY", "enclose"),
            ("ESCAPED BY", "escape"),
            ("LINES TERMINATED BY", "line_delimiter"),
        ];
        for (words, option) in clauses {
            if self.eat(words) {
                options.insert(option, self.string()?);
            }
        }
        if self.eat("IGNORE") {
            options.insert("skip_lines", self.number::<u64>()?.to_string());
            self.eat_any(&["LINES", "ROWS"]);
        }
        let mut columns = Vec::new();
        if self.peek() == &Token::LParen {
            columns = self.bracketed_list(Self::written_mapping)?;
        }
        if self.eat("SET") {
            let is_bracketed = self.peek() == &Token::LParen;
            columns.extend(if is_bracketed {
                self.bracketed_list(Self::written_mapping)
            } else {
                self.list(Self::written_mapping)
            }?);
        }
        (!columns.is_empty()).then(|| options.insert("columns", columns.join(", ")));
        for (key, value) in self.optional_properties()?.iter() {
            if options.insert(key, value).is_some() {
                bail!(Invalid, "the property '{key}' repeats a clause of the statement");
            }
        }
        Ok(Statement::Copy { table, file, options })
    }

    /// An entry for Stream Load's `columns` header. A name such as `@a` is a field like any other.
    fn written_mapping(&mut self) -> Result<String> {
        let start = self.inner.index();
        self.mapping()?;
        let as_field = |token: &Token| match token {
            Token::Word(word) if word.value.starts_with('@') && !word.value.starts_with("@@") => {
                Token::make_word(&word.value, Some('`'))
            }
            other => other.clone(),
        };
        Ok(render(Vec::from_iter(self.tokens_since(start).map(as_field)).iter()))
    }
}
