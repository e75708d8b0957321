//! Decides whether a predicate can match, given what some rows' columns may hold. Manifests, partitions and files
//! differ only in how they arrive at that.

use std::cmp::Ordering;
use std::mem::discriminant;

use super::stats::with_zero;
use super::{ColumnStats, Op, Predicate};
use crate::Datum;
use crate::geometry::BoundingBox;

/// What a column may hold.
#[derive(Clone)]
pub(crate) struct Domain {
    pub(super) null: bool,
    pub(super) nan: bool,
    /// Values that are neither. The bounds are about these.
    pub(super) ordinary: bool,
    pub(super) lower: Option<Datum>,
    pub(super) upper: Option<Datum>,
    /// The bounds of geometries.
    pub(super) area: Option<BoundingBox>,
}

impl Domain {
    pub(crate) const ANYTHING: Self =
        Self { null: true, nan: true, ordinary: true, lower: None, upper: None, area: None };

    pub(super) fn exactly(value: Option<Datum>) -> Self {
        let (null, nan) = (value.is_none(), value.as_ref().is_some_and(Datum::is_nan));
        let (lower, upper) = (value.clone().map(|v| with_zero(v, -0.0)), value.map(|v| with_zero(v, 0.0)));
        Self { null, nan, ordinary: !null && !nan, lower, upper, area: None }
    }

    /// What either may hold, and anything between.
    pub(crate) fn union(self, other: Self) -> Self {
        let (null, nan, ordinary) = (self.null || other.null, self.nan || other.nan, self.ordinary || other.ordinary);
        let outer = |ours: Option<Datum>, theirs: Option<Datum>, side| match (self.ordinary, other.ordinary) {
            (true, true) => ours.zip(theirs).and_then(|(a, b)| Some(if a.partial_cmp(&b)? == side { a } else { b })),
            (true, false) => ours,
            (false, _) => theirs,
        };
        let lower = outer(self.lower, other.lower, Ordering::Less);
        Self { null, nan, ordinary, lower, upper: outer(self.upper, other.upper, Ordering::Greater), area: None }
    }

    /// Whether both may hold the same value, where null equals null and NaN equals NaN.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let is_above =
            |a: &Self, b: &Self| a.lower.as_ref().zip(b.upper.as_ref()).is_some_and(|(low, high)| low > high);
        (self.null && other.null)
            || (self.nan && other.nan)
            || (self.ordinary && other.ordinary && !is_above(self, other) && !is_above(other, self))
    }

    fn may_match(&self, leaf: &Predicate, sorted: &[&Datum]) -> bool {
        let Self { null, nan, ordinary, lower, upper, area } = self;
        // How a bound compares with a value. An unknown bound, or a NaN value, gives no answer.
        let order =
            |bound: &Option<Datum>, value: &Datum| bound.as_ref().filter(|_| !value.is_nan())?.partial_cmp(value);
        let above = |value: &Datum| order(lower, value) == Some(Ordering::Greater);
        let below = |value: &Datum| order(upper, value) == Some(Ordering::Less);
        let only = |value: &Datum| lower.as_ref() == Some(value) && lower == upper;
        match leaf {
            Predicate::IsNull(_) => *null,
            Predicate::NotNull(_) => *nan || *ordinary,
            Predicate::IsNan(_) => *nan,
            Predicate::NotNan(_) => *ordinary,
            // A NaN may sort at either end, and equals no other number.
            Predicate::Compare { op, value, .. } if *nan && (*op != Op::Eq || value.is_nan()) => true,
            Predicate::In { .. } if *nan && sorted.last().is_some_and(|value| value.is_nan()) => true,
            Predicate::NotIn { .. } if *nan => true,
            _ if !*ordinary => false,
            Predicate::Compare { op, value, .. } => match op {
                Op::Eq => !above(value) && !below(value),
                Op::NotEq => !only(value),
                Op::Lt => order(lower, value).is_none_or(Ordering::is_lt),
                Op::LtEq => !above(value),
                Op::Gt => order(upper, value).is_none_or(Ordering::is_gt),
                Op::GtEq => !below(value),
            },
            Predicate::In { .. } => sorted.get(sorted.partition_point(|value| above(value))).is_some_and(|v| !below(v)),
            Predicate::NotIn { .. } => !sorted.get(sorted.partition_point(|v| above(v))).is_some_and(|v| only(v)),
            Predicate::StartsWith { prefix, .. } => {
                head(lower, prefix).is_none_or(Ordering::is_le) && head(upper, prefix).is_none_or(Ordering::is_ge)
            }
            Predicate::NotStartsWith { prefix, .. } => {
                [lower, upper].into_iter().any(|bound| head(bound, prefix) != Some(Ordering::Equal))
            }
            Predicate::Intersects { area: wanted, .. } => area.is_none_or(|area| area.may_meet(wanted)),
            Predicate::True | Predicate::False | Predicate::And(_) | Predicate::Or(_) => true,
        }
    }
}

/// How the start of a string bound compares with a prefix.
fn head(bound: &Option<Datum>, prefix: &str) -> Option<Ordering> {
    let Some(Datum::String(bound)) = bound else { return None };
    Some(bound.as_bytes()[..bound.len().min(prefix.len())].cmp(prefix.as_bytes()))
}

impl From<ColumnStats> for Domain {
    #[inline(always)]
    fn from(stats: ColumnStats) -> Self {
        let special = stats.null_count.unwrap_or(0).checked_add(stats.nan_count.unwrap_or(0));
        let all_null = stats.value_count.is_some() && stats.value_count == stats.null_count;
        Self {
            null: stats.null_count != Some(0),
            nan: stats.nan_count != Some(0) && !all_null,
            ordinary: stats.value_count.is_none() || stats.value_count != special,
            lower: stats.lower,
            upper: stats.upper,
            area: stats.area,
        }
    }
}

/// A predicate whose columns have been looked up, once, as some `C`.
pub(super) enum Bound<'a, C> {
    Constant(bool),
    And(Vec<Self>),
    Or(Vec<Self>),
    Leaf {
        column: C,
        leaf: &'a Predicate,
        /// The values of an IN list, for binary search.
        sorted: Vec<&'a Datum>,
    },
}

impl<'a, C> Bound<'a, C> {
    /// A leaf whose column `find` does not know can match anything.
    pub(super) fn new(predicate: &'a Predicate, find: &impl Fn(i32) -> Option<C>) -> Self {
        let mut sorted = Vec::new();
        match predicate {
            Predicate::False => return Self::Constant(false),
            Predicate::And(parts) => return Self::And(parts.iter().map(|part| Self::new(part, find)).collect()),
            Predicate::Or(parts) => return Self::Or(parts.iter().map(|part| Self::new(part, find)).collect()),
            Predicate::In { values, .. } | Predicate::NotIn { values, .. } => {
                let mixed = values.windows(2).any(|pair| discriminant(&pair[0]) != discriminant(&pair[1]));
                // Even a null is outside an empty list.
                if mixed || values.is_empty() {
                    return Self::Constant(mixed || matches!(predicate, Predicate::NotIn { .. }));
                }
                sorted.extend(values);
                sorted.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
            }
            _ => {}
        }
        match predicate.field_id().and_then(find) {
            Some(column) => Self::Leaf { column, leaf: predicate, sorted },
            None => Self::Constant(true),
        }
    }

    pub(super) fn may_match(&self, domain: &impl Fn(&C) -> Domain) -> bool {
        match self {
            Self::Constant(answer) => *answer,
            Self::And(parts) => parts.iter().all(|part| part.may_match(domain)),
            Self::Or(parts) => parts.iter().any(|part| part.may_match(domain)),
            Self::Leaf { column, leaf, sorted } => domain(column).may_match(leaf, sorted),
        }
    }
}
