//! Streams, and the `CHANGES` clause, which is a stream without an offset.

use std::sync::Arc;

use calve_catalog::{Item, Marked, ObjectKind, Privileges, Table, TableState, View};
use calve_iceberg::Version;
use calve_proto::store as pb;
use calve_proto::store::pipeline_object::Part;
use calve_proto::store::stream::Mode;
use datafusion::catalog::TableProvider;
use datafusion::sql::sqlparser::ast::{self, TableVersion};

use super::{rows, sides};
use crate::parse::Name;
use crate::query::Planner;
use crate::run::Reads;
use crate::{Error, Result, Session};

/// A stream, with its table as the caller may read it.
pub(crate) struct Stream {
    pub(crate) table: Table,
    mode: Mode,
    offset: Marked<pb::Positions>,
    pin: Option<pb::ReaderPin>,
    /// None if the snapshot is gone.
    before: Option<TableState>,
    /// What is committed. A transaction's own changes show only after it.
    after: TableState,
}

fn stale(item: &Item, reason: &str) -> Error {
    Error::Stale { stream: item.path.dotted(), reason: reason.to_owned() }
}

fn committed(table: &Table) -> Result<TableState> {
    let state = table.located().state(None)?;
    Ok(table.committed.as_ref().map_or(state.clone(), |metadata| TableState {
        metadata: Arc::clone(metadata),
        ..sides::at(&state, metadata.current_snapshot().cloned())
    }))
}

pub(crate) fn hold(table: &Table, state: &TableState, mode: Mode) -> pb::Hold {
    let snapshot_id = state.snapshot.as_ref().map(|it| it.snapshot_id);
    pb::Hold {
        table_id: table.id.to_string(),
        snapshot_id,
        follows_appends: mode == Mode::AppendOnly,
        is_released: false,
    }
}

impl Stream {
    pub(crate) async fn of(view: &View, item: &Item, needed: Privileges) -> Result<Self> {
        let Some(Part::Stream(stream)) = &item.info.part else { return Err(Error::unsupported("this stream")) };
        let source = view.item_by_id(&stream.table_id, needed).await?;
        let path = source
            .as_ref()
            .and_then(|it| it.path.in_schema())
            .ok_or_else(|| stale(item, "its table was dropped or replaced"))?;
        let (table, offset) =
            (view.table_for(path, needed).await?, view.marked::<pb::Positions>(&item.info.id, "").await?);
        let (after, pin) = (committed(&table)?, view.reader_pin(&table.id, &item.info.id).await?);
        let before = match offset.record.positions.first().and_then(|position| position.snapshot_id) {
            Some(id) => after.metadata.snapshot(id).map(|snapshot| sides::at(&after, Some(Arc::clone(snapshot)))),
            None => Some(sides::at(&after, None)),
        };
        Ok(Self { table, mode: stream.mode(), offset, pin, before, after })
    }

    pub(crate) fn columns(&self) -> Vec<calve_iceberg::Field> {
        self.after.schema.fields().iter().cloned().chain(rows::metadata_columns()).collect()
    }

    pub(crate) fn is_stale(&self) -> bool {
        let has_gaps =
            |before| self.mode == Mode::AppendOnly && sides::steps(before, &self.after, self.pin.is_some()).is_none();
        self.before.as_ref().is_none_or(has_gaps)
    }

    /// From when its history may go, unless it is consumed.
    pub(crate) fn stale_after_ms(&self, now_ms: i64) -> Option<i64> {
        let behind =
            || self.after.metadata.behind_since_ms(self.before.as_ref()?.snapshot.as_ref().map(|it| it.snapshot_id));
        let since_ms = self.pin.as_ref().and_then(|pin| pin.behind_ms).or_else(behind).unwrap_or(now_ms);
        (!self.is_stale() && self.table.external.is_none())
            .then(|| since_ms.saturating_add(self.table.inherited.extension_ms(&self.table.metadata)))
    }

    fn start(&self, item: &Item) -> Result<&TableState> {
        let reason =
            "its table no longer has the history since its offset, which is kept for MAX_DATA_EXTENSION_TIME_IN_DAYS";
        self.before.as_ref().filter(|_| !self.is_stale()).ok_or_else(|| stale(item, reason))
    }
}

/// `SYSTEM$STREAM_HAS_DATA`. It reads no file, so changes that cancel each other count.
pub(crate) async fn has_data(view: &View, session: &Session, name: &str) -> Result<bool> {
    let item = view.item(&session.object(ObjectKind::Stream, &Name::parse(name)?)?, Privileges::SELECT).await?;
    let stream = Stream::of(view, &item, Privileges::SELECT).await?;
    let before = stream.start(&item)?;
    let may_add =
        |(_, to): &(TableState, TableState)| to.snapshot.as_ref().is_some_and(|it| it.operation() != Some("delete"));
    Ok(match stream.mode {
        _ if stream.offset.record.shows_initial_rows => true,
        Mode::AppendOnly => {
            sides::steps(before, &stream.after, stream.pin.is_some()).is_some_and(|steps| steps.iter().any(may_add))
        }
        _ => !sides::have_same_rows(before, &stream.after),
    })
}

/// The rows of a stream. A statement that writes then commits the stream's new offset.
pub(crate) async fn read(planner: &Planner<'_>, item: &Item) -> Result<(Arc<dyn TableProvider>, Table)> {
    let stream = Stream::of(&planner.view, item, Privileges::SELECT).await?;
    let (start, is_initial) = (stream.start(item)?, stream.offset.record.shows_initial_rows);
    let (before, after) = if is_initial { (&sides::at(start, None), start) } else { (start, &stream.after) };
    let id = |state: &TableState| state.snapshot.as_ref().map(|it| it.snapshot_id);
    if is_initial || id(before) != id(after) {
        let mark = stream.offset.moved_to(vec![hold(&stream.table, after, stream.mode)], pb::Positions::default());
        Reads::of(planner.state.config())?.consume(mark);
    }
    let mode = if is_initial { Mode::InsertOnly } else { stream.mode };
    Ok((changes(planner, &stream.table, (before, after), mode, stream.pin.is_some()).await?, stream.table))
}

async fn changes(
    planner: &Planner<'_>,
    table: &Table,
    (before, after): (&TableState, &TableState),
    mode: Mode,
    were_kept: bool,
) -> Result<Arc<dyn TableProvider>> {
    let sides = match mode {
        _ if planner.only_describes() => Some(Vec::new()),
        Mode::AppendOnly => sides::of_appends(planner, before, after, were_kept).await?,
        _ => Some(sides::between(planner, before, after, 0).await?),
    };
    let thinned = || {
        Error::option(
            "CHANGES",
            "APPEND_ONLY needs every snapshot since then, and some have been thinned or have expired",
        )
    };
    rows::provider(planner, after, sides.ok_or_else(thinned)?, mode, planner.shield(table, after).await?.as_ref())
}

/// Refuses a table whose changes cannot be read.
pub(crate) fn check_source(table: &Table) -> Result<()> {
    if table.derivation.as_ref().is_some_and(|it| it.is_view) {
        Err(Error::unsupported("reading the changes of a materialized view (make it a dynamic table)"))
    } else if table.external.as_ref().is_some_and(|external| !external.is_plain()) {
        Err(Error::unsupported("reading the changes of an external table that has options, or is of Delta or Parquet"))
    } else {
        Ok(())
    }
}

/// The state that `AT` or `BEFORE` names, with the table's present columns. Before its first snapshot it is empty.
pub(crate) async fn state_at(planner: &Planner<'_>, table: &Table, clause: &TableVersion) -> Result<TableState> {
    let now = table.located().state(None)?;
    if let Some(name) = planner.stream_in(clause)? {
        let item = planner.view.item(&planner.session.object(ObjectKind::Stream, &name)?, Privileges::SELECT).await?;
        let stream = Stream::of(&planner.view, &item, Privileges::SELECT).await?;
        if stream.table.id != table.id {
            return Err(Error::option("STREAM", format!("{} is on another table", item.path)));
        }
        return Ok(sides::at(&now, stream.start(&item)?.snapshot.clone()));
    }
    let version = planner.version(Some(&table.metadata), clause)?;
    let first = table.metadata.snapshots().first();
    let is_before_first = first.is_none_or(|first| first.parent_snapshot_id.is_none())
        && match version {
            Version::Time(ms) => first.is_none_or(|first| ms < first.timestamp_ms),
            Version::BeforeTime(ms) => first.is_none_or(|first| ms <= first.timestamp_ms),
            Version::BeforeSnapshot(id) => first.is_some_and(|first| id == first.snapshot_id),
            _ => false,
        };
    Ok(sides::at(&now, if is_before_first { None } else { table.located().state(Some(version))?.snapshot }))
}

/// `CHANGES(INFORMATION => kind) AT(...) END(...)`. Without an end, it is `head`.
pub(crate) async fn clause(
    planner: &Planner<'_>,
    table: &Table,
    head: TableState,
    (kind, at, end): (&ast::Expr, &ast::Expr, Option<&ast::Expr>),
) -> Result<Arc<dyn TableProvider>> {
    check_source(table)?;
    let mode = match kind.to_string().to_uppercase().replace(' ', "").as_str() {
        "CHANGES(INFORMATION=>DEFAULT)" => Mode::Default,
        "CHANGES(INFORMATION=>APPEND_ONLY)" => Mode::AppendOnly,
        _ => return Err(Error::option("CHANGES", "write INFORMATION => DEFAULT, or APPEND_ONLY")),
    };
    let before = state_at(planner, table, &TableVersion::Function(at.clone())).await?;
    let after = match end {
        Some(end) => state_at(planner, table, &TableVersion::Function(end.clone())).await?,
        None => sides::at(&before, head.snapshot),
    };
    let time = |state: &TableState| state.snapshot.as_ref().map(|it| (it.sequence_number, it.timestamp_ms));
    if end.is_some() && time(&after) < time(&before) {
        return Err(Error::option("CHANGES", "its END comes before its start"));
    }
    changes(planner, table, (&before, &after), mode, false).await
}
