//! Finds each row's partition and bucket.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use parking_lot::Mutex;
use quayside_catalog::{Bounds, Partition, TableDef};
use quayside_types::{PartitionId, Result, bail};
use serde::{Deserialize, Serialize};

use crate::bucket;
use crate::cache::Cache;
use crate::partition_key::{PartitionKeys, auto_partition};

pub const MAX_BUCKETS: u32 = 1024;
pub const MAX_PARTITIONS: usize = 20_000;
const MAX_NEW_PARTITIONS: usize = 2000;
/// Under RANDOM distribution, this many consecutive rows share a bucket.
const RANDOM_STRIDE: usize = 4096;

/// A tablet, as one load numbers them: the index of its [`Destination`], and its bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot(pub u32);

impl Slot {
    pub fn new(destination: usize, bucket: usize) -> Self {
        Self(destination as u32 * MAX_BUCKETS + bucket as u32)
    }

    pub fn destination(self) -> usize {
        (self.0 / MAX_BUCKETS) as usize
    }

    pub fn bucket(self) -> usize {
        (self.0 % MAX_BUCKETS) as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Destination {
    Existing(PartitionId),
    /// An automatic partition. Only the load's commit creates it, so a failed load leaves none behind.
    New {
        name: String,
        bounds: Bounds,
    },
}

struct Span {
    lower: Vec<u8>,
    upper: Vec<u8>,
    destination: u32,
    buckets: u32,
}

pub struct Router {
    def: Arc<TableDef>,
    existing: Vec<PartitionId>,
    /// Sorted and disjoint.
    spans: Arc<[Span]>,
    /// The default partition of a list, which takes the rows that no span does.
    rest: Option<Span>,
    /// The spans of the partitions that the load may not write. Their rows are not the default partition's.
    others: Arc<[Span]>,
    /// `None` if the load may not create partitions.
    created: Option<Mutex<Created>>,
    random: AtomicU32,
    single_tablet: bool,
}

#[derive(Default)]
struct Created {
    partitions: Vec<(String, Bounds)>,
    spans: Vec<Span>,
}

pub fn check_partition_count(count: usize) -> Result<()> {
    if count > MAX_PARTITIONS {
        bail!(Limit, "a table may have at most {MAX_PARTITIONS} partitions");
    }
    Ok(())
}

fn find<'a>(spans: &'a [Span], key: &[u8]) -> Option<&'a Span> {
    spans[..spans.partition_point(|span| span.lower.as_slice() <= key)]
        .last()
        .filter(|span| key < span.upper.as_slice())
}

/// The spans of some partitions, with all that they were worked out from.
struct KnownSpans {
    keys: PartitionKeys,
    partitions: Vec<(Bounds, u32)>,
    spans: Arc<[Span]>,
}

/// Parsing the bounds of thousands of partitions would be most of a small load's time, so the outcome is kept.
fn spans_of(def: &TableDef, partitions: &[Arc<Partition>]) -> Result<Arc<[Span]>> {
    /// By the first partition and the count, which only narrow the search.
    static KNOWN: LazyLock<Cache<(PartitionId, usize), KnownSpans>> = LazyLock::new(|| Cache::new(32 << 20));
    let keys = PartitionKeys::new(def);
    let parse = || {
        let mut spans = Vec::new();
        for (destination, partition) in (0..).zip(partitions) {
            let span = |(lower, upper)| Span { lower, upper, destination, buckets: partition.buckets };
            spans.extend(keys.spans(&partition.bounds)?.into_iter().map(span));
        }
        spans.sort_by(|a, b| a.lower.cmp(&b.lower));
        Ok(Arc::<[Span]>::from(spans))
    };
    let [first, _, ..] = partitions else { return parse() };
    let key = (first.id, partitions.len());
    let known = KNOWN.get(&key, || {
        let (spans, partitions) =
            (parse()?, partitions.iter().map(|each| (each.bounds.clone(), each.buckets)).collect());
        let bytes = spans.iter().map(|span| 2 * (span.lower.len() + span.upper.len()) + 300).sum();
        Ok((KnownSpans { keys: keys.clone(), partitions, spans }, bytes))
    })?;
    let is_same = |(now, (bounds, buckets)): (&Arc<Partition>, &(Bounds, u32))| {
        now.bounds == *bounds && now.buckets == *buckets
    };
    if known.keys == keys && partitions.iter().zip(&known.partitions).all(is_same) {
        return Ok(Arc::clone(&known.spans));
    }
    KNOWN.remove(&key);
    parse()
}

impl Router {
    /// `others` are the table's partitions that are not among `partitions`.
    pub fn new(
        def: Arc<TableDef>,
        partitions: &[Arc<Partition>],
        others: &[Arc<Partition>],
        may_create: bool,
        single_tablet: bool,
    ) -> Result<Self> {
        let spans = spans_of(&def, partitions)?;
        let is_auto = def.partitioning.as_ref().is_some_and(|partitioning| partitioning.auto);
        let rest = (0..).zip(partitions).find(|(_, partition)| partition.bounds.is_default());
        Ok(Self {
            others: spans_of(&def, if rest.is_some() { others } else { &[] })?,
            rest: rest.map(|(destination, partition)| Span {
                lower: Vec::new(),
                upper: Vec::new(),
                destination,
                buckets: partition.buckets,
            }),
            existing: partitions.iter().map(|partition| partition.id).collect(),
            spans,
            created: (may_create && is_auto).then(Mutex::default),
            random: AtomicU32::new(rand::random()),
            single_tablet,
            def,
        })
    }

    pub fn destinations(&self) -> Vec<Destination> {
        let created =
            self.created.as_ref().map(|created| created.lock().partitions.clone()).unwrap_or_default();
        let created = created.into_iter().map(|(name, bounds)| Destination::New { name, bounds });
        self.existing.iter().copied().map(Destination::Existing).chain(created).collect()
    }

    /// Each row's tablet, or `None` if no partition takes it. `columns` are all the table's.
    pub fn route(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<Option<Slot>>> {
        let pick =
            |positions: Vec<usize>| positions.iter().map(|&index| columns[index].clone()).collect::<Vec<_>>();
        let hashes = if self.def.hash_columns.is_empty() {
            let step = u32::from(!self.single_tablet);
            let strides =
                (0..rows.div_ceil(RANDOM_STRIDE)).map(|_| self.random.fetch_add(step, Ordering::Relaxed));
            strides.flat_map(|hash| std::iter::repeat_n(hash, RANDOM_STRIDE)).take(rows).collect()
        } else {
            bucket::hashes(&pick(self.def.positions(&self.def.hash_columns)), rows)?
        };
        let slot = |span: &Span, hash: u32| Slot(span.destination * MAX_BUCKETS + hash % span.buckets);
        if self.def.partitioning.is_none() {
            return Ok(hashes
                .into_iter()
                .map(|hash| self.spans.first().map(|span| slot(span, hash)))
                .collect());
        }
        let columns = pick(self.def.partition_columns());
        let keys = PartitionKeys::rows(&columns)?;
        let mut created = None;
        let mut slots = Vec::with_capacity(rows);
        for (row, hash) in hashes.into_iter().enumerate() {
            let key = keys.row(row).data();
            slots.push(match (find(&self.spans, key), &self.created) {
                (None, _) if let Some(rest) = &self.rest => {
                    find(&self.others, key).is_none().then(|| slot(rest, hash))
                }
                (None, Some(shared)) => {
                    let created = created.get_or_insert_with(|| shared.lock());
                    if find(&created.spans, key).is_none() {
                        self.create(created, &columns, row)?;
                    }
                    find(&created.spans, key).map(|span| slot(span, hash))
                }
                (span, _) => span.map(|span| slot(span, hash)),
            });
        }
        Ok(slots)
    }

    fn create(&self, created: &mut Created, columns: &[ArrayRef], row: usize) -> Result<()> {
        auto_partition(&self.def, columns, row)?
            .map_or(Ok(()), |(name, bounds)| self.add(created, name, bounds))
    }

    /// For each destination of a router that was made as this one was, its number here.
    pub fn adopt(&self, theirs: Vec<Destination>) -> Result<Vec<u32>> {
        let number = |(position, destination)| {
            let (Destination::New { name, bounds }, Some(created)) = (destination, &self.created) else {
                return Ok(position);
            };
            let created = &mut *created.lock();
            let at = created
                .partitions
                .iter()
                .position(|(_, known)| *known == bounds)
                .unwrap_or(created.partitions.len());
            if at == created.partitions.len() {
                self.add(created, name, bounds)?;
            }
            Ok((self.existing.len() + at) as u32)
        };
        (0..).zip(theirs).map(number).collect()
    }

    fn add(&self, created: &mut Created, name: String, bounds: Bounds) -> Result<()> {
        if created.partitions.len() == MAX_NEW_PARTITIONS {
            bail!(Limit, "one load may create at most {MAX_NEW_PARTITIONS} partitions");
        }
        check_partition_count(self.existing.len() + created.partitions.len() + 1)?;
        let destination = (self.existing.len() + created.partitions.len()) as u32;
        for (lower, upper) in PartitionKeys::new(&self.def).spans(&bounds)? {
            let at = created.spans.partition_point(|span| span.lower < lower);
            created.spans.insert(at, Span { lower, upper, destination, buckets: self.def.buckets });
        }
        created.partitions.push((name, bounds));
        Ok(())
    }
}
