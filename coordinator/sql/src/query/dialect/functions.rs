//! Calls of scalar functions whose meaning takes more than a fixed text.

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{CaseWhen, DataType, ExactNumberInfo, Expr, Value};
use itertools::Itertools;

use super::Budget;
use super::expressions::typed;
use super::spellings::{expansions, is_among};
use crate::query::syntax::{self, call, is_volatile, number_of, text, text_of};
use crate::{Error, Result, semantics};

fn invalid(name: &str, reason: impl ToString) -> Error {
    Error::option(format!("call of {}", name.to_uppercase()), reason)
}

/// `DECODE(value, search, result, ..., default)`, in which a null matches a null.
fn decode(value: &Expr, rest: &[Expr], budget: &Budget) -> Result<Expr> {
    let (pairs, default) = rest.as_chunks::<2>();
    let is_literal = |search: &Expr| text_of(search).is_some() || number_of(search).is_some();
    // This form computes the value once, but takes no variant and matches no null.
    let has_operand = is_volatile(value) && pairs.iter().all(|[search, _]| is_literal(search));
    budget.repeat(value, if has_operand { 1 } else { pairs.len() })?;
    let when = |[search, result]: &[Expr; 2]| {
        let test = match is_literal(search) {
            true if has_operand => "$2",
            true => "$1 = $2",
            false => "$1 IS NOT DISTINCT FROM $2",
        };
        Ok(CaseWhen { condition: syntax::expr(test, &[value.clone(), search.clone()])?, result: result.clone() })
    };
    Ok(Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: has_operand.then(|| value.clone().into()),
        conditions: pairs.iter().map(when).collect::<Result<_>>()?,
        else_result: default.first().cloned().map(Box::new),
    })
}

/// `TO_NUMBER(value [, format] [, precision [, scale]])`.
fn to_number(name: &str, arguments: &[Expr]) -> Result<Expr> {
    let has_format = arguments.get(1).is_some_and(|second| number_of(second).is_none());
    let (given, digits) = arguments.split_at(arguments.len().min(1 + usize::from(has_format)));
    let (precision, scale) = match digits.iter().map(number_of).collect::<Option<Vec<_>>>().as_deref() {
        Some([]) if !given.is_empty() => (38, 0),
        Some(&[precision @ 1..=38]) => (precision, 0),
        Some(&[precision @ 1..=38, scale]) if scale <= precision => (precision, scale),
        _ => {
            return Err(invalid(
                name,
                "give a value, and maybe a format, a precision of 1 to 38, and a scale up to that",
            ));
        }
    };
    let mut like = syntax::expr("NULL::DECIMAL", &[])?;
    if let Expr::Cast { data_type, .. } = &mut like {
        *data_type = DataType::Decimal(ExactNumberInfo::PrecisionAndScale(precision, scale as i64));
    }
    Ok(typed(call(name, [&[like], given].concat())))
}

/// In Snowflake `'\\d'` is the two characters `\d`. Here it would quietly look for a backslash.
fn refuse_doubled_backslash(name: &str, arguments: &[Expr]) -> Result<()> {
    let texts = if name == "regexp_replace" { 2 } else { 1 };
    for (argument, escapes) in arguments.iter().skip(1).zip(["dDwWsSbnrt.+*?|^$()[{", "123456789"]).take(texts) {
        let Expr::Value(value) = argument else { continue };
        let Value::SingleQuotedString(pattern) = &value.value else { continue };
        let is_doubled =
            |(before, after): (&str, &str)| !before.is_empty() && after.starts_with(|next| escapes.contains(next));
        if format!(" {pattern}").split(r"\\").tuple_windows().any(is_doubled) {
            let hint = r"a backslash in a string is a plain character, so write \d and not \\d; to match a backslash, write the pattern between $$ and $$";
            return Err(invalid(name, hint));
        }
    }
    Ok(())
}

/// Nothing for a call that stays as it is.
pub(super) fn rewrite(state: &SessionState, budget: &Budget, name: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
    if let Some(exact) = super::dates::with_nanos(name, arguments)? {
        return Ok(Some(rewrite(state, budget, name, &exact)?.unwrap_or_else(|| call(name, exact))));
    }
    if name.starts_with("regexp_") && name != "regexp_match" {
        refuse_doubled_backslash(name, arguments)?;
    }
    if let Some((_, meaning)) = expansions(name).find(|(count, _)| *count == arguments.len()) {
        return syntax::expr(meaning, arguments).map(Some);
    }
    let as_it_is = || call(name, arguments.to_vec());
    Ok(Some(match (name, arguments) {
        ("decode", [value, rest @ ..]) if rest.len() > 1 => decode(value, rest, budget)?,
        // DataFusion's take no fraction for these.
        ("lpad" | "rpad" | "repeat", [value, count, rest @ ..]) if number_of(count).is_none() => {
            let count = syntax::expr("$1::BIGINT", std::slice::from_ref(count))?;
            let rounded = call(name, [&[value.clone(), count], rest].concat());
            if name == "repeat" { rounded } else { typed(rounded) }
        }
        ("chr", [_]) => syntax::expr("chr($1::BIGINT)", arguments)?,
        ("to_binary", [_, format]) => syntax::expr(
            match text_of(format).map(|format| format.to_uppercase()).as_deref() {
                Some("UTF-8" | "UTF8") => "$1::BINARY",
                Some(_) => "decode($1, lower($2))",
                None => "CASE WHEN upper($2) IN ('UTF-8', 'UTF8') THEN $1::BINARY ELSE decode($1, lower($2)) END",
            },
            arguments,
        )?,
        ("to_number" | "try_to_number", _) => to_number(name, arguments)?,
        ("round", [value, places, mode]) => match text_of(mode).map(|mode| mode.to_uppercase()).as_deref() {
            Some("HALF_TO_EVEN") => call("round_half_to_even", vec![value.clone(), places.clone()]),
            Some("HALF_AWAY_FROM_ZERO") => call(name, vec![value.clone(), places.clone()]),
            _ => return Err(invalid(name, "the mode is 'HALF_AWAY_FROM_ZERO' or 'HALF_TO_EVEN'")),
        },
        // DataFusion's is the faster, and agrees for these.
        ("substr" | "substring", [_, start, length @ ..])
            if number_of(start) > Some(0) && length.iter().all(|n| number_of(n).is_some()) =>
        {
            typed(call("substr", arguments.to_vec()))
        }
        ("substr" | "substring", _) => call("substr_at", arguments.to_vec()),
        // With flags in the place of the position, as in PostgreSQL, only `g` replaces more than the first match.
        ("regexp_replace", [head @ .., flags])
            if head.len() == 3
                && let Some(flags) = text_of(flags) =>
        {
            let meaning = if flags.contains('g') {
                "regexp_replace($1, $2, $3, 1, 0, $4)"
            } else {
                "regexp_replace($1, $2, $3, 1, 1, $4)"
            };
            syntax::expr(meaning, &[head, &[text(flags.replace('g', ""))]].concat())?
        }
        ("regexp_substr_all", _) => call("to_variant", vec![as_it_is()]),
        ("as_decimal" | "as_number", [value, digits @ ..]) => {
            let number = syntax::expr("CASE WHEN is_decimal($1) THEN $1 END", std::slice::from_ref(value))?;
            to_number("to_number", &[&[number], digits].concat())?
        }
        ("array_except", _) => {
            return Err(Error::unsupported(
                "ARRAY_EXCEPT, which counts duplicates in Snowflake (LIST_EXCEPT takes arrays as sets),",
            ));
        }
        ("array_to_string", [_, _]) => typed(call(name, [arguments, &[text("")]].concat())),
        _ if is_among(name, semantics::TYPED_FUNCTIONS) => typed(as_it_is()),
        _ if !state.scalar_functions().contains_key(name) && expansions(name).next().is_some() => {
            return Err(invalid(
                name,
                format!("the number of its arguments is {}", expansions(name).map(|(count, _)| count).join(" or ")),
            ));
        }
        _ => return super::dates::rewrite(name, arguments),
    }))
}
