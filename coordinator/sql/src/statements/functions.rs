//! Creating, dropping, listing and describing SQL functions.

use arrow::array::RecordBatch;
use calve_catalog::{CreateMode, Ident, SqlFunction, TypedName, View};
use itertools::Itertools;

use super::listing::{FoundSchema, Listing};
use crate::outcome::{created, dropped};
use crate::parse::{FunctionStatement, Signature, string_text};
use crate::query::{Planner, check_function, is_built_in};
use crate::{Engine, Error, Outcome, Result, Session};

pub(crate) async fn run(engine: &Engine, session: &Session, statement: &FunctionStatement) -> Result<Outcome> {
    let (catalog, principal) = (&engine.catalog, &session.principal);
    Ok(Outcome::done(match statement {
        FunctionStatement::Create { name, mode, function } => {
            let (schema, name) = name.within(&session.current_schema())?;
            let planner = Planner::new(engine, session).await?;
            if is_built_in(&planner.state, &name.stored()) || name.value.starts_with('$') {
                return Err(Error::option(format!("name {name}"), "a built-in function has it"));
            }
            let function = SqlFunction { name: name.stored(), ..SqlFunction::clone(function) };
            let overloads = planner.view.functions_named(&schema, &name).await?;
            if *mode != CreateMode::IfNotExists
                || overloads.iter().all(|other| other.parameters.len() != function.parameters.len())
            {
                check_function(&planner, &schema, &function).await?;
            }
            let is_new = catalog.create_function(principal, &schema, &name, &function, *mode).await?;
            created(format!("function {schema}.{name}"), is_new)
        }
        FunctionStatement::Drop { signature, if_exists } => {
            let (schema, name) = signature.name.within(&session.current_schema())?;
            let existed =
                catalog.drop_function(principal, &schema, &name, signature.types.as_deref(), *if_exists).await?;
            dropped(format!("function {schema}.{name}"), existed)
        }
    }))
}

pub(super) fn list_text(names: &[TypedName]) -> String {
    format!("({})", names.iter().map(|typed| format!("{} {}", Ident::exact(&typed.name), typed.r#type)).join(", "))
}

fn returns_text(function: &SqlFunction) -> String {
    if function.columns.is_empty() {
        function.returns.clone()
    } else {
        format!("TABLE {}", list_text(&function.columns))
    }
}

/// The statement that creates the function under this name.
fn definition(name: &str, function: &SqlFunction) -> String {
    let strict = if function.is_strict { " STRICT" } else { "" };
    let comment = function.comment.as_ref().map(|text| format!(" COMMENT = {}", string_text(text))).unwrap_or_default();
    let (parameters, returns, body) =
        (list_text(&function.parameters), returns_text(function), string_text(&function.body));
    format!("CREATE OR REPLACE FUNCTION {name}{parameters} RETURNS {returns}{strict}{comment} AS {body};")
}

/// For all of a schema's functions, the oldest first, since a function can only call those that exist.
pub(super) async fn definitions(view: &View, schema: &FoundSchema) -> Result<Vec<String>> {
    let path = schema.path();
    let functions = view.functions(&path).await?.into_iter().sorted_by_key(|function| function.created_ms);
    Ok(functions.map(|function| definition(&format!("{path}.{}", Ident::exact(&function.name)), &function)).collect())
}

/// `signature` is a name, maybe with the types of the parameters.
pub(crate) async fn definition_of(view: &View, session: &Session, signature: &str) -> Result<String> {
    let function = find(view, session, &Signature::parse(signature)?).await?;
    Ok(definition(&Ident::exact(&function.name).to_string(), &function))
}

async fn find(view: &View, session: &Session, signature: &Signature) -> Result<SqlFunction> {
    let (schema, name) = signature.name.within(&session.current_schema())?;
    Ok(view.function(&schema, &name, signature.types.as_deref()).await?)
}

pub(super) async fn describe(view: &View, session: &Session, signature: &Signature) -> Result<RecordBatch> {
    let function = find(view, session, signature).await?;
    let nulls = if function.is_strict { "RETURNS NULL ON NULL INPUT" } else { "CALLED ON NULL INPUT" };
    let properties = [
        ("signature", list_text(&function.parameters)),
        ("returns", returns_text(&function)),
        ("language", "SQL".to_owned()),
        ("null handling", nulls.to_owned()),
        ("body", function.body),
    ];
    Listing::of(&properties).text("property", |(name, _)| name).text("value", |(_, value)| value).finish()
}

pub(super) async fn show(view: &View, schemas: &[FoundSchema], wanted: impl Fn(&str) -> bool) -> Result<RecordBatch> {
    let mut found = Vec::new();
    for schema in schemas {
        found.extend(
            view.functions(&schema.path())
                .await?
                .into_iter()
                .filter(|function| wanted(&function.name))
                .map(|function| (schema, function)),
        );
    }
    Listing::of(&found)
        .text("name", |(_, function)| &function.name)
        .text("catalog_name", |(schema, _)| &schema.database)
        .text("schema_name", |(schema, _)| &schema.info.name)
        .text("arguments", |(_, function)| {
            let types = function.parameters.iter().map(|parameter| &parameter.r#type).join(", ");
            format!("{}({types}) RETURN {}", Ident::exact(&function.name), returns_text(function))
        })
        .text("is_table_function", |(_, function)| if function.columns.is_empty() { "N" } else { "Y" })
        .text("language", |_| "SQL")
        .time("created_on", |(_, function)| function.created_ms)
        .text("owner", |(_, function)| &function.owner)
        .maybe_text("description", |(_, function)| function.comment.as_ref())
        .finish()
}
