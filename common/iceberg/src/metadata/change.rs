//! A change to a table as plain data, in the form of the Iceberg REST protocol.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{FormatVersion, Snapshot, SnapshotRef, StatisticsFile, TableMetadata};
use crate::{PartitionField, PartitionSpec, Properties, Schema, SortOrder, Transform};

/// In place of an id: the schema, spec, sort order or view version that this change added last.
pub(crate) const LAST_ADDED: i32 = -1;

pub(crate) fn resolve(id: i32, added: Option<i32>) -> i32 {
    added.filter(|_| id == LAST_ADDED).unwrap_or(id)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub enum TableUpdate {
    /// A table that has one keeps it.
    AssignUuid {
        uuid: Uuid,
    },
    SetLocation {
        location: String,
    },
    UpgradeFormatVersion {
        format_version: FormatVersion,
    },
    AddSchema {
        schema: Schema,
    },
    /// Here and for specs and sort orders, -1 means the one that this change added last.
    SetCurrentSchema {
        schema_id: i32,
    },
    AddSpec {
        spec: PartitionSpec,
    },
    SetDefaultSpec {
        spec_id: i32,
    },
    /// Renames a field in every spec that has it under that name. The REST protocol has no such update.
    #[serde(skip)]
    RenamePartitionField {
        field_id: i32,
        from: String,
        to: String,
    },
    AddSortOrder {
        sort_order: SortOrder,
    },
    SetDefaultSortOrder {
        sort_order_id: i32,
    },
    AddSnapshot {
        snapshot: Snapshot,
    },
    /// Ids that the table does not have are passed over. The snapshot of a branch or tag cannot be removed.
    RemoveSnapshots {
        snapshot_ids: Vec<i64>,
    },
    SetSnapshotRef {
        ref_name: String,
        #[serde(flatten)]
        reference: SnapshotRef,
    },
    RemoveSnapshotRef {
        ref_name: String,
    },
    SetProperties {
        updates: Properties,
    },
    RemoveProperties {
        removals: Vec<String>,
    },
    RemoveSchemas {
        schema_ids: Vec<i32>,
    },
    RemovePartitionSpecs {
        spec_ids: Vec<i32>,
    },
    SetStatistics {
        statistics: StatisticsFile,
    },
    RemoveStatistics {
        snapshot_id: i64,
    },
    SetPartitionStatistics {
        partition_statistics: StatisticsFile,
    },
    RemovePartitionStatistics {
        snapshot_id: i64,
    },
    /// Always refused, since Calve could not read the table afterwards.
    AddEncryptionKey {},
    RemoveEncryptionKey {
        key_id: String,
    },
}

impl TableUpdate {
    /// Whether it changes what the table is, rather than which rows it has or had.
    pub fn changes_definition(&self) -> bool {
        !matches!(
            self,
            Self::AssignUuid { .. }
                | Self::AddSnapshot { .. }
                | Self::RemoveSnapshots { .. }
                | Self::SetSnapshotRef { .. }
                | Self::RemoveSnapshotRef { .. }
                | Self::SetStatistics { .. }
                | Self::RemoveStatistics { .. }
                | Self::SetPartitionStatistics { .. }
                | Self::RemovePartitionStatistics { .. }
        )
    }
}

/// What a change takes for granted about the table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all_fields = "kebab-case")]
pub enum TableRequirement {
    /// The table must not exist.
    #[serde(rename = "assert-create")]
    Create,
    #[serde(rename = "assert-table-uuid")]
    Uuid { uuid: Uuid },
    /// With `None`, the ref must not exist.
    #[serde(rename = "assert-ref-snapshot-id")]
    RefSnapshotId {
        #[serde(rename = "ref")]
        ref_name: String,
        snapshot_id: Option<i64>,
    },
    #[serde(rename = "assert-last-assigned-field-id")]
    LastAssignedFieldId { last_assigned_field_id: i32 },
    #[serde(rename = "assert-current-schema-id")]
    CurrentSchemaId { current_schema_id: i32 },
    #[serde(rename = "assert-last-assigned-partition-id")]
    LastAssignedPartitionId { last_assigned_partition_id: i32 },
    #[serde(rename = "assert-default-spec-id")]
    DefaultSpecId { default_spec_id: i32 },
    #[serde(rename = "assert-default-sort-order-id")]
    DefaultSortOrderId { default_sort_order_id: i32 },
}

/// Updates, and the requirements that make them safe. Each method takes the state that the change was planned against.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableChange {
    pub requirements: Vec<TableRequirement>,
    pub updates: Vec<TableUpdate>,
}

impl TableChange {
    /// An empty change that applies to this table only, not to another that later takes its name.
    pub fn new(base: &TableMetadata) -> Self {
        Self { requirements: vec![TableRequirement::Uuid { uuid: base.uuid }], updates: Vec::new() }
    }

    pub fn update(mut self, update: TableUpdate) -> Self {
        self.updates.push(update);
        self
    }

    pub fn require(mut self, requirement: TableRequirement) -> Self {
        self.requirements.push(requirement);
        self
    }

    pub fn set_properties(self, updates: Properties) -> Self {
        self.update(TableUpdate::SetProperties { updates })
    }

    pub fn remove_properties(self, removals: Vec<String>) -> Self {
        self.update(TableUpdate::RemoveProperties { removals })
    }

    /// New fields of `schema` must have ids above [`TableMetadata::last_column_id`].
    pub fn set_schema(self, base: &TableMetadata, schema: Schema) -> Self {
        self.require(TableRequirement::LastAssignedFieldId { last_assigned_field_id: base.last_column_id })
            .require(TableRequirement::CurrentSchemaId { current_schema_id: base.current_schema.id() })
            .update(TableUpdate::AddSchema { schema })
            .update(TableUpdate::SetCurrentSchema { schema_id: LAST_ADDED })
    }

    /// Partitions new files by the fields of `spec`, under the ids that the table has or now assigns for them.
    pub fn set_partition_spec(self, base: &TableMetadata, spec: PartitionSpec) -> Self {
        self.set_evolved_fields(base, evolved_fields(base, spec.fields))
    }

    /// The same, for fields that [`evolved_fields`] has given their ids.
    pub(crate) fn set_evolved_fields(self, base: &TableMetadata, fields: Vec<PartitionField>) -> Self {
        let spec = PartitionSpec { spec_id: 0, fields };
        self.require(TableRequirement::LastAssignedPartitionId { last_assigned_partition_id: base.last_partition_id })
            .require(TableRequirement::DefaultSpecId { default_spec_id: base.default_spec.spec_id })
            .require(TableRequirement::CurrentSchemaId { current_schema_id: base.current_schema.id() })
            .update(TableUpdate::AddSpec { spec })
            .update(TableUpdate::SetDefaultSpec { spec_id: LAST_ADDED })
    }

    pub fn set_sort_order(self, base: &TableMetadata, sort_order: SortOrder) -> Self {
        self.require(TableRequirement::DefaultSortOrderId { default_sort_order_id: base.default_sort_order.order_id })
            .require(TableRequirement::CurrentSchemaId { current_schema_id: base.current_schema.id() })
            .update(TableUpdate::AddSortOrder { sort_order })
            .update(TableUpdate::SetDefaultSortOrder { sort_order_id: LAST_ADDED })
    }

    /// Creates or moves a branch or tag, or with `None` removes it.
    pub fn set_ref(self, base: &TableMetadata, name: &str, reference: Option<SnapshotRef>) -> Self {
        let snapshot_id = base.refs.get(name).map(|head| head.snapshot_id);
        self.require(TableRequirement::RefSnapshotId { ref_name: name.into(), snapshot_id }).update(match reference {
            Some(reference) => TableUpdate::SetSnapshotRef { ref_name: name.into(), reference },
            None => TableUpdate::RemoveSnapshotRef { ref_name: name.into() },
        })
    }
}

pub(crate) fn evolved_fields(base: &TableMetadata, mut wanted: Vec<PartitionField>) -> Vec<PartitionField> {
    let same = |a: &PartitionField, b: &PartitionField| a.source_id == b.source_id && a.transform == b.transform;
    let mut fields = Vec::new();
    // In v1 a field's position is its identity, so every field keeps its place and a dropped one turns `void`.
    let v1 = base.format_version == FormatVersion::V1;
    for old in base.default_spec.fields.iter().filter(|_| v1) {
        fields.push(match wanted.iter().position(|field| same(field, old)) {
            Some(at) => PartitionField { field_id: old.field_id, ..wanted.remove(at) },
            None if wanted.iter().any(|field| field.name == old.name) => PartitionField {
                transform: Transform::Void,
                name: format!("{}_{}", old.name, old.field_id),
                ..old.clone()
            },
            None => PartitionField { transform: Transform::Void, ..old.clone() },
        });
    }
    let mut last_id = base.last_partition_id;
    for field in wanted {
        let known = base.specs.iter().flat_map(|spec| &spec.fields).find(|old| !v1 && same(old, &field));
        let field_id = known.map(|old| old.field_id).unwrap_or_else(|| {
            last_id = last_id.saturating_add(1);
            last_id
        });
        fields.push(PartitionField { field_id, ..field });
    }
    fields
}
