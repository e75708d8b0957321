//! SQL views, each an Iceberg view: a pointer to a metadata file, as a table is.

use std::sync::Arc;

use calve_iceberg::view::{ViewMetadata, ViewUpdate, ViewVersion};
use calve_iceberg::{Properties, Schema};
use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_storage::{is_within, redact};
use uuid::Uuid;

use super::tree::{Newcomer, holder_of, put};
use super::{Place, checked_comment, location, new_object};
use crate::records::{Edit, object_key};
use crate::{
    Catalog, CreateMode, Error, LEVEL_SEPARATOR, ObjectId, ObjectKind, ObjectPath, Principal, Privileges, Result,
    TablePath,
};

#[derive(Debug, Clone)]
pub struct SavedView {
    pub id: ObjectId,
    /// In the stored spellings.
    pub path: TablePath,
    pub metadata: Arc<ViewMetadata>,
    pub metadata_location: String,
    pub is_secure: bool,
    /// Whether the caller may see its text, which of a secure view only an owner may.
    pub shows_text: bool,
}

#[derive(Debug, Clone)]
pub struct NewView {
    pub schema: Schema,
    pub version: ViewVersion,
    pub properties: Properties,
    pub place: Place,
    pub is_secure: bool,
}

#[derive(Debug, Clone, Default)]
pub struct ViewChange {
    /// The change fails unless each of these is the view's.
    pub uuids: Vec<Uuid>,
    pub updates: Vec<ViewUpdate>,
    pub is_secure: Option<bool>,
}

pub(super) fn view_part(object: &pb::CatalogObject) -> Result<&pb::ViewObject> {
    match &object.kind {
        Some(Kind::View(view)) => Ok(view),
        _ => Err(Error::Inconsistent { key: object_key(&object.id) }),
    }
}

fn point(object: &mut pb::CatalogObject, view: &ViewMetadata, metadata_location: &str, secure: bool) -> Result<()> {
    object.comment = checked_comment(view.properties.get("comment").cloned())?;
    object.kind = Some(Kind::View(pb::ViewObject { metadata_location: metadata_location.to_owned(), secure }));
    Ok(())
}

impl Catalog {
    /// Gives the new metadata file, or nothing when IF NOT EXISTS finds the name taken.
    pub async fn create_view(
        &self,
        principal: &Principal,
        path: &TablePath,
        mode: CreateMode,
        view: NewView,
    ) -> Result<Option<String>> {
        let (guard, target) = (self.guard_now(principal).await?, path.of_kind(ObjectKind::View));
        target.check_new()?;
        let parents = guard.parents_of_new(&guard.names, &target).await?;
        let NewView { schema, version, properties, place, is_secure } = view;
        let created = async {
            let schema_id = parents.last().map_or("", |schema| &schema.object_id);
            if mode != CreateMode::OrReplace && guard.names.child(schema_id, &path.table).await?.is_some() {
                return Err(Error::AlreadyExists(target.clone()));
            }
            let metadata = ViewMetadata::create(schema, version, properties, self.now_ms());
            let mut metadata = metadata.map_err(|error| Error::table(path, error))?;
            // Not the view's UUID, under which a reader could stage a table, and so be lent the view's folder.
            let placed = self.place(&guard, &parents, (&path.table.stored(), Uuid::new_v4()), &place).await?;
            metadata.location = placed.location;
            let file = self.write_view(&metadata, None).await?;
            self.enter_view(principal, (&target, mode), (&metadata, &file), is_secure, placed.needs_claim).await?;
            Ok(Some(file))
        };
        mode.allow_taken(created.await)
    }

    pub async fn register_view(&self, principal: &Principal, path: &TablePath, metadata_location: &str) -> Result<()> {
        let (guard, target) = (self.guard_now(principal).await?, path.of_kind(ObjectKind::View));
        guard.parents_of_new(&guard.names, &target).await?;
        guard.require_on_account(Privileges::USE_LOCATION).await?;
        target.check_new()?;
        let metadata = self.files.view(metadata_location).await.map_err(Error::unreadable)?;
        if !is_within(metadata_location, &metadata.location) {
            let reason = "the metadata file lies outside the location that it names";
            return Err(Error::Location { location: redact(metadata_location), reason });
        }
        // A location that Calve picked overlaps none, and a view's files are never changed or deleted.
        let needs_claim = !location::is_picked(&metadata.location);
        self.enter_view(principal, (&target, CreateMode::Create), (&metadata, metadata_location), false, needs_claim)
            .await
    }

    async fn enter_view(
        &self,
        principal: &Principal,
        (path, mode): (&ObjectPath, CreateMode),
        (metadata, file): (&ViewMetadata, &str),
        is_secure: bool,
        needs_claim: bool,
    ) -> Result<()> {
        self.edit(principal, |mut edit| async move {
            let mut object = new_object(Kind::View(Default::default()), &edit.before.parent_id(path).await?, None);
            point(&mut object, metadata, file, is_secure)?;
            if needs_claim
                && (mode == CreateMode::OrReplace || holder_of(&edit, &object.parent_id, path).await?.is_none())
            {
                self.claim(&mut edit, &metadata.location, &object.id).await?;
            }
            self.enter(&mut edit, principal, Newcomer::new(path, mode, object)).await.map(|()| (edit, ()))
        })
        .await
    }

    /// Gives the metadata file that the view has afterwards.
    pub async fn change_view(&self, principal: &Principal, path: &TablePath, change: &ViewChange) -> Result<String> {
        let target = &path.of_kind(ObjectKind::View);
        self.edit(principal, |mut edit: Edit| async move {
            let guard = self.guard(principal, &edit.before).await?;
            let mut object = guard.object(&edit.before, target, Privileges::ADMIN).await?;
            guard.require_owner(&object.id, target).await?;
            let pb::ViewObject { metadata_location: mut file, secure } = view_part(&object)?.clone();
            let before = self.files.view(&file).await?;
            if change.uuids.iter().any(|uuid| *uuid != before.view_uuid) {
                return Err(Error::Dropped(target.clone()));
            }
            let mut after = before.apply(&change.updates, self.now_ms()).map_err(|error| Error::table(path, error))?;
            if after.location != before.location {
                guard.require_on_account(Privileges::USE_LOCATION).await?;
                after.location = self.claim(&mut edit, &after.location, &object.id).await?;
            }
            if after != *before {
                file = self.write_view(&after, Some(&file)).await?;
            }
            point(&mut object, &after, &file, change.is_secure.unwrap_or(secure))?;
            put(&mut edit, &object);
            Ok((edit, file))
        })
        .await
    }

    /// Makes `object` a view like another, under these names, and gives its metadata file.
    pub(super) async fn copy_view(
        &self,
        view: &pb::ViewObject,
        names: &[String],
        object: &mut pb::CatalogObject,
    ) -> Result<String> {
        let source = self.files.view(&view.metadata_location).await?;
        let copy = || {
            let (version, schema) = source.current()?;
            let default_namespace = names.iter().skip(1).take(1).flat_map(|name| name.split(LEVEL_SEPARATOR));
            let version =
                ViewVersion { default_namespace: default_namespace.map(str::to_owned).collect(), ..version.clone() };
            ViewMetadata::create(schema.clone(), version, source.properties.clone(), self.now_ms())
        };
        let mut copy = copy().map_err(|error| Error::file(&view.metadata_location, error))?;
        copy.location = location::pick(self.warehouse(), names, None, Uuid::new_v4())?;
        let file = self.write_view(&copy, None).await?;
        point(object, &copy, &file, view.secure).map(|()| file)
    }

    async fn write_view(&self, view: &ViewMetadata, previous: Option<&str>) -> Result<String> {
        let file = view.next_file_location(previous);
        self.files.write(&file, view.to_bytes().map_err(|error| Error::file(&file, error))?.into()).await?;
        Ok(file)
    }

    /// For a file that a call to this catalog has given.
    pub async fn view_metadata(&self, file: &str) -> Result<Arc<ViewMetadata>> {
        self.files.view(file).await
    }

    /// For a file that a call to this catalog has given.
    pub async fn table_metadata(&self, file: &str) -> Result<Arc<calve_iceberg::TableMetadata>> {
        self.files.metadata(file).await
    }
}
