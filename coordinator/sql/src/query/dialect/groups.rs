//! Calls of aggregates and window functions.

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArgumentClause, FunctionArguments, Ident, ListAggOnOverflow,
    NamedWindowDefinition, NamedWindowExpr, NullTreatment, OrderByExpr, OrderByOptions, WindowFrame, WindowFrameBound,
    WindowFrameUnits, WindowSpec, WindowType,
};

use super::expressions::typed;
use super::spellings::{is_among, synonym};
use crate::parse::ident;
use crate::query::syntax::{self, arguments_of, set_arguments, text};
use crate::{Error, Result};

/// Those that are rewritten here, and that DataFusion does not have.
const NAMES: &str = "array_unique_agg booland_agg boolor_agg count_if listagg max_by min_by mode object_agg \
    percentile_disc ratio_to_report";

pub(super) fn has(name: &str) -> bool {
    is_among(name, NAMES)
}

pub(super) fn is_aggregate(state: &SessionState, name: &str) -> bool {
    has(name) || state.aggregate_functions().contains_key(synonym(name).unwrap_or(name))
}

const WHOLE_PARTITION: WindowFrame = WindowFrame {
    units: WindowFrameUnits::Rows,
    start_bound: WindowFrameBound::Preceding(None),
    end_bound: Some(WindowFrameBound::Following(None)),
};

/// Writes a named window out. DataFusion knows such names only in the select list.
pub(super) fn spell_out_window(call: &mut Function, windows: &[NamedWindowDefinition]) {
    let named = |name: &Ident| WindowSpec {
        window_name: Some(name.clone()),
        partition_by: Vec::new(),
        order_by: Vec::new(),
        window_frame: None,
    };
    let Some(over) = &mut call.over else { return };
    let mut spec = match &*over {
        WindowType::WindowSpec(spec) => spec.clone(),
        WindowType::NamedWindow(name) => named(name),
    };
    // A definition builds only on those before it.
    for NamedWindowDefinition(name, definition) in windows.iter().rev() {
        if spec.window_name.as_ref().is_some_and(|wanted| ident(wanted).stored() == ident(name).stored()) {
            let base = match definition {
                NamedWindowExpr::WindowSpec(base) => base.clone(),
                NamedWindowExpr::NamedWindow(name) => named(name),
            };
            spec = WindowSpec {
                window_name: base.window_name,
                partition_by: [base.partition_by, spec.partition_by].concat(),
                order_by: [base.order_by, spec.order_by].concat(),
                window_frame: spec.window_frame.or(base.window_frame),
            };
        }
    }
    if spec.window_name.is_none() {
        *over = WindowType::WindowSpec(spec);
    }
}

fn clauses(call: &mut Function) -> Option<&mut Vec<FunctionArgumentClause>> {
    if let FunctionArguments::List(list) = &mut call.args { Some(&mut list.clauses) } else { None }
}

fn order_within(call: &mut Function, keys: Vec<OrderByExpr>) {
    if let Some(clauses) = clauses(call).filter(|_| !keys.is_empty()) {
        clauses.push(FunctionArgumentClause::OrderBy(keys));
    }
}

fn has_null_treatment(call: &mut Function) -> bool {
    let is_treatment =
        |clause: &FunctionArgumentClause| matches!(clause, FunctionArgumentClause::IgnoreOrRespectNulls(_));
    call.null_treatment.is_some() || clauses(call).is_some_and(|clauses| clauses.iter().any(is_treatment))
}

/// The same call, with all its clauses, of another function.
fn recast(call: &Function, name: &str, arguments: Vec<Expr>) -> Function {
    let mut call = Function { name: Ident::new(name).into(), ..call.clone() };
    set_arguments(&mut call, arguments);
    call
}

fn listagg(call: &mut Function, value: &Expr, separator: Expr) -> Result<Expr> {
    // A string has no greatest length here.
    clauses(call).into_iter().for_each(|clauses| {
        clauses.retain(|clause| *clause != FunctionArgumentClause::OnOverflow(ListAggOnOverflow::Error))
    });
    let (keys, as_text) =
        (std::mem::take(&mut call.within_group), syntax::expr("$1::STRING", std::slice::from_ref(value))?);
    if let Some(WindowType::WindowSpec(window)) = &mut call.over {
        if !window.order_by.is_empty() || window.window_frame.is_some() {
            return Err(Error::unsupported(
                "LISTAGG with ORDER BY or a frame in OVER (write WITHIN GROUP (ORDER BY ...))",
            ));
        }
        (window.order_by, window.window_frame) = (keys, Some(WHOLE_PARTITION));
        return Ok(Expr::Function(recast(call, "listagg", vec![as_text, separator])));
    }
    // DISTINCT can only be ordered by its own argument, and numbers must not sort as text.
    let is_distinct = matches!(&call.args, FunctionArguments::List(list) if list.duplicate_treatment == Some(DuplicateTreatment::Distinct));
    let is_sorted = !keys.is_empty() || clauses(call).is_some_and(|clauses| !clauses.is_empty());
    let mut values = recast(call, "array_agg", vec![if is_distinct && is_sorted { value.clone() } else { as_text }]);
    order_within(&mut values, keys);
    syntax::expr("join_list($1, $2)", &[Expr::Function(values), separator])
}

/// The value in the row whose key is the greatest, or the least, of those that are not null.
fn value_at_extreme(call: &Function, value: &Expr, key: &Expr, is_least: bool) -> Result<Expr> {
    if call.over.is_some() {
        return Err(Error::unsupported("MAX_BY or MIN_BY with OVER (write FIRST_VALUE(x) OVER (... ORDER BY y))"));
    }
    let mut first = recast(call, "first_value", vec![value.clone()]);
    let has_key = Expr::IsNotNull(key.clone().into());
    first.filter = Some(Box::new(match first.filter.take() {
        Some(filter) => syntax::expr("$1 AND $2", &[*filter, has_key])?,
        None => has_key,
    }));
    let options = OrderByOptions { asc: Some(is_least), nulls_first: Some(false) };
    order_within(&mut first, vec![OrderByExpr { expr: key.clone(), options, with_fill: None }]);
    Ok(Expr::Function(first))
}

/// The value of a group at a share of the way through its order.
fn percentile(call: &mut Function, share: &Expr) -> Result<Expr> {
    let (Ok([key]), true) = (<[_; 1]>::try_from(std::mem::take(&mut call.within_group)), is_constant(share)) else {
        return Err(Error::option(
            "call of PERCENTILE_DISC",
            "write PERCENTILE_DISC(constant) WITHIN GROUP (ORDER BY x)",
        ));
    };
    let meaning = if key.options.asc == Some(false) {
        "calve_percentile_disc($1, $2, -1)"
    } else {
        "calve_percentile_disc($1, $2, 1)"
    };
    syntax::expr(meaning, &[Expr::Function(recast(call, "array_agg", vec![key.expr])), share.clone()])
}

fn is_constant(value: &Expr) -> bool {
    !syntax::is_volatile(value) && !syntax::contains(value, |part| syntax::path_of(part).is_some())
}

/// Nothing for a call that is not one of these.
pub(super) fn rewrite(name: &str, call: &mut Function) -> Result<Option<Expr>> {
    let Some(arguments) = arguments_of(call) else { return Ok(None) };
    let over = |call: &Function, name, value| {
        Ok::<_, Error>(Expr::Function(recast(call, name, vec![syntax::expr(value, &arguments)?])))
    };
    Ok(Some(match (name, arguments.as_slice()) {
        ("listagg", [value]) => listagg(call, value, text(""))?,
        ("listagg", [value, separator]) => listagg(call, value, separator.clone())?,
        ("count_if", [_]) => over(call, "count", "CASE WHEN $1 THEN 1 END")?,
        ("booland_agg", [_]) => over(call, "bool_and", "$1::BOOLEAN")?,
        ("boolor_agg", [_]) => over(call, "bool_or", "$1::BOOLEAN")?,
        ("max_by" | "min_by", [value, key]) => value_at_extreme(call, value, key, name == "min_by")?,
        // Each row of a window would hold all values of its partition.
        ("mode" | "percentile_disc", _) if call.over.is_some() => {
            return Err(Error::unsupported(format!("{} with OVER", name.to_uppercase())));
        }
        ("mode", [_]) if call.within_group.is_empty() => {
            syntax::call("calve_mode", vec![over(call, "array_agg", "$1")?])
        }
        ("percentile_disc", [share]) => percentile(call, share)?,
        ("ratio_to_report", [value]) if let Some(WindowType::WindowSpec(window)) = &mut call.over => {
            window.window_frame = Some(WHOLE_PARTITION);
            syntax::check_copy(value)?;
            syntax::expr("$1 / $2", &[value.clone(), over(call, "sum", "$1")?])?
        }
        ("object_agg", [_, _]) => {
            let objects = over(call, "array_agg", "object_construct($1::STRING, $2)")?;
            syntax::expr("coalesce(variant_merge($1), object_construct())", &[objects])?
        }
        ("array_unique_agg", [_]) => {
            call.null_treatment = Some(NullTreatment::IgnoreNulls);
            let values = syntax::operator(over(call, "array_agg", "$1")?, crate::semantics::UNIQUE, text(""));
            syntax::expr("coalesce($1, array_construct())", &[values])?
        }
        ("array_agg", [_]) => {
            if !has_null_treatment(call) {
                call.null_treatment = Some(NullTreatment::IgnoreNulls);
            }
            if call.over.is_none() {
                let keys = std::mem::take(&mut call.within_group);
                order_within(call, keys);
            }
            syntax::expr("coalesce($1, [])", &[Expr::Function(call.clone())])?
        }
        // Without a frame these see the whole partition, and not only the rows so far.
        ("first_value" | "last_value" | "nth_value", _) => {
            let is_the_same = name == "first_value" && !has_null_treatment(call);
            if let Some(WindowType::WindowSpec(window)) = call.over.as_mut().filter(|_| !is_the_same) {
                window.window_frame.get_or_insert(WHOLE_PARTITION);
            }
            Expr::Function(call.clone())
        }
        ("avg" | "median", _) => typed(Expr::Function(call.clone())),
        _ if has(name) => {
            return Err(Error::unsupported(format!("this form of {}", name.to_uppercase())));
        }
        _ => return Ok(None),
    }))
}
