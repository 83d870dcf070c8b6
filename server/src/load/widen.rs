//! `--create` on a table that exists: widens the columns that would not keep the files' values.

use quayside::Result;
use quayside_sql::quote_name;
use quayside_tvf::Survey;

use super::input::Input;
use super::{Destination, Request, say};

/// Returns whether any column needs widening. A dry run only prints the statements.
pub(super) async fn widen(destination: &Destination, request: &Request, inputs: &[Input]) -> Result<bool> {
    if request.mapping_option().is_some() || !request.keeps_values()? {
        return Ok(false);
    }
    let columns = destination.column_types(request).await?;
    let mut survey = Survey::default();
    for input in inputs {
        input.add_misfits_to(&mut survey, &columns).await.map_err(input.source.blame())?;
    }
    let mut is_needed = false;
    for (name, stored) in &columns {
        let Some(wider) = survey.wider_type(name, stored) else { continue };
        is_needed = true;
        let statement = format!(
            "ALTER TABLE {}.{} MODIFY COLUMN {} {wider}",
            quote_name(&request.database),
            quote_name(&request.table),
            quote_name(name)
        );
        // If the column cannot change, its misfits are bad rows, which max_filter_ratio may allow.
        if !request.dry_run
            && let Err(refusal) = destination.sql(&statement).await
        {
            say(format!("Note: {name} stays {stored}: {refusal}"))?;
        } else {
            say(&statement)?;
        }
    }
    Ok(is_needed)
}
