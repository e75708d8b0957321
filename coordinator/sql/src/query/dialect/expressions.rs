//! The pass over a query's expressions, and `GENERATOR`, whose rows `SEQ4` and its like count.

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CeilFloorKind, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    NamedWindowDefinition, Select, SelectItem, TableFactor, Value, ValueWithSpan, VisitMut,
};

use super::{Budget, dates, functions, groups, spellings};
use crate::query::syntax::{self, arguments_of, check_scalar, derived, name_of, number_of, text_of};
use crate::walk::{At, try_walk};
use crate::{Error, Result, semantics};

pub(in crate::query) fn respell(syntax: &mut impl VisitMut, state: &SessionState, budget: &Budget) -> Result<()> {
    let mut expressions = Expressions { state, budget, selects: Vec::new() };
    try_walk(syntax, |at| expressions.visit(at))
}

/// Marks a call whose meaning depends on the types of its arguments, to be settled when those are known.
pub(super) fn typed(call: Expr) -> Expr {
    syntax::operator(call, semantics::TYPED, syntax::null())
}

struct Expressions<'a> {
    state: &'a SessionState,
    budget: &'a Budget,
    /// The innermost is last.
    selects: Vec<Surroundings>,
}

#[derive(Default)]
struct Surroundings {
    /// Whether its rows are a generator's, with their numbers.
    has_numbers: bool,
    windows: Vec<NamedWindowDefinition>,
}

/// The number of rows that a call of `GENERATOR` asks for.
fn generated_rows(factor: &TableFactor) -> Result<Option<Expr>> {
    let TableFactor::Table { name, args: Some(arguments), .. } = factor else { return Ok(None) };
    match arguments.args.as_slice() {
        _ if !name.to_string().eq_ignore_ascii_case("generator") => Ok(None),
        [FunctionArg::Named { name, arg: FunctionArgExpr::Expr(count), .. }]
            if name.value.eq_ignore_ascii_case("rowcount") =>
        {
            Ok(Some(count.clone()))
        }
        _ => Err(Error::option("call of GENERATOR", "write GENERATOR(ROWCOUNT => n); TIMELIMIT is not supported")),
    }
}

/// A generator has no columns. Where no `*` would show it, and no join repeat it, it gets one that numbers its rows.
fn has_numbers(select: &Select) -> bool {
    let is_wildcard = |item: &SelectItem| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..));
    matches!(select.from.as_slice(), [only] if only.joins.is_empty() && matches!(generated_rows(&only.relation), Ok(Some(_))))
        && !select.projection.iter().any(is_wildcard)
}

/// Arrow's only escape character is the backslash.
fn to_backslashes(pattern: &mut Expr, escape: &mut Option<ValueWithSpan>) {
    let character = escape.as_ref().and_then(|escape| escape.value.clone().into_string()?.parse::<char>().ok());
    let Some(character) = character else { return };
    let Some(text) = text_of(pattern) else {
        if character != '\\' {
            let escaped = syntax::text(format!(r"(?s)\x{{{:x}}}(.)|(\x5c)", u32::from(character)));
            let arguments = vec![pattern.clone(), escaped, syntax::text(r"\\\1\2")];
            (*pattern, *escape) = (syntax::call("regexp_replace", arguments), None);
        }
        return;
    };
    let (mut respelled, mut characters) = (String::new(), text.chars());
    while let Some(next) = characters.next() {
        match next {
            _ if next == character => respelled.extend(['\\', characters.next().unwrap_or(character)]),
            '\\' => respelled.push_str(r"\\"),
            _ => respelled.push(next),
        }
    }
    (*pattern, *escape) = (syntax::text(respelled), None);
}

/// `LIKE ANY (...)` and `LIKE ALL (...)` become one test for each pattern.
fn like(expr: &mut Expr, budget: &Budget) -> Result<()> {
    let (Expr::Like { any, pattern, escape_char, .. } | Expr::ILike { any, pattern, escape_char, .. }) = expr else {
        return Ok(());
    };
    let (patterns, op) = match pattern.as_mut() {
        Expr::Tuple(patterns) if *any => (std::mem::take(patterns), BinaryOperator::Or),
        Expr::Nested(only) if *any => (vec![Expr::clone(only)], BinaryOperator::Or),
        Expr::Function(all)
            if name_of(all).as_deref() == Some("all")
                && let Some(patterns) = arguments_of(all) =>
        {
            (patterns, BinaryOperator::And)
        }
        _ => {
            to_backslashes(pattern, escape_char);
            return Ok(());
        }
    };
    (*any, **pattern) = (false, Expr::value(Value::Null));
    budget.repeat(expr, patterns.len())?;
    let test = |own| {
        let mut test = expr.clone();
        if let Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } = &mut test {
            **pattern = own;
            to_backslashes(pattern, escape_char);
        }
        test
    };
    *expr = syntax::join(patterns.into_iter().map(test).collect(), &op);
    Ok(())
}

impl Expressions<'_> {
    fn visit(&mut self, at: At<'_>) -> Result<()> {
        let of =
            |select: &Select| Surroundings { has_numbers: has_numbers(select), windows: select.named_window.clone() };
        match at {
            // For its ORDER BY.
            At::Query(query) => self.selects.push(query.body.as_select().map(of).unwrap_or_default()),
            At::Select(select) => self.selects.push(of(select)),
            At::QueryEnd(_) | At::SelectEnd(_) => _ = self.selects.pop(),
            At::FactorEnd(factor) => self.generator(factor)?,
            At::Expr(expr) => {
                dates::quote_part(expr);
                if let (Expr::Function(call), Some(select)) = (&mut *expr, self.selects.last()) {
                    groups::spell_out_window(call, &select.windows);
                }
                refuse_random_fraction(expr)?;
            }
            At::ExprEnd(expr) => self.expression(expr)?,
            _ => (),
        }
        Ok(())
    }

    fn generator(&self, factor: &mut TableFactor) -> Result<()> {
        let Some(count) = generated_rows(factor)? else { return Ok(()) };
        let rows = match self.has_numbers() {
            true => r#"SELECT value AS "$row" FROM range($1::BIGINT)"#,
            false => "SELECT FROM range($1::BIGINT)",
        };
        let alias = crate::query::scope::alias_of(factor).cloned();
        *factor = derived(syntax::query(rows, None, &[count])?, alias);
        Ok(())
    }

    fn has_numbers(&self) -> bool {
        self.selects.last().is_some_and(|select| select.has_numbers)
    }

    /// From 0.
    fn row_number(&self) -> Result<Expr> {
        syntax::expr(if self.has_numbers() { r#""$row""# } else { "(row_number() OVER ())::BIGINT - 1" }, &[])
    }

    /// `SEQ1` to `SEQ8` begin again at 0 where so many bytes are full, or with the argument 1 at the least number.
    fn sequence(&self, bytes: u32, arguments: &[Expr]) -> Result<Expr> {
        let half = Expr::value(Value::Number((1_u64 << (8 * bytes - 1)).to_string(), false));
        let meaning = match arguments.iter().map(number_of).collect::<Vec<_>>().as_slice() {
            [] | [Some(0 | 1)] if bytes == 8 => "$1",
            [] | [Some(0)] => "$1 % $2",
            [Some(1)] => "($1 + $2) % (2 * $2) - $2",
            _ => return Err(Error::option(format!("call of SEQ{bytes}"), "its argument is 0 or 1")),
        };
        syntax::expr(meaning, &[self.row_number()?, half])
    }

    fn scalar(&self, name: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
        match (name, arguments) {
            ("seq1" | "seq2" | "seq4" | "seq8", _) => {
                self.sequence(name[3..].parse().unwrap_or(8), arguments).map(Some)
            }
            ("random", [seed]) => Ok(Some(syntax::call("random_bits", vec![seed.clone(), self.row_number()?]))),
            _ => functions::rewrite(self.state, self.budget, name, arguments),
        }
    }

    fn call(&self, call: &mut Function) -> Result<Option<Expr>> {
        let Some(mut name) = name_of(call) else { return Ok(None) };
        if let Some(meant) = spellings::synonym(&name) {
            (name, call.name) = (meant.to_owned(), Ident::new(meant).into());
        }
        if let Some(rewritten) = groups::rewrite(&name, call)? {
            return Ok(Some(rewritten));
        }
        let Some(arguments) = arguments_of(call) else { return Ok(None) };
        let rewritten = self.scalar(&name, &arguments)?;
        // DataFusion would drop such a clause without a word.
        if rewritten.is_some() || self.state.scalar_functions().contains_key(&name) {
            check_scalar(call)?;
        }
        Ok(rewritten)
    }

    /// The parser has a syntax of its own for some functions.
    fn expression(&self, expr: &mut Expr) -> Result<()> {
        let own = |part: &Expr| part.clone();
        let rewritten = match expr {
            Expr::Function(call) => self.call(call)?,
            Expr::Extract { field, expr, .. } => Some(dates::extract(&field.to_string(), own(expr))?),
            Expr::Substring { expr, substring_from: Some(start), substring_for, .. } => {
                let arguments: Vec<_> =
                    [own(expr), own(start)].into_iter().chain(substring_for.as_deref().cloned()).collect();
                self.scalar("substr", &arguments)?
            }
            Expr::Ceil { expr, field: CeilFloorKind::Scale(places) } => {
                Some(syntax::call("ceil", vec![own(expr), Expr::Value(places.clone())]))
            }
            Expr::Floor { expr, field: CeilFloorKind::Scale(places) } => {
                Some(syntax::call("floor", vec![own(expr), Expr::Value(places.clone())]))
            }
            Expr::RLike { negated, expr, pattern, .. } => {
                let arguments = [own(expr), own(pattern)];
                self.scalar("regexp_like", &arguments)?;
                Some(syntax::expr(
                    if *negated { "NOT regexp_like($1, $2)" } else { "regexp_like($1, $2)" },
                    &arguments,
                )?)
            }
            _ => return like(expr, self.budget),
        };
        if let Some(rewritten) = rewritten {
            *expr = rewritten;
        }
        Ok(())
    }
}

fn is_random(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(call) if name_of(call).as_deref() == Some("random") && call.args != FunctionArguments::None)
}

/// `RANDOM() < 0.1` is written by someone who expects a fraction, and would keep half of all rows.
fn refuse_random_fraction(expr: &Expr) -> Result<()> {
    let is_fraction = |expr: &Expr| matches!(expr, Expr::Value(value) if matches!(&value.value, Value::Number(digits, _) if digits.contains('.')));
    let is_mistake = match expr {
        Expr::BinaryOp { left, op: BinaryOperator::Multiply, right } => is_random(left) || is_random(right),
        Expr::BinaryOp { left, right, .. } => {
            (is_random(left) && is_fraction(right)) || (is_random(right) && is_fraction(left))
        }
        _ => false,
    };
    match is_mistake {
        true => Err(Error::option(
            "use of RANDOM()",
            "it gives any BIGINT, as in Snowflake; RAND() gives a fraction from 0 to 1",
        )),
        false => Ok(()),
    }
}
