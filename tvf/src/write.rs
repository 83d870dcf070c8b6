//! Writes rows to files. Stretches of rows are encoded side by side as *parts*, which go into the files in order.
//!
//! Several processes may each write a *share* of an export. One of them then adopts all the drafts, and publishes them.

mod csv;
mod files;
mod options;
mod orc;
mod parquet;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use quayside_types::convert::{convert, map_leaves};
use quayside_types::{ColumnType, Result, Zone, bail, error, parse, pause_point, size};

pub use self::csv::Quoting;
use self::files::{Files, HandedDraft};
use self::options::Layout;
pub use self::options::WriteOptions;
use crate::{Blob, Target};

pub(crate) type Columns = Vec<(String, ColumnType)>;

/// What an export has written.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Exported {
    pub files: u64,
    pub rows: u64,
    pub bytes: u64,
    /// A pattern that matches its files.
    pub url: String,
}

trait FileFormat: Send + Sync + 'static {
    type Part: Send + 'static;
    /// What a file remembers of its parts.
    type File: Send;
    /// How much memory the rows of a part may take.
    const PART_BYTES: usize;

    /// Also gives its size.
    fn encode(&self, batches: Vec<RecordBatch>) -> Result<(Self::Part, usize)>;
    /// This and the next two give the file's next bytes.
    fn start(&self) -> Result<(Self::File, Vec<u8>)>;
    fn append(&self, file: &mut Self::File, part: Self::Part) -> Result<Vec<u8>>;
    fn finish(&self, file: Self::File) -> Result<Vec<u8>>;
}

/// Rows, each column of which has the Arrow type of its type.
pub struct Export {
    pub columns: Columns,
    pub batches: BoxStream<'static, Result<RecordBatch>>,
    /// What a TIMESTAMPTZ is printed in.
    pub zone: Zone,
    pub threads: usize,
}

impl Export {
    /// Writes the rows as drafts, with a report of them for [`Written::adopt`]. Without rows it writes no file.
    /// `id` is the whole export's, and `share` tells this one's files from the others'.
    pub async fn write_share(
        mut self,
        target: Arc<Target>,
        options: &WriteOptions,
        id: &str,
        share: usize,
    ) -> Result<Blob> {
        let mut written =
            Written { files: Files::of_share(target, options, format!("{id}_{share}")), rows: 0 };
        let mut batches = self.batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        if let Some(first) = batches.try_next().await? {
            self.batches = stream::iter([Ok(first)]).chain(batches).boxed();
            written = self.write(written, options).await?;
        }
        pause_point("share-written");
        // Nobody would adopt the drafts of an export that has been stopped.
        quayside_watch::check()?;
        let report = (written.rows, written.files.hand_over()?);
        serde_json::to_vec(&report).map(Blob).map_err(|cause| error!(Internal, "{cause}"))
    }

    /// Writes the rows of an export that has just begun. Even without rows, that makes one file.
    pub async fn write(self, Written { files, .. }: Written, options: &WriteOptions) -> Result<Written> {
        match &options.layout {
            Layout::Csv(layout) => {
                let format = csv::Csv::new(layout.clone(), self.columns.clone(), self.zone);
                self.write_as(format, files, options.max_file_bytes).await
            }
            Layout::Parquet(layout) => {
                let format = parquet::Parquet::new(Portable::new(&self.columns)?, layout)?;
                self.write_as(format, files, options.max_file_bytes).await
            }
            Layout::Orc(codec) => {
                let format = orc::Orc::new(Portable::new(&self.columns)?, *codec)?;
                self.write_as(format, files, options.max_file_bytes).await
            }
        }
    }

    async fn write_as<F: FileFormat>(self, format: F, mut files: Files, most_bytes: u64) -> Result<Written> {
        let format = Arc::new(format);
        let encode = |batches: Vec<RecordBatch>| {
            let (format, rows) =
                (Arc::clone(&format), batches.iter().map(RecordBatch::num_rows).sum::<usize>());
            let work = quayside_watch::inherit_blocking(move || Ok((format.encode(batches)?, rows)));
            let work = tokio::task::spawn_blocking(work);
            async { work.await.map_err(|cause| error!(Internal, "{cause}"))? }
        };
        // Text can be several times as large as its values.
        let stretches = stretches(self.batches, F::PART_BYTES.min(most_bytes as usize / 8));
        let mut parts = stretches.map_ok(encode).try_buffered(self.threads + 1);
        // The rest is room for a footer.
        let (room, mut rows_in_file, mut rows) = (most_bytes - most_bytes / 32, 0, 0);
        let (mut file, opening) = format.start()?;
        files.start(opening).await?;
        while let Some(((part, bytes), count)) = parts.try_next().await? {
            if rows_in_file > 0 && files.bytes_of_last() + bytes as u64 > room {
                let (next, opening) = format.start()?;
                files.close(format.finish(std::mem::replace(&mut file, next))?).await?;
                files.start(opening).await?;
                rows_in_file = 0;
            }
            files.append(format.append(&mut file, part)?).await?;
            (rows_in_file, rows) = (rows_in_file + count, rows + count as u64);
        }
        files.close(format.finish(file)?).await?;
        Ok(Written { files, rows })
    }
}

/// The files that an export has so far. They are drafts until it is published, and go if it is dropped.
pub struct Written {
    files: Files,
    rows: u64,
}

impl Written {
    /// An export without files yet. Fails if its success file exists.
    pub async fn begin(target: Arc<Target>, options: &WriteOptions) -> Result<Self> {
        Ok(Self { files: Files::new(target, options).await?, rows: 0 })
    }

    pub fn id(&self) -> &str {
        &self.files.id
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Takes over the drafts that [`Export::write_share`] has reported.
    pub async fn adopt(&mut self, report: &Blob) -> Result<()> {
        let (rows, drafts): (u64, Vec<HandedDraft>) =
            serde_json::from_slice(&report.0).map_err(|cause| error!(Internal, "{cause}"))?;
        self.rows += rows;
        for draft in drafts {
            self.files.adopt(draft).await?;
        }
        Ok(())
    }

    /// It runs to its end even if it is dropped.
    pub async fn publish(self) -> Result<Exported> {
        let summary = Exported { rows: self.rows, ..self.files.summary() };
        tokio::spawn(self.files.publish()).await.map_err(|cause| error!(Internal, "{cause}"))??;
        Ok(summary)
    }
}

/// Consecutive rows, of about `most_bytes` each.
fn stretches(
    batches: BoxStream<'static, Result<RecordBatch>>,
    most_bytes: usize,
) -> BoxStream<'static, Result<Vec<RecordBatch>>> {
    let slices =
        batches.map_ok(move |batch| stream::iter(size::slices(batch, most_bytes / 2).map(Ok))).try_flatten();
    let next = move |mut slices: BoxStream<'static, Result<RecordBatch>>| async move {
        let (mut stretch, mut bytes) = (Vec::new(), 0);
        while bytes < most_bytes
            && let Some(slice) = slices.try_next().await?
        {
            bytes += size::of_batch(&slice);
            stretch.push(slice);
        }
        Ok((!stretch.is_empty()).then_some((stretch, slices)))
    };
    stream::try_unfold(slices.fuse().boxed(), next).boxed()
}

/// Turns columns into the types that Parquet, ORC and Arrow's readers share. The rest become text, which loads back exactly.
pub struct Portable(pub Vec<(String, ColumnType)>);

impl Portable {
    fn new(columns: &Columns) -> Result<Self> {
        let mut names = std::collections::HashSet::new();
        match columns.iter().find(|(name, _)| !names.insert(name.to_lowercase())) {
            Some((name, _)) => bail!(Invalid, "two columns are called {name}: give one another name with AS"),
            None => Ok(Self(columns.clone())),
        }
    }

    pub fn schema(&self) -> Result<Arc<Schema>> {
        let fields = Vec::from_iter(self.0.iter().map(|(name, of)| Field::new(name, of.arrow(), true)));
        Ok(self.convert(&RecordBatch::new_empty(Arc::new(Schema::new(fields))))?.schema())
    }

    pub fn convert(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let leaf = |of: &ColumnType| match of {
            ColumnType::Variant => ColumnType::Json,
            ColumnType::Null | ColumnType::LargeInt | ColumnType::WideDecimal(..) | ColumnType::Time(_) => {
                ColumnType::String
            }
            address if address.is_address() => ColumnType::String,
            other => other.clone(),
        };
        let column = |((name, of), values): (&(String, ColumnType), &ArrayRef)| {
            let target = of.without_null_keys().map_leaves(&leaf);
            if target == *of {
                return Ok((name.clone(), Arc::clone(values), true));
            }
            let converted = convert(values, of, &target, parse::Options::cast(Zone::UTC))?;
            if !converted.faults.is_empty() {
                bail!(
                    Invalid,
                    "column {name} has a map with a NULL key, which Arrow, Parquet and ORC cannot hold"
                );
            }
            Ok((name.clone(), converted.array, true))
        };
        let columns = self.0.iter().zip(batch.columns()).map(column).collect::<Result<Vec<_>>>()?;
        map_leaves(&RecordBatch::try_from_iter_with_nullable(columns)?, &mut |_, values| {
            Ok(if *values.data_type() == DataType::BinaryView {
                cast(&values, &DataType::Binary)?
            } else {
                values
            })
        })
    }
}
