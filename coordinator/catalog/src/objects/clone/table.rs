//! The clone of one table: metadata of its own, and a record of whose files it reads.

use std::sync::Arc;

use calve_iceberg::{TableChange, TableMetadata, Version, properties};
use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use tokio::task::spawn_blocking;
use uuid::Uuid;

use super::{Cloning, Original, Prepared};
use crate::objects::{location, own_root, past, table_part};
use crate::parameters::{TRANSIENT, is_transient};
use crate::records::{Edit, ORIGIN, Reader, origin_key};
use crate::{Catalog, Error, ObjectPath, Paths, Result, pins};

/// The state of another table that a clone starts from.
pub(super) struct Shared {
    path: ObjectPath,
    table_id: String,
    /// None for an empty table, which has no files to share.
    snapshot_id: Option<i64>,
    metadata_location: String,
}

impl Cloning<'_> {
    /// Writes the metadata of the table that `object` is to be.
    pub(super) async fn fork(
        &self,
        original: &Original,
        table: &pb::TableObject,
        object: pb::CatalogObject,
    ) -> Result<Prepared> {
        let catalog = self.catalog;
        let fault = |error| match &original.path {
            ObjectPath::Table(path) => Error::table(path, error),
            other => Error::table(other, error),
        };
        let (source, version) = self.state(catalog.files.metadata(&table.metadata_location).await?).await?;
        let (snapshot, schema) = source.at(&version).map_err(fault)?;
        let manifests = match &snapshot {
            Some(snapshot) => catalog.files.manifests(&source, snapshot, &Paths::default()).await?,
            None => Arc::default(),
        };
        // It stays on its source's volume, where its files are.
        let volume = catalog.connected(&table.volume_id).ok();
        let root = volume.and_then(|it| catalog.writable_base(&it).ok());
        let location =
            location::pick(root.as_deref().unwrap_or(catalog.warehouse()), &original.names, None, Uuid::new_v4())?;
        let mut fork = source.fork(snapshot.as_deref(), &manifests, schema, location.clone(), catalog.now_ms());
        if self.source.transient && !is_transient(fork.properties()) {
            // The source's retention may be longer than a transient table can have.
            let change = TableChange::default()
                .set_properties([(TRANSIENT.to_owned(), true.to_string())].into())
                .remove_properties(vec![properties::MAX_SNAPSHOT_AGE.to_owned()]);
            fork = fork.apply(&change, None, fork.last_updated_ms()).map_err(fault)?;
        }
        let mut files = Vec::from_iter(catalog.copy_statistics(&source, &mut fork).await?);
        let fork = Arc::new(fork);

        let own_list = fork.current_snapshot().and_then(|own| own.manifest_list.as_ref());
        if let Some((list, own)) = snapshot.as_ref().and_then(|it| it.manifest_list.as_ref()).zip(own_list) {
            catalog.files.write(own, catalog.files.read("manifest list", list).await?).await?;
            files.push(own.clone());
        }
        let metadata_location = fork.next_file_location(None).map_err(fault)?;
        let encoded = fork.clone();
        let json = spawn_blocking(move || encoded.to_bytes()).await?.map_err(fault)?;
        catalog.files.write(&metadata_location, json.into()).await?;
        files.push(metadata_location.clone());

        let borrowed = table.roots.iter().filter(|_| snapshot.is_some());
        let borrowed = borrowed.map(|root| pb::TableRoot { owned: false, is_adopted: false, ..root.clone() });
        let roots = [own_root(&location)].into_iter().chain(borrowed).collect();
        let own = pb::TableObject {
            metadata_location,
            roots,
            swept_ms: 0,
            derivation: None,
            upstream: None,
            ..table.clone()
        };
        let shared = Shared {
            path: original.path.clone(),
            table_id: original.object.id.clone(),
            snapshot_id: snapshot.map(|snapshot| snapshot.snapshot_id),
            metadata_location: table.metadata_location.clone(),
        };
        let (id, comment) = (fork.uuid().to_string(), fork.properties().get("comment").cloned());
        let object = pb::CatalogObject { id, comment, kind: Some(Kind::Table(own)), ..object };
        Ok(Prepared { object, shared: Some(shared), protection: pb::Access::default(), files, functions: Vec::new() })
    }

    /// The metadata and the version of it to clone. For a time, that is the metadata file of the time while the log
    /// still names it: no snapshot tells of a table that was empty, or of columns changed since its last write.
    async fn state(&self, current: Arc<TableMetadata>) -> Result<(Arc<TableMetadata>, Version)> {
        let branch = || current.ref_like(&self.source.branch).map(|name| Version::Ref(name.to_owned()));
        let version = self.source.at.clone().or_else(branch).unwrap_or_default();
        let Some(ms) = self.source.time() else { return Ok((current, version)) };
        let then = match current.metadata_log().iter().rfind(|entry| entry.timestamp_ms <= ms) {
            _ if current.last_updated_ms() <= ms => current.clone(),
            Some(entry) => self.catalog.files.metadata(&entry.metadata_file).await?,
            None => return Ok((current, version)),
        };
        let logged = current.at(&version).ok().and_then(|(snapshot, _)| snapshot);
        let agrees = logged.map(|it| it.snapshot_id) == then.current_snapshot().map(|it| it.snapshot_id);
        Ok(if agrees { (then, Version::Current) } else { (current, version) })
    }
}

impl Shared {
    /// Pins the snapshot, which leads from the source to the clone, and notes the origin, which leads back.
    pub(super) async fn record(&self, edit: &mut Edit, clone_id: &str) -> Result<()> {
        let Some(snapshot_id) = self.snapshot_id else { return Ok(()) };
        edit.put(&ORIGIN, origin_key(clone_id), &pb::CloneOrigin { table_id: self.table_id.clone(), snapshot_id });
        pins::set(edit, &self.table_id, &pins::of_clone(clone_id), Some(snapshot_id)).await
    }

    /// Whether the pin came in time. Ask in the edit that makes it, or afterwards.
    pub(super) async fn check_kept(&self, catalog: &Catalog, reader: &Reader) -> Result<()> {
        let Some(snapshot_id) = self.snapshot_id else { return Ok(()) };
        let source = past::live_or_buried(reader, &self.table_id).await?;
        let (source, _) = source.ok_or_else(|| Error::Dropped(self.path.clone()))?;
        match catalog.files.metadata(&table_part(&source)?.metadata_location).await?.snapshot(snapshot_id) {
            Some(_) => Ok(()),
            None => Err(Error::ConcurrentChange { table: self.path.name().to_string(), what: "history" }),
        }
    }

    pub(super) async fn forget(&self, edit: &mut Edit, clone_id: &str) -> Result<()> {
        edit.delete(origin_key(clone_id));
        pins::set(edit, &self.table_id, &pins::of_clone(clone_id), None).await
    }

    /// A clone that replaces its own source must not make rows vanish that were committed since it was prepared.
    pub(super) async fn check_not_overtaken(
        &self,
        catalog: &Catalog,
        reader: &Reader,
        parent_id: &str,
        target: &ObjectPath,
    ) -> Result<()> {
        if reader.child(parent_id, target.name()).await?.is_some_and(|taken| taken.object_id == self.table_id) {
            let now =
                catalog.files.metadata(&table_part(&reader.object(&self.table_id).await?.0)?.metadata_location).await?;
            if !now.is_tidied(&*catalog.files.metadata(&self.metadata_location).await?) {
                return Err(Error::ConcurrentChange { table: self.path.name().to_string(), what: "data" });
            }
        }
        Ok(())
    }
}
