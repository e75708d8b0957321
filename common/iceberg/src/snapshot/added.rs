//! The manifests for files that a commit adds, and the rules on what a table of each format version may gain.

use std::collections::{BTreeMap, HashSet};

use uuid::Uuid;

use super::FileKey;
use super::summary::Counts;
use crate::manifest::ManifestWriter;
use crate::{
    DataFile, EntryStatus, Error, FileContent, FileFormat, FormatVersion, ManifestContent, ManifestEntry, NewManifest,
    Result, TableMetadata, properties,
};

/// New data and delete files, in manifests that any attempt to commit them can use: their entries inherit the snapshot
/// id, sequence number and row ids from the manifest list.
#[derive(Clone, Debug)]
pub struct AddedFiles {
    pub manifests: Vec<NewManifest>,
    pub(super) table_uuid: Uuid,
    pub(super) version: FormatVersion,
    /// Format version 1 has no inheritance, which ties the manifests to one snapshot.
    pub(super) v1_snapshot_id: Option<i64>,
    pub(super) counts: Counts,
}

impl AddedFiles {
    /// `new_path` gives a fresh location for each manifest. `snapshot_id` matters only to a v1 table.
    pub fn write(
        metadata: &TableMetadata,
        snapshot_id: i64,
        files: &[DataFile],
        new_path: impl FnMut() -> String,
    ) -> Result<Self> {
        Self::write_as_of(metadata, snapshot_id, files, None, new_path)
    }

    /// With a sequence number, the files count as that old, so that later equality deletes apply to them.
    pub fn write_as_of(
        metadata: &TableMetadata,
        snapshot_id: i64,
        files: &[DataFile],
        sequence_number: Option<i64>,
        mut new_path: impl FnMut() -> String,
    ) -> Result<Self> {
        let version = metadata.format_version();
        let mut added = Self {
            manifests: Vec::new(),
            table_uuid: metadata.uuid(),
            version,
            v1_snapshot_id: (version == FormatVersion::V1).then_some(snapshot_id),
            counts: Counts::default(),
        };
        let mut groups = BTreeMap::<(ManifestContent, i32), Vec<&DataFile>>::new();
        let (mut keys, mut with_vector) = (HashSet::new(), HashSet::new());
        for file in files {
            if let Some(rule) = broken_rule(file, version) {
                return Err(Error::Update(format!("{} cannot be added: {rule}", file.path)));
            }
            let key = FileKey::from(file);
            if let FileKey(_, Some(target)) = key
                && !with_vector.insert(target)
            {
                return Err(Error::Update(format!("{target} gets two deletion vectors, and a data file may have one")));
            }
            if !keys.insert(key) {
                return Err(Error::Update(format!("{} is added twice", file.path)));
            }
            added.counts.add(file);
            groups.entry((file.content.into(), file.spec_id)).or_default().push(file);
        }
        let target_size = properties::manifest_merge(metadata.properties())?.target_size;
        for ((content, spec_id), files) in groups {
            let mut files = files.into_iter().peekable();
            while files.peek().is_some() {
                let mut writer = ManifestWriter::new(metadata, spec_id, content)?;
                // A target below the header's size must not mean a manifest for every file.
                let full = target_size.max(writer.size() + 1);
                while let Some(file) = files.next_if(|_| writer.size() < full) {
                    writer.add(&ManifestEntry {
                        status: EntryStatus::Added,
                        snapshot_id: added.v1_snapshot_id,
                        sequence_number,
                        file_sequence_number: None,
                        file: DataFile { first_row_id: None, ..file.clone() },
                    })?;
                }
                added.manifests.push(writer.finish(new_path())?);
            }
        }
        Ok(added)
    }

    /// Whether the manifests are in the table's format version, and their files have passed its rules.
    pub fn fits(&self, metadata: &TableMetadata) -> bool {
        self.version == metadata.format_version()
    }
}

fn broken_rule(file: &DataFile, version: FormatVersion) -> Option<&'static str> {
    let is_placed = || {
        let within = |(offset, size): (i64, i64)| offset >= 0 && size > 0 && size <= file.size - offset;
        file.referenced_data_file.is_some() && file.content_offset.zip(file.content_size).is_some_and(within)
    };
    Some(match (file.content, file.format == FileFormat::Puffin) {
        _ if file.size < 0 || file.record_count < 0 => "it has an impossible size",
        (FileContent::Data | FileContent::EqualityDeletes, true) => "only a deletion vector can be in a Puffin file",
        (FileContent::Data, false) => return None,
        _ if version == FormatVersion::V1 => "format version 1 has no row-level deletes",
        (FileContent::PositionDeletes, true) if version < FormatVersion::V3 => "deletion vectors need format version 3",
        (FileContent::PositionDeletes, true) if !is_placed() => {
            "a deletion vector must name its data file, and its offset and size within the Puffin file"
        }
        (FileContent::PositionDeletes, false) if version >= FormatVersion::V3 => {
            "from format version 3 on, positions are deleted by vectors, and position delete files must not be added"
        }
        (FileContent::EqualityDeletes, false) if file.equality_ids.is_empty() => {
            "an equality delete file must name its key columns"
        }
        _ => return None,
    })
}
