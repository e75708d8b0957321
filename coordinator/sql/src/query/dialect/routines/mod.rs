//! Users' SQL functions. A call is replaced by the function's body, so workers never hear of them.
//!
//! That takes two steps. First the body is put beside the arguments, as `"$main.public.f(2)"(body, a, b)`, with holes
//! for its parameters. Its tables are then loaded with the query's own, and each side's names are resolved by
//! themselves. Last, [`fill`] puts the arguments into the holes.

mod body;
mod fill;

use std::collections::HashMap;
use std::sync::Arc;

use calve_catalog::{Ident, SchemaPath, SqlFunction};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArguments, ObjectName, Query, SelectItem, TableFactor, Value,
};
use futures::future::BoxFuture;
use itertools::Itertools;

use super::spellings::yields_to_users;
use super::{Budget, clauses, dates, is_built_in};
use crate::parse::{self, Name, ident};
use crate::query::Planner;
use crate::query::syntax::{self, check_scalar, check_size, contains, derived, exact, name_of, positional};
use crate::walk::{At, try_walk, walk};
use crate::{Error, Result};
use body::Body;

pub(in crate::query) use fill::fill;

const MOST_DEPTH: usize = 16;

/// The alias of a table function's body, and the call that is around any other body. They show where a caller's names end.
pub(super) const ROWS: &str = "$rows";
const VALUE: &str = "$value";

pub(super) fn is_value_of_body(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(call) if name_of(call).as_deref() == Some(VALUE))
}

/// A function's name as a query has it, and the number of arguments.
type Call = (ObjectName, usize);

struct Routine {
    /// Its full name, with the number of its parameters.
    label: String,
    body: Body,
}

impl Routine {
    fn holes(label: &str) -> String {
        format!("${label}")
    }
}

/// Also respells the clauses of the query, and of each body.
pub(in crate::query) async fn bring_in(planner: &Planner<'_>, query: &mut Query, budget: &Budget) -> Result<()> {
    let mut loader = Loader { planner, budget, draft: None, loaded: HashMap::new(), open: Vec::new() };
    loader.bring_in(query, &planner.session.current_schema()).await
}

/// Plans a call of a function that is not stored yet, so that its faults are its author's to see.
pub(crate) async fn check(planner: &Planner<'_>, schema: &SchemaPath, function: &SqlFunction) -> Result<()> {
    let (name, count) = (exact(&function.name).into(), function.parameters.len());
    let mut query = trial(&(name, count), !function.columns.is_empty())?;
    let (budget, draft) = (&Budget::of(&query), Some((schema, function)));
    let mut loader = Loader { planner, budget, draft, loaded: HashMap::new(), open: Vec::new() };
    loader.bring_in(&mut query, schema).await?;
    planner.plan(&planner.bind(&query).await?, None).map(drop)
}

/// A query that gives the value of a function, which is not stored, for some columns of each row of a table.
pub(in crate::query) async fn call_on(
    planner: &Planner<'_>,
    function: &SqlFunction,
    table: &str,
    columns: &[&str],
) -> Result<Box<Query>> {
    /// No function that is built in has a space in its name.
    const NAME: &str = "the policy";
    let mut call = syntax::call("", columns.iter().map(|name| Expr::Identifier(exact(*name))).collect());
    if let Expr::Function(call) = &mut call {
        call.name = exact(NAME).into();
    }
    let mut query = syntax::query("SELECT $1 FROM source", Some(syntax::table(vec![exact(table)], None)), &[call])?;
    let (schema, function) =
        (planner.session.current_schema(), SqlFunction { name: NAME.to_owned(), ..function.clone() });
    let (budget, draft) = (&Budget::of(&query), Some((&schema, &function)));
    let mut loader = Loader { planner, budget, draft, loaded: HashMap::new(), open: Vec::new() };
    loader.bring_in(&mut query, &schema).await.map(|()| query)
}

/// A query that is nothing but a call with nulls for its arguments.
fn trial((name, count): &Call, gives_rows: bool) -> Result<Box<Query>> {
    let mut call = syntax::call("", vec![Expr::value(Value::Null); *count]);
    if let Expr::Function(call) = &mut call {
        call.name = name.clone();
    }
    let mut query = syntax::query(if gives_rows { "SELECT * FROM TABLE($1)" } else { "SELECT $1" }, None, &[call])?;
    clauses::respell(&mut query).map(|()| query)
}

struct Loader<'a> {
    budget: &'a Budget,
    planner: &'a Planner<'a>,
    /// Takes the place of the stored function of its name.
    draft: Option<(&'a SchemaPath, &'a SqlFunction)>,
    loaded: HashMap<String, Arc<Routine>>,
    /// The functions whose bodies are being read.
    open: Vec<String>,
}

impl Loader<'_> {
    /// A name without a schema is looked for in `schema`.
    fn bring_in<'b>(&'b mut self, query: &'b mut Query, schema: &'b SchemaPath) -> BoxFuture<'b, Result<()>> {
        Box::pin(async move {
            clauses::respell(query)?;
            let mut routines = HashMap::new();
            for call in users_calls(query, &self.planner.state) {
                if let Some(routine) = self.load(&call, schema).await? {
                    routines.insert(call, routine);
                }
            }
            if routines.is_empty() { Ok(()) } else { Bodies { routines, budget: self.budget }.put_in(query) }
        })
    }

    /// Plans a body by itself. Otherwise a column that its table no longer has would be taken from the caller's.
    async fn check_alone(&self, call: &Call, routine: &Arc<Routine>) -> Result<()> {
        let mut query = trial(call, matches!(routine.body, Body::Rows(_)))?;
        let (routines, budget) = (HashMap::from([(call.clone(), Arc::clone(routine))]), &Budget::of(&query));
        match &routine.body {
            Body::Value(body) => budget.allow(body),
            Body::Rows(body) => budget.allow(body),
        }
        Bodies { routines, budget }.put_in(&mut query)?;
        let planned = self.planner.plan(&self.planner.bind(&query).await?, None);
        planned.map(drop).map_err(|error| Error::option(format!("body of the function {}", call.0), error))
    }

    async fn load(&mut self, call: &Call, schema: &SchemaPath) -> Result<Option<Arc<Routine>>> {
        let (name, count) = call;
        let (schema, name) = Name::of(name)?.within(schema)?;
        let mut overloads = match self.planner.view.functions_named(&schema, &name).await {
            Err(calve_catalog::Error::NotFound(_)) => Vec::new(),
            found => found?,
        };
        let key = |schema: &SchemaPath, name: &Ident| format!("{schema}.{name}").to_lowercase().replace('"', "");
        if let Some((_, draft)) =
            self.draft.filter(|(own, draft)| key(own, &Ident::exact(&draft.name)) == key(&schema, &name))
        {
            overloads.insert(0, draft.clone());
        }
        let Some(function) = overloads.iter().find(|function| function.parameters.len() == *count) else {
            let counts = overloads.iter().map(|function| function.parameters.len()).sorted().dedup().join(" or ");
            let wrong =
                Error::option(format!("call of {schema}.{name}"), format!("the number of its arguments is {counts}"));
            return if overloads.is_empty() { Ok(None) } else { Err(wrong) };
        };
        let label = format!("{schema}.{}({count})", Ident::exact(&function.name));
        if self.open.contains(&label) {
            return Err(Error::Unsupported(format!("the function {schema}.{name}, which calls itself,")));
        }
        if let Some(routine) = self.loaded.get(&label) {
            return Ok(Some(Arc::clone(routine)));
        }
        if self.open.len() == MOST_DEPTH {
            return Err(Error::TooLarge(format!("its functions call each other more than {MOST_DEPTH} deep")));
        }
        let mut query = parse::function_body(&function.body, !function.columns.is_empty())?;
        clauses::respell(&mut query)?;
        let tag = format!("{}_{}", self.loaded.len(), self.open.len());
        self.budget.allow(&query);
        let reads = body::isolate(&mut query, function, &schema, &Routine::holes(&label), &tag)?;
        if self.draft.is_none_or(|(_, draft)| draft != function) && !self.planner.view.may_lend_rights_to(function) {
            let reason = "may be called by a view or policy only if the same owner, or admin, owns it";
            return Err(Error::Restricted(format!("the function {schema}.{name} {reason}")));
        }
        self.open.push(label.clone());
        self.bring_in(&mut query, &schema).await?;
        self.open.pop();
        check_size(&query)?;
        let body = Body::new(query, function, &Routine::holes(&label), &self.planner.state)?;
        let routine = Arc::new(Routine { label: label.clone(), body });
        if reads {
            self.check_alone(call, &routine).await?;
        }
        self.loaded.insert(label, Arc::clone(&routine));
        Ok(Some(routine))
    }
}

fn call_of(expr: &Expr) -> Option<Call> {
    let Expr::Function(call) = expr else { return None };
    if let FunctionArguments::List(list) = &call.args { Some((call.name.clone(), list.args.len())) } else { None }
}

fn table_call(factor: &TableFactor) -> Option<(&ObjectName, &[FunctionArg])> {
    match factor {
        TableFactor::Table {
            name, args: Some(arguments), version: None, sample: None, with_ordinality: false, ..
        } => Some((name, &arguments.args)),
        TableFactor::Function { name, args, with_ordinality: false, .. } => Some((name, args)),
        _ => None,
    }
}

/// The calls of functions that are not built in, each once.
fn users_calls(query: &mut Query, state: &SessionState) -> Vec<Call> {
    let is_ours = |name: String| name.starts_with('$') || (is_built_in(state, &name) && !yields_to_users(&name));
    let is_users = |(name, _): &Call| match name.0.as_slice() {
        [only] => only.as_ident().is_some_and(|name| !is_ours(ident(name).stored())),
        _ => true,
    };
    let mut found = Vec::new();
    walk(query, |at| {
        let call = match at {
            At::Expr(expr) => call_of(expr),
            At::Factor(factor) => table_call(factor).map(|(name, arguments)| (name.clone(), arguments.len())),
            _ => None,
        };
        found.extend(call.filter(is_users));
    });
    found.into_iter().unique().collect()
}

struct Bodies<'a> {
    routines: HashMap<Call, Arc<Routine>>,
    budget: &'a Budget,
}

impl Bodies<'_> {
    fn put_in(&self, query: &mut Query) -> Result<()> {
        try_walk(query, |at| match at {
            At::Select(select) => {
                select.projection.iter_mut().for_each(|item| self.label(item));
                Ok(())
            }
            At::ExprEnd(expr) => self.scalar(expr),
            At::FactorEnd(factor) => self.table(factor),
            _ => Ok(()),
        })
    }

    /// A column is named by the call, and not by the body.
    fn label(&self, item: &mut SelectItem) {
        if let SelectItem::UnnamedExpr(expr) = item
            && contains(&*expr, |part| call_of(part).is_some_and(|call| self.routines.contains_key(&call)))
        {
            *item = SelectItem::ExprWithAlias { alias: exact(expr.to_string()), expr: expr.clone() };
        }
    }

    fn scalar(&self, expr: &mut Expr) -> Result<()> {
        let (Some(routine), Expr::Function(call)) = (call_of(expr).and_then(|call| self.routines.get(&call)), expr)
        else {
            return Ok(());
        };
        check_scalar(call)?;
        let invalid = |reason| Error::option(format!("call of {}", call.name), reason);
        let Body::Value(body) = &routine.body else {
            return Err(invalid("it gives rows, so it belongs in FROM TABLE(...)"));
        };
        let arguments = syntax::arguments_of(call).ok_or_else(|| invalid("give its arguments by position"))?;
        self.budget.spend(body, 1)?;
        syntax::set_arguments(call, [vec![Expr::clone(body)], arguments].concat());
        call.name = exact(Routine::holes(&routine.label)).into();
        Ok(())
    }

    /// The arguments are constants, so they go into the holes at once.
    fn table(&self, factor: &mut TableFactor) -> Result<()> {
        let Some((name, arguments)) = table_call(factor) else { return Ok(()) };
        let Some(routine) = self.routines.get(&(name.clone(), arguments.len())) else { return Ok(()) };
        let invalid = |reason| Error::option(format!("call of {name}"), reason);
        let Body::Rows(body) = &routine.body else { return Err(invalid("it gives one value, and not rows")) };
        let mut arguments = positional(arguments).ok_or_else(|| invalid("give its arguments by position"))?;
        dates::quote_parts(&mut arguments);
        let varies = |part: &Expr| {
            matches!(part, Expr::Identifier(_) | Expr::CompoundIdentifier(_)) || syntax::is_volatile(part)
        };
        if contains(&arguments, varies) {
            return Err(Error::Unsupported(format!("an argument of the table function {name} that is not a constant")));
        }
        self.budget.spend(body, 1)?;
        let mut rows = body.clone();
        fill::fill_holes(&mut rows, &Routine::holes(&routine.label), &arguments, self.budget)?;
        let own = name.0.last().and_then(|name| name.as_ident()).cloned().map(syntax::alias);
        *factor = derived(rows, crate::query::scope::alias_of(factor).cloned().or(own));
        Ok(())
    }
}
