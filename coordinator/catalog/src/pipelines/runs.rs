//! What each pipe, task and derived table has lately done.

use calve_proto::store as pb;
use calve_store::{Compare, Op, Outcome, RecordType, Txn};

use crate::records::Backoff;
use crate::{Catalog, ObjectId, Result};

const RUNS: RecordType<pb::Runs> = RecordType::new("runs", 1);
/// Each change stores all of them again.
const MOST_RUNS: usize = 50;
const MOST_TEXT_BYTES: usize = 600;

pub(super) fn key(id: &str) -> String {
    format!("runs/{id}")
}

impl Catalog {
    /// The caller has authorized this.
    pub async fn runs(&self, id: &ObjectId) -> Result<pb::Runs> {
        let entry = self.store().get(&key(id.as_str()), None).await?;
        Ok(entry.map(|entry| RUNS.decode(&entry)).transpose()?.unwrap_or_default())
    }

    /// Keeps only the newest runs, and the start of their texts.
    pub async fn change_runs(&self, id: &ObjectId, change: &(dyn Fn(&mut pb::Runs) + Sync)) -> Result<()> {
        let (key, mut backoff) = (key(id.as_str()), Backoff::default());
        loop {
            let entry = self.store().get(&key, None).await?;
            let before = entry.as_ref().map(|entry| RUNS.decode(entry)).transpose()?.unwrap_or_default();
            let mut log = before.clone();
            change(&mut log);
            log.runs.drain(..log.runs.len().saturating_sub(MOST_RUNS));
            for text in log.runs.iter_mut().flat_map(|run| run.error.iter_mut().chain(&mut run.note)) {
                text.truncate(text.floor_char_boundary(MOST_TEXT_BYTES));
            }
            let txn = Txn::new([Compare::unchanged(&key, entry.as_ref())], [Op::put(&key, RUNS.encode(&log))]);
            if log == before || self.store().commit(txn).await? != Outcome::Rejected {
                return Ok(());
            }
            backoff.pause().await?;
        }
    }
}
