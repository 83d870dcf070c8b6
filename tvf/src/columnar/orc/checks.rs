//! What an ORC file [claims](crate::columnar::claims) in its footers and its streams.

use std::collections::HashMap;
use std::io::Read;

use orc_prost::Message;
use orc_rust::proto::column_encoding::Kind as EncodingKind;
use orc_rust::proto::{CompressionKind, Footer, PostScript, StripeFooter, stream, r#type};
use quayside_types::{Result, bail};

use super::{damaged, lengths};
use crate::codec::{Codec, MAX_BLOCK, expand_block};
use crate::columnar::claims::{check_depth, check_expansion, check_values};

const MAX_BLOCK_BYTES: u64 = MAX_BLOCK as u64;
const DEFAULT_BLOCK_BYTES: u64 = 256 << 10;

/// Where a part starts in the file, and its length.
pub(super) type Extent = (u64, u64);

#[derive(Clone, Copy)]
enum Part {
    StripeFooter { stripe_start: u64 },
    ListLengths { is_version_2: bool },
    OtherStream,
}

/// Learns from each footer what the parts that the library reads next will be.
#[derive(Default)]
pub(super) struct Inspector {
    compression: CompressionKind,
    block_bytes: u64,
    /// By column id.
    is_list: Vec<bool>,
    unread: HashMap<Extent, Part>,
}

/// Each block, and whether it is compressed.
fn blocks(mut bytes: &[u8]) -> impl Iterator<Item = Result<(&[u8], bool)>> {
    std::iter::from_fn(move || {
        let whole = Some(std::mem::take(&mut bytes)).filter(|whole| !whole.is_empty())?;
        let block = whole.split_first_chunk().and_then(|(&[low, middle, high], rest)| {
            let header = u32::from_le_bytes([low, middle, high, 0]);
            let block;
            (block, bytes) = rest.split_at_checked(header as usize / 2)?;
            Some((block, header & 1 == 0))
        });
        Some(block.ok_or_else(|| damaged("a block is cut short")))
    })
}

impl Inspector {
    /// `tail` is the stripes' statistics and then the footer.
    pub(super) fn new(postscript: &PostScript, tail: &[u8]) -> Result<Self> {
        let block_bytes = postscript.compression_block_size.unwrap_or(DEFAULT_BLOCK_BYTES);
        let mut inspector = Self { compression: postscript.compression(), block_bytes, ..Self::default() };
        if inspector.compression != CompressionKind::None && block_bytes > MAX_BLOCK_BYTES {
            return Err(damaged(format_args!("it claims blocks of {block_bytes} bytes")));
        }
        let (statistics, footer) = tail.split_at(postscript.metadata_length() as usize);
        inspector.decompress(statistics)?;
        let footer = Footer::decode(&inspector.decompress(footer)?[..]).map_err(damaged)?;
        // The types must be a tree, with each after its parent. Zero is a type that has no parent yet.
        let mut depths = vec![0; footer.types.len()];
        for (id, of) in footer.types.iter().enumerate() {
            let depth = depths[id] + 1;
            check_depth(depth)?;
            for &child in &of.subtypes {
                match depths.get_mut(child as usize) {
                    Some(unset @ 0) if child as usize > id => *unset = depth,
                    _ => return Err(damaged("its types are not a tree")),
                }
            }
            inspector.is_list.push(matches!(of.kind(), r#type::Kind::List | r#type::Kind::Map));
        }
        for stripe in &footer.stripes {
            let start =
                stripe.offset().wrapping_add(stripe.index_length()).wrapping_add(stripe.data_length());
            let part = Part::StripeFooter { stripe_start: stripe.offset() };
            inspector.unread.insert((start, stripe.footer_length()), part);
        }
        Ok(inspector)
    }

    pub(super) fn inspect(&mut self, extent: Extent, bytes: &[u8]) -> Result<()> {
        match self.unread.remove(&extent) {
            Some(Part::StripeFooter { stripe_start }) => self.learn_streams(stripe_start, bytes),
            Some(Part::ListLengths { is_version_2 }) => check_values(
                "a column of an ORC stripe",
                lengths::sum(&self.decompress(bytes)?, is_version_2),
            ),
            Some(Part::OtherStream) if self.compression != CompressionKind::None => blocks(bytes)
                .try_for_each(|block| match block? {
                    (block, true) if !self.is_surely_small(block) => self.expand(block).map(drop),
                    _ => Ok(()),
                }),
            _ => Ok(()),
        }
    }

    fn learn_streams(&mut self, mut start: u64, footer: &[u8]) -> Result<()> {
        let footer = StripeFooter::decode(&self.decompress(footer)?[..]).map_err(damaged)?;
        for encoding in &footer.columns {
            check_values("an ORC dictionary", encoding.dictionary_size().into())?;
        }
        for found in &footer.streams {
            let column = found.column() as usize;
            let part = match (found.kind(), self.is_list.get(column), footer.columns.get(column)) {
                (stream::Kind::Length, Some(true), Some(encoding)) => Part::ListLengths {
                    is_version_2: matches!(
                        encoding.kind(),
                        EncodingKind::DirectV2 | EncodingKind::DictionaryV2
                    ),
                },
                _ => Part::OtherStream,
            };
            self.unread.insert((start, found.length()), part);
            start = start.wrapping_add(found.length());
        }
        Ok(())
    }

    /// Spares nearly every block from being decompressed twice.
    fn is_surely_small(&self, block: &[u8]) -> bool {
        use zstd::zstd_safe::{find_frame_compressed_size, get_frame_content_size};
        match self.compression {
            CompressionKind::Snappy => {
                snap::raw::decompress_len(block).is_ok_and(|size| size as u64 <= MAX_BLOCK_BYTES)
            }
            CompressionKind::Zstd => {
                find_frame_compressed_size(block) == Ok(block.len())
                    && matches!(get_frame_content_size(block), Ok(Some(size)) if size <= MAX_BLOCK_BYTES)
            }
            // These expand about a thousandfold at most.
            _ => block.len() as u64 <= DEFAULT_BLOCK_BYTES,
        }
    }

    fn expand(&self, block: &[u8]) -> Result<Vec<u8>> {
        let (mut plain, room) = (Vec::new(), MAX_BLOCK_BYTES + 1);
        let mut raw = |codec, size: u64| {
            plain.resize(size.min(room) as usize, 0);
            expand_block(codec, block, &mut plain)
        };
        let size = match self.compression {
            CompressionKind::Snappy => {
                raw(Codec::SnappyBlock, snap::raw::decompress_len(block).map_err(damaged)? as u64)
            }
            CompressionKind::Lzo => raw(Codec::Lzo, self.block_bytes),
            CompressionKind::Lz4 => raw(Codec::Lz4Block, self.block_bytes),
            CompressionKind::Zstd => zstd::Decoder::with_buffer(block)?.take(room).read_to_end(&mut plain),
            _ => flate2::bufread::DeflateDecoder::new(block).take(room).read_to_end(&mut plain),
        };
        plain.truncate(size.map_err(damaged)?);
        if plain.len() as u64 > MAX_BLOCK_BYTES {
            bail!(Limit, "an ORC block expands to over {} MiB", MAX_BLOCK_BYTES >> 20);
        }
        Ok(plain)
    }

    fn decompress(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        if self.compression == CompressionKind::None {
            return Ok(bytes.to_vec());
        }
        let mut plain = Vec::new();
        for block in blocks(bytes) {
            match block? {
                (block, true) => plain.extend(self.expand(block)?),
                (block, false) => plain.extend(block),
            }
            check_expansion("an ORC footer or stream", bytes.len() as u64, plain.len() as u64)?;
        }
        Ok(plain)
    }
}
