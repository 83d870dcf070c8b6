//! A TCP proxy that can lose or delay what passes between a client and an object store.
//!
//! It parses no HTTP. A client sends one request at a time, so whenever the other side starts to speak, a message begins.

use std::collections::BTreeMap;
use std::io::{Read, Result, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// The share of messages that a lossy or slow store affects.
const SHARE: f64 = 0.25;
const MAX_DELAY: Duration = Duration::from_millis(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Faithful,
    /// The store carries out some requests, but the client gets a closed connection or a 503.
    LoseReplies,
    /// Some requests and some replies are late.
    Delay,
    /// The store carries out the next conditional put. Its reply, and those to its retries, are held until the mode changes.
    HoldCommit,
}

/// How many messages were lost, delayed or held.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Hits {
    pub(super) conditional_puts: u64,
    pub(super) others: u64,
}

struct State {
    mode: Mode,
    /// The request line of the put whose replies are held.
    held: Option<String>,
    random: StdRng,
    hits: BTreeMap<Mode, Hits>,
}

#[derive(Clone)]
pub(super) struct Proxy(Arc<(Mutex<State>, Condvar)>);

struct Request {
    line: String,
    is_conditional: bool,
}

/// A connection's request that has had no reply yet.
type Awaited = Mutex<Option<Request>>;

impl Proxy {
    /// It connects to `target` from the calling thread's network namespace, wherever the listener is.
    pub(super) fn start(listener: TcpListener, target: SocketAddr, seed: u64) -> Self {
        let random = StdRng::seed_from_u64(seed);
        let state = State { mode: Mode::Faithful, held: None, random, hits: BTreeMap::new() };
        let proxy = Self(Arc::new((Mutex::new(state), Condvar::new())));
        let shared = proxy.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let proxy = shared.clone();
                std::thread::spawn(move || proxy.serve(&client, &TcpStream::connect(target)?));
            }
        });
        proxy
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap()
    }

    pub(super) fn set(&self, mode: Mode) {
        let mut state = self.state();
        (state.mode, state.held) = (mode, None);
        self.0.1.notify_all();
    }

    pub(super) fn hits(&self, mode: Mode) -> Hits {
        self.state().hits.get(&mode).copied().unwrap_or_default()
    }

    fn serve(&self, client: &TcpStream, server: &TcpStream) -> Result<()> {
        let awaited = Awaited::default();
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        std::thread::scope(|scope| {
            scope.spawn(|| copy(client, server, |bytes| self.before_request(bytes, &awaited)));
            copy(server, client, |_| self.before_reply(client, &awaited));
        });
        Ok(())
    }

    fn before_request(&self, bytes: &[u8], awaited: &Awaited) -> bool {
        if awaited.lock().unwrap().is_none() {
            let head = String::from_utf8_lossy(&bytes[..bytes.len().min(2048)]).to_lowercase();
            let is_conditional = head.starts_with("put ") && head.contains("if-none-match: *");
            let line = head.lines().next().unwrap_or_default().to_owned();
            *awaited.lock().unwrap() = Some(Request { line, is_conditional });
            self.maybe_delay(is_conditional);
        }
        true
    }

    fn before_reply(&self, mut client: &TcpStream, awaited: &Awaited) -> bool {
        let Some(Request { line, is_conditional }) = awaited.lock().unwrap().take() else { return true };
        self.maybe_delay(is_conditional);
        let mut state = self.state();
        if state.mode == Mode::HoldCommit
            && is_conditional
            && state.held.as_ref().is_none_or(|held| *held == line)
        {
            state.held = Some(line);
            state.count(is_conditional);
            drop(self.0.1.wait_while(state, |state| state.held.is_some()));
        } else if state.strikes(Mode::LoseReplies, is_conditional) {
            if state.random.random() {
                _ = client
                    .write_all(b"HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
            }
            return false;
        }
        true
    }

    fn maybe_delay(&self, is_conditional: bool) {
        let mut state = self.state();
        if state.strikes(Mode::Delay, is_conditional) {
            let delay = MAX_DELAY.mul_f64(state.random.random());
            drop(state);
            std::thread::sleep(delay);
        }
    }
}

impl State {
    fn strikes(&mut self, mode: Mode, is_conditional: bool) -> bool {
        let strikes = self.mode == mode && self.random.random_bool(SHARE);
        if strikes {
            self.count(is_conditional);
        }
        strikes
    }

    fn count(&mut self, is_conditional: bool) {
        let hits = self.hits.entry(self.mode).or_default();
        *(if is_conditional { &mut hits.conditional_puts } else { &mut hits.others }) += 1;
    }
}

/// Until either side hangs up, or `admit` refuses what has been read. Then it hangs up on both.
fn copy(mut from: &TcpStream, mut to: &TcpStream, admit: impl Fn(&[u8]) -> bool) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if !admit(&buffer[..length]) || to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    _ = from.shutdown(Shutdown::Both);
    _ = to.shutdown(Shutdown::Both);
}
