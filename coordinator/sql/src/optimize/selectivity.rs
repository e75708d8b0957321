//! The share of rows that meet a condition, if values are spread evenly and columns are independent.

use std::collections::BTreeMap;

use calve_worker::integers::number;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CastExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::split_conjunction;

use super::estimate::Values;
use super::{Expr, index_of};

/// For a pattern, and for a computed value that is to equal another.
const NARROW: f64 = 0.1;
const OTHERWISE: f64 = 0.4;

pub(super) fn selectivity(condition: &Expr, columns: &[Values]) -> f64 {
    // The two ends of a range are not independent.
    let mut ranges = BTreeMap::new();
    let mut share = 1.0;
    for part in split_conjunction(condition) {
        match bounded(part).and_then(|(index, asked)| Some((index, asked, columns.get(index)?.range?))) {
            Some((index, (least, most), all)) => {
                let (_, kept): &mut (_, (f64, f64)) = ranges.entry(index).or_insert((all, all));
                *kept = (kept.0.max(least), kept.1.min(most));
            }
            None => share *= of_one(part, columns),
        }
    }
    let length = |(least, most): (f64, f64)| (most - least + 1.0).max(1.0);
    ranges.into_values().fold(share, |share, (all, kept)| share * length(kept) / length(all)).clamp(0.0, 1.0)
}

/// The column of a comparison with a number, and the range that it allows.
fn bounded(condition: &Expr) -> Option<(usize, (f64, f64))> {
    let comparison = condition.downcast_ref::<BinaryExpr>()?;
    let value = number(comparison.right().downcast_ref::<Literal>()?.value())? as f64;
    let range = match comparison.op() {
        Operator::Lt => (f64::MIN, value - 1.0),
        Operator::LtEq => (f64::MIN, value),
        Operator::Gt => (value + 1.0, f64::MAX),
        Operator::GtEq => (value, f64::MAX),
        _ => return None,
    };
    Some((index_of(comparison.left())?, range))
}

fn of_one(condition: &Expr, columns: &[Values]) -> f64 {
    let values = |expr: &Expr| columns.get(index_of(expr.downcast_ref().map_or(expr, CastExpr::expr))?);
    let one_value = |expr: &Expr| values(expr).map_or(NARROW, |values| 1.0 / values.distinct);
    let nulls = |expr: &Expr| values(expr).map_or(NARROW, |values| values.null_share);
    let unless = |is_negated: bool, share: f64| if is_negated { (1.0 - share).max(NARROW) } else { share };
    if let Some(binary) = condition.downcast_ref::<BinaryExpr>() {
        let (left, right) = (binary.left(), binary.right());
        let equal = || if right.downcast_ref::<Literal>().is_some() { one_value(left) } else { NARROW };
        match binary.op() {
            Operator::Or => (selectivity(left, columns) + selectivity(right, columns)).min(1.0),
            Operator::Eq | Operator::IsNotDistinctFrom => equal(),
            Operator::NotEq | Operator::IsDistinctFrom => unless(true, equal()),
            _ => OTHERWISE,
        }
    } else if let Some(list) = condition.downcast_ref::<InListExpr>() {
        unless(list.negated(), (list.len() as f64 * one_value(list.expr())).min(1.0))
    } else if let Some(like) = condition.downcast_ref::<LikeExpr>() {
        unless(like.negated(), NARROW)
    } else if let Some(not) = condition.downcast_ref::<NotExpr>() {
        unless(true, selectivity(not.arg(), columns))
    } else if let Some(test) = condition.downcast_ref::<IsNullExpr>() {
        nulls(test.arg())
    } else if let Some(test) = condition.downcast_ref::<IsNotNullExpr>() {
        1.0 - nulls(test.arg())
    } else {
        OTHERWISE
    }
}
