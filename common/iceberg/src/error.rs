//! What can go wrong with a table's files, definitions and values.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The crate reads bytes, not files, so the caller adds the file's name to the `Corrupt` errors.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("invalid table metadata: {0}")]
    CorruptMetadata(String),
    #[error("invalid manifest or manifest list: {0}")]
    CorruptManifest(String),
    /// Files that are each well formed, and contradict each other.
    #[error("invalid snapshot: {0}")]
    CorruptSnapshot(String),
    #[error("invalid Puffin file: {0}")]
    CorruptPuffin(String),
    #[error("invalid deletion vector: {0}")]
    CorruptVector(String),
    #[error("invalid theta sketch: {0}")]
    CorruptSketch(String),
    /// A snapshot, time, branch or tag that the table does not have.
    #[error("{0}")]
    NoVersion(String),
    /// Valid Iceberg that Calve cannot handle yet.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// A column's definition, or the data offered for it.
    #[error("column \"{column}\": {problem}")]
    Column { column: String, problem: String },
    #[error("invalid schema: {0}")]
    Schema(String),
    #[error("invalid partitioning: {0}")]
    Partition(String),
    #[error("{value} is not a valid {expected}")]
    Value { value: String, expected: String },
    #[error("invalid variant: {0}")]
    Variant(String),
    #[error("invalid geometry: {0}")]
    Geometry(String),
    #[error(
        "{0} and {1} differ in their kind, CRS or edges, and Calve converts no coordinates; to use them as they are, \
         pass ST_ASWKB of one to TO_GEOMETRY or TO_GEOGRAPHY"
    )]
    Spaces(String, String),
    #[error("invalid JSON: {0}")]
    Json(serde_json::Error),
    #[error(
        "the file has no Iceberg field ids, and the table has no name mapping; set the table property \
         'schema.name-mapping.default'"
    )]
    NoFieldIds,
    #[error("table property '{name}' cannot be '{value}': expected {expected}")]
    Property { name: String, value: String, expected: String },
    /// The table has moved on since the change was prepared. Preparing it again may succeed.
    #[error("the table changed meanwhile: {0}")]
    Conflict(String),
    /// A change that is wrong whatever the table's state.
    #[error("invalid table update: {0}")]
    Update(String),
    #[error("invalid view: {0}")]
    View(String),
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
}

impl Error {
    pub(crate) fn column(column: &str, problem: impl Display) -> Self {
        Self::Column { column: column.to_owned(), problem: problem.to_string() }
    }

    pub(crate) fn value(value: impl Display, expected: impl Display) -> Self {
        Self::Value { value: excerpt(&value.to_string()), expected: expected.to_string() }
    }

    #[cold]
    pub(crate) fn manifest(reason: impl Display) -> Self {
        Self::CorruptManifest(reason.to_string())
    }

    pub(crate) fn metadata(reason: impl Display) -> Self {
        Self::CorruptMetadata(reason.to_string())
    }
}

/// Shortens a value for a message, which has to fit a gRPC trailer.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
