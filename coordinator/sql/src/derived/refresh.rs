//! Makes one derived table equal its query, and commits that with the snapshots that were read.

use std::collections::BTreeMap;
use std::sync::Arc;

use calve_catalog::{
    Commit, ErrorKind, Item, Marked, ObjectId, ObjectPath, Table, TableChange, TablePath, TableState, Target, Token,
    Trace, View,
};
use calve_iceberg::MAIN_BRANCH;
use calve_proto::store as pb;
use futures::future::BoxFuture;

use super::Heads;
use super::patch::Patch;
use super::query::{Derived, Query};
use crate::change::{Changing, Operation, Waits};
use crate::query::Planner;
use crate::run::Input;
use crate::statements::insert;
use crate::{Engine, Error, Progress, Result, Session};

/// A derived table as its owner sees it.
pub(super) struct Owned {
    pub(super) session: Session,
    pub(super) path: TablePath,
    pub(super) id: ObjectId,
}

/// The same at one moment, with its query.
pub(super) struct Planned<'a> {
    planner: Planner<'a>,
    table: Table,
    pub(super) query: Query,
    pub(super) stored: Marked<pb::Positions>,
}

impl Owned {
    pub(super) async fn of(view: &View, item: &Item, trace: &Trace) -> Result<Self> {
        let (Some(derivation), Some(path)) = (&item.info.derivation, item.path.in_schema()) else {
            return Err(Error::option(&item.path, "it is not a dynamic table or a materialized view"));
        };
        let mut owner = view.owner_of(&item.info.id).await?;
        owner.trace = trace.clone();
        Ok(Self {
            session: Session::of_object(owner, &item.path, &derivation.time_zone)?,
            path: path.clone(),
            id: item.info.id.clone(),
        })
    }

    pub(super) async fn plan<'a>(&'a self, engine: &'a Engine, heads: &Arc<Heads>) -> Result<Planned<'a>> {
        let planner = Planner::new(engine, &self.session).await?;
        let table = planner.view.table(&self.path).await?;
        let Some(derivation) = table.derivation.as_ref().filter(|_| table.id == self.id) else {
            return Err(calve_catalog::Error::Dropped(ObjectPath::Table(self.path.clone())).into());
        };
        let derived = Derived { id: &table.id, path: &self.path, derivation, columns: table.metadata.current_schema() };
        let query = derived.plan(&planner, planner.view.clone(), Arc::clone(heads)).await?;
        Ok(Planned { stored: planner.view.marked(&table.id, "").await?, planner, table, query })
    }

    /// Gives the table's new head, and what was done.
    pub(super) async fn refresh(
        &self,
        engine: &Engine,
        heads: &Arc<Heads>,
        as_of_ms: i64,
    ) -> Result<(Option<i64>, pb::Run)> {
        let attempt =
            || -> BoxFuture<'_, _> { Box::pin(async move { self.plan(engine, heads).await?.refresh(as_of_ms).await }) };
        engine.redo(&self.session, std::slice::from_ref(&self.path), Waits::AfterLosing, &attempt).await
    }
}

impl Planned<'_> {
    async fn refresh(&self, as_of_ms: i64) -> Result<(Option<i64>, pb::Run)> {
        let (Self { planner, table, query, stored }, catalog) = (self, &self.planner.engine.catalog);
        let (head, mark) = (table.metadata.current_snapshot().map(|it| it.snapshot_id), query.mark(stored, as_of_ms));
        let mut run = pb::Run { action: "NO_DATA".to_owned(), ..pb::Run::default() };
        if query.is_at(&stored.record) {
            return Ok((head, run));
        }
        let mut changes = Vec::new();
        if !query.is_met_by(&stored.record) {
            catalog.hold_ahead(&mark).await?;
            let patched = match query.full_reason.clone().map_or_else(|| query.earlier(&stored.record), Err) {
                Ok(earlier) => self.patched(earlier, &mut run).await?,
                Err(reason) => Err(reason),
            };
            let changing = match patched {
                Ok(changing) => changing,
                Err(reason) => {
                    let mut changing = self.changing()?;
                    let all = Patch {
                        leaving: Some(changing.rows()?.build()?),
                        expected: None,
                        coming: Some(query.analyzed.clone()),
                    };
                    run = pb::Run { action: "FULL".to_owned(), note: Some(reason), ..pb::Run::default() };
                    self.apply(&mut changing, all, &mut run).await?;
                    changing
                }
            };
            changes.extend(Some(changing.finish().await?).filter(TableChange::has_files));
        }
        let committed = catalog
            .commit(&planner.session.principal, Commit { marks: vec![mark], ..Commit::new(Token::random(), changes) })
            .await?;
        Ok((committed.tables.first().and_then(|it| it.snapshot_id).or(head), run))
    }

    fn changing(&self) -> Result<Changing<'_>> {
        Changing::new(&self.planner, self.table.clone(), MAIN_BRANCH, Operation::Merge)
    }

    /// The inner error is why a full refresh is needed after all.
    async fn patched(
        &self,
        earlier: BTreeMap<ObjectId, TableState>,
        run: &mut pb::Run,
    ) -> Result<Result<Changing<'_>, String>> {
        let mut changing = self.changing()?;
        run.action = "INCREMENTAL".to_owned();
        let applied = async {
            let patch = Patch::of(&self.planner, &self.query, earlier, changing.rows()?.build()?).await?;
            self.apply(&mut changing, patch, run).await
        };
        match applied.await {
            Ok(true) => Ok(Ok(changing)),
            Ok(false) => Ok(Err("a row that was to leave was not found".to_owned())),
            // It also joins old rows with new ones, which the query itself never does.
            Err(error @ Error::Query(_)) if error.kind() != ErrorKind::Unavailable => {
                Ok(Err(format!("the incremental refresh failed: {error}")))
            }
            Err(error) => Err(error),
        }
    }

    /// Says whether the rows to leave were all there.
    async fn apply(&self, changing: &mut Changing<'_>, patch: Patch, run: &mut pb::Run) -> Result<bool> {
        if let Some(leaving) = patch.leaving {
            run.rows_deleted = changing.delete(leaving).await?;
        }
        if patch.expected.is_some_and(|expected| expected != run.rows_deleted) {
            return Ok(false);
        }
        if let Some(coming) = patch.coming {
            let files =
                insert::write_input(&self.planner, &Target::Existing(self.table.clone()), Input::Query(coming.into()))
                    .await?;
            run.rows_inserted = Progress::of(&files).rows;
            changing.add(files);
        }
        Ok(true)
    }
}
