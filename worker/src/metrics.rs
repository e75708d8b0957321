//! The process's byte counters, in Prometheus's text format.

use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) struct Counter {
    name: &'static str,
    help: &'static str,
    value: AtomicU64,
}

pub(crate) static SCANNED: Counter = Counter::new("calve_scan_bytes_total", "Bytes read from data and source files.");
pub(crate) static WRITTEN: Counter = Counter::new("calve_written_bytes_total", "Bytes of finished data files.");
pub(crate) static RECEIVED: Counter =
    Counter::new("calve_exchange_received_bytes_total", "Bytes that this process fetched from workers.");

impl Counter {
    const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help, value: AtomicU64::new(0) }
    }

    pub(crate) fn add(&self, bytes: u64) {
        self.value.fetch_add(bytes, Ordering::Relaxed);
    }
}

pub fn render() -> String {
    [&SCANNED, &WRITTEN, &RECEIVED]
        .map(|Counter { name, help, value }| {
            format!("# HELP {name} {help}\n# TYPE {name} counter\n{name} {}\n", value.load(Ordering::Relaxed))
        })
        .concat()
}
