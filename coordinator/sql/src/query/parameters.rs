//! The values that a client binds to `?` and `$1`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::metadata::{FieldMetadata, ScalarAndMetadata};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{ParamValues, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::{Result, result};

/// The position, from 0, of the parameter that is written `$1`, `$2` and so on.
pub(crate) fn parameter_index(id: &str) -> Option<usize> {
    id.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

/// Where the statement suggests no type, clients are told text, which every driver can send.
pub(crate) fn parameter_schema(types: Vec<Option<FieldRef>>) -> SchemaRef {
    let text = Arc::new(Field::new("", DataType::Utf8, true));
    let fields = types
        .iter()
        .zip(1..)
        .map(|(field, number)| result::column(&format!("${number}"), field.as_ref().unwrap_or(&text)));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// The type that all uses of a parameter agree on. DataFusion's `get_parameter_fields` fails where they differ, as in
/// `id = $1 OR price = $1`, though a value may well suit both.
fn inferred(plan: &LogicalPlan) -> Result<HashMap<String, Option<FieldRef>>> {
    let mut uses: HashMap<String, Vec<FieldRef>> = HashMap::new();
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|whole| {
            whole.apply(|expr| {
                if let Expr::Placeholder(parameter) = expr {
                    let typed = parameter.field.iter().filter(|field| !field.data_type().is_null());
                    uses.entry(parameter.id.clone()).or_default().extend(typed.cloned());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    let agreed = |mut fields: Vec<FieldRef>| {
        let last = fields.pop()?;
        let is_same = |field: &FieldRef| {
            field.data_type() == last.data_type() && field.extension_type_name() == last.extension_type_name()
        };
        fields.iter().all(is_same).then_some(last)
    };
    Ok(uses.into_iter().map(|(id, fields)| (id, agreed(fields))).collect())
}

/// The types that a plan suggests, by the parameters' ids. JDBC binds a value of no other type, so where DataFusion
/// infers none, a cast's counts, and a limit is a number.
pub(super) fn suggested(plan: &LogicalPlan) -> Result<HashMap<String, Option<FieldRef>>> {
    let mut types = inferred(plan)?;
    let mut suggest = |expr: &Expr, data_type: &DataType| {
        if let Expr::Placeholder(parameter) = expr
            && (data_type.is_primitive() || *data_type == DataType::Boolean)
            && let Some(slot @ None) = types.get_mut(&parameter.id)
        {
            *slot = Some(Arc::new(Field::new("", data_type.clone(), true)));
        }
    };
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Limit(limit) = node {
            limit.skip.iter().chain(&limit.fetch).for_each(|count| suggest(count, &DataType::Int64));
        }
        node.apply_expressions(|whole| {
            whole.apply(|expr| {
                if let Expr::Cast(cast) = expr {
                    suggest(&cast.expr, cast.field.data_type());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(types)
}

pub(super) fn bind(plan: LogicalPlan, parameters: Option<(&RecordBatch, usize)>) -> Result<LogicalPlan> {
    let mut values = HashMap::new();
    for (id, suggested) in inferred(&plan)? {
        let bound = parameters.filter(|(batch, row)| *row < batch.num_rows());
        let bound = bound.and_then(|(batch, row)| Some((batch.columns().get(parameter_index(&id)?)?, row)));
        let value = match (bound, &suggested) {
            (Some((column, row)), _) => ScalarValue::try_from_array(column, row)?,
            (None, Some(field)) => ScalarValue::try_new_null(field.data_type())?,
            (None, None) => ScalarValue::Null,
        };
        let metadata =
            suggested.map(|field| FieldMetadata::from(field.as_ref())).filter(|metadata| !metadata.is_empty());
        values.insert(id.trim_start_matches('$').to_owned(), ScalarAndMetadata::new(value, metadata));
    }
    Ok(if values.is_empty() { plan } else { plan.replace_params_with_values(&ParamValues::Map(values))? })
}
