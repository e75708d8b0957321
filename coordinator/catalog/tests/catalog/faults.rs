//! Lost replies, late transactions, lapsed leases and repeated writes.

use std::iter::repeat_with;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use calve_catalog::{CatalogOptions, Commit, CreateMode, Error, ErrorKind, Settled, TOKEN_LIFETIME};
use calve_store::{Compare, Op, Outcome, Txn};

use crate::faulty::Fault;
use crate::fixture::*;

fn delays(count: usize) -> impl Iterator<Item = Fault> {
    repeat_with(|| Fault::Delay).take(count)
}

#[tokio::test]
async fn a_commit_whose_replies_are_lost_succeeds_once() {
    let f = Fixture::on_etcd().await;
    let table = f.create("t").await;
    for lost in [1, 100] {
        f.link.script(repeat_with(|| Fault::LoseReply).take(lost));
        let committed = commit(&f.catalog, append(&table, &lost.to_string())).await.unwrap();
        assert_eq!(committed.tables[0].metadata_location, f.table("t").await.unwrap().metadata_location);
    }
    assert_eq!(f.files("t").await, ["1", "100"]);
}

#[tokio::test]
async fn an_attempt_that_arrives_after_its_retry_changes_nothing() {
    let f = Fixture::new().await;
    let table = f.create("t").await;
    f.link.script(delays(3));
    commit(&f.catalog, append(&table, "a")).await.unwrap();
    assert_eq!(f.link.deliver_delayed().await, 0);
    assert_eq!(f.files("t").await, ["a"]);
}

#[tokio::test]
async fn a_retry_that_loses_to_its_own_first_attempt_succeeds_with_that_one() {
    let f = Fixture::new().await;
    let table = f.create("t").await;
    f.link.script(delays(3).chain([Fault::Overtake]));
    let committed = commit(&f.catalog, append(&table, "a")).await.unwrap();
    assert_eq!(committed.tables[0].metadata_location, f.table("t").await.unwrap().metadata_location);
    assert_eq!(f.files("t").await, ["a"]);
}

#[tokio::test]
async fn failure_is_reported_only_once_no_attempt_can_land() {
    let f = Fixture::new().await;
    let table = f.create("t").await;
    f.link.script(delays(6));
    let write = append(&table, "a");
    assert_eq!(commit(&f.catalog, write.clone()).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(f.link.deliver_delayed().await, 0);
    assert!(matches!(commit(&f.other, write).await, Err(Error::Aborted(_))));
    assert!(f.files("t").await.is_empty());
}

#[tokio::test]
async fn an_unknown_outcome_deletes_nothing_and_the_token_settles_it() {
    for lands in [true, false] {
        let f = Fixture::new().await;
        let write = append(&f.create("t").await, "a");
        f.link.script(delays(100));
        assert_eq!(commit(&f.catalog, write.clone()).await.unwrap_err().kind(), ErrorKind::Unknown);
        if lands {
            assert_eq!(f.link.deliver_delayed().await, 1);
            assert!(matches!(f.other.abort(&write.token).await.unwrap(), Settled::Committed(_)));
            assert_eq!(f.files("t").await, ["a"]);
        } else {
            assert_eq!(f.other.abort(&write.token).await.unwrap(), Settled::Aborted);
            assert_eq!(f.link.deliver_delayed().await, 0);
            assert!(f.files("t").await.is_empty());
        }
    }
}

#[tokio::test]
async fn a_write_that_is_run_again_commits_only_the_first_files() {
    let f = Fixture::new().await;
    let table = f.create("t").await;
    let first = append(&table, "attempt-1");
    let again = Commit { token: first.token.to_string().parse().unwrap(), ..append(&table, "attempt-2") };
    let mut held = f.link.hold_next();
    let racing = start(&f.catalog, again.clone());
    held.reached().await;
    let committed = commit(&f.other, first).await.unwrap();
    drop(held);
    assert_eq!(racing.await.unwrap().unwrap(), committed);
    assert_eq!(commit(&f.catalog, again).await.unwrap(), committed);
    assert_eq!(f.files("t").await, ["attempt-1"]);
}

#[tokio::test]
async fn a_commit_outlives_its_caller() {
    let f = Fixture::new().await;
    let table = f.create("t").await;
    let mut held = f.link.hold_next();
    let caller = start(&f.catalog, append(&table, "a"));
    held.reached().await;
    caller.abort();
    assert!(caller.await.unwrap_err().is_cancelled());
    drop(held);
    commit(&f.catalog, append(&table, "b")).await.unwrap();
    assert_eq!(f.files("t").await, ["a", "b"]);
}

#[tokio::test]
async fn an_owner_that_wakes_after_its_lease_lapsed_commits_nothing() {
    for f in [Fixture::new().await, Fixture::on_etcd().await] {
        let (table, store) = (f.create("t").await, f.other.store());
        let lease = store.grant(Duration::from_secs(600)).await.unwrap();
        let claim = Txn::new([], [Op::put_leased("owner", "", lease)]);
        let Outcome::Applied(owned) = store.commit(claim).await.unwrap() else { panic!("rejected") };
        let guards = vec![Compare::Revision("owner".into(), owned)];
        let paused = Commit { guards, records: vec![Op::put("result", "")], ..append(&table, "paused") };

        let mut held = f.link.hold_next();
        let write = start(&f.catalog, paused.clone());
        held.reached().await;
        store.revoke(lease).await.unwrap();
        drop(held);
        assert!(matches!(write.await.unwrap(), Err(Error::GuardFailed { .. })));
        assert!(f.keys("result").await.is_empty());

        commit(&f.other, Commit { token: paused.token, ..append(&table, "successor") }).await.unwrap();
        assert_eq!(f.files("t").await, ["successor"]);
    }
}

#[tokio::test]
async fn ddl_happens_once_when_its_outcome_is_unknown() {
    let f = Fixture::new().await;
    let path = schema_path("main.s");
    f.link.script([Fault::LoseReply]);
    assert!(f.catalog.create_schema(&admin(), &path, CreateMode::Create, None).await.unwrap());

    // The late copies would find the name free again, so only their token can stop them.
    let path = schema_path("main.late");
    f.link.script(delays(3));
    assert!(f.catalog.create_schema(&admin(), &path, CreateMode::Create, None).await.unwrap());
    f.other.drop_object(&admin(), &calve_catalog::ObjectPath::Schema(path), false, false).await.unwrap();
    assert_eq!(f.link.deliver_delayed().await, 0);

    f.link.script(delays(100));
    let error = f.catalog.create_schema(&admin(), &schema_path("main.x"), CreateMode::Create, None).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unknown);
}

#[tokio::test]
async fn old_tokens_are_removed_and_never_committed_again() {
    let ahead_ms = Arc::new(AtomicI64::new(0));
    let (ahead, real) = (ahead_ms.clone(), CatalogOptions::default().clock);
    let clock = Arc::new(move || real() + ahead.load(Ordering::Relaxed));
    let f = Fixture::with(None, CatalogOptions { clock, ..CatalogOptions::default() }).await;
    let write = append(&f.create("t").await, "a");
    commit(&f.catalog, write.clone()).await.unwrap();

    ahead_ms.store(2 * TOKEN_LIFETIME.as_millis() as i64, Ordering::Relaxed);
    let mut tokens =
        calve_store::watch(f.other.store().clone(), "catalog/tokens/", f.other.storage().io()).await.unwrap();
    assert_eq!(tokens.borrow().len(), 2);
    f.catalog.create_schema(&admin(), &schema_path("main.s"), CreateMode::Create, None).await.unwrap();
    tokens.wait_for(|tokens| tokens.len() == 1).await.unwrap();

    assert!(matches!(f.catalog.abort(&write.token).await, Err(Error::TokenExpired(_))));
    assert!(matches!(commit(&f.catalog, write).await, Err(Error::TokenExpired(_))));
    assert_eq!(f.files("t").await, ["a"]);
}
