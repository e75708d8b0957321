//! The manifests for files that a commit adds.

use std::collections::{BTreeMap, HashSet};

use uuid::Uuid;

use crate::manifest::ManifestWriter;
use crate::{
    DataFile, Datum, EntryStatus, Error, FileContent, FormatVersion, ManifestContent, ManifestEntry, NewManifest,
    Result, TableMetadata, properties,
};

/// New data files, in manifests that any attempt to commit them can use: their entries inherit the snapshot id,
/// sequence number and row ids from the manifest list.
#[derive(Clone, Debug)]
pub struct AddedFiles {
    pub manifests: Vec<NewManifest>,
    pub(super) table_uuid: Uuid,
    /// Format version 1 has no inheritance, which ties the manifests to one snapshot.
    pub(super) v1_snapshot_id: Option<i64>,
    pub(super) size: i64,
    pub(super) partitions: HashSet<(i32, Vec<Option<Datum>>)>,
}

impl AddedFiles {
    /// `new_path` gives a fresh location for each manifest. `snapshot_id` matters only to a v1 table.
    pub fn write(
        metadata: &TableMetadata,
        snapshot_id: i64,
        files: &[DataFile],
        mut new_path: impl FnMut() -> String,
    ) -> Result<Self> {
        let mut added = Self {
            manifests: Vec::new(),
            table_uuid: metadata.uuid(),
            v1_snapshot_id: (metadata.format_version() == FormatVersion::V1).then_some(snapshot_id),
            size: 0,
            partitions: HashSet::new(),
        };
        let (mut by_spec, mut paths) = (BTreeMap::<i32, Vec<&DataFile>>::new(), HashSet::new());
        for file in files {
            if file.content != FileContent::Data {
                return Err(Error::Unsupported("adding delete files".into()));
            }
            if !paths.insert(&file.path) {
                return Err(Error::Update(format!("{} is added twice", file.path)));
            }
            let size = added.size.checked_add(file.size).filter(|_| file.size >= 0 && file.record_count >= 0);
            added.size = size.ok_or_else(|| Error::Update(format!("{} has an impossible size", file.path)))?;
            added.partitions.insert((file.spec_id, file.partition.clone()));
            by_spec.entry(file.spec_id).or_default().push(file);
        }
        let target_size = properties::manifest_merge(metadata.properties())?.target_size;
        for (spec_id, files) in by_spec {
            let mut files = files.into_iter().peekable();
            while files.peek().is_some() {
                let mut writer = ManifestWriter::new(metadata, spec_id, ManifestContent::Data)?;
                // A target below the header's size must not mean a manifest for every file.
                let full = target_size.max(writer.size() + 1);
                while let Some(file) = files.next_if(|_| writer.size() < full) {
                    writer.add(&ManifestEntry {
                        status: EntryStatus::Added,
                        snapshot_id: added.v1_snapshot_id,
                        sequence_number: None,
                        file_sequence_number: None,
                        file: DataFile { first_row_id: None, ..file.clone() },
                    })?;
                }
                added.manifests.push(writer.finish(new_path())?);
            }
        }
        Ok(added)
    }
}
