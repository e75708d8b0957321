//! Finds, in a snapshot's manifests, the files that a change removes or deletes rows from, and the delete files that it
//! leaves with nothing to do.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::FileKey;
use crate::reserved::DELETE_FILE_PATH;
use crate::value::widest;
use crate::{
    DataFile, Datum, Error, FileContent, FileFormat, ManifestContent, ManifestFile, ManifestFilter, ManifestIndex,
    PartitionSpec, Result, ScanFile, TableMetadata,
};

/// Show it every data manifest and then every delete manifest: [`Self::skips`] first, and else [`Self::visit`].
#[derive(Debug)]
pub struct Footprint<'a> {
    /// The files to remove, and whether each has been found.
    removed: HashMap<FileKey<'a>, Cell<bool>>,
    /// The new position deletes, by their data file, while that has not been found.
    unplaced: HashMap<&'a str, Vec<&'a DataFile>>,
    /// The data files that are removed or get a new vector, and so have no use for the position deletes that they had.
    superseded: HashSet<&'a str>,
    /// By spec id, for the partitions of all these files.
    filters: HashMap<i32, ManifestFilter>,
    /// If data files are removed: no data file that stays has a lower sequence number, and so no such delete applies.
    oldest_data: Option<i64>,
    touched: Vec<ScanFile>,
}

impl<'a> Footprint<'a> {
    pub fn new(metadata: &TableMetadata, added: &'a [DataFile], removed: &'a [ScanFile]) -> Result<Self> {
        let mut partitions = HashMap::<i32, HashSet<&[Option<Datum>]>>::new();
        for file in removed {
            partitions.entry(file.spec.spec_id).or_default().insert(&file.file().partition);
        }
        let removed_data = removed.iter().map(ScanFile::file).filter(|file| file.content == FileContent::Data);
        let removed_data: HashSet<&str> = removed_data.map(|file| file.path.as_str()).collect();
        let new_data = added.iter().filter(|file| file.content == FileContent::Data);
        let new_data: HashMap<&str, &DataFile> = new_data.map(|file| (file.path.as_str(), file)).collect();
        let (mut unplaced, mut superseded) = (HashMap::<_, Vec<_>>::new(), removed_data.clone());
        for delete in added.iter().filter(|file| file.content == FileContent::PositionDeletes) {
            let refuse = |reason| Error::Update(format!("{} cannot be added: {reason}", delete.path));
            let target = delete.referenced_data_file.as_deref().ok_or_else(|| refuse("it names no data file"))?;
            if removed_data.contains(target) {
                return Err(refuse("the same change removes its data file"));
            }
            if let Some(data) = new_data.get(target) {
                check_partition(delete, data.spec_id, &data.partition)?;
                continue;
            }
            partitions.entry(delete.spec_id).or_default().insert(&delete.partition);
            unplaced.entry(target).or_default().push(delete);
            superseded.extend((delete.format == FileFormat::Puffin).then_some(target));
        }
        let mut filters = HashMap::new();
        for (spec_id, partitions) in partitions {
            let (schema, spec) = (metadata.current_schema(), metadata.required_spec(spec_id)?);
            filters.insert(spec_id, ManifestFilter::of_partitions(&Vec::from_iter(partitions), schema, spec));
        }
        Ok(Self {
            removed: removed.iter().map(|file| (file.file().into(), Cell::new(false))).collect(),
            unplaced,
            superseded,
            filters,
            oldest_data: (!removed_data.is_empty()).then_some(i64::MAX),
            touched: Vec::new(),
        })
    }

    /// Whether the manifest list says all that is needed of this manifest.
    pub fn skips(&mut self, manifest: &ManifestFile) -> bool {
        if !manifest.may_have_live_files() {
            return true;
        }
        let is_near = self.filters.get(&manifest.spec_id).is_some_and(|filter| filter.may_match(manifest));
        match manifest.content {
            ManifestContent::Data if !is_near => self.keep_data(manifest.min_sequence_number),
            ManifestContent::Deletes if !is_near && !self.predates_data(manifest.min_sequence_number) => {}
            _ => return false,
        }
        true
    }

    /// The files that this manifest loses.
    pub fn visit(&mut self, index: &Arc<ManifestIndex>, spec: &Arc<PartitionSpec>) -> Result<Vec<ScanFile>> {
        let mut lost = Vec::new();
        for (position, file) in index.files().iter().enumerate() {
            let found = || ScanFile::new(index, position, spec);
            let is_removed = self.removed.get(&file.into()).inspect(|found| found.set(true)).is_some();
            if file.content != FileContent::Data {
                let is_superseded = sole_target(index, position).is_some_and(|path| self.superseded.contains(path));
                lost.extend((is_removed || is_superseded || self.predates_data(file.sequence_number)).then(found));
            } else if is_removed {
                lost.push(found());
                self.touched.push(found());
            } else {
                self.keep_data(file.sequence_number);
                if let Some(deletes) = self.unplaced.remove(file.path.as_str()) {
                    deletes.iter().try_for_each(|delete| check_partition(delete, spec.spec_id, &file.partition))?;
                    self.touched.push(found());
                }
            }
        }
        Ok(lost)
    }

    /// The data files that are removed or get position deletes. It is a conflict if a file was not found live.
    pub fn finish(self) -> Result<Vec<ScanFile>> {
        let unfound = self.removed.iter().filter(|(_, found)| !found.get()).map(|(key, _)| key.0);
        match unfound.chain(self.unplaced.into_keys()).next() {
            Some(path) => Err(Error::Conflict(format!("{path} is no longer part of it"))),
            None => Ok(self.touched),
        }
    }

    /// Notes that a data file with this sequence number stays, or is added.
    pub fn keep_data(&mut self, sequence_number: i64) {
        self.oldest_data = self.oldest_data.map(|oldest| oldest.min(sequence_number));
    }

    fn predates_data(&self, sequence_number: i64) -> bool {
        self.oldest_data.is_some_and(|oldest| sequence_number < oldest)
    }
}

/// The one data file that a position delete is about, if its manifest entry tells.
fn sole_target(index: &ManifestIndex, position: usize) -> Option<&str> {
    let file = Some(index.file(position)).filter(|file| file.content == FileContent::PositionDeletes)?;
    file.referenced_data_file.as_deref().or_else(|| {
        let (lower, upper) = index.recorded_bounds(DELETE_FILE_PATH, position);
        str::from_utf8(lower.filter(|_| lower == upper)?).ok()
    })
}

/// Readers match deletes by partition, so one in another partition would delete nothing.
fn check_partition(delete: &DataFile, spec_id: i32, partition: &[Option<Datum>]) -> Result<()> {
    if delete.spec_id == spec_id && widest(&delete.partition) == widest(partition) {
        return Ok(());
    }
    let path = &delete.path;
    Err(Error::Update(format!("{path} cannot be added: a delete must have the spec and partition of its data file")))
}
