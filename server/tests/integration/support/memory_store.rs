//! The bucket `b`, in memory. It takes any key, lists as S3 and as Azure do, and has no bulk delete.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

const PIECE_BYTES: usize = 1 << 20;

#[derive(Clone, Default)]
pub(crate) struct Object {
    pub(crate) bytes: Vec<u8>,
    /// A further header of the replies about it.
    header: Option<&'static str>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) objects: BTreeMap<String, Object>,
    /// The wait after each megabyte that is sent or received.
    pub(crate) pause: Duration,
    /// How many more deletions to answer with 503.
    pub(crate) delete_failures: u32,
    pub(crate) ignores_conditions: bool,
    pub(crate) refuses_segments: bool,
}

pub(crate) struct MemoryStore {
    pub(crate) endpoint: String,
    state: Arc<Mutex<State>>,
}

impl MemoryStore {
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let store =
            Self { endpoint: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let state = Arc::clone(&store.state);
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let state = Arc::clone(&state);
                std::thread::spawn(move || answer(&socket, &state));
            }
        });
        store
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(crate) fn put(&self, key: &str, bytes: impl Into<Vec<u8>>) {
        self.state().objects.insert(key.to_owned(), Object { bytes: bytes.into(), header: None });
    }

    pub(crate) fn put_empty(&self, key: &str, header: &'static str) {
        self.state().objects.insert(key.to_owned(), Object { bytes: Vec::new(), header: Some(header) });
    }
}

fn answer(mut socket: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(socket);
    let head: Vec<String> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let words: Vec<&str> = head[0].split(' ').collect();
    let (path, query) = words[1].split_once('?').unwrap_or((words[1], ""));
    let key = unescape(path.strip_prefix("/b/").unwrap_or_default());
    let pause = state.lock().unwrap().pause;
    let mut received = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
    for piece in received.chunks_mut(PIECE_BYTES) {
        reader.read_exact(piece)?;
        std::thread::sleep(pause);
    }

    let mut headers =
        "Connection: close\r\nETag: \"1\"\r\nLast-Modified: Tue, 01 Jan 2030 00:00:00 GMT\r\n".to_owned();
    let mut state = state.lock().unwrap();
    let (status, body) = match words[0] {
        "GET" if key.is_empty() => (200, listing(&state, query).into_bytes()),
        "GET" | "HEAD" => match state.objects.get(&key) {
            None => (404, Vec::new()),
            Some(Object { bytes, header: more }) => {
                headers.extend(more.map(|more| format!("{more}\r\n")));
                match header("range: bytes=").and_then(|range| range.split_once('-')) {
                    None => (200, bytes.clone()),
                    Some((first, last)) => {
                        headers += &format!("Content-Range: bytes {first}-{last}/{}\r\n", bytes.len());
                        (206, bytes[first.parse().unwrap()..=last.parse::<usize>().unwrap()].to_vec())
                    }
                }
            }
        },
        "PUT"
            if header("if-none-match: ").is_some()
                && !state.ignores_conditions
                && state.objects.contains_key(&key) =>
        {
            (412, Vec::new())
        }
        "PUT" if state.refuses_segments && key.ends_with(".parquet") => (503, Vec::new()),
        "PUT" => {
            state.objects.insert(key, Object { bytes: received, header: None });
            (200, Vec::new())
        }
        "DELETE" if state.delete_failures > 0 => {
            state.delete_failures -= 1;
            (503, Vec::new())
        }
        "DELETE" => (state.objects.remove(&key).map_or(404, |_| 204), Vec::new()),
        _ => (501, Vec::new()),
    };
    drop(state);
    write!(socket, "HTTP/1.1 {status} Reply\r\n{headers}Content-Length: {}\r\n\r\n", body.len())?;
    for piece in body.chunks(PIECE_BYTES).filter(|_| words[0] == "GET") {
        socket.write_all(piece)?;
        std::thread::sleep(pause);
    }
    Ok(())
}

fn unescape(text: &str) -> String {
    let url = reqwest::Url::parse(&format!("x:?{}", text.replace('&', "%26"))).unwrap();
    url.query_pairs().map(|(text, _)| text).collect()
}

fn listing(state: &State, query: &str) -> String {
    let prefix = unescape(query.split('&').find_map(|pair| pair.strip_prefix("prefix=")).unwrap_or_default());
    let is_azure = query.contains("comp=list");
    let mut entries = String::new();
    for (key, object) in state.objects.iter().filter(|(key, _)| key.starts_with(&prefix)) {
        let key = key.replace('&', "&amp;").replace('\t', "&#x9;");
        let size = object.bytes.len();
        entries += &if is_azure {
            format!(
                "<Blob><Name>{key}</Name><Properties><Last-Modified>Tue, 01 Jan 2030 00:00:00 GMT</Last-Modified>\
                 <Content-Length>{size}</Content-Length><Content-Type>text/csv</Content-Type></Properties></Blob>"
            )
        } else {
            format!(
                "<Contents><Key>{key}</Key><Size>{size}</Size><LastModified>2030-01-01T00:00:00Z</LastModified>\
                 <ETag>\"1\"</ETag></Contents>"
            )
        };
    }
    if is_azure {
        format!(
            "\u{feff}<?xml version=\"1.0\"?><EnumerationResults><Blobs>{entries}</Blobs></EnumerationResults>"
        )
    } else {
        format!("<ListBucketResult><Name>b</Name>{entries}</ListBucketResult>")
    }
}
