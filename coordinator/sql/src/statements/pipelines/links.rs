//! `information_schema.pipeline_links`: which object feeds which, among those that the caller may see.

use arrow::array::RecordBatch;
use calve_catalog::{ErrorKind, Ident, Item, ObjectKind, ObjectPath, Principal, Privileges, View};
use calve_proto::store as pb;
use calve_proto::store::pipeline_object::Part;
use datafusion::sql::sqlparser::ast::Visit;
use itertools::Itertools;

use crate::parse::{FileStatement, Kind, Location, Name, Rows};
use crate::session::UTC;
use crate::statements::listing::{FoundSchema, Listing};
use crate::walk::{Seen, search};
use crate::{Result, Session, Statement};

/// Without a kind, a name is of a table, a view or a stream.
type Named = (Option<ObjectKind>, Name);
type Link = (ObjectPath, ObjectPath);

pub(crate) async fn table(view: &View, schemas: &[FoundSchema]) -> Result<RecordBatch> {
    let mut links = Vec::new();
    for kind in [ObjectKind::Pipe, ObjectKind::Stream, ObjectKind::Task, ObjectKind::Table] {
        for item in super::find(view, kind, schemas, |_| true).await? {
            let (sources, target) = ends(view, &item).await?;
            links.extend(sources.into_iter().unique().map(|source| (source, item.path.clone())));
            links.extend(target.map(|target| (item.path, target)));
        }
    }
    end(end(Listing::of(&links), "source", |link| &link.0), "target", |link| &link.1).finish()
}

fn end<'a>(listing: Listing<'a, Link>, side: &str, path: fn(&Link) -> &ObjectPath) -> Listing<'a, Link> {
    listing
        .text(&format!("{side}_kind"), |link| path(link).kind().word())
        .maybe_text(&format!("{side}_catalog"), |link| Some(&path(link).in_schema()?.database.value))
        .maybe_text(&format!("{side}_schema"), |link| Some(&path(link).in_schema()?.schema.value))
        .text(&format!("{side}_name"), |link| &path(link).name().value)
}

/// What an object reads or follows, and the table that it writes.
async fn ends(view: &View, item: &Item) -> Result<(Vec<ObjectPath>, Option<ObjectPath>)> {
    let (mut ids, (mut names, mut target)) = (Vec::new(), (Vec::new(), None));
    match &item.info.part {
        Some(Part::Stream(stream)) => ids.push(stream.table_id.clone()),
        Some(Part::Pipe(pipe)) => (names, target) = named_in(&pipe.sql),
        Some(Part::Task(task)) => {
            (names, target) = named_in(&task.sql);
            names.extend(task.after.iter().map(|name| (Some(ObjectKind::Task), Name(vec![Ident::exact(name)]))));
        }
        _ => {
            let read = view.marked::<pb::Positions>(&item.info.id, "").await?.record.positions;
            ids.extend(read.into_iter().map(|position| position.table_id));
        }
    }
    let (mut sources, session) = (Vec::new(), Session::of_object(Principal::admin(), &item.path, UTC)?);
    for id in ids {
        sources.extend(seen(view.item_by_id(&id, Privileges::ANY).await)?.flatten().map(|found| found.path));
    }
    for (kind, name) in names {
        sources.extend(resolve(view, &session, kind, &name).await?);
    }
    match target {
        Some(name) => Ok((sources, resolve(view, &session, None, &name).await?)),
        None => Ok((sources, None)),
    }
}

fn named_in(sql: &str) -> (Vec<Named>, Option<Name>) {
    fn relations(part: &impl Visit) -> Vec<Named> {
        let mut names = Vec::new();
        search(part, |seen| {
            if let Seen::Relation(name) = seen {
                names.extend(Name::of(name).ok().map(|name| (None, name)));
            }
            false
        });
        names
    }
    let Ok(statement) = Statement::parse(sql) else { return (Vec::new(), None) };
    let (sources, target) = match &*statement.kind {
        Kind::Insert(insert) => (relations(&insert.source), &insert.table),
        Kind::Change(change) => match &change.rows {
            Rows::Merge { source, .. } => ([relations(&change.with), relations(source)].concat(), &change.table),
            Rows::Where(rows) => {
                ([relations(&change.with), relations(&rows.others), relations(&rows.filter)].concat(), &change.table)
            }
        },
        Kind::Files(files) if let FileStatement::CopyIn(copy) = &**files => match &copy.from {
            Location::Stage { name, .. } => (vec![(Some(ObjectKind::Stage), name.clone())], &copy.table),
            Location::Url(_) => (Vec::new(), &copy.table),
        },
        _ => return (Vec::new(), None),
    };
    (sources, Some(target.clone()))
}

/// A task's names are not checked until it runs.
async fn resolve(view: &View, session: &Session, kind: Option<ObjectKind>, name: &Name) -> Result<Option<ObjectPath>> {
    let Ok(name) = session.table(name) else { return Ok(None) };
    let path = |kind| {
        if kind == ObjectKind::Table { ObjectPath::Table(name.clone()) } else { ObjectPath::Other(kind, name.clone()) }
    };
    let found = match view.item(&path(kind.unwrap_or(ObjectKind::Table)), Privileges::ANY).await {
        Err(calve_catalog::Error::WrongKind { found, .. }) => view.item(&path(found), Privileges::ANY).await,
        found => found,
    };
    Ok(seen(found)?.map(|item| item.path))
}

fn seen<T>(found: calve_catalog::Result<T>) -> Result<Option<T>> {
    match found {
        Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::NotFound | ErrorKind::Invalid) => Ok(None),
        found => Ok(Some(found?)),
    }
}
