//! The rules of the log, in interleavings that real processes meet too rarely.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;
use quayside_types::{TableId, TxnId};
use tempfile::TempDir;

use super::*;
use crate::{Catalog, Clock, Reclaim};

type Objects = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Default)]
struct Bucket {
    objects: Arc<Mutex<Objects>>,
    /// How many more puts succeed without saying so.
    lost_replies: Arc<AtomicUsize>,
    ignores_conditions: bool,
}

impl Debug for Bucket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("memory/")
    }
}

impl LogStore for Bucket {
    fn put_if_absent(&self, name: &str, bytes: &[u8]) -> Result<bool> {
        let mut objects = self.objects.lock();
        let is_absent = self.ignores_conditions || !objects.contains_key(name);
        if is_absent {
            objects.insert(name.to_owned(), bytes.to_vec());
        }
        if self.lost_replies.load(Ordering::Relaxed) > 0 {
            self.lost_replies.fetch_sub(1, Ordering::Relaxed);
            bail!(Io, "the reply was lost");
        }
        Ok(is_absent)
    }

    fn get(&self, names: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        Ok(names.iter().map(|name| self.objects.lock().get(name).cloned()).collect())
    }

    fn upload(&self, name: &str, from: &mut dyn Read) -> Result<()> {
        let mut bytes = Vec::new();
        from.read_to_end(&mut bytes)?;
        self.objects.lock().insert(name.to_owned(), bytes);
        Ok(())
    }

    fn download(&self, name: &str, to: &mut dyn Write) -> Result<()> {
        Ok(to.write_all(&self.objects.lock()[name])?)
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let (objects, folder) = (self.objects.lock(), format!("{folder}/"));
        Ok(objects.keys().filter_map(|name| name.strip_prefix(&folder)).map(str::to_owned).collect())
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        self.objects.lock().retain(|name, _| !names.contains(name));
        Ok(())
    }
}

struct Node {
    log: Arc<Log>,
    path: PathBuf,
    _folder: TempDir,
}

impl Node {
    fn new(bucket: &Bucket) -> Self {
        let folder = TempDir::new().unwrap();
        let log = Log::new(Box::new(bucket.clone()), folder.path().to_owned(), format!("{folder:?}"));
        Self { log, path: folder.path().join("catalog.db"), _folder: folder }
    }

    fn founding(bucket: &Bucket) -> (Self, Catalog) {
        let node = Self::new(bucket);
        node.log.start_from(&node.open(None).unwrap()).unwrap();
        let catalog = node.take_over();
        (node, catalog)
    }

    fn open(&self, log: Option<&Arc<Log>>) -> Result<Catalog> {
        Catalog::open(
            &self.path,
            Duration::MAX,
            100,
            &(Arc::new(|_: &str| {}) as Reclaim),
            &Clock::default(),
            log,
        )
    }

    fn catch_up(&self) -> Result<Replica> {
        let mut replica = Replica::open(&self.path, &self.log)?;
        while replica.follow()? || !replica.is_at_end()? {}
        Ok(replica)
    }

    /// It tries again if a heartbeat gets in between.
    fn take_over(&self) -> Catalog {
        loop {
            drop(self.catch_up().unwrap());
            match self.open(Some(&self.log)) {
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                opened => return opened.unwrap(),
            }
        }
    }

    /// After it, the entries so far are deleted.
    async fn outrun(&self, catalog: &Catalog) {
        for _ in 0..2 {
            catalog.fence().await.unwrap();
            catalog.fence().await.unwrap();
            self.log.checkpoint(&self.path).unwrap();
        }
    }
}

async fn add(catalog: &Catalog, value: u8) -> Result<()> {
    let append = move |edit: &mut crate::Edit| Ok(edit.append_to_log(TableId(1), TxnId(1), vec![value]));
    catalog.change((), append).await.map(drop)
}

fn values(catalog: &Catalog) -> Vec<u8> {
    catalog.group_log().unwrap().iter().map(|logged| logged.batches[0]).collect()
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_is_made_once() {
    let bucket = Bucket::default();
    let (_node, leader) = Node::founding(&bucket);
    bucket.lost_replies.store(3, Ordering::Relaxed);
    add(&leader, 1).await.unwrap();
    add(&leader, 2).await.unwrap();
    assert_eq!(values(&Node::new(&bucket).take_over()), [1, 2]);
}

#[tokio::test]
async fn a_replaced_leader_cannot_commit_after_the_log_is_pruned() {
    let bucket = Bucket::default();
    let ((_node, old), standby) = (Node::founding(&bucket), Node::new(&bucket));
    add(&old, 1).await.unwrap();
    let new = standby.take_over();
    standby.outrun(&new).await;
    assert!(add(&old, 2).await.unwrap_err().to_string().contains("another coordinator has taken over"));
    assert!(old.check_current().await.is_err() && old.fence().await.is_err());
    add(&new, 3).await.unwrap();
    assert_eq!(values(&Node::new(&bucket).take_over()), [1, 3]);
}

#[tokio::test]
async fn a_takeover_in_the_pruned_part_of_the_log_is_void_and_misleads_no_one() {
    let bucket = Bucket::default();
    let (node, leader) = Node::founding(&bucket);
    let (late, later) = (Node::new(&bucket), Node::new(&bucket));
    let mut follower = loop {
        let (first, second) = (late.catch_up().unwrap(), later.catch_up().unwrap());
        if first.commits() == second.commits() {
            break second;
        }
    };
    add(&leader, 1).await.unwrap();
    node.outrun(&leader).await;
    assert_eq!(late.open(Some(&late.log)).err().unwrap().kind(), ErrorKind::Conflict);
    add(&leader, 2).await.unwrap();

    assert!(follower.follow().unwrap(), "it should have read the void takeover");
    while follower.follow().unwrap() || !follower.is_at_end().unwrap() {}
    drop(follower);
    assert_eq!(values(&later.take_over()), [1, 2]);
    assert_eq!(values(&late.take_over()), [1, 2]);
}

#[tokio::test]
async fn checkpoints_bound_the_log() {
    let bucket = Bucket::default();
    let (node, leader) = Node::founding(&bucket);
    drop(leader);
    for _ in 0..3 {
        let leader = node.take_over();
        for _ in 0..1100 {
            leader.fence().await.unwrap();
        }
        leader.resign().await.unwrap();
    }
    assert_eq!(node.log.numbers(CHECKPOINTS).unwrap().len(), 2);
    assert!(node.log.numbers(ENTRIES).unwrap().len() < 2100);
    assert_eq!(Node::new(&bucket).catch_up().unwrap().term().unwrap(), Term::Resigned);
}

#[tokio::test]
async fn damage_to_the_bucket_is_named_and_never_taken_for_the_end_of_the_log() {
    let bucket = Bucket::default();
    let (node, leader) = Node::founding(&bucket);
    for value in 1..=3 {
        add(&leader, value).await.unwrap();
    }
    drop(leader);
    let last = node.log.numbers(ENTRIES).unwrap().pop().unwrap();
    let sound = bucket.objects.lock().clone();
    let refusal = |node: &Node, damage: &dyn Fn(&mut Objects)| {
        damage(&mut bucket.objects.lock());
        let error = node.catch_up().err().unwrap();
        *bucket.objects.lock() = sound.clone();
        assert_eq!(error.kind(), ErrorKind::Corrupt);
        error.to_string()
    };
    let (middle, first) = (name_of(ENTRIES, last - 1), name_of(CHECKPOINTS, 0));
    assert!(refusal(&Node::new(&bucket), &|all| _ = all.remove(&middle)).contains("is missing"));
    assert!(refusal(&Node::new(&bucket), &|all| all.get_mut(&middle).unwrap()[9] ^= 1).contains(&middle));
    assert!(refusal(&Node::new(&bucket), &|all| all.get_mut(&first).unwrap()[99] ^= 1).contains(&first));
    assert!(refusal(&node, &|all| _ = all.remove(&name_of(ENTRIES, last))).contains("lacks commit"));

    std::fs::write(&node.path, "not a database, and longer than its header would be. ".repeat(9)).unwrap();
    assert_eq!(values(&node.take_over()), [1, 2, 3]);
}

#[test]
fn a_store_that_ignores_conditions_is_refused() {
    assert!(Node::new(&Bucket::default()).log.check_conditional_puts().is_ok());
    let bucket = Bucket { ignores_conditions: true, ..Bucket::default() };
    let refusal = Node::new(&bucket).log.check_conditional_puts().unwrap_err();
    assert!(refusal.to_string().contains("ignores conditional puts") && bucket.objects.lock().is_empty());
}
