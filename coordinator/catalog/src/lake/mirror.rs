//! Keeps Iceberg metadata for a Delta table or a folder of Parquet files. The data files stay where and whose they are.
//!
//! Each refresh that finds a change is one ordinary commit, so streams, dynamic tables and other engines see it as any.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use calve_iceberg::puffin::PuffinFile;
use calve_iceberg::upkeep::Retention;
use calve_iceberg::{
    DataFile, Field, FormatVersion, MAIN_BRANCH, Predicate, Properties, SortOrder, TableChange as Updates,
    TableMetadata, TableUpdate, Version, properties,
};
use calve_import::{Source, SourceFile};
use calve_proto::store as pb;
use calve_proto::store::upstream::Of;
use calve_storage::is_within;
use calve_store::Compare;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Connected, Ties};
use crate::records::{Backoff, object_key};
use crate::{
    Catalog, Commit, CreateMode, Error, Ident, ObjectId, ObjectPath, Place, Principal, Result, ScanFile, ScanFilter,
    StagedTable, Table, TableChange, TableDefinition, TablePath, Target, Token,
};

/// The properties that say which state of its source a table has.
const NOTES: [&str; 4] = [STAMP, VERSION, MODIFIED, EDITION];
const STAMP: &str = "calve.source.stamp";
const VERSION: &str = "calve.source.version";
const MODIFIED: &str = "calve.source.modified-ms";
/// Changes whenever a file was overwritten, so that its path no longer tells what it holds.
pub(super) const EDITION: &str = "calve.source.edition";
/// The files may have field ids that their table does not know. A promoted replica gives its new columns higher ones.
pub(super) const MOST_FOREIGN_ID: i32 = 2_000_000;
const CONCURRENT_FILES: usize = 32;

fn notes(source: &Source, files: &[SourceFile]) -> Properties {
    let modified_ms = files.iter().map(|file| file.modified_ms).max().unwrap_or(0);
    NOTES
        .map(str::to_owned)
        .into_iter()
        .zip([source.stamp.clone(), source.version.to_string(), modified_ms.to_string()])
        .collect()
}

fn version_for(least: FormatVersion, files: &[SourceFile]) -> FormatVersion {
    if files.iter().any(|file| file.vector.is_some()) { FormatVersion::V3 } else { least }
}

/// Its name tells which vector of the source it holds, so one that is unchanged is known without being read.
fn vector_location(table: &TableMetadata, vector: &DataFile) -> String {
    let identity = format!("{:?} {} {:?}", vector.referenced_data_file, vector.path, vector.content_offset);
    format!("{}/data/vector-{}.puffin", table.location(), &blake3::hash(identity.as_bytes()).to_hex()[..32])
}

/// Whether what manifests record of the old fields is still read rightly under the new ones.
fn keeps_types(old: &TableMetadata, fields: Vec<&Field>) -> bool {
    fields.into_iter().all(|field| {
        let before = old.any_field(field.id).and_then(|mut line| line.pop());
        let types = before.as_ref().and_then(|it| it.field_type.as_primitive()).zip(field.field_type.as_primitive());
        types.is_none_or(|(before, now)| {
            before == now || before.promoted_since(now).is_some_and(|it| it <= old.format_version())
        }) && keeps_types(old, field.field_type.children())
    })
}

/// A mirror's metadata as that of a table which Calve writes itself. Its files must have been audited.
pub(super) fn without_source(table: &TableMetadata, now_ms: i64) -> calve_iceberg::Result<TableMetadata> {
    let own = NOTES.into_iter().chain([properties::GC_ENABLED, properties::BY_NAME]);
    table.apply(&Updates::default().remove_properties(own.map(str::to_owned).collect()), None, now_ms)
}

impl Catalog {
    pub(super) async fn create_mirror(
        self: &Arc<Self>,
        principal: &Principal,
        name: (&TablePath, CreateMode),
        (upstream, stored): (pb::Upstream, pb::StoredTable),
        volume: Option<&Connected>,
        comment: Option<String>,
    ) -> Result<()> {
        let (mut staged, files, uuid) = self.stage_mirror(principal, name, &stored, volume, comment).await?;
        staged.ties.upstream = Some(pb::Upstream { of: Some(Of::Stored(stored)), uuid, ..upstream });
        self.commit_mirror(principal, staged, files).await
    }

    pub(super) async fn commit_mirror(
        self: &Arc<Self>,
        principal: &Principal,
        staged: StagedTable,
        files: Vec<SourceFile>,
    ) -> Result<()> {
        let added = self.files_to_add(&staged.ties, &staged.metadata, files, &HashSet::new()).await?;
        self.commit(principal, Commit::new(Token::random(), vec![TableChange::append(Target::New(staged), added)]))
            .await
            .map(drop)
    }

    /// With the source's files and its id. Nothing is written.
    pub(super) async fn stage_mirror(
        &self,
        principal: &Principal,
        (path, mode): (&TablePath, CreateMode),
        stored: &pb::StoredTable,
        volume: Option<&Connected>,
        comment: Option<String>,
    ) -> Result<(StagedTable, Vec<SourceFile>, String)> {
        let source = Source::open(self.storage(), stored.format(), &stored.location, &Version::Current).await?;
        let mut definition = source.define(None)?;
        definition.properties.extend(comment.map(|comment| ("comment".to_owned(), comment)));
        definition.properties.insert(properties::GC_ENABLED.to_owned(), false.to_string());
        let wanted = definition.into_table(&stored.location, self.now_ms())?;
        let files = source.files(self.storage(), &wanted).await?;
        // Within the source's folder, its own writer would take Calve's files for leftovers.
        let usual = format!("{}/{}", volume.map_or("", |it| it.base()), folder_of(path));
        let home = volume.filter(|it| it.allows_writes() && !is_within(&usual, &stored.location));
        let definition = TableDefinition {
            schema: (**wanted.current_schema()).clone(),
            spec: (**wanted.default_spec()).clone(),
            sort_order: SortOrder::unsorted(),
            properties: wanted.properties().clone().into_iter().chain(notes(&source, &files)).collect(),
            format_version: version_for(wanted.format_version(), &files),
            place: Place::Beside(home.map_or(self.warehouse(), |it| it.base()).to_owned()),
        };
        let staged = self.stage_table(principal, path, definition, mode).await?;
        let mut staged = staged.ok_or_else(|| Error::AlreadyExists(ObjectPath::Table(path.clone())))?;
        staged.ties.volume_id = volume.map(|it| it.id.clone()).unwrap_or_default();
        Ok((staged, files, source.id))
    }

    /// Those that are not among `known`. Vectors are copied into Puffin files, which other engines need.
    async fn files_to_add(
        &self,
        ties: &Ties,
        table: &TableMetadata,
        files: Vec<SourceFile>,
        known: &HashSet<&str>,
    ) -> Result<Vec<DataFile>> {
        if let Some(fence) = self.fence_for(ties, &Default::default())? {
            let paths = files.iter().flat_map(|file| file.vector.iter().chain([&file.data])).map(|file| &file.path);
            fence.check(ties.stored().map_or("", |it| &it.location), paths)?;
        }
        let new = files.iter().map(|file| &file.data).filter(|file| !known.contains(file.path.as_str()));
        self.check_ids(table, new.collect()).await?;
        let (mut added, mut copies) = (Vec::new(), Vec::new());
        for SourceFile { data, vector, .. } in files {
            added.extend((!known.contains(data.path.as_str())).then_some(data));
            let Some(vector) = vector.filter(|it| !known.contains(vector_location(table, it).as_str())) else {
                continue;
            };
            copies.push(async move {
                let (positions, mut file) =
                    (calve_import::read_vector(self.storage(), &vector).await?, PuffinFile::default());
                let blob = file.add_vector(vector.referenced_data_file.as_deref().unwrap_or_default(), &positions);
                let (path, bytes) = (vector_location(table, &vector), file.finish());
                let (size, offset, length) = (bytes.len() as i64, blob.start as i64, (blob.end - blob.start) as i64);
                self.storage().replace(&path, bytes.into()).await?;
                Ok::<_, Error>(DataFile {
                    path,
                    size,
                    content_offset: Some(offset),
                    content_size: Some(length),
                    ..vector
                })
            });
        }
        added.extend(stream::iter(copies).buffered(CONCURRENT_FILES).try_collect::<Vec<_>>().await?);
        Ok(added)
    }

    /// Calve reads such a table's files by their columns' names, but other engines and a replica go by any ids in them.
    async fn check_ids(&self, table: &TableMetadata, files: Vec<&DataFile>) -> Result<()> {
        if !table.properties().contains_key(properties::BY_NAME) {
            return Ok(());
        }
        let mapping = &table.name_mapping().map_err(|error| Error::table(table.location(), error))?;
        let check = async |file: &DataFile| {
            let audit =
                calve_import::audit(self.storage(), &file.path, file.size.unsigned_abs(), mapping.as_ref()).await?;
            if audit.ids_agree && audit.highest_field_id <= MOST_FOREIGN_ID {
                return Ok(());
            }
            let (path, hint) = (&file.path, "CREATE EXTERNAL TABLE reads it by names");
            super::refuse(format!("{path} has field ids by which Iceberg engines would read the wrong columns; {hint}"))
        };
        let checks: Vec<_> = files.into_iter().map(check).collect();
        stream::iter(checks).buffer_unordered(CONCURRENT_FILES).try_collect().await
    }

    /// Says whether the source had changed. If it has not, nothing but its log or folder is listed.
    pub(super) async fn refresh_mirror(self: &Arc<Self>, id: &str) -> Result<bool> {
        let (admin, mut backoff) = (Principal::admin(), Backoff::default());
        loop {
            let view = self.view(&admin).await?;
            let Some(table) = view.table_by_id(&ObjectId(id.to_owned())).await? else { return Ok(false) };
            let Some(change) = Box::pin(self.next_of_mirror(&table)).await? else { return Ok(false) };
            let guards = vec![Compare::Revision(object_key(id), table.revision)];
            let commit = Commit { guards, ..Commit::new(Token::random(), vec![change]) };
            match self.commit_authorized(admin.clone(), commit).await {
                Err(Error::GuardFailed { .. }) => backoff.pause().await?,
                committed => break drop(committed?),
            }
        }
        let id = ObjectId(id.to_owned());
        let Some(table) = self.view(&admin).await?.table_by_id(&id).await? else { return Ok(true) };
        let (now_ms, age_ms, run) =
            (self.now_ms(), table.inherited.retention_ms(&table.metadata), &mut Default::default());
        let tidied = async {
            self.expire(&admin, &table, Retention { now_ms, age_ms, covers_time_travel: true }, run).await?;
            self.delete_expired(&id, now_ms, Duration::ZERO, run).await
        };
        if let Err(error) = Box::pin(tidied).await {
            tracing::debug!(%error, table = %table.path(), "old snapshots stay");
        }
        Ok(true)
    }

    async fn next_of_mirror(&self, table: &Table) -> Result<Option<TableChange>> {
        let (Some(stored), before, storage) = (table.ties.mirrored(), &*table.metadata, self.storage()) else {
            return Ok(None);
        };
        let note = |name| before.properties().get(name).map_or("", String::as_str);
        if calve_import::is_current(storage, stored.format(), &stored.location, note(STAMP)).await? {
            return Ok(None);
        }
        let source = Source::open(storage, stored.format(), &stored.location, &Version::Current).await?;
        super::remote::check_same(&ObjectPath::Table(table.path()), &table.ties, &source.id)?;
        let (definition, fault) = (source.define(Some(before))?, |error| Error::table(table.path(), error));
        let upgrade =
            |to: FormatVersion| TableUpdate::UpgradeFormatVersion { format_version: to.max(before.format_version()) };
        let is_retyped = !keeps_types(before, definition.schema.fields().iter().collect());
        let dropped = [properties::BY_NAME.to_owned()].into_iter().filter(|it| !definition.properties.contains_key(it));
        let updates = Updates::default()
            .update(upgrade(definition.format_version))
            .remove_properties(dropped.collect())
            .set_schema(before, definition.schema)
            .set_partition_spec(before, definition.spec)
            .set_properties(definition.properties);
        let next = before.apply(&updates, None, self.now_ms()).map_err(fault)?;
        let files = source.files(storage, &next).await?;
        let mut updates =
            updates.update(upgrade(version_for(next.format_version(), &files))).set_properties(notes(&source, &files));

        let plan = self.plan_scan(&table.located().state(None)?, ScanFilter::Unpruned).await?;
        let live: Vec<&ScanFile> = plan.files.iter().chain(plan.deletes.iter().flat_map(|set| &set.files)).collect();
        let sizes: HashMap<&str, i64> = live.iter().map(|it| (it.file().path.as_str(), it.file().size)).collect();
        let (is_folder, seen_ms) =
            (stored.format() == pb::TableFormat::Parquet, note(MODIFIED).parse().unwrap_or(i64::MAX));
        let is_overwritten = |it: &SourceFile| {
            sizes
                .get(it.data.path.as_str())
                .is_some_and(|size| *size != it.data.size || (is_folder && it.modified_ms > seen_ms))
        };
        let is_misfiled = next.default_spec().spec_id != before.default_spec().spec_id;
        let has_lost_history = is_retyped || files.iter().any(is_overwritten);
        let is_rebuilt = is_misfiled || has_lost_history;
        let (mut known, mut removed) = (HashSet::new(), Vec::new());
        if is_rebuilt {
            // The next snapshot has no parent, and so takes over nothing that was recorded of the files.
            updates = updates.set_ref(before, MAIN_BRANCH, None);
            if has_lost_history {
                // The earlier ones can no longer be read as rows of this table. Streams go stale, and dynamic tables are refreshed in full.
                let snapshot_ids = before.snapshots().iter().map(|it| it.snapshot_id).collect();
                updates = updates.update(TableUpdate::RemoveSnapshots { snapshot_ids });
                updates = updates.set_properties([(EDITION.to_owned(), source.stamp.clone())].into());
            }
        } else {
            let vectors = files.iter().flat_map(|it| &it.vector).map(|it| vector_location(before, it));
            let wanted: HashSet<String> = files.iter().map(|it| it.data.path.clone()).chain(vectors).collect();
            removed.extend(live.iter().filter(|it| !wanted.contains(&it.file().path)).map(|it| (*it).clone()));
            known.extend(sizes.keys());
        }
        let added = self.files_to_add(&table.ties, &next, files, &known).await?;
        let read = (!is_rebuilt).then_some(Predicate::True);
        Ok(Some(TableChange { added, removed, read, ..TableChange::alter(table.clone(), updates.updates) }))
    }
}

fn folder_of(path: &TablePath) -> String {
    crate::objects::folder(&[&path.database, &path.schema, &path.table].map(Ident::stored))
}
