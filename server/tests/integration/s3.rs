use crate::support::files::{TABLE, TOTALS, csv, parquet, totals};
use crate::support::services::Service;
use crate::support::{Server, assert_has};

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn insert_shares_files_among_the_backends_and_loads_once() {
    let (s3, server) = (Service::up("s3"), Server::with(&[("QUAYSIDE_BACKENDS", "3")]));
    (0..6).for_each(|part| {
        s3.put(&format!("private/insert/part-{part}.parquet"), parquet(part * 3000..(part + 1) * 3000))
    });
    server.sql(TABLE);
    let source = format!(
        "S3('uri' = 's3://private/insert/part-{{0..5}}.parquet', 'format' = 'parquet', {})",
        s3.s3_properties()
    );
    let insert = format!("INSERT INTO t WITH LABEL once SELECT * FROM {source}");
    let plans =
        [server.sql(&format!("EXPLAIN VERBOSE {insert}")), server.sql(&format!("EXPLAIN ANALYZE {insert}"))];
    for backend in server.sql("SHOW BACKENDS").lines().map(|row| row.split('|').next().unwrap()) {
        plans.iter().for_each(|plan| assert_has(plan, backend));
    }
    assert_has(server.error(&insert), "has already been used");
    assert_eq!(server.sql(TOTALS), totals(18_000));
    assert!(!format!("{plans:?}{}{}", server.job("once"), server.log()).contains(s3.get("QS_S3_SECRET_KEY")));
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn access_is_what_the_keys_allow() {
    let (s3, server) = (Service::up("s3"), Server::start());
    ["public", "private"].iter().for_each(|bucket| s3.put(&format!("{bucket}/access/a%20b.csv"), csv(0..4)));
    let endpoint = s3.get("QS_S3_ENDPOINT");
    let count = |uri: &str, more: &str| {
        server.try_sql(&format!("SELECT count(*) FROM S3('uri' = '{uri}', 'format' = 'csv'{more})"))
    };
    let (anonymous, signed) =
        (format!(", 's3.endpoint' = '{endpoint}'"), format!(", {}", s3.s3_properties()));
    assert_eq!(count("s3://public/access/*", &anonymous).unwrap(), "4");
    assert_eq!(count(&format!("{endpoint}/public/access/a%20b.csv"), "").unwrap(), "4");
    assert_eq!(count("s3://private/access/a b.csv", &signed).unwrap(), "4");
    assert_has(count("s3://private/access/*", &anonymous).unwrap_err(), "AccessDenied");
    let refusal =
        count("s3://private/access/*", &signed.replace(s3.get("QS_S3_SECRET_KEY"), "hush-hush")).unwrap_err();
    assert_has(&refusal, "SignatureDoesNotMatch");
    assert!(!refusal.contains("hush"));
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn virtual_host_style_is_signed_rightly() {
    let s3 = Service::up("s3");
    s3.put("private/hosted/a.csv", csv(0..4));
    // As its own proxy, MinIO is reached without resolving private.localhost.
    let server = Server::with(&[("http_proxy", s3.get("QS_S3_ENDPOINT"))]);
    let properties = s3.s3_properties().replace("127.0.0.1", "localhost");
    let source = format!(
        "S3('uri' = 's3://private/hosted/*', 'format' = 'csv', 'use_path_style' = 'false', {properties})"
    );
    assert_eq!(server.sql(&format!("SELECT count(*) FROM {source}")), "4");
}
