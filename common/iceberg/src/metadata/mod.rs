//! Table metadata: one model for every format version. The versions differ only in `codec`.

mod appends;
mod apply;
mod change;
mod codec;
mod difference;
mod foreign;
mod history;
mod relocate;
mod snapshot;
mod statistics;
mod texts;
mod version;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub(crate) use change::{LAST_ADDED, evolved_fields, resolve};
pub use change::{TableChange, TableRequirement, TableUpdate};
pub(crate) use codec::expand;
use serde::{Deserialize, Serialize};
pub(crate) use snapshot::{BRANCHED_FROM, ROWS_OF};
pub use snapshot::{MAIN_BRANCH, RefKind, Snapshot, SnapshotLogEntry, SnapshotRef, parse_snapshot_id};
pub use statistics::{DistinctCount, StatisticsFile};
use uuid::Uuid;
pub use version::Version;

use crate::{
    Error, Field, NameMapping, PartitionField, PartitionSpec, PrimitiveType, Properties, Result, Schema, SortOrder,
    properties,
};

/// JSON fields that this model does not interpret, kept so that a commit does not lose them.
pub(crate) type OtherFields = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "i64", into = "i64")]
pub enum FormatVersion {
    V1 = 1,
    V2 = 2,
    V3 = 3,
}

impl FormatVersion {
    /// Says that a table of this version cannot have something that came with version 3.
    pub(crate) fn lacks(self, what: impl fmt::Display) -> String {
        format!(
            "{what} needs format version 3, and the table has version {self}; create it with ICEBERG_VERSION = 3, or \
             upgrade it with ALTER TABLE ... SET ICEBERG_VERSION = 3"
        )
    }
}

impl TryFrom<i64> for FormatVersion {
    type Error = Error;

    fn try_from(number: i64) -> Result<Self> {
        match number {
            1 => Ok(Self::V1),
            2 => Ok(Self::V2),
            3 => Ok(Self::V3),
            _ => Err(Error::Unsupported(format!("Iceberg format version {number}"))),
        }
    }
}

impl From<FormatVersion> for i64 {
    fn from(version: FormatVersion) -> Self {
        version as Self
    }
}

impl fmt::Display for FormatVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        i64::from(*self).fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct MetadataLogEntry {
    pub timestamp_ms: i64,
    pub metadata_file: String,
}

/// One state of a table. [`Self::apply`] gives the next.
#[derive(Clone, Debug, PartialEq)]
pub struct TableMetadata {
    format_version: FormatVersion,
    uuid: Uuid,
    location: String,
    last_sequence_number: i64,
    last_updated_ms: i64,
    last_column_id: i32,
    last_partition_id: i32,
    next_row_id: i64,
    schemas: Vec<Arc<Schema>>,
    current_schema: Arc<Schema>,
    specs: Vec<Arc<PartitionSpec>>,
    default_spec: Arc<PartitionSpec>,
    sort_orders: Vec<Arc<SortOrder>>,
    default_sort_order: Arc<SortOrder>,
    properties: Properties,
    snapshots: Vec<Arc<Snapshot>>,
    /// The current snapshot is the head of `main`.
    refs: BTreeMap<String, SnapshotRef>,
    snapshot_log: Vec<SnapshotLogEntry>,
    metadata_log: Vec<MetadataLogEntry>,
    other: OtherFields,
    texts: texts::SnapshotTexts,
}

impl TableMetadata {
    /// A new, empty table. Field ids are kept as given, since the spec and the sort order refer to them.
    pub fn create(
        schema: Schema,
        spec: PartitionSpec,
        sort_order: SortOrder,
        location: impl Into<String>,
        mut properties: Properties,
        format_version: FormatVersion,
        now_ms: i64,
    ) -> Result<Self> {
        if let Some(asked) = properties::take_format_version(&mut properties)?.filter(|v| *v != format_version) {
            return Err(Error::Update(format!("format versions {asked} and {format_version} were both asked for")));
        }
        properties::validate(&properties)?;
        properties::ref_retention(&properties)?;
        schema.validate(format_version)?;
        crate::alter::names::check_columns(&properties, &schema)?;
        spec.validate(&schema)?;
        sort_order.validate(&schema)?;
        let schema = Arc::new(schema.with_id(0));
        let spec = Arc::new(PartitionSpec { spec_id: 0, ..spec });
        let sort_order = Arc::new(SortOrder { order_id: i32::from(!sort_order.is_unsorted()), ..sort_order });
        Ok(Self {
            format_version,
            uuid: Uuid::new_v4(),
            location: location.into().trim_end_matches('/').to_owned(),
            last_sequence_number: 0,
            last_updated_ms: now_ms,
            last_column_id: schema.highest_field_id(),
            last_partition_id: spec.highest_field_id(),
            next_row_id: 0,
            schemas: vec![schema.clone()],
            current_schema: schema,
            specs: vec![spec.clone()],
            default_spec: spec,
            sort_orders: vec![sort_order.clone()],
            default_sort_order: sort_order,
            properties,
            snapshots: Vec::new(),
            refs: BTreeMap::new(),
            snapshot_log: Vec::new(),
            metadata_log: Vec::new(),
            other: OtherFields::new(),
            texts: Default::default(),
        })
    }

    /// For a table that does not exist yet.
    pub fn with_identity(self, uuid: Uuid, location: &str) -> Self {
        Self { uuid, location: location.trim_end_matches('/').to_owned(), ..self }
    }

    pub fn format_version(&self) -> FormatVersion {
        self.format_version
    }

    /// Nil for an early v1 table that has none.
    pub fn uuid(&self) -> Uuid {
        self.uuid
    }

    pub fn location(&self) -> &str {
        &self.location
    }

    pub fn last_sequence_number(&self) -> i64 {
        self.last_sequence_number
    }

    pub fn last_updated_ms(&self) -> i64 {
        self.last_updated_ms
    }

    pub fn last_column_id(&self) -> i32 {
        self.last_column_id
    }

    pub fn last_partition_id(&self) -> i32 {
        self.last_partition_id
    }

    /// 0 before format version 3.
    pub fn next_row_id(&self) -> i64 {
        self.next_row_id
    }

    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    pub fn current_schema(&self) -> &Arc<Schema> {
        &self.current_schema
    }

    pub fn schemas(&self) -> &[Arc<Schema>] {
        &self.schemas
    }

    pub fn schema(&self, id: i32) -> Option<&Arc<Schema>> {
        self.schemas.iter().find(|schema| schema.id() == id)
    }

    /// The newest schema that has a field, which may since have been dropped.
    pub(crate) fn schema_with(&self, field_id: i32) -> Option<&Arc<Schema>> {
        let mut schemas = [&self.current_schema].into_iter().chain(self.schemas.iter().rev());
        schemas.find(|schema| schema.field_by_id(field_id).is_some())
    }

    /// The fields from a top-level column down to the one with this id, in the newest schema that has it.
    pub fn any_field(&self, id: i32) -> Option<Vec<Field>> {
        Some(self.schema_with(id)?.lineage(id).into_iter().cloned().collect())
    }

    /// The field ids for data files that have none.
    pub fn name_mapping(&self) -> Result<Option<NameMapping>> {
        const NAME: &str = properties::NAME_MAPPING;
        let parse = |json: &String| {
            serde_json::from_str(json).map_err(|error| Error::metadata(format!("table property '{NAME}': {error}")))
        };
        self.properties.get(NAME).map(parse).transpose()
    }

    /// The same, as a scan applies it.
    pub fn mapping_for_scans(&self) -> Result<Option<NameMapping>> {
        let overrides = self.properties.contains_key(properties::BY_NAME);
        Ok(self.name_mapping()?.map(|mapping| if overrides { mapping.overriding() } else { mapping }))
    }

    pub fn default_spec(&self) -> &Arc<PartitionSpec> {
        &self.default_spec
    }

    pub fn specs(&self) -> &[Arc<PartitionSpec>] {
        &self.specs
    }

    pub fn spec(&self, id: i32) -> Option<&Arc<PartitionSpec>> {
        self.specs.iter().find(|spec| spec.spec_id == id)
    }

    pub fn default_sort_order(&self) -> &Arc<SortOrder> {
        &self.default_sort_order
    }

    pub fn sort_order(&self, id: i32) -> Option<&Arc<SortOrder>> {
        self.sort_orders.iter().find(|order| order.order_id == id)
    }

    pub fn current_snapshot(&self) -> Option<&Arc<Snapshot>> {
        self.snapshot_of_ref(MAIN_BRANCH)
    }

    pub fn snapshots(&self) -> &[Arc<Snapshot>] {
        &self.snapshots
    }

    pub fn snapshot(&self, id: i64) -> Option<&Arc<Snapshot>> {
        self.snapshots.iter().rev().find(|snapshot| snapshot.snapshot_id == id)
    }

    pub fn refs(&self) -> &BTreeMap<String, SnapshotRef> {
        &self.refs
    }

    /// The head of a branch, or the snapshot of a tag.
    pub fn snapshot_of_ref(&self, name: &str) -> Option<&Arc<Snapshot>> {
        self.snapshot(self.refs.get(name)?.snapshot_id)
    }

    pub fn snapshot_log(&self) -> &[SnapshotLogEntry] {
        &self.snapshot_log
    }

    pub fn metadata_log(&self) -> &[MetadataLogEntry] {
        &self.metadata_log
    }

    /// A random, positive id that no snapshot of the table has.
    pub fn new_snapshot_id(&self) -> i64 {
        loop {
            let id = rand::random_range(1..=i64::MAX);
            if self.snapshot(id).is_none() {
                return id;
            }
        }
    }

    /// A fresh location for [`Self::to_bytes`], numbered after the file that it replaces.
    pub fn next_file_location(&self, previous: Option<&str>) -> Result<String> {
        let name = next_file_name(previous, properties::gzip_metadata(&self.properties)?);
        Ok(self.metadata_file_location(&name))
    }

    /// Where a metadata file, manifest list or manifest of this name belongs.
    pub fn metadata_file_location(&self, name: &str) -> String {
        format!("{}/metadata/{name}", self.location.trim_end_matches('/'))
    }

    pub(crate) fn required_spec(&self, id: i32) -> Result<&Arc<PartitionSpec>> {
        self.spec(id).ok_or_else(|| Error::metadata(format!("there is no partition spec {id}")))
    }

    /// The types of a spec's fields. An old spec's source column may be left only in an old schema.
    pub fn partition_types(&self, spec: &PartitionSpec) -> Result<Vec<PrimitiveType>> {
        let result_type = |field: &PartitionField| {
            field.result_type(self.schema_with(field.source_id).unwrap_or(&self.current_schema))
        };
        spec.fields.iter().map(result_type).collect()
    }
}

pub(crate) fn next_file_name(previous: Option<&str>, is_gzipped: bool) -> String {
    let number = |path| crate::file_name::metadata_number(path)?.checked_add(1);
    let suffix = if is_gzipped { ".gz" } else { "" };
    format!("{:05}-{}{suffix}.metadata.json", previous.and_then(number).unwrap_or(0), Uuid::new_v4())
}
