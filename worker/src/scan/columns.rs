//! Finds a table's columns in a data file by field id, never by name or position.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field as ArrowField, FieldRef, Schema, SchemaRef};
use calve_iceberg::Field;
use calve_iceberg::arrow::{evolve, initial_default};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err, not_impl_err};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{CastExpr, Column, lit};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::external;

#[derive(Debug)]
pub(super) struct ByFieldId(Vec<Field>);

impl ByFieldId {
    pub(super) fn new(columns: &[Field]) -> Self {
        Self(columns.to_vec())
    }
}

fn field_id(field: &ArrowField) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

impl PhysicalExprAdapterFactory for ByFieldId {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        if let Some(field) = file.fields().iter().find(|field| field_id(field).is_none()) {
            return not_impl_err!("column {} has no Iceberg field id, and name mapping is not supported", field.name());
        }
        let columns = self.0.iter().zip(table.fields()).map(|(field, output)| find(field, output, &file));
        Ok(Arc::new(FileColumns(columns.collect::<Result<_>>()?)))
    }
}

/// The expression that gives a column of the table from the columns of one file.
fn find(field: &Field, output: &FieldRef, file: &Schema) -> Result<Arc<dyn PhysicalExpr>> {
    let Some((index, stored)) = file.fields().iter().find_position(|stored| field_id(stored) == Some(field.id)) else {
        return Ok(lit(ScalarValue::try_from_array(&initial_default(field, 1).map_err(external)?, 0)?));
    };
    let column = Arc::new(Column::new(stored.name(), index));
    Ok(match (stored.data_type(), output.data_type()) {
        (from, to) if from == to && !to.is_nested() => column,
        // Pruning sees through DataFusion's own cast, so the conversions that keep every value use it.
        (DataType::Int32, DataType::Int64)
        | (DataType::Float32, DataType::Float64)
        | (DataType::Timestamp(_, Some(_)), DataType::Timestamp(_, Some(_))) => {
            Arc::new(CastExpr::new(column, output.data_type().clone(), None))
        }
        _ => Arc::new(Evolve { column, stored: Arc::clone(stored), field: field.clone(), output: Arc::clone(output) }),
    })
}

#[derive(Debug)]
struct FileColumns(Vec<Arc<dyn PhysicalExpr>>);

impl PhysicalExprAdapter for FileColumns {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        expr.transform_up(|expr| {
            let Some(column) = expr.downcast_ref::<Column>() else { return Ok(Transformed::no(expr)) };
            let found =
                self.0.get(column.index()).ok_or_else(|| internal_datafusion_err!("{column} is not scanned"))?;
            Ok(Transformed::yes(Arc::clone(found)))
        })
        .data()
    }
}

/// A file's column in the table's current type, with nested fields matched by id.
#[derive(Debug, Clone)]
struct Evolve {
    column: Arc<dyn PhysicalExpr>,
    stored: FieldRef,
    field: Field,
    output: FieldRef,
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
