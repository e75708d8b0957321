//! `$snapshots`, `$history`, `$refs` and `$properties`, which come from the metadata file alone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use calve_catalog::TableState;
use calve_iceberg::PrimitiveType::{Boolean, Int, Long, String as Text, Timestamptz};
use calve_iceberg::{RefKind, Snapshot, SnapshotLogEntry, SnapshotRef};

use super::cell::Cell;
use super::report::{Report, map_of};
use crate::{Error, Result};

pub(super) fn snapshots(state: TableState) -> Report<Arc<Snapshot>> {
    let rows = move || {
        let (all, ancestors) = (is_current(&state), ancestors(&state));
        state.metadata.snapshots().iter().filter(|it| all || ancestors.contains(&it.snapshot_id)).cloned().collect()
    };
    Report::<Arc<Snapshot>>::of(rows)
        .column("committed_at", Timestamptz, |it| time(it.timestamp_ms))
        .column("snapshot_id", Long, |it| it.snapshot_id.into())
        .column("parent_id", Long, |it| it.parent_snapshot_id.into())
        .column("operation", Text, |it| it.operation().into())
        .column("manifest_list", Text, |it| it.manifest_list.as_deref().into())
        .column("summary", map_of(Text, Text), |it| {
            let pairs = it.summary.iter().map(|(key, value)| (key.as_str(), value.as_str()));
            Cell::group(pairs.filter(|(key, _)| *key != "operation"))
        })
}

pub(super) struct Change {
    entry: SnapshotLogEntry,
    parent: Option<i64>,
    is_ancestor: bool,
}

pub(super) fn history(state: TableState) -> Report<Change> {
    let rows = move || {
        let (all, parents, ancestors) = (is_current(&state), parents(&state), ancestors(&state));
        let change = |entry: &SnapshotLogEntry| Change {
            entry: entry.clone(),
            parent: parents.get(&entry.snapshot_id).copied().flatten(),
            is_ancestor: ancestors.contains(&entry.snapshot_id),
        };
        state.metadata.snapshot_log().iter().map(change).filter(|change| all || change.is_ancestor).collect()
    };
    Report::<Change>::of(rows)
        .column("made_current_at", Timestamptz, |it| time(it.entry.timestamp_ms))
        .column("snapshot_id", Long, |it| it.entry.snapshot_id.into())
        .column("parent_id", Long, |it| it.parent.into())
        .column("is_current_ancestor", Boolean, |it| it.is_ancestor.into())
}

pub(super) fn refs(state: TableState) -> Result<Report<(String, SnapshotRef)>> {
    require_current(&state, "refs")?;
    Ok(Report::<(String, SnapshotRef)>::of(move || state.metadata.refs().clone().into_iter().collect())
        .column("name", Text, |(name, _)| name.as_str().into())
        .column("type", Text, |(_, it)| if it.kind == RefKind::Branch { "BRANCH" } else { "TAG" }.into())
        .column("snapshot_id", Long, |(_, it)| it.snapshot_id.into())
        .column("max_reference_age_in_ms", Long, |(_, it)| it.max_ref_age_ms.into())
        .column("min_snapshots_to_keep", Int, |(_, it)| it.min_snapshots_to_keep.into())
        .column("max_snapshot_age_in_ms", Long, |(_, it)| it.max_snapshot_age_ms.into()))
}

pub(super) fn properties(state: TableState) -> Result<Report<(String, String)>> {
    require_current(&state, "properties")?;
    Ok(Report::<(String, String)>::of(move || state.metadata.properties().clone().into_iter().collect())
        .column("key", Text, |(key, _)| key.as_str().into())
        .column("value", Text, |(_, value)| value.as_str().into()))
}

fn time(millis: i64) -> Cell {
    millis.checked_mul(1_000).into()
}

fn is_current(state: &TableState) -> bool {
    state.snapshot.as_ref().map(|it| it.snapshot_id) == state.metadata.current_snapshot().map(|it| it.snapshot_id)
}

/// A snapshot does not record what these were when it was made.
fn require_current(state: &TableState, name: &str) -> Result<()> {
    if is_current(state) {
        return Ok(());
    }
    Err(Error::unsupported(format!("reading ${name} of table {} at a snapshot other than its current one", state.name)))
}

fn parents(state: &TableState) -> HashMap<i64, Option<i64>> {
    state.metadata.snapshots().iter().map(|it| (it.snapshot_id, it.parent_snapshot_id)).collect()
}

/// The state's snapshot and those that led to it, as far back as they are kept.
fn ancestors(state: &TableState) -> HashSet<i64> {
    // Taking each out ends the walk even if a corrupt file makes a snapshot its own ancestor.
    let (mut parents, mut ancestors) = (parents(state), HashSet::new());
    let mut next = state.snapshot.as_ref().map(|it| it.snapshot_id);
    while let Some((id, parent)) = next.and_then(|id| parents.remove_entry(&id)) {
        ancestors.insert(id);
        next = parent;
    }
    ancestors
}
