//! What a COPY answers, and the views of past loads.

use std::sync::Arc;

use arrow::array::RecordBatch;
use calve_catalog::{Ident, Ledger, Privileges, SchemaPath, TablePath, View};
use calve_proto::store::{LoadError, LoadedFile};
use datafusion::catalog::TableProvider;
use futures::{StreamExt, stream};
use itertools::Itertools;

use super::history::{LOADS, status};
use crate::Result;
use crate::statements::information_schema::in_table;
use crate::statements::listing::{FoundSchema, Listing};
use crate::statements::{lazy, listing};

/// A statement's answer travels in one message.
pub(crate) const MOST_REPORTED: usize = 5_000;

/// A file and its status. One that was loaded before has no counts.
pub(super) struct Line {
    pub(super) name: String,
    pub(super) entry: Option<LoadedFile>,
}

/// Files with errors come first. Those past the limit are added up in a last row.
pub(super) fn of_files(mut lines: Vec<Line>) -> Result<RecordBatch> {
    lines.sort_by_key(|line| line.entry.as_ref().is_none_or(|entry| entry.errors.is_empty()));
    let rest = lines.split_off(lines.len().min(MOST_REPORTED));
    let mut rows = lines
        .into_iter()
        .map(|line| {
            (
                Some(line.name),
                line.entry.as_ref().map_or("LOAD_SKIPPED", status).to_owned(),
                line.entry.unwrap_or_default(),
            )
        })
        .collect_vec();
    if rows.is_empty() || !rest.is_empty() {
        let total = |of: fn(&LoadedFile) -> u64| rest.iter().flat_map(|line| &line.entry).map(of).sum();
        let sums = LoadedFile {
            rows_parsed: total(|it| it.rows_parsed),
            rows_loaded: total(|it| it.rows_loaded),
            rows_rejected: total(|it| it.rows_rejected),
            ..LoadedFile::default()
        };
        let text = if rest.is_empty() {
            "Copy executed with 0 files processed.".to_owned()
        } else {
            format!("{} more files", rest.len())
        };
        rows.push((None, text, sums));
    }
    counts(Listing::of(&rows).maybe_text("file", |row| row.0.as_ref()).text("status", |row| &row.1), |row| &row.2)
        .finish()
}

fn counts<'a, T>(listing: Listing<'a, T>, entry: fn(&T) -> &LoadedFile) -> Listing<'a, T> {
    listing
        .count("rows_parsed", |row| Some(entry(row).rows_parsed))
        .count("rows_loaded", |row| Some(entry(row).rows_loaded))
        .count("errors_seen", |row| Some(entry(row).rows_rejected.max(entry(row).errors.len() as u64)))
        .maybe_text("first_error", |row| Some(&entry(row).errors.first()?.message))
        .count("first_error_line", |row| entry(row).errors.first()?.line)
        .maybe_text("first_error_column_name", |row| entry(row).errors.first()?.column.as_ref())
        .maybe_text("first_error_value", |row| entry(row).errors.first()?.value.as_ref())
}

pub(super) fn of_errors(errors: &[(String, LoadError)]) -> Result<RecordBatch> {
    described(Listing::of(errors).text("file", |(file, _)| file), |(_, error)| error).finish()
}

fn described<'a, T>(listing: Listing<'a, T>, error: fn(&T) -> &LoadError) -> Listing<'a, T> {
    listing
        .count("line", |row| error(row).line)
        .maybe_text("column_name", |row| error(row).column.as_ref())
        .maybe_text("value", |row| error(row).value.as_ref())
        .text("error", |row| &error(row).message)
}

/// `copy_history`, or with `of_errors` `copy_errors`. Errors quote values, so they are for those who may see all rows.
pub(crate) async fn view(view: &View, schemas: &[FoundSchema], of_errors: bool) -> Result<Arc<dyn TableProvider>> {
    let mut parts = Vec::new();
    for found in listing::tables(view, schemas, |_| true).await?.into_iter().filter(|found| found.metadata.is_some()) {
        let table = view.table_for(&found.path, Privileges::ANY).await?;
        let sees_all = table.held.contains(Privileges::ADMIN)
            || (table.held.contains(Privileges::SELECT) && !table.protection.has_policies());
        let ledger = Arc::new(view.ledger(&table.id, LOADS).await?);
        parts.extend(
            ledger
                .record()
                .parts
                .iter()
                .filter(|_| sees_all)
                .map(|part| (found.path.clone(), Arc::clone(&ledger), part.clone())),
        );
    }
    let rows = move |path: &TablePath, entries: &[LoadedFile]| {
        let errors = entries.iter().flat_map(|entry| entry.errors.iter().map(move |error| (path, entry, error)));
        match of_errors {
            true => described(
                in_table(Listing::of(&errors.collect_vec()), |row| row.0)
                    .text("file_name", |row| &row.1.location)
                    .time("load_time", |row| row.1.loaded_ms),
                |row| row.2,
            )
            .finish(),
            false => {
                let entries = entries.iter().map(|entry| (path, entry)).collect_vec();
                let files = in_table(Listing::of(&entries), |row| row.0)
                    .text("file_name", |row| &row.1.location)
                    .count("file_size", |row| Some(row.1.size))
                    .time("last_load_time", |row| row.1.loaded_ms)
                    .maybe_text("pipe_name", |row| row.1.pipe.as_ref())
                    .text("status", |row| status(row.1));
                counts(files, |row| row.1).finish()
            }
        }
    };
    let nowhere = SchemaPath { database: Ident::exact(""), schema: Ident::exact("") }.table(Ident::exact(""));
    let catalog = Arc::clone(view.catalog());
    lazy::table(rows(&nowhere, &[])?.schema(), move || {
        let catalog = Arc::clone(&catalog);
        let read = move |(path, ledger, part): (TablePath, Arc<Ledger>, _)| {
            let catalog = Arc::clone(&catalog);
            async move { rows(&path, &ledger.entries(&catalog, &part).await?) }
        };
        stream::iter(parts.clone()).then(read).boxed()
    })
}
