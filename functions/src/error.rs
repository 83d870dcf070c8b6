//! Errors pass between Quayside and DataFusion without losing their kind.

use std::sync::LazyLock;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use quayside_types::{ColumnType, Error, error};
use regex::{Captures, Regex};

/// What the dialect puts before the name of an outer query's table. An error leaves it out.
pub const OUTER_PREFIX: &str = "__outer";

/// DataFusion quotes a bad value in full.
const MAX_MESSAGE_BYTES: usize = 2000;

/// Converts a result to the other side's error type.
pub trait Lift<T, E> {
    fn lift(self) -> Result<T, E>;
}

impl<T> Lift<T, DataFusionError> for Result<T, Error> {
    fn lift(self) -> Result<T, DataFusionError> {
        self.map_err(|error| DataFusionError::External(Box::new(error)))
    }
}

impl<T> Lift<T, Error> for Result<T, DataFusionError> {
    fn lift(self) -> Result<T, Error> {
        self.map_err(|error| from_datafusion(&error))
    }
}

impl<T> Lift<T, Error> for Result<T, tokio::task::JoinError> {
    fn lift(self) -> Result<T, Error> {
        self.map_err(|cause| error!(Internal, "{cause}"))
    }
}

fn from_datafusion(error: &DataFusionError) -> Error {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone();
    }
    match error.find_root() {
        DataFusionError::SchemaError(cause, _)
            if let SchemaError::FieldNotFound { field, .. } = cause.as_ref() =>
        {
            error!(
                UnknownColumn,
                "Unknown column '{}'",
                field.flat_name().trim_start_matches(&format!("{OUTER_PREFIX}."))
            )
        }
        DataFusionError::NotImplemented(what) => error!(Unsupported, "Not supported: {}", unsupported(what)),
        DataFusionError::Plan(what) if what.starts_with("Plan: [") => {
            error!(Internal, "the query's plan is not valid")
        }
        DataFusionError::Plan(what)
            if let Some((_, rest)) = what.split_once("While expanding wildcard, ") =>
        {
            error!(Invalid, "{}", rest.split_once(", currently only").map_or(rest, |(rule, _)| rule))
        }
        DataFusionError::ResourcesExhausted(what) => {
            error!(Limit, "the query needs more memory than mem_limit allows: {what}")
        }
        root @ (DataFusionError::Internal(_) | DataFusionError::ExecutionJoin(_)) => {
            error!(Internal, "{}", root.message())
        }
        root @ (DataFusionError::IoError(_) | DataFusionError::ObjectStore(_)) => {
            error!(Io, "{}", root.message())
        }
        root => error!(Invalid, "{}", in_plain_words(&root.message())),
    }
}

/// DataFusion's message with Doris's names for types, and without the plan's text of an expression, which has calls
/// that the user never wrote.
fn in_plain_words(message: &str) -> String {
    static TYPE: LazyLock<Regex> = LazyLock::new(|| {
        let names = r"\b((Large)?List\([^()]*\)|U?Int\d+|Float\d+|Date32|(Large)?Utf8(View)?|(Large)?Binary|Decimal\d+\(\d+, \d+\)|Timestamp\([^()]*\))";
        Regex::new(&format!(r"'[^']*'|{names}")).unwrap_or_else(|cause| unreachable!("{cause}"))
    });
    let rename = |found: &Captures| {
        found[0]
            .parse::<DataType>()
            .map_or_else(|_| found[0].to_owned(), |of| ColumnType::of_arrow(&of).to_string())
    };
    let cut =
        message.split_once(": ").filter(|(_, rest)| rest.contains("(__")).map_or(message, |(start, _)| start);
    let end = cut.floor_char_boundary(MAX_MESSAGE_BYTES);
    TYPE.replace_all(&cut[..end], rename).into_owned() + if end < cut.len() { "..." } else { "" }
}

/// Names what DataFusion lacks, without the dump of its syntax tree or plan that it adds.
fn unsupported(message: &str) -> String {
    let is_word = |character: char| character.is_ascii_alphanumeric();
    if let Some(node) = message.strip_prefix("Physical plan does not support logical expression ") {
        return match node.split(|character| !is_word(character)).next() {
            Some("WindowFunction") => {
                "a window function outside the select list, QUALIFY and ORDER BY".to_owned()
            }
            Some("AggregateFunction") => {
                "an aggregate outside the select list, HAVING and ORDER BY".to_owned()
            }
            kind => format!("{} in this clause", kind.unwrap_or_default()),
        };
    }
    if let Some((_, call)) = message.split_once("`retract_batch` is not implemented: ") {
        let name = call.split('(').next().unwrap_or_default().replace("string_agg", "group_concat");
        return format!("{name} over a frame that does not start at UNBOUNDED PRECEDING");
    }
    let message = message.strip_prefix("Unsupported ast node in sqltorel: ").unwrap_or(message);
    // A dump begins with a type's name, and then its fields.
    let is_dump = |at: &usize| {
        let name =
            message[..*at].trim_end().rsplit(|character| !is_word(character)).next().unwrap_or_default();
        name.starts_with(|first: char| first.is_ascii_uppercase())
            && name.contains(|other: char| other.is_ascii_lowercase())
    };
    let end = message.match_indices(['{', '(']).map(|(at, _)| at).find(is_dump).unwrap_or(message.len());
    let named = message[..end].trim_end();
    quayside_types::excerpt(named.strip_suffix(": Some").unwrap_or(named).as_bytes(), 300)
}
