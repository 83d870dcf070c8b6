//! The history's clients and checker against MinIO, two coordinators and three backends, under the [`faults`].
//!
//! A round starts the clients, strikes once, heals the cluster, stops the clients and checks the tables. While a fault
//! lasts, any request may fail, but what a client is told must be true. Between rounds none may fail.
//!
//! By default each kind of fault strikes once. `QUAYSIDE_TEST_FAULTS` gives another number.

mod deployment;
mod faults;
mod network;
mod node;
mod proxy;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use self::deployment::{Deployment, HOSTS, backend_column, connect_services};
use self::faults::{Fault, await_progress};
use self::network::{Host, NO_NAMESPACES, Network};
use self::node::Node;
use self::proxy::Mode;
use super::checker::History;
use super::client::Client;
use super::connection::{Connection, Endpoint, Failure};
use super::inputs::{Feeds, Inputs};
use super::methods::{Method, Route};
use super::{CLIENTS, number_from, seed};
use crate::support::kafka::Kafka;
use crate::support::services::Service;

const ROUTES: [Route; 3] = [Route::Direct, Route::Relayed, Route::Redirected];
const ON_BACKENDS: [Method; 8] = [
    Method::Stream(Route::Relayed),
    Method::Stream(Route::Redirected),
    Method::TwoPhase(Route::Relayed),
    Method::TwoPhase(Route::Redirected),
    Method::InsertJoin,
    Method::InsertGroup,
    Method::InsertFile,
    Method::LoadLabel,
];

/// Without faults every method must succeed. Returns those whose rows a backend wrote.
fn try_every_method(leader: &Connection, history: &History, authority: &Path) -> Vec<Method> {
    let mut client = Client::connect(leader.endpoint, history, StdRng::seed_from_u64(0)).unwrap();
    client.authority = Some(authority);
    let mut methods = Method::all(&ROUTES);
    methods.retain(|&method| {
        let written = backend_column(leader, "RowsWritten");
        client.load(method).unwrap_or_else(|failure| panic!("{method:?}: {failure:?}"));
        backend_column(leader, "RowsWritten") != written
    });
    history.verify(leader);
    methods
}

/// A client stays with a coordinator until a request fails. Then it tries the other.
fn work(
    coordinators: [Endpoint; 2],
    history: &History,
    authority: &Path,
    mut random: StdRng,
    is_over: &AtomicBool,
) {
    let methods = Method::all(&ROUTES);
    for endpoint in coordinators.into_iter().cycle().take_while(|_| !is_over.load(Relaxed)) {
        let session =
            Client::connect(endpoint, history, StdRng::from_rng(&mut random)).and_then(|mut client| {
                client.authority = Some(authority);
                while !is_over.load(Relaxed) {
                    client.step(&methods)?;
                }
                Ok(())
            });
        match session {
            Ok(()) => return,
            Err(Failure::Unknown(_)) => {}
            Err(refusal) => history.note_refusal(&refusal),
        }
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// Returns a connection to the leader of the healed cluster.
fn round(
    cluster: &mut Deployment,
    fault: Fault,
    leader: Connection,
    history: &History,
    feeds: &mut Feeds,
    random: &mut StdRng,
) -> Connection {
    let (coordinators, authority) =
        ([0, 1].map(|index| cluster.endpoint(index)), cluster.certificate.clone());
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..CLIENTS {
            let (random, authority, is_over) = (StdRng::from_rng(random), &authority, &is_over);
            scope.spawn(move || work(coordinators, history, authority, random, is_over));
        }
        let healed = catch_unwind(AssertUnwindSafe(|| {
            feeds.deliver_files(2);
            await_progress(history);
            (0..4).for_each(|_| feeds.send_message());
            std::thread::sleep(Duration::from_micros(random.random_range(0..100_000)));
            cluster.strike(fault, leader, history, random);
            cluster.heal()
        }));
        is_over.store(true, Relaxed);
        healed.unwrap_or_else(|panic| {
            // Clients may be waiting for a node that is frozen.
            cluster.nodes().for_each(Node::abandon);
            resume_unwind(panic)
        })
    })
}

fn run(cluster: &mut Deployment, kafka: &Kafka, inputs: Inputs, seed: u64) {
    let (mut random, started) = (StdRng::seed_from_u64(seed), Instant::now());
    let has_partitions = cluster.network.has_namespaces();
    let schedule = faults::schedule(number_from("QUAYSIDE_TEST_FAULTS"), has_partitions, &mut random);
    let mut leader = cluster.heal();
    let history = History::set_up(&leader, inputs);
    let on_backends = try_every_method(&leader, &history, &cluster.certificate);
    let mut feeds = Feeds::set_up(&leader, kafka, &history.inputs);
    let mut tally = BTreeMap::<Fault, Vec<Duration>>::new();
    for (number, &fault) in (1..).zip(&schedule) {
        let (begun, now) = (Instant::now(), chrono::Utc::now().format("%T%.3f"));
        println!("{now} fault {number}: {fault:?}, with the leader at {}", leader.endpoint.host);
        leader = round(cluster, fault, leader, &history, &mut feeds, &mut random);
        history.verify(&leader);
        tally.entry(fault).or_default().push(begun.elapsed());
    }
    feeds.verify(&leader);

    // No directory or cache may hide what the bucket lacks.
    cluster.coordinators.iter_mut().rev().for_each(Node::stop);
    cluster.nodes().for_each(Node::lose_disk);
    leader = cluster.heal();
    history.verify(&leader);
    feeds.verify(&leader);
    cluster.nodes().for_each(|node| assert!(!node.log().contains("panicked"), "{}", node.last_lines()));

    println!(
        "seed {seed}: {} faults in {:.0?}. By kind, with the mean round:",
        schedule.len(),
        started.elapsed()
    );
    for (fault, rounds) in tally {
        let mean = rounds.iter().sum::<Duration>() / rounds.len() as u32;
        println!("{:6}  {:28}{mean:.1?}", rounds.len(), format!("{fault:?}"));
    }
    for mode in [Mode::LoseReplies, Mode::Delay, Mode::HoldCommit] {
        println!("The store's {mode:?}: {:?}", cluster.store.hits(mode));
    }
    println!("{} Kafka messages, {} files for each of two jobs, {history}", feeds.messages, feeds.files);
    if !has_partitions {
        println!("NO PARTITION WAS TESTED, because {NO_NAMESPACES} is set");
    }
    assert!(
        ON_BACKENDS.iter().all(|method| on_backends.contains(method)),
        "backends wrote only {on_backends:?}"
    );
    assert!(history.redirects() > 0, "no Stream Load was redirected");
}

#[test]
#[ignore = "needs MinIO, and root for network namespaces: run with --include-ignored"]
fn no_fault_of_a_cluster_loses_doubles_or_hides_a_row() {
    // The proxies hold four sockets for each connection to the store.
    rlimit::increase_nofile_limit(1 << 16).unwrap();
    let (seed, network, s3, kafka) = (seed(), Network::new(HOSTS), Service::up("s3"), Kafka::mock(2));
    let minio = s3.get("QS_S3_ENDPOINT").to_owned();
    let address = minio.strip_prefix("http://").unwrap().parse().unwrap();
    let (store, url) = connect_services(&network, address, kafka.brokers.parse().unwrap(), seed);
    let (name, mut storage) = s3.storage();
    storage.iter_mut().for_each(|(_, value)| *value = value.replace(&minio, &url));
    let properties = s3.s3_properties().replace(&minio, &url);
    let inputs = Inputs::S3 { s3, folder: format!("private/in-{name}"), properties };
    // It stays after a failure.
    let folder = tempfile::Builder::new().prefix("quayside-history-").tempdir().unwrap().keep();
    println!("The nodes' logs are in {}, and the bucket's folder is {name}", folder.display());
    network.on(Host::CLIENTS, || {
        run(&mut Deployment::start(&network, store, &storage, &folder), &kafka, inputs, seed);
    });
    std::fs::remove_dir_all(folder).unwrap();
}
