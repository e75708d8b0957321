//! Dropped objects and clones: retention by the clock, older tombstones, and clones too large for one transaction.

use std::sync::atomic::Ordering;

use calve_catalog::{CatalogOptions, CloneSource, CreateMode, Error, ObjectPath, Result};
use calve_iceberg::{RefKind, SnapshotRef, TableUpdate};
use calve_proto::store as pb;
use calve_store::{Op, Outcome, RecordType, Txn};

use crate::fixture::*;

pub(crate) const HOUR_MS: i64 = 3600 * 1000;

pub(crate) fn schema(text: &str) -> ObjectPath {
    ObjectPath::Schema(schema_path(text))
}

pub(crate) async fn clone(f: &Fixture, path: ObjectPath, target: ObjectPath) -> Result<bool> {
    let source = CloneSource { path, at: None, branch: "main".into(), skip_expired: false, transient: false };
    f.catalog.clone_object(&admin(), &source, &target, CreateMode::Create).await
}

#[tokio::test]
async fn a_table_can_be_restored_until_its_retention_ends() {
    let (f, ahead) = Fixture::with_clock().await;
    for name in ["a", "b"] {
        f.create(name).await;
        f.catalog.drop_object(&admin(), &table_object(name), false, false).await.unwrap();
    }
    let listed = async || f.catalog.view(&admin()).await.unwrap().dropped(Some(schema("main.public"))).await.unwrap();

    ahead.store(119 * HOUR_MS, Ordering::Relaxed);
    assert_eq!(listed().await.len(), 2);
    f.catalog.undrop(&admin(), &table_object("a")).await.unwrap();
    ahead.store(120 * HOUR_MS, Ordering::Relaxed);
    assert!(listed().await.is_empty());
    assert!(matches!(f.catalog.undrop(&admin(), &table_object("b")).await, Err(Error::PastRetention(_))));
}

#[tokio::test]
async fn a_tombstone_of_an_older_calve_takes_its_place_among_the_newer() {
    let f = Fixture::new().await;
    let (first, store) = (f.create("t").await, f.other.store());
    let second = f.create_as("t", definition(), CreateMode::OrReplace).await;
    // A drop as it was made before past names were recorded.
    let key = format!("catalog/objects/{}", second.id);
    let record = store.get(&key, None).await.unwrap().unwrap();
    let object = RecordType::<pb::CatalogObject>::new("object", 1).decode(&record).unwrap();
    let name = format!("catalog/names/{}/t", object.parent_id);
    let tombstone = pb::Tombstone { dropped_ms: object.created_ms, object: Some(object), ..Default::default() };
    let buried = Op::put(format!("catalog/dropped/{}", second.id), RecordType::new("tombstone", 1).encode(&tombstone));
    let _: Outcome = store.commit(Txn::new([], [Op::delete(key), Op::delete(name), buried])).await.unwrap();

    for (table, aside) in [(second, "second"), (first, "first")] {
        f.catalog.undrop(&admin(), &table_object("t")).await.unwrap();
        assert_eq!(f.table("t").await.unwrap().id, table.id);
        f.catalog.rename(&admin(), &table_object("t"), &table_object(aside)).await.unwrap();
    }
    assert!(matches!(f.catalog.undrop(&admin(), &table_object("t")).await, Err(Error::NotDropped(_))));
    assert!(f.keys("catalog/dropped/").await.is_empty());
}

#[tokio::test]
async fn a_clone_pins_its_snapshot_and_adds_files_only_under_its_own_root() {
    let f = Fixture::with(None, CatalogOptions { max_snapshots: 4, ..Default::default() }).await;
    let source = f.create("t").await;
    commit(&f.catalog, append(&source, "a")).await.unwrap();
    let shared = commit(&f.catalog, append(&source, "b")).await.unwrap().tables[0].snapshot_id.unwrap();
    clone(&f, table_object("t"), table_object("c")).await.unwrap();
    for i in 0..8 {
        commit(&f.catalog, append(&source, &i.to_string())).await.unwrap();
    }
    assert!(f.table("t").await.unwrap().metadata.snapshot(shared).is_some());

    let copy = f.table("c").await.unwrap();
    let stray = append_files(&copy, vec![file(source.metadata.location(), "0")]);
    assert!(matches!(commit(&f.catalog, stray).await, Err(Error::InvalidFile { .. })));
    assert_eq!(f.files("c").await, ["a", "b"]);
    assert_eq!(f.keys("catalog/origins/").await, [format!("catalog/origins/{}", copy.id)]);
}

#[tokio::test]
async fn a_large_schema_is_cloned_whole_or_not_at_all() {
    const TABLES: usize = 130;
    let f = Fixture::on_etcd().await;
    let name = |i: usize| format!("t{i:03}");
    let create = async |i| commit(&f.other, append(&f.create(&name(i)).await, "a")).await.unwrap();
    futures::future::join_all((0..TABLES).map(create)).await;
    let before = f.keys("catalog/objects/").await;

    let last = f.table(&name(TABLES - 1)).await.unwrap();
    let list = last.metadata.current_snapshot().unwrap().manifest_list.as_deref().unwrap();
    let list = calve_storage::local_path(list).unwrap();
    std::fs::rename(&list, list.with_extension("aside")).unwrap();
    let failed = clone(&f, schema("main.public"), schema("main.copy")).await;
    assert!(matches!(failed, Err(Error::MissingFile { .. })), "{failed:?}");
    assert_eq!(f.keys("catalog/objects/").await, before);
    for prefix in ["catalog/pins/", "catalog/origins/", "catalog/unfinished-clones/"] {
        assert_eq!(f.keys(prefix).await, [""; 0]);
    }

    std::fs::rename(list.with_extension("aside"), &list).unwrap();
    clone(&f, schema("main.public"), schema("main.copy")).await.unwrap();
    let tables = f.other.view(&admin()).await.unwrap().tables(&schema_path("main.copy")).await.unwrap();
    assert_eq!((tables.len(), f.keys("catalog/pins/").await.len()), (TABLES, TABLES));
    assert_eq!(f.files("main.copy.t129").await, ["a"]);
    assert!(f.keys("catalog/unfinished-clones/").await.is_empty());
}

#[tokio::test]
async fn thinning_spares_what_a_branch_retains() {
    let f = Fixture::with(None, CatalogOptions { max_snapshots: 4, ..Default::default() }).await;
    let table = f.create("t").await;
    let add = async |i: usize| {
        commit(&f.catalog, append(&table, &i.to_string())).await.unwrap().tables[0].snapshot_id.unwrap()
    };
    let ids = [add(0).await, add(1).await, add(2).await, add(3).await];
    let reference = SnapshotRef { min_snapshots_to_keep: Some(2), ..SnapshotRef::new(RefKind::Branch, ids[3]) };
    let mut branch = append_files(&table, Vec::new());
    branch.changes[0].updates.push(TableUpdate::SetSnapshotRef { ref_name: "b".into(), reference });
    commit(&f.catalog, branch).await.unwrap();
    for i in 4..12 {
        add(i).await;
    }
    let metadata = f.table("t").await.unwrap().metadata;
    assert_eq!(ids.map(|id| metadata.snapshot(id).is_some()), [true, false, true, true]);
}
