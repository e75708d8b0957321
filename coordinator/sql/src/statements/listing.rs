//! What `SHOW` and `information_schema` share: walking the catalog, and turning what is found into rows.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray,
};
use arrow::datatypes::{Field, Schema};
use calve_catalog::{
    Ident, ObjectInfo, ObjectKind, ObjectPath, Privileges, Relation, SavedView, SchemaPath, TablePath, View,
};
use calve_iceberg::TableMetadata;
use futures::{StreamExt, TryStreamExt, stream};

use crate::diff::stream::Stream;
use crate::parse::Scope;
use crate::session::UTC;
use crate::{Result, Session};

pub(crate) const CONCURRENT_LOADS: usize = 16;

/// A result with a row for each item, built column by column.
pub(crate) struct Listing<'a, T> {
    items: &'a [T],
    columns: Vec<(Field, ArrayRef)>,
}

impl<'a, T> Listing<'a, T> {
    pub(crate) fn of(items: &'a [T]) -> Self {
        Self { items, columns: Vec::new() }
    }

    pub(crate) fn text<S: AsRef<str>>(self, name: &str, value: impl Fn(&'a T) -> S) -> Self {
        self.maybe_text(name, |item| Some(value(item)))
    }

    pub(crate) fn maybe_text<S: AsRef<str>>(self, name: &str, value: impl Fn(&'a T) -> Option<S>) -> Self {
        let values: StringArray = self.items.iter().map(value).collect();
        self.column(name, Arc::new(values))
    }

    pub(crate) fn number(self, name: &str, value: impl Fn(&T) -> Option<i64>) -> Self {
        let values: Int64Array = self.items.iter().map(value).collect();
        self.column(name, Arc::new(values))
    }

    pub(crate) fn count(self, name: &str, value: impl Fn(&T) -> Option<u64>) -> Self {
        self.number(name, |item| value(item)?.try_into().ok())
    }

    pub(crate) fn flag(self, name: &str, value: impl Fn(&T) -> bool) -> Self {
        let values: BooleanArray = self.items.iter().map(|item| Some(value(item))).collect();
        self.column(name, Arc::new(values))
    }

    pub(crate) fn fraction(self, name: &str, value: impl Fn(&T) -> Option<f64>) -> Self {
        let values: Float64Array = self.items.iter().map(value).collect();
        self.column(name, Arc::new(values))
    }

    pub(crate) fn time(self, name: &str, millis: impl Fn(&T) -> i64) -> Self {
        self.maybe_time(name, |item| Some(millis(item)))
    }

    pub(crate) fn maybe_time(self, name: &str, millis: impl Fn(&T) -> Option<i64>) -> Self {
        let values: TimestampMillisecondArray = self.items.iter().map(millis).collect();
        self.column(name, Arc::new(values.with_timezone(UTC)))
    }

    fn column(mut self, name: &str, values: ArrayRef) -> Self {
        self.columns.push((Field::new(name, values.data_type().clone(), true), values));
        self
    }

    pub(crate) fn finish(self) -> Result<RecordBatch> {
        let (fields, columns): (Vec<_>, _) = self.columns.into_iter().unzip();
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }
}

/// A schema, and the name of its database.
#[derive(Clone)]
pub(crate) struct FoundSchema {
    pub(crate) database: String,
    pub(crate) info: ObjectInfo,
}

impl FoundSchema {
    pub(super) async fn at(view: &View, path: &SchemaPath) -> Result<Self> {
        Ok(Self { database: view.database(&path.database).await?.name, info: view.schema(path).await? })
    }

    pub(crate) fn path(&self) -> SchemaPath {
        SchemaPath { database: Ident::exact(&self.database), schema: Ident::exact(&self.info.name) }
    }
}

pub(crate) struct FoundView {
    pub(crate) path: TablePath,
    pub(crate) info: ObjectInfo,
    pub(crate) view: SavedView,
}

pub(crate) struct FoundTable {
    /// In the stored spellings.
    pub(crate) path: TablePath,
    pub(crate) info: ObjectInfo,
    /// None until it is loaded, and for an external table or one of another catalog, whose location may be slow or gone.
    pub(crate) metadata: Option<Arc<TableMetadata>>,
    /// Whether the caller may know how much it holds.
    pub(crate) shows_size: bool,
}

impl FoundTable {
    pub(crate) async fn loaded(self, view: &View) -> Result<Self> {
        if self.info.external.is_some() || self.info.ties.remote().is_some() {
            return Ok(self);
        }
        let table = match view.table_for(&self.path, Privileges::ANY).await {
            Err(_) if is_outside(&self.info) => return Ok(self),
            table => table?,
        };
        let shows_size =
            table.protection.row_filter.is_none() && table.held.intersects(Privileges::SELECT | Privileges::MONITOR);
        Ok(Self { metadata: Some(table.metadata), shows_size, ..self })
    }

    /// One of the totals in the current snapshot's summary.
    pub(crate) fn total(&self, key: &str) -> Option<i64> {
        let metadata = self.metadata.as_ref().filter(|_| self.shows_size)?;
        metadata.current_snapshot().map_or(Some(0), |snapshot| snapshot.summary.get(key)?.parse().ok())
    }
}

/// Whether its files may be out of reach while all is well with the warehouse.
fn is_outside(table: &ObjectInfo) -> bool {
    table.external.is_some() || table.ties.upstream.is_some() || !table.ties.volume_id.is_empty()
}

/// A table's or a view's columns. A table outside the warehouse whose location cannot be read has none, so that the others are still listed.
pub(crate) async fn columns(view: &View, path: &TablePath) -> Result<Vec<calve_iceberg::Field>> {
    let columns = async {
        match view.relation(path, Privileges::ANY).await? {
            Relation::Table(table) => Ok(table.located().columns()?),
            Relation::View(view) => Ok(view.metadata.current()?.1.fields().to_vec()),
            Relation::Stream(item) => Ok(Stream::of(view, &item, Privileges::ANY).await?.columns()),
        }
    };
    match columns.await {
        Err(error) if view.table_info(path).await.is_ok_and(|info| is_outside(&info)) => {
            tracing::warn!(%error, table = %path, "the table is listed without its columns");
            Ok(Vec::new())
        }
        columns => columns,
    }
}

/// The columns that are a table's identifier fields. None if one of those is nested or hidden, since the rest are no key.
pub async fn key(view: &View, path: &TablePath) -> Result<Vec<String>> {
    let shown = columns(view, path).await?;
    if shown.is_empty() {
        return Ok(Vec::new());
    }
    let Relation::Table(table) = view.relation(path, Privileges::ANY).await? else { return Ok(Vec::new()) };
    let name = |id: &i32| shown.iter().find(|column| column.id == *id).map(|column| column.name.clone());
    Ok(table
        .metadata
        .current_schema()
        .identifier_field_ids()
        .iter()
        .map(name)
        .collect::<Option<_>>()
        .unwrap_or_default())
}

pub(crate) async fn schemas(view: &View, databases: Vec<ObjectInfo>) -> Result<Vec<FoundSchema>> {
    let mut found = Vec::new();
    for database in databases {
        let schemas = view.schemas(&Ident::exact(&database.name)).await?;
        found.extend(schemas.into_iter().map(|info| FoundSchema { database: database.name.clone(), info }));
    }
    Ok(found)
}

pub(super) async fn databases_in(view: &View, session: &Session, scope: &Scope) -> Result<Vec<ObjectInfo>> {
    let Scope::Database(name) = scope else { return Ok(view.databases().await?) };
    let name = name.as_ref().map_or_else(|| Ok(Ident::exact(&session.database)), |name| session.database(name))?;
    Ok(vec![view.database(&name).await?])
}

pub(super) async fn schemas_in(view: &View, session: &Session, scope: &Scope) -> Result<Vec<FoundSchema>> {
    let Scope::Schema(name) = scope else { return schemas(view, databases_in(view, session, scope).await?).await };
    let path = name.as_ref().map_or_else(|| Ok(session.current_schema()), |name| session.schema(name))?;
    Ok(vec![FoundSchema::at(view, &path).await?])
}

/// The tables, or the views, of these schemas whose names are `wanted`. None is loaded.
pub(crate) async fn named(
    view: &View,
    schemas: &[FoundSchema],
    kind: ObjectKind,
    wanted: impl Fn(&str) -> bool,
) -> Result<Vec<FoundTable>> {
    let mut found = Vec::new();
    for schema in schemas.iter().map(FoundSchema::path) {
        let all = match kind {
            ObjectKind::Table => view.tables(&schema).await?,
            _ => view.list(&ObjectPath::Schema(schema.clone()), kind).await?,
        };
        for info in all.into_iter().filter(|info| wanted(&info.name)) {
            let path = schema.table(Ident::exact(&info.name));
            found.push(FoundTable { path, info, metadata: None, shows_size: false });
        }
    }
    Ok(found)
}

/// Loads the tables of these schemas whose names are `wanted`.
pub(crate) async fn tables(
    view: &View,
    schemas: &[FoundSchema],
    wanted: impl Fn(&str) -> bool,
) -> Result<Vec<FoundTable>> {
    let found = named(view, schemas, ObjectKind::Table, wanted).await?;
    let loads: Vec<_> = found.into_iter().map(|found| found.loaded(view)).collect();
    stream::iter(loads).buffered(CONCURRENT_LOADS).try_collect().await
}

pub(crate) async fn views(
    view: &View,
    schemas: &[FoundSchema],
    wanted: impl Fn(&str) -> bool,
) -> Result<Vec<FoundView>> {
    let mut loads = Vec::new();
    for FoundTable { path, info, .. } in named(view, schemas, ObjectKind::View, wanted).await? {
        loads.push(async move { Ok(FoundView { view: view.saved_view(&path, Privileges::ANY).await?, path, info }) });
    }
    stream::iter(loads).buffered(CONCURRENT_LOADS).try_collect().await
}
