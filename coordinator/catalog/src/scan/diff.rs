//! What changed between two snapshots of a table, and whether that matters to a reader.

use std::collections::HashSet;
use std::sync::Arc;

use calve_iceberg::{
    DataFile, FileContent, FileDiff, FileKey, ManifestContent, ManifestFile, ManifestFilter, Predicate, ScanFile,
    match_deletes,
};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;

use super::{FEW_FILES, ScanPlan, TableState, compute};
use crate::files::CONCURRENT_MANIFESTS;
use crate::{Catalog, Error, Result};

impl Catalog {
    /// The files that came and went. Only manifests that the two do not share are read. `after` may be any snapshot:
    /// it need not descend from `before`.
    pub async fn diff(&self, before: &TableState, after: &TableState) -> Result<FileDiff> {
        let (old_list, new_list) = futures::try_join!(self.manifests(before), self.manifests(after))?;
        let old = self.live_files(before, FileDiff::unshared(&old_list, &new_list), &Predicate::True).await?;
        let new = self.live_files(after, FileDiff::unshared(&new_list, &old_list), &Predicate::True).await?;
        compute(old.len() + new.len() <= FEW_FILES, move || FileDiff::between(&old, &new)).await
    }

    /// The files that a snapshot has added, which needs no other snapshot.
    pub async fn added_by(&self, state: &TableState) -> Result<Vec<ScanFile>> {
        let (id, manifests) = (state.snapshot.as_ref().map(|it| it.snapshot_id), self.manifests(state).await?);
        let own = manifests.iter().filter(|manifest| Some(manifest.added_snapshot_id) == id).collect();
        let mut files = self.live_files(state, own, &Predicate::True).await?;
        files.retain(|file| file.file().snapshot_id == id);
        Ok(files)
    }

    /// The delete files that apply to no data file, given the plan of a scan of all.
    pub async fn dangling_deletes(&self, state: &TableState, whole: &ScanPlan) -> Result<Vec<ScanFile>> {
        let manifests = self.manifests(state).await?;
        let of_deletes =
            manifests.iter().filter(|it| it.content == ManifestContent::Deletes && it.may_have_live_files());
        let mut files = Vec::new();
        for manifest in of_deletes.filter(|_| whole.counts.deletes_skipped > 0) {
            let (spec, index) = (state.spec_of(manifest)?, self.index(state, manifest).await?);
            files.extend((0..index.len()).map(|position| ScanFile::new(&index, position, spec)));
        }
        let in_use: HashSet<FileKey> =
            whole.deletes.iter().flat_map(|set| &set.files).map(|it| it.file().into()).collect();
        files.retain(|file| !in_use.contains(&file.file().into()));
        Ok(files)
    }

    /// The files that one change must add, and those that it must remove, to lead from `before` to `after`.
    pub async fn squash(&self, before: &TableState, after: &TableState) -> Result<(Vec<DataFile>, Vec<ScanFile>)> {
        let FileDiff { added, removed } = self.diff(before, after).await?;
        let wanted: HashSet<FileKey> = added.iter().map(|file| file.file().into()).collect();
        let (old_list, new_list) = futures::try_join!(self.manifests(before), self.manifests(after))?;
        let mut files = Vec::new();
        // Oldest first, which is the order in which they were written.
        for manifest in FileDiff::unshared(&new_list, &old_list).into_iter().rev() {
            if self.index(after, manifest).await?.files().iter().any(|file| wanted.contains(&file.into())) {
                let live = self.manifest_entries(after, manifest).await?.into_iter().filter(|entry| entry.is_live());
                let new = live.map(|entry| entry.file).filter(|file| wanted.contains(&file.into()));
                files.extend(new.map(|file| DataFile { first_row_id: None, ..file }));
            }
        }
        Ok((files, removed))
    }

    /// Whether the rows that match `predicate` may differ, given the `diff` that leads to `after`.
    pub(crate) async fn may_affect(&self, diff: &FileDiff, after: &TableState, predicate: &Predicate) -> Result<bool> {
        let files = diff.added.iter().chain(&diff.removed).filter(|file| is_data(file));
        let (files, schema, wanted) = (files.cloned().collect::<Vec<_>>(), after.schema.clone(), predicate.clone());
        let any_matches = move || {
            files.chunk_by(|a, b| Arc::ptr_eq(&a.index, &b.index)).any(|neighbours| {
                let Some(first) = neighbours.first() else { return false };
                let selected = first.index.select(&wanted, &schema, &first.spec);
                neighbours.iter().any(|file| selected.binary_search(&file.position).is_ok())
            })
        };
        if spawn_blocking(any_matches).await? {
            return Ok(true);
        }
        if diff.added.iter().chain(&diff.removed).all(is_data) {
            return Ok(false);
        }
        // A delete file's own statistics say little, so it is judged by the data files that it applies to.
        let manifests = self.manifests(after).await?;
        let mut near = Vec::new();
        for manifest in manifests.iter().filter(|manifest| manifest.content == ManifestContent::Data) {
            let filter = ManifestFilter::new(predicate, &after.schema, after.spec_of(manifest)?);
            near.extend(filter.may_match(manifest).then_some(manifest));
        }
        let data = self.live_files(after, near, predicate).await?;
        Ok(after.deletes_reach(&diff.added, &data, predicate).await?
            || after.deletes_reach(&diff.removed, &data, predicate).await?)
    }

    async fn live_files(
        &self,
        table: &TableState,
        manifests: Vec<&ManifestFile>,
        predicate: &Predicate,
    ) -> Result<Vec<ScanFile>> {
        let read = async |manifest| -> Result<Vec<ScanFile>> {
            let (spec, index) = (table.spec_of(manifest)?, self.index(table, manifest).await?);
            let selected = index.select(predicate, &table.schema, spec);
            Ok(selected.into_iter().map(|position| ScanFile::new(&index, position, spec)).collect())
        };
        let reads: Vec<_> = manifests.into_iter().map(read).collect();
        stream::iter(reads).buffered(CONCURRENT_MANIFESTS).try_concat().await
    }
}

impl TableState {
    /// Whether a delete file among `deletes` may remove a row that matches from a data file among `data`.
    pub(crate) async fn deletes_reach(
        &self,
        deletes: &[ScanFile],
        data: &[ScanFile],
        predicate: &Predicate,
    ) -> Result<bool> {
        let deletes: Vec<_> = deletes.iter().filter(|file| !is_data(file)).cloned().collect();
        if deletes.is_empty() {
            return Ok(false);
        }
        let mut data: Vec<_> = data.iter().filter(|file| is_data(file)).cloned().collect();
        let (metadata, schema, predicate) = (self.metadata.clone(), self.schema.clone(), predicate.clone());
        let few = data.len() + deletes.len() <= FEW_FILES;
        let sets =
            compute(few, move || match_deletes(&mut data, deletes, &metadata, &schema, Some(&predicate))).await?;
        Ok(!sets.map_err(|source| Error::table(&self.name, source))?.is_empty())
    }
}

fn is_data(file: &ScanFile) -> bool {
    file.file().content == FileContent::Data
}
