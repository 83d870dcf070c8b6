//! JuiceFS, CHDFS and GFS, against a scripted broker that speaks Doris's Thrift service. No real one has been run.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use quayside_tvf::thrift::{Message, Value};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use crate::support::{Server, assert_has};

#[derive(Default)]
struct Broker {
    /// By URI.
    files: Mutex<BTreeMap<String, String>>,
    readers: Mutex<Vec<Option<String>>>,
    modified: AtomicI64,
    /// How much each read moves the files' time on.
    drift: AtomicI64,
}

fn status(code: i32, message: &str) -> Value {
    Value::Struct(vec![(1, Value::I32(code)), (2, message.into())])
}

impl Broker {
    fn answer(&self, method: &str, request: &Value) -> Value {
        let with = |value| Value::Struct(vec![(1, status(0, "")), (2, value)]);
        let number = |field| request.field(field).unwrap().integer().unwrap() as usize;
        let reader = || request.field(2).unwrap().field(2).unwrap().integer().unwrap() as usize;
        let (files, mut readers) = (self.files.lock().unwrap(), self.readers.lock().unwrap());
        assert_eq!(number(1), 1);
        match method {
            "ping" => status(0, ""),
            "listPath" => {
                let Some(Value::Map(properties)) = request.field(4) else {
                    panic!("a listing has properties")
                };
                let property = |name| {
                    properties.iter().find(|(key, _)| key.text() == Some(name)).unwrap().1.text().unwrap()
                };
                if property("juicefs.token") != "sesame" {
                    return Value::Struct(vec![(
                        1,
                        status(401, &format!("{} is wrong", property("juicefs.token"))),
                    )]);
                }
                assert_eq!(property("fs.defaultFS"), "jfs://v");
                let pattern = request.field(2).unwrap().text().unwrap();
                let entry = |(uri, content): (&String, &String)| match pattern.strip_suffix('*') {
                    Some(folder) => uri.strip_prefix(folder).map(|rest| match rest.split_once('/') {
                        Some((name, _)) => (format!("{folder}{name}"), -1),
                        None => (uri.clone(), content.len() as i64),
                    }),
                    None => (*uri == pattern.replace('\\', "")).then(|| (uri.clone(), content.len() as i64)),
                };
                let describe = |(uri, size): (String, i64)| {
                    let modified = Value::I64(1 + self.modified.load(SeqCst));
                    Value::Struct(vec![
                        (1, uri.as_str().into()),
                        (2, Value::Bool(size < 0)),
                        (3, Value::I64(size)),
                        (6, modified),
                    ])
                };
                with(Value::List(
                    BTreeMap::from_iter(files.iter().filter_map(entry)).into_iter().map(describe).collect(),
                ))
            }
            "openReader" => {
                readers.push(Some(files[request.field(2).unwrap().text().unwrap()].clone()));
                with(Value::Struct(vec![(1, Value::I64(0)), (2, Value::I64(readers.len() as i64 - 1))]))
            }
            "pread" => {
                self.modified.fetch_add(self.drift.load(SeqCst), SeqCst);
                // A broker may give less than it is asked for.
                with(readers[reader()].as_ref().unwrap()[number(3)..][..number(4).min(3)].into())
            }
            "closeReader" => readers[reader()].take().map(|_| status(0, "")).unwrap(),
            other => panic!("{other} is not expected"),
        }
    }

    fn serve(self: Arc<Self>, runtime: &tokio::runtime::Runtime) -> u16 {
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        runtime.spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                let broker = Arc::clone(&self);
                tokio::spawn(async move {
                    while let Ok(call) = Message::read(&mut socket, 1 << 20).await {
                        let body = Value::Struct(vec![(
                            0,
                            broker.answer(&call.method, call.body.field(1).unwrap()),
                        )]);
                        socket
                            .write_all(&Message { kind: Message::REPLY, body, ..call }.to_bytes())
                            .await
                            .unwrap();
                    }
                });
            }
        });
        port
    }
}

#[test]
fn a_load_reads_through_whichever_broker_is_alive() {
    let (server, broker, runtime) =
        (Server::start(), Arc::<Broker>::default(), tokio::runtime::Runtime::new().unwrap());
    let files = [
        ("day=1/a[1].csv", "1\n22\n"),
        ("day=2/b.csv", "333\n4444\n"),
        ("day=2/_SUCCESS", "x"),
        ("c.csv", "5\n"),
    ];
    broker
        .files
        .lock()
        .unwrap()
        .extend(files.map(|(path, rows)| (format!("jfs://v/in/{path}"), rows.to_owned())));
    let port = Arc::clone(&broker).serve(&runtime);
    let load = |token: &str| {
        format!(
            "(DATA INFILE ('jfs://v/in/*/*') INTO TABLE t (n) COLUMNS FROM PATH AS (day)) WITH BROKER b ('fs.defaultFS' = 'jfs://v', 'juicefs.token' = '{token}')"
        )
    };
    let failure = |label: &str, token: &str| {
        server.sql(&format!("LOAD LABEL {label} {}", load(token)));
        server.ended_job(label)
    };
    server.sql("CREATE TABLE t (n INT, day INT)");
    assert_has(server.error(&format!("LOAD LABEL none {}", load("sesame"))), "ALTER SYSTEM ADD BROKER");
    server.sql("ALTER SYSTEM ADD BROKER b '127.0.0.1:1'");
    assert_has(failure("dead", "sesame"), "no broker is alive");
    server.sql(&format!("ALTER SYSTEM ADD BROKER b '127.0.0.1:{port}'"));
    let denied = failure("denied", "hunter2hunter2");
    assert!(denied.contains("denied access") && !denied.contains("hunter2"), "{denied}");
    server.load_label("good", &load("sesame"));
    broker.drift.store(1, SeqCst);
    assert_has(failure("changing", "sesame"), "changed or removed");
    assert_eq!(server.sql("SELECT * FROM t ORDER BY n"), "1|1\n22|1\n333|2\n4444|2");
    assert!(broker.readers.lock().unwrap()[..2].iter().all(Option::is_none));
}
