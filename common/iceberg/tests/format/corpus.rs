//! Tables and files that other engines wrote.

use std::fs;
use std::path::{Path, PathBuf};

use calve_iceberg::arrow::{evolve, field_id, sql_field};
use calve_iceberg::*;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::Value;

pub(crate) fn corpus() -> Option<PathBuf> {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus");
    let root = std::env::var_os("CALVE_CORPUS").map_or_else(beside, PathBuf::from);
    if root.is_dir() {
        return Some(root);
    }
    assert!(std::env::var_os("CI").is_none(), "no corpus at {}", root.display());
    eprintln!("skipped: no corpus at {}", root.display());
    None
}

pub(crate) fn listing(path: PathBuf) -> Vec<Value> {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

struct Case {
    facts: Value,
    folder: PathBuf,
    metadata: TableMetadata,
}

impl Case {
    fn all(root: &Path) -> Vec<Self> {
        let open = |facts: Value| {
            let path = root.join(facts["metadata"].as_str().unwrap());
            let metadata =
                TableMetadata::from_bytes(&fs::read(&path).unwrap()).unwrap_or_else(|e| panic!("{path:?}: {e}"));
            Self { folder: path.ancestors().nth(2).unwrap().into(), facts, metadata }
        };
        listing(root.join("cases.json")).into_iter().filter(|facts| facts["format"] == "iceberg").map(open).collect()
    }

    fn local(&self, recorded: &str) -> PathBuf {
        let location = self.facts["recorded_location"].as_str().unwrap();
        let (_, relative) = recorded.split_once(location).unwrap_or_else(|| panic!("{recorded} is outside {location}"));
        self.folder.join(relative.trim_start_matches('/'))
    }

    /// The manifests of the current snapshot, with their bytes.
    fn manifests(&self) -> Vec<(ManifestFile, Vec<u8>)> {
        let read = |path: &str| fs::read(self.local(path)).unwrap();
        let Some(snapshot) = self.metadata.current_snapshot() else { return Vec::new() };
        let describe =
            |path: &String| ManifestFile::from_manifest(path, &read(path), snapshot.snapshot_id, &self.metadata);
        let manifests = match &snapshot.manifest_list {
            Some(list) => read_manifest_list(&read(list)),
            None => snapshot.manifests.iter().flatten().map(describe).collect(),
        };
        manifests.unwrap().into_iter().map(|manifest| (manifest.clone(), read(&manifest.path))).collect()
    }
}

#[test]
fn metadata_samples_are_accepted_or_refused() {
    let Some(root) = corpus() else { return };
    for sample in listing(root.join("format/index.json")).iter().filter(|sample| sample["kind"] == "metadata") {
        let result = TableMetadata::from_bytes(&fs::read(root.join(sample["file"].as_str().unwrap())).unwrap());
        assert_eq!(result.is_ok(), sample["expect"] == "accept", "{sample}: {:?}", result.err());
    }
}

#[test]
fn every_metadata_file_and_manifest_parses() {
    let Some(root) = corpus() else { return };
    let mut parsed = 0;
    for case in Case::all(&root) {
        for path in fs::read_dir(case.folder.join("metadata")).unwrap().map(|entry| entry.unwrap().path()) {
            let (name, bytes) = (path.to_str().unwrap(), fs::read(&path).unwrap());
            let result = match name {
                _ if name.contains(".metadata.json") => TableMetadata::from_bytes(&bytes).map(|metadata| {
                    assert_eq!(TableMetadata::from_bytes(&metadata.to_bytes().unwrap()).unwrap(), metadata);
                }),
                _ if !name.ends_with(".avro") => continue,
                _ if name.contains("/snap-") => read_manifest_list(&bytes).map(drop),
                _ => [ManifestContent::Data, ManifestContent::Deletes]
                    .map(|content| {
                        read_manifest(&bytes, &ManifestFile { content, ..Default::default() }, &Default::default())
                    })
                    .into_iter()
                    .reduce(Result::or)
                    .unwrap()
                    .map(drop),
            };
            result.unwrap_or_else(|error| panic!("{name}: {error}"));
            parsed += 1;
        }
    }
    assert!(parsed > 400, "{parsed}");
}

#[test]
fn manifests_add_up_and_survive_a_rewrite() {
    let Some(root) = corpus() else { return };
    for case in Case::all(&root) {
        let (mut rows, mut has_deletes) = (0, false);
        for (manifest, bytes) in case.manifests() {
            let spec = case.metadata.spec(manifest.spec_id).unwrap();
            let mut entries =
                read_manifest(&bytes, &manifest, spec).unwrap_or_else(|e| panic!("{}: {e}", manifest.path));
            rows += entries.iter().filter(|entry| entry.is_live()).map(|entry| entry.file.record_count).sum::<i64>();
            has_deletes |= manifest.content == ManifestContent::Deletes && manifest.may_have_live_files();
            let copy = write_manifest(&case.metadata, manifest.spec_id, manifest.content, entries.clone(), "m".into());
            let copy = copy.unwrap_or_else(|error| panic!("{}: {error}", manifest.path));
            // A rewrite stores partition values in their columns' present types.
            for entry in &mut entries {
                for (value, field) in entry.file.partition.iter_mut().zip(&spec.fields) {
                    if let Ok(primitive) = field.result_type(case.metadata.current_schema()) {
                        *value = value.take().map(|value| value.promote(&primitive).unwrap());
                    }
                }
            }
            let manifest = ManifestFile { length: copy.file.length, ..manifest };
            assert_eq!(read_manifest(&copy.bytes, &manifest, spec).unwrap(), entries, "{}", manifest.path);
        }
        assert!(has_deletes || case.facts["rows"] == rows, "{}: {rows}", case.facts["name"]);
    }
}

/// Each value that a file really holds must find that file, through the other engine's partitions and metrics.
#[test]
fn pruning_finds_the_values_in_other_engines_files() {
    let Some(root) = corpus() else { return };
    let mut probes = 0;
    for case in Case::all(&root) {
        let schema = case.metadata.current_schema();
        for (manifest, bytes) in case.manifests().into_iter().filter(|(m, _)| m.content == ManifestContent::Data) {
            let spec = case.metadata.spec(manifest.spec_id).unwrap();
            let index = ManifestIndex::new(&bytes, &manifest, spec).unwrap();
            for (position, file) in index.files().iter().enumerate().filter(|(_, f)| f.format == FileFormat::Parquet) {
                let reader = ParquetRecordBatchReaderBuilder::try_new(fs::File::open(case.local(&file.path)).unwrap());
                let Some(batch) = reader.unwrap().with_batch_size(8).build().unwrap().next() else { continue };
                let batch = batch.unwrap();
                for (stored, column) in batch.schema().fields().iter().zip(batch.columns()) {
                    let field = field_id(stored).and_then(|id| schema.field_by_id(id));
                    let Some(field) = field.filter(|field| sql_field(field).is_ok()) else { continue };
                    let column = evolve(column, stored, field).unwrap_or_else(|error| panic!("{}: {error}", file.path));
                    for row in (0..column.len()).filter(|_| field.field_type.as_primitive().is_some()) {
                        let probe = match Datum::from_array(&column, row) {
                            Some(value) => Predicate::Compare { field_id: field.id, op: Op::Eq, value },
                            None => Predicate::IsNull(field.id),
                        };
                        assert!(
                            ManifestFilter::new(&probe, schema, spec).may_match(&manifest),
                            "{}: {probe:?}",
                            file.path
                        );
                        assert!(index.select(&probe, schema, spec).contains(&position), "{}: {probe:?}", file.path);
                        probes += 1;
                    }
                }
            }
        }
    }
    assert!(probes > 1_000, "{probes}");
}
