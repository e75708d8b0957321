//! A snapshot's summary: what it changed, and what the table then holds.

use std::collections::HashSet;

use super::AddedFiles;
use crate::{ManifestContent, ManifestFile, Snapshot};

/// Totals come from the manifest list where it has them, so one writer's missing or wrong total is not handed down.
/// A total that cannot be known is left out.
pub(super) fn of_append(
    parent: Option<&Snapshot>,
    added: &[&AddedFiles],
    manifests: &[ManifestFile],
) -> Vec<(String, String)> {
    let new = || added.iter().flat_map(|files| &files.manifests).map(|manifest| &manifest.file);
    let holding = |content| manifests.iter().filter(move |manifest| manifest.content == content);
    let inherited = |name| parent.map_or(Some(0), |parent| parent.summary_count(name));
    let delete_files = sum(holding(ManifestContent::Deletes).map(ManifestFile::live_files));
    let deletes = |name| if delete_files == Some(0) { Some(0) } else { inherited(name) };
    let added_size = sum(added.iter().map(|files| Some(files.size)));
    let partitions: HashSet<_> = added.iter().flat_map(|files| &files.partitions).collect();
    let counts = [
        ("added-data-files", sum(new().map(ManifestFile::live_files))),
        ("added-records", sum(new().map(ManifestFile::live_rows))),
        ("added-files-size", added_size),
        ("changed-partition-count", Some(partitions.len() as i64)),
        ("total-records", sum(holding(ManifestContent::Data).map(ManifestFile::live_rows))),
        ("total-data-files", sum(holding(ManifestContent::Data).map(ManifestFile::live_files))),
        ("total-files-size", sum([inherited("total-files-size"), added_size])),
        ("total-delete-files", delete_files),
        ("total-position-deletes", deletes("total-position-deletes")),
        ("total-equality-deletes", deletes("total-equality-deletes")),
    ];
    let counts = counts.into_iter().filter_map(|(name, count)| Some((name.into(), count?.to_string())));
    counts.chain([("operation".into(), "append".into())]).collect()
}

fn sum(counts: impl IntoIterator<Item = Option<i64>>) -> Option<i64> {
    counts.into_iter().try_fold(0i64, |total, count| total.checked_add(count?))
}
