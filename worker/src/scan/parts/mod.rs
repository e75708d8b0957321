//! Parts of nested columns, which a scan gives as columns of their own, and reads without the rest.
//!
//! Taking a part cannot fail on any value, since a scan also sees rows that are deleted, filtered out or hidden.

mod leaves;
mod variant;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field as ArrowField};
use calve_iceberg::arrow::{sql_field, variant_type};
use calve_iceberg::{Field, PrimitiveType, StructType, Type};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_plan::PhysicalExpr;
use serde::{Deserialize, Serialize};

use crate::external;
use crate::functions::Step;
use crate::functions::VariantFunction::{TypedOrCast, TypedOrTryCast};

pub(super) use leaves::{IsEmpty, Leaf, Needs};
pub(super) use variant::{exactly, is_group};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    /// The table's column. For a field of a struct it is cut down to that.
    column: Field,
    within: Within,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Within {
    /// The field that lies this many structs deep.
    Struct(usize),
    Variant(Vec<Step>, Form),
}

/// How the values at a path of a variant are given.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Form {
    Variant,
    /// Those that a file holds in a typed column, and that are cast to this type just by widening.
    Typed(Type),
    /// All others, as variants.
    Rest(Type),
}

impl Part {
    /// Nothing unless the names lead through structs.
    pub fn of_struct(name: String, column: &Field, names: &[String]) -> Option<Self> {
        fn cut(field: &Field, names: &[String]) -> Option<Field> {
            let Some((name, deeper)) = names.split_first() else { return Some(field.clone()) };
            let Type::Struct(inner) = &field.field_type else { return None };
            let fields = vec![cut(inner.fields.iter().find(|it| it.name == *name)?, deeper)?];
            Some(Field { field_type: Type::Struct(StructType { fields }), ..field.clone() })
        }
        Some(Self { name, column: cut(column, names)?, within: Within::Struct(names.len()) })
    }

    pub fn of_variant(name: String, column: &Field, steps: Vec<Step>, form: Form) -> Option<Self> {
        let is_variant = column.field_type.as_primitive() == Some(&PrimitiveType::Variant);
        is_variant.then(|| Self { name, column: column.clone(), within: Within::Variant(steps, form) })
    }

    /// All that decides its values, which its name does not.
    pub fn identity(&self) -> impl Serialize + PartialEq {
        (&self.column, &self.within)
    }

    /// What stands among a scan's columns for its part with that index. No field of a table has such an id.
    pub fn field(&self, index: usize) -> Field {
        let field_type = match &self.within {
            Within::Struct(depth) => {
                let only_child = |field: &'_ Field, _| field.field_type.children().first().map(|it| Field::clone(it));
                let leaf = (0..*depth).try_fold(self.column.clone(), |field, level| only_child(&field, level));
                leaf.map_or(PrimitiveType::Unknown.into(), |leaf| leaf.field_type)
            }
            Within::Variant(_, Form::Typed(to)) => to.clone(),
            Within::Variant(..) => PrimitiveType::Variant.into(),
        };
        Field::new(!(index as i32), &self.name, field_type, false)
    }

    /// The part that a scan's column stands for.
    pub(super) fn behind<'a>(field: &Field, parts: &'a [Self]) -> Option<&'a Self> {
        parts.get(usize::try_from(!field.id).ok()?)
    }

    pub(super) fn column(&self) -> &Field {
        &self.column
    }

    pub(super) fn is_of_variant(&self) -> bool {
        matches!(self.within, Within::Variant(..))
    }

    /// `column` is a struct in the type of the part's column, or a variant as its file holds it.
    pub(super) fn take(&self, column: ArrayRef) -> Result<ArrayRef> {
        let no_struct = || internal_datafusion_err!("{} needs a struct", self.name);
        match &self.within {
            Within::Struct(depth) => {
                let only_child = |parent: ArrayRef, _| parent.as_struct_opt()?.columns().first().cloned();
                (0..*depth).try_fold(column, only_child).ok_or_else(no_struct)
            }
            Within::Variant(steps, form) => variant::take(column.as_struct_opt().ok_or_else(no_struct)?, steps, form)
                .map_err(|error| external(error).context(format!("column \"{}\"", self.column.name))),
        }
    }

    /// The same as the expression that it stands for has.
    pub fn arrow_field(&self) -> Result<ArrowField> {
        let field = match &self.within {
            Within::Struct(depth) => {
                let only_child = |field: ArrowField, _| match field.data_type() {
                    DataType::Struct(children) => children.first().map(|child| child.as_ref().clone()),
                    _ => None,
                };
                let leaf = (0..*depth).try_fold(sql_field(&self.column).map_err(external)?, only_child);
                leaf.ok_or_else(|| internal_datafusion_err!("{} is no field of a struct", self.name))?
            }
            Within::Variant(_, Form::Typed(_)) => sql_field(&self.field(0)).map_err(external)?,
            Within::Variant(..) => ArrowField::new("", variant_type(), true),
        };
        Ok(field.with_name(&self.name))
    }
}

/// If the expression is the cast of a variant's path, the values that a scan gives it in their type.
pub fn typed_values(expr: &Arc<dyn PhysicalExpr>) -> Option<Arc<dyn PhysicalExpr>> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    call.args().first().filter(|_| [TypedOrCast.name(), TypedOrTryCast.name()].contains(&call.name())).cloned()
}
