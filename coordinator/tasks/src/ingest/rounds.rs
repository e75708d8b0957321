//! Writes a table's share of a job in rounds, and notes each finished one, so that a failure costs only the last.

use std::collections::HashMap;

use calve_catalog::Target;
use calve_iceberg::{DataFile, properties};
use calve_proto::plan::FileTask;
use calve_proto::store::JobCheckpoint;
use calve_sql::{Engine, Progress, Session};
use calve_store::{Entry, RecordType};
use prost::Message;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::Result;
use crate::jobs::Claim;

const CHECKPOINT: RecordType<JobCheckpoint> = RecordType::new("job checkpoint", 1);
/// Each round ends every open file, so a thread should read enough in one to fill some.
const FILES_PER_THREAD: u64 = 2;
const LEAST_BYTES_PER_THREAD: u64 = 2 << 20;

pub(super) struct Rounds<'a> {
    claim: &'a Claim,
    /// Which of the job's tables this is.
    number: u32,
    /// Those of earlier runs, newest first.
    checkpoints: Vec<JobCheckpoint>,
}

impl<'a> Rounds<'a> {
    pub(super) async fn resume(claim: &'a Claim, number: u32) -> Result<Self> {
        let (mut checkpoints, mut location) = (Vec::new(), claim.checkpoint(number));
        while !location.is_empty() {
            let bytes = claim.staging.read(&location).await?;
            let checkpoint = CHECKPOINT.decode(&Entry::unstored(location, bytes))?;
            location = checkpoint.previous.clone();
            checkpoints.push(checkpoint);
        }
        Ok(Self { claim, number, checkpoints })
    }

    /// The id of the table that an earlier run was about to create, and has written files for.
    pub(super) fn new_table_id(&self) -> Option<Uuid> {
        self.checkpoints.first()?.table_id.parse().ok()
    }

    pub(super) async fn write(
        self,
        engine: &Engine,
        session: &Session,
        target: &Target,
        tasks: Vec<FileTask>,
        report: &(dyn Fn(Progress) + Send + Sync),
    ) -> Result<Vec<DataFile>> {
        let layout = layout_of(target);
        let (mut files, mut tasks) = self.finished(&layout, &tasks)?.unwrap_or_else(|| {
            self.claim.note_checkpoint(self.number, String::new());
            (Vec::new(), tasks)
        });
        let file_size = properties::target_file_size(&target.write_properties()).map_err(calve_sql::Error::from)?;
        let per_thread = (file_size as u64).saturating_mul(FILES_PER_THREAD).max(LEAST_BYTES_PER_THREAD);
        // So little is one round, and not worth a checkpoint.
        let is_small = tasks.iter().map(weight).sum::<u64>() < LEAST_BYTES_PER_THREAD;
        while !tasks.is_empty() {
            let threads = engine.total_threads(session).await?;
            let rest = tasks.split_off(round_length(&tasks, threads, per_thread));
            let (digests, before) = (tasks.iter().map(digest).collect(), Progress::of(&files));
            report(before);
            let written = engine.write_files(session, target, tasks, &|progress| report(before + progress)).await?;
            if is_small && rest.is_empty() {
                files.extend(written);
                break;
            }
            let checkpoint = JobCheckpoint {
                previous: self.claim.checkpoint(self.number),
                table_id: if matches!(target, Target::New(_)) { target.id().to_string() } else { String::new() },
                layout: layout.clone(),
                tasks: digests,
                files: written.iter().map(DataFile::to_bytes).collect(),
            };
            self.claim.note_checkpoint(self.number, self.claim.staging.put(CHECKPOINT.encode(&checkpoint)).await?);
            files.extend(written);
            tasks = rest;
            if !tasks.is_empty() {
                self.claim.check_not_leaving()?;
            }
        }
        Ok(files)
    }

    /// The files of earlier runs and the tasks that they leave, unless the table or a source has changed since.
    fn finished(&self, layout: &[u8], tasks: &[FileTask]) -> Result<Option<(Vec<DataFile>, Vec<FileTask>)>> {
        if self.checkpoints.is_empty() || self.checkpoints.iter().any(|checkpoint| checkpoint.layout != layout) {
            return Ok(None);
        }
        let mut done = HashMap::<&[u8], usize>::new();
        self.checkpoints.iter().flat_map(|it| &it.tasks).for_each(|task| *done.entry(task).or_default() += 1);
        let is_left = |task: &&FileTask| match done.get_mut(&digest(task)[..]) {
            Some(times @ 1..) => {
                *times -= 1;
                false
            }
            _ => true,
        };
        let left: Vec<_> = tasks.iter().filter(is_left).cloned().collect();
        if done.values().any(|&times| times > 0) {
            return Ok(None);
        }
        let files = self.checkpoints.iter().rev().flat_map(|it| &it.files).map(|file| DataFile::from_bytes(file));
        Ok(Some((files.collect::<Result<_, _>>().map_err(calve_sql::Error::from)?, left)))
    }
}

fn weight(task: &FileTask) -> u64 {
    task.end.saturating_sub(task.start)
}

fn digest(task: &FileTask) -> Vec<u8> {
    Sha256::digest(task.encode_to_vec()).to_vec()
}

fn layout_of(target: &Target) -> Vec<u8> {
    let table = target.metadata();
    let layout = (table.uuid(), table.location(), table.current_schema().fields(), table.default_spec().spec_id);
    Sha256::digest(format!("{layout:?}")).to_vec()
}

/// How many tasks from the front make a round: enough for every thread, and all if little would be left.
fn round_length(tasks: &[FileTask], threads: usize, per_thread: u64) -> usize {
    let wanted = per_thread.saturating_mul(threads as u64);
    let mut bytes = 0;
    let is_enough = |(at, task)| {
        bytes += weight(task);
        bytes >= wanted && at + 1 >= threads
    };
    let length = tasks.iter().enumerate().position(is_enough).map_or(tasks.len(), |last| last + 1);
    let rest = &tasks[length..];
    if rest.len() < threads || rest.iter().map(weight).sum::<u64>() < wanted / 2 { tasks.len() } else { length }
}
