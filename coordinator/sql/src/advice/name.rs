//! The object or column that a name was meant for, among those that the caller may see.

use std::time::Duration;

use calve_catalog::{Ident, ObjectInfo, ObjectKind, ObjectPath, SchemaPath, TablePath, View};
use futures::future::BoxFuture;

use super::nearest;
use crate::parse::name_text;
use crate::{Engine, Error, Result, Session, table_columns};

/// Programs also meet these errors, as when they try whether a table exists, and a schema may be large or remote.
const PATIENCE: Duration = Duration::from_millis(500);

pub(crate) fn with_near_name<'a>(engine: &'a Engine, session: &'a Session, error: Error) -> BoxFuture<'a, Error> {
    Box::pin(async move {
        let meant = tokio::time::timeout(PATIENCE, meant(engine, session, &error)).await;
        match meant {
            Ok(Ok(Some(meant))) => Error::Advised { source: error.into(), meant, culprit: None },
            _ => error,
        }
    })
}

async fn meant(engine: &Engine, session: &Session, error: &Error) -> Result<Option<String>> {
    match error {
        Error::Catalog(calve_catalog::Error::NotFound(path)) => {
            object(&engine.catalog.view(&session.principal).await?, path).await
        }
        Error::NoColumn { table, column } => {
            let view = engine.catalog.view(&session.principal).await?;
            let columns = table_columns(&view, &session.table_path(table)?).await?;
            let names = columns.iter().map(|column| column.field.name().as_str());
            Ok(nearest(column.trim_matches('"'), names).map(name_text).filter(|name| name != column))
        }
        _ => Ok(None),
    }
}

async fn object(view: &View, path: &ObjectPath) -> Result<Option<String>> {
    let siblings = match (path, path.parent()) {
        (ObjectPath::Database(_), _) => view.databases().await?,
        (ObjectPath::Schema(schema), _) => view.schemas(&schema.database).await?,
        (ObjectPath::Table(_), Some(ObjectPath::Schema(schema))) => relations(view, schema).await?,
        (_, Some(parent)) => view.list(&parent, path.kind()).await?,
        (_, None) => view.globals(path.kind()).await?,
    };
    match (nearest(&path.name().value, siblings.iter().map(|sibling| &sibling.name)), path) {
        (Some(name), _) => Ok(Some(name_text(name)).filter(|_| *name != path.name().value)),
        (None, ObjectPath::Table(table)) => elsewhere(view, table).await,
        (None, _) => Ok(None),
    }
}

async fn relations(view: &View, schema: SchemaPath) -> Result<Vec<ObjectInfo>> {
    let mut all = view.tables(&schema).await?;
    all.extend(view.list(&ObjectPath::Schema(schema), ObjectKind::View).await?);
    Ok(all)
}

/// A table of that very name in another schema of the database.
async fn elsewhere(view: &View, path: &TablePath) -> Result<Option<String>> {
    for schema in view.schemas(&path.database).await? {
        let there = TablePath { schema: Ident::exact(&schema.name), ..path.clone() };
        if let Ok(table) = view.table_info(&there).await {
            return Ok(Some(format!("{}.{}", name_text(&schema.name), name_text(&table.name))));
        }
    }
    Ok(None)
}
