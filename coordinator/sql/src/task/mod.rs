//! Tasks: a round runs one task, and then those that come after it.
//!
//! Each run's commits carry a receipt. So whoever takes a round over can tell whether a statement has committed, and
//! makes sure that one which has not never will.

mod schedule;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use calve_catalog::{ErrorKind, Item, Mark, ObjectId, ObjectInfo, ObjectKind, ObjectPath, Principal, Privileges};
use calve_proto::store as pb;
use calve_proto::store::pipeline_object::Part;
use calve_proto::store::run::State;
use futures::TryStreamExt;
use itertools::Itertools;
use uuid::Uuid;

use crate::diff::held;
use crate::parse::Statement;
use crate::query::{Planner, syntax};
use crate::{Engine, Error, Outcome, Result, Session, change, parse};

pub(crate) use self::schedule::Schedule;

/// A run that is cut off this often counts as failed.
const MOST_INTERRUPTIONS: u32 = 5;
const INTERRUPTED: &str = "it was cancelled, or its server stopped";

fn task_of(info: &ObjectInfo) -> Option<&pb::Task> {
    if let Some(Part::Task(task)) = &info.part { Some(task) } else { None }
}

/// The tasks of a schema, by their names.
pub(crate) async fn neighbours(engine: &Engine, path: &ObjectPath) -> Result<BTreeMap<String, ObjectInfo>> {
    let view = engine.catalog.view(&Principal::admin()).await?;
    let all = view.list(&path.parent().unwrap_or_else(|| path.clone()), ObjectKind::Task).await?;
    Ok(all.into_iter().map(|info| (info.name.clone(), info)).collect())
}

/// Fails unless the task, with these before it, has one first task and does not come after itself.
pub(crate) fn check_graph(name: &str, after: &[String], all: &BTreeMap<String, ObjectInfo>) -> Result<()> {
    let (mut next, mut seen, mut firsts) = (after.iter().collect_vec(), HashSet::new(), 0);
    while let Some(earlier) = next.pop() {
        if earlier == name {
            return Err(Error::option("AFTER", "the task would come after itself"));
        }
        if let Some(task) = all.get(earlier).and_then(task_of).filter(|_| seen.insert(earlier)) {
            firsts += usize::from(task.after.is_empty());
            next.extend(&task.after);
        }
    }
    if firsts > 1 {
        Err(Error::option("AFTER", "the tasks before it must all go back to one first task"))
    } else {
        Ok(())
    }
}

/// The time for which a round is due, if one is.
pub(crate) async fn due(
    engine: &Engine,
    item: &Item,
    log: &pb::Runs,
    since_last_look: Duration,
) -> Result<Option<i64>> {
    let (now_ms, Some(task)) = (engine.catalog.now_ms(), task_of(&item.info)) else { return Ok(None) };
    let (None, Some(resumed_ms)) = (log.open_round_ms, task.resumed_ms) else { return Ok(log.open_round_ms) };
    if !task.schedule.is_empty() {
        return Ok(Schedule::parse(&task.schedule)?
            .next_after(resumed_ms, log.checked_ms)
            .filter(|due_ms| *due_ms <= now_ms));
    }
    let is_triggered =
        task.after.is_empty() && !task.condition.is_empty() && since_last_look.as_secs() >= task.trigger_seconds.into();
    // A condition that fails is for the run to report.
    Ok((is_triggered && holds(engine, &owners_session(engine, item, task).await?, task).await.unwrap_or(true))
        .then_some(now_ms))
}

async fn owners_session(engine: &Engine, item: &Item, task: &pb::Task) -> Result<Session> {
    let owner = engine.catalog.view(&Principal::admin()).await?.owner_of(&item.info.id).await?;
    Session::of_object(owner, &item.path, &task.time_zone)
}

pub(crate) async fn holds(engine: &Engine, session: &Session, task: &pb::Task) -> Result<bool> {
    if task.condition.is_empty() {
        return Ok(true);
    }
    let (planner, query) = (
        Planner::new(engine, session).await?,
        syntax::query("SELECT CAST($1 AS BOOLEAN)", None, &[parse::condition(&task.condition)?])?,
    );
    let plan = planner.plan(&planner.bind(&query).await?, None)?.plan;
    Ok(held::collect(&planner, &plan).await?.is_some_and(|rows| rows.column(0).as_boolean().true_count() > 0))
}

#[derive(Clone, Copy)]
struct Round {
    /// When it began. That of each later round is higher.
    ms: i64,
    is_manual: bool,
    /// Its runs are only to be settled, and none is begun.
    is_given_up: bool,
}

/// The first task, whose turn a round of any task after it takes too.
fn root_of(task: &ObjectInfo, all: &BTreeMap<String, ObjectInfo>) -> ObjectId {
    let line = std::iter::successors(Some(task), |task| task_of(task)?.after.iter().find_map(|name| all.get(name)));
    line.take(all.len() + 1).last().unwrap_or(task).id.clone()
}

/// Runs a round to its end, and gives each task's name and last run. Without a time, it is a new one by hand.
pub(crate) async fn run_round(
    engine: &Arc<Engine>,
    session: &Session,
    first: &Item,
    due_ms: Option<i64>,
) -> Result<Vec<(String, pb::Run)>> {
    let (catalog, id) = (&engine.catalog, &first.info.id);
    let place = engine.take_turn(session, &root_of(&first.info, &neighbours(engine, &first.path).await?)).await?;
    let (log, all) = (catalog.runs(id).await?, neighbours(engine, &first.path).await?);
    let is_resumed = |name: &String| all.get(name).and_then(task_of).is_some_and(|task| task.resumed_ms.is_some());
    let newest_ms = log.runs.last().map_or(0, |run| run.scheduled_ms);
    let round = match (log.open_round_ms, due_ms) {
        (Some(ms), Some(_)) => Round { ms, is_manual: log.is_round_manual, is_given_up: log.is_round_manual },
        // Another has run it meanwhile, or suspended it.
        (None, Some(due_ms)) if due_ms <= log.checked_ms || !is_resumed(&first.info.name) => return Ok(Vec::new()),
        (_, due_ms) => {
            Round { ms: catalog.now_ms().max(newest_ms + 1), is_manual: due_ms.is_none(), is_given_up: false }
        }
    };
    let checked_ms = due_ms.filter(|_| !round.is_manual).map_or(log.checked_ms, |due_ms| catalog.now_ms().max(due_ms));
    catalog
        .change_runs(id, &|log| {
            (log.open_round_ms, log.is_round_manual, log.checked_ms) = (Some(round.ms), round.is_manual, checked_ms)
        })
        .await?;
    let (mut next, mut ran) = (Some(first.clone()), Vec::<(String, pb::Run)>::new());
    while let Some(item) = next {
        ran.push((item.info.name.clone(), run(engine, &item, round).await?));
        let state = |name: &String| ran.iter().find(|(it, _)| it == name).map(|(_, run)| run.state());
        // A suspended task holds up none that has another before it.
        let is_ready = |info: &&ObjectInfo| {
            let mut before = task_of(info)
                .into_iter()
                .flat_map(|task| &task.after)
                .filter(|name| state(name).is_some() || is_resumed(name))
                .peekable();
            is_resumed(&info.name)
                && state(&info.name).is_none()
                && before.peek().is_some()
                && before.all(|name| state(name) == Some(State::Succeeded))
        };
        next = match all.values().find(is_ready) {
            Some(info) => {
                catalog.view(&Principal::admin()).await?.item_by_id(info.id.as_str(), Privileges::ANY).await?
            }
            None => None,
        };
    }

    let has_failed = ran.iter().any(|(_, run)| run.state() == State::Failed);
    let failures = if has_failed { log.failures + u32::from(!round.is_manual) } else { 0 };
    let suspends = task_of(&first.info).is_some_and(|task| (1..=failures).contains(&task.most_failures));
    if suspends {
        let suspend = |part: &mut Option<Part>, _: &mut _| {
            if let Some(Part::Task(task)) = part {
                task.resumed_ms = None;
            }
        };
        catalog.alter_item(&Principal::admin(), first, Privileges::OPERATE, &suspend).await?;
    }
    catalog
        .change_runs(id, &|log| (log.open_round_ms, log.failures) = (None, if suspends { 0 } else { failures }))
        .await?;
    change::leave(place).await;
    Ok(ran)
}

/// Fences any earlier attempt. The inner error is the state of a run that must not be attempted.
async fn claim(engine: &Engine, id: &ObjectId, round_ms: i64) -> Result<Result<Mark, State>> {
    loop {
        let receipt = engine.catalog.marked::<pb::Receipt>(id, "").await?;
        if (receipt.record.round_ms, receipt.record.is_committed) > (round_ms, false) {
            return Ok(Err(if receipt.record.round_ms == round_ms { State::Succeeded } else { State::Skipped }));
        }
        let (mark, own) =
            receipt.followed_by(pb::Receipt { attempt: Uuid::new_v4().to_string(), is_committed: false, round_ms });
        match engine.catalog.commit_marks(&Principal::admin(), vec![mark]).await {
            Err(calve_catalog::Error::Fenced) => {}
            claimed => {
                return Ok(claimed
                    .map(|()| Ok(own.followed_by(pb::Receipt { is_committed: true, ..own.record.clone() }).0))?);
            }
        }
    }
}

/// Runs one task for a round, with its retries, unless that has been done.
async fn run(
    engine: &Arc<Engine>,
    item: &Item,
    Round { ms: round_ms, is_manual, is_given_up }: Round,
) -> Result<pb::Run> {
    let (catalog, id, task) = (&engine.catalog, &item.info.id, task_of(&item.info).cloned().unwrap_or_default());
    let note = async |run: &pb::Run| {
        let replace = |log: &mut pb::Runs| {
            log.runs.retain(|it| (it.scheduled_ms, it.attempt) != (run.scheduled_ms, run.attempt));
            log.runs.push(run.clone());
        };
        catalog.change_runs(id, &replace).await
    };
    loop {
        let earlier = catalog.runs(id).await?.runs.into_iter().filter(|run| run.scheduled_ms == round_ms).collect_vec();
        let cut_off = earlier.iter().filter(|run| run.error.as_deref() == Some(INTERRUPTED)).count() as u32;
        let mut run = earlier.last().cloned().unwrap_or_default();
        let may_repeat = run.attempt - cut_off.min(run.attempt) <= task.retries && cut_off < MOST_INTERRUPTIONS;
        let outcome = match run.state() {
            State::Executing if run.attempt > 0 => match claim(engine, id, round_ms).await? {
                Ok(_) => Err(INTERRUPTED.to_owned()),
                Err(state) => Ok((state, None)),
            },
            State::Succeeded | State::Skipped => return Ok(run),
            State::Failed if !may_repeat => return Ok(run),
            _ if is_given_up => return Ok(run),
            _ => {
                run = pb::Run {
                    scheduled_ms: round_ms,
                    started_ms: catalog.now_ms(),
                    attempt: run.attempt + 1,
                    is_manual,
                    ..Default::default()
                };
                let receipt = claim(engine, id, round_ms).await?;
                note(&run).await?;
                match receipt {
                    Err(state) => Ok((state, None)),
                    Ok(receipt) => match attempt(engine, item, &task, receipt).await {
                        Ok(message) => Ok((if message.is_some() { State::Succeeded } else { State::Skipped }, message)),
                        Err(error)
                            if error.kind() == ErrorKind::Unknown
                                && claim(engine, id, round_ms).await? == Err(State::Succeeded) =>
                        {
                            Ok((State::Succeeded, None))
                        }
                        Err(error) => Err(error.to_string()),
                    },
                }
            }
        };
        run.set_state(outcome.as_ref().map_or(State::Failed, |(state, _)| *state));
        (run.finished_ms, run.note, run.error) =
            (Some(catalog.now_ms()), outcome.clone().ok().and_then(|(_, note)| note), outcome.err());
        note(&run).await?;
    }
}

/// What the statement reports. Nothing if the condition does not hold.
async fn attempt(engine: &Arc<Engine>, item: &Item, task: &pb::Task, receipt: Mark) -> Result<Option<String>> {
    let mut session = owners_session(engine, item, task).await?;
    if !holds(engine, &session, task).await? {
        return Ok(None);
    }
    session.principal = session.principal.with_receipt(receipt);
    session.set("statement_timeout_in_seconds", &task.timeout_ms.div_ceil(1000).to_string())?;
    Ok(Some(match engine.execute(&mut session, &Statement::parse(&task.sql)?, None).await? {
        Outcome::Done { message, .. } => message,
        Outcome::Merged(counts) => counts.to_string(),
        Outcome::Report(_, rows) => change::statement::rows_that_were(rows, "copied"),
        Outcome::Token(_) => String::new(),
        Outcome::Rows(rows) => {
            let count = rows
                .batches
                .try_fold(0, |count, batch| std::future::ready(Ok(count + batch.num_rows() as u64)))
                .await?;
            change::statement::rows_that_were(count, "read")
        }
    }))
}
