//! A filter becomes a predicate on Iceberg fields that holds for at least the same rows.
//!
//! Negation is pushed down to the comparisons, so that a part with no translation can stand as "true" wherever it
//! is: it then drops out of an AND, and makes a whole OR true.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use calve_iceberg::arrow::sql_field;
use calve_iceberg::{Datum, Field, Op, Predicate, PrimitiveType, ScanFile, Schema, Type};
use calve_worker::expressions::is_total;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::{Between, Cast, InList, Like};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use crate::session::UTC;

const MICROS_PER_DAY: i128 = 86_400_000_000;

/// Holds for at least the rows where the filter is true.
pub(crate) fn matching(filter: &Expr, schema: &Schema) -> Predicate {
    Translator { schema, or_null: false }.any(filter, false)
}

/// Holds for at least the rows where the filter is false or null. All rows match in a file that it rules out.
pub(crate) fn not_matching(filter: &Expr, schema: &Schema) -> Predicate {
    Translator { schema, or_null: true }.any(filter, true)
}

/// For each file, whether its statistics rule out what [`not_matching`] gave.
pub(crate) fn matches_whole(files: &[ScanFile], rejected: &Predicate, schema: &Schema) -> impl Iterator<Item = bool> {
    let mut doubtful = HashMap::new();
    files.iter().map(move |file| match rejected {
        Predicate::False => true,
        Predicate::True => false,
        _ => {
            let select = || file.index.select(rejected, schema, &file.spec);
            doubtful
                .entry(Arc::as_ptr(&file.index) as usize)
                .or_insert_with(select)
                .binary_search(&file.position)
                .is_err()
        }
    })
}

/// Whether a filter converts or computes, and so could fail on some row.
pub(super) fn may_fail(filter: &Expr) -> bool {
    let computes = |part: &Expr| match part {
        Expr::BinaryExpr(BinaryExpr { op, right, .. }) => !is_total(*op, right.as_literal().is_some()),
        Expr::ScalarFunction(call) => call.name() != "get_field",
        other => matches!(other, Expr::Cast(_) | Expr::Negative(_) | Expr::HigherOrderFunction(_)),
    };
    filter.exists(|part| Ok(computes(part))).unwrap_or(true)
}

struct Translator<'a> {
    schema: &'a Schema,
    /// Whether the rows count too for which a condition is null.
    or_null: bool,
}

impl<'a> Translator<'a> {
    fn any(&self, expr: &Expr, negated: bool) -> Predicate {
        let known = self.known(expr, negated).unwrap_or(Predicate::True);
        if self.or_null { Predicate::or([known, self.null(expr)]) } else { known }
    }

    /// Where a comparison may be null. Of a condition that is made of others, each part tells that.
    fn null(&self, expr: &Expr) -> Predicate {
        let operand = |operand: &Expr| match operand {
            Expr::Literal(value, _) if !value.is_null() => Predicate::False,
            Expr::Cast(Cast { expr, .. }) if let Some((id, _)) = self.column(expr) => Predicate::IsNull(id),
            other => self.column(other).map_or(Predicate::True, |(id, _)| Predicate::IsNull(id)),
        };
        match expr {
            Expr::Not(_) | Expr::Between(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => Predicate::False,
            Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }) => Predicate::False,
            Expr::BinaryExpr(BinaryExpr { left, right, .. }) | Expr::Like(Like { expr: left, pattern: right, .. }) => {
                Predicate::or([operand(left), operand(right)])
            }
            Expr::InList(InList { expr, list, .. }) => Predicate::or(list.iter().chain([&**expr]).map(operand)),
            other => operand(other),
        }
    }

    fn known(&self, expr: &Expr, negated: bool) -> Option<Predicate> {
        let join = |all: bool, parts: [Predicate; 2]| {
            if all != negated { Predicate::and(parts) } else { Predicate::or(parts) }
        };
        Some(match expr {
            Expr::Not(inner) => self.any(inner, !negated),
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                join(*op == Operator::And, [self.any(left, negated), self.any(right, negated)])
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                let op = if negated { op.negate()? } else { *op };
                self.compare(left, op, right).or_else(|| self.compare(right, op.swap()?, left))?
            }
            Expr::Between(Between { expr, negated: not, low, high }) => {
                let inside = expr.clone().gt_eq(*low.clone()).and(expr.clone().lt_eq(*high.clone()));
                self.any(&inside, negated != *not)
            }
            Expr::InList(InList { expr, list, negated: not }) => self.in_list(expr, list, negated != *not)?,
            Expr::Like(like) => self.like(like, negated != like.negated)?,
            Expr::IsNull(column) | Expr::IsNotNull(column) => {
                match (self.column(column)?.0, matches!(expr, Expr::IsNull(_)) != negated) {
                    (id, true) => Predicate::IsNull(id),
                    (id, false) => Predicate::NotNull(id),
                }
            }
            Expr::ScalarFunction(call) if call.name() == "isnan" => match self.column(call.args.first()?)? {
                (id, primitive) if primitive.is_floating() => {
                    if negated {
                        Predicate::NotNan(id)
                    } else {
                        Predicate::IsNan(id)
                    }
                }
                _ => return None,
            },
            Expr::ScalarFunction(call)
                if !negated && let Some(area) = super::area::translate(call, |operand| self.column(operand)) =>
            {
                area
            }
            other => match self.column(other)? {
                (field_id, PrimitiveType::Boolean) => {
                    Predicate::Compare { field_id, op: Op::Eq, value: Datum::Boolean(!negated) }
                }
                _ => return None,
            },
        })
    }

    /// A column, or a field reached through structs alone.
    fn field(&self, expr: &Expr) -> Option<&'a Field> {
        match expr {
            Expr::Column(column) => self.schema.fields().iter().find(|field| field.name == column.name),
            Expr::ScalarFunction(call) if call.name() == "get_field" => {
                let (parent, names) = call.args.split_first()?;
                names.iter().try_fold(self.field(parent)?, |parent, name| {
                    let (Type::Struct(parent), name) = (&parent.field_type, name.as_literal()?.try_as_str()??) else {
                        return None;
                    };
                    parent.fields.iter().find(|field| field.name == name)
                })
            }
            _ => None,
        }
    }

    fn column(&self, expr: &Expr) -> Option<(i32, &'a PrimitiveType)> {
        self.field(expr).and_then(|field| Some((field.id, field.field_type.as_primitive()?)))
    }

    /// The value of a literal that has the column's own type.
    fn value(&self, column: &Expr, literal: &Expr) -> Option<Datum> {
        let (literal, field) = (literal.as_literal()?, sql_field(self.field(column)?).ok()?);
        let is_same = match (&literal.data_type(), field.data_type()) {
            (DataType::Utf8 | DataType::LargeUtf8, DataType::Utf8View) | (DataType::Binary, DataType::BinaryView) => {
                true
            }
            (literal, column) => literal == column,
        };
        Datum::from_array(&literal.to_array().ok().filter(|_| is_same)?, 0)
    }

    fn compare(&self, column: &Expr, op: Operator, literal: &Expr) -> Option<Predicate> {
        let op = match op {
            Operator::Eq => Op::Eq,
            Operator::NotEq => Op::NotEq,
            Operator::Lt => Op::Lt,
            Operator::LtEq => Op::LtEq,
            Operator::Gt => Op::Gt,
            Operator::GtEq => Op::GtEq,
            _ => return None,
        };
        let Expr::Cast(Cast { expr: column, field: to }) = column else {
            return Some(Predicate::Compare {
                field_id: self.column(column)?.0,
                op,
                value: self.value(column, literal)?,
            });
        };
        let (field_id, from) = self.column(column)?;
        let (first, last) =
            preimage(from, literal.as_literal().filter(|literal| &literal.data_type() == to.data_type())?)?;
        let compare = |op, value: &Datum| Predicate::Compare { field_id, op, value: value.clone() };
        Some(match op {
            Op::Eq if first == last => compare(Op::Eq, &first),
            Op::Eq => Predicate::and([compare(Op::GtEq, &first), compare(Op::LtEq, &last)]),
            Op::NotEq => Predicate::or([compare(Op::Lt, &first), compare(Op::Gt, &last)]),
            Op::Lt | Op::GtEq => compare(op, &first),
            Op::Gt | Op::LtEq => compare(op, &last),
        })
    }

    fn in_list(&self, column: &Expr, list: &[Expr], negated: bool) -> Option<Predicate> {
        // A null in the list makes no row match that would not match without it.
        let list = list.iter().filter(|item| !item.as_literal().is_some_and(ScalarValue::is_null));
        if let Expr::Cast(_) = column {
            let each = |op| list.clone().map(move |item| self.compare(column, op, item).unwrap_or(Predicate::True));
            if negated {
                return Some(Predicate::and(each(Operator::NotEq)));
            }
            // One list is searched, where each of many comparisons would be tried on every file.
            let (mut values, mut parts, mut id) = (Vec::new(), Vec::new(), None);
            for part in each(Operator::Eq) {
                match part {
                    Predicate::Compare { field_id, op: Op::Eq, value } => {
                        id = Some(field_id);
                        values.push(value);
                    }
                    range => parts.push(range),
                }
            }
            parts.extend(id.map(|field_id| Predicate::In { field_id, values }));
            return Some(Predicate::or(parts));
        }
        let (field_id, values) =
            (self.column(column)?.0, list.map(|item| self.value(column, item)).collect::<Option<_>>()?);
        Some(if negated { Predicate::NotIn { field_id, values } } else { Predicate::In { field_id, values } })
    }

    fn like(&self, like: &Like, negated: bool) -> Option<Predicate> {
        let (field_id, PrimitiveType::String) = self.column(&like.expr)? else { return None };
        let pattern = like.pattern.as_literal()?.try_as_str()??;
        let (prefix, rest) = pattern.split_at(pattern.find(['%', '_', '\\']).unwrap_or(pattern.len()));
        let prefix = prefix.to_owned();
        match negated {
            _ if like.case_insensitive || like.escape_char.is_some() => None,
            false => Some(Predicate::StartsWith { field_id, prefix }),
            true => (rest == "%").then_some(Predicate::NotStartsWith { field_id, prefix }),
        }
    }
}

/// For a cast that keeps order: the first value of the column that is cast to at least `literal`, and the last that
/// is cast to at most it. Other casts give nothing, since leaving a cast out would compare the wrong values.
fn preimage(from: &PrimitiveType, literal: &ScalarValue) -> Option<(Datum, Datum)> {
    let quotients = |value: i128, divisor: i128| {
        (value.div_euclid(divisor) + i128::from(value.rem_euclid(divisor) != 0), value.div_euclid(divisor))
    };
    let scale = match *from {
        PrimitiveType::Int | PrimitiveType::Long => Some(0),
        PrimitiveType::Decimal { scale, .. } => Some(i32::from(scale)),
        _ => None,
    };
    let (first, last) = match (from, literal) {
        (PrimitiveType::Timestamp | PrimitiveType::Timestamptz, ScalarValue::Date32(Some(day))) => {
            let start = i128::from(*day) * MICROS_PER_DAY;
            (start, start + MICROS_PER_DAY - 1)
        }
        (PrimitiveType::Date, ScalarValue::TimestampMicrosecond(Some(micros), zone))
            if zone.as_deref().is_none_or(|zone| zone == UTC) =>
        {
            quotients((*micros).into(), MICROS_PER_DAY)
        }
        (PrimitiveType::Timestamptz, ScalarValue::TimestampMicrosecond(Some(micros), Some(_))) => {
            quotients((*micros).into(), 1)
        }
        (PrimitiveType::Int, ScalarValue::Int64(Some(value))) => quotients((*value).into(), 1),
        (_, ScalarValue::Decimal128(Some(value), _, to)) => {
            quotients(*value, 10_i128.checked_pow((i32::from(*to) - scale?).try_into().ok()?)?)
        }
        _ => return None,
    };
    let datum = |value: i128| match from {
        PrimitiveType::Int | PrimitiveType::Date => value.try_into().ok().map(Datum::Int),
        PrimitiveType::Decimal { .. } => Some(Datum::Decimal(value)),
        _ => value.try_into().ok().map(Datum::Long),
    };
    Some((datum(first)?, datum(last)?))
}

#[cfg(test)]
mod tests {
    use datafusion::logical_expr::{cast, col, lit};

    use super::*;

    fn translated(filter: Expr) -> Predicate {
        let types = [("x", PrimitiveType::Long), ("ts", PrimitiveType::Timestamp), ("s", PrimitiveType::String)];
        let fields = types.into_iter().zip(1..).map(|((name, primitive), id)| Field::new(id, name, primitive, false));
        matching(&filter, &Schema::new(0, fields.collect()))
    }

    fn long(field_id: i32, op: Op, value: i64) -> Predicate {
        Predicate::Compare { field_id, op, value: Datum::Long(value) }
    }

    #[test]
    fn an_unknown_part_drops_out_of_an_and_only() {
        let (known, unknown) = (|| col("x").eq(lit(1_i64)), || cast(col("x"), DataType::Float32).eq(lit(1_f32)));
        assert_eq!(translated(unknown()), Predicate::True);
        assert_eq!(translated(known().and(unknown())), long(1, Op::Eq, 1));
        assert_eq!(translated(known().or(unknown())), Predicate::True);
        assert_eq!(translated(!known().and(unknown())), Predicate::True);
        assert_eq!(translated(!known().or(unknown())), long(1, Op::NotEq, 1));
    }

    #[test]
    fn a_cast_that_keeps_order_becomes_a_range() {
        let day = |day| lit(ScalarValue::Date32(Some(day)));
        let last_day_of_1969 = Predicate::and([long(2, Op::GtEq, -86_400_000_000), long(2, Op::LtEq, -1)]);
        assert_eq!(translated(cast(col("ts"), DataType::Date32).eq(day(-1))), last_day_of_1969);
        assert_eq!(translated(day(-1).lt(cast(col("ts"), DataType::Date32))), long(2, Op::Gt, -1));

        let (x, minus_one_and_a_half) =
            (cast(col("x"), DataType::Decimal128(21, 1)), lit(ScalarValue::Decimal128(Some(-15), 21, 1)));
        assert_eq!(translated(x.clone().gt(minus_one_and_a_half.clone())), long(1, Op::Gt, -2));
        assert_eq!(translated(x.lt(minus_one_and_a_half)), long(1, Op::Lt, -1));
    }

    #[test]
    fn not_like_prunes_only_by_a_whole_prefix() {
        assert_eq!(translated(col("s").like(lit("ab_d%"))), Predicate::StartsWith { field_id: 3, prefix: "ab".into() });
        assert_eq!(
            translated(col("s").not_like(lit("ab%"))),
            Predicate::NotStartsWith { field_id: 3, prefix: "ab".into() }
        );
        assert_eq!(translated(col("s").not_like(lit("ab_d%"))), Predicate::True);
        assert_eq!(translated(col("s").ilike(lit("ab%"))), Predicate::True);
    }
}
