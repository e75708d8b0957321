//! Which delete files a data file gets.

use std::sync::Arc;

use calve_iceberg::FileContent::{Data, EqualityDeletes, PositionDeletes};
use calve_iceberg::reserved::DELETE_FILE_PATH;
use calve_iceberg::*;
use itertools::Itertools;
use rand::prelude::*;
use serde_json::json;

use crate::pruning::{matches, random_predicate};
use crate::table::{Table, assert_fails, edited, file, schema, text};

const UNPARTITIONED: i32 = 0;
const VOID: i32 = 1;
/// Two specs with the same field.
const BY_NUMBER: [i32; 2] = [2, 3];
const BY_FLOAT: i32 = 4;
const BY_DATE: i32 = 5;

/// The same table before and after its partition columns were promoted.
fn table(promoted: bool) -> TableMetadata {
    let sources = if promoted { ["long", "double", "timestamp"] } else { ["int", "float", "date"] };
    let schema = schema(&[["double", "string"].as_slice(), &sources].concat());
    let by = |id, transform| json!([{"source-id": id, "field-id": 1000 + id, "name": "p", "transform": transform}]);
    let specs = [json!([]), by(3, "void"), by(3, "identity"), by(3, "identity"), by(4, "identity"), by(5, "identity")];
    let specs = specs.iter().enumerate().map(|(id, fields)| json!({"spec-id": id, "fields": fields})).collect();
    let table = Table::new(FormatVersion::V3, schema, PartitionSpec::unpartitioned(), &[]);
    edited(&table.metadata, |json| json["partition-specs"] = specs).unwrap()
}

/// Files, each with its data sequence number, as a scan finds them in manifests.
fn indexed(metadata: &TableMetadata, files: impl IntoIterator<Item = (i64, DataFile)>) -> Result<Vec<ScanFile>> {
    let mut found = Vec::new();
    let groups = files.into_iter().into_group_map_by(|(_, file)| (file.spec_id, file.content == Data));
    for ((spec_id, is_data), files) in groups.into_iter().sorted_by_key(|(key, _)| *key) {
        let content = if is_data { ManifestContent::Data } else { ManifestContent::Deletes };
        let entries = files.into_iter().map(|(number, file)| ManifestEntry {
            status: EntryStatus::Existing,
            snapshot_id: Some(1),
            sequence_number: Some(number),
            // The file's own age runs the other way, and must play no part.
            file_sequence_number: Some(1_000_000 - number),
            file,
        });
        let (new, spec) = (write_manifest(metadata, spec_id, content, entries, "m".into())?, metadata.spec(spec_id));
        let index = Arc::new(ManifestIndex::new(&new.bytes, &new.file, spec.unwrap())?);
        found.extend((0..index.len()).map(|position| ScanFile::new(&index, position, spec.unwrap())));
    }
    Ok(found)
}

fn plan(files: Vec<ScanFile>, predicate: Option<&Predicate>) -> Result<(Vec<ScanFile>, Vec<DeleteSet>)> {
    let (mut data, deletes): (Vec<_>, _) = files.into_iter().partition(|file| file.file().content == Data);
    let metadata = table(true);
    match_deletes(&mut data, deletes, &metadata, metadata.current_schema(), predicate).map(|sets| (data, sets))
}

/// Each data file with its sets, as in `a[x y][z] b`.
fn outline(files: impl IntoIterator<Item = (i64, DataFile)>, predicate: &Predicate) -> Result<String> {
    let (data, sets) = plan(indexed(&table(true), files)?, Some(predicate))?;
    let set = |at: &u32| format!("[{}]", sets[*at as usize].files.iter().map(|file| &file.file().path).join(" "));
    Ok(data.iter().map(|file| format!("{}{}", file.file().path, file.deletes.iter().map(set).join(""))).join(" "))
}

fn data(path: &str) -> DataFile {
    file(path, 1, vec![])
}

fn with_bounds(mut file: DataFile, id: i32, lower: &str, upper: &str) -> DataFile {
    let (lower_bound, upper_bound) = (Some(lower.into()), Some(upper.into()));
    *file.metrics.entry(id) = ColumnMetrics { lower_bound, upper_bound, null_count: Some(0), ..Default::default() };
    file
}

fn positions(path: &str, lower: &str, upper: &str) -> DataFile {
    with_bounds(DataFile { content: PositionDeletes, ..data(path) }, DELETE_FILE_PATH, lower, upper)
}

fn vector(path: &str, target: &str) -> DataFile {
    let referenced_data_file = Some(target.into());
    DataFile { content: PositionDeletes, format: FileFormat::Puffin, referenced_data_file, ..data(path) }
}

fn keys(path: &str, ids: &[i32]) -> DataFile {
    DataFile { content: EqualityDeletes, equality_ids: ids.into(), ..data(path) }
}

#[test]
fn position_deletes_go_by_path_and_a_vector_replaces_them() {
    let files = [
        (2, data("a")),
        (2, data("b1")),
        (2, data("b2")),
        (2, data("c")),
        (2, data("d")),
        (2, positions("own", "a", "a")),
        (1, positions("older", "a", "d")),
        (3, positions("cut", "b", "b")),
        (3, positions("replaced", "c", "c")),
        (3, positions("dangling", "e", "f")),
        (4, vector("vector", "c")),
        (4, vector("dangling1", "e")),
        (4, vector("dangling2", "e")),
    ];
    assert_eq!(outline(files, &Predicate::True).unwrap(), "a[own] b1[cut] b2[cut] c[vector] d");
}

#[test]
fn entries_that_cannot_be_acted_on_are_named() {
    let fails = |deletes: &[DataFile], expected| {
        let files = [&[data("a")], deletes].concat().into_iter().map(|file| (1, file));
        assert_fails(outline(files, &Predicate::True), expected);
    };
    fails(&[vector("v", "a"), vector("w", "a")], "the data file a has two deletion vectors, in v and w");
    fails(&[vector("v", "")], "v is a deletion vector without a referenced_data_file");
    fails(&[keys("k", &[])], "k is an equality delete file without equality_ids");
}

#[test]
fn an_index_listed_as_a_data_file_is_not_read() {
    let index = DataFile { format: FileFormat::Puffin, ..data("index") };
    assert_eq!(outline([(1, data("a")), (1, index)], &Predicate::True).unwrap(), "a");
}

#[test]
fn equality_deletes_are_pruned_by_their_keys_alone() {
    let files = [
        (1, with_bounds(data("a"), 2, "c", "f")),
        (1, with_bounds(data("b"), 2, "g", "h")),
        (1, keys("same-commit", &[2])),
        (2, with_bounds(keys("inside", &[2]), 2, "d", "d")),
        (2, with_bounds(keys("filtered", &[2]), 2, "f", "g")),
        (2, with_bounds(keys("outside", &[2]), 2, "a", "b")),
        (2, with_bounds(keys("other-key", &[3, 1]), 2, "z", "z")),
        (2, keys("same-key", &[1, 3])),
    ];
    let filter = Predicate::Compare { field_id: 2, op: Op::Lt, value: text("e") };
    assert_eq!(outline(files, &filter).unwrap(), "a[other-key same-key][inside] b[other-key same-key]");
}

#[test]
fn a_plan_grows_with_the_sum_of_its_files() {
    let numbered =
        |n: i64| [data(&format!("d{n}")), positions(&format!("p{n}"), "d", "e"), keys(&format!("k{n}"), &[1])];
    let files = (0..2_000).flat_map(|n| numbered(n).map(|file| (n, file)));
    let (data, sets) = plan(indexed(&table(true), files).unwrap(), Some(&Predicate::True)).unwrap();
    assert_eq!(sets.iter().map(|set| set.files.len()).collect_vec(), [2_000, 1_999]);
    assert_eq!(data.iter().map(|file| file.deletes.len()).sum::<usize>(), 3_999);
}

type Row = [Option<Datum>; 2];

/// A file with its content.
struct Model {
    number: i64,
    entry: DataFile,
    promoted: bool,
    /// Which of its spec's values the partition has.
    partition: usize,
    rows: Vec<Row>,
    positions: Vec<(String, usize)>,
}

const PATHS: [&str; 8] = ["a", "aa", "ab", "abc", "b", "bé", "bêz", "c"];
const DOUBLES: [f64; 7] = [f64::NAN, -1.0, -0.0, 0.0, 1.0, 2.0, 3.0];

impl Model {
    fn random(rng: &mut StdRng, mut entry: DataFile, specs: &[i32]) -> Self {
        let (promoted, spec_id) = (rng.random(), *specs.choose(rng).unwrap());
        let values = match spec_id {
            UNPARTITIONED | VOID => vec![None],
            BY_FLOAT => vec![Some(Datum::Float(f32::NAN)), Some(Datum::Float(0.0)), Some(Datum::Float(-0.0))],
            _ => vec![None, Some(Datum::Int(-1))],
        };
        let partition = rng.random_range(0..values.len());
        (entry.spec_id, entry.partition) = (spec_id, vec![values[partition].clone(); usize::from(spec_id != 0)]);
        let row = |rng: &mut StdRng| {
            let double = DOUBLES.get(rng.random_range(0..8)).copied().map(Datum::Double);
            [double, PATHS.get(rng.random_range(4..9)).copied().map(text)]
        };
        let rows = (0..rng.random_range(1..3)).map(|_| row(rng)).collect_vec();
        for (column, id) in [(0, 1), (1, 2)] {
            *entry.metrics.entry(id) = metrics(rng, rows.iter().map(|row| row[column].clone()).collect());
        }
        let target =
            |rng: &mut StdRng| entry.referenced_data_file.clone().unwrap_or(PATHS.choose(rng).unwrap().to_string());
        let positions = (0..rng.random_range(1..3)).map(|_| (target(rng), rng.random_range(0..2))).collect_vec();
        let mut bounds = metrics(rng, positions.iter().map(|(path, _)| Some(text(path))).collect());
        let length = rng.random_range(1..8);
        bounds.lower_bound.iter_mut().chain(&mut bounds.upper_bound).for_each(|bound| bound.truncate(length));
        *entry.metrics.entry(DELETE_FILE_PATH) = bounds;
        Self { number: rng.random_range(1..4), entry, promoted, partition, rows, positions }
    }

    /// The specification's rules of scope.
    fn is_in_scope(&self, data: &Self) -> bool {
        let same = (self.entry.spec_id, self.partition) == (data.entry.spec_id, data.partition);
        match self.entry.content {
            EqualityDeletes => {
                data.number < self.number && (same || [UNPARTITIONED, VOID].contains(&self.entry.spec_id))
            }
            _ => {
                let is_named = self.entry.referenced_data_file.as_ref().is_none_or(|path| *path == data.entry.path);
                data.number <= self.number && same && is_named
            }
        }
    }

    /// What a reader does with a delete file that it was given.
    fn removes(&self, data: &Self, at: usize) -> bool {
        let has_key = |row: &Row| {
            self.entry.equality_ids.iter().all(|id| row[*id as usize - 1] == data.rows[at][*id as usize - 1])
        };
        match self.entry.content {
            EqualityDeletes => data.number < self.number && self.rows.iter().any(has_key),
            _ => data.number <= self.number && self.positions.contains(&(data.entry.path.clone(), at)),
        }
    }
}

/// True metrics, of which some are left out.
fn metrics(rng: &mut StdRng, values: Vec<Option<Datum>>) -> ColumnMetrics {
    let count = |test: fn(&&Option<Datum>) -> bool| values.iter().filter(test).count() as i64;
    let ordinary =
        values.iter().flatten().filter(|v| !v.is_nan()).sorted_by(|a, b| a.partial_cmp(b).unwrap()).collect_vec();
    let mut known = || rng.random_ratio(5, 6);
    ColumnMetrics {
        size: None,
        value_count: known().then_some(values.len() as i64),
        null_count: known().then(|| count(|value| value.is_none())),
        nan_count: known().then(|| count(|value| value.as_ref().is_some_and(Datum::is_nan))),
        lower_bound: ordinary.first().filter(|_| known()).map(|value| value.to_bytes()),
        upper_bound: ordinary.last().filter(|_| known()).map(|value| value.to_bytes()),
    }
}

#[test]
fn matching_removes_exactly_the_rows_that_the_specification_does() {
    let (mut rng, tables) = (StdRng::seed_from_u64(1), [table(false), table(true)]);
    let (mut removed, mut kept_files) = (0, [0, 0]);
    for round in 0..200 {
        let all = [UNPARTITIONED, VOID, BY_NUMBER[0], BY_NUMBER[1], BY_FLOAT, BY_DATE];
        let specs = all.choose_multiple(&mut rng, 1 + round % 3).copied().collect_vec();
        let mut entries = PATHS.choose_multiple(&mut rng, 1 + round % 7).map(|path| data(path)).collect_vec();
        entries.extend(PATHS.choose_multiple(&mut rng, 3).map(|path| vector(&format!("v-{path}"), path)));
        for n in 0..6 {
            let referenced_data_file = PATHS.choose(&mut rng).filter(|_| n < 2).map(|path| path.to_string());
            entries.push(DataFile { referenced_data_file, ..positions(&format!("p{n}"), "", "") });
            entries.push(keys(&format!("k{n}"), [&[1][..], &[2], &[2, 1]].choose(&mut rng).unwrap()));
        }
        let mut models = entries.into_iter().map(|entry| Model::random(&mut rng, entry, &specs)).collect_vec();
        // A vector in another partition than its data file is an error.
        let (data, deletes) = models.split_at_mut(1 + round % 7);
        for vector in deletes.iter_mut().filter(|delete| delete.entry.format == FileFormat::Puffin) {
            if let Some(file) =
                data.iter().find(|it| Some(&it.entry.path) == vector.entry.referenced_data_file.as_ref())
            {
                (vector.entry.spec_id, vector.partition) = (file.entry.spec_id, file.partition);
                vector.entry.partition = file.entry.partition.clone();
            }
        }
        let model = |file: &ScanFile| models.iter().find(|model| model.entry.path == file.file().path).unwrap();
        let written = |promoted: bool| {
            let files = models.iter().filter(|model| model.promoted == promoted);
            indexed(&tables[usize::from(promoted)], files.map(|model| (model.number, model.entry.clone()))).unwrap()
        };
        let files = [written(false), written(true)].concat();
        let filter = random_predicate(&mut rng, &DOUBLES.map(Datum::Double), 0);
        for predicate in [None, Some(&Predicate::True), Some(&filter)] {
            let (data, sets) = plan(files.clone(), predicate).unwrap();
            assert!(sets.iter().flat_map(|set| &set.files).map(|file| &file.file().path).all_unique());
            assert_eq!(data.iter().flat_map(|file| &file.deletes).unique().count(), sets.len());
            kept_files[usize::from(predicate.is_some())] += sets.iter().map(|set| set.files.len()).sum::<usize>();
            for (file, target) in data.iter().map(|file| (file, model(file))) {
                let given = file.deletes.iter().flat_map(|at| &sets[*at as usize].files).map(model).collect_vec();
                let mut due = models.iter().filter(|m| m.entry.content != Data && m.is_in_scope(target)).collect_vec();
                if due.iter().any(|delete| delete.entry.format == FileFormat::Puffin) {
                    due.retain(|delete| {
                        delete.entry.format == FileFormat::Puffin || delete.entry.content == EqualityDeletes
                    });
                }
                for (at, row) in target.rows.iter().enumerate() {
                    if predicate == Some(&filter)
                        && ![true, false].iter().any(|t| matches(&filter, row[0].as_ref(), *t))
                    {
                        continue;
                    }
                    // File by file, so that one delete cannot cover up for another.
                    let removers = |deletes: &[&Model]| {
                        deletes
                            .iter()
                            .filter(|d| d.removes(target, at))
                            .map(|d| d.entry.path.clone())
                            .sorted()
                            .collect_vec()
                    };
                    assert_eq!(removers(&given), removers(&due), "round {round}, {predicate:?}, {}", target.entry.path);
                    removed += removers(&due).len();
                }
            }
        }
    }
    let [unpruned, pruned_twice] = kept_files;
    assert!(removed > 500 && pruned_twice < unpruned * 9 / 5, "{removed} rows, {kept_files:?} files");
}
