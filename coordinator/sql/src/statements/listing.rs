//! What `SHOW` and `information_schema` share: walking the catalog, and turning what is found into rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use arrow::datatypes::{Field, Schema};
use calve_catalog::{Ident, ObjectInfo, SchemaPath, TablePath, View};
use calve_iceberg::TableMetadata;
use futures::{StreamExt, TryStreamExt, stream};

use crate::Result;
use crate::session::UTC;

pub(super) const CONCURRENT_LOADS: usize = 16;

/// A result with a row for each item, built column by column.
pub(super) struct Listing<'a, T> {
    items: &'a [T],
    columns: Vec<(Field, ArrayRef)>,
}

impl<'a, T> Listing<'a, T> {
    pub(super) fn of(items: &'a [T]) -> Self {
        Self { items, columns: Vec::new() }
    }

    pub(super) fn text<S: AsRef<str>>(self, name: &str, value: impl Fn(&'a T) -> S) -> Self {
        self.maybe_text(name, |item| Some(value(item)))
    }

    pub(super) fn maybe_text<S: AsRef<str>>(self, name: &str, value: impl Fn(&'a T) -> Option<S>) -> Self {
        let values: StringArray = self.items.iter().map(value).collect();
        self.column(name, Arc::new(values))
    }

    pub(super) fn number(self, name: &str, value: impl Fn(&T) -> Option<i64>) -> Self {
        let values: Int64Array = self.items.iter().map(value).collect();
        self.column(name, Arc::new(values))
    }

    pub(super) fn time(self, name: &str, millis: impl Fn(&T) -> i64) -> Self {
        self.maybe_time(name, |item| Some(millis(item)))
    }

    pub(super) fn maybe_time(self, name: &str, millis: impl Fn(&T) -> Option<i64>) -> Self {
        let values: TimestampMillisecondArray = self.items.iter().map(millis).collect();
        self.column(name, Arc::new(values.with_timezone(UTC)))
    }

    fn column(mut self, name: &str, values: ArrayRef) -> Self {
        self.columns.push((Field::new(name, values.data_type().clone(), true), values));
        self
    }

    pub(super) fn finish(self) -> Result<RecordBatch> {
        let (fields, columns): (Vec<_>, _) = self.columns.into_iter().unzip();
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }
}

/// A schema, and the name of its database.
pub(super) struct FoundSchema {
    pub(super) database: String,
    pub(super) info: ObjectInfo,
}

pub(super) struct FoundTable {
    /// In the stored spellings.
    pub(super) path: TablePath,
    pub(super) info: ObjectInfo,
    /// None for an external table, whose location may be slow or gone.
    pub(super) metadata: Option<Arc<TableMetadata>>,
}

impl FoundTable {
    /// One of the totals in the current snapshot's summary.
    pub(super) fn total(&self, key: &str) -> Option<i64> {
        self.metadata.as_ref()?.current_snapshot().map_or(Some(0), |snapshot| snapshot.summary.get(key)?.parse().ok())
    }
}

/// A table's columns. An external table whose location cannot be read has none, so that the others are still listed.
pub(crate) async fn columns(view: &View, path: &TablePath) -> Result<Vec<calve_iceberg::Field>> {
    match view.table(path).await.and_then(|table| table.located().columns()) {
        Err(error) if view.table_info(path).await?.external.is_some() => {
            tracing::warn!(%error, table = %path, "the table is listed without its columns");
            Ok(Vec::new())
        }
        columns => Ok(columns?),
    }
}

pub(super) async fn schemas(view: &View, databases: Vec<ObjectInfo>) -> Result<Vec<FoundSchema>> {
    let mut found = Vec::new();
    for database in databases {
        let schemas = view.schemas(&Ident::exact(&database.name)).await?;
        found.extend(schemas.into_iter().map(|info| FoundSchema { database: database.name.clone(), info }));
    }
    Ok(found)
}

/// Loads the tables of these schemas whose names are `wanted`.
pub(super) async fn tables(
    view: &View,
    schemas: &[FoundSchema],
    wanted: impl Fn(&str) -> bool,
) -> Result<Vec<FoundTable>> {
    let mut loads = Vec::new();
    for schema in schemas {
        let path = SchemaPath { database: Ident::exact(&schema.database), schema: Ident::exact(&schema.info.name) };
        for info in view.tables(&path).await?.into_iter().filter(|info| wanted(&info.name)) {
            let path = path.table(Ident::exact(&info.name));
            loads.push(async move {
                let metadata = if info.external.is_some() { None } else { Some(view.table(&path).await?.metadata) };
                Ok(FoundTable { path, info, metadata })
            });
        }
    }
    stream::iter(loads).buffered(CONCURRENT_LOADS).try_collect().await
}
