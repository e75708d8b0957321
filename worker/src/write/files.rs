//! The files that one writer has open: bounded in number and memory, and rolled at the target size.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use calve_iceberg::{DataFile, properties};
use calve_storage::Storage;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::file::OpenFile;
use super::layout::Group;
use super::{Layout, Report, report};
use crate::{Runtime, external};

/// Each column of an open file costs about this much, for its dictionary, page and compressor.
const COLUMN_COST: usize = 1 << 20;
const MOST_OPEN: usize = 32;
const MOST_MEMORY: usize = 256 << 20;
/// Finishing a small file is mostly waiting for the store, so several wait at once.
const MOST_CLOSING: usize = 8;
const REPORT_EVERY: Duration = Duration::from_millis(200);

pub(super) struct Files {
    layout: Arc<Layout>,
    storage: Storage,
    /// Whether there are threads to spare for encoding.
    is_parallel: bool,
    target_size: usize,
    most_open: usize,
    most_memory: usize,
    memory: MemoryReservation,
    open: HashMap<Box<[u8]>, OpenFile>,
    closing: JoinSet<Result<DataFile>>,
    reports: mpsc::Sender<Result<RecordBatch>>,
    unreported_rows: u64,
    reported_at: Instant,
    /// Files, rows and bytes written.
    counts: [Count; 3],
}

pub(super) fn most_open(layout: &Layout, memory: usize) -> usize {
    (memory / (layout.most_file_columns() * COLUMN_COST)).clamp(1, MOST_OPEN)
}

impl Files {
    pub(super) fn new(
        layout: Arc<Layout>,
        context: &TaskContext,
        reports: mpsc::Sender<Result<RecordBatch>>,
        metrics: &ExecutionPlanMetricsSet,
        partition: usize,
        is_parallel: bool,
    ) -> Result<Self> {
        let runtime = Runtime::of(context)?;
        let most_memory = (runtime.limits().memory_limit / (4 * runtime.limits().threads.max(1))).min(MOST_MEMORY);
        Ok(Self {
            storage: runtime.storage().clone(),
            is_parallel,
            target_size: properties::target_file_size(&layout.properties).map_err(external)?,
            most_open: most_open(&layout, most_memory),
            most_memory,
            memory: MemoryConsumer::new("table writer").register(context.memory_pool()),
            open: HashMap::new(),
            closing: JoinSet::new(),
            reports,
            unreported_rows: 0,
            reported_at: Instant::now(),
            counts: ["files_written", "rows_written", "bytes_written"]
                .map(|name| MetricBuilder::new(metrics).counter(name, partition)),
            layout,
        })
    }

    pub(super) fn is_open(&self, group: &Group) -> bool {
        self.open.contains_key(&group.key)
    }

    pub(super) fn has_room_for(&self, group: &Group) -> bool {
        self.open.len() < self.most_open || self.is_open(group)
    }

    /// Counts rows as they arrive, apart from the writing of them, so that the coordinator can check the files' sum.
    pub(super) async fn received(&mut self, rows: usize) -> Result<()> {
        self.unreported_rows += rows as u64;
        if self.reported_at.elapsed() >= REPORT_EVERY {
            self.report_rows().await?;
        }
        Ok(())
    }

    pub(super) async fn write(&mut self, group: &Group, batch: &RecordBatch) -> Result<()> {
        let rows = group.take(batch)?;
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let mut file = match self.open.entry(group.key.clone()) {
            Entry::Occupied(file) => file,
            Entry::Vacant(slot) => {
                slot.insert_entry(OpenFile::create(&self.layout, &self.storage, &group.partition, self.is_parallel)?)
            }
        };
        file.get_mut().write(&rows).await?;
        if file.get().size() >= self.target_size {
            let full = file.remove();
            self.close(full).await?;
        }

        let held = self.open.values().map(OpenFile::memory).sum();
        self.memory.resize(held);
        if held > self.most_memory
            && let Some(largest) = self.open.values_mut().max_by_key(|file| file.memory())
        {
            largest.end_row_group().await?;
        }
        Ok(())
    }

    pub(super) async fn close_all(&mut self) -> Result<()> {
        for file in std::mem::take(&mut self.open).into_values() {
            self.close(file).await?;
        }
        self.memory.free();
        Ok(())
    }

    pub(super) async fn finish(mut self) -> Result<()> {
        self.close_all().await?;
        self.wait_until_closing(0).await?;
        self.report_rows().await
    }

    async fn close(&mut self, mut file: OpenFile) -> Result<()> {
        // A file that is closing holds its last row group, so a large one is left only its upload to finish.
        let is_small = file.memory() <= self.most_memory / MOST_CLOSING;
        if !is_small {
            file.end_row_group().await?;
        }
        self.closing.spawn(file.finish());
        self.wait_until_closing(if is_small { MOST_CLOSING } else { 1 }).await
    }

    /// Reports the files that have closed, and waits until at most `most` have not.
    async fn wait_until_closing(&mut self, most: usize) -> Result<()> {
        loop {
            let closed =
                if self.closing.len() > most { self.closing.join_next().await } else { self.closing.try_join_next() };
            let Some(file) = closed else { return Ok(()) };
            let file = file.map_err(external)??;
            for (count, amount) in self.counts.iter().zip([1, file.record_count, file.size]) {
                count.add(amount as usize);
            }
            metrics::counter!("calve_written_bytes_total").increment(file.size as u64);
            self.report(Report::File(Box::new(file))).await?;
        }
    }

    async fn report_rows(&mut self) -> Result<()> {
        self.reported_at = Instant::now();
        let rows = std::mem::take(&mut self.unreported_rows);
        self.report(Report::Rows(rows)).await
    }

    async fn report(&mut self, report: Report) -> Result<()> {
        self.pass_on(report.to_batch(&report::SCHEMA)?).await
    }

    pub(super) async fn pass_on(&mut self, reports: RecordBatch) -> Result<()> {
        self.reports.send(Ok(reports)).await.map_err(|_| exec_datafusion_err!("the write was cancelled"))
    }
}
