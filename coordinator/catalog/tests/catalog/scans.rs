//! Pruning, and tables that must not be read.

use calve_catalog::{CreateMode, ErrorKind, ScanCounts, Table, TableDefinition};
use calve_iceberg::{Datum, ManifestFile, Op, PartitionSpec, Predicate, Transform, read_manifest_list};
use calve_storage::local_path;

use crate::fixture::*;

#[tokio::test]
async fn scans_skip_manifests_by_partition_and_files_by_bounds() {
    let f = Fixture::new().await;
    let schema = definition().schema;
    let spec = PartitionSpec::builder(&schema).add(1, Transform::Truncate(100), None).unwrap().build().unwrap();
    let table = f.create_as("t", TableDefinition { spec, ..definition() }, CreateMode::Create).await;
    assert!(f.files("t").await.is_empty());
    for partition in [0, 100, 200] {
        let files = [partition, partition + 50].map(|low: i64| {
            let mut file = file(table.metadata.location(), &low.to_string());
            file.partition = vec![Some(Datum::Long(partition))];
            let metrics = file.metrics.entry(1);
            [metrics.lower_bound, metrics.upper_bound] = [low, low + 49].map(|n| Some(n.to_le_bytes().to_vec()));
            file
        });
        commit(&f.catalog, append_files(&table, files.into())).await.unwrap();
    }
    let predicate = Predicate::Compare { field_id: 1, op: Op::Eq, value: Datum::Long(160) };
    let plan = f.other.plan_scan(&current(&f.table("t").await.unwrap()), &predicate).await.unwrap();
    let counts =
        ScanCounts { manifests_kept: 1, manifests_skipped: 2, files_kept: 1, files_skipped: 5, ..Default::default() };
    assert_eq!(plan.counts, counts);
    assert!(plan.files[0].file().path.ends_with("/150"));
}

/// A table with one file, its manifest list's location, and that list, which nobody has read yet.
async fn unread_table(f: &Fixture) -> (Table, String, Vec<ManifestFile>) {
    commit(&f.catalog, append(&f.create("t").await, "a")).await.unwrap();
    let table = f.table("t").await.unwrap();
    let list = table.metadata.current_snapshot().unwrap().manifest_list.clone().unwrap();
    let manifests = read_manifest_list(&std::fs::read(local_path(&list).unwrap()).unwrap()).unwrap();
    (table, list, manifests)
}

#[tokio::test]
async fn a_corrupt_or_missing_file_is_named() {
    let f = Fixture::new().await;
    let (table, list, manifests) = unread_table(&f).await;
    for location in [&list, &manifests[0].path] {
        let path = local_path(location).unwrap();
        let whole = std::fs::read(&path).unwrap();
        // The header ends with the same 16 bytes as every block, and on its own it is valid Avro.
        let header = whole.windows(16).position(|bytes| whole.ends_with(bytes)).unwrap() + 16;
        for damaged in [Some(&whole[..whole.len() - 20]), Some(&whole[..header]), Some(&[][..]), None] {
            match damaged {
                Some(bytes) => std::fs::write(&path, bytes).unwrap(),
                None => std::fs::remove_file(&path).unwrap(),
            }
            let error = f.other.plan_scan(&current(&table), &Predicate::True).await.unwrap_err();
            assert!(error.kind() == ErrorKind::Corrupt && error.to_string().contains(location), "{error}");
        }
        std::fs::write(&path, whole).unwrap();
    }
    assert_eq!(f.files("t").await, ["a"]);
}
