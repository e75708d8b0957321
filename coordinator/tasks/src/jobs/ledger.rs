//! The jobs' keys in the store.
//!
//! A job has a record for as long as it is kept. While it runs it also has a `running` key, by which it is found
//! without reading every record, and an `owner` key under a lease. Whatever ends a job deletes the owner key in the
//! same transaction, and whatever an owner writes compares that key. So a job ends once, in one way.

use std::sync::Arc;

use calve_proto::store::Job as Record;
use calve_proto::v1::{Job, JobState};
use calve_store::{Compare, Entry, LeaseId, Op, Outcome, RecordType, Revision, Store, Txn};

use crate::{Error, Result};

const JOB: RecordType<Record> = RecordType::new("job", 1);
/// The name of a staging folder.
const FOLDER: RecordType<String> = RecordType::new("job folder", 1);

const RECORDS: &str = "jobs/record/";
const RUNNING: &str = "jobs/running/";
const OWNERS: &str = "jobs/owner/";
/// Staging folders that are being filled, before their job has a record.
const FILLING: &str = "jobs/filling/";

const MAX_ERROR_BYTES: usize = 4000;

#[derive(Clone)]
pub(crate) struct Ledger(pub(crate) Arc<dyn Store>);

/// A record, as it was read.
pub(crate) struct Found {
    pub(crate) job: Job,
    pub(crate) record: Record,
    pub(crate) revision: Revision,
}

impl Found {
    fn decode(entry: &Entry) -> Result<Self> {
        let mut record = JOB.decode(entry)?;
        Ok(Self { job: record.status.take().unwrap_or_default(), record, revision: entry.revision })
    }

    pub(crate) fn is_running(&self) -> bool {
        self.job.state() == JobState::Running
    }

    pub(crate) fn unchanged(&self) -> Compare {
        Compare::Revision(record_key(&self.job.job_id), self.revision)
    }
}

pub(crate) fn record_key(id: &str) -> String {
    format!("{RECORDS}{id}")
}

pub(crate) fn owner_key(id: &str) -> String {
    format!("{OWNERS}{id}")
}

pub(crate) fn put(record: &Record, job: Job) -> Op {
    Op::put(record_key(&job.job_id), JOB.encode(&Record { status: Some(job), ..record.clone() }))
}

/// The writes that start a job, or hand it to a new owner.
pub(crate) fn starting(record: &Record, job: Job, lease: LeaseId) -> Vec<Op> {
    let (id, folder) = (&job.job_id, FOLDER.encode(&record.staging));
    vec![
        Op::put(format!("{RUNNING}{id}"), folder.clone()),
        Op::put_leased(owner_key(id), folder, lease),
        put(record, job),
    ]
}

/// The writes that end a job.
pub(crate) fn ending(record: &Record, mut job: Job, state: JobState, error: Option<&Error>) -> Vec<Op> {
    job.set_state(state);
    job.finished_ms = Some(chrono::Utc::now().timestamp_millis());
    job.error = error.map(ToString::to_string).unwrap_or_default();
    job.error.truncate(job.error.floor_char_boundary(MAX_ERROR_BYTES));
    if state != JobState::Succeeded {
        (job.rows, job.deleted_rows, job.data_files, job.data_bytes) = (0, 0, 0, 0);
        job.tables.clear();
    }
    let record = Record { checkpoints: Default::default(), ..record.clone() };
    vec![Op::delete(format!("{RUNNING}{}", job.job_id)), Op::delete(owner_key(&job.job_id)), put(&record, job)]
}

impl Ledger {
    pub(crate) async fn find(&self, id: &str) -> Result<Option<Found>> {
        self.0.get(&record_key(id), None).await?.as_ref().map(Found::decode).transpose()
    }

    /// Records in the order of their ids, and whether there are more.
    pub(crate) async fn page(&self, after: Option<&str>, limit: usize) -> Result<(Vec<Found>, bool)> {
        let page = self.0.list(RECORDS, after.map(record_key).as_deref(), limit, None).await?;
        Ok((page.entries.iter().map(Found::decode).collect::<Result<_>>()?, page.more))
    }

    /// The revision of the transaction, unless a comparison failed.
    pub(crate) async fn write(&self, compares: Vec<Compare>, ops: Vec<Op>) -> Result<Option<Revision>> {
        Ok(match self.0.commit(Txn::new(compares, ops)).await? {
            Outcome::Applied(revision) => Some(revision),
            Outcome::Rejected => None,
        })
    }

    /// Deletes the record of a finished job, unless the job has been submitted again.
    pub(crate) async fn forget(&self, found: &Found) -> Result<()> {
        self.write(vec![found.unchanged()], vec![Op::delete(record_key(&found.job.job_id))]).await.map(drop)
    }

    pub(crate) async fn has_owner(&self, id: &str) -> Result<bool> {
        Ok(self.0.get(&owner_key(id), None).await?.is_some())
    }

    pub(crate) async fn running(&self) -> Result<Vec<String>> {
        let entries = self.0.list_all(RUNNING, None).await?.entries;
        Ok(entries.iter().filter_map(|entry| entry.key.strip_prefix(RUNNING)).map(str::to_owned).collect())
    }

    pub(crate) async fn reserve_folder(&self, folder: &str, lease: LeaseId) -> Result<()> {
        let reservation = Op::put_leased(format!("{FILLING}{folder}"), FOLDER.encode(&folder.to_owned()), lease);
        self.write(Vec::new(), vec![reservation]).await.map(drop)
    }

    /// The staging folders that are being filled, or belong to a running job.
    pub(crate) async fn folders_in_use(&self) -> Result<Vec<String>> {
        let filling = self.0.list_all(FILLING, None).await?;
        let running = self.0.list_all(RUNNING, Some(filling.revision)).await?;
        filling.entries.iter().chain(&running.entries).map(|entry| Ok(FOLDER.decode(entry)?)).collect()
    }
}
