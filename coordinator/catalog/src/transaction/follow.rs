//! Lets a transaction that renames, drops or clones a table commit although upkeep has changed that table meanwhile.

use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_store::{Entry, Revision};

use crate::objects::table_part;
use crate::records::{OBJECT, OBJECTS, TOMBSTONE, pins_key, tombstone_key, types_for};
use crate::{Catalog, Result};

impl Catalog {
    /// If `now` is a table's record that has the rows and the definition that it had at the revision `read`, points the
    /// transaction's own copies of it at the newer metadata.
    pub(super) async fn follow_upkeep(
        &self,
        record: &mut pb::Transaction,
        read: Revision,
        now: Option<Entry>,
    ) -> Result<bool> {
        let Some(now) = now.filter(|entry| entry.key.starts_with(OBJECTS)) else { return Ok(false) };
        let then = self.store().get(&now.key, Some(record.revision)).await?;
        let Some(then) = then.filter(|entry| entry.revision == read) else { return Ok(false) };
        let (key, then, now) = (now.key.clone(), OBJECT.decode(&then)?, OBJECT.decode(&now)?);
        let (Ok(old), Ok(new)) = (table_part(&then), table_part(&now)) else { return Ok(false) };
        let follow = |object: pb::CatalogObject| {
            let is_untouched = table_part(&object).is_ok_and(|table| table == old);
            is_untouched.then(|| pb::CatalogObject { kind: Some(Kind::Table(new.clone())), ..object })
        };
        let (before, after) =
            (self.files.metadata(&old.metadata_location).await?, self.files.metadata(&new.metadata_location).await?);
        let may_pin_expired = record.writes.contains_key(&pins_key(&now.id))
            && before.snapshots().iter().any(|it| after.snapshot(it.snapshot_id).is_none());
        if follow(then.clone()).as_ref() != Some(&now) || !after.is_tidied(&before) || may_pin_expired {
            return Ok(false);
        }
        if let Some(value) = record.writes.get_mut(&key).and_then(|write| write.value.as_mut()) {
            let Some(object) = follow(OBJECT.decode(&Entry::unstored(&key, value.clone()))?) else { return Ok(false) };
            *value = types_for(&object).0.encode(&object).into();
        }
        let key = tombstone_key(&now.id);
        if let Some(value) = record.writes.get_mut(&key).and_then(|write| write.value.as_mut()) {
            let tombstone = TOMBSTONE.decode(&Entry::unstored(&key, value.clone()))?;
            let Some(object) = tombstone.object.and_then(follow) else { return Ok(false) };
            *value = types_for(&object).1.encode(&pb::Tombstone { object: Some(object), ..tombstone }).into();
        }
        Ok(true)
    }
}
