//! Merges small manifests, so that their number does not grow with every commit.

use std::collections::BTreeMap;

use crate::manifest::{ManifestWriter, for_each_entry};
use crate::{
    EntryStatus, Error, ManifestContent, ManifestEntry, ManifestFile, NewManifest, Result, TableMetadata, properties,
};

/// A manifest of no more files than this is cheap to write again.
const FEW_FILES: i64 = 256;

/// Packs the manifests of each spec and content, oldest first, into groups of the target size. A full group is merged at once. The
/// newest, which is still filling, waits until it and the `new` manifests reach the minimum count.
pub(super) fn plan(
    metadata: &TableMetadata,
    kept: &[&ManifestFile],
    new: &[&ManifestFile],
) -> Result<Vec<Vec<ManifestFile>>> {
    let settings = properties::manifest_merge(metadata.properties())?;
    let mut by_kind = BTreeMap::<(ManifestContent, i32), Vec<&ManifestFile>>::new();
    for manifest in kept.iter().rev().filter(|_| settings.enabled) {
        by_kind.entry((manifest.content, manifest.spec_id)).or_default().push(manifest);
    }
    let mut groups = Vec::new();
    for ((content, spec_id), manifests) in by_kind {
        // The partition values of an unknown transform cannot be written again.
        if metadata.partition_types(metadata.required_spec(spec_id)?).is_err() {
            continue;
        }
        let (mut group, mut size) = (Vec::new(), 0usize);
        for manifest in manifests {
            let length = usize::try_from(manifest.length).unwrap_or(usize::MAX);
            size = size.saturating_add(length);
            if size > settings.target_size {
                groups.push(std::mem::take(&mut group));
                size = length;
            }
            group.push(manifest);
        }
        let alike = new.iter().filter(|manifest| (manifest.content, manifest.spec_id) == (content, spec_id));
        if group.len() + alike.count() >= settings.min_count {
            groups.push(group);
        }
    }
    let groups = groups.iter().map(|group| worth_merging(group)).filter(|group| group.len() > 1);
    Ok(groups.map(|group| group.iter().rev().copied().cloned().collect()).collect())
}

/// Leaves out the oldest for as long as it has more files than all newer ones together. A file is then copied only
/// when its manifest doubles, and not by every merge.
fn worth_merging<'a, 'b>(mut group: &'a [&'b ManifestFile]) -> &'a [&'b ManifestFile] {
    let files = |manifest: &ManifestFile| manifest.live_files().unwrap_or(0);
    while let [oldest, newer @ ..] = group
        && files(oldest) > newer.iter().map(|it| files(it)).fold(0, i64::saturating_add).max(FEW_FILES)
    {
        group = newer;
    }
    group
}

/// One manifest of the sources' live files, each as `restate` gives it. Reading has made explicit all that they
/// inherited.
pub(super) fn rewrite<'a>(
    metadata: &TableMetadata,
    like: &ManifestFile,
    sources: impl IntoIterator<Item = (&'a ManifestFile, &'a [u8])>,
    path: String,
    mut restate: impl FnMut(ManifestEntry) -> ManifestEntry,
) -> Result<NewManifest> {
    let mut writer = ManifestWriter::new(metadata, like.spec_id, like.content)?;
    for (manifest, bytes) in sources {
        let keep = |entry: ManifestEntry| match entry.is_live() {
            true => writer.add(&restate(ManifestEntry { status: EntryStatus::Existing, ..entry })),
            false => Ok(()),
        };
        for_each_entry(bytes, manifest, metadata.required_spec(manifest.spec_id)?, keep).map_err(
            |error| match error {
                Error::CorruptManifest(reason) => Error::manifest(format!("{}: {reason}", manifest.path)),
                other => other,
            },
        )?;
    }
    writer.finish(path)
}
