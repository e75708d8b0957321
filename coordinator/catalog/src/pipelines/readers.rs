//! The pins by which streams and derived tables keep the history that they have yet to read, for a limited time.

use calve_proto::store as pb;

use crate::objects::table_part;
use crate::records::{Edit, OBJECT, Reader, object_key};
use crate::{Catalog, Error, ObjectId, Principal, Result, Table, View, pins};

/// Sets a holder's pin on a table. One that `is_ahead` stands beside its other, until that moves.
pub(super) async fn hold(edit: &mut Edit, holder_id: &str, hold: &pb::Hold, is_ahead: bool) -> Result<()> {
    let before = edit.pins(&hold.table_id).await?;
    let mut record = before.clone();
    let is_held = |pin: &pb::ReaderPin| pin.holder_id == holder_id && pin.snapshot_id == hold.snapshot_id;
    if is_ahead && record.readers.iter().any(is_held) {
        return Ok(());
    }
    record.readers.retain(|pin| pin.holder_id != holder_id || (is_ahead && !pin.is_ahead));
    if !hold.is_released && (hold.snapshot_id.is_some() || hold.follows_appends) {
        let pb::Hold { snapshot_id, follows_appends, .. } = *hold;
        let holder_id = holder_id.to_owned();
        record.readers.push(pb::ReaderPin { holder_id, snapshot_id, follows_appends, is_ahead, behind_ms: None });
    }
    if record != before {
        pins::save(edit, &hold.table_id, &record);
    }
    Ok(())
}

impl Catalog {
    /// Not if the table is gone or another system's. A snapshot that the table has lost meanwhile is a conflict.
    pub(super) async fn can_hold(&self, reader: &Reader, hold: &pb::Hold) -> Result<bool> {
        // One that is pinned cannot go without a change to the pins, and then a busy table need not be compared.
        let pins = reader.pins(&hold.table_id).await?;
        let is_pinned = pins.readers.iter().any(|pin| pin.snapshot_id == hold.snapshot_id);
        let aside = reader.aside();
        let object = if is_pinned { &aside } else { reader }.get(&OBJECT, &object_key(&hold.table_id)).await?;
        let (Some(object), false) = (object, hold.is_released) else { return Ok(true) };
        if table_part(&object).is_err() {
            return Ok(false);
        }
        let metadata = self.files.metadata(&self.pointer(&object).await?).await?;
        match hold.snapshot_id.is_none_or(|id| metadata.snapshot(id).is_some()) {
            true => Ok(true),
            false => Err(Error::ConcurrentChange { table: object.name, what: "history" }),
        }
    }

    /// Lets go for the readers that were dropped, or have been behind for longer than the table allows.
    pub(crate) async fn release_lapsed_readers(&self, table: &Table) -> Result<()> {
        let (admin, id) = (Principal::admin(), table.id.as_str());
        let oldest_ms = self.now_ms().saturating_sub(table.inherited.extension_ms(&table.metadata));
        let released = self.edit(&admin, |mut edit| async move {
            let before = edit.pins(id).await?;
            let (aside, mut readers) = (edit.before.aside(), Vec::new());
            for mut pin in before.readers.iter().cloned() {
                pin.behind_ms = pin.behind_ms.or_else(|| table.metadata.behind_since_ms(pin.snapshot_id));
                // A dropped schema can come back with its streams.
                let exists = pin.is_ahead || aside.entry(&object_key(&pin.holder_id)).await?.is_some();
                readers.extend((exists && pin.behind_ms.is_none_or(|since| since > oldest_ms)).then_some(pin));
            }
            if readers != before.readers {
                pins::save(&mut edit, id, &pb::TablePins { readers, ..before });
            }
            Ok((edit, ()))
        });
        released.await
    }
}

impl View {
    /// The pin that a stream or a derived table has on a table, unless it has lapsed.
    pub async fn reader_pin(&self, table: &ObjectId, holder: &ObjectId) -> Result<Option<pb::ReaderPin>> {
        let pins = self.reader().pins(table.as_str()).await?;
        Ok(pins.readers.into_iter().find(|pin| pin.holder_id == holder.as_str() && !pin.is_ahead))
    }
}
