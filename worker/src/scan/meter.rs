//! What one stream of a scan has read and skipped, for `EXPLAIN ANALYZE`.

use arrow::array::RecordBatch;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, MetricValue};

/// The default one is shown nowhere.
#[derive(Clone, Default)]
pub(super) struct Meter {
    rows: Count,
    bytes: Count,
    tasks_skipped: Count,
    row_groups_kept: Count,
    row_groups_skipped: Count,
    row_groups_cached: Count,
    pages_skipped: Count,
    delete_files: Count,
}

impl Meter {
    pub(super) fn new(metrics: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let counter = |name| MetricBuilder::new(metrics).counter(name, partition);
        Self {
            rows: MetricBuilder::new(metrics).output_rows(partition),
            bytes: counter("bytes_read"),
            tasks_skipped: counter("tasks_skipped"),
            row_groups_kept: counter("row_groups_kept"),
            row_groups_skipped: counter("row_groups_skipped"),
            row_groups_cached: counter("row_groups_cached"),
            pages_skipped: counter("pages_skipped"),
            delete_files: counter("delete_files_read"),
        }
    }

    pub(super) fn produced(&self, batch: &RecordBatch) {
        self.rows.add(batch.num_rows());
    }

    pub(super) fn task_skipped(&self) {
        self.tasks_skipped.add(1);
    }

    pub(super) fn row_groups_skipped(&self, count: usize) {
        self.row_groups_skipped.add(count);
    }

    pub(super) fn row_group_from_cache(&self) {
        self.row_groups_kept.add(1);
        self.row_groups_cached.add(1);
    }

    pub(super) fn delete_file_read(&self) {
        self.delete_files.add(1);
    }

    pub(super) fn read(&self, bytes: u64) {
        self.bytes.add(bytes as usize);
        metrics::counter!("calve_scan_bytes_total").increment(bytes);
    }
}

/// The Parquet reader registers some thirty metrics for each file. They are added to the stream's few when the file
/// is done with, so that memory does not grow with the number of files.
pub(super) struct FileMeter {
    pub(super) file: ExecutionPlanMetricsSet,
    pub(super) stream: Meter,
}

impl Drop for FileMeter {
    fn drop(&mut self) {
        let meter = &self.stream;
        for metric in self.file.clone_inner().iter() {
            match (metric.value().name(), metric.value()) {
                ("row_groups_pruned_statistics", MetricValue::PruningMetrics { pruning_metrics, .. }) => {
                    meter.row_groups_skipped.add(pruning_metrics.pruned());
                }
                ("row_groups_pruned_bloom_filter", MetricValue::PruningMetrics { pruning_metrics, .. }) => {
                    meter.row_groups_skipped.add(pruning_metrics.pruned());
                    meter.row_groups_kept.add(pruning_metrics.matched());
                }
                ("page_index_pages_pruned", MetricValue::PruningMetrics { pruning_metrics, .. }) => {
                    meter.pages_skipped.add(pruning_metrics.pruned());
                }
                _ => (),
            }
        }
    }
}
