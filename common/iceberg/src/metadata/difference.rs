//! The change that leads from one state of a table to another, for whoever keeps the table and takes only changes.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{LAST_ADDED, MAIN_BRANCH, TableChange, TableMetadata, TableRequirement, TableUpdate};
use crate::{Field, PartitionSpec, Result, Schema, SortOrder, properties};

impl TableMetadata {
    /// Schemas, specs and sort orders are added in their order, so they get the ids that the files of `next` name.
    pub fn definition_changes(&self, next: &Self) -> Vec<TableUpdate> {
        let mut updates = Vec::new();
        if next.format_version() != self.format_version() {
            updates.push(TableUpdate::UpgradeFormatVersion { format_version: next.format_version() });
        }
        let schemas = next.schemas().iter().filter(|schema| self.schema(schema.id()).is_none());
        updates.extend(schemas.map(|schema| TableUpdate::AddSchema { schema: (**schema).clone() }));
        if next.current_schema().id() != self.current_schema().id() {
            updates.push(TableUpdate::SetCurrentSchema { schema_id: next.current_schema().id() });
        }
        for (before, after) in self.specs().iter().filter_map(|spec| Some((spec, next.spec(spec.spec_id)?))) {
            let renamed = before.fields.iter().zip(&after.fields).filter(|(before, after)| before.name != after.name);
            updates.extend(renamed.map(|(before, after)| TableUpdate::RenamePartitionField {
                field_id: before.field_id,
                from: before.name.clone(),
                to: after.name.clone(),
            }));
        }
        let specs = next.specs().iter().filter(|spec| self.spec(spec.spec_id).is_none());
        updates.extend(specs.map(|spec| TableUpdate::AddSpec { spec: (**spec).clone() }));
        if next.default_spec().spec_id != self.default_spec().spec_id {
            updates.push(TableUpdate::SetDefaultSpec { spec_id: next.default_spec().spec_id });
        }
        let orders = next.sort_orders.iter().filter(|order| self.sort_order(order.order_id).is_none());
        updates.extend(orders.map(|order| TableUpdate::AddSortOrder { sort_order: (**order).clone() }));
        if next.default_sort_order().order_id != self.default_sort_order().order_id {
            updates.push(TableUpdate::SetDefaultSortOrder { sort_order_id: next.default_sort_order().order_id });
        }

        let (set, removals) = properties::difference(&self.properties, &next.properties);
        if !set.is_empty() {
            updates.push(TableUpdate::SetProperties { updates: set });
        }
        if !removals.is_empty() {
            updates.push(TableUpdate::RemoveProperties { removals });
        }
        updates
    }

    /// It holds only on a state whose definition, and whose branches as far as it depends on them, are as in this one.
    pub fn change_to(&self, next: &Self) -> TableChange {
        let mut change = TableChange::new(self);
        change.updates = self.definition_changes(next);
        let alters = !change.updates.is_empty();
        // Other catalogs keep a partition field's name when its column gets another.
        change.updates.retain(|update| !matches!(update, TableUpdate::RenamePartitionField { .. }));
        change.updates.extend(history(Some(self), next));
        // What decides on a column or on an expiry has looked at all branches.
        let sees_all = alters || change.updates.iter().any(|it| matches!(it, TableUpdate::RemoveSnapshots { .. }));
        let names: BTreeSet<&String> = self.refs.keys().chain(next.refs.keys()).collect();
        for name in names.into_iter().filter(|name| sees_all || self.refs.get(*name) != next.refs.get(*name)) {
            let snapshot_id = self.refs.get(name).map(|head| head.snapshot_id);
            change.requirements.push(TableRequirement::RefSnapshotId { ref_name: name.clone(), snapshot_id });
        }
        change.requirements.push(TableRequirement::CurrentSchemaId { current_schema_id: self.current_schema.id() });
        if alters {
            change.requirements.extend([
                TableRequirement::LastAssignedFieldId { last_assigned_field_id: self.last_column_id },
                TableRequirement::DefaultSpecId { default_spec_id: self.default_spec.spec_id },
                TableRequirement::DefaultSortOrderId { default_sort_order_id: self.default_sort_order.order_id },
            ]);
        }
        if next.last_partition_id != self.last_partition_id {
            let last_assigned_partition_id = self.last_partition_id;
            change.requirements.push(TableRequirement::LastAssignedPartitionId { last_assigned_partition_id });
        }
        change
    }

    /// The change that creates a staged table in this state.
    pub fn creation(&self) -> TableChange {
        let mut updates = vec![
            TableUpdate::AssignUuid { uuid: self.uuid },
            TableUpdate::UpgradeFormatVersion { format_version: self.format_version },
            TableUpdate::AddSchema { schema: Schema::clone(&self.current_schema) },
            TableUpdate::SetCurrentSchema { schema_id: LAST_ADDED },
            TableUpdate::AddSpec { spec: PartitionSpec::clone(&self.default_spec) },
            TableUpdate::SetDefaultSpec { spec_id: LAST_ADDED },
            TableUpdate::AddSortOrder { sort_order: SortOrder::clone(&self.default_sort_order) },
            TableUpdate::SetDefaultSortOrder { sort_order_id: LAST_ADDED },
            TableUpdate::SetLocation { location: self.location.clone() },
            TableUpdate::SetProperties { updates: self.properties.clone() },
        ];
        updates.extend(history(None, self));
        TableChange { requirements: vec![TableRequirement::Create], updates }
    }

    /// Whether a change has been applied to this state or an earlier one. Its new snapshot tells, if it has one.
    pub fn has_had(&self, change: &TableChange) -> bool {
        let is_id = |id: i64, it: &super::Snapshot| it.snapshot_id == id || it.parent_snapshot_id == Some(id);
        for update in &change.updates {
            if let TableUpdate::AddSnapshot { snapshot } = update {
                return self.snapshots.iter().any(|it| is_id(snapshot.snapshot_id, it));
            }
        }
        if change.requirements.contains(&TableRequirement::Create) {
            return change.updates.contains(&TableUpdate::AssignUuid { uuid: self.uuid });
        }
        let again = TableChange { requirements: Vec::new(), updates: change.updates.clone() };
        self.apply(&again, None, 0).is_ok_and(|next| self.change_to(&next).updates.is_empty())
    }

    /// Whether this state would still show a change that it [has had](Self::has_had). After an expiry it may not: its
    /// branch must lead back, without a gap, to where the change began. A tag on that snapshot tells nothing.
    pub fn would_show(&self, change: &TableChange) -> bool {
        let first = change.updates.iter().find_map(|update| match update {
            TableUpdate::AddSnapshot { snapshot } => Some(snapshot),
            _ => None,
        });
        let Some(first) = first else { return true };
        let is_start = |it: &super::Snapshot| match first.parent_snapshot_id {
            Some(parent) => it.snapshot_id == parent || it.parent_snapshot_id == Some(parent),
            // PyIceberg clears the parent of a snapshot when that expires.
            None => it.parent_snapshot_id.is_none() && it.sequence_number <= first.sequence_number,
        };
        change.updates.iter().all(|update| match update {
            TableUpdate::SetSnapshotRef { ref_name, .. } => {
                self.refs.get(ref_name).is_none_or(|head| self.line_of(head.snapshot_id).any(|it| is_start(it)))
            }
            _ => true,
        })
    }

    /// Whether a change can still be applied.
    pub fn admits(&self, change: &TableChange) -> bool {
        self.apply(&TableChange { requirements: change.requirements.clone(), updates: Vec::new() }, None, 0).is_ok()
    }

    /// This table without rows and with the definition of `new`, as Iceberg replaces one: its history stays.
    pub fn replaced_by(&self, new: &Self, now_ms: i64) -> Result<Self> {
        fn shift(field: &mut Field, by: i32) {
            field.id = field.id.saturating_add(by);
            field.field_type.children_mut().into_iter().for_each(|child| shift(child, by));
        }
        let (by, mut schema) = (self.last_column_id, Schema::clone(&new.current_schema));
        let (mut spec, mut order) =
            (PartitionSpec::clone(&new.default_spec), SortOrder::clone(&new.default_sort_order));
        schema.fields_mut().iter_mut().for_each(|field| shift(field, by));
        let identifiers = schema.identifier_field_ids().iter().map(|id| id.saturating_add(by)).collect();
        let sources = spec.fields.iter_mut().map(|it| &mut it.source_id);
        sources.chain(order.fields.iter_mut().map(|it| &mut it.source_id)).for_each(|id| *id = id.saturating_add(by));
        let change = TableChange::new(self)
            .update(TableUpdate::UpgradeFormatVersion { format_version: self.format_version.max(new.format_version) })
            .set_schema(self, schema.with_identifier_field_ids(identifiers))
            .set_partition_spec(self, spec)
            .set_sort_order(self, order)
            .remove_properties(vec!["comment".to_owned()])
            .set_properties(new.properties.clone())
            .set_ref(self, MAIN_BRANCH, None);
        self.apply(&change, None, now_ms)
    }
}

/// The updates for snapshots, branches, tags and statistics.
fn history(base: Option<&TableMetadata>, next: &TableMetadata) -> Vec<TableUpdate> {
    let had = |id| base.is_some_and(|base| base.snapshot(id).is_some());
    let added = next.snapshots.iter().filter(|it| !had(it.snapshot_id));
    let mut updates = added.map(|it| TableUpdate::AddSnapshot { snapshot: (**it).clone() }).collect_vec();
    for (name, reference) in
        next.refs.iter().filter(|(name, it)| base.and_then(|base| base.refs.get(*name)) != Some(it))
    {
        updates.push(TableUpdate::SetSnapshotRef { ref_name: name.clone(), reference: reference.clone() });
    }
    let Some(base) = base else { return updates };
    let dropped = base.refs.keys().filter(|name| !next.refs.contains_key(*name));
    updates.extend(dropped.map(|name| TableUpdate::RemoveSnapshotRef { ref_name: name.clone() }));
    // Servers before Iceberg 1.9 take one id in each.
    let expired = base.snapshots.iter().map(|it| it.snapshot_id).filter(|id| next.snapshot(*id).is_none());
    updates.extend(expired.map(|id| TableUpdate::RemoveSnapshots { snapshot_ids: vec![id] }));
    let (before, after) = (base.column_statistics().collect_vec(), next.column_statistics().collect_vec());
    let lost = before.iter().map(|it| it.snapshot_id).filter(|id| after.iter().all(|it| it.snapshot_id != *id));
    let lost = lost.filter(|id| next.snapshot(*id).is_some());
    updates.extend(lost.map(|snapshot_id| TableUpdate::RemoveStatistics { snapshot_id }));
    let new = after.into_iter().filter(|file| !before.contains(file));
    updates.extend(new.map(|statistics| TableUpdate::SetStatistics { statistics }));
    updates
}
