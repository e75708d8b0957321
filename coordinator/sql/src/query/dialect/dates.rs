//! Calls that name a part of a date, and conversions between text and dates.

use std::ops::ControlFlow;

use calve_worker::functions::DatePart;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, VisitMut, visit_expressions_mut,
};

use super::expressions::typed;
use super::spellings::{is_among, synonym};
use crate::query::syntax::{self, call, name_of, text, text_of};
use crate::{Error, Result};

/// The functions that give the part of their own name.
pub(super) const EXTRACTORS: &str = "year yearofweek yearofweekiso quarter month week weekofyear weekiso day dayofmonth \
    dayofweek dayofweekiso dayofyear hour minute second";

/// The parts that can only be extracted, and how.
const FIELDS: &[(&str, &str)] = &[
    ("dayofweek weekday dow dw", "date_part('dow', $1)"),
    ("dayofweekiso dayofweek_iso weekday_iso dow_iso dw_iso", "date_part('isodow', $1)"),
    ("dayofyear yearday doy dy", "date_part('doy', $1)"),
    ("yearofweek yearofweekiso", "date_part('isoyear', $1)"),
    ("epoch_second epoch_seconds", "since_epoch($1, 1000000000)"),
    ("epoch_millisecond epoch_milliseconds", "since_epoch($1, 1000000)"),
    ("epoch_microsecond epoch_microseconds", "since_epoch($1, 1000)"),
    ("epoch_nanosecond epoch_nanoseconds", "since_epoch($1, 1)"),
    // DataFusion counts the seconds in.
    ("nanosecond", "date_part('nanosecond', $1) % 1000000000"),
];

/// Puts quotes around each part that is written as a bare word, so that nothing takes it for a column.
pub(super) fn quote_parts(syntax: &mut impl VisitMut) {
    let _: ControlFlow<()> = visit_expressions_mut(syntax, |expr| {
        quote_part(expr);
        ControlFlow::Continue(())
    });
}

pub(super) fn quote_part(expr: &mut Expr) {
    let Expr::Function(call) = expr else { return };
    let Some(name) = name_of(call) else { return };
    let position = match synonym(&name).unwrap_or(&name) {
        "dateadd" | "datediff" | "date_trunc" | "date_part" => 0,
        "last_day" => 1,
        _ => return,
    };
    if let FunctionArguments::List(list) = &mut call.args
        && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(part))) = list.args.get_mut(position)
        && let Expr::Identifier(word) = part
    {
        *part = text(&word.value);
    }
}

pub(super) fn extract(part: &str, value: Expr) -> Result<Expr> {
    let part = part.trim_matches(['\'', '"']).to_lowercase();
    let part = DatePart::named(&part).map_or(part.as_str(), |(_, name)| name);
    match FIELDS.iter().find(|(names, _)| is_among(part, names)) {
        Some((_, meaning)) => syntax::expr(meaning, &[value]),
        None => Ok(typed(call("date_part", vec![text(part), value]))),
    }
}

fn part_of(function: &str, part: &Expr) -> Result<DatePart> {
    let found = text_of(part).and_then(|name| DatePart::named(&name)).map(|(part, _)| part);
    found.ok_or_else(|| {
        let hint =
            "write year, quarter, month, week, day, hour, minute, second, millisecond, microsecond or nanosecond";
        Error::option(format!("part {part} in {}", function.to_uppercase()), hint)
    })
}

/// Whether it is a format of DataFusion's: strftime's, or one for intervals.
fn is_native(format: &Expr) -> bool {
    let has_field = |format: &str| format.split('%').skip(1).any(|field| !field.is_empty());
    text_of(format).is_some_and(|format| has_field(&format) || format == "pretty" || format == "ISO8601")
}

fn convert(name: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
    let (function, plain) =
        name.strip_prefix("try_").map_or(("to_date_or_time", name), |plain| ("try_to_date_or_time", plain));
    let like = match plain {
        "to_date" | "date" => "NULL::DATE",
        "to_time" | "time" => "NULL::TIME",
        "to_timestamp" | "to_timestamp_ntz" => "NULL::TIMESTAMP",
        "to_timestamp_ltz" | "to_timestamp_tz" => "NULL::TIMESTAMP_LTZ",
        _ => return Ok(None),
    };
    Ok(Some(match arguments {
        [_] if matches!(name, "to_date" | "to_timestamp") => typed(call(name, arguments.to_vec())),
        [_, formats @ ..]
            if is_among(name, "to_date to_time to_timestamp")
                && !formats.is_empty()
                && formats.iter().all(is_native) =>
        {
            call(name, arguments.to_vec())
        }
        [_] | [_, _] => typed(call(function, [&[syntax::expr(like, &[])?], arguments].concat())),
        _ => {
            return Err(Error::option(
                format!("call of {}", name.to_uppercase()),
                "give a value, and maybe its format",
            ));
        }
    }))
}

/// Nothing for a call that stays as it is.
pub(super) fn rewrite(name: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
    Ok(Some(match (name, arguments) {
        ("dateadd", [part, ..]) if arguments.len() == 3 => match part_of(name, part)? {
            DatePart::Nanos(_) => syntax::expr("timeadd($1, $2::BIGINT, $3)", arguments)?,
            _ => syntax::expr("dateadd($1, $2::BIGINT, $3)", arguments)?,
        },
        ("datediff", [part, _, _]) => part_of(name, part).map(|_| call(name, arguments.to_vec()))?,
        ("date_part", [part, value]) if let Some(part) = text_of(part) => extract(&part, value.clone())?,
        ("trunc", [value, part]) if text_of(part).is_some_and(|part| DatePart::named(&part).is_some()) => {
            call("date_trunc", vec![part.clone(), value.clone()])
        }
        ("to_char", [_, format]) if is_native(format) => call(name, arguments.to_vec()),
        ("to_char", _) => typed(call("to_varchar", arguments.to_vec())),
        (_, [value]) if is_among(name, EXTRACTORS) => extract(name, value.clone())?,
        _ if is_among(name, EXTRACTORS) => {
            return Err(Error::option(format!("call of {}", name.to_uppercase()), "it takes 1 argument"));
        }
        _ => return convert(name, arguments),
    }))
}
