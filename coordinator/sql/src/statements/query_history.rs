//! `information_schema.query_history` and `query_plans`, which are read a file at a time.

use std::sync::Arc;

use arrow::array::RecordBatch;
use calve_catalog::{JournalEntry, View};
use datafusion::catalog::TableProvider;
use futures::{StreamExt, TryStreamExt, stream};

use super::lazy;
use super::listing::Listing;
use crate::Result;

pub(super) fn table(view: &View, rows: fn(&[JournalEntry]) -> Result<RecordBatch>) -> Result<Arc<dyn TableProvider>> {
    let view = view.clone();
    lazy::table(rows(&[])?.schema(), move || {
        let view = view.clone();
        stream::once(async move { view.history().await }).try_flatten().map(move |entries| rows(&entries?)).boxed()
    })
}

pub(super) fn statements(entries: &[JournalEntry]) -> Result<RecordBatch> {
    Listing::of(entries)
        .text("query_id", |entry| &entry.id)
        .time("start_time", |entry| entry.started_ms)
        .time("end_time", |entry| entry.started_ms.saturating_add(entry.elapsed_ms))
        .number("total_elapsed_time", |entry| Some(entry.elapsed_ms))
        .text("user_name", |entry| &entry.user)
        .maybe_text("role_name", |entry| entry.role.as_ref())
        .text("interface", |entry| &entry.interface)
        .text("query_text", |entry| &entry.text)
        .text("tables", |entry| entry.tables.join(", "))
        .number("row_count", |entry| entry.rows.try_into().ok())
        .number("bytes_scanned", |entry| entry.bytes_scanned.try_into().ok())
        .number("bytes_written", |entry| entry.bytes_written.try_into().ok())
        .text("execution_status", |entry| &entry.outcome)
        .maybe_text("error_message", |entry| entry.error.as_ref())
        .finish()
}

pub(super) fn plans(entries: &[JournalEntry]) -> Result<RecordBatch> {
    let steps: Vec<_> = entries
        .iter()
        .flat_map(|entry| (1..).zip(&entry.plan).map(move |(number, step)| (entry, number, step)))
        .collect();
    Listing::of(&steps)
        .text("query_id", |(entry, ..)| &entry.id)
        .count("step", |(_, number, _)| Some(*number))
        .count("depth", |(.., step)| Some(step.depth.into()))
        .text("operator", |(.., step)| &step.operator)
        .maybe_text("table_name", |(.., step)| step.table.as_ref())
        .count("tasks", |(.., step)| step.tasks.map(Into::into))
        .count("row_count", |(.., step)| step.rows)
        .fraction("compute_time", |(.., step)| Some(step.compute_us? as f64 / 1000.0))
        .count("files_kept", |(.., step)| step.files_kept)
        .count("files_skipped", |(.., step)| step.files_skipped)
        .finish()
}
