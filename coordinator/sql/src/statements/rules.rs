//! Creating and altering policies and tags, and attaching them to tables.

use calve_catalog::{
    ColumnName, Definition, Ident, ObjectKind, ObjectPath, Privileges, ProtectionChange, RuleChange, SqlFunction,
    Table, Tagged, View,
};
use calve_iceberg::Field;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::access::outside_transaction;
use crate::outcome::{created, missing};
use crate::parse::{Name, Protecting, RuleAction, RuleStatement, type_text};
use crate::query::{Planner, fits};
use crate::{Engine, Error, Outcome, Result, Session};

pub(crate) fn run<'a>(
    engine: &'a Engine,
    outer: &'a Session,
    statement: &'a RuleStatement,
) -> BoxFuture<'a, Result<Outcome>> {
    Box::pin(async move {
        let session = &Session { principal: outer.principal.with_transaction(None), ..outer.clone() };
        let planner = Planner::new(engine, session).await?;
        let (path, if_exists, changed) = match statement {
            RuleStatement::Create { kind, name, mode, definition, comment } => {
                let path = session.object(*kind, name)?;
                let is_new = async {
                    if let Definition::Policy(function) = &**definition {
                        check(&planner, &path, function).await?;
                    }
                    Ok(engine
                        .catalog
                        .create_rule(&session.principal, &path, *mode, definition, comment.clone())
                        .await?)
                };
                let is_new = is_new.await.map_err(|error| outside_transaction(outer, error))?;
                return Ok(Outcome::done(created(path, is_new)));
            }
            RuleStatement::Alter { kind, name, if_exists, actions } => {
                let path = session.object(*kind, name)?;
                let changed = alter(&planner, &path, actions).await;
                (path, if_exists, changed)
            }
            RuleStatement::Protect { kind, name, if_exists, changes } => {
                let path = session.object(*kind, name)?;
                let changed = protect(&planner, &path, changes).await;
                (path, if_exists, changed)
            }
        };
        match changed.map_err(|error| outside_transaction(outer, error)) {
            Err(Error::Catalog(calve_catalog::Error::NotFound(absent))) if *if_exists && absent == path => {
                Ok(Outcome::done(missing(path)))
            }
            changed => changed.map(|()| Outcome::done(format!("{path} changed"))),
        }
    })
}

async fn check(planner: &Planner<'_>, path: &ObjectPath, function: &SqlFunction) -> Result<()> {
    let (Some(first), Some(name)) = (function.parameters.first(), path.in_schema()) else {
        return Err(Error::option(path, "it needs a parameter"));
    };
    let wanted = if path.kind() == ObjectKind::MaskingPolicy { &first.r#type } else { "BOOLEAN" };
    if function.returns != wanted {
        return Err(Error::option(path, format!("it must return {wanted}, and not {}", function.returns)));
    }
    let schema = name.parent();
    let (database, stored) =
        (planner.view.database_name(&schema.database).await?, planner.view.schema(&schema).await?.name);
    let schema = calve_catalog::SchemaPath { database: Ident::exact(database), schema: Ident::exact(stored) };
    planner.check_policy(&schema, function).await
}

async fn policy(view: &View, path: &ObjectPath, needed: Privileges) -> Result<SqlFunction> {
    match view.info(path, needed).await?.definition {
        Some(Definition::Policy(function)) => Ok(function),
        _ => Err(Error::option(path, "it is no policy")),
    }
}

async fn alter(planner: &Planner<'_>, path: &ObjectPath, actions: &[RuleAction]) -> Result<()> {
    let (mask, mut changes) = (|name| planner.session.object(ObjectKind::MaskingPolicy, name), Vec::new());
    for action in actions {
        changes.push(match action {
            RuleAction::Body(body) => {
                let function =
                    SqlFunction { body: body.clone(), ..policy(&planner.view, path, Privileges::ADMIN).await? };
                check(planner, path, &function).await.map(|()| RuleChange::Body(function.body))?
            }
            RuleAction::AllowValues(values) => RuleChange::AllowValues(values.clone()),
            RuleAction::ForbidValues(values) => RuleChange::ForbidValues(values.clone()),
            RuleAction::SetMask { policy, replaces } => {
                RuleChange::SetMask { policy: mask(policy)?, replaces: *replaces }
            }
            RuleAction::UnsetMask(policy) => RuleChange::UnsetMask(mask(policy)?),
        });
    }
    Ok(planner.engine.catalog.alter_rule(&planner.session.principal, path, &changes).await?)
}

fn column<'a>(table: Option<&'a Table>, name: &Ident) -> Result<(&'a Field, ColumnName)> {
    let table = table.ok_or_else(|| Error::unsupported("a column of what is no table"))?;
    let field = name.pick(table.metadata.current_schema().fields(), |field| &field.name)?;
    let field = field.ok_or_else(|| Error::NoColumn { table: table.path().to_string(), column: name.to_string() })?;
    Ok((field, ColumnName { field_id: table.external.is_none().then_some(field.id), name: field.name.clone() }))
}

/// The columns that are to be a policy's arguments.
async fn arguments(view: &View, table: Option<&Table>, path: &ObjectPath, names: &[Ident]) -> Result<Vec<ColumnName>> {
    let parameters = policy(view, path, Privileges::APPLY).await?.parameters;
    if parameters.len() != names.len() {
        return Err(Error::option(
            format!("use of {path}"),
            format!("it takes {} columns, and is given {}", parameters.len(), names.len()),
        ));
    }
    let argument = |(parameter, name): (&calve_catalog::TypedName, &Ident)| match column(table, name)? {
        (field, column) if fits(&parameter.r#type, &field.field_type) => Ok(column),
        (field, _) => {
            let reason =
                format!("it takes {}, and column {name} is {}", parameter.r#type, type_text(&field.field_type));
            Err(Error::option(format!("use of {path}"), reason))
        }
    };
    parameters.iter().zip(names).map(argument).try_collect()
}

async fn protect(
    Planner { engine, session, view, .. }: &Planner<'_>,
    path: &ObjectPath,
    wanted: &[Protecting],
) -> Result<()> {
    let table = match path {
        ObjectPath::Table(path) => Some(view.table_for(path, Privileges::ADMIN).await?),
        _ => None,
    };
    let (table, mut changes) = (table.as_ref(), Vec::new());
    for change in wanted {
        changes.push(match change {
            Protecting::SetMask { policy, columns, replaces } => {
                let policy = session.object(ObjectKind::MaskingPolicy, policy)?;
                ProtectionChange::SetMask {
                    columns: arguments(view, table, &policy, columns).await?,
                    policy,
                    replaces: *replaces,
                }
            }
            Protecting::AddRowFilter { policy, columns } => {
                let policy = session.object(ObjectKind::RowAccessPolicy, policy)?;
                ProtectionChange::AddRowFilter { columns: arguments(view, table, &policy, columns).await?, policy }
            }
            Protecting::UnsetMask(name) => ProtectionChange::UnsetMask(column(table, name)?.1),
            Protecting::DropRowFilter(name) => ProtectionChange::DropRowFilter(
                name.as_ref().map(|name| session.object(ObjectKind::RowAccessPolicy, name)).transpose()?,
            ),
            Protecting::Tag { tag, column: name, value } => ProtectionChange::Tag {
                tag: session.object(ObjectKind::Tag, tag)?,
                column: name.as_ref().map(|name| column(table, name)).transpose()?.map(|(_, column)| column),
                value: value.clone(),
            },
        });
    }
    Ok(engine.catalog.protect(&session.principal, path, &changes).await?)
}

/// The value that the first of these has for a tag.
pub(crate) async fn value_among(
    view: &View,
    session: &Session,
    tag: &str,
    mut tags: impl Iterator<Item = &Tagged>,
) -> Result<Option<String>> {
    let id = view.info(&session.object(ObjectKind::Tag, &Name::parse(tag)?)?, Privileges::ANY).await?.id;
    Ok(tags.find(|tag| tag.id == id).map(|tag| tag.value.clone()))
}

/// `SYSTEM$GET_TAG`. The name of a column is that of its table and one more part.
pub(crate) async fn tag_of(
    view: &View,
    session: &Session,
    tag: &str,
    object: &str,
    kind: &str,
) -> Result<Option<String>> {
    let (mut name, kind) = (Name::parse(object)?, kind.to_uppercase());
    let kinds = [ObjectKind::Database, ObjectKind::Schema, ObjectKind::Table];
    let tags: Vec<Tagged> = if let Some(kind) = kinds.into_iter().find(|it| it.word() == kind) {
        view.tags(&session.object(kind, &name)?).await?.tags_of(None).cloned().collect()
    } else if kind == "COLUMN"
        && name.0.len() > 1
        && let Some(last) = name.0.pop()
    {
        let table = view.table_for(&session.table(&name)?, Privileges::ANY).await?;
        table.protection.tags_of(Some(column(Some(&table), &last)?.0)).cloned().collect()
    } else {
        return Err(Error::option(
            "call of SYSTEM$GET_TAG",
            "name a DATABASE, a SCHEMA, a TABLE, or a COLUMN after its table",
        ));
    };
    value_among(view, session, tag, tags.iter()).await
}
