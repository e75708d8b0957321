//! The files by which two snapshots differ.
//!
//! States are compared, and the history between them is not consulted. So rollbacks, expired snapshots and merged
//! manifests need no care, and neither does a writer whose summary or entry status is untrue.

use std::collections::HashSet;

use super::FileKey;
use crate::{ManifestFile, ScanFile};

/// Data and delete files alike. One whose data sequence number changed is on both sides.
#[derive(Clone, Debug, Default)]
pub struct FileDiff {
    pub added: Vec<ScanFile>,
    pub removed: Vec<ScanFile>,
}

impl FileDiff {
    /// The manifests of `list` that `other` lacks. Only these can hold a difference.
    pub fn unshared<'a>(list: &'a [ManifestFile], other: &[ManifestFile]) -> Vec<&'a ManifestFile> {
        let shared: HashSet<_> = other.iter().map(|manifest| (&manifest.path, manifest.sequence_number)).collect();
        let is_own = |manifest: &ManifestFile| !shared.contains(&(&manifest.path, manifest.sequence_number));
        list.iter().filter(|manifest| manifest.may_have_live_files() && is_own(manifest)).collect()
    }

    /// From the live files of each side's unshared manifests.
    pub fn between(before: &[ScanFile], after: &[ScanFile]) -> Self {
        Self { added: without(after, before), removed: without(before, after) }
    }
}

fn without(files: &[ScanFile], others: &[ScanFile]) -> Vec<ScanFile> {
    fn key(file: &ScanFile) -> (FileKey<'_>, Option<i64>, i64) {
        (file.file().into(), file.file().content_offset, file.file().sequence_number)
    }
    let others: HashSet<_> = others.iter().map(key).collect();
    files.iter().filter(|file| !others.contains(&key(file))).cloned().collect()
}
