//! Which branches, tags and snapshots have outlived their retention.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use crate::{MAIN_BRANCH, RefKind, Result, SnapshotRef, StatisticsFile, TableMetadata, TableUpdate, properties};

/// What stays of the history that no branch has a rule of its own for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub now_ms: i64,
    pub age_ms: i64,
    /// Whether a snapshot's age counts from when the next took its place, so that any time within the age can be read.
    /// Otherwise it counts from when it was made, as in the specification.
    pub covers_time_travel: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expiry {
    pub refs: Vec<String>,
    pub snapshot_ids: Vec<i64>,
    /// Statistics that a branch goes by, each for the oldest snapshot that stays of it.
    statistics: Vec<StatisticsFile>,
}

impl Expiry {
    pub fn of(table: &TableMetadata, retention: Retention, pinned: &[i64]) -> Result<Self> {
        let Retention { now_ms, age_ms, covers_time_travel } = retention;
        let (min_snapshots, max_ref_age_ms) = properties::ref_retention(table.properties())?;
        // A snapshot's time may be a little ahead of the clock.
        let is_within = |time_ms: i64, age_ms: i64| age_ms > 0 && time_ms >= now_ms.saturating_sub(age_ms);
        let lasts = |(name, head): &(&String, &SnapshotRef)| {
            let age_ms = head.max_ref_age_ms.unwrap_or(max_ref_age_ms.try_into().unwrap_or(i64::MAX));
            *name == MAIN_BRANCH || table.snapshot(head.snapshot_id).is_none_or(|it| is_within(it.timestamp_ms, age_ms))
        };
        let (heads, aged): (Vec<_>, Vec<_>) = table.refs().iter().partition(lasts);

        let mut kept: HashSet<i64> = heads.iter().map(|(_, head)| head.snapshot_id).chain(pinned.to_vec()).collect();
        let (mut on_a_branch, mut oldest_kept) = (HashSet::new(), HashMap::new());
        for (_, head) in heads.iter().filter(|(_, head)| head.kind == RefKind::Branch) {
            let count = head.min_snapshots_to_keep.map_or(min_snapshots, |count| count.try_into().unwrap_or(0)).max(1);
            let (age_ms, mut replaced_ms, mut stays) = (head.max_snapshot_age_ms.unwrap_or(age_ms), i64::MAX, true);
            for (at, snapshot) in table.line_of(head.snapshot_id).enumerate() {
                let time_ms = if covers_time_travel { replaced_ms } else { snapshot.timestamp_ms };
                stays &= at < count || is_within(time_ms, age_ms);
                if stays {
                    kept.insert(snapshot.snapshot_id);
                    oldest_kept.insert(head.snapshot_id, snapshot.snapshot_id);
                }
                on_a_branch.insert(snapshot.snapshot_id);
                replaced_ms = snapshot.timestamp_ms;
            }
        }
        let loose = table.snapshots().iter().filter(|snapshot| !on_a_branch.contains(&snapshot.snapshot_id));
        kept.extend(loose.filter(|it| is_within(it.timestamp_ms, age_ms)).map(|it| it.snapshot_id));
        // After a rollback, only the log tells until when a snapshot was the current one.
        let main_age_ms = table.refs().get(MAIN_BRANCH).and_then(|main| main.max_snapshot_age_ms).unwrap_or(age_ms);
        let log = table.snapshot_log().iter().tuple_windows().filter(|_| covers_time_travel);
        kept.extend(log.filter(|(_, next)| is_within(next.timestamp_ms, main_age_ms)).map(|(it, _)| it.snapshot_id));

        let orphaned = |(head, snapshot_id)| {
            let file = table.statistics_for(head).filter(|file| !kept.contains(&file.snapshot_id))?;
            Some(StatisticsFile { snapshot_id, ..file })
        };
        Ok(Self {
            refs: aged.into_iter().map(|(name, _)| name.clone()).collect(),
            snapshot_ids: table.snapshots().iter().map(|it| it.snapshot_id).filter(|id| !kept.contains(id)).collect(),
            statistics: oldest_kept.into_iter().filter_map(orphaned).collect(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.refs.is_empty() && self.snapshot_ids.is_empty()
    }

    pub fn updates(&self) -> Vec<TableUpdate> {
        let statistics = self.statistics.iter().map(|file| TableUpdate::SetStatistics { statistics: file.clone() });
        let refs = self.refs.iter().map(|name| TableUpdate::RemoveSnapshotRef { ref_name: name.clone() });
        statistics
            .chain(refs)
            .chain([TableUpdate::RemoveSnapshots { snapshot_ids: self.snapshot_ids.clone() }])
            .collect()
    }

    /// Whether all that this removes is in `other` too, or is gone from `table` already.
    pub fn is_part_of(&self, other: &Self, table: &TableMetadata) -> bool {
        let ids: HashSet<_> = other.snapshot_ids.iter().collect();
        self.refs.iter().all(|name| other.refs.contains(name))
            && self.snapshot_ids.iter().all(|id| ids.contains(id) || table.snapshot(*id).is_none())
    }
}
