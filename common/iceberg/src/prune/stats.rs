//! What may be concluded about a column from recorded metrics. All distrust of other writers lives here.

use crate::geometry::BoundingBox;
use crate::{Datum, PrimitiveType};

/// Facts about one column of one file. `None` means unknown.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ColumnStats {
    /// At most the least value that is neither null nor NaN. It need not occur: strings are cut, zeros widened.
    pub lower: Option<Datum>,
    /// At least the greatest such value.
    pub upper: Option<Datum>,
    /// What a geometry or a geography has in place of those.
    pub area: Option<BoundingBox>,
    /// Nulls and NaNs included.
    pub value_count: Option<i64>,
    pub null_count: Option<i64>,
    /// Always 0 for a type without NaN.
    pub nan_count: Option<i64>,
    /// Bytes in the file.
    pub size: Option<i64>,
}

/// Decodes a pair of recorded bounds, dropping what cannot be relied on.
#[inline(always)]
pub(super) fn trusted_bounds(
    lower: Option<&[u8]>,
    upper: Option<&[u8]>,
    primitive: &PrimitiveType,
) -> (Option<Datum>, Option<Datum>) {
    match (whole_bounds(lower, upper, primitive), primitive) {
        (Some((a, b)), PrimitiveType::Int | PrimitiveType::Date) => {
            (Some(Datum::Int(a as i32)), Some(Datum::Int(b as i32)))
        }
        (Some((a, b)), _) => (Some(Datum::Long(a)), Some(Datum::Long(b))),
        (None, _) => any_trusted_bounds(lower, upper, primitive),
    }
}

/// Those of keys and times, in their usual form. Most filters are on these, and are tried on every file of a table.
#[inline(always)]
pub(super) fn whole_bounds(
    lower: Option<&[u8]>,
    upper: Option<&[u8]>,
    primitive: &PrimitiveType,
) -> Option<(i64, i64)> {
    use PrimitiveType as P;
    let whole = |bytes: &[u8]| match primitive {
        P::Long | P::Timestamp | P::Timestamptz => Some(i64::from_le_bytes(bytes.try_into().ok()?)),
        P::Int | P::Date => Some(i32::from_le_bytes(bytes.try_into().ok()?).into()),
        _ => None,
    };
    whole(lower?).zip(whole(upper?)).filter(|(lower, upper)| lower <= upper)
}

fn any_trusted_bounds(
    lower: Option<&[u8]>,
    upper: Option<&[u8]>,
    primitive: &PrimitiveType,
) -> (Option<Datum>, Option<Datum>) {
    // Java orders UUIDs as signed numbers and Parquet as unsigned bytes, and a bound does not say who wrote it.
    if *primitive == PrimitiveType::Uuid {
        return (None, None);
    }
    let decode = |bytes: Option<&[u8]>| Datum::from_bytes(bytes?, primitive).ok();
    let (lower, upper) = (decode(lower).map(|v| with_zero(v, -0.0)), decode(upper).map(|v| with_zero(v, 0.0)));
    // A writer that let a NaN into one bound may have lost values from the other.
    let has_nan = [&lower, &upper].into_iter().flatten().any(Datum::is_nan);
    if has_nan || lower.as_ref().zip(upper.as_ref()).is_some_and(|(lower, upper)| lower > upper) {
        return (None, None);
    }
    (lower, upper)
}

/// Gives a floating-point zero the sign of `zero`. A range that touches one zero is made to hold both, which is right
/// whether or not the writer and the engine tell them apart.
pub(super) fn with_zero(value: Datum, zero: f32) -> Datum {
    match value {
        Datum::Float(0.0) => Datum::Float(zero),
        Datum::Double(0.0) => Datum::Double(zero.into()),
        other => other,
    }
}
