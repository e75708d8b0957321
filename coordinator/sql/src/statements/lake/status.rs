//! The functions that try a connection, or tell how well something keeps up with its upstream. Each gives JSON.

use calve_catalog::{ObjectPath, Privileges, TablePath, Verified, View};
use calve_proto::store as pb;
use calve_proto::store::run::State;
use futures::future::BoxFuture;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::outcome::time_text;
use crate::parse::Name;
use crate::{Error, Result, Session};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Inquiry {
    Volume,
    Integration,
    AutoRefresh,
    Link,
    Sync,
    Replication,
}

fn failure(log: &pb::Runs) -> Option<&str> {
    log.runs.last()?.error.as_deref()
}

impl Inquiry {
    pub(crate) fn named(function: &str) -> Option<Self> {
        Some(match function {
            "SYSTEM$VERIFY_EXTERNAL_VOLUME" => Self::Volume,
            "SYSTEM$VERIFY_CATALOG_INTEGRATION" => Self::Integration,
            "SYSTEM$AUTO_REFRESH_STATUS" => Self::AutoRefresh,
            "SYSTEM$CATALOG_LINK_STATUS" => Self::Link,
            "SYSTEM$CATALOG_SYNC_STATUS" => Self::Sync,
            "SYSTEM$REPLICATION_STATUS" => Self::Replication,
            _ => return None,
        })
    }

    pub(crate) fn answer<'a>(
        self,
        view: &'a View,
        session: &'a Session,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Value>> {
        Box::pin(async move {
            match self {
                Self::Volume => Ok(verdict(view.verify_volume(name).await?)),
                Self::Integration => match view.verify_integration(name).await {
                    Ok(count) => Ok(json!({"success": true, "namespaces": count})),
                    Err(error @ (calve_catalog::Error::Remote(_) | calve_catalog::Error::Lake { .. })) => {
                        Ok(json!({"success": false, "errorMessage": error.to_string()}))
                    }
                    Err(error) => Err(error.into()),
                },
                Self::AutoRefresh => auto_refresh(view, &session.table_path(name)?).await,
                Self::Link => link(view, &ObjectPath::Database(session.database(&Name::parse(name)?)?)).await,
                Self::Sync => sync(view, &session.table_path(name)?).await,
                Self::Replication => replication(view, session, &Name::parse(name)?).await,
            }
        })
    }
}

/// That of the first location that failed, or else of the first, with those of all if there are several.
fn verdict(locations: Vec<Verified>) -> Value {
    let one = |(name, steps): &Verified| {
        let failed = steps.iter().find(|(_, result)| matches!(result, Some(Err(_)))).map(|(step, _)| step);
        let mut found = json!({"success": failed.is_none(), "storageLocationName": name, "failedStep": failed});
        for (step, result) in steps {
            found[format!("{step}Result")] = match result {
                None => "SKIPPED".into(),
                Some(Ok(())) => "PASSED".into(),
                Some(Err(cause)) => format!("FAILED: {cause}").into(),
            };
        }
        found
    };
    let all = locations.iter().map(one).collect_vec();
    let mut shown = all.iter().find(|it| it["success"] == false).or(all.first()).cloned().unwrap_or_default();
    if all.len() > 1 {
        shown["storageLocations"] = all.into();
    }
    shown
}

async fn auto_refresh(view: &View, path: &TablePath) -> Result<Value> {
    let (info, catalog) = (view.table_info(path).await?, view.catalog());
    if info.ties.integration_id().is_empty() {
        return Err(Error::option(format!("table {path}"), "only the tables of a catalog integration are refreshed"));
    }
    let (log, table) = (catalog.runs(&info.id).await?, view.table_for(path, Privileges::ANY).await);
    let reason = failure(&log).map(str::to_owned).or(table.as_ref().err().map(ToString::to_string));
    let state = match log.runs.last().map(pb::Run::state) {
        Some(State::Skipped) => "STOPPED",
        _ if catalog.follow_interval(&info.ties).is_none() => "DISABLED",
        _ if reason.is_some() => "STALLED",
        _ => "RUNNING",
    };
    let (table, changed) = (table.ok(), log.runs.iter().rfind(|run| run.state() == State::Succeeded));
    let snapshot = table.as_ref().and_then(|it| it.metadata.current_snapshot());
    Ok(json!({
        "executionState": state,
        "invalidExecutionStateReason": reason,
        "currentSnapshotId": snapshot.map(|it| it.snapshot_id),
        "lastSnapshotTime": snapshot.and_then(|it| time_text(it.timestamp_ms)),
        "currentMetadataFile": table.as_ref().map(|it| &it.metadata_location),
        "lastUpdatedTime": changed.and_then(|run| time_text(run.started_ms)),
        "lastCheckedTime": time_text(log.checked_ms),
        "failuresInARow": log.failures,
    }))
}

async fn link(view: &View, path: &ObjectPath) -> Result<Value> {
    let info = view.info(path, Privileges::ANY).await?;
    if info.ties.link.is_none() {
        return Err(Error::option(path, "it is not linked to a catalog"));
    }
    let log = view.catalog().runs(&info.id).await?;
    let state = match view.catalog().follow_interval(&info.ties) {
        None => "SUSPENDED",
        Some(_) if failure(&log).is_some() => "FAILED",
        Some(_) => "RUNNING",
    };
    Ok(json!({
        "executionState": state,
        "failedExecutionStateReason": failure(&log),
        "lastLinkAttemptStartTime": time_text(log.runs.last().map_or(0, |run| run.started_ms).max(log.checked_ms)),
        "lastSuccessTime": time_text(log.checked_ms),
        "failuresInARow": log.failures,
    }))
}

async fn sync(view: &View, path: &TablePath) -> Result<Value> {
    let table = view.table_for(path, Privileges::ANY).await?;
    let (catalog, sent, log) = view
        .sync_status(&table)
        .await?
        .ok_or_else(|| Error::option(format!("table {path}"), "it has no CATALOG_SYNC"))?;
    let is_current = sent.metadata_location == table.metadata_location && sent.error.is_none();
    let reason = sent.error.as_deref().or(failure(&log)).filter(|_| !is_current);
    Ok(json!({
        "state": if is_current { "SYNCED" } else if reason.is_some() { "FAILED" } else { "PENDING" },
        "reason": reason,
        "catalog": catalog,
        "namespace": sent.namespace,
        "metadataLocation": Some(&sent.metadata_location).filter(|it| !it.is_empty()),
        "lastAttemptTime": time_text(sent.published_ms),
    }))
}

/// Of the table of that name, or else of the database.
async fn replication(view: &View, session: &Session, name: &Name) -> Result<Value> {
    let info = match view.table_info(&session.table(name)?).await {
        Err(_) if name.0.len() == 1 => view.database(&session.database(name)?).await?,
        table => table?,
    };
    let replica = info.ties.replica.as_ref().ok_or_else(|| Error::option(name, "it is not a replica"))?;
    let log = view.catalog().runs(&info.id).await?;
    Ok(json!({
        "executionState": if failure(&log).is_some() { "FAILED" } else if replica.interval_seconds > 0 { "RUNNING" } else { "MANUAL" },
        "reason": failure(&log),
        "equalledSourceAt": time_text(log.checked_ms),
        "sourceMetadataFile": Some(&replica.copied_location).filter(|it| !it.is_empty()),
    }))
}
