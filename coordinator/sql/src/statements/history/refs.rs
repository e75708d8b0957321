//! Creates, moves and drops a table's branches and tags. A rollback moves a branch.

use calve_catalog::{Commit, CreateMode, Ident, Table, TableChange, TablePath, Token};
use calve_iceberg::{MAIN_BRANCH, RefKind, Snapshot, SnapshotRef, TableUpdate, Version};
use datafusion::sql::sqlparser::ast::TableVersion;

use crate::outcome::unchanged;
use crate::parse::{RefAction, Retention};
use crate::query::Planner;
use crate::{Engine, Error, Result, Session};

pub(super) async fn run(engine: &Engine, session: &Session, path: &TablePath, action: &RefAction) -> Result<String> {
    engine.until_committed(session, path, &|| Box::pin(attempt(engine, session, path, action))).await
}

async fn attempt(engine: &Engine, session: &Session, path: &TablePath, action: &RefAction) -> Result<String> {
    let planner = Planner::new(engine, session).await?;
    let table = planner.view.writable_table(path, calve_catalog::Privileges::DATA).await?;
    let only_adds = matches!(action, RefAction::Set { mode: Some(CreateMode::Create | CreateMode::IfNotExists), .. });
    if !only_adds
        && let Some(shield) = planner.shield(&table, &table.located().state(None)?).await?
        && shield.filters_rows()
    {
        return Err(shield.refusal("moving or dropping a branch or tag"));
    }
    let (change, message) = Refs { planner: &planner, table: &table }.plan(action)?;
    let Some(change) = change else { return Ok(unchanged(message)) };
    engine.catalog.commit(&session.principal, Commit::new(Token::random(), vec![change])).await?;
    Ok(message)
}

/// The change to make, if any, and what to tell the user.
type Planned = (Option<TableChange>, String);

struct Refs<'a> {
    planner: &'a Planner<'a>,
    table: &'a Table,
}

impl Refs<'_> {
    fn plan(&self, action: &RefAction) -> Result<Planned> {
        match action {
            RefAction::Set { kind, name, mode, at, retention } => self.set(*kind, name, *mode, at.as_ref(), retention),
            RefAction::Drop { kind, name, if_exists } => {
                let (name, exists) = self.find(name, Some(*kind))?;
                if name == MAIN_BRANCH {
                    Err(self.refusal(&name, "cannot be dropped"))
                } else if exists {
                    let message = format!("{} '{name}' dropped", noun(*kind));
                    Ok((Some(self.change(TableUpdate::RemoveSnapshotRef { ref_name: name })), message))
                } else if *if_exists {
                    Ok((None, format!("{} '{name}' does not exist", noun(*kind))))
                } else {
                    Err(self.missing(&name))
                }
            }
            RefAction::FastForward { branch, to } => {
                let (branch, to) = (self.existing(branch, Some(RefKind::Branch))?, self.existing(to, None)?);
                let target = self.head(&to)?;
                // What upkeep has rewritten since the two parted is given up.
                let has_parted = |head| self.table.metadata.line_of(target.snapshot_id).all(|it| !it.follows(head));
                if self.table.metadata.snapshot_of_ref(&branch).is_some_and(|head| has_parted(head)) {
                    let reason = format!(
                        "cannot be fast-forwarded: it is not an ancestor of '{to}' among the snapshots that are kept; \
                         REPLACE BRANCH moves it regardless"
                    );
                    return Err(self.refusal(&branch, reason));
                }
                self.move_branch(&branch, target)
            }
            RefAction::Rollback(clause) => {
                let branch = self.planner.session.writable_branch(self.table)?;
                self.move_branch(branch, self.earlier(branch, &self.version(clause)?)?)
            }
            RefAction::SetCurrent(clause) => {
                let branch = self.planner.session.writable_branch(self.table)?;
                self.move_branch(branch, self.snapshot(branch, &self.version(clause)?)?)
            }
        }
    }

    fn set(
        &self,
        kind: RefKind,
        name: &Ident,
        mode: Option<CreateMode>,
        at: Option<&TableVersion>,
        retention: &Retention,
    ) -> Result<Planned> {
        let (name, exists) = self.find(name, Some(kind))?;
        match (mode, exists) {
            (None, false) => return Err(self.missing(&name)),
            (Some(CreateMode::Create), true) => {
                return Err(calve_catalog::Error::RefExists { table: self.table.path().to_string(), name }.into());
            }
            (Some(CreateMode::IfNotExists), true) => {
                return Ok((None, format!("{} '{name}' already exists", noun(kind))));
            }
            _ => {}
        }
        let metadata = &self.table.metadata;
        let known = metadata.refs().get(&name);
        // As in Spark, a replacement keeps the retention that it does not name.
        let reference = |snapshot_id| SnapshotRef {
            snapshot_id,
            kind,
            min_snapshots_to_keep: retention.snapshots.or(known.and_then(|it| it.min_snapshots_to_keep)),
            max_snapshot_age_ms: retention.snapshot_age_ms.or(known.and_then(|it| it.max_snapshot_age_ms)),
            max_ref_age_ms: retention.ref_age_ms.or(known.and_then(|it| it.max_ref_age_ms)),
        };
        if name == MAIN_BRANCH && retention.ref_age_ms.is_some() {
            return Err(self.refusal(&name, "never expires, so it takes no RETAIN"));
        }
        let message = format!("{} '{name}' {}", noun(kind), if exists { "replaced" } else { "created" });
        let snapshot = match at {
            Some(clause) => self.snapshot(&name, &self.version(clause)?)?,
            None => match metadata.snapshot_of_ref(self.planner.session.branch(metadata)) {
                Some(head) => head,
                None if kind == RefKind::Branch && !exists => {
                    return Ok((Some(TableChange::start_branch(self.table.clone(), &name, reference(0))), message));
                }
                None => return Err(self.refusal(&name, NO_SNAPSHOT)),
            },
        };
        if kind == RefKind::Branch {
            self.check_readable(&name, snapshot)?;
        }
        let reference = reference(snapshot.snapshot_id);
        Ok((Some(self.change(TableUpdate::SetSnapshotRef { ref_name: name, reference })), message))
    }

    fn move_branch(&self, branch: &str, to: &Snapshot) -> Result<Planned> {
        let snapshot_id = to.snapshot_id;
        let message = format!("branch '{branch}' is at snapshot {snapshot_id}");
        let reference = match self.table.metadata.refs().get(branch) {
            Some(head) if head.snapshot_id == snapshot_id => return Ok((None, message)),
            Some(head) => SnapshotRef { snapshot_id, ..head.clone() },
            None => SnapshotRef::new(RefKind::Branch, snapshot_id),
        };
        self.check_readable(branch, to)?;
        Ok((Some(self.change(TableUpdate::SetSnapshotRef { ref_name: branch.to_owned(), reference })), message))
    }

    /// Where a rollback takes a branch. Only `main` has a log of where it was when; the others go by their ancestors.
    fn earlier(&self, branch: &str, version: &Version) -> Result<&Snapshot> {
        let head = self.head(branch)?;
        match version {
            Version::Time(_) if branch == MAIN_BRANCH => self.snapshot(branch, version),
            Version::Time(ms) => {
                let found = self.table.metadata.line_of(head.snapshot_id).find(|it| it.timestamp_ms <= *ms);
                found.map(AsRef::as_ref).ok_or_else(|| self.refusal(branch, "has no snapshot that old"))
            }
            _ => match self.snapshot(branch, version)? {
                ancestor if self.leads_to(ancestor, head) => Ok(ancestor),
                Snapshot { snapshot_id, .. } => Err(self.refusal(
                    branch,
                    format!(
                        "cannot be rolled back to snapshot {snapshot_id}, which is not its ancestor among the snapshots \
                         that are kept; set_current_snapshot moves it regardless"
                    ),
                )),
            },
        }
    }

    /// A branch is read with the current schema, so its rows must fill the columns that are required now.
    fn check_readable(&self, branch: &str, snapshot: &Snapshot) -> Result<()> {
        let metadata = &self.table.metadata;
        let is_head = |head: &SnapshotRef| head.kind == RefKind::Branch && head.snapshot_id == snapshot.snapshot_id;
        let then = snapshot.schema_id.and_then(|id| metadata.schema(id));
        match then.and_then(|then| metadata.current_schema().newly_required(then)) {
            Some(field) if !metadata.refs().values().any(is_head) => Err(self.refusal(
                branch,
                format!(
                    "cannot go to snapshot {}, whose rows may have nulls in the required column {}; DROP NOT NULL first",
                    snapshot.snapshot_id, field.name
                ),
            )),
            _ => Ok(()),
        }
    }

    fn leads_to(&self, ancestor: &Snapshot, descendant: &Snapshot) -> bool {
        self.table.metadata.line_of(descendant.snapshot_id).any(|it| it.snapshot_id == ancestor.snapshot_id)
    }

    /// The stored name, and whether it is taken. `main` is, even before the first commit.
    fn find(&self, name: &Ident, kind: Option<RefKind>) -> Result<(String, bool)> {
        name.check_length()?;
        let others = self.table.metadata.refs().iter().filter(|(name, _)| *name != MAIN_BRANCH);
        let others = others.map(|(name, reference)| (name.as_str(), reference.kind));
        let all: Vec<_> = others.chain([(MAIN_BRANCH, RefKind::Branch)]).collect();
        match (name.pick(&all, |(name, _)| name)?, kind) {
            (None, _) => Ok((name.stored(), false)),
            (Some((name, found)), Some(kind)) if *found != kind => {
                Err(self.refusal(name, format!("is a {}, not a {}", noun(*found), noun(kind))))
            }
            (Some((name, _)), _) => Ok(((*name).to_owned(), true)),
        }
    }

    fn existing(&self, name: &Ident, kind: Option<RefKind>) -> Result<String> {
        let (name, exists) = self.find(name, kind)?;
        if exists { Ok(name) } else { Err(self.missing(&name)) }
    }

    fn head(&self, name: &str) -> Result<&Snapshot> {
        let head = self.table.metadata.snapshot_of_ref(name).map(AsRef::as_ref);
        head.ok_or_else(|| self.refusal(name, "has no snapshot yet"))
    }

    fn version(&self, clause: &TableVersion) -> Result<Version> {
        self.planner.version(Some(&self.table.metadata), clause)
    }

    /// The snapshot that the branch or tag `name` is to point to.
    fn snapshot(&self, name: &str, version: &Version) -> Result<&Snapshot> {
        let found = self.table.located().state(Some(version.clone()))?.snapshot;
        let found = found.and_then(|found| self.table.metadata.snapshot(found.snapshot_id));
        found.map(AsRef::as_ref).ok_or_else(|| self.refusal(name, NO_SNAPSHOT))
    }

    fn change(&self, update: TableUpdate) -> TableChange {
        TableChange::alter(self.table.clone(), vec![update])
    }

    fn missing(&self, name: &str) -> Error {
        calve_catalog::Error::NoRef { table: self.table.path().to_string(), name: name.to_owned() }.into()
    }

    fn refusal(&self, name: &str, reason: impl ToString) -> Error {
        Error::Ref { table: self.table.path().to_string(), name: name.to_owned(), reason: reason.to_string() }
    }
}

const NO_SNAPSHOT: &str = "needs a snapshot to point to, and the table has none at that point";

fn noun(kind: RefKind) -> &'static str {
    match kind {
        RefKind::Branch => "branch",
        RefKind::Tag => "tag",
    }
}
