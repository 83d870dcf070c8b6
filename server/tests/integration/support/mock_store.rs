//! An object store with one object under every name, which records requests and misbehaves on demand.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

#[derive(Default)]
pub(crate) struct State {
    pub(crate) object: Vec<u8>,
    pub(crate) version: u32,
    /// The head of each request, in lower case.
    pub(crate) requests: Vec<String>,
    pub(crate) bytes_sent: usize,
    /// How many more reads to answer with 503.
    pub(crate) failures: u32,
    /// How many more reads to hang up on halfway.
    pub(crate) cuts: u32,
    /// How many more times to answer 503 for the second page of a listing.
    pub(crate) page_failures: u32,
    /// While set, a read stops halfway through its body.
    pub(crate) stalled: bool,
    /// Whether the object is replaced each time it has been looked up.
    pub(crate) changing: bool,
}

pub(crate) struct MockStore {
    pub(crate) endpoint: String,
    shared: Arc<(Mutex<State>, Condvar)>,
}

impl MockStore {
    pub(crate) fn serving(object: impl Into<Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let shared =
            Arc::new((Mutex::new(State { object: object.into(), ..State::default() }), Condvar::new()));
        let store = Self { endpoint, shared: Arc::clone(&shared) };
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let shared = Arc::clone(&shared);
                std::thread::spawn(move || answer(socket, &shared.0, &shared.1));
            }
        });
        store
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap()
    }

    pub(crate) fn resume(&self) {
        self.state().stalled = false;
        self.shared.1.notify_all();
    }

    /// What follows the label in a LOAD LABEL of one object into `t`.
    pub(crate) fn load_of(&self, name: &str) -> String {
        let keys = "'s3.access_key' = 'id', 's3.secret_key' = 'hush-hush'";
        format!(
            "(DATA INFILE ('s3://b/{name}') INTO TABLE t) WITH S3 ('s3.endpoint' = '{}', {keys})",
            self.endpoint
        )
    }
}

fn answer(mut socket: TcpStream, state: &Mutex<State>, resumed: &Condvar) -> std::io::Result<()> {
    let lines = BufReader::new(&socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n").to_lowercase();
    let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name));
    let mut locked = state.lock().unwrap();
    locked.requests.push(head.clone());
    if head.contains("list-type=2") {
        return socket.write_all(page(&mut locked, head.contains("continuation-token")).as_bytes());
    }
    let (size, tag, is_read) =
        (locked.object.len(), format!("\"v{}\"", locked.version), head.starts_with("get"));
    let (status, range) = match header("range: bytes=").and_then(|range| range.split_once('-')) {
        _ if is_read && locked.failures > 0 => {
            locked.failures -= 1;
            ("503 Slow Down", 0..0)
        }
        _ if header("if-match: ").is_some_and(|wanted| wanted != tag) => ("412 Precondition Failed", 0..0),
        Some((first, last)) => {
            ("206 Partial Content", first.parse().unwrap()..last.parse::<usize>().unwrap() + 1)
        }
        None => ("200 OK", 0..size),
    };
    locked.version += u32::from(locked.changing && !is_read);
    let body = if is_read { locked.object[range.clone()].to_vec() } else { Vec::new() };
    locked.bytes_sent += body.len();
    let is_cut = !body.is_empty() && locked.cuts > 0;
    locked.cuts -= u32::from(is_cut);
    drop(locked);
    write!(
        socket,
        "HTTP/1.1 {status}\r\nConnection: close\r\nETag: {tag}\r\nLast-Modified: Tue, 01 Jan 2030 00:00:00 GMT\r\n\
         Content-Length: {}\r\nContent-Range: bytes {}-{}/{size}\r\n\r\n",
        range.len(),
        range.start,
        range.end.saturating_sub(1),
    )?;
    let (first, second) = body.split_at(body.len() / 2);
    socket.write_all(first)?;
    drop(resumed.wait_while(state.lock().unwrap(), |state| state.stalled && is_read));
    if is_cut { Ok(()) } else { socket.write_all(second) }
}

/// A listing has two pages, of one object each.
fn page(state: &mut State, is_second: bool) -> String {
    if is_second && state.page_failures > 0 {
        state.page_failures -= 1;
        return "HTTP/1.1 503 Slow Down\r\nConnection: close\r\n\r\n".to_owned();
    }
    let (name, next) = if is_second {
        ("b.csv", "")
    } else {
        ("a.csv", "<NextContinuationToken>more</NextContinuationToken>")
    };
    format!(
        "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n<ListBucketResult><Contents><Key>{name}</Key><Size>{}</Size>\
         <LastModified>2030-01-01T00:00:00Z</LastModified><ETag>\"v{}\"</ETag></Contents>{next}</ListBucketResult>",
        state.object.len(),
        state.version
    )
}
