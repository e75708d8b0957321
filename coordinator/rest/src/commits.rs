//! Commits to one table or several, which go through the catalog's one commit function.

use calve_catalog::{Commit, Committed, ObjectPath, Privileges, TableChange, TablePath, Target, View};
use calve_iceberg::{TableMetadata, TableRequirement, TableUpdate};
use serde::Deserialize;

use crate::call::{Call, Identifier};
use crate::reply::Reply;
use crate::{Error, Result, tables};

/// Each is applied to a copy of lists that may be as long.
const MOST_UPDATES: usize = 10_000;

#[derive(Deserialize)]
struct Change {
    identifier: Option<Identifier>,
    requirements: Vec<TableRequirement>,
    updates: Vec<TableUpdate>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Transaction {
    table_changes: Vec<Change>,
}

pub(crate) async fn table(call: &Call) -> Result<Reply> {
    let view = call.view().await?;
    let change = prepare(call, &view, &call.table(), call.json().await?).await?;
    let lends_files = match &change.target {
        Target::Existing(table) => view.lends_files(table).await?,
        Target::New(_) => false,
    };
    let file = commit(call, vec![change]).await?.tables.pop().map(|table| table.metadata_location);
    // From here on, no failure may look as if the commit had been refused.
    tables::bare(call, file.unwrap_or_default(), lends_files).await.map_err(|error| Error::internal(error.message))
}

pub(crate) async fn transaction(call: &Call) -> Result<Reply> {
    let (view, Transaction { table_changes }, mut changes) = (call.view().await?, call.json().await?, Vec::new());
    if table_changes.len() > calve_store::MAX_TXN_OPS / 2 {
        return Err(Error::bad("a transaction changes at most some 60 tables"));
    }
    for change in table_changes {
        let identifier =
            change.identifier.as_ref().ok_or_else(|| Error::bad("each table change needs an identifier"))?;
        changes.push(prepare(call, &view, &call.table_of(identifier)?, change).await?);
    }
    commit(call, changes).await.map(|_| Reply::Empty)
}

async fn commit(call: &Call, changes: Vec<TableChange>) -> Result<Committed> {
    Ok(call.catalog().commit(&call.principal, Commit::new(call.token, changes)).await?)
}

async fn prepare(call: &Call, view: &View, path: &TablePath, change: Change) -> Result<TableChange> {
    let Change { requirements, updates, .. } = change;
    if updates.len() + requirements.len() > MOST_UPDATES {
        return Err(Error::bad(format!("a commit has at most {MOST_UPDATES} updates and requirements")));
    }
    let target = if requirements.contains(&TableRequirement::Create) {
        if view.table_info(path).await.is_ok() {
            return Err(calve_catalog::Error::AlreadyExists(ObjectPath::Table(path.clone())).into());
        }
        let (usual, now_ms) = (tables::usual_version(view, path).await?, call.catalog().now_ms());
        let empty = TableMetadata::before_creation(&updates, usual, now_ms).map_err(Error::bad)?;
        Target::New(call.catalog().stage_metadata(&call.principal, path, empty).await?)
    } else {
        Target::Existing(tables::open(call, view, path, Privileges::DATA).await?)
    };
    Ok(TableChange::foreign(target, requirements, updates))
}
