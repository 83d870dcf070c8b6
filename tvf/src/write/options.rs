//! The properties that INTO OUTFILE and EXPORT TABLE share.

use orc_rust::proto::CompressionKind;
use parquet::basic::Compression;
use parquet::file::properties::{WriterProperties, WriterVersion};
use quayside_types::{Properties, Result, bail, error};

use super::csv::{CsvLayout, Quoting};
use super::parquet::ParquetLayout;
use crate::options::{take_byte, take_bytes};
use crate::{Codec, Format};

pub struct WriteOptions {
    pub(super) layout: Layout,
    pub max_file_bytes: u64,
    pub deletes_existing: bool,
    pub(super) success_file: Option<String>,
    /// With its dot.
    pub(super) suffix: String,
}

pub(super) enum Layout {
    Csv(CsvLayout),
    Parquet(Box<ParquetLayout>),
    Orc(CompressionKind),
}

impl WriteOptions {
    pub fn take(format: &str, properties: &mut Properties) -> Result<Self> {
        let codec = properties.take("compress_type").map(|name| name.trim().to_lowercase());
        let (layout, suffix) = match Format::parse(format) {
            Ok(Format::Csv { headers }) if format.to_lowercase().starts_with("csv") => {
                let (codec, suffix) = csv_codec(codec.as_deref().unwrap_or("plain"))?;
                (Layout::Csv(csv(headers, codec, properties)?), format!("csv{suffix}"))
            }
            Ok(Format::Parquet) => {
                (parquet(codec.as_deref().unwrap_or("snappy"), properties)?, "parquet".to_owned())
            }
            Ok(Format::Orc) => (orc(codec.as_deref().unwrap_or("zlib"))?, "orc".to_owned()),
            _ => bail!(
                Invalid,
                "format:{format} is not supported: use csv, csv_with_names, csv_with_names_and_types, parquet or orc"
            ),
        };
        let mut take_name = |key: &str| match properties.take(key) {
            Some(name) if name.contains(['/', '\\', '\0']) || name.trim_matches('.').is_empty() => {
                bail!(Invalid, "{key} must be part of a file's name")
            }
            name => Ok(name),
        };
        Ok(Self {
            layout,
            success_file: take_name("success_file_name")?,
            suffix: format!(".{}", take_name("file_suffix")?.unwrap_or(suffix)),
            max_file_bytes: properties.take("max_file_size").map_or(Ok(1 << 30), |size| file_size(&size))?,
            deletes_existing: properties.take_flag("delete_existing_files")?.unwrap_or(false),
        })
    }
}

fn file_size(text: &str) -> Result<u64> {
    let upper = text.trim().to_uppercase();
    let (number, unit) = upper.split_at(upper.find(|c: char| !c.is_ascii_digit()).unwrap_or(upper.len()));
    let power = ["", "K", "M", "G"].iter().position(|known| *known == unit.trim().trim_end_matches('B'));
    let bytes = number
        .parse::<u64>()
        .ok()
        .zip(power)
        .and_then(|(number, power)| number.checked_mul(1 << (10 * power)));
    bytes
        .filter(|bytes| (5 << 20..=2 << 30).contains(bytes))
        .ok_or_else(|| error!(Invalid, "max_file_size must be between 5MB and 2GB, not '{text}'"))
}

/// Also gives the suffix by which a load knows it.
fn csv_codec(name: &str) -> Result<(Codec, &'static str)> {
    let codec = Codec::parse(name).ok();
    let suffixes = [
        (Codec::Plain, ""),
        (Codec::Gzip, ".gz"),
        (Codec::Bzip2, ".bz2"),
        (Codec::Zstd, ".zst"),
        (Codec::Lz4Block, ".lz4"),
        (Codec::SnappyBlock, ".snappy"),
    ];
    suffixes.into_iter().find(|(known, _)| Some(*known) == codec).ok_or_else(|| {
        error!(
            Invalid,
            "compress_type for CSV must be plain, gz, bz2, zstd, lz4block or snappyblock, not '{name}'"
        )
    })
}

fn csv(headers: usize, codec: Codec, properties: &mut Properties) -> Result<CsvLayout> {
    let is_for_spreadsheets = properties.take_flag("spreadsheet_safe")?.unwrap_or(false);
    let quoting = Quoting {
        separator: take_bytes(properties, "column_separator")?.unwrap_or_else(|| b"\t".to_vec()),
        delimiter: take_bytes(properties, "line_delimiter")?.unwrap_or_else(|| b"\n".to_vec()),
        quote: take_byte(properties, "enclose")?.or(is_for_spreadsheets.then_some(b'"')),
        null: if is_for_spreadsheets { String::new() } else { "\\N".to_owned() },
        quotes_all: false,
        is_for_spreadsheets,
    };
    quoting.check()?;
    let has_bom = properties.take_flag("with_bom")?.unwrap_or(false);
    Ok(CsvLayout { quoting, headers, has_bom, codec })
}

fn parquet(codec: &str, properties: &mut Properties) -> Result<Layout> {
    let codec = match codec {
        "snappy" => Compression::SNAPPY,
        "gzip" => Compression::GZIP(Default::default()),
        "brotli" => Compression::BROTLI(Default::default()),
        "zstd" => Compression::ZSTD(Default::default()),
        "lz4" => Compression::LZ4_RAW,
        "plain" => Compression::UNCOMPRESSED,
        _ => bail!(
            Invalid,
            "compress_type for Parquet must be snappy, gzip, brotli, zstd, lz4 or plain, not '{codec}'"
        ),
    };
    let asked = properties.take("parquet.version");
    let version = match asked.as_deref() {
        None | Some("v1") => WriterVersion::PARQUET_1_0,
        Some("latest") => WriterVersion::PARQUET_2_0,
        Some(other) => bail!(Invalid, "parquet.version must be v1 or latest, not '{other}'"),
    };
    if properties.take_flag("parquet.enable_int96_timestamps")? == Some(true) {
        bail!(Unsupported, "parquet.enable_int96_timestamps is not supported: times are written as INT64");
    }
    let settings = WriterProperties::builder()
        .set_compression(codec)
        .set_writer_version(version)
        .set_dictionary_enabled(properties.take_flag("parquet.disable_dictionary")? != Some(true))
        // Values that seldom repeat fill the library's 1 MiB only after much wasted hashing.
        .set_dictionary_page_size_limit(256 << 10)
        .set_write_batch_size(8192)
        // The standard's names for the parts of lists and maps.
        .set_coerce_types(true);
    let allows_deltas = asked.as_deref() != Some("v1");
    Ok(Layout::Parquet(Box::new(ParquetLayout { properties: settings.build(), allows_deltas })))
}

fn orc(codec: &str) -> Result<Layout> {
    Ok(Layout::Orc(match codec {
        "zlib" => CompressionKind::Zlib,
        "snappy" => CompressionKind::Snappy,
        "zstd" => CompressionKind::Zstd,
        "plain" => CompressionKind::None,
        _ => bail!(Invalid, "compress_type for ORC must be zlib, snappy, zstd or plain, not '{codec}'"),
    }))
}
