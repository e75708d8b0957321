//! Reads the files of a COPY and writes their rows, again if that shows that some must be left out or read whole.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use calve_iceberg::arrow::write_default;
use calve_iceberg::{DataFile, Field};
use calve_proto::plan::fault::Reach;
use calve_proto::plan::{Fault, FileTally, FileTask};
use calve_proto::store::LoadError;
use calve_worker::source;
use calve_worker::source::Source;
use calve_worker::write::{Layout, Load, LoadExec, MOST_FAULTS, Report};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ident, lit};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast::Query;
use futures::TryStreamExt;
use itertools::Itertools;

use super::options::OnError;
use crate::query::Planner;
use crate::run::{Attempt, Writing};
use crate::stage::Place;
use crate::statements::assignment::{Assignment, for_column};
use crate::{Error, Progress, Result, Stop, semantics, stage};

/// How a file's columns become the table's.
pub(super) struct Conversion {
    /// What the readers give.
    columns: Vec<Field>,
    /// One for each of the table's columns.
    values: Vec<Arc<dyn PhysicalExpr>>,
    is_computed: bool,
}

impl Conversion {
    /// The readers fill the listed columns themselves.
    pub(super) fn plain(planner: &Planner<'_>, assignment: &Assignment<'_>) -> Result<Self> {
        let listed = assignment.fields.iter().filter_map(|(field, at)| Some(((*at)?, (*field).clone())));
        let columns = listed.sorted_by_key(|(at, _)| *at).map(|(_, field)| field).collect_vec();
        let values = columns.iter().map(|column| ident(&column.name)).collect_vec();
        Self::new(planner, assignment, &DFSchema::try_from(stage::query::schema(&columns)?)?, columns, values, false)
    }

    pub(super) async fn computed(
        planner: &Planner<'_>,
        assignment: &Assignment<'_>,
        query: &Query,
        columns: Vec<Field>,
    ) -> Result<Self> {
        let (values, schema) = planner.select_list(query, stage::query::schema(&columns)?).await?;
        assignment.check_width(values.len())?;
        Self::new(planner, assignment, &schema, columns, values, true)
    }

    fn new(
        planner: &Planner<'_>,
        assignment: &Assignment<'_>,
        schema: &DFSchema,
        mut columns: Vec<Field>,
        values: Vec<Expr>,
        is_computed: bool,
    ) -> Result<Self> {
        let value = |(field, at): &(&Field, Option<usize>)| -> Result<_> {
            let value = match at.and_then(|at| values.get(at)).cloned() {
                Some(value) if is_computed => {
                    let value = semantics::settle(&planner.state, value, schema)?;
                    semantics::settle(&planner.state, for_column(value, schema, field, planner.session)?, schema)?
                }
                Some(column) => column,
                None => lit(ScalarValue::try_from_array(&write_default(field, 1)?, 0)?),
            };
            Ok(create_physical_expr(&value, schema, planner.state.execution_props(), &Default::default())?)
        };
        let values = assignment.fields.iter().map(value).try_collect()?;
        columns.extend(source::load_columns());
        Ok(Self { columns, values, is_computed })
    }
}

/// What has become of one file.
#[derive(Debug, Default)]
pub(super) struct Verdict {
    pub(super) tally: FileTally,
    /// Whether none of its rows is loaded.
    pub(super) has_failed: bool,
}

impl Verdict {
    pub(super) fn failure(error: LoadError) -> Self {
        let fault = Fault { reach: Reach::File.into(), error: Some(error) };
        Self { tally: FileTally { faults: vec![fault], ..FileTally::default() }, has_failed: true }
    }

    /// What made the file unreadable comes first, and then the rows by their lines.
    pub(super) fn errors(&self) -> impl Iterator<Item = &LoadError> {
        let order = |fault: &&Fault| (fault.reach() == Reach::Row, fault.error.as_ref().and_then(|error| error.line));
        self.tally.faults.iter().sorted_by_key(order).filter_map(|fault| fault.error.as_ref())
    }

    fn has(&self, reach: Reach) -> bool {
        self.tally.faults.iter().any(|fault| fault.reach() == reach)
    }
}

/// What a pass is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    Write,
    FindErrors,
    /// So many of the first rows.
    Show(usize),
}

pub(super) struct Passes<'a> {
    pub(super) planner: &'a Planner<'a>,
    pub(super) place: &'a Place,
    pub(super) layout: Arc<Layout>,
    pub(super) conversion: Conversion,
    pub(super) on_error: OnError,
    pub(super) goal: Goal,
}

#[derive(Default)]
pub(super) struct Passed {
    pub(super) files: Vec<DataFile>,
    pub(super) rows: Vec<RecordBatch>,
    /// By the files' numbers.
    pub(super) verdicts: BTreeMap<u32, Verdict>,
}

impl Passed {
    /// Says whether the tally has a fault.
    fn add(&mut self, tally: FileTally, described: &mut usize) -> bool {
        let (own, has_fault) = (&mut self.verdicts.entry(tally.number).or_default().tally, !tally.faults.is_empty());
        (own.loaded, own.rejected) = (own.loaded + tally.loaded, own.rejected + tally.rejected);
        for fault in tally.faults {
            if *described < MOST_FAULTS || own.faults.is_empty() || fault.reach() != Reach::Row {
                own.faults.push(fault);
                *described += 1;
            }
        }
        has_fault
    }
}

impl Passes<'_> {
    /// With `ABORT_STATEMENT`, it ends at the first file that has an error.
    pub(super) async fn run(&self, mut sources: Vec<Source>) -> Result<Passed> {
        let (mut failed, mut whole) = (BTreeMap::new(), HashSet::new());
        let is_in_order = source::numbers_rows(&self.conversion.columns) || self.goal != Goal::Write;
        loop {
            let (mut tasks, mut counts) = (Vec::new(), Vec::new());
            let is_cut = |source: &Source| !is_in_order && !whole.contains(&source.file.number);
            for (source, plan) in sources.iter().zip(source::plan(&self.place.storage, &sources, &is_cut).await) {
                match plan {
                    Ok(plan) => {
                        tasks.extend(plan.tasks);
                        counts.extend(plan.rows.map(|rows| (source.file.number, rows)));
                    }
                    Err(error) if error.is_of_storage() => return Err(error.into()),
                    Err(error) => _ = failed.insert(source.file.number, Verdict::failure(error.report())),
                }
            }
            if self.on_error == OnError::Abort && !failed.is_empty() {
                return Ok(Passed { verdicts: failed, ..Passed::default() });
            }
            let mut passed = if tasks.is_empty() { Passed::default() } else { self.once(tasks).await? };
            let mut is_redone = false;
            for (number, mut verdict) in std::mem::take(&mut passed.verdicts) {
                verdict.has_failed = verdict.has(Reach::File) || self.on_error.skips(&verdict.tally);
                if verdict.has(Reach::Part) && whole.insert(number) {
                    is_redone = true;
                } else if verdict.has_failed || verdict.has(Reach::Part) {
                    is_redone |=
                        verdict.tally.loaded > 0 && self.goal == Goal::Write && self.on_error != OnError::Abort;
                    failed.insert(number, Verdict { has_failed: true, ..verdict });
                } else {
                    passed.verdicts.insert(number, verdict);
                }
            }
            if is_redone {
                self.planner.engine.discard(&passed.files).await;
                sources.retain(|source| !failed.contains_key(&source.file.number));
                continue;
            }
            let is_complete = self.goal == Goal::Write
                && (self.on_error != OnError::Abort
                    || (failed.is_empty() && passed.verdicts.values().all(|it| it.tally.rejected == 0)));
            for (number, received) in
                counts.into_iter().filter(|(number, _)| is_complete && !failed.contains_key(number))
            {
                let written = passed.verdicts.get(&number).map_or(0, |it| it.tally.loaded + it.tally.rejected);
                if written != received {
                    return Err(Error::RowsLost { received, written });
                }
            }
            let (received, written) =
                (passed.verdicts.values().map(|it| it.tally.loaded).sum(), Progress::of(&passed.files).rows);
            if is_complete && received != written {
                return Err(Error::RowsLost { received, written });
            }
            passed.verdicts.extend(failed);
            return Ok(passed);
        }
    }

    async fn once(&self, tasks: Vec<FileTask>) -> Result<Passed> {
        let Planner { engine, session, state, .. } = self.planner;
        let mut attempt = Attempt::first(engine, session, state.clone()).await?;
        loop {
            let (mut passed, mut has_stopped) = (Passed::default(), false);
            match self.attempt(&attempt, tasks.clone(), &mut passed, &mut has_stopped).await {
                Err(error) if !has_stopped => attempt = attempt.after(error).await?,
                _ => return Ok(passed),
            }
        }
    }

    async fn attempt(
        &self,
        attempt: &Attempt<'_>,
        tasks: Vec<FileTask>,
        passed: &mut Passed,
        has_stopped: &mut bool,
    ) -> Result<()> {
        let Conversion { columns, values, is_computed } = &self.conversion;
        let scan = stage::query::scan(&attempt.site, columns, tasks, *is_computed)?;
        let only_validates = self.goal == Goal::FindErrors;
        let load = Load { layout: Arc::clone(&self.layout), values: values.clone(), only_validates };
        let rows: Arc<dyn ExecutionPlan> = Arc::new(LoadExec::new(scan, load));
        let mut described = 0;
        if self.goal == Goal::Write {
            let mut note = |report| {
                let Report::Loaded(tally) = report else { return Ok(()) };
                *has_stopped = passed.add(tally, &mut described) && self.on_error == OnError::Abort;
                if *has_stopped { Err(Error::Stopped(Stop::Cancelled)) } else { Ok(()) }
            };
            let files =
                Writing::of_rows(attempt, rows, Arc::clone(&self.layout))?.run(attempt, &|_| (), &mut note).await?;
            passed.files = files;
            return Ok(());
        }
        let mut batches = attempt.place(rows).await?.start().await?;
        while let Some(batch) = batches.try_next().await? {
            let ((rows, reports), mut has_fault) = (Report::among(batch)?, false);
            for report in reports {
                if let Report::Loaded(tally) = report {
                    has_fault |= passed.add(tally, &mut described);
                }
            }
            if let Goal::Show(wanted) = self.goal {
                let lacking = wanted - passed.rows.iter().map(RecordBatch::num_rows).sum::<usize>();
                passed.rows.push(rows.slice(0, lacking.min(rows.num_rows())));
                if has_fault || rows.num_rows() >= lacking {
                    break;
                }
            }
        }
        Ok(())
    }
}
