//! Creates databases and schemas, and drops and renames any object. Each call says whether it changed anything.

use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use uuid::Uuid;

use super::checked_comment;
use super::tree::{add, bury, make_room, unlink};
use crate::records::{Edit, NO_PARENT, Reader, child_added_key};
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
        self.create(principal, &ObjectPath::Database(name.clone()), mode, comment).await
    }

    pub async fn create_schema(
        &self,
        principal: &Principal,
        path: &SchemaPath,
        mode: CreateMode,
        comment: Option<String>,
    ) -> Result<bool> {
        self.create(principal, &ObjectPath::Schema(path.clone()), mode, comment).await
    }

    async fn create(
        &self,
        principal: &Principal,
        path: &ObjectPath,
        mode: CreateMode,
        comment: Option<String>,
    ) -> Result<bool> {
        self.authorize_create(principal, path, mode)?;
        path.check_new()?;
        let comment = &checked_comment(comment)?;
        let created = self.edit(|mut edit| async move {
            let (parent_id, now_ms) = (edit.before.parent_id(path).await?, self.now_ms());
            let name = make_room(&mut edit, &parent_id, path, mode, principal, now_ms).await?;
            if path.kind() == ObjectKind::Database {
                add_database(&mut edit, &name, comment.clone(), principal, now_ms).await?;
            } else {
                add(&mut edit, &new_object(SCHEMA, &parent_id, &name, comment.clone(), principal, now_ms)).await?;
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
        let dropped = self.edit(|mut edit| async move {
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
        self.edit(|mut edit| async move {
            let (object, _) = edit.before.object(&edit.before.id(from).await?).await?;
            let parent_id = edit.before.parent_id(to).await?;
            if parent_id == object.parent_id && to.name().stored() == object.name {
                return Ok((edit, false));
            }
            unlink(&mut edit, &object).await?;
            let name = make_room(&mut edit, &parent_id, to, CreateMode::Create, principal, self.now_ms()).await?;
            add(&mut edit, &pb::CatalogObject { parent_id, name: name.stored(), ..object }).await?;
            Ok((edit, true))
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
    Ok(match children(id).await?.as_slice() {
        [] => true,
        [only] if kind == ObjectKind::Database && only.name == DEFAULT_SCHEMA => {
            children(&only.object_id).await?.is_empty()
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
    }
}

pub(crate) async fn add_database(
    edit: &mut Edit,
    name: &Ident,
    comment: Option<String>,
    owner: &Principal,
    now_ms: i64,
) -> Result<()> {
    let database = new_object(Kind::Database(pb::DatabaseObject {}), NO_PARENT, name, comment, owner, now_ms);
    add(edit, &database).await?;
    add(edit, &new_object(SCHEMA, &database.id, &Ident::exact(DEFAULT_SCHEMA), None, owner, now_ms)).await
}
