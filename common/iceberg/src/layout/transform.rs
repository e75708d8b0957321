//! The functions that derive a partition value or a sort key from a column.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Datum, Error, PrimitiveType, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Transform {
    Identity,
    Bucket(u32),
    Truncate(u32),
    Year,
    Month,
    Day,
    Hour,
    Void,
    /// Tables that use it can be read, without pruning by it, but not written.
    Unknown(String),
    /// A transform of several columns, which is treated like an unknown one.
    Composite {
        name: String,
        source_ids: Vec<i32>,
    },
}

impl Transform {
    /// Checks that the transform is defined for a type.
    pub fn check(&self, source: &PrimitiveType) -> Result<()> {
        use PrimitiveType as P;
        let timestamp = source.ticks_per_second().is_some();
        let applies = match self {
            Self::Bucket(n) | Self::Truncate(n) if *n == 0 || i32::try_from(*n).is_err() => {
                return Err(Error::Partition(format!("the number in {self} must be from 1 to {}", i32::MAX)));
            }
            Self::Identity => !matches!(source, P::Variant | P::Geometry { .. } | P::Geography { .. }),
            Self::Bucket(_) => {
                timestamp
                    || matches!(source, P::Int | P::Long | P::Decimal { .. } | P::Date | P::Time)
                    || matches!(source, P::String | P::Uuid | P::Fixed(_) | P::Binary)
            }
            Self::Truncate(_) => matches!(source, P::Int | P::Long | P::Decimal { .. } | P::String | P::Binary),
            Self::Year | Self::Month | Self::Day => timestamp || *source == P::Date,
            Self::Hour => timestamp,
            Self::Void => true,
            Self::Unknown(name) => return Err(Error::Unsupported(format!("the transform '{name}'"))),
            Self::Composite { name, .. } => {
                return Err(Error::Unsupported(format!("the transform '{name}' of several columns")));
            }
        };
        if applies { Ok(()) } else { Err(self.inapplicable(source)) }
    }

    pub(super) fn inapplicable(&self, source: impl fmt::Display) -> Error {
        Error::Partition(format!("{self} does not apply to type {source}"))
    }

    /// The type of the results. `day` gives a date, as other engines write it.
    pub fn result_type(&self, source: &PrimitiveType) -> Result<PrimitiveType> {
        self.check(source)?;
        Ok(match self {
            Self::Bucket(_) | Self::Year | Self::Month | Self::Hour => PrimitiveType::Int,
            Self::Day => PrimitiveType::Date,
            _ => source.clone(),
        })
    }

    /// Transforms one value of type `source`. Only `void` gives `None`.
    pub fn apply(&self, value: &Datum, source: &PrimitiveType) -> Result<Option<Datum>> {
        // Going through the kernel that the writer uses means that pruning cannot disagree with it.
        Ok(Datum::from_array(&self.apply_array(&value.to_array(source)?)?, 0))
    }

    /// What Iceberg's Java library calls the partition field for this transform of a column, in a new table.
    pub fn field_name(&self, column: &str) -> String {
        match self {
            Self::Identity => column.to_owned(),
            Self::Bucket(_) => format!("{column}_bucket"),
            Self::Truncate(_) => format!("{column}_trunc"),
            Self::Void => format!("{column}_null"),
            other => format!("{column}_{other}"),
        }
    }

    pub(crate) fn is_temporal(&self) -> bool {
        matches!(self, Self::Year | Self::Month | Self::Day | Self::Hour)
    }

    /// A result as people read it, such as `2017-11` for a month.
    pub fn to_text(&self, result: &Datum, result_type: &PrimitiveType) -> String {
        match (self, result) {
            (Self::Year, Datum::Int(years)) => format!("{:04}", 1970 + i64::from(*years)),
            (Self::Month, Datum::Int(months)) => {
                format!("{:04}-{:02}", 1970 + months.div_euclid(12), 1 + months.rem_euclid(12))
            }
            (Self::Hour, Datum::Int(hours)) => {
                let day = Datum::Int(hours.div_euclid(24)).to_text(&PrimitiveType::Date);
                format!("{day}-{:02}", hours.rem_euclid(24))
            }
            _ => result.to_text(result_type),
        }
    }
}

impl fmt::Display for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Identity => "identity",
            Self::Bucket(count) => return write!(f, "bucket[{count}]"),
            Self::Truncate(width) => return write!(f, "truncate[{width}]"),
            Self::Year => "year",
            Self::Month => "month",
            Self::Day => "day",
            Self::Hour => "hour",
            Self::Void => "void",
            Self::Unknown(name) | Self::Composite { name, .. } => name,
        })
    }
}

impl From<String> for Transform {
    fn from(text: String) -> Self {
        let lower = text.to_ascii_lowercase();
        let argument = |prefix| lower.strip_prefix(prefix)?.strip_suffix(']')?.trim().parse().ok();
        match lower.as_str() {
            "identity" => Self::Identity,
            "year" => Self::Year,
            "month" => Self::Month,
            "day" => Self::Day,
            "hour" => Self::Hour,
            "void" => Self::Void,
            _ => (argument("bucket[").map(Self::Bucket))
                .or_else(|| argument("truncate[").map(Self::Truncate))
                .unwrap_or(Self::Unknown(text)),
        }
    }
}

impl From<Transform> for String {
    fn from(transform: Transform) -> Self {
        transform.to_string()
    }
}
