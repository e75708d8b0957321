//! One contract, run on SQLite and on a real etcd.
#![cfg(test)]

use std::sync::Arc;
use std::time::Duration;

use calve_store::{
    Compare, Entry, Error, EtcdStore, Lease, MAX_TXN_BYTES, MAX_TXN_OPS, Op, Outcome, RecentReads, Revision,
    SqliteStore, Store, Txn,
};
use calve_tests::Etcd;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::runtime::Handle;

const HISTORY: Revision = 100;
const LONG: Duration = Duration::from_secs(600);
const SHORT: Duration = Duration::from_secs(2);

/// Two connections to one store, as two processes would have.
struct Fixture {
    store: Arc<dyn Store>,
    other: Arc<dyn Store>,
    etcd: Option<Etcd>,
    _dir: Option<tempfile::TempDir>,
}

impl Fixture {
    async fn sqlite() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let open = async || Arc::new(SqliteStore::open_with_history(dir.path().join("db"), HISTORY).await.unwrap());
        Self { store: open().await, other: open().await, etcd: None, _dir: Some(dir) }
    }

    async fn etcd() -> Self {
        let etcd = Etcd::start();
        let open = async || Arc::new(EtcdStore::connect(&[etcd.url()]).await.unwrap());
        Self { store: open().await, other: open().await, etcd: Some(etcd), _dir: None }
    }

    async fn write(&self, ops: impl IntoIterator<Item = Op>) -> Revision {
        match self.other.commit(Txn::new([], ops)).await.unwrap() {
            Outcome::Applied(revision) => revision,
            Outcome::Rejected => panic!("a transaction without comparisons was rejected"),
        }
    }

    async fn value(&self, key: &str, at: Option<Revision>) -> Option<String> {
        self.store.get(key, at).await.unwrap().map(|entry| String::from_utf8(entry.value.to_vec()).unwrap())
    }

    async fn forget_history(&self) {
        let mut newest = 0;
        for _ in 0..=HISTORY {
            newest = self.write([Op::put("filler", "")]).await;
        }
        if let Some(etcd) = &self.etcd {
            let mut client = etcd_client::Client::connect([etcd.url()], None).await.unwrap();
            client.compact(newest, None).await.unwrap();
        }
    }
}

fn keys(entries: &[Entry]) -> Vec<&str> {
    entries.iter().map(|entry| entry.key.as_str()).collect()
}

macro_rules! contract {
    ($($name:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test] async fn $name() { super::$name(super::Fixture::sqlite().await).await })*
        }
        mod etcd {
            $(#[tokio::test] async fn $name() { super::$name(super::Fixture::etcd().await).await })*
        }
    };
}

contract!(
    reads_see_one_revision_or_say_too_old,
    listings_are_paged_in_key_order_at_one_revision,
    reads_that_wait_together_each_get_their_own_answer,
    remembered_reads_are_those_of_the_store,
    a_transaction_is_all_or_nothing,
    concurrent_increments_lose_nothing,
    limits_are_those_of_etcd,
    a_lease_lapses_unless_it_is_renewed,
    a_lease_tells_when_it_is_lost_and_ends_when_dropped,
    a_watch_follows_its_prefix,
    a_watch_lists_again_after_compaction,
);

async fn reads_see_one_revision_or_say_too_old(f: Fixture) {
    let empty = f.store.revision().await.unwrap();
    let first = f.write([Op::put("k", "1"), Op::put("kept", "x")]).await;
    let second = f.write([Op::put("k", "2")]).await;
    let deleted = f.write([Op::delete("k")]).await;
    assert_eq!([first, second, deleted], [empty + 1, empty + 2, empty + 3]);
    assert_eq!(f.write([Op::delete("k")]).await, deleted);
    for (at, value) in [(empty, None), (first, Some("1")), (second, Some("2")), (deleted, None)] {
        assert_eq!(f.value("k", Some(at)).await.as_deref(), value);
    }
    assert!(matches!(f.store.get("k", Some(deleted + 1)).await, Err(Error::Invalid { .. })));

    f.forget_history().await;
    assert!(matches!(f.store.get("k", Some(first)).await, Err(Error::TooOld { .. })));
    assert!(matches!(f.store.list("k", None, 1, Some(first)).await, Err(Error::TooOld { .. })));
    assert_eq!(f.store.get("kept", None).await.unwrap().unwrap().revision, first);
}

async fn listings_are_paged_in_key_order_at_one_revision(f: Fixture) {
    f.write(["a", "a/z", "a/é", "a/%", "a/\0", "a0", "A/x"].map(|key| Op::put(key, ""))).await;
    let first = f.store.list("a/", None, 2, None).await.unwrap();
    assert_eq!((keys(&first.entries), first.more), (vec!["a/\0", "a/%"], true));
    f.write([Op::delete("a/z"), Op::put("a/y", "")]).await;
    let rest = f.store.list("a/", Some("a/%"), 2, Some(first.revision)).await.unwrap();
    assert_eq!((keys(&rest.entries), rest.more, rest.revision), (vec!["a/z", "a/é"], false, first.revision));

    for batch in 0..10 {
        f.write((0..120).map(|i| Op::put(format!("many/{batch}/{i}"), ""))).await;
    }
    assert_eq!(f.store.list_all("many/", None).await.unwrap().entries.len(), 1200);
}

async fn reads_that_wait_together_each_get_their_own_answer(f: Fixture) {
    let forgotten = f.write([Op::put("0", "forgotten")]).await;
    f.forget_history().await;
    let write = async |age: &str| f.write((0..100).map(|n| Op::put(n.to_string(), format!("{age} {n}")))).await;
    let (old, new) = (write("old").await, write("new").await);
    for has_failing in [false, true] {
        let mut readers = tokio::task::JoinSet::new();
        for (n, (age, at)) in (0..=100).flat_map(|n| [(n, ("old", Some(old))), (n, ("new", None))]) {
            let store = f.store.clone();
            readers.spawn(async move {
                if has_failing && n % 10 == 0 {
                    assert!(matches!(store.get("0", Some(forgotten)).await, Err(Error::TooOld { .. })));
                }
                let found = store.get(&n.to_string(), at).await.unwrap().map(|entry| entry.value);
                assert_eq!(found, (n < 100).then(|| format!("{age} {n}").into()));
                assert_eq!(store.revision().await.unwrap(), new);
            });
        }
        readers.join_all().await;
    }
}

async fn remembered_reads_are_those_of_the_store(f: Fixture) {
    let (recent, mut random) = (RecentReads::new(f.store.clone()), StdRng::seed_from_u64(7));
    let first = f.store.revision().await.unwrap();
    for step in 0..HISTORY {
        let key = random.random_range(0..3u8).to_string();
        let (put, delete) = (Op::put(&key, step.to_string()), Op::delete(&key));
        let ops = [vec![put], vec![delete.clone()], vec![delete, Op::put("other", "")], vec![Op::delete("absent")]];
        let writer: &dyn Store = if random.random_bool(0.7) { &recent } else { &*f.other };
        let _ = writer.commit(Txn::new([], ops[random.random_range(0..4usize)].clone())).await.unwrap();
        let newest = recent.revision().await.unwrap();
        for _ in 0..3 {
            let (key, at) = (random.random_range(0..3u8).to_string(), first.max(newest - random.random_range(0..3)));
            assert_eq!(recent.get(&key, Some(at)).await.unwrap(), f.other.get(&key, Some(at)).await.unwrap());
        }
    }
}

async fn a_transaction_is_all_or_nothing(f: Fixture) {
    let at = f.write([Op::put("a", "1")]).await;
    let attempt = async |compare| {
        let ops = [Op::put("b", "2"), Op::delete("a")];
        f.store.commit(Txn::new([Compare::Absent("b".into()), compare], ops)).await.unwrap()
    };
    let (a, b) = (|| "a".to_owned(), "b".to_owned());
    for failing in [Compare::Absent(a()), Compare::Revision(a(), at + 1), Compare::Revision(b, 0)] {
        assert_eq!(attempt(failing).await, Outcome::Rejected);
    }
    assert_eq!((f.value("a", None).await, f.value("b", None).await), (Some("1".into()), None));
    assert_eq!(attempt(Compare::Revision(a(), at)).await, Outcome::Applied(at + 1));
    assert_eq!((f.value("a", None).await, f.value("b", None).await), (None, Some("2".into())));
}

async fn concurrent_increments_lose_nothing(f: Fixture) {
    let mut writers = tokio::task::JoinSet::new();
    for store in [f.store.clone(), f.other.clone()].into_iter().cycle().take(12) {
        writers.spawn(async move {
            loop {
                let read = store.get("n", None).await.unwrap();
                let longer = vec![b'x'; read.as_ref().map_or(0, |entry| entry.value.len()) + 1];
                let txn = Txn::new([Compare::unchanged("n", read.as_ref())], [Op::put("n", longer)]);
                if store.commit(txn).await.unwrap() != Outcome::Rejected {
                    break;
                }
            }
        });
    }
    writers.join_all().await;
    assert_eq!(f.value("n", None).await.unwrap().len(), 12);
}

async fn limits_are_those_of_etcd(f: Fixture) {
    let txn = |count: usize, bytes: usize| {
        let keys = || (0..count).map(|i| format!("{count}/{i:03}"));
        Txn::new(keys().map(Compare::Absent), keys().map(|key| Op::put(key, vec![0; bytes / count])))
    };
    for count in [1, MAX_TXN_OPS] {
        let largest = (0..MAX_TXN_BYTES).rev().step_by(128).find(|bytes| txn(count, *bytes).check().is_ok()).unwrap();
        assert!(matches!(f.store.commit(txn(count, largest)).await, Ok(Outcome::Applied(_))));
    }
    let before = f.store.revision().await.unwrap();
    assert!(matches!(f.store.commit(txn(MAX_TXN_OPS + 1, 0)).await, Err(Error::TooLarge { .. })));
    assert!(matches!(f.store.commit(txn(2, MAX_TXN_BYTES)).await, Err(Error::TooLarge { .. })));
    let twice = Txn::new([], [Op::put("k", ""), Op::delete("k")]);
    assert!(matches!(f.store.commit(twice).await, Err(Error::Invalid { .. })));
    assert_eq!(f.store.revision().await.unwrap(), before);
}

async fn a_lease_lapses_unless_it_is_renewed(f: Fixture) {
    let held = Lease::acquire(f.store.clone(), 2 * SHORT, &Handle::current()).await.unwrap();
    let dead = f.other.grant(2 * SHORT + Duration::from_secs(1)).await.unwrap();
    f.write([Op::put_leased("held", "", held.id()), Op::put_leased("dead", "", dead)]).await;
    f.write([Op::put_leased("freed", "", dead)]).await;
    let at = f.write([Op::put("freed", "")]).await;

    f.store.changed("dead", at).await.unwrap();
    assert_eq!(keys(&f.store.list_all("", None).await.unwrap().entries), ["freed", "held"]);
    assert!(!held.is_lost());
    assert!(matches!(f.store.renew(dead).await, Err(Error::LeaseLapsed)));
    let late = Txn::new([], [Op::put("late", ""), Op::put_leased("dead", "", dead)]);
    assert!(matches!(f.store.commit(late).await, Err(Error::LeaseLapsed)));
    assert_eq!(f.value("late", None).await, None);
    f.store.revoke(dead).await.unwrap();
}

async fn a_lease_tells_when_it_is_lost_and_ends_when_dropped(f: Fixture) {
    let lease = Lease::acquire(f.store.clone(), SHORT, &Handle::current()).await.unwrap();
    f.other.revoke(lease.id()).await.unwrap();
    lease.lost().await;
    assert!(lease.is_lost());

    let lease = Lease::acquire(f.store.clone(), LONG, &Handle::current()).await.unwrap();
    let at = f.write([Op::put_leased("k", "", lease.id())]).await;
    drop(lease);
    f.store.changed("k", at).await.unwrap();
    assert_eq!(f.value("k", None).await, None);
}

async fn a_watch_follows_its_prefix(f: Fixture) {
    f.write([Op::put("w/1", "")]).await;
    let mut watch = calve_store::watch(f.store.clone(), "w/", &Handle::current()).await.unwrap();
    assert_eq!(keys(&watch.borrow()), ["w/1"]);
    f.write([Op::put("w/2", ""), Op::put("x", "")]).await;
    watch.wait_for(|set| keys(set) == ["w/1", "w/2"]).await.unwrap();
    f.write([Op::delete("w/1")]).await;
    watch.wait_for(|set| keys(set) == ["w/2"]).await.unwrap();
}

async fn a_watch_lists_again_after_compaction(f: Fixture) {
    let before = f.write([Op::put("w/1", "")]).await;
    // The watch's task runs only once this runtime is driven, as in a process that was paused.
    let paused = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut watch = calve_store::watch(f.store.clone(), "w/", paused.handle()).await.unwrap();
    f.write([Op::delete("w/1")]).await;
    f.forget_history().await;
    assert!(matches!(f.store.changed("w/", before).await, Err(Error::TooOld { .. })));
    let resume = move || paused.block_on(watch.wait_for(Vec::is_empty)).is_ok();
    assert!(tokio::task::spawn_blocking(resume).await.unwrap());
}

#[tokio::test]
async fn etcd_skips_a_dead_member_and_names_a_dead_cluster() {
    let (mut dead, mut live) = (Etcd::start(), Etcd::start());
    let urls = [dead.url().to_string(), live.url().to_string()];
    dead.kill();
    let error = EtcdStore::connect(&urls[..1]).await.unwrap_err();
    assert!(matches!(error, Error::Unavailable { .. }) && error.to_string().contains(&urls[0]), "{error}");

    let store: Arc<dyn Store> = Arc::new(EtcdStore::connect(&urls).await.unwrap());
    let lease = Lease::acquire(store.clone(), SHORT, &Handle::current()).await.unwrap();
    live.kill();
    lease.lost().await;
    // No connection can be made any more, so the transaction certainly did not arrive.
    let error = store.commit(Txn::new([], [Op::put("k", "")])).await.unwrap_err();
    assert!(matches!(error, Error::Unavailable { .. }), "{error}");
}

#[tokio::test]
async fn a_transaction_that_etcd_never_answers_has_an_unknown_outcome() {
    let f = Fixture::etcd().await;
    let upstream = f.etcd.as_ref().unwrap().url().trim_start_matches("http://").to_owned();
    let proxy = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = proxy.local_addr().unwrap().to_string();
    let (mute, muted) = tokio::sync::oneshot::channel::<()>();
    tokio::spawn(async move {
        let (mut client, _) = proxy.accept().await.unwrap();
        let mut server = tokio::net::TcpStream::connect(upstream).await.unwrap();
        tokio::select! {
            biased;
            _ = muted => {}
            _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
        }
        tokio::io::copy(&mut client, &mut server).await
    });
    let store = EtcdStore::connect(&[address]).await.unwrap();
    drop(mute);
    let error = store.commit(Txn::new([], [Op::put("k", "landed")])).await.unwrap_err();
    assert!(matches!(error, Error::OutcomeUnknown { .. }), "{error}");
    assert_eq!(f.value("k", None).await.as_deref(), Some("landed"));
}

#[tokio::test]
async fn a_fresh_sqlite_file_opens_many_times_at_once() {
    for _ in 0..5 {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("new/db");
        let mut opens = tokio::task::JoinSet::new();
        for i in 0..8 {
            let path = path.clone();
            let txn = Txn::new([], [Op::put(i.to_string(), "")]);
            opens.spawn(async move { SqliteStore::open(path).await.unwrap().commit(txn).await.unwrap() });
        }
        opens.join_all().await;
        assert_eq!(SqliteStore::open(path).await.unwrap().list_all("", None).await.unwrap().entries.len(), 8);
    }
}

#[tokio::test]
async fn sqlite_drops_old_history_and_refuses_files_it_cannot_read() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    let store = SqliteStore::open_with_history(&path, 3).await.unwrap();
    for _ in 0..20 {
        assert_ne!(store.commit(Txn::new([], [Op::put("k", "")])).await.unwrap(), Outcome::Rejected);
    }
    let db = rusqlite::Connection::open(&path).unwrap();
    assert_eq!(db.query_row("SELECT count(*) FROM versions", [], |row| row.get::<_, i64>(0)).unwrap(), 4);
    db.pragma_update(None, "user_version", 2).unwrap();
    assert!(matches!(SqliteStore::open(&path).await, Err(Error::NewerVersion { found: 2, .. })));

    std::fs::write(dir.path().join("noise"), "not a database".repeat(100)).unwrap();
    assert!(matches!(SqliteStore::open(dir.path().join("noise")).await, Err(Error::Corrupt { .. })));
}
