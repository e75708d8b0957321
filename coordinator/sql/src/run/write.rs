//! Every write is a plan that ends in the writer. What comes back is the finished files, for the caller to commit.

use std::sync::Arc;

use arrow::array::RecordBatch;
use calve_catalog::Target;
use calve_iceberg::DataFile;
use calve_proto::plan::{Action, FileTask, Origin};
use calve_worker::scan::{Scan, ScanExec};
use calve_worker::write::{Change, ChangeExec, Layout, Report, Writers};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs, StatisticsContext};
use futures::TryStreamExt;
use futures::future::BoxFuture;

use super::Attempt;
use crate::{Engine, Error, Result, Session};

/// Fewer rows than this go through one writer, and so make one file for each partition.
const FEW_ROWS: usize = 100_000;

/// The rows of a write, with the table's columns in order.
pub(crate) enum Input {
    Query(Box<LogicalPlan>),
    Values(RecordBatch),
    Files(Vec<FileTask>),
    /// What a client has streamed. It is written here, by one writer.
    Received(Vec<RecordBatch>),
}

impl Input {
    /// Whether the rows are at hand, and so few that sending them to a worker would cost more than writing them.
    fn is_tiny(&self) -> bool {
        matches!(self, Self::Values(rows) if rows.num_rows() <= 100 && rows.get_array_memory_size() <= 1 << 20)
    }
}

/// How far a write has come. It starts again from nothing when the write does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub rows: u64,
    pub files: u64,
    pub bytes: u64,
}

impl Progress {
    pub fn of(files: &[DataFile]) -> Self {
        let total = |of: fn(&DataFile) -> i64| files.iter().map(|file| of(file).unsigned_abs()).sum();
        Self { rows: total(|file| file.record_count), files: files.len() as u64, bytes: total(|file| file.size) }
    }
}

impl std::ops::Add for Progress {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self { rows: self.rows + more.rows, files: self.files + more.files, bytes: self.bytes + more.bytes }
    }
}

impl Engine {
    /// The threads that a write would have now.
    pub async fn total_threads(&self, session: &Session) -> Result<usize> {
        Ok(super::site_for(self, session).await?.total_threads())
    }

    /// Deletes files that were written, and will never be committed. What is left goes as an orphan.
    pub(crate) async fn discard(&self, files: &[DataFile]) {
        for file in files {
            if let Err(error) = self.catalog.storage().delete(&file.path).await {
                return tracing::debug!(%error, "files of an attempt are left behind");
            }
        }
    }

    /// Reads users' files and writes them as data files of `table`. It commits nothing.
    pub async fn write_files(
        &self,
        session: &Session,
        table: &Target,
        tasks: Vec<FileTask>,
        progress: &(dyn Fn(Progress) + Send + Sync),
    ) -> Result<Vec<DataFile>> {
        let layout = Layout::of(table.metadata(), table.write_properties())?;
        write(self, session, self.state(session), &layout, &Input::Files(tasks), progress).await
    }
}

/// Only the files of the attempt that succeeds are returned. Those of the others belong to no snapshot.
pub(crate) fn write<'a>(
    engine: &'a Engine,
    session: &'a Session,
    state: SessionState,
    layout: &'a Arc<Layout>,
    input: &'a Input,
    progress: &'a (dyn Fn(Progress) + Send + Sync),
) -> BoxFuture<'a, Result<Vec<DataFile>>> {
    Box::pin(async move {
        let mut attempt = Attempt::first(engine, session, state).await?;
        loop {
            let written = async {
                let rows = attempt.rows(layout, input).await?;
                let is_received = matches!(input, Input::Received(_));
                let writers = if is_received { Writers::One } else { attempt.writers(&rows)? };
                let plan = calve_worker::write::plan(rows, Arc::clone(layout), writers)?;
                let stays_here = is_received || (input.is_tiny() && !attempt.site.always_spread);
                Writing { plan, stays_here }.run(&attempt, progress, &mut |_| Ok(())).await
            };
            match written.await {
                Ok(files) => return Ok(files),
                Err(error) => attempt = attempt.after(error).await?,
            }
        }
    })
}

/// A plan that yields a writer's reports.
pub(crate) struct Writing {
    pub(crate) plan: Arc<dyn ExecutionPlan>,
    stays_here: bool,
}

impl Writing {
    /// `rows` are as [`ChangeExec`] takes them.
    pub(crate) fn of_change(
        attempt: &Attempt<'_>,
        rows: Arc<dyn ExecutionPlan>,
        layout: Arc<Layout>,
        actions: Arc<[Action]>,
    ) -> Result<Self> {
        let writers = attempt.writers(&rows)?;
        let change = Arc::new(ChangeExec::new(rows, Change { layout: Arc::clone(&layout), actions }));
        let plan = if change.writes() { calve_worker::write::plan(change, layout, writers)? } else { change };
        Ok(Self { plan, stays_here: false })
    }

    /// `rows` have the table's columns, and may have reports among them.
    pub(crate) fn of_rows(attempt: &Attempt<'_>, rows: Arc<dyn ExecutionPlan>, layout: Arc<Layout>) -> Result<Self> {
        let writers = attempt.writers(&rows)?;
        Ok(Self { plan: calve_worker::write::plan(rows, layout, writers)?, stays_here: false })
    }

    /// `note` gets the reports that are not the writer's own.
    pub(crate) async fn run(
        self,
        attempt: &Attempt<'_>,
        report: &(dyn Fn(Progress) + Send + Sync),
        note: &mut (dyn FnMut(Report) -> Result<()> + Send),
    ) -> Result<Vec<DataFile>> {
        let placed = if self.stays_here { attempt.here(self.plan)? } else { attempt.place(self.plan).await? };
        let mut batches = placed.start().await?;
        let (mut files, mut progress) = (Vec::new(), Progress::default());
        while let Some(batch) = batches.try_next().await? {
            for step in Report::from_batch(&batch)? {
                match step {
                    Report::Rows(rows) => progress.rows += rows,
                    Report::File(file) => {
                        progress.files += 1;
                        progress.bytes += file.size as u64;
                        files.push(*file);
                    }
                    other => note(other)?,
                }
            }
            report(progress);
        }
        // Commits that wait together go out together, and take no thread.
        attempt.activity.release();
        let written = files.iter().map(|file| file.record_count as u64).sum();
        if written != progress.rows {
            return Err(Error::RowsLost { received: progress.rows, written });
        }
        Ok(files)
    }
}

impl Attempt<'_> {
    pub(crate) fn writers(&self, rows: &Arc<dyn ExecutionPlan>) -> Result<Writers> {
        let estimate = StatisticsContext::new().compute(rows.as_ref(), &StatisticsArgs::new())?.num_rows;
        Ok(match estimate.get_value() {
            _ if self.site.share.is_some() => Writers::One,
            Some(&count) if count < FEW_ROWS && !self.site.always_spread => Writers::One,
            _ => Writers::PerNode(self.site.streams_per_node()),
        })
    }

    async fn rows(&self, layout: &Layout, input: &Input) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(match input {
            Input::Query(plan) => self.physical(plan).await?,
            Input::Values(batch) => MemorySourceConfig::try_new_exec(&[vec![batch.clone()]], batch.schema(), None)?,
            Input::Received(batches) => {
                let schema =
                    batches.first().map_or_else(|| Arc::new(arrow::datatypes::Schema::empty()), RecordBatch::schema);
                MemorySourceConfig::try_new_exec(std::slice::from_ref(batches), schema, None)?
            }
            Input::Files(tasks) => {
                let mut scan = Scan::new("files".to_owned(), Origin::Source, layout.columns().to_vec(), tasks.clone())?;
                scan.partitions = self.site.streams(&scan);
                Arc::new(ScanExec::new(scan))
            }
        })
    }
}
