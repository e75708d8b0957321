//! Changes that remove files or delete rows, and their races.

use calve_catalog::{Commit, CreateMode, Error, ScanFile, Table, TableChange, TableDefinition, Target, Token};
use calve_iceberg::FormatVersion::{self, V1, V2, V3};
use calve_iceberg::{
    DataFile, Datum, FileContent, FileFormat, Op, PartitionSpec, Predicate, RefKind, SnapshotRef, TableUpdate,
    Transform,
};

use crate::fixture::*;

/// The table `t`, on which each method acts as it is at that moment.
struct Scene(Fixture);

impl Scene {
    /// With the files `a`, `b` and `c`, in one manifest, which hold the numbers from 0, 10 and 20.
    async fn new(format_version: FormatVersion) -> Self {
        let scene = Self(Fixture::new().await);
        scene.0.create_as("t", TableDefinition { format_version, ..definition() }, CreateMode::Create).await;
        scene.apply(scene.adding(vec![data("a", 0), data("b", 10), data("c", 20)]).await).await.unwrap();
        scene
    }

    async fn table(&self) -> Table {
        self.0.table("t").await.unwrap()
    }

    /// The files have bare names, which become paths here.
    async fn adding(&self, mut files: Vec<DataFile>) -> TableChange {
        let table = self.table().await;
        for file in &mut files {
            for name in [&mut file.path].into_iter().chain(&mut file.referenced_data_file) {
                *name = format!("{}/data/{name}", table.metadata.location());
            }
        }
        TableChange::append(Target::Existing(table), files)
    }

    async fn removing(&self, names: &[&str]) -> TableChange {
        let removed = self.live().await.into_iter().filter(|file| names.contains(&name(file))).collect();
        TableChange { removed, ..self.adding(Vec::new()).await }
    }

    async fn altering(&self, update: TableUpdate) -> TableChange {
        TableChange::alter(self.table().await, vec![update])
    }

    async fn apply(&self, change: TableChange) -> Result<(), Error> {
        commit(&self.0.catalog, Commit::new(Token::random(), vec![change])).await.map(drop)
    }

    async fn point(&self, name: &str, kind: RefKind, id: i64) {
        let update = TableUpdate::SetSnapshotRef { ref_name: name.into(), reference: SnapshotRef::new(kind, id) };
        self.apply(self.altering(update).await).await.unwrap();
    }

    async fn head(&self) -> i64 {
        self.table().await.metadata.current_snapshot().unwrap().snapshot_id
    }

    /// Data and delete files, whether or not they apply to anything.
    async fn live(&self) -> Vec<ScanFile> {
        let now = current(&self.table().await);
        self.0.other.diff(&calve_catalog::TableState { snapshot: None, ..now.clone() }, &now).await.unwrap().added
    }

    async fn names(&self) -> String {
        let mut names: Vec<_> = self.live().await.iter().map(|file| name(file).to_owned()).collect();
        names.sort();
        names.join(" ")
    }

    /// Whether `ours` conflicts once `theirs`, planned on the same state, is in.
    async fn loses(&self, ours: TableChange, theirs: TableChange) -> bool {
        self.apply(theirs).await.unwrap();
        self.is_lost(ours).await
    }

    async fn is_lost(&self, change: TableChange) -> bool {
        let before = self.table().await.metadata_location;
        let Err(error) = self.apply(change).await else { return false };
        assert!(error.is_conflict(), "{error}");
        assert_eq!(self.table().await.metadata_location, before);
        true
    }
}

fn name(file: &ScanFile) -> &str {
    file.file().path.rsplit('/').next().unwrap()
}

fn data(name: &str, first: i64) -> DataFile {
    let mut file = DataFile { path: name.into(), record_count: 10, size: 100, ..DataFile::default() };
    let column = file.metrics.entry(1);
    (column.value_count, column.null_count) = (Some(10), Some(0));
    (column.lower_bound, column.upper_bound) =
        (Some(first.to_le_bytes().into()), Some((first + 9).to_le_bytes().into()));
    file
}

fn positions(version: FormatVersion, name: &str, target: &str) -> DataFile {
    let vector = version == V3;
    DataFile {
        content: FileContent::PositionDeletes,
        format: if vector { FileFormat::Puffin } else { FileFormat::Parquet },
        path: name.into(),
        record_count: 2,
        size: 100,
        referenced_data_file: Some(target.into()),
        content_offset: vector.then_some(4),
        content_size: vector.then_some(40),
        ..DataFile::default()
    }
}

fn keys(name: &str, first: i64) -> DataFile {
    DataFile { content: FileContent::EqualityDeletes, equality_ids: vec![1], ..data(name, first) }
}

fn reading(value: i64, change: TableChange) -> TableChange {
    TableChange { read: Some(Predicate::Compare { field_id: 1, op: Op::Eq, value: Datum::Long(value) }), ..change }
}

#[tokio::test]
async fn two_changes_to_one_file_conflict_and_to_two_files_do_not() {
    for version in [V2, V3] {
        for (we_remove, they_remove) in [(true, true), (true, false), (false, true), (false, false)] {
            let t = Scene::new(version).await;
            let change = async |removes: bool, name: &str, target: &str| match removes {
                true => t.removing(&[target]).await,
                false => t.adding(vec![positions(version, name, target)]).await,
            };
            let elsewhere = reading(15, change(we_remove, "other", "b").await);
            assert!(t.loses(change(we_remove, "ours", "a").await, change(they_remove, "theirs", "a").await).await);
            assert!(!t.is_lost(elsewhere).await);
            let expected = match (we_remove, they_remove) {
                (true, true) => "c",
                (true, false) => "a c theirs",
                (false, true) => "b c other",
                (false, false) => "a b c other theirs",
            };
            assert_eq!(t.names().await, expected);
        }
    }
}

#[tokio::test]
async fn what_was_read_decides_a_serializable_race() {
    let t = Scene::new(V2).await;
    let merge = async |name, key| reading(key, t.adding(vec![data(name, key)]).await);
    let (apart, unchecked) = (merge("apart", 200).await, t.removing(&["a"]).await);
    assert!(t.loses(merge("ours", 100).await, merge("theirs", 100).await).await);
    assert!(!t.is_lost(apart).await && !t.is_lost(unchecked).await);

    let check = async |key| reading(key, t.adding(Vec::new()).await);
    assert!(t.loses(check(15).await, t.adding(vec![positions(V2, "p", "b")]).await).await);
    assert!(!t.loses(check(25).await, t.adding(vec![positions(V2, "q", "b")]).await).await);
    assert!(t.loses(check(25).await, t.removing(&["c"]).await).await);
}

#[tokio::test]
async fn an_equality_delete_conflicts_with_the_files_that_it_may_reach() {
    let t = Scene::new(V2).await;
    let (far, read) = (t.removing(&["c"]).await, reading(5, t.adding(Vec::new()).await));
    assert!(t.loses(t.removing(&["a"]).await, t.adding(vec![keys("e", 0)]).await).await);
    assert!(t.is_lost(read).await);
    assert!(!t.is_lost(far).await);
}

#[tokio::test]
async fn a_rollback_counts_by_the_state_that_it_leaves() {
    let t = Scene::new(V3).await;
    let (start, early) = (t.head().await, reading(5, t.removing(&["a"]).await));
    t.apply(t.adding(vec![positions(V3, "v", "b"), data("d", 0)]).await).await.unwrap();
    let (undone, late) = (t.head().await, t.removing(&["b"]).await);
    let on_lost_file = t.adding(vec![positions(V3, "w", "d")]).await;
    t.point("main", RefKind::Branch, start).await;
    t.apply(t.altering(TableUpdate::RemoveSnapshots { snapshot_ids: vec![undone] }).await).await.unwrap();
    assert!(t.is_lost(late).await && t.is_lost(on_lost_file).await);
    assert!(!t.is_lost(early).await);
}

#[tokio::test]
async fn merged_manifests_are_no_conflict() {
    let t = Scene::new(V2).await;
    let updates = [("commit.manifest.min-count-to-merge".to_owned(), "2".to_owned())].into();
    t.apply(t.altering(TableUpdate::SetProperties { updates }).await).await.unwrap();
    t.apply(t.adding(vec![positions(V2, "p", "a")]).await).await.unwrap();
    let ours = reading(5, t.removing(&["a"]).await);
    for n in 0..3 {
        let files = vec![data(&format!("d{n}"), 50), positions(V2, &format!("p{n}"), "c")];
        t.apply(t.adding(files).await).await.unwrap();
    }
    assert_eq!(t.0.other.manifests(&current(&t.table().await)).await.unwrap().len(), 4);
    assert!(!t.is_lost(ours).await);
    assert_eq!(t.names().await, "b c d0 d1 d2 p0 p1 p2");
}

#[tokio::test]
async fn deletes_go_when_they_have_nothing_left_to_do() {
    let t = Scene::new(V2).await;
    t.apply(t.adding(vec![positions(V2, "pa", "a"), positions(V2, "pb", "b"), keys("e", 0)]).await).await.unwrap();
    let stale = t.adding(vec![positions(V2, "late", "c")]).await;
    assert!(t.loses(stale, t.altering(TableUpdate::UpgradeFormatVersion { format_version: V3 }).await).await);
    for (vector, expected) in [("v1", "a b c e pb v1"), ("v2", "a b c e pb v2")] {
        t.apply(t.adding(vec![positions(V3, vector, "a")]).await).await.unwrap();
        assert_eq!(t.names().await, expected);
    }
    t.apply(t.adding(vec![data("d", 0), positions(V3, "vd", "d")]).await).await.unwrap();
    t.apply(t.removing(&["a", "b"]).await).await.unwrap();
    assert_eq!(t.names().await, "c d e vd");
    t.apply(t.removing(&["c"]).await).await.unwrap();
    assert_eq!(t.names().await, "d vd");
    let head = t.table().await.metadata.current_snapshot().unwrap().clone();
    let totals = ["total-files-size", "total-position-deletes", "total-equality-deletes", "total-delete-files"];
    assert_eq!(totals.map(|name| head.summary_count(name).unwrap()), [140, 2, 0, 1]);
}

#[tokio::test]
async fn a_delete_takes_the_partition_of_its_file_and_other_manifests_are_not_read() {
    let t = Scene::new(V2).await;
    let metadata = t.table().await.metadata;
    let spec = PartitionSpec::builder(metadata.current_schema()).add(1, Transform::Identity, None).unwrap();
    let updates = calve_iceberg::TableChange::default().set_partition_spec(&metadata, spec.build().unwrap()).updates;
    t.apply(TableChange::alter(t.table().await, updates)).await.unwrap();
    let within = |n, file| DataFile { spec_id: 1, partition: vec![Some(Datum::Long(n))], ..file };
    for (name, n) in [("d", 1), ("e", 2)] {
        t.apply(t.adding(vec![within(n, data(name, n))]).await).await.unwrap();
    }
    assert!(t.apply(t.adding(vec![within(1, positions(V2, "p", "a"))]).await).await.is_err());
    t.apply(t.adding(vec![positions(V2, "p", "a"), within(1, positions(V2, "q", "d"))]).await).await.unwrap();

    let removal = t.removing(&["e"]).await;
    let manifests = t.0.other.manifests(&current(&t.table().await)).await.unwrap();
    let holds_e = |manifest: &&calve_iceberg::ManifestFile| manifest.sequence_number == 3;
    for manifest in manifests.iter().filter(|manifest| !holds_e(manifest)) {
        std::fs::remove_file(calve_storage::local_path(&manifest.path).unwrap()).unwrap();
    }
    let fresh = calve_catalog::Catalog::open(t.0.other.store().clone(), storage(), t.0.other.warehouse().into());
    commit(&fresh.await.unwrap(), Commit::new(Token::random(), vec![removal])).await.unwrap();
    assert_eq!(t.names().await, "a b c d p q");
}

#[tokio::test]
async fn what_the_specification_forbids_is_refused_with_the_rule() {
    for (version, files, rule) in [
        (V1, vec![positions(V2, "p", "a")], "version 1 has no row-level deletes"),
        (V2, vec![positions(V3, "v", "a")], "vectors need format version 3"),
        (V3, vec![positions(V2, "p", "a")], "position delete files must not be added"),
        (V3, vec![positions(V3, "v", "a"), positions(V3, "w", "a")], "two deletion vectors"),
    ] {
        let t = Scene::new(version).await;
        let error = t.apply(t.adding(files).await).await.unwrap_err();
        assert!(!error.is_conflict() && error.to_string().contains(rule), "{error}");
    }
}

#[tokio::test]
async fn a_branch_is_written_apart_and_never_created_by_a_write() {
    let t = Scene::new(V3).await;
    let on = |branch: &str, change| TableChange { branch: branch.into(), ..change };
    let append = async |branch, name| on(branch, t.adding(vec![data(name, 0)]).await);
    assert!(matches!(t.apply(append("side", "d").await).await, Err(Error::NoBranch { .. })));
    t.point("side", RefKind::Branch, t.head().await).await;
    t.point("q1", RefKind::Tag, t.head().await).await;
    assert!(t.apply(append("q1", "d").await).await.unwrap_err().to_string().contains("is a tag"));
    assert!(!t.loses(on("side", reading(5, t.removing(&["a"]).await)), t.removing(&["a"]).await).await);

    let mut held = t.0.link.hold_next();
    let mut commits = Vec::new();
    for (branch, name) in [("main", "d"), ("main", "e"), ("side", "f"), ("main", "g")] {
        commits.push(start(&t.0.catalog, Commit::new(Token::random(), vec![append(branch, name).await])));
        if name == "d" {
            held.reached().await;
        }
    }
    let_tasks_run().await;
    drop(held);
    assert!(futures::future::try_join_all(commits).await.unwrap().iter().all(Result::is_ok));
    assert_eq!(t.names().await, "b c d e g");

    let dropping = t.altering(TableUpdate::RemoveSnapshotRef { ref_name: "side".into() }).await;
    assert!(t.loses(append("side", "h").await, dropping).await);
    let start = TableChange::start_branch(t.table().await, "side", SnapshotRef::new(RefKind::Branch, 0));
    t.apply(start).await.unwrap();
    t.apply(append("side", "h").await).await.unwrap();
    assert_eq!(t.table().await.metadata.snapshot_of_ref("side").unwrap().summary_count("total-records"), Some(10));
}

#[tokio::test]
async fn squashed_snapshots_give_the_same_files() {
    let t = Scene::new(V3).await;
    t.apply(t.adding(vec![positions(V3, "old", "a")]).await).await.unwrap();
    let (start, before) = (t.head().await, current(&t.table().await));
    t.apply(t.adding(vec![data("d", 0), data("gone", 0), positions(V3, "new", "a")]).await).await.unwrap();
    t.apply(t.adding(vec![positions(V3, "vd", "d"), positions(V3, "vgone", "gone")]).await).await.unwrap();
    t.apply(t.removing(&["b", "gone"]).await).await.unwrap();
    let (added, removed) = t.0.other.squash(&before, &current(&t.table().await)).await.unwrap();
    assert_eq!(t.names().await, "a c d new vd");
    t.point("main", RefKind::Branch, start).await;
    t.apply(TableChange { added, removed, ..t.adding(Vec::new()).await }).await.unwrap();
    assert_eq!(t.names().await, "a c d new vd");
}
