//! Sort orders: how a table asks for the rows of each file to be ordered.

use serde::{Deserialize, Serialize};

use super::partition::transformed_type;
use crate::{Result, Schema, Transform};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SortOrder {
    /// 0 is reserved for the unsorted order.
    pub order_id: i32,
    pub fields: Vec<SortField>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SortField {
    pub transform: Transform,
    pub source_id: i32,
    pub direction: SortDirection,
    pub null_order: NullOrder,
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
