//! What a server tells its probes and Prometheus.

use std::sync::Arc;
use std::time::Duration;

use calve_server::Monitor;
use calve_sql::Engine;
use calve_store::Store;
use calve_worker::{Runtime, Service};
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};

const SECONDS: [f64; 12] = [0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 10.0, 60.0, 600.0, 3600.0];

/// These start at zero, so that a rate can be taken of the first increase.
const COUNTERS: [(&str, &str); 12] = [
    ("calve_scan_bytes_total", "Bytes read from data and source files."),
    ("calve_scan_task_bytes_total", "Bytes of the files, or parts of them, that scans here were given."),
    ("calve_disk_cache_bytes_total", "Bytes of remote files that were read from the disk cache instead."),
    ("calve_written_bytes_total", "Bytes of finished data files."),
    ("calve_exchange_received_bytes_total", "Bytes that this process fetched from workers."),
    ("calve_join_spilled_bytes_total", "Bytes that joins wrote to disk."),
    ("calve_statement_retries_total", "Plans that were run again after a worker was lost."),
    ("calve_statements_refused_total", "Statements and jobs that were refused as busy."),
    ("calve_upkeep_written_bytes_total", "Bytes that upkeep has committed in place of others."),
    ("calve_upkeep_deleted_bytes_total", "Bytes that upkeep has deleted from storage."),
    ("calve_upkeep_failures_total", "Runs of upkeep that failed."),
    ("calve_etcd_failures_total", "Calls that an etcd member failed or did not answer."),
];

const GAUGES: [(&str, &str); 12] = [
    ("calve_statements_running", "Plans that hold a slot, by lane."),
    ("calve_statements_queued", "Plans that wait for a slot, by lane."),
    ("calve_jobs_running", "Jobs that this process runs."),
    ("calve_workers", "Workers that this coordinator knows of."),
    ("calve_worker_tasks", "Stages that this worker runs."),
    ("calve_memory_reserved_bytes", "Memory that operators hold."),
    ("calve_memory_cached_bytes", "Memory of the columns that are kept decoded."),
    ("calve_memory_limit_bytes", "Memory that they may hold."),
    ("calve_metadata_cached_bytes", "Estimated memory of the caches outside that limit, by cache."),
    ("calve_tasks", "Asynchronous tasks that are alive."),
    ("process_resident_memory_bytes", "Resident memory."),
    ("process_open_fds", "Open file descriptors."),
];

pub(super) struct Metrics {
    recorded: PrometheusHandle,
    runtimes: [Handle; 2],
}

impl Metrics {
    /// What is counted before this call is not kept.
    pub(super) fn start(io: &Handle) -> Result<Self> {
        let recorder = PrometheusBuilder::new().set_buckets(&SECONDS).and_then(PrometheusBuilder::install_recorder);
        let recorded = recorder.map_err(|error| Error::Telemetry(error.to_string()))?;
        for (name, help) in COUNTERS {
            describe_counter!(name, help);
            counter!(name).increment(0);
        }
        GAUGES.into_iter().for_each(|(name, help)| describe_gauge!(name, help));
        describe_counter!("calve_statements_total", "Statements, jobs and REST requests, by interface and outcome.");
        describe_histogram!("calve_statement_seconds", "How long they took, by interface.");
        describe_counter!("calve_commits_total", "Commits to tables, by outcome.");
        describe_histogram!("calve_commit_seconds", "How long they took, their wait for the table included.");

        // Samples pile up until they are sorted into buckets, also where nobody scrapes.
        let samples = recorded.clone();
        io.spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(5)).await;
                samples.run_upkeep();
            }
        });
        Ok(Self { recorded, runtimes: [Handle::current(), io.clone()] })
    }

    /// Call it before any job runs.
    pub(super) fn monitor_coordinator(self, engine: Arc<Engine>, stopping: CancellationToken) -> Monitor {
        gauge!("calve_jobs_running").set(0);
        let catalog = engine.catalog().clone();
        Monitor {
            store: catalog.store().clone(),
            storage: Box::new(move || {
                let catalog = catalog.clone();
                Box::pin(async move { catalog.check_storage().await.map_err(|error| error.to_string()) })
            }),
            metrics: Box::new(move || {
                engine.workers().inspect(|workers| gauge!("calve_workers").set(workers.count() as f64));
                gauge!("calve_metadata_cached_bytes", "cache" => "tables").set(engine.catalog().cached_memory() as f64);
                self.render(engine.runtime())
            }),
            stopping,
        }
    }

    /// Call it before any stage runs.
    pub(super) fn monitor_worker(
        self,
        service: Arc<Service>,
        runtime: Runtime,
        store: Arc<dyn Store>,
        stopping: CancellationToken,
    ) -> Monitor {
        gauge!("calve_worker_tasks").set(0);
        Monitor {
            store,
            storage: Box::new(move || {
                let service = service.clone();
                Box::pin(async move { service.check_storage().await.map_err(|error| error.to_string()) })
            }),
            metrics: Box::new(move || self.render(&runtime)),
            stopping,
        }
    }

    fn render(&self, runtime: &Runtime) -> String {
        gauge!("calve_memory_reserved_bytes").set(runtime.reserved_memory() as f64);
        gauge!("calve_memory_cached_bytes").set(runtime.cached_memory() as f64);
        gauge!("calve_metadata_cached_bytes", "cache" => "footers").set(runtime.cached_footers() as f64);
        gauge!("calve_memory_limit_bytes").set(runtime.limits().memory_limit as f64);
        gauge!("calve_tasks").set(self.runtimes.iter().map(|it| it.metrics().num_alive_tasks()).sum::<usize>() as f64);
        if let Ok(own) = sysinfo::get_current_pid() {
            let (mut system, memory) = (System::new(), ProcessRefreshKind::nothing().without_tasks().with_memory());
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, memory);
            if let Some(process) = system.process(own) {
                gauge!("process_resident_memory_bytes").set(process.memory() as f64);
                gauge!("process_open_fds").set(process.open_files().unwrap_or_default() as f64);
            }
        }
        self.recorded.render()
    }
}
