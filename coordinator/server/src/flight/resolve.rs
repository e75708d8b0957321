//! Finds the objects that drivers name outside SQL, where there are no quotes.
//!
//! Such a name means the object that is spelled exactly so, and failing that, what it would mean unquoted.

use calve_catalog::{DEFAULT_SCHEMA, ErrorKind, Ident, ObjectInfo, SchemaPath, TablePath, View};
use calve_sql::Session;

use super::Result;
use crate::status::OrStatus;

fn among(objects: &[ObjectInfo], name: String) -> Result<Ident> {
    if objects.iter().any(|object| object.name == name) {
        return Ok(Ident::exact(name));
    }
    let found = Ident::unquoted(&name).pick(objects, |object| &object.name).or_status()?;
    Ok(Ident::exact(found.map_or(name, |object| object.name.clone())))
}

/// One who administers a table may be unable to list what lies above it. A name then means what is spelled exactly so.
fn listed(objects: calve_catalog::Result<Vec<ObjectInfo>>) -> Result<Vec<ObjectInfo>> {
    match objects {
        Err(error) if error.kind() == ErrorKind::Denied => Ok(Vec::new()),
        objects => objects.or_status(),
    }
}

/// A schema that need not exist. A part that is left out is the session's, or in another database the default schema.
pub(super) async fn schema_path(
    view: &View,
    session: &Session,
    database: Option<String>,
    schema: Option<String>,
) -> Result<SchemaPath> {
    let database = match database {
        Some(name) => among(&view.databases().await.or_status()?, name)?,
        None => Ident::exact(&session.database),
    };
    let schema = match schema {
        Some(name) => among(&listed(view.schemas(&database).await)?, name)?,
        None if database.value == session.database => Ident::exact(&session.schema),
        None => Ident::exact(DEFAULT_SCHEMA),
    };
    Ok(SchemaPath { database, schema })
}

/// An existing schema of the session's database.
pub(super) async fn schema(view: &View, session: &Session, name: String) -> Result<SchemaPath> {
    let path = schema_path(view, session, None, Some(name)).await?;
    view.schema(&path).await.or_status().map(|_| path)
}

/// An existing database.
pub(super) async fn database(view: &View, name: String) -> Result<Ident> {
    let name = among(&view.databases().await.or_status()?, name)?;
    view.database(&name).await.or_status().map(|_| name)
}

/// A table that need not exist.
pub(super) async fn table(view: &View, parent: &SchemaPath, name: String) -> Result<TablePath> {
    let path = parent.table(Ident::exact(&name));
    match view.table_info(&path).await {
        Err(calve_catalog::Error::NotFound(_)) => {
            Ok(parent.table(among(&view.tables(parent).await.or_status()?, name)?))
        }
        found => found.or_status().map(|_| path),
    }
}
