//! Fetches column chunks, and checks them before the Parquet library sees a byte.

use std::ops::Range;

use bytes::{Buf, Bytes};
use parquet::arrow::ProjectionMask;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use quayside_catalog::SegmentFile;
use quayside_types::Result;

use super::footer::{Footer, corrupt};
use crate::Storage;

impl Storage {
    /// Reads every byte of a segment against its checksums.
    pub fn verify(&self, file: &SegmentFile) -> Result<()> {
        let footer = self.footer(file)?;
        (0..footer.groups())
            .try_for_each(|group| self.fetch(&footer, group, &ProjectionMask::all()).map(drop))
    }

    pub(super) fn fetch(&self, footer: &Footer, group: usize, mask: &ProjectionMask) -> Result<Chunks> {
        let chunks = footer.metadata.metadata().row_group(group).columns();
        let leaves: Vec<usize> = (0..chunks.len()).filter(|&leaf| mask.leaf_included(leaf)).collect();
        let ranges: Vec<Range<u64>> = leaves
            .iter()
            .map(|&leaf| chunks[leaf].byte_range())
            .map(|(start, length)| start..start + length)
            .collect();
        let fetched = if ranges.is_empty() { Vec::new() } else { self.store.read(&footer.name, &ranges)? };
        for (leaf, bytes) in leaves.into_iter().zip(&fetched) {
            if footer.checksums.get(group * chunks.len() + leaf) != Some(&crc32fast::hash(bytes)) {
                let column = chunks[leaf].column_path();
                return Err(corrupt(&footer.name, format_args!("column {column} fails its checksum")));
            }
        }
        Ok(Chunks(ranges.into_iter().map(|range| range.start).zip(fetched).collect()))
    }
}

impl Footer {
    /// The size of some column chunks as they are fetched, and once more decompressed.
    pub(super) fn reading_bytes(&self, group: usize, mask: &ProjectionMask) -> usize {
        let chunks = self.metadata.metadata().row_group(group).columns().iter().enumerate();
        let read = chunks.filter(|(leaf, _)| mask.leaf_included(*leaf));
        read.map(|(_, chunk)| (chunk.compressed_size() + chunk.uncompressed_size()) as usize).sum()
    }
}

/// Checked column chunks, by their offset in the file and in that order.
pub(super) struct Chunks(Vec<(u64, Bytes)>);

impl Chunks {
    fn starting_at(&self, start: u64) -> parquet::errors::Result<Bytes> {
        (self.0[..self.0.partition_point(|(offset, _)| *offset <= start)].last())
            .filter(|(offset, bytes)| start - offset <= bytes.len() as u64)
            .map(|(offset, bytes)| bytes.slice((start - offset) as usize..))
            .ok_or_else(|| ParquetError::EOF(format!("offset {start} is outside the column chunks")))
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(offset, bytes)| offset + bytes.len() as u64)
    }
}

impl ChunkReader for Chunks {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(self.starting_at(start)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.starting_at(start)?.get_bytes(0, length)
    }
}
