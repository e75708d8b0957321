//! Transactions over many statements.
//!
//! A transaction is one record in the store, so any coordinator can serve it. Its statements read the store at the
//! record's revision, through the writes that the record buffers, and commit as any statement does, but into that
//! [`buffer`]. They leave their [`reads`] there too. [`publish`] then makes one ordinary commit of it all, in which
//! each table's own snapshots are [`squash`]ed into one. The transaction's id is the token of that commit.

mod buffer;
mod filter;
mod follow;
mod fork;
mod life;
mod publish;
mod reads;
mod squash;

use std::sync::Arc;

pub(crate) use buffer::Buffer;
use calve_proto::store as pb;
use calve_store::{RecordType, Revision, Store};
pub use fork::Fork;
pub use life::Attendance;
pub use reads::TableRead;

use crate::{Error, ErrorKind, Principal, Result, Settled, Token};

const PREFIX: &str = "catalog/transactions/";
const RECORD: RecordType<pb::Transaction> = RecordType::new("transaction", 2);
const WITHOUT_MARKS: RecordType<pb::Transaction> = RecordType::new("transaction", 1);
/// Within a table's metadata folder, where the metadata files lie that only a transaction sees.
pub(crate) const PRIVATE_FOLDER: &str = "transactions";

/// How a principal takes part in a transaction.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Part {
    pub(crate) id: Token,
    pub(crate) stage: Stage,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Stage {
    Open,
    /// Sees the transaction as it was at this revision of the store, even if it has ended since.
    AsOf(Revision),
    /// Commits it, with these writes.
    Publishing(Arc<pb::Transaction>),
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum TransactionError {
    #[error(
        "the transaction was idle for too long and has expired; nothing of it was committed, so ROLLBACK and run it again"
    )]
    Expired,
    #[error("the transaction was rolled back, or its COMMIT failed; nothing of it was committed")]
    RolledBack,
    #[error("the transaction has been committed already; if the session is still in it, COMMIT ends that")]
    Committed,
    #[error("the transaction conflicts with another and was rolled back; run it again ({0})")]
    Conflict(String),
    #[error("the transaction could not be committed and was rolled back; run it again ({0})")]
    Failed(Box<Error>),
    #[error("the transaction began so long ago that the catalog no longer keeps that state; ROLLBACK and run it again")]
    TooOld,
    #[error("another statement changed the transaction at the same time; this one changed nothing, so run it again")]
    Busy,
    #[error("the transaction belongs to another user")]
    Foreign,
    #[error("table {table}: {what} in one transaction is not supported; COMMIT in between")]
    Unsupported { table: String, what: &'static str },
}

impl TransactionError {
    pub(crate) fn kind(&self) -> ErrorKind {
        match self {
            Self::Expired | Self::RolledBack | Self::Conflict(_) | Self::TooOld | Self::Busy => ErrorKind::Conflict,
            Self::Failed(_) => ErrorKind::Conflict,
            Self::Committed => ErrorKind::Invalid,
            Self::Foreign => ErrorKind::Denied,
            Self::Unsupported { .. } => ErrorKind::Unsupported,
        }
    }
}

impl Principal {
    pub fn in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    pub fn transaction(&self) -> Option<Token> {
        self.transaction.as_ref().map(|part| part.id)
    }

    /// Any new token names a transaction, which starts when it is first [attended](crate::Catalog::attend).
    pub fn with_transaction(&self, id: Option<Token>) -> Self {
        Self { transaction: id.map(|id| Part { id, stage: Stage::Open }), ..self.clone() }
    }

    /// For a query that runs later than it was given, when its transaction may have gone on or ended.
    pub fn as_of(&self, revision: Revision) -> Self {
        self.at_stage(Stage::AsOf(revision))
    }

    fn at_stage(&self, stage: Stage) -> Self {
        Self { transaction: self.transaction().map(|id| Part { id, stage }), ..self.clone() }
    }

    /// Whether its commits go no further than its transaction.
    pub(crate) fn is_buffered(&self) -> bool {
        self.transaction.as_ref().is_some_and(|part| !matches!(part.stage, Stage::Publishing(_)))
    }
}

pub(crate) fn key(id: Token) -> String {
    format!("{PREFIX}{id}")
}

/// Why a transaction has no record.
async fn ending(store: &dyn Store, id: Token) -> Result<TransactionError> {
    Ok(match Settled::read(store, &id).await? {
        Some(Settled::Committed(_)) => TransactionError::Committed,
        Some(Settled::Aborted) => TransactionError::RolledBack,
        None => TransactionError::Expired,
    })
}
