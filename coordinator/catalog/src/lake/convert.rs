//! Makes a table Calve's own, with the files that it has. No data is rewritten.

use std::sync::Arc;

use calve_iceberg::{FileFormat, NameMapping, TableChange as Updates, TableMetadata, properties};
use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_storage::is_within;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Current, Ties, mirror, note_ties, refuse};
use crate::access::{carry_over, save_access};
use crate::objects::{is_picked, put, table_mut, table_part};
use crate::records::{ACCESS, Backoff, Edit, OBJECT, OBJECTS, Reader, TOMBSTONE, TOMBSTONES, access_key};
use crate::{
    Catalog, CreateMode, Error, Ident, ObjectInfo, ObjectKind, ObjectPath, Principal, Privileges, Result, ScanFilter,
    SchemaPath, TablePath,
};

const CONCURRENT_FOOTERS: usize = 32;

/// What was found of one table.
#[derive(Debug, Clone, Default)]
pub struct Conversion {
    pub format: pb::TableFormat,
    pub location: String,
    pub files: u64,
    /// In the data files, as the table's metadata counts them. Deleted ones are among them.
    pub recorded_rows: i64,
    /// The same, as the footers of the files count them.
    pub counted_rows: i64,
    highest_field_id: i32,
}

/// A data file's location, size and rows.
type Listed = (String, i64, i64);

struct Converting<'a> {
    catalog: &'a Arc<Catalog>,
    principal: &'a Principal,
    /// The folders that Calve has picked on volumes, which have no claims, with their tables' names. Dropped ones too.
    picked: Vec<(String, String)>,
    is_of_database: bool,
}

impl Catalog {
    async fn converting<'a>(
        self: &'a Arc<Self>,
        principal: &'a Principal,
        is_of_database: bool,
    ) -> Result<Converting<'a>> {
        let (reader, mut objects) = (Reader::newest(self.store()).await?, Vec::new());
        for entry in reader.list(OBJECTS, None).await? {
            objects.push(OBJECT.decode(&entry)?);
        }
        for entry in reader.list(TOMBSTONES, None).await? {
            objects.extend(TOMBSTONE.decode(&entry)?.object);
        }
        let roots = objects
            .iter()
            .flat_map(|it| table_part(it).into_iter().flat_map(|table| &table.roots).map(move |root| (root, it)));
        let picked = roots.filter(|(root, _)| {
            root.owned && is_picked(&root.location) && !is_within(&root.location, self.warehouse())
        });
        let picked = picked.map(|(root, table)| (root.location.clone(), table.name.clone())).collect();
        Ok(Converting { catalog: self, principal, picked, is_of_database })
    }

    /// With `is_dry`, it makes every check and changes nothing but what a refresh would.
    pub async fn convert(
        self: &Arc<Self>,
        principal: &Principal,
        path: &TablePath,
        is_dry: bool,
    ) -> Result<Conversion> {
        self.converting(principal, false).await?.table(path, is_dry).await
    }

    /// Every table is checked before the first is converted. If this is cut off, running it again finishes it.
    pub async fn convert_database(
        self: &Arc<Self>,
        principal: &Principal,
        name: &Ident,
        is_dry: bool,
    ) -> Result<Vec<(TablePath, Result<Conversion>)>> {
        let path = ObjectPath::Database(name.clone());
        let database = self.view(principal).await?.info(&path, Privileges::ADMIN).await?;
        if database.ties.link.is_none() {
            return refuse(format!("{path} is not linked to a catalog; convert its tables one by one"));
        }
        self.authorize(principal, Privileges::USE_LOCATION).await?;
        Box::pin(self.discover(database.id.as_str())).await?;
        let converting = self.converting(principal, true).await?;
        let (view, mut results) = (self.view(principal).await?, Vec::new());
        for schema in view.list(&path, ObjectKind::Schema).await? {
            let schema = SchemaPath { database: name.clone(), schema: Ident::exact(schema.name) };
            for table in view.tables(&schema).await?.into_iter().filter(|it| it.ties.upstream.is_some()) {
                let path = schema.table(Ident::exact(table.name));
                results.push((path.clone(), converting.table(&path, true).await));
            }
        }
        if is_dry {
            return Ok(results);
        } else if let Some((table, Err(error))) = results.iter().find(|(_, result)| result.is_err()) {
            return super::fail(error.kind(), format!("nothing was converted, because of table {table}: {error}"));
        }
        for (path, result) in &mut results {
            *result = Ok(converting.table(path, false).await?);
        }
        self.unlink_database(database.id.as_str()).await.map(|()| results)
    }
}

impl Converting<'_> {
    fn table<'a>(&'a self, path: &'a TablePath, is_dry: bool) -> BoxFuture<'a, Result<Conversion>> {
        let (catalog, principal) = (self.catalog, self.principal);
        Box::pin(async move {
            if principal.in_transaction() {
                return refuse("a table cannot be converted inside a transaction".to_owned());
            }
            let (view, target) = (catalog.view(principal).await?, ObjectPath::Table(path.clone()));
            let info = view.info(&target, Privileges::ADMIN).await?;
            // From then on Calve deletes files there.
            view.authorize(Privileges::USE_LOCATION).await?;
            match (&info.external, &info.ties) {
                (None, Ties { upstream: None, .. }) => return refuse(format!("{target} is managed already")),
                (_, Ties { replica: Some(_), .. }) => return refuse(format!("{target} is a replica; PROMOTE it")),
                (_, ties) if ties.remote().is_some_and(|it| it.is_linked) && !self.is_of_database && !is_dry => {
                    return refuse(format!("{target} is in a linked database; convert that with ALTER DATABASE"));
                }
                (Some(external), _) if !external.shows_all() => {
                    return refuse(format!(
                        "{target} lies at a URL, or has one of the options snapshot_id, projection, max_rows and allow_moved_paths"
                    ));
                }
                (Some(external), _) if external.format != pb::TableFormat::Iceberg => {
                    return self.adopt(path, (external.format, external.location()), &info, is_dry).await;
                }
                _ => {}
            }
            let mut backoff = Backoff::default();
            loop {
                if let Some(done) = self.try_converting(&info, is_dry).await? {
                    return Ok(done);
                }
                backoff.pause().await?;
            }
        })
    }

    /// For an external table that has no Iceberg metadata yet. A new table takes its place.
    async fn adopt(
        &self,
        path: &TablePath,
        source: (pb::TableFormat, &str),
        info: &ObjectInfo,
        is_dry: bool,
    ) -> Result<Conversion> {
        let (catalog, volume) = (self.catalog, self.catalog.volume_around(source.1));
        let stored = pb::StoredTable { format: source.0.into(), location: source.1.to_owned(), finds_newest: true };
        self.check_adoptable(&mut Edit::on(Reader::newest(catalog.store()).await?), source.1, info.id.as_str()).await?;
        let (name, comment) = ((path, CreateMode::OrReplace), info.comment.clone());
        let (mut staged, files, _) =
            catalog.stage_mirror(self.principal, name, &stored, volume.as_deref(), comment).await?;
        let listed = files.iter().map(|it| (it.data.path.clone(), it.data.size, it.data.record_count)).collect();
        let found = self.audit(&staged.metadata, source, listed).await?;
        if !is_dry {
            staged.metadata = self.managed(path, (&staged.metadata, None), &found)?.into();
            staged.adopts = Some(stored.location);
            catalog.commit_mirror(self.principal, staged, files).await?;
        }
        Ok(found)
    }

    /// The metadata that follows the one in `file`, with upkeep off.
    fn managed(
        &self,
        path: &TablePath,
        (before, file): (&TableMetadata, Option<&str>),
        found: &Conversion,
    ) -> Result<TableMetadata> {
        let (now_ms, fault) = (self.catalog.now_ms(), |error| Error::table(path, error));
        let own = (found.format != pb::TableFormat::Iceberg).then(|| mirror::without_source(before, now_ms));
        let updates = Updates::default()
            .remove_properties(properties::OF_OTHER_WRITERS.map(str::to_owned).into())
            .set_properties(crate::parameters::COMPACTION.to_properties("false")?);
        let next =
            own.transpose().map_err(fault)?.as_ref().unwrap_or(before).apply(&updates, file, now_ms).map_err(fault)?;
        properties::validate(next.properties()).map_err(fault)?;
        Ok(next.with_ids_taken(found.highest_field_id))
    }

    async fn check_adoptable(&self, edit: &mut Edit, location: &str, id: &str) -> Result<()> {
        if let Some((_, table)) = self.picked.iter().find(|(it, _)| is_within(it, location) || is_within(location, it))
        {
            return refuse(format!("the location {location} overlaps that of the table {table}, which Calve manages"));
        }
        self.catalog.claim(edit, location, id).await?;
        self.catalog.check_may_write(&Ties::default(), location)
    }

    /// Reads each file's footer with the access that Calve will have once no catalog vends any.
    async fn audit(
        &self,
        table: &TableMetadata,
        (format, location): (pb::TableFormat, &str),
        files: Vec<Listed>,
    ) -> Result<Conversion> {
        let catalog = self.catalog;
        let is_by_name = table.properties().contains_key(properties::BY_NAME);
        let mapping: Option<NameMapping> =
            table.name_mapping().map_err(|it| Error::table(location, it))?.filter(|_| is_by_name);
        let is_lent = catalog.volume_around(location).is_none() && catalog.storage().is_mounted(location);
        let storage = &if is_lent { catalog.storage().with_access(None) } else { catalog.storage().clone() };
        let lacks_access = |error: Error| match is_lent {
            true => Error::Lake {
                kind: error.kind(),
                reason: format!(
                    "its catalog will vend no more credentials; create an external volume around {location} ({error})"
                ),
            },
            false => error,
        };
        storage.list(location).try_next().await.map_err(|error| lacks_access(error.into()))?;
        let mapping = mapping.as_ref();
        let mut audits = stream::iter(files)
            .map(|(path, size, rows)| async move {
                (calve_import::audit(storage, &path, size.unsigned_abs(), mapping).await, path, rows)
            })
            .buffered(CONCURRENT_FOOTERS);
        let mut found = Conversion { format, location: location.to_owned(), ..Default::default() };
        while let Some((audit, path, rows)) = audits.next().await {
            let audit = audit.map_err(|error| lacks_access(error.into()))?;
            if audit.rows != rows {
                return refuse(format!("{path} has {} rows, and the table records {rows} for it", audit.rows));
            } else if !audit.ids_agree {
                return refuse(format!("{path} has field ids by which other engines would read the wrong columns"));
            }
            (found.recorded_rows, found.counted_rows) = (found.recorded_rows + rows, found.counted_rows + audit.rows);
            (found.files, found.highest_field_id) =
                (found.files + 1, found.highest_field_id.max(audit.highest_field_id));
        }
        Ok(found)
    }

    /// Nothing if the table changed meanwhile.
    async fn try_converting(&self, info: &ObjectInfo, is_dry: bool) -> Result<Option<Conversion>> {
        let (catalog, id) = (self.catalog, info.id.as_str());
        if info.external.is_none() && info.ties.stored().is_none_or(|it| it.finds_newest) {
            catalog.refresh_upstream(id, crate::Refresh::Usual).await?;
        }
        let Current { mut edit, mut object, path, ties } = catalog.current(id).await?;
        let revision = edit.before.object(id).await?.1;
        catalog.settle_intents_for(id, true).await?;
        let table = catalog.view(&Principal::admin()).await?.table_by_id(&info.id).await?;
        let Some(table) = table.filter(|it| it.revision == revision) else { return Ok(None) };
        if ties.upstream.is_none() && table.external.is_none() {
            return refuse(format!("{path} is managed already"));
        }
        let (before, fault) = (&*table.metadata, |error| Error::table(table.path(), error));
        let source =
            ties.mirrored().map_or((pb::TableFormat::Iceberg, before.location()), |it| (it.format(), &it.location));
        if source.0 == pb::TableFormat::Iceberg && !is_within(&table.metadata_location, source.1) {
            return refuse(format!("the metadata of {path} lies outside the location that it names"));
        }
        self.check_adoptable(&mut edit, source.1, id).await?;
        catalog.check_may_write(&ties, source.1)?;
        let plan = catalog.plan_scan(&table.located().state(None)?, ScanFilter::Unpruned).await?;
        let parquet =
            plan.files.iter().map(|it| it.file()).filter(|it| it.format == FileFormat::Parquet && it.record_count >= 0);
        let listed: Vec<Listed> = parquet.map(|it| (it.path.clone(), it.size, it.record_count)).collect();
        let found = self.audit(before, source, listed).await?;

        let next = self.managed(&table.path(), (before, Some(&table.metadata_location)), &found)?;
        if is_dry {
            return Ok(Some(found));
        }
        let location = next.next_file_location(Some(&table.metadata_location)).map_err(fault)?;
        catalog.files.write(&location, next.to_bytes().map_err(fault)?.into()).await?;
        // Reading the footers took time, in which its old writer may have committed.
        if ties.remote().is_some()
            && catalog.load_same(&path, &ties).await?.metadata_location != table.metadata_location
        {
            return Ok(None);
        }
        if table.external.is_some() {
            object.kind = Some(Kind::Table(Default::default()));
            if let Some(mut access) = edit.get(&ACCESS, &access_key(id)).await? {
                carry_over(&mut access, None, Some(next.current_schema()))?;
                save_access(&mut edit, id, access)?;
            }
        }
        let record = table_mut(&mut object)?;
        record.roots.retain(|root| root.owned);
        record.roots.push(pb::TableRoot { location: source.1.to_owned(), owned: true, is_adopted: true });
        (record.metadata_location, record.upstream) = (location, None);
        if let Some(volume) = catalog.volume_around(source.1).filter(|_| record.volume_id.is_empty()) {
            record.volume_id.clone_from(&volume.id);
        }
        crate::pipelines::unschedule(&mut edit, id);
        note_ties(&mut edit, &object).await?;
        put(&mut edit, &object);
        let is_applied = catalog.apply(edit).await?;
        if is_applied {
            catalog.storage().unmount_lent(source.1);
        }
        Ok(is_applied.then_some(found))
    }
}
