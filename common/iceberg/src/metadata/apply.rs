//! The one place where a change turns table metadata into the next metadata.

use std::collections::HashSet;
use std::sync::Arc;

use uuid::Uuid;

use super::change::resolve;
use super::statistics::{OF_COLUMNS, OF_PARTITIONS};
use super::{
    FormatVersion, MAIN_BRANCH, MetadataLogEntry, RefKind, Snapshot, SnapshotLogEntry, TableChange, TableMetadata,
    TableRequirement, TableUpdate,
};
use crate::{Error, PartitionSpec, Result, Schema, SortOrder, properties};

/// The ids that a change has added so far.
#[derive(Default)]
struct Added {
    schema: Option<i32>,
    spec: Option<i32>,
    sort_order: Option<i32>,
}

impl TableMetadata {
    /// Checks the requirements and applies the updates. `current_file` is where `self` is stored, for the metadata log.
    ///
    /// [`Error::Conflict`] means that the change was planned against another state.
    pub fn apply(&self, change: &TableChange, current_file: Option<&str>, now_ms: i64) -> Result<Self> {
        change.requirements.iter().try_for_each(|requirement| self.check(requirement))?;
        let (mut next, mut added) = (self.clone(), Added::default());
        next.last_updated_ms = self.latest_time().max(now_ms);
        for update in &change.updates {
            next.update(update.clone(), &mut added)?;
        }
        let old_layout = (&self.current_schema, &self.default_spec, &self.default_sort_order);
        if (&next.current_schema, &next.default_spec, &next.default_sort_order) != old_layout {
            next.default_spec.validate(&next.current_schema)?;
            next.default_sort_order.validate(&next.current_schema)?;
        }
        if next.properties != self.properties {
            properties::validate(&next.properties)?;
            // A table may have been stored with a value that only expiry refuses.
            if properties::ref_retention(&self.properties).is_ok() {
                properties::ref_retention(&next.properties)?;
            }
        }
        let head = |metadata: &Self| metadata.current_snapshot().map(|head| (head.snapshot_id, head.timestamp_ms));
        if let Some((snapshot_id, made_ms)) = head(&next).filter(|new| Some(*new) != head(self)) {
            // Time travel to a new snapshot's own timestamp must find it. A rollback takes effect now.
            let is_new = self.snapshot(snapshot_id).is_none();
            let timestamp_ms = if is_new { made_ms.max(self.latest_time()) } else { next.last_updated_ms };
            next.snapshot_log.push(SnapshotLogEntry { timestamp_ms, snapshot_id });
        }
        if let Some(file) = current_file {
            next.log_file(self, file)?;
        }
        Ok(next)
    }

    /// Adds the file of the state before this one to the metadata log, and forgets the oldest beyond the table's limit.
    pub(super) fn log_file(&mut self, previous: &Self, file: &str) -> Result<()> {
        self.metadata_log.push(MetadataLogEntry { timestamp_ms: previous.latest_time(), metadata_file: file.into() });
        let excess = self.metadata_log.len().saturating_sub(properties::previous_versions_max(&self.properties)?);
        self.metadata_log.drain(..excess);
        Ok(())
    }

    /// The time that no new entry may precede, whatever our clock says: Java refuses logs that go backwards.
    pub(crate) fn latest_time(&self) -> i64 {
        let logged =
            [self.snapshot_log.last().map(|e| e.timestamp_ms), self.metadata_log.last().map(|e| e.timestamp_ms)];
        logged.into_iter().flatten().fold(self.last_updated_ms, i64::max)
    }

    fn check(&self, requirement: &TableRequirement) -> Result<()> {
        use TableRequirement as R;
        let (holds, otherwise) = match requirement {
            R::Create => (false, "it exists".into()),
            R::Uuid { uuid } => (self.uuid == *uuid, "it was dropped and created again".into()),
            R::RefSnapshotId { ref_name, snapshot_id } => (
                self.refs.get(ref_name).map(|head| head.snapshot_id) == *snapshot_id,
                format!("'{ref_name}' has moved"),
            ),
            R::LastAssignedFieldId { last_assigned_field_id: id } => {
                (self.last_column_id == *id, "a column was added".into())
            }
            R::CurrentSchemaId { current_schema_id: id } => {
                (self.current_schema.id() == *id, "it has another schema".into())
            }
            R::LastAssignedPartitionId { last_assigned_partition_id: id } => {
                (self.last_partition_id == *id, "a partition field was added".into())
            }
            R::DefaultSpecId { default_spec_id: id } => {
                (self.default_spec.spec_id == *id, "it has another partitioning".into())
            }
            R::DefaultSortOrderId { default_sort_order_id: id } => {
                (self.default_sort_order.order_id == *id, "it has another sort order".into())
            }
        };
        if holds { Ok(()) } else { Err(Error::Conflict(otherwise)) }
    }

    fn update(&mut self, update: TableUpdate, added: &mut Added) -> Result<()> {
        let missing = |what: &str, id: i64| Error::Update(format!("the table has no {what} {id}"));
        match update {
            TableUpdate::AssignUuid { uuid } if uuid == self.uuid || self.uuid.is_nil() => self.uuid = uuid,
            TableUpdate::AssignUuid { .. } => return Err(Error::Update("a table's UUID cannot be changed".into())),
            TableUpdate::SetLocation { location } => self.location = location.trim_end_matches('/').to_owned(),
            TableUpdate::UpgradeFormatVersion { format_version } => {
                if format_version < self.format_version {
                    let from = self.format_version;
                    return Err(Error::Update(format!("format version {from} cannot go back to {format_version}")));
                }
                if format_version > FormatVersion::V1 && self.uuid.is_nil() {
                    self.uuid = Uuid::new_v4();
                }
                self.format_version = format_version;
            }
            TableUpdate::AddSchema { schema } => added.schema = Some(self.add_schema(schema)?),
            TableUpdate::SetCurrentSchema { schema_id } => {
                let id = resolve(schema_id, added.schema);
                self.current_schema = self.schema(id).ok_or_else(|| missing("schema", id.into()))?.clone();
            }
            TableUpdate::AddSpec { spec } => added.spec = Some(self.add_spec(spec)?),
            TableUpdate::SetDefaultSpec { spec_id } => {
                let id = resolve(spec_id, added.spec);
                self.default_spec = self.spec(id).ok_or_else(|| missing("partition spec", id.into()))?.clone();
            }
            TableUpdate::RenamePartitionField { field_id, from, to } => {
                for spec in self.specs.iter_mut().chain([&mut self.default_spec]) {
                    let fields = Arc::make_mut(spec).fields.iter_mut();
                    fields.filter(|f| f.field_id == field_id && f.name == from).for_each(|f| f.name.clone_from(&to));
                }
            }
            TableUpdate::AddSortOrder { sort_order } => added.sort_order = Some(self.add_sort_order(sort_order)?),
            TableUpdate::SetDefaultSortOrder { sort_order_id } => {
                let id = resolve(sort_order_id, added.sort_order);
                self.default_sort_order = self.sort_order(id).ok_or_else(|| missing("sort order", id.into()))?.clone();
            }
            TableUpdate::AddSnapshot { snapshot } => self.add_snapshot(snapshot)?,
            TableUpdate::RemoveSnapshots { snapshot_ids } => {
                self.remove_snapshots(&HashSet::from_iter(snapshot_ids))?
            }
            TableUpdate::SetSnapshotRef { ref_name, reference } => {
                self.snapshot(reference.snapshot_id).ok_or_else(|| missing("snapshot", reference.snapshot_id))?;
                if ref_name == MAIN_BRANCH && reference.kind != RefKind::Branch {
                    return Err(Error::Update("'main' must be a branch".into()));
                }
                self.refs.insert(ref_name, reference);
            }
            TableUpdate::RemoveSnapshotRef { ref_name } => drop(self.refs.remove(&ref_name)),
            TableUpdate::SetProperties { updates } => self.properties.extend(updates),
            TableUpdate::RemoveProperties { removals } => self.properties.retain(|name, _| !removals.contains(name)),
            TableUpdate::RemoveSchemas { schema_ids } => {
                let in_use = self.snapshots.iter().filter_map(|it| it.schema_id).chain([self.current_schema.id()]);
                if let Some(id) = in_use.into_iter().find(|id| schema_ids.contains(id)) {
                    return Err(Error::Update(format!("schema {id} is in use")));
                }
                self.schemas.retain(|schema| !schema_ids.contains(&schema.id()));
            }
            TableUpdate::RemovePartitionSpecs { spec_ids } if spec_ids.contains(&self.default_spec.spec_id) => {
                return Err(Error::Update("the default partition spec cannot be removed".into()));
            }
            TableUpdate::RemovePartitionSpecs { spec_ids } => self.specs.retain(|it| !spec_ids.contains(&it.spec_id)),
            TableUpdate::SetStatistics { statistics } => self.set_statistics(OF_COLUMNS, &statistics)?,
            TableUpdate::RemoveStatistics { snapshot_id } => self.remove_statistics(OF_COLUMNS, |id| id == snapshot_id),
            TableUpdate::SetPartitionStatistics { partition_statistics: file } => {
                self.set_statistics(OF_PARTITIONS, &file)?;
            }
            TableUpdate::RemovePartitionStatistics { snapshot_id } => {
                self.remove_statistics(OF_PARTITIONS, |id| id == snapshot_id);
            }
            TableUpdate::AddEncryptionKey {} => return Err(Error::Unsupported("table encryption".into())),
            // No table has one.
            TableUpdate::RemoveEncryptionKey { .. } => {}
        }
        Ok(())
    }

    fn add_schema(&mut self, schema: Schema) -> Result<i32> {
        if let Some(known) = self.schemas.iter().find(|known| ***known == schema.clone().with_id(known.id())) {
            return Ok(known.id());
        }
        schema.validate(self.format_version)?;
        let id = next_id(self.schemas.iter().map(|schema| schema.id()))?;
        self.last_column_id = self.last_column_id.max(schema.highest_field_id());
        self.schemas.push(Arc::new(schema.with_id(id)));
        Ok(id)
    }

    fn add_spec(&mut self, spec: PartitionSpec) -> Result<i32> {
        if let Some(known) = self.specs.iter().find(|known| known.fields == spec.fields) {
            return Ok(known.spec_id);
        }
        let spec_id = next_id(self.specs.iter().map(|spec| spec.spec_id))?;
        self.last_partition_id = self.last_partition_id.max(spec.highest_field_id());
        self.specs.push(Arc::new(PartitionSpec { spec_id, ..spec }));
        Ok(spec_id)
    }

    fn add_sort_order(&mut self, order: SortOrder) -> Result<i32> {
        if let Some(known) = self.sort_orders.iter().find(|known| known.fields == order.fields) {
            return Ok(known.order_id);
        }
        let order_id = if order.is_unsorted() { 0 } else { next_id(self.sort_orders.iter().map(|o| o.order_id))? };
        self.sort_orders.push(Arc::new(SortOrder { order_id, ..order }));
        Ok(order_id)
    }

    fn add_snapshot(&mut self, snapshot: Snapshot) -> Result<()> {
        let id = snapshot.snapshot_id;
        if self.snapshot(id).is_some() {
            return Err(Error::Update(format!("the table already has snapshot {id}")));
        }
        if snapshot.manifest_list.is_none() {
            return Err(Error::Update(format!("snapshot {id} has no manifest list")));
        }
        // A commit to another branch passes the requirement on ours, yet uses up sequence numbers and row ids.
        if self.format_version > FormatVersion::V1 {
            if snapshot.sequence_number <= self.last_sequence_number && snapshot.parent_snapshot_id.is_some() {
                return Err(Error::Conflict(format!("sequence number {} is taken", snapshot.sequence_number)));
            }
            self.last_sequence_number = self.last_sequence_number.max(snapshot.sequence_number);
        }
        if self.format_version >= FormatVersion::V3 {
            let rows = snapshot.first_row_id.zip(snapshot.added_rows.filter(|rows| *rows >= 0));
            let Some((first, end)) = rows.and_then(|(first, count)| Some((first, first.checked_add(count)?))) else {
                return Err(Error::Update(format!("snapshot {id} needs a valid first-row-id and added-rows")));
            };
            if first < self.next_row_id {
                return Err(Error::Conflict(format!("row ids from {first} are taken")));
            }
            self.next_row_id = end;
        }
        self.last_updated_ms = self.last_updated_ms.max(snapshot.timestamp_ms);
        self.snapshots.push(Arc::new(snapshot));
        Ok(())
    }

    fn remove_snapshots(&mut self, ids: &HashSet<i64>) -> Result<()> {
        if let Some((name, head)) = self.refs.iter().find(|(_, head)| ids.contains(&head.snapshot_id)) {
            return Err(Error::Conflict(format!("'{name}' points to snapshot {}", head.snapshot_id)));
        }
        self.snapshots.retain(|snapshot| !ids.contains(&snapshot.snapshot_id));
        // A gap in the log would make time travel into it answer with an older snapshot.
        if let Some(newest) = self.snapshot_log.iter().rposition(|entry| ids.contains(&entry.snapshot_id)) {
            self.snapshot_log.drain(..=newest);
        }
        for list in [OF_COLUMNS, OF_PARTITIONS] {
            self.remove_statistics(list, |id| ids.contains(&id));
        }
        Ok(())
    }
}

/// Never 0, which belongs to a table's first schema and spec, and to the unsorted order.
fn next_id(ids: impl Iterator<Item = i32>) -> Result<i32> {
    ids.fold(0, i32::max).checked_add(1).ok_or_else(|| Error::Update("the table has run out of ids".into()))
}
