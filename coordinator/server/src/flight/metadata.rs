//! The metadata commands: what the catalog holds, in the shapes that Flight SQL fixes.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use arrow::compute::kernels::comparison::like;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow_flight::sql::{Command, CommandGetDbSchemas, CommandGetPrimaryKeys, CommandGetTables};
use calve_catalog::{Catalog, Ident, ObjectInfo, ObjectKind, ObjectPath, Principal, SchemaPath, View};
use futures::{StreamExt, TryStreamExt, stream};

use super::client::Client;
use super::sql_info::{self, sql_info};
use super::type_info::type_info;
use super::{Result, columns, unsupported_command};
use crate::status::{OrStatus, invalid};

const CONCURRENT_READS: usize = 16;

pub(super) fn schema(command: &Command) -> Result<SchemaRef> {
    let text = |name: &str, nullable| Field::new(name, DataType::Utf8, nullable);
    let column = |prefix: &str| {
        [("catalog", true), ("db_schema", true), ("table", false), ("column", false)]
            .map(|(part, nullable)| text(&format!("{prefix}{part}_name"), nullable))
    };
    let sequence = Field::new("key_sequence", DataType::Int32, false);
    Ok(match command {
        Command::CommandGetCatalogs(command) => command.into_builder().schema(),
        Command::CommandGetDbSchemas(command) => command.clone().into_builder().schema(),
        Command::CommandGetTables(command) => command.clone().into_builder().schema(),
        Command::CommandGetTableTypes(command) => command.into_builder().schema(),
        Command::CommandGetSqlInfo(_) => sql_info::schema(),
        Command::CommandGetXdbcTypeInfo(_) => type_info().or_status()?.schema(),
        Command::CommandGetPrimaryKeys(_) => {
            Arc::new(Schema::new([&column("")[..], &[text("key_name", true), sequence]].concat()))
        }
        Command::CommandGetImportedKeys(_)
        | Command::CommandGetExportedKeys(_)
        | Command::CommandGetCrossReference(_) => {
            let rule = |name| Field::new(name, DataType::UInt8, false);
            let key = [
                sequence,
                text("fk_key_name", true),
                text("pk_key_name", true),
                rule("update_rule"),
                rule("delete_rule"),
            ];
            Arc::new(Schema::new([&column("pk_")[..], &column("fk_"), &key].concat()))
        }
        other => return Err(unsupported_command(other)),
    })
}

pub(super) async fn rows(
    catalog: &Arc<Catalog>,
    principal: &Principal,
    client: Client,
    command: Command,
) -> Result<RecordBatch> {
    let view = async || catalog.view(principal).await.or_status();
    match command {
        Command::CommandGetCatalogs(command) => {
            let mut rows = command.into_builder();
            view().await?.databases().await.or_status()?.into_iter().for_each(|database| rows.append(database.name));
            rows.build().or_status()
        }
        Command::CommandGetDbSchemas(command) => {
            let paths = schemas(&view().await?, &command.catalog, &command.db_schema_filter_pattern).await?;
            let mut rows = CommandGetDbSchemas { catalog: None, ..command }.into_builder();
            paths.into_iter().for_each(|path| rows.append(path.database.value, path.schema.value));
            rows.build().or_status()
        }
        Command::CommandGetTables(command) => tables(&view().await?, client, command).await,
        Command::CommandGetPrimaryKeys(command) => primary_keys(&view().await?, command).await,
        Command::CommandGetTableTypes(command) => {
            let mut rows = command.into_builder();
            [ObjectKind::Table, ObjectKind::View].into_iter().for_each(|kind| rows.append(kind.word()));
            rows.build().or_status()
        }
        Command::CommandGetSqlInfo(command) => command.into_builder(&sql_info(client).or_status()?).build().or_status(),
        Command::CommandGetXdbcTypeInfo(command) => {
            type_info().or_status()?.record_batch(command.data_type).or_status()
        }
        // Iceberg tables have no foreign keys.
        keys => schema(&keys).map(RecordBatch::new_empty),
    }
}

/// The protocol has a database's name here, but ODBC passes on a pattern. An underscore alone does not make one.
async fn schemas(view: &View, database: &Option<String>, pattern: &Option<String>) -> Result<Vec<SchemaPath>> {
    let all = view.databases().await.or_status()?;
    let databases = match database {
        Some(name) if all.iter().any(|database| database.name == *name) => vec![Ident::exact(name)],
        Some(name) if !name.contains(['%', '\\']) => Vec::new(),
        pattern => matching(all, pattern)?,
    };
    let mut paths = Vec::new();
    for database in databases {
        let names = matching(view.schemas(&database).await.or_status()?, pattern)?;
        paths.extend(names.into_iter().map(|schema| SchemaPath { database: database.clone(), schema }));
    }
    Ok(paths)
}

/// Only the tables that match are opened, and only if their columns are asked for.
async fn tables(view: &View, client: Client, command: CommandGetTables) -> Result<RecordBatch> {
    let mut paths = Vec::new();
    for schema in schemas(view, &command.catalog, &command.db_schema_filter_pattern).await? {
        let views = view.list(&ObjectPath::Schema(schema.clone()), ObjectKind::View).await.or_status()?;
        for (kind, found) in [(ObjectKind::Table, view.tables(&schema).await.or_status()?), (ObjectKind::View, views)] {
            let names = matching(found, &command.table_name_filter_pattern)?;
            paths.extend(names.into_iter().map(|name| (schema.table(name), kind)));
        }
    }
    let include_schema = command.include_schema;
    let described = stream::iter(paths).map(|(path, kind)| async move {
        let columns = match include_schema {
            true => columns::of_table(client, &path, &calve_sql::table_columns(view, &path).await.or_status()?),
            false => Schema::empty(),
        };
        Result::<_>::Ok((path, kind, columns))
    });
    let mut described = described.buffered(CONCURRENT_READS);
    let mut rows = CommandGetTables { catalog: None, ..command }.into_builder();
    while let Some((path, kind, columns)) = described.try_next().await? {
        rows.append(path.database.value, path.schema.value, path.table.value, kind.word(), &columns).or_status()?;
    }
    rows.build().or_status()
}

/// A table's identifier fields. Names are exact, but DBeaver asks for all of a schema's keys with the table `%`.
async fn primary_keys(view: &View, command: CommandGetPrimaryKeys) -> Result<RecordBatch> {
    let mut paths = Vec::new();
    for parent in schemas(view, &command.catalog, &None).await? {
        if command.db_schema.as_ref().is_none_or(|name| *name == parent.schema.value) {
            let tables = view.tables(&parent).await.or_status()?.into_iter();
            let wanted = tables.filter(|table| command.table == table.name || command.table == "%");
            paths.extend(wanted.map(|table| parent.table(Ident::exact(table.name))));
        }
    }
    let keys = stream::iter(paths).map(|path| async move {
        let key = calve_sql::table_key(view, &path).await.or_status()?.into_iter().zip(1..);
        let (database, schema, table) = (path.database.value, path.schema.value, path.table.value);
        let row =
            |(column, place)| ([database.clone(), schema.clone(), table.clone(), column, format!("{table}_pk")], place);
        Result::<Vec<_>>::Ok(key.map(row).collect())
    });
    let mut rows: Vec<([String; 5], i32)> = keys.buffered(CONCURRENT_READS).try_concat().await?;
    rows.sort_by(|(left, _), (right, _)| left[..3].cmp(&right[..3]));
    let text =
        |at: usize| Arc::new(StringArray::from_iter_values(rows.iter().map(|(names, _)| &names[at]))) as ArrayRef;
    let places: ArrayRef = Arc::new(Int32Array::from_iter_values(rows.iter().map(|(_, place)| *place)));
    let columns = (0..5).map(text).chain([places]).collect();
    RecordBatch::try_new(schema(&Command::CommandGetPrimaryKeys(command))?, columns).or_status()
}

/// The names that fit a LIKE pattern.
fn matching(objects: Vec<ObjectInfo>, pattern: &Option<String>) -> Result<Vec<Ident>> {
    let names = StringArray::from_iter_values(objects.iter().map(|object| &object.name));
    let fits = like(&names, &StringArray::new_scalar(pattern.as_deref().unwrap_or("%"))).map_err(invalid)?;
    let kept = objects.into_iter().zip(fits.values()).filter(|(_, fits)| *fits);
    Ok(kept.map(|(object, _)| Ident::exact(object.name)).collect())
}
