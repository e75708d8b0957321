//! What changed between two snapshots of a table, and whether that matters to a reader.

use std::collections::HashSet;
use std::sync::Arc;

use calve_iceberg::{
    DataFile, FileContent, FileDiff, FileKey, ManifestContent, ManifestFile, ManifestFilter, Predicate, ScanFile,
    match_deletes,
};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;

use super::{FEW_FILES, ScanCounts, ScanPlan, TableState, compute};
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

    /// The data files whose rows may differ between two states, as each state has them: those that only it has, and
    /// those of both whose deletes differ.
    pub async fn differing_files(&self, before: &TableState, after: &TableState) -> Result<[ScanPlan; 2]> {
        let FileDiff { added, removed } = self.diff(before, after).await?;
        let (mut new, new_deletes): (Vec<_>, Vec<_>) = added.into_iter().partition(is_data);
        let (mut old, old_deletes): (Vec<_>, Vec<_>) = removed.into_iter().partition(is_data);
        if !new_deletes.is_empty() || !old_deletes.is_empty() {
            let manifests = self.manifests(after).await?;
            let of_data = manifests.iter().filter(|it| it.content == ManifestContent::Data && it.may_have_live_files());
            let mut shared = self.live_files(after, of_data.collect(), &Predicate::True).await?;
            let own: HashSet<&str> = new.iter().map(|file| file.file().path.as_str()).collect();
            shared.retain(|file| !own.contains(file.file().path.as_str()));
            let (gained, lost) =
                (after.matched(shared.clone(), new_deletes), after.matched(shared.clone(), old_deletes));
            let (gained, lost) = futures::try_join!(gained, lost)?;
            let is_touched =
                gained.files.iter().zip(&lost.files).map(|(a, b)| !a.deletes.is_empty() || !b.deletes.is_empty());
            for (file, _) in shared.into_iter().zip(is_touched).filter(|(_, is_touched)| *is_touched) {
                old.push(file.clone());
                new.push(file);
            }
        }
        Ok(futures::try_join!(self.plan_files(before, old), self.plan_files(after, new))?.into())
    }

    /// The plan of a scan of some of a state's data files.
    async fn plan_files(&self, state: &TableState, files: Vec<ScanFile>) -> Result<ScanPlan> {
        let Some(oldest) = files.iter().map(|it| it.file().sequence_number).min() else {
            return Ok(ScanPlan::default());
        };
        let manifests = self.manifests(state).await?;
        let may_apply = |it: &&ManifestFile| {
            it.content == ManifestContent::Deletes && it.may_have_live_files() && it.sequence_number >= oldest
        };
        let deletes = self.live_files(state, manifests.iter().filter(may_apply).collect(), &Predicate::True).await?;
        state.fence.check(&state.name, files.iter().chain(&deletes).map(|it| &it.file().path))?;
        let counts = ScanCounts { files_kept: files.len(), ..ScanCounts::default() };
        Ok(ScanPlan { counts, ..state.matched(files, deletes).await? })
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
        let data = data.iter().filter(|file| is_data(file)).cloned().collect();
        Ok(!self.matched_by(data, deletes, predicate.clone()).await?.deletes.is_empty())
    }

    /// The data files in their order, each with those of the deletes that apply to it.
    async fn matched(&self, files: Vec<ScanFile>, deletes: Vec<ScanFile>) -> Result<ScanPlan> {
        self.matched_by(files, deletes, Predicate::True).await
    }

    async fn matched_by(&self, mut files: Vec<ScanFile>, deletes: Vec<ScanFile>, rows: Predicate) -> Result<ScanPlan> {
        let (metadata, schema, few) =
            (self.metadata.clone(), self.schema.clone(), files.len() + deletes.len() <= FEW_FILES);
        let matching =
            move || match_deletes(&mut files, deletes, &metadata, &schema, Some(&rows)).map(|sets| (files, sets));
        let (files, deletes) = compute(few, matching).await?.map_err(|source| Error::table(&self.name, source))?;
        Ok(ScanPlan { files, deletes, counts: ScanCounts::default() })
    }
}

fn is_data(file: &ScanFile) -> bool {
    file.file().content == FileContent::Data
}
