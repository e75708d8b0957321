//! Brings a table or a database up to date with its upstream, by hand or when it is due, and keeps a log of that.

use std::sync::Arc;
use std::time::Duration;

use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_proto::store::run::State;
use futures::future::BoxFuture;

use super::{Ties, refuse};
use crate::access::ids_of;
use crate::objects::{put, table_mut};
use crate::records::object_key;
use crate::{Catalog, Error, ObjectId, ObjectInfo, ObjectPath, Principal, Privileges, Result};

/// Each look that finds something new lists all objects.
const PUBLISH_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy)]
pub enum Refresh<'a> {
    Usual,
    /// To this metadata file, for a table that lies in storage.
    To(&'a str),
    /// For a replica: looks for each of its files, and copies again those that it has lost.
    Full,
}

/// What a refresh did.
#[derive(Debug, Clone, Copy, Default)]
pub struct Followed {
    pub has_changed: bool,
    /// For a replica.
    pub files_copied: u64,
    pub bytes_copied: u64,
}

impl From<bool> for Followed {
    fn from(has_changed: bool) -> Self {
        Self { has_changed, ..Self::default() }
    }
}

impl Catalog {
    /// How often a server follows an object, unless it does not.
    pub fn follow_interval(&self, ties: &Ties) -> Option<Duration> {
        let catalog =
            || self.connected(ties.integration_id()).ok().map(|it| it.integration()).filter(|it| it.is_enabled);
        let seconds = match ties {
            Ties { connection: Some(_), .. } => return Some(PUBLISH_INTERVAL),
            Ties { replica: Some(replica), .. } => replica.interval_seconds,
            Ties { link: Some(link), .. } if !link.is_suspended => {
                Some(link.interval_seconds).filter(|it| *it > 0).unwrap_or(catalog()?.refresh_seconds)
            }
            Ties { upstream: Some(upstream), .. } if upstream.is_refreshed => catalog()?.refresh_seconds,
            _ => 0,
        };
        (seconds > 0).then(|| Duration::from_secs(seconds.into()))
    }

    /// What a server does when it is due. A table that was replaced is left alone until a refresh by hand succeeds.
    pub async fn follow(self: &Arc<Self>, info: &ObjectInfo) -> Result<()> {
        let (id, runs) = (info.id.as_str(), self.runs(&info.id).await?);
        if info.ties.connection.is_some() {
            return self.logged(id, false, Box::pin(self.publish_to(id))).await.map(drop);
        } else if runs.runs.last().is_some_and(|run| run.state() == State::Skipped) {
            return Ok(());
        }
        self.logged(id, false, self.refresh_upstream(id, Refresh::Usual)).await.map(drop)
    }

    /// For a table or a database.
    pub async fn refresh(
        self: &Arc<Self>,
        principal: &Principal,
        path: &ObjectPath,
        how: Refresh<'_>,
    ) -> Result<Followed> {
        let (principal, file) = (&principal.at_once(), if let Refresh::To(file) = how { Some(file) } else { None });
        let guard = self.guard_now(principal).await?;
        let entries = guard.find(&guard.names, path, Privileges::ANY).await?;
        let held = guard.held(&ids_of(&entries)).await?;
        if !held.intersects(Privileges::OPERATE | Privileges::WRITE)
            || (file.is_some() && !held.contains(Privileges::ADMIN))
        {
            return Err(guard.denial(
                if file.is_some() || path.in_schema().is_none() { Privileges::ADMIN } else { Privileges::OPERATE },
                path,
            ));
        }
        let object = guard.names.object(ids_of(&entries).last().unwrap_or(&"")).await?.0;
        let ties = Ties::of(&object);
        let file = match (file, ties.stored().filter(|_| ties.mirrored().is_none())) {
            _ if matches!(object.kind, Some(Kind::ExternalTable(_))) && file.is_none() => {
                return Ok(Followed::default());
            }
            _ if ties.upstream.is_none() && !ties.follows() => {
                return refuse(format!(
                    "{path} has nothing to refresh: it is not a dynamic table or a materialized view, and follows no catalog or source"
                ));
            }
            _ if matches!(how, Refresh::Full) && ties.replica.is_none() => {
                return refuse(format!("REFRESH FULL is for replicas, and {path} is not one"));
            }
            (None, _) => None,
            (Some(_), None) => {
                return refuse(format!("{path} finds its newest state itself, so give no metadata file"));
            }
            (Some(file), Some(_)) => {
                let volume = (!ties.volume_id.is_empty()).then(|| self.connected(&ties.volume_id)).transpose()?;
                let own = self.open_table(&object).await.map(|(metadata, _)| metadata.location().to_owned()).ok();
                // Relative to the table's folder, or else to the volume.
                let beside = own.filter(|_| file.starts_with("metadata/")).map(|own| format!("{own}/{file}"));
                Some(self.locate(&guard, volume.as_deref(), beside.as_deref().unwrap_or(file)).await?)
            }
        };
        self.logged(&object.id, true, self.refresh_upstream(&object.id, file.as_deref().map_or(how, Refresh::To))).await
    }

    pub(super) fn refresh_upstream<'a>(
        self: &'a Arc<Self>,
        id: &'a str,
        how: Refresh<'a>,
    ) -> BoxFuture<'a, Result<Followed>> {
        Box::pin(async move {
            let file = if let Refresh::To(file) = how { Some(file) } else { None };
            match self.current(id).await?.ties {
                Ties { link: Some(_), .. } => self.discover(id).await.map(Followed::from),
                Ties { replica: Some(_), upstream: None, .. } => self.replicate_database(id, how).await,
                Ties { replica: Some(_), .. } => self.replicate(id, matches!(how, Refresh::Full)).await,
                ties if ties.mirrored().is_some() => self.refresh_mirror(id).await.map(Followed::from),
                ties => match self.refresh_pointer(id, file).await {
                    Err(Error::Replaced { .. }) if ties.remote().is_some_and(|it| it.is_linked) => {
                        self.rebind(id).await.map(|()| true.into())
                    }
                    Ok((_, has_changed)) => self.settle_intents_for(id, false).await.map(|()| has_changed.into()),
                    Err(error) => Err(error),
                },
            }
        })
    }

    /// Notes a change or a failure in the object's log, and otherwise only the time.
    pub(super) async fn logged<T: Into<Followed>>(
        &self,
        id: &str,
        is_manual: bool,
        work: impl Future<Output = Result<T>>,
    ) -> Result<Followed> {
        let (started_ms, done) = (self.now_ms(), work.await.map(Into::into));
        let (is_connection, now_ms) = (self.connected(id).is_ok(), self.now_ms());
        let state = match &done {
            Ok(_) => State::Succeeded,
            Err(Error::Replaced { .. }) => State::Skipped,
            Err(_) => State::Failed,
        };
        let (error, has_changed) =
            (done.as_ref().err().map(Error::to_string), done.as_ref().is_ok_and(|it| it.has_changed));
        let run = pb::Run {
            state: state.into(),
            started_ms,
            finished_ms: Some(now_ms),
            error,
            is_manual,
            ..Default::default()
        };
        let note = |log: &mut pb::Runs| {
            let is_repeated = log.runs.last().is_some_and(|last| last.state == run.state);
            // A write for each look would be news to the next look.
            if is_connection && is_repeated {
                return;
            } else if is_repeated && run.error.is_some() {
                log.runs.pop();
            }
            log.runs.extend((has_changed || run.error.is_some() || !is_repeated).then(|| run.clone()));
            (log.failures, log.checked_ms) =
                if run.error.is_some() { (log.failures + 1, log.checked_ms) } else { (0, started_ms) };
        };
        if self.store().get(&object_key(id), None).await?.is_some() {
            self.change_runs(&ObjectId(id.to_owned()), &note).await?;
        }
        done
    }

    pub async fn set_auto_refresh(&self, principal: &Principal, path: &ObjectPath, is_refreshed: bool) -> Result<()> {
        let principal = &principal.at_once();
        self.edit(principal, |mut edit| async move {
            let mut object =
                self.guard(principal, &edit.before).await?.object(&edit.before, path, Privileges::ADMIN).await?;
            let ties = Ties::of(&object);
            if ties.integration_id().is_empty() {
                return refuse(format!(
                    "AUTO_REFRESH is for the tables of a catalog integration, and {path} is not one"
                ));
            } else if is_refreshed && ties.stored().is_some_and(|it| !it.finds_newest) {
                return refuse(super::remote::NAMES_ITS_FILE.to_owned());
            }
            table_mut(&mut object)?.upstream.get_or_insert_default().is_refreshed = is_refreshed;
            put(&mut edit, &object);
            Ok((edit, ()))
        })
        .await
    }
}
