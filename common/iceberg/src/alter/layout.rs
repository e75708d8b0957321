//! Changes how new files are partitioned and sorted. Files that exist stay as they are.

use std::collections::HashSet;

use itertools::Itertools;

use super::Alteration;
use crate::{
    Error, FormatVersion, PartitionField, PartitionSpec, Result, Schema, SortOrder, TableMetadata, TableUpdate,
    Transform,
};

impl Alteration<'_> {
    /// The fields of the spec for new files. Their ids are settled only at the end.
    pub fn partition_fields(&self) -> &[PartitionField] {
        &self.partition_fields
    }

    /// Inserts a field at `index` of [`Self::partition_fields`]. Without a name it gets the one that Java gives it.
    pub fn add_partition_field(
        &mut self,
        index: usize,
        source_id: i32,
        transform: Transform,
        name: Option<&str>,
    ) -> Result<()> {
        let column = self.schema.name_by_id(source_id).unwrap_or_default();
        let same = |field: &&PartitionField| field.source_id == source_id && field.transform == transform;
        if self.partition_fields.iter().any(|field| same(&field)) {
            return Err(Error::Partition(format!("the table is already partitioned by {transform} of \"{column}\"")));
        }
        let name = match (name, &transform) {
            (Some(name), _) => name.to_owned(),
            (None, Transform::Bucket(count)) => format!("{column}_bucket_{count}"),
            (None, Transform::Truncate(width)) => format!("{column}_trunc_{width}"),
            (None, other) => other.field_name(&column),
        };
        let highest = self.partition_fields.iter().map(|field| field.field_id).max();
        let field_id = highest.unwrap_or_default().max(self.base.last_partition_id()).saturating_add(1);
        let field = PartitionField { source_id, field_id, name, transform };
        PartitionSpec { spec_id: 0, fields: vec![field.clone()] }.validate(&self.schema)?;
        self.partition_fields.insert(index.min(self.partition_fields.len()), field);
        // Version 1 keeps a dropped field in its place as `void`, under a name that it gives up when that is wanted.
        if self.base.format_version() == FormatVersion::V1 {
            self.partition_fields.retain(|field| field.transform != Transform::Void || field.field_id == field_id);
        }
        Ok(())
    }

    pub fn drop_partition_field(&mut self, field_id: i32) {
        self.partition_fields.retain(|field| field.field_id != field_id);
    }

    /// Partitions new files by exactly these fields, of which those that the table has keep their names.
    pub fn set_partition_fields(&mut self, keys: Vec<(i32, Transform)>) -> Result<()> {
        let before = std::mem::take(&mut self.partition_fields);
        for (source_id, transform) in keys {
            match before.iter().find(|field| field.source_id == source_id && field.transform == transform) {
                Some(kept) => self.partition_fields.push(kept.clone()),
                None => self.add_partition_field(usize::MAX, source_id, transform, None)?,
            }
        }
        Ok(())
    }

    pub fn set_sort_order(&mut self, order: SortOrder) {
        self.sort_order = order;
    }
}

/// Renames the partition fields whose names are now wanted by a column or by another partition field, in every spec and
/// in `current`. Java cannot load a table in which any spec, however old, has such a name. Files know only the ids.
pub(super) fn free_names(base: &TableMetadata, schema: &Schema, current: &mut [PartitionField]) -> Vec<TableUpdate> {
    let columns = schema.ids_by_path();
    let known = || base.specs().iter().flat_map(|spec| &spec.fields);
    let in_the_way = |field: &&PartitionField| {
        let is_current = current.iter().any(|other| other.name == field.name && other.field_id == field.field_id);
        columns.get(&field.name).is_some_and(|id| !field.may_share_name_with(*id))
            || (!is_current && current.iter().any(|other| other.name == field.name))
    };
    let clashes: Vec<_> = known().filter(in_the_way).unique_by(|field| (field.field_id, &field.name)).collect();
    let mut taken: HashSet<String> = known().map(|field| field.name.clone()).collect();
    taken.extend(current.iter().map(|field| field.name.clone()));
    taken.extend(columns.into_keys());

    let mut updates = Vec::new();
    for PartitionField { field_id, name, .. } in clashes {
        let mut to = format!("{name}_{field_id}");
        while !taken.insert(to.clone()) {
            to.push('_');
        }
        for field in current.iter_mut().filter(|field| field.field_id == *field_id && field.name == *name) {
            field.name.clone_from(&to);
        }
        updates.push(TableUpdate::RenamePartitionField { field_id: *field_id, from: name.clone(), to });
    }
    updates
}
