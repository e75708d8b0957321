//! A transactional key-value store with revisions, leases and watches, over SQLite or etcd.

mod error;
mod etcd;
mod lease;
mod recent;
mod record;
mod secret;
mod sqlite;
mod store;
mod txn;
mod watch;

pub use error::{Error, Result};
pub use etcd::{EtcdOptions, EtcdStore};
pub use lease::Lease;
pub use recent::RecentReads;
pub use record::RecordType;
pub use secret::{CLUSTER_SECRET, SESSION_SECRET, shared_secret};
pub use sqlite::SqliteStore;
pub use store::{Entry, LeaseId, Page, Revision, Store};
pub use txn::{Compare, MAX_TXN_BYTES, MAX_TXN_OPS, Op, Outcome, Txn};
pub use watch::watch;
