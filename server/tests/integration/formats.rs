//! Codecs, and files shared among scanners.

use std::io::Write;

use quayside::datafusion::arrow::ipc::writer::StreamWriter;

use crate::support::files::{TABLE, TOTALS, batch, csv, gzip, orc, parquet, totals};
use crate::support::http::{assert_failed, assert_loaded};
use crate::support::{Server, assert_has};

fn hadoop_block(plain: &[u8], packed: &[u8]) -> Vec<u8> {
    [&(plain.len() as u32).to_be_bytes(), &(packed.len() as u32).to_be_bytes(), packed].concat()
}

fn compress(codec: &str, plain: &[u8]) -> Vec<u8> {
    macro_rules! through {
        ($encoder:expr) => {{
            let mut encoder = $encoder;
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }};
    }
    match codec {
        "gz" => gzip(plain),
        "bz2" => through!(bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast())),
        "deflate" | "zlib" => {
            through!(flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast()))
        }
        "lz4frame" => {
            let info = lz4_flex::frame::FrameInfo::new().content_checksum(true);
            through!(lz4_flex::frame::FrameEncoder::with_frame_info(info, Vec::new()))
        }
        "zstd" => {
            let mut checked = zstd::Encoder::new(Vec::new(), 1).unwrap();
            checked.include_checksum(true).unwrap();
            through!(checked)
        }
        "lz4block" => hadoop_block(plain, &lz4_flex::block::compress(plain)),
        "snappyblock" => hadoop_block(plain, &snap::raw::Encoder::new().compress_vec(plain).unwrap()),
        _ => unreachable!(),
    }
}

#[test]
fn every_member_of_a_compressed_file_loads_and_a_truncated_one_loads_nothing() {
    let server = Server::start();
    server.sql(TABLE);
    for codec in ["gz", "bz2", "deflate", "zlib", "lz4frame", "zstd", "lz4block", "snappyblock"] {
        let whole = [0..3000, 3000..6000].map(|ids| compress(codec, csv(ids).as_bytes())).concat();
        let header = format!("compress_type: {codec}");
        for missing in [1, 2, 3, 4, 5, 8, 9, 100] {
            let reply = server.load("t", &[&header, "max_filter_ratio: 1"], &whole[..whole.len() - missing]);
            assert_eq!(reply["Status"], "Fail", "{codec} without {missing} bytes: {reply}");
        }
        // Hadoop's blocks have no checksum.
        if !codec.ends_with("block") {
            let mut flipped = whole.clone();
            flipped[whole.len() - 2] ^= 1;
            assert_failed(&server.load("t", &[&header, "max_filter_ratio: 1"], flipped), "damaged");
        }
        server.write_file("cut", &whole[..whole.len() - 100]);
        server.sql(&format!(
            "LOAD LABEL {codec} (DATA INFILE ('cut') INTO TABLE t COMPRESS_TYPE AS '{codec}') WITH LOCAL"
        ));
        assert_has(server.ended_job(codec), "cut");
        assert_loaded(&server.load("t", &[&header], &whole), 6000);
        assert_eq!(server.sql(TOTALS), totals(6000), "{codec}");
        server.sql("TRUNCATE TABLE t");
    }
}

#[test]
fn typed_formats_load_whole_or_not_at_all() {
    let server = Server::start();
    server.sql(TABLE);
    let rows = batch(6000..9000, ["id", "name"]);
    let mut arrow = StreamWriter::try_new(Vec::new(), &rows.schema()).unwrap();
    arrow.write(&rows).unwrap();
    let files = [
        ("parquet", parquet(0..3000)),
        ("orc", orc(&batch(3000..6000, ["id", "name"]))),
        ("arrow", arrow.into_inner().unwrap()),
    ];
    for (format, file) in files {
        let header = format!("format: {format}");
        assert_failed(&server.load("t", &[&header, "max_filter_ratio: 1"], &file[..file.len() / 2]), "");
        assert_loaded(&server.load("t", &[&header], &file), 3000);
    }
    assert_eq!(server.sql(TOTALS), totals(9000));
}

/// The libraries panic on some of these.
#[test]
fn a_damaged_typed_file_harms_only_its_own_load() {
    let server = Server::start();
    server.sql(TABLE);
    for (format, file) in [("parquet", parquet(0..20)), ("orc", orc(&batch(0..20, ["id", "name"])))] {
        for at in (0..file.len()).step_by(3) {
            let mut damaged = file.clone();
            damaged[at] ^= 0x55;
            server.load("t", &[&format!("format: {format}")], damaged);
        }
    }
    server.sql("TRUNCATE TABLE t");
    assert_loaded(&server.load("t", &["format: parquet"], parquet(0..20)), 20);
    assert_eq!(server.sql(TOTALS), totals(20));
}

#[test]
fn one_file_is_shared_among_the_backends_without_losing_a_row() {
    let server = Server::with(&[("QUAYSIDE_BACKENDS", "3")]);
    server.sql(TABLE);
    server.sql(
        "ADMIN SET FRONTEND CONFIG ('min_bytes_per_broker_scanner' = '1000', 'max_broker_concurrency' = '7')",
    );
    let json: String = (0..20_000).map(|id| format!("{{\"id\": {id}, \"name\": \"n{id}\"}}\n")).collect();
    let files = [
        ("a.csv", csv(0..20_000).into_bytes(), 7),
        ("crlf.csv", csv(0..20_000).replace('\n', "\r\n").into_bytes(), 7),
        ("a.parquet", parquet(0..20_000), 7),
        ("a.orc", orc(&batch(0..20_000, ["id", "name"])), 7),
        ("a.csv.gz", gzip(csv(0..20_000).as_bytes()), 1),
        ("a.json", json.into_bytes(), 7),
    ];
    for (index, (name, content, scanners)) in files.into_iter().enumerate() {
        server.write_file(name, &content);
        let job = server
            .load_label(&format!("job{index}"), &format!("(DATA INFILE ('{name}') INTO TABLE t) WITH LOCAL"));
        let details: serde_json::Value = serde_json::from_str(job.split('|').nth(14).unwrap()).unwrap();
        assert!(
            details["TaskNumber"] == scanners && details["FileSize"] == content.len(),
            "{name}: {details}"
        );
        assert_eq!(details["BackendBytes"].as_object().unwrap().len(), scanners.min(3));
        assert_eq!(server.sql(TOTALS), totals(20_000), "{name}");
        server.sql("TRUNCATE TABLE t");
    }
}

#[test]
fn the_last_line_for_a_key_wins_however_the_file_is_split() {
    let server = Server::with(&[("QUAYSIDE_MIN_BYTES_PER_BROKER_SCANNER", "1000")]);
    server.sql("CREATE TABLE u (k INT, line INT) UNIQUE KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 2");
    let body: String = (0..600_000).map(|line| format!("{}\t{line}\n", line % 100)).collect();
    server.write_file("a.csv", &body);
    server.load_label("job", "(DATA INFILE ('a.csv') INTO TABLE u) WITH LOCAL");
    assert_eq!(server.sql("SELECT count(*), min(line) FROM u; TRUNCATE TABLE u"), "100|599900");
    assert_loaded(&server.load("u", &[], &body), 600_000);
    assert_eq!(server.sql("SELECT count(*), min(line) FROM u"), "100|599900");
}

#[test]
fn many_scanners_finish_under_memory_pressure() {
    let server =
        Server::with(&[("QUAYSIDE_MEM_LIMIT", "1000000"), ("QUAYSIDE_MIN_BYTES_PER_BROKER_SCANNER", "1000")]);
    server.sql(TABLE);
    for part in 0..400 {
        server.write_file(&format!("{part}.csv"), csv(part * 1000..(part + 1) * 1000));
    }
    server.load_label("job", "(DATA INFILE ('*.csv') INTO TABLE t) WITH LOCAL");
    assert_eq!(server.sql(TOTALS), totals(400_000));
}
