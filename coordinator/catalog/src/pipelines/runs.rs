//! What each pipe, task and derived table has lately done.

use calve_proto::store as pb;
use calve_store::RecordType;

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
        Ok(self.newest(&RUNS, &key(id.as_str())).await?.unwrap_or_default())
    }

    /// Keeps only the newest runs, and the start of their texts.
    pub async fn change_runs(&self, id: &ObjectId, change: &(dyn Fn(&mut pb::Runs) + Sync)) -> Result<()> {
        let change_and_trim = |log: &mut pb::Runs| {
            change(log);
            log.runs.drain(..log.runs.len().saturating_sub(MOST_RUNS));
            for text in log.runs.iter_mut().flat_map(|run| run.error.iter_mut().chain(&mut run.note)) {
                text.truncate(text.floor_char_boundary(MOST_TEXT_BYTES));
            }
        };
        self.change_record(&RUNS, &key(id.as_str()), change_and_trim).await
    }
}
