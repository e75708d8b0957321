//! One run of a job: list the files, have the workers write them, and commit once.

use std::sync::Arc;

use calve_catalog::{
    Catalog, Commit, CreateMode, Ident, ObjectPath, Principal, TableChange, TableDefinition, TablePath, Target, Token,
};
use calve_iceberg::{DataFile, FormatVersion, PartitionSpec, Properties, Schema, SortOrder};
use calve_proto::plan::FileTask;
use calve_proto::store::{JobInput, JobName};
use calve_sql::{Engine, Progress, Session};
use calve_storage::Storage;
use calve_worker::source::{self, Inference, Source};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::sources;
use crate::jobs::Claim;
use crate::{Error, Mode, Result};

/// Footers and samples that are read at once.
const LOOKS_AT_ONCE: usize = 8;

pub(crate) fn table_path(input: &JobInput) -> TablePath {
    let ident = |name: &Option<JobName>| {
        let JobName { value, quoted } = name.clone().unwrap_or_default();
        Ident { value, quoted }
    };
    TablePath { database: ident(&input.database), schema: ident(&input.schema), table: ident(&input.table) }
}

/// What a job is to do, as things stand with its table.
pub(crate) enum Step {
    Append(Box<Target>),
    Create(CreateMode),
    Nothing,
}

pub(crate) async fn step(catalog: &Arc<Catalog>, principal: &Principal, input: &JobInput) -> Result<Step> {
    use calve_catalog::Error::{AlreadyExists, NotFound};
    let path = table_path(input);
    match (catalog.view(principal).await?.writable_table(&path).await, input.target()) {
        (Ok(table), Mode::Append | Mode::CreateOrAppend) => Ok(Step::Append(Target::Existing(table).into())),
        (Ok(_), Mode::Create) => Err(AlreadyExists(ObjectPath::Table(path)).into()),
        (Ok(_), Mode::CreateIfAbsent) => Ok(Step::Nothing),
        (Ok(_) | Err(NotFound(ObjectPath::Table(_))), Mode::Replace) => Ok(Step::Create(CreateMode::OrReplace)),
        (Err(error @ NotFound(ObjectPath::Table(_))), Mode::Append) => Err(Error::NoTable(error)),
        (Err(NotFound(ObjectPath::Table(_))), _) => Ok(Step::Create(CreateMode::Create)),
        (Err(error), _) => Err(error.into()),
    }
}

pub(crate) async fn run(engine: &Arc<Engine>, session: &Session, input: &JobInput, claim: &Claim) -> Result<()> {
    let catalog = engine.catalog();
    let sources = sources::find(catalog.storage(), &claim.staging, input).await?;
    claim.update(|job| {
        job.source_files = sources.len() as u64;
        job.source_bytes = sources.iter().map(|source| source.size).sum();
    });
    loop {
        match load(engine, session, input, claim, sources.clone()).await {
            // Someone else created the table meanwhile, with columns and a location of its own.
            Err(Error::Catalog(calve_catalog::Error::AlreadyExists(_))) if input.target() != Mode::Create => {}
            outcome => return outcome,
        }
    }
}

async fn load(
    engine: &Arc<Engine>,
    session: &Session,
    input: &JobInput,
    claim: &Claim,
    mut sources: Vec<Source>,
) -> Result<()> {
    let (catalog, principal) = (engine.catalog(), &session.principal);
    let target = match step(catalog, principal, input).await? {
        Step::Nothing => return claim.succeed_without_change().await,
        Step::Append(target) => *target,
        Step::Create(mode) => {
            let definition = TableDefinition {
                schema: infer(catalog.storage(), &sources).await?,
                spec: PartitionSpec::unpartitioned(),
                sort_order: SortOrder::unsorted(),
                properties: Properties::new(),
                format_version: FormatVersion::V2,
                base_location: None,
            };
            sources.iter_mut().for_each(|source| source.file.guessed_types = true);
            match catalog.stage_table(principal, &table_path(input), definition, mode).await? {
                Some(staged) => Target::New(staged),
                None => return claim.succeed_without_change().await,
            }
        }
    };

    let (tasks, source_rows) = plan(catalog.storage(), &sources).await?;
    claim.update(|job| (job.table, job.source_rows) = (target.path().to_string(), source_rows));
    let report = |Progress { rows, files, bytes }| {
        claim.update(|job| (job.rows, job.data_files, job.data_bytes) = (rows, files, bytes));
    };
    let files = engine.write_files(session, target.metadata(), tasks, &report).await?;
    let total = |of: fn(&DataFile) -> i64| files.iter().map(|file| of(file).unsigned_abs()).sum();
    let (rows, bytes) = (total(|file| file.record_count), total(|file| file.size));
    if let Some(expected) = source_rows.filter(|&expected| expected != rows) {
        return Err(calve_sql::Error::RowsLost { received: expected, written: rows }.into());
    }
    report(Progress { rows, files: files.len() as u64, bytes });

    // Each run has its own token. What lets only one of them commit is the guard on the job's owner.
    let (guards, records) = claim.success();
    let changes = vec![TableChange::append(target, files)];
    catalog.commit(principal, Commit { token: Token::random(), changes, guards, records }).await?;
    Ok(())
}

async fn infer(storage: &Storage, sources: &[Source]) -> Result<Schema> {
    let looks: Vec<_> = sources.iter().map(|file| source::sample(storage, file).boxed()).collect();
    let mut samples = stream::iter(looks).buffered(LOOKS_AT_ONCE);
    let mut inference = Inference::default();
    while let Some(sample) = samples.try_next().await? {
        inference.add(sample)?;
    }
    Ok(inference.finish()?)
}

/// The tasks, and their rows if every file says how many it has.
async fn plan(storage: &Storage, sources: &[Source]) -> Result<(Vec<FileTask>, Option<u64>)> {
    let looks: Vec<_> = sources.iter().map(|file| source::plan(storage, file).boxed()).collect();
    let plans: Vec<_> = stream::iter(looks).buffered(LOOKS_AT_ONCE).try_collect().await?;
    let rows = plans.iter().try_fold(0_u64, |rows, plan| rows.checked_add(plan.rows?));
    Ok((plans.into_iter().flat_map(|plan| plan.tasks).collect(), rows))
}
