//! Creates databases and schemas, and drops, renames and swaps any object.

use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use uuid::Uuid;

use super::tree::{Newcomer, add, bury, holder_of, link, unlink};
use crate::access::{Guard, ids_of, user_of};
use crate::parameters::Settings;
use crate::records::{Edit, NO_PARENT, Reader, child_added_key, functions_prefix, names_key, shelf};
use crate::temporary::is_temporary;
use crate::{
    ADMIN, Catalog, CreateMode, DEFAULT_DATABASE, DEFAULT_SCHEMA, Error, Ident, LEVEL_SEPARATOR, ObjectKind,
    ObjectPath, Principal, Privileges, Result, SchemaPath, Ties, lake,
};

impl Catalog {
    pub async fn create_schema(
        &self,
        principal: &Principal,
        path: &SchemaPath,
        mode: CreateMode,
        comment: Option<String>,
    ) -> Result<bool> {
        self.create_container(principal, &ObjectPath::Schema(path.clone()), mode, &Settings::commented(comment)).await
    }

    /// Creates a database or a schema. A new database has a schema named `public`.
    pub async fn create_container(
        &self,
        principal: &Principal,
        path: &ObjectPath,
        mode: CreateMode,
        settings: &Settings,
    ) -> Result<bool> {
        path.check_new()?;
        let (mut path, mut kind, mut is_remote) = (path.clone(), DATABASE, false);
        if let ObjectPath::Schema(schema) = &mut path {
            let (namespace, named) = match Box::pin(self.create_namespace(principal, (schema, mode), settings)).await {
                Err(Error::AlreadyExists(_)) if mode == CreateMode::IfNotExists => return Ok(false),
                created => created?.unwrap_or((Vec::new(), schema.clone())),
            };
            (is_remote, *schema) = (!namespace.is_empty(), named);
            kind = Kind::Schema(pb::SchemaObject { namespace });
        }
        // Its database may find a new namespace first.
        let mode = if is_remote { CreateMode::IfNotExists } else { mode };
        Ok(self.create_container_of(principal, (&path, mode), kind, settings).await?.is_some() || is_remote)
    }

    /// Gives its id, unless IF NOT EXISTS finds the name taken.
    pub(crate) async fn create_container_of(
        &self,
        principal: &Principal,
        (path, mode): (&ObjectPath, CreateMode),
        kind: Kind,
        settings: &Settings,
    ) -> Result<Option<String>> {
        path.check_new()?;
        let kind = &kind;
        let created = self.edit(principal, |mut edit| async move {
            let guard = self.guard(principal, &edit.before).await?;
            let parent_id = guard.parents_of_new(&edit.before, path).await?.pop().unwrap_or_default().object_id;
            let mut object = new_object(kind.clone(), &parent_id, None);
            self.apply_settings(&mut edit, &guard, settings, &mut object).await?;
            if *kind == DATABASE {
                let public = named(new_object(SCHEMA, &object.id, None), DEFAULT_SCHEMA, self.now_ms());
                guard.endow(&mut edit, &[], (&public.id, ObjectKind::Schema), Default::default()).await?;
                add(&mut edit, &pb::CatalogObject { owner: guard.rights.as_owner().name, ..public }).await?;
            }
            let id = object.id.clone();
            self.enter(&mut edit, principal, Newcomer::new(path, mode, object)).await?;
            Ok((edit, Some(id)))
        });
        mode.allow_taken(Box::pin(created).await)
    }

    /// Leaves a tombstone and deletes no file. Without `cascade` the object must be empty, which a database is when
    /// it holds no more than an empty `public`.
    pub async fn drop_object(
        &self,
        principal: &Principal,
        path: &ObjectPath,
        if_exists: bool,
        cascade: bool,
    ) -> Result<bool> {
        let principal = &scope_for(principal, path);
        let is_gone = match Box::pin(self.drop_remotely(principal, path, cascade)).await {
            Err(Error::NotFound(_)) if if_exists => return Ok(false),
            dropped => dropped?,
        };
        let dropped = self.edit(principal, |mut edit| async move {
            let guard = self.guard(principal, &edit.before).await?;
            let object = guard.object(&edit.before, path, Privileges::ADMIN).await?;
            if path.kind().is_rule() {
                if let Some(by) = user_of(&guard, &edit.before, &object).await? {
                    return Err(Error::InUse { path: path.to_string(), by: by.to_string() });
                }
            } else if !cascade
                && !is_gone
                && Ties::of(&object).link.is_none()
                && !is_empty(&edit.before, path.kind(), &object).await?
            {
                return Err(Error::NotEmpty(path.clone()));
            }
            bury(&mut edit, object, principal, self.now_ms()).await?;
            Ok((edit, true))
        });
        match dropped.await {
            Err(Error::NotFound(_)) if if_exists || is_gone => Ok(is_gone),
            other => other,
        }
    }

    /// Also moves a table to another schema, or a schema to another database. No file moves.
    pub async fn rename(&self, principal: &Principal, from: &ObjectPath, to: &ObjectPath) -> Result<bool> {
        let principal = &scope_for(principal, from);
        if from.kind() != to.kind() {
            return Err(Error::RenameKind { from: from.to_string(), to: to.to_string() });
        }
        to.check_new()?;
        if from.kind().is_connection() {
            return lake::refuse(format!("{from} cannot be renamed, since parameters refer to it by its name"));
        }
        let is_renamed = Box::pin(self.rename_remotely(principal, from, to)).await?;
        let renamed = self.edit(principal, |mut edit| async move {
            let guard = self.guard(principal, &edit.before).await?;
            let object = movable(&guard, &edit.before, from).await?;
            let mut parent_id = match principal.temporary.filter(|_| is_temporary(&object)) {
                Some(temporary) => temporary.parent_id(&edit.before.parent_id(to).await?),
                None => edit.before.parent_id(to).await.unwrap_or_default(),
            };
            if !is_temporary(&object) && parent_id != object.parent_id {
                let parent = guard.parents_of_new(&edit.before, to).await?.pop().unwrap_or_default();
                parent_id = shelf(&parent.object_id, to.kind());
                check_emigrant(&guard, &edit.before, &object, from).await?;
            }
            if parent_id == object.parent_id && to.name().stored() == object.name {
                return Ok((edit, false));
            }
            let now_ms = self.now_ms();
            unlink(&mut edit, &object, now_ms, false).await?;
            if holder_of(&edit, &parent_id, to).await?.is_some() {
                return Err(Error::AlreadyExists(to.clone()));
            }
            let mut object = pb::CatalogObject { parent_id, name: to.name().stored(), ..object };
            lake::take_new_name(&edit, &mut object).await?;
            link(&mut edit, &object, now_ms).await?;
            Ok((edit, true))
        });
        match renamed.await {
            // Its database has followed the catalog first.
            Err(Error::NotFound(_) | Error::AlreadyExists(_)) if is_renamed => Ok(true),
            other => other,
        }
    }

    /// Gives each of two objects the other's name and parent.
    pub async fn swap(&self, principal: &Principal, first: &ObjectPath, second: &ObjectPath) -> Result<()> {
        let refusal = |reason| Error::NotSwapped { path: first.to_string(), reason };
        if first.kind() != second.kind() {
            return Err(refusal("another kind of object"));
        }
        self.edit(principal, |mut edit| async move {
            let guard = self.guard(principal, &edit.before).await?;
            let (a, b) = (movable(&guard, &edit.before, first).await?, movable(&guard, &edit.before, second).await?);
            if a.id == b.id {
                return Err(refusal("itself"));
            } else if is_temporary(&a) != is_temporary(&b) {
                return Err(refusal("that table, since only one of the two is temporary"));
            } else if a.parent_id != b.parent_id {
                check_emigrant(&guard, &edit.before, &a, first).await?;
                check_emigrant(&guard, &edit.before, &b, second).await?;
            }
            let now_ms = self.now_ms();
            unlink(&mut edit, &a, now_ms, false).await?;
            unlink(&mut edit, &b, now_ms, false).await?;
            for (object, place) in [(&a, &b), (&b, &a)] {
                let (parent_id, name) = (place.parent_id.clone(), place.name.clone());
                link(&mut edit, &pb::CatalogObject { parent_id, name, ..object.clone() }, now_ms).await?;
            }
            Ok((edit, ()))
        })
        .await
    }
}

fn scope_for(principal: &Principal, path: &ObjectPath) -> Principal {
    if path.kind().is_rule() || path.kind().is_connection() { principal.at_once() } else { principal.clone() }
}

/// A table or schema that left its place would lose the masks of the tags there.
async fn movable(guard: &Guard, reader: &Reader, path: &ObjectPath) -> Result<pb::CatalogObject> {
    let entries = guard.find(reader, path, Privileges::ADMIN).await?;
    let ids = ids_of(&entries);
    let (id, parents) = ids.split_last().unwrap_or((&"", &[]));
    for policy in guard.protection(parents).await?.policies() {
        guard.require_apply(policy.id.as_str()).await?;
    }
    guard.require_owner(id, path).await?;
    let object = reader.object(id).await?.0;
    // In another schema, the names in its query would lead to other tables.
    if super::derivation_of(&object).is_some() {
        guard.require_acting_as_owner(id, path).await?;
    }
    Ok(object)
}

/// In another database, the names in a schema's pipes, tasks and derived tables would lead to other objects.
async fn check_emigrant(guard: &Guard, reader: &Reader, object: &pb::CatalogObject, path: &ObjectPath) -> Result<()> {
    let (ObjectPath::Schema(schema), reader) = (path, reader.aside()) else { return Ok(()) };
    for kind in [ObjectKind::Pipe, ObjectKind::Task, ObjectKind::Table] {
        for child in reader.children_of_kind(&object.id, kind).await? {
            let child = reader.object(&child.object_id).await?.0;
            if kind != ObjectKind::Table || super::derivation_of(&child).is_some() {
                guard
                    .require_acting_as_owner(&child.id, &schema.table(Ident::exact(&child.name)).of_kind(kind))
                    .await?;
            }
        }
    }
    Ok(())
}

async fn is_empty(reader: &Reader, kind: ObjectKind, object: &pb::CatalogObject) -> Result<bool> {
    // A listing cannot be compared, so the key that every creation writes stands in for it.
    let children = async |id: &str| {
        reader.entry(&child_added_key(id)).await?;
        reader.children(id, Some(2)).await
    };
    let is_bare = async |schema_id: &str| {
        let mut prefixes = vec![functions_prefix(schema_id)];
        use ObjectKind::{FileFormat, MaskingPolicy, Pipe, RowAccessPolicy, Stage, Tag, Task};
        let kinds = [MaskingPolicy, RowAccessPolicy, Tag, Stage, FileFormat, Pipe, Task];
        prefixes.extend(kinds.map(|kind| names_key(&shelf(schema_id, kind), "")));
        prefixes.push(names_key(&object.parent_id, &format!("{}{LEVEL_SEPARATOR}", object.name)));
        for prefix in prefixes {
            if !reader.list(&prefix, Some(1)).await?.is_empty() {
                return Ok(false);
            }
        }
        Ok::<_, Error>(children(schema_id).await?.is_empty())
    };
    match kind {
        ObjectKind::Schema => is_bare(&object.id).await,
        ObjectKind::Database => match children(&object.id).await?.as_slice() {
            [only] if only.name == DEFAULT_SCHEMA => is_bare(&only.object_id).await,
            others => Ok(others.is_empty()),
        },
        _ => Ok(true),
    }
}

const DATABASE: Kind = Kind::Database(pb::DatabaseObject { link: None, replica: None });
pub(crate) const SCHEMA: Kind = Kind::Schema(pb::SchemaObject { namespace: Vec::new() });

pub(crate) fn new_object(kind: Kind, parent_id: &str, comment: Option<String>) -> pb::CatalogObject {
    let (id, parent_id) = (Uuid::new_v4().to_string(), parent_id.to_owned());
    pb::CatalogObject { id, parent_id, comment, kind: Some(kind), ..Default::default() }
}

/// For an object that comes with its parent, and does not [enter](Catalog::enter) by itself.
pub(crate) fn named(object: pb::CatalogObject, name: &str, created_ms: i64) -> pb::CatalogObject {
    pb::CatalogObject { name: name.to_owned(), created_ms, owner: ADMIN.to_owned(), ..object }
}

pub(crate) async fn add_first_database(edit: &mut Edit, now_ms: i64) -> Result<()> {
    let database = named(new_object(DATABASE, NO_PARENT, None), DEFAULT_DATABASE, now_ms);
    add(edit, &database).await?;
    add(edit, &named(new_object(SCHEMA, &database.id, None), DEFAULT_SCHEMA, now_ms)).await
}
