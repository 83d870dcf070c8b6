//! QUANTILE_STATE values, which are t-digests: weighted points that stand for runs of values, shorter toward the ends.
//!
//! One is stored as a version byte and then little-endian doubles: the compression, the least and greatest values, and
//! each point's mean and weight.

use std::f64::consts::PI;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StructArray};
use arrow::datatypes::{DataType, Field, Fields};

use crate::{Result, error};

const VERSION: u8 = 1;
/// Up to this many values, every one is kept.
const MOST_EXACT: usize = 2048;

/// The bytes are inside a struct, so that no operator can take them for another kind of sketch.
pub(crate) static FIELDS: LazyLock<Fields> =
    LazyLock::new(|| vec![Field::new("__quantiles", DataType::Binary, true)].into());

pub fn array(states: BinaryArray) -> ArrayRef {
    let nulls = states.nulls().cloned();
    Arc::new(StructArray::new(FIELDS.clone(), vec![Arc::new(states)], nulls))
}

/// The inverse of [`array`], except for which rows are NULL.
pub fn bytes(states: &ArrayRef) -> &BinaryArray {
    states.as_struct().column(0).as_binary()
}

#[derive(Debug)]
pub struct Quantiles {
    /// About how many points it is cut down to.
    compression: f64,
    least: f64,
    most: f64,
    /// Means and weights, in no order.
    points: Vec<(f64, f64)>,
}

impl Default for Quantiles {
    fn default() -> Self {
        Self {
            compression: MOST_EXACT as f64,
            least: f64::INFINITY,
            most: f64::NEG_INFINITY,
            points: Vec::new(),
        }
    }
}

impl Quantiles {
    /// As in Doris, one outside its range has no effect.
    pub fn set_compression(&mut self, compression: f64) {
        if (MOST_EXACT as f64..=10_000.0).contains(&compression) {
            self.compression = compression;
        }
    }

    pub fn add(&mut self, value: f64, weight: f64) {
        if value.is_nan() || weight.is_nan() || weight <= 0.0 {
            return;
        }
        (self.least, self.most) = (self.least.min(value), self.most.max(value));
        self.points.push((value, weight));
        if self.points.len() > 8 * self.compression as usize {
            self.compress();
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.compression = self.compression.max(other.compression);
        (self.least, self.most) = (self.least.min(other.least), self.most.max(other.most));
        other.points.into_iter().for_each(|(mean, weight)| self.add(mean, weight));
    }

    fn sort(&mut self) {
        self.points.sort_by(|a, b| a.0.total_cmp(&b.0));
    }

    fn weight(&self) -> f64 {
        self.points.iter().map(|(_, weight)| weight).sum()
    }

    /// Joins neighbours for as long as they span one step of a scale that is finest at the ends.
    fn compress(&mut self) {
        self.sort();
        let (total, step) = (self.weight(), PI / self.compression);
        let end_of_run = |before: f64| {
            let angle = (2.0 * before / total - 1.0).clamp(-1.0, 1.0).asin() + step;
            total * (angle.min(PI / 2.0).sin() + 1.0) / 2.0
        };
        let (mut passed, mut end) = (self.points[0].1, end_of_run(0.0));
        self.points.dedup_by(|(value, more), (mean, weight)| {
            let joins = passed + *more <= end && value.is_finite() && mean.is_finite();
            if joins {
                *weight += *more;
                *mean += (*value - *mean) * *more / *weight;
            } else {
                end = end_of_run(passed);
            }
            passed += *more;
            joins
        });
    }

    /// The value with this share of the weight below it, where each point stands at the middle of its own weight.
    pub fn estimate(&mut self, share: f64) -> Option<f64> {
        self.sort();
        self.points.first()?;
        // In single precision and by Doris's formula, so that the last digits are Doris's too.
        let sought = share as f32 * self.weight() as f32;
        let blend = |(from, low): (f32, f32), (to, high): (f32, f32)| {
            let (before, after) = (sought - from, to - sought);
            f64::from(((low * after + high * before) / (after + before)).min(high).max(low))
        };
        let (mut passed, mut lower) = (0.0, (0.0, self.least as f32));
        for &(mean, weight) in &self.points {
            let middle = ((passed + weight / 2.0) as f32, mean as f32);
            if sought <= middle.0 {
                return Some(blend(lower, middle));
            }
            (passed, lower) = (passed + weight, middle);
        }
        Some(blend(lower, (passed as f32, self.most as f32)))
    }

    /// Exact while it has every value, and otherwise an [estimate](Self::estimate).
    pub fn percentile(&mut self, share: f64) -> Option<f64> {
        if self.points.len() > MOST_EXACT || self.weight() != self.points.len() as f64 {
            return self.estimate(share);
        }
        percentile(&mut Vec::from_iter(self.points.iter().map(|(value, _)| *value)), share)
    }

    pub fn size(&self) -> usize {
        self.points.capacity() * size_of::<(f64, f64)>()
    }

    pub fn encode(&self) -> Vec<u8> {
        let points = self.points.iter().flat_map(|&point| <[f64; 2]>::from(point));
        let numbers = [self.compression, self.least, self.most].into_iter().chain(points);
        [VERSION].into_iter().chain(numbers.flat_map(f64::to_le_bytes)).collect()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let words = bytes.strip_prefix(&[VERSION]).unwrap_or_default().as_chunks().0;
        let numbers = Vec::from_iter(words.iter().copied().map(f64::from_le_bytes));
        let (&[compression, least, most], points) = numbers
            .split_first_chunk()
            .ok_or_else(|| error!(Invalid, "the value is not a quantile state"))?;
        Ok(Self {
            compression,
            least,
            most,
            points: points.as_chunks::<2>().0.iter().map(|&point| point.into()).collect(),
        })
    }
}

fn between(low: f64, high: f64, share: f64) -> f64 {
    if share == 0.0 || low == high { low } else { low + (high - low) * share }
}

/// The value that is `share` of the way from the least to the greatest by rank, between two of them if need be.
pub fn percentile(values: &mut [f64], share: f64) -> Option<f64> {
    let rank = values.len().checked_sub(1)? as f64 * share;
    let (_, low, higher) = values.select_nth_unstable_by(rank as usize, f64::total_cmp);
    Some(between(*low, higher.iter().copied().min_by(f64::total_cmp).unwrap_or(*low), rank.fract()))
}
