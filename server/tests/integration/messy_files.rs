//! One table, saved as spreadsheets and other programs save it. Each file is refused with the option that
//! mends it, or needs none, and then gives the same rows.

use crate::support::http::{assert_failed, assert_loaded};
use crate::support::{Server, assert_has};

const CLEAN: &str = "1,Zoë,2.50,2024-01-02\n2,Bo,3.00,2024-02-03\n";
const ROWS: &str = "1|Zoë|2.50|2024-01-02\n2|Bo|3.00|2024-02-03";

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

#[test]
fn each_gives_the_clean_rows_or_names_its_remedy() {
    let server = Server::start();
    server.sql("CREATE TABLE t (id INT, name VARCHAR(9), price DECIMAL(6, 2), day DATE)");
    let changed = |from: &str, to: &str| CLEAN.replace(from, to).into_bytes();
    let mapped = |rule: &str| format!("columns: id, name, price, day, {rule}");
    let cases: [(Vec<u8>, &str, &str); 17] = [
        (format!("\u{feff}{CLEAN}").into(), "", ""),
        (changed("\n", "\r\n"), "", ""),
        (changed("\n", "\n\n"), "", ""),
        (changed("2024-01-02", "2024/1/2"), "", ""),
        (changed("\n", "\r"), "line_delimiter", "line_delimiter: \\r"),
        (changed(",", ";"), "separated by ';'", "column_separator: ;"),
        (changed("\n", ",\n"), "ends with a separator", "columns: id, name, price, day, nothing"),
        (changed("\n", "\n,,,\n"), "blank_rows", "blank_rows: skip"),
        (format!("Sales report\n{CLEAN}").into(), "skip_lines", "skip_lines: 1"),
        (format!("id,name,price,day\n{CLEAN}").into(), "csv_with_names", "format: csv_with_names"),
        (
            format!("\"{}\"", CLEAN.trim().replace(',', "\",\"").replace('\n', "\"\n\"")).into(),
            "enclose",
            "enclose: \"",
        ),
        (
            changed("2.50", "2;50")
                .iter()
                .map(|&byte| match byte {
                    b',' => b'|',
                    b';' => b',',
                    other => other,
                })
                .collect(),
            "separated by '|'",
            &format!("column_separator: |\n{}", mapped("price = replace(price, ',', '.')")),
        ),
        (
            CLEAN.replace("2024-01-02", "02.01.2024").replace("2024-02-03", "03.02.2024").into(),
            "str_to_date",
            &mapped("day = str_to_date(day, '%d.%m.%Y')"),
        ),
        (CLEAN.chars().map(|character| character as u8).collect(), "Set encoding", "encoding: windows-1252"),
        (utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes), "set encoding to utf-16", "encoding: utf-16"),
        (utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes), "set encoding to utf-16", "encoding: utf-16"),
        (utf16(CLEAN, u16::to_be_bytes), "set encoding to utf-16be", "encoding: utf-16be"),
    ];
    for (file, hint, remedy) in cases {
        let mut headers = vec!["column_separator: ,"];
        if !hint.is_empty() {
            assert_failed(&server.load("t", &headers, &file), hint);
            headers.retain(|_| !remedy.contains("column_separator"));
            headers.extend(remedy.lines());
        }
        assert_loaded(&server.load("t", &headers, &file), 2);
        assert_eq!(server.sql("SELECT * FROM t ORDER BY id; TRUNCATE TABLE t"), ROWS, "{remedy}");
    }
}

#[test]
fn encoding_and_blank_rows_work_for_files_too() {
    let server = Server::with(&[("QUAYSIDE_MIN_BYTES_PER_BROKER_SCANNER", "10")]);
    server.sql("CREATE TABLE t (id INT, name VARCHAR(9), price DECIMAL(6, 2), day DATE)");
    server.write_file("a.csv", utf16(&format!("\u{feff}{CLEAN},,,\r\n"), u16::to_le_bytes));
    let query = |more: &str| {
        format!(
            "SELECT * FROM LOCAL('file_path' = 'a.csv', 'format' = 'csv', 'column_separator' = ','{more}) ORDER BY 1"
        )
    };
    assert_has(server.error(&query("")), "set encoding");
    assert_has(server.error(&query(", 'encoding' = 'utf-16'")), "blank_rows");
    assert_has(server.error(&query(", 'encoding' = 'klingon'")), "unknown encoding");
    assert_eq!(server.sql(&query(", 'encoding' = 'utf-16', 'blank_rows' = 'skip'")), ROWS);
    server.load_label("job", "(DATA INFILE ('a.csv') INTO TABLE t COLUMNS TERMINATED BY ',' PROPERTIES ('encoding' = 'utf-16', 'blank_rows' = 'load')) WITH LOCAL");
    assert_loaded(&server.load("t", &["strict_mode: false"], "\t\t\t"), 1);
    assert_eq!(server.sql("SELECT count(*), count(id) FROM t"), "4|2");
    let odd = [utf16("3\tx\t1\t2024-01-01", u16::to_le_bytes), vec![b'x']].concat();
    assert_failed(&server.load("t", &["encoding: utf-16", "max_filter_ratio: 1"], odd), "not valid UTF-16LE");
}
