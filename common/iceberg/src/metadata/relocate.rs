//! The metadata of a table's copy, all of whose files lie elsewhere.

use std::sync::Arc;

use super::statistics::{OF_COLUMNS, OF_PARTITIONS};
use super::{Snapshot, TableMetadata};
use crate::{Result, properties};

impl TableMetadata {
    /// This state as that of `copy`, which keeps its identity, its log and the `pinned` ones of its snapshots. `list`
    /// gives the copy's manifest list of a snapshot, and `path` its file for any other.
    pub fn copied_over(
        &self,
        (copy, copy_file): (&Self, &str),
        pinned: &[i64],
        list: impl Fn(&Snapshot) -> String,
        path: impl Fn(&str) -> String,
        now_ms: i64,
    ) -> Result<Self> {
        let is_kept = |it: &&Arc<Snapshot>| pinned.contains(&it.snapshot_id) && self.snapshot(it.snapshot_id).is_none();
        let copied = |it: &Arc<Snapshot>| Snapshot { manifest_list: Some(list(it)), manifests: None, ..(**it).clone() };
        let mut next = Self {
            uuid: copy.uuid,
            location: copy.location.clone(),
            last_updated_ms: now_ms.max(self.latest_time()).max(copy.latest_time()),
            snapshots: (copy.snapshots.iter().filter(is_kept).cloned())
                .chain(self.snapshots.iter().map(|it| Arc::new(copied(it))))
                .collect(),
            metadata_log: copy.metadata_log.clone(),
            texts: Default::default(),
            ..self.clone()
        };
        // These speak of the source's own files.
        let local = [properties::GC_ENABLED, properties::DELETE_OLD_METADATA, properties::CATALOG_SYNC];
        next.properties.retain(|name, _| !local.iter().chain(&properties::OF_OTHER_WRITERS).any(|it| it == name));
        next.log_file(copy, copy_file)?;
        let lists = next.other.iter_mut().filter(|(name, _)| [OF_COLUMNS, OF_PARTITIONS].contains(&name.as_str()));
        for file in lists.filter_map(|(_, list)| list.as_array_mut()).flatten() {
            if let Some(serde_json::Value::String(recorded)) = file.get_mut("statistics-path") {
                *recorded = path(recorded);
            }
        }
        Ok(next)
    }

    /// For a table whose files hold field ids that its schemas do not have, and that no new column may get.
    pub fn with_ids_taken(self, highest: i32) -> Self {
        Self { last_column_id: self.last_column_id.max(highest), ..self }
    }
}
