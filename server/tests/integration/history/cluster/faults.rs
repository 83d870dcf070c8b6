//! The faults of a cluster. Each strikes while clients are at work, and lasts until it has had its effect.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::deployment::{COORDINATORS, Deployment, STORE, backend_column};
use super::node::Node;
use super::proxy::Mode;
use crate::history::checker::{History, Told};
use crate::history::client::Client;
use crate::history::connection::Connection;
use crate::history::methods::{Method, Route};
use crate::support::wait_until;

const LEADER: usize = 0;
const STANDBY: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    KillLeaderAndRestart,
    KillLeaderUntilReplaced,
    /// Its commit is in the bucket, and it never heard so.
    KillLeaderInCommit,
    StopLeader,
    FreezeLeaderBriefly,
    FreezeLeaderUntilReplaced,
    /// It starts again at once, so that two standbys race to take over.
    DeleteLeadersDirectory,
    KillStandby,
    StopStandby,
    FreezeStandby,
    DeleteStandbysDirectory,
    KillBackend,
    StopBackend,
    FreezeBackendBriefly,
    FreezeBackendUntilGivenUp,
    KillEveryNode,
    LoseReplies,
    DelayRequestsAndReplies,
    /// The leader hears that its commit succeeded only after the standby has taken over.
    HoldReplyUntilReplaced,
    /// Clients and backends still reach it.
    CutLeaderFromStore,
    /// Until the leader's lease has run out. Either coordinator may lead afterwards.
    CutCoordinatorsFromStore,
    /// Clients, the store and the other backends still reach it.
    CutBackendFromCoordinators,
}

const QUICK: [Fault; 14] = [
    Fault::KillLeaderAndRestart,
    Fault::KillLeaderInCommit,
    Fault::StopLeader,
    Fault::FreezeLeaderBriefly,
    Fault::KillStandby,
    Fault::StopStandby,
    Fault::FreezeStandby,
    Fault::DeleteStandbysDirectory,
    Fault::KillBackend,
    Fault::StopBackend,
    Fault::FreezeBackendBriefly,
    Fault::KillEveryNode,
    Fault::LoseReplies,
    Fault::DelayRequestsAndReplies,
];
/// These wait for a timeout.
const SLOW: [Fault; 8] = [
    Fault::KillLeaderUntilReplaced,
    Fault::FreezeLeaderUntilReplaced,
    Fault::DeleteLeadersDirectory,
    Fault::FreezeBackendUntilGivenUp,
    Fault::HoldReplyUntilReplaced,
    Fault::CutLeaderFromStore,
    Fault::CutCoordinatorsFromStore,
    Fault::CutBackendFromCoordinators,
];

/// Every kind once. If `count` asks for more, a quick kind then comes three times as often as a slow one.
pub(super) fn schedule(count: Option<u64>, has_partitions: bool, random: &mut StdRng) -> Vec<Fault> {
    let mut shuffled = |quick_copies: usize| {
        let mut faults = [&QUICK.repeat(quick_copies)[..], &SLOW].concat();
        let is_partition = |fault| {
            matches!(
                fault,
                Fault::CutLeaderFromStore
                    | Fault::CutCoordinatorsFromStore
                    | Fault::CutBackendFromCoordinators
            )
        };
        faults.retain(|fault| has_partitions || !is_partition(*fault));
        faults.shuffle(random);
        faults
    };
    let first = shuffled(1);
    let count = count.map_or(first.len(), |count| count as usize);
    first.into_iter().chain(std::iter::repeat_with(|| shuffled(3)).flatten()).take(count).collect()
}

/// Waits until a few batches that are sent from now on have been acknowledged.
pub(super) fn await_progress(history: &History) {
    let first = history.batches().len();
    wait_until("clients load", || {
        history.batches()[first..].iter().filter(|batch| batch.told == Told::Committed).count() >= 3
    });
}

fn freeze_briefly(node: &Node, random: &mut StdRng) {
    node.freeze();
    std::thread::sleep(Duration::from_millis(random.random_range(50..1000)));
    node.thaw();
}

impl Deployment<'_> {
    /// Nodes that it ends are left for [`Self::heal`] to start. `leader` is a connection from before the fault.
    pub(super) fn strike(
        &mut self,
        fault: Fault,
        leader: Connection,
        history: &History,
        random: &mut StdRng,
    ) {
        let victim = random.random_range(0..self.backends.len());
        let await_giving_up = || {
            wait_until("the backend counts as down", || backend_column(&leader, "Alive")[victim] == "false");
            await_progress(history);
        };
        match fault {
            Fault::KillLeaderAndRestart => self.coordinators[LEADER].kill(),
            Fault::KillLeaderUntilReplaced => {
                self.coordinators[LEADER].kill();
                self.await_leadership(STANDBY);
                await_progress(history);
            }
            Fault::KillLeaderInCommit => {
                self.disturb_store(Mode::HoldCommit, 1);
                self.coordinators[LEADER].kill();
            }
            Fault::StopLeader => {
                self.coordinators[LEADER].stop();
                self.await_leadership(STANDBY);
            }
            Fault::FreezeLeaderBriefly => freeze_briefly(&self.coordinators[LEADER], random),
            Fault::FreezeLeaderUntilReplaced => {
                self.coordinators[LEADER].freeze();
                self.read_from_replaced(leader, history, |cluster| cluster.coordinators[LEADER].thaw());
            }
            Fault::DeleteLeadersDirectory => self.coordinators[LEADER].lose_disk(),
            Fault::KillStandby => self.coordinators[STANDBY].kill(),
            Fault::StopStandby => self.coordinators[STANDBY].stop(),
            Fault::FreezeStandby => freeze_briefly(&self.coordinators[STANDBY], random),
            Fault::DeleteStandbysDirectory => self.coordinators[STANDBY].lose_disk(),
            Fault::KillBackend => {
                self.backends[victim].kill();
                await_progress(history);
            }
            Fault::StopBackend => {
                self.backends[victim].stop();
                await_progress(history);
            }
            Fault::FreezeBackendBriefly => freeze_briefly(&self.backends[victim], random),
            Fault::FreezeBackendUntilGivenUp => {
                self.backends[victim].freeze();
                await_giving_up();
                self.backends[victim].thaw();
            }
            Fault::KillEveryNode => self.nodes().for_each(Node::kill),
            Fault::LoseReplies => self.disturb_store(Mode::LoseReplies, 3),
            Fault::DelayRequestsAndReplies => self.disturb_store(Mode::Delay, 3),
            Fault::HoldReplyUntilReplaced => {
                self.disturb_store(Mode::HoldCommit, 1);
                self.read_from_replaced(leader, history, |cluster| cluster.store.set(Mode::Faithful));
            }
            Fault::CutLeaderFromStore => {
                let partition = self.network.partition(self.coordinators[LEADER].host, &[STORE]);
                self.read_from_replaced(leader, history, |_| drop(partition));
            }
            Fault::CutCoordinatorsFromStore => {
                let _partition = self.network.partition(STORE, &COORDINATORS);
                wait_until("the leader refuses reads", || leader.rows("SELECT 1").is_err());
            }
            Fault::CutBackendFromCoordinators => {
                let _partition = self.network.partition(self.backends[victim].host, &COORDINATORS);
                await_giving_up();
            }
        }
    }

    /// Returns once that many conditional puts have been hit. The store goes on misbehaving.
    fn disturb_store(&self, mode: Mode, conditional_puts: u64) {
        let enough = self.store.hits(mode).conditional_puts + conditional_puts;
        self.store.set(mode);
        wait_until("commits are hit", || self.store.hits(mode).conditional_puts >= enough);
    }

    /// Waits for the standby to take over, and loads a batch there. Then it asks the former leader about that batch,
    /// and ends the fault with the questions under way. They may be refused, but not answered from the past.
    fn read_from_replaced(&mut self, former: Connection, history: &History, end_fault: impl FnOnce(&Self)) {
        let successor = self.await_leadership(STANDBY);
        let mut client =
            Client::connect(successor, history, StdRng::seed_from_u64(history.new_id())).unwrap();
        let (label, endpoint) = (client.load(Method::Stream(Route::Direct)).unwrap(), former.endpoint);
        std::thread::scope(|scope| {
            scope.spawn(|| history.read_latest(&former).inspect_err(|refusal| history.note_refusal(refusal)));
            scope.spawn(|| {
                let state = endpoint.label_state(&label).inspect_err(|refusal| history.note_refusal(refusal));
                assert!(state.iter().all(|state| state == "VISIBLE"), "a stale state of {label}: {state:?}");
            });
            // For the questions to reach its sockets.
            std::thread::sleep(Duration::from_millis(200));
            end_fault(self);
        });
    }
}
