//! Decides whether a change may be committed, and whether it still fits the table.

use std::collections::HashSet;

use calve_iceberg::file_name::begun_ms;
use calve_iceberg::upkeep::Expiry;
use calve_iceberg::{DataFile, FileContent, FileFormat, MAIN_BRANCH, RefKind, TableMetadata, TableUpdate};
use calve_storage::is_within;
use calve_store::Op;

use super::swap::Base;
use super::{Commit, TableChange, Tidying};
use crate::records::PREFIX;
use crate::{Error, Result};

/// What does not depend on the state of any table.
pub(super) fn shape(commit: &Commit) -> Result<()> {
    let mut tables = HashSet::new();
    if !commit.changes.iter().all(|change| tables.insert(change.target.id())) {
        return Err(Error::InvalidCommit("it changes one table twice"));
    }
    if commit.records.iter().map(Op::key).any(|key| key.starts_with(PREFIX)) {
        return Err(Error::InvalidCommit("its records would overwrite the catalog's own"));
    }
    let mut updates = commit.changes.iter().filter(|it| it.requirements.is_none()).flat_map(|change| &change.updates);
    if updates.any(|update| matches!(update, TableUpdate::AddSnapshot { .. })) {
        // The files of a finished snapshot would escape the check on their paths.
        return Err(Error::InvalidCommit("it adds a finished snapshot; give the files instead"));
    }
    Ok(())
}

pub(super) fn against(change: &TableChange, base: &Base) -> Result<()> {
    let table = || change.target.path().to_string();
    // The files of a mirror are its source's, and were checked against its volume.
    for file in change.added.iter().filter(|_| !change.target.has_source()) {
        if let Some(reason) = fault(file, &base.roots) {
            return Err(Error::InvalidFile { table: table(), path: calve_storage::redact(&file.path), reason });
        }
    }
    if change.added.iter().any(|file| begun_ms(&file.path).is_some_and(|begun_ms| begun_ms <= base.swept_ms)) {
        return Err(Error::Swept { table: table() });
    }
    if let Some(Tidying::History(expiry, retention)) = &change.tidying {
        let now = Expiry::of(&base.metadata, *retention, &base.pinned).map_err(|error| Error::table(table(), error))?;
        if !expiry.is_part_of(&now, &base.metadata)
            || base.metadata.properties() != change.target.metadata().properties()
        {
            return Err(Error::ConcurrentChange { table: table(), what: "history" });
        }
    }
    let is_pinned = |update: &TableUpdate| match update {
        TableUpdate::RemoveSnapshots { snapshot_ids } => snapshot_ids.iter().any(|id| base.pinned.contains(id)),
        _ => false,
    };
    if change.updates.iter().any(is_pinned) && (change.tidying.is_some() || change.target.ties().mirrored().is_none()) {
        return Err(Error::InvalidCommit("it removes a pinned snapshot"));
    } else if change.requirements.is_some() {
        return Ok(());
    }
    let (planned, current) = (&**change.target.metadata(), &*base.metadata);
    let conflict = |what| Err(Error::ConcurrentChange { table: table(), what });
    let adds_rows = change.added.iter().any(|file| file.content == FileContent::Data);
    if adds_rows && current.current_schema().newly_required(planned.current_schema()).is_some() {
        return conflict("required columns");
    }
    if (change.has_files() || change.read.is_some()) && change.moves_branch_to().is_none() {
        let kind = |table: &TableMetadata| table.refs().get(&change.branch).map(|head| head.kind);
        match (kind(planned), kind(current)) {
            _ if change.branch == MAIN_BRANCH => {}
            (Some(RefKind::Branch), None | Some(RefKind::Tag)) => return conflict("branch or tag"),
            (_, None) => return Err(Error::NoBranch { table: table(), branch: change.branch.clone() }),
            _ => {}
        }
    }
    // The version decides the form of deletes, and whether copied rows carry their lineage.
    if change.has_files() && !change.is_blind() && planned.format_version() != current.format_version() {
        return conflict("format version");
    }
    // All branches share the schema, and nulls were ruled out only in the heads that were planned on.
    if change.requires_more() {
        let branches = current.refs().iter().filter(|(_, head)| head.kind == RefKind::Branch);
        let mut unfiltered = branches.filter(|(name, _)| **name != change.branch || change.read.is_none());
        if unfiltered.any(|(name, head)| planned.refs().get(name) != Some(head)) {
            return conflict("branch or tag");
        }
    }
    for update in &change.updates {
        let changed = match update {
            TableUpdate::RemoveSnapshots { .. }
            | TableUpdate::RemoveStatistics { .. }
            | TableUpdate::SetProperties { .. }
            | TableUpdate::RemoveProperties { .. } => None,
            TableUpdate::SetSnapshotRef { ref_name, .. } | TableUpdate::RemoveSnapshotRef { ref_name } => {
                (planned.refs().get(ref_name) != current.refs().get(ref_name)).then_some("branch or tag")
            }
            TableUpdate::SetStatistics { statistics } => match statistics.snapshot_id {
                id if current.snapshot(id).is_none() => Some("history"),
                // The new file holds copies of the earlier one's other sketches.
                id => (planned.statistics_for(id) != current.statistics_for(id)).then_some("statistics"),
            },
            // The others use ids that follow from the definition which they were planned against.
            _ => (!same_definition(planned, current)).then_some("definition"),
        };
        changed.map_or(Ok(()), conflict)?;
    }
    Ok(())
}

fn fault(file: &DataFile, roots: &[String]) -> Option<&'static str> {
    if !roots.iter().any(|root| is_within(&file.path, root)) {
        Some("it lies outside the table's location")
    } else if !matches!(file.format, FileFormat::Parquet | FileFormat::Puffin) {
        Some("only Parquet files and deletion vectors can be added")
    } else {
        None
    }
}

fn same_definition(a: &TableMetadata, b: &TableMetadata) -> bool {
    let ids = |table: &TableMetadata| {
        let current = (table.current_schema().id(), table.default_spec().spec_id, table.default_sort_order().order_id);
        let assigned = (table.last_column_id(), table.last_partition_id(), table.schemas().len(), table.specs().len());
        (table.format_version(), current, assigned)
    };
    ids(a) == ids(b)
}
