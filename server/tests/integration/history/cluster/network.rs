//! Hosts in network namespaces of the test's own, joined by a bridge, with no way out to the machine's network.
//!
//! A thread that has entered a namespace passes it on to the threads, sockets and processes that it makes.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsRawFd;
use std::panic::resume_unwind;
use std::process::Command;

use crate::support::output;

/// With this variable set, all hosts are loopback addresses, and there are no partitions.
pub(super) const NO_NAMESPACES: &str = "QUAYSIDE_TEST_NO_NAMESPACES";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Host(pub(super) u8);

impl Host {
    /// The test's own host, which has the bridge.
    pub(super) const CLIENTS: Self = Self(0);
}

pub(super) struct Network {
    /// The first three bytes of each address.
    subnet: [u8; 3],
    /// One for each host, or none at all. They have no names, so they end with the test however it ends.
    namespaces: Vec<File>,
}

/// A namespace's name, which is needed only to connect it.
struct Name(String);

impl Name {
    fn add(name: String) -> Self {
        let complaint = match Command::new("ip").args(["netns", "add", &name]).output() {
            Ok(outcome) if outcome.status.success() => return Self(name),
            Ok(outcome) => String::from_utf8_lossy(&outcome.stderr).into_owned(),
            Err(error) => format!("cannot run ip: {error}"),
        };
        panic!(
            "cannot make a network namespace: {}. Partitions need root and iproute2. To test the other faults \
             without them, set {NO_NAMESPACES}=1",
            complaint.trim()
        )
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        _ = Command::new("ip").args(["netns", "delete", &self.0]).status();
    }
}

impl Network {
    pub(super) fn new(hosts: u8) -> Self {
        if std::env::var_os(NO_NAMESPACES).is_some() {
            // Every run has addresses of its own, and so all their ports.
            return Self {
                subnet: [127, rand::random_range(1..255), rand::random()],
                namespaces: Vec::new(),
            };
        }
        let run = rand::random::<u32>();
        let names = Vec::from_iter((0..hosts).map(|host| Name::add(format!("quayside-{run:08x}-{host}"))));
        let open = |name: &Name| File::open(format!("/var/run/netns/{}", name.0)).unwrap();
        let network = Self { subnet: [10, 77, 0], namespaces: names.iter().map(open).collect() };
        network.ip(Host::CLIENTS, "link add eth0 type bridge");
        for (host, Name(name)) in (0..hosts).map(Host).zip(&names) {
            if host != Host::CLIENTS {
                let port = format!("port{}", host.0);
                network.ip(Host::CLIENTS, &format!("link add {port} type veth peer name eth0 netns {name}"));
                network.ip(Host::CLIENTS, &format!("link set {port} master eth0 up"));
            }
            network.ip(host, &format!("address add {}/24 dev eth0", network.address(host)));
            network.ip(host, "link set eth0 up");
            network.ip(host, "link set lo up");
        }
        network
    }

    pub(super) fn has_namespaces(&self) -> bool {
        !self.namespaces.is_empty()
    }

    pub(super) fn address(&self, host: Host) -> IpAddr {
        let [a, b, c] = self.subnet;
        Ipv4Addr::new(a, b, c, host.0 + 1).into()
    }

    pub(super) fn on<T: Send>(&self, host: Host, work: impl FnOnce() -> T + Send) -> T {
        let enter_and_work = || {
            if let Some(namespace) = self.namespaces.get(usize::from(host.0)) {
                // SAFETY: the descriptor is open, and the call changes only this thread.
                let outcome = unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) };
                assert_eq!(outcome, 0, "cannot enter a namespace: {}", std::io::Error::last_os_error());
            }
            work()
        };
        std::thread::scope(|scope| scope.spawn(enter_and_work).join())
            .unwrap_or_else(|panic| resume_unwind(panic))
    }

    fn ip(&self, host: Host, arguments: &str) {
        assert!(self.has_namespaces(), "the machine's own network is not the test's to change");
        self.on(host, || output(Command::new("ip").args(arguments.split(' '))));
    }

    /// Until the result is dropped, packets between `host` and the others vanish, and no error tells of it.
    pub(super) fn partition(&self, host: Host, others: &[Host]) -> Partition<'_> {
        let links = Vec::from_iter(others.iter().flat_map(|&other| [(host, other), (other, host)]));
        for &(from, to) in &links {
            // No host has this hardware address.
            let to = self.address(to);
            self.ip(from, &format!("neighbour replace {to} lladdr 02:00:00:00:00:00 dev eth0 nud permanent"));
        }
        Partition { network: self, links }
    }
}

pub(super) struct Partition<'a> {
    network: &'a Network,
    links: Vec<(Host, Host)>,
}

impl Drop for Partition<'_> {
    fn drop(&mut self) {
        for &(from, to) in &self.links {
            self.network.ip(from, &format!("neighbour delete {} dev eth0", self.network.address(to)));
        }
    }
}
