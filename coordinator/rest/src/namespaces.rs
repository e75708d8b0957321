//! Namespaces. A nested one is a schema whose name has all its levels.

use std::collections::BTreeMap;

use calve_catalog::parameters::Settings;
use calve_catalog::{CreateMode, LEVEL_SEPARATOR, ObjectKind, ObjectPath, Privileges, SchemaPath};
use calve_iceberg::Properties;
use http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use crate::call::{Call, levels};
use crate::reply::Reply;
use crate::{Error, Result};

const COMMENT: &str = "comment";
const LOCATION: &str = "location";

#[derive(Deserialize)]
struct Create {
    namespace: Vec<String>,
    properties: Option<Properties>,
}

#[derive(Deserialize)]
struct Update {
    removals: Option<Vec<String>>,
    updates: Option<Properties>,
}

pub(crate) async fn list(call: &Call) -> Result<Reply> {
    let (view, parent) = (call.view().await?, call.query("parent").filter(|parent| !parent.is_empty()));
    let start = parent.as_ref().map(|parent| format!("{parent}{LEVEL_SEPARATOR}")).unwrap_or_default();
    let all = view.list(&ObjectPath::Database(call.database.clone()), ObjectKind::Schema).await?;
    let below = all.iter().filter_map(|info| info.name.strip_prefix(&start)?.split(LEVEL_SEPARATOR).next());
    let names: Vec<String> = below.map(|level| format!("{start}{level}")).collect();
    if let Some(parent) = parent.filter(|_| names.is_empty()) {
        view.info(&ObjectPath::Schema(call.schema_of(&levels(&parent))?), Privileges::ANY).await?;
    }
    call.page("namespaces", names, |name| json!(levels(name)))
}

/// Also makes the levels above that are missing.
pub(crate) async fn create(call: &Call) -> Result<Reply> {
    let Create { namespace, properties } = call.json().await?;
    let path = call.schema_of(&namespace)?;
    let given = properties.unwrap_or_default().into_iter().map(|(name, value)| (name, Some(value)));
    let (settings, target) = (settings(call, &path, given.collect()), ObjectPath::Schema(path.clone()));
    call.catalog().create_container(&call.principal, &target, CreateMode::Create, &settings).await?;
    for depth in 1..namespace.len() {
        call.catalog()
            .create_schema(&call.principal, &call.schema_of(&namespace[..depth])?, CreateMode::IfNotExists, None)
            .await?;
    }
    describe(call, path).await
}

pub(crate) async fn load(call: &Call) -> Result<Reply> {
    describe(call, call.schema()).await
}

pub(crate) async fn exists(call: &Call) -> Result<Reply> {
    load(call).await.map(|_| Reply::Empty)
}

pub(crate) async fn drop(call: &Call) -> Result<Reply> {
    call.catalog().drop_object(&call.principal, &ObjectPath::Schema(call.schema()), false, false).await?;
    Ok(Reply::Empty)
}

pub(crate) async fn update(call: &Call) -> Result<Reply> {
    let Update { removals, updates } = call.json().await?;
    let (removals, updates, path) = (removals.unwrap_or_default(), updates.unwrap_or_default(), call.schema());
    if let Some(name) = removals.iter().find(|name| updates.contains_key(*name)) {
        let message = format!("the property '{name}' is both set and removed");
        return Err(Error::new(StatusCode::UNPROCESSABLE_ENTITY, "UnprocessableEntityException", message));
    }
    let before = properties(call, &path).await?;
    let changes = removals.iter().map(|name| (name.clone(), None));
    let changes = changes.chain(updates.iter().map(|(name, value)| (name.clone(), Some(value.clone()))));
    let settings = settings(call, &path, changes.collect());
    call.catalog().alter_settings(&call.principal, &ObjectPath::Schema(path), &settings).await?;
    let removals = std::collections::BTreeSet::from_iter(removals);
    let (removed, missing): (Vec<_>, Vec<_>) = removals.into_iter().partition(|name| before.contains_key(name));
    Ok(Reply::Json(json!({"updated": Vec::from_iter(updates.keys()), "removed": removed, "missing": missing})))
}

fn usual_folder(call: &Call, path: &SchemaPath) -> String {
    call.catalog().usual_folder(&path.database.value, &path.schema.value)
}

fn settings(call: &Call, path: &SchemaPath, mut properties: BTreeMap<String, Option<String>>) -> Settings {
    if let Some(location) = properties.get_mut(LOCATION) {
        location.take_if(|location| location.trim_end_matches('/') == usual_folder(call, path));
    }
    Settings { comment: properties.remove(COMMENT), properties, ..Settings::default() }
}

/// There is always a location, without which Trino creates no table.
async fn properties(call: &Call, path: &SchemaPath) -> Result<Properties> {
    let info = call.view().await?.info(&ObjectPath::Schema(path.clone()), Privileges::ANY).await?;
    let mut properties = info.properties;
    properties.entry(LOCATION.to_owned()).or_insert_with(|| usual_folder(call, path));
    properties.extend(info.comment.map(|comment| (COMMENT.to_owned(), comment)));
    Ok(properties)
}

async fn describe(call: &Call, path: SchemaPath) -> Result<Reply> {
    Ok(Reply::Json(json!({"namespace": levels(&path.schema.value), "properties": properties(call, &path).await?})))
}
