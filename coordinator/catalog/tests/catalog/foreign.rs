//! Scans of tables as other engines leave them: with deletes, moved, sloppy or damaged.

use std::fs;
use std::sync::Arc;

use calve_catalog::{ErrorKind, Paths, Result, ScanCounts, ScanPlan, TableState};
use calve_iceberg::FileContent::{Data, EqualityDeletes, PositionDeletes};
use calve_iceberg::{
    DataFile, Datum, EntryStatus, FileContent, FileFormat, FormatVersion, ManifestContent, ManifestEntry, ManifestFile,
    Op, Predicate, Snapshot, TableMetadata, Version, write_manifest, write_manifest_list,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::Fixture;

/// A table of one column, `n`. Spec 0 has no fields, and spec 1 partitions by `n`.
struct Foreign {
    folder: TempDir,
    json: Value,
}

impl Foreign {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("metadata")).unwrap();
        let json = json!({
            "format-version": 3, "table-uuid": uuid::Uuid::new_v4(), "location": folder.path(),
            "last-sequence-number": 9, "last-updated-ms": 1, "last-column-id": 1, "last-partition-id": 1000,
            "schemas": [crate::fixture::definition().schema], "current-schema-id": 0,
            "partition-specs": [
                {"spec-id": 0, "fields": []},
                {"spec-id": 1, "fields": [{"source-id": 1, "field-id": 1000, "name": "n", "transform": "identity"}]},
            ],
            "default-spec-id": 0, "sort-orders": [], "default-sort-order-id": 0, "snapshots": [],
        });
        Self { folder, json }
    }

    fn metadata(&self) -> TableMetadata {
        TableMetadata::from_bytes(self.json.to_string().as_bytes()).unwrap()
    }

    fn real(&self, name: &str) -> String {
        format!("{}/metadata/{name}", self.folder.path().display())
    }

    fn manifest(&self, name: &str, sequence_number: i64, files: &[DataFile]) -> ManifestFile {
        let entry = |file: &DataFile| ManifestEntry {
            status: EntryStatus::Added,
            snapshot_id: Some(1),
            sequence_number: None,
            file_sequence_number: None,
            file: file.clone(),
        };
        let content = if files[0].content == Data { ManifestContent::Data } else { ManifestContent::Deletes };
        let (metadata, entries) = (self.metadata(), files.iter().map(entry));
        let new = write_manifest(&metadata, files[0].spec_id, content, entries, metadata.metadata_file_location(name));
        let new = new.unwrap();
        fs::write(self.real(name), new.bytes).unwrap();
        ManifestFile { sequence_number, ..new.file }
    }

    /// Snapshots are numbered from 1, and the list of the first is called `list-1`.
    fn commit(&mut self, manifests: &[ManifestFile], summary: Value) {
        let id = self.metadata().snapshots().len() + 1;
        let name = format!("list-{id}");
        fs::write(self.real(&name), write_manifest_list(FormatVersion::V3, &Snapshot::default(), manifests).unwrap())
            .unwrap();
        let snapshot = json!({"snapshot-id": id, "parent-snapshot-id": id - 1, "timestamp-ms": 1, "summary": summary,
            "manifest-list": self.metadata().metadata_file_location(&name)});
        self.json["snapshots"].as_array_mut().unwrap().push(snapshot);
        self.json["current-snapshot-id"] = id.into();
    }

    fn state(&self, version: &Version) -> TableState {
        TableState::new("t".into(), Arc::new(self.metadata()), self.real("v1.json"), Paths::default(), version).unwrap()
    }

    async fn plan(&self, f: &Fixture, predicate: &Predicate) -> Result<ScanPlan> {
        f.other.plan_scan(&self.state(&Version::Current), predicate).await
    }
}

fn entry(content: FileContent, path: &str, partition: Option<i64>) -> DataFile {
    DataFile {
        content,
        path: path.into(),
        record_count: 10,
        spec_id: partition.is_some().into(),
        partition: Vec::from_iter(partition.map(|n| Some(Datum::Long(n)))),
        equality_ids: Vec::from_iter((content == EqualityDeletes).then_some(1)),
        ..DataFile::default()
    }
}

fn vector(target: &str, content_offset: Option<i64>) -> DataFile {
    let referenced_data_file = Some(target.into());
    DataFile { format: FileFormat::Puffin, referenced_data_file, content_offset, ..entry(PositionDeletes, "v", None) }
}

fn n_is(n: i64) -> Predicate {
    Predicate::Compare { field_id: 1, op: Op::Eq, value: Datum::Long(n) }
}

#[track_caller]
fn assert_corrupt(result: Result<ScanPlan>, parts: &[&str]) {
    let error = result.unwrap_err();
    assert!(error.kind() == ErrorKind::Corrupt && parts.iter().all(|part| error.to_string().contains(part)), "{error}");
}

#[tokio::test]
async fn delete_manifests_are_skipped_by_partition_but_global_ones_never() {
    let (f, mut table) = (Fixture::new().await, Foreign::new());
    let orc = DataFile { format: FileFormat::Orc, ..entry(Data, "a", Some(1)) };
    let manifests = [
        table.manifest("data", 1, &[orc, entry(Data, "b", Some(2))]),
        table.manifest("one", 2, &[entry(PositionDeletes, "p1", Some(1)), entry(EqualityDeletes, "k0", Some(0))]),
        table.manifest("two", 2, &[entry(PositionDeletes, "p2", Some(2))]),
        table.manifest("global", 2, &[entry(EqualityDeletes, "k", None)]),
    ];
    table.commit(&manifests[..1], json!({}));
    table.commit(&manifests, json!({}));
    let plan = table.plan(&f, &n_is(1)).await.unwrap();
    let sets = plan.files[0].deletes.iter().map(|at| &plan.deletes[*at as usize]);
    let sets = Vec::from_iter(sets.map(|set| (set.files[0].file().path.as_str(), set.equality_ids.len())));
    assert_eq!(sets, [("p1", 0), ("k", 1)]);
    let (manifests_kept, manifests_skipped, deletes_kept, deletes_skipped) = (3, 1, 2, 2);
    let counts = ScanCounts {
        manifests_kept,
        manifests_skipped,
        files_kept: 1,
        files_skipped: 1,
        deletes_kept,
        deletes_skipped,
    };
    assert_eq!(plan.counts, counts);

    assert_eq!(table.plan(&f, &n_is(7)).await.unwrap().counts.manifests_kept, 0);
    assert_eq!(
        f.other
            .plan_scan(&table.state(&Version::Current), calve_catalog::ScanFilter::Unpruned)
            .await
            .unwrap()
            .counts
            .deletes_kept,
        3
    );
    let first = f.other.plan_scan(&table.state(&Version::Snapshot(1)), &Predicate::True).await.unwrap();
    assert_eq!((first.files.len(), first.deletes.len()), (2, 0));
}

#[tokio::test]
async fn a_file_that_is_live_twice_is_named() {
    let (f, mut table) = (Fixture::new().await, Foreign::new());
    let data = table.manifest("data", 1, &[entry(Data, "a", Some(1)), entry(Data, "b", Some(2))]);
    let again = table.manifest("again", 2, &[entry(Data, "b", None)]);
    table.commit(&[data.clone(), again], json!({}));
    assert_corrupt(table.plan(&f, &n_is(1)).await, &["the file b is listed twice"]);

    let vectors = [vector("c", Some(4)), vector("d", Some(50)), vector("e", None), vector("f", None)];
    let vectors = table.manifest("vectors", 2, &vectors);
    table.commit(&[data.clone(), vectors.clone()], json!({}));
    assert_eq!(table.plan(&f, &Predicate::True).await.unwrap().files.len(), 2);
    table.commit(&[data, vectors, table.manifest("same", 3, &[vector("g", Some(50))])], json!({}));
    assert_corrupt(table.plan(&f, &Predicate::True).await, &["the file v is listed twice"]);
}

#[tokio::test]
async fn a_list_that_lost_manifests_is_told_from_a_sloppy_summary() {
    let (f, mut table) = (Fixture::new().await, Foreign::new());
    let data = table.manifest("data", 1, &[entry(Data, "a", None)]);
    let deletes = table.manifest("deletes", 2, &[entry(PositionDeletes, "p", None)]);
    let totals = |data: i32, records: i32, deletes: i32| {
        json!({"total-data-files": data.to_string(), "total-records": records.to_string(), "total-equality-deletes": "0",
            "total-delete-files": deletes.to_string(), "total-position-deletes": (10 * deletes).to_string()})
    };
    let both = [data.clone(), deletes.clone()];
    table.commit(&both[..1], totals(1, 10, 1));
    assert_corrupt(table.plan(&f, &Predicate::True).await, &[&table.real("list-1"), "1 delete files"]);
    table.commit(&both[1..], totals(1, 10, 1));
    assert_corrupt(table.plan(&f, &Predicate::True).await, &[&table.real("list-2"), "1 data files"]);

    // As many files are lost as were removed, but the totals show that those were subtracted.
    let overwritten = |id| ManifestFile { added_snapshot_id: id, deleted_files_count: Some(1), ..data.clone() };
    table.commit(&[ManifestFile { added_files_count: Some(3), ..data.clone() }, deletes.clone()], totals(3, 30, 1));
    table.commit(&[overwritten(4), deletes.clone()], totals(2, 20, 1));
    assert_corrupt(table.plan(&f, &Predicate::True).await, &[&table.real("list-4"), "1 data files"]);

    let mut unsubtracted = totals(2, 20, 1);
    unsubtracted["added-data-files"] = "1".into();
    for (manifests, summary) in [
        (both.clone(), totals(1, 10, 1)),
        ([overwritten(6), deletes], unsubtracted),
        // This one builds on the wrong totals.
        (both.clone(), totals(2, 20, 1)),
        (both.clone(), totals(9, 10, 1)),
        (both.clone(), totals(1, 99, 0)),
        (both, json!({"total-data-files": "-1", "total-delete-files": "many"})),
    ] {
        table.commit(&manifests, summary);
        let counts = table.plan(&f, &Predicate::True).await.unwrap().counts;
        assert_eq!((counts.files_kept, counts.deletes_kept), (1, 1));
    }
}

#[tokio::test]
async fn an_early_snapshot_names_its_manifests_itself() {
    let (f, mut table) = (Fixture::new().await, Foreign::new());
    table.json["format-version"] = 1.into();
    let paths = [1, 2].map(|n| table.manifest(&format!("m{n}"), 0, &[entry(Data, &n.to_string(), Some(n))]).path);
    let snapshot =
        |id| json!({"snapshot-id": id, "timestamp-ms": 1, "manifests": paths, "summary": {"total-data-files": "2"}});
    table.json["snapshots"] = json!([snapshot(1), snapshot(2)]);
    table.json["current-snapshot-id"] = 1.into();
    let plan = table.plan(&f, &n_is(2)).await.unwrap();
    assert_eq!((plan.files.len(), plan.files[0].file().path.as_str()), (1, "2"));

    let whole = fs::read(&paths[1]).unwrap();
    let header = whole.windows(16).position(|bytes| whole.ends_with(bytes)).unwrap() + 16;
    fs::write(&paths[1], &whole[..header]).unwrap();
    table.json["current-snapshot-id"] = 2.into();
    assert_corrupt(table.plan(&f, &Predicate::True).await, &[&paths[1]]);
}

#[tokio::test]
async fn copies_of_a_table_are_each_read_where_they_are() {
    let (f, gone) = (Fixture::new().await, tempfile::tempdir().unwrap());
    for name in ["a", "b"] {
        let mut table = Foreign::new();
        table.json["location"] = json!(gone.path());
        table.commit(&[table.manifest("data", 1, &[entry(Data, name, None)])], json!({}));
        let recorded = format!("{}/metadata/list-1", gone.path().display());
        assert_corrupt(table.plan(&f, &Predicate::True).await, &[&recorded, "allow_moved_paths"]);

        let mut state = table.state(&Version::Current);
        state.paths = Paths::moved(&state.metadata, &state.metadata_location);
        assert_eq!(f.other.plan_scan(&state, &Predicate::True).await.unwrap().files[0].file().path, name);
        let manifests = f.other.manifests(&state).await.unwrap();
        assert_eq!(f.other.manifest_entries(&state, &manifests[0]).await.unwrap()[0].file.path, name);
    }
}
