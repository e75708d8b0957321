//! Manifests, which list a table's files, and manifest lists, which list a snapshot's manifests.

mod audit;
mod avro_schema;
mod data_file;
mod list;
mod metric_maps;
mod read;
mod wire;
mod write;

pub(crate) use audit::Identities;
pub use audit::{LiveFiles, Shortfall, Suspects};
pub use data_file::{ColumnMetrics, DataFile, FileContent, FileFormat, Metrics};
pub use list::{read_manifest_list, write_manifest_list};
pub(crate) use metric_maps::MetricMaps;
pub(crate) use read::{for_each_bare_entry, for_each_entry};
pub use read::{read_live_paths, read_manifest};
pub(crate) use write::ManifestWriter;
pub use write::{NewManifest, write_manifest};

/// An entry of a manifest list. A count is `None` where a v1 writer left it out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ManifestFile {
    pub path: String,
    pub length: i64,
    pub spec_id: i32,
    pub content: ManifestContent,
    pub sequence_number: i64,
    pub min_sequence_number: i64,
    pub added_snapshot_id: i64,
    pub added_files_count: Option<i64>,
    pub existing_files_count: Option<i64>,
    pub deleted_files_count: Option<i64>,
    pub added_rows_count: Option<i64>,
    pub existing_rows_count: Option<i64>,
    pub deleted_rows_count: Option<i64>,
    /// One for each field of the partition spec.
    pub partitions: Option<Vec<FieldSummary>>,
    pub first_row_id: Option<i64>,
}

impl ManifestFile {
    /// The number of files that are part of the snapshot.
    pub fn live_files(&self) -> Option<i64> {
        self.added_files_count?.checked_add(self.existing_files_count?)
    }

    /// The number of rows in those files.
    pub fn live_rows(&self) -> Option<i64> {
        self.added_rows_count?.checked_add(self.existing_rows_count?)
    }

    pub fn may_have_live_files(&self) -> bool {
        self.live_files() != Some(0)
    }
}

/// Unknown if any count is, or if it overflows.
pub(crate) fn sum(counts: impl IntoIterator<Item = Option<i64>>) -> Option<i64> {
    counts.into_iter().try_fold(0i64, |total, count| total.checked_add(count?))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ManifestContent {
    #[default]
    Data = 0,
    Deletes = 1,
}

impl From<FileContent> for ManifestContent {
    fn from(content: FileContent) -> Self {
        if content == FileContent::Data { Self::Data } else { Self::Deletes }
    }
}

/// The range of one partition field over a manifest's files. Bounds leave out nulls and NaNs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldSummary {
    pub contains_null: bool,
    pub contains_nan: Option<bool>,
    pub lower_bound: Option<Vec<u8>>,
    pub upper_bound: Option<Vec<u8>>,
}

/// A file in a manifest. `None` stands for "inherit from the manifest list" when writing; reading fills those in.
#[derive(Clone, Debug, PartialEq)]
pub struct ManifestEntry {
    pub status: EntryStatus,
    pub snapshot_id: Option<i64>,
    /// The age of the file's rows, which decides the deletes that apply to them.
    pub sequence_number: Option<i64>,
    /// When the file itself was added. Early v2 writers did not record it.
    pub file_sequence_number: Option<i64>,
    pub file: DataFile,
}

impl ManifestEntry {
    pub fn is_live(&self) -> bool {
        self.status != EntryStatus::Deleted
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryStatus {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}
