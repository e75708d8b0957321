//! Commits files that a job has written, in place of some of their tables' rows.
//!
//! The files are written once. A lost race redoes only the removal of the old rows.

mod partitions;
mod upsert;

pub(crate) use upsert::key_ids;

use calve_catalog::{Commit, ObjectPath, Privileges, Table, TableChange, TableState, Target, Token};
use calve_iceberg::{DataFile, MAIN_BRANCH, RefKind};
use calve_store::{Compare, Op};
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::{Expr, ident};
use futures::future::BoxFuture;

use super::{Changing, Operation};
use crate::query::Planner;
use crate::{Engine, Error, Result, Session};

/// Which of a table's rows a load takes the place of.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Replace {
    Nothing,
    All,
    /// Those in the partitions of the new files.
    Partitions,
    /// Those that equal a new row in these columns or, with none, in the table's identifier fields.
    Keys(Vec<String>),
}

impl Replace {
    pub fn privileges(&self) -> Privileges {
        match self {
            Self::Nothing => Privileges::INSERT,
            Self::All | Self::Partitions => Privileges::INSERT | Privileges::DELETE,
            Self::Keys(_) => Privileges::INSERT | Privileges::UPDATE,
        }
    }
}

/// New files for one branch of one table.
#[derive(Debug)]
pub struct Load {
    /// As it was when the files were written.
    target: Target,
    branch: String,
    replace: Replace,
    /// The ids of the key's columns, which a rename leaves alone.
    key: Vec<i32>,
    pub files: Vec<DataFile>,
}

/// Gives the guards and records of a commit, from the number of rows that each load removes.
type Receipts<'a> = &'a (dyn Fn(&[u64]) -> (Vec<Compare>, Vec<Op>) + Sync);

impl Load {
    /// Checks all that can be checked before the files are written. Without `branch`, it is the session's.
    pub fn new(session: &Session, target: Target, branch: Option<&str>, replace: Replace) -> Result<Self> {
        let (table, metadata) = (target.path().to_string(), target.metadata());
        let branch = match branch {
            None => session.branch(metadata),
            Some(name) => match metadata.ref_like(name) {
                Some(found) => found,
                None if name.eq_ignore_ascii_case(MAIN_BRANCH) => MAIN_BRANCH,
                None => return Err(calve_catalog::Error::NoBranch { table, branch: name.to_owned() }.into()),
            },
        };
        if metadata.refs().get(branch).is_some_and(|found| found.kind == RefKind::Tag) {
            let reason = "is a tag, and only a branch can be written to".to_owned();
            return Err(Error::Ref { table, name: branch.to_owned(), reason });
        }
        let key = match &replace {
            Replace::Keys(names) => key_ids(&table, metadata.current_schema(), names)?,
            _ => Vec::new(),
        };
        Ok(Self { branch: branch.to_owned(), target, replace, key, files: Vec::new() })
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn branch(&self) -> &str {
        &self.branch
    }

    fn append_to(&self, target: Target) -> TableChange {
        TableChange { branch: self.branch.clone(), ..TableChange::append(target, self.files.clone()) }
    }

    /// The table as it is now, provided that the files still fit it. No further try can mend a failure here.
    async fn current(&self, planner: &Planner<'_>) -> Result<Option<Table>> {
        use calve_catalog::Error::{ConcurrentChange, Dropped};
        let Target::Existing(then) = &self.target else { return Ok(None) };
        let now = planner.view.writable_table(&then.path(), self.replace.privileges()).await?;
        let changed = |what| Err(ConcurrentChange { table: then.path().to_string(), what }.into());
        if now.id != then.id {
            Err(Dropped(ObjectPath::Table(then.path())).into())
        } else if now.metadata.current_schema().newly_required(then.metadata.current_schema()).is_some() {
            changed("required columns")
        } else if self.branch != MAIN_BRANCH && !now.metadata.refs().contains_key(&self.branch) {
            changed("branch")
        } else {
            Ok(Some(now))
        }
    }

    /// The change, and how many rows it removes.
    pub(crate) async fn change<'a>(
        &self,
        planner: &'a Planner<'a>,
        table: Option<Table>,
    ) -> Result<(TableChange, u64)> {
        let Some(table) = table else { return Ok((self.append_to(self.target.clone()), 0)) };
        let operation = match self.replace {
            Replace::All => Operation::Merge,
            Replace::Partitions if !self.files.is_empty() => Operation::Delete,
            Replace::Keys(_) if !self.files.is_empty() => Operation::Merge,
            _ => return Ok((self.append_to(Target::Existing(table)), 0)),
        };
        let mut changing = Changing::new(planner, table, &self.branch, operation)?;
        let deleted = match self.replace {
            Replace::Partitions => partitions::delete(&mut changing, self).await?,
            Replace::Keys(_) => upsert::delete(&mut changing, self).await?,
            _ => changing.delete_all().await?,
        };
        changing.add(self.files.clone());
        Ok((changing.finish().await?, deleted))
    }
}

impl Engine {
    /// Commits all the loads together, or none.
    pub fn commit_loads<'a>(
        &'a self,
        session: &'a Session,
        loads: &'a [Load],
        receipts: Receipts<'a>,
    ) -> BoxFuture<'a, Result<()>> {
        let commit = move |changes, deleted: Vec<u64>| async move {
            let (guards, records) = receipts(&deleted);
            let commit = Commit { guards, records, ..Commit::new(Token::random(), changes) };
            self.catalog.commit(&session.principal, commit).await.map(drop)
        };
        // The inner error is one that is not worth another try.
        let attempt = move || -> BoxFuture<'a, Result<Result<()>>> {
            Box::pin(async move {
                let planner = Planner::new(self, session).await?;
                let (mut changes, mut deleted) = (Vec::new(), Vec::new());
                for load in loads {
                    let table = match load.current(&planner).await {
                        Ok(table) => table,
                        Err(error) => return Ok(Err(error)),
                    };
                    let (change, rows) = load.change(&planner, table).await?;
                    changes.push(change);
                    deleted.push(rows);
                }
                Ok(Ok(commit(changes, deleted).await?))
            })
        };
        Box::pin(async move {
            for load in loads.iter().filter(|load| !load.key.is_empty() && !load.files.is_empty()) {
                upsert::check(&Planner::new(self, session).await?, load).await?;
            }
            let replaced = loads.iter().filter(|load| load.replace != Replace::Nothing);
            let replaced: Vec<_> = replaced.map(|load| load.target.path()).collect();
            if replaced.is_empty() {
                let changes = loads.iter().map(|load| load.append_to(load.target.clone())).collect();
                return Ok(commit(changes, vec![0; loads.len()]).await?);
            }
            self.redo(session, &replaced, super::Waits::WhileOthersDo, &attempt).await?
        })
    }
}

/// A column, or a field of one, by its id.
fn column(table: &TableState, id: i32) -> Result<Expr> {
    let lineage = table.schema.lineage(id);
    let Some((top, fields)) = lineage.split_first() else {
        return Err(Error::Load { table: table.name.clone(), reason: "a column that it needs was dropped".to_owned() });
    };
    Ok(fields.iter().fold(ident(&top.name), |parent, field| parent.field(field.name.as_str())))
}
