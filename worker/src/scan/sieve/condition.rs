//! One condition of a hint, in the form in which it is quickest to try on rows.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, InListExpr, Literal};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{conjunction, split_conjunction};
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;

use crate::batch_of;
use crate::expressions::{may_fail, rewritten, widens};
use crate::integers::{Picked, is_integral, nearest, number};
use crate::keys::{AmongKeys, KeySet};
use crate::scan::packed::Packed;

type Expr = Arc<dyn PhysicalExpr>;

/// Some of a scan's columns, for the same rows.
pub(in crate::scan) type Piece<'a> = [Option<&'a Packed>];

#[derive(Debug)]
pub(super) struct Test {
    pub(super) expr: Expr,
    pub(super) columns: Vec<usize>,
    pub(super) is_dynamic: bool,
    /// The share of the last sample that passed.
    pub(super) passed: AtomicUsize,
    form: Form,
}

#[derive(Debug)]
enum Form {
    /// A number lies within these bounds, and in the set.
    Within((i64, i64), Option<Arc<KeySet>>),
    /// The condition, on a batch of only its own columns.
    Other(Expr, SchemaRef),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cost {
    Low = 1,
    Middling = 3,
    High = 20,
}

/// A hint sees rows that its source might never get to, so its conditions that could fail on them are left out.
pub(super) fn tests_of(hint: &Expr, schema: &Schema, is_dynamic: bool) -> Result<Vec<Test>> {
    let mut tests: Vec<Test> = Vec::new();
    for expr in split_conjunction(hint).into_iter().filter(|expr| !may_fail(expr, schema)).cloned() {
        let columns = collect_columns(&expr).iter().map(Column::index).sorted().dedup().collect_vec();
        let form = match within(&expr, schema) {
            Some(form) => form,
            None => {
                let own = |index| {
                    Some(Arc::new(Column::new(schema.field(index).name(), columns.binary_search(&index).ok()?)) as Expr)
                };
                let Some(own) = rewritten(&expr, &own) else { continue };
                Form::Other(own, Arc::new(schema.project(&columns)?))
            }
        };
        let test = Test { expr, columns, is_dynamic, passed: AtomicUsize::new(usize::MAX), form };
        if !tests.iter_mut().any(|earlier| earlier.absorb(&test)) {
            tests.push(test);
        }
    }
    Ok(tests)
}

impl Test {
    fn absorb(&mut self, other: &Self) -> bool {
        let (Form::Within(bounds, set), Form::Within(more, other_set)) = (&mut self.form, &other.form) else {
            return false;
        };
        if self.columns != other.columns || (set.is_some() && other_set.is_some()) {
            return false;
        }
        (*bounds, *set) = ((bounds.0.max(more.0), bounds.1.min(more.1)), set.take().or(other_set.clone()));
        self.expr = conjunction([Arc::clone(&self.expr), Arc::clone(&other.expr)]);
        true
    }

    /// Its columns, if the piece has them all.
    pub(super) fn inputs<'a>(&self, piece: &Piece<'a>) -> Option<Vec<&'a Packed>> {
        self.columns.iter().map(|&column| *piece.get(column)?).collect()
    }

    pub(super) fn cost(&self, inputs: &[&Packed]) -> Cost {
        match (&self.form, inputs) {
            (Form::Within(..), _) | (_, [Packed::Coded { .. }]) => Cost::Low,
            (Form::Other(_, schema), _) if schema.fields().iter().all(|it| it.data_type().is_primitive()) => {
                Cost::Middling
            }
            _ => Cost::High,
        }
    }

    /// Whether the bounds of its column show that no row passes.
    pub(super) fn rules_out(&self, inputs: &[&Packed]) -> bool {
        matches!(inputs, [Packed::Narrow { bounds, .. }] if !self.meets(*bounds))
    }

    /// Whether a value of its one column between these may pass.
    pub(super) fn meets(&self, (least, most): (i64, i64)) -> bool {
        let Form::Within(bounds, set) = &self.form else { return true };
        let shared = (least.max(bounds.0), most.min(bounds.1));
        shared.0 <= shared.1 && set.as_ref().is_none_or(|set| set.meets(shared))
    }

    pub(super) fn apply(&self, inputs: &[&Packed], picked: &mut Picked) -> Result<()> {
        match (&self.form, inputs) {
            (Form::Within(bounds, set), _) => {
                let Some((numbers, nulls)) = inputs.first().and_then(|input| input.numbers()) else { return Ok(()) };
                if set.as_ref().is_none_or(|set| set.bounds.0 < bounds.0 || set.bounds.1 > bounds.1) {
                    numbers.keep_within(picked, *bounds);
                }
                set.iter().for_each(|set| set.keep(&numbers, picked));
                nulls.into_iter().for_each(|nulls| picked.keep(|row| nulls.is_valid(row)));
            }
            (Form::Other(expr, schema), [Packed::Coded { values, codes }]) if values.len() < picked.count() => {
                let passes = passing(expr, schema, vec![Arc::clone(values)], values.len())?.iter().collect_vec();
                codes.keep(picked, |code| passes[code as usize]);
            }
            (Form::Other(expr, schema), _) => {
                let arrays = inputs.iter().map(|input| input.unpack(picked)).try_collect()?;
                let passes = passing(expr, schema, arrays, picked.count())?;
                let mut passes = passes.iter();
                picked.keep(|_| passes.next().unwrap_or(true));
            }
        }
        Ok(())
    }
}

fn passing(expr: &Expr, schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
    let batch = batch_of(Arc::clone(schema), columns, rows)?;
    let answers = expr.evaluate(&batch)?.into_array(rows)?;
    Ok(match (answers.as_boolean_opt(), answers.nulls()) {
        (Some(answers), Some(known)) => answers.values() & known.inner(),
        (Some(answers), None) => answers.values().clone(),
        (None, _) => BooleanBuffer::new_set(rows),
    })
}

/// A condition that compares a column of numbers with constants of its own type.
fn within(expr: &Expr, schema: &Schema) -> Option<Form> {
    let type_of = |key: &Expr| {
        let column = key.downcast_ref::<CastExpr>().filter(|cast| widens(cast, schema)).map_or(key, CastExpr::expr);
        key.data_type(schema).ok().filter(|it| is_integral(it) && column.downcast_ref::<Column>().is_some())
    };
    let constant = |expr: &Expr, data_type: &DataType| {
        Some(expr.downcast_ref::<Literal>()?.value().clone()).filter(|value| value.data_type() == *data_type)
    };
    if let Some(AmongKeys { key, set }) = expr.downcast_ref() {
        return type_of(key).map(|_| Form::Within(set.bounds, Some(Arc::clone(set))));
    }
    if let Some(list) = expr.downcast_ref::<InListExpr>().filter(|list| !list.negated()) {
        let data_type = type_of(list.expr())?;
        let arrays = list.list().iter().map(|value| constant(value, &data_type)?.to_array().ok());
        let set = KeySet::of(&arrays.collect::<Option<Vec<_>>>()?)?;
        return Some(Form::Within(set.bounds, Some(Arc::new(set))));
    }
    let comparison = expr.downcast_ref::<BinaryExpr>()?;
    let value = number(&constant(comparison.right(), &type_of(comparison.left())?)?)?;
    let (least, most) = match comparison.op() {
        Operator::Eq => (value, value),
        Operator::Lt => (i128::MIN, value.saturating_sub(1)),
        Operator::LtEq => (i128::MIN, value),
        Operator::Gt => (value.saturating_add(1), i128::MAX),
        Operator::GtEq => (value, i128::MAX),
        _ => return None,
    };
    Some(Form::Within((nearest(least), nearest(most)), None))
}
