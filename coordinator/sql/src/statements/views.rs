//! Creating, altering and showing views.

use arrow::array::RecordBatch;
use calve_catalog::{
    CreateMode, Ident, LEVEL_SEPARATOR, NewView, ObjectKind, Place, Privileges, SavedView, TablePath, ViewChange,
};
use calve_iceberg::view::{Representation, ViewUpdate, ViewVersion};
use calve_iceberg::{FormatVersion, Properties, Schema};
use futures::future::BoxFuture;
use itertools::Itertools;

use super::create_table::columns_of;
use super::definition::ended;
use super::listing::{FoundView, Listing};
use super::table_options::COMMENT;
use crate::outcome::{created, missing};
use crate::parse::{ViewStatement, string_text, view_query};
use crate::query::{DIALECT, Planner, QUERY_COLUMNS, sql_of};
use crate::{Engine, Error, Outcome, Result, Session};

pub(crate) fn run<'a>(
    engine: &'a Engine,
    session: &'a Session,
    statement: &'a ViewStatement,
) -> BoxFuture<'a, Result<Outcome>> {
    Box::pin(async move {
        let (catalog, principal) = (&engine.catalog, &session.principal);
        Ok(Outcome::done(match statement {
            ViewStatement::Create { name, mode, is_secure, columns, comment, query } => {
                let path = session.table(name)?;
                let view = catalog.view(principal).await?;
                let is_new = !(*mode == CreateMode::IfNotExists && view.relation(&path, Privileges::ANY).await.is_ok())
                    && {
                        let (schema, version) = define(engine, session, &path, columns, query).await?;
                        let properties = comment.iter().map(|text| (COMMENT.to_owned(), text.clone())).collect();
                        let view = NewView { schema, version, properties, place: Place::Usual, is_secure: *is_secure };
                        catalog.create_view(principal, &path, *mode, view).await?.is_some()
                    };
                created(format!("view {path}"), is_new)
            }
            ViewStatement::Alter { name, if_exists, is_secure, comment } => {
                let update = |comment: &Option<String>| match comment {
                    Some(text) => ViewUpdate::SetProperties { updates: [(COMMENT.to_owned(), text.clone())].into() },
                    None => ViewUpdate::RemoveProperties { removals: vec![COMMENT.to_owned()] },
                };
                let (path, updates) = (session.table(name)?, comment.iter().map(update).collect());
                match catalog
                    .change_view(principal, &path, &ViewChange { uuids: Vec::new(), updates, is_secure: *is_secure })
                    .await
                {
                    Err(calve_catalog::Error::NotFound(_)) if *if_exists => missing(format!("view {path}")),
                    changed => changed.map(|_| format!("view {path} changed"))?,
                }
            }
        }))
    })
}

/// Plans the query as the view will be: in the view's own schema, and without the session's temporary tables.
async fn define(
    engine: &Engine,
    session: &Session,
    path: &TablePath,
    columns: &[(Ident, Option<String>)],
    sql: &str,
) -> Result<(Schema, ViewVersion)> {
    let principal = session.principal.with_temporary_space(None, calve_catalog::Reach::Shadow);
    let view = engine.catalog.view(&principal).await?;
    let (database, schema) = (view.database_name(&path.database).await?, view.schema(&path.parent()).await?.name);
    let default_namespace = schema.split(LEVEL_SEPARATOR).map(str::to_owned).collect();
    let session = Session { principal, database, schema, settings: session.settings.clone(), commit_failed: false };
    let planner = Planner::at(engine, &session, view, engine.state(&session));
    let result = planner.plan(&planner.bind(&*view_query(sql)?).await?, None)?;
    let given = result.schema.fields().iter().map(|field| field.name()).collect_vec();
    if !columns.is_empty() && columns.len() != given.len() {
        return Err(Error::option(
            "list of columns",
            format!("it has {}, and the query gives {}", columns.len(), given.len()),
        ));
    }
    let mut fields =
        columns_of(&result, &columns.iter().map(|(name, _)| (name.clone(), None)).collect_vec(), FormatVersion::V3)?;
    for (at, field) in fields.iter_mut().enumerate() {
        (field.required, field.doc) = (false, columns.get(at).and_then(|(_, comment)| comment.clone()));
    }
    let summary = [("engine-name", DIALECT.to_owned()), (QUERY_COLUMNS, serde_json::json!(given).to_string())];
    let version = ViewVersion {
        timestamp_ms: engine.catalog.now_ms(),
        summary: Properties::from(summary.map(|(name, value)| (name.to_owned(), value))),
        representations: vec![Representation::Sql { sql: sql.to_owned(), dialect: DIALECT.to_owned() }],
        default_namespace,
        ..ViewVersion::default()
    };
    Ok((Schema::new(0, fields).with_fresh_ids(), version))
}

/// The view's query, unless it is hidden from the caller.
pub(super) fn text_of(view: &SavedView) -> Option<&str> {
    Some(sql_of(view.metadata.current().ok().filter(|_| view.shows_text)?.0).0)
}

/// The statement that creates the view under this name.
pub(super) fn definition(name: &str, view: &SavedView) -> Result<String> {
    let hidden = || {
        Error::Restricted(format!(
            "{} is secure, and only its owner sees its text",
            view.path.of_kind(ObjectKind::View)
        ))
    };
    let query = text_of(view).ok_or_else(hidden)?;
    let commented =
        |text: Option<&String>| text.map(|text| format!(" COMMENT {}", string_text(text))).unwrap_or_default();
    let columns = view.metadata.current()?.1.fields().iter();
    let columns =
        columns.map(|field| format!("{}{}", Ident::exact(&field.name), commented(field.doc.as_ref()))).join(", ");
    let (secure, comment) =
        (if view.is_secure { "SECURE " } else { "" }, commented(view.metadata.properties.get(COMMENT)));
    Ok(ended(format!("CREATE OR REPLACE {secure}VIEW {name} ({columns}){comment} AS\n{query}")))
}

pub(super) fn show(found: &[FoundView]) -> Result<RecordBatch> {
    Listing::of(found)
        .text("name", |found| &found.info.name)
        .text("database_name", |found| &found.path.database.value)
        .text("schema_name", |found| &found.path.schema.value)
        .time("created_on", |found| found.info.created_ms)
        .text("owner", |found| &found.info.owner)
        .maybe_text("comment", |found| found.info.comment.as_ref())
        .maybe_text("text", |found| text_of(&found.view))
        .text("is_secure", |found| if found.view.is_secure { "true" } else { "false" })
        .finish()
}
