//! A mapper as it travels to a backend. Its target goes separately, with the plan's heading.

use std::sync::Arc;

use quayside_tvf::{Blob, ReadOptions};
use quayside_types::{ColumnType, Result, parse};
use serde::{Deserialize, Serialize};

use super::{Compiled, Mapper, Source};
use crate::pipeline::options::ReplayOptions;
use crate::pipeline::target::Target;
use crate::wire::expression::PackedExpr;

type Step = (String, Option<String>, PackedExpr, ColumnType);

#[derive(Serialize, Deserialize)]
enum PackedSource {
    Slot(usize),
    Default(Blob),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PackedMapper {
    read: Option<ReadOptions>,
    replay_options: Arc<ReplayOptions>,
    slot_types: Vec<ColumnType>,
    sources: Vec<PackedSource>,
    strict: bool,
    conversion: parse::Options,
    preceding_filter: Option<Step>,
    derived: Vec<Step>,
    generated: Vec<Step>,
    delete_on: Option<Step>,
    condition: Option<Step>,
    flexible: bool,
    negative: bool,
}

impl PackedMapper {
    pub(crate) fn new(mapper: &Mapper) -> Result<Self> {
        let step = |step: &Compiled| {
            Ok((
                step.name.clone(),
                step.column.clone(),
                PackedExpr::new(&step.expr, &step.schema)?,
                step.of.clone(),
            ))
        };
        let source = |source: &Source| match source {
            Source::Slot(slot) => Ok(PackedSource::Slot(*slot)),
            Source::Default(value) => Blob::of_batch(&quayside_storage::batch(vec![Arc::clone(value)], 1)?)
                .map(PackedSource::Default),
        };
        let optional = |compiled: &Option<Compiled>| -> Result<_> { compiled.as_ref().map(step).transpose() };
        Ok(Self {
            read: mapper.read.clone(),
            replay_options: Arc::clone(&mapper.replay_options),
            slot_types: mapper.slot_types.clone(),
            sources: mapper.sources.iter().map(source).collect::<Result<_>>()?,
            strict: mapper.strict,
            conversion: mapper.conversion,
            preceding_filter: optional(&mapper.preceding_filter)?,
            derived: mapper.derived.iter().map(step).collect::<Result<_>>()?,
            generated: mapper.generated.iter().map(step).collect::<Result<_>>()?,
            delete_on: optional(&mapper.delete_on)?,
            condition: optional(&mapper.condition)?,
            flexible: mapper.flexible,
            negative: mapper.negative,
        })
    }

    pub(crate) fn unpack(self, target: &Arc<Target>) -> Result<Mapper> {
        let step = |(name, column, packed, of): Step| {
            packed.unpack().map(|(expr, schema)| Compiled { name, column, expr, schema, of })
        };
        let source = |source| match source {
            PackedSource::Slot(slot) => Ok(Source::Slot(slot)),
            PackedSource::Default(value) => {
                value.to_batch().map(|mut batch| Source::Default(batch.remove_column(0)))
            }
        };
        Ok(Mapper {
            target: Arc::clone(target),
            read: self.read,
            replay_options: self.replay_options,
            slot_types: self.slot_types,
            sources: self.sources.into_iter().map(source).collect::<Result<_>>()?,
            strict: self.strict,
            conversion: self.conversion,
            preceding_filter: self.preceding_filter.map(step).transpose()?,
            derived: self.derived.into_iter().map(step).collect::<Result<_>>()?,
            generated: self.generated.into_iter().map(step).collect::<Result<_>>()?,
            delete_on: self.delete_on.map(step).transpose()?,
            condition: self.condition.map(step).transpose()?,
            flexible: self.flexible,
            negative: self.negative,
        })
    }
}
