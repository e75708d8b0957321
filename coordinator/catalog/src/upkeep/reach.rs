//! The files that some snapshots lead to. All of each manifest is read: what a snapshot says it deleted proves nothing
//! after a rollback or a cherry-pick.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use calve_iceberg::file_name::last_part;
use calve_iceberg::{Snapshot, TableMetadata, Version};
use calve_storage::normalize;
use futures::future::join_all;
use futures::{StreamExt, stream};

use crate::{Catalog, Error, ErrorKind, Paths, Result, TableState};

const CONCURRENT_READS: usize = 4;

/// In the order in which they may be deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Layer {
    Rows,
    Manifest,
    /// A manifest list, statistics or table metadata.
    Top,
}

/// A file that nothing before it in the walk has led to.
pub(super) struct Found<'a> {
    pub(super) path: &'a str,
    /// 0 where the metadata does not record it.
    pub(super) size: u64,
    pub(super) layer: Layer,
    /// Whether an earlier one has the same last part, and so may be this file under another spelling.
    pub(super) has_namesake: bool,
}

pub(super) type Visit<'a> = &'a mut (dyn FnMut(Found<'_>) + Send);

/// What a walk does about a manifest or a list that it cannot read.
#[derive(Clone, Copy)]
pub(super) enum Gaps {
    Fail,
    /// For a state that is no longer the table's, some of whose files may have been deleted.
    PassMissing,
    /// For what is to be deleted: whatever is not found stays.
    PassDamaged,
}

impl Gaps {
    pub(super) fn allow<T>(self, read: Result<T>) -> Result<Option<T>> {
        match (read, self) {
            (Err(Error::MissingFile { .. }), Self::PassMissing) => Ok(None),
            (Err(error), Self::PassDamaged) if error.kind() == ErrorKind::Corrupt => Ok(None),
            (read, _) => read.map(Some),
        }
    }
}

/// It holds digests, some 60 bytes for a file.
pub(super) struct Reach<'a> {
    catalog: &'a Catalog,
    table: String,
    paths: HashSet<[u8; 16]>,
    /// With how many of the paths end in each, and have not been seen in storage.
    names: HashMap<[u8; 16], u32>,
}

fn digest(text: &str) -> [u8; 16] {
    std::array::from_fn({
        let hash = blake3::hash(text.as_bytes());
        move |at| hash.as_bytes()[at]
    })
}

impl<'a> Reach<'a> {
    pub(super) fn new(catalog: &'a Catalog, table: &str) -> Self {
        Self { catalog, table: table.to_owned(), paths: HashSet::new(), names: HashMap::new() }
    }

    /// In any spelling of its scheme.
    pub(super) fn has(&self, path: &str) -> bool {
        self.paths.contains(&digest(&normalize(path)))
    }

    pub(super) fn has_name(&self, name: &str) -> bool {
        self.names.contains_key(&digest(name))
    }

    /// Notes that a listing has a file under just the path by which it is reached.
    pub(super) fn see(&mut self, path: &str) {
        self.names.entry(digest(last_part(path))).and_modify(|unseen| *unseen = unseen.saturating_sub(1));
    }

    /// Whether a file of this name is reached that was not seen, and so may be this one under another spelling.
    pub(super) fn lacks_namesake(&self, path: &str) -> bool {
        self.names.get(&digest(last_part(path))).is_some_and(|unseen| *unseen > 0)
    }

    fn add(&mut self, path: &str, size: i64, layer: Layer, visit: Visit<'_>) -> bool {
        let is_new = self.paths.insert(digest(&normalize(path)));
        if is_new {
            let has_namesake =
                *self.names.entry(digest(last_part(path))).and_modify(|count| *count += 1).or_insert(1) > 1;
            visit(Found { path, size: size.try_into().unwrap_or(0), layer, has_namesake });
        }
        is_new
    }

    /// Adds all that a state of the table names: its snapshots, its statistics, its own file and those in its log.
    pub(super) async fn add_table(
        &mut self,
        metadata: &Arc<TableMetadata>,
        location: &str,
        gaps: Gaps,
        visit: Visit<'_>,
    ) -> Result<()> {
        self.add_snapshots(metadata, |_| true, gaps, visit).await?;
        self.add_log(metadata, location, visit);
        Ok(())
    }

    pub(super) fn add_log(&mut self, metadata: &TableMetadata, location: &str, visit: Visit<'_>) {
        for path in metadata.metadata_log().iter().map(|entry| entry.metadata_file.as_str()).chain([location]) {
            self.add(path, 0, Layer::Top, visit);
        }
    }

    /// Adds the snapshots with these ids, and their statistics.
    pub(super) async fn add_snapshots(
        &mut self,
        metadata: &Arc<TableMetadata>,
        is_wanted: impl Fn(i64) -> bool + Send + Sync,
        gaps: Gaps,
        visit: Visit<'_>,
    ) -> Result<()> {
        let head =
            TableState::new(self.table.clone(), metadata.clone(), String::new(), Paths::default(), &Version::Current)?;
        for snapshot in metadata.snapshots() {
            if is_wanted(snapshot.snapshot_id) {
                self.add_snapshot(&head, snapshot, gaps, visit).await?;
            }
        }
        for file in metadata.statistics_files().filter(|file| is_wanted(file.snapshot_id)) {
            self.add(&file.statistics_path, file.file_size_in_bytes, Layer::Top, visit);
        }
        Ok(())
    }

    async fn add_snapshot(
        &mut self,
        table: &TableState,
        snapshot: &Snapshot,
        gaps: Gaps,
        visit: Visit<'_>,
    ) -> Result<()> {
        let files = &self.catalog.files;
        if snapshot.manifest_list.as_ref().is_some_and(|list| !self.add(list, 0, Layer::Top, visit)) {
            return Ok(());
        }
        let Some(manifests) = gaps.allow(files.manifests(&table.metadata, snapshot, &table.paths).await)? else {
            return Ok(());
        };
        let mut reads = Vec::new();
        for manifest in manifests.iter() {
            if self.add(&manifest.path, manifest.length, Layer::Manifest, visit) {
                reads.push(async move {
                    gaps.allow(async { files.live_paths(manifest, table.spec_of(manifest)?).await }.await)
                });
            }
        }
        let mut reads = stream::iter(reads).buffered(CONCURRENT_READS);
        while let Some(read) = reads.next().await {
            for (path, size) in read?.unwrap_or_default() {
                self.add(&path, size, Layer::Rows, visit);
                tokio::task::consume_budget().await;
            }
        }
        Ok(())
    }
}

/// Files to delete, by their layers.
#[derive(Default)]
pub(super) struct Doomed([Vec<(String, u64)>; 3]);

impl Doomed {
    /// Looks up the sizes that no metadata records, for the log.
    pub(super) async fn weighed(mut self, catalog: &Catalog) -> [Vec<(String, u64)>; 3] {
        for files in self.0[Layer::Top as usize].chunks_mut(4 * CONCURRENT_READS) {
            let found = join_all(files.iter().map(|(path, _)| catalog.storage().head(path)).collect::<Vec<_>>()).await;
            files.iter_mut().zip(found).for_each(|((_, size), found)| *size = found.map_or(0, |it| it.size));
        }
        self.0
    }

    pub(super) fn add(&mut self, found: &Found<'_>) {
        if !found.has_namesake {
            self.0[found.layer as usize].push((found.path.to_owned(), found.size));
        }
    }
}
