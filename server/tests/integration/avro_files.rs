//! Avro's container files.

use arrow_avro::compression::CompressionCodec;
use arrow_avro::writer::WriterBuilder;
use arrow_avro::writer::format::AvroOcfFormat;
use serde_json::json;

use crate::load_command::{on_server, run};
use crate::support::avro::{EVERY_VALUE, MARKER, every_type, file, header, long, record, text};
use crate::support::files::{TABLE, TOTALS, batch, gzip, totals};
use crate::support::http::{ROOT, assert_failed, assert_loaded};
use crate::support::{Server, assert_has, wait_until};

const AVRO: &str = "format: avro";

/// From another implementation, in blocks of 5,000 rows.
fn written(ids: std::ops::Range<i64>, codec: Option<CompressionCodec>) -> Vec<u8> {
    let rows = batch(ids, ["id", "name"]);
    let builder = WriterBuilder::new(rows.schema_ref().as_ref().clone()).with_compression(codec);
    let mut writer = builder.build::<_, AvroOcfFormat>(Vec::new()).unwrap();
    for start in (0..rows.num_rows()).step_by(5000) {
        writer.write(&rows.slice(start, 5000.min(rows.num_rows() - start))).unwrap();
    }
    writer.finish().unwrap();
    writer.into_inner()
}

#[test]
fn every_codec_and_method_reads_the_same_rows() {
    use CompressionCodec::{Bzip2, Deflate, Snappy, ZStandard};
    let server = Server::start();
    server.sql(TABLE);
    for codec in [None, Some(Deflate), Some(Snappy), Some(ZStandard), Some(Bzip2)] {
        assert_loaded(&server.load("t", &[AVRO], written(0..12_000, codec)), 12_000);
        assert_eq!(server.sql(&format!("{TOTALS}; TRUNCATE TABLE t")), totals(12_000));
    }
    assert_loaded(&server.load("t", &[AVRO, "compress_type: gz"], gzip(&written(0..10, None))), 10);
    server.write_file("label.avro", written(10..20, Some(Snappy)));
    server.load_label("a", "(DATA INFILE ('label.avro') INTO TABLE t) WITH LOCAL");
    server.write_file("query.avro", written(20..30, None));
    server.sql("INSERT INTO t SELECT * FROM LOCAL('file_path' = 'query.avro')");
    let sql = "sql: INSERT INTO d.t SELECT id, name FROM http_stream('format' = 'avro')";
    assert_loaded(&server.call("PUT /api/_http_stream", &[ROOT, sql], written(30..40, None)), 10);
    server.write_file("command.avro", written(40..50, Some(Deflate)));
    run(on_server(&server, "command.avro -t d.t"), 0);
    server.write_file("job.avro", written(50..60, None));
    server.sql("CREATE FILE LOAD j (DATA INFILE ('job*') INTO TABLE t) WITH LOCAL PROPERTIES ('poll_interval' = '1')");
    wait_until("the job loads its file", || server.sql(TOTALS) == totals(60));
    assert_failed(&server.load("t", &[], written(0..1, None)), "set format to avro");
}

#[test]
fn every_type_keeps_its_value() {
    let server = Server::start();
    let (schema, row, table) = every_type();
    server.sql(table);
    assert_loaded(&server.load("every", &[AVRO, "timezone: +08:00"], file(&schema, 1, &row)), 1);
    assert_eq!(server.sql("SELECT * FROM every"), EVERY_VALUE);

    server.write_file("every.avro", file(&schema, 1, &row));
    let printed = run(on_server(&server, "every.avro -t d.made --create -o timezone=+08:00"), 0);
    for column in ["`price` decimal(38,9)", "`day` date", "`m` map<text,bigint>", "`q` struct<x:int,y:text>"]
    {
        assert_has(&printed, column);
    }
    assert_eq!(server.sql("SELECT * FROM made").replace("250000", "250"), EVERY_VALUE);

    server.write_file("raw.avro", file(&record("r", &[("b", json!("bytes"))]), 1, &text([0, 0xFF])));
    assert_eq!(server.sql("SELECT hex(b) FROM LOCAL('file_path' = 'raw.avro')"), "00FF");
}

#[test]
fn a_row_that_does_not_fit_is_rejected_and_replayed() {
    let server = Server::start();
    server.sql("CREATE TABLE t (id BIGINT, name VARCHAR(2)) DUPLICATE KEY(id)");
    assert_loaded(&server.load("t", &[AVRO, "label: l", "max_filter_ratio: 1"], written(0..12, None)), 10);
    assert_eq!(server.sql("SELECT line FROM information_schema.load_rejects ORDER BY 1"), "11\n12");
    server.sql("ALTER TABLE t MODIFY COLUMN name VARCHAR(9); REPLAY LOAD l WITH LABEL again");
    assert_eq!(server.sql(TOTALS), totals(12));
}

#[test]
fn a_damaged_file_fails_its_load_and_nothing_else() {
    let server = Server::start();
    server.sql(TABLE);
    let of = |name| record("r", &[("id", json!("long")), ("name", name)]);
    let plain = of(json!("string"));
    let row = [long(1), text("n1")].concat();
    let one = |name, bytes: &[u8]| file(&of(name), 1, &[&long(1), bytes].concat());
    let packed =
        |codec, block: &[u8]| [header(&plain, codec), long(1), text(block), MARKER.to_vec()].concat();
    let mut doubling = record("t0", &[("a", json!("null"))]);
    for level in 1..30 {
        doubling = record(&format!("t{level}"), &[("a", doubling), ("b", json!(format!("t{}", level - 1)))]);
    }
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 2});
    let cases = [
        (file(&plain, 2, &row), "record 2: field id: it ends in the middle"),
        (file(&plain, 0, &row), "more than its 0 records"),
        (file(&plain, -1, &row), "claims -1 records"),
        (file(&record("r", &[("id", json!("null"))]), i64::MAX, &[]), "claims 9223372036854775807 records"),
        ([header(&plain, "null"), long(1), long(1 << 40)].concat(), "claims 1099511627776 bytes"),
        ([header(&plain, "null"), long(1), text(&row), vec![0; 16]].concat(), "marker"),
        (one(json!("string"), &long(i64::MAX)), "ends in the middle"),
        (one(json!("string"), &long(-2)), "a length is -2"),
        (one(json!("string"), &text([0xFF])), "not UTF-8"),
        (one(json!("long"), &[0xFF; 11]), "more than 64 bits"),
        (one(json!(["null", "string"]), &long(2)), "no choice 2"),
        (one(json!({"type": "array", "items": "null"}), &long(i64::MAX)), "claim to hold over"),
        (one(decimal, &text([100])), "more than the 2 digits"),
        (one(json!(["null", "r"]), &long(0)), "r contains itself"),
        (one(doubling, &[]), "over 100000 parts"),
        (file(&json!("long"), 1, &long(1)), "not records"),
        (packed("snappy", &[0xFF, 0xFF, 0xFF, 0xFF, 0x01, 0, 0, 0, 0]), "expands to over"),
        (packed("snappy", &[0, 1, 2, 3, 4]), "checksum"),
        (packed("xz", &row), "not a whole Avro file"),
        (packed("brotli", &row), "codec 'brotli'"),
    ];
    for (body, cause) in cases {
        assert_failed(&server.load("t", &[AVRO], body), cause);
    }
    let whole = file(&plain, 1, &row);
    for length in (1..whole.len()).filter(|length| *length != header(&plain, "null").len()) {
        assert_failed(&server.load("t", &[AVRO], &whole[..length]), "cut short");
    }
    assert_eq!(server.sql("SELECT count(*) FROM t"), "0");

    let (schema, row, table) = every_type();
    server.sql(table);
    for place in 0..row.len() {
        let mut damaged = row.clone();
        damaged[place] ^= 0xA5;
        let reply = server.load("every", &[AVRO, "dry_run: true"], file(&schema, 1, &damaged));
        assert!(reply["Status"].is_string(), "{reply}");
    }
    assert!(!server.log().contains("panic"), "{}", server.log());
}
