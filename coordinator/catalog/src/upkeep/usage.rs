//! What keeps each byte of a table in storage.

use std::collections::HashSet;

use calve_iceberg::upkeep::{Expiry, Retention};

use self::Heading::{Active, ForClone, Reclaimable, TimeTravel};
use super::expire::{EXPIRED, prefix};
use super::reach::{Found, Gaps, Layer, Reach};
use crate::{Error, ObjectInfo, Result, View};

/// Bytes of data and delete files, each under the first heading that holds for it.
#[derive(Debug, Default, Clone)]
pub struct Usage {
    /// In a clone's head, but in its source's folder.
    pub borrowed: u64,
    pub active: u64,
    /// For history, other branches and tags, or a restore.
    pub time_travel: u64,
    pub retained_for_clone: u64,
    /// Past their retention.
    pub reclaimable: u64,
    /// Of the manifests and statistics files of all these.
    pub metadata: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Heading {
    Active,
    TimeTravel,
    ForClone,
    Reclaimable,
}

impl View {
    /// Reads every manifest of a managed table that a listing has given, live or dropped.
    pub async fn usage(&self, info: &ObjectInfo) -> Result<Usage> {
        let catalog = self.catalog();
        let Some(table) = catalog.holding(self.reader(), info.id.as_str()).await? else { return Ok(Usage::default()) };
        let (now_ms, age_ms) = (catalog.now_ms(), table.inherited.retention_ms(&table.metadata));
        let expiry = Expiry::of(&table.metadata, Retention { now_ms, age_ms, covers_time_travel: true }, &[]);
        let past: HashSet<i64> =
            expiry.map_err(|error| Error::table(&table.name, error))?.snapshot_ids.into_iter().collect();
        let head = table.metadata.current_snapshot().filter(|_| table.dropped_ms.is_none()).map(|it| it.snapshot_id);

        let is_restorable = catalog.restorable(self.reader(), info.id.as_str()).await?.is_some();
        let heading = |id: i64| match id {
            _ if Some(id) == head => Active,
            _ if is_restorable || (table.dropped_ms.is_none() && !past.contains(&id)) => TimeTravel,
            _ if table.is_cloned && (table.pinned.contains(&id) || table.dropped_ms.is_some()) => ForClone,
            _ if table.pinned.contains(&id) && table.dropped_ms.is_none() => TimeTravel,
            _ => Reclaimable,
        };
        let (mut reach, mut usage, mut bytes) = (Reach::new(catalog, &table.name), Usage::default(), [0; 4]);
        let mut count = |heading: Heading, found: Found<'_>| match found.layer {
            Layer::Rows if table.borrows(found.path) => {
                usage.borrowed += if heading == Active { found.size } else { 0 }
            }
            Layer::Rows => bytes[heading as usize] += found.size,
            _ if table.borrows(found.path) => {}
            _ => usage.metadata += found.size,
        };
        for at in [Active, TimeTravel, ForClone, Reclaimable] {
            reach
                .add_snapshots(&table.metadata, |id| heading(id) == at, Gaps::Fail, &mut |found| count(at, found))
                .await?;
        }
        for note in catalog.store().list_all(&prefix(info.id.as_str()), None).await?.entries {
            let note = EXPIRED.decode(&note)?;
            if let Some(before) = Gaps::PassDamaged.allow(catalog.files.metadata(&note.metadata_location).await)? {
                let is_expired = |id| note.snapshot_ids.contains(&id);
                reach
                    .add_snapshots(&before, is_expired, Gaps::PassDamaged, &mut |found| count(Reclaimable, found))
                    .await?;
            }
        }
        let [active, time_travel, retained_for_clone, reclaimable] = bytes;
        Ok(Usage { active, time_travel, retained_for_clone, reclaimable, ..usage })
    }
}
