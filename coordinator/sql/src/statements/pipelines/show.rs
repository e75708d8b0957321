//! `SHOW` and `DESCRIBE` for the objects of pipelines. No secret is among their columns.

use arrow::array::RecordBatch;
use calve_catalog::{Item, ObjectKind, Principal, Privileges, View};
use calve_proto::store as pb;
use calve_proto::store::pipeline_object::Part;

use super::definition::{integration_name, table_name};
use crate::derived::create::lag_text;
use crate::diff::stream::Stream;
use crate::load::pipe;
use crate::parse::format_text;
use crate::statements::information_schema::in_table;
use crate::statements::listing;
use crate::statements::listing::{FoundSchema, FoundTable, Listing};
use crate::{Error, Result};

/// The columns that all have.
pub(super) fn named<'a, T>(rows: &'a [T], item: fn(&T) -> &Item) -> Listing<'a, T> {
    Listing::of(rows)
        .text("name", |row| &item(row).info.name)
        .maybe_text("database_name", |row| Some(&item(row).path.in_schema()?.database.value))
        .maybe_text("schema_name", |row| Some(&item(row).path.in_schema()?.schema.value))
}

fn described<'a, T>(rows: &'a [(Item, T)]) -> Listing<'a, (Item, T)> {
    named(rows, |(item, _)| item)
        .time("created_on", |(item, _)| item.info.created_ms)
        .text("owner", |(item, _)| &item.info.owner)
        .maybe_text("comment", |(item, _)| item.info.comment.as_ref())
}

fn unless_empty(text: &String) -> Option<&String> {
    Some(text).filter(|text| !text.is_empty())
}

pub(crate) async fn items(view: &View, kind: ObjectKind, items: Vec<Item>) -> Result<RecordBatch> {
    let (mut stages, mut formats, mut integrations) = (Vec::new(), Vec::new(), Vec::new());
    let (mut pipes, mut streams, mut tasks) = (Vec::new(), Vec::new(), Vec::new());
    let catalog = view.catalog();
    for item in items {
        match item.info.part.clone() {
            Some(Part::Stage(stage)) => stages.push((item, (integration_name(view, &stage).await?, stage))),
            Some(Part::FileFormat(format)) => formats.push((item, format)),
            Some(Part::Integration(integration)) => integrations.push((item, integration)),
            Some(Part::Pipe(own)) => {
                let state = pipe::state(&item, &catalog.runs(&item.info.id).await?);
                pipes.push((item, (own, state)));
            }
            Some(Part::Stream(own)) => {
                let found = match Stream::of(&catalog.view(&Principal::admin()).await?, &item, Privileges::ANY).await {
                    Err(Error::Stale { .. }) => (true, None),
                    found => found.map(|it| (it.is_stale(), it.stale_after_ms(catalog.now_ms())))?,
                };
                streams.push((item, (table_name(view, &own).await?, own.mode(), found)));
            }
            Some(Part::Task(task)) => tasks.push((item, task)),
            None => {}
        }
    }
    match kind {
        ObjectKind::Stage => described(&stages)
            .text("type", |(_, (_, stage))| if stage.url.is_empty() { "INTERNAL" } else { "EXTERNAL" })
            .maybe_text("url", |(_, (_, stage))| unless_empty(&stage.url))
            .text("has_credentials", |(_, (_, stage))| {
                if stage.access.as_ref().is_some_and(|it| !it.key_id.is_empty()) { "Y" } else { "N" }
            })
            .maybe_text("endpoint", |(_, (_, stage))| unless_empty(&stage.access.as_ref()?.endpoint))
            .maybe_text("storage_integration", |(_, (integration, _))| integration.as_ref())
            .maybe_text("file_format", |(_, (_, stage))| stage.file_format.as_ref().map(format_text))
            .finish(),
        ObjectKind::FileFormat => described(&formats)
            .maybe_text("type", |(_, format)| {
                Some(format.options.iter().find(|it| it.name == "TYPE")?.values.first()?.to_uppercase())
            })
            .text("format_options", |(_, format)| format_text(format))
            .finish(),
        ObjectKind::StorageIntegration => described(&integrations)
            .flag("enabled", |(_, it)| it.is_enabled)
            .text("storage_allowed_locations", |(_, it)| it.allowed_locations.join(","))
            .text("storage_blocked_locations", |(_, it)| it.blocked_locations.join(","))
            .finish(),
        ObjectKind::Pipe => described(&pipes)
            .text("definition", |(_, (pipe, _))| &pipe.sql)
            .text("state", |(_, (_, state))| state)
            .flag("auto_ingest", |(_, (pipe, _))| pipe.is_automatic)
            .count("poll_interval_seconds", |(_, (pipe, _))| Some(pipe.poll_seconds.into()))
            .finish(),
        ObjectKind::Stream => described(&streams)
            .maybe_text("table_name", |(_, (table, ..))| table.as_ref())
            .text("mode", |(_, (_, mode, _))| mode.as_str_name().trim_start_matches("MODE_"))
            .flag("stale", |(_, (.., (is_stale, _)))| *is_stale)
            .maybe_time("stale_after", |(_, (.., (_, after_ms)))| *after_ms)
            .finish(),
        _ => described(&tasks)
            .text("state", |(_, task)| if task.resumed_ms.is_some() { "started" } else { "suspended" })
            .maybe_text("schedule", |(_, task)| unless_empty(&task.schedule))
            .text("predecessors", |(_, task)| serde_json::json!(task.after).to_string())
            .maybe_text("condition", |(_, task)| unless_empty(&task.condition))
            .text("definition", |(_, task)| &task.sql)
            .finish(),
    }
}

pub(crate) async fn derived(
    view: &View,
    schemas: &[FoundSchema],
    is_view: bool,
    wanted: impl Fn(&str) -> bool,
) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for item in super::find(view, ObjectKind::Table, schemas, wanted).await? {
        if let Some(derivation) = item.info.derivation.clone().filter(|it| it.is_view == is_view) {
            let (stored, log) = (
                view.marked::<pb::Positions>(&item.info.id, "").await?.record,
                view.catalog().runs(&item.info.id).await?,
            );
            rows.push((item, (derivation, stored, log)));
        }
    }
    described(&rows)
        .text("target_lag", |(_, (it, ..))| lag_text(it))
        .text("refresh_mode", |(_, (it, stored, _))| {
            if stored.full_reason.is_empty() && it.mode() != pb::derivation::Mode::Full {
                "INCREMENTAL"
            } else {
                "FULL"
            }
        })
        .maybe_text("refresh_mode_reason", |(_, (_, stored, _))| unless_empty(&stored.full_reason))
        .text("scheduling_state", |(_, (it, _, log))| {
            if it.is_suspended {
                "SUSPENDED"
            } else if log.failures > 0 {
                "FAILING"
            } else {
                "ACTIVE"
            }
        })
        .time("data_timestamp", |(_, (_, stored, log))| stored.as_of_ms.max(log.checked_ms))
        .text("text", |(_, (it, ..))| &it.sql)
        .finish()
}

pub(crate) async fn channels(
    view: &View,
    schemas: &[FoundSchema],
    wanted: impl Fn(&str) -> bool,
) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for found in listing::named(view, schemas, ObjectKind::Table, |_| true).await? {
        let mut channels = view.all_marked::<pb::Channel>(&found.info.id).await?;
        channels.retain(|it| wanted(&it.name));
        if channels.is_empty() {
            continue;
        }
        let FoundTable { path, metadata: Some(_), shows_size, .. } = found.loaded(view).await? else { continue };
        if shows_size || view.table_for(&path, Privileges::ANY).await?.held.contains(Privileges::INSERT) {
            rows.extend(channels.into_iter().map(|it| (path.clone(), it)));
        }
    }
    in_table(Listing::of(&rows).text("name", |(_, it)| &it.name), |(path, _)| path)
        .maybe_text("offset_token", |(_, it)| it.offset_token.as_ref())
        .count("rows", |(_, it)| Some(it.rows))
        .text("opened_by", |(_, it)| &it.user)
        .time("opened_on", |(_, it)| it.opened_ms)
        .maybe_time("committed_on", |(_, it)| it.committed_ms)
        .finish()
}
