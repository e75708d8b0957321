//! `COPY INTO` a table, which a [`pipe`] runs too.
//!
//! The files that the [`history`] does not know go through one [`pass`] or more, and are then committed once, with
//! their entries for that history.

mod add;
pub(crate) mod evolve;
mod history;
mod options;
mod pass;
pub(crate) mod pipe;
mod report;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use calve_catalog::{Commit, Privileges, Table, TableChange, Target, Token};
use calve_iceberg::{PrimitiveType, TableUpdate};
use calve_proto::plan::SourceFile;
use calve_proto::store::{LoadError, LoadedFile};
use calve_worker::source;
use calve_worker::source::Source;
use calve_worker::write::Layout;
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use itertools::Itertools;

pub(crate) use self::history::LOADS;
use self::history::Past;
use self::options::{OnError, Options, Validation};
use self::pass::{Conversion, Goal, Passed, Passes, Verdict};
use self::report::Line;
pub(crate) use self::report::{MOST_REPORTED, view};
use crate::change::Waits;
use crate::parse::CopyIn;
use crate::query::Planner;
use crate::stage::query::Named;
use crate::stage::{FileFormat, Place, Shape, StagedFile};
use crate::statements::assignment::Assignment;
use crate::{Engine, Error, Outcome, Result, Session, present, result, stage};

const MOST_FILES: usize = 100_000;
/// So many rejected rows of a load are kept in its history, beside the first of each file.
const MOST_KEPT_ERRORS: usize = 1_000;

/// A statement, with the table and the place that it names as they are now.
struct Loading<'a> {
    planner: Planner<'a>,
    copy: &'a CopyIn,
    table: Table,
    place: Place,
    format: FileFormat,
    options: Options,
    /// The name of the pipe that runs it.
    pipe: Option<String>,
}

/// A place's files, by what the history says of them.
#[derive(Default)]
struct Sorted {
    new: Vec<StagedFile>,
    loaded: Vec<StagedFile>,
    /// Those that a pipe does not load a second time.
    changed: Vec<StagedFile>,
    pasts: HashMap<String, Past>,
}

pub(crate) async fn run(engine: &Engine, session: &Session, copy: &CopyIn) -> Result<Outcome> {
    let attempt = || -> BoxFuture<'_, Result<Outcome>> {
        Box::pin(async move {
            let loading = Loading::new(engine, session, copy, None).await?;
            let sorted = loading.sort(loading.place.list(&loading.options.wanted, false).await?, true).await?;
            if sorted.new.len() > MOST_FILES {
                return Err(Error::TooLarge(format!(
                    "it would load more than {MOST_FILES} files; give a path, a PATTERN or a SIZE_LIMIT"
                )));
            }
            if let Some(validation) = loading.options.validation {
                return Ok(Outcome::Rows(loading.validate(&sorted.new, validation).await?.into()));
            }
            let entries = loading.load(&sorted).await?;
            let (rows, place) = (entries.iter().map(|entry| entry.rows_loaded).sum(), &loading.place);
            let skipped =
                sorted.loaded.iter().filter(|_| loading.options.wanted.names.is_some()).map(|file| (file, None));
            let mut lines = sorted.new.iter().zip(entries.into_iter().map(Some)).chain(skipped).collect_vec();
            lines.retain(|(_, entry)| {
                !loading.options.reports_only_failures || entry.as_ref().is_some_and(|it| !it.errors.is_empty())
            });
            let lines = lines.into_iter().map(|(file, entry)| Line { name: place.shown(&file.path), entry });
            Ok(Outcome::Report(report::of_files(lines.collect())?, rows))
        })
    };
    engine.redo(session, &[session.table(&copy.table)?], Waits::AfterLosing, &attempt).await
}

/// The columns of the result of a COPY with `VALIDATION_MODE`.
pub(crate) async fn describe(engine: &Engine, session: &Session, copy: &CopyIn) -> Result<SchemaRef> {
    let loading = Loading::new(engine, session, copy, None).await?;
    Ok(loading.validate(&[], loading.options.validation.unwrap_or(Validation::Errors)).await?.schema())
}

impl<'a> Loading<'a> {
    async fn new(engine: &'a Engine, session: &'a Session, copy: &'a CopyIn, pipe: Option<String>) -> Result<Self> {
        let (planner, mut given) = (Planner::new(engine, session).await?, copy.options.clone());
        let table = planner.view.writable_table(&session.table(&copy.table)?, Privileges::INSERT).await?;
        let place = Place::of(&planner.view, session, &copy.from, Privileges::READ_STAGE, &mut given).await?;
        let mut options = Options::of(given, copy, pipe.is_some())?;
        if options.purges && session.principal.in_transaction() {
            return Err(Error::unsupported("PURGE in a transaction, which could not take it back,"));
        } else if options.purges {
            Place::of(&planner.view, session, &copy.from, Privileges::WRITE_STAGE, &mut copy.options.clone()).await?;
        }
        let format = FileFormat::resolve(&planner.view, session, options.format.take(), &place.format).await?;
        Assignment::new(&table.path(), &table.metadata, &copy.columns)?;
        Ok(Self { planner, copy, table, place, format, options, pipe })
    }

    /// With `retries`, a file that failed is new again.
    async fn sort(&self, files: Vec<StagedFile>, retries: bool) -> Result<Sorted> {
        let ledger = self.planner.view.ledger(&self.table.id, LOADS).await?;
        let pasts = history::recall(&self.planner.engine.catalog, &ledger, &files).await?;
        // A pipe looks at all of its stage, and would fill a truncated table again.
        let counts = |entry: &&LoadedFile| {
            !self.options.is_forced && (self.pipe.is_some() || entry.addition > ledger.record().cleared)
        };
        let (mut sorted, mut bytes) = (Sorted::default(), 0_u64);
        for file in files {
            let Past { load, failure } = pasts.get(&file.info.location).cloned().unwrap_or_default();
            let has_failed = failure.is_some_and(|entry| history::is_untouched(&entry, &file));
            match load.as_ref().filter(counts) {
                _ if has_failed && !retries => {}
                Some(entry) if history::has_same_content(entry, &file).await? => {
                    sorted.loaded.push(file);
                }
                // What was purged has made room for another file of its name.
                Some(entry) if self.pipe.is_some() && !self.options.purges && entry.rows_parsed > 0 => {
                    sorted.changed.extend((!has_failed).then_some(file))
                }
                _ if bytes > self.options.size_limit => {}
                _ => {
                    bytes = bytes.saturating_add(file.info.size);
                    sorted.new.push(file);
                }
            }
        }
        Ok(Sorted { pasts, ..sorted })
    }

    fn shape(&self, evolves: bool) -> Shape {
        let fields = self.table.metadata.current_schema().fields();
        let listed = fields.iter().filter(|field| {
            self.copy.columns.is_empty()
                || self.copy.columns.iter().any(|name| name.value.eq_ignore_ascii_case(&field.name))
        });
        match (&self.copy.transform, self.options.by_name) {
            (Some(query), _) => Named::in_query(query).shape(),
            (None, Some(is_exact)) => Shape::Matched { is_exact, ignores_others: evolves },
            (None, None) => Shape::Usual {
                is_one_variant: listed
                    .exactly_one()
                    .is_ok_and(|only| only.field_type.as_primitive() == Some(&PrimitiveType::Variant)),
            },
        }
    }

    /// Reads the files, and gives the updates that the table needs for them. It commits nothing.
    async fn read(&self, files: &[StagedFile], goal: Goal, on_error: OnError) -> Result<(Passed, Vec<TableUpdate>)> {
        let Self { planner, copy, table, place, options, .. } = self;
        let evolves = options.by_name.is_some()
            && copy.columns.is_empty()
            && !matches!(goal, Goal::Show(_))
            && table.inherited.evolves_schema(&table.metadata);
        let (shape, mut sources, mut unreadable) = (self.shape(evolves), Vec::new(), BTreeMap::new());
        for (number, file) in (0..).zip(files) {
            match self.format.source(place, file, shape) {
                Ok(source) => sources.push(Source { file: SourceFile { number, ..source.file }, ..source }),
                Err(error) => _ = unreadable.insert(number, Verdict::failure(error.report())),
            }
        }
        if sources.is_empty() || (on_error == OnError::Abort && !unreadable.is_empty()) {
            return Ok((Passed { verdicts: unreadable, ..Passed::default() }, Vec::new()));
        }

        let (mut metadata, mut updates) = (Arc::clone(&table.metadata), Vec::new());
        if evolves {
            let mut sampled = sources.clone();
            sampled.iter_mut().flat_map(|source| &mut source.file.rules).for_each(|rules| rules.samples_all = true);
            let input = source::infer(&place.storage, &sampled, true).await?;
            // The columns of a file that could not be sampled must not be passed over.
            let rules = sources
                .iter_mut()
                .filter(|source| input.skipped.contains(&source.file.number))
                .flat_map(|it| &mut it.file.rules);
            rules.for_each(|rules| rules.ignores_extra_columns = false);
            if let Some((added, evolved)) = evolve::with_new_columns(table, input, &[])? {
                (metadata, updates) = (Arc::new(evolved), added);
            }
        }
        let layout = Layout::of(&metadata, Target::Existing(table.clone()).write_properties())?;
        let mut passed = if options.adds_files {
            let (passed, mapping) = add::add(
                planner,
                place,
                (&metadata, &layout),
                &sources,
                options.by_name == Some(true),
                on_error == OnError::Abort,
            )
            .await?;
            updates.extend(mapping);
            passed
        } else {
            let assignment = Assignment::new(&table.path(), &metadata, &copy.columns)?;
            let conversion = match &copy.transform {
                Some(query) => {
                    let columns = Named::in_query(query).columns(place, &self.format, &sources).await?;
                    Conversion::computed(planner, &assignment, query, columns).await?
                }
                None => Conversion::plain(planner, &assignment)?,
            };
            Passes { planner, place, layout, conversion, on_error, goal }.run(sources).await?
        };
        passed.verdicts.extend(unreadable);
        Ok((passed, updates))
    }

    /// Fails if any file has an error.
    fn check(&self, files: &[StagedFile], passed: &Passed) -> Result<()> {
        let mut errors = passed
            .verdicts
            .iter()
            .filter_map(|(number, verdict)| Some((files.get(*number as usize)?, verdict.errors().next()?)));
        let Some((file, LoadError { message, line, .. })) = errors.next() else { return Ok(()) };
        let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
        Err(Error::Load {
            table: self.table.path().to_string(),
            reason: format!("{}{line}: {message}", self.place.shown(&file.path)),
        })
    }

    async fn validate(&self, files: &[StagedFile], validation: Validation) -> Result<RecordBatch> {
        let Validation::Rows(count) = validation else {
            let (passed, _) = self.read(files, Goal::FindErrors, OnError::Continue).await?;
            let of_file = |(number, verdict): (&u32, &Verdict)| {
                verdict
                    .errors()
                    .map(|error| (self.place.shown(&files[*number as usize].path), error.clone()))
                    .collect_vec()
            };
            return report::of_errors(&passed.verdicts.iter().flat_map(of_file).collect_vec());
        };
        let (passed, _) = self.read(files, Goal::Show(count), OnError::Abort).await?;
        self.check(files, &passed)?;
        let columns = stage::query::schema(self.table.metadata.current_schema().fields())?;
        let schema = Arc::new(arrow::datatypes::Schema::new(
            columns.fields().iter().map(|field| result::column(field.name(), field)).collect_vec(),
        ));
        let rows: Vec<_> = passed.rows.iter().map(|rows| present(rows, &schema)).try_collect()?;
        Ok(arrow::compute::concat_batches(&schema, &rows)?)
    }

    /// Commits the new files, and gives an entry for each of them and then for each that has changed.
    async fn load(&self, sorted: &Sorted) -> Result<Vec<LoadedFile>> {
        let digests = async {
            let mut digests = Vec::new();
            for file in &sorted.new {
                digests.push(history::digest(file).await?);
            }
            Ok(digests)
        };
        let ((mut passed, updates), digests) =
            futures::try_join!(self.read(&sorted.new, Goal::Write, self.options.on_error), digests)?;
        if self.options.on_error == OnError::Abort {
            self.check(&sorted.new, &passed)?;
        }
        let message = "the file changed after it was loaded; a pipe loads each name once, and COPY INTO loads it again"
            .to_owned();
        let changed = sorted.changed.iter().map(|file| {
            (file, Verdict::failure(LoadError { message: message.clone(), ..LoadError::default() }), Vec::new())
        });
        let new = (0..)
            .zip(&sorted.new)
            .zip(digests)
            .map(|((number, file), digest)| (file, passed.verdicts.remove(&number).unwrap_or_default(), digest));
        let mut room = MOST_KEPT_ERRORS;
        let entry = |(file, verdict, digest): (&StagedFile, Verdict, Vec<u8>)| {
            let errors = verdict.errors().take(room.max(1)).cloned().collect_vec();
            room = room.saturating_sub(errors.len());
            let Verdict { tally, has_failed } = verdict;
            LoadedFile {
                location: file.info.location.clone(),
                size: file.info.size,
                etag: history::etag(file),
                digest,
                loaded_ms: self.planner.engine.catalog.now_ms(),
                rows_parsed: tally.loaded + tally.rejected,
                rows_loaded: if has_failed { 0 } else { tally.loaded },
                rows_rejected: tally.rejected,
                has_failed: has_failed || (tally.loaded == 0 && tally.rejected > 0),
                errors,
                pipe: self.pipe.clone(),
                addition: 0,
            }
        };
        let mut entries = new.chain(changed).map(entry).collect_vec();
        if !entries.is_empty() {
            let branch = self.planner.session.writable_branch(&self.table)?.to_owned();
            let change = TableChange {
                branch,
                updates,
                ..TableChange::append(Target::Existing(self.table.clone()), passed.files)
            };
            self.commit(sorted, Some(change).filter(|it| !it.added.is_empty()), &mut entries).await?;
        }
        if self.options.purges {
            let done =
                sorted.new.iter().zip(&entries).filter(|(_, entry)| entry.errors.is_empty()).map(|(file, _)| file);
            self.purge(done.collect()).await;
        }
        Ok(entries)
    }

    /// Another load of the table is no obstacle unless it had one of the same files.
    async fn commit(&self, sorted: &Sorted, change: Option<TableChange>, entries: &mut [LoadedFile]) -> Result<()> {
        let Planner { engine, session, view, .. } = &self.planner;
        let mut ledger = view.ledger(&self.table.id, LOADS).await?;
        loop {
            entries.iter_mut().for_each(|entry| entry.addition = ledger.record().additions + 1);
            let marks = vec![ledger.add(&engine.catalog, entries, u64::MAX).await?];
            let commit = Commit { marks, ..Commit::new(Token::random(), change.iter().cloned().collect()) };
            match engine.catalog.commit(&session.principal, commit).await {
                Err(calve_catalog::Error::Overtaken) => {}
                committed => return Ok(committed.map(drop)?),
            }
            ledger = engine.catalog.view(&session.principal).await?.ledger(&self.table.id, LOADS).await?;
            let pasts = history::recall(&engine.catalog, &ledger, &sorted.new).await?;
            if pasts.iter().any(|(location, past)| sorted.pasts.get(location) != Some(past)) {
                return Err(calve_catalog::Error::Overtaken.into());
            }
        }
    }

    /// The rows are committed, so a file that cannot be deleted fails nothing. No later load deletes it, since
    /// its rows may have been rolled back by then.
    async fn purge(&self, files: Vec<&StagedFile>) {
        let storage = &self.place.storage;
        let delete = |file: StagedFile| async move {
            let now = StagedFile { info: storage.head(&file.info.location).await?, path: String::new() };
            if history::etag(&now) == history::etag(&file) { storage.delete(&file.info.location).await } else { Ok(()) }
        };
        let deletes = stream::iter(files.into_iter().cloned().collect_vec()).map(delete).buffer_unordered(8);
        if let Some(error) = deletes.collect::<Vec<_>>().await.into_iter().find_map(Result::err) {
            tracing::warn!(%error, "loaded files were not purged");
        }
    }
}
