//! Creating databases, schemas and external tables; dropping, renaming and using any object.

use calve_catalog::{DEFAULT_SCHEMA, ErrorKind, INFORMATION_SCHEMA, Ident, ObjectKind, ObjectPath, SchemaPath, View};

use crate::outcome::{created, dropped, missing, unchanged};
use crate::parse::{Name, ObjectStatement};
use crate::{Engine, Error, Outcome, Result, Session};

pub(crate) async fn run(engine: &Engine, session: &mut Session, statement: &ObjectStatement) -> Result<Outcome> {
    let (catalog, principal) = (&engine.catalog, &session.principal);
    Ok(Outcome::done(match statement {
        ObjectStatement::CreateContainer { kind, name, mode, settings } => {
            let path = session.object(*kind, name)?;
            created(&path, catalog.create_container(principal, &path, *mode, settings).await?)
        }
        ObjectStatement::CreateExternalTable { name, mode, external, comment } => {
            let path = session.table(name)?;
            let is_new = catalog.create_external_table(principal, &path, external, *mode, comment.clone()).await?;
            created(ObjectPath::Table(path), is_new)
        }
        ObjectStatement::Drop { kind, external, derived, name, if_exists, cascade } => {
            let path = session.object(*kind, name)?;
            if let Some(is_view) = derived
                && let Ok(info) = catalog.view(principal).await?.table_info(&session.table(name)?).await
                && info.derivation.is_none_or(|it| it.is_view != *is_view)
            {
                return Err(Error::option(
                    path,
                    if *is_view { "it is not a materialized view" } else { "it is not a dynamic table" },
                ));
            }
            if *external {
                refuse_managed(engine, session, name).await?;
            }
            dropped(&path, catalog.drop_object(principal, &path, *if_exists, *cascade).await?)
        }
        ObjectStatement::Rename { kind, external, name, to, if_exists } => {
            if *external {
                refuse_managed(engine, session, name).await?;
            }
            let from = session.object(*kind, name)?;
            // What the new name leaves out stays as it is in the old one.
            let kept = name.0.iter().take(name.0.len().saturating_sub(to.0.len()));
            let to = session.object(*kind, &Name(kept.chain(&to.0).cloned().collect()))?;
            match catalog.rename(principal, &from, &to).await {
                Err(calve_catalog::Error::NotFound(path)) if *if_exists && path.kind() == *kind => missing(from),
                renamed => renamed.map(|_| format!("{from} renamed to {to}"))?,
            }
        }
        ObjectStatement::Use { kind, name } => {
            let view = catalog.view(principal).await?;
            (session.database, session.schema) = resolve(&view, session, *kind, name).await?;
            format!("using {}", session.current_schema())
        }
        ObjectStatement::UseWarehouse => unchanged("a warehouse needs no choosing"),
    }))
}

/// Whoever says EXTERNAL expects that no rows are at stake.
async fn refuse_managed(engine: &Engine, session: &Session, name: &Name) -> Result<()> {
    let path = session.table(name)?;
    match engine.catalog.view(&session.principal).await?.table_info(&path).await {
        Ok(info) if info.external.is_none() => Err(Error::NotExternal(path.to_string())),
        Ok(_) | Err(calve_catalog::Error::NotFound(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// The stored names of the database and the schema that `USE` means.
async fn resolve(view: &View, session: &Session, kind: Option<ObjectKind>, name: &Name) -> Result<(String, String)> {
    if kind == Some(ObjectKind::Schema) || (kind.is_none() && name.0.len() > 1) {
        return schema(view, session.schema(name)?).await;
    }
    let database: Ident = session.database(name)?;
    match view.database(&database).await {
        Ok(found) => Ok((found.name, DEFAULT_SCHEMA.to_owned())),
        Err(error) if kind.is_none() && error.kind() == ErrorKind::NotFound => {
            schema(view, session.schema(name)?).await.map_err(|_| error.into())
        }
        Err(error) => Err(error.into()),
    }
}

async fn schema(view: &View, path: SchemaPath) -> Result<(String, String)> {
    let database = view.database(&path.database).await?.name;
    let name = path.schema.stored();
    Ok((database, if name == INFORMATION_SCHEMA { name } else { view.schema(&path).await?.name }))
}
