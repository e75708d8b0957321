//! Walks every file that a table names, in any of its snapshots.

use std::collections::HashSet;

use calve_iceberg::{DataFile, ManifestEntry, StatisticsFile, Version};

use crate::{Catalog, Error, Table};

pub enum Named {
    /// A manifest or a manifest list, which has been read and found whole.
    Read,
    /// A data or delete file, and the newest snapshot that has it.
    File(Box<DataFile>, i64),
    Statistics(StatisticsFile),
    /// What kept a snapshot's other files from being found.
    Fault(Error, i64),
}

impl Catalog {
    /// Gives each file to `visit` once, those of one manifest together.
    pub async fn walk_files(&self, table: &Table, mut visit: impl AsyncFnMut(Vec<Named>)) {
        let (located, mut seen) = (table.located(), HashSet::new());
        let mut is_new = |path: &str| seen.insert(blake3::hash(path.as_bytes()));
        for id in table.metadata.snapshots().iter().rev().map(|snapshot| snapshot.snapshot_id) {
            let listed = async {
                let state = located.state(Some(Version::Snapshot(id)))?;
                self.manifests(&state).await.map(|manifests| (state, manifests))
            };
            let (state, manifests) = match listed.await {
                Ok(listed) => listed,
                Err(error) => {
                    visit(vec![Named::Fault(error, id)]).await;
                    continue;
                }
            };
            visit(vec![Named::Read]).await;
            for manifest in manifests.iter() {
                if !is_new(&manifest.path) {
                    continue;
                }
                let named = match self.manifest_entries(&state, manifest).await {
                    Ok(entries) => {
                        let live = entries.into_iter().filter(ManifestEntry::is_live).map(|entry| entry.file);
                        let files = live.filter(|file| is_new(&file.path)).map(|file| Named::File(file.into(), id));
                        files.chain([Named::Read]).collect()
                    }
                    Err(error) => vec![Named::Fault(error, id)],
                };
                visit(named).await;
            }
        }
        visit(table.metadata.statistics_files().map(Named::Statistics).collect()).await;
    }
}
