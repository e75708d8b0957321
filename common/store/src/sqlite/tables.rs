//! The SQLite tables, and the statements on them. The caller holds the transaction.
//!
//! A row of `versions` is a key's value from revision `since` up to, but not including, revision `until`.

use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior, params};

use crate::{Entry, Error, LeaseId, Op, Outcome, Page, Revision, Txn};

const LAYOUT_VERSION: u32 = 1;
const LAYOUT: &str = "
    CREATE TABLE state (revision INTEGER NOT NULL, oldest INTEGER NOT NULL);
    INSERT INTO state VALUES (1, 1);
    CREATE TABLE versions (
        key BLOB NOT NULL, since INTEGER NOT NULL, until INTEGER, value BLOB NOT NULL, lease INTEGER,
        PRIMARY KEY (key, since)
    );
    CREATE UNIQUE INDEX current ON versions (key) WHERE until IS NULL;
    CREATE INDEX superseded ON versions (until) WHERE until IS NOT NULL;
    CREATE INDEX leased ON versions (lease) WHERE until IS NULL AND lease IS NOT NULL;
    CREATE TABLE leases (id INTEGER PRIMARY KEY AUTOINCREMENT, ttl_ms INTEGER NOT NULL, expires_ms INTEGER NOT NULL);";

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Refused(#[from] Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

type Result<T> = std::result::Result<T, Fault>;
type KeyRange = (Vec<u8>, Vec<u8>);

pub(super) fn create(db: &mut Connection) -> Result<()> {
    let txn = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    match txn.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 => {
            txn.execute_batch(LAYOUT)?;
            txn.pragma_update(None, "user_version", LAYOUT_VERSION)?;
        }
        LAYOUT_VERSION => {}
        found => {
            let what = format!("the catalog database {}", txn.path().unwrap_or_default());
            return Err(Error::NewerVersion { what, found, supported: LAYOUT_VERSION }.into());
        }
    }
    Ok(txn.commit()?)
}

/// The revision to read: `at` if it is kept, or else the newest.
pub(super) fn readable(db: &Connection, at: Option<Revision>) -> Result<Revision> {
    let mut state = db.prepare_cached("SELECT revision, oldest FROM state")?;
    let (newest, oldest): (Revision, Revision) = state.query_row([], |row| row.try_into())?;
    match at.unwrap_or(newest) {
        revision if revision < oldest => Err(Error::TooOld { revision }.into()),
        revision if revision > newest => Err(Error::future_revision(revision).into()),
        revision => Ok(revision),
    }
}

fn entry(row: &Row<'_>) -> rusqlite::Result<Entry> {
    let (key, value, revision, is_leased): (Vec<u8>, Vec<u8>, Revision, bool) = row.try_into()?;
    Ok(Entry { key: String::from_utf8_lossy(&key).into_owned(), value: value.into(), revision, is_leased })
}

pub(super) fn get(db: &Connection, key: &str, at: Revision) -> Result<Option<Entry>> {
    let mut select = db.prepare_cached(
        "SELECT key, value, since, lease IS NOT NULL FROM versions WHERE key = ?1 AND since <= ?2 AND (until IS NULL OR until > ?2)
         ORDER BY since DESC LIMIT 1",
    )?;
    Ok(select.query_row(params![key.as_bytes(), at], entry).optional()?)
}

pub(super) fn list(db: &Connection, (start, end): &KeyRange, limit: usize, at: Revision) -> Result<Page> {
    let mut select = db.prepare_cached(
        "SELECT key, value, since, lease IS NOT NULL FROM versions
         WHERE key >= ?1 AND key < ?2 AND since <= ?3 AND (until IS NULL OR until > ?3) ORDER BY key",
    )?;
    let mut rows = select.query_map(params![start, end, at], entry)?;
    let entries = rows.by_ref().take(limit).collect::<rusqlite::Result<Vec<_>>>()?;
    let more = entries.len() == limit && rows.next().transpose()?.is_some();
    Ok(Page { entries, more, revision: at })
}

/// The newest revision, if nothing in the range has changed since `after`.
pub(super) fn unchanged_until(db: &Connection, (start, end): &KeyRange, after: Revision) -> Result<Option<Revision>> {
    let newest = readable(db, None)?;
    let mut changes =
        db.prepare_cached("SELECT 1 FROM versions WHERE key >= ?1 AND key < ?2 AND (since > ?3 OR until > ?3)")?;
    let changed = readable(db, Some(after))? < newest && changes.exists(params![start, end, after])?;
    Ok((!changed).then_some(newest))
}

pub(super) fn apply(db: &Connection, txn: &Txn) -> Result<Outcome> {
    let mut current = db.prepare_cached("SELECT since FROM versions WHERE key = ?1 AND until IS NULL")?;
    for compare in &txn.compares {
        if current.query_row([compare.key().as_bytes()], |row| row.get(0)).optional()? != compare.expected() {
            return Ok(Outcome::Rejected);
        }
    }
    let next = readable(db, None)? + 1;
    let mut close = db.prepare_cached("UPDATE versions SET until = ?2 WHERE key = ?1 AND until IS NULL")?;
    let mut insert = db.prepare_cached("INSERT INTO versions (key, since, value, lease) VALUES (?1, ?2, ?3, ?4)")?;
    let mut changes = 0;
    for op in &txn.ops {
        changes += close.execute(params![op.key().as_bytes(), next])?;
        if let Op::Put { key, value, lease } = op {
            if let Some(lease) = lease
                && !db.prepare_cached("SELECT 1 FROM leases WHERE id = ?1")?.exists([lease.0])?
            {
                return Err(Error::LeaseLapsed.into());
            }
            changes += insert.execute(params![key.as_bytes(), next, &value[..], lease.map(|lease| lease.0)])?;
        }
    }
    advance(db, changes).map(Outcome::Applied)
}

/// As in etcd, the revision moves only when something changed.
fn advance(db: &Connection, changes: usize) -> Result<Revision> {
    if changes > 0 {
        db.prepare_cached("UPDATE state SET revision = revision + 1")?.execute([])?;
    }
    readable(db, None)
}

pub(super) fn compact(db: &Connection, history: Revision) -> Result<()> {
    if db.prepare_cached("UPDATE state SET oldest = revision - ?1 WHERE oldest < revision - ?1")?.execute([history])?
        > 0
    {
        db.prepare_cached("DELETE FROM versions WHERE until <= (SELECT oldest FROM state)")?.execute([])?;
    }
    Ok(())
}

fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// Leases run on the wall clock, the only one that processes share and that outlasts a restart.
fn now_ms() -> i64 {
    millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub(super) fn grant(db: &Connection, ttl: Duration) -> Result<LeaseId> {
    db.execute("INSERT INTO leases (ttl_ms, expires_ms) VALUES (?1, ?1 + ?2)", [millis(ttl), now_ms()])?;
    Ok(LeaseId(db.last_insert_rowid()))
}

pub(super) fn renew(db: &Connection, lease: LeaseId) -> Result<()> {
    match db.execute("UPDATE leases SET expires_ms = ttl_ms + ?2 WHERE id = ?1", [lease.0, now_ms()])? {
        0 => Err(Error::LeaseLapsed.into()),
        _ => Ok(()),
    }
}

pub(super) fn revoke(db: &Connection, lease: LeaseId) -> Result<()> {
    db.execute("DELETE FROM leases WHERE id = ?1", [lease.0])?;
    let close = "UPDATE versions SET until = (SELECT revision + 1 FROM state) WHERE lease = ?1 AND until IS NULL";
    advance(db, db.execute(close, [lease.0])?).map(drop)
}

pub(super) fn overdue_leases(db: &Connection) -> Result<Vec<LeaseId>> {
    let mut select = db.prepare_cached("SELECT id FROM leases WHERE expires_ms <= ?1")?;
    Ok(select.query_map([now_ms()], |row| row.get(0).map(LeaseId))?.collect::<rusqlite::Result<_>>()?)
}
