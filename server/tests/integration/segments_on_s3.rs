//! A data directory whose segments are in MinIO. The SQL suites cover what it answers.

mod backups;
mod rejected_rows;

use std::path::Path;
use std::process::Command;

use rand::distr::{Alphanumeric, SampleString};

use crate::support::files::{TABLE, TOTALS, csv, totals};
use crate::support::http::assert_loaded;
use crate::support::services::Service;
use crate::support::{BINARY, Server, assert_has, wait_until};

/// All that a command on a data directory prints.
fn run(arguments: &[&str], data: &Path, storage: &[(&str, String)]) -> String {
    let ran = Command::new(BINARY)
        .env_clear()
        .envs(storage.iter().cloned())
        .args(arguments)
        .arg("--data-dir")
        .arg(data)
        .output()
        .unwrap();
    String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap()
}

/// The key and size of each object of the bucket `private` whose key starts with `prefix`.
fn objects(s3: &Service, prefix: &str) -> Vec<(String, u64)> {
    let listing = s3.request(&format!("private?list-type=2&prefix={}", prefix.replace('/', "%2F")), &[]);
    let text =
        |object: &str, tag: &str| object.split(tag).nth(1).unwrap().split('<').next().unwrap().to_owned();
    let objects = listing.split("<Contents>").skip(1);
    objects.map(|object| (text(object, "<Key>"), text(object, "<Size>").parse().unwrap())).collect()
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_backup_restores_to_a_disk_or_to_an_empty_folder_and_never_shares_one() {
    let (s3, backups) = (Service::up("s3"), tempfile::tempdir().unwrap());
    let ((folder, storage), (other_folder, other)) = (s3.storage(), s3.storage());
    let server = Server::on_storage(&storage, &[("QUAYSIDE_BACKUP_DIR", backups.path().to_str().unwrap())]);
    server.sql(TABLE);
    (0..2).for_each(|part| assert_loaded(&server.load("t", &[], csv(part * 100..part * 100 + 100)), 100));
    assert!(server.segments().is_empty() && s3.segments(&folder).len() == 2);
    server.sql("BACKUP TO 'monday'; TRUNCATE TABLE t FORCE; INSERT INTO t VALUES (0, 'n0')");
    wait_until("the old segments are deleted", || s3.segments(&folder).len() == 1);

    let (backup, query) = (backups.path().join("monday"), ["sql", "-d", "d", "-c", TOTALS]);
    let whole = totals(200).replace('|', "\t");
    assert_has(run(&query, &backup, &[]), &whole);
    assert_has(run(&query, &backup, &storage), "holds files of another data directory");
    assert_has(run(&query, &backup, &other), &whole);
    assert_eq!(
        (s3.segments(&other_folder).len(), backup.join("segments").read_dir().unwrap().count()),
        (2, 0)
    );
    assert_has(run(&query, &backup, &[]), &format!("its segments are in s3://private/{other_folder}/"));
    assert_has(run(&query, &backup, &storage), "does not hold this directory's segments");

    assert_has(run(&["check"], &backup, &other), "2 segments");
    let name = s3.segments(&other_folder).remove(0);
    s3.put(&format!("private/{other_folder}/{name}"), vec![0; 100_000]);
    assert_has(run(&["check"], &backup, &other), &format!("segment {name} is damaged"));
    s3.put(&format!("private/{folder}/stray.parquet"), "left by a crash");
    let server = server.crash();
    wait_until("the stray is deleted", || s3.segments(&folder).len() == 1);
    assert_eq!(server.sql(TOTALS), totals(1));
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn the_cache_serves_what_fits_in_it_and_a_large_segment_goes_in_parts() {
    let s3 = Service::up("s3");
    let (folder, storage) = s3.storage();
    let server = Server::on_storage(&storage, &[("QUAYSIDE_STORAGE_CACHE_BYTES", "12000000")]);
    // Tablets that are folded as they are read do not go through the cache of decoded columns.
    server.sql(
        "CREATE TABLE t (id INT, noise STRING REPLACE_IF_NOT_NULL) AGGREGATE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 16 \
         PROPERTIES ('disable_auto_compaction' = 'true')",
    );
    let noise: Vec<String> =
        (0..1800).map(|_| Alphanumeric.sample_string(&mut rand::rng(), 10_000)).collect();
    assert_loaded(
        &server.load(
            "t",
            &[],
            (0..).zip(&noise).map(|(id, noise)| format!("{id}\t{noise}\n")).collect::<String>(),
        ),
        1800,
    );
    let ([name], all, one) =
        (&s3.segments(&folder)[..], "SELECT sum(length(noise)) FROM t", "SELECT noise FROM t WHERE id = 7")
    else {
        panic!("not one segment")
    };
    let object = format!("private/{folder}/{name}");
    assert_has(s3.request(&object, &["-I"]), "-2\"");
    server.sql("INSERT INTO t SELECT id, NULL FROM t");
    assert_eq!([server.sql(all), server.sql(all), server.sql(one)], ["18000000", "18000000", &noise[7]]);
    s3.request(&object, &["-X", "DELETE"]);
    assert_eq!(server.sql(one), noise[7]);
    assert_has(server.error(all), name);
}
