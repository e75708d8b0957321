//! The history after a snapshot, for readers that follow a table's changes.
//!
//! Rows that were added and then deleted show only in the snapshots between. Within a run of appends and rewrites no row
//! leaves, so its two ends tell as much as all of it, and the rest may be thinned.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Snapshot, TableMetadata};

impl Snapshot {
    /// Whether it says that it has every row of its parent.
    pub fn keeps_rows(&self) -> bool {
        matches!(self.operation(), Some("append" | "replace"))
    }
}

impl TableMetadata {
    /// The snapshots that were committed after this one, or all. None if it is gone.
    fn later_than(&self, since: Option<i64>) -> Option<&[Arc<Snapshot>]> {
        let Some(since) = since else { return Some(&self.snapshots) };
        Some(&self.snapshots[self.snapshots.iter().position(|it| it.snapshot_id == since)? + 1..])
    }

    /// The snapshots without which [`Self::steps_since`] could miss a row.
    pub fn needed_for_appends(&self, since: Option<i64>) -> Vec<i64> {
        let (later, mut children) = (self.later_than(since).unwrap_or_default(), HashMap::<i64, usize>::new());
        later.iter().flat_map(|it| it.parent_snapshot_id).for_each(|id| *children.entry(id).or_default() += 1);
        let goes_on_from = |next: &Snapshot, earlier: Option<i64>| {
            let is_gone = |id| self.snapshot(id).is_none();
            next.keeps_rows() && (next.parent_snapshot_id == earlier || next.parent_snapshot_id.is_some_and(is_gone))
        };
        let mut needed = Vec::new();
        for (at, snapshot) in later.iter().enumerate() {
            let (id, earlier) =
                (snapshot.snapshot_id, at.checked_sub(1).map_or(since, |at| Some(later[at].snapshot_id)));
            if !goes_on_from(snapshot, earlier) {
                needed.extend(snapshot.parent_snapshot_id.into_iter().chain([id]));
            } else if children.get(&id) > Some(&1)
                || !later.get(at + 1).is_some_and(|next| goes_on_from(next, Some(id)))
            {
                needed.push(id);
            }
        }
        needed
    }

    /// The snapshots that led to `until` and came after `since`, oldest first, each with the state that it changed.
    /// Where a parent is gone, that is the snapshot before it, provided that the needed ones `were_kept`.
    pub fn steps_since(&self, since: Option<i64>, until: i64, were_kept: bool) -> Option<Vec<Step>> {
        let (later, mut steps) = (self.later_than(since)?, Vec::new());
        let places: HashMap<i64, usize> = later.iter().map(|it| it.snapshot_id).zip(0..).collect();
        let mut next = places.get(&until).copied();
        while let Some(at) = next {
            let before = match later[at].parent_snapshot_id.map(|id| self.snapshot(id)) {
                Some(None) if !were_kept => return None,
                Some(None) => self.snapshots[..self.snapshots.len() - later.len() + at].last(),
                parent => parent.flatten(),
            };
            next = before.and_then(|it| places.get(&it.snapshot_id).copied()).filter(|earlier| *earlier < at);
            steps.push((before.cloned(), later[at].clone()));
        }
        steps.reverse();
        Some(steps)
    }

    /// Since when the main branch has had other rows than at this snapshot, as far as the history tells.
    pub fn behind_since_ms(&self, since: Option<i64>) -> Option<i64> {
        let rows = since.and_then(|id| self.snapshot(id)).map(|it| it.rows_id());
        if self.current_snapshot().map(|it| it.rows_id()) == rows {
            return None;
        }
        let first = self.later_than(since)?.iter().find(|it| Some(it.rows_id()) != rows);
        Some(first.map_or(self.last_updated_ms, |it| it.timestamp_ms))
    }
}

type Step = (Option<Arc<Snapshot>>, Arc<Snapshot>);
