//! Time travel: which snapshot a read sees, and with which schema.

use std::sync::Arc;

use chrono::{DateTime, SecondsFormat};
use itertools::Itertools;

use super::{MAIN_BRANCH, RefKind, Snapshot, TableMetadata};
use crate::error::excerpt;
use crate::{Error, Result, Schema};

/// How many snapshots or names an error lists.
const LISTED: usize = 10;

/// A state of a table. Times are milliseconds since the Unix epoch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Version {
    #[default]
    Current,
    Snapshot(i64),
    /// The state that the snapshot changed: its parent.
    BeforeSnapshot(i64),
    /// With what was committed in that very millisecond.
    Time(i64),
    BeforeTime(i64),
    /// A branch or a tag.
    Ref(String),
}

impl TableMetadata {
    /// The snapshot to read, which an empty table lacks, and the schema to read it with. A branch can still be written
    /// to, so it has the table's current schema. Any other past state has the schema of its time.
    pub fn at(&self, version: &Version) -> Result<(Option<Arc<Snapshot>>, Arc<Schema>)> {
        let snapshot = match version {
            Version::Current => return Ok(self.head_of(MAIN_BRANCH)),
            Version::Ref(name) => match self.refs.get(name) {
                Some(tag) if tag.kind == RefKind::Tag => self.existing(tag.snapshot_id)?,
                None if name != MAIN_BRANCH => return Err(self.no_ref(name)),
                _ => return Ok(self.head_of(name)),
            },
            Version::Snapshot(id) => self.existing(*id)?,
            Version::BeforeSnapshot(id) => {
                let child = self.existing(*id)?;
                if is_first(child) {
                    return Ok((None, self.schema_of(child)?));
                }
                let gone = || Error::NoVersion(format!("the state before snapshot {id} is no longer kept"));
                child.parent_snapshot_id.and_then(|parent| self.snapshot(parent)).ok_or_else(gone)?
            }
            Version::Time(ms) => self.current_at(*ms, format!("at {}", time(*ms)))?,
            Version::BeforeTime(ms) => self.current_at(ms.saturating_sub(1), format!("before {}", time(*ms)))?,
        };
        Ok((Some(snapshot.clone()), self.schema_of(snapshot)?))
    }

    fn head_of(&self, branch: &str) -> (Option<Arc<Snapshot>>, Arc<Schema>) {
        (self.snapshot_of_ref(branch).cloned(), self.current_schema.clone())
    }

    /// Early writers did not record a snapshot's schema.
    fn schema_of(&self, snapshot: &Snapshot) -> Result<Arc<Schema>> {
        let Some(id) = snapshot.schema_id else { return Ok(self.current_schema.clone()) };
        let missing = || Error::metadata(format!("schema {id} of snapshot {} is missing", snapshot.snapshot_id));
        self.schema(id).cloned().ok_or_else(missing)
    }

    fn existing(&self, id: i64) -> Result<&Arc<Snapshot>> {
        self.snapshot(id).ok_or_else(|| {
            let newest = self.snapshots.iter().sorted_by_key(|snapshot| snapshot.timestamp_ms).rev().take(LISTED);
            Error::NoVersion(match newest.map(|snapshot| snapshot.snapshot_id).join(", ") {
                ids if ids.is_empty() => format!("there is no snapshot {id}; the table has none"),
                ids => format!("there is no snapshot {id}; the newest are {ids}"),
            })
        })
    }

    fn no_ref(&self, name: &str) -> Error {
        let others = self.refs.keys().map(String::as_str).filter(|name| *name != MAIN_BRANCH);
        let names = [MAIN_BRANCH].into_iter().chain(others).take(LISTED).map(excerpt).join("', '");
        let more = if self.refs.len() > LISTED { " and more" } else { "" };
        Error::NoVersion(format!("there is no branch or tag '{}'; the table has '{names}'{more}", excerpt(name)))
    }

    /// Goes by the log. After a rollback, parents and their times tell another story than readers saw back then.
    fn current_at(&self, ms: i64, asked: String) -> Result<&Arc<Snapshot>> {
        let entry = self.snapshot_log.iter().rfind(|entry| entry.timestamp_ms <= ms);
        entry.and_then(|entry| self.snapshot(entry.snapshot_id)).ok_or_else(|| {
            let oldest = self.snapshot_log.iter().find(|entry| self.snapshot(entry.snapshot_id).is_some());
            Error::NoVersion(match (entry, oldest) {
                (Some(entry), _) => format!("snapshot {}, which was current {asked}, has expired", entry.snapshot_id),
                (None, Some(oldest)) => {
                    format!("there is no snapshot {asked}; the oldest time to read is {}", time(oldest.timestamp_ms))
                }
                (None, None) => format!("there is no snapshot {asked}; the table's history is empty"),
            })
        })
    }
}

/// Whether the table was empty before. Some writers forget a parent when it expires, so having none is no proof.
fn is_first(snapshot: &Snapshot) -> bool {
    let count = |name| snapshot.summary_count(name).unwrap_or(0);
    snapshot.parent_snapshot_id.is_none_or(|parent| parent == -1)
        && snapshot.sequence_number <= 1
        && count("total-data-files") <= count("added-data-files")
        && count("deleted-data-files") == 0
}

fn time(ms: i64) -> String {
    let text = DateTime::from_timestamp_millis(ms).map(|time| time.to_rfc3339_opts(SecondsFormat::Millis, true));
    text.unwrap_or_else(|| format!("{ms} ms from 1970"))
}
