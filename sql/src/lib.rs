//! Doris's SQL, parsed into a typed syntax tree.
//!
//! [`split`] cuts a script into statements that are still tokens, so that parameters are bound as
//! tokens and never as text. [`Unparsed::parse`] then gives a [`Statement`]. Queries and expressions
//! stay in `sqlparser`'s own tree, which DataFusion plans.

pub mod ast;
pub mod build;
mod dialect;
mod number;
mod parser;
mod postgres_array;
mod precedence;
mod respell;
mod rows;
mod script;
mod secrets;
mod tokens;

pub use ast::Statement;
pub use dialect::SqlMode;
pub use number::{NUMERIC_PLACES, numeric_type, type_of_number, whole_number_digits, wide_type_of_number};
pub use parser::{UNSUPPORTED_STATEMENTS, database_of_search_path};
pub use postgres_array::postgres_elements;
pub use respell::{LATERAL_VIEW, TABLET};
pub use rows::{Cell, MoreRows};
pub use script::cursor::CursorCommand;
pub use script::written::{has_secret, split_at_vertical_marks, split_text};
pub use script::{HIDDEN, Literal, Parameter, Unparsed, is_secret, quote_name, quote_text, redact, split};

use quayside_types::{ColumnType, Result};
use sqlparser::ast::{Expr, Query};

use crate::ast::Mapping;
use crate::parser::Parser;

/// Parses a condition such as Stream Load's `where` header.
pub fn parse_expression(text: &str) -> Result<Expr> {
    Unparsed::new(text, SqlMode::default())?.parse_with(|parser| parser.expr())
}

/// Parses a list such as Stream Load's `columns` header: `a, b, c = a + b`.
pub fn parse_mappings(text: &str) -> Result<Vec<Mapping>> {
    Unparsed::new(text, SqlMode::default())?.parse_with(|parser| parser.list(Parser::mapping))
}

pub fn parse_names(text: &str) -> Result<Vec<String>> {
    Unparsed::new(text, SqlMode::default())?.parse_with(|parser| parser.list(Parser::name))
}

pub fn parse_type(text: &str) -> Result<ColumnType> {
    Unparsed::new(text, SqlMode::default())?.parse_with(|parser| parser.column_type())
}

/// Parses the text of a job, as [`ast::Load::text`] gave it.
pub fn parse_stored_load(text: &str) -> Result<ast::Load> {
    Unparsed::new(text, SqlMode::STORED)?.parse_with(|parser| parser.load())
}

/// Parses one part of a job, as [`ast::DataDescription::text`] gave it.
pub fn parse_stored_description(text: &str) -> Result<ast::DataDescription> {
    Unparsed::new(text, SqlMode::STORED)?.parse_with(|parser| parser.data_description())
}

/// Parses the INSERT of a job, as [`ast::StoredSql`] gave it.
pub fn parse_stored_insert(text: &str) -> Result<ast::Insert> {
    match Unparsed::new(text, SqlMode::STORED)?.parse()? {
        Statement::Insert(insert) => Ok(*insert),
        _ => quayside_types::bail!(Internal, "a job's statement is not an INSERT"),
    }
}

/// Parses the text of a view, as [`ast::CreateView::text`] gave it.
pub fn parse_stored_query(text: &str) -> Result<Box<Query>> {
    Unparsed::new(text, SqlMode::STORED)?.parse_with(|parser| parser.query())
}

/// Parses the text of a generated column, as [`ast::ColumnDef::generated`] gave it.
pub fn parse_stored_expression(text: &str) -> Result<Expr> {
    Unparsed::new(text, SqlMode::STORED)?.parse_with(|parser| parser.expr())
}

/// Parses the mapping clauses of a Routine Load job.
pub fn parse_stored_clauses(text: &str) -> Result<ast::DataDescription> {
    Unparsed::new(text, SqlMode::STORED)?.parse_with(|parser| parser.routine_clauses())
}
