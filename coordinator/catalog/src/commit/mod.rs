//! The one function through which tables change.
//!
//! A commit waits in its table's [`queue`], and leaves it in a [`batch`]. Each attempt of the batch [`check`]s the
//! changes against the newest state, sees whether their rows lost a [`race`], has [`produce`] write the next metadata,
//! and then tries the [`swap`]. Another engine's change is vetted as [`foreign`] instead, and then goes the same way.
//! For the tables of another catalog, the swap is the [`remote`] one.

mod batch;
mod change;
mod check;
mod foreign;
mod intent;
mod produce;
mod queue;
mod race;
mod remote;
mod swap;
mod thin;
mod turn;

use std::sync::Arc;
use std::time::Instant;

pub use change::{Commit, Committed, CommittedTable, TableChange, Target, Tidying};
pub(crate) use intent::key as intent_key;
pub(crate) use queue::Queues;

use crate::{Catalog, Error, ErrorKind, ObjectPath, Principal, Privileges, Result, Settled};

/// Why a commit did not succeed, before its token is settled.
struct Failure {
    error: Error,
    /// Whether a transaction was sent that may have been applied, or may still be.
    in_doubt: bool,
}

impl Catalog {
    /// Commits once, however often it is called with the same token: a repeat returns the first result. Once started,
    /// it runs to its end even if this future is dropped.
    ///
    /// After an error of the kind [`crate::ErrorKind::Unknown`], only [`Catalog::abort`] or a repeat that succeeds
    /// tells how the write ended. After any other, this call committed nothing.
    pub async fn commit(self: &Arc<Self>, principal: &Principal, mut commit: Commit) -> Result<Committed> {
        commit.marks.extend(principal.receipt.as_deref().cloned());
        let guard = self.guard_now(principal).await?;
        for change in &commit.changes {
            principal.trace.note_change(change);
            // A new table is authorized as it gets its name.
            if let Target::Existing(table) = &change.target {
                if !guard.held_on_table(table, change.privileges()).await?.intersects(Privileges::WRITE) {
                    return Err(guard.denial("a privilege to write", &ObjectPath::Table(table.path())));
                }
                table.check_writable()?;
                if !matches!(change.tidying, Some(Tidying::History(..))) || table.ties.mirrored().is_none() {
                    table.check_decides_rows()?;
                }
                self.check_accepts_writes(&guard.names, table).await?;
                if !change.spares_rows() && !commit.marks.iter().any(|mark| mark.refreshes(&table.id)) {
                    table.check_not_derived()?;
                }
            }
        }
        self.note_reads_of(principal, &commit).await?;
        self.commit_authorized(principal.clone(), commit).await
    }

    /// Runs in a task of its own, so that a caller who hangs up cannot stop it halfway.
    pub(crate) async fn commit_authorized(self: &Arc<Self>, principal: Principal, commit: Commit) -> Result<Committed> {
        self.storage().io().spawn(self.clone().commit_and_count(principal, commit)).await?
    }

    async fn commit_and_count(self: Arc<Self>, principal: Principal, commit: Commit) -> Result<Committed> {
        let started = Instant::now();
        let result = self.submit_and_settle(principal, commit).await;
        let outcome = match result.as_ref().map_err(Error::kind) {
            Ok(_) => "committed",
            Err(ErrorKind::Conflict) => "conflict",
            Err(ErrorKind::Unknown) => "unknown",
            Err(_) => "failed",
        };
        metrics::counter!("calve_commits_total", "outcome" => outcome).increment(1);
        metrics::histogram!("calve_commit_seconds").record(started.elapsed());
        result
    }

    async fn submit_and_settle(self: Arc<Self>, principal: Principal, commit: Commit) -> Result<Committed> {
        self.note_write();
        let token = commit.token;
        let remote = commit.changes.iter().filter(|change| change.target.ties().remote().is_some());
        let remote: Vec<_> = remote.map(|change| change.target.id().clone()).collect();
        let Failure { error, in_doubt } = match queue::submit(&self, principal, commit).await {
            Ok(committed) => return Ok(committed),
            Err(failure) => failure,
        };
        // So that the next attempt is planned on the state that this one lost to.
        for id in remote.iter().filter(|_| error.is_conflict()) {
            if let Err(error) = Box::pin(self.refresh_pointer(id.as_str(), None)).await {
                tracing::debug!(%error, "a table of another catalog stays as it was last seen");
            }
        }
        match error {
            Error::Aborted(_) => return Err(error),
            // Whoever took the work over may still commit it under this token.
            Error::GuardFailed { .. } if !in_doubt => return Err(error),
            // Only the other catalog can tell, and it has just been asked.
            Error::OutcomeUnknown { .. } if !in_doubt => return Err(error),
            // Nothing is on its way, and the store that could not be reached cannot take an abort either.
            Error::Store(calve_store::Error::Unavailable { .. }) if !in_doubt => return Err(error),
            _ => {}
        }
        match self.abort(&token).await {
            Ok(Settled::Committed(committed)) => Ok(committed),
            Err(unknown) if in_doubt => Err(unknown),
            Ok(Settled::Aborted) | Err(_) => Err(error),
        }
    }
}
