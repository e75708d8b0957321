//! One attempt at a new snapshot, on one state of the table.

use std::collections::{BTreeMap, HashSet};

use super::summary::{self, Counts};
use super::{AddedFiles, FileKey, merge, regroup};
use crate::metadata::{BRANCHED_FROM, ROWS_OF};
use crate::{
    EntryStatus, Error, FormatVersion, ManifestContent, ManifestEntry, ManifestFile, NewManifest, RefKind, Result,
    ScanFile, Snapshot, SnapshotRef, TableChange, TableMetadata, TableUpdate, write_manifest_list,
};

#[derive(Debug)]
pub struct SnapshotDraft<'a> {
    metadata: &'a TableMetadata,
    branch: &'a str,
    snapshot_id: i64,
    sequence_number: i64,
    added: Vec<&'a AddedFiles>,
    /// The manifests of the files that the branch already has, newest first.
    kept: Vec<ManifestFile>,
    removed: Counts,
    keeps_rows: bool,
}

/// Once `manifest_list` is stored, applying `change` makes the snapshot the head of its branch.
#[derive(Clone, Debug)]
pub struct NewSnapshot {
    pub snapshot: Snapshot,
    pub manifest_list: Vec<u8>,
    /// What `manifest_list` holds.
    pub manifests: Vec<ManifestFile>,
    pub change: TableChange,
}

impl<'a> SnapshotDraft<'a> {
    /// Starts a snapshot on `branch`, which is created if need be. `parent_manifests` is the list of the branch's head.
    pub fn new(
        metadata: &'a TableMetadata,
        branch: &'a str,
        snapshot_id: i64,
        mut parent_manifests: Vec<ManifestFile>,
    ) -> Result<Self> {
        if metadata.refs().get(branch).is_some_and(|head| head.kind == RefKind::Tag) {
            return Err(Error::Update(format!("'{branch}' is a tag, and only a branch can be written to")));
        }
        let sequence_number = match metadata.format_version() {
            FormatVersion::V1 => Some(0),
            _ => metadata.last_sequence_number().checked_add(1),
        };
        let sequence_number = sequence_number.ok_or_else(|| Error::metadata("`last-sequence-number` overflows"))?;
        parent_manifests.retain(ManifestFile::may_have_live_files);
        let (added, removed) = (Vec::new(), Counts::default());
        Ok(Self {
            metadata,
            branch,
            snapshot_id,
            sequence_number,
            added,
            kept: parent_manifests,
            removed,
            keeps_rows: false,
        })
    }

    /// Promises that the files which are added hold exactly the live rows of those that are removed.
    pub fn keep_rows(&mut self) {
        self.keeps_rows = true;
    }

    /// Adds the files of one write. Several writes can share a snapshot.
    pub fn add(&mut self, files: &'a AddedFiles) -> Result<()> {
        if files.table_uuid != self.metadata.uuid() {
            return Err(Error::Conflict("it was dropped and created again".into()));
        }
        if !files.fits(self.metadata) {
            return Err(Error::Conflict("it has another format version".into()));
        }
        if files.v1_snapshot_id.is_some_and(|id| id != self.snapshot_id) {
            return Err(Error::Update("in format version 1, a manifest is written for one snapshot id".into()));
        }
        // Adding a write again, after an attempt that did land, would double its rows.
        let listed: HashSet<&String> = self.kept.iter().chain(self.new_manifests()).map(|file| &file.path).collect();
        if let Some(twice) = files.manifests.iter().find(|manifest| listed.contains(&manifest.file.path)) {
            return Err(Error::Update(format!("{} is already part of the table", twice.file.path)));
        }
        self.added.push(files);
        Ok(())
    }

    /// Takes `files` out of one of the parent's manifests, given its bytes. A DELETED entry in another manifest would
    /// cancel nothing, so this one is replaced, by a new manifest to store at `path`.
    pub fn remove(
        &mut self,
        manifest: &ManifestFile,
        bytes: &[u8],
        files: &[ScanFile],
        path: String,
    ) -> Result<NewManifest> {
        let keys: HashSet<FileKey> = files.iter().map(|file| file.file().into()).collect();
        let restate = |entry: ManifestEntry| {
            if !keys.contains(&(&entry.file).into()) {
                return entry;
            }
            self.removed.add(&entry.file);
            ManifestEntry { status: EntryStatus::Deleted, snapshot_id: Some(self.snapshot_id), ..entry }
        };
        let rewritten = merge::rewrite(self.metadata, manifest, [(manifest, bytes)], path, restate)?;
        let position = self.kept.iter().position(|kept| kept.path == manifest.path);
        let position = position.filter(|_| rewritten.file.deleted_files_count >= Some(keys.len() as i64));
        let position = position.ok_or_else(|| Error::Update("the files to remove are not the parent's".into()))?;
        self.kept[position] = self.adopt(&rewritten.file);
        Ok(rewritten)
    }

    fn new_manifests(&self) -> impl Iterator<Item = &ManifestFile> {
        self.added.iter().flat_map(|files| &files.manifests).map(|manifest| &manifest.file)
    }

    /// The groups of the parent's manifests that should each become one. Merging them is optional.
    pub fn plan_merges(&self) -> Result<Vec<Vec<ManifestFile>>> {
        // Those that this snapshot rewrote must keep their DELETED entries.
        let older: Vec<_> = self.kept.iter().filter(|kept| kept.added_snapshot_id != self.snapshot_id).collect();
        merge::plan(self.metadata, &older, &self.new_manifests().collect::<Vec<_>>())
    }

    /// Replaces a planned group, given the bytes of each of its manifests, with a new manifest to store at `path`.
    pub fn merge(
        &mut self,
        group: &[ManifestFile],
        contents: &[impl AsRef<[u8]>],
        path: String,
    ) -> Result<NewManifest> {
        let first = group.first().ok_or_else(not_the_parents)?;
        let sources = group.iter().zip(contents.iter().map(AsRef::as_ref));
        let merged = merge::rewrite(self.metadata, first, sources, path, |entry| entry)?;
        self.replace(group, contents.len(), std::slice::from_ref(&merged)).map(|()| merged)
    }

    /// Replaces manifests of one spec and content with new ones, each of which has a range of partitions.
    pub fn regroup(
        &mut self,
        group: &[ManifestFile],
        contents: &[impl AsRef<[u8]>],
        new_path: impl FnMut() -> String,
    ) -> Result<Vec<NewManifest>> {
        let sources: Vec<_> = group.iter().zip(contents.iter().map(AsRef::as_ref)).collect();
        let sorted = regroup::by_partition(self.metadata, &sources, new_path)?;
        self.replace(group, contents.len(), &sorted).map(|()| sorted)
    }

    fn replace(&mut self, group: &[ManifestFile], read: usize, with: &[NewManifest]) -> Result<()> {
        let paths: HashSet<&String> = group.iter().map(|manifest| &manifest.path).collect();
        let in_group = |manifest: &ManifestFile| paths.contains(&manifest.path);
        let is_whole = read == group.len() && self.kept.iter().filter(|it| in_group(it)).count() == group.len();
        let position = self.kept.iter().position(in_group).filter(|_| is_whole).ok_or_else(not_the_parents)?;
        let adopted: Vec<_> = with.iter().map(|manifest| self.adopt(&manifest.file)).collect();
        self.kept.retain(|manifest| !in_group(manifest));
        self.kept.splice(position..position, adopted);
        Ok(())
    }

    fn adopt(&self, manifest: &ManifestFile) -> ManifestFile {
        ManifestFile {
            added_snapshot_id: self.snapshot_id,
            sequence_number: self.sequence_number,
            min_sequence_number: manifest.min_sequence_number.min(self.sequence_number),
            ..manifest.clone()
        }
    }

    /// `notes` go into the summary, beside the counts, which they cannot replace.
    pub fn finish(self, list_path: String, mut notes: BTreeMap<String, String>, now_ms: i64) -> Result<NewSnapshot> {
        let Self { metadata, branch, snapshot_id, sequence_number, .. } = self;
        let mut manifests: Vec<_> = self.new_manifests().map(|manifest| self.adopt(manifest)).collect();
        manifests.extend(self.kept);
        let first_row_id = (metadata.format_version() >= FormatVersion::V3).then_some(metadata.next_row_id());
        let added_rows = first_row_id.map(|first| assign_row_ids(&mut manifests, first)).transpose()?;
        let parent = metadata.snapshot_of_ref(branch).map(AsRef::as_ref);
        let mut added = Counts::default();
        self.added.iter().for_each(|files| added.extend(&files.counts));
        notes.extend(summary::of(parent, &added, &self.removed, &manifests));
        if let Some(parent) = parent.filter(|_| self.keeps_rows) {
            notes.extend([("operation".into(), "replace".into()), (ROWS_OF.into(), parent.rows_id().to_string())]);
        }
        if let Some(main) = metadata.current_snapshot().filter(|_| branch != crate::MAIN_BRANCH)
            && parent.is_some_and(|parent| metadata.line_of(parent.snapshot_id).any(|it| it.follows(main)))
        {
            notes.insert(BRANCHED_FROM.into(), main.rows_id().to_string());
        }
        let snapshot = Snapshot {
            snapshot_id,
            parent_snapshot_id: parent.map(|parent| parent.snapshot_id),
            sequence_number,
            // Later than its parent even by a slow clock, so that time travel can tell them apart.
            timestamp_ms: now_ms.max(metadata.latest_time().saturating_add(1)),
            manifest_list: Some(list_path),
            summary: notes,
            schema_id: Some(metadata.current_schema().id()),
            first_row_id,
            added_rows,
            ..Snapshot::default()
        };
        let head = match metadata.refs().get(branch) {
            Some(head) => SnapshotRef { snapshot_id, ..head.clone() },
            None => SnapshotRef::new(RefKind::Branch, snapshot_id),
        };
        let add = TableUpdate::AddSnapshot { snapshot: snapshot.clone() };
        Ok(NewSnapshot {
            manifest_list: write_manifest_list(metadata.format_version(), &snapshot, &manifests)?,
            change: TableChange::new(metadata).update(add).set_ref(metadata, branch, Some(head)),
            snapshot,
            manifests,
        })
    }
}

fn not_the_parents() -> Error {
    Error::Update("the manifests to merge are not those of the parent snapshot".into())
}

/// Gives a range of row ids to each data manifest that has none, and returns how many that took. Existing rows count
/// too, since those from before an upgrade to v3 have no ids yet.
fn assign_row_ids(manifests: &mut [ManifestFile], first: i64) -> Result<i64> {
    let mut next = first;
    for manifest in manifests.iter_mut().filter(|m| m.content == ManifestContent::Data && m.first_row_id.is_none()) {
        manifest.first_row_id = Some(next);
        next = (manifest.live_rows().and_then(|rows| next.checked_add(rows)))
            .ok_or_else(|| Error::manifest(format!("{} has no usable row count", manifest.path)))?;
    }
    next.checked_sub(first).ok_or_else(|| Error::metadata("`next-row-id` overflows"))
}
