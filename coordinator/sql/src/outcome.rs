//! What a statement answers, and the wording that statements share.

use std::fmt::Display;

use arrow::array::RecordBatch;
use chrono::{DateTime, SecondsFormat};

use crate::error::plural;
use crate::{Counts, IssuedToken, Rows};

pub enum Outcome {
    Rows(Rows),
    /// `rows` counts the rows written, for statements that write.
    Done {
        message: String,
        rows: Option<u64>,
    },
    /// A MERGE is done.
    Merged(Counts),
    Token(IssuedToken),
    /// A COPY is done: what became of its files, and how many rows it wrote.
    Report(RecordBatch, u64),
}

impl Outcome {
    pub(crate) fn done(message: impl Into<String>) -> Self {
        Self::Done { message: message.into(), rows: None }
    }
}

/// For a statement that succeeds without effect.
pub(crate) fn unchanged(reason: impl Display) -> String {
    format!("{reason}; nothing was changed")
}

/// For `IF EXISTS`.
pub(crate) fn missing(what: impl Display) -> String {
    unchanged(format!("{what} does not exist"))
}

pub(crate) fn created(what: impl Display, is_new: bool) -> String {
    if is_new { format!("{what} created") } else { unchanged(format!("{what} already exists")) }
}

pub(crate) fn dropped(what: impl Display, existed: bool) -> String {
    if existed { format!("{what} dropped") } else { missing(what) }
}

/// As in "1 file" and "2 files".
pub(crate) fn counted<N: Copy + Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", plural(count, "", "s"))
}

/// A time in the JSON of a `SYSTEM$` function. A record has 0 for never.
pub(crate) fn time_text(ms: i64) -> Option<String> {
    let time = DateTime::from_timestamp_millis(ms).filter(|_| ms > 0)?;
    Some(time.to_rfc3339_opts(SecondsFormat::Millis, true))
}
