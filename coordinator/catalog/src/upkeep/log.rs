//! What upkeep has done to each table, and why it last failed.

use calve_proto::store::{UpkeepLog, UpkeepRun};
use calve_store::RecordType;

use crate::records::ACCOUNT_ID;
use crate::{Catalog, Result};

/// Stands for a table's id in the log of purges.
pub const ACCOUNT_LOG: &str = ACCOUNT_ID;
const LOG: RecordType<UpkeepLog> = RecordType::new("upkeep-log", 1);
const MOST_RUNS: usize = 50;
const MOST_ERROR_BYTES: usize = 1000;

pub(super) fn key(table_id: &str) -> String {
    format!("upkeep/logs/{table_id}")
}

impl Catalog {
    pub async fn upkeep_log(&self, table_id: &str) -> Result<UpkeepLog> {
        Ok(self.newest(&LOG, &key(table_id)).await?.unwrap_or_default())
    }

    pub async fn change_upkeep_log(&self, table_id: &str, change: impl Fn(&mut UpkeepLog)) -> Result<()> {
        self.change_record(&LOG, &key(table_id), change).await
    }

    /// Of a run that `is_idle`, only the time is kept. One that repeats the last one's complaint takes its place.
    pub async fn log_upkeep(&self, table_id: &str, mut run: UpkeepRun, is_idle: bool) -> Result<()> {
        run.error.iter_mut().for_each(|error| error.truncate(error.floor_char_boundary(MOST_ERROR_BYTES)));
        let has_gained = run.files_replaced + run.files_deleted > 0;
        let timeless = |run: &UpkeepRun| UpkeepRun { started_ms: 0, elapsed_ms: 0, ..run.clone() };
        let add = |log: &mut UpkeepLog| {
            let action = log.actions.entry(run.action.clone()).or_default();
            (action.started_ms, action.error) = (run.started_ms, run.error.clone().unwrap_or_default());
            let in_a_row =
                |count: u32, holds| if holds { if has_gained { 1 } else { count.saturating_add(1) } } else { 0 };
            action.failures = in_a_row(action.failures, run.error.is_some());
            action.waits = in_a_row(action.waits, run.note.is_some());
            if !is_idle {
                log.runs.pop_if(|last| (run.note.is_some() || run.error.is_some()) && timeless(last) == timeless(&run));
                log.runs.push(run.clone());
                log.runs.drain(..log.runs.len().saturating_sub(MOST_RUNS));
            }
        };
        self.change_upkeep_log(table_id, add).await
    }
}
