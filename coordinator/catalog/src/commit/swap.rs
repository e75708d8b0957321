//! Moves tables' metadata pointers, which is the moment at which a commit happens.

use std::sync::Arc;

use calve_iceberg::{TableMetadata, TableUpdate, properties};
use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_storage::normalize;
use calve_store::Txn;

use super::Target;
use crate::objects::{Newcomer, checked_comment, collects, own_root, put, table_part};
use crate::records::{ACCESS, Edit, OBJECT, Sent, access_key, object_key, schema_of, send};
use crate::{
    AccessError, Catalog, Error, Mark, ObjectPath, Principal, Privileges, Result, StagedTable, is_column, pins,
};

/// The state of a table that an attempt builds on.
#[derive(Clone)]
pub(super) struct Base {
    pub(super) metadata: Arc<TableMetadata>,
    /// None for a table that does not exist yet.
    pub(super) location: Option<String>,
    /// Where new files may lie. A clone's older files are under other roots too.
    pub(super) roots: Vec<String>,
    pub(super) pinned: Vec<i64>,
    /// See [`pb::TableObject::swept_ms`].
    pub(super) swept_ms: i64,
    /// Whether only a transaction will see the next state.
    pub(super) private: bool,
    /// Where this state is itself a transaction's own, the one that the transaction started from.
    pub(super) beneath: Option<Arc<TableMetadata>>,
    pub(super) keeper: Keeper,
}

impl Base {
    /// For a table of which the store knows nothing.
    pub(super) fn unrecorded(metadata: Arc<TableMetadata>, keeper: Keeper) -> Self {
        let roots = vec![metadata.location().to_owned()];
        Self { metadata, location: None, roots, pinned: Vec::new(), swept_ms: 0, private: false, beneath: None, keeper }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keeper {
    Store,
    /// Its history is not Calve's to thin.
    Remote {
        writes_metadata: bool,
    },
}

/// One attempt's dealings with whatever keeps the pointers.
pub(super) trait Swap {
    fn base(&mut self, target: &Target) -> impl Future<Output = Result<Base>> + Send;

    /// Checks and reserves any location that the updates move the table to.
    fn admit(
        &mut self,
        target: &Target,
        base: &Base,
        updates: &[TableUpdate],
    ) -> impl Future<Output = Result<()>> + Send;

    /// Notes where the table is to point. The metadata there is already durable.
    fn point(
        &mut self,
        target: &Target,
        location: &str,
        metadata: &TableMetadata,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Notes a mark, which must still follow the record that it was made from.
    fn mark(&mut self, mark: &Mark) -> impl Future<Output = Result<()>> + Send;

    /// Moves all pointers and applies `receipts`, provided that no base has changed. On an error nothing moved.
    fn swap(self, receipts: Txn) -> impl Future<Output = Result<Sent>> + Send;
}

/// The pointers of Calve's own tables, in its store.
pub(super) struct StoreSwap<'a> {
    pub(super) catalog: &'a Catalog,
    pub(super) principal: Principal,
    pub(super) edit: Edit,
}

impl<'a> StoreSwap<'a> {
    pub(super) async fn begin(catalog: &'a Catalog, principal: Principal) -> Result<Self> {
        Ok(Self { catalog, edit: Edit::on(catalog.reader(&principal).await?), principal })
    }

    async fn create(
        &mut self,
        staged: &StagedTable,
        location: &str,
        metadata: &TableMetadata,
        comment: Option<String>,
    ) -> Result<()> {
        if staged.needs_claim {
            self.catalog.claim(&mut self.edit, staged.metadata.location(), staged.id.as_str()).await?;
        }
        let own = own_root(staged.metadata.location());
        let source =
            staged.ties.stored().map(|it| pb::TableRoot { location: it.location.clone(), ..Default::default() });
        let adopted = staged.adopts.clone().map(|location| pb::TableRoot { location, owned: true, is_adopted: true });
        if let Some(root) = &adopted {
            self.catalog.claim(&mut self.edit, &root.location, staged.id.as_str()).await?;
        }
        let table = pb::TableObject {
            roots: [own].into_iter().chain(source).chain(adopted).collect(),
            derivation: staged.derivation.clone(),
            upstream: staged.ties.upstream.clone(),
            volume_id: staged.ties.volume_id.clone(),
            ..Default::default()
        };
        let object = pb::CatalogObject {
            id: staged.id.to_string(),
            parent_id: staged.schema_id.clone(),
            comment,
            kind: Some(Kind::Table(self.pointing(table, location, metadata).await?)),
            ..Default::default()
        };
        let (path, schema) = (&ObjectPath::Table(staged.path.clone()), Some(&**metadata.current_schema()));
        let table = Newcomer { schema, ..Newcomer::new(path, staged.mode, object) };
        Box::pin(self.catalog.enter(&mut self.edit, &self.principal, table)).await
    }

    /// Without one of its arguments, a policy would make every query fail.
    pub(super) async fn check_policies(&self, id: &str, metadata: &TableMetadata) -> Result<()> {
        let reader = self.edit.before.brought_up_to_date().await?;
        let access = reader.get(&ACCESS, &access_key(id)).await?.unwrap_or_default();
        let exists =
            |column: &pb::ColumnName| metadata.current_schema().fields().iter().any(|it| is_column(column, it));
        let masks = access.masks.iter().filter(|mask| mask.columns.first().is_some_and(exists));
        match masks.chain(&access.row_filter).flat_map(|used| &used.columns).find(|column| !exists(column)) {
            Some(column) => {
                let reason =
                    format!("a policy of the table needs the column {}; take the policy off first", column.name);
                Err(AccessError::Invalid(reason).into())
            }
            None => Ok(()),
        }
    }

    /// A table that is moved keeps its earlier roots, where its files stay.
    async fn pointing(
        &mut self,
        mut table: pb::TableObject,
        location: &str,
        metadata: &TableMetadata,
    ) -> Result<pb::TableObject> {
        let is_moved = table.roots.iter().all(|root| normalize(&root.location) != normalize(metadata.location()));
        if is_moved && table.upstream.is_none() {
            table.roots.push(own_root(metadata.location()));
        }
        let wanted = metadata.properties().get(properties::CATALOG_SYNC).filter(|_| !table.roots.is_empty());
        table.catalog_sync = match (wanted, table.catalog_sync) {
            (Some(name), Some(known)) if name.eq_ignore_ascii_case(&known) => Some(known),
            (Some(name), _) if !name.is_empty() => {
                let guard = self.catalog.guard(&self.principal, &self.edit.before).await?;
                Some(Box::pin(self.catalog.start_syncing(&mut self.edit, &guard, name)).await?)
            }
            (off, _) => off.cloned(),
        };
        Ok(pb::TableObject { metadata_location: location.to_owned(), ..table })
    }
}

impl Swap for StoreSwap<'_> {
    async fn base(&mut self, target: &Target) -> Result<Base> {
        let (store, id) = (&self.edit.before, target.id().as_str());
        match target {
            // Found by id, so a rename does not matter and a new table of the same name does not count.
            Target::Existing(table) => {
                let object = store.live_object(id).await?;
                let object = object.ok_or_else(|| Error::Dropped(ObjectPath::Table(table.path())))?;
                let record = table_part(&object)?;
                let pins = store.pins(id).await?;
                let (metadata, location) = self.catalog.open_table(&object).await?;
                let mut roots: Vec<_> =
                    record.roots.iter().filter(|root| root.owned).map(|root| root.location.clone()).collect();
                roots.extend(table.ties.remote().map(|_| metadata.location().to_owned()));
                let beneath = match store.beneath(id) {
                    Some(location) => Some(self.catalog.files.metadata(location).await?),
                    None => None,
                };
                Ok(Base {
                    location: Some(location),
                    roots,
                    keeper: table.ties.remote().map_or(Keeper::Store, |_| Keeper::Remote { writes_metadata: false }),
                    pinned: pins::snapshots(&pins, &metadata),
                    metadata,
                    swept_ms: record.swept_ms,
                    private: store.is_private(),
                    beneath,
                })
            }
            Target::New(staged) => {
                if store.live_object(schema_of(&staged.schema_id)).await?.is_none() {
                    return Err(Error::Dropped(ObjectPath::Schema(staged.path.parent())));
                }
                // Two tables must never share an id and a location.
                if store.has_known(id).await? {
                    return Err(Error::AlreadyExists(ObjectPath::Table(staged.path.clone())));
                }
                if let Some(read) = &staged.read {
                    let object = store.live_object(read.id.as_str()).await?;
                    let object = object.ok_or_else(|| Error::Dropped(ObjectPath::Table(read.path())))?;
                    let now = self.catalog.files.metadata(&table_part(&object)?.metadata_location).await?;
                    if !now.is_tidied(&read.metadata) {
                        return Err(Error::ConcurrentChange { table: read.path().to_string(), what: "data" });
                    }
                }
                Ok(Base::unrecorded(staged.metadata.clone(), Keeper::Store))
            }
        }
    }

    async fn admit(&mut self, target: &Target, base: &Base, updates: &[TableUpdate]) -> Result<()> {
        for update in updates {
            if let TableUpdate::SetLocation { location } = update
                && base.roots.iter().all(|root| normalize(root) != normalize(location))
            {
                self.catalog.authorize(&self.principal, Privileges::USE_LOCATION).await?;
                self.catalog.claim(&mut self.edit, location, target.id().as_str()).await?;
            }
        }
        Ok(())
    }

    async fn point(&mut self, target: &Target, location: &str, metadata: &TableMetadata) -> Result<()> {
        // A copy in the record saves listings from reading every table's metadata.
        let comment = checked_comment(metadata.properties().get("comment").cloned())?;
        match target {
            Target::New(staged) => self.create(staged, location, metadata, comment).await,
            Target::Existing(table) => {
                let key = object_key(table.id.as_str());
                let object = self.edit.get(&OBJECT, &key).await?;
                let object = object.ok_or_else(|| Error::Dropped(ObjectPath::Table(table.path())))?;
                self.catalog.note_move(&mut self.edit, table, &self.catalog.pointer(&object).await?, metadata).await?;
                if metadata.current_schema().id() != table.metadata.current_schema().id() {
                    self.check_policies(&object.id, metadata).await?;
                }
                if collects(metadata) && table_part(&object)?.roots.iter().any(|root| !root.owned) {
                    return Err(Error::SharesFiles(table.path()));
                }
                let moved = self.pointing(table_part(&object)?.clone(), location, metadata).await?;
                put(&mut self.edit, &pb::CatalogObject { comment, kind: Some(Kind::Table(moved)), ..object });
                Ok(())
            }
        }
    }

    async fn mark(&mut self, mark: &Mark) -> Result<()> {
        Box::pin(self.catalog.apply_mark(&mut self.edit, mark)).await
    }

    async fn swap(self, receipts: Txn) -> Result<Sent> {
        let mut txn = self.edit.into_txn();
        txn.compares.extend(receipts.compares);
        txn.ops.extend(receipts.ops);
        send(&**self.catalog.store(), txn).await
    }
}
