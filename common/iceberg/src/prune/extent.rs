//! What is certain of a column's values in a file, for answers that read no row.
//!
//! The specification lets a bound be wider than the values, and a manifest does not say who measured it. So a bound is
//! taken for a value only where that follows from the specification, or in a file that Calve named.

use super::ScanFile;
use crate::file_name::OWN_SUFFIX;
use crate::{Datum, Field, Schema, Transform};

/// `None` means unknown. Deleted rows count as any other.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extent {
    /// How many values are not null.
    pub values: Option<u64>,
    /// They all lie within these, so none is NaN.
    pub lower: Option<Datum>,
    pub upper: Option<Datum>,
    is_tight: bool,
}

impl Extent {
    /// Whether some row holds this one of its bounds. That of a zero does not tell the sign.
    pub fn holds(&self, bound: &Datum) -> bool {
        self.is_tight && !matches!(bound, Datum::Float(0.0) | Datum::Double(0.0))
    }
}

impl ScanFile {
    /// `field` is a top-level column of `schema`.
    pub fn extent(&self, schema: &Schema, field: &Field) -> Extent {
        let file = self.file();
        let (Some(primitive), Ok(rows)) = (field.field_type.as_primitive(), u64::try_from(file.record_count)) else {
            return Extent::default();
        };
        let mut keys = self.spec.fields.iter().zip(&file.partition).filter(|_| !primitive.is_floating());
        match keys.find(|(key, _)| key.transform == Transform::Identity && key.source_id == field.id) {
            _ if rows == 0 => return Extent { values: Some(0), ..Extent::default() },
            Some((_, None)) => return Extent { values: Some(0), ..Extent::default() },
            Some((_, Some(value))) if let Some(value) = value.clone().promote(primitive) => {
                return Extent { values: Some(rows), lower: Some(value.clone()), upper: Some(value), is_tight: true };
            }
            _ => (),
        }
        // A file that lacks the column has no metrics for it, and its rows take a default.
        let stats = self.index.column(schema, field.id).map(|column| column.stats(self.position)).unwrap_or_default();
        let nulls = stats.null_count.filter(|_| stats.value_count == Some(file.record_count));
        let values = nulls.and_then(|nulls| rows.checked_sub(nulls.try_into().ok()?));
        let (lower, upper) = if stats.nan_count == Some(0) { (stats.lower, stats.upper) } else { (None, None) };
        let may_be_cut = matches!(lower.as_ref().or(upper.as_ref()), Some(Datum::String(_) | Datum::Bytes(_)));
        let is_tight = !may_be_cut && values > Some(0) && (lower == upper || file.path.ends_with(OWN_SUFFIX));
        Extent { values, lower, upper, is_tight }
    }
}
