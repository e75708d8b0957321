//! Pins, which keep a snapshot in its table for as long as something depends on it.

use calve_iceberg::TableMetadata;
use calve_proto::store as pb;
use calve_store::RecordType;

use crate::objects::table_part;
use crate::records::{Edit, ORIGIN, PINS, Reader, origin_key, pins_key};
use crate::{Catalog, Error, ObjectPath, Principal, Privileges, Result, Table};

const WITHOUT_READERS: RecordType<pb::TablePins> = RecordType::new("pins", 1);

impl Catalog {
    /// Pins a snapshot for `holder`, in place of the one that it held in this table. `None` releases the pin.
    pub async fn set_pin(
        &self,
        principal: &Principal,
        table: &Table,
        holder: &str,
        snapshot_id: Option<i64>,
    ) -> Result<()> {
        let path = &ObjectPath::Table(table.path());
        self.guard_now(principal).await?.held_on_table(table, Privileges::SELECT).await?;
        table.check_writable()?;
        self.edit(principal, |mut edit| async move {
            if let Some(snapshot_id) = snapshot_id {
                // Reading the table makes this conflict with a commit that removes the snapshot.
                let object = edit.before.live_object(table.id.as_str()).await?;
                let object = object.ok_or_else(|| Error::Dropped(path.clone()))?;
                let metadata = self.files.metadata(&table_part(&object)?.metadata_location).await?;
                if metadata.snapshot(snapshot_id).is_none() {
                    return Err(Error::NoSnapshot { table: table.path().to_string(), snapshot_id });
                }
            }
            set(&mut edit, table.id.as_str(), holder, snapshot_id).await?;
            Ok((edit, ()))
        })
        .await
    }
}

/// The caller has read the table in this edit, and found the snapshot in it.
pub(crate) async fn set(edit: &mut Edit, table_id: &str, holder: &str, snapshot_id: Option<i64>) -> Result<()> {
    let mut record = edit.pins(table_id).await?;
    record.pins.retain(|pin| pin.holder != holder);
    record.pins.extend(snapshot_id.map(|snapshot_id| pb::SnapshotPin { holder: holder.to_owned(), snapshot_id }));
    save(edit, table_id, &record);
    Ok(())
}

pub(crate) fn save(edit: &mut Edit, table_id: &str, record: &pb::TablePins) {
    match (record.pins.is_empty(), record.readers.is_empty()) {
        (true, true) => edit.delete(pins_key(table_id)),
        (false, true) => edit.put(&WITHOUT_READERS, pins_key(table_id), record),
        (_, false) => edit.put(&PINS, pins_key(table_id), record),
    }
}

/// The name under which a clone holds its pin.
pub(crate) fn of_clone(clone_id: &str) -> String {
    format!("clone/{clone_id}")
}

/// Releases a table's pin on the one that it was cloned from, and says whether it is a clone.
pub(crate) async fn release_source(edit: &mut Edit, clone_id: &str) -> Result<bool> {
    let Some(origin) = edit.get(&ORIGIN, &origin_key(clone_id)).await? else { return Ok(false) };
    set(edit, &origin.table_id, &of_clone(clone_id), None).await.map(|()| true)
}

/// Whether a clone reads some of a table's files.
pub(crate) async fn is_cloned(reader: &Reader, table_id: &str) -> Result<bool> {
    Ok(!reader.pins(table_id).await?.pins.is_empty())
}

/// The snapshots that must stay, for clones and for readers of changes.
pub(crate) fn snapshots(record: &pb::TablePins, table: &TableMetadata) -> Vec<i64> {
    let following = record.readers.iter().filter(|pin| pin.follows_appends);
    let later = following.flat_map(|pin| table.needed_for_appends(pin.snapshot_id));
    let read = record.readers.iter().filter_map(|pin| pin.snapshot_id);
    record.pins.iter().map(|pin| pin.snapshot_id).chain(read).chain(later).collect()
}
