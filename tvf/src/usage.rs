//! Which names in a piece of input fed no field, and which fields got nothing from it.
//!
//! Together these are what a renamed field looks like. Only a whole load can tell, so each piece reports.

use serde::{Deserialize, Serialize};

use crate::Reader;
use crate::matching::shown;

/// Asks a reader for the [`FieldUsage`] of each piece.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UsageRequest {
    pub table: String,
    /// The fields to report when Parquet, ORC or Arrow lacks them.
    pub expected_in_typed: Vec<usize>,
    /// The same for CSV and JSON.
    pub expected_in_text: Vec<usize>,
    /// Otherwise the unused names are cut to a size fit for a message.
    pub keeps_names_whole: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FieldUsage {
    pub table: String,
    /// The names in the input that fed no field.
    pub unused: Vec<String>,
    /// The expected fields that no row had, even as NULL.
    pub absent: Vec<String>,
}

impl Reader {
    /// `is_present` says whether any row of the piece has a field.
    pub(crate) fn usage(
        &self,
        is_typed: bool,
        unused: &[String],
        is_present: impl Fn(usize) -> bool,
    ) -> Option<FieldUsage> {
        let request = self.usage_request.as_ref()?;
        let expected = if is_typed { &request.expected_in_typed } else { &request.expected_in_text };
        let absent = expected.iter().filter(|&&field| !is_present(field));
        Some(FieldUsage {
            table: request.table.clone(),
            unused: unused
                .iter()
                .map(|name| if request.keeps_names_whole { name.clone() } else { shown(name) })
                .collect(),
            absent: absent.map(|&field| self.fields[field].name.clone()).collect(),
        })
    }
}
