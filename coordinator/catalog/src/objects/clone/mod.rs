//! Clones of tables, schemas and databases, which copy no data.
//!
//! A schema may hold more tables than one store transaction can write. So the children are entered first, under a
//! parent that no name leads to yet, and one last transaction gives the parent its name.

mod table;

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use calve_iceberg::Version;
use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_storage::Removal;
use futures::future::join_all;
use table::Shared;
use uuid::Uuid;

use super::past;
use super::tree::{Newcomer, add, refs};
use crate::access::{Guard, ids_of};
use crate::lake::is_linked;
use crate::objects::{derivation_of, part_of};
use crate::records::{
    Edit, Reader, UNFINISHED, access_key, child_added_key, functions_prefix, kind_of, names_key, object_key,
    purged_key, unfinished_key,
};
use crate::temporary::is_temporary;
use crate::{
    Catalog, CreateMode, Error, ErrorKind, Ident, ObjectKind, ObjectPath, Principal, Privileges, Result, SchemaPath,
    Ties,
};

/// How many children one transaction enters. Each takes five writes, and may have a comment of 64 KiB.
const BATCH: usize = 16;

/// What to clone, and how.
#[derive(Debug, Clone)]
pub struct CloneSource {
    pub path: ObjectPath,
    /// For a schema or a database, only a time.
    pub at: Option<Version>,
    /// Without `at`, a table that has this branch is cloned from it.
    pub branch: String,
    /// Whether to leave out the children whose history does not reach back to `at`, rather than fail.
    pub skip_expired: bool,
    /// Whether the clone is to be transient even if the source is not.
    pub transient: bool,
}

impl CloneSource {
    /// The last millisecond whose changes are included.
    fn time(&self) -> Option<i64> {
        match self.at {
            Some(Version::Time(ms)) => Some(ms),
            Some(Version::BeforeTime(ms)) => Some(ms.saturating_sub(1)),
            _ => None,
        }
    }
}

/// An object to be cloned, and the place of its clone.
struct Original {
    object: pb::CatalogObject,
    path: ObjectPath,
    /// Its own, from its database down.
    ids: Vec<String>,
    /// The clone's id, unless it is a table, which gets its id with its metadata.
    id: String,
    parent_id: String,
    /// The clone's names, from its database down.
    names: Vec<String>,
}

/// A clone whose files are durable, and whose record is yet to be entered.
struct Prepared {
    object: pb::CatalogObject,
    shared: Option<Shared>,
    /// The source's policies and tags, which must hold for its copy.
    protection: pb::Access,
    files: Vec<String>,
    /// A schema's functions, by their new keys.
    functions: Vec<(String, Bytes)>,
}

impl Prepared {
    async fn pin(&self, edit: &mut Edit) -> Result<()> {
        match &self.shared {
            Some(shared) => shared.record(edit, &self.object.id).await,
            None => Ok(()),
        }
    }
}

fn to_copy(kind: ObjectKind) -> Privileges {
    if kind.depth() < ObjectKind::Table.depth() { Privileges::USAGE } else { Privileges::SELECT }
}

struct Cloning<'a> {
    catalog: &'a Catalog,
    principal: &'a Principal,
    source: &'a CloneSource,
    reader: Reader,
    guard: Guard,
}

impl Catalog {
    /// Makes `target` whole or not at all. Says whether anything changed.
    pub async fn clone_object(
        self: &Arc<Self>,
        principal: &Principal,
        source: &CloneSource,
        target: &ObjectPath,
        mode: CreateMode,
    ) -> Result<bool> {
        target.check_new()?;
        let refuse = |reason| Err(Error::NotCloned { path: source.path.to_string(), reason });
        // Held to the end, which tells other processes that the source's files are in use.
        let view = self.view(principal).await?;
        match &source.path {
            path if path.kind() != target.kind() => return refuse("the clone must be the same kind of object"),
            ObjectPath::Table(path) if view.table_info(path).await?.external.is_some() => {
                return refuse("another system may delete its files; CREATE TABLE ... AS SELECT makes a copy");
            }
            ObjectPath::Table(path) if view.table(path).await?.committed.is_some() => {
                return refuse("the open transaction has changed it; COMMIT first");
            }
            ObjectPath::Table(path) if view.table_info(path).await?.derivation.is_some_and(|it| it.is_view) => {
                return refuse("it is a materialized view; CREATE TABLE ... AS SELECT makes a copy");
            }
            ObjectPath::Table(_) => {}
            ObjectPath::Other(..) | ObjectPath::Global(..) => {
                return refuse("only tables, schemas and databases are cloned");
            }
            _ if principal.in_transaction() => return refuse("only a table can be cloned inside a transaction"),
            _ => {}
        }
        let reader = self.reader(principal).await?;
        let cloning =
            Cloning { catalog: self, principal, source, guard: self.guard(principal, &reader).await?, reader };
        mode.allow_taken(Box::pin(cloning.run(target, mode)).await.map(|()| true))
    }
}

impl Cloning<'_> {
    async fn run(&self, target: &ObjectPath, mode: CreateMode) -> Result<()> {
        let parents = self.guard.parents_of_new(&self.reader, target).await?;
        let parent_id = self.reader.parent_id(target).await?;
        if mode != CreateMode::OrReplace && self.reader.child(&parent_id, target.name()).await?.is_some() {
            return Err(Error::AlreadyExists(target.clone()));
        }
        let path = self.source.path.clone();
        let entries = self.guard.find(&self.reader, &path, to_copy(path.kind())).await?;
        let ids: Vec<String> = ids_of(&entries).into_iter().map(str::to_owned).collect();
        let (object, _) = self.reader.object(ids.last().map_or("", String::as_str)).await?;
        if is_temporary(&object) {
            return Err(Error::Temporary { table: path.name().to_string(), what: "cloned" });
        }
        if path.kind() != ObjectKind::Table && self.is_too_new(&object) {
            return Err(Error::NotCloned { path: path.to_string(), reason: "it was created after that time" });
        }
        let names = parents.into_iter().map(|parent| parent.name).chain([target.name().stored()]).collect();
        let root = Original { object, path, ids, id: Uuid::new_v4().to_string(), parent_id, names };

        let mut children = self.children(&root).await?;
        let mut tables = Vec::new();
        for schema in children.iter().filter(|child| child.path.kind() == ObjectKind::Schema) {
            tables.extend(self.children(schema).await?);
        }
        children.extend(tables);

        let (root, mut staged) = (self.prepare(&root).await?, Vec::new());
        let made = async {
            self.stage(&root, &children, &mut staged).await?;
            self.publish(&root, target, mode).await
        };
        let made = made.await;
        if made.as_ref().is_err_and(|error| error.kind() != ErrorKind::Unknown)
            && let Err(error) = self.undo(root, staged).await
        {
            tracing::warn!(%error, %target, "what a failed clone had prepared is left behind");
        }
        made
    }

    fn is_too_new(&self, object: &pb::CatalogObject) -> bool {
        self.source.time().is_some_and(|ms| object.created_ms > ms)
    }

    /// What a schema or a database holds, or held at the time, under the names of that time.
    async fn children(&self, parent: &Original) -> Result<Vec<Original>> {
        let path_of = |name| match &parent.path {
            ObjectPath::Database(database) => {
                Some(ObjectPath::Schema(SchemaPath { database: database.clone(), schema: name }))
            }
            ObjectPath::Schema(schema) => Some(ObjectPath::Table(schema.table(name))),
            ObjectPath::Table(_) | ObjectPath::Other(..) | ObjectPath::Global(..) => None,
        };
        let (mut children, mut taken) = (Vec::new(), HashSet::new());
        for (name, id) in past::children(&self.reader, &parent.object.id, self.source.time()).await? {
            let Some(mut path) = path_of(Ident::exact(&name)) else { continue };
            let found = past::live_or_buried(&self.reader, &id).await?;
            let (is_live, object) = (matches!(found, Some((_, None))), found.map(|(object, _)| object));
            // The copy of a stream or a materialized view would follow the source's tables.
            let follows =
                |it: &pb::CatalogObject| part_of(it).is_some() || derivation_of(it).is_some_and(|it| it.is_view);
            if object.as_ref().is_some_and(follows) {
                continue;
            }
            // Two claim one name only where an older Calve renamed without a record.
            if object.as_ref().is_some_and(|it| self.is_too_new(it)) || !taken.insert(name.clone()) {
                continue;
            }
            let is_view = object.as_ref().is_some_and(|it| kind_of(it) == ObjectKind::View);
            if let Some(name) = path.in_schema().filter(|_| is_view) {
                path = name.of_kind(ObjectKind::View);
            }
            let is_kept = is_view || is_live || self.catalog.restorable(&self.reader, &id).await?.is_some();
            let Some(object) = object.filter(|_| is_kept) else {
                self.pass_over(&path, Error::PastRetention(path.clone()))?;
                continue;
            };
            let ids = [&parent.ids[..], &[id]].concat();
            // The clone's owner would read the text of a secure view.
            let is_secret = matches!(&object.kind, Some(Kind::View(view)) if view.secure);
            self.guard
                .require(&refs(&ids), if is_secret { Privileges::ADMIN } else { to_copy(path.kind()) }, &path)
                .await?;
            let names = parent.names.iter().cloned().chain([name]).collect();
            children.push(Original {
                object,
                path,
                ids,
                id: Uuid::new_v4().to_string(),
                parent_id: parent.id.clone(),
                names,
            });
        }
        Ok(children)
    }

    /// Leaves out a child whose history is too short, if that was asked for.
    fn pass_over(&self, path: &ObjectPath, cause: Error) -> Result<()> {
        if !self.source.skip_expired {
            return Err(Error::ShortHistory(Box::new(cause)));
        }
        tracing::info!(%cause, %path, "left out of a clone");
        Ok(())
    }

    async fn prepare(&self, original: &Original) -> Result<Prepared> {
        let (is_container, ties) = (original.path.in_schema().is_none(), Ties::of(&original.object));
        // Within a schema, a name that only stands for a table elsewhere is copied as it is.
        let is_binding = ties.upstream.is_some() && ties.replica.is_none() && ties.mirrored().is_none();
        let is_foreign = ties.mirrored().is_some() || (is_binding && self.source.path.in_schema().is_some());
        if ties.link.is_some() || is_linked(&original.object) || is_foreign {
            let reason = "another system may delete its files; CREATE TABLE ... AS SELECT makes a copy";
            return Err(Error::NotCloned { path: original.path.to_string(), reason });
        } else if ties.replica.as_ref().is_some_and(|it| it.copied_location.is_empty()) {
            return Err(Error::NotCloned {
                path: original.path.to_string(),
                reason: "of replicas, only a table that has been copied is cloned",
            });
        }
        let mut object = pb::CatalogObject {
            id: original.id.clone(),
            parent_id: original.parent_id.clone(),
            name: original.names.last().cloned().unwrap_or_default(),
            created_ms: self.catalog.now_ms(),
            owner: self.guard.rights.as_owner().name,
            transient: original.object.transient || (is_container && self.source.transient),
            ..original.object.clone()
        };
        // Only the root of a clone may leave the parents whose tags it has inherited.
        let is_root = original.ids.len() == self.source.path.kind().depth();
        let sources = &original.ids[if is_root { 0 } else { original.ids.len() - 1 }..];
        let protection = self.guard.protection_for_copy(&refs(sources)).await?;
        let (mut functions, mut files) = (Vec::new(), Vec::new());
        object.properties.remove(super::LOCATION);
        match &original.object.kind {
            Some(Kind::Table(table)) if !is_binding => {
                return Ok(Prepared { protection, ..self.fork(original, table, object).await? });
            }
            Some(Kind::View(view)) => files.push(self.catalog.copy_view(view, &original.names, &mut object).await?),
            Some(Kind::Schema(_)) => {
                let (from, to) = (functions_prefix(&original.object.id), functions_prefix(&object.id));
                let entries = self.reader.list(&from, None).await?.into_iter();
                functions.extend(entries.map(|entry| (entry.key.replacen(&from, &to, 1), entry.value)));
            }
            _ => {}
        }
        Ok(Prepared { object, shared: None, protection, files, functions })
    }

    /// Enters the children under `root`, which has no name yet. `staged` gains all that may have been entered.
    async fn stage(&self, root: &Prepared, children: &[Original], staged: &mut Vec<Prepared>) -> Result<()> {
        let mark = &|edit: &mut Edit| {
            let unfinished = pb::UnfinishedClone { started_ms: root.object.created_ms };
            edit.put(&UNFINISHED, unfinished_key(&root.object.id), &unfinished);
        };
        for originals in children.chunks(BATCH) {
            let (first, mut failure) = (staged.len(), Ok(()));
            let prepared = join_all(originals.iter().map(|original| self.prepare(original))).await;
            for (original, prepared) in originals.iter().zip(prepared) {
                match prepared {
                    Ok(prepared) => staged.push(prepared),
                    Err(error @ Error::Table { .. }) if error.kind() == ErrorKind::NotFound => {
                        failure = failure.and(self.pass_over(&original.path, error));
                    }
                    Err(error) => failure = Err(error),
                }
            }
            failure?;
            let batch = &staged[first..];
            let entered = self.catalog.edit(self.principal, |mut edit| async move {
                mark(&mut edit);
                for child in batch {
                    let Prepared { object, protection, .. } = child;
                    child.pin(&mut edit).await?;
                    self.guard.endow(&mut edit, &[], (&object.id, kind_of(object)), protection.clone()).await?;
                    add(&mut edit, object).await?;
                }
                Ok((edit, ()))
            });
            entered.await?;
            // Within the edit, a busy source would make it start over again and again.
            let reader = self.catalog.reader(self.principal).await?;
            for shared in batch.iter().filter_map(|child| child.shared.as_ref()) {
                shared.check_kept(self.catalog, &reader).await?;
            }
        }
        // One at a time, since each may be large.
        for (key, record) in staged.iter().chain([root]).flat_map(|clone| &clone.functions).collect::<Vec<_>>() {
            let copied = self.catalog.edit(self.principal, |mut edit| async move {
                mark(&mut edit);
                edit.put_encoded(key.clone(), record.clone());
                Ok((edit, ()))
            });
            copied.await?;
        }
        Ok(())
    }

    async fn publish(&self, root: &Prepared, target: &ObjectPath, mode: CreateMode) -> Result<()> {
        let published = self.catalog.edit(self.principal, |mut edit| async move {
            let parent_id = edit.before.parent_id(target).await?;
            if let Some(shared) = &root.shared {
                shared.check_kept(self.catalog, &edit.before).await?;
                shared.check_not_overtaken(self.catalog, &edit.before, &parent_id, target).await?;
            }
            if edit.before.entry(&purged_key(&root.object.id)).await?.is_some() {
                return Err(Error::Swept { table: target.to_string() });
            }
            root.pin(&mut edit).await?;
            let (object, schema) = (root.object.clone(), self.catalog.schema_of(&root.object).await?);
            let (object, protection) = (pb::CatalogObject { parent_id, ..object }, root.protection.clone());
            let clone = Newcomer { path: target, mode, object, protection, schema: schema.as_deref() };
            self.catalog.enter(&mut edit, self.principal, clone).await?;
            edit.delete(unfinished_key(&root.object.id));
            Ok((edit, ()))
        });
        published.await
    }

    /// Takes back a clone that certainly has no name, so that its pins do not outlive it.
    async fn undo(&self, root: Prepared, staged: Vec<Prepared>) -> Result<()> {
        for clone in staged.iter().chain([&root]) {
            for (key, _) in &clone.functions {
                self.delete(key).await?;
            }
        }
        for batch in staged.rchunks(BATCH) {
            let removed = self.catalog.edit(self.principal, |mut edit| async move {
                for Prepared { object, shared, .. } in batch {
                    edit.delete(object_key(&object.id));
                    edit.delete(access_key(&object.id));
                    edit.delete(names_key(&object.parent_id, &object.name));
                    edit.delete(child_added_key(&object.parent_id));
                    if let Some(shared) = shared {
                        shared.forget(&mut edit, &object.id).await?;
                    }
                }
                Ok((edit, ()))
            });
            removed.await?;
        }
        self.delete(&unfinished_key(&root.object.id)).await?;
        let files = Removal::Files(staged.into_iter().chain([root]).flat_map(|clone| clone.files).collect());
        self.catalog.remove(files).await
    }

    async fn delete(&self, key: &str) -> Result<()> {
        let deleted = self.catalog.edit(self.principal, |mut edit| async move {
            edit.delete(key.to_owned());
            Ok((edit, ()))
        });
        deleted.await
    }
}
