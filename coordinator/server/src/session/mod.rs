//! Sessions that work through any coordinator: a signed token names one, and the store holds what it has changed.
//!
//! A session that has changed nothing has no record. An expired one has none either, and the token's age tells them
//! apart: a record outlives every token of its session by at least [`IDLE_LIFETIME`], so a younger token without a
//! record has never had one.

mod caller;
mod gate;

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use calve_catalog::{Principal, Reach, RoleChoice, Token};
use calve_proto::store::{SessionRecord, SessionState};
use calve_sql::Session;
use calve_store::{Compare, LeaseId, Op, Outcome, RecordType, Revision, Store, Txn};
use moka::sync::Cache;
use tonic::Status;

pub(crate) use self::caller::Caller;
pub(crate) use self::gate::Gate;
use crate::status::{OrStatus, invalid};

pub(crate) const VERSION: u32 = 3;
const IDLE_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// How often a session in use gets its lease renewed or, while it has no record, a new token.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(5 * 60);
/// The excess covers the time between renewals, and coordinators' clocks that differ.
const LEASE_TTL: Duration = Duration::from_secs(IDLE_LIFETIME.as_secs() + 3 * RENEWAL_INTERVAL.as_secs());
const MAX_STATE_BYTES: usize = 64 << 10;

struct Sessions {
    store: Arc<dyn Store>,
    recently_renewed: Cache<i64, ()>,
}

/// A session's record, as one call read it.
#[derive(Clone, Copy)]
struct Stored {
    revision: Revision,
    lease: LeaseId,
    driver_transaction: Option<DriverTransaction>,
}

/// A session's latest transaction from Flight's BeginTransaction, until EndTransaction succeeds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct DriverTransaction {
    /// The id that the driver was given.
    pub(crate) named: Token,
    /// The transaction that it stands for, which is another after COMMIT or ROLLBACK in SQL.
    pub(crate) current: Token,
}

impl Sessions {
    fn new(store: Arc<dyn Store>) -> Self {
        Self { store, recently_renewed: Cache::builder().max_capacity(100_000).time_to_live(RENEWAL_INTERVAL).build() }
    }

    /// The session's state, unless it has the defaults.
    async fn load(&self, id: &str, age: Duration) -> Result<Option<(SessionState, Stored)>, Status> {
        let Some(entry) = self.store.get(&key(id), None).await.or_status()? else {
            return if age < IDLE_LIFETIME { Ok(None) } else { Err(expired()) };
        };
        let record = record_type(VERSION).decode(&entry).or_status()?;
        let state = record.state.ok_or_else(|| Status::unauthenticated("the session was closed; connect again"))?;
        if !self.recently_renewed.contains_key(&record.lease) {
            match self.store.renew(LeaseId(record.lease)).await {
                Err(calve_store::Error::LeaseLapsed) => return Err(expired()),
                renewed => renewed.or_status()?,
            }
            self.recently_renewed.insert(record.lease, ());
        }
        let ids = parse(record.driver_transaction)?.zip(parse(record.current_transaction)?);
        let driver_transaction = ids.map(|(named, current)| DriverTransaction { named, current });
        Ok(Some((state, Stored { revision: entry.revision, lease: LeaseId(record.lease), driver_transaction })))
    }

    /// Replaces the state that a call read. Without a new one, the session is closed.
    async fn save(
        &self,
        id: &str,
        read: Option<Stored>,
        state: Option<SessionState>,
        driver_transaction: Option<DriverTransaction>,
    ) -> Result<(), Status> {
        if state.as_ref().is_some_and(|state| prost::Message::encoded_len(state) > MAX_STATE_BYTES) {
            return Err(invalid(format_args!("a session's settings are limited to {MAX_STATE_BYTES} bytes")));
        }
        let (unchanged, lease) = match read {
            Some(stored) => (Compare::Revision(key(id), stored.revision), stored.lease),
            None => (Compare::Absent(key(id)), self.store.grant(LEASE_TTL).await.or_status()?),
        };
        let kind = record_type(state.as_ref().map_or(1, version_needed));
        let record = SessionRecord {
            state,
            lease: lease.0,
            driver_transaction: driver_transaction.map(|ids| ids.named.to_string()),
            current_transaction: driver_transaction.map(|ids| ids.current.to_string()),
        };
        let put = Op::put_leased(key(id), kind.encode(&record), lease);
        match self.store.commit(Txn::new([unchanged], [put])).await.or_status()? {
            Outcome::Applied(_) => Ok(()),
            Outcome::Rejected => Err(Status::aborted("another call changed the session at the same time; try again")),
        }
    }
}

fn record_type(version: u32) -> RecordType<SessionRecord> {
    RecordType::new("session", version)
}

fn key(id: &str) -> String {
    format!("sessions/state/{id}")
}

fn expired() -> Status {
    let hours = IDLE_LIFETIME.as_secs() / 3600;
    Status::unauthenticated(format!("the session expired after {hours} hours without a call; connect again"))
}

pub(crate) fn to_state(session: &Session) -> SessionState {
    let Session { principal, database, schema, settings, commit_failed } = session.clone();
    SessionState {
        database,
        schema,
        settings: settings.into_iter().collect(),
        transaction: principal.transaction().map(|id| id.to_string()),
        temporary_space: principal.temporary_space().map(|id| id.to_string()),
        role: principal.roles.primary,
        has_one_role: principal.roles.is_alone,
        commit_failed,
    }
}

/// The oldest version that holds all of the state, so that an older Calve serves what it understands.
pub(crate) fn version_needed(state: &SessionState) -> u32 {
    match state {
        SessionState { role: Some(_), .. } | SessionState { has_one_role: true, .. } => 3,
        SessionState { transaction: None, temporary_space: None, .. } => 1,
        _ => 2,
    }
}

fn parse<T: FromStr>(id: Option<String>) -> Result<Option<T>, Status> {
    id.map(|id| id.parse().map_err(|_| invalid("the session's state holds a malformed id"))).transpose()
}

/// Settings are checked again, since a state may come from a client's ticket or from a newer Calve.
pub(crate) fn from_state(principal: Principal, state: SessionState) -> Result<Session, Status> {
    let principal = principal.with_temporary_space(parse(state.temporary_space)?, Reach::Shadow);
    let mut session = Session::new(principal.with_transaction(parse(state.transaction)?));
    (session.database, session.schema, session.commit_failed) = (state.database, state.schema, state.commit_failed);
    session.principal.roles = RoleChoice { primary: state.role, is_alone: state.has_one_role };
    for (name, value) in &state.settings {
        session.set(name, value).or_status()?;
    }
    Ok(session)
}
