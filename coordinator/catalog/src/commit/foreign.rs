//! Vets a change that another engine has prepared: whether the table could be read afterwards, and whether its
//! snapshots name only the table's own files. A path elsewhere would let a writer read what he has no grant for.

use std::collections::HashSet;
use std::sync::Arc;

use calve_iceberg::{
    FileContent, FormatVersion, IndexedFile, ManifestFile, Snapshot, TableChange as Updates, TableMetadata,
    TableRequirement, TableUpdate,
};
use calve_storage::{is_within, redact};
use futures::{StreamExt, TryStreamExt, stream};

use super::TableChange;
use super::swap::Base;
use crate::files::CONCURRENT_MANIFESTS;
use crate::{Catalog, Error, Paths, Result, TableState, parameters};

pub(super) async fn vet(
    catalog: &Catalog,
    change: &TableChange,
    requirements: &[TableRequirement],
    base: &Base,
) -> Result<()> {
    let (name, now_ms) = (change.target.path().to_string(), catalog.now_ms());
    let fault = |error| Error::table(&name, error);
    let requirements = requirements.iter().filter(|it| base.location.is_some() || **it != TableRequirement::Create);
    let updates = Updates { requirements: requirements.cloned().collect(), updates: change.updates.clone() };
    let before = base.metadata.clone();
    let apply = move || {
        let next = before.apply(&updates, None, now_ms)?;
        next.check_foreign(&before, &updates.updates, now_ms).map(|()| Arc::new(next))
    };
    let next = tokio::task::spawn_blocking(apply).await?.map_err(fault)?;
    if next.properties() != base.metadata.properties() {
        parameters::check_table(next.properties())?;
    }
    let roots = base.roots.iter().map(String::as_str).chain([next.location()]).collect();
    let vetting = Vetting { catalog, name: &name, table: &next, roots };
    // Two new snapshots must not vouch for each other's files.
    let is_unchanged =
        |it: &&Arc<Snapshot>| next.snapshot(it.snapshot_id).is_some_and(|now| now.manifest_list == it.manifest_list);
    let mut vetted: HashSet<i64> =
        base.metadata.snapshots().iter().filter(is_unchanged).map(|it| it.snapshot_id).collect();
    for update in &change.updates {
        match update {
            TableUpdate::AddSnapshot { snapshot } => {
                let parent = snapshot.parent_snapshot_id.filter(|id| vetted.contains(id));
                vetting.snapshot(snapshot, parent).await.map_err(Error::unreadable)?;
                let is_kept =
                    next.snapshot(snapshot.snapshot_id).is_some_and(|it| it.manifest_list == snapshot.manifest_list);
                vetted.extend(is_kept.then_some(snapshot.snapshot_id));
            }
            TableUpdate::RemovePartitionSpecs { .. } => vetting.specs_in_use().await?,
            TableUpdate::SetStatistics { statistics: file }
            | TableUpdate::SetPartitionStatistics { partition_statistics: file } => {
                vetting.own(&file.statistics_path)?;
            }
            _ => {}
        }
    }
    Ok(())
}

struct Vetting<'a> {
    catalog: &'a Catalog,
    name: &'a str,
    table: &'a Arc<TableMetadata>,
    roots: Vec<&'a str>,
}

impl Vetting<'_> {
    fn state(&self, snapshot: Option<&Snapshot>) -> TableState {
        TableState {
            name: self.name.to_owned(),
            metadata: self.table.clone(),
            metadata_location: self.table.metadata_file_location(""),
            snapshot: snapshot.cloned().map(Arc::new),
            schema: self.table.current_schema().clone(),
            paths: Paths::default(),
            fence: Default::default(),
        }
    }

    fn refuse<T>(&self, path: &str, reason: &'static str) -> Result<T> {
        Err(Error::InvalidFile { table: self.name.to_owned(), path: redact(path), reason })
    }

    fn is_own(&self, path: &str) -> bool {
        self.roots.iter().any(|root| is_within(path, root))
    }

    fn own(&self, path: &str) -> Result<()> {
        if self.is_own(path) { Ok(()) } else { self.refuse(path, "it lies outside the table's location") }
    }

    async fn snapshot(&self, snapshot: &Snapshot, parent: Option<i64>) -> Result<()> {
        self.own(snapshot.manifest_list.as_deref().unwrap_or_default())?;
        let parent = parent.and_then(|id| self.table.snapshot(id));
        let (state, parent) = (&self.state(Some(snapshot)), self.state(parent.map(|parent| &**parent)));
        let (manifests, inherited) = (self.catalog.manifests(state).await?, self.catalog.manifests(&parent).await?);
        let known: HashSet<&str> = inherited.iter().map(|manifest| manifest.path.as_str()).collect();
        let (mut listed, mut reads) = (HashSet::new(), Vec::new());
        for manifest in manifests.iter() {
            state.spec_of(manifest)?;
            if !listed.insert(manifest.path.as_str()) {
                return self.refuse(&manifest.path, "the snapshot lists it twice");
            } else if manifest.sequence_number > snapshot.sequence_number {
                return self.refuse(&manifest.path, "its sequence number is higher than its snapshot's");
            } else if !known.contains(manifest.path.as_str()) {
                self.own(&manifest.path)?;
                reads.push(self.catalog.index(state, manifest));
            }
        }
        // A clone, or a registered table, may keep the files elsewhere that it has already.
        let mut borrowed = HashSet::new();
        let mut indexes = stream::iter(reads).buffered(CONCURRENT_MANIFESTS);
        while let Some(index) = indexes.try_next().await? {
            for file in index.files() {
                self.fits_version(file, snapshot)?;
                borrowed.extend((!self.is_own(&file.path)).then(|| file.path.clone()));
            }
        }
        let is_rewritten = |manifest: &&ManifestFile| !listed.contains(manifest.path.as_str());
        for manifest in inherited.iter().filter(is_rewritten) {
            if !borrowed.is_empty() {
                self.catalog
                    .index(&parent, manifest)
                    .await?
                    .files()
                    .iter()
                    .for_each(|it| _ = borrowed.remove(&it.path));
            }
        }
        borrowed.iter().try_for_each(|path| self.own(path))
    }

    fn fits_version(&self, file: &IndexedFile, snapshot: &Snapshot) -> Result<()> {
        match self.table.format_version() {
            FormatVersion::V1 if file.content != FileContent::Data => {
                self.refuse(&file.path, "format version 1 has no delete files")
            }
            FormatVersion::V2 if file.is_vector() => {
                self.refuse(&file.path, "format version 2 has no deletion vectors")
            }
            _ if file.sequence_number > snapshot.sequence_number => {
                self.refuse(&file.path, "its sequence number is higher than its snapshot's")
            }
            _ => Ok(()),
        }
    }

    async fn specs_in_use(&self) -> Result<()> {
        for snapshot in self.table.snapshots() {
            let manifests = self.catalog.manifests(&self.state(Some(snapshot))).await?;
            if manifests.iter().any(|manifest| self.table.spec(manifest.spec_id).is_none()) {
                return Err(Error::InvalidCommit("it removes a partition spec that a snapshot uses"));
            }
        }
        Ok(())
    }
}
