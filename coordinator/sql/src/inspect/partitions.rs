//! `$partitions`: a snapshot's data files, added up by partition.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use calve_catalog::{Catalog, TableState};
use calve_iceberg::PrimitiveType::{self, Long};
use calve_iceberg::{DataFile, Datum, Field, ManifestContent, Transform};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

use super::cell::Cell;
use super::files::{self, Listed};
use super::partitioning::Partitioning;
use super::report::{Report, Rows, struct_of};
use crate::Result;

type Partition = (Vec<Option<Datum>>, Totals);

/// A column of the table that has a field in `data`.
struct Measured {
    id: i32,
    name: String,
    primitive: PrimitiveType,
}

pub(super) fn report(catalog: Arc<Catalog>, state: TableState) -> Report<Partition> {
    let (partitioning, columns) = (Arc::new(Partitioning::of(&state.metadata)), measured(&state));
    let data_type = struct_of(columns.iter().map(|Measured { name, primitive, .. }| {
        let fields =
            [("min", primitive.clone()), ("max", primitive.clone()), ("null_count", Long), ("nan_count", Long)];
        (name.as_str(), struct_of(fields.map(|(name, primitive)| (name, primitive.into()))))
    }));
    let (partition_type, state) = (partitioning.struct_type(), Arc::new(state));
    Report::<Partition>::streamed(move |wanted, context| {
        let files = files::list(&catalog, &state, |manifest| manifest.content == ManifestContent::Data);
        let columns = if wanted.column_with_name("data").is_some() { Arc::clone(&columns) } else { Arc::from([]) };
        let memory = MemoryConsumer::new("$partitions").register(context.memory_pool());
        add_up(files, Arc::clone(&partitioning), columns, memory).boxed().try_flatten_stream().boxed()
    })
    .column("partition", partition_type, |(values, _)| Cell::group(values.iter().cloned()))
    .column("record_count", Long, |(_, totals)| totals.records.into())
    .column("file_count", Long, |(_, totals)| totals.files.into())
    .column("total_size", Long, |(_, totals)| totals.bytes.into())
    .column("data", data_type, |(_, totals)| Cell::group(totals.columns.iter().map(Range::cell)))
}

/// The top-level columns that have an order, but for those that the partition shows as they are.
fn measured(state: &TableState) -> Arc<[Measured]> {
    use PrimitiveType as P;
    let spec = state.metadata.default_spec();
    let measure = |field: &Field| {
        let primitive = field.field_type.as_primitive()?.clone();
        let is_shown = spec.fields.iter().any(|it| it.source_id == field.id && it.transform == Transform::Identity);
        let has_order = !matches!(primitive, P::Variant | P::Geometry { .. } | P::Geography { .. } | P::Unknown);
        (has_order && !is_shown).then(|| Measured { id: field.id, name: field.name.clone(), primitive })
    };
    state.schema.fields().iter().filter_map(measure).collect()
}

async fn add_up(
    mut files: Rows<Listed>,
    partitioning: Arc<Partitioning>,
    columns: Arc<[Measured]>,
    memory: MemoryReservation,
) -> Result<Rows<Partition>> {
    let mut partitions = HashMap::new();
    while let Some(Listed { entry, .. }) = files.try_next().await? {
        let totals = match partitions.entry(partitioning.values(&entry.file)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let values = new.key().len() * size_of::<Datum>() + columns.len() * size_of::<Range>();
                // Twice, for the text that values own and for the map's free slots.
                memory.try_grow(2 * (size_of::<Partition>() + values))?;
                new.insert(Totals { records: 0, files: 0, bytes: 0, columns: vec![Range::EMPTY; columns.len()] })
            }
        };
        totals.add(&entry.file, &columns);
    }
    let keep_reserved = move |partition| {
        let _until_the_last_row = &memory;
        Ok(partition)
    };
    Ok(stream::iter(partitions).map(keep_reserved).boxed())
}

pub(super) struct Totals {
    records: i64,
    files: i64,
    bytes: i64,
    columns: Vec<Range>,
}

impl Totals {
    fn add(&mut self, file: &DataFile, columns: &[Measured]) {
        self.records = self.records.saturating_add(file.record_count);
        self.bytes = self.bytes.saturating_add(file.size);
        self.files += 1;
        if file.record_count > 0 {
            self.columns.iter_mut().zip(columns).for_each(|(range, column)| range.add(file, column));
        }
    }
}

/// One column over a partition's files. What one of them does not record is unknown for all.
#[derive(Clone)]
struct Range {
    min: Bound,
    max: Bound,
    nulls: Option<i64>,
    nans: Option<i64>,
}

#[derive(Clone)]
enum Bound {
    NoValue,
    At(Datum),
    Unknown,
}

impl Range {
    const EMPTY: Self = Self { min: Bound::NoValue, max: Bound::NoValue, nulls: Some(0), nans: Some(0) };

    fn add(&mut self, file: &DataFile, column: &Measured) {
        let unknown = Default::default();
        let metrics = file.metrics.get(column.id).unwrap_or(&unknown);
        let sum = |total: Option<i64>, count: Option<i64>| total?.checked_add(count?);
        (self.nulls, self.nans) = (sum(self.nulls, metrics.null_count), sum(self.nans, metrics.nan_count));
        if sum(metrics.null_count, metrics.nan_count.or(Some(0))) != Some(file.record_count) {
            // Writers disagree on the order of UUIDs, and a NaN in a bound may have hidden other values.
            let decode = |bytes: &Option<Vec<u8>>| {
                let value = Datum::from_bytes(bytes.as_ref()?, &column.primitive).ok();
                value.filter(|value| !value.is_nan() && column.primitive != PrimitiveType::Uuid)
            };
            self.min.widen(decode(&metrics.lower_bound), Ordering::Less);
            self.max.widen(decode(&metrics.upper_bound), Ordering::Greater);
        }
    }

    fn cell(&self) -> Cell {
        let value = |bound: &Bound| if let Bound::At(value) = bound { value.clone().into() } else { Cell::Null };
        Cell::Group(vec![value(&self.min), value(&self.max), self.nulls.into(), self.nans.into()])
    }
}

impl Bound {
    fn widen(&mut self, value: Option<Datum>, towards: Ordering) {
        match (&*self, value) {
            (Self::Unknown, _) | (_, None) => *self = Self::Unknown,
            (Self::At(known), Some(value)) if value.partial_cmp(known) != Some(towards) => (),
            (_, Some(value)) => *self = Self::At(value),
        }
    }
}
