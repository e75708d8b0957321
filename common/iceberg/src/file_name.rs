//! The names of Calve's data files, which say what a manifest has no field for.
//!
//! A name is `UUID[-rRUN][-bFILTERS]-calve.parquet`, and its UUID has the time at which the file was begun.

use std::fmt;

use itertools::Itertools;
use uuid::Uuid;
use uuid::fmt::Hyphenated;

/// Promises that the bounds of numbers, times and booleans in the file's entry are its least and greatest values.
pub(crate) const OWN_SUFFIX: &str = "-calve.parquet";

/// Files that were cut from one sorted stream, so that sorting them together again would gain nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Run {
    pub id: u64,
    pub order_id: i32,
    /// How often its rows were sorted with only a part of those that they overlap.
    pub level: u8,
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}_{}_{}", self.id, self.order_id, self.level)
    }
}

impl Run {
    pub fn parse(text: &str) -> Option<Self> {
        let (id, order_id, level) = text.split('_').collect_tuple()?;
        Some(Self {
            id: u64::from_str_radix(id, 16).ok()?,
            order_id: order_id.parse().ok()?,
            level: level.parse().ok()?,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub run: Option<Run>,
    /// The columns that have Bloom filters, as [`filter_bits`] gives them.
    pub filters: u64,
}

/// Two columns may share a bit. An old file then keeps only the first one's filter, and a lookup reads it.
pub fn filter_bits(field_ids: impl IntoIterator<Item = i32>) -> u64 {
    field_ids.into_iter().fold(0, |bits, id| bits | 1 << id.rem_euclid(64))
}

impl Marks {
    /// A new name for a data file whose metrics come from [`crate::metrics::MetricsCollector`].
    pub fn new_name(self) -> String {
        let run = self.run.map(|run| format!("-r{run}")).unwrap_or_default();
        let filters = if self.filters == 0 { String::new() } else { format!("-b{:x}", self.filters) };
        format!("{}{run}{filters}{OWN_SUFFIX}", Uuid::now_v7())
    }

    /// None are found on another writer's file.
    pub fn of(path: &str) -> Self {
        let marks = last_part(path).strip_suffix(OWN_SUFFIX).and_then(|name| name.get(Hyphenated::LENGTH..));
        let mark = |letter| marks?.split('-').find_map(|mark| mark.strip_prefix(letter));
        let filters = mark('b').and_then(|bits| u64::from_str_radix(bits, 16).ok());
        Self { run: mark('r').and_then(Run::parse), filters: filters.unwrap_or(0) }
    }
}

/// When Calve began a data or delete file, in milliseconds since the Unix epoch.
pub fn begun_ms(path: &str) -> Option<i64> {
    let id = Uuid::try_parse(last_part(path).get(..Hyphenated::LENGTH)?).ok().filter(|id| id.get_version_num() == 7)?;
    let (seconds, nanos) = id.get_timestamp()?.to_unix();
    (seconds * 1000 + u64::from(nanos) / 1_000_000).try_into().ok()
}

pub fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The number of a metadata file, which each commit raises by one.
pub fn metadata_number(path: &str) -> Option<u32> {
    last_part(path).trim_start_matches('v').split(['-', '.']).next()?.parse().ok()
}
