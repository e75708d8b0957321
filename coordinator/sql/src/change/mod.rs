//! Changes to a table's rows, as queries over the files and positions of those rows.
//!
//! A change runs in two steps. Its query runs once, writes the new rows, and gives the positions of the rows that
//! leave. Then [`finish`] takes those out of their files: by delete files, or by copying the rest.

mod clauses;
pub(crate) mod each;
mod finish;
mod keys;
mod query;
mod redo;
mod replace;
mod rewrite;
mod sides;
pub(crate) mod statement;
mod whole;

use std::collections::HashMap;
use std::sync::Arc;

use calve_catalog::{ScanFile, Table, TableState, Target};
use calve_iceberg::{DataFile, Field, FormatVersion, Predicate, PrimitiveType, Properties, Version, reserved};
use calve_proto::plan::Action;
use calve_worker::write::{Layout, Report, Tally};
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident, lit, when};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;
use roaring::RoaringTreemap;

use crate::query::{Planner, Shield};
use crate::run::{Attempt, Writing};
use crate::session::UTC;
use crate::table::{self, ReadOptions};
use crate::{Error, Result};

pub(crate) use calve_iceberg::properties::Operation;
pub(crate) use redo::{Waits, leave};
pub(crate) use replace::key_ids;
pub use replace::{Load, Replace};

/// The names under which a change reads the hidden columns. Users' columns may have the usual ones.
pub(crate) const FILE: &str = "$file";
pub(crate) const POSITION: &str = "$pos";
/// How the names of a shielded table's stored values begin.
const RAW: &str = "$raw";
const ROW_ID: &str = "$row_id";
const SEQUENCE_NUMBER: &str = "$sequence_number";

/// Whether a column that a change's expressions see is one of its own making.
pub(crate) fn is_own_column(name: &str) -> bool {
    [FILE, POSITION, ROW_ID, SEQUENCE_NUMBER, query::IN_SOURCE].contains(&name) || name.starts_with(RAW)
}

/// A change to one branch of one table, in the making.
pub(crate) struct Changing<'a> {
    planner: &'a Planner<'a>,
    table: Table,
    branch: String,
    pub(crate) state: TableState,
    pub(crate) properties: Properties,
    /// Says which of the table's modes and isolation levels apply.
    operation: Operation,
    added: Vec<DataFile>,
    /// Data files that go as a whole.
    removed: Vec<ScanFile>,
    leaving: Leaving,
    /// What the change depends on, beside what its scans read.
    read: Vec<Predicate>,
}

/// The positions of the rows that leave, by the paths of their files.
struct Leaving {
    positions: HashMap<String, RoaringTreemap>,
    memory: MemoryReservation,
}

impl Leaving {
    /// Returns how many of the positions are new.
    fn add(&mut self, path: String, positions: RoaringTreemap) -> Result<u64> {
        self.memory.try_grow(positions.serialized_size())?;
        let all = self.positions.entry(path).or_default();
        let before = all.len();
        *all |= positions;
        Ok(all.len() - before)
    }
}

/// Whether a row may be selected several times, as a join does when it matches several rows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Repeats {
    CountOnce,
    Fail,
}

/// An attempt's plan, and the files that it need not read since all of their rows are deleted.
struct Prepared {
    rows: Arc<dyn ExecutionPlan>,
    whole: whole::Files,
}

pub(crate) fn hidden_columns(version: FormatVersion) -> Vec<Field> {
    let mut columns = vec![
        Field::new(reserved::FILE, FILE, PrimitiveType::String, true),
        Field::new(reserved::POS, POSITION, PrimitiveType::Long, true),
    ];
    if version >= FormatVersion::V3 {
        let lineage = [(reserved::ROW_ID, ROW_ID), (reserved::LAST_UPDATED_SEQUENCE_NUMBER, SEQUENCE_NUMBER)];
        columns.extend(lineage.map(|(id, name)| Field::new(id, name, PrimitiveType::Long, false)));
    }
    columns
}

impl<'a> Changing<'a> {
    pub(crate) fn new(planner: &'a Planner<'a>, table: Table, branch: &str, operation: Operation) -> Result<Self> {
        let version = match table.metadata.snapshot_of_ref(branch) {
            None if branch == calve_iceberg::MAIN_BRANCH => Version::Current,
            _ => Version::Ref(branch.to_owned()),
        };
        Ok(Self {
            planner,
            branch: branch.to_owned(),
            state: table.located().state(Some(version))?,
            properties: Target::Existing(table.clone()).write_properties(),
            table,
            operation,
            added: Vec::new(),
            removed: Vec::new(),
            leaving: Leaving::new(planner),
            read: Vec::new(),
        })
    }

    /// The table's rows: their columns, with instants in UTC, and then the hidden ones.
    pub(crate) fn rows(&self) -> Result<LogicalPlanBuilder> {
        self.scan(ReadOptions { head: Some((self.table.clone(), self.branch.clone())), ..ReadOptions::default() })
    }

    fn scan(&self, options: ReadOptions) -> Result<LogicalPlanBuilder> {
        let options = ReadOptions { hidden: hidden_columns(self.state.metadata.format_version()), ..options };
        let provider = table::provider(Arc::clone(&self.planner.engine.catalog), self.state.clone(), options, UTC)?;
        Ok(LogicalPlanBuilder::scan("$target", provider_as_source(provider), None)?)
    }

    pub(crate) fn add(&mut self, files: Vec<DataFile>) {
        self.added.extend(files);
    }

    pub(crate) fn remove(&mut self, files: Vec<ScanFile>) {
        self.removed.extend(files);
    }

    pub(crate) fn note_read(&mut self, filter: Predicate) {
        self.read.push(filter);
    }

    async fn shield(&self) -> Result<Option<Shield>> {
        self.planner.shield(&self.table, &self.state).await
    }

    /// For what removes rows without a condition that a row access policy could be part of.
    async fn refuse_hidden_rows(&self, what: &str) -> Result<()> {
        self.shield().await?.filter(Shield::filters_rows).map_or(Ok(()), |shield| Err(shield.refusal(what)))
    }

    pub(crate) async fn delete_all(&mut self) -> Result<u64> {
        self.refuse_hidden_rows("overwriting it").await?;
        self.delete(self.rows()?.build()?).await
    }

    /// Deletes the rows of an analyzed plan that has the columns [`FILE`] and [`POSITION`], and counts them.
    pub(crate) async fn delete(&mut self, rows: LogicalPlan) -> Result<u64> {
        let counts = self.run(&deletion(rows)?, vec![DELETION], Repeats::CountOnce).await?;
        Ok(counts.iter().sum())
    }

    /// Deletes rows of which [`Self::rows`] has told where they are, by delete files whatever the table's mode.
    pub(crate) fn mark_deleted(&mut self, positions: HashMap<String, RoaringTreemap>) -> Result<()> {
        self.operation.set_merge_on_read(&mut self.properties);
        positions.into_iter().try_for_each(|(path, positions)| self.leaving.add(path, positions).map(drop))
    }

    fn has_lineage(&self) -> bool {
        self.state.metadata.format_version() >= FormatVersion::V3
    }

    /// How changed and copied rows are written: in version 3, with their lineage after their columns.
    fn layout(&self) -> Result<Arc<Layout>> {
        self.layout_with(self.properties.clone())
    }

    fn layout_with(&self, properties: Properties) -> Result<Arc<Layout>> {
        let layout = Layout::of(&self.table.metadata, properties)?;
        Ok(if self.has_lineage() { layout.with_lineage()? } else { layout })
    }

    /// A row's id and sequence number, as they may be stored. Those that an open transaction has handed out itself are
    /// handed out anew by its commit, so they are left to be inherited.
    fn lineage(&self, row_id: Expr, sequence_number: Option<Expr>) -> Result<[Expr; 2]> {
        let sequence_number = sequence_number.unwrap_or_else(|| lit(ScalarValue::Int64(None)));
        let Some(committed) = &self.table.committed else { return Ok([row_id, sequence_number]) };
        Ok([
            when(row_id.clone().lt(lit(committed.next_row_id())), row_id).end()?,
            when(sequence_number.clone().lt_eq(lit(committed.last_sequence_number())), sequence_number).end()?,
        ])
    }

    /// Runs a plan for a `ChangeExec`, and says how many rows took each action.
    fn run<'b>(
        &'b mut self,
        plan: &'b LogicalPlan,
        actions: Vec<Action>,
        repeats: Repeats,
    ) -> BoxFuture<'b, Result<Vec<u64>>> {
        Box::pin(async move {
            let Planner { engine, session, state, .. } = self.planner;
            let (actions, mut attempt) = (actions.into(), Attempt::first(engine, session, state.clone()).await?);
            loop {
                match self.attempt(&attempt, plan, &actions, repeats).await {
                    Ok(counts) => return Ok(counts),
                    Err(error) => attempt = attempt.after(error).await?,
                }
            }
        })
    }

    async fn prepare(&self, attempt: &Attempt<'_>, plan: &LogicalPlan, repeats: Repeats) -> Result<Prepared> {
        let mut plan = sides::stream_target(attempt.optimized(plan).await?)?;
        if self.planner.session.prunes() {
            plan = keys::narrow(attempt, plan).await?;
        }
        let whole = match repeats {
            Repeats::CountOnce => whole::Files::deleted_by(&plan, self.planner, &self.state).await?,
            Repeats::Fail => whole::Files::default(),
        };
        Ok(Prepared { rows: whole.leave_out(attempt.planned(&plan).await?)?, whole })
    }

    /// Nothing of an attempt is kept unless all of it succeeds.
    async fn attempt(
        &mut self,
        attempt: &Attempt<'_>,
        plan: &LogicalPlan,
        actions: &Arc<[Action]>,
        repeats: Repeats,
    ) -> Result<Vec<u64>> {
        let Prepared { rows, whole } = self.prepare(attempt, plan, repeats).await?;
        let writing = Writing::of_change(attempt, rows, self.layout()?, Arc::clone(actions))?;
        let (mut counts, mut leaving, mut left) = (vec![0; actions.len()], Leaving::new(self.planner), 0);
        let (table, operation) = (&self.state.name, self.operation);
        let mut take = |report| {
            let Report::Changed(Tally { rows, removed }) = report else { return Ok(()) };
            counts.iter_mut().zip(rows).for_each(|(count, more)| *count += more);
            for (path, positions) in removed {
                left += leaving.add(path, positions)?;
            }
            let selected: u64 = counts.iter().zip(&**actions).filter(|(_, it)| it.removes).map(|(rows, _)| rows).sum();
            match repeats {
                Repeats::Fail if selected != left => Err(Error::SeveralMatches {
                    table: table.clone(),
                    statement: format!("{operation:?}").to_uppercase(),
                }),
                _ => Ok(()),
            }
        };
        let files = writing.run(attempt, &|_| (), &mut take).await?;
        let expected: u64 = counts.iter().zip(&**actions).filter(|(_, it)| !it.values.is_empty()).map(|it| it.0).sum();
        let written = files.iter().map(|file| file.record_count as u64).sum();
        if written != expected {
            return Err(Error::RowsLost { received: expected, written });
        }
        self.added.extend(files);
        self.leaving.absorb(leaving);
        self.removed.extend(whole.files);
        Ok(if repeats == Repeats::CountOnce { vec![left + whole.unread_rows] } else { counts })
    }
}

impl Leaving {
    fn new(planner: &Planner<'_>) -> Self {
        let memory = MemoryConsumer::new("the positions of changed rows");
        Self { positions: HashMap::new(), memory: memory.register(&planner.state.runtime_env().memory_pool) }
    }

    fn absorb(&mut self, other: Self) {
        self.memory.grow(other.memory.free());
        for (path, positions) in other.positions {
            *self.positions.entry(path).or_default() |= positions;
        }
    }
}

const DELETION: Action = Action { removes: true, values: Vec::new() };

/// The input of a `ChangeExec` whose one action is [`DELETION`].
fn deletion(rows: LogicalPlan) -> Result<LogicalPlan> {
    Ok(LogicalPlanBuilder::from(rows).project([lit(0), ident(FILE), ident(POSITION)])?.build()?)
}

fn bug(what: &str) -> Error {
    internal_datafusion_err!("{what}").into()
}
