//! Geometries in queries. Only a field's metadata tells one from a binary, and DataFusion's expressions often drop it.
//! So it is put back here, and each function that depends on the CRS or the edges is told them as an argument.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use calve_iceberg::arrow::is_variant;
use calve_iceberg::geometry::{Fit, Space, srid_of_text};
use calve_worker::functions::{Measure, cast_to_space, geometry_to_text, reads_geometry, takes_variants};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::functions::core::expr_fn::{coalesce, with_metadata};
use datafusion::logical_expr::expr::{Cast, InSubquery, ScalarFunction, SetComparison, TryCast};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Union, cast, lit};
use itertools::Itertools;

use super::variants;

/// The functions that compare their arguments.
const COMPARERS: &[&str] = &[
    "array_has",
    "array_position",
    "array_positions",
    "array_remove",
    "array_remove_all",
    "greatest",
    "greatest_ignore_nulls",
    "least",
    "least_ignore_nulls",
    "nullif",
];

pub(super) fn space_of(expr: &Expr, schema: &DFSchema) -> Option<Space> {
    match expr {
        // No operator gives one, and the type of a long chain of them takes long to find.
        Expr::BinaryExpr(_) => None,
        _ => Space::of_field(&expr.to_field(schema).ok()?.1),
    }
}

fn common(spaces: impl IntoIterator<Item = Space>) -> Result<Option<Space>> {
    let meet = |so_far: Option<Space>, next: Space| match so_far {
        Some(so_far) => so_far.common(next).map(Some).map_err(|error| plan_datafusion_err!("{error}")),
        None => Ok(Some(next)),
    };
    spaces.into_iter().try_fold(None, meet)
}

fn mark(wkb: Expr, space: &Space) -> Expr {
    let labels = space.metadata().into_iter().sorted().flat_map(|(key, value)| [lit(key), lit(value)]);
    with_metadata([wkb].into_iter().chain(labels).collect())
}

pub(super) fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_try = matches!(expr, Expr::TryCast(_));
    let space = match &mut expr {
        Expr::Cast(Cast { expr: operand, field }) | Expr::TryCast(TryCast { expr: operand, field }) => {
            match (space_of(operand, schema), Space::of_field(field)) {
                (_, Some(to)) => return convert(std::mem::take(operand), to, is_try, schema).map(Transformed::yes),
                (Some(_), None) if field.data_type().is_string() => {
                    **operand = geometry_to_text().call(vec![std::mem::take(operand)]);
                    return Ok(Transformed::yes(expr));
                }
                (Some(_), None) if is_variant(field.data_type()) => refuse_loss("to_variant", [&**operand], schema)?,
                _ => None,
            }
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if op.negate().is_some() && has_geometry([&**left, right], schema) =>
        {
            return refuse_comparison(&format!("the operator {op}"));
        }
        Expr::InList(test) if has_geometry(test.list.iter().chain([&*test.expr]), schema) => {
            return refuse_comparison("IN");
        }
        Expr::Between(test) if has_geometry([&*test.expr, &test.low, &test.high], schema) => {
            return refuse_comparison("BETWEEN");
        }
        Expr::InSubquery(InSubquery { expr: value, subquery, .. })
        | Expr::SetComparison(SetComparison { expr: value, subquery, .. })
            if has_geometry([&**value], schema) || subquery.subquery.schema().fields().iter().any(holds_geometry) =>
        {
            return refuse_comparison("IN, ANY or ALL");
        }
        Expr::Case(case)
            if has_geometry(
                case.when_then_expr.iter().map(|(when, _)| &**when).chain(case.expr.as_deref()),
                schema,
            ) =>
        {
            return refuse_comparison("CASE");
        }
        Expr::ScalarFunction(call) if COMPARERS.contains(&call.name()) && has_geometry(&call.args, schema) => {
            return refuse_comparison(&call.name().to_uppercase());
        }
        Expr::Case(case) => unify(
            case.when_then_expr.iter_mut().map(|(_, then)| &mut **then).chain(case.else_expr.as_deref_mut()),
            schema,
        )?,
        Expr::ScalarFunction(call) => match call.func.name() {
            name if let Some(measure) = Measure::called(name) => {
                return measured(measure, call, schema).map(Transformed::yes);
            }
            name if reads_geometry(name) => return read(call, schema).map(Transformed::yes),
            "coalesce" | "nvl" | "calve_coalesce" => unify(&mut call.args, schema)?,
            "make_array" | "map" | "named_struct" | "struct" => return constructed(expr, schema),
            "array_element"
                if let Some(Ok(DataType::List(item))) = call.args.first().map(|list| list.get_type(schema)) =>
            {
                Space::of_field(&item)
            }
            name => refuse_loss(name, &call.args, schema)?,
        },
        Expr::AggregateFunction(call) => refuse_loss(call.func.name(), &call.params.args, schema)?,
        Expr::WindowFunction(call) => refuse_loss(call.fun.name(), &call.params.args, schema)?,
        _ => None,
    };
    let Some(space) = space else { return Ok(Transformed::no(expr)) };
    Ok(Transformed::yes(mark(expr, &space)))
}

fn has_geometry<'a>(values: impl IntoIterator<Item = &'a Expr>, schema: &DFSchema) -> bool {
    let mut values = values.into_iter().filter(|value| !matches!(value, Expr::BinaryExpr(_)));
    values.any(|value| value.to_field(schema).is_ok_and(|(_, field)| holds_geometry(&field)))
}

/// At any depth.
fn holds_geometry(field: &FieldRef) -> bool {
    match field.data_type() {
        DataType::List(item) | DataType::Map(item, _) => holds_geometry(item),
        DataType::Struct(fields) => fields.iter().any(holds_geometry),
        _ => Space::of_field(field).is_some(),
    }
}

/// One shape has many encodings, so its bytes do not tell whether it equals another.
fn refuse_comparison<T>(what: &str) -> Result<T> {
    not_impl_err!("{what} on a geometry; compare its ST_ASTEXT or ST_ASBINARY")
}

/// These functions would turn a geometry into mere bytes.
fn refuse_loss<'a>(
    name: &str,
    arguments: impl IntoIterator<Item = &'a Expr>,
    schema: &DFSchema,
) -> Result<Option<Space>> {
    let is_lost = matches!(name, "array_agg" | "min" | "max") || takes_variants(name);
    match is_lost && arguments.into_iter().any(|argument| space_of(argument, schema).is_some()) {
        true => not_impl_err!("{} of a geometry; use its ST_ASTEXT or ST_ASBINARY", name.to_uppercase()),
        false => Ok(None),
    }
}

/// The space of values that meet. Text among them is read in it.
fn unify<'a>(values: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> Result<Option<Space>> {
    let values = values.into_iter().collect_vec();
    let Some(space) = common(values.iter().filter_map(|value| space_of(value, schema)))? else { return Ok(None) };
    for text in values.into_iter().filter(|value| value.get_type(schema).is_ok_and(|of| of.is_string())) {
        *text = cast_to_space(std::mem::take(text), &space, false);
    }
    Ok(Some(space))
}

/// `COALESCE` of geometries, each in the one Arrow type that it then needs.
pub(super) fn first_present(alternatives: &[Expr], schema: &DFSchema) -> Result<Option<Expr>> {
    let Some(space) = common(alternatives.iter().filter_map(|value| space_of(value, schema)))? else { return Ok(None) };
    let alike = |value: &Expr| match space_of(value, schema) {
        Some(_) => cast(value.clone(), DataType::BinaryView),
        None => cast_to_space(value.clone(), &space, false),
    };
    Ok(Some(mark(coalesce(alternatives.iter().map(|value| mark(alike(value), &space)).collect()), &space)))
}

fn measured(measure: Measure, call: &mut ScalarFunction, schema: &DFSchema) -> Result<Expr> {
    let space = unify(call.args.iter_mut().take(2), schema)?;
    // A column of bytes may be a geometry of any kind that has lost its mark.
    let is_known = |operand: &Expr| space_of(operand, schema).is_some() || !operand.any_column_refs();
    let is_null = |operand: &Expr| operand.get_type(schema).is_ok_and(|of| of.is_null());
    let operands = || call.args.iter().take(2);
    match space.or_else(|| operands().any(is_null).then(|| Space::new(false, Fit::Any))) {
        Some(space) if operands().all(|operand| is_known(operand) || is_null(operand)) => {
            Ok(measure.plan(call.args.clone(), &space))
        }
        _ => plan_err!(
            "{} cannot tell whether its arguments are geometries or geographies; use TO_GEOMETRY or TO_GEOGRAPHY",
            call.name().to_uppercase()
        ),
    }
}

/// A call of `TO_GEOMETRY` or one of its kin.
fn read(call: &mut ScalarFunction, schema: &DFSchema) -> Result<Expr> {
    let whole = |call: &ScalarFunction| Expr::ScalarFunction(call.clone());
    match (space_of(&whole(call), schema), call.args.first()) {
        (Some(to), Some(value)) => convert(value.clone(), to, call.name().starts_with("try_"), schema),
        _ => Ok(whole(call)),
    }
}

/// The result keeps a CRS that the value states.
fn convert(mut value: Expr, mut to: Space, is_try: bool, schema: &DFSchema) -> Result<Expr> {
    if let Some(from) = space_of(&value, schema) {
        to = common([from.as_kind_of(&to), to.clone()])?.unwrap_or(to);
    } else if let Some(srid) = value.as_literal().and_then(|text| srid_of_text(text.try_as_str()??))
        && to.fit != Fit::Own
    {
        to = to.with_srid(srid);
    } else if value.get_type(schema).is_ok_and(|of| is_variant(&of)) {
        value = variants::cast_to(value, &DataType::Utf8View)?;
    }
    Ok(cast_to_space(value, &to, is_try))
}

/// An array, a map or an object of geometries gets a type that says so.
fn constructed(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::ScalarFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
    let spaces = match call.func.name() {
        "make_array" => vec![unify(&mut call.args, schema)?],
        "map" => {
            let of_items = |list: &Expr| match list.get_type(schema) {
                Ok(DataType::List(item)) => Space::of_field(&item),
                _ => None,
            };
            call.args.iter().map(of_items).collect()
        }
        "named_struct" => call.args.iter().skip(1).step_by(2).map(|value| space_of(value, schema)).collect(),
        _ => call.args.iter().map(|value| space_of(value, schema)).collect(),
    };
    if spaces.iter().all(Option::is_none) {
        return Ok(Transformed::no(expr));
    }
    let marked = |(field, space): (&FieldRef, &Option<Space>)| match space {
        Some(space) => Arc::new(Field::clone(field).with_metadata(space.metadata())),
        None => Arc::clone(field),
    };
    let data_type = match expr.get_type(schema)? {
        DataType::List(item) => DataType::List(marked((&item, &spaces.into_iter().next().flatten()))),
        DataType::Struct(fields) => DataType::Struct(fields.iter().zip(&spaces).map(marked).collect()),
        DataType::Map(ref entries, is_sorted) if let DataType::Struct(pair) = entries.data_type() => {
            let pair = DataType::Struct(pair.iter().zip(&spaces).map(marked).collect());
            DataType::Map(Arc::new(Field::clone(entries).with_data_type(pair)), is_sorted)
        }
        other => other,
    };
    Ok(Transformed::yes(cast(expr, data_type)))
}

/// The inputs of a union get one mark, since it keeps only the metadata that they share.
pub(super) fn rewrite_node(plan: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Union(union) = &plan else { return Ok(plan) };
    let of_column = |column: usize| {
        common(union.inputs.iter().filter_map(|input| Space::of_field(input.schema().fields().get(column)?)))
    };
    let spaces: Vec<_> = (0..union.schema.fields().len()).map(of_column).try_collect()?;
    if spaces.iter().all(Option::is_none) {
        return Ok(plan);
    }
    let marked = |input: &Arc<LogicalPlan>| {
        let columns = input.schema().columns().into_iter().zip(input.schema().fields()).zip(&spaces);
        let columns = columns.map(|((column, field), space)| {
            let value = Expr::Column(column.clone());
            let value = match space {
                Some(space) if Space::of_field(field).is_some() => mark(value, space),
                Some(space) => cast_to_space(value, space, false),
                None => return value,
            };
            value.alias_qualified(column.relation, column.name)
        });
        LogicalPlanBuilder::from(Arc::clone(input)).project(columns)?.build().map(Arc::new)
    };
    Ok(LogicalPlan::Union(Union::try_new_with_loose_types(union.inputs.iter().map(marked).try_collect()?)?))
}
