//! Changes that other engines have prepared, which are taken on trust no further than they can be checked.

use std::collections::HashMap;
use std::sync::Arc;

use super::{FormatVersion, MAIN_BRANCH, RefKind, Snapshot, SnapshotRef, TableMetadata, TableUpdate, codec};
use crate::{Error, PartitionSpec, PrimitiveType, Properties, Result, Schema, SortOrder, Type};

/// A snapshot from further ahead would hide every later one from time travel.
const CLOCK_MARGIN_MS: i64 = 3_600_000;

impl TableMetadata {
    /// The empty table on which the updates of a creating commit are applied. It has their first schema, spec and sort
    /// order under the ids that they give, since the files that were written meanwhile hold those.
    pub fn before_creation(updates: &[TableUpdate], usual: FormatVersion, now_ms: i64) -> Result<Self> {
        let (mut schema, mut spec, mut order, mut version, mut uuid, mut location) = Default::default();
        for update in updates.iter().rev() {
            match update {
                TableUpdate::AddSchema { schema: it } => schema = Some(it.clone()),
                TableUpdate::AddSpec { spec: it } => spec = Some(it.clone()),
                TableUpdate::AddSortOrder { sort_order: it } => order = Some(it.clone()),
                TableUpdate::UpgradeFormatVersion { format_version } => version = Some(*format_version),
                TableUpdate::AssignUuid { uuid: it } => uuid = Some(*it),
                TableUpdate::SetLocation { location: it } => location = Some(it.as_str()),
                _ => {}
            }
        }
        let schema: Schema = schema.ok_or_else(|| Error::Update("a new table needs add-schema".into()))?;
        let (spec, order): (PartitionSpec, SortOrder) = (spec.unwrap_or_default(), order.unwrap_or_default());
        let (schema_id, spec_id, order_id) = (schema.id().max(0), spec.spec_id.max(0), order.order_id);
        let (location, version) = (location.unwrap_or_default(), version.unwrap_or(usual));
        let mut table = Self::create(schema, spec, order, location, Properties::new(), version, now_ms)?;
        table.uuid = uuid.filter(|uuid| !uuid.is_nil()).unwrap_or(table.uuid);
        table.current_schema = Arc::new(Schema::clone(&table.current_schema).with_id(schema_id));
        Arc::make_mut(&mut table.default_spec).spec_id = spec_id;
        if !table.default_sort_order.is_unsorted() {
            Arc::make_mut(&mut table.default_sort_order).order_id = order_id.max(1);
        }
        table.schemas = vec![table.current_schema.clone()];
        (table.specs, table.sort_orders) = (vec![table.default_spec.clone()], vec![table.default_sort_order.clone()]);
        Ok(table)
    }

    /// Refuses this state if readers could not read it. `updates` have led here from `before`.
    pub fn check_foreign(&self, before: &Self, updates: &[TableUpdate], now_ms: i64) -> Result<()> {
        codec::check(self).map_err(|error| match error {
            Error::CorruptMetadata(reason) => Error::Update(reason),
            other => other,
        })?;
        let mut keeps_rows = before.current_snapshot().is_some();
        for update in updates {
            match update {
                TableUpdate::AddSnapshot { snapshot } => self.check_snapshot(snapshot, now_ms)?,
                TableUpdate::SetSnapshotRef { ref_name, reference } => check_ref(ref_name, reference)?,
                // That is how a table is replaced, and its columns may then be any.
                TableUpdate::RemoveSnapshotRef { ref_name } if ref_name == MAIN_BRANCH => keeps_rows = false,
                _ => {}
            }
        }
        self.specs.iter().filter(|spec| before.spec(spec.spec_id).is_none()).try_for_each(|it| self.check_spec(it))?;
        self.specs.iter().try_for_each(|spec| self.partition_types(spec).map(drop))?;
        if keeps_rows && self.current_schema != before.current_schema { self.check_columns(before) } else { Ok(()) }
    }

    fn check_snapshot(&self, snapshot: &Snapshot, now_ms: i64) -> Result<()> {
        let is_known = |operation| ["append", "replace", "overwrite", "delete"].contains(&operation);
        let fault = if snapshot.schema_id.is_some_and(|id| self.schema(id).is_none()) {
            "names a schema that the table does not have"
        } else if self.format_version > FormatVersion::V1 && !snapshot.operation().is_some_and(is_known) {
            "needs a summary whose operation is append, replace, overwrite or delete"
        } else if snapshot.timestamp_ms > now_ms.saturating_add(CLOCK_MARGIN_MS) {
            "has a time that is more than an hour ahead; check the writer's clock"
        } else if snapshot.parent_snapshot_id == Some(snapshot.snapshot_id) {
            "is its own parent"
        } else if snapshot.sequence_number < 0 || snapshot.snapshot_id == -1 {
            "has a negative sequence number, or the id -1"
        } else {
            return Ok(());
        };
        Err(Error::Update(format!("snapshot {} {fault}", snapshot.snapshot_id)))
    }

    /// From version 2 on, a partition field's id means the same in every spec.
    fn check_spec(&self, spec: &PartitionSpec) -> Result<()> {
        let known = self.specs.iter().filter(|_| self.format_version > FormatVersion::V1).flat_map(|it| &it.fields);
        let mut sources = HashMap::new();
        for field in known.filter(|it| spec.fields.iter().any(|own| own.field_id == it.field_id)) {
            if *sources.entry(field.field_id).or_insert(field.source_id) != field.source_id {
                return Err(Error::Partition(format!("field id {} is used for two columns", field.field_id)));
            }
        }
        Ok(())
    }

    /// Whether the files that were written under the earlier schemas can be read with the current one.
    fn check_columns(&self, before: &Self) -> Result<()> {
        let is_new = |field: &&crate::Field| before.schema_with(field.id).is_none();
        if let Some(field) = self.current_schema.newly_required(&before.current_schema).filter(is_new) {
            return Err(Error::column(
                &field.name,
                "a new column of a table with rows must be optional, or have a default",
            ));
        }
        for placed in self.current_schema.walk() {
            let id = placed.field.id;
            let Some(old) = before.schema_with(id).and_then(|schema| schema.field_by_id(id)) else { continue };
            let (old, new) = (&old.field_type, &placed.field.field_type);
            let fits = match (old, new) {
                (Type::Primitive(PrimitiveType::Unknown), _) => true,
                (Type::Primitive(old), Type::Primitive(new)) => {
                    old == new || old.promoted_since(new).is_some_and(|since| since <= self.format_version)
                }
                _ => std::mem::discriminant(old) == std::mem::discriminant(new),
            };
            if !fits {
                return Err(Error::column(&placed.path, format!("type {old} cannot become {new}")));
            }
        }
        Ok(())
    }
}

fn check_ref(name: &str, reference: &SnapshotRef) -> Result<()> {
    let of_branch = [reference.min_snapshots_to_keep.map(i64::from), reference.max_snapshot_age_ms];
    let fault = if name.is_empty() {
        "has no name"
    } else if of_branch.into_iter().chain([reference.max_ref_age_ms]).flatten().any(|limit| limit <= 0) {
        "has a retention that is not positive"
    } else if reference.kind == RefKind::Tag && of_branch.iter().any(Option::is_some) {
        "is a tag, and only a branch retains snapshots"
    } else {
        return Ok(());
    };
    Err(Error::Update(format!("the ref '{name}' {fault}")))
}
