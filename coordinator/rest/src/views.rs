//! Views. An engine expands one itself, and so reads its tables with the caller's rights.

use calve_catalog::{CreateMode, Ident, NewView, ObjectKind, Place, Privileges, ViewChange};
use calve_iceberg::view::{ViewUpdate, ViewVersion};
use calve_iceberg::{Properties, Schema};
use serde::Deserialize;
use uuid::Uuid;

use crate::call::Call;
use crate::reply::Reply;
use crate::tables::Register;
use crate::{Error, Result};

const MOST_UPDATES: usize = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Create {
    name: String,
    location: Option<String>,
    schema: Schema,
    view_version: ViewVersion,
    properties: Option<Properties>,
}

#[derive(Deserialize)]
struct Replace {
    requirements: Option<Vec<Requirement>>,
    updates: Vec<ViewUpdate>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
enum Requirement {
    AssertViewUuid { uuid: Uuid },
}

pub(crate) async fn list(call: &Call) -> Result<Reply> {
    call.list(ObjectKind::View).await
}

pub(crate) async fn create(call: &Call) -> Result<Reply> {
    let Create { name, location, schema, view_version: version, properties } = call.json().await?;
    let (path, properties) = (call.schema().table(Ident::exact(name)), properties.unwrap_or_default());
    let place = location.filter(|location| !location.is_empty()).map_or(Place::Usual, Place::Near);
    let view = NewView { schema, version, properties, place, is_secure: false };
    Ok(Reply::View(
        call.catalog().create_view(&call.principal, &path, CreateMode::Create, view).await?.unwrap_or_default(),
    ))
}

pub(crate) async fn register(call: &Call) -> Result<Reply> {
    let Register { name, metadata_location, .. } = call.json().await?;
    call.catalog().register_view(&call.principal, &call.schema().table(Ident::exact(name)), &metadata_location).await?;
    Ok(Reply::View(metadata_location))
}

pub(crate) async fn load(call: &Call) -> Result<Reply> {
    match call.view().await?.saved_view(&call.table(), Privileges::SELECT).await? {
        view if view.shows_text => Ok(Reply::View(view.metadata_location)),
        view => Err(Error::forbidden(format!(
            "view {} is secure, and hides its text; query it through Flight SQL",
            view.path
        ))),
    }
}

pub(crate) async fn exists(call: &Call) -> Result<Reply> {
    call.view().await?.info(&call.table().of_kind(ObjectKind::View), Privileges::ANY).await?;
    Ok(Reply::Empty)
}

pub(crate) async fn replace(call: &Call) -> Result<Reply> {
    let Replace { requirements, updates } = call.json().await?;
    if updates.len() > MOST_UPDATES {
        return Err(Error::bad(format!("a change of a view has at most {MOST_UPDATES} updates")));
    }
    let uuids = requirements.into_iter().flatten().map(|Requirement::AssertViewUuid { uuid }| uuid).collect();
    let change = ViewChange { uuids, updates, is_secure: None };
    Ok(Reply::View(call.catalog().change_view(&call.principal, &call.table(), &change).await?))
}

pub(crate) async fn drop(call: &Call) -> Result<Reply> {
    call.catalog().drop_object(&call.principal, &call.table().of_kind(ObjectKind::View), false, false).await?;
    Ok(Reply::Empty)
}

pub(crate) async fn rename(call: &Call) -> Result<Reply> {
    call.rename(ObjectKind::View).await
}
