//! Reads a request's body, on the coordinator or on a backend process.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use quayside_tvf::{ByteStream, File, Piece, Reader};
use quayside_types::{Error, Result, bail, error};
use tempfile::TempDir;

use super::stream_scan::StreamMeter;
use crate::backend::blocking;
use crate::core::Core;

pub(crate) struct BodyReader {
    /// The most bytes that a body may have, and that it may take on disk.
    pub(crate) limit: u64,
    pub(crate) scratch: PathBuf,
}

impl BodyReader {
    pub(crate) fn of(core: &Core) -> Self {
        Self {
            limit: core.settings().streaming_load_max_mb.saturating_mul(1 << 20),
            scratch: core.scratch.clone(),
        }
    }

    /// The body, counted as it is read. It fails once it is too long.
    pub(crate) fn metered(&self, body: ByteStream, meter: &Arc<StreamMeter>) -> ByteStream {
        let (limit, meter, started) = (self.limit, Arc::clone(meter), Instant::now());
        let count = move |bytes: Result<Bytes>| {
            let progress = meter.advance(|progress| {
                progress.bytes += bytes.as_ref().map_or(0, Bytes::len) as u64;
                progress.receive_time = started.elapsed();
            });
            check_size(progress.bytes, limit).and(bytes)
        };
        body.map(count).boxed()
    }

    /// A format that has its index at its end goes to a file first.
    pub(crate) fn pieces(self, reader: Arc<Reader>, body: ByteStream) -> BoxStream<'static, Result<Piece>> {
        if !reader.options.format("").needs_seeking() {
            return reader.read_body(body);
        }
        let spooled = async move {
            let (file, folder) = self.spool(reader.options.body_codec().decompress(body)).await?;
            // The file must last as long as its pieces are read.
            Ok::<_, Error>(reader.read_spooled(file).inspect(move |_| _ = &folder))
        };
        spooled.try_flatten_stream().boxed()
    }

    /// Writes a body to a file, which lasts as long as the folder that is returned with it.
    pub(crate) async fn spool(&self, mut body: ByteStream) -> Result<(File, TempDir)> {
        let folder = TempDir::new_in(&self.scratch)?;
        let path = folder.path().join("body");
        let (pieces, mut unwritten) = tokio::sync::mpsc::channel::<Bytes>(16);
        let mut file = BufWriter::with_capacity(64 << 10, std::fs::File::create(&path)?);
        let write = blocking(move || {
            while let Some(bytes) = unwritten.blocking_recv() {
                file.write_all(&bytes)?;
            }
            Ok(file.flush()?)
        });
        let mut room = self.limit;
        let receive = async move {
            while let Some(bytes) = body.try_next().await? {
                room = room
                    .checked_sub(bytes.len() as u64)
                    .ok_or_else(|| error!(Limit, "the body holds more than streaming_load_max_mb"))?;
                // A writer that has stopped says why itself.
                _ = pieces.send(bytes).await;
            }
            Ok(())
        };
        tokio::try_join!(write, receive)?;
        Ok((File::spooled(&path).await?, folder))
    }
}

pub(crate) fn check_size(bytes: u64, limit: u64) -> Result<()> {
    if bytes > limit {
        bail!(
            Limit,
            "body exceed max size: {limit}, data: {bytes}. Split it, or raise streaming_load_max_mb"
        );
    }
    Ok(())
}
