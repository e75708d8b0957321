//! Pipes: a COPY that runs with its owner's rights whenever its stage has new files.

use std::hash::{DefaultHasher, Hash, Hasher};

use calve_catalog::{Item, ObjectKind, Principal, Privileges, Trace, View};
use calve_proto::store as pb;
use calve_proto::store::pipeline_object::Part;
use calve_proto::store::run::State;
use itertools::Itertools;

use super::Loading;
use crate::outcome::{counted, time_text};
use crate::parse::{CopyIn, FileStatement, Kind, Name, Statement};
use crate::{Engine, Error, Result, Session};

/// So many files go into one commit.
const MOST_FILES: usize = 1_000;
/// A file on disk is left alone until it has not changed for so long, since it may be half written.
const SETTLING_MS: i64 = 1_000;

/// What a pipe's last look found, so that a stage in which nothing has changed costs only its listing.
#[derive(Debug, Default)]
pub(crate) struct Seen(Option<u64>);

fn copy_of(statement: &Statement) -> Result<&CopyIn> {
    match &*statement.kind {
        Kind::Files(files) if let FileStatement::CopyIn(copy) = &**files => Ok(copy),
        _ => Err(Error::unsupported("a pipe of anything but COPY INTO a table")),
    }
}

/// Fails if the session could not run the pipe's statement.
pub(crate) async fn check(engine: &Engine, session: &Session, pipe: &pb::Pipe) -> Result<()> {
    Loading::new(engine, session, copy_of(&Statement::parse(&pipe.sql)?)?, Some(String::new())).await.map(drop)
}

/// Loads the next of the files that wait, and says how many it loaded and how many are left. By hand, it also tries
/// those again that failed.
pub(crate) async fn poll(
    engine: &Engine,
    item: &Item,
    pipe: &pb::Pipe,
    seen: &mut Seen,
    by_hand: Option<&Trace>,
) -> Result<(pb::Run, u64)> {
    let catalog = &engine.catalog;
    let mut owner = catalog.view(&Principal::admin()).await?.owner_of(&item.info.id).await?;
    owner.trace = by_hand.cloned().unwrap_or_default();
    let started_ms = catalog.now_ms();
    let mut run = pb::Run {
        scheduled_ms: started_ms,
        started_ms,
        attempt: 1,
        is_manual: by_hand.is_some(),
        ..pb::Run::default()
    };
    let loaded = async {
        let (session, statement) =
            (Session::of_object(owner, &item.path, &pipe.time_zone)?, Statement::parse(&pipe.sql)?);
        let loading = Loading::new(engine, &session, copy_of(&statement)?, Some(item.path.dotted())).await?;
        let mut files = loading.place.list(&loading.options.wanted, false).await?;
        let is_local = calve_storage::local_path(&loading.place.root).is_some();
        files.retain(|file| {
            !is_local || by_hand.is_some() || file.info.modified_ms.abs_diff(started_ms) >= SETTLING_MS.unsigned_abs()
        });
        let mut hasher = DefaultHasher::new();
        (
            &loading.table.id,
            files.iter().map(|file| (&file.info.location, file.info.size, &file.info.etag)).collect_vec(),
        )
            .hash(&mut hasher);
        if seen.0 == Some(hasher.finish()) {
            return Ok(0);
        }
        let mut sorted = loading.sort(files, by_hand.is_some()).await?;
        sorted.new.sort_by_key(|file| file.info.modified_ms);
        let left = sorted
            .new
            .split_off(sorted.new.len().min(if by_hand.is_some() { super::MOST_FILES } else { MOST_FILES }))
            .len();
        sorted.changed.truncate(MOST_FILES);
        let entries = loading.load(&sorted).await?;
        seen.0 = entries.is_empty().then(|| hasher.finish());
        let (failed, whole): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.has_failed);
        run.rows_inserted = whole.iter().map(|entry| entry.rows_loaded).sum();
        run.action = whole.last().map(|entry| entry.location.clone()).unwrap_or_default();
        run.note =
            (!entries.is_empty()).then(|| format!("{} loaded, {} failed", counted(whole.len(), "file"), failed.len()));
        run.error =
            failed.first().and_then(|entry| Some(format!("{}: {}", entry.location, entry.errors.first()?.message)));
        Ok::<_, Error>(left as u64)
    };
    let loaded = loaded.await;
    // Whoever got in first has loaded some of the files, and the next look finds the rest.
    if loaded.as_ref().is_err_and(|error| matches!(error, Error::Catalog(cause) if cause.is_conflict()))
        && by_hand.is_none()
    {
        return Ok((run, 1));
    }
    run.set_state(if loaded.is_ok() { State::Succeeded } else { State::Failed });
    (run.finished_ms, run.error) = (Some(catalog.now_ms()), loaded.as_ref().err().map(Error::to_string).or(run.error));
    let note = |log: &mut pb::Runs| {
        let repeats = log.failures > 0 && log.runs.last().is_some_and(|last| last.error == run.error);
        log.runs.extend(((run.note.is_some() || loaded.is_err()) && !repeats).then(|| run.clone()));
        (log.failures, log.pending_files) = (loaded.is_err().into(), *loaded.as_ref().unwrap_or(&log.pending_files));
    };
    catalog.change_runs(&item.info.id, &note).await?;
    loaded.map(|left| (run, left))
}

/// `SYSTEM$PIPE_STATUS`.
pub(crate) async fn status(view: &View, session: &Session, name: &str) -> Result<String> {
    let item = view.item(&session.object(ObjectKind::Pipe, &Name::parse(name)?)?, Privileges::ANY).await?;
    let log = view.catalog().runs(&item.info.id).await?;
    let (loaded, failed) =
        (log.runs.iter().rfind(|run| !run.action.is_empty()), log.runs.iter().rfind(|run| run.error.is_some()));
    let status = serde_json::json!({
        "executionState": state(&item, &log),
        "pendingFileCount": log.pending_files,
        "lastIngestedFilePath": loaded.map(|run| &run.action),
        "lastIngestedTimestamp": loaded.and_then(|run| time_text(run.finished_ms?)),
        "lastError": failed.and_then(|run| run.error.as_ref()),
        "lastErrorTimestamp": failed.and_then(|run| time_text(run.finished_ms?)),
    });
    Ok(status.to_string())
}

pub(crate) fn state(pipe: &Item, log: &pb::Runs) -> &'static str {
    match &pipe.info.part {
        Some(Part::Pipe(pipe)) if pipe.is_paused => "PAUSED",
        _ if log.failures > 0 => "STALLED_EXECUTION_ERROR",
        _ => "RUNNING",
    }
}
