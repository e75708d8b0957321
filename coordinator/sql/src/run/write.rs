//! Every write is a plan that ends in the writer. What comes back is the finished files, for the caller to commit.

use std::sync::Arc;

use arrow::array::RecordBatch;
use calve_iceberg::{DataFile, TableMetadata};
use calve_proto::plan::{FileTask, Origin};
use calve_worker::scan::{Scan, ScanExec};
use calve_worker::write::{Report, Writers};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs, StatisticsContext};
use futures::{FutureExt, TryStreamExt};

use super::Attempt;
use crate::{Engine, Error, Result, Session};

/// Fewer rows than this go through one writer, and so make one file for each partition.
const FEW_ROWS: usize = 100_000;

/// The rows of a write, with the table's columns in order.
pub(crate) enum Input {
    Query(Box<LogicalPlan>),
    Values(RecordBatch),
    Files(Vec<FileTask>),
}

/// How far a write has come. It starts again from nothing when the write does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub rows: u64,
    pub files: u64,
    pub bytes: u64,
}

impl Engine {
    /// Reads users' files and writes them as data files of `table`. It commits nothing.
    pub async fn write_files(
        &self,
        session: &Session,
        table: &Arc<TableMetadata>,
        tasks: Vec<FileTask>,
        progress: &(dyn Fn(Progress) + Send + Sync),
    ) -> Result<Vec<DataFile>> {
        write(self, session, self.state(session), table, &Input::Files(tasks), progress).boxed().await
    }
}

/// Only the files of the attempt that succeeds are returned. Those of the others belong to no snapshot.
pub(crate) async fn write(
    engine: &Engine,
    session: &Session,
    state: SessionState,
    table: &TableMetadata,
    input: &Input,
    progress: &(dyn Fn(Progress) + Send + Sync),
) -> Result<Vec<DataFile>> {
    let mut attempt = Attempt::first(engine, session, state).await?;
    loop {
        match attempt.write(table, input, progress).await {
            Ok(files) => return Ok(files),
            Err(error) => attempt = attempt.after(error).await?,
        }
    }
}

impl Attempt<'_> {
    async fn write(
        &self,
        table: &TableMetadata,
        input: &Input,
        report: &(dyn Fn(Progress) + Send + Sync),
    ) -> Result<Vec<DataFile>> {
        let rows = self.rows(table, input).await?;
        let estimate = StatisticsContext::new().compute(rows.as_ref(), &StatisticsArgs::new())?.num_rows;
        let writers = match estimate.get_value() {
            Some(&count) if count < FEW_ROWS && !self.site.always_spread => Writers::One,
            _ => Writers::PerNode(self.site.streams_per_node()),
        };
        let mut batches = self.place(calve_worker::write::plan(rows, table, writers)?, false).await?.start()?;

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
                }
            }
            report(progress);
        }
        let written = files.iter().map(|file| file.record_count as u64).sum();
        if written != progress.rows {
            return Err(Error::RowsLost { received: progress.rows, written });
        }
        Ok(files)
    }

    async fn rows(&self, table: &TableMetadata, input: &Input) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(match input {
            Input::Query(plan) => self.physical(plan).await?,
            Input::Values(batch) => MemorySourceConfig::try_new_exec(&[vec![batch.clone()]], batch.schema(), None)?,
            Input::Files(tasks) => {
                let columns = table.current_schema().fields().to_vec();
                let mut scan = Scan::new("files".to_owned(), Origin::Source, columns, tasks.clone())?;
                scan.partitions = self.site.streams(&scan);
                Arc::new(ScanExec::new(scan))
            }
        })
    }
}
