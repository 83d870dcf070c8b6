//! A test of whether a column of text has one of a few values, without a call or a branch for each row.

use std::sync::Arc;

use datafusion::arrow::array::{Array, StringArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, InListExpr, Literal};

/// With more values, a hash table is quicker.
const MAX_VALUES: usize = 6;

#[derive(Clone)]
pub(super) struct TextChoice {
    values: Arc<[String]>,
    negated: bool,
}

fn text_of(literal: &Arc<dyn PhysicalExpr>) -> Option<String> {
    if let ScalarValue::Utf8(text) = literal.downcast_ref::<Literal>()?.value() { text.clone() } else { None }
}

/// The values, if the condition is that the first column has one of them, or with `true` that it has none.
fn values_of(condition: &Arc<dyn PhysicalExpr>) -> Option<(Vec<String>, bool)> {
    let is_first = |side: &Arc<dyn PhysicalExpr>| {
        side.downcast_ref::<Column>().is_some_and(|column| column.index() == 0)
    };
    if let Some(list) = condition.downcast_ref::<InListExpr>().filter(|list| is_first(list.expr())) {
        return Some((list.list().iter().map(text_of).collect::<Option<_>>()?, list.negated()));
    }
    let binary = condition.downcast_ref::<BinaryExpr>()?;
    match binary.op() {
        Operator::Eq | Operator::NotEq if is_first(binary.left()) => {
            Some((vec![text_of(binary.right())?], *binary.op() == Operator::NotEq))
        }
        Operator::Or => match (values_of(binary.left())?, values_of(binary.right())?) {
            ((left, false), (right, false)) => Some(([left, right].concat(), false)),
            _ => None,
        },
        _ => None,
    }
}

/// The first seven bytes of a value, and above them the low byte of its length.
#[inline(always)]
pub(crate) fn head(bytes: &[u8], start: usize, length: usize) -> u64 {
    // Reading past its end saves a branch on its length.
    let padded = || std::array::from_fn(|at| bytes.get(start + at).copied().unwrap_or(0));
    let eight = bytes[start..].first_chunk().copied().unwrap_or_else(padded);
    u64::from_le_bytes(eight) & ((1 << (8 * length.min(7))) - 1) | (length as u64) << 56
}

impl TextChoice {
    pub(super) fn of(condition: &Arc<dyn PhysicalExpr>) -> Option<Self> {
        let (values, negated) =
            values_of(condition).filter(|(values, _)| (1..=MAX_VALUES).contains(&values.len()))?;
        Some(Self { values: values.into(), negated })
    }

    pub(super) fn test(&self, texts: &StringArray) -> BooleanBuffer {
        let (bytes, ends) = (texts.value_data(), texts.value_offsets());
        // A length is capped, so that no long value has the head of a short one.
        let of_row = |ends: &[i32]| head(bytes, ends[0] as usize, ((ends[1] - ends[0]) as usize).min(255));
        // The usual test for empty text leaves the bytes unread.
        let heads = if *self.values == [""] {
            Vec::from_iter(ends.windows(2).map(|ends| (ends[1] - ends[0]) as u64))
        } else {
            Vec::from_iter(ends.windows(2).map(of_row))
        };
        let mut found = BooleanBuffer::new_unset(texts.len());
        for value in self.values.iter() {
            let wanted = head(value.as_bytes(), 0, value.len().min(255));
            let mut equal = super::value_range::bits(&heads, |head| head == wanted);
            if value.len() > 7 {
                let mut whole = datafusion::arrow::array::BooleanBufferBuilder::new(texts.len());
                whole.append_buffer(&equal);
                equal.set_indices().for_each(|row| whole.set_bit(row, texts.value(row) == value));
                equal = whole.finish();
            }
            found = &found | &equal;
        }
        let passing = if self.negated { !&found } else { found };
        texts.nulls().map_or_else(|| passing.clone(), |present| &passing & present.inner())
    }
}
