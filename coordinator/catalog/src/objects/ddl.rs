//! Creates databases and schemas, and drops, renames and swaps any object.

use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use uuid::Uuid;

use super::tree::{add, bury, link, make_room, unlink};
use crate::parameters::Settings;
use crate::records::{Edit, NO_PARENT, Reader, child_added_key, functions_prefix};
use crate::{
    Action, Catalog, CreateMode, DEFAULT_SCHEMA, Error, Ident, ObjectKind, ObjectPath, Principal, Result, SchemaPath,
    Securable,
};

impl Catalog {
    /// The new database has a schema named `public`.
    pub async fn create_database(
        &self,
        principal: &Principal,
        name: &Ident,
        mode: CreateMode,
        comment: Option<String>,
    ) -> Result<bool> {
        self.create_container(principal, &ObjectPath::Database(name.clone()), mode, &Settings::commented(comment)).await
    }

    pub async fn create_schema(
        &self,
        principal: &Principal,
        path: &SchemaPath,
        mode: CreateMode,
        comment: Option<String>,
    ) -> Result<bool> {
        self.create_container(principal, &ObjectPath::Schema(path.clone()), mode, &Settings::commented(comment)).await
    }

    /// Creates a database or a schema.
    pub async fn create_container(
        &self,
        principal: &Principal,
        path: &ObjectPath,
        mode: CreateMode,
        settings: &Settings,
    ) -> Result<bool> {
        self.authorize_create(principal, path, mode)?;
        path.check_new()?;
        let created = self.edit(principal, |mut edit| async move {
            let (parent_id, now_ms) = (edit.before.parent_id(path).await?, self.now_ms());
            let name = make_room(&mut edit, &parent_id, path, mode, principal, now_ms).await?;
            if path.kind() == ObjectKind::Database {
                add_database(&mut edit, &name, settings, principal, now_ms).await?;
            } else {
                let mut schema = new_object(SCHEMA, &parent_id, &name, None, principal, now_ms);
                settings.apply(&edit.before, &mut schema).await?;
                add(&mut edit, &schema).await?;
            }
            Ok((edit, true))
        });
        match created.await {
            Err(Error::AlreadyExists(_)) if mode == CreateMode::IfNotExists => Ok(false),
            other => other,
        }
    }

    pub(crate) fn authorize_create(&self, principal: &Principal, path: &ObjectPath, mode: CreateMode) -> Result<()> {
        self.authorize(principal, Action::Create, Securable::Object(path))?;
        if mode == CreateMode::OrReplace {
            self.authorize(principal, Action::Drop, Securable::Object(path))?;
        }
        Ok(())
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
        self.authorize(principal, Action::Drop, Securable::Object(path))?;
        let dropped = self.edit(principal, |mut edit| async move {
            let (object, _) = edit.before.object(&edit.before.id(path).await?).await?;
            if !cascade && !is_empty(&edit.before, path.kind(), &object.id).await? {
                return Err(Error::NotEmpty(path.clone()));
            }
            bury(&mut edit, object, principal, self.now_ms()).await?;
            Ok((edit, true))
        });
        match dropped.await {
            Err(Error::NotFound(_)) if if_exists => Ok(false),
            other => other,
        }
    }

    /// Also moves a table to another schema, or a schema to another database. No file moves.
    pub async fn rename(&self, principal: &Principal, from: &ObjectPath, to: &ObjectPath) -> Result<bool> {
        self.authorize(principal, Action::Alter, Securable::Object(from))?;
        self.authorize(principal, Action::Create, Securable::Object(to))?;
        if from.kind() != to.kind() {
            return Err(Error::RenameKind { from: from.to_string(), to: to.to_string() });
        }
        to.check_new()?;
        self.edit(principal, |mut edit| async move {
            let (object, _) = edit.before.object(&edit.before.id(from).await?).await?;
            let mut parent_id = edit.before.parent_id(to).await?;
            if let Some(temporary) = principal.temporary.filter(|_| crate::temporary::is_temporary(&object)) {
                parent_id = temporary.parent_id(&parent_id);
            }
            if parent_id == object.parent_id && to.name().stored() == object.name {
                return Ok((edit, false));
            }
            let now_ms = self.now_ms();
            unlink(&mut edit, &object, now_ms, false).await?;
            let name = make_room(&mut edit, &parent_id, to, CreateMode::Create, principal, now_ms).await?;
            link(&mut edit, &pb::CatalogObject { parent_id, name: name.stored(), ..object }, now_ms).await?;
            Ok((edit, true))
        })
        .await
    }

    /// Gives each of two objects the other's name and parent.
    pub async fn swap(&self, principal: &Principal, first: &ObjectPath, second: &ObjectPath) -> Result<()> {
        for path in [first, second] {
            self.authorize(principal, Action::Alter, Securable::Object(path))?;
            self.authorize(principal, Action::Create, Securable::Object(path))?;
        }
        let refusal = |reason| Error::NotSwapped { path: first.to_string(), reason };
        if first.kind() != second.kind() {
            return Err(refusal("another kind of object"));
        }
        self.edit(principal, |mut edit| async move {
            let (a, _) = edit.before.object(&edit.before.id(first).await?).await?;
            let (b, _) = edit.before.object(&edit.before.id(second).await?).await?;
            if a.id == b.id {
                return Err(refusal("itself"));
            } else if crate::temporary::is_temporary(&a) != crate::temporary::is_temporary(&b) {
                return Err(refusal("that table, since only one of the two is temporary"));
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

async fn is_empty(reader: &Reader, kind: ObjectKind, id: &str) -> Result<bool> {
    // A listing cannot be compared, so the key that every creation writes stands in for it.
    let children = async |id: &str| {
        reader.entry(&child_added_key(id)).await?;
        reader.children(id, Some(2)).await
    };
    let has_no_function =
        async |id: &str| Ok::<_, Error>(reader.list(&functions_prefix(id), Some(1)).await?.is_empty());
    Ok(match children(id).await?.as_slice() {
        [] => has_no_function(id).await?,
        [only] if kind == ObjectKind::Database && only.name == DEFAULT_SCHEMA => {
            children(&only.object_id).await?.is_empty() && has_no_function(&only.object_id).await?
        }
        _ => false,
    })
}

pub(crate) const SCHEMA: Kind = Kind::Schema(pb::SchemaObject {});

pub(crate) fn new_object(
    kind: Kind,
    parent_id: &str,
    name: &Ident,
    comment: Option<String>,
    owner: &Principal,
    now_ms: i64,
) -> pb::CatalogObject {
    pb::CatalogObject {
        id: Uuid::new_v4().to_string(),
        parent_id: parent_id.to_owned(),
        name: name.stored(),
        created_ms: now_ms,
        owner: owner.name().to_owned(),
        comment,
        kind: Some(kind),
        ..Default::default()
    }
}

pub(crate) async fn add_database(
    edit: &mut Edit,
    name: &Ident,
    settings: &Settings,
    owner: &Principal,
    now_ms: i64,
) -> Result<()> {
    let mut database = new_object(Kind::Database(pb::DatabaseObject {}), NO_PARENT, name, None, owner, now_ms);
    settings.apply(&edit.before, &mut database).await?;
    add(edit, &database).await?;
    add(edit, &new_object(SCHEMA, &database.id, &Ident::exact(DEFAULT_SCHEMA), None, owner, now_ms)).await
}
