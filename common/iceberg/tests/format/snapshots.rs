//! New snapshots: summaries, retries, row ids, and rewritten and merged manifests.

use calve_iceberg::FormatVersion::{V1, V2, V3};
use calve_iceberg::*;

use crate::table::{Table, assert_fails, file, properties, schema, spec};

#[test]
fn the_summary_tells_the_truth() {
    let schema = schema(&["int"]);
    let mut table = Table::new(V2, schema.clone(), spec(&schema, &[(1, "identity")]), &[]);
    table.append(&[file("a", 5, vec![None])]);
    let one = || vec![Some(Datum::Int(1))];
    let snapshot = table.append(&[file("b", 1, one()), file("c", 2, one()), file("d", 3, vec![None])]);
    let expected = properties(&[
        ("operation", "append"),
        ("added-data-files", "3"),
        ("added-records", "6"),
        ("added-files-size", "300"),
        ("changed-partition-count", "2"),
        ("total-records", "11"),
        ("total-data-files", "4"),
        ("total-files-size", "400"),
        ("total-delete-files", "0"),
        ("total-position-deletes", "0"),
        ("total-equality-deletes", "0"),
    ]);
    assert_eq!(snapshot.summary, expected);
}

#[test]
fn a_retry_reuses_its_manifests_on_the_new_state() {
    let mut table = Table::plain(V3, &[]);
    table.append(&[file("a", 1, vec![])]);
    let ours = table.write(&[file("c", 100, vec![])]);
    for (branch, rival) in [(MAIN_BRANCH, "b"), ("side", "elsewhere")] {
        let stale = table.attempt(MAIN_BRANCH, &ours).unwrap();
        let theirs = table.write(&[file(rival, 10, vec![])]);
        let theirs = table.attempt(branch, &theirs).unwrap();
        table.commit(&theirs.change).unwrap();
        assert!(matches!(table.commit(&stale.change), Err(Error::Conflict(_))));
    }
    let parent = table.metadata.current_snapshot().unwrap().snapshot_id;
    let NewSnapshot { snapshot, change, .. } = table.attempt(MAIN_BRANCH, &ours).unwrap();
    table.commit(&change).unwrap();
    assert_eq!((snapshot.parent_snapshot_id, snapshot.summary_count("total-records")), (Some(parent), Some(111)));
    assert_eq!((snapshot.first_row_id, snapshot.added_rows, table.metadata.next_row_id()), (Some(21), Some(100), 121));
    let entry = &table.entries()[2];
    assert_eq!((entry.snapshot_id, entry.sequence_number, entry.file.first_row_id), (Some(ours.0), Some(4), Some(21)));
    assert_fails(table.attempt(MAIN_BRANCH, &ours), "already part of the table");
    assert_fails(Table::plain(V3, &[]).attempt(MAIN_BRANCH, &ours), "dropped and created again");
}

#[test]
fn merging_keeps_every_file_as_it_was() {
    for version in [V1, V2, V3] {
        let mut table = Table::plain(version, &[("commit.manifest.min-count-to-merge", "4")]);
        let (mut first_seen, mut counts) = (Vec::new(), Vec::new());
        for number in 0..8 {
            table.append(&[file(&number.to_string(), 10, vec![])]);
            first_seen.extend(table.entries().pop());
            counts.push(table.manifests(MAIN_BRANCH).len());
        }
        assert_eq!(counts, [1, 2, 3, 2, 3, 2, 3, 2]);
        first_seen[..7].iter_mut().for_each(|entry| entry.status = EntryStatus::Existing);
        assert_eq!(table.entries(), first_seen);
        assert_eq!(table.manifests(MAIN_BRANCH)[1].min_sequence_number, i64::from(version > V1));
    }
}

#[test]
fn a_large_manifest_is_merged_only_with_as_many_newer_files() {
    let mut table = Table::plain(V2, &[("commit.manifest.min-count-to-merge", "4")]);
    let mut sizes = Vec::new();
    for (commit, files) in [300, 100, 100, 100, 100, 100, 1].into_iter().enumerate() {
        table.append(&Vec::from_iter((0..files).map(|n| file(&format!("{commit}-{n}"), 1, vec![]))));
        sizes.push(Vec::from_iter(table.manifests(MAIN_BRANCH).iter().map(|it| it.live_files().unwrap())));
    }
    assert_eq!(sizes[3..], [vec![100, 200, 300], vec![100, 600], vec![100, 100, 600], vec![1, 200, 600]]);
}

#[test]
fn merging_follows_the_properties_and_never_mixes_specs() {
    for (name, value) in [("commit.manifest-merge.enabled", "false"), ("commit.manifest.target-size-bytes", "100")] {
        let mut table = Table::plain(V2, &[("commit.manifest.min-count-to-merge", "2"), (name, value)]);
        (0..4).for_each(|number| drop(table.append(&[file(&number.to_string(), 1, vec![])])));
        assert_eq!(table.manifests(MAIN_BRANCH).len(), 4);
    }
    let mut table = Table::plain(V2, &[("commit.manifest.min-count-to-merge", "2")]);
    let partitioned = spec(table.metadata.current_schema(), &[(1, "identity")]);
    table.commit(&TableChange::default().set_partition_spec(&table.metadata, partitioned)).unwrap();
    for n in 0..4 {
        table.append(&[
            file(&format!("a{n}"), 1, vec![]),
            DataFile { spec_id: 1, ..file(&format!("b{n}"), 1, vec![None]) },
        ]);
    }
    let listed =
        table.manifests(MAIN_BRANCH).into_iter().map(|manifest| (manifest.spec_id, manifest.live_files().unwrap()));
    assert_eq!(listed.collect::<Vec<_>>(), [(0, 1), (1, 1), (0, 3), (1, 3)]);
}

#[test]
fn an_upgrade_gives_old_files_row_ids_and_keeps_their_age() {
    let mut table = Table::plain(V1, &[]);
    table.append(&[file("a", 5, vec![])]);
    table.commit(&TableChange::default().update(TableUpdate::UpgradeFormatVersion { format_version: V3 })).unwrap();
    assert_eq!(table.append(&[file("b", 2, vec![])]).added_rows, Some(7));
    let found: Vec<_> = table.entries().iter().map(|entry| (entry.sequence_number, entry.file.first_row_id)).collect();
    assert_eq!(found, [(Some(0), Some(2)), (Some(1), Some(0))]);
}

#[test]
fn a_removal_rewrites_its_manifest_and_survivors_keep_their_place() {
    for version in [V1, V2, V3] {
        let mut table = Table::plain(version, &[]);
        table.append(&["a", "b", "c"].map(|path| file(path, 10, vec![])));
        let mut expected = table.entries();
        let snapshot = table.change(&[], &["b"]);
        expected.iter_mut().for_each(|entry| entry.status = EntryStatus::Existing);
        (expected[1].status, expected[1].snapshot_id) = (EntryStatus::Deleted, Some(snapshot.snapshot_id));
        assert_eq!(table.entries(), expected);
        assert_eq!((snapshot.operation(), snapshot.summary_count("total-records")), (Some("delete"), Some(20)));

        table.change(&[], &["a", "c"]);
        assert_eq!(table.entries().iter().map(|entry| &*entry.file.path).collect::<Vec<_>>(), ["a", "c"]);
        table.append(&[file("d", 1, vec![])]);
        assert_eq!(table.entries().len(), 1);
    }
}

#[test]
fn the_summary_counts_deletes_and_removals() {
    let vector = |path, target: &str, rows| DataFile {
        content: FileContent::PositionDeletes,
        format: FileFormat::Puffin,
        referenced_data_file: Some(target.into()),
        content_offset: Some(4),
        content_size: Some(30),
        ..file(path, rows, vec![])
    };
    let mut table = Table::plain(V3, &[]);
    table.append(&[file("a", 5, vec![]), file("b", 7, vec![])]);
    assert_eq!(table.change(&[vector("v", "a", 2)], &[]).operation(), Some("delete"));
    let expected = properties(&[
        ("operation", "overwrite"),
        ("added-data-files", "1"),
        ("added-records", "1"),
        ("added-files-size", "130"),
        ("added-delete-files", "1"),
        ("added-dvs", "1"),
        ("added-position-deletes", "3"),
        ("deleted-data-files", "1"),
        ("deleted-records", "5"),
        ("removed-files-size", "130"),
        ("removed-delete-files", "1"),
        ("removed-dvs", "1"),
        ("removed-position-deletes", "2"),
        ("changed-partition-count", "1"),
        ("total-records", "8"),
        ("total-data-files", "2"),
        ("total-files-size", "230"),
        ("total-delete-files", "1"),
        ("total-position-deletes", "3"),
        ("total-equality-deletes", "0"),
    ]);
    assert_eq!(table.change(&[file("c", 1, vec![]), vector("w", "b", 3)], &["a", "v"]).summary, expected);
}
