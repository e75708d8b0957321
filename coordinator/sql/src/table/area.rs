//! A geometry can only intersect, contain or lie within a constant if their bounding boxes meet.

use calve_iceberg::geometry::{Bounder, Space};
use calve_iceberg::{Predicate, PrimitiveType};
use calve_worker::functions::Measure;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::ScalarFunction;

/// `column` gives the id and the type of the field that an expression names.
pub(super) fn translate<'a>(
    call: &ScalarFunction,
    column: impl Fn(&Expr) -> Option<(i32, &'a PrimitiveType)>,
) -> Option<Predicate> {
    let (Measure::Intersects | Measure::Contains | Measure::Within, [left, right, _]) =
        (Measure::planned(call.name())?, &call.args[..])
    else {
        return None;
    };
    let against = |operand: &Expr, constant: &Expr| {
        // A nested field is cast from one of Arrow's binaries to another.
        let (field_id, primitive) = column(if let Expr::Cast(cast) = operand { &cast.expr } else { operand })?;
        let ScalarValue::BinaryView(Some(wkb)) = constant.as_literal()? else { return None };
        let space = Space::of_type(primitive)?;
        let measured_in: PrimitiveType = call.args.last()?.as_literal()?.try_as_str()??.parse().ok()?;
        let mut bounder = Bounder::new(space.common(Space::of_type(&measured_in)?).ok()?);
        bounder.add(wkb);
        Some(Predicate::Intersects { field_id, area: bounder.finish()? })
    };
    against(left, right).or_else(|| against(right, left))
}
