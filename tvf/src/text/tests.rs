use arrow::array::AsArray;
use futures::executor::block_on;
use quayside_types::{ColumnType, Zone, parse};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::cells::Cells;
use super::csv::{Scanner, Splitter};
use super::documents::DocumentFramer;
use super::marks::Marks;
use super::*;
use crate::options::CsvOptions;
use crate::{Decoded, Field, ReadOptions};

fn reader(properties: &[(&str, &str)]) -> Arc<Reader> {
    let options = ReadOptions::take(&mut properties.iter().copied().collect()).unwrap();
    let field =
        |name: &str| Field { name: name.to_owned(), column_type: Some(ColumnType::String), default: None };
    Arc::new(Reader::new(options, vec![field("a"), field("b")], parse::Options::cast(Zone::UTC)))
}

/// Each row or rejected record with its line, when `body` arrives bytewise and is cut into small chunks.
fn rows(reader: &Arc<Reader>, body: &[u8], chunk_bytes: usize) -> Result<Vec<(u64, String)>, String> {
    let input = stream::iter(body.iter().map(|&byte| Ok(vec![byte].into())).collect::<Vec<_>>()).boxed();
    let format = reader.options.format("");
    let chunks = if format == Format::Json && !reader.options.json.by_line {
        frames(Framing { chunk_bytes, ..Framing::new(reader, input, DocumentFramer::new(true), true) })
    } else {
        frames(Framing {
            chunk_bytes,
            ..Framing::new(reader, input, LineFramer::new(reader, format, None), true)
        })
    };
    let mut rows = Vec::new();
    // All is framed first, so that which of two errors is met does not depend on the size of a chunk.
    for chunk in block_on(chunks.try_collect::<Vec<_>>()).map_err(|e| e.to_string())? {
        let decoded = piece(reader, format, chunk, &Arc::default()).decode().map_err(|e| e.to_string())?;
        rows.extend(described(&decoded));
    }
    rows.sort();
    Ok(rows)
}

fn described(decoded: &Decoded) -> Vec<(u64, String)> {
    let rejected = decoded.malformed.iter().map(|bad| (bad.line, format!("rejected {}", bad.record.text)));
    let mut rows = Vec::from_iter(rejected);
    for row in 0..decoded.rows {
        let cell = |field: usize| {
            decoded.columns[field].as_ref().unwrap().as_string::<i32>().iter().nth(row).unwrap()
        };
        rows.push((
            decoded.line(row),
            format!("{}|{}", cell(0).unwrap_or("NULL"), cell(1).unwrap_or("NULL")),
        ));
    }
    rows.sort();
    rows
}

fn random_text(random: &mut StdRng, tokens: &[&[u8]]) -> Vec<u8> {
    (0..random.random_range(0..90))
        .flat_map(|_| tokens[random.random_range(0..tokens.len())])
        .copied()
        .collect()
}

#[test]
fn chunk_boundaries_never_change_csv() {
    let mut random = StdRng::seed_from_u64(3);
    let readers = [
        reader(&[("column_separator", ",")]),
        reader(&[
            ("column_separator", ","),
            ("enclose", "\""),
            ("escape", "\\"),
            ("format", "csv_with_names"),
        ]),
        reader(&[
            ("column_separator", ",,"),
            ("line_delimiter", "\n\n"),
            ("enclose", "\""),
            ("skip_lines", "2"),
        ]),
    ];
    let tokens: [&[u8]; 11] =
        [b"a", b"b", b",", b",,", b"\n", b"\n\n", b"\r\n", b"\"", b"\\", b"\\N", b"\xC3"];
    for _ in 0..1500 {
        let body = random_text(&mut random, &tokens);
        for reader in &readers {
            assert_eq!(
                rows(reader, &body, random.random_range(8..20)),
                rows(reader, &body, 1000),
                "{:?}",
                body.escape_ascii().to_string()
            );
        }
    }
}

#[test]
fn the_masked_splitter_agrees_with_the_general_one() {
    let mut random = StdRng::seed_from_u64(4);
    let csv =
        |given: &[(&str, &str)]| reader(&[given, &[("column_separator", ",")]].concat()).options.csv.clone();
    let (quotes, escapes) = (("enclose", "\""), ("escape", "\\"));
    let postgres = |null: &str, given| CsvOptions { postgres_null: Some(null.into()), ..csv(given) };
    let dialects = [
        csv(&[("trim_double_quotes", "true")]),
        csv(&[quotes]),
        csv(&[("enclose", "'")]),
        csv(&[quotes, escapes]),
        postgres("", &[quotes]),
        postgres("\\N", &[escapes]),
    ];
    let tokens: [&[u8]; 15] = [
        b"abc",
        b",",
        b",",
        b"\n",
        b"\n",
        b"\r",
        b",\"a\"",
        b",\"\"\"\n,\"",
        b"\n\"\"",
        b"\\N",
        b"\xFF",
        b"\\xC3",
        b"\"",
        b",\"\\t\"",
        b"\\",
    ];
    let mut quoted = 0;
    for options in dialects.iter().cycle().take(18_000) {
        let kinds = random.random_range(9..=tokens.len());
        let body = random_text(&mut random, &tokens[..kinds]);
        let Some(marks) = Marks::find(options, &body) else { continue };
        quoted += usize::from(marks.has_quoted_delimiter);
        let scanner = Scanner::new(options, &body);
        assert_eq!(
            marks.last_record_end(),
            std::iter::successors(scanner.record_end(0), |&start| scanner.record_end(start)).last()
        );
        let [mut fast, mut plain] =
            [(); 2].map(|()| Splitter::new(options, &body, Cells::new(2, Vec::new()), 1));
        fast.split_marked(&marks);
        plain.split_any();
        assert_eq!(
            summary(&body, fast.out),
            summary(&body, plain.out),
            "{:?}",
            body.escape_ascii().to_string()
        );
    }
    assert!(quoted > 1000);
}

#[test]
fn a_csv_message_reads_the_same_among_others_as_alone() {
    let mut random = StdRng::seed_from_u64(8);
    let reader = reader(&[("column_separator", ","), ("enclose", "\"")]);
    let tokens = ["a,b", "a,b", "a,b", "\"c,\",\\N", "\n", "\r", "\"", ""];
    let read = |values: &[String]| {
        let mut messages = Messages::default();
        values.iter().for_each(|value| messages.push(0, 0, value.as_bytes(), None));
        described(&reader.read_messages(messages).decode().unwrap())
    };
    for _ in 0..3000 {
        let mut value =
            |_| String::from_iter((0..random.random_range(1..3)).map(|_| tokens[random.random_range(0..8)]));
        let values = Vec::from_iter((0..3).map(&mut value));
        let alone = (0..)
            .zip(values.chunks(1))
            .flat_map(|(at, one)| read(one).into_iter().map(move |row| (at, row.1)));
        assert_eq!(read(&values), Vec::from_iter(alone), "{values:?}");
    }
}

/// The text of every cell, and the line of every row and of every rejected record.
fn summary(body: &[u8], out: Cells) -> impl PartialEq + std::fmt::Debug + use<> {
    let all = [body, &out.scratch].concat();
    let texts: Vec<_> =
        out.cells.iter().map(|cell| all.get(cell.range()).map(<[u8]>::to_vec).ok_or(*cell)).collect();
    (texts, out.records, out.malformed.iter().map(|bad| bad.line).collect::<Vec<_>>())
}

#[test]
fn a_json_line_reads_the_same_after_others_as_alone() {
    let mut random = StdRng::seed_from_u64(7);
    let paths = ["", r#"["$.a.b", "$.c.a"]"#, r#"["$.a", "$.a.b"]"#, r#"["$.b[0]", "$.c.a.b"]"#];
    let values = [
        "0",
        "-12",
        "1234567890123.50",
        "\"\"",
        "\"é, a longer text\"",
        "null",
        "true",
        "false",
        "[]",
        "[1, \"]\",null]",
    ];
    let odd_values = [
        "01",
        "1.",
        "-",
        "1e3",
        "\"a\\\"b\"",
        "\"\t\"",
        "\"a",
        "nul",
        "truer",
        "[1,]",
        "[1 2]",
        "[[1]]",
        "{}",
        "{\"a\":2}",
        "",
        "1}{\"a\":3",
        "1 ",
    ];
    for _ in 0..2000 {
        let names = ["a", "b", "A", "c", "a much longer key", "a long key"];
        // A member is a path of keys, so that it may be within objects.
        let members: Vec<Vec<&str>> = (0..random.random_range(1..5))
            .map(|_| {
                (0..random.random_range(0..4).max(1)).map(|_| names[random.random_range(0..6)]).collect()
            })
            .collect();
        let space = ["", " "][random.random_range(0..2)];
        let (are_optional, mut order) = (random.random_bool(0.5), random.clone());
        let margin = if random.random_bool(0.3) { space } else { "" };
        let paths = paths[random.random_range(0..paths.len())];
        let options = Vec::from_iter(
            [("format", "json"), ("jsonpaths", paths)].into_iter().filter(|(_, given)| !given.is_empty()),
        );
        let mut member = |keys: &Vec<&str>| {
            let from = if random.random_bool(0.1) { &odd_values[..] } else { &values };
            let (opening, closing) = (keys.join("\":{\""), format!("{space}}}").repeat(keys.len() - 1));
            format!("\"{opening}\":{space}{}{closing}", from[random.random_range(0..from.len())])
        };
        let mut lines: Vec<String> = (0..12)
            .map(|_| {
                let mut members = Vec::from_iter(members.iter().map(&mut member));
                if are_optional {
                    members.shuffle(&mut order);
                    members.truncate(order.random_range(1..5));
                }
                format!("{margin}{{{}}}{margin}\n", members.join(&format!(",{space}")))
            })
            .collect();
        let by_line = reader(&options);
        let alone = |lines: &[String]| {
            let each = (1..).zip(lines).flat_map(|(number, line)| {
                rows(&by_line, line.as_bytes(), 1000).unwrap().into_iter().map(move |(_, row)| (number, row))
            });
            Vec::from_iter(each)
        };
        assert_eq!(rows(&by_line, lines.concat().as_bytes(), 10_000).unwrap(), alone(&lines), "{lines:?}");

        lines.retain(|line| quayside_types::json::compact(line.as_bytes()).is_some());
        let in_array = reader(&[&options[..], &[("strip_outer_array", "true")]].concat());
        let array = format!("[{}]", lines.join(","));
        assert_eq!(rows(&in_array, array.as_bytes(), 10_000).unwrap(), alone(&lines), "{array}");
    }
}

#[test]
fn quoted_line_breaks_count_as_lines() {
    let reader = reader(&[("column_separator", ","), ("enclose", "\"")]);
    let expected =
        [(1, "x\ny|1"), (3, "rejected z"), (5, "q\"r|\\N")].map(|(line, row)| (line, row.to_owned()));
    assert_eq!(rows(&reader, b"\"x\ny\",1\nz\n\n\"q\"\"r\",\"\\N\"\r\n", 1000).unwrap(), expected);
    assert!(rows(&reader, b"1,2\n3,\"4\n5,6\n", 1000).unwrap_err().contains("line 2 is never closed"));
}

#[test]
fn an_outer_array_streams_and_must_be_whole() {
    let reader = reader(&[("format", "json"), ("strip_outer_array", "true")]);
    let body = br#"[ {"a": "]\"}", "b": [1, {"a": 2}]},
        {"A": 1, "a": true, "B": null}, 7 ] [{"b": "\u00e9"}]"#;
    let expected = [(1, r#"]"}|[1, {"a": 2}]"#), (2, "1|NULL"), (2, "NULL|é"), (2, "rejected 7")]
        .map(|(line, row)| (line, row.to_owned()));
    for chunk_bytes in 8..60 {
        assert_eq!(rows(&reader, body, chunk_bytes).unwrap(), expected);
    }
    let first_array = body.iter().position(|&byte| byte == b'7').unwrap() + 2;
    for length in 1..=first_array {
        assert!(rows(&reader, &body[..length], 1000).is_err(), "{length} bytes were taken for a whole array");
    }
}
