//! Each database's `information_schema`: the catalog as tables, with the standard's names for their columns.

use std::sync::Arc;

use arrow::array::RecordBatch;
use calve_catalog::{ObjectKind, ObjectPath, TablePath, View};
use calve_iceberg::{Field, PrimitiveType};
use datafusion::catalog::{MemTable, TableProvider};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::listing::{self, CONCURRENT_LOADS, FoundTable, Listing};
use super::narrowed::{self, Asked};
use super::upkeep::views as upkeep;
use super::{pipelines, protection, query_history, views};
use crate::parse::type_text;
use crate::{Result, load};

pub(crate) async fn table(view: &View, path: &TablePath) -> Result<Arc<dyn TableProvider>> {
    match path.table.stored().as_str() {
        "query_history" => return query_history::table(view, query_history::statements),
        "query_plans" => return query_history::table(view, query_history::plans),
        _ => {}
    }
    let schemas = listing::schemas(view, vec![view.database(&path.database).await?]).await?;
    let rows = match path.table.stored().as_str() {
        "tables" => return narrowed::table(view, schemas, |asked| Box::pin(tables(asked))).await,
        "columns" => return narrowed::table(view, schemas, |asked| Box::pin(columns(asked))).await,
        "views" => return narrowed::table(view, schemas, |asked| Box::pin(views(asked))).await,
        "table_health" => return narrowed::table(view, schemas, |asked| Box::pin(upkeep::health(asked))).await,
        "table_storage_metrics" => return narrowed::table(view, schemas, |it| Box::pin(upkeep::storage(it))).await,
        "upkeep_history" => return narrowed::table(view, schemas, |asked| Box::pin(upkeep::history(asked))).await,
        name @ ("copy_history" | "copy_errors") => return load::view(view, &schemas, name == "copy_errors").await,
        "pipeline_links" => pipelines::links::table(view, &schemas).await,
        "task_history" => pipelines::history::of_tasks(view, &schemas).await,
        "dynamic_table_refresh_history" => pipelines::history::of_refreshes(view, &schemas).await,
        "databases" => Listing::of(&view.databases().await?)
            .text("database_name", |info| &info.name)
            .text("database_owner", |info| &info.owner)
            .time("created", |info| info.created_ms)
            .maybe_text("comment", |info| info.comment.as_ref())
            .finish(),
        "schemata" => Listing::of(&schemas)
            .text("catalog_name", |schema| &schema.database)
            .text("schema_name", |schema| &schema.info.name)
            .text("schema_owner", |schema| &schema.info.owner)
            .time("created", |schema| schema.info.created_ms)
            .maybe_text("comment", |schema| schema.info.comment.as_ref())
            .finish(),
        name @ ("policy_references" | "tag_references") => {
            protection::references(view, &path.database, name.starts_with("tag")).await
        }
        _ => Err(calve_catalog::Error::NotFound(ObjectPath::Table(path.clone())).into()),
    };
    whole(rows?)
}

pub(super) fn whole(rows: RecordBatch) -> Result<Arc<dyn TableProvider>> {
    Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?))
}

/// The tables, and then the views. Tables are loaded only for a query that reads what their metadata says.
async fn relations(asked: &Asked) -> Result<Vec<FoundTable>> {
    let Asked { view, schemas, .. } = asked;
    let wanted = |name: &str| asked.has_table(name);
    let mut all = match asked.has_any_column(&["row_count", "bytes", "last_altered"]) {
        true => listing::tables(view, schemas, wanted).await?,
        false => listing::named(view, schemas, ObjectKind::Table, wanted).await?,
    };
    all.extend(listing::named(view, schemas, ObjectKind::View, wanted).await?);
    Ok(all)
}

async fn tables(asked: Asked) -> Result<Arc<dyn TableProvider>> {
    let found = relations(&asked).await?;
    let rows = in_table(Listing::of(&found), |found| &found.path)
        .text("table_type", |found| match &found.info {
            info if info.kind == ObjectKind::View => "VIEW",
            info if info.external.is_some() => "EXTERNAL TABLE",
            info if info.derivation.as_ref().is_some_and(|it| it.is_view) => "MATERIALIZED VIEW",
            info if info.temporary => "TEMPORARY TABLE",
            _ => "BASE TABLE",
        })
        .text("table_owner", |found| &found.info.owner)
        .number("row_count", |found| found.total("total-records"))
        .number("bytes", |found| found.total("total-files-size"))
        .time("created", |found| found.info.created_ms)
        .maybe_time("last_altered", |found| Some(found.metadata.as_ref()?.last_updated_ms()))
        .maybe_text("comment", |found| found.info.comment.as_ref())
        .text("is_dynamic", |found| yes_or_no(found.info.derivation.as_ref().is_some_and(|it| !it.is_view)));
    whole(rows.finish()?)
}

async fn views(asked: Asked) -> Result<Arc<dyn TableProvider>> {
    let found = listing::views(&asked.view, &asked.schemas, |name| asked.has_table(name)).await?;
    let rows = in_table(Listing::of(&found), |found| &found.path)
        .text("table_owner", |found| &found.info.owner)
        .maybe_text("view_definition", |found| views::text_of(&found.view))
        .text("is_secure", |found| yes_or_no(found.view.is_secure))
        .time("created", |found| found.info.created_ms)
        .maybe_text("comment", |found| found.info.comment.as_ref());
    whole(rows.finish()?)
}

fn yes_or_no(is_so: bool) -> &'static str {
    if is_so { "YES" } else { "NO" }
}

pub(crate) fn in_table<'a, T>(listing: Listing<'a, T>, table: fn(&'a T) -> &'a TablePath) -> Listing<'a, T> {
    listing
        .text("table_catalog", |item| &table(item).database.value)
        .text("table_schema", |item| &table(item).schema.value)
        .text("table_name", |item| &table(item).table.value)
}

async fn columns(asked: Asked) -> Result<Arc<dyn TableProvider>> {
    let tables = relations(&asked).await?;
    let loads = tables.iter().map(|found| listing::columns(&asked.view, &found.path)).collect_vec();
    let fields: Vec<_> = stream::iter(loads).buffered(CONCURRENT_LOADS).try_collect().await?;
    let rows = tables
        .iter()
        .zip(&fields)
        .flat_map(|(found, fields)| fields.iter().zip(1..).map(move |(field, position)| (found, field, position)));
    let digits = |field: &Field| match field.field_type.as_primitive() {
        Some(&PrimitiveType::Decimal { precision, scale }) => Some((precision.into(), scale.into())),
        _ => None,
    };
    let rows = rows.collect_vec();
    let rows = in_table(Listing::of(&rows), |(found, ..)| &found.path)
        .text("column_name", |(_, field, _)| &field.name)
        .number("ordinal_position", |(.., position)| Some(*position))
        .maybe_text("column_default", |(_, field, _)| crate::parse::default_text(field))
        .text("is_nullable", |(_, field, _)| yes_or_no(!field.required))
        .text("data_type", |(_, field, _)| type_text(&field.field_type))
        .number("numeric_precision", |(_, field, _)| digits(field).map(|(precision, _)| precision))
        .number("numeric_scale", |(_, field, _)| digits(field).map(|(_, scale)| scale))
        .maybe_text("comment", |(_, field, _)| field.doc.as_ref());
    whole(rows.finish()?)
}
