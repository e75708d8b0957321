//! What a statement says of a table's catalog and volume, and binds a name to a table that exists elsewhere.

use std::sync::Arc;

use calve_iceberg::TableMetadata;
use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_proto::store::integration::Source;
use calve_proto::store::upstream::Of;
use calve_remote::TableName;
use calve_storage::normalize;

use super::{Connected, Ties, refuse};
use crate::access::{Guard, ids_of};
use crate::objects::{Newcomer, checked_comment, new_object, picked_folder};
use crate::parameters::Inherited;
use crate::{Catalog, CreateMode, Error, Fence, ObjectKind, ObjectPath, Principal, Privileges, Result, TablePath};

/// Each as it was written, in a string.
#[derive(Debug, Clone, Default)]
pub struct Siting {
    pub volume: Option<String>,
    pub base_location: Option<String>,
    /// An integration. Without one, the table is Calve's own, or that of its linked database.
    pub catalog: Option<String>,
    /// With dots between its levels.
    pub namespace: Option<String>,
    pub table_name: Option<String>,
    pub is_refreshed: Option<bool>,
}

#[derive(Debug, Clone, Default)]
pub struct Binding {
    pub siting: Siting,
    pub metadata_file: Option<String>,
}

impl Siting {
    pub(super) fn remote_name(&self, catalog: &Connected, path: &TablePath) -> Result<TableName> {
        let namespace = self.namespace.clone().unwrap_or(catalog.integration().namespace);
        if namespace.is_empty() {
            return refuse(format!("give CATALOG_NAMESPACE, for the table or for {}", catalog.path));
        }
        let name = self.table_name.clone().unwrap_or_else(|| path.table.stored());
        Ok(TableName { namespace: namespace.split('.').map(str::to_owned).collect(), name })
    }
}

impl Catalog {
    /// The volume that is named, or else the default one.
    pub(crate) async fn volume_for(
        &self,
        guard: &Guard,
        parents: &[pb::NameEntry],
        named: Option<&str>,
    ) -> Result<Option<Arc<Connected>>> {
        let name = match named {
            Some(name) => name.to_owned(),
            None if !self.has_connections() => return Ok(None),
            None => Inherited::read(&guard.names, &ids_of(parents)).await?.get(&crate::parameters::VOLUME).0,
        };
        if name.is_empty() { Ok(None) } else { self.usable(guard, ObjectKind::ExternalVolume, &name).await.map(Some) }
    }

    /// The folder for a volume's new tables.
    pub(crate) fn writable_base(&self, volume: &Connected) -> Result<String> {
        let ties = Ties { volume_id: volume.id.clone(), ..Ties::default() };
        self.check_may_write(&ties, &format!("{}/table", volume.base())).map(|()| volume.base().to_owned())
    }

    /// A path on a volume. One that is not on it takes the right to name any location.
    pub(super) async fn locate(&self, guard: &Guard, volume: Option<&Connected>, path: &str) -> Result<String> {
        let is_absolute = path.contains("://") || (path.starts_with('/') && volume.is_none_or(|it| it.holds(path)));
        let location = match volume {
            _ if path.split('/').any(|part| part == "..") => {
                return refuse(format!("the path {path} must not have .. in it"));
            }
            _ if is_absolute => normalize(path),
            Some(volume) => {
                normalize(&format!("{}/{}", volume.base(), path.trim_start_matches("./").trim_matches('/')))
            }
            None => return refuse(format!("the path {path} is relative, so give the EXTERNAL_VOLUME that it is on")),
        };
        match volume {
            Some(volume) if is_absolute && !volume.holds(&location) => {
                return refuse(format!("{} is not on {}", calve_storage::redact(&location), volume.path));
            }
            Some(_) if !self.may_hold_managed(&guard.names, &location).await? => {}
            _ => guard.require_on_account(Privileges::USE_LOCATION).await?,
        }
        Ok(location)
    }

    /// Whoever writes such a table's metadata must not get Calve to read anything but the volume.
    pub(crate) fn fence_for(&self, ties: &Ties, table: &pb::TableObject) -> Result<Option<Fence>> {
        let named = ties.remote().map(|it| &it.location).or(ties.stored().map(|it| &it.location));
        let Some(named) = named.filter(|_| !ties.volume_id.is_empty()) else { return Ok(None) };
        let volume = self.connected(&ties.volume_id)?;
        // The folder of a table that some Calve has made was named by one who may name any.
        let picked = picked_folder(named).filter(|it| volume.holds(it));
        let own = table.roots.iter().filter(|root| root.owned).map(|root| root.location.as_str());
        let own = own.chain(picked).chain(ties.stored().map(|_| named.as_str())).map(str::to_owned);
        Ok(Some(Fence::on_volume(own, volume.locations().iter().map(|way| way.url.clone()), self.warehouse())))
    }

    /// Gives a name to a table that another catalog has, or that lies in storage. Says whether it changed anything.
    pub async fn bind_table(
        self: &Arc<Self>,
        principal: &Principal,
        (path, mode): (&TablePath, CreateMode),
        binding: &Binding,
        comment: Option<String>,
    ) -> Result<bool> {
        mode.allow_taken(
            Box::pin(self.bind(principal, (path, mode), binding, checked_comment(comment)?)).await.map(|()| true),
        )
    }

    async fn bind(
        self: &Arc<Self>,
        principal: &Principal,
        (path, mode): (&TablePath, CreateMode),
        Binding { siting, metadata_file }: &Binding,
        comment: Option<String>,
    ) -> Result<()> {
        let (guard, target) = (self.guard_now(principal).await?, &ObjectPath::Table(path.clone()));
        target.check_new()?;
        let parents = guard.parents_of_new(&guard.names, target).await?;
        if mode != CreateMode::OrReplace && guard.names.id(target).await.is_ok() {
            return Err(Error::AlreadyExists(target.clone()));
        }
        let Some(catalog) = &siting.catalog else {
            return refuse("give the table's columns, or the CATALOG integration that has the table".to_owned());
        };
        let catalog = self.usable(&guard, ObjectKind::CatalogIntegration, catalog).await?;
        catalog.check_enabled()?;
        let (integration, is_refreshed) = (catalog.integration(), siting.is_refreshed.unwrap_or(false));
        let mut upstream = pb::Upstream { integration_id: catalog.id.clone(), is_refreshed, ..Default::default() };
        let unwanted = |given: [(&str, &Option<String>); 2]| match given.iter().find(|(_, value)| value.is_some()) {
            Some((option, _)) => {
                refuse(format!("{option} does not apply to a table that {} has already", catalog.path))
            }
            None => Ok(()),
        };
        let mut volume = self.volume_for(&guard, &parents, siting.volume.as_deref().or(Some(""))).await?;
        let (metadata, metadata_location) = if integration.source() == Source::ObjectStore {
            unwanted([("CATALOG_TABLE_NAME", &siting.table_name), ("CATALOG_NAMESPACE", &siting.namespace)])?;
            let given = match (&siting.base_location, metadata_file, integration.format()) {
                (Some(base), Some(file), pb::TableFormat::Iceberg) => format!("{}/{file}", base.trim_end_matches('/')),
                (Some(path), None, _) | (None, Some(path), pb::TableFormat::Iceberg) => path.clone(),
                (.., pb::TableFormat::Iceberg) => return refuse("give METADATA_FILE_PATH or BASE_LOCATION".to_owned()),
                _ => return refuse("give BASE_LOCATION, the table's folder, and no METADATA_FILE_PATH".to_owned()),
            };
            if !given.contains("://") && !given.starts_with('/') {
                volume = self.volume_for(&guard, &parents, siting.volume.as_deref()).await?;
            }
            let location = self.locate(&guard, volume.as_deref(), &given).await?;
            let mut stored =
                pb::StoredTable { format: integration.format, location, finds_newest: metadata_file.is_none() };
            if integration.format() != pb::TableFormat::Iceberg {
                return self
                    .create_mirror(principal, (path, mode), (upstream, stored), volume.as_deref(), comment)
                    .await;
            }
            let opened = self.open_location(&stored.location).await?;
            if !stored.finds_newest {
                if is_refreshed {
                    return refuse(super::remote::NAMES_ITS_FILE.to_owned());
                }
                stored.location = opened.location.clone();
            }
            upstream.of = Some(Of::Stored(stored));
            (opened.metadata, opened.location)
        } else {
            unwanted([("BASE_LOCATION", &siting.base_location), ("METADATA_FILE_PATH", metadata_file)])?;
            let TableName { namespace, name } = siting.remote_name(&catalog, path)?;
            let remote = pb::RemoteTable { namespace, name, ..Default::default() };
            let loaded = self.load_remote(&catalog, &remote).await?;
            upstream.of = Some(Of::Remote(remote));
            (loaded.metadata, loaded.metadata_location)
        };
        let volume_id = volume.map(|it| it.id.clone()).unwrap_or_default();
        if let Some(Of::Remote(remote)) = &mut upstream.of {
            remote.location = metadata.location().to_owned();
        }
        let table = pb::TableObject { upstream: Some(upstream), volume_id, ..Default::default() };
        if let Some(fence) = self.fence_for(&Ties::of_table(&table), &table)? {
            fence.check(&path.to_string(), [&metadata_location])?;
        }
        let parent_id = parents.last().map_or("", |parent| &parent.object_id);
        let object = new_object(Kind::Table(table), parent_id, comment);
        self.enter_pointing(principal, (path, mode), object, (&metadata, &metadata_location)).await
    }

    /// Enters a table whose metadata another system has written.
    pub(crate) async fn enter_pointing(
        &self,
        principal: &Principal,
        (path, mode): (&TablePath, CreateMode),
        mut object: pb::CatalogObject,
        (metadata, location): (&Arc<TableMetadata>, &str),
    ) -> Result<()> {
        self.point_at(&mut object, metadata, location).await?;
        let (path, object) = (&ObjectPath::Table(path.clone()), &object);
        self.edit(principal, |mut edit| async move {
            edit.before.live_object(&object.parent_id).await?;
            let new = Newcomer { schema: Some(metadata.current_schema()), ..Newcomer::new(path, mode, object.clone()) };
            self.enter(&mut edit, principal, new).await?;
            super::protection::recall(&mut edit, object, metadata).await.map(|()| (edit, ()))
        })
        .await
    }
}
