//! `SHOW TABLES HISTORY` and its like: the live objects, and the dropped ones that can be restored.

use arrow::array::RecordBatch;
use calve_catalog::{Ident, ObjectInfo, ObjectKind, ObjectPath, View};
use itertools::Itertools;

use crate::parse::Scope;
use crate::statements::listing::{FoundSchema, Listing, databases_in, schemas_in};
use crate::{Result, Session};

pub(crate) async fn list(
    view: &View,
    session: &Session,
    kind: ObjectKind,
    scope: &Scope,
    wanted: impl Fn(&str) -> bool,
) -> Result<RecordBatch> {
    let parents = parents(view, session, kind, scope).await?;
    let mut rows: Vec<(&Option<ObjectPath>, ObjectInfo)> = Vec::new();
    for parent in &parents {
        let live = match parent {
            Some(ObjectPath::Schema(schema)) => view.tables(schema).await?,
            Some(database) => view.schemas(database.name()).await?,
            None => view.databases().await?,
        };
        let all = live.into_iter().chain(view.dropped(parent.clone()).await?).filter(|info| wanted(&info.name));
        rows.extend(all.sorted_by_key(|info| info.name.to_lowercase()).map(|info| (parent, info)));
    }
    let mut listing = Listing::of(&rows).text("name", |(_, info)| &info.name);
    if kind != ObjectKind::Database {
        listing = listing.maybe_text("database_name", |(parent, _)| match parent.as_ref()? {
            ObjectPath::Schema(schema) => Some(&schema.database.value),
            database => Some(&database.name().value),
        });
    }
    if kind == ObjectKind::Table {
        listing = listing.maybe_text("schema_name", |(parent, _)| Some(&parent.as_ref()?.name().value));
    }
    listing
        .time("created_on", |(_, info)| info.created_ms)
        .maybe_time("dropped_on", |(_, info)| info.dropped_ms)
        .text("owner", |(_, info)| &info.owner)
        .maybe_text("comment", |(_, info)| info.comment.as_ref())
        .finish()
}

/// Where the objects of this kind are. None stands for the account.
async fn parents(view: &View, session: &Session, kind: ObjectKind, scope: &Scope) -> Result<Vec<Option<ObjectPath>>> {
    let database = |info: ObjectInfo| Some(ObjectPath::Database(Ident::exact(info.name)));
    let schema = |found: FoundSchema| Some(ObjectPath::Schema(found.path()));
    Ok(match kind {
        ObjectKind::Database => vec![None],
        ObjectKind::Schema => databases_in(view, session, scope).await?.into_iter().map(database).collect(),
        _ => schemas_in(view, session, scope).await?.into_iter().map(schema).collect(),
    })
}
