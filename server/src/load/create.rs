//! `--create` on a table that is missing: its definition, from every value of the files.

use indicatif::ProgressBar;
use quayside::{ColumnType, Result};
use quayside_sql::quote_name;
use quayside_tvf::Survey;
use quayside_types::bail;

use super::input::Input;
use super::{Request, say};

pub(super) async fn definition(request: &Request, inputs: &[Input]) -> Result<String> {
    if let Some(key) = request.mapping_option() {
        bail!(
            Invalid,
            "--create takes the columns from the files, so it cannot be used with the option {key}"
        );
    }
    let mut survey = Survey::default();
    for input in inputs {
        input.require_sure_header().map_err(input.source.blame())?;
        let hidden = ProgressBar::hidden();
        let read = tokio::try_join!(input.add_to(&mut survey), input.digest(&hidden));
        read.map_err(input.source.blame())?;
    }
    for (name, value) in survey.surprises() {
        say(format!("Note: {name} would have a narrower type but for the value {value}"))?;
    }
    let mut columns = Vec::new();
    for (name, of) in survey.columns() {
        // A spreadsheet saves columns that were once in use.
        if of == ColumnType::Null && inputs.iter().any(|input| input.is_unnamed(name)) {
            continue;
        }
        columns.push(format!(
            "  {} {}",
            quote_name(name),
            if of == ColumnType::Null { ColumnType::String } else { of }
        ));
    }
    if columns.is_empty() {
        bail!(Invalid, "the files are empty, so there are no columns to create");
    }
    // A key could not be widened to text.
    Ok(format!(
        "CREATE TABLE IF NOT EXISTS {}.{} (\n{}\n) PROPERTIES ('enable_duplicate_without_keys_by_default' = 'true')",
        quote_name(&request.database),
        quote_name(&request.table),
        columns.join(",\n")
    ))
}
