//! Checks of a snapshot as a whole: that its manifest list is complete, and that no file is in it twice.

use std::collections::HashSet;
use std::fmt;

use itertools::Itertools;

use super::{ManifestContent, ManifestFile};
use crate::{Error, ManifestIndex, Result, Snapshot};

/// Files that a snapshot's summary counts and its manifests lack.
///
/// Avro has no end mark, so this is the only trace of a list that was cut between two blocks. But summaries are running
/// totals, which a writer can get wrong for all later snapshots.
#[derive(Clone, Copy, Debug)]
pub struct Shortfall {
    data: Ledger,
    deletes: Ledger,
}

/// Numbers of files of one kind.
#[derive(Clone, Copy, Debug)]
struct Ledger {
    /// By the summary.
    total: i64,
    added: i64,
    /// By the manifests that the snapshot wrote.
    removed: i64,
    missing: i64,
}

impl Shortfall {
    pub fn of(snapshot: &Snapshot, manifests: &[ManifestFile]) -> Self {
        let count = |name| snapshot.summary_count(name);
        let ledger = |content, total, added, rows: Option<i64>| {
            let added = count(added).unwrap_or(0);
            let total = count(total).unwrap_or(added);
            let listed = || manifests.iter().filter(move |manifest| manifest.content == content);
            let written_now = listed().filter(|manifest| manifest.added_snapshot_id == snapshot.snapshot_id);
            let removed = sum(written_now.map(|manifest| manifest.deleted_files_count)).unwrap_or(0);
            let has_all_rows = rows.zip(sum(listed().map(ManifestFile::live_rows))).is_some_and(|(a, b)| a <= b);
            let live = sum(listed().map(ManifestFile::live_files)).filter(|_| !has_all_rows);
            Ledger { total, added, removed, missing: live.map_or(0, |live| total.saturating_sub(live).max(0)) }
        };
        let deleted_rows = sum([count("total-position-deletes"), count("total-equality-deletes")]);
        Self {
            data: ledger(ManifestContent::Data, "total-data-files", "added-data-files", count("total-records")),
            deletes: ledger(ManifestContent::Deletes, "total-delete-files", "added-delete-files", deleted_rows),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.data.missing == 0 && self.deletes.missing == 0
    }

    /// Whether bad bookkeeping accounts for exactly what is missing: the parent's shortfall was handed down, or the
    /// removed files were not subtracted from its totals.
    pub fn is_explained_by(&self, parent: &Self) -> bool {
        [(self.data, parent.data), (self.deletes, parent.deletes)].into_iter().all(|(now, before)| {
            let unsubtracted = if before.total.checked_add(now.added) == Some(now.total) { now.removed } else { 0 };
            now.missing == 0 || before.missing.checked_add(unsubtracted) == Some(now.missing)
        })
    }
}

fn sum(counts: impl IntoIterator<Item = Option<i64>>) -> Option<i64> {
    counts.into_iter().try_fold(0i64, |total, count| total.checked_add(count?))
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (data_files, delete_files) = (self.data.missing, self.deletes.missing);
        write!(f, "{data_files} data files and {delete_files} delete files that the snapshot counts are not listed")
    }
}

/// Finds files that are live twice, in eight bytes for each file: the manifests need not stay in memory.
#[derive(Debug, Default)]
pub struct LiveFiles {
    hashes: Vec<u64>,
}

impl LiveFiles {
    pub fn add(&mut self, index: &ManifestIndex) {
        self.hashes.extend(index.identity_hashes());
    }

    /// `None` if all files differ. Otherwise the same manifests must be shown to the result, which names the file.
    pub fn suspects(mut self) -> Option<Suspects> {
        // The stable sort merges the runs that are already in order.
        self.hashes.sort();
        let hashes: HashSet<u64> =
            self.hashes.iter().tuple_windows().filter(|(a, b)| a == b).map(|(a, _)| *a).collect();
        (!hashes.is_empty()).then_some(Suspects { hashes, seen: HashSet::new() })
    }
}

/// The files whose hashes occur more than once.
#[derive(Debug)]
pub struct Suspects {
    hashes: HashSet<u64>,
    seen: HashSet<(String, Option<i64>, Option<String>)>,
}

impl Suspects {
    pub fn check(&mut self, index: &ManifestIndex) -> Result<()> {
        for file in index.files().iter().filter(|file| self.hashes.contains(&file.identity_hash())) {
            let (path, offset, data_file) = file.identity();
            if !self.seen.insert((path.into(), offset, data_file.map(String::from))) {
                return Err(Error::CorruptSnapshot(format!("the file {path} is listed twice")));
            }
        }
        Ok(())
    }
}
