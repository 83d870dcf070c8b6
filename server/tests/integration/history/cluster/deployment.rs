//! Two coordinators, three backends and a store, each on a host of its own.
//!
//! Every node finds the store and Kafka at a port of its own loopback. From there the store's traffic crosses the
//! bridge to the store's host, where a [`Proxy`] passes it to MinIO.

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use super::network::{Host, Network};
use super::node::{Node, Role};
use super::proxy::{Mode, Proxy};
use crate::history::connection::{Connection, Endpoint};
use crate::history::methods::BACKEND_SHARE;
use crate::support::backend::SECRET;
use crate::support::{PASSWORD, wait_until};

pub(super) const STORE: Host = Host(1);
pub(super) const COORDINATORS: [Host; 2] = [Host(2), Host(3)];
const BACKENDS: [Host; 3] = [Host(4), Host(5), Host(6)];
pub(super) const HOSTS: u8 = 7;

const BACKEND_PORT: u16 = 9050;
const FLIGHT_PORT: u16 = 8070;
const SHARED_SETTINGS: [(&str, &str); 2] = [SECRET, ("QUAYSIDE_BACKEND_TIMEOUT_SECOND", "5")];
const COORDINATOR_SETTINGS: [(&str, &str); 4] = [
    ("QUAYSIDE_INITIAL_ROOT_PASSWORD", PASSWORD),
    ("QUAYSIDE_TIME_ZONE", "UTC"),
    ("QUAYSIDE_STREAM_LOAD_REDIRECT", "true"),
    // Small tables are shared out as large ones would be.
    ("QUAYSIDE_MIN_ROWS_PER_SCANNER", "10"),
];

/// Makes MinIO and Kafka reachable from the hosts. Returns the proxy before MinIO, and the nodes' URL for it.
///
/// It must be called in the namespace that those two listen in.
pub(super) fn connect_services(
    network: &Network,
    minio: SocketAddr,
    kafka: SocketAddr,
    seed: u64,
) -> (Proxy, String) {
    let listen = |host, address: SocketAddr| network.on(host, || TcpListener::bind(address).unwrap());
    let listener = listen(STORE, (network.address(STORE), 0).into());
    let store = listener.local_addr().unwrap();
    let proxy = Proxy::start(listener, minio, seed);
    if !network.has_namespaces() {
        return (proxy, format!("http://{store}"));
    }
    // The test's own files go to MinIO without faults.
    Proxy::start(listen(Host::CLIENTS, minio), minio, 0);
    for host in COORDINATORS.into_iter().chain(BACKENDS) {
        Proxy::start(listen(host, kafka), kafka, 0);
        let listener = listen(host, minio);
        network.on(host, || Proxy::start(listener, store, 0));
    }
    (proxy, format!("http://{minio}"))
}

pub(super) struct Deployment<'a> {
    pub(super) network: &'a Network,
    pub(super) store: Proxy,
    /// The leader is first, as of the last [`Self::heal`].
    pub(super) coordinators: [Node<'a>; 2],
    pub(super) backends: [Node<'a>; 3],
    /// Every node's certificate, which vouches for itself.
    pub(super) certificate: PathBuf,
}

impl<'a> Deployment<'a> {
    pub(super) fn start(
        network: &'a Network,
        store: Proxy,
        storage: &[(&'static str, String)],
        folder: &Path,
    ) -> Self {
        let names = COORDINATORS.into_iter().chain(BACKENDS).map(|host| network.address(host).to_string());
        let made = rcgen::generate_simple_self_signed(Vec::from_iter(names)).unwrap();
        let (certificate, key) = (folder.join("nodes.pem"), folder.join("nodes.key"));
        std::fs::write(&certificate, made.cert.pem()).unwrap();
        std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();

        let owned = |(name, value): (&'static str, &str)| (name, value.to_owned());
        let tls = [
            ("QUAYSIDE_CLUSTER_TLS_CA", certificate.display().to_string()),
            ("QUAYSIDE_TLS_CERTIFICATE", certificate.display().to_string()),
            ("QUAYSIDE_TLS_KEY", key.display().to_string()),
        ];
        let numbers = [
            ("QUAYSIDE_ARROW_FLIGHT_SQL_PORT", FLIGHT_PORT.to_string()),
            ("QUAYSIDE_MIN_BYTES_PER_BROKER_SCANNER", BACKEND_SHARE.to_string()),
        ];
        let of_backend = [&SHARED_SETTINGS.map(owned)[..], &tls].concat();
        let of_coordinator = [&of_backend[..], storage, &COORDINATOR_SETTINGS.map(owned), &numbers].concat();
        let mut cluster = Self {
            network,
            store,
            coordinators: COORDINATORS.map(|host| Node::new(network, host, "serve", folder, &of_coordinator)),
            backends: BACKENDS.map(|host| Node::new(network, host, "backend", folder, &of_backend)),
            certificate,
        };
        cluster.coordinators[0].start();
        let leader = Connection::for_checker(cluster.await_leadership(0));
        for host in BACKENDS {
            leader.sql(&format!("ALTER SYSTEM ADD BACKEND '{}:{BACKEND_PORT}'", network.address(host)));
        }
        // Only the very first start is not as a standby.
        for coordinator in &mut cluster.coordinators {
            coordinator.environment.push(("QUAYSIDE_STANDBY", "true".to_owned()));
        }
        cluster
    }

    pub(super) fn endpoint(&self, coordinator: usize) -> Endpoint {
        Endpoint {
            host: self.network.address(self.coordinators[coordinator].host),
            postgres_port: 5432,
            mysql_port: 9030,
            http_port: 8030,
            flight_port: Some(FLIGHT_PORT),
            password: PASSWORD,
        }
    }

    pub(super) fn nodes(&mut self) -> impl Iterator<Item = &mut Node<'a>> {
        self.coordinators.iter_mut().chain(&mut self.backends)
    }

    pub(super) fn await_leadership(&mut self, coordinator: usize) -> Endpoint {
        wait_until("a coordinator takes over", || {
            self.coordinators[coordinator].role() == Some(Role::Serving)
        });
        self.endpoint(coordinator)
    }

    fn health(&self, coordinator: usize) -> Option<u16> {
        self.endpoint(coordinator).request("GET /api/health", "", "").ok().map(|(status, _)| status)
    }

    /// Starts the nodes that are down, waits until all are in their places, and connects to the leader.
    pub(super) fn heal(&mut self) -> Connection {
        self.store.set(Mode::Faithful);
        self.nodes().for_each(Node::start);
        wait_until("one coordinator leads, and the other stands by", || {
            if self.coordinators[0].role() == Some(Role::Standby) {
                self.coordinators.reverse();
            }
            self.coordinators.each_mut().map(Node::role) == [Some(Role::Serving), Some(Role::Standby)]
                && [self.health(0), self.health(1)] == [Some(200), Some(503)]
        });
        let leader = Connection::for_checker(self.endpoint(0));
        wait_until("every backend is alive", || {
            self.backends.iter_mut().all(|backend| backend.role() == Some(Role::Serving))
                && backend_column(&leader, "Alive") == ["true"; 3]
        });
        leader
    }
}

/// One column of SHOW BACKENDS, for the backend processes.
pub(super) fn backend_column(leader: &Connection, column: &str) -> Vec<String> {
    let rows = leader.rows(&format!("SHOW BACKENDS WHERE BePort = {BACKEND_PORT}"));
    rows.unwrap().iter().map(|row| row.get(column).unwrap().to_owned()).collect()
}
