//! What many commits leave behind: times, manifests, snapshots and readers.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::Int32Array;
use calve_catalog::{CatalogOptions, Commit, CreateMode, Error, TableDefinition, Token};
use calve_iceberg::{Field, Predicate, PrimitiveType, RefKind, Schema, Sketch, SnapshotRef, TableUpdate};

use crate::fixture::*;

#[tokio::test]
async fn a_clock_that_runs_behind_moves_no_time_backwards() {
    let real = CatalogOptions::default().clock;
    let f =
        Fixture::with(None, CatalogOptions { clock: Arc::new(move || real() - 120_000), ..Default::default() }).await;
    let table = f.create("t").await;
    for (i, catalog) in [&f.catalog, &f.other, &f.catalog, &f.catalog].into_iter().enumerate() {
        commit(catalog, append(&table, &i.to_string())).await.unwrap();
    }
    let metadata = f.table("t").await.unwrap().metadata;
    let (first, last) = ([table.metadata.last_updated_ms()], [metadata.last_updated_ms()]);
    let snapshots: Vec<_> = metadata.snapshot_log().iter().map(|entry| entry.timestamp_ms).collect();
    let files: Vec<_> = metadata.metadata_log().iter().map(|entry| entry.timestamp_ms).collect();
    for log in [snapshots, files] {
        assert!(log.len() == 4 && [&first[..], &log, &last].concat().is_sorted(), "{log:?}");
    }
}

#[tokio::test]
async fn manifests_are_merged_and_files_keep_their_sequence_numbers() {
    let f = Fixture::new().await;
    let properties = [("commit.manifest.min-count-to-merge".into(), "4".into())].into();
    let table = f.create_as("t", TableDefinition { properties, ..definition() }, CreateMode::Create).await;
    for i in 1..=12 {
        commit(&f.catalog, append(&table, &i.to_string())).await.unwrap();
    }
    let plan = f.other.plan_scan(&current(&f.table("t").await.unwrap()), &Predicate::True).await.unwrap();
    assert!(plan.counts.manifests_kept < 4 && plan.files.len() == 12, "{:?}", plan.counts);
    assert!(plan.files.iter().all(|f| f.file().path.ends_with(&format!("/{}", f.file().sequence_number))));
}

#[tokio::test]
async fn thinning_keeps_pins_and_tags_and_all_rows() {
    let f = Fixture::with(None, CatalogOptions { max_snapshots: 6, ..Default::default() }).await;
    let table = f.create("t").await;
    let add = async |i: usize| {
        commit(&f.catalog, append(&table, &i.to_string())).await.unwrap().tables[0].snapshot_id.unwrap()
    };
    let mut ids = Vec::new();
    for i in 0..6 {
        ids.push(add(i).await);
    }
    let mut tag = append_files(&table, vec![]);
    let reference = SnapshotRef::new(RefKind::Tag, ids[1]);
    tag.changes[0].updates.push(TableUpdate::SetSnapshotRef { ref_name: "v1".into(), reference });
    commit(&f.catalog, tag).await.unwrap();
    f.other.set_pin(&admin(), &table, "stream", Some(ids[3])).await.unwrap();

    // The next commit means to remove the one older snapshot that is free, which is pinned just before the swap.
    let mut held = f.link.hold_next();
    let racing = start(&f.catalog, append(&table, "racing"));
    held.reached().await;
    f.other.set_pin(&admin(), &table, "clone", Some(ids[2])).await.unwrap();
    drop(held);
    racing.await.unwrap().unwrap();
    assert_eq!(f.table("t").await.unwrap().metadata.snapshots().len(), 7);

    f.other.set_pin(&admin(), &table, "stream", None).await.unwrap();
    for i in 6..12 {
        ids.push(add(i).await);
    }
    let metadata = f.table("t").await.unwrap().metadata;
    let kept: Vec<_> = metadata.snapshots().iter().map(|snapshot| snapshot.snapshot_id).collect();
    assert_eq!(kept, [&ids[..3], &ids[9..]].concat());
    // The log has no gaps, through which a query by time would find the wrong snapshot.
    assert_eq!(metadata.snapshot_log().iter().map(|entry| entry.snapshot_id).collect::<Vec<_>>(), ids[9..]);
    assert_eq!(f.files("t").await.len(), 13);
    assert!(matches!(f.other.set_pin(&admin(), &table, "late", Some(ids[3])).await, Err(Error::NoSnapshot { .. })));
}

#[tokio::test]
async fn of_two_analyses_at_once_the_second_conflicts_and_then_keeps_the_first_one_s_sketch() {
    let f = Fixture::new().await;
    let fields = [(1, "a"), (2, "b")].map(|(id, name)| Field::new(id, name, PrimitiveType::Int, false));
    let two_columns = TableDefinition { schema: Schema::new(0, fields.into()), ..definition() };
    commit(&f.catalog, append(&f.create_as("t", two_columns, CreateMode::Create).await, "file")).await.unwrap();
    let analysis = async |field_id: i32| {
        let (table, mut sketch) = (f.table("t").await.unwrap(), Sketch::new().unwrap());
        sketch.add(&Int32Array::from_iter_values(0..10 * field_id)).unwrap();
        let (head, sketches) = (table.metadata.current_snapshot().unwrap(), [(field_id, sketch.to_bytes().unwrap())]);
        let change = f.catalog.write_statistics(&table, head.snapshot_id, head, &sketches).await.unwrap();
        Commit::new(Token::random(), vec![change])
    };
    let (first, second) = (analysis(1).await, analysis(2).await);
    commit(&f.other, first).await.unwrap();
    assert!(commit(&f.catalog, second).await.unwrap_err().is_conflict());
    commit(&f.catalog, analysis(2).await).await.unwrap();

    let metadata = f.table("t").await.unwrap().metadata;
    let counts = metadata.distinct_counts(metadata.current_snapshot().unwrap().snapshot_id);
    assert_eq!((counts[&1].values, counts[&2].values), (10, 20));
}

#[tokio::test]
async fn thinning_keeps_the_newest_statistics_within_reach() {
    let f = Fixture::with(None, CatalogOptions { max_snapshots: 4, ..Default::default() }).await;
    let table = f.create("t").await;
    let analysis = async |values: i32| {
        let (table, mut sketch) = (f.table("t").await.unwrap(), Sketch::new().unwrap());
        sketch.add(&Int32Array::from_iter_values(0..values)).unwrap();
        let (head, sketches) = (table.metadata.current_snapshot().unwrap(), [(1, sketch.to_bytes().unwrap())]);
        let change = f.catalog.write_statistics(&table, head.snapshot_id, head, &sketches).await.unwrap();
        Commit::new(Token::random(), vec![change])
    };
    let add = async |names: std::ops::Range<usize>| {
        for name in names {
            commit(&f.catalog, append(&table, &name.to_string())).await.unwrap();
        }
    };
    for (round, values) in [3, 5].into_iter().enumerate() {
        add(20 * round..20 * round + 2).await;
        commit(&f.catalog, analysis(values).await).await.unwrap();
        add(20 * round + 2..20 * round + 3).await;
        let late = analysis(99).await;
        add(20 * round + 3..20 * round + 10).await;
        assert!(commit(&f.catalog, late).await.unwrap_err().is_conflict());

        let metadata = f.table("t").await.unwrap().metadata;
        let counts = metadata.distinct_counts(metadata.current_snapshot().unwrap().snapshot_id);
        assert_eq!((counts[&1].values, metadata.snapshots().len()), (values as u64, 4));
        assert_eq!(metadata.column_statistics().count(), 1);
    }
}

#[tokio::test]
async fn a_statement_costs_no_write() {
    let f = Fixture::with(None, CatalogOptions { publish_interval: Duration::MAX, ..Default::default() }).await;
    let first = f.catalog.view(&admin()).await.unwrap().revision();
    assert_eq!(f.catalog.view(&admin()).await.unwrap().revision(), first);
}

#[tokio::test]
async fn a_view_holds_back_the_published_revision() {
    let dir = tempfile::tempdir().unwrap();
    let (store, warehouse) = (sqlite(&dir, "db").await, dir.path().display().to_string());
    let options = CatalogOptions { publish_interval: Duration::from_millis(5), ..Default::default() };
    let catalog = calve_catalog::Catalog::open_with(store.clone(), storage(), warehouse, options).await.unwrap();
    let view = catalog.view(&admin()).await.unwrap();
    let revision = view.revision();
    for name in ["main.a", "main.b", "main.c"] {
        catalog.create_schema(&admin(), &schema_path(name), CreateMode::Create, None).await.unwrap();
        tokio::time::sleep(Duration::from_millis(20)).await;
        assert!(catalog.oldest_read_revision().await.unwrap() <= revision);
    }
    let mut published = calve_store::watch(store, "catalog/readers/", catalog.storage().io()).await.unwrap();
    drop(view);
    while catalog.oldest_read_revision().await.unwrap() <= revision {
        published.changed().await.unwrap();
    }
    drop(catalog);
    published.wait_for(Vec::is_empty).await.unwrap();
}
