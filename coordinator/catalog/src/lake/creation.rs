//! Prepares a table that is to be created in another catalog.

use std::sync::Arc;

use calve_proto::store as pb;
use calve_proto::store::upstream::Of;
use calve_remote::{Fault, TableName};

use super::{Siting, Ties, fail, name_of, refuse};
use crate::access::Guard;
use crate::{Catalog, Error, ErrorKind, ObjectKind, ObjectPath, Result, StagedTable, TablePath};

impl Catalog {
    /// Where a new table belongs, if that is in another catalog.
    pub(crate) async fn remote_home(
        &self,
        guard: &Guard,
        parents: &[pb::NameEntry],
        path: &TablePath,
        siting: &Siting,
    ) -> Result<Option<pb::Upstream>> {
        let schema = guard.names.object(parents.last().map_or("", |it| &it.object_id)).await?.0;
        let (catalog, remote) = match (self.link_of(&guard.names, &schema).await?, &siting.catalog) {
            (Some(linked), None) if siting.namespace.is_none() && siting.table_name.is_none() => {
                linked.check_writable()?;
                let (namespace, name) = (super::link::namespace_of(&schema).to_vec(), path.table.stored());
                (linked.catalog, pb::RemoteTable { namespace, name, is_linked: true, ..Default::default() })
            }
            (Some(_), _) => {
                return refuse("a table of a linked database takes its catalog and its names from there".to_owned());
            }
            (None, Some(name)) => {
                let catalog = self.usable(guard, ObjectKind::CatalogIntegration, name).await?;
                let TableName { namespace, name } = siting.remote_name(&catalog, path)?;
                (catalog, pb::RemoteTable { namespace, name, ..Default::default() })
            }
            (None, None)
                if siting.namespace.is_some() || siting.table_name.is_some() || siting.is_refreshed.is_some() =>
            {
                return refuse(
                    "CATALOG_NAMESPACE, CATALOG_TABLE_NAME and AUTO_REFRESH need a CATALOG integration".to_owned(),
                );
            }
            (None, None) => return Ok(None),
        };
        let is_refreshed = siting.is_refreshed.unwrap_or(remote.is_linked);
        Ok(Some(pb::Upstream {
            integration_id: catalog.id.clone(),
            is_refreshed,
            of: Some(Of::Remote(remote)),
            uuid: String::new(),
        }))
    }

    /// Has the other catalog prepare the table. It replaces only the table that its name here stands for.
    pub(crate) async fn stage_remotely(
        &self,
        staged: &mut StagedTable,
        replaced: Option<&pb::CatalogObject>,
    ) -> Result<()> {
        let Some(remote) = staged.ties.remote() else { return Ok(()) };
        let (catalog, name) = (self.connected(staged.ties.integration_id())?, name_of(remote));
        let client = catalog.client(self.storage())?;
        let is_this = |it: &Ties| it.integration_id() == catalog.id && it.remote().map(name_of).as_ref() == Some(&name);
        let replaces = match self.load_remote(&catalog, remote).await {
            Ok(found) if replaced.map(Ties::of).is_some_and(|it| is_this(&it)) => {
                let next = found.metadata.replaced_by(&staged.metadata, self.now_ms());
                staged.metadata = Arc::new(next.map_err(|error| Error::table(&staged.path, error))?);
                Some(found.metadata_location)
            }
            Ok(_) if remote.is_linked => {
                Box::pin(self.discover_above(&staged.schema_id)).await?;
                return Err(Error::AlreadyExists(ObjectPath::Table(staged.path.clone())));
            }
            Ok(_) => {
                let hint = "to use that table, give CATALOG_TABLE_NAME and no columns";
                return fail(ErrorKind::AlreadyExists, format!("{} has a table {name} already; {hint}", catalog.path));
            }
            Err(Error::Remote(error)) if error.fault == Fault::NotFound => {
                let prepared = client.stage(&name, staged.metadata.clone()).await?;
                self.accept_loan(client, name, &prepared);
                staged.metadata = prepared.metadata;
                None
            }
            Err(error) => return Err(error),
        };
        staged.replaces_remotely = replaces;
        self.check_may_write(&staged.ties, &staged.metadata.metadata_file_location("next"))
    }
}
