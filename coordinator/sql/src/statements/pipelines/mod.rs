//! Creates, alters and shows the objects of pipelines.

pub(super) mod definition;
pub(super) mod history;
pub(super) mod links;
mod options;
pub(super) mod show;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use calve_catalog::parameters::Settings;
use calve_catalog::{CreateMode, ErrorKind, Item, ObjectKind, ObjectPath, Privileges, View};
use calve_iceberg::FormatVersion;
use calve_proto::store as pb;
use calve_proto::store::pipeline_object::Part;
use futures::future::BoxFuture;
use itertools::Itertools;

use self::options::Setting;
use crate::change::statement::rows_that_were;
use crate::load::pipe;
use crate::outcome::{created, missing};
use crate::parse::{Body, Given, PipelineStatement, Step};
use crate::query::Planner;
use crate::statements::listing::FoundSchema;
use crate::{Engine, Error, Outcome, Result, Session, derived, task};

pub(crate) fn run<'a>(
    engine: &'a Arc<Engine>,
    session: &'a Session,
    statement: &'a PipelineStatement,
) -> BoxFuture<'a, Result<Outcome>> {
    Box::pin(async move {
        match statement {
            PipelineStatement::CreateDerived { table, is_view } => {
                derived::create::run(engine, session, table, *is_view).await
            }
            PipelineStatement::Create { kind, name, mode, options, body } => {
                create(engine, session, (session.object(*kind, name)?, *mode), options.clone(), body).await
            }
            PipelineStatement::Alter { kind, name, if_exists, step } => {
                let path = session.object(*kind, name)?;
                if *if_exists
                    && let Err(calve_catalog::Error::NotFound(_)) =
                        engine.catalog.view(&session.principal).await?.item(&path, Privileges::ANY).await
                {
                    return Ok(Outcome::done(missing(path)));
                }
                let mut step = step.clone();
                let comment = step.take_comment()?;
                let outcome = if matches!(step, Step::Refresh) {
                    refresh(engine, session, &path).await?
                } else {
                    change(engine, session, &path, &step).await?
                };
                if comment.is_some() {
                    let settings = Settings { comment, ..Settings::default() };
                    engine.catalog.alter_settings(&session.principal, &path, &settings).await?;
                }
                Ok(outcome)
            }
            PipelineStatement::ExecuteTask(name) => {
                let first = to_operate(engine, session, &session.object(ObjectKind::Task, name)?).await?;
                let runs = task::run_round(engine, session, &first, None).await?;
                if let Some((name, error)) = runs.iter().find_map(|(name, run)| Some((name, run.error.as_ref()?))) {
                    return Err(Error::Job {
                        kind: ErrorKind::Invalid,
                        message: format!("task {name} failed: {error}"),
                    });
                }
                let line =
                    |(name, run): &(String, pb::Run)| format!("task {name} {}", history::state(run).to_lowercase());
                Ok(Outcome::done(runs.iter().map(line).join(", ")))
            }
        }
    })
}

/// The objects of a kind in these schemas, or in the account.
pub(super) async fn find(
    view: &View,
    kind: ObjectKind,
    schemas: &[FoundSchema],
    wanted: impl Fn(&str) -> bool,
) -> Result<Vec<Item>> {
    let mut infos = if kind.depth() == 1 { view.globals(kind).await? } else { Vec::new() };
    for schema in schemas.iter().filter(|_| kind.depth() > 1) {
        infos.extend(view.list(&ObjectPath::Schema(schema.path()), kind).await?);
    }
    infos.retain(|info| wanted(&info.name) && (kind != ObjectKind::Table || info.derivation.is_some()));
    let mut items = Vec::new();
    for info in infos {
        items.extend(view.item_by_id(info.id.as_str(), Privileges::ANY).await?);
    }
    Ok(items)
}

async fn create(
    engine: &Engine,
    session: &Session,
    (path, mode): (ObjectPath, CreateMode),
    mut given: Given,
    body: &Body,
) -> Result<Outcome> {
    let (planner, comment) = (Planner::new(engine, session).await?, given.text("COMMENT")?);
    let setting = Setting { planner: &planner, path: &path };
    let (mut part, mut start, mut advice) = (setting.initial(), None, "");
    if let (Part::Stream(stream), Some((table, at))) = (&mut part, &body.on) {
        let table = planner.view.table(&session.table(table)?).await?;
        start = Some(setting.stream(stream, (&table, at.as_ref()), &mut given).await?);
        let metadata = &table.metadata;
        if metadata.format_version() < FormatVersion::V3 && metadata.current_schema().identifier_field_ids().is_empty()
        {
            advice = "; its table is not of ICEBERG_VERSION 3, so an update shows as a delete and an insert, and METADATA$ISUPDATE is never true";
        }
    }
    let steps = [
        (!body.sql.is_empty()).then(|| Step::Body(body.sql.clone())),
        (!body.condition.is_empty()).then(|| Step::Condition(body.condition.clone())),
        (!body.after.is_empty()).then(|| Step::After { names: body.after.clone(), are_added: true }),
        Some(Step::Set(given)),
    ];
    for step in steps.into_iter().flatten() {
        setting.apply(&mut part, step).await?;
    }
    let start = start.as_ref().map(|(hold, shows_initial_rows)| (hold, *shows_initial_rows));
    let is_new = engine.catalog.create_item(&session.principal, (&path, mode), part, comment, start).await?;
    Ok(Outcome::done(created(&path, is_new) + if is_new { advice } else { "" }))
}

async fn change(engine: &Engine, session: &Session, path: &ObjectPath, step: &Step) -> Result<Outcome> {
    let needed = if step.only_operates() { Privileges::OPERATE } else { Privileges::ADMIN };
    loop {
        let planner = Planner::new(engine, session).await?;
        let (item, setting) = (planner.view.item(path, needed).await?, Setting { planner: &planner, path });
        let (mut part, mut derivation) = (item.info.part.clone(), item.info.derivation.clone());
        match (&mut part, &mut derivation) {
            (Some(part), _) => setting.apply(part, step.clone()).await?,
            (_, Some(derivation)) => setting.apply_to_table(derivation, &item, step.clone()).await?,
            _ => return Err(Error::option(path, "it is not a dynamic table or a materialized view")),
        }
        let was_as_read = AtomicBool::new(false);
        let replace = |own: &mut Option<Part>, derived: &mut Option<pb::Derivation>| {
            was_as_read.store((&*own, &*derived) == (&item.info.part, &item.info.derivation), Ordering::Relaxed);
            if was_as_read.load(Ordering::Relaxed) {
                (*own, *derived) = (part.clone(), derivation.clone());
            }
        };
        engine.catalog.alter_item(&session.principal, &item, needed, &replace).await?;
        if was_as_read.into_inner() {
            return Ok(Outcome::done(format!("{path} changed")));
        }
    }
}

/// An object whose work the caller may start. That commits by itself, as the object's owner.
async fn to_operate(engine: &Engine, session: &Session, path: &ObjectPath) -> Result<Item> {
    if session.principal.in_transaction() {
        return Err(Error::unsupported("REFRESH or EXECUTE TASK in a transaction, which could not take it back,"));
    }
    Ok(engine.catalog.view(&session.principal).await?.item(path, Privileges::OPERATE).await?)
}

async fn refresh(engine: &Engine, session: &Session, path: &ObjectPath) -> Result<Outcome> {
    let info = engine.catalog.view(&session.principal).await?.info(path, Privileges::ANY).await?;
    if info.kind == ObjectKind::Table && info.derivation.is_none() {
        return super::lake::refresh(engine, session, path, calve_catalog::Refresh::Usual).await;
    }
    let item = to_operate(engine, session, path).await?;
    let (message, run) = match &item.info.part {
        None => {
            let run = derived::chain::refresh(engine, session, &item, true).await?;
            (
                format!(
                    "{}: {}, {}",
                    run.action,
                    rows_that_were(run.rows_inserted, "inserted"),
                    rows_that_were(run.rows_deleted, "deleted")
                ),
                run,
            )
        }
        Some(Part::Pipe(own)) if !own.is_paused => {
            let (run, _) =
                pipe::poll(engine, &item, own, &mut pipe::Seen::default(), Some(&session.principal.trace)).await?;
            (run.note.clone().unwrap_or_else(|| "there is no new file".to_owned()), run)
        }
        Some(Part::Pipe(_)) => {
            return Err(Error::option(path, "it is paused; set PIPE_EXECUTION_PAUSED = FALSE first"));
        }
        Some(_) => return Err(Error::Unsupported(format!("REFRESH of a {}", path.kind()))),
    };
    Ok(Outcome::Done { message, rows: Some(run.rows_inserted) })
}
