//! A schema registry that answers from a script.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::http::basic;

pub(crate) const SECRET: &str = "made-up/secret";

pub(crate) struct Registry {
    pub(crate) port: u16,
    script: Arc<Script>,
}

#[derive(Default)]
struct Script {
    /// By path.
    replies: Mutex<HashMap<String, Value>>,
    is_down: AtomicBool,
}

impl Script {
    fn answer(&self, head: &[String]) -> Option<(u16, Value)> {
        if self.is_down.load(Ordering::SeqCst) {
            return None;
        }
        let login = basic("reader", SECRET);
        if !head.iter().any(|line| line.eq_ignore_ascii_case(&login)) {
            return Some((401, json!({"error_code": 401, "message": head})));
        }
        let path = head.first()?.split(' ').nth(1)?;
        Some(match self.replies.lock().unwrap().get(path) {
            Some(reply) => (200, reply.clone()),
            None if path.starts_with("/schemas/ids/") => (404, json!({"error_code": 40403})),
            None => (404, json!({"error_code": 404})),
        })
    }
}

impl Registry {
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry = Self { port: listener.local_addr().unwrap().port(), script: Arc::default() };
        let script = Arc::clone(&registry.script);
        std::thread::spawn(move || {
            for mut socket in listener.incoming().map_while(Result::ok) {
                let lines = BufReader::new(&socket).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                if let Some((status, body)) = script.answer(&head) {
                    _ = write!(socket, "HTTP/1.1 {status} -\r\nConnection: close\r\n\r\n{body}");
                }
            }
        });
        registry
    }

    pub(crate) fn add(&self, id: u32, schema: &Value) {
        self.answer(&format!("/schemas/ids/{id}"), json!({"schema": schema.to_string()}));
    }

    pub(crate) fn answer(&self, path: &str, reply: Value) {
        self.script.replies.lock().unwrap().insert(path.to_owned(), reply);
    }

    /// While it is down, it hangs up on every request.
    pub(crate) fn set_down(&self, is_down: bool) {
        self.script.is_down.store(is_down, Ordering::SeqCst);
    }

    /// What a job that reads the whole topic adds to FROM KAFKA.
    pub(crate) fn properties(&self) -> String {
        format!(
            ", 'property.kafka_default_offsets' = 'OFFSET_BEGINNING', \
             'confluent.schema.registry.url' = 'http://reader:{}@127.0.0.1:{}'",
            SECRET.replace('/', "%2F"),
            self.port
        )
    }
}
