//! Small typed files that claim huge parts. A library that believed them would end the process.

use std::sync::Arc;

use orc_prost::Message;
use orc_rust::proto::{self, CompressionKind, column_encoding, stream, r#type};
use quayside::datafusion::arrow::array::{ArrayRef, NullArray, RecordBatch};
use quayside::datafusion::arrow::ipc::CompressionType;
use quayside::datafusion::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use quayside::datafusion::parquet::basic::{Compression, Encoding};
use quayside::datafusion::parquet::column::page::{CompressedPage, Page, PageWriter};
use quayside::datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use quayside::datafusion::parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use quayside::datafusion::parquet::schema::parser::parse_message_type;
use quayside::datafusion::parquet::schema::types::SchemaDescriptor;

use crate::support::Server;
use crate::support::files::{TABLE, batch, sample};
use crate::support::http::{assert_failed, assert_loaded};

/// `sound` is built as the others are, and loads one row.
fn assert_refused(format: &str, sound: Vec<u8>, files: Vec<(Vec<u8>, &str)>) {
    let (server, header) = (Server::start(), format!("format: {format}"));
    server.sql(&TABLE.replace("VARCHAR(20)", "STRING"));
    for (file, cause) in files {
        assert_failed(&server.load("t", &[&header, "max_filter_ratio: 1"], file), cause);
    }
    assert_loaded(&server.load("t", &[&header], sound), 1);
    assert!(server.peak_megabytes() < 500, "{} MB", server.peak_megabytes());
}

fn varint(number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    orc_prost::encoding::encode_varint(number, &mut bytes);
    bytes
}

fn arrow(rows: &RecordBatch, codec: Option<CompressionType>) -> Vec<u8> {
    let options = IpcWriteOptions::default().try_with_compression(codec).unwrap();
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), &rows.schema(), options).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap()
}

/// Makes each word that says `size` huge.
fn inflated(mut stream: Vec<u8>, size: u64) -> Vec<u8> {
    let words = stream.as_chunks_mut().0.iter_mut().filter(|word| **word == size.to_le_bytes());
    words.for_each(|word| *word = (1_u64 << 60).to_le_bytes());
    stream
}

#[test]
fn arrow_messages_are_checked_before_they_are_believed() {
    let (one, many) = (batch(0..1, ["id", "name"]), batch(0..1000, ["id", "name"]));
    let nulls = RecordBatch::try_from_iter([("name", Arc::new(NullArray::new(777)) as ArrayRef)]).unwrap();
    let sound = arrow(&one, None);
    let files = vec![
        // Three buffers, each padded to 64 bytes.
        (inflated(sound.clone(), 192), "ends in the middle of a message"),
        (vec![0xFF, 0xFF, 0xFF, 0xFF, 0xF8, 0xFF, 0xFF, 0x7F], "ends in the middle of a message"),
        (sound[..sound.len() - 6].to_vec(), "ends in the middle of a message"),
        (inflated(arrow(&many, Some(CompressionType::ZSTD)), 8000), "expands to over 256 MiB"),
        (inflated(arrow(&many, Some(CompressionType::LZ4_FRAME)), 8000), "expands to over 256 MiB"),
        (inflated(arrow(&nulls, None), 777), "claims 1152921504606846976 values"),
    ];
    assert_refused("arrow", sound, files);
}

/// One row of one column. `size` is what the first page claims once decompressed.
fn parquet(column: &str, compression: Compression, pages: Vec<Page>, mut size: Option<usize>) -> Vec<u8> {
    let schema = parse_message_type(&format!("message m {{ {column}; }}")).unwrap();
    let (schema, mut sink) =
        (Arc::new(SchemaDescriptor::new(Arc::new(schema))), TrackedWrite::new(Vec::new()));
    for page in pages {
        let size = size.take().unwrap_or(page.buffer().len());
        SerializedPageWriter::new(&mut sink).write_page(CompressedPage::new(page, size)).unwrap();
    }
    let mut file = [b"PAR1", &sink.into_inner().unwrap()[..]].concat();
    let chunk = ColumnChunkMetaData::builder(schema.column(0))
        .set_compression(compression)
        .set_num_values(1)
        .set_data_page_offset(4)
        .set_total_compressed_size(file.len() as i64 - 4);
    let group = RowGroupMetaData::builder(Arc::clone(&schema)).set_num_rows(1);
    let groups = vec![group.add_column_metadata(chunk.build().unwrap()).build().unwrap()];
    let footer = ParquetMetaData::new(FileMetaData::new(1, 1, None, None, schema, None), groups);
    ParquetMetaDataWriter::new(&mut file, &footer).finish().unwrap();
    file
}

fn data_page(encoding: Encoding, num_values: u32, data: &[u8]) -> Page {
    let (buf, levels) = (data.to_vec().into(), Encoding::RLE);
    Page::DataPage {
        buf,
        num_values,
        encoding,
        def_level_encoding: levels,
        rep_level_encoding: levels,
        statistics: None,
    }
}

/// A footer whose column is within `depth` groups, and which claims `groups` row groups.
fn parquet_footer(depth: usize, groups: u64) -> Vec<u8> {
    let (group, column) = (b"\x35\x00\x18\x01a\x15\x02\x00", b"\x15\x02\x25\x00\x18\x01a\x00");
    let schema = [&varint(depth as u64 + 1)[..], &group.repeat(depth), column].concat();
    let footer = [b"\x15\x02\x19\xFC", &schema[..], b"\x16\x00\x19\xFC", &varint(groups), b"\x00"].concat();
    [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat()
}

#[test]
fn parquet_footers_and_pages_are_checked_before_they_are_believed() {
    let (text, most) = ("REQUIRED BINARY name (UTF8)", i32::MAX as u32);
    let plain = |column, pages| parquet(column, Compression::UNCOMPRESSED, pages, None);
    // Blocks of 128 numbers in four parts, how many there are, and the first.
    let deltas = |count: u64, first: u64| [128, 4, count, 2 * first].map(varint).concat();
    let delta_page = |encoding, parts: &[&[u8]]| vec![data_page(encoding, 1, &parts.concat())];
    let dictionary = Page::DictionaryPage {
        buf: vec![0; 12].into(),
        num_values: most,
        encoding: Encoding::PLAIN,
        is_sorted: false,
    };
    let (not_null, null) = (b"\x02\0\0\0\x02\x01", b"\x02\0\0\0\x02\x00");
    let files = vec![
        (parquet_footer(500_000, 0), "nested more than 100 deep"),
        (parquet_footer(1, most.into()), "footer is unreadable"),
        (
            parquet(
                text,
                Compression::SNAPPY,
                vec![data_page(Encoding::PLAIN, 1, &[0])],
                Some(most as usize),
            ),
            "expands to over 256 MiB",
        ),
        (plain(text, vec![data_page(Encoding::PLAIN, most, &[0; 4])]), "claims 2147483647 values"),
        (plain("REQUIRED INT96 name", vec![dictionary]), "claims 2147483647 values"),
        (
            plain(text, delta_page(Encoding::DELTA_LENGTH_BYTE_ARRAY, &[&deltas(1 << 58, 1), b"x"])),
            "more lengths than values",
        ),
        (
            plain(
                "OPTIONAL BINARY name (UTF8)",
                delta_page(Encoding::DELTA_BYTE_ARRAY, &[not_null, &deltas(1, 0), &deltas(1 << 58, 1), b"x"]),
            ),
            "more lengths than values",
        ),
        (
            plain(
                "OPTIONAL FIXED_LEN_BYTE_ARRAY(2147483647) name",
                vec![data_page(Encoding::PLAIN, 1, null)],
            ),
            "a Parquet row",
        ),
    ];
    let sound = plain(text, delta_page(Encoding::DELTA_BYTE_ARRAY, &[&deltas(1, 0), &deltas(1, 1), b"x"]));
    assert_refused("parquet", sound, files);
}

/// One row, whose column `name` is a list of the numbers 7, 7 and 7.
struct Orc {
    postscript: proto::PostScript,
    footer: proto::Footer,
    stripe: proto::StripeFooter,
    lengths: Vec<u8>,
    /// Takes the place of the numbers' stream.
    compressed_block: Option<Vec<u8>>,
}

fn orc(compression: CompressionKind, change: impl FnOnce(&mut Orc)) -> Vec<u8> {
    let of = |kind: r#type::Kind, subtypes| proto::Type {
        kind: Some(kind.into()),
        subtypes,
        ..Default::default()
    };
    let root = proto::Type { field_names: vec!["name".into()], ..of(r#type::Kind::Struct, vec![1]) };
    let types = vec![root, of(r#type::Kind::List, vec![2]), of(r#type::Kind::Long, vec![])];
    let encoding =
        proto::ColumnEncoding { kind: Some(column_encoding::Kind::Direct.into()), ..Default::default() };
    let mut parts = Orc {
        postscript: proto::PostScript { compression: Some(compression.into()), ..Default::default() },
        footer: proto::Footer { types, number_of_rows: Some(1), ..Default::default() },
        stripe: proto::StripeFooter { columns: vec![encoding; 3], ..Default::default() },
        lengths: vec![0xFF, 3],
        compressed_block: None,
    };
    change(&mut parts);
    let Orc { mut postscript, mut footer, mut stripe, lengths, compressed_block } = parts;
    let framed = |block: &[u8], is_plain: bool| match compression {
        CompressionKind::None => block.to_vec(),
        _ => [&(2 * block.len() + usize::from(is_plain)).to_le_bytes()[..3], block].concat(),
    };
    let numbers = compressed_block.map_or(framed(&[0, 0, 14], true), |block| framed(&block, false));
    let streams = [(stream::Kind::Length, 1, framed(&lengths, true)), (stream::Kind::Data, 2, numbers)];
    let mut file = b"ORC".to_vec();
    for (kind, column, bytes) in streams {
        let length = Some(bytes.len() as u64);
        stripe.streams.push(proto::Stream { kind: Some(kind.into()), column: Some(column), length });
        file.extend(bytes);
    }
    let stripe = framed(&stripe.encode_to_vec(), true);
    footer.stripes.push(proto::StripeInformation {
        offset: Some(3),
        data_length: Some(file.len() as u64 - 3),
        footer_length: Some(stripe.len() as u64),
        number_of_rows: Some(1),
        ..Default::default()
    });
    let footer = framed(&footer.encode_to_vec(), true);
    (postscript.footer_length, postscript.metadata_length) = (Some(footer.len() as u64), Some(0));
    [file, stripe, footer, postscript.encode_to_vec(), vec![postscript.encoded_len() as u8]].concat()
}

#[test]
fn orc_footers_and_streams_are_checked_before_they_are_believed() {
    use CompressionKind::{Lz4, None as Plain, Snappy, Zstd};
    let nest = |orc: &mut Orc| {
        let list = orc.footer.types[1].clone();
        let lists = (3..500_000).map(|child| proto::Type { subtypes: vec![child], ..list.clone() });
        orc.footer.types.splice(2..2, lists);
    };
    let bomb = zstd::encode_all(&[0; 1 << 20][..], 1).unwrap().repeat(4000);
    let files = vec![
        (orc(Plain, |orc| orc.footer.types[1].subtypes = vec![1]), "types are not a tree"),
        (orc(Plain, nest), "nested more than 100 deep"),
        (orc(Plain, |orc| orc.lengths = [vec![0xFF], varint(1 << 58)].concat()), "the limit is 268435456"),
        (orc(Plain, |orc| orc.stripe.columns[2].dictionary_size = Some(u32::MAX)), "an ORC dictionary"),
        (orc(Lz4, |orc| orc.postscript.compression_block_size = Some(1 << 60)), "claims blocks of"),
        (orc(Snappy, |orc| orc.compressed_block = Some(varint(u32::MAX.into()))), "not a whole ORC file"),
        (orc(Zstd, |orc| orc.compressed_block = Some(bomb)), "expands to over 64 MiB"),
    ];
    assert_refused("orc", orc(Zstd, |_| {}), files);
}

/// The checks must let through what another writer makes.
#[test]
fn nested_and_compressed_files_from_pyarrow_load() {
    let server = Server::start();
    server.sql("CREATE TABLE t (id BIGINT, name STRING, list ARRAY<ARRAY<INT>>, pairs MAP<STRING, INT>)");
    let names =
        "plain.orc zlib.orc snappy.orc lz4.orc zstd.orc v1.parquet v2.parquet checksums.parquet zstd.arrow";
    for name in names.split(' ') {
        let header = format!("format: {}", name.split_once('.').unwrap().1);
        assert_loaded(&server.load("t", &[&header], sample(name)), 40);
        assert_eq!(
            server.sql(
                "SELECT sum(id), sum(length(name)), sum(size(list)), sum(pairs['a']) FROM t; TRUNCATE TABLE t"
            ),
            "780|100|60|780",
            "{name}"
        );
    }
}

#[test]
fn a_parquet_page_that_fails_its_checksum_loads_nothing() {
    let (server, mut file) = (Server::start(), sample("checksums.parquet"));
    server.sql(TABLE);
    let id = file.windows(8).position(|word| word == 17_i64.to_le_bytes()).unwrap();
    file[id] = 18;
    assert_failed(&server.load("t", &["format: parquet", "max_filter_ratio: 1"], file), "checksum");
}
