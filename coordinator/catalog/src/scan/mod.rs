//! Finds the data files of a table that may hold rows for a predicate, and the delete files that apply to them.

mod diff;
mod fence;
mod paths;
mod state;

use std::collections::HashMap;

pub use calve_iceberg::{DeleteSet, ScanFile};
use calve_iceberg::{LiveFiles, ManifestContent, ManifestFile, ManifestFilter, Predicate, match_deletes};
pub use fence::Fence;
use futures::{StreamExt, TryStreamExt, stream};
pub use paths::Paths;
pub use state::TableState;
use tokio::task::{spawn_blocking, yield_now};

use crate::files::CONCURRENT_MANIFESTS;
use crate::{Catalog, Error, Result};

/// Up to this many files, the last step of planning is quicker than handing it to another thread.
const FEW_FILES: usize = 1_000;

#[derive(Debug, Clone, Default)]
pub struct ScanPlan {
    /// The data files, in the order of the manifest list.
    pub files: Vec<ScanFile>,
    /// What [`ScanFile::deletes`] refers to.
    pub deletes: Vec<DeleteSet>,
    pub counts: ScanCounts,
}

impl ScanPlan {
    /// The plan for some of its files, with only their deletes.
    pub fn part(&self, mut files: Vec<ScanFile>) -> Self {
        let (mut numbers, mut deletes) = (HashMap::new(), Vec::new());
        for set in files.iter_mut().flat_map(|file| &mut file.deletes) {
            *set = *numbers.entry(*set).or_insert_with(|| {
                deletes.push(self.deletes[*set as usize].clone());
                deletes.len() as u32 - 1
            });
        }
        Self { files, deletes, counts: ScanCounts::default() }
    }
}

/// Skipped files include those of skipped manifests, where the manifest list counts them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ScanCounts {
    pub manifests_kept: usize,
    pub manifests_skipped: usize,
    pub files_kept: usize,
    pub files_skipped: usize,
    pub deletes_kept: usize,
    pub deletes_skipped: usize,
}

/// What a plan may leave out.
#[derive(Debug, Clone, Copy)]
pub enum ScanFilter<'a> {
    /// The rows that the plan gives still have to be filtered: one that fails the predicate may even be a deleted one.
    Matching(&'a Predicate),
    /// The plan gives no deleted row, for a filter that one could make fail. It keeps more equality deletes.
    Live(&'a Predicate),
    /// The plan relies on no statistics: every data file, and every delete file that has one in its scope.
    Unpruned,
}

impl<'a> From<&'a Predicate> for ScanFilter<'a> {
    fn from(predicate: &'a Predicate) -> Self {
        Self::Matching(predicate)
    }
}

impl Catalog {
    pub async fn plan_scan<'a>(&self, table: &TableState, filter: impl Into<ScanFilter<'a>>) -> Result<ScanPlan> {
        let (predicate, on_keys) = match filter.into() {
            ScanFilter::Matching(predicate) => (Some(predicate), predicate),
            ScanFilter::Live(predicate) => (Some(predicate), &Predicate::True),
            ScanFilter::Unpruned => (None, &Predicate::True),
        };
        self.plan(table, predicate, on_keys).await
    }

    async fn plan(&self, table: &TableState, predicate: Option<&Predicate>, on_keys: &Predicate) -> Result<ScanPlan> {
        let manifests = self.manifests(table).await?;
        let holding = |content| manifests.iter().filter(move |m| m.content == content && m.may_have_live_files());
        let mut reading = Reading { catalog: self, table, read: Vec::new(), live: LiveFiles::default() };
        let filter = predicate.unwrap_or(&Predicate::True);

        let (mut files, all_files) = reading.files(holding(ManifestContent::Data).collect(), filter).await?;
        let filter = if files.is_empty() { &Predicate::False } else { filter };
        let (deletes, all_deletes) = reading.files(holding(ManifestContent::Deletes).collect(), filter).await?;
        let Reading { read, live, .. } = reading;
        table.fence.check(&table.name, files.iter().chain(&deletes).map(|it| &it.file().path))?;

        let few = all_files.saturating_add(all_deletes) <= FEW_FILES;
        if let Some(mut suspects) = compute(few, move || live.suspects()).await? {
            for manifest in &read {
                let index = self.index(table, manifest).await?;
                suspects.check(&index).map_err(|source| Error::table(&table.name, source))?;
            }
        }
        let (metadata, schema) = (table.metadata.clone(), table.schema.clone());
        let predicate = predicate.map(|_| on_keys.clone());
        let matching = move || {
            match_deletes(&mut files, deletes, &metadata, &schema, predicate.as_ref()).map(|sets| (files, sets))
        };
        let matched = compute(few || all_deletes == 0, matching).await?;
        let (files, deletes) = matched.map_err(|source| Error::table(&table.name, source))?;

        let deletes_kept = deletes.iter().map(|set| set.files.len()).sum();
        let counts = ScanCounts {
            manifests_kept: read.len(),
            manifests_skipped: manifests.iter().filter(|manifest| manifest.may_have_live_files()).count() - read.len(),
            files_kept: files.len(),
            files_skipped: all_files - files.len(),
            deletes_kept,
            deletes_skipped: all_deletes - deletes_kept,
        };
        Ok(ScanPlan { files, deletes, counts })
    }
}

async fn compute<T: Send + 'static>(is_quick: bool, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    Ok(if is_quick { work() } else { spawn_blocking(work).await? })
}

/// The manifests that a plan has read so far.
struct Reading<'a> {
    catalog: &'a Catalog,
    table: &'a TableState,
    read: Vec<&'a ManifestFile>,
    live: LiveFiles,
}

impl<'a> Reading<'a> {
    /// The files of these manifests that may matter, and how many they have in all.
    async fn files(
        &mut self,
        manifests: Vec<&'a ManifestFile>,
        predicate: &Predicate,
    ) -> Result<(Vec<ScanFile>, usize)> {
        let (catalog, table) = (self.catalog, self.table);
        let (mut filters, mut wanted, mut total) = (HashMap::new(), Vec::new(), 0usize);
        for manifest in manifests {
            let spec = table.spec_of(manifest)?;
            // A spec without partition fields rules nothing out, so global equality deletes are always read.
            let new_filter = || ManifestFilter::new(predicate, &table.schema, spec);
            if filters.entry(spec.spec_id).or_insert_with(new_filter).may_match(manifest) {
                wanted.push(async move { catalog.index(table, manifest).await.map(|index| (manifest, spec, index)) });
            } else {
                total = total.saturating_add(manifest.live_files().and_then(|n| n.try_into().ok()).unwrap_or(0));
            }
        }
        let mut files = Vec::new();
        let mut indexes = stream::iter(wanted).buffered(CONCURRENT_MANIFESTS);
        while let Some((manifest, spec, index)) = indexes.try_next().await? {
            let positions = match manifest.content {
                ManifestContent::Data => index.select(predicate, &table.schema, spec),
                // These are judged against the data files that are left.
                ManifestContent::Deletes => (0..index.len()).collect(),
            };
            files.extend(positions.into_iter().map(|position| ScanFile::new(&index, position, spec)));
            total = total.saturating_add(index.len());
            self.live.add(&index);
            self.read.push(manifest);
            // With every index at hand, nothing else here would let other work run.
            if index.len() >= FEW_FILES {
                yield_now().await;
            }
        }
        Ok((files, total))
    }
}
