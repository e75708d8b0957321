//! Rewrites manifests so that each has a range of partitions, and a filter on those skips the others unread.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use crate::manifest::{ManifestWriter, for_each_bare_entry, for_each_entry};
use crate::value::widest;
use crate::{EntryStatus, ManifestEntry, ManifestFile, NewManifest, Result, TableMetadata, properties};

/// Fewer small manifests than this cost a query too little to be worth a snapshot.
const MANY: usize = 16;
/// About so much is regrouped together, and is in memory twice meanwhile.
const BATCH_BYTES: i64 = 128 << 20;

/// The groups worth regrouping: many small manifests, or if `is_thorough`, any that are not yet from one regrouping.
pub fn scattered_manifests(
    metadata: &TableMetadata,
    manifests: &[ManifestFile],
    is_thorough: bool,
) -> Result<Vec<Vec<ManifestFile>>> {
    let target = properties::manifest_merge(metadata.properties())?.target_size as i64;
    let mut groups = BTreeMap::<_, Vec<ManifestFile>>::new();
    for manifest in manifests.iter().filter(|it| it.may_have_live_files() && (is_thorough || it.length < target / 2)) {
        // The partition values of an unknown transform cannot be written again.
        if metadata.partition_types(metadata.required_spec(manifest.spec_id)?).is_ok() {
            groups.entry((manifest.content, manifest.spec_id)).or_default().push(manifest.clone());
        }
    }
    let is_done = |group: &[ManifestFile]| {
        let only_keeps = |it: &ManifestFile| (it.added_files_count, it.deleted_files_count) == (Some(0), Some(0));
        group.iter().all(only_keeps) && group.iter().map(|it| it.added_snapshot_id).all_equal()
    };
    let least = if is_thorough { 2 } else { MANY };
    let mut batches = Vec::new();
    for group in groups.into_values().filter(|group| group.len() >= least && !is_done(group)) {
        let mut bytes = 0;
        let batch_of = |manifest: &ManifestFile| {
            bytes = manifest.length.saturating_add(bytes);
            bytes / BATCH_BYTES
        };
        batches.extend(group.into_iter().chunk_by(batch_of).into_iter().map(|(_, batch)| batch.collect()));
    }
    Ok(batches)
}

/// Reads the sources twice, to count and then to copy, so that it holds no entry but in its stored form.
pub(super) fn by_partition(
    metadata: &TableMetadata,
    sources: &[(&ManifestFile, &[u8])],
    mut new_path: impl FnMut() -> String,
) -> Result<Vec<NewManifest>> {
    let Some((first, _)) = sources.first() else { return Ok(Vec::new()) };
    let spec = metadata.required_spec(first.spec_id)?;
    let mut places = HashMap::<_, usize>::new();
    for (manifest, bytes) in sources {
        for_each_bare_entry(bytes, manifest, spec, |entry, _| {
            *places.entry(widest(&entry.file.partition)).or_default() += usize::from(entry.is_live());
            Ok(())
        })?;
    }
    // Each count becomes the place of the partition's next file among all.
    let mut files = 0;
    for (_, place) in places.iter_mut().sorted_by(|a, b| a.0.partial_cmp(b.0).unwrap_or(Ordering::Equal)) {
        files += std::mem::replace(place, files);
    }
    let bytes: usize = sources.iter().map(|(_, bytes)| bytes.len()).sum();
    let target = properties::manifest_merge(metadata.properties())?.target_size;
    let each = files.div_ceil(bytes.div_ceil(target).max(1)).max(1);
    let new_writer = |_| ManifestWriter::new(metadata, first.spec_id, first.content);
    let mut writers: Vec<_> = (0..files.div_ceil(each)).map(new_writer).try_collect()?;
    for (manifest, bytes) in sources {
        for_each_entry(bytes, manifest, spec, |entry| {
            if !entry.is_live() {
                return Ok(());
            }
            let place = places.entry(widest(&entry.file.partition)).or_default();
            *place += 1;
            writers[(*place - 1) / each].add(&ManifestEntry { status: EntryStatus::Existing, ..entry })
        })?;
    }
    writers.into_iter().map(|writer| writer.finish(new_path())).collect()
}
