//! Tokens, which make a write happen at most once and tell afterwards how it ended.
//!
//! Every attempt of a write compares its token as absent and stores it, in the transaction that commits. Storing the
//! token as aborted therefore fences off attempts that are still on their way.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use calve_proto::store as pb;
use calve_store::{Compare, Entry, MAX_TXN_OPS, Op, Outcome, Store, Txn};
use uuid::Uuid;

use crate::records::{Backoff, TOKEN, TOKENS};
use crate::{Catalog, Committed, Error, Result, transaction};

/// How long after it was made a token can be committed or settled.
pub const TOKEN_LIFETIME: Duration = Duration::from_secs(3 * 24 * 3600);
/// A record outlives its token by this much, so that a process with a slow clock cannot commit a swept token again.
const CLOCK_MARGIN: Duration = Duration::from_secs(24 * 3600);
const SWEEP_INTERVAL_MS: i64 = 60_000;
const SETTLE_ATTEMPTS: u32 = 3;

/// Names one write across all its attempts. It starts with the time it was made, so tokens sort by age.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Token(Uuid);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Settled {
    Committed(Committed),
    /// No attempt was committed, and none can be any more.
    Aborted,
}

impl Token {
    pub fn random() -> Self {
        Self(Uuid::now_v7())
    }

    pub(crate) fn at(now_ms: i64) -> Self {
        Self(uuid::Builder::from_unix_timestamp_millis(now_ms.try_into().unwrap_or(0), &rand::random()).into_uuid())
    }

    /// A token of the same age, whose record says that the transaction with this one has started.
    pub(crate) fn of_start(&self) -> Self {
        Self(Uuid::from_u128(self.0.as_u128() ^ u128::from(u32::MAX)))
    }

    pub(crate) fn key(&self) -> String {
        format!("{TOKENS}{self}")
    }

    fn is_older_than(&self, age: Duration, now_ms: i64) -> bool {
        let made_ms = self.0.as_u128() >> 80;
        u128::try_from(now_ms).is_ok_and(|now_ms| made_ms + age.as_millis() < now_ms)
    }

    /// Past its lifetime, that a token has no record no longer means that it was not committed.
    pub(crate) fn check_fresh(&self, now_ms: i64) -> Result<()> {
        if self.is_older_than(TOKEN_LIFETIME, now_ms) { Err(Error::TokenExpired(*self)) } else { Ok(()) }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let uuid = Uuid::parse_str(text).ok().filter(|uuid| uuid.get_version_num() == 7);
        uuid.map(Self).ok_or_else(|| Error::InvalidToken(text.to_owned()))
    }
}

impl Settled {
    /// Nothing while the token has no record.
    pub(crate) async fn read(store: &dyn Store, token: &Token) -> Result<Option<Self>> {
        let Some(entry) = store.get(&token.key(), None).await? else { return Ok(None) };
        let outcome = TOKEN.decode(&entry)?;
        Ok(Some(if outcome.committed { Self::Committed(outcome.into()) } else { Self::Aborted }))
    }
}

impl Catalog {
    /// Ends a write for good: finds that it was committed, or else makes sure that it never will be.
    /// Any error is of the kind [`crate::ErrorKind::Unknown`].
    pub async fn abort(&self, token: &Token) -> Result<Settled> {
        let mut backoff = Backoff::default();
        let mut cause = String::new();
        for _ in 0..SETTLE_ATTEMPTS {
            match self.try_abort(token).await {
                Ok(Some(settled)) => return Ok(settled),
                Ok(None) => {}
                Err(error @ (Error::TokenExpired(_) | Error::OutcomeUnknown { .. })) => return Err(error),
                Err(error) => cause = error.to_string(),
            }
            backoff.pause().await?;
        }
        Err(Error::OutcomeUnknown { token: *token, cause })
    }

    async fn try_abort(&self, token: &Token) -> Result<Option<Settled>> {
        let fresh = token.check_fresh(self.now_ms());
        if fresh.is_ok() {
            let aborted = Op::put(token.key(), TOKEN.encode(&pb::TokenOutcome::default()));
            // If the token is a transaction's id, no statement may go on in what can no longer be committed.
            let absent = [token.key(), crate::commit::intent_key(*token)].map(Compare::Absent);
            let txn = Txn::new(absent, [aborted, Op::delete(transaction::key(*token))]);
            match self.store().commit(txn).await {
                Ok(Outcome::Applied(_)) => return Ok(Some(Settled::Aborted)),
                Ok(Outcome::Rejected) => Box::pin(self.settle_intent(*token)).await?,
                // A store that takes no writes, or loses its replies, may still show how the write ended.
                Err(error) => return self.outcome(token).await?.map(Some).ok_or(error.into()),
            }
        }
        match self.outcome(token).await? {
            None => fresh.map(|()| None),
            settled => Ok(settled),
        }
    }

    pub(crate) async fn outcome(&self, token: &Token) -> Result<Option<Settled>> {
        Settled::read(&**self.store(), token).await
    }

    pub(crate) fn note_write(&self) {
        self.lake.has_changed.store(true, Ordering::Relaxed);
        self.sweep_tokens_when_due();
    }

    /// Whoever writes tokens also removes old ones, so they cannot pile up.
    pub(crate) fn sweep_tokens_when_due(&self) {
        let now_ms = self.now_ms();
        let due = |last: i64| (now_ms.saturating_sub(last) >= SWEEP_INTERVAL_MS).then_some(now_ms);
        if self.last_sweep_ms.fetch_update(Ordering::Relaxed, Ordering::Relaxed, due).is_ok() {
            let store = self.store().clone();
            self.storage().io().spawn(async move {
                if let Err(error) = sweep(store, now_ms).await {
                    tracing::warn!(%error, "cannot remove old write tokens");
                }
            });
        }
    }
}

async fn sweep(store: Arc<dyn Store>, now_ms: i64) -> Result<()> {
    let is_old = |entry: &Entry| {
        let token = entry.key.strip_prefix(TOKENS).and_then(|token| token.parse::<Token>().ok());
        token.is_some_and(|token| token.is_older_than(TOKEN_LIFETIME + CLOCK_MARGIN, now_ms))
    };
    loop {
        let oldest = store.list(TOKENS, None, MAX_TXN_OPS, None).await?.entries;
        let deletes: Vec<Op> = oldest.into_iter().filter(is_old).map(|entry| Op::delete(entry.key)).collect();
        if deletes.is_empty() {
            return Ok(());
        }
        let _: Outcome = store.commit(Txn::new([], deletes)).await?;
    }
}
