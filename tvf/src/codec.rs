//! Decompression. Joined members are all read, and a stream that stops early is an error.

mod blocks;

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use quayside_types::{Error, Result, bail, error};
use tokio::sync::mpsc;
use tokio_util::io::{StreamReader, SyncIoBridge};

pub(crate) use self::blocks::{MAX_BLOCK, expand as expand_block, hadoop_blocks};
use crate::ByteStream;

const PIECE_BYTES: u64 = 512 << 10;
/// Data may expand to this size, or by this ratio if that is more.
const FREE_BYTES: u64 = 1 << 30;
const MAX_RATIO: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Codec {
    Plain,
    Gzip,
    Zlib,
    Bzip2,
    Zstd,
    Lz4Frame,
    Lz4Block,
    SnappyBlock,
    Lzo,
}

impl Codec {
    pub fn parse(name: &str) -> Result<Self> {
        Ok(match name.trim().to_lowercase().replace('_', "").as_str() {
            "plain" | "identity" => Self::Plain,
            "gz" | "gzip" => Self::Gzip,
            "deflate" | "zlib" => Self::Zlib,
            "bz2" | "bzip2" => Self::Bzip2,
            "zstd" => Self::Zstd,
            "lz4" | "lz4frame" => Self::Lz4Frame,
            "lz4block" => Self::Lz4Block,
            "snappyblock" => Self::SnappyBlock,
            "lzo" | "lzop" => Self::Lzo,
            _ => bail!(
                Invalid,
                "unknown compress_type '{name}': use plain, gz, deflate, bz2, zstd, lz4, lz4_block, snappy_block, lzo or lzop"
            ),
        })
    }

    /// The `compress_type` that a file's suffix stands for.
    pub fn name_for_suffix(suffix: &str) -> Option<&str> {
        match suffix {
            "gz" | "deflate" | "zlib" | "bz2" | "lz4" | "lzo" | "zstd" => Some(suffix),
            "zst" => Some("zstd"),
            "snappy" => Some("snappy_block"),
            "lzo_deflate" => Some("lzo"),
            _ => None,
        }
    }

    /// The `compress_type` of data that starts so, for the codecs that mark their start.
    pub fn name_for_magic(start: &[u8]) -> Option<&'static str> {
        match start {
            [0x1F, 0x8B, ..] => Some("gz"),
            [0x28, 0xB5, 0x2F, 0xFD, ..] => Some("zstd"),
            [0x04, 0x22, 0x4D, 0x18, ..] => Some("lz4"),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', ..] => Some("bz2"),
            _ => None,
        }
    }

    pub fn of_suffix(suffix: &str) -> Option<Self> {
        Self::parse(Self::name_for_suffix(suffix)?).ok()
    }

    pub fn decompress(self, input: ByteStream) -> ByteStream {
        if self == Self::Plain {
            return input;
        }
        let (taken, mut given) = (Arc::new(AtomicU64::new(0)), 0);
        let counter = Arc::clone(&taken);
        let input = input.inspect_ok(move |bytes| _ = counter.fetch_add(bytes.len() as u64, Relaxed)).boxed();
        read_blocking(input, move |input, emit| {
            let invalid = |cause: io::Error| match cause.downcast::<Error>() {
                Ok(error) => error,
                Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => truncated(),
                Err(cause) => error!(
                    Invalid,
                    "the data is damaged, or is not {self:?} as compress_type or its name says: {cause}"
                ),
            };
            // Zero bytes are an empty load: connectors send that, marked as compressed.
            while let Some(&first) = input.fill_buf()?.first() {
                let mut member = self.member(first, Unfinished(input)).map_err(invalid)?;
                loop {
                    let mut piece = Vec::with_capacity(PIECE_BYTES as usize);
                    (&mut member).take(PIECE_BYTES).read_to_end(&mut piece).map_err(invalid)?;
                    let is_last = (piece.len() as u64) < PIECE_BYTES;
                    given += piece.len() as u64;
                    if given > FREE_BYTES.max(MAX_RATIO * taken.load(Relaxed)) {
                        bail!(
                            Limit,
                            "the data expands to over {} GiB and over {MAX_RATIO} times its size: if that is right, decompress it first",
                            FREE_BYTES >> 30
                        );
                    }
                    emit(Bytes::from(piece))?;
                    if is_last {
                        break;
                    }
                }
            }
            Ok(())
        })
    }

    /// A decoder that stops at the end of one member.
    fn member<'a>(self, first: u8, input: Unfinished<'a>) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Plain => Box::new(input.0),
            // Doris takes either wrapper under either name.
            Self::Gzip | Self::Zlib if first & 0x0F != 8 => {
                Box::new(flate2::bufread::GzDecoder::new(input.0))
            }
            Self::Gzip | Self::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(input.0)),
            Self::Bzip2 => Box::new(bzip2::bufread::BzDecoder::new(input.0)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input.0)?.single_frame()),
            // Hadoop gives its own block format the suffix .lz4 too.
            Self::Lz4Frame if first != 0 => Box::new(lz4_flex::frame::FrameDecoder::new(input)),
            Self::Lzo if first != 0 => Box::new(blocks::lzop(input.0)?),
            Self::Lz4Frame | Self::Lz4Block | Self::SnappyBlock | Self::Lzo => {
                Box::new(blocks::hadoop(self, input.0)?)
            }
        })
    }
}

fn truncated() -> Error {
    error!(Invalid, "Compressed file has been truncated, which is not allowed")
}

/// Input that must not end yet. The LZ4 decoder would take an end between blocks for a proper one.
struct Unfinished<'a>(&'a mut dyn BufRead);

impl Read for Unfinished<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::Error::other(truncated())),
            read => Ok(read),
        }
    }
}

/// Runs a blocking reader of `input` on a thread of its own, and streams what it emits.
pub(crate) fn read_blocking<T: Send + 'static>(
    input: ByteStream,
    read: impl FnOnce(&mut dyn BufRead, &dyn Fn(T) -> Result<()>) -> Result<()> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let start = async move {
        let (sender, receiver) = mpsc::channel(2);
        // Without this, a stalled sender would hold the thread after the load has given up.
        let abandoned = sender.clone();
        let input =
            input.take_until(async move { abandoned.closed().await }).map_err(io::Error::other).boxed();
        let mut input = SyncIoBridge::new(StreamReader::new(input));
        let thread = tokio::task::spawn_blocking(quayside_watch::inherit_blocking(move || {
            read(&mut input, &|item| {
                sender.blocking_send(item).map_err(|_| error!(Conflict, "the load has ended"))
            })
        }));
        stream::try_unfold((receiver, thread), |(mut receiver, thread)| async move {
            match receiver.recv().await {
                Some(item) => Ok(Some((item, (receiver, thread)))),
                None => thread.await.map_err(|_| error!(Invalid, "the data is damaged"))?.map(|()| None),
            }
        })
    };
    stream::once(start).flatten().boxed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_bomb_is_refused_once_past_the_limit() {
        let member = Bytes::from(zstd::encode_all(&vec![b'\n'; 8 << 20][..], 1).unwrap());
        let mut pieces = Codec::Zstd.decompress(stream::repeat(Ok(member)).boxed());
        let mut given = 0;
        let refusal = loop {
            match pieces.next().await.unwrap() {
                Ok(piece) => given += piece.len() as u64,
                Err(refusal) => break refusal.to_string(),
            }
        };
        assert!(given == FREE_BYTES && refusal.contains("1000 times its size"), "{given} {refusal}");
    }
}
