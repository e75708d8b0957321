//! The statistics files of a table's snapshots. The list repeats each sketch's estimate, so planning opens none of them.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{OtherFields, RefKind, TableMetadata};
use crate::puffin::{DISTINCT_VALUES, SKETCH, SKETCHED_ROWS};
use crate::{Error, Result};

pub(super) const OF_COLUMNS: &str = "statistics";
pub(super) const OF_PARTITIONS: &str = "partition-statistics";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct StatisticsFile {
    pub snapshot_id: i64,
    pub statistics_path: String,
    pub file_size_in_bytes: i64,
    #[serde(flatten)]
    pub other: OtherFields,
}

/// A sketch's estimate of a column's distinct values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DistinctCount {
    pub values: u64,
    /// The rows that the table had then.
    pub rows: Option<i64>,
}

/// What a file of column statistics must also say. Other engines cannot load a table whose list lacks any of it.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
#[expect(dead_code, reason = "only the shape is checked")]
struct Puffin {
    file_footer_size_in_bytes: i64,
    blob_metadata: Vec<Blob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
#[expect(dead_code, reason = "only the shape is checked")]
struct Blob {
    r#type: String,
    snapshot_id: i64,
    sequence_number: i64,
    fields: Vec<i32>,
    properties: Option<crate::Properties>,
}

impl TableMetadata {
    pub fn statistics_files(&self) -> impl Iterator<Item = StatisticsFile> {
        let lists = [OF_COLUMNS, OF_PARTITIONS].into_iter().filter_map(|list| self.other.get(list)?.as_array());
        lists.flatten().filter_map(|file| StatisticsFile::deserialize(file).ok())
    }

    /// The files of column statistics.
    pub fn column_statistics(&self) -> impl Iterator<Item = StatisticsFile> {
        self.listed_statistics().iter().filter_map(|file| StatisticsFile::deserialize(file).ok())
    }

    /// The column statistics of a snapshot, or else of its nearest ancestor that has any.
    pub fn statistics_for(&self, snapshot_id: i64) -> Option<StatisticsFile> {
        StatisticsFile::deserialize(self.nearest_statistics(snapshot_id)?.1).ok()
    }

    /// The estimates in [`Self::statistics_for`], by field id.
    pub fn distinct_counts(&self, snapshot_id: i64) -> HashMap<i32, DistinctCount> {
        let Some((analyzed, file)) = self.nearest_statistics(snapshot_id) else { return HashMap::new() };
        let count = |blob: &Value| {
            let [field] = &blob["fields"].as_array().filter(|_| blob["type"] == SKETCH)?[..] else { return None };
            let source = blob["snapshot-id"].as_i64().and_then(|id| self.snapshot(id)).or(self.snapshot(analyzed));
            let values = blob["properties"][DISTINCT_VALUES].as_str()?.parse().ok()?;
            let noted = blob["properties"][SKETCHED_ROWS].as_str().and_then(|rows| rows.parse().ok());
            let rows = noted.or_else(|| source?.summary_count("total-records"));
            Some((field.as_i64()?.try_into().ok()?, DistinctCount { values, rows }))
        };
        file["blob-metadata"].as_array().into_iter().flatten().filter_map(count).collect()
    }

    /// The snapshots whose statistics some branch goes by. Those would go with them.
    pub fn retained_for_statistics(&self) -> impl Iterator<Item = i64> {
        let branches = self.refs.values().filter(|head| head.kind == RefKind::Branch);
        branches.filter_map(|head| Some(self.nearest_statistics(head.snapshot_id)?.0))
    }

    /// The ancestor whose statistics no branch or tag would go by, if this snapshot got its own.
    pub fn statistics_superseded_at(&self, snapshot_id: i64) -> Option<i64> {
        let analyzed = |id| self.nearest_statistics(id).map(|(analyzed, _)| analyzed);
        let earlier = analyzed(snapshot_id).filter(|earlier| *earlier != snapshot_id)?;
        let is_apart = |head: &i64| self.line_of(*head).all(|snapshot| snapshot.snapshot_id != snapshot_id);
        let mut others = self.refs.values().map(|head| head.snapshot_id).filter(is_apart);
        others.all(|head| analyzed(head) != Some(earlier)).then_some(earlier)
    }

    /// How many blobs the column statistics describe.
    pub fn statistics_blobs(&self) -> usize {
        self.listed_statistics().iter().filter_map(|file| Some(file["blob-metadata"].as_array()?.len())).sum()
    }

    fn listed_statistics(&self) -> &[Value] {
        self.other.get(OF_COLUMNS).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    fn nearest_statistics(&self, snapshot_id: i64) -> Option<(i64, &Value)> {
        let files = self.listed_statistics().iter().filter_map(|file| Some((file["snapshot-id"].as_i64()?, file)));
        let files: HashMap<i64, &Value> = files.collect();
        let mut oldest = None;
        for snapshot in self.line_of(snapshot_id).take_while(|_| !files.is_empty()) {
            if let Some(file) = files.get(&snapshot.snapshot_id) {
                return Some((snapshot.snapshot_id, file));
            }
            oldest = Some(snapshot);
        }
        // Beyond a snapshot that was removed, nothing tells an ancestor from any other that is older.
        let gap = oldest.filter(|snapshot| snapshot.parent_snapshot_id.is_some())?;
        let age = |snapshot: &crate::Snapshot| (snapshot.sequence_number, snapshot.timestamp_ms);
        let older = self.snapshots.iter().filter(|it| age(it) <= age(gap) && files.contains_key(&it.snapshot_id));
        let newest = older.max_by_key(|snapshot| age(snapshot))?.snapshot_id;
        Some((newest, files.get(&newest)?))
    }

    pub(super) fn set_statistics(&mut self, list: &str, file: &StatisticsFile) -> Result<()> {
        let invalid = |error: serde_json::Error| Error::Update(format!("{list}: {error}"));
        if self.snapshot(file.snapshot_id).is_none() {
            return Err(Error::Update(format!("the table has no snapshot {}", file.snapshot_id)));
        }
        let json = serde_json::to_value(file).map_err(invalid)?;
        if list == OF_COLUMNS {
            Puffin::deserialize(&json).map_err(invalid)?;
        }
        self.remove_statistics(list, |id| id == file.snapshot_id);
        match self.other.entry(list).or_insert(Value::Null) {
            Value::Array(files) => files.push(json),
            none => *none = Value::Array(vec![json]),
        }
        Ok(())
    }

    pub(super) fn remove_statistics(&mut self, list: &str, of_snapshot: impl Fn(i64) -> bool) {
        if let Some(files) = self.other.get_mut(list).and_then(Value::as_array_mut) {
            files.retain(|file| !file["snapshot-id"].as_i64().is_some_and(&of_snapshot));
        }
    }
}
