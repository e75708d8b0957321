//! Metadata tables, such as `events$files`: a table's snapshots and files as rows, under Trino's names for them.

mod cell;
mod files;
mod manifests;
mod metadata;
mod partitioning;
mod partitions;
mod report;

use std::sync::Arc;

use calve_catalog::{Catalog, TableState};
use datafusion::catalog::TableProvider;

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Snapshots,
    History,
    Refs,
    Manifests,
    Files,
    Partitions,
    Properties,
}

impl Kind {
    /// From what follows the `$`, in any letter case.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "snapshots" => Self::Snapshots,
            "history" => Self::History,
            "refs" => Self::Refs,
            "manifests" => Self::Manifests,
            "files" => Self::Files,
            "partitions" => Self::Partitions,
            "properties" => Self::Properties,
            _ => return None,
        })
    }
}

/// Reads nothing until it is scanned.
pub(crate) fn provider(
    catalog: Arc<Catalog>,
    state: TableState,
    kind: Kind,
    time_zone: &str,
) -> Result<Arc<dyn TableProvider>> {
    match kind {
        Kind::Snapshots => metadata::snapshots(state).provider(time_zone),
        Kind::History => metadata::history(state).provider(time_zone),
        Kind::Refs => metadata::refs(state)?.provider(time_zone),
        Kind::Properties => metadata::properties(state)?.provider(time_zone),
        Kind::Manifests => manifests::report(catalog, state).provider(time_zone),
        Kind::Files => files::report(catalog, state).provider(time_zone),
        Kind::Partitions => partitions::report(catalog, state).provider(time_zone),
    }
}
