//! One partition struct for all the specs that a table has had.

use std::collections::{HashMap, HashSet};

use calve_iceberg::{DataFile, Datum, PartitionField, PrimitiveType, TableMetadata, Transform, Type};
use itertools::Itertools;

use super::report::struct_of;

pub(super) struct Partitioning {
    members: Vec<Member>,
    /// By spec: where each member is among the spec's fields.
    positions: HashMap<i32, Vec<Option<usize>>>,
}

struct Member {
    field: PartitionField,
    /// Values of an unknown type are shown as text.
    value_type: Option<PrimitiveType>,
}

impl Partitioning {
    pub(super) fn of(metadata: &TableMetadata) -> Self {
        // Format version 1 drops a field by making it void, and its early writers reused ids for other fields.
        let same = |field: &PartitionField| (field.field_id, field.source_id, field.transform.to_string());
        let newest_first = [metadata.default_spec()].into_iter().chain(metadata.specs().iter().rev());
        let all = newest_first.flat_map(|spec| &spec.fields).collect_vec();
        let is_void = |field: &PartitionField| field.transform == Transform::Void;
        let real: HashSet<_> = all.iter().filter(|field| !is_void(field)).map(|field| field.field_id).collect();
        let fields = all.into_iter().filter(|field| !is_void(field) || !real.contains(&field.field_id));

        let mut names = HashSet::new();
        let member = |field: &PartitionField| {
            let mut field = field.clone();
            while !names.insert(field.name.clone()) {
                field.name = format!("{}_{}", field.name, field.field_id);
            }
            Member { value_type: value_type(metadata, &field), field }
        };
        let members =
            fields.unique_by(|field| same(field)).map(member).sorted_by_key(|it| it.field.field_id).collect_vec();
        let positions = metadata.specs().iter().map(|spec| {
            let position = |member: &Member| spec.fields.iter().position(|field| same(field) == same(&member.field));
            (spec.spec_id, members.iter().map(position).collect())
        });
        Self { positions: positions.collect(), members }
    }

    pub(super) fn struct_type(&self) -> Type {
        let shown = |member: &Member| member.value_type.clone().unwrap_or(PrimitiveType::String).into();
        struct_of(self.members.iter().map(|member| (member.field.name.as_str(), shown(member))))
    }

    /// Null for the fields that the file's spec lacks.
    pub(super) fn values(&self, file: &DataFile) -> Vec<Option<Datum>> {
        let value = |(member, position): (&Member, &Option<usize>)| {
            let value = file.partition.get((*position)?)?.as_ref()?;
            Some(match &member.value_type {
                Some(value_type) => value.clone().promote(value_type).unwrap_or_else(|| value.clone()),
                None => Datum::String(value.to_text(&PrimitiveType::Unknown)),
            })
        };
        self.members.iter().zip(self.positions.get(&file.spec_id).into_iter().flatten()).map(value).collect()
    }
}

/// The source column may have been dropped since. `None` if no schema has it, or the transform is unknown.
pub(super) fn value_type(metadata: &TableMetadata, field: &PartitionField) -> Option<PrimitiveType> {
    field.transform.result_type(metadata.any_field(field.source_id)?.last()?.field_type.as_primitive()?).ok()
}
