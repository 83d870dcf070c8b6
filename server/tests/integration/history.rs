//! Clients load by every method, change tables and query, all at once, while faults strike. After each fault, the
//! tables must agree with what the clients were told.
//!
//! Here one server is killed and its disk loses power. [`cluster`] has the faults of a cluster.
//!
//! `QUAYSIDE_TEST_CRASHES` makes it longer. `QUAYSIDE_TEST_SEED` repeats a run's choices, though not its timing.

mod checker;
mod client;
#[cfg(target_os = "linux")]
mod cluster;
mod connection;
mod dependent;
mod inputs;
mod methods;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use self::checker::History;
use self::client::Client;
use self::connection::{Connection, Endpoint, Failure};
use self::inputs::{Feeds, Inputs};
use self::methods::{Method, Route};
use crate::support::kafka::Kafka;
use crate::support::{Server, assert_has, wait_until};

const CLIENTS: u64 = 4;
/// A file job takes a second to trust a file, so only one round in this many waits for it.
const ROUNDS_PER_DELIVERY: u64 = 8;
const FILES_PER_DELIVERY: u64 = 50;

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap())
}

fn seed() -> u64 {
    let seed = number_from("QUAYSIDE_TEST_SEED").unwrap_or(1);
    println!("QUAYSIDE_TEST_SEED={seed}");
    seed
}

fn connect(server: &Server) -> Connection {
    Connection::for_checker(Endpoint::of(server))
}

fn client<'a>(server: &Server, history: &'a History, random: StdRng) -> Client<'a> {
    Client::connect(Endpoint::of(server), history, random).unwrap()
}

/// A server that is about to be killed has no reason to refuse anything.
fn work_until_cut_off(mut client: Client) {
    let methods = Method::all(&[Route::Direct]);
    loop {
        match client.step(&methods) {
            Ok(()) => {}
            Err(Failure::Unknown(_)) => return,
            Err(refusal) => panic!("{refusal:?}"),
        }
    }
}

/// `sabotage` runs before each round.
fn run(seed: u64, crashes: u64, sabotage: impl Fn(&Server)) {
    let mut server = Server::on_faulty_disk(&[("QUAYSIDE_ARROW_FLIGHT_SQL_PORT", "0")]);
    let (mut random, kafka) = (StdRng::seed_from_u64(seed), Kafka::mock(2));
    let mut checker = connect(&server);
    let history = History::set_up(&checker, Inputs::of(&server));
    let mut feeds = Feeds::set_up(&checker, &kafka, &history.inputs);
    for round in 0..crashes {
        sabotage(&server);
        feeds.send_message();
        if round % ROUNDS_PER_DELIVERY == round / ROUNDS_PER_DELIVERY % 4 {
            let query = format!("SELECT id FROM filed WHERE id >= {}", feeds.files);
            feeds.deliver_files(FILES_PER_DELIVERY);
            wait_until("the job is at work on them", || !checker.sql(&query).is_empty());
        }
        let (enough, disk) = (history.batches().len() + random.random_range(4..24), server.disk());
        server = std::thread::scope(|scope| {
            let clients = Vec::from_iter((0..CLIENTS).map(|_| {
                let client = client(&server, &history, StdRng::from_rng(&mut random));
                scope.spawn(move || work_until_cut_off(client))
            }));
            wait_until("the clients are busy", || {
                history.batches().len() >= enough || clients.iter().any(|client| client.is_finished())
            });
            std::thread::sleep(Duration::from_micros(random.random_range(0..20_000)));
            server.crash_and(|_| {
                clients.into_iter().for_each(|client| client.join().unwrap());
                // The last is a kill that leaves the page cache as it is.
                if let Some(&luck) = [0.0, 0.5, 0.9].get(round as usize % 4) {
                    disk.lose_power(luck, &mut random);
                }
            })
        });
        checker = connect(&server);
        history.verify(&checker);
    }
    history.verify(&checker);
    feeds.verify(&checker);
    println!("seed {seed}: {crashes} crashes, {history}");
}

#[test]
fn no_crash_loses_or_doubles_a_row() {
    run(seed(), number_from("QUAYSIDE_TEST_CRASHES").unwrap_or(8), |_| {});
}

fn complaint(check: impl FnOnce()) -> String {
    *catch_unwind(AssertUnwindSafe(check)).expect_err("the checker noticed nothing").downcast().unwrap()
}

#[test]
fn the_checker_notices_a_missing_sync() {
    for (file, sign) in [(".parquet", ".parquet"), ("data/segments", ".parquet"), ("-wal", "lost")] {
        assert_has(complaint(|| run(2, 8, |server| server.disk().ignore_syncs_of(file))), sign);
    }
}

#[test]
fn the_checker_notices_a_missing_label_and_a_stale_read() {
    let (server, stale) = (Server::start(), Server::start());
    let [history, _] = [&server, &stale].map(|server| History::set_up(&connect(server), Inputs::of(server)));
    client(&server, &history, StdRng::seed_from_u64(0)).load(Method::Transaction).unwrap();
    assert_has(complaint(|| _ = history.read_latest(&connect(&stale))), "stale");
    server.sql("CLEAN LABEL FROM d");
    assert_has(complaint(|| history.verify(&connect(&server))), "doubled");
}

#[test]
fn no_write_undoes_one_that_it_did_not_see() {
    let server = Server::start();
    let checker = connect(&server);
    let history = History::set_up(&checker, Inputs::of(&server));
    std::thread::scope(|scope| {
        for number in 0..CLIENTS {
            let mut client = client(&server, &history, StdRng::seed_from_u64(number));
            scope.spawn(move || (0..40).for_each(|_| client.dependent_write().unwrap()));
        }
    });
    history.verify(&checker);
    assert!(history.promises.met_conflicts_and_made_progress(), "{history}");
}
