//! `ALTER` and `COMMENT ON`. Each statement is one commit, which writes no data file.

mod rows;
mod search;
mod steps;

use calve_catalog::{Commit, ObjectPath, Privileges, Table, TableChange, TablePath, Token, parameters};
use calve_iceberg::Alteration;
use futures::future::BoxFuture;

use crate::outcome::{missing, unchanged};
use crate::parse::{Alter, AlterTable, Assignments, TableAction, TableOptions, settings};
use crate::query::Planner;
use crate::{Engine, Error, Outcome, Result, Session};

pub(crate) fn run<'a>(engine: &'a Engine, session: &'a Session, alter: &'a Alter) -> BoxFuture<'a, Result<Outcome>> {
    Box::pin(any(engine, session, alter))
}

async fn any(engine: &Engine, session: &Session, alter: &Alter) -> Result<Outcome> {
    let (catalog, principal) = (&engine.catalog, &session.principal);
    let (path, if_exists, changed) = match alter {
        Alter::Account(parameters) => {
            catalog.alter_account(principal, parameters).await?;
            return Ok(Outcome::done("account changed"));
        }
        Alter::Container { kind, name, if_exists, settings } => {
            let path = session.object(*kind, name)?;
            let altered = catalog.alter_settings(principal, &path, settings).await;
            (path, *if_exists, altered.map(|()| true).map_err(Error::from))
        }
        Alter::Table(alter) => {
            let path = session.table(&alter.name)?;
            let altered =
                engine.until_committed(session, &path, &|| Box::pin(table(engine, session, &path, alter))).await;
            if altered.is_ok() && matches!(alter.action, TableAction::Search { is_added: true, .. }) {
                return super::upkeep::add_filters(engine, session, &path).await;
            }
            (ObjectPath::Table(path), alter.if_exists, altered)
        }
    };
    Ok(Outcome::done(match changed {
        Ok(true) => format!("{path} changed"),
        Ok(false) => unchanged(format!("{path} is already so")),
        Err(Error::Catalog(calve_catalog::Error::NotFound(_))) if if_exists => missing(path),
        Err(error) => return Err(error),
    }))
}

/// One attempt, planned on the newest state. Says whether anything changed.
async fn table(engine: &Engine, session: &Session, path: &TablePath, alter: &AlterTable) -> Result<bool> {
    let planner = Planner::new(engine, session).await?;
    if planner.view.table_info(path).await?.external.is_some() {
        let options = only_options(&alter.action).ok_or_else(|| calve_catalog::Error::ReadOnly(path.clone()))?;
        engine.catalog.alter_settings(&session.principal, &ObjectPath::Table(path.clone()), &settings(options)).await?;
        return Ok(true);
    } else if alter.external {
        return Err(Error::NotExternal(path.to_string()));
    }
    let table = planner.view.writable_table(path, Privileges::ADMIN).await?;
    let Some(change) = plan(&planner, &table, alter).await? else { return Ok(false) };
    engine.catalog.commit(&session.principal, Commit::new(Token::random(), vec![change])).await?;
    Ok(true)
}

async fn plan(planner: &Planner<'_>, table: &Table, alter: &AlterTable) -> Result<Option<TableChange>> {
    let mut alteration = Alteration::new(&table.metadata);
    steps::apply(planner, &mut alteration, alter)?;
    parameters::check_table(alteration.properties())?;
    let (schema, required) = (alteration.schema().clone(), alteration.tightened());
    let updates = alteration.finish()?.updates;
    if updates.is_empty() {
        return Ok(None);
    }
    let mut change = TableChange::alter(table.clone(), updates);
    if !required.is_empty() {
        rows::rule_out_nulls(planner, table, &schema, &required, &mut change).await?;
    }
    rows::rule_out_far_dates(planner, table, &schema, &mut change).await?;
    Ok(Some(change))
}

/// Of an external table, Calve keeps only what such options can say.
fn only_options(action: &TableAction) -> Option<Assignments> {
    match action {
        TableAction::Set(TableOptions { partition_by: None, cluster_by: None, options, properties })
            if properties.is_empty() =>
        {
            Some(options.clone())
        }
        _ => None,
    }
}
