//! The JSON of a table's snapshots, kept from one metadata file to the next. Most of a file is snapshots that the last
//! one had too.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::value::{RawValue, to_raw_value};

use super::Snapshot;

/// Holding the snapshot keeps it from being changed in place.
type Text = (Arc<Snapshot>, Arc<RawValue>);

/// Shared by metadata and all that is made from it. It is no part of their value.
#[derive(Clone, Default)]
pub(super) struct SnapshotTexts(Arc<Mutex<HashMap<i64, Text>>>);

impl SnapshotTexts {
    /// Forgets those of all other snapshots.
    pub(super) fn of(&self, snapshots: &[Arc<Snapshot>]) -> serde_json::Result<Vec<Arc<RawValue>>> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut earlier = std::mem::replace(&mut *kept, HashMap::with_capacity(snapshots.len()));
        let text = |snapshot: &Arc<Snapshot>| {
            let (snapshot, text) = match earlier.remove(&snapshot.snapshot_id) {
                Some(known) if Arc::ptr_eq(&known.0, snapshot) => known,
                _ => (snapshot.clone(), to_raw_value(snapshot)?.into()),
            };
            kept.insert(snapshot.snapshot_id, (snapshot, text.clone()));
            Ok(text)
        };
        snapshots.iter().map(text).collect()
    }
}

impl PartialEq for SnapshotTexts {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for SnapshotTexts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
