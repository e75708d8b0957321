//! An expression that gives a file's column in the table's type, with nested fields matched by id.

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

use crate::external;

#[derive(Debug, Clone)]
pub(super) struct Evolve {
    pub(super) column: Arc<dyn PhysicalExpr>,
    pub(super) stored: FieldRef,
    pub(super) field: Field,
    pub(super) output: FieldRef,
}

impl PhysicalExpr for Evolve {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::clone(&self.output))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let array = self.column.evaluate(batch)?.into_array(batch.num_rows())?;
        Ok(evolve(&array, &self.stored, &self.field).map_err(external)?.into())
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

impl fmt::Display for Evolve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "evolve({})", self.column)
    }
}

impl PartialEq for Evolve {
    fn eq(&self, other: &Self) -> bool {
        self.column.eq(&other.column) && self.output == other.output
    }
}

impl Eq for Evolve {}

impl Hash for Evolve {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.column, &self.output).hash(state);
    }
}
