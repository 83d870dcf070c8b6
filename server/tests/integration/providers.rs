//! The requests that each provider's properties lead to.

use crate::support::files::{TABLE, TOTALS, csv, parquet, totals};
use crate::support::mock_store::MockStore;
use crate::support::{Server, assert_has};

#[test]
fn each_provider_signs_with_the_keys_it_was_given() {
    let server = Server::start();
    server.sql(TABLE);
    let signed = "authorization: aws4-hmac-sha256 credential=id/";
    let cases = [
        (
            "s3",
            "S3 ('AWS_ENDPOINT' = '@', 'AWS_ACCESS_KEY' = 'id', 'AWS_SECRET_KEY' = 's', 'AWS_TOKEN' = 'tk')",
            "x-amz-security-token: tk",
        ),
        (
            "s3",
            "S3 ('provider' = 'COS', 'cos.endpoint' = '@', 'cos.access_key' = 'id', 'cos.secret_key' = 's', 'cos.region' = 'r')",
            "/r/s3/aws4_request",
        ),
        (
            "s3",
            "S3 ('provider' = 'GCP', 's3.endpoint' = '@', 's3.access_key' = 'id', 's3.secret_key' = 's')",
            signed,
        ),
        (
            "s3",
            "S3 ('provider' = 'AZURE', 's3.endpoint' = '@', 's3.access_key' = 'id', 's3.secret_key' = 'a2V5')",
            "authorization: sharedkey id:",
        ),
        (
            "oss",
            "BROKER b ('fs.oss.endpoint' = '@', 'fs.oss.accessKeyId' = 'id', 'fs.oss.accessKeySecret' = 's')",
            signed,
        ),
        (
            "obs",
            "BROKER b ('fs.obs.endpoint' = '@', 'fs.obs.access.key' = 'id', 'fs.obs.secret.key' = 's')",
            signed,
        ),
        (
            "bos",
            "BROKER b ('fs.bos.endpoint' = '@', 'fs.bos.access.key' = 'id', 'fs.bos.secret.access.key' = 's')",
            signed,
        ),
    ];
    for (index, (scheme, storage, expected)) in cases.into_iter().enumerate() {
        let store = MockStore::serving(csv(index as i64..index as i64 + 1));
        let storage = storage.replace('@', &store.endpoint);
        server.load_label(
            &format!("job{index}"),
            &format!("(DATA INFILE ('{scheme}://b/k') INTO TABLE t) WITH {storage}"),
        );
        let read = store.state().requests.pop().unwrap();
        ["get /b/k ", "if-match: \"v0\"", expected].iter().for_each(|part| assert_has(&read, part));
    }
    assert_eq!(server.sql(TOTALS), totals(7));
}

#[test]
fn without_keys_requests_are_unsigned_whatever_the_environment_holds() {
    let server = Server::with(&[("AWS_ACCESS_KEY_ID", "server"), ("AWS_SECRET_ACCESS_KEY", "server")]);
    for provider in ["S3", "AZURE"] {
        let store = MockStore::serving(csv(0..3));
        let properties = format!(
            "'uri' = 's3://b/k', 'format' = 'csv', 'provider' = '{provider}', 's3.endpoint' = '{}'",
            store.endpoint
        );
        assert_eq!(server.sql(&format!("SELECT count(*) FROM S3({properties})")), "3");
        assert!(store.state().requests.iter().all(|head| !head.contains("authorization")), "{provider}");
    }
}

#[test]
fn a_query_fetches_only_the_parquet_columns_and_row_groups_it_needs() {
    let (server, store) = (Server::start(), MockStore::serving(parquet(0..400_000)));
    let fetched = |query: &str, expected: &str| {
        store.state().bytes_sent = 0;
        let source = format!(
            "S3('uri' = 's3://b/k.parquet', 'format' = 'parquet', 's3.endpoint' = '{}')",
            store.endpoint
        );
        assert_eq!(server.sql(&query.replace('@', &source)), expected);
        store.state().bytes_sent
    };
    let whole = fetched("SELECT max(id), min(name) FROM @", "399999|n0");
    assert!(fetched("SELECT max(id) FROM @", "399999") < whole * 2 / 3);
    assert!(fetched("SELECT name FROM @ WHERE id = 123456", "n123456") < whole / 5);
    assert!(fetched("SELECT count(name) FROM (SELECT name FROM @ LIMIT 5) first", "5") < whole / 5);
}
