//! The store in a SQLite file, which several processes on one machine can share.

mod tables;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tokio::sync::Mutex;

use self::tables::Fault;
use crate::store::key_range;
use crate::{Entry, Error, LeaseId, Outcome, Page, Result, Revision, Store, Txn};

/// How many revisions back a read can go.
const HISTORY: Revision = 10_000;
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// SQLite cannot tell one process of another's write, so watches poll.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct SqliteStore {
    name: String,
    history: Revision,
    /// Apart from the writer, so that reads never wait for a sync or for another process's lock.
    reader: Arc<Mutex<Connection>>,
    writer: Arc<Mutex<Connection>>,
}

impl SqliteStore {
    /// Creates the file, and its directory, on first use.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with_history(path, HISTORY).await
    }

    /// Keeps `history` revisions before the newest.
    pub async fn open_with_history(path: impl AsRef<Path>, history: Revision) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let name = format!("the catalog database {}", path.display());
        let opened = tokio::task::spawn_blocking(move || connect_both(path)).await;
        let (reader, writer) = opened.map_err(|e| unavailable(&name, e))?.map_err(|fault| error(&name, fault))?;
        Ok(Self { name, history, reader: Arc::new(Mutex::new(reader)), writer: Arc::new(Mutex::new(writer)) })
    }

    /// Runs `query` on one state of the file, in which no lease is overdue.
    async fn read<T, Q>(&self, query: Q) -> Result<T>
    where
        T: Send + 'static,
        Q: FnOnce(&Connection) -> Result<T, Fault> + Clone + Send + 'static,
    {
        let first_try = query.clone();
        let unless_overdue =
            move |db: &Connection| tables::overdue_leases(db)?.is_empty().then(|| first_try(db)).transpose();
        if let Some(value) = self.read_as_it_is(unless_overdue).await? {
            return Ok(value);
        }
        match self.write(query.clone()).await {
            // On a full disk no lease can end. That only makes its keys late to go, so reads need not fail too.
            Err(Error::Unavailable { .. } | Error::OutcomeUnknown { .. }) => self.read_as_it_is(query).await,
            written => written,
        }
    }

    async fn read_as_it_is<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        let mut connection = self.reader.clone().lock_owned().await;
        let read = tokio::task::spawn_blocking(move || query(&*connection.transaction()?));
        read.await.map_err(|e| unavailable(&self.name, e))?.map_err(|fault| error(&self.name, fault))
    }

    /// Runs `change` under the write lock. No process may be left to end a dead one's leases, so every write does.
    async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        let mut connection = self.writer.clone().lock_owned().await;
        let (name, history) = (self.name.clone(), self.history);
        let written = tokio::task::spawn_blocking(move || {
            let prepare = || {
                let txn = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
                for lease in tables::overdue_leases(&txn)? {
                    tables::revoke(&txn, lease)?;
                }
                let value = change(&txn)?;
                tables::compact(&txn, history)?;
                Ok((value, txn.commit()))
            };
            let (value, committed) = prepare().map_err(|fault| error(&name, fault))?;
            committed.map(|()| value).map_err(|e| match e.sqlite_error_code() {
                // The log's last frame is what commits, so a write to it that failed has committed nothing.
                Some(ErrorCode::DiskFull) => unavailable(&name, e),
                // After a failed sync the log may hold the transaction all the same.
                _ => Error::OutcomeUnknown { store: name, cause: e.to_string() },
            })
        });
        written.await.map_err(|e| Error::OutcomeUnknown { store: self.name.clone(), cause: e.to_string() })?
    }
}

fn connect_both(path: PathBuf) -> Result<(Connection, Connection), Fault> {
    // An absolute path is never taken for a URI or for ":memory:".
    let path = std::path::absolute(path)?;
    if let Some(directory) = path.parent() {
        std::fs::create_dir_all(directory)?;
    }
    let deadline = Instant::now() + BUSY_TIMEOUT;
    let mut writer = loop {
        match connect(&path) {
            // Switching a new file to WAL does not wait for other processes that are doing the same.
            Err(e) if e.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5));
            }
            connected => break connected?,
        }
    };
    tables::create(&mut writer)?;
    Ok((connect(&path)?, writer))
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
    Ok(connection)
}

fn unavailable(name: &str, cause: impl ToString) -> Error {
    Error::Unavailable { store: name.to_owned(), cause: cause.to_string() }
}

fn error(name: &str, fault: Fault) -> Error {
    match fault {
        Fault::Refused(error) => error,
        Fault::Io(cause) => unavailable(name, cause),
        Fault::Sqlite(cause) => match cause.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Error::Corrupt { what: name.to_owned(), cause: cause.to_string() }
            }
            _ => unavailable(name, cause),
        },
    }
}

/// For calls that are safe to repeat, where an unknown outcome is just a failure.
fn settled(error: Error) -> Error {
    match error {
        Error::OutcomeUnknown { store, cause } => Error::Unavailable { store, cause },
        other => other,
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn revision(&self) -> Result<Revision> {
        self.read(|db| tables::readable(db, None)).await
    }

    async fn get(&self, key: &str, at: Option<Revision>) -> Result<Option<Entry>> {
        let key = key.to_owned();
        self.read(move |db| tables::get(db, &key, tables::readable(db, at)?)).await
    }

    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize, at: Option<Revision>) -> Result<Page> {
        let range = key_range(prefix, after);
        self.read(move |db| tables::list(db, &range, limit.max(1), tables::readable(db, at)?)).await
    }

    async fn commit(&self, txn: Txn) -> Result<Outcome> {
        txn.check()?;
        self.write(move |db| tables::apply(db, &txn)).await
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        self.write(move |db| tables::grant(db, ttl)).await.map_err(settled)
    }

    async fn renew(&self, lease: LeaseId) -> Result<()> {
        self.write(move |db| tables::renew(db, lease)).await.map_err(settled)
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        self.write(move |db| tables::revoke(db, lease)).await.map_err(settled)
    }

    async fn changed(&self, prefix: &str, mut after: Revision) -> Result<()> {
        loop {
            let range = key_range(prefix, None);
            match self.read(move |db| tables::unchanged_until(db, &range, after)).await? {
                Some(newest) => after = newest,
                None => return Ok(()),
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
