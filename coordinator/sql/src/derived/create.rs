//! `CREATE DYNAMIC TABLE` and `CREATE MATERIALIZED VIEW`, and their options. The table appears with its rows.

use std::sync::Arc;

use calve_catalog::{
    Commit, CreateMode, Ident, Marked, ObjectPath, Principal, Reach, SchemaPath, TableChange, Target, Token,
    derived_kind,
};
use calve_proto::store as pb;
use calve_proto::store::derivation::Mode;

use super::Heads;
use super::chain::{self, Chain};
use super::query::Derived;
use crate::error::plural;
use crate::parse::{CreateTable, Given, TableOptions, TableSource};
use crate::query::Planner;
use crate::run::Input;
use crate::statements::{create_table, insert};
use crate::{Engine, Error, Outcome, Progress, Result, Session, millis, parse_duration};

/// A materialized view is never stale, so this only bounds what its readers have to add.
const VIEW_LAG_MS: i64 = 20_000;
const OWN_OPTIONS: [&str; 3] = ["TARGET_LAG", "REFRESH_MODE", "INITIALIZE"];

pub(crate) fn set_options(derivation: &mut pb::Derivation, mut options: Given) -> Result<()> {
    if let Some(lag) = options.word("TARGET_LAG")? {
        let hint =
            || Error::option("TARGET_LAG", "give DOWNSTREAM, or a time of at least a second, such as '5 minutes'");
        let time = || parse_duration(&lag.to_lowercase()).ok().map(millis).filter(|ms| *ms >= 1000).ok_or_else(hint);
        derivation.lag_ms = (lag != "DOWNSTREAM").then(time).transpose()?;
    }
    let modes = [("AUTO", Mode::Auto), ("FULL", Mode::Full), ("INCREMENTAL", Mode::Incremental)];
    derivation.set_mode(options.choice("REFRESH_MODE", &modes)?.unwrap_or(derivation.mode()));
    options.only("INITIALIZE", &["ON_CREATE"])?;
    options.text("WAREHOUSE")?;
    options.finish(&format!("a {}", derived_kind(derivation)))
}

pub(crate) fn lag_text(derivation: &pb::Derivation) -> String {
    derivation.lag_ms.map_or("DOWNSTREAM".to_owned(), |ms| {
        let units = [("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000), ("second", 1000)];
        let (unit, length) = units.into_iter().find(|(_, length)| ms % length == 0).unwrap_or(("millisecond", 1));
        format!("{} {unit}{}", ms / length, plural(ms / length, "", "s"))
    })
}

pub(crate) async fn run(engine: &Engine, caller: &Session, create: &CreateTable, is_view: bool) -> Result<Outcome> {
    let TableSource::Query { columns, query, text } = &create.source else {
        return Err(Error::Syntax("a dynamic table or a materialized view needs AS and a query".to_owned()));
    };
    let (mut with, mut options, path) = (
        TableOptions {
            options: create.with.options.clone(),
            properties: create.with.properties.clone(),
            ..TableOptions::default()
        },
        Given::default(),
        caller.table(&create.name)?,
    );
    for name in OWN_OPTIONS {
        with.options.remove(name).flatten().into_iter().for_each(|value| options.set(name, value));
    }
    if !is_view && !options.has("TARGET_LAG") {
        return Err(Error::option("TARGET_LAG", "a dynamic table needs one, such as '5 minutes' or DOWNSTREAM"));
    }
    let time_zone = caller.time_zone().to_owned();
    let mut derivation =
        pb::Derivation { sql: text.clone(), lag_ms: Some(VIEW_LAG_MS), is_view, time_zone, ..Default::default() };
    set_options(&mut derivation, options)?;
    let (catalog, name) = (&engine.catalog, format!("{} {path}", derived_kind(&derivation)));

    // The query is read as it will be: in the table's own schema, and without the session's temporary tables.
    let principal = caller.principal.with_temporary_space(None, Reach::Shadow);
    let view = catalog.view(&principal).await?;
    let schema = SchemaPath {
        database: Ident::exact(view.database_name(&path.database).await?),
        schema: Ident::exact(view.schema(&path.parent()).await?.name),
    };
    let path = schema.table(path.table);
    let mut session = Session::of_object(principal, &ObjectPath::Table(path.clone()), caller.time_zone())?;
    session.settings.extend(
        caller.settings.iter().filter(|(name, _)| *name != "branch").map(|(name, value)| (name.clone(), value.clone())),
    );
    let planner = Planner::at(engine, &session, view, engine.state(&session)).describing();
    let result = planner.plan(&planner.bind(query).await?, None)?;
    derivation.columns = result.schema.fields().iter().map(|field| field.name().clone()).collect();
    let draft = create_table::Draft::of(&planner, create, &with).await?.fit_for(&result);
    let definition = draft.finish(draft.of_result(&result, columns)?)?;
    let Some(mut staged) = catalog.stage_table(&session.principal, &path, definition, create.mode).await? else {
        return Ok(Outcome::done(format!("{name} already exists; nothing was changed")));
    };
    if staged.ties.remote().is_some() {
        return Err(Error::Unsupported(format!("a {} in another catalog", derived_kind(&derivation))));
    }
    let derived =
        Derived { id: &staged.id, path: &path, derivation: &derivation, columns: staged.metadata.current_schema() };
    let query = derived.plan(&planner, planner.view.clone(), Arc::default()).await?;
    // A type that the statement lists asks for a cast.
    let is_inferred = |index: usize| columns.get(index).is_none_or(|(_, listed)| listed.is_none());
    let exact_columns =
        query.exact_columns.iter().enumerate().map(|(index, exact)| *exact && is_inferred(index)).collect();
    staged.derivation = Some(pb::Derivation { exact_columns, ..derivation.clone() });
    let replaced = planner.view.table_info(&path).await.ok();
    if let Some(reason) = query.restless.as_ref().filter(|_| is_view) {
        return Err(Error::option(name, format!("{reason}, so it could answer stale; make it a dynamic table")));
    } else if let Some(reason) = query.full_reason.as_ref().filter(|_| derivation.mode() == Mode::Incremental) {
        return Err(Error::option("REFRESH_MODE", format!("it cannot be INCREMENTAL, since {reason}")));
    }

    let (started_ms, is_shared, mut heads) = (catalog.now_ms(), !session.principal.in_transaction(), Heads::new());
    let (mut upstream, above) = (Chain::default(), Vec::from_iter(replaced.map(|info| info.id)));
    if query.sources.keys().any(|id| above.contains(id)) {
        return Err(Error::option(name, "it reads the table that it would replace"));
    } else if is_shared && !is_view {
        upstream
            .add(engine, &catalog.view(&Principal::admin()).await?, query.sources.keys().cloned().collect(), &above)
            .await?;
        heads = upstream.refresh(engine, caller, true).await?.0;
    }
    let planner = Planner::new(engine, &session).await?;
    let query = derived.plan(&planner, planner.view.clone(), Arc::new(heads)).await?;
    // A transaction's own snapshots are made anew by its commit, so nothing can go on from them.
    let stored = Marked::absent(&staged.id, "");
    let unknown = pb::Positions {
        as_of_ms: started_ms,
        full_reason: query.full_reason.clone().unwrap_or_default(),
        ..Default::default()
    };
    let mark = if is_shared { query.mark(&stored, started_ms) } else { stored.moved_to(Vec::new(), unknown) };
    let (id, target) = (staged.id.clone(), Target::New(staged.clone()));
    catalog.hold_ahead(&mark).await?;
    let files = insert::write_input(&planner, &target, Input::Query(query.analyzed.into())).await?;
    let rows = Progress::of(&files).rows;
    let commit = Commit { marks: vec![mark], ..Commit::new(Token::random(), vec![TableChange::append(target, files)]) };
    match catalog.commit(&session.principal, commit).await {
        Err(calve_catalog::Error::AlreadyExists(_)) if create.mode == CreateMode::IfNotExists => {
            return Ok(Outcome::done(format!("{name} already exists; nothing was changed")));
        }
        committed => committed?,
    };
    let run = pb::Run {
        action: "FULL".to_owned(),
        note: Some("it was created".to_owned()),
        rows_inserted: rows,
        ..Default::default()
    };
    if is_shared && let Err(error) = chain::log(engine, &id, (started_ms, started_ms), Ok(run), true).await {
        tracing::warn!(%error, name, "its history lacks its creation");
    }
    Ok(Outcome::Done {
        message: format!("{name} created with {rows} {}", plural(rows, "row", "rows")),
        rows: Some(rows),
    })
}
