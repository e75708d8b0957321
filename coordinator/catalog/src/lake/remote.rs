//! Tables whose metadata another system writes. Their records point to the state that was last seen, so a statement
//! reads them at one revision with all other tables, and can do so while their catalog is down.

use std::sync::Arc;

use async_trait::async_trait;
use calve_iceberg::TableMetadata;
use calve_proto::store as pb;
use calve_proto::store::upstream::Of;
use calve_remote::{Loaded, RemoteCatalog, TableName};
use calve_storage::Renew;

use super::{Connected, Current, Ties, protection, refuse};
use crate::objects::{checked_comment, put, table_mut, table_part};
use crate::records::{Backoff, Reader, object_key};
use crate::{Catalog, Error, ObjectPath, Principal, Privileges, Result, Table, TablePath};

pub(super) const NAMES_ITS_FILE: &str = "a table that was given by METADATA_FILE_PATH is refreshed by naming its next \
    metadata file; create it with BASE_LOCATION alone to have the newest one found";

pub(crate) fn name_of(remote: &pb::RemoteTable) -> TableName {
    TableName { namespace: remote.namespace.clone(), name: remote.name.clone() }
}

/// Asks for a table again, for the credentials that come with it.
struct Reload(Arc<dyn RemoteCatalog>, TableName);

#[async_trait]
impl Renew for Reload {
    async fn renew(&self) -> Result<pb::Keys, String> {
        let lent = self.0.load(&self.1).await.map_err(|error| error.to_string())?.lent;
        lent.and_then(|way| way.keys)
            .ok_or_else(|| format!("{} no longer vends credentials for {}", self.0.name(), self.1))
    }
}

/// Another table under the same name must not be taken for a later state.
pub(super) fn check_same(path: &ObjectPath, ties: &Ties, found: &str) -> Result<()> {
    match ties.upstream.as_ref().filter(|it| !it.uuid.is_empty() && it.uuid != found) {
        Some(known) => {
            Err(Error::Replaced { table: path.dotted(), known: known.uuid.clone(), found: found.to_owned() })
        }
        None => Ok(()),
    }
}

impl Catalog {
    pub(super) fn accept_loan(&self, client: Arc<dyn RemoteCatalog>, name: TableName, loaded: &Loaded) {
        if let Some(way) = loaded.lent.clone() {
            self.storage().mount_lent(client.name(), way, Some(Arc::new(Reload(client.clone(), name))));
        }
    }

    pub(super) async fn load_remote(&self, catalog: &Connected, remote: &pb::RemoteTable) -> Result<Loaded> {
        let client = catalog.client(self.storage())?;
        let loaded = client.load(&name_of(remote)).await?;
        self.accept_loan(client, name_of(remote), &loaded);
        Ok(loaded)
    }

    /// The newest state of a table of another catalog, which must still be the same table.
    pub(crate) async fn load_same(&self, path: &ObjectPath, ties: &Ties) -> Result<Loaded> {
        let changed = || Error::ConcurrentChange { table: path.dotted(), what: "catalog" };
        let loaded =
            self.load_remote(&*self.connected(ties.integration_id())?, ties.remote().ok_or_else(changed)?).await?;
        check_same(path, ties, &loaded.metadata.uuid().to_string()).map(|()| loaded)
    }

    /// The metadata file of a table's record. A linked table that has none yet is loaded now.
    pub(crate) async fn pointer(&self, object: &pb::CatalogObject) -> Result<String> {
        let recorded = &table_part(object)?.metadata_location;
        if !recorded.is_empty() {
            return Ok(recorded.clone());
        }
        let first = async || {
            let ties = self.current(&object.id).await?.ties;
            Ok::<_, Error>(ties.remote().map(|it| it.first_metadata_location.clone()).filter(|it| !it.is_empty()))
        };
        if let Some(location) = Box::pin(first()).await? {
            return Ok(location);
        }
        Box::pin(self.refresh_pointer(&object.id, None)).await?;
        Box::pin(first()).await?.ok_or_else(|| Error::Inconsistent { key: object_key(&object.id) })
    }

    /// The state of a table that a record stands for, with access to its files.
    pub(crate) async fn open_table(&self, object: &pb::CatalogObject) -> Result<(Arc<TableMetadata>, String)> {
        let (ties, mut location) = (Ties::of(object), self.pointer(object).await?);
        if let Some(remote) = ties.remote() {
            let catalog = self.connected(ties.integration_id())?;
            if catalog.integration().vends_credentials {
                let ask = Box::pin(async { self.load_remote(&catalog, remote).await.map(drop) });
                self.lake
                    .asked
                    .try_get_with((object.id.clone(), catalog.revision), ask)
                    .await
                    .map_err(Arc::unwrap_or_clone)?;
            }
        }
        let mut read = self.files.metadata(&location).await;
        // Its writer may delete a metadata file soon after the next.
        if matches!(read, Err(Error::MissingFile { .. })) && ties.remote().is_some() {
            location = Box::pin(self.refresh_pointer(&object.id, None)).await?.0;
            read = self.files.metadata(&location).await;
        }
        Ok((read?, location))
    }

    pub(super) async fn point_at(
        &self,
        object: &mut pb::CatalogObject,
        metadata: &Arc<TableMetadata>,
        location: &str,
    ) -> Result<()> {
        let (comment, known) =
            (metadata.properties().get("comment").cloned(), table_part(object)?.metadata_location.clone());
        if comment.is_some() || (Ties::of(object).remote().is_some() && !known.is_empty()) {
            object.comment = checked_comment(comment).unwrap_or_default();
        }
        let table = table_mut(object)?;
        let upstream = table.upstream.get_or_insert_default();
        (upstream.uuid, table.metadata_location) = (metadata.uuid().to_string(), location.to_owned());
        if let Some(Of::Remote(remote)) = &mut upstream.of {
            remote.location = metadata.location().to_owned();
            if known.is_empty() {
                remote.first_metadata_location = location.to_owned();
            }
        }
        self.files.remember_metadata(location.to_owned(), metadata.clone()).await;
        Ok(())
    }

    /// Says whether the record was still the newest.
    async fn repoint(
        &self,
        Current { mut edit, mut object, .. }: Current,
        metadata: &Arc<TableMetadata>,
        location: &str,
    ) -> Result<bool> {
        if table_part(&object)?.metadata_location.is_empty() {
            protection::recall(&mut edit, &object, metadata).await?;
        }
        protection::follow_columns(&mut edit, &object.id, metadata).await?;
        self.point_at(&mut object, metadata, location).await?;
        put(&mut edit, &object);
        crate::pipelines::enroll(&mut edit, &object);
        self.apply(edit).await
    }

    /// Points a table at its newest state, or at `file`, and says whether that is another. No manifest is read.
    ///
    /// The record is read before the catalog is asked, and compared afterwards, so a table never goes back in time.
    pub(crate) async fn refresh_pointer(&self, id: &str, file: Option<&str>) -> Result<(String, bool)> {
        let mut backoff = Backoff::default();
        loop {
            let current = self.current(id).await?;
            let known = table_part(&current.object)?.metadata_location.clone();
            let (metadata, location) = match (current.ties.stored(), file) {
                _ if current.ties.upstream.is_none() => return Ok((known, false)),
                (None, _) => {
                    self.load_same(&current.path, &current.ties).await.map(|it| (it.metadata, it.metadata_location))?
                }
                (Some(stored), None) if !stored.finds_newest => return refuse(NAMES_ITS_FILE.to_owned()),
                (Some(stored), _) => {
                    let opened = self.open_location(file.unwrap_or(&stored.location)).await?;
                    check_same(&current.path, &current.ties, &opened.metadata.uuid().to_string())?;
                    (opened.metadata, opened.location)
                }
            };
            if location == known || self.repoint(current, &metadata, &location).await? {
                return Ok((location.clone(), location != known));
            }
            backoff.pause().await?;
        }
    }

    /// After a commit that began when the record pointed to `before`.
    pub(crate) async fn note_commit(&self, id: &str, before: &str, after: Option<&Loaded>) -> Result<()> {
        if Reader::newest(self.store()).await?.live_object(id).await?.is_none() {
            return Ok(());
        }
        let current = self.current(id).await?;
        let is_unmoved = table_part(&current.object)?.metadata_location == before && current.ties.remote().is_some();
        match after.filter(|_| is_unmoved) {
            Some(after) if self.repoint(current, &after.metadata, &after.metadata_location).await? => Ok(()),
            _ => self.refresh_pointer(id, None).await.map(drop),
        }
    }

    /// Call this before a statement takes its view to write to a table, so that it plans on the newest rows. In a
    /// transaction, or for a table of Calve's own, it does nothing.
    pub async fn catch_up(&self, principal: &Principal, path: &TablePath) -> Result<()> {
        if principal.in_transaction() || !self.has_connections() {
            return Ok(());
        }
        let guard = self.guard_now(principal).await?;
        if let Ok(object) = guard.object(&guard.names, &ObjectPath::Table(path.clone()), Privileges::ANY).await
            && Ties::of(&object).remote().is_some()
        {
            Box::pin(self.refresh_pointer(&object.id, None)).await?;
        }
        Ok(())
    }

    /// Fails unless rows can be written to a table with these ties.
    pub(crate) async fn check_accepts_writes(&self, reader: &Reader, table: &Table) -> Result<()> {
        if !self.has_connections() {
            return Ok(());
        } else if table.ties.remote().is_some() {
            self.connected(table.ties.integration_id())?.check_enabled()?;
            if let Some(object) = reader.live_object(table.id.as_str()).await?
                && let Some(linked) = self.link_of(reader, &object).await?
            {
                linked.check_writable()?;
            }
        }
        self.check_may_write(&table.ties, &table.metadata.metadata_file_location("next"))
    }
}
