//! The metadata JSON file, in each format version.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    FormatVersion, MAIN_BRANCH, MetadataLogEntry, OtherFields, RefKind, Snapshot, SnapshotLogEntry, SnapshotRef,
    TableMetadata,
};
use crate::{Error, PartitionField, PartitionSpec, Properties, Result, Schema, SortOrder, properties};

/// The most that a gzipped metadata file may expand to.
const MAX_JSON_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Document<S = Arc<Snapshot>> {
    format_version: FormatVersion,
    #[serde(skip_serializing_if = "Option::is_none")]
    table_uuid: Option<Uuid>,
    location: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_sequence_number: Option<i64>,
    last_updated_ms: i64,
    last_column_id: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    schema: Option<Arc<Schema>>,
    current_schema_id: Option<i32>,
    schemas: Option<Vec<Arc<Schema>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition_spec: Option<Vec<PartitionField>>,
    default_spec_id: Option<i32>,
    partition_specs: Option<Vec<Arc<PartitionSpec>>>,
    last_partition_id: Option<i32>,
    default_sort_order_id: Option<i32>,
    sort_orders: Option<Vec<Arc<SortOrder>>>,
    properties: Option<Properties>,
    #[serde(default, deserialize_with = "super::snapshot::optional_id")]
    current_snapshot_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_row_id: Option<i64>,
    refs: Option<BTreeMap<String, SnapshotRef>>,
    snapshots: Option<Vec<S>>,
    snapshot_log: Option<Vec<SnapshotLogEntry>>,
    metadata_log: Option<Vec<MetadataLogEntry>>,
    #[serde(flatten)]
    other: OtherFields,
}

impl TableMetadata {
    /// Reads a metadata file, gzipped or not.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            #[serde(rename = "format-version")]
            number: i64,
        }
        let json = &*expand(bytes)?;
        match serde_json::from_slice::<Document>(json) {
            Ok(document) => document.into_metadata(),
            // A newer version may differ anywhere, and the version is then the cause to name.
            Err(error) => Err((serde_json::from_slice::<Versioned>(json).ok())
                .and_then(|versioned| FormatVersion::try_from(versioned.number).err())
                .unwrap_or_else(|| unreadable(&error))),
        }
    }

    /// The metadata file, gzipped if `write.metadata.compression-codec` says so.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let snapshots = self.texts.of(&self.snapshots).map_err(Error::metadata)?;
        let mut json =
            Vec::with_capacity((32 << 10) + snapshots.iter().map(|text| text.get().len() + 128).sum::<usize>());
        serde_json::to_writer(&mut json, &self.to_document(snapshots)).map_err(Error::metadata)?;
        if !properties::gzip_metadata(&self.properties)? {
            return Ok(json);
        }
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(&json).and_then(|()| encoder.finish()).map_err(Error::metadata)
    }

    fn to_document<S>(&self, snapshots: Vec<S>) -> Document<S> {
        let (v1, v3) = (self.format_version == FormatVersion::V1, self.format_version >= FormatVersion::V3);
        Document {
            format_version: self.format_version,
            table_uuid: Some(self.uuid).filter(|uuid| !uuid.is_nil()),
            location: self.location.clone(),
            last_sequence_number: (!v1).then_some(self.last_sequence_number),
            last_updated_ms: self.last_updated_ms,
            last_column_id: self.last_column_id,
            schema: v1.then(|| self.current_schema.clone()),
            current_schema_id: Some(self.current_schema.id()),
            schemas: Some(self.schemas.clone()),
            partition_spec: v1.then(|| self.default_spec.fields.clone()),
            default_spec_id: Some(self.default_spec.spec_id),
            partition_specs: Some(self.specs.clone()),
            last_partition_id: Some(self.last_partition_id),
            default_sort_order_id: Some(self.default_sort_order.order_id),
            sort_orders: Some(self.sort_orders.clone()),
            properties: Some(self.properties.clone()),
            // Readers from before v3 expect -1 for "none".
            current_snapshot_id: self.refs.get(MAIN_BRANCH).map(|main| main.snapshot_id).or((!v3).then_some(-1)),
            next_row_id: v3.then_some(self.next_row_id),
            refs: Some(self.refs.clone()),
            snapshots: Some(snapshots),
            snapshot_log: Some(self.snapshot_log.clone()),
            metadata_log: Some(self.metadata_log.clone()),
            other: self.other.clone(),
        }
    }
}

/// The JSON in a metadata file, gzipped or not.
pub(crate) fn expand(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Ok(bytes.into());
    }
    let mut expanded = Vec::new();
    MultiGzDecoder::new(bytes).take(MAX_JSON_BYTES).read_to_end(&mut expanded).map_err(Error::metadata)?;
    if expanded.len() as u64 == MAX_JSON_BYTES {
        return Err(Error::Unsupported("table metadata of 1 GiB or more".into()));
    }
    Ok(expanded.into())
}

impl Serialize for TableMetadata {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_document(self.snapshots.clone()).serialize(serializer)
    }
}

impl Document {
    /// Supplies what version 1 may leave out.
    fn complete_v1(&mut self) {
        self.table_uuid.get_or_insert_default();
        self.last_sequence_number.get_or_insert(0);
        if let Some(schema) = self.schema.take() {
            self.current_schema_id.get_or_insert(schema.id());
            self.schemas.get_or_insert_with(|| vec![schema]);
        }
        if let Some(fields) = self.partition_spec.take() {
            self.partition_specs.get_or_insert_with(|| vec![Arc::new(PartitionSpec::from_v1_fields(fields))]);
            self.default_spec_id.get_or_insert(0);
        }
        let highest = self.partition_specs.iter().flatten().map(|spec| spec.highest_field_id()).max();
        self.last_partition_id = self.last_partition_id.or(highest);
        self.sort_orders.get_or_insert_default();
        self.default_sort_order_id.get_or_insert(0);
    }

    fn into_metadata(mut self) -> Result<TableMetadata> {
        if self.format_version == FormatVersion::V1 {
            self.complete_v1();
        }
        let schemas = required(self.schemas, "schemas")?;
        let specs = required(self.partition_specs, "partition-specs")?;
        let mut sort_orders = required(self.sort_orders, "sort-orders")?;
        if self.default_sort_order_id == Some(0) && sort_orders.iter().all(|order| order.order_id != 0) {
            sort_orders.push(Arc::default());
        }
        let mut refs = self.refs.unwrap_or_default();
        if let Some(current) = self.current_snapshot_id.filter(|id| *id != -1) {
            let main = refs.entry(MAIN_BRANCH.into()).or_insert(SnapshotRef::new(RefKind::Branch, current));
            if main.snapshot_id != current {
                return Err(Error::metadata(format!("current-snapshot-id {current} is not the head of branch main")));
            }
        }
        // Early v3 writers did not track row ids.
        let row_id_ends = self.snapshots.iter().flatten().filter_map(|s| s.first_row_id?.checked_add(s.added_rows?));
        let next_row_id = self.next_row_id.or_else(|| row_id_ends.max()).unwrap_or(0);
        let metadata = TableMetadata {
            format_version: self.format_version,
            uuid: required(self.table_uuid, "table-uuid")?,
            location: self.location,
            last_sequence_number: required(self.last_sequence_number, "last-sequence-number")?,
            last_updated_ms: self.last_updated_ms,
            last_column_id: self.last_column_id,
            last_partition_id: required(self.last_partition_id, "last-partition-id")?,
            next_row_id,
            current_schema: chosen(&schemas, Schema::id, self.current_schema_id, "current-schema-id")?,
            schemas,
            default_spec: chosen(&specs, |spec| spec.spec_id, self.default_spec_id, "default-spec-id")?,
            specs,
            default_sort_order: chosen(
                &sort_orders,
                |order| order.order_id,
                self.default_sort_order_id,
                "default-sort-order-id",
            )?,
            sort_orders,
            properties: self.properties.unwrap_or_default(),
            snapshots: self.snapshots.unwrap_or_default(),
            refs,
            snapshot_log: self.snapshot_log.unwrap_or_default(),
            metadata_log: self.metadata_log.unwrap_or_default(),
            other: self.other,
            texts: Default::default(),
        };
        check(&metadata)?;
        Ok(metadata)
    }
}

/// The JSON parser's limit on depth is what bounds every walk over a schema. A struct takes three levels.
fn unreadable(error: &serde_json::Error) -> Error {
    match error.to_string() {
        text if text.starts_with("recursion limit") => {
            Error::Unsupported("table metadata that nests more than 127 levels of JSON, or some 40 structs,".into())
        }
        text => Error::CorruptMetadata(text),
    }
}

pub(super) fn check(metadata: &TableMetadata) -> Result<()> {
    let has_keys = metadata.other.get("encryption-keys").and_then(|keys| keys.get(0)).is_some();
    let uses_key = |snapshot: &Arc<Snapshot>| snapshot.other.get("key-id").is_some_and(|id| !id.is_null());
    if has_keys
        || metadata.snapshots.iter().any(uses_key)
        || metadata.properties.contains_key(properties::ENCRYPTION_KEY_ID)
    {
        return Err(Error::Unsupported("table encryption".into()));
    }
    // Either fault would otherwise read as an empty table.
    if let Some((name, head)) = metadata.refs.iter().find(|(_, head)| metadata.snapshot(head.snapshot_id).is_none()) {
        return Err(Error::metadata(format!("'{name}' points to snapshot {}, which is missing", head.snapshot_id)));
    }
    match metadata.snapshots.iter().find(|snapshot| snapshot.manifest_list.is_none() && snapshot.manifests.is_none()) {
        Some(snapshot) => Err(Error::metadata(format!("snapshot {} has no manifest-list", snapshot.snapshot_id))),
        None => Ok(()),
    }
}

fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| Error::metadata(format!("missing field `{name}`")))
}

fn chosen<T>(all: &[Arc<T>], id_of: fn(&T) -> i32, id: Option<i32>, name: &str) -> Result<Arc<T>> {
    let id = required(id, name)?;
    let found = all.iter().find(|item| id_of(item) == id).cloned();
    found.ok_or_else(|| Error::metadata(format!("`{name}` is {id}, and nothing listed has that id")))
}
