//! One run of a job: list the files, have the workers write them, and commit once.

use std::sync::Arc;

use calve_catalog::{
    Catalog, CreateMode, ErrorKind, Ident, ObjectPath, Place, Privileges, TableDefinition, TablePath, Target,
};
use calve_iceberg::{FormatVersion, PartitionSpec, Properties, Schema, SortOrder};
use calve_proto::plan::FileTask;
use calve_proto::store::{JobInput, JobName};
use calve_proto::v1::{Mode, TableResult};
use calve_sql::{Engine, Load, Progress, Replace, Session};
use calve_storage::Storage;
use calve_worker::source::{self, Source};
use futures::FutureExt;
use uuid::Uuid;

use super::patience::Patience;
use super::rounds::Rounds;
use super::staging::Staging;
use super::{MAX_FILES, parts, sources};
use crate::jobs::Claim;
use crate::{Error, JobTarget, Result};

pub(crate) fn table_path(input: &JobInput) -> TablePath {
    let ident = |name: &Option<JobName>| {
        let JobName { value, quoted } = name.clone().unwrap_or_default();
        Ident { value, quoted }
    };
    TablePath { database: ident(&input.database), schema: ident(&input.schema), table: ident(&input.table) }
}

/// What a job is to do, as things stand with one of its tables.
pub(crate) enum Step {
    Load(Box<Load>),
    Create(CreateMode),
    Nothing,
}

pub(crate) async fn step(catalog: &Arc<Catalog>, session: &Session, part: &JobInput) -> Result<Step> {
    use JobTarget::{Append, Create, CreateIfAbsent, CreateOrAppend, Replace};
    use calve_catalog::Error::{AlreadyExists, NotFound};
    let path = table_path(part);
    let view = catalog.view(&session.principal).await?;
    if part.target() == Replace {
        session.check_replaceable(&view, &path).await?;
    }
    let needed = match part.target() {
        Append | CreateOrAppend => replaced(part)?.privileges(),
        Replace => Privileges::ADMIN,
        Create | CreateIfAbsent => Privileges::ANY,
    };
    let step = match (view.writable_table(&path, needed).await, part.target()) {
        (Ok(table), Append | CreateOrAppend) => Ok(Step::Load(load(session, Target::Existing(table), part)?.into())),
        (Ok(_), Create) => Err(AlreadyExists(ObjectPath::Table(path.clone())).into()),
        (Ok(_), CreateIfAbsent) => Ok(Step::Nothing),
        (Ok(_) | Err(NotFound(ObjectPath::Table(_))), Replace) => Ok(Step::Create(CreateMode::OrReplace)),
        (Err(error @ NotFound(ObjectPath::Table(_))), Append) => Err(Error::NoTable(error)),
        (Err(NotFound(ObjectPath::Table(_))), _) => Ok(Step::Create(CreateMode::Create)),
        (Err(error), _) => Err(error.into()),
    }?;
    if let Step::Create(_) = step {
        view.info(&ObjectPath::Schema(path.parent()), Privileges::CREATE_TABLE).await?;
    }
    Ok(step)
}

fn replaced(part: &JobInput) -> Result<Replace> {
    Ok(match Mode::try_from(part.mode).map_err(|_| Error::Mode(part.mode))? {
        Mode::Append => Replace::Nothing,
        Mode::Overwrite => Replace::All,
        Mode::ReplacePartitions => Replace::Partitions,
        Mode::Upsert => Replace::Keys(part.key.clone()),
    })
}

fn load(session: &Session, target: Target, part: &JobInput) -> Result<Load> {
    Ok(Load::new(session, target, Some(part.branch.as_str()).filter(|name| !name.is_empty()), replaced(part)?)?)
}

/// Fails if the session may not do what the job asks. Any other obstacle is left for the job to meet.
pub(crate) async fn authorize(catalog: &Arc<Catalog>, session: &Session, input: &JobInput) -> Result<()> {
    authorize_sources(catalog, session, input).await?;
    for part in parts(input) {
        if let Some(denial) = step(catalog, session, part).await.err().filter(|it| it.kind() == ErrorKind::Denied) {
            return Err(denial);
        }
    }
    Ok(())
}

async fn authorize_sources(catalog: &Catalog, session: &Session, input: &JobInput) -> Result<()> {
    if parts(input).any(|part| !part.sources.is_empty()) {
        catalog.authorize(&session.principal, Privileges::USE_LOCATION).await?;
    }
    Ok(())
}

/// Without `input`, the job's own is read from its staging folder.
pub(crate) async fn run(engine: &Arc<Engine>, session: &Session, input: Option<JobInput>, claim: &Claim) -> Result<()> {
    let patience = Patience { claim, engine };
    let input = match input {
        Some(input) => input,
        None => patience.insist(|| claim.staging.read_input().boxed()).await?,
    };
    let sources = patience.insist(|| list(engine.catalog(), session, &input, claim).boxed()).await?;
    let mut cuts_text = true;
    loop {
        match patience.insist(|| attempt(engine, session, &input, claim, sources.clone(), cuts_text).boxed()).await {
            Err(error) if cuts_text && source::is_bad_cut(&error) => cuts_text = false,
            // Someone else created a table meanwhile, with columns and a location of its own.
            Err(Error::Sql(calve_sql::Error::Catalog(calve_catalog::Error::AlreadyExists(_))))
            | Err(Error::Catalog(calve_catalog::Error::AlreadyExists(_)))
                if input.target() != JobTarget::Create => {}
            outcome => return outcome,
        }
    }
}

/// The sources of each of the job's tables.
async fn list(catalog: &Catalog, session: &Session, input: &JobInput, claim: &Claim) -> Result<Vec<Vec<Source>>> {
    authorize_sources(catalog, session, input).await?;
    let (mut sources, mut files) = (Vec::new(), 0);
    for part in parts(input) {
        let found = sources::find(&catalog.storage().with_access(None), &claim.staging, part).await?;
        files += found.len();
        if files > MAX_FILES {
            return Err(Error::ManyFiles);
        }
        sources.push(found);
    }
    let bytes = sources.iter().flatten().map(|source| source.size).sum();
    claim.update(|job| (job.source_files, job.source_bytes) = (files as u64, bytes));
    Ok(sources)
}

async fn attempt(
    engine: &Arc<Engine>,
    session: &Session,
    input: &JobInput,
    claim: &Claim,
    sources: Vec<Vec<Source>>,
    cuts_text: bool,
) -> Result<()> {
    let catalog = engine.catalog();
    let (mut loads, mut plans) = (Vec::<Load>::new(), Vec::new());
    for ((part, mut sources), number) in parts(input).zip(sources).zip(0..) {
        let rounds = Rounds::resume(claim, number).await?;
        let Some(load) = prepare(catalog, session, part, &mut sources, rounds.new_table_id()).await? else {
            return claim.succeed_without_change().await;
        };
        if loads.iter().any(|earlier| is_same(earlier.target(), load.target())) {
            return Err(Error::TableTwice(load.target().path().to_string()));
        }
        loads.push(load);
        let (tasks, rows) = plan(&catalog.storage().with_access(None), &sources, cuts_text).await?;
        plans.push((rounds, tasks, rows));
    }
    let source_rows = plans.iter().try_fold(0_u64, |sum, (_, _, rows)| sum.checked_add((*rows)?));
    let table = loads.first().map(|first| first.target().path().to_string()).unwrap_or_default();
    claim.update(|job| (job.table, job.source_rows) = (table, source_rows));

    let (mut done, mut results) = (Progress::default(), Vec::new());
    for ((load, part), (rounds, tasks, expected)) in loads.iter_mut().zip(parts(input)).zip(plans) {
        let report = move |progress| {
            let all: Progress = done + progress;
            claim.update(|job| (job.rows, job.data_files, job.data_bytes) = (all.rows, all.files, all.bytes));
            all
        };
        load.files = rounds.write(engine, session, load.target(), tasks, &|progress| _ = report(progress)).await?;
        let written @ Progress { rows, .. } = Progress::of(&load.files);
        if let Some(expected) = expected.filter(|&expected| expected != rows) {
            return Err(calve_sql::Error::RowsLost { received: expected, written: rows }.into());
        }
        done = report(written);
        let (table, branch) = (load.target().path().to_string(), load.branch().to_owned());
        results.push(TableResult { table, branch, mode: part.mode, rows, deleted_rows: 0 });
    }

    // Each try has its own token. What lets only one of them commit is the guard on the job's owner.
    let receipts = |deleted: &[u64]| {
        let with = |(result, &deleted_rows): (&TableResult, &u64)| TableResult { deleted_rows, ..result.clone() };
        claim.success(results.iter().zip(deleted).map(with).collect())
    };
    Ok(engine.commit_loads(session, &loads, &receipts).await?)
}

/// Gives nothing if the table is to be left alone.
async fn prepare(
    catalog: &Arc<Catalog>,
    session: &Session,
    part: &JobInput,
    sources: &mut [Source],
    new_id: Option<Uuid>,
) -> Result<Option<Load>> {
    let mode = match step(catalog, session, part).await? {
        Step::Nothing => return Ok(None),
        Step::Load(load) => return Ok(Some(*load)),
        Step::Create(mode) => mode,
    };
    let path = table_path(part);
    let (schema, usual) = infer(catalog, session, part, sources).await?;
    let definition = TableDefinition {
        // Such types as variant need the newest.
        format_version: if schema.validate(usual).is_ok() { usual } else { FormatVersion::V3 },
        schema,
        spec: PartitionSpec::unpartitioned(),
        sort_order: SortOrder::unsorted(),
        properties: Properties::new(),
        place: Place::Usual,
    };
    sources.iter_mut().for_each(|source| source.file.guessed_types = true);
    let staged = catalog.stage_table_as(&session.principal, &path, definition, mode, new_id).await?;
    staged.map(|staged| load(session, Target::New(staged), part)).transpose()
}

/// The columns of a new table for these files, and its schema's usual format version.
async fn infer(
    catalog: &Arc<Catalog>,
    session: &Session,
    part: &JobInput,
    sources: &[Source],
) -> Result<(Schema, FormatVersion)> {
    let parent = ObjectPath::Schema(table_path(part).parent());
    let usual = catalog.view(&session.principal).await?.parameters(Some(&parent)).await?.format_version();
    Ok((source::infer(&catalog.storage().with_access(None), sources, false).await?.finish(usual)?, usual))
}

pub(crate) async fn preview(
    catalog: &Arc<Catalog>,
    session: &Session,
    part: &JobInput,
    staging: &Staging,
) -> Result<Schema> {
    let sources = sources::find(&catalog.storage().with_access(None), staging, part).await?;
    Ok(infer(catalog, session, part, &sources).await?.0)
}

/// Of two new tables whose names differ only in letter case, the second could mean the first.
fn is_same(a: &Target, b: &Target) -> bool {
    let name = |path: TablePath| [path.database, path.schema, path.table].map(|part| part.value.to_lowercase());
    a.id() == b.id() || (matches!((a, b), (Target::New(_), Target::New(_))) && name(a.path()) == name(b.path()))
}

/// The tasks, and their rows if every file says how many it has.
async fn plan(storage: &Storage, sources: &[Source], cuts_text: bool) -> Result<(Vec<FileTask>, Option<u64>)> {
    let plans = source::plan(storage, sources, &|_| cuts_text).await.into_iter().collect::<Result<Vec<_>, _>>()?;
    let rows = plans.iter().try_fold(0_u64, |rows, plan| rows.checked_add(plan.rows?));
    Ok((plans.into_iter().flat_map(|plan| plan.tasks).collect(), rows))
}
