//! Writes that are applied together, to the store or to a transaction, if nothing that they read has changed.

use std::collections::BTreeMap;
use std::time::Duration;

use calve_proto::store as pb;
use calve_store::{Compare, Entry, Op, Outcome, RecordType, Store, Txn};

use super::{ACCESS, PINS, Reader, TOKEN, access_key, pins_key};
use crate::{Catalog, Error, Principal, Result, Settled, Token};

/// How often a transaction is sent while the store does not say how it went.
const MAX_SENDS: u32 = 3;
/// Each round has a winner, so only a writer that is starved for minutes gets this far.
const MAX_ATTEMPTS: u32 = 1000;

pub(crate) struct Edit {
    /// Sees the store as it was, without this edit's writes.
    pub(crate) before: Reader,
    writes: BTreeMap<String, Op>,
    /// In a transaction, the tables whose pointers this moves, by their ids.
    pub(crate) moved: BTreeMap<String, pb::TableBase>,
    /// In a transaction, the marks that are left for its commit.
    pub(crate) marks: Vec<pb::Mark>,
}

impl Edit {
    pub(crate) fn on(before: Reader) -> Self {
        Self { before, writes: BTreeMap::new(), moved: BTreeMap::new(), marks: Vec::new() }
    }

    /// Reads a record as this edit has left it so far.
    pub(crate) async fn get<M: prost::Message + Default>(&self, kind: &RecordType<M>, key: &str) -> Result<Option<M>> {
        match self.writes.get(key) {
            Some(Op::Put { value, .. }) => Ok(Some(kind.decode(&Entry::unstored(key, value.clone()))?)),
            Some(Op::Delete { .. }) => Ok(None),
            None => self.before.get(kind, key).await,
        }
    }

    pub(crate) async fn pins(&self, table_id: &str) -> Result<pb::TablePins> {
        Ok(self.get(&PINS, &pins_key(table_id)).await?.unwrap_or_default())
    }

    pub(crate) async fn access(&self, id: &str) -> Result<pb::Access> {
        Ok(self.get(&ACCESS, &access_key(id)).await?.unwrap_or_default())
    }

    pub(crate) fn put<M: prost::Message + Default>(&mut self, kind: &RecordType<M>, key: String, record: &M) {
        self.writes.insert(key.clone(), Op::put(key, kind.encode(record)));
    }

    pub(crate) fn put_encoded(&mut self, key: String, record: bytes::Bytes) {
        self.writes.insert(key.clone(), Op::put(key, record));
    }

    pub(crate) fn delete(&mut self, key: String) {
        self.writes.insert(key.clone(), Op::delete(key));
    }

    pub(crate) fn into_txn(self) -> Txn {
        let read = self.before.unchanged();
        match self.before.buffer {
            Some(buffer) => buffer.take(read, self.writes, self.moved, self.marks),
            None => Txn::new(read, self.writes.into_values()),
        }
    }
}

pub(crate) enum Sent {
    Applied,
    /// A comparison failed. The transaction was not applied and never will be.
    Rejected,
    /// It may have been applied, or may still be. Only its token can tell.
    InDoubt(calve_store::Error),
}

/// Sends a transaction, again if the reply is lost. It must compare as absent a token that it writes, which is what
/// keeps two copies from both being applied.
pub(crate) async fn send(store: &dyn Store, txn: Txn) -> Result<Sent> {
    let mut doubt = None;
    for _ in 0..MAX_SENDS {
        match (store.commit(txn.clone()).await, doubt) {
            (Ok(Outcome::Applied(_)), _) => return Ok(Sent::Applied),
            (Ok(Outcome::Rejected), None) => return Ok(Sent::Rejected),
            (Err(error @ calve_store::Error::OutcomeUnknown { .. }), _) => doubt = Some(error),
            (Err(error), None) => return Err(error.into()),
            (_, Some(doubt)) => return Ok(Sent::InDoubt(doubt)),
        }
    }
    Ok(doubt.map_or(Sent::Rejected, Sent::InDoubt))
}

/// Random pauses between attempts, so that writers who collided do not collide again.
#[derive(Default)]
pub(crate) struct Backoff {
    attempts: u32,
}

impl Backoff {
    /// The pause stops growing early: a long one would only hand every round to writers who have not lost yet.
    pub(crate) async fn pause(&mut self) -> Result<()> {
        self.attempts += 1;
        if self.attempts >= MAX_ATTEMPTS {
            return Err(Error::Contended { attempts: self.attempts });
        }
        let longest_ms = 4 << self.attempts.min(5);
        tokio::time::sleep(Duration::from_millis(rand::random_range(0..longest_ms))).await;
        Ok(())
    }
}

impl Catalog {
    /// Runs `change` until it is applied to the state that it read. It is applied once at most, also when replies are
    /// lost, and after any error but [`Error::OutcomeUnknown`] it was not applied.
    pub(crate) async fn edit<T, F>(&self, principal: &Principal, change: impl Fn(Edit) -> F) -> Result<T>
    where
        F: Future<Output = Result<(Edit, T)>>,
    {
        let mut backoff = Backoff::default();
        let mut lost_replies = 0;
        loop {
            let (edit, value) = change(Edit::on(self.reader(principal).await?)).await?;
            let mut txn = edit.into_txn();
            if txn.ops.is_empty() {
                return Ok(value);
            }
            let token = Token::at(self.now_ms());
            txn.compares.push(Compare::Absent(token.key()));
            txn.ops.push(Op::put(token.key(), TOKEN.encode(&pb::TokenOutcome { committed: true, tables: Vec::new() })));
            self.note_write();
            // A grant must be revocable while the warehouse is away.
            if let Err(error @ Error::Storage(calve_storage::Error::Superseded { .. })) = self.check_in_use().await {
                return Err(error);
            }
            match send(&**self.store(), txn).await? {
                Sent::Applied => return Ok(value),
                Sent::Rejected => {}
                Sent::InDoubt(cause) => match self.abort(&token).await? {
                    Settled::Committed(_) => return Ok(value),
                    Settled::Aborted if lost_replies >= MAX_SENDS => return Err(not_applied(cause)),
                    Settled::Aborted => lost_replies += 1,
                },
            }
            backoff.pause().await?;
        }
    }
}

/// The error for a lost reply, once it is certain that the transaction was not applied.
pub(crate) fn not_applied(doubt: calve_store::Error) -> Error {
    match doubt {
        calve_store::Error::OutcomeUnknown { store, cause } => calve_store::Error::Unavailable { store, cause }.into(),
        other => other.into(),
    }
}
