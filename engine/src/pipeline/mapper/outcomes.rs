//! What has become of each row of a batch, and the evaluation that rejects only the rows on which it fails.

use datafusion::arrow::array::{ArrayRef, AsArray, new_empty_array, new_null_array};
use datafusion::arrow::compute::concat;
use quayside_functions::Lift;
use quayside_types::convert::canonical;
use quayside_types::{ErrorKind, Result};

use super::{Compiled, Mapper};
use crate::output::with_schema;
use crate::pipeline::rejects::Reject;

/// What has become of each row so far. The first thing to happen to a row stands.
pub(super) struct RowOutcomes {
    pub(super) kept: Vec<bool>,
    pub(super) unselected: usize,
    pub(super) rejects: Vec<(usize, Reject)>,
}

impl RowOutcomes {
    pub(super) fn reject(&mut self, row: usize, reject: impl FnOnce() -> Reject) {
        if std::mem::take(&mut self.kept[row]) {
            self.rejects.push((row, reject()));
        }
    }

    pub(super) fn select(&mut self, truths: &ArrayRef) {
        for (kept, truth) in self.kept.iter_mut().zip(truths.as_boolean()) {
            self.unselected += usize::from(truth != Some(true) && std::mem::take(kept));
        }
    }

    pub(super) fn keeps_all(&self) -> bool {
        self.unselected == 0 && self.rejects.is_empty()
    }
}

impl Mapper {
    /// Evaluates an expression. Rows that it fails on are found by halving, rejected, and given NULL.
    pub(super) fn evaluate(
        &self,
        compiled: &Compiled,
        slots: &[ArrayRef],
        outcomes: &mut RowOutcomes,
    ) -> Result<ArrayRef> {
        let batch = with_schema(&compiled.schema, slots.to_vec(), outcomes.kept.len())?;
        let (mut parts, mut spans) =
            (vec![new_empty_array(&compiled.of.arrow())], vec![(0, batch.num_rows())]);
        while let Some((start, rows)) = spans.pop() {
            if !outcomes.kept[start..start + rows].contains(&true) {
                parts.push(new_null_array(&compiled.of.arrow(), rows));
                continue;
            }
            match compiled
                .expr
                .evaluate(&batch.slice(start, rows))
                .and_then(|values| values.into_array(rows))
                .lift()
            {
                Ok(values) => parts.push(canonical(&values, &compiled.of, self.conversion)?),
                Err(error) if !matches!(error.kind(), ErrorKind::Invalid | ErrorKind::DataQuality) => {
                    return Err(error);
                }
                Err(error) if rows == 1 => {
                    let switch = if error.kind() == ErrorKind::DataQuality && self.strict {
                        " while strict_mode is true"
                    } else {
                        ""
                    };
                    let reason = || format!("{} cannot be computed{switch}: {error}", compiled.name);
                    outcomes.reject(start, || Reject {
                        column: compiled.column.clone(),
                        ..Reject::because(reason())
                    });
                    spans.push((start, 1));
                }
                Err(_) => spans.extend([(start + rows / 2, rows - rows / 2), (start, rows / 2)]),
            }
        }
        Ok(if parts.len() == 2 {
            parts.remove(1)
        } else {
            concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?
        })
    }
}
