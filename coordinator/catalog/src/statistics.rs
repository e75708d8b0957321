//! Writes a table's statistics files.

use calve_iceberg::puffin::{self, PuffinFile};
use calve_iceberg::{Snapshot, TableMetadata, TableUpdate};
use uuid::Uuid;

use crate::{Catalog, Error, Result, Table, TableChange};

const WHAT: &str = "statistics file";

impl Catalog {
    /// Writes the sketches that were computed from `source`, by field id, and gives the change that attaches them to a
    /// snapshot. Other columns keep the sketches that they have there.
    pub async fn write_statistics(
        &self,
        table: &Table,
        snapshot_id: i64,
        source: &Snapshot,
        sketches: &[(i32, Vec<u8>)],
    ) -> Result<TableChange> {
        let (metadata, name, mut file) = (&table.metadata, table.path().to_string(), PuffinFile::default());
        for (field_id, sketch) in sketches {
            file.add_sketch(*field_id, source, sketch).map_err(|error| Error::table(&name, error))?;
        }
        let mut kept = metadata.distinct_counts(snapshot_id);
        kept.retain(|id, _| {
            metadata.current_schema().field_by_id(*id).is_some() && sketches.iter().all(|it| it.0 != *id)
        });
        if let Some(earlier) = metadata.statistics_for(snapshot_id).filter(|_| !kept.is_empty()) {
            let path = &earlier.statistics_path;
            table.fence.check(&name, [path])?;
            let found = puffin::sketches(&self.files.read(WHAT, path).await?);
            for (blob, bytes) in found.map_err(|error| Error::file(path, error))? {
                if matches!(&blob.fields[..], [id] if kept.contains_key(id)) {
                    file.copy(blob, &bytes);
                }
            }
        }
        let (bytes, statistics) = file.finish_as_statistics(snapshot_id, location(metadata, snapshot_id));
        self.files.write(&statistics.statistics_path, bytes.into()).await?;
        // Every commit writes the whole list again, so it must not grow with each ANALYZE.
        let superseded = metadata.statistics_superseded_at(snapshot_id);
        let removal = superseded.map(|snapshot_id| TableUpdate::RemoveStatistics { snapshot_id });
        let updates = removal.into_iter().chain([TableUpdate::SetStatistics { statistics }]);
        Ok(TableChange::alter(table.clone(), updates.collect()))
    }

    /// Gives a clone its own copy of the statistics that its snapshot had in `source`, and says where. They are only
    /// estimates, so a file that is gone does not stand in the clone's way.
    pub(crate) async fn copy_statistics(
        &self,
        source: &TableMetadata,
        clone: &mut TableMetadata,
    ) -> Result<Option<String>> {
        let Some(snapshot_id) = clone.current_snapshot().map(|snapshot| snapshot.snapshot_id) else { return Ok(None) };
        let Some(mut statistics) = source.statistics_for(snapshot_id) else { return Ok(None) };
        if !calve_storage::is_within(&statistics.statistics_path, source.location()) {
            return Ok(None);
        }
        let bytes = match self.files.read(WHAT, &statistics.statistics_path).await {
            Err(Error::MissingFile { .. }) => return Ok(None),
            read => read?,
        };
        let path = location(clone, snapshot_id);
        (statistics.snapshot_id, statistics.statistics_path) = (snapshot_id, path.clone());
        let change = calve_iceberg::TableChange::default().update(TableUpdate::SetStatistics { statistics });
        let Ok(with_statistics) = clone.apply(&change, None, clone.last_updated_ms()) else { return Ok(None) };
        self.files.write(&path, bytes).await?;
        *clone = with_statistics;
        Ok(Some(path))
    }
}

fn location(table: &TableMetadata, snapshot_id: i64) -> String {
    table.metadata_file_location(&format!("{snapshot_id}-{}.stats", Uuid::new_v4()))
}
