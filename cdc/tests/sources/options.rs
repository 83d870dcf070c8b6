use quayside_cdc::Source;
use quayside_types::{ErrorKind, Result, Zone};

fn source(kind: &str, url: &str, more: &[(&str, &str)]) -> Result<Source> {
    let login = [("jdbc_url", url), ("user", "u"), ("password", "hunter2")];
    Source::new(kind, login.iter().chain(more).copied().collect(), "job", Zone::UTC)
}

#[test]
fn wrong_options_are_refused_by_name() {
    let url = "jdbc:postgresql://127.0.0.1/shop";
    for (url, option, reason) in [
        (url, ("server_id", "1"), "server_id"),
        (url, ("offset", "earliest"), "offset must be"),
        (url, ("offset", r#"{"lsn":"0/1"}"#), "slot_name"),
        (url, ("snapshot_parallelism", "0"), "snapshot_parallelism"),
        (url, ("ssl_rootcert", "/etc/ca.pem"), "BEGIN CERTIFICATE"),
        (url, ("table.t.colour", "red"), "table.t.colour"),
        (url, ("schema", ""), "empty"),
        ("jdbc:postgresql://127.0.0.1/shop?options=x", ("driver_url", "x"), "'options'"),
        ("jdbc:postgresql://127.0.0.1/shop?password=hunter2", ("driver_url", "x"), "password"),
        ("jdbc:postgresql://u:hunter2@127.0.0.1/shop", ("driver_url", "x"), "login"),
        ("jdbc:mysql://127.0.0.1/shop?password=hunter2", ("driver_url", "x"), "must be like"),
    ] {
        let message = source("POSTGRES", url, &[option]).unwrap_err().to_string();
        assert!(message.contains(reason) && !message.contains("hunter2"), "{message}");
    }
    let source =
        source("MYSQL", "jdbc:mysql://127.0.0.1?useSSL=false", &[("database", "shop"), ("server_id", "5-9")]);
    assert_eq!(format!("{:?}", source.unwrap()), "Source(mysql://127.0.0.1:3306/shop)");
}

#[tokio::test]
async fn a_server_that_hangs_up_is_tried_again() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    for (kind, scheme) in [("POSTGRES", "postgresql"), ("MYSQL", "mysql")] {
        let error = source(kind, &format!("jdbc:{scheme}://{address}/shop"), &[])
            .unwrap()
            .tables()
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Io, "{error}");
    }
}

/// It only has to compile.
fn _every_future_can_be_spawned(
    source: &Source,
    position: &quayside_cdc::Position,
    log: &mut quayside_cdc::Log,
) -> impl Send {
    (
        source.tables(),
        source.start(&[]),
        source.follow(position, Vec::new()),
        source.release(),
        log.next(Default::default()),
    )
}
