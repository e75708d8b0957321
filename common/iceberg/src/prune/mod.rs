//! Skipping the manifests and files that cannot hold a row that matches a filter.

mod columns;
mod evaluate;
mod extent;
mod file;
mod index;
mod project;
mod stats;
mod summaries;

pub(crate) use evaluate::Domain;
pub use extent::Extent;
pub use file::{IndexedFile, ScanFile};
pub use index::{IndexedColumn, ManifestIndex};
pub use stats::ColumnStats;
pub use summaries::ManifestFilter;

use crate::Datum;
use crate::geometry::BoundingBox;

/// A filter on rows, with SQL's treatment of nulls: only `IsNull` matches one.
///
/// There is no negation, so replacing any part with `True` can only keep more files. Values have the representation
/// of their column's type. A part on a column that the schema lacks, or with another representation, prunes nothing.
///
/// Pruning is right whether the engine puts a NaN above or below the other values, and whether or not it takes -0.0
/// to equal 0.0.
#[derive(Clone, Debug, PartialEq)]
pub enum Predicate {
    True,
    False,
    And(Vec<Predicate>),
    Or(Vec<Predicate>),
    Compare { field_id: i32, op: Op, value: Datum },
    In { field_id: i32, values: Vec<Datum> },
    NotIn { field_id: i32, values: Vec<Datum> },
    IsNull(i32),
    NotNull(i32),
    IsNan(i32),
    NotNan(i32),
    StartsWith { field_id: i32, prefix: String },
    NotStartsWith { field_id: i32, prefix: String },
    Intersects { field_id: i32, area: BoundingBox },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
}

impl Predicate {
    /// The conjunction, with constants folded.
    pub fn and(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::fold(parts, Self::True, Self::False, Self::And)
    }

    /// The disjunction, with constants folded.
    pub fn or(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::fold(parts, Self::False, Self::True, Self::Or)
    }

    fn fold(parts: impl IntoIterator<Item = Self>, neutral: Self, decisive: Self, join: fn(Vec<Self>) -> Self) -> Self {
        let mut parts: Vec<Self> = parts.into_iter().filter(|part| *part != neutral).collect();
        match parts.len() {
            _ if parts.contains(&decisive) => decisive,
            0 | 1 => parts.pop().unwrap_or(neutral),
            _ => join(parts),
        }
    }

    /// The column that a leaf tests.
    fn field_id(&self) -> Option<i32> {
        match self {
            Self::True | Self::False | Self::And(_) | Self::Or(_) => None,
            Self::Compare { field_id, .. }
            | Self::In { field_id, .. }
            | Self::NotIn { field_id, .. }
            | Self::IsNull(field_id)
            | Self::NotNull(field_id)
            | Self::IsNan(field_id)
            | Self::NotNan(field_id)
            | Self::Intersects { field_id, .. }
            | Self::StartsWith { field_id, .. }
            | Self::NotStartsWith { field_id, .. } => Some(*field_id),
        }
    }
}
