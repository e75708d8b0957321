//! Commits to tables of another catalog, whose pointer is the one that counts.
//!
//! The store first takes an [`intent`], provided that all that the commit has read there still holds. Then the other
//! catalog is asked. Then the store records the outcome.

use std::sync::Arc;

use calve_iceberg::{TableMetadata, TableUpdate};
use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_remote::{Fault, Loaded, RemoteCatalog, Step};
use calve_store::{Op, Txn};
use prost::Message;

use super::swap::{Base, Keeper, StoreSwap, Swap};
use super::{Commit, Target, intent};
use crate::lake::{Ties, name_of, refuse};
use crate::objects::{new_object, table_part};
use crate::records::{Edit, Reader, Sent, object_key};
use crate::{Error, ErrorKind, Mark, ObjectPath, Result, Settled};

/// How often a commit is sent while its answers are lost. Its requirements keep it from being applied twice.
const MAX_SENDS: u32 = 3;

struct Part {
    target: Target,
    /// Where its record pointed.
    recorded: String,
    step: Step,
}

pub(super) struct RemoteSwap<'a> {
    local: StoreSwap<'a>,
    commit: Arc<Commit>,
    integration_id: String,
    client: Arc<dyn RemoteCatalog>,
    parts: Vec<Part>,
    marks: Vec<Mark>,
}

fn mixed<T>() -> Result<T> {
    let reason = "a transaction that writes to a table of another catalog can change nothing but that catalog's tables, \
                  since two catalogs cannot commit together; COMMIT in between";
    Err(Error::Lake { kind: ErrorKind::Unsupported, reason: reason.to_owned() })
}

impl<'a> RemoteSwap<'a> {
    pub(super) fn begin(local: StoreSwap<'a>, commit: Arc<Commit>) -> Result<Self> {
        let written = || commit.changes.iter().filter(|change| change.writes()).map(|change| change.target.ties());
        let integration_id = written().next().map_or("", Ties::integration_id).to_owned();
        if !written().all(|ties| ties.remote().is_some() && ties.integration_id() == integration_id) {
            return mixed();
        }
        let client = local.catalog.connected(&integration_id)?.client(local.catalog.storage())?;
        Ok(Self { local, commit, integration_id, client, parts: Vec::new(), marks: Vec::new() })
    }

    /// Gives the state afterwards where it is known, or nothing at all if another commit came first.
    async fn send(&self, steps: &[Step], sent_ms: i64) -> Result<Option<Option<Loaded>>, calve_remote::Error> {
        let (Some(first), mut doubt) = (steps.first(), None) else { return Ok(Some(None)) };
        let change = first.change();
        // A later one might arrive when the commit has been given up.
        for _ in (0..MAX_SENDS).take_while(|_| self.local.catalog.now_ms() - sent_ms < intent::ARRIVAL_MS / 3) {
            let error = match self.client.commit(steps).await {
                Ok(after) => return Ok(Some(after)),
                Err(error) => error,
            };
            match error.fault {
                Fault::InDoubt => doubt = Some(error.clone()),
                // A gateway may have sent it twice.
                Fault::Conflict | Fault::AlreadyExists => {}
                _ => return Err(doubt.unwrap_or(error)),
            }
            let is_same =
                |now: &Loaded| first.base.as_ref().is_some_and(|it| it.metadata_location == now.metadata_location);
            match self.client.load(&first.table).await {
                Ok(now) if now.metadata.has_had(&change) => return Ok(Some(Some(now).filter(|_| steps.len() == 1))),
                Ok(now) if first.base.is_some() && !now.metadata.admits(&change) => {
                    // If the snapshots that would tell have expired, a new attempt might apply it a second time.
                    return doubt.filter(|_| !now.metadata.would_show(&change)).map_or(Ok(None), Err);
                }
                Ok(now) if first.base.is_some() && doubt.is_none() && (steps.len() > 1 || !is_same(&now)) => {
                    return Ok(None);
                }
                Ok(_) if doubt.is_none() => return Err(calve_remote::Error { fault: Fault::Refused, ..error }),
                Ok(_) => {}
                Err(missing) if missing.fault == Fault::NotFound && first.base.is_none() && doubt.is_some() => {}
                Err(other) => return Err(doubt.unwrap_or(other)),
            }
        }
        doubt.map_or(Ok(None), Err)
    }

    async fn record(&self, after: Option<Loaded>) -> Result<()> {
        let catalog = self.local.catalog;
        for Part { target, recorded, step } in &self.parts {
            let written =
                Loaded { metadata_location: step.next_location.clone(), metadata: step.next.clone(), lent: None };
            let after = after.clone().or((!self.client.writes_metadata()).then_some(written));
            let Target::New(staged) = target else {
                catalog.note_commit(target.id().as_str(), recorded, after.as_ref()).await?;
                continue;
            };
            let after = match after {
                Some(after) => after,
                None => catalog.load_same(&ObjectPath::Table(target.path()), &staged.ties).await?,
            };
            let (upstream, volume_id) = (staged.ties.upstream.clone(), staged.ties.volume_id.clone());
            let kind = Kind::Table(pb::TableObject { upstream, volume_id, ..Default::default() });
            let object = pb::CatalogObject { id: staged.id.to_string(), ..new_object(kind, &staged.schema_id, None) };
            let (name, state) = ((&staged.path, staged.mode), (&after.metadata, after.metadata_location.as_str()));
            match catalog.enter_pointing(&self.local.principal, name, object, state).await {
                // Its database has found it first.
                Err(Error::AlreadyExists(_)) if staged.ties.remote().is_some_and(|it| it.is_linked) => {}
                entered => entered?,
            }
        }
        Ok(())
    }
}

impl Swap for RemoteSwap<'_> {
    async fn base(&mut self, target: &Target) -> Result<Base> {
        if !self.commit.changes.iter().any(|change| change.target.id() == target.id() && change.writes()) {
            return self.local.base(target).await;
        }
        let (catalog, path) = (self.local.catalog, ObjectPath::Table(target.path()));
        let (mut ties, mut recorded, mut pins) = (target.ties().clone(), String::new(), pb::TablePins::default());
        let (base, metadata) = match target {
            Target::Existing(table) => {
                let edit = &mut self.local.edit;
                let object =
                    edit.before.live_object(table.id.as_str()).await?.ok_or_else(|| Error::Dropped(path.clone()))?;
                pins = edit.pins(&object.id).await?;
                (ties, recorded) = (Ties::of(&object), table_part(&object)?.metadata_location.clone());
                let loaded = catalog.load_same(&path, &ties).await?;
                (Some(loaded.clone()), loaded.metadata)
            }
            Target::New(staged) => {
                let base = match &staged.replaces_remotely {
                    Some(location) => {
                        let now = catalog.load_same(&path, &ties).await?;
                        if now.metadata_location != *location
                            || staged.read.as_ref().is_some_and(|read| !now.metadata.is_tidied(&read.metadata))
                        {
                            return Err(Error::ConcurrentChange { table: path.dotted(), what: "data" });
                        }
                        Some(now)
                    }
                    None => None,
                };
                (base, staged.metadata.clone())
            }
        };
        let table = name_of(ties.remote().ok_or_else(|| Error::Dropped(path.clone()))?);
        let location = base.as_ref().map(|it| it.metadata_location.clone());
        let step = Step { table, base, next: metadata.clone(), next_location: String::new() };
        self.parts.push(Part { target: target.clone(), recorded, step });
        let keeper = Keeper::Remote { writes_metadata: self.client.writes_metadata() };
        Ok(Base { location, pinned: crate::pins::snapshots(&pins, &metadata), ..Base::unrecorded(metadata, keeper) })
    }

    async fn admit(&mut self, target: &Target, _: &Base, _: &[TableUpdate]) -> Result<()> {
        refuse(format!("table {} is in another catalog; commit to it there", target.path()))
    }

    async fn point(&mut self, target: &Target, location: &str, metadata: &TableMetadata) -> Result<()> {
        if metadata.current_schema().id() != target.metadata().current_schema().id() {
            self.local.check_policies(target.id().as_str(), metadata).await?;
        }
        let Some(part) = self.parts.iter_mut().find(|part| part.target.id() == target.id()) else { return mixed() };
        (part.step.next, part.step.next_location) = (Arc::new(metadata.clone()), location.to_owned());
        Ok(())
    }

    async fn mark(&mut self, mark: &Mark) -> Result<()> {
        if Box::pin(self.local.catalog.check_mark(&self.local.edit, mark)).await? {
            self.marks.push(mark.clone());
        }
        Ok(())
    }

    async fn swap(mut self, receipts: Txn) -> Result<Sent> {
        let (catalog, token) = (self.local.catalog, self.commit.token);
        // What changes nothing could not be told from what has not arrived.
        self.parts.retain(|part| !part.step.change().updates.is_empty());
        let steps: Vec<Step> = self.parts.iter().map(|part| part.step.clone()).collect();
        for record in &self.commit.records {
            catalog.check_unlocked(&self.local.edit, record.key()).await?;
        }
        let mut touched = Vec::new();
        for part in &self.parts {
            // Written as it is, so that a conversion cannot miss this commit.
            let found = self.local.edit.before.entry(&object_key(part.target.id().as_str())).await?;
            touched.extend(found.map(|entry| Op::put(entry.key, entry.value)));
        }
        let read = std::mem::replace(&mut self.local.edit, Edit::on(Reader::at(catalog.store(), 0))).into_txn();
        if read.ops.iter().any(|op| op.key() != crate::transaction::key(token)) {
            return mixed();
        }
        let deferred = |op: Op| match op {
            Op::Put { key, value, .. } => pb::DeferredWrite { key, value: Some(value.into()) },
            Op::Delete { key } => pb::DeferredWrite { key, value: None },
        };
        let first = steps.first();
        let change = first.map(|step| serde_json::to_string(&step.change())).transpose();
        let record = pb::Intent {
            integration_id: self.integration_id.clone(),
            sent_ms: catalog.now_ms(),
            namespace: first.map(|step| step.table.namespace.clone()).unwrap_or_default(),
            name: first.map(|step| step.table.name.clone()).unwrap_or_default(),
            change: change.or_else(|error| refuse(error.to_string()))?.unwrap_or_default(),
            table_ids: self.parts.iter().map(|part| part.target.id().to_string()).collect(),
            marks: self.marks.iter().map(|mark| mark.0.encode_to_vec()).collect(),
            writes: read.ops.into_iter().chain(receipts.ops).map(deferred).collect(),
        };
        let declared = Txn::new(read.compares.into_iter().chain(receipts.compares), touched);
        if !intent::declare(catalog, token, &record, declared).await? {
            return Ok(Sent::Rejected);
        }
        let unknown = |cause: String| Error::OutcomeUnknown { token, cause };
        match Box::pin(self.send(&steps, record.sent_ms)).await {
            Ok(Some(after)) => {
                let recorded = Box::pin(self.record(after)).await;
                let arrived = |error: Error| {
                    unknown(format!("{} has it, but Calve could not record that: {error}", self.client.name()))
                };
                // A table that is made stays made, whatever keeps it from getting its name here.
                if recorded.is_ok() || matches!(self.parts.first().map(|it| &it.target), Some(Target::New(_))) {
                    intent::close(catalog, token, &record, true).await.map_err(arrived)?;
                    if !matches!(catalog.outcome(&token).await.map_err(arrived)?, Some(Settled::Committed(_))) {
                        return Err(unknown(format!(
                            "{} has it, but so late that it had been given up",
                            self.client.name()
                        )));
                    }
                }
                recorded.map(|()| Sent::Applied).map_err(arrived)
            }
            Err(error) if error.fault == Fault::InDoubt => Err(unknown(error.to_string())),
            lost => {
                intent::close(catalog, token, &record, false).await?;
                lost.map(|_| Sent::Rejected).map_err(Error::from)
            }
        }
    }
}
