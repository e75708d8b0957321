//! An expression that makes a wanted column from one of a file's, where a cast cannot.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use calve_iceberg::Field;
use calve_iceberg::arrow::evolve;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_plan::PhysicalExpr;

use super::Part;
use crate::external;

#[derive(Debug, Clone)]
pub(super) struct Adapt {
    pub(super) column: Arc<dyn PhysicalExpr>,
    pub(super) how: How,
    pub(super) output: FieldRef,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum How {
    /// To the table's type, with nested fields matched by id.
    Evolve {
        stored: FieldRef,
        field: Field,
    },
    Take(Part),
}

impl PhysicalExpr for Adapt {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::clone(&self.output))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let array = self.column.evaluate(batch)?.into_array(batch.num_rows())?;
        Ok(ColumnarValue::Array(match &self.how {
            How::Evolve { stored, field } => evolve(&array, stored, field).map_err(external)?,
            How::Take(part) => part.take(array)?,
        }))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.column]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        let column = children.pop().ok_or_else(|| internal_datafusion_err!("{self} needs its column"))?;
        Ok(Arc::new(Self { column, ..Self::clone(&self) }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Adapt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.how {
            How::Evolve { .. } => write!(f, "evolve({})", self.column),
            How::Take(part) => write!(f, "take({}, {})", self.column, part.name),
        }
    }
}

impl PartialEq for Adapt {
    fn eq(&self, other: &Self) -> bool {
        self.column.eq(&other.column) && self.how == other.how && self.output == other.output
    }
}

impl Eq for Adapt {}

impl Hash for Adapt {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.column, &self.output).hash(state);
    }
}
