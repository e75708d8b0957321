//! Finds and removes the files in a table's folders that it does not name: those of failed writes, for the most part.

use std::sync::Arc;
use std::time::Duration;

use calve_iceberg::file_name::begun_ms;
use calve_iceberg::properties;
use calve_proto::store::UpkeepRun;
use calve_storage::{FileInfo, local_path, redact};
use futures::TryStreamExt;

use super::reach::{Gaps, Reach};
use super::{Holding, Kept, is_metadata, waits_for_readers};
use crate::objects::{is_picked, put, table_mut};
use crate::records::{OBJECT, Reader, object_key};
use crate::{Catalog, Error, ObjectId, ObjectPath, Principal, Privileges, Result, Table};

pub type Orphan = FileInfo;

/// Readers without a catalog find the newest metadata by it.
const VERSION_HINT: &str = "version-hint.text";

/// A name may claim a time this far after its file was stored. One from the future would stop all writes until then.
const SKEW_MS: i64 = 1000;

/// Whether a file that the table does not name is the table's to judge. `path` is within its folder.
fn may_go(table: &Holding, reach: &Reach<'_>, path: &str) -> bool {
    let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
    let is_hidden = |part: &str| part.starts_with(['.', '_']);
    if folders.split('/').any(|folder| is_hidden(folder) && !folder.contains('=')) {
        return false;
    }
    // Hadoop keeps the checksum of `f` in `.f.crc`.
    match name.strip_prefix('.').and_then(|name| name.strip_suffix(".crc")) {
        Some(checked) => !reach.has_name(checked) && checked != VERSION_HINT,
        None if is_metadata(name) => !properties::is_off(table.metadata.properties(), properties::DELETE_OLD_METADATA),
        None => !is_hidden(name) && name != VERSION_HINT,
    }
}

/// Whether the file is in the log of a Delta or Hudi table that lies below the folder.
fn has_inner_log(location: &str, folder: &str) -> bool {
    let within = location.strip_prefix(folder).unwrap_or_default().trim_start_matches('/');
    within.split('/').skip(1).any(|part| part == "_delta_log" || part == ".hoodie")
}

/// A local listing follows symbolic links, which may lead to anyone's files.
async fn is_really_within(location: &str, folder: &str) -> bool {
    let Some((file, folder)) = local_path(location).zip(local_path(folder)) else { return true };
    let (file, folder) = tokio::join!(tokio::fs::canonicalize(file), tokio::fs::canonicalize(folder));
    file.is_ok_and(|file| folder.is_ok_and(|folder| file.starts_with(folder)))
}

impl Catalog {
    async fn live_holding(&self, table: &Table) -> Result<Holding> {
        let holding = self.holding(&Reader::newest(self.store()).await?, table.id.as_str()).await?;
        holding.filter(|it| it.dropped_ms.is_none()).ok_or_else(|| Error::Dropped(ObjectPath::Table(table.path())))
    }

    /// The orphans that were last written before this time. With `is_cautious`, none in a folder that a user chose,
    /// where there may be other files.
    pub async fn find_orphans(
        &self,
        principal: &Principal,
        table: &Table,
        before_ms: i64,
        is_cautious: bool,
    ) -> Result<Vec<Orphan>> {
        self.guard_now(principal).await?.held_on_table(table, Privileges::ADMIN).await?;
        let table = self.live_holding(table).await?;
        if table.kept != Some(Kept::TurnedOff) {
            table.check_may_delete()?;
        }
        let (mut reach, mut orphans) = (Reach::new(self, &table.name), Vec::new());
        reach.add_table(&table.metadata, &table.metadata_location, Gaps::Fail, &mut |_| ()).await?;
        for folder in table.folders.iter().filter(|folder| !is_cautious || is_picked(folder)) {
            let mut files = self.storage().list(folder);
            while let Some(file) = files.try_next().await? {
                if reach.has(&file.location) {
                    reach.see(&file.location);
                } else if has_inner_log(&file.location, folder)
                    || self.is_of_another_table(&table, &file.location).await?
                {
                    return Err(Error::FilesKept { table: table.name.clone(), reason: Kept::NotAlone });
                } else if file.modified_ms < before_ms
                    && may_go(&table, &reach, file.location.strip_prefix(folder.as_str()).unwrap_or_default())
                    && is_really_within(&file.location, folder).await
                {
                    orphans.push(file);
                }
                tokio::task::consume_budget().await;
            }
        }
        if let Some(file) = orphans.iter().find(|file| reach.lacks_namesake(&file.location)) {
            return Err(Error::Namesake { table: table.name, location: redact(&file.location) });
        }
        orphans.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(orphans)
    }

    /// Deletes those of the orphans that still are, once every statement that could read or commit one has ended.
    pub async fn remove_orphans(
        self: &Arc<Self>,
        table: &Table,
        orphans: Vec<Orphan>,
        patience: Duration,
        run: &mut UpkeepRun,
    ) -> Result<()> {
        if orphans.is_empty() {
            return Ok(());
        }
        self.live_holding(table).await?.check_may_delete()?;
        let listed_at = self.store().revision().await?;
        if self.outwait_readers(listed_at, patience).await? < listed_at {
            run.note = waits_for_readers("the orphans stay");
            return Ok(());
        }
        let (mut reach, mut orphans) = (Reach::new(self, &table.name), orphans);
        self.spare_committed(table, &mut reach, &mut orphans).await?;
        let begun = orphans.iter().filter_map(|file| begun_ms(&file.location).min(Some(file.modified_ms + SKEW_MS)));
        self.mark_swept(&table.id, begun.fold(0, i64::max)).await?;
        // A commit may have come just before the mark.
        self.spare_committed(table, &mut reach, &mut orphans).await?;
        let folders = self.live_holding(table).await?.folders;
        self.delete_files(&folders, [orphans.into_iter().map(|file| (file.location, file.size)).collect()], run).await
    }

    async fn spare_committed(&self, table: &Table, reach: &mut Reach<'_>, orphans: &mut Vec<Orphan>) -> Result<()> {
        let table = self.live_holding(table).await?;
        table.check_may_delete()?;
        reach.add_table(&table.metadata, &table.metadata_location, Gaps::Fail, &mut |_| ()).await?;
        orphans.retain(|file| !reach.has(&file.location));
        Ok(())
    }

    /// A job, or a process that was paused, may hold on to files without being waited for. From here on its commit fails.
    async fn mark_swept(&self, id: &ObjectId, begun_ms: i64) -> Result<()> {
        let admin = Principal::admin();
        let marked = self.edit(&admin, |mut edit| async move {
            if let Some(mut object) = edit.get(&OBJECT, &object_key(id.as_str())).await? {
                let table = table_mut(&mut object)?;
                table.swept_ms = begun_ms.max(table.swept_ms + 1);
                put(&mut edit, &object);
            }
            Ok((edit, ()))
        });
        marked.await
    }
}
