//! Partition specs: which transforms of which columns decide a row's partition.

use std::collections::HashSet;

use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::sources::Sources;
use crate::{Datum, Error, PrimitiveType, Result, Schema, Transform};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionSpec {
    #[serde(default)]
    pub spec_id: i32,
    #[serde(deserialize_with = "numbered_fields")]
    pub fields: Vec<PartitionField>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "FieldJson", into = "FieldJson")]
pub struct PartitionField {
    pub source_id: i32,
    pub field_id: i32,
    pub name: String,
    pub transform: Transform,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct FieldJson {
    #[serde(default)]
    field_id: i32,
    name: String,
    #[serde(flatten)]
    sources: Sources,
}

impl TryFrom<FieldJson> for PartitionField {
    type Error = &'static str;

    fn try_from(FieldJson { field_id, name, sources }: FieldJson) -> Result<Self, Self::Error> {
        sources.resolve().map(|(source_id, transform)| Self { source_id, field_id, name, transform })
    }
}

impl From<PartitionField> for FieldJson {
    fn from(PartitionField { source_id, field_id, name, transform }: PartitionField) -> Self {
        Self { field_id, name, sources: Sources::new(source_id, transform) }
    }
}

fn numbered_fields<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<PartitionField>, D::Error> {
    Vec::deserialize(deserializer).map(|fields| PartitionSpec::from_v1_fields(fields).fields)
}

impl PartitionSpec {
    /// The `last-partition-id` of a table that never had a partition field.
    pub const NO_FIELD_ID: i32 = 999;

    pub fn unpartitioned() -> Self {
        Self::default()
    }

    pub fn builder(schema: &Schema) -> PartitionSpecBuilder<'_> {
        PartitionSpecBuilder { schema, fields: Vec::new() }
    }

    /// Early v1 writers left field ids out, and counted from 1000.
    pub(crate) fn from_v1_fields(mut fields: Vec<PartitionField>) -> Self {
        for (field, id) in fields.iter_mut().zip(Self::NO_FIELD_ID + 1..).filter(|(field, _)| field.field_id == 0) {
            field.field_id = id;
        }
        Self { spec_id: 0, fields }
    }

    /// A spec of only `void` fields counts as unpartitioned, though its files still carry a null for each.
    pub fn is_unpartitioned(&self) -> bool {
        self.fields.iter().all(|field| field.transform == Transform::Void)
    }

    pub fn highest_field_id(&self) -> i32 {
        self.fields.iter().map(|field| field.field_id).fold(Self::NO_FIELD_ID, i32::max)
    }

    /// The directories for a partition's files, such as `day=2024-01-31/region=EU`; empty without partition fields.
    ///
    /// Long names and values are cut, so partitions may share a directory. Only manifests say what a file holds.
    pub fn partition_path(&self, schema: &Schema, values: &[Option<Datum>]) -> String {
        // File systems allow 255 bytes for a name, and S3 1,024 for a whole key.
        let limit = (512 / self.fields.len().max(1)).clamp(8, 160);
        let directory = |(field, value): (&PartitionField, &Option<Datum>)| {
            let result_type = field.result_type(schema).unwrap_or(PrimitiveType::Unknown);
            let text = value.as_ref().map_or_else(|| "null".into(), |v| field.transform.to_text(v, &result_type));
            let name = escape(&field.name, limit / 2);
            format!("{name}={}", escape(&text, limit - name.len() - 1))
        };
        self.fields.iter().zip(values).map(directory).join("/")
    }

    /// Checks that rows of `schema` can be written under this spec, and that other engines will accept it.
    pub fn validate(&self, schema: &Schema) -> Result<()> {
        let (mut names, mut ids) = (HashSet::new(), HashSet::new());
        let columns = schema.walk();
        for (position, field) in self.fields.iter().enumerate() {
            let PartitionField { name, source_id, transform, .. } = field;
            if field.result_type(schema)? == PrimitiveType::Unknown {
                return Err(Error::Unsupported(format!("partitioning by \"{name}\", whose type is unknown,")));
            }
            if name.is_empty() {
                return Err(Error::Partition("a partition field's name is empty".into()));
            }
            let repeats = |earlier: &&PartitionField| {
                earlier.source_id == *source_id
                    && *transform != Transform::Void
                    && (earlier.transform == *transform || earlier.transform.is_temporal() && transform.is_temporal())
            };
            if let Some(earlier) = self.fields[..position].iter().find(repeats) {
                let column = schema.name_by_id(*source_id).unwrap_or_default();
                return Err(Error::Partition(format!(
                    "{transform} of \"{column}\" is redundant beside {} of it; keep one of them",
                    earlier.transform
                )));
            }
            if !names.insert(name) || !ids.insert(field.field_id) {
                return Err(Error::Partition(format!("the name or id of partition field \"{name}\" is used twice")));
            }
            if columns.iter().any(|column| column.path == *name && !field.may_share_name_with(column.field.id)) {
                return Err(Error::Partition(format!("partition field \"{name}\" has the name of a column")));
            }
        }
        Ok(())
    }
}

impl PartitionField {
    pub(crate) fn may_share_name_with(&self, column_id: i32) -> bool {
        column_id == self.source_id && matches!(self.transform, Transform::Identity | Transform::Void)
    }

    pub fn result_type(&self, schema: &Schema) -> Result<PrimitiveType> {
        // In v1 a dropped partition field stays in the spec as `void`, and its column may then be dropped too.
        if self.transform == Transform::Void && schema.field_by_id(self.source_id).is_none() {
            return Ok(PrimitiveType::Int);
        }
        transformed_type(schema, self.source_id, &self.transform)
    }
}

/// The type that a transform of a column gives, if that column can be partitioned or sorted by it.
pub(super) fn transformed_type(schema: &Schema, source_id: i32, transform: &Transform) -> Result<PrimitiveType> {
    let source = (schema.place(source_id))
        .ok_or_else(|| Error::Partition(format!("the schema has no source column with id {source_id}")))?;
    match source.field.field_type.as_primitive() {
        Some(primitive) if !source.repeated => {
            transform.result_type(primitive).map_err(|error| Error::column(&source.path, error))
        }
        _ => Err(Error::column(&source.path, "only a primitive outside lists and maps can partition or sort a table")),
    }
}

/// Percent-encodes as many whole characters as fit in `limit` bytes.
fn escape(text: &str, limit: usize) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let mut escaped = String::new();
    for character in text.chars() {
        let piece = utf8_percent_encode(character.encode_utf8(&mut [0; 4]), RESERVED).to_string();
        if escaped.len() + piece.len() > limit {
            break;
        }
        escaped.push_str(&piece);
    }
    escaped
}

/// Builds a spec with id 0 and field ids from 1000. [`crate::TableChange::set_partition_spec`] renumbers it for a
/// table that exists.
#[derive(Debug)]
pub struct PartitionSpecBuilder<'a> {
    schema: &'a Schema,
    fields: Vec<PartitionField>,
}

impl PartitionSpecBuilder<'_> {
    /// Without a name, the field gets the one that Iceberg's Java library would give it.
    pub fn add(mut self, source_id: i32, transform: Transform, name: Option<&str>) -> Result<Self> {
        transformed_type(self.schema, source_id, &transform)?;
        let column = self.schema.name_by_id(source_id).unwrap_or_default();
        let taken = |name: &str| self.fields.iter().any(|field| field.name == name);
        let usual = transform.field_name(&column);
        let name = match (name, &transform) {
            (Some(name), _) => name.to_owned(),
            (None, Transform::Bucket(n) | Transform::Truncate(n)) if taken(&usual) => format!("{usual}_{n}"),
            (None, _) => usual,
        };
        let field_id = self.fields.last().map_or(PartitionSpec::NO_FIELD_ID, |field| field.field_id) + 1;
        self.fields.push(PartitionField { source_id, field_id, name, transform });
        Ok(self)
    }

    pub fn build(self) -> Result<PartitionSpec> {
        let spec = PartitionSpec { spec_id: 0, fields: self.fields };
        spec.validate(self.schema)?;
        Ok(spec)
    }
}
