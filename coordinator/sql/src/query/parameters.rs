//! The values that a client binds to `?` and `$1`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::metadata::{FieldMetadata, ScalarAndMetadata};
use datafusion::common::{ParamValues, ScalarValue};
use datafusion::logical_expr::LogicalPlan;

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

pub(super) fn bind(plan: LogicalPlan, parameters: Option<(&RecordBatch, usize)>) -> Result<LogicalPlan> {
    let mut values = HashMap::new();
    for (id, suggested) in plan.get_parameter_fields()? {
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
