//! COMMIT: one ordinary commit of a transaction's net changes and buffered writes, which also checks its reads.

use std::sync::Arc;

use calve_iceberg::{MAIN_BRANCH, Predicate, RefKind};
use calve_proto::store as pb;
use futures::FutureExt;

use super::{Buffer, Stage, TransactionError, ending, filter};
use crate::objects::table_mut;
use crate::records::{OBJECT, Reader, object_key, types_for};
use crate::{
    Catalog, Commit, Error, ErrorKind, Mark, ObjectId, Principal, Privileges, Result, Settled, Table, TableChange,
    Ties, Token,
};

impl Catalog {
    /// Commits the principal's transaction once, however often it is called.
    ///
    /// After an error of the kinds [`ErrorKind::Unavailable`] and [`ErrorKind::Unknown`], call it again or roll back.
    /// After any other the transaction is over, and nothing of it was committed.
    pub async fn commit_transaction(self: &Arc<Self>, principal: &Principal) -> Result<()> {
        let Some(id) = principal.transaction() else { return Ok(()) };
        if self.has_connections() {
            self.settle_intent(id).await?;
        }
        loop {
            let Some(buffer) = Buffer::find(&**self.store(), principal, id, None).await? else {
                return self.commit_without_record(principal, id).await;
            };
            let outcome = match self.publish(principal, &buffer).boxed().await {
                // A statement of the transaction got in between, or its lease lapsed.
                Err(Error::GuardFailed { .. }) => continue,
                // The commit path aborts the token if it can, and then there is no second try.
                Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unknown) => {
                    match ending(&**self.store(), id).await {
                        Ok(TransactionError::RolledBack) => Err(TransactionError::Failed(Box::new(error)).into()),
                        Ok(TransactionError::Committed) => Ok(()),
                        _ => return Err(error),
                    }
                }
                // Another call may be committing it too.
                Err(error) if self.abort(&id).await? == Settled::Aborted => Err(explain(error)),
                _ => Ok(()),
            };
            if let Err(error) = self.store().revoke(buffer.lease()).await {
                tracing::debug!(%error, "a transaction's lease is left to lapse");
            }
            return outcome;
        }
    }

    async fn commit_without_record(self: &Arc<Self>, principal: &Principal, id: Token) -> Result<()> {
        let (store, start) = (&**self.store(), id.of_start().key());
        if store.get(&start, None).await?.is_none() && id.check_fresh(self.now_ms()).is_ok() {
            let commit = Commit { guards: vec![calve_store::Compare::Absent(start)], ..Commit::new(id, Vec::new()) };
            return self.commit(&principal.with_transaction(None), commit).await.map(drop).map_err(explain);
        }
        match ending(store, id).await? {
            TransactionError::Committed => Ok(()),
            other => Err(other.into()),
        }
    }

    async fn publish(self: &Arc<Self>, principal: &Principal, buffer: &Buffer) -> Result<()> {
        let mut record = (*buffer.record).clone();
        if record.writes.is_empty() {
            // It takes its place in history at its snapshot.
            record.reads.clear();
        }
        let mut changes = Vec::new();
        for (id, base) in std::mem::take(&mut record.written) {
            changes.extend(self.unwind(buffer, &mut record, &id, &base).await?);
        }
        // These cannot have changed at all.
        record.reads.retain(|id, _| !record.depends_on.contains_key(&object_key(id)));
        for (id, reads) in &mut record.reads {
            let table = self.table_at_base(id, &reads.base.clone().unwrap_or_default()).await?;
            let change = match changes.iter().position(|change| change.target.id().as_str() == id) {
                Some(position) => &mut changes[position],
                None => {
                    let is_branch =
                        |name: &&String| table.metadata.refs().get(*name).is_some_and(|it| it.kind == RefKind::Branch);
                    let branch =
                        reads.filters.keys().filter(is_branch).min().map_or(MAIN_BRANCH, String::as_str).to_owned();
                    changes.push_mut(TableChange { branch, ..TableChange::alter(table, Vec::new()) })
                }
            };
            // A change checks its own branch. The filters that stay in the record are checked more coarsely.
            change.read = reads.filters.remove(&change.branch).as_ref().map(filter::decode);
        }
        // Whatever the isolation level, rows that came meanwhile were not checked for nulls.
        for change in changes.iter_mut().filter(|change| change.requires_more()) {
            change.read = Some(Predicate::True);
        }
        let marks = std::mem::take(&mut record.marks).into_values().map(Mark).collect();
        let commit = Commit { guards: Vec::from_iter(buffer.unchanged()), marks, ..Commit::new(buffer.id, changes) };
        // Each statement was authorized when it ran.
        let publisher = principal.at_stage(Stage::Publishing(Arc::new(record)));
        self.commit_authorized(publisher, commit).await.map(drop)
    }

    /// Takes the transaction's own metadata of a table out of `record`, and gives the change that stands for it.
    async fn unwind(
        &self,
        buffer: &Buffer,
        record: &mut pb::Transaction,
        id: &str,
        base: &pb::TableBase,
    ) -> Result<Option<TableChange>> {
        let (reader, key) = (Reader::within(self.store(), buffer.clone()), object_key(id));
        let Some(mut object) = reader.live_object(id).await? else {
            // It was dropped, and keeps that metadata for UNDROP, which must not lose what others have committed.
            let read = reader.unchanged().into_iter().filter(|read| read.key() == key);
            record.depends_on.extend(read.map(|read| (key.clone(), read.expected().unwrap_or(0))));
            return Ok(None);
        };
        let own = std::mem::replace(&mut table_mut(&mut object)?.metadata_location, base.metadata_location.clone());
        if record.depends_on.contains_key(&key) {
            record.writes.insert(key, pb::BufferedWrite { value: Some(types_for(&object).0.encode(&object).into()) });
        } else {
            record.writes.remove(&key);
        }
        self.net_change(self.table_at_base(id, base).await?, &own).await.map(Some)
    }

    async fn table_at_base(&self, id: &str, base: &pb::TableBase) -> Result<Table> {
        let pb::TableBase { database, schema, name, metadata_location } = base.clone();
        let (id, metadata) = (ObjectId(id.to_owned()), self.files.metadata(&metadata_location).await?);
        let object = Reader::newest(self.store()).await?.get(&OBJECT, &object_key(id.as_str())).await?;
        Ok(Table {
            ties: object.as_ref().map(Ties::of).unwrap_or_default(),
            paths: Default::default(),
            id,
            database,
            schema,
            name,
            metadata,
            metadata_location,
            committed: None,
            shares_files: false,
            inherited: Default::default(),
            revision: 0,
            external: None,
            derivation: None,
            held: Privileges::empty(),
            protection: Arc::default(),
            fence: Default::default(),
        })
    }

    /// The newest state with a transaction's buffered writes over it, provided that they still hold. Whatever this
    /// looks at, the commit compares.
    pub(crate) async fn publishing_reader(&self, id: Token, record: &Arc<pb::Transaction>) -> Result<Reader> {
        let (reader, mut rebased) = (Reader::newest(self.store()).await?, record.clone());
        for (key, revision) in &record.depends_on {
            let now = reader.entry(key).await?;
            if now.as_ref().map_or(0, |entry| entry.revision) != *revision
                && !self.follow_upkeep(Arc::make_mut(&mut rebased), *revision, now).await?
            {
                let cause = "an object that it creates, alters or drops, or one above it, was changed meanwhile";
                return Err(TransactionError::Conflict(cause.to_owned()).into());
            }
        }
        // The names in the record may be ones that the transaction itself gave.
        let at_start = Reader::at(self.store(), record.revision);
        for (table_id, reads) in &record.reads {
            let then = self.table_at_base(table_id, &reads.base.clone().unwrap_or_default()).await?;
            let conflict =
                |how| Err(TransactionError::Conflict(format!("table {}, which it read, {how}", then.path())));
            let is_in_place = reader.live_names(table_id).await? == at_start.live_names(table_id).await?;
            let object = reader.live_object(table_id).await?.filter(|_| is_in_place);
            let Some(object) = object else { return conflict("was dropped or renamed")? };
            let now = self.files.metadata(&self.pointer(&object).await?).await?;
            if now.current_schema().id() != then.metadata.current_schema().id() {
                return conflict("has other columns now")?;
            }
            if reads.filters.keys().any(|branch| !now.has_rows_of(&then.metadata, branch)) {
                return conflict("has other rows now")?;
            }
        }
        Ok(reader.under(Buffer { id, record: rebased, stored: None }))
    }
}

/// Rewords what the commit path says about a statement.
fn explain(error: Error) -> Error {
    let cause = match error {
        Error::Aborted(_) => return TransactionError::RolledBack.into(),
        Error::Dropped(path) => format!("{path} was dropped or replaced"),
        Error::ConcurrentChange { table, what } => format!("the {what} of table {table} changed"),
        Error::Transaction(_) => return error,
        other if other.kind() == ErrorKind::Conflict => other.to_string(),
        other => return other,
    };
    TransactionError::Conflict(cause).into()
}
