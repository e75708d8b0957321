//! Checks of a snapshot as a whole: that its manifest list is complete, and that no file is in it twice.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use itertools::Itertools;

use super::{ManifestContent, ManifestFile, sum};
use crate::{Error, IndexedFile, ManifestIndex, Result, Snapshot};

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

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (data_files, delete_files) = (self.data.missing, self.deletes.missing);
        write!(f, "{data_files} data files and {delete_files} delete files that the snapshot counts are not listed")
    }
}

/// The hashes of a manifest's live files.
#[derive(Debug)]
pub(crate) struct Identities {
    /// In ascending order.
    hashes: Vec<u64>,
    /// The last check that these passed, or 0. Manifests with the same number are known to share no file.
    check: AtomicU64,
}

impl Identities {
    pub(crate) fn of(files: &[IndexedFile]) -> Arc<Self> {
        let mut hashes: Vec<u64> = files.iter().map(IndexedFile::identity_hash).collect();
        hashes.sort_unstable();
        Arc::new(Self { hashes, check: AtomicU64::new(0) })
    }
}

/// Finds files that are live twice, in eight bytes for each file: the manifests need not stay in memory. Those that do
/// are not compared with each other again, so after a commit only what is new is.
#[derive(Debug, Default)]
pub struct LiveFiles {
    manifests: Vec<Arc<Identities>>,
}

impl LiveFiles {
    pub fn add(&mut self, index: &ManifestIndex) {
        self.manifests.push(index.identities().clone());
    }

    /// `None` if all files differ. Otherwise the same manifests must be shown to the result, which names the file.
    pub fn suspects(self) -> Option<Suspects> {
        static CHECKS: AtomicU64 = AtomicU64::new(1);
        let checks = self.manifests.iter().map(|manifest| manifest.check.load(Relaxed)).collect_vec();
        let passed = checks.iter().zip(&self.manifests).filter(|(check, _)| **check != 0);
        let files_by_check = passed.map(|(check, it)| (*check, it.hashes.len())).into_grouping_map().sum();
        let largest = files_by_check.into_iter().max_by_key(|(_, files)| *files).map(|(check, _)| check);

        let (mut checked, mut seen, mut new) = (Vec::new(), HashSet::new(), Vec::<u64>::new());
        for (manifest, check) in self.manifests.iter().zip(checks) {
            match Some(check) == largest && seen.insert(Arc::as_ptr(manifest)) {
                true => checked.push(&manifest.hashes),
                false => new.extend(&manifest.hashes),
            }
        }
        new.sort_unstable();
        let mut hashes: HashSet<u64> = new.iter().tuple_windows().filter(|(a, b)| a == b).map(|(a, _)| *a).collect();
        for old in checked {
            let (fewer, more) = if old.len() < new.len() { (old, &new) } else { (&new, old) };
            hashes.extend(fewer.iter().filter(|hash| more.binary_search(hash).is_ok()));
        }
        if !hashes.is_empty() {
            return Some(Suspects { hashes, seen: HashSet::new() });
        }
        if !new.is_empty() {
            let check = CHECKS.fetch_add(1, Relaxed);
            self.manifests.iter().for_each(|manifest| manifest.check.store(check, Relaxed));
        }
        None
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
