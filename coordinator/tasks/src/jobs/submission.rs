//! A request on its way to becoming a job: it is checked, takes in what the client sends, and is recorded once.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use calve_catalog::{Ident, RoleChoice, TablePath};
use calve_iceberg::MAIN_BRANCH;
use calve_proto::store::{Job as Record, JobInput, JobName, StagedFile};
use calve_proto::v1::{Format, Job, JobState, Mode, ReadOptions, SubmitRequest, TableLoad};
use calve_sql::Session;
use calve_store::{Compare, Lease};
use calve_worker::source::{check_options, describe};
use futures::Stream;
use prost::Message;
use sha2::{Digest, Sha256};
use tokio::task::JoinHandle;
use uuid::Uuid;

use super::ledger::{self, Found};
use super::{Claim, Jobs};
use crate::ingest::load::{self, Step};
use crate::ingest::staging::Staging;
use crate::ingest::{self, MAX_FILES, MAX_TABLES, parts};
use crate::{Error, JobTarget, Placement, Result};

const MAX_ID_BYTES: usize = 200;
const MAX_NAME_BYTES: usize = 4096;

/// Dropping it before [`Submission::submit`] starts nothing, and removes what was staged.
pub struct Submission {
    jobs: Arc<Jobs>,
    session: Session,
    id: String,
    /// Whether the caller knows the id, and so may submit it again.
    pub(super) is_repeatable: bool,
    input: JobInput,
    /// Takes in all that makes this request what it is.
    digest: Sha256,
    staging: Staging,
    /// Keeps the staging folder from being swept. Taken by the job that starts.
    lease: Option<Lease>,
    /// Which of the job's tables the files that are sent are for.
    table_number: usize,
    /// The name and the content so far of the file that is being sent.
    upload: Option<(String, calve_storage::Upload)>,
}

impl Jobs {
    /// Checks a request, which may then be given files or Arrow data.
    pub async fn begin(self: &Arc<Self>, session: &Session, request: SubmitRequest) -> Result<Submission> {
        let SubmitRequest { job_id, table, sources, create, options, mode, key, branch, more_tables } = request;
        if job_id.len() > MAX_ID_BYTES || job_id.contains(char::is_control) {
            return Err(Error::Request("a job id has at most 200 bytes, and no control characters"));
        }
        if more_tables.len() >= MAX_TABLES {
            return Err(Error::Request("a job loads at most 16 tables"));
        }
        let mut input = checked(session, TableLoad { table, sources, create, options, mode, key, branch })?;
        input.more = more_tables.into_iter().map(|load| checked(session, load)).collect::<Result<_>>()?;
        Submission::new(self, session, job_id, input).await
    }
}

fn checked(session: &Session, load: TableLoad) -> Result<JobInput> {
    let TableLoad { table, sources, create, options, mode, key, branch } = load;
    let mode = Mode::try_from(mode).map_err(|_| Error::Mode(mode))?;
    // Another coordinator may have to run the job, and will not have the session.
    if branch.is_empty() && session.wanted_branch() != MAIN_BRANCH {
        return Err(Error::Request("the session's BRANCH does not apply to a job; name the branch in the request"));
    }
    if table.trim().is_empty() || table.len() > MAX_NAME_BYTES {
        return Err(Error::Request("the table's name is empty, or too long"));
    }
    if sources.len() > MAX_FILES {
        return Err(Error::ManyFiles);
    }
    let target = if create { JobTarget::CreateOrAppend } else { JobTarget::Append };
    let mut input = input(session.table_path(&table)?, target, Placement { mode, key, branch })?;
    check_options(input.options.insert(options.unwrap_or_default()))?;
    for source in sources {
        if calve_storage::local_path(&source).is_none() && !source.contains("://") {
            return Err(Error::RelativePath(source));
        }
        input.sources.push(calve_storage::normalize(&source));
    }
    Ok(input)
}

pub(super) fn input(path: TablePath, target: JobTarget, placement: Placement) -> Result<JobInput> {
    let Placement { mode, key, branch } = placement;
    if mode != Mode::Upsert && !key.is_empty() {
        return Err(Error::Request("a key is only for the mode upsert"));
    }
    if branch.len() > MAX_NAME_BYTES || key.iter().map(|name| name.len() + 1).sum::<usize>() > MAX_NAME_BYTES {
        return Err(Error::Request("the branch's name, or those of the key's columns, have over 4096 bytes"));
    }
    let name = |ident: Ident| Some(JobName { value: ident.value, quoted: ident.quoted });
    let (database, schema, table) = (name(path.database), name(path.schema), name(path.table));
    let (target, mode) = (target.into(), mode.into());
    Ok(JobInput { database, schema, table, target, mode, key, branch, ..JobInput::default() })
}

impl Submission {
    pub(super) async fn new(jobs: &Arc<Jobs>, session: &Session, id: String, input: JobInput) -> Result<Self> {
        let id = if id.is_empty() { Uuid::now_v7().to_string() } else { id };
        let mut traced = session.clone();
        let recording = jobs.start_recording(&mut traced, &id);
        match load::authorize(jobs.catalog(), &traced, &input).await {
            Ok(()) => recording.discard(),
            Err(denial) => {
                recording.fail(denial.kind(), &denial);
                return Err(denial);
            }
        }

        // A job that is known gets its answer, however busy the server is.
        if let Err(busy) = jobs.engine.check_room()
            && jobs.ledger.find(&id).await?.is_none()
        {
            return Err(busy.into());
        }

        let table = load::table_path(&input);
        let mut digest = Sha256::new();
        let rest = JobInput { database: None, schema: None, table: None, ..input.clone() };
        digest.update(format!("{}\0{table}\0", session.principal.name()));
        digest.update(rest.encode_length_delimited_to_vec());

        let (lease, staging) = (jobs.lease().await?, Staging::new(jobs.catalog()));
        jobs.ledger.reserve_folder(&staging.name, lease.id()).await?;
        Ok(Self {
            jobs: jobs.clone(),
            session: session.clone(),
            id,
            is_repeatable: true,
            input,
            digest,
            staging,
            lease: Some(lease),
            table_number: 0,
            upload: None,
        })
    }

    /// Spares the client sending data for a table that cannot take it. Says whether the data is of any use.
    pub async fn check_table(&mut self) -> Result<bool> {
        // A job that is known gets its answer, whatever has become of its table.
        if self.jobs.ledger.find(&self.id).await?.is_some() {
            return Ok(true);
        }
        let mut is_of_use = true;
        for part in parts(&self.input) {
            is_of_use &= !matches!(load::step(self.jobs.catalog(), &self.session, part).await?, Step::Nothing);
        }
        Ok(is_of_use)
    }

    pub fn refuse_existing_table(&mut self) {
        self.input.set_target(JobTarget::Create);
    }

    /// Makes the files that follow go to another of the job's tables, counted from 0.
    pub async fn choose_table(&mut self, number: u32) -> Result<()> {
        self.end_file().await?;
        if number as usize > self.input.more.len() {
            return Err(Error::Request("it has no table of that number"));
        }
        self.digest.update(format!("table {number}\0"));
        self.table_number = number as usize;
        Ok(())
    }

    fn chosen(&mut self) -> &mut JobInput {
        match self.table_number.checked_sub(1) {
            Some(other) => &mut self.input.more[other],
            None => &mut self.input,
        }
    }

    /// Begins a file that the client sends, and ends the one before.
    pub async fn start_file(&mut self, name: String) -> Result<()> {
        self.end_file().await?;
        if name.len() > MAX_NAME_BYTES {
            return Err(Error::Request("a file's name has at most 4096 bytes"));
        }
        if parts(&self.input).map(|part| part.staged.len()).sum::<usize>() == MAX_FILES {
            return Err(Error::ManyFiles);
        }
        // The name counts only for what it says about reading the file.
        let mut file = describe(&name, &self.chosen().options.clone().unwrap_or_default())?;
        file.name.clear();
        self.digest.update(file.encode_length_delimited_to_vec());
        self.upload = Some((name, self.staging.writer()?));
        Ok(())
    }

    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let (_, writer) = self.upload.as_mut().ok_or(Error::Request("a file's name must come before its data"))?;
        self.digest.update(&bytes);
        Ok(writer.write(bytes).await?)
    }

    async fn end_file(&mut self) -> Result<()> {
        if let Some((name, mut writer)) = self.upload.take() {
            let (location, size) = writer.finish().await?;
            self.digest.update(size.to_le_bytes());
            self.chosen().staged.push(StagedFile { name, location, size, first_row: 0 });
        }
        Ok(())
    }

    /// Takes the job's whole input from a stream of batches.
    pub async fn stage_arrow<E: Display>(
        &mut self,
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch, E>>,
    ) -> Result<()> {
        let mut options = self.input.options.take().unwrap_or_default();
        if !self.input.sources.is_empty() || options != ReadOptions::default() {
            return Err(Error::Request("a job on Arrow data takes no sources and no options"));
        }
        options.set_format(Format::Arrow);
        self.input.options = Some(options);
        self.input.staged =
            ingest::arrow::stage(&self.staging, schema, batches, self.is_repeatable.then_some(&mut self.digest))
                .await?;
        Ok(())
    }

    /// The columns that a new table would get. No job is started.
    pub async fn preview(mut self) -> Result<calve_iceberg::Schema> {
        self.end_file().await?;
        load::preview(self.jobs.catalog(), &self.session, &self.input, &self.staging).await
    }

    /// Starts the job, unless its id has been submitted before and that job is running or has succeeded.
    pub async fn submit(self) -> Result<Job> {
        let detached = self.jobs.is_server;
        Ok(self.start(detached).await?.0)
    }

    /// It runs to its end even if the caller goes away, so that no job is recorded without being run.
    pub(super) async fn start(self, detached: bool) -> Result<(Job, Option<JoinHandle<Result<u64>>>)> {
        let jobs = self.jobs.clone();
        jobs.tasks.spawn_on(self.record(detached), &jobs.io).await?
    }

    async fn record(mut self, detached: bool) -> Result<(Job, Option<JoinHandle<Result<u64>>>)> {
        self.end_file().await?;
        if parts(&self.input).any(|part| part.sources.is_empty() && part.staged.is_empty()) {
            return Err(Error::Request("it names no files for a table"));
        }
        if detached {
            self.staging.write_input(&self.input).await?;
        }
        let fingerprint = self.digest.clone().finalize().to_vec();
        let RoleChoice { primary: role, is_alone: has_one_role } = self.session.principal.lasting_roles();
        let staging = self.staging.name.clone();
        let record = Record { status: None, fingerprint, staging, detached, role, has_one_role, ..Record::default() };
        let mut job = Job {
            job_id: self.id.clone(),
            table: load::table_path(&self.input).to_string(),
            state: JobState::Running.into(),
            submitted_ms: chrono::Utc::now().timestamp_millis(),
            user: self.session.principal.name().to_owned(),
            ..Job::default()
        };
        let lease = self.lease.as_ref().ok_or(Error::Interrupted)?.id();
        let since = loop {
            let before = self.jobs.ledger.find(&self.id).await?;
            if let Some(before) = &before {
                if before.record.fingerprint != record.fingerprint {
                    return Err(Error::DifferentRequest(self.id.clone()));
                }
                let is_owned = before.is_running() && self.jobs.ledger.has_owner(&self.id).await?;
                if is_owned || before.job.state() == JobState::Succeeded {
                    return Ok((Job { already_submitted: true, ..before.job.clone() }, None));
                }
            }
            job.attempts = before.as_ref().map_or(0, |before| before.job.attempts).saturating_add(1);
            let unchanged =
                before.as_ref().map_or_else(|| Compare::Absent(ledger::record_key(&self.id)), Found::unchanged);
            let unowned = Compare::Absent(ledger::owner_key(&self.id));
            if let Some(since) =
                self.jobs.ledger.write(vec![unchanged, unowned], ledger::starting(&record, job.clone(), lease)).await?
            {
                break since;
            }
        };
        let lease = self.lease.take().ok_or(Error::Interrupted)?;
        let claim = Claim::new(&self.jobs, lease, record, job.clone(), since, self.staging.clone());
        Ok((job, Some(self.jobs.run(claim, self.session.clone(), Some(std::mem::take(&mut self.input))))))
    }
}

impl Drop for Submission {
    fn drop(&mut self) {
        if let Some(lease) = self.lease.take() {
            let staging = self.staging.clone();
            let clean_up = async move {
                staging.remove().await;
                lease.release().await
            };
            self.jobs.tasks.spawn_on(clean_up, &self.jobs.io);
        }
    }
}
