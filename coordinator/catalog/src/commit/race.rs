//! Lays a row change over the newest head of its branch: whether it still holds, and which manifests lose files.

use std::collections::HashSet;
use std::sync::Arc;

use calve_iceberg::{
    FileContent, FileDiff, FileKey, Footprint, FormatVersion, IndexedFile, ManifestContent, ManifestFile, Predicate,
    ScanFile, TableMetadata,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::swap::Base;
use super::{TableChange, Tidying};
use crate::files::CONCURRENT_MANIFESTS;
use crate::{Catalog, Error, Paths, Result, TableState};

/// A manifest of the head, and the files that leave it.
pub(super) type Loss = (ManifestFile, Vec<ScanFile>);

/// Reads only cached indexes, as a rule, and writes nothing.
pub(super) async fn survey(catalog: &Catalog, change: &TableChange, base: &Base) -> Result<Vec<Loss>> {
    if change.is_blind() {
        return Ok(Vec::new());
    }
    let (planned, head) = (state(change, change.target.metadata(), base), state(change, &base.metadata, base));
    let (losses, touched) = locate(catalog, change, &head).await?;
    let id = |state: &TableState| state.snapshot.as_ref().map(|snapshot| snapshot.snapshot_id);
    if id(&planned) == id(&head) {
        return Ok(losses);
    }
    let conflict = |what| Err(Error::ConcurrentChange { table: head.name.clone(), what });
    let has_expired = id(&planned).is_some_and(|id| head.metadata.snapshot(id).is_none());
    let diff = match catalog.diff(&planned, &head).await {
        Err(Error::MissingFile { .. }) if has_expired => return conflict("history"),
        diff => diff?,
    };
    let touched_by_rival = has_other_deletes(change, &head, &diff, &touched).await?;
    if touched_by_rival || drops_row_ids(catalog, change, &planned, &touched).await? {
        return conflict("data");
    }
    let rows = |state: &TableState| state.snapshot.as_ref().map(|snapshot| snapshot.rows_id());
    match &change.read {
        Some(read) if rows(&planned) != rows(&head) && catalog.may_affect(&diff, &head, read).await? => {
            conflict("data")
        }
        _ => Ok(losses),
    }
}

/// The snapshot on which the change's files go, in one state of the table.
fn state(change: &TableChange, metadata: &Arc<TableMetadata>, base: &Base) -> TableState {
    let snapshot = match change.moves_branch_to() {
        Some(id) => metadata.snapshot(id),
        None => metadata.snapshot_of_ref(&change.branch),
    };
    TableState {
        name: change.target.path().to_string(),
        metadata: metadata.clone(),
        metadata_location: metadata.metadata_file_location(""),
        snapshot: snapshot.cloned(),
        // Only the newest schema can read the bounds of every file.
        schema: base.metadata.current_schema().clone(),
        paths: Paths::default(),
        fence: Default::default(),
    }
}

/// The losses, and the data files that are removed or get deletes.
async fn locate(catalog: &Catalog, change: &TableChange, head: &TableState) -> Result<(Vec<Loss>, Vec<ScanFile>)> {
    let error = |source| Error::table(&head.name, source);
    let mut footprint = Footprint::new(&head.metadata, &change.added, &change.removed).map_err(error)?;
    if let Some(sequence_number) = change.tidying.as_ref().and_then(Tidying::as_of) {
        footprint.keep_data(sequence_number);
    }
    let (manifests, mut losses) = (catalog.manifests(head).await?, Vec::new());
    for content in [ManifestContent::Data, ManifestContent::Deletes] {
        let mut reads = Vec::new();
        for manifest in manifests.iter().filter(|manifest| manifest.content == content) {
            if !footprint.skips(manifest) {
                reads.push(async move { catalog.index(head, manifest).await.map(|index| (manifest, index)) });
            }
        }
        let mut indexes = stream::iter(reads).buffered(CONCURRENT_MANIFESTS);
        while let Some((manifest, index)) = indexes.try_next().await? {
            let lost = footprint.visit(&index, head.spec_of(manifest)?).map_err(error)?;
            if !lost.is_empty() {
                losses.push((manifest.clone(), lost));
            }
        }
    }
    Ok((losses, footprint.finish().map_err(error)?))
}

/// Whether the `touched` data files have other rows than the change saw, so that it would bring a deleted row back or
/// delete one twice. A delete file that it removes must also not be needed by a data file that it has not seen.
async fn has_other_deletes(
    change: &TableChange,
    head: &TableState,
    diff: &FileDiff,
    touched: &[ScanFile],
) -> Result<bool> {
    let new: HashSet<FileKey> = diff.added.iter().map(|file| file.file().into()).collect();
    let as_of = change.tidying.as_ref().and_then(Tidying::as_of).unwrap_or(i64::MAX);
    let still_applies = |it: &IndexedFile| it.content == FileContent::EqualityDeletes && it.sequence_number > as_of;
    let missed: Vec<_> = diff.added.iter().filter(|file| !still_applies(file.file())).cloned().collect();
    Ok(touched.iter().any(|file| new.contains(&file.file().into()))
        || head.deletes_reach(&missed, touched, &Predicate::True).await?
        || head.deletes_reach(&diff.removed, touched, &Predicate::True).await?
        || head.deletes_reach(&change.removed, &diff.added, &Predicate::True).await?)
}

/// The first commit after an upgrade to version 3 gives the old rows their ids, which rows copied before it lack.
async fn drops_row_ids(
    catalog: &Catalog,
    change: &TableChange,
    planned: &TableState,
    touched: &[ScanFile],
) -> Result<bool> {
    let copies_rows = !touched.is_empty() && change.added.iter().any(|file| file.content == FileContent::Data);
    let lacks_ids =
        |manifest: &ManifestFile| manifest.content == ManifestContent::Data && manifest.first_row_id.is_none();
    Ok(copies_rows
        && planned.metadata.format_version() >= FormatVersion::V3
        && catalog.manifests(planned).await?.iter().any(lacks_ids))
}
