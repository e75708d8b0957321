//! A live file, as a scan sees it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use super::ManifestIndex;
use crate::{DataFile, Datum, Error, FileContent, FileFormat, ManifestEntry, PartitionSpec, Result};

/// A data or delete file, as a row of its manifest's index, which also holds its column statistics.
#[derive(Debug, Clone)]
pub struct ScanFile {
    pub index: Arc<ManifestIndex>,
    pub position: usize,
    /// The spec that the file's partition values follow.
    pub spec: Arc<PartitionSpec>,
    /// For a data file, the sets that may delete its rows: see [`crate::match_deletes`].
    pub deletes: Vec<u32>,
}

impl ScanFile {
    pub fn new(index: &Arc<ManifestIndex>, position: usize, spec: &Arc<PartitionSpec>) -> Self {
        Self { index: index.clone(), position, spec: spec.clone(), deletes: Vec::new() }
    }

    pub fn file(&self) -> &IndexedFile {
        self.index.file(self.position)
    }
}

/// A live file, less its column metrics.
#[derive(Clone, Debug, PartialEq)]
pub struct IndexedFile {
    pub path: String,
    pub content: FileContent,
    pub format: FileFormat,
    /// In bytes.
    pub size: i64,
    /// Negative where the writer did not count.
    pub record_count: i64,
    /// The snapshot that added it.
    pub snapshot_id: Option<i64>,
    /// In the types that the fields had when the manifest was written: see [`Datum::promote`].
    pub partition: Vec<Option<Datum>>,
    /// Ascending and within the file, or else empty.
    pub split_offsets: Vec<i64>,
    /// The data sequence number.
    pub sequence_number: i64,
    pub file_sequence_number: Option<i64>,
    pub first_row_id: Option<i64>,
    pub sort_order_id: Option<i32>,
    /// Sorted and distinct. Only an equality delete file has any, and it always has.
    pub equality_ids: Vec<i32>,
    /// A deletion vector always has one, and a position delete file may.
    pub referenced_data_file: Option<String>,
    /// Where a deletion vector's blob lies in its file. Not negative.
    pub content_offset: Option<i64>,
    pub content_size: Option<i64>,
}

impl IndexedFile {
    pub fn is_vector(&self) -> bool {
        self.format == FileFormat::Puffin
    }

    /// What no other live file of a snapshot has. The vectors of one Puffin file differ in their offsets, or where
    /// those are not recorded, in their data files.
    pub(crate) fn identity(&self) -> (&str, Option<i64>, Option<&str>) {
        match self.content_offset {
            _ if !self.is_vector() => (&self.path, None, None),
            Some(offset) => (&self.path, Some(offset), None),
            None => (&self.path, None, self.referenced_data_file.as_deref()),
        }
    }

    pub(crate) fn identity_hash(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(self.identity())
    }

    pub(super) fn memory_size(&self) -> usize {
        let value = |value: &Datum| match value {
            Datum::String(text) => text.len(),
            Datum::Bytes(bytes) => bytes.len(),
            _ => 0,
        };
        let partition = size_of_val(&*self.partition) + self.partition.iter().flatten().map(value).sum::<usize>();
        let paths = self.path.len() + self.referenced_data_file.as_ref().map_or(0, String::len);
        size_of::<Self>() + paths + size_of_val(&*self.split_offsets) + size_of_val(&*self.equality_ids) + partition
    }
}

impl TryFrom<ManifestEntry> for IndexedFile {
    type Error = Error;

    fn try_from(entry: ManifestEntry) -> Result<Self> {
        let mut file = entry.file;
        if let Some(fault) = fault(&file) {
            return Err(Error::manifest(format!("{} {fault}", file.path)));
        }
        let offsets = &mut file.split_offsets;
        if !offsets.is_sorted_by(|a, b| a < b) || offsets.iter().any(|offset| !(0..file.size).contains(offset)) {
            offsets.clear();
        }
        if file.content != FileContent::EqualityDeletes {
            file.equality_ids.clear();
        }
        file.equality_ids.sort_unstable();
        file.equality_ids.dedup();
        Ok(Self {
            path: file.path,
            content: file.content,
            format: file.format,
            size: file.size,
            record_count: file.record_count,
            snapshot_id: entry.snapshot_id,
            partition: file.partition,
            split_offsets: file.split_offsets,
            sequence_number: entry.sequence_number.unwrap_or(0),
            file_sequence_number: entry.file_sequence_number,
            first_row_id: file.first_row_id,
            sort_order_id: file.sort_order_id,
            equality_ids: file.equality_ids,
            referenced_data_file: file.referenced_data_file.filter(|path| !path.is_empty()),
            content_offset: file.content_offset.filter(|offset| *offset >= 0),
            content_size: file.content_size.filter(|size| *size >= 0),
        })
    }
}

/// Why the entry cannot be acted on. Passing over a delete file would bring its rows back.
fn fault(file: &DataFile) -> Option<&'static str> {
    match (file.content, file.format) {
        (FileContent::EqualityDeletes, FileFormat::Puffin) => {
            Some("is a Puffin file, which only a deletion vector can be")
        }
        (_, FileFormat::Puffin) if file.referenced_data_file.as_ref().is_none_or(String::is_empty) => {
            Some("is a deletion vector without a referenced_data_file")
        }
        (FileContent::EqualityDeletes, _) if file.equality_ids.is_empty() => {
            Some("is an equality delete file without equality_ids")
        }
        _ => None,
    }
}
