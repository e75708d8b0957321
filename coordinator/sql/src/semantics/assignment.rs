//! Variants and geometries on their way into a column. The writer sees only bytes, so what they are is settled here.

use arrow::datatypes::DataType;
use calve_iceberg::arrow::{check_spaces, is_variant, sql_field};
use calve_iceberg::geometry::Space;
use calve_iceberg::{Field, PrimitiveType};
use calve_worker::functions::{geometry_to_text, is_cast_from_variant};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TransformedResult, TreeNode};
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::{extension_types, variants};
use crate::{Error, Result};

/// A variant is cast to the column's type. A geometry must have the column's CRS, and is WKT in a string.
pub(crate) fn assign_extension(value: Expr, schema: &DFSchema, column: &Field, time_zone: &str) -> Result<Expr> {
    let value = value.transform_up(|expr| extension_types(expr, schema)).data()?;
    let (from, primitive) = (value.to_field(schema)?.1, column.field_type.as_primitive());
    check_spaces(&from, column)?;
    if is_variant(from.data_type()) {
        let to = match sql_field(column)?.data_type() {
            _ if primitive.and_then(Space::of_type).is_some() => DataType::Utf8View,
            DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(time_zone.into())),
            other => other.clone(),
        };
        return Ok(if is_variant(&to) || !is_cast_from_variant(&to) { value } else { variants::cast_to(value, &to)? });
    }
    match (Space::of_field(&from), primitive) {
        (Some(_), Some(PrimitiveType::String)) => Ok(geometry_to_text().call(vec![value])),
        (Some(_), Some(PrimitiveType::Variant)) => {
            Err(Error::unsupported("a geometry in a variant (store its ST_ASTEXT)"))
        }
        _ => Ok(value),
    }
}
