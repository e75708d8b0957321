//! An expression that takes a part out of its column.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_plan::PhysicalExpr;

use super::{Part, Within, variant};
use crate::functions::VariantFunction::{TypedOrCast, TypedOrTryCast};

/// If the expression is the cast of a variant's path, the values that a scan gives it in their type.
pub fn typed_values(expr: &Arc<dyn PhysicalExpr>) -> Option<Arc<dyn PhysicalExpr>> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    call.args().first().filter(|_| [TypedOrCast.name(), TypedOrTryCast.name()].contains(&call.name())).cloned()
}

#[derive(Debug, Clone)]
pub(in crate::scan) struct Take {
    /// A struct in the type of the part's column, or a variant as its file holds it.
    pub(in crate::scan) column: Arc<dyn PhysicalExpr>,
    pub(in crate::scan) part: Part,
    pub(in crate::scan) output: FieldRef,
}

impl PhysicalExpr for Take {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::clone(&self.output))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let column = self.column.evaluate(batch)?.into_array(batch.num_rows())?;
        let no_struct = || internal_datafusion_err!("{self} needs a struct");
        let part = match &self.part.within {
            Within::Struct(depth) => {
                let only_child = |parent: ArrayRef, _| parent.as_struct_opt()?.columns().first().cloned();
                (0..*depth).try_fold(column, only_child).ok_or_else(no_struct)?
            }
            Within::Variant(steps, form) => {
                variant::take(column.as_struct_opt().ok_or_else(no_struct)?, steps, form)
                    .map_err(|error| crate::external(error).context(format!("column \"{}\"", self.part.column.name)))?
            }
        };
        Ok(part.into())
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

impl fmt::Display for Take {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "take({}, {})", self.column, self.part.name)
    }
}

impl PartialEq for Take {
    fn eq(&self, other: &Self) -> bool {
        self.column.eq(&other.column) && self.part == other.part
    }
}

impl Eq for Take {}

impl Hash for Take {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.column, &self.part.name).hash(state);
    }
}
