//! Databases whose schemas and tables are those of another catalog.
//!
//! [`discover`] brings what was created, dropped or renamed there into the store. [`ddl`] sends the other way what a
//! statement does here, and does it there first.

mod ddl;
mod discover;
mod survey;

use std::sync::Arc;

use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_proto::store::integration::Source;

use super::{Connected, Ties, note_ties, refuse};
use crate::access::ids_of;
use crate::objects::put;
use crate::parameters::Settings;
use crate::records::{Edit, NO_PARENT, OBJECT, Reader, kind_of, object_key, schema_of};
use crate::temporary::is_temporary;
use crate::{
    Catalog, CreateMode, Error, Ident, LEVEL_SEPARATOR, ObjectKind, ObjectPath, Principal, Privileges, Result,
};

const CONCURRENT_CALLS: usize = 8;

/// The link of the database that something lies in.
pub(crate) struct Linked {
    database: pb::CatalogObject,
    link: pb::Link,
    pub(super) catalog: Arc<Connected>,
}

/// Empty outside a linked database.
pub(super) fn namespace_of(schema: &pb::CatalogObject) -> &[String] {
    if let Some(Kind::Schema(schema)) = &schema.kind { &schema.namespace } else { &[] }
}

/// Whether it is a schema or a table that the other catalog decides on.
pub(crate) fn is_linked(object: &pb::CatalogObject) -> bool {
    !namespace_of(object).is_empty() || Ties::of(object).remote().is_some_and(|it| it.is_linked)
}

fn levels(dotted: &str) -> Vec<String> {
    dotted.split('.').map(str::to_owned).collect()
}

impl Linked {
    pub(super) fn check_writable(&self) -> Result<()> {
        match self.link.is_read_only {
            true => refuse(format!(
                "database {} is read-only: it has ALLOWED_WRITE_OPERATIONS = NONE",
                Ident::exact(&self.database.name)
            )),
            false => Ok(()),
        }
    }

    /// A namespace that is named stands for those within it too.
    fn covers(&self, namespace: &[String]) -> bool {
        let is_among = |listed: &[String]| listed.iter().any(|it| namespace.starts_with(&levels(it)));
        (self.link.allowed_namespaces.is_empty() || is_among(&self.link.allowed_namespaces))
            && !is_among(&self.link.blocked_namespaces)
            && !(self.link.ignores_nested && namespace.len() > 1)
    }

    fn schema_name(&self, namespace: &[String]) -> String {
        let nested = LEVEL_SEPARATOR.to_string();
        namespace.join(if self.link.delimiter.is_empty() { &nested } else { &self.link.delimiter })
    }

    fn namespace_named(&self, name: &str) -> Vec<String> {
        match self.link.delimiter.as_str() {
            "" => levels(&name.replace(LEVEL_SEPARATOR, ".")),
            delimiter => name.split(delimiter).map(str::to_owned).collect(),
        }
    }
}

/// A linked database holds only the schemas and tables that its catalog has, and they lie nowhere else.
pub(crate) async fn check_fits_parent(edit: &Edit, object: &pb::CatalogObject) -> Result<()> {
    let ties = Ties::of(object);
    let own = match (kind_of(object), ties.remote().filter(|it| it.is_linked)) {
        (ObjectKind::Table, _) if is_temporary(object) => return Ok(()),
        (ObjectKind::Table, Some(remote)) if remote.name != object.name => {
            return refuse("a table of a linked database cannot be swapped".to_owned());
        }
        (ObjectKind::Table, remote) => remote.map_or(&[][..], |it| &it.namespace),
        (ObjectKind::Schema, _) => namespace_of(object),
        _ => return Ok(()),
    };
    let Some(parent) = edit.get(&OBJECT, &object_key(&object.parent_id)).await? else { return Ok(()) };
    let fits = match kind_of(&parent) {
        ObjectKind::Database => Ties::of(&parent).link.is_some() != own.is_empty(),
        _ => namespace_of(&parent) == own,
    };
    if fits {
        Ok(())
    } else {
        refuse("a linked database holds only the tables of its catalog, and they cannot leave it".to_owned())
    }
}

/// For a linked table that has been renamed in its catalog.
pub(crate) async fn take_new_name(edit: &Edit, object: &mut pb::CatalogObject) -> Result<()> {
    if let Some(Kind::Table(pb::TableObject { upstream: Some(upstream), .. })) = &mut object.kind
        && let Some(pb::upstream::Of::Remote(remote @ pb::RemoteTable { is_linked: true, .. })) = &mut upstream.of
    {
        let parent = edit.get(&OBJECT, &object_key(&object.parent_id)).await?.unwrap_or_default();
        (remote.namespace, remote.name) = (namespace_of(&parent).to_vec(), object.name.clone());
    }
    Ok(())
}

impl Catalog {
    pub(super) async fn link_of(&self, reader: &Reader, object: &pb::CatalogObject) -> Result<Option<Linked>> {
        if !self.has_connections() {
            return Ok(None);
        }
        let mut database = object.clone();
        while database.parent_id != NO_PARENT {
            let Some(parent) = reader.get(&OBJECT, &object_key(schema_of(&database.parent_id))).await? else {
                return Ok(None);
            };
            database = parent;
        }
        let Some(link) = Ties::of(&database).link else { return Ok(None) };
        Ok(Some(Linked { catalog: self.connected(&link.integration_id)?, database, link }))
    }

    /// Lists the catalog's namespaces and tables, and loads none. Says whether it changed anything.
    pub async fn create_linked_database(
        &self,
        principal: &Principal,
        (name, mode): (&Ident, CreateMode),
        (catalog, link): (&str, &pb::Link),
        settings: &Settings,
    ) -> Result<bool> {
        let (guard, path) = (self.guard_now(principal).await?, ObjectPath::Database(name.clone()));
        guard.parents_of_new(&guard.names, &path).await?;
        if principal.in_transaction() {
            return refuse("a linked database cannot be created inside a transaction".to_owned());
        } else if mode == CreateMode::IfNotExists && guard.names.id(&path).await.is_ok() {
            return Ok(false);
        }
        let catalog = self.usable(&guard, ObjectKind::CatalogIntegration, catalog).await?;
        if catalog.integration().source() == Source::ObjectStore {
            return refuse(format!("{} has no namespaces, so no database can be linked to it", catalog.path));
        }
        let link = pb::Link { integration_id: catalog.id.clone(), ..link.clone() };
        let kind = Kind::Database(pb::DatabaseObject { link: Some(link.clone()), replica: None });
        let found = Box::pin(self.survey(&Linked { database: Default::default(), link, catalog })).await?;
        let Some(id) = self.create_container_of(principal, (&path, mode), kind, settings).await? else {
            return Ok(false);
        };
        let entered = Box::pin(self.adopt(&id, found));
        self.logged(&id, true, entered).await.map(|_| true).or_else(|error| match error {
            // What could not be listed is in the link's status, and is tried again.
            Error::Lake { .. } => Ok(true),
            other => Err(other),
        })
    }

    pub async fn alter_link(
        &self,
        principal: &Principal,
        name: &Ident,
        change: &(dyn Fn(&mut pb::Link) -> Result<(), String> + Sync),
    ) -> Result<()> {
        let (principal, path) = (&principal.at_once(), &ObjectPath::Database(name.clone()));
        self.edit(principal, |mut edit| async move {
            let guard = self.guard(principal, &edit.before).await?;
            let mut object = guard.object(&edit.before, path, Privileges::ADMIN).await?;
            let Some(Kind::Database(pb::DatabaseObject { link: Some(link), .. })) = &mut object.kind else {
                return refuse(format!("{path} is not linked to a catalog"));
            };
            guard
                .require(&[&link.integration_id], Privileges::USAGE, &self.connected(&link.integration_id)?.path)
                .await?;
            change(link).or_else(refuse)?;
            note_ties(&mut edit, &object).await?;
            put(&mut edit, &object);
            Ok((edit, ()))
        })
        .await
    }

    /// Makes it an ordinary database, once all of its tables are managed.
    pub(super) async fn unlink_database(&self, id: &str) -> Result<()> {
        let admin = Principal::admin();
        let schemas = Reader::newest(self.store()).await?.children(id, None).await?;
        for schema in ids_of(&schemas).into_iter().chain([id]) {
            let cleared = self.edit(&admin, |mut edit| async move {
                let mut object = edit.before.object(schema).await?.0;
                match &mut object.kind {
                    Some(Kind::Schema(schema)) => schema.namespace.clear(),
                    Some(Kind::Database(database)) => database.link = None,
                    _ => {}
                }
                crate::pipelines::unschedule(&mut edit, schema);
                put(&mut edit, &object);
                Ok((edit, ()))
            });
            cleared.await?;
        }
        Ok(())
    }
}
