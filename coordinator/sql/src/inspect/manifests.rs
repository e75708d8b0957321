//! `$manifests`: the entries of a snapshot's manifest list.

use std::collections::HashMap;
use std::sync::Arc;

use calve_catalog::{Catalog, TableState};
use calve_iceberg::PrimitiveType::{Boolean, Int, Long, String as Text};
use calve_iceberg::{Datum, FieldSummary, ManifestFile, PartitionField, PrimitiveType, Transform};
use futures::{FutureExt, StreamExt, TryFutureExt, stream};

use super::cell::Cell;
use super::partitioning::value_type;
use super::report::{Report, Rows, list_of, struct_of};
use crate::Result;

pub(super) fn list(catalog: &Arc<Catalog>, state: &Arc<TableState>) -> Rows<ManifestFile> {
    let (catalog, state) = (Arc::clone(catalog), Arc::clone(state));
    let load = async move {
        let manifests = catalog.manifests(&state).await?;
        Result::<_>::Ok(stream::iter((0..manifests.len()).map(move |index| Ok(manifests[index].clone()))))
    };
    load.boxed().try_flatten_stream().boxed()
}

pub(super) fn report(catalog: Arc<Catalog>, state: TableState) -> Report<ManifestFile> {
    let typed = |field: &PartitionField| (field.transform.clone(), value_type(&state.metadata, field));
    let specs: HashMap<_, Vec<_>> =
        state.metadata.specs().iter().map(|spec| (spec.spec_id, spec.fields.iter().map(typed).collect())).collect();
    let summary_type =
        [("contains_null", Boolean), ("contains_nan", Boolean), ("lower_bound", Text), ("upper_bound", Text)];
    let summary_type = struct_of(summary_type.map(|(name, primitive)| (name, primitive.into())));
    let files = |count: Option<i64>| Cell::from(count.and_then(|count| i32::try_from(count).ok()));
    let state = Arc::new(state);
    Report::small(move || list(&catalog, &state))
        .column("content", Int, |it| (it.content as i32).into())
        .column("path", Text, |it| it.path.as_str().into())
        .column("length", Long, |it| it.length.into())
        .column("partition_spec_id", Int, |it| it.spec_id.into())
        .column("added_snapshot_id", Long, |it| Some(it.added_snapshot_id).filter(|&id| id != -1).into())
        .column("added_data_files_count", Int, move |it| files(it.added_files_count))
        .column("added_rows_count", Long, |it| it.added_rows_count.into())
        .column("existing_data_files_count", Int, move |it| files(it.existing_files_count))
        .column("existing_rows_count", Long, |it| it.existing_rows_count.into())
        .column("deleted_data_files_count", Int, move |it| files(it.deleted_files_count))
        .column("deleted_rows_count", Long, |it| it.deleted_rows_count.into())
        .column("partition_summaries", list_of(summary_type), move |it| {
            let both = it.partitions.as_ref().zip(specs.get(&it.spec_id));
            both.map(|(summaries, fields)| Cell::group(summaries.iter().zip(fields).map(summary))).into()
        })
}

fn summary((summary, (transform, value_type)): (&FieldSummary, &(Transform, Option<PrimitiveType>))) -> Cell {
    let text = |bound: &Option<Vec<u8>>| {
        let value_type = value_type.as_ref()?;
        Some(transform.to_text(&Datum::from_bytes(bound.as_ref()?, value_type).ok()?, value_type))
    };
    let (lower, upper) = (text(&summary.lower_bound), text(&summary.upper_bound));
    Cell::Group(vec![summary.contains_null.into(), summary.contains_nan.into(), lower.into(), upper.into()])
}
