//! `GET_DDL`: the statements that would create an object again, without its rows.

use calve_catalog::{Ident, ObjectInfo, Table, View};
use calve_iceberg::{NullOrder, Schema, SortDirection, SortField, Transform};
use itertools::Itertools;

use super::create_table::COMMENT;
use super::listing::{self, FoundSchema};
use crate::parse::{Name, field_text, string_text};
use crate::{Error, Result, Session};

pub(crate) async fn of(view: &View, session: &Session, kind: &str, name: &Name) -> Result<String> {
    let (mut statements, schemas) = match kind.to_uppercase().as_str() {
        "TABLE" | "ICEBERG_TABLE" | "ICEBERG TABLE" => {
            let table = view.table(&session.table(name)?).await?;
            return Ok(table_text(&Ident::exact(&table.name).to_string(), &table));
        }
        "SCHEMA" => {
            let path = session.schema(name)?;
            (
                Vec::new(),
                vec![FoundSchema {
                    database: view.database(&path.database).await?.name,
                    info: view.schema(&path).await?,
                }],
            )
        }
        "DATABASE" => {
            let database = view.database(&session.database(name)?).await?;
            (
                vec![container_text("DATABASE", &Ident::exact(&database.name).to_string(), &database)],
                listing::schemas(view, vec![database]).await?,
            )
        }
        other => return Err(Error::Unsupported(format!("GET_DDL of a {other}"))),
    };
    for schema in &schemas {
        let name = format!("{}.{}", Ident::exact(&schema.database), Ident::exact(&schema.info.name));
        statements.push(container_text("SCHEMA", &name, &schema.info));
        let tables = listing::tables(view, std::slice::from_ref(schema), |_| true).await?;
        statements.extend(tables.iter().map(|found| table_text(&found.table.path().to_string(), &found.table)));
    }
    Ok(statements.join("\n\n"))
}

fn container_text(kind: &str, name: &str, info: &ObjectInfo) -> String {
    let comment = info.comment.as_deref().map(|comment| format!(" COMMENT = {}", string_text(comment)));
    format!("CREATE OR REPLACE {kind} {name}{};", comment.unwrap_or_default())
}

fn table_text(name: &str, table: &Table) -> String {
    let (metadata, schema) = (&table.metadata, table.metadata.current_schema());
    let mut clauses = vec![format!(
        "CREATE OR REPLACE ICEBERG TABLE {name} (\n  {}\n)",
        schema.fields().iter().map(field_text).format(",\n  ")
    )];
    let mut list = |clause: &str, items: Vec<String>| {
        clauses.extend((!items.is_empty()).then(|| format!("{clause} ({})", items.join(", "))))
    };
    list(
        "PARTITION BY",
        metadata.default_spec().fields.iter().map(|key| key_text(schema, key.source_id, &key.transform)).collect(),
    );
    list("CLUSTER BY", metadata.default_sort_order().fields.iter().map(|key| sort_text(schema, key)).collect());
    let properties = metadata.properties().iter().filter(|(key, _)| *key != COMMENT);
    list(
        "TBLPROPERTIES",
        properties.map(|(key, value)| format!("{} = {}", string_text(key), string_text(value))).collect(),
    );
    clauses.push(format!("ICEBERG_VERSION = {}", i64::from(metadata.format_version())));
    clauses.extend(metadata.properties().get(COMMENT).map(|comment| format!("COMMENT = {}", string_text(comment))));
    clauses.join("\n") + ";"
}

pub(super) fn key_text(schema: &Schema, source_id: i32, transform: &Transform) -> String {
    let column = schema.lineage(source_id).iter().map(|field| Ident::exact(&field.name)).join(".");
    match transform {
        Transform::Identity => column,
        Transform::Bucket(count) => format!("BUCKET({count}, {column})"),
        Transform::Truncate(width) => format!("TRUNCATE({width}, {column})"),
        other => format!("{}({column})", other.to_string().to_uppercase()),
    }
}

fn sort_text(schema: &Schema, key: &SortField) -> String {
    let order = match (key.direction, key.null_order) {
        (SortDirection::Ascending, NullOrder::Last) => "",
        (SortDirection::Ascending, NullOrder::First) => " NULLS FIRST",
        (SortDirection::Descending, NullOrder::First) => " DESC",
        (SortDirection::Descending, NullOrder::Last) => " DESC NULLS LAST",
    };
    key_text(schema, key.source_id, &key.transform) + order
}
