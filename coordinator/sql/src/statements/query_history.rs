//! `information_schema.query_history`, which is read a file at a time.

use std::sync::Arc;

use arrow::array::RecordBatch;
use calve_catalog::{JournalEntry, View};
use datafusion::catalog::TableProvider;
use futures::{StreamExt, TryStreamExt, stream};

use super::lazy;
use super::listing::Listing;
use crate::Result;

pub(super) fn table(view: &View) -> Result<Arc<dyn TableProvider>> {
    let view = view.clone();
    lazy::table(rows(&[])?.schema(), move || {
        let view = view.clone();
        stream::once(async move { view.history().await }).try_flatten().map(|entries| rows(&entries?)).boxed()
    })
}

fn rows(entries: &[JournalEntry]) -> Result<RecordBatch> {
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
