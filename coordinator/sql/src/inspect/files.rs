//! `$files`: the data and delete files of a snapshot, read one manifest at a time.

use std::collections::HashMap;
use std::sync::Arc;

use calve_catalog::{Catalog, TableState};
use calve_iceberg::PrimitiveType::{Binary, Int, Long, String as Text};
use calve_iceberg::geometry::corner_text;
use calve_iceberg::{
    ColumnMetrics, Datum, Field, ManifestEntry, ManifestFile, Metrics, PrimitiveType, TableMetadata, reserved,
};
use futures::{StreamExt, TryStreamExt, future, stream};
use serde_json::{Map, Value, json};

use super::cell::Cell;
use super::manifests;
use super::partitioning::Partitioning;
use super::report::{Report, Rows, list_of, map_of};
use crate::Result;

/// How many manifests are in memory at once.
const READ_AHEAD: usize = 4;

pub(super) struct Listed {
    pub(super) entry: ManifestEntry,
    manifest: Arc<str>,
    /// Among all the entries of its manifest.
    position: i64,
}

/// The live files of the manifests that are `wanted`.
pub(super) fn list(catalog: &Arc<Catalog>, state: &Arc<TableState>, wanted: fn(&ManifestFile) -> bool) -> Rows<Listed> {
    let manifests = manifests::list(catalog, state).try_filter(move |it| future::ready(wanted(it)));
    let (catalog, state) = (Arc::clone(catalog), Arc::clone(state));
    let read = move |manifest: ManifestFile| {
        let (catalog, state) = (Arc::clone(&catalog), Arc::clone(&state));
        async move {
            let entries = catalog.manifest_entries(&state, &manifest).await?;
            let manifest = Arc::from(manifest.path);
            let live = entries.into_iter().zip(0..).filter(|(entry, _)| entry.is_live());
            let listed =
                live.map(move |(entry, position)| Ok(Listed { entry, manifest: Arc::clone(&manifest), position }));
            Result::<_>::Ok(stream::iter(listed.collect::<Vec<_>>()))
        }
    };
    manifests.map_ok(read).try_buffered(READ_AHEAD).try_flatten().boxed()
}

pub(super) fn report(catalog: Arc<Catalog>, state: TableState) -> Report<Listed> {
    let (partitioning, types) = (Partitioning::of(&state.metadata), Arc::new(types_by_id(&state.metadata)));
    let columns = leaves(state.schema.fields(), "");
    let counts = |count: fn(&ColumnMetrics) -> Option<i64>| {
        move |it: &Listed| {
            Cell::recorded(it.entry.file.metrics.iter().filter_map(|(id, column)| Some((id, count(column)?))))
        }
    };
    let bounds = |bound: fn(&ColumnMetrics) -> Option<&Vec<u8>>| {
        let types = Arc::clone(&types);
        move |it: &Listed| {
            Cell::recorded(it.entry.file.metrics.iter().filter_map(|(id, column)| {
                let primitive = types.get(&id)?;
                let value = || Some(Datum::from_bytes(bound(column)?, primitive).ok()?.to_text(primitive));
                Some((id, corner_text(bound(column)?, primitive).or_else(value)?))
            }))
        }
    };
    let state = Arc::new(state);
    Report::streamed(move |_, _| list(&catalog, &state, |_| true))
        .column("content", Int, |it| (it.entry.file.content as i32).into())
        .column("file_path", Text, |it| it.entry.file.path.as_str().into())
        .column("file_format", Text, |it| it.entry.file.format.name().into())
        .column("spec_id", Int, |it| it.entry.file.spec_id.into())
        .column("partition", partitioning.struct_type(), move |it| Cell::group(partitioning.values(&it.entry.file)))
        .column("record_count", Long, |it| it.entry.file.record_count.into())
        .column("file_size_in_bytes", Long, |it| it.entry.file.size.into())
        .column("column_sizes", map_of(Int, Long), counts(|column| column.size))
        .column("value_counts", map_of(Int, Long), counts(|column| column.value_count))
        .column("null_value_counts", map_of(Int, Long), counts(|column| column.null_count))
        .column("nan_value_counts", map_of(Int, Long), counts(|column| column.nan_count))
        .column("lower_bounds", map_of(Int, Text), bounds(|column| column.lower_bound.as_ref()))
        .column("upper_bounds", map_of(Int, Text), bounds(|column| column.upper_bound.as_ref()))
        // A manifest with an encrypted file is refused when it is read.
        .column("key_metadata", Binary, |_| Cell::Null)
        .column("split_offsets", list_of(Long), |it| Cell::recorded(it.entry.file.split_offsets.iter().copied()))
        .column("equality_ids", list_of(Int), |it| Cell::recorded(it.entry.file.equality_ids.iter().copied()))
        .column("sort_order_id", Int, |it| it.entry.file.sort_order_id.into())
        .column("readable_metrics", Text, move |it| readable(&it.entry.file.metrics, &columns).to_string().into())
        .column("added_snapshot_id", Long, |it| it.entry.snapshot_id.into())
        .column("file_sequence_number", Long, |it| it.entry.file_sequence_number.into())
        .column("data_sequence_number", Long, |it| it.entry.sequence_number.into())
        .column("referenced_data_file", Text, |it| it.entry.file.referenced_data_file.as_deref().into())
        .column("pos", Long, |it| it.position.into())
        .column("manifest_location", Text, |it| it.manifest.as_ref().into())
        .column("first_row_id", Long, |it| it.entry.file.first_row_id.into())
        .column("content_offset", Long, |it| it.entry.file.content_offset.into())
        .column("content_size_in_bytes", Long, |it| it.entry.file.content_size.into())
}

/// A primitive field, at any depth.
struct Leaf {
    id: i32,
    path: String,
    primitive: PrimitiveType,
}

fn leaves<'a>(fields: impl IntoIterator<Item = &'a Field>, prefix: &str) -> Vec<Leaf> {
    let within = |field: &Field| {
        let path = format!("{prefix}{}", field.name);
        match field.field_type.as_primitive() {
            Some(primitive) => vec![Leaf { id: field.id, path, primitive: primitive.clone() }],
            None => leaves(field.field_type.children(), &format!("{path}.")),
        }
    };
    fields.into_iter().flat_map(within).collect()
}

/// The newest type of each field that a file may have bounds for, also if it has been dropped.
fn types_by_id(metadata: &TableMetadata) -> HashMap<i32, PrimitiveType> {
    let schemas = metadata.schemas().iter().chain([metadata.current_schema()]);
    let own = schemas.flat_map(|schema| leaves(schema.fields(), "")).map(|leaf| (leaf.id, leaf.primitive));
    let lineage = [(reserved::ROW_ID, Long), (reserved::LAST_UPDATED_SEQUENCE_NUMBER, Long)];
    own.chain([(reserved::DELETE_FILE_PATH, Text), (reserved::DELETE_POS, Long)]).chain(lineage).collect()
}

fn readable(metrics: &Metrics, columns: &[Leaf]) -> Value {
    let column = |Leaf { id, path, primitive }: &Leaf| {
        let recorded = metrics.get(*id).cloned().unwrap_or_default();
        let bound = |bytes: Option<Vec<u8>>| match corner_text(bytes.as_deref()?, primitive) {
            Some(corner) => Some(corner.into()),
            None => Some(Datum::from_bytes(&bytes?, primitive).ok()?.to_json(primitive)),
        };
        let metrics = json!({
            "column_size": recorded.size,
            "value_count": recorded.value_count,
            "null_value_count": recorded.null_count,
            "nan_value_count": recorded.nan_count,
            "lower_bound": bound(recorded.lower_bound),
            "upper_bound": bound(recorded.upper_bound),
        });
        (path.clone(), metrics)
    };
    columns.iter().map(column).collect::<Map<_, _>>().into()
}
