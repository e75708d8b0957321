//! A derived table keeps the types that it was made with. Its query's may change, as when a source is replaced.

use arrow::datatypes::DataType;
use calve_catalog::Ident;
use calve_iceberg::Field;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use super::query::Derived;
use crate::parse::type_text;
use crate::{Error, Result};

impl Derived<'_> {
    /// For each column, whether it stores what the analyzed query gives as it is. It fails if one has ceased to,
    /// since its values would be rounded or reread without a word.
    pub(super) fn exact_columns(self, analyzed: &LogicalPlan) -> Result<Vec<bool>> {
        let columns = analyzed.schema().fields().iter().zip(self.columns.fields());
        let check = |(index, (given, column)): (usize, (&arrow::datatypes::FieldRef, &Field))| {
            let is_exact = fits(given.data_type(), calve_iceberg::arrow::sql_field(column)?.data_type());
            if is_exact || self.derivation.exact_columns.get(index) != Some(&true) {
                return Ok(is_exact);
            }
            let (name, kept) = (Ident::exact(&column.name), type_text(&column.field_type));
            let reason =
                format!("its column {name} is {kept}, which does not hold what its query now gives; create it again");
            Err(Error::option("definition", reason))
        };
        columns.enumerate().map(check).try_collect()
    }
}

/// Whether a cast keeps each value as it is.
pub(super) fn widens(from: &DataType, to: &DataType) -> bool {
    let scale = |it: &DataType| {
        if let DataType::Decimal128(_, scale) = it { Some(*scale) } else { it.is_integer().then_some(0) }
    };
    from == to
        || (from.is_string() && to.is_string())
        || scale(from).zip(scale(to)).is_some_and(|(from, to)| from <= to)
}

/// Whether a column stores each value as it is, or else fails. A struct may have gained fields.
fn fits(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Null, _) | (DataType::Float32, DataType::Float64) => true,
        (DataType::Timestamp(from, from_zone), DataType::Timestamp(to, to_zone)) => {
            from <= to && from_zone.is_some() == to_zone.is_some()
        }
        (DataType::List(from), DataType::List(to)) | (DataType::Map(from, _), DataType::Map(to, _)) => {
            fits(from.data_type(), to.data_type())
        }
        (DataType::Struct(from), DataType::Struct(to)) => {
            to.iter().all(|to| from.find(to.name()).is_some_and(|(_, from)| fits(from.data_type(), to.data_type())))
        }
        _ => widens(from, to) || (from.is_binary() && to.is_binary()),
    }
}
