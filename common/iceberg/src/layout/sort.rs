//! Sort orders: how a table asks for the rows of each file to be ordered.

use serde::{Deserialize, Serialize};

use super::partition::transformed_type;
use super::sources::Sources;
use crate::{Result, Schema, Transform};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SortOrder {
    /// 0 is reserved for the unsorted order.
    pub order_id: i32,
    pub fields: Vec<SortField>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "FieldJson", into = "FieldJson")]
pub struct SortField {
    pub transform: Transform,
    pub source_id: i32,
    pub direction: SortDirection,
    pub null_order: NullOrder,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct FieldJson {
    #[serde(flatten)]
    sources: Sources,
    direction: SortDirection,
    null_order: NullOrder,
}

impl TryFrom<FieldJson> for SortField {
    type Error = &'static str;

    fn try_from(FieldJson { sources, direction, null_order }: FieldJson) -> Result<Self, Self::Error> {
        sources.resolve().map(|(source_id, transform)| Self { transform, source_id, direction, null_order })
    }
}

impl From<SortField> for FieldJson {
    fn from(SortField { transform, source_id, direction, null_order }: SortField) -> Self {
        Self { sources: Sources::new(source_id, transform), direction, null_order }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SortDirection {
    #[serde(rename = "asc", alias = "ASC")]
    Ascending,
    #[serde(rename = "desc", alias = "DESC")]
    Descending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NullOrder {
    #[serde(rename = "nulls-first")]
    First,
    #[serde(rename = "nulls-last")]
    Last,
}

impl SortOrder {
    pub fn unsorted() -> Self {
        Self::default()
    }

    pub fn is_unsorted(&self) -> bool {
        self.fields.is_empty()
    }

    /// Checks that rows of `schema` can be sorted this way.
    pub fn validate(&self, schema: &Schema) -> Result<()> {
        self.fields.iter().try_for_each(|field| transformed_type(schema, field.source_id, &field.transform).map(drop))
    }
}
