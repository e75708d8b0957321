//! Moves tables' metadata pointers, which is the moment at which a commit happens.

use std::sync::Arc;

use calve_iceberg::TableMetadata;
use calve_iceberg::properties::GC_ENABLED;
use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_store::Txn;

use super::Target;
use crate::objects::{add, checked_comment, make_room, put, table_part};
use crate::records::{Edit, OBJECT, PINS, Sent, object_key, pins_key, send, tombstone_key};
use crate::temporary::schema_of;
use crate::{Catalog, Error, ObjectPath, Principal, Result, StagedTable};

/// The state of a table that an attempt builds on.
#[derive(Clone)]
pub(super) struct Base {
    pub(super) metadata: Arc<TableMetadata>,
    /// None for a table that does not exist yet.
    pub(super) location: Option<String>,
    /// Where new files may lie. A clone's older files are under other roots too.
    pub(super) roots: Vec<String>,
    pub(super) pinned: Vec<i64>,
    /// Whether only a transaction will see the next state.
    pub(super) private: bool,
    /// Where this state is itself a transaction's own, the one that the transaction started from.
    pub(super) beneath: Option<Arc<TableMetadata>>,
}

/// One attempt's dealings with whatever keeps the pointers.
pub(super) trait Swap {
    async fn base(&mut self, target: &Target) -> Result<Base>;

    /// Notes where the table is to point. The metadata there is already durable.
    async fn point(&mut self, target: &Target, location: &str, metadata: &TableMetadata) -> Result<()>;

    /// Moves all pointers and applies `receipts`, provided that no base has changed. On an error nothing moved.
    async fn swap(self, receipts: Txn) -> Result<Sent>;
}

/// The pointers of Calve's own tables, in its store.
pub(super) struct StoreSwap<'a> {
    catalog: &'a Catalog,
    principal: Principal,
    edit: Edit,
}

impl<'a> StoreSwap<'a> {
    pub(super) async fn begin(catalog: &'a Catalog, principal: Principal) -> Result<Self> {
        Ok(Self { catalog, edit: Edit::on(catalog.reader(&principal).await?), principal })
    }

    async fn create(&mut self, staged: &StagedTable, location: &str, comment: Option<String>) -> Result<()> {
        let (path, now_ms) = (ObjectPath::Table(staged.path.clone()), self.catalog.now_ms());
        let name = make_room(&mut self.edit, &staged.schema_id, &path, staged.mode, &self.principal, now_ms).await?;
        let root = pb::TableRoot { location: staged.metadata.location().to_owned(), owned: true };
        let object = pb::CatalogObject {
            id: staged.id.to_string(),
            parent_id: staged.schema_id.clone(),
            name: name.stored(),
            created_ms: now_ms,
            owner: self.principal.name().to_owned(),
            comment,
            kind: Some(Kind::Table(pb::TableObject { metadata_location: location.to_owned(), roots: vec![root] })),
            ..Default::default()
        };
        add(&mut self.edit, &object).await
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
                let pins = store.get(&PINS, &pins_key(id)).await?.unwrap_or_default().pins;
                let beneath = match store.beneath(id) {
                    Some(location) => Some(self.catalog.files.metadata(location).await?),
                    None => None,
                };
                Ok(Base {
                    metadata: self.catalog.files.metadata(&record.metadata_location).await?,
                    location: Some(record.metadata_location.clone()),
                    roots: record.roots.iter().filter(|root| root.owned).map(|root| root.location.clone()).collect(),
                    pinned: pins.iter().map(|pin| pin.snapshot_id).collect(),
                    private: store.is_private(),
                    beneath,
                })
            }
            Target::New(staged) => {
                if store.live_object(schema_of(&staged.schema_id)).await?.is_none() {
                    return Err(Error::Dropped(ObjectPath::Schema(staged.path.parent())));
                }
                // Two tables must never share an id and a location.
                if store.entry(&object_key(id)).await?.or(store.entry(&tombstone_key(id)).await?).is_some() {
                    return Err(Error::AlreadyExists(ObjectPath::Table(staged.path.clone())));
                }
                if let Some(read) = &staged.read {
                    let object = store.live_object(read.id.as_str()).await?;
                    let object = object.ok_or_else(|| Error::Dropped(ObjectPath::Table(read.path())))?;
                    if table_part(&object)?.metadata_location != read.metadata_location {
                        return Err(Error::ConcurrentChange { table: read.path().to_string(), what: "data" });
                    }
                }
                let roots = vec![staged.metadata.location().to_owned()];
                Ok(Base {
                    metadata: staged.metadata.clone(),
                    location: None,
                    roots,
                    pinned: Vec::new(),
                    private: false,
                    beneath: None,
                })
            }
        }
    }

    async fn point(&mut self, target: &Target, location: &str, metadata: &TableMetadata) -> Result<()> {
        // A copy in the record saves listings from reading every table's metadata.
        let comment = checked_comment(metadata.properties().get("comment").cloned())?;
        match target {
            Target::New(staged) => self.create(staged, location, comment).await,
            Target::Existing(table) => {
                let key = object_key(table.id.as_str());
                let object = self.edit.get(&OBJECT, &key).await?;
                let object = object.ok_or_else(|| Error::Dropped(ObjectPath::Table(table.path())))?;
                self.catalog
                    .note_move(&mut self.edit, table, &table_part(&object)?.metadata_location, metadata)
                    .await?;
                let collects = metadata.properties().get(GC_ENABLED).is_none_or(|on| !on.eq_ignore_ascii_case("false"));
                if collects && table_part(&object)?.roots.iter().any(|root| !root.owned) {
                    return Err(Error::SharesFiles(table.path()));
                }
                let moved = pb::TableObject { metadata_location: location.to_owned(), ..table_part(&object)?.clone() };
                put(&mut self.edit, &pb::CatalogObject { comment, kind: Some(Kind::Table(moved)), ..object });
                Ok(())
            }
        }
    }

    async fn swap(self, receipts: Txn) -> Result<Sent> {
        let mut txn = self.edit.into_txn();
        txn.compares.extend(receipts.compares);
        txn.ops.extend(receipts.ops);
        send(&**self.catalog.store(), txn).await
    }
}
