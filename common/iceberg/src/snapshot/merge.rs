//! Merges small manifests, so that their number does not grow with every commit.

use std::collections::BTreeMap;

use crate::manifest::{ManifestWriter, for_each_entry};
use crate::{
    EntryStatus, Error, ManifestContent, ManifestEntry, ManifestFile, NewManifest, Result, TableMetadata, properties,
};

/// Packs each spec's data manifests, oldest first, into groups of the target size. A full group is merged at once. The
/// newest, which is still filling, waits until it and the `new` manifests reach the minimum count.
pub(super) fn plan(
    metadata: &TableMetadata,
    kept: &[ManifestFile],
    new: &[&ManifestFile],
) -> Result<Vec<Vec<ManifestFile>>> {
    let settings = properties::manifest_merge(metadata.properties())?;
    let mut by_spec = BTreeMap::<i32, Vec<&ManifestFile>>::new();
    for manifest in kept.iter().rev().filter(|manifest| settings.enabled && manifest.content == ManifestContent::Data) {
        by_spec.entry(manifest.spec_id).or_default().push(manifest);
    }
    let mut groups = Vec::new();
    for (spec_id, manifests) in by_spec {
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
        if group.len() + new.iter().filter(|manifest| manifest.spec_id == spec_id).count() >= settings.min_count {
            groups.push(group);
        }
    }
    Ok(groups.into_iter().filter(|group| group.len() > 1).map(|g| g.into_iter().rev().cloned().collect()).collect())
}

/// One manifest of the sources' live files. Reading has made explicit all that they inherited.
pub(super) fn rewrite<'a>(
    metadata: &TableMetadata,
    spec_id: i32,
    content: ManifestContent,
    sources: impl Iterator<Item = (&'a ManifestFile, &'a [u8])>,
    path: String,
) -> Result<NewManifest> {
    let mut writer = ManifestWriter::new(metadata, spec_id, content)?;
    for (manifest, bytes) in sources {
        let keep = |entry: ManifestEntry| match entry.is_live() {
            true => writer.add(&ManifestEntry { status: EntryStatus::Existing, ..entry }),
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
