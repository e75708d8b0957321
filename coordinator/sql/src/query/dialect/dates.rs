//! Calls that name a part of a date, and conversions between text and dates.

use calve_worker::functions::DatePart;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments, VisitMut};

use super::expressions::typed;
use super::spellings::{is_among, synonym};
use crate::query::syntax::{self, call, name_of, number_of, text, text_of};
use crate::semantics::needs_nanos;
use crate::walk::rewrite_exprs;
use crate::{Error, Result};

/// The functions that give the part of their own name.
const EXTRACTORS: &str = "year yearofweek yearofweekiso quarter month week weekofyear weekiso day dayofmonth \
    dayofweek dayofweekiso dayofyear hour minute second";

/// The conversions, which may have `try_` before their names, and the types that they give.
const CONVERSIONS: &[(&str, &str)] = &[
    ("to_date date", "DATE"),
    ("to_time time", "TIME"),
    ("to_timestamp to_timestamp_ntz", "TIMESTAMP"),
    ("to_timestamp_ltz to_timestamp_tz", "TIMESTAMP_LTZ"),
];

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

fn type_given_by(name: &str) -> Option<&'static str> {
    let name = name.strip_prefix("try_").filter(|plain| plain.starts_with("to_")).unwrap_or(name);
    CONVERSIONS.iter().find(|(names, _)| is_among(name, names)).map(|(_, given)| *given)
}

pub(super) fn has(name: &str) -> bool {
    is_among(name, EXTRACTORS) || type_given_by(name).is_some()
}

/// Where a function takes text for a timestamp, it is one of microseconds. A literal that has more keeps them.
pub(super) fn with_nanos(name: &str, arguments: &[Expr]) -> Result<Option<Vec<Expr>>> {
    let positions = match name {
        "add_months" | "time_slice" | "trunc" => 0..1,
        "date_part" | "date_trunc" => 1..2,
        "datediff" => 1..3,
        "convert_timezone" | "dateadd" => 2..3,
        _ => 0..0,
    };
    let mut exact = None;
    for position in positions {
        if arguments.get(position).and_then(text_of).is_some_and(|time| needs_nanos(&time)) {
            exact.get_or_insert_with(|| arguments.to_vec())[position] =
                syntax::expr("$1::TIMESTAMP(9)", &arguments[position..])?;
        }
    }
    Ok(exact)
}

/// Puts quotes around each part that is written as a bare word, so that nothing takes it for a column.
pub(super) fn quote_parts(syntax: &mut impl VisitMut) {
    rewrite_exprs(syntax, quote_part);
}

pub(super) fn quote_part(expr: &mut Expr) {
    let Expr::Function(call) = expr else { return };
    let Some(name) = name_of(call) else { return };
    let position = match synonym(&name).unwrap_or(&name) {
        "dateadd" | "datediff" | "date_trunc" | "date_part" => 0,
        "last_day" => 1,
        "time_slice" => 2,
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
    let function = if name.starts_with("try_") { "try_to_date_or_time" } else { "to_date_or_time" };
    let like = match (type_given_by(name), arguments.get(1).and_then(number_of)) {
        (None, _) => return Ok(None),
        (Some("TIMESTAMP"), Some(7..)) => "NULL::TIMESTAMP(9)",
        (Some("TIMESTAMP_LTZ"), Some(7..)) => "NULL::TIMESTAMP_LTZ(9)",
        (Some(given), _) => &format!("NULL::{given}"),
    };
    Ok(Some(match arguments {
        [_] if matches!(name, "to_date" | "to_timestamp") => typed(call(name, arguments.to_vec())),
        [_, formats @ ..]
            if is_among(name, "to_date to_time to_timestamp")
                && !formats.is_empty()
                && formats.iter().all(is_native) =>
        {
            typed(call(name, arguments.to_vec()))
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
            DatePart::Nanos(1) => syntax::expr("calve_add_nanos($1, $2, $3)", arguments)?,
            DatePart::Nanos(_) => syntax::expr("timeadd($1, $2::BIGINT, $3)", arguments)?,
            _ => syntax::expr("dateadd($1, $2::BIGINT, $3)", arguments)?,
        },
        ("convert_timezone", [zone, value]) => {
            let instant = convert("to_timestamp_ltz", std::slice::from_ref(value))?;
            syntax::expr("($2) AT TIME ZONE $1", &[zone.clone()].into_iter().chain(instant).collect::<Vec<_>>())?
        }
        ("timestamp_from_parts", [_, _, _, _, _, _, nanos])
            if number_of(nanos).is_none_or(|nanos| nanos % 1000 != 0) =>
        {
            call("calve_from_nano_parts", arguments.to_vec())
        }
        ("now" | "current_timestamp" | "current_time", [digits]) => match number_of(digits) {
            Some(0..=9) => call("calve_to_digits", vec![call(name, Vec::new()), digits.clone()]),
            _ => return Err(Error::option(format!("call of {}", name.to_uppercase()), "its precision is 0 to 9")),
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
