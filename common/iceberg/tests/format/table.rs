//! A table in memory, driven as a catalog drives one.

use std::collections::HashMap;

use calve_iceberg::*;
use serde_json::Value;

/// Optional columns `c1`, `c2`, ... with ids from 1.
pub(crate) fn schema(types: &[&str]) -> Schema {
    let field =
        |(id, name): (i32, &&str)| Field::new(id, format!("c{id}"), name.parse::<PrimitiveType>().unwrap(), false);
    Schema::new(0, (1..).zip(types).map(field).collect())
}

pub(crate) fn spec(schema: &Schema, fields: &[(i32, &str)]) -> PartitionSpec {
    let add = |builder: PartitionSpecBuilder<'_>, (id, transform): &(i32, &str)| -> PartitionSpec {
        builder.add(*id, transform.to_string().into(), None).unwrap().build().unwrap()
    };
    let fields = fields.iter().flat_map(|field| add(PartitionSpec::builder(schema), field).fields);
    PartitionSpec {
        spec_id: 0,
        fields: (1000..).zip(fields).map(|(field_id, f)| PartitionField { field_id, ..f }).collect(),
    }
}

pub(crate) fn properties(pairs: &[(&str, &str)]) -> Properties {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

pub(crate) fn text(value: &str) -> Datum {
    Datum::String(value.into())
}

pub(crate) fn file(path: &str, record_count: i64, partition: Vec<Option<Datum>>) -> DataFile {
    DataFile { path: path.into(), record_count, size: 100, partition, ..DataFile::default() }
}

pub(crate) fn edited(metadata: &TableMetadata, edit: impl FnOnce(&mut Value)) -> Result<TableMetadata> {
    let mut json = serde_json::to_value(metadata).unwrap();
    edit(&mut json);
    TableMetadata::from_bytes(json.to_string().as_bytes())
}

#[track_caller]
pub(crate) fn assert_fails<T: std::fmt::Debug>(result: Result<T>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

pub(crate) struct Table {
    pub(crate) metadata: TableMetadata,
    pub(crate) objects: HashMap<String, Vec<u8>>,
}

fn fresh_path() -> String {
    format!("/t/metadata/{}.avro", uuid::Uuid::new_v4())
}

impl Table {
    pub(crate) fn new(version: FormatVersion, schema: Schema, spec: PartitionSpec, pairs: &[(&str, &str)]) -> Self {
        let metadata =
            TableMetadata::create(schema, spec, SortOrder::unsorted(), "/t", properties(pairs), version, 1_000);
        Self { metadata: metadata.unwrap(), objects: HashMap::new() }
    }

    pub(crate) fn plain(version: FormatVersion, pairs: &[(&str, &str)]) -> Self {
        Self::new(version, schema(&["long"]), PartitionSpec::unpartitioned(), pairs)
    }

    /// Goes through the metadata file, so that every test also checks the codec.
    pub(crate) fn commit(&mut self, change: &TableChange) -> Result<()> {
        let next = self.metadata.apply(change, Some("/t/metadata/previous.json"), 2_000)?;
        self.metadata = TableMetadata::from_bytes(&next.to_bytes()?)?;
        assert_eq!(self.metadata, next);
        Ok(())
    }

    pub(crate) fn write(&mut self, files: &[DataFile]) -> (i64, AddedFiles) {
        let id = self.metadata.new_snapshot_id();
        let added = AddedFiles::write(&self.metadata, id, files, fresh_path).unwrap();
        self.objects.extend(added.manifests.iter().map(|new| (new.file.path.clone(), new.bytes.clone())));
        (id, added)
    }

    pub(crate) fn attempt(&mut self, branch: &str, (id, added): &(i64, AddedFiles)) -> Result<NewSnapshot> {
        let mut draft = SnapshotDraft::new(&self.metadata, branch, *id, self.manifests(branch))?;
        draft.add(added)?;
        for group in draft.plan_merges()? {
            let contents: Vec<_> = group.iter().map(|manifest| &self.objects[&manifest.path]).collect();
            let merged = draft.merge(&group, &contents, fresh_path())?;
            self.objects.insert(merged.file.path, merged.bytes);
        }
        let list = fresh_path();
        let new = draft.finish(list.clone(), Properties::new(), 2_000)?;
        assert_eq!(read_manifest_list(&new.manifest_list)?, new.manifests);
        self.objects.insert(list, new.manifest_list.clone());
        Ok(new)
    }

    pub(crate) fn append(&mut self, files: &[DataFile]) -> Snapshot {
        let written = self.write(files);
        let new = self.attempt(MAIN_BRANCH, &written).unwrap();
        self.commit(&new.change).unwrap();
        new.snapshot
    }

    /// One snapshot of `main` that adds files, and removes those at some paths.
    pub(crate) fn change(&mut self, files: &[DataFile], removed: &[&str]) -> Snapshot {
        let (id, added) = self.write(files);
        let mut draft = SnapshotDraft::new(&self.metadata, MAIN_BRANCH, id, self.manifests(MAIN_BRANCH)).unwrap();
        draft.add(&added).unwrap();
        for manifest in self.manifests(MAIN_BRANCH) {
            let (bytes, spec) = (&self.objects[&manifest.path], self.metadata.spec(manifest.spec_id).unwrap());
            let index = std::sync::Arc::new(ManifestIndex::new(bytes, &manifest, spec).unwrap());
            let files = (0..index.len()).map(|position| ScanFile::new(&index, position, spec));
            let lost: Vec<_> = files.filter(|file| removed.contains(&file.file().path.as_str())).collect();
            if !lost.is_empty() {
                let rewritten = draft.remove(&manifest, bytes, &lost, fresh_path()).unwrap();
                self.objects.insert(rewritten.file.path, rewritten.bytes);
            }
        }
        let list = fresh_path();
        let new = draft.finish(list.clone(), Properties::new(), 2_000).unwrap();
        self.objects.insert(list, new.manifest_list);
        self.commit(&new.change).unwrap();
        new.snapshot
    }

    pub(crate) fn manifests(&self, branch: &str) -> Vec<ManifestFile> {
        let Some(head) = self.metadata.snapshot_of_ref(branch) else { return Vec::new() };
        read_manifest_list(&self.objects[head.manifest_list.as_ref().unwrap()]).unwrap()
    }

    /// The entries of `main`, by path.
    pub(crate) fn entries(&self) -> Vec<ManifestEntry> {
        let read = |m: &ManifestFile| read_manifest(&self.objects[&m.path], m, self.metadata.spec(m.spec_id).unwrap());
        let mut entries: Vec<_> = self.manifests(MAIN_BRANCH).iter().flat_map(|m| read(m).unwrap()).collect();
        entries.sort_by_key(|entry| entry.file.path.clone());
        entries
    }

    /// The paths that survive pruning, sorted.
    pub(crate) fn scan(&self, predicate: &Predicate) -> Vec<String> {
        let (schema, mut paths) = (self.metadata.current_schema(), Vec::new());
        for manifest in self.manifests(MAIN_BRANCH) {
            let spec = self.metadata.spec(manifest.spec_id).unwrap();
            if ManifestFilter::new(predicate, schema, spec).may_match(&manifest) {
                let index = ManifestIndex::new(&self.objects[&manifest.path], &manifest, spec).unwrap();
                paths.extend(index.select(predicate, schema, spec).into_iter().map(|at| index.file(at).path.clone()));
            }
        }
        paths.sort();
        paths
    }
}
