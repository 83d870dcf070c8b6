//! Directories that earlier builds wrote, and damaged ones.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::files::{TABLE, TOTALS, csv, totals};
use crate::support::http::{ROOT, assert_loaded};
use crate::support::{BINARY, Server, assert_has, output};

pub(crate) const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
/// A fixture's labels, jobs and prepared load must outlive any clock.
pub(crate) const FOR_EVER: [(&str, &str); 3] = [
    ("QUAYSIDE_LABEL_KEEP_MAX_SECOND", "30000000000"),
    ("QUAYSIDE_STREAM_LOAD_DEFAULT_PRECOMMIT_TIMEOUT_SECOND", "30000000000"),
    ("QUAYSIDE_CATALOG_TRASH_EXPIRE_SECOND", "30000000000"),
];

pub(crate) fn copy(from: &Path, to: &Path) {
    _ = fs::remove_dir_all(to);
    fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name();
        match name.to_str().unwrap() {
            "segments" => copy(&entry.path(), &to.join(name)),
            "LOCK" | "catalog.db-shm" | "rejected-rows" | "quayside-scratch" => {}
            _ => drop(fs::copy(entry.path(), to.join(name)).unwrap()),
        }
    }
}

/// Everything that `quayside check` prints.
fn check(data: &Path) -> Result<String, String> {
    let ran = Command::new(BINARY).args(["check", "--data-dir"]).arg(data).output().unwrap();
    let text = String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
    if ran.status.success() { Ok(text) } else { Err(text) }
}

fn flip(path: &Path, position: impl FnOnce(&[u8]) -> usize) {
    let mut bytes = fs::read(path).unwrap();
    let position = position(&bytes);
    bytes[position] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[track_caller]
pub(crate) fn assert_whole(server: &Server) {
    let script = fs::read_to_string(Path::new(FIXTURES).join("answers.txt")).unwrap();
    for (query, answer) in script.trim().split("\n\n").map(|case| case.split_once('\n').unwrap()) {
        assert_eq!(server.sql(query), answer, "{query}");
    }
    assert_has(server.job("job"), "|FINISHED|");
    assert_has(server.error("INSERT INTO t WITH LABEL job VALUES (1, 'x')"), "already been used");
    assert!(
        server
            .connect("user=reader password=pw dbname=d")
            .is_ok_and(|reader| server.try_sql_on(&reader, "SELECT * FROM t").is_ok())
    );
    assert_eq!(
        server.call("PUT /api/d/_stream_load_2pc", &[ROOT, "label: prepared", "txn_operation: commit"], "")["status"],
        "Success"
    );
    assert_eq!(
        server.sql(&format!("RECOVER TABLE dropped; {TOTALS}; SELECT * FROM dropped")),
        format!("{}\n1", totals(30))
    );
}

#[test]
fn every_fixture_opens_whole() {
    let fixtures: Vec<_> = Path::new(FIXTURES)
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
        .collect();
    assert!(!fixtures.is_empty());
    for fixture in fixtures {
        assert_whole(&Server::with(&FOR_EVER).crash_and(|data| {
            copy(&fixture, &data);
            assert_has(check(&data).unwrap(), "0 stray files");
        }));
    }
}

/// With `QUAYSIDE_WRITE_FIXTURE=format-N`, it also keeps the directory.
#[test]
fn a_new_fixture_opens_whole() {
    let server = Server::with(&FOR_EVER);
    server.sql(&format!("{TABLE} PROPERTIES ('group_commit_interval_ms' = '3600000')"));
    server.sql(&fs::read_to_string(Path::new(FIXTURES).join("contents.sql")).unwrap());
    server.write_file("a.csv", csv(0..10));
    server.load_label("job", "(DATA INFILE ('a.csv') INTO TABLE t) WITH LOCAL");
    assert_loaded(&server.load("t", &["two_phase_commit: true", "label: prepared"], csv(20..30)), 10);
    assert_loaded(&server.load("t", &["group_commit: async_mode"], csv(10..20)), 10);
    assert_whole(&server.crash_and(|data| {
        // This folds the log into the catalog, and replays nothing.
        output(Command::new(BINARY).args(["check", "--data-dir"]).arg(&data));
        std::env::var_os("QUAYSIDE_WRITE_FIXTURE")
            .inspect(|name| copy(&data, &Path::new(FIXTURES).join(name)));
    }));
}

#[test]
fn damage_to_any_file_is_found_and_named() {
    let server = Server::start();
    server.sql(TABLE);
    (0..3).for_each(|part| {
        assert_loaded(
            &server.load("t", &[&format!("label: label{part}")], csv(part * 100..part * 100 + 100)),
            100,
        )
    });
    assert_has(check(&server.data()).unwrap_err(), "another Quayside has it open");
    let (segment, copies) = (server.segments().remove(0), tempfile::tempdir().unwrap());
    let name = segment.file_name().unwrap().to_str().unwrap();
    let server = server.crash_and(|data| {
        let damaged = |damage: &dyn Fn(&Path)| {
            copy(&data, copies.path());
            damage(copies.path());
            let refusal = check(copies.path()).unwrap_err();
            assert_eq!(check(copies.path()), Err(refusal.clone()), "checking changed the directory");
            refusal
        };
        assert_has(
            damaged(&|copy| flip(&copy.join("catalog.db-wal"), |log| log.len() * 3 / 4)),
            "catalog.db: it holds",
        );
        assert_has(
            damaged(&|copy| fs::remove_file(copy.join("catalog.db-wal")).unwrap()),
            "catalog.db: it holds",
        );
        assert_has(check(&data).unwrap(), "3 segments");
        for text in [name, "\"row_groups\":{\"start\":", "label1"] {
            let after = |bytes: &[u8]| {
                bytes
                    .windows(text.len())
                    .enumerate()
                    .filter(|(_, found)| *found == text.as_bytes())
                    .map(|(at, _)| at + text.len())
                    .collect::<Vec<_>>()
            };
            let flip_all = |copy: &Path| {
                after(&fs::read(copy.join("catalog.db")).unwrap())
                    .into_iter()
                    .for_each(|at| flip(&copy.join("catalog.db"), |_| at - 1))
            };
            assert_has(damaged(&flip_all), "fail their checksum");
        }
        let places: [fn(&[u8]) -> usize; 2] = [|_| 40, |bytes| bytes.len() - 20];
        for place in places {
            assert_has(damaged(&|copy| flip(&copy.join("segments").join(name), place)), name);
        }
        assert_has(damaged(&|copy| fs::remove_file(copy.join("segments").join(name)).unwrap()), name);
        assert_has(damaged(&|copy| fs::write(copy.join("segments").join(name), "PAR1").unwrap()), name);
    });
    assert_eq!(server.sql(TOTALS), totals(300));
}
