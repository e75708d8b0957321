//! Listing, creating, loading, registering and dropping tables.

use calve_catalog::{
    Commit, CreateMode, Ident, ObjectKind, ObjectPath, Place, Privileges, Table, TableChange, TableDefinition,
    TablePath, Target, View,
};
use calve_iceberg::{FormatVersion, PartitionSpec, Properties, Schema, SortOrder, Transform, properties};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::call::Call;
use crate::reply::{Form, Reply, StagedReply, TableReply};
use crate::{Error, Result, storage};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Create {
    name: String,
    location: Option<String>,
    schema: Schema,
    partition_spec: Option<PartitionSpec>,
    write_order: Option<SortOrder>,
    stage_create: Option<bool>,
    properties: Option<Properties>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Register {
    pub(crate) name: String,
    pub(crate) metadata_location: String,
    overwrite: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Report {
    report_type: String,
    snapshot_id: i64,
    metrics: Map<String, Value>,
}

/// The one way to a table's metadata and files. An engine reads those itself, so nothing can be hidden from it.
pub(crate) async fn open(call: &Call, view: &View, path: &TablePath, needed: Privileges) -> Result<Table> {
    let table = view.table_for(path, needed).await?;
    if table.protection.has_policies() && call.rest.policies.restrict(&call.principal, &table).await {
        let user = call.principal.name();
        return Err(Error::forbidden(format!(
            "table {path} has a masking or row access policy that restricts user {user}; query it through Flight SQL"
        )));
    }
    if table.derivation.as_ref().is_some_and(|it| it.is_view) {
        return Err(Error::bad(format!(
            "{path} is a materialized view, whose files may be out of date; query it through Flight SQL, or make it a dynamic table"
        )));
    }
    match &table.external {
        Some(external) if external.format != calve_proto::store::TableFormat::Iceberg => Err(Error::bad(format!(
            "table {path} has no Iceberg metadata; one that is created through an OBJECT_STORE catalog integration has"
        ))),
        Some(external) if !external.is_plain() => Err(Error::bad(format!(
            "table {path} is external, and has options or a URL that other engines cannot honour; query it through Flight SQL"
        ))),
        _ => Ok(table),
    }
}

pub(crate) async fn usual_version(view: &View, path: &TablePath) -> Result<FormatVersion> {
    Ok(view.parameters(Some(&ObjectPath::Schema(path.parent()))).await?.format_version())
}

async fn describe(call: &Call, path: &TablePath, has_heads_only: bool) -> Result<Reply> {
    let view = call.view().await?;
    let table = open(call, &view, path, Privileges::SELECT).await?;
    let access = Some(storage::for_table(call, &view, &table).await?);
    let forbids_deleting = view.lends_files(&table).await?;
    let form = Form { metadata_location: table.metadata_location, has_heads_only, forbids_deleting };
    Ok(Reply::Table(TableReply { form, metadata: table.metadata, access }))
}

pub(crate) async fn bare(call: &Call, file: String, forbids_deleting: bool) -> Result<Reply> {
    let metadata = call.catalog().table_metadata(&file).await?;
    let form = Form { metadata_location: file, has_heads_only: false, forbids_deleting };
    Ok(Reply::Table(TableReply { form, metadata, access: None }))
}

/// The answer for a table that has just been made from `file`, and stays made even if the caller may not load it.
async fn made(call: &Call, path: &TablePath, file: String) -> Result<Reply> {
    match describe(call, path, false).await {
        Err(_) => bare(call, file, false).await,
        described => described,
    }
}

pub(crate) async fn list(call: &Call) -> Result<Reply> {
    call.list(ObjectKind::Table).await
}

pub(crate) async fn load(call: &Call) -> Result<Reply> {
    match call.query("snapshots").map(|mode| mode.to_lowercase()).as_deref() {
        mode @ (None | Some("all" | "refs")) => describe(call, &call.table(), mode == Some("refs")).await,
        Some(_) => Err(Error::bad("snapshots is either all or refs")),
    }
}

pub(crate) async fn exists(call: &Call) -> Result<Reply> {
    call.view().await?.table_info(&call.table()).await?;
    Ok(Reply::Empty)
}

pub(crate) async fn create(call: &Call) -> Result<Reply> {
    let request: Create = call.json().await?;
    let (path, is_staged) = (call.schema().table(Ident::exact(&request.name)), request.stage_create == Some(true));
    call.principal.trace.note_table(&path);
    let definition = define(request, usual_version(&call.view().await?, &path).await?)?;
    let staged = call.catalog().stage_table(&call.principal, &path, definition, CreateMode::Create).await?;
    let staged = staged.ok_or_else(|| calve_catalog::Error::AlreadyExists(ObjectPath::Table(path.clone())))?;
    if is_staged {
        // On a disk, DuckDB does not make this folder itself.
        if let Some(folder) = calve_storage::local_path(staged.metadata.location()) {
            tokio::fs::create_dir_all(folder.join("metadata")).await.map_err(Error::internal)?;
        }
        let access = storage::for_staged(call, &staged).await;
        return Ok(Reply::Staged(StagedReply { metadata: staged.metadata, access }));
    }
    let commit = Commit::new(call.token, vec![TableChange::append(Target::New(staged), Vec::new())]);
    let file = call.catalog().commit(&call.principal, commit).await?.tables.pop().map(|table| table.metadata_location);
    made(call, &path, file.unwrap_or_default()).await
}

/// The client's field ids mean nothing outside its request, so they are assigned anew.
fn define(request: Create, usual: FormatVersion) -> Result<TableDefinition> {
    let mut given = request.properties.unwrap_or_default();
    let format_version = properties::take_format_version(&mut given).map_err(Error::bad)?.unwrap_or(usual);
    let (schema, ids) = request.schema.renumbered();
    let (mut spec, mut sort_order) =
        (request.partition_spec.unwrap_or_default(), request.write_order.unwrap_or_default());
    let of_spec = spec.fields.iter_mut().map(|field| (&mut field.source_id, &field.transform));
    for (id, transform) in
        of_spec.chain(sort_order.fields.iter_mut().map(|field| (&mut field.source_id, &field.transform)))
    {
        if ids.len() != schema.highest_field_id() as usize || matches!(transform, Transform::Composite { .. }) {
            return Err(Error::bad("a partition or sort field needs one source, whose id no other field has"));
        }
        *id = *ids.get(id).ok_or_else(|| Error::bad(format!("the schema has no field with the id {id}")))?;
    }
    spec.fields.iter_mut().zip(PartitionSpec::NO_FIELD_ID + 1..).for_each(|(field, id)| field.field_id = id);
    let place = request.location.filter(|location| !location.is_empty()).map_or(Place::Usual, Place::Near);
    Ok(TableDefinition { schema, spec, sort_order, properties: given, format_version, place })
}

pub(crate) async fn register(call: &Call) -> Result<Reply> {
    let Register { name, metadata_location, overwrite } = call.json().await?;
    let path = call.schema().table(Ident::exact(name));
    call.principal.trace.note_table(&path);
    let mode = if overwrite == Some(true) { CreateMode::OrReplace } else { CreateMode::Create };
    call.catalog().register_table(&call.principal, &path, &metadata_location, mode).await?;
    made(call, &path, metadata_location).await
}

pub(crate) async fn unregister(call: &Call) -> Result<Reply> {
    open(call, &call.view().await?, &call.table(), Privileges::ADMIN).await?;
    bare(call, call.catalog().unregister_table(&call.principal, &call.table()).await?, false).await
}

pub(crate) async fn drop(call: &Call) -> Result<Reply> {
    let (catalog, path) = (call.catalog(), call.table());
    call.principal.trace.note_table(&path);
    // Python spells it `True`.
    match call.query("purgeRequested").map_or(Ok(false), |flag| flag.to_lowercase().parse()) {
        Ok(true) => catalog.purge_table(&call.principal, &path).await?,
        Ok(false) => catalog.drop_table_only(&call.principal, &path).await?,
        Err(_) => return Err(Error::bad("purgeRequested is either true or false")),
    }
    Ok(Reply::Empty)
}

pub(crate) async fn rename(call: &Call) -> Result<Reply> {
    call.rename(ObjectKind::Table).await
}

/// A client's metrics go to the server's log.
pub(crate) async fn report(call: &Call) -> Result<Reply> {
    let table = call.table();
    call.view().await?.info(&ObjectPath::Table(table.clone()), Privileges::SELECT).await?;
    let Report { report_type, snapshot_id, metrics } = call.json().await?;
    let metrics = Value::from(metrics);
    tracing::info!(user = call.principal.name(), %table, ?report_type, snapshot_id, %metrics);
    Ok(Reply::Empty)
}
