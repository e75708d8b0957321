//! What a commit asks for, and what it gives back, as plain data.

use std::sync::Arc;

use calve_iceberg::{DataFile, TableMetadata, TableUpdate};
use calve_proto::store as pb;
use calve_store::{Compare, Op};

use crate::{ObjectId, StagedTable, Table, TablePath, Token};

/// Changes to tables and to the caller's own records, which happen together or not at all.
#[derive(Debug, Clone)]
pub struct Commit {
    pub token: Token,
    /// At most one for each table.
    pub changes: Vec<TableChange>,
    /// Conditions on the caller's own keys, such as its ownership of a job. See [`crate::Error::GuardFailed`].
    pub guards: Vec<Compare>,
    /// Writes to the caller's own keys, such as a job's result.
    pub records: Vec<Op>,
}

impl Commit {
    pub fn new(token: Token, changes: Vec<TableChange>) -> Self {
        Self { token, changes, guards: Vec::new(), records: Vec::new() }
    }

    /// The table in whose queue this waits. For any others it races, as another process would.
    pub(super) fn queue(&self) -> Option<&ObjectId> {
        self.changes.iter().map(|change| change.target.id()).min()
    }
}

#[derive(Debug, Clone)]
pub struct TableChange {
    pub target: Target,
    /// Files to append to the main branch, after the updates. With none, no snapshot is made.
    pub added: Vec<DataFile>,
    pub updates: Vec<TableUpdate>,
}

impl TableChange {
    pub fn append(target: Target, added: Vec<DataFile>) -> Self {
        Self { target, added, updates: Vec::new() }
    }
}

#[derive(Debug, Clone)]
pub enum Target {
    Existing(Table),
    /// If the name was taken since staging, the commit fails as [`crate::Error::AlreadyExists`] unless the table was
    /// staged to replace. That holds for IF NOT EXISTS too: only the caller knows whether its rows may be left out.
    New(StagedTable),
}

impl Target {
    pub fn id(&self) -> &ObjectId {
        match self {
            Self::Existing(table) => &table.id,
            Self::New(staged) => &staged.id,
        }
    }

    pub fn path(&self) -> TablePath {
        match self {
            Self::Existing(table) => table.path(),
            Self::New(staged) => staged.path.clone(),
        }
    }

    /// The metadata that the change was made against.
    pub fn metadata(&self) -> &Arc<TableMetadata> {
        match self {
            Self::Existing(table) => &table.metadata,
            Self::New(staged) => &staged.metadata,
        }
    }
}

/// The result of the one attempt that was committed under a token.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Committed {
    /// In the order of the changes.
    pub tables: Vec<CommittedTable>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommittedTable {
    pub id: ObjectId,
    pub metadata_location: String,
    /// The snapshot that holds the added files, which other appends may share.
    pub snapshot_id: Option<i64>,
    pub added_files: u64,
    pub added_rows: u64,
}

impl From<pb::TokenOutcome> for Committed {
    fn from(outcome: pb::TokenOutcome) -> Self {
        let table = |pb::TableOutcome { table_id, metadata_location, snapshot_id, added_files, added_rows }| {
            CommittedTable { id: ObjectId(table_id), metadata_location, snapshot_id, added_files, added_rows }
        };
        Self { tables: outcome.tables.into_iter().map(table).collect() }
    }
}

impl From<Committed> for pb::TokenOutcome {
    fn from(committed: Committed) -> Self {
        let table = |CommittedTable { id, metadata_location, snapshot_id, added_files, added_rows }| pb::TableOutcome {
            table_id: id.0,
            metadata_location,
            snapshot_id,
            added_files,
            added_rows,
        };
        Self { committed: true, tables: committed.tables.into_iter().map(table).collect() }
    }
}
