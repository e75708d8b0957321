//! Snapshots, and the branches and tags that name them.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use super::OtherFields;

pub const MAIN_BRANCH: &str = "main";
/// In the summary of a snapshot that only rewrites files: the last one before it that changed any row.
pub(crate) const ROWS_OF: &str = "calve.rows-of";
/// In the summary of a branch's snapshot: the rows of `main` that it descends from, which outlasts those in between.
pub(crate) const BRANCHED_FROM: &str = "calve.branched-from";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    #[serde(deserialize_with = "id")]
    pub snapshot_id: i64,
    #[serde(default, deserialize_with = "optional_id", skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    /// 0 for a snapshot made under format version 1.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub sequence_number: i64,
    pub timestamp_ms: i64,
    /// Absent only where `manifests` is present.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest_list: Option<String>,
    /// Early v1 writers named the manifests here. See [`crate::ManifestFile::from_manifest`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifests: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub summary: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_rows: Option<i64>,
    #[serde(flatten)]
    pub other: OtherFields,
}

/// Some writers draw ids from all 64 bits and print them unsigned. Such an id is the `long` with the same bits.
pub fn parse_snapshot_id(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| text.parse().ok().map(u64::cast_signed))
}

fn id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    optional_id(deserializer)?.ok_or_else(|| D::Error::custom("a snapshot id is null"))
}

pub(super) fn optional_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    let Some(number) = Option::<serde_json::Number>::deserialize(deserializer)? else { return Ok(None) };
    let id = number.as_i64().or(number.as_u64().map(u64::cast_signed));
    id.map(Some).ok_or_else(|| D::Error::custom(format!("{number} is not a snapshot id")))
}

fn is_zero(number: &i64) -> bool {
    *number == 0
}

impl Snapshot {
    pub fn operation(&self) -> Option<&str> {
        self.summary.get("operation").map(String::as_str)
    }

    /// Two snapshots of a table for which this is equal have the same rows.
    pub fn rows_id(&self) -> i64 {
        let noted = self.summary.get(ROWS_OF).filter(|_| self.operation() == Some("replace"));
        noted.and_then(|id| id.parse().ok()).unwrap_or(self.snapshot_id)
    }

    /// Whether it has the rows of `earlier`, or says that it descends from those.
    pub fn follows(&self, earlier: &Self) -> bool {
        [Some(self.rows_id()), self.summary_count(BRANCHED_FROM)].contains(&Some(earlier.rows_id()))
    }

    /// A number from the summary, such as `total-records`.
    pub fn summary_count(&self, name: &str) -> Option<i64> {
        self.summary.get(name)?.parse().ok().filter(|count| *count >= 0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SnapshotRef {
    #[serde(deserialize_with = "id")]
    pub snapshot_id: i64,
    #[serde(rename = "type")]
    pub kind: RefKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_snapshots_to_keep: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_snapshot_age_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_ref_age_ms: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RefKind {
    Branch,
    Tag,
}

impl SnapshotRef {
    pub fn new(kind: RefKind, snapshot_id: i64) -> Self {
        Self { snapshot_id, kind, min_snapshots_to_keep: None, max_snapshot_age_ms: None, max_ref_age_ms: None }
    }
}

/// The moment at which a snapshot became the current one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SnapshotLogEntry {
    pub timestamp_ms: i64,
    #[serde(deserialize_with = "id")]
    pub snapshot_id: i64,
}
