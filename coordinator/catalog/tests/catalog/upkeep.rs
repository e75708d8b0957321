//! Deletions that race a commit, or follow a crash or an older Calve.

use std::sync::atomic::Ordering;

use calve_catalog::{CreateMode, Error, PATIENCE, UpkeepRun};
use calve_iceberg::file_name::Marks;
use calve_iceberg::upkeep::Retention;
use calve_iceberg::{RefKind, SnapshotRef, TableUpdate};
use calve_store::{Op, Outcome, Txn};
use tokio::sync::oneshot;

use crate::faulty::Fault;
use crate::fixture::*;
use crate::restoring::{HOUR_MS, clone, schema};

async fn purge(f: &Fixture) -> u64 {
    let mut run = UpkeepRun::default();
    f.catalog.purge_dropped(&admin(), None, &mut run).await.unwrap();
    run.tables_purged
}

#[tokio::test]
async fn an_expiry_conflicts_with_a_tag_that_came_meanwhile() {
    let f = Fixture::new().await;
    let table = f.create("t").await;
    let first = commit(&f.other, append(&table, "a")).await.unwrap().tables[0].snapshot_id.unwrap();
    commit(&f.other, append(&table, "b")).await.unwrap();
    let planned = f.table("t").await.unwrap();
    let mut tag = append_files(&planned, Vec::new());
    let reference = SnapshotRef::new(RefKind::Tag, first);
    tag.changes[0].updates.push(TableUpdate::SetSnapshotRef { ref_name: "first".into(), reference });
    commit(&f.other, tag).await.unwrap();

    let retention = Retention { now_ms: f.catalog.now_ms(), age_ms: 0, covers_time_travel: false };
    let expired = f.catalog.expire(&admin(), &planned, retention, &mut UpkeepRun::default()).await;
    assert!(matches!(expired, Err(Error::ConcurrentChange { .. })), "{expired:?}");
    assert!(!f.catalog.has_expired_files(&table.id).await.unwrap());
}

#[tokio::test]
async fn an_orphan_is_either_committed_or_removed() {
    let f = Fixture::new().await;
    let table = f.create("t").await;
    let [early, late] = [(); 2].map(|()| file(table.metadata.location(), &Marks::default().new_name()));
    for file in [&early, &late] {
        f.catalog.storage().write_new(&file.path, "rows".into()).await.unwrap();
    }
    let orphans = f.catalog.find_orphans(&admin(), &table, i64::MAX, false).await.unwrap();
    assert_eq!(orphans.len(), 2);
    commit(&f.catalog, append_files(&table, vec![early.clone()])).await.unwrap();
    f.catalog.remove_orphans(&table, orphans, 3 * PATIENCE, &mut UpkeepRun::default()).await.unwrap();

    assert!(f.catalog.storage().head(&early.path).await.is_ok());
    assert!(f.catalog.storage().head(&late.path).await.is_err());
    assert!(matches!(commit(&f.other, append_files(&table, vec![late])).await, Err(Error::Swept { .. })));
}

#[tokio::test]
async fn an_old_tombstone_does_not_purge_a_table_that_was_registered_again() {
    let (f, ahead) = Fixture::with_clock().await;
    let table = f.create("t").await;
    f.catalog.drop_object(&admin(), &table_object("t"), false, false).await.unwrap();
    let store = f.catalog.store();
    let tombstone = store.get(&format!("catalog/tombstones/{}", table.id), None).await.unwrap().unwrap();
    f.catalog.register_table(&admin(), &table_path("u"), &table.metadata_location, CreateMode::Create).await.unwrap();
    let left = Op::put(format!("catalog/dropped/{}", table.id), tombstone.value);
    let _: Outcome = store.commit(Txn::new([], [left])).await.unwrap();

    ahead.store(200 * HOUR_MS, Ordering::Relaxed);
    assert_eq!(purge(&f).await, 0);
    assert_eq!(metadata_files(&table, "metadata.json"), 1);
}

#[tokio::test]
async fn a_killed_clone_lets_go_of_its_pins_after_a_day() {
    let (f, ahead) = Fixture::with_clock().await;
    commit(&f.other, append(&f.create("t").await, "a")).await.unwrap();
    let ((entering, _entered), (publishing, published)) = (oneshot::channel(), oneshot::channel());
    let (_never, released) = oneshot::channel();
    f.link.script([Fault::Hold(entering, oneshot::channel().1), Fault::Hold(publishing, released)]);
    tokio::select! {
        cloned = clone(&f, schema("main.public"), schema("main.copy")) => panic!("{cloned:?}"),
        reached = published => reached.unwrap(),
    }
    assert_eq!((purge(&f).await, f.keys("catalog/pins/").await.len()), (0, 1));

    ahead.store(25 * HOUR_MS, Ordering::Relaxed);
    assert_eq!((purge(&f).await, f.keys("catalog/pins/").await.len()), (1, 0));
    assert_eq!(f.files("t").await, ["a"]);
}
