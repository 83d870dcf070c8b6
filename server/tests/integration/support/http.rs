//! HTTP by hand, so that a test can stop at any byte.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::Server;

pub(crate) const ROOT: &str = "Authorization: Basic cm9vdDo=";

pub(crate) struct Request(pub(crate) TcpStream);

impl Request {
    /// Sends the head. `start` is the method and the path.
    pub(crate) fn new(port: u16, start: &str, headers: &[&str]) -> Self {
        let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let host =
            if headers.contains("Host:") { String::new() } else { format!("Host: 127.0.0.1:{port}\r\n") };
        write!(socket, "{start} HTTP/1.1\r\n{host}Connection: close\r\n{headers}\r\n").unwrap();
        Self(socket)
    }

    /// Starts a chunked Stream Load into a table of `d`.
    pub(crate) fn load(port: u16, table: &str, headers: &[&str]) -> Self {
        let headers = [headers, &[ROOT, "Transfer-Encoding: chunked"]].concat();
        Self::new(port, &format!("PUT /api/d/{table}/_stream_load"), &headers)
    }

    pub(crate) fn chunk(mut self, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        self.0.write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()).unwrap();
        self
    }

    pub(crate) fn finish(self) -> Value {
        self.chunk("").reply()
    }

    /// The status and the body.
    pub(crate) fn response(mut self) -> (u16, String) {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        (text[9..12].parse().unwrap(), text.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    pub(crate) fn reply(self) -> Value {
        let (status, body) = self.response();
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }
}

pub(crate) fn basic(user: &str, password: &str) -> String {
    use base64::Engine;
    format!("Authorization: Basic {}", base64::prelude::BASE64_STANDARD.encode(format!("{user}:{password}")))
}

impl Server {
    /// The JSON reply, whatever its status.
    pub(crate) fn call(&self, start: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Value {
        let length = format!("Content-Length: {}", body.as_ref().len());
        let mut request = Request::new(self.http_port, start, &[headers, &[&length]].concat());
        request.0.write_all(body.as_ref()).unwrap();
        serde_json::from_str(&request.response().1).unwrap()
    }

    pub(crate) fn load(&self, table: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Value {
        Request::load(self.http_port, table, headers).chunk(body).finish()
    }

    pub(crate) fn label_state(&self, label: &str) -> Value {
        let start = format!("GET /api/d/get_load_state?label={label}");
        Request::new(self.http_port, &start, &[ROOT]).reply()["data"].clone()
    }
}

#[track_caller]
pub(crate) fn assert_loaded(reply: &Value, rows: u64) {
    assert!(reply["Status"] == "Success" && reply["NumberLoadedRows"] == rows, "{reply}");
}

#[track_caller]
pub(crate) fn assert_failed(reply: &Value, cause: &str) {
    assert_eq!(reply["Status"], "Fail", "{reply}");
    super::assert_has(reply["Message"].as_str().unwrap(), cause);
}
