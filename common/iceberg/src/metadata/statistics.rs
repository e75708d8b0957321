//! The statistics files that other engines attach to snapshots. Calve keeps the list, and reads none of them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{OtherFields, TableMetadata};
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
