//! Starts transactions, keeps them alive while their statements run, and rolls them back.

use std::sync::Arc;
use std::time::Duration;

use calve_proto::store as pb;
use calve_storage::Removal;
use calve_store::{Compare, LeaseId, Op, Store};
use futures::TryStreamExt;
use futures::future::ready;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::{Buffer, PREFIX, PRIVATE_FOLDER, RECORD, Stage, TransactionError, ending};
use crate::readers::floor;
use crate::records::{Backoff, TOKEN, send};
use crate::{Catalog, ObjectId, Principal, Result, Settled, TOKEN_LIFETIME, Token};

/// After a statement that was quicker than this, the renewal at its start is recent enough.
const BRIEF: Duration = Duration::from_millis(250);

/// While this is held, a transaction does not count as idle.
#[derive(Default)]
pub struct Attendance {
    _held: Option<oneshot::Sender<()>>,
}

impl Catalog {
    /// Where the metadata files lie that only a transaction sees, of tables whose own folders are another catalog's.
    pub(crate) fn private_folder(&self) -> String {
        format!("{}/.{PRIVATE_FOLDER}", self.warehouse())
    }

    /// Those of transactions that can no longer be open.
    pub(crate) async fn remove_private_files(&self) -> Result<()> {
        let before_ms = self.now_ms() - 2 * TOKEN_LIFETIME.as_millis() as i64;
        let old = self.storage().list(&self.private_folder()).try_filter(|file| ready(file.modified_ms < before_ms));
        let old: Vec<_> = old.map_ok(|file| file.location).try_collect().await?;
        if !old.is_empty() {
            self.remove(Removal::Files(old)).await?;
        }
        Ok(())
    }

    /// Call this before each statement, and hold the result until the statement has ended. It fails if the session's
    /// transaction or temporary tables are gone. A transaction that has not started takes its snapshot now, and will
    /// expire once it has been left alone for `idle`.
    pub async fn attend(&self, principal: &Principal, idle: Duration) -> Result<Attendance> {
        self.keep_temporary_tables(principal).await?;
        let Some(part) = &principal.transaction else { return Ok(Attendance::default()) };
        // Its COMMIT may have reached another catalog.
        if self.has_connections() {
            self.settle_intent(part.id).await?;
        }
        let (store, mut backoff) = (self.store(), Backoff::default());
        let buffer = loop {
            match Buffer::find(&**store, principal, part.id, None).await? {
                Some(buffer) => match store.renew(buffer.lease()).await {
                    Err(calve_store::Error::LeaseLapsed) => backoff.pause().await?,
                    renewed => break renewed.map(|()| buffer)?,
                },
                None if part.stage != Stage::Open => return Ok(Attendance::default()),
                None => self.start(principal, part.id, idle).await?,
            }
        };
        let (held, released) = oneshot::channel();
        let idle = Duration::from_secs(buffer.record.idle_seconds);
        self.storage().io().spawn(renew_until(released, store.clone(), buffer.lease(), idle));
        Ok(Attendance { _held: Some(held) })
    }

    /// On success the transaction has started, by this call or by another.
    async fn start(&self, principal: &Principal, id: Token, idle: Duration) -> Result<()> {
        let store = &**self.store();
        id.check_fresh(self.now_ms()).map_err(|_| TransactionError::Expired)?;
        // The mark of its start outlasts the record, so that an expired transaction cannot start afresh.
        let marks = [id.key(), id.of_start().key()];
        for mark in &marks {
            if store.get(mark, None).await?.is_some() {
                return Buffer::load(store, principal, id, None).await.map(drop);
            }
        }
        let _running = self.readers.enter();
        let (revision, lease) = (store.revision().await?, store.grant(idle).await?);
        let (user, idle_seconds) = (principal.name().to_owned(), idle.as_secs());
        let record = pb::Transaction { user, revision, lease: lease.0, idle_seconds, ..Default::default() };
        let mut txn = Buffer { id, record: Arc::new(record), stored: None }.save();
        txn.compares.extend(marks.map(Compare::Absent));
        txn.ops.push(Op::put(id.of_start().key(), TOKEN.encode(&pb::TokenOutcome::default())));
        txn.ops.push(floor(lease, revision));
        self.sweep_tokens_when_due();
        send(store, txn).await?;
        Buffer::load(store, principal, id, None).await.map(drop)
    }

    /// Succeeds unless the transaction has been committed, or the store cannot tell.
    pub async fn roll_back(&self, principal: &Principal) -> Result<()> {
        let Some(id) = principal.transaction() else { return Ok(()) };
        let buffer = Buffer::find(&**self.store(), principal, id, None).await?;
        if id.check_fresh(self.now_ms()).is_ok()
            && let Settled::Committed(_) = self.abort(&id).await?
        {
            return Err(TransactionError::Committed.into());
        }
        match buffer {
            Some(buffer) => Ok(self.store().revoke(buffer.lease()).await?),
            None => Ok(()),
        }
    }

    /// Whether the transaction was committed or rolled back. One that merely expired was neither.
    pub async fn transaction_was_ended(&self, id: Token) -> Result<bool> {
        Ok(!matches!(ending(&**self.store(), id).await?, TransactionError::Expired))
    }

    /// Whether an open transaction has read the table and changed it, and so might conflict with a rewrite of its files.
    /// With `or_may_change`, it is enough that it has read it.
    pub async fn is_in_transaction(&self, table: &ObjectId, or_may_change: bool) -> Result<bool> {
        for entry in self.store().list_all(PREFIX, None).await?.entries {
            let record = RECORD.decode(&entry)?;
            if record.reads.contains_key(table.as_str())
                && (or_may_change || record.written.contains_key(table.as_str()))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the principal's transaction has taken its snapshot, and is still open.
    pub async fn transaction_is_running(&self, principal: &Principal) -> Result<bool> {
        let Some(id) = principal.transaction() else { return Ok(false) };
        Ok(Buffer::find(&**self.store(), principal, id, None).await?.is_some())
    }
}

async fn renew_until(mut released: oneshot::Receiver<()>, store: Arc<dyn Store>, lease: LeaseId, idle: Duration) {
    loop {
        let since = Instant::now();
        let is_over = timeout(idle / 3, &mut released).await.is_ok();
        if is_over && since.elapsed() < BRIEF {
            return;
        }
        match store.renew(lease).await {
            Err(calve_store::Error::LeaseLapsed) => return,
            Err(error) => tracing::warn!(%error, "cannot keep a transaction alive"),
            Ok(()) => {}
        }
        if is_over {
            return;
        }
    }
}
