//! What a statement's scans have read, by which its commit, or its transaction's, finds conflicts.

use std::sync::Arc;

use calve_catalog::{Mark, ObjectId, TableRead};
use calve_iceberg::Predicate;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::prelude::SessionConfig;
use parking_lot::Mutex;

/// One for each statement, in the configuration of its session state.
#[derive(Debug, Default)]
pub(crate) struct Reads(Mutex<Log>);

#[derive(Debug, Default)]
struct Log {
    reads: Vec<TableRead>,
    /// How many of them the transaction has been told.
    told: usize,
    /// The new offsets of the streams that were read.
    consumed: Vec<Mark>,
}

impl Reads {
    pub(crate) fn of(config: &SessionConfig) -> Result<Arc<Self>> {
        config.get_extension().ok_or_else(|| internal_datafusion_err!("a plan is being made outside a statement"))
    }

    pub(crate) fn add(&self, read: TableRead) {
        self.0.lock().reads.push(read);
    }

    /// The mark is committed with whatever the statement writes.
    pub(crate) fn consume(&self, mark: Mark) {
        let mut log = self.0.lock();
        log.consumed.retain(|other| other.key() != mark.key());
        log.consumed.push(mark);
    }

    pub(crate) fn consumed(&self) -> Vec<Mark> {
        self.0.lock().consumed.clone()
    }

    pub(crate) fn filters(&self, table: &ObjectId, branch: &str) -> Vec<Predicate> {
        let log = self.0.lock();
        let reads = log.reads.iter().filter(|read| read.table.id == *table && read.branch == branch);
        reads.map(|read| read.filter.clone()).collect()
    }

    /// Those that were added since the last call.
    pub(super) fn untold(&self) -> Vec<TableRead> {
        let mut log = self.0.lock();
        let all = log.reads.len();
        let told = std::mem::replace(&mut log.told, all);
        log.reads[told..].to_vec()
    }
}
