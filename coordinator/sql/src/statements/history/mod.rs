//! Branches and tags, rollbacks, `UNDROP`, `CLONE` and `SWAP WITH`.

mod refs;
pub(super) mod show;

use calve_catalog::{CloneSource, CreateMode, Error::NotFound, ObjectKind, ObjectPath};
use calve_iceberg::Version;

use crate::outcome::{created, missing};
use crate::parse::{CreateClone, History};
use crate::query::Planner;
use crate::{Engine, Error, Outcome, Result, Session};

pub(crate) async fn run(engine: &Engine, session: &Session, statement: &History) -> Result<Outcome> {
    let (catalog, principal) = (&engine.catalog, &session.principal);
    Ok(Outcome::done(match statement {
        History::Refs { table, if_exists, action } => {
            match refs::run(engine, session, &session.table(table)?, action).await {
                Err(Error::Catalog(NotFound(path))) if *if_exists && path.kind() == ObjectKind::Table => missing(path),
                message => message?,
            }
        }
        History::Undrop { kind, name } => {
            let path = session.object(*kind, name)?;
            catalog.undrop(principal, &path).await?;
            format!("{path} restored")
        }
        History::Clone(create) => Box::pin(clone(engine, session, create)).await?,
        History::Swap { kind, name, with, if_exists } => {
            let (path, with) = (session.object(*kind, name)?, session.object(*kind, with)?);
            match catalog.swap(principal, &path, &with).await {
                Err(NotFound(absent)) if *if_exists && absent == path => missing(path),
                swapped => swapped.map(|()| format!("{path} swapped with {with}"))?,
            }
        }
    }))
}

async fn clone(engine: &Engine, session: &Session, create: &CreateClone) -> Result<String> {
    let planner = Planner::new(engine, session).await?;
    let (path, target) = (session.object(create.kind, &create.source)?, session.object(create.kind, &create.name)?);
    if let (ObjectPath::Table(table), CreateMode::OrReplace) = (&target, create.mode) {
        session.check_replaceable(&planner.view, table).await?;
    }
    let at = match &create.at {
        None => None,
        Some(clause) if create.kind == ObjectKind::Table => {
            let table = planner.view.table(&session.table(&create.source)?).await?;
            Some(planner.version(Some(&table.metadata), clause)?)
        }
        Some(clause) => match planner.version(None, clause)? {
            time @ (Version::Time(_) | Version::BeforeTime(_)) => Some(time),
            _ => {
                let reason = "snapshots, branches and tags belong to one table; give a TIMESTAMP or an OFFSET";
                return Err(Error::option(format!("time travel for {path}"), reason));
            }
        },
    };
    let transient = create.transient || planner.view.parameters(target.parent().as_ref()).await?.is_transient();
    let branch = session.wanted_branch().to_owned();
    let source = CloneSource { path, at, branch, skip_expired: create.skip_expired, transient };
    Ok(match engine.catalog.clone_object(&session.principal, &source, &target, create.mode).await? {
        true => format!("{target} created as a clone of {}", source.path),
        false => created(target, false),
    })
}
