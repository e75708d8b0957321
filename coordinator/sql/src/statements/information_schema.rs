//! Each database's `information_schema`: the catalog as tables, with the standard's names for their columns.

use std::sync::Arc;

use calve_catalog::{ObjectKind, ObjectPath, TablePath, View};
use calve_iceberg::{Field, PrimitiveType};
use datafusion::catalog::{MemTable, TableProvider};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::listing::{self, CONCURRENT_LOADS, FoundSchema, FoundTable, Listing};
use super::{pipelines, protection, query_history, upkeep, views};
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
        "table_health" => return upkeep::views::health(view, &schemas).await,
        "table_storage_metrics" => return upkeep::views::storage(view, &schemas).await,
        name @ ("copy_history" | "copy_errors") => return load::view(view, &schemas, name == "copy_errors").await,
        "pipeline_links" => pipelines::links::table(view, &schemas).await,
        "task_history" => pipelines::history::of_tasks(view, &schemas).await,
        "dynamic_table_refresh_history" => pipelines::history::of_refreshes(view, &schemas).await,
        "upkeep_history" => upkeep::views::history(view, &schemas).await,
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
        "tables" => in_table(Listing::of(&relations(view, &schemas).await?), |found| &found.path)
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
            .finish(),
        "columns" => columns(view, &relations(view, &schemas).await?).await,
        "views" => in_table(Listing::of(&listing::views(view, &schemas, |_| true).await?), |found| &found.path)
            .text("table_owner", |found| &found.info.owner)
            .maybe_text("view_definition", |found| views::text_of(&found.view))
            .text("is_secure", |found| if found.view.is_secure { "YES" } else { "NO" })
            .time("created", |found| found.info.created_ms)
            .maybe_text("comment", |found| found.info.comment.as_ref())
            .finish(),
        name @ ("policy_references" | "tag_references") => {
            protection::references(view, &path.database, name.starts_with("tag")).await
        }
        _ => Err(calve_catalog::Error::NotFound(ObjectPath::Table(path.clone())).into()),
    }?;
    Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?))
}

/// The tables, and then the views.
async fn relations(view: &View, schemas: &[FoundSchema]) -> Result<Vec<FoundTable>> {
    let mut all = listing::tables(view, schemas, |_| true).await?;
    let views = listing::views(view, schemas, |_| true).await?.into_iter();
    all.extend(views.map(|found| FoundTable { path: found.path, info: found.info, metadata: None, shows_size: false }));
    Ok(all)
}

pub(crate) fn in_table<'a, T>(listing: Listing<'a, T>, table: fn(&'a T) -> &'a TablePath) -> Listing<'a, T> {
    listing
        .text("table_catalog", |item| &table(item).database.value)
        .text("table_schema", |item| &table(item).schema.value)
        .text("table_name", |item| &table(item).table.value)
}

async fn columns(view: &View, tables: &[FoundTable]) -> Result<arrow::array::RecordBatch> {
    let loads = tables.iter().map(|found| listing::columns(view, &found.path)).collect_vec();
    let fields: Vec<_> = stream::iter(loads).buffered(CONCURRENT_LOADS).try_collect().await?;
    let rows = tables
        .iter()
        .zip(&fields)
        .flat_map(|(found, fields)| fields.iter().zip(1..).map(move |(field, position)| (found, field, position)));
    let digits = |field: &Field| match field.field_type.as_primitive() {
        Some(&PrimitiveType::Decimal { precision, scale }) => Some((precision.into(), scale.into())),
        _ => None,
    };
    in_table(Listing::of(&rows.collect_vec()), |(found, ..)| &found.path)
        .text("column_name", |(_, field, _)| &field.name)
        .number("ordinal_position", |(.., position)| Some(*position))
        .maybe_text("column_default", |(_, field, _)| crate::parse::default_text(field))
        .text("is_nullable", |(_, field, _)| if field.required { "NO" } else { "YES" })
        .text("data_type", |(_, field, _)| type_text(&field.field_type))
        .number("numeric_precision", |(_, field, _)| digits(field).map(|(precision, _)| precision))
        .number("numeric_scale", |(_, field, _)| digits(field).map(|(_, scale)| scale))
        .maybe_text("comment", |(_, field, _)| field.doc.as_ref())
        .finish()
}
