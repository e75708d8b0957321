//! Creates, finds and alters the objects of pipelines.

use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_proto::store::pipeline_object::Part;
use prost::Message;

use crate::access::ids_of;
use crate::objects::{Newcomer, checked_comment, new_object, put, refs};
use crate::{
    Catalog, CreateMode, Error, Marked, ObjectId, ObjectInfo, ObjectPath, Principal, Privileges, Result, View,
};

const MOST_BYTES: usize = 128 << 10;

/// An object, under its stored names.
#[derive(Debug, Clone)]
pub struct Item {
    pub path: ObjectPath,
    pub info: ObjectInfo,
    /// What the caller may do with it.
    pub held: Privileges,
}

fn check_size(path: &ObjectPath, object: &pb::CatalogObject) -> Result<()> {
    if object.encoded_len() > MOST_BYTES { Err(Error::DefinitionLength(path.to_string(), MOST_BYTES)) } else { Ok(()) }
}

impl Catalog {
    /// Says whether it changed anything. A stream starts at its `offset`, and may show the rows up to there first.
    pub async fn create_item(
        &self,
        principal: &Principal,
        (path, mode): (&ObjectPath, CreateMode),
        part: Part,
        comment: Option<String>,
        offset: Option<(&pb::Hold, bool)>,
    ) -> Result<bool> {
        path.check_new()?;
        let (kind, comment) = (&Kind::Pipeline(pb::PipelineObject { part: Some(part) }), &checked_comment(comment)?);
        let created = self.edit(principal, |mut edit| async move {
            self.guard(principal, &edit.before).await?.parents_of_new(&edit.before, path).await?;
            let object = new_object(kind.clone(), &edit.before.parent_id(path).await?, comment.clone());
            let id = ObjectId(object.id.clone());
            check_size(path, &object)?;
            self.enter(&mut edit, principal, Newcomer::new(path, mode, object)).await?;
            if let Some((offset, shows_initial_rows)) = offset {
                let more = pb::Positions { shows_initial_rows, ..Default::default() };
                self.write_mark(&mut edit, &Marked::absent(&id, "").moved_to(vec![offset.clone()], more)).await?;
            }
            Ok((edit, true))
        });
        mode.allow_taken(created.await)
    }

    /// Changes an object's part, or a table's derivation. ADMIN is not enough for what runs with its owner's rights.
    pub async fn alter_item(
        &self,
        principal: &Principal,
        item: &Item,
        needed: Privileges,
        change: &(dyn Fn(&mut Option<Part>, &mut Option<pb::Derivation>) + Sync),
    ) -> Result<()> {
        self.edit(principal, |mut edit| async move {
            let guard = self.guard(principal, &edit.before).await?;
            let mut object = guard.object(&edit.before, &item.path, needed).await?;
            if needed.contains(Privileges::ADMIN) {
                guard.require_owner(&object.id, &item.path).await?;
            }
            match &mut object.kind {
                Some(Kind::Pipeline(own)) if object.id == item.info.id.0 => change(&mut own.part, &mut None),
                Some(Kind::Table(table)) if object.id == item.info.id.0 => change(&mut None, &mut table.derivation),
                _ => return Err(Error::Dropped(item.path.clone())),
            }
            check_size(&item.path, &object)?;
            put(&mut edit, &object);
            Ok((edit, ()))
        })
        .await
    }
}

impl View {
    pub async fn item(&self, path: &ObjectPath, needed: Privileges) -> Result<Item> {
        let entries = self.guard().walk(self.reader(), path).await?;
        self.item_at(&ids_of(&entries), path.as_stored(&entries), needed).await
    }

    /// Nothing if it has been dropped.
    pub async fn item_by_id(&self, id: &str, needed: Privileges) -> Result<Option<Item>> {
        match self.reader().place_of(id).await? {
            Some((ids, path)) => self.item_at(&refs(&ids), path, needed).await.map(Some),
            None => Ok(None),
        }
    }

    async fn item_at(&self, ids: &[&str], path: ObjectPath, needed: Privileges) -> Result<Item> {
        let held = self.guard().require(ids, needed, &path).await?;
        let info = self.describe(self.reader().object(ids.last().unwrap_or(&"")).await?.0).await?;
        Ok(Item { path, info, held })
    }

    /// Fails unless one of these is held on the object, and names the first.
    pub fn require_any(&self, item: &Item, choices: [Privileges; 2]) -> Result<()> {
        match choices.iter().any(|needed| item.held.contains(*needed)) {
            true => Ok(()),
            false => Err(self.guard().denial(choices[0], &item.path)),
        }
    }

    /// Who an object's background work runs as.
    pub async fn owner_of(&self, id: &ObjectId) -> Result<Principal> {
        Ok(Principal::acting_as(self.guard().owner(id.as_str()).await?))
    }
}
