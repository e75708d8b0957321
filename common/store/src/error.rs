//! Store errors, grouped by what the caller does next.

use crate::{MAX_TXN_BYTES, MAX_TXN_OPS, Revision};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// After every error but [`Error::OutcomeUnknown`], a transaction was not applied and never will be.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// Try again later.
    #[error("{store} is unavailable: {cause}")]
    Unavailable { store: String, cause: String },
    /// The transaction may have been applied, or may still be. Only a later transaction can settle that.
    #[error("{store} did not confirm a write, which may or may not have happened: {cause}")]
    OutcomeUnknown { store: String, cause: String },
    /// Start again from the newest revision.
    #[error("revision {revision} of the catalog is no longer kept; run the statement again")]
    TooOld { revision: Revision },
    /// Stop the work that the lease stood for.
    #[error("the lease has lapsed")]
    LeaseLapsed,
    #[error(
        "a transaction of {ops} operations and {bytes} bytes is over the limit of {MAX_TXN_OPS} operations and \
         {MAX_TXN_BYTES} bytes; change fewer objects at once"
    )]
    TooLarge { ops: usize, bytes: usize },
    #[error("invalid store request: {reason}")]
    Invalid { reason: String },
    #[error("{what} has version {found}, and this Calve reads up to {supported}; upgrade Calve")]
    NewerVersion { what: String, found: u32, supported: u32 },
    #[error("{what} is corrupt: {cause}")]
    Corrupt { what: String, cause: String },
}

impl Error {
    pub(crate) fn future_revision(revision: Revision) -> Self {
        Self::Invalid { reason: format!("revision {revision} does not exist yet") }
    }
}
