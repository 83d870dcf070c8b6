mod checks;
mod lengths;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use orc_prost::Message;
use orc_rust::projection::ProjectionMask;
use orc_rust::proto::PostScript;
use orc_rust::reader::AsyncChunkReader;
use orc_rust::{ArrowReaderBuilder, TimestampPrecision};
use parking_lot::Mutex;
use quayside_types::{Error, Result, error};

use self::checks::Inspector;
use super::{BATCH_ROWS, Projection};
use crate::reader::Pieces;
use crate::{File, Reader, Split};

/// The library asks for each stream of each column on its own, so reads fetch this much at least.
const READ_AHEAD: u64 = 4 << 20;
/// What the library reads first, and where most footers are.
const TAIL_BYTES: u64 = 16 << 10;

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(Invalid, "the data is not a whole ORC file: {cause}")
}

/// The library turns errors into text, which would lose whether the source or the file is at fault.
#[derive(Clone, Default)]
struct OwnError(Arc<Mutex<Option<Error>>>);

impl OwnError {
    fn or(&self, cause: impl std::fmt::Display) -> Error {
        self.0.lock().take().unwrap_or_else(|| damaged(cause))
    }
}

struct Fetcher {
    file: File,
    /// The last read, and where it starts.
    window: (u64, Bytes),
    inspector: Inspector,
    error: OwnError,
}

impl Fetcher {
    async fn fetch(&mut self, start: u64, length: u64) -> Result<Bytes> {
        let end = start.saturating_add(length);
        if start < self.window.0 || end > self.window.0 + self.window.1.len() as u64 {
            let ahead = start.saturating_add(READ_AHEAD).min(self.file.size());
            self.window = (start, self.file.read(start..end.max(ahead)).await?);
        }
        let bytes = self.window.1.slice((start - self.window.0) as usize..(end - self.window.0) as usize);
        self.inspector.inspect((start, length), &bytes).map(|()| bytes)
    }

    async fn inspect_tail(&mut self) -> Result<Inspector> {
        let (size, too_short) = (self.file.size(), || damaged("it is too short for its footer"));
        let last = self.fetch(size.saturating_sub(TAIL_BYTES), size.min(TAIL_BYTES)).await?;
        let (&length, before) = last.split_last().ok_or_else(too_short)?;
        let start = before.len().checked_sub(length.into()).ok_or_else(too_short)?;
        let (postscript, end) =
            (PostScript::decode(&before[start..]).map_err(damaged)?, size - 1 - u64::from(length));
        let length = postscript.metadata_length().saturating_add(postscript.footer_length());
        Inspector::new(
            &postscript,
            &self.fetch(end.checked_sub(length).ok_or_else(too_short)?, length).await?,
        )
    }
}

impl AsyncChunkReader for Fetcher {
    fn len(&mut self) -> BoxFuture<'_, std::io::Result<u64>> {
        std::future::ready(Ok(self.file.size())).boxed()
    }

    fn get_bytes(&mut self, start: u64, length: u64) -> BoxFuture<'_, std::io::Result<Bytes>> {
        async move {
            let fetched = self.fetch(start, length).await;
            fetched.map_err(|error| std::io::Error::other(self.error.0.lock().insert(error).clone()))
        }
        .boxed()
    }
}

async fn open(file: &File, error: &OwnError) -> Result<ArrowReaderBuilder<Fetcher>> {
    let (file, inspector) = (file.clone(), Inspector::default());
    let mut fetcher = Fetcher { file, window: (0, Bytes::new()), inspector, error: error.clone() };
    fetcher.inspector = fetcher.inspect_tail().await?;
    let builder = ArrowReaderBuilder::try_new_async(fetcher).await.map_err(|cause| error.or(cause))?;
    // Nanoseconds, the default, overflow outside 1677 to 2262.
    Ok(builder.with_timestamp_precision(TimestampPrecision::Microsecond).with_batch_size(BATCH_ROWS))
}

pub(crate) async fn schema(file: &File) -> Result<SchemaRef> {
    Ok(open(file, &OwnError::default()).await?.schema())
}

pub(crate) async fn read(reader: &Arc<Reader>, split: Split, name: String) -> Result<Pieces> {
    let error = OwnError::default();
    let builder = open(&split.file, &error).await?;
    let projection = Projection::by_name(reader, &builder.schema(), name)?;
    let (root, stripes) =
        (builder.file_metadata().root_data_type(), builder.file_metadata().stripe_metadatas());
    let mask = ProjectionMask::roots(
        root,
        projection.columns.iter().map(|&column| root.children()[column].data_type().column_index()),
    );
    let length = |stripe: &orc_rust::stripe::StripeMetadata| {
        stripe.index_length() + stripe.data_length() + stripe.footer_length()
    };
    let owned: Vec<_> = stripes.iter().filter(|stripe| split.owns(stripe.offset(), length(stripe))).collect();
    let (Some(first), Some(last)) = (owned.first(), owned.last()) else { return Ok(stream::empty().boxed()) };
    let mut next_row = stripes
        .iter()
        .take_while(|stripe| stripe.offset() < first.offset())
        .map(|s| s.number_of_rows())
        .sum();
    let mut bytes = owned.iter().map(|stripe| length(stripe)).sum();
    let range = first.offset() as usize..last.offset() as usize + 1;
    let batches = builder.with_projection(mask).with_file_byte_range(range).build_async();
    let pieces = batches.map_err(move |cause| error.or(cause)).map_ok(move |batch| {
        let first_row = next_row;
        next_row += batch.num_rows() as u64;
        projection.piece(batch, first_row, std::mem::take(&mut bytes))
    });
    Ok(pieces.boxed())
}
