use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::AsyncChunkReader;
use orc_rust::{ArrowReaderBuilder, TimestampPrecision};
use parking_lot::Mutex;
use quayside_types::{Error, Result, error};

use super::{BATCH_ROWS, Projection};
use crate::reader::Pieces;
use crate::{File, Reader, Split};

/// The library asks for each stream of each column on its own, so reads fetch this much at least.
const READ_AHEAD: u64 = 4 << 20;

#[derive(Clone)]
struct Fetcher {
    file: File,
    /// The last read, and where it starts.
    window: (u64, Bytes),
    /// The library turns errors into text, which would lose whether the source or the file is at fault.
    source_error: Arc<Mutex<Option<Error>>>,
}

impl Fetcher {
    fn new(file: &File) -> Self {
        Self { file: file.clone(), window: (0, Bytes::new()), source_error: Arc::default() }
    }

    fn failure(&self, cause: impl std::fmt::Display) -> Error {
        self.source_error
            .lock()
            .take()
            .unwrap_or_else(|| error!(Invalid, "the data is not a whole ORC file: {cause}"))
    }

    async fn open(&self) -> Result<ArrowReaderBuilder<Self>> {
        let builder =
            ArrowReaderBuilder::try_new_async(self.clone()).await.map_err(|cause| self.failure(cause))?;
        // Nanoseconds, the default, overflow outside 1677 to 2262.
        Ok(builder.with_timestamp_precision(TimestampPrecision::Microsecond).with_batch_size(BATCH_ROWS))
    }
}

impl AsyncChunkReader for Fetcher {
    fn len(&mut self) -> BoxFuture<'_, std::io::Result<u64>> {
        std::future::ready(Ok(self.file.size())).boxed()
    }

    fn get_bytes(&mut self, start: u64, length: u64) -> BoxFuture<'_, std::io::Result<Bytes>> {
        async move {
            let end = start.saturating_add(length);
            if start < self.window.0 || end > self.window.0 + self.window.1.len() as u64 {
                let ahead = start.saturating_add(READ_AHEAD).min(self.file.size());
                let read = self.file.read(start..end.max(ahead)).await;
                self.window = (
                    start,
                    read.map_err(|error| {
                        std::io::Error::other(self.source_error.lock().insert(error).clone())
                    })?,
                );
            }
            Ok(self.window.1.slice((start - self.window.0) as usize..(end - self.window.0) as usize))
        }
        .boxed()
    }
}

pub(crate) async fn schema(file: &File) -> Result<SchemaRef> {
    Ok(Fetcher::new(file).open().await?.schema())
}

pub(crate) async fn read(reader: &Arc<Reader>, split: Split, name: String) -> Result<Pieces> {
    let fetcher = Fetcher::new(&split.file);
    let builder = fetcher.open().await?;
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
    let pieces = batches.map_err(move |cause| fetcher.failure(cause)).map_ok(move |batch| {
        let first_row = next_row;
        next_row += batch.num_rows() as u64;
        projection.piece(batch, first_row, std::mem::take(&mut bytes))
    });
    Ok(pieces.boxed())
}
