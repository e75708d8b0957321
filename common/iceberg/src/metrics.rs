//! The column metrics of a Parquet file that Calve writes.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{SortOptions, is_null, nullif, sort_to_indices};
use arrow::datatypes::{Float32Type, Float64Type};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics;

use crate::geometry::{Bounder, BoundingBox, Space};
use crate::properties::{self, METRICS_COLUMN_PREFIX, METRICS_DEFAULT, MetricsMode};
use crate::{ColumnMetrics, Datum, Metrics, PrimitiveType, Properties, Result, Schema};

/// The most characters that surely survive in the 64 bytes to which Parquet cuts its statistics.
const SHORT_BOUND: usize = 16;

/// Gathers what a file's footer will not say while the file is written, then combines the two. Use one for each file.
#[derive(Clone, Debug)]
pub struct MetricsCollector {
    columns: Vec<Column>,
}

#[derive(Clone, Debug)]
struct Column {
    id: i32,
    primitive: PrimitiveType,
    mode: MetricsMode,
    /// The position at each level down to the field. `None` inside a list or map, where only the size is recorded.
    route: Option<Vec<usize>>,
    /// `None` if the type has no NaN, or a batch did not have the column.
    nan_count: Option<i64>,
    /// Whether the bounds have to come from the rows, because Parquet might cut them shorter than the mode allows.
    measures: bool,
    range: Option<(Datum, Datum)>,
    /// For a geometry or a geography that gets bounds.
    bounder: Option<Bounder>,
}

impl MetricsCollector {
    pub fn new(schema: &Schema, properties: &Properties) -> Result<Self> {
        let default = properties::metrics_mode(properties, METRICS_DEFAULT)?;
        let inferred = properties::metrics_max_columns(properties)?;
        let (mut columns, mut route) = (Vec::<Column>::new(), Vec::new());
        for placed in schema.walk() {
            let position = route.get(placed.depth - 1).map_or(0, |sibling| sibling + 1);
            route.truncate(placed.depth - 1);
            route.push(position);
            let Some(primitive) = placed.field.field_type.as_primitive() else { continue };
            let own = properties::metrics_mode(properties, &format!("{METRICS_COLUMN_PREFIX}{}", placed.path))?;
            let usual = if columns.len() < inferred { MetricsMode::Bounds(SHORT_BOUND) } else { MetricsMode::None };
            let mode = own.or(default).unwrap_or(usual);
            columns.push(Column {
                id: placed.field.id,
                primitive: primitive.clone(),
                mode,
                route: (!placed.repeated).then(|| route.clone()),
                nan_count: primitive.is_floating().then_some(0),
                measures: match (primitive, mode) {
                    (PrimitiveType::String | PrimitiveType::Binary, MetricsMode::Bounds(length)) => {
                        length > SHORT_BOUND
                    }
                    (primitive, mode) => matches!((primitive, mode), (PrimitiveType::Fixed(_), MetricsMode::Bounds(_))),
                },
                range: None,
                bounder: Space::of_type(primitive).filter(|_| matches!(mode, MetricsMode::Bounds(_))).map(Bounder::new),
            });
        }
        columns.retain(|column| column.mode != MetricsMode::None && column.primitive != PrimitiveType::Unknown);
        Ok(Self { columns })
    }

    /// Takes each batch that goes into the file, in the form of [`crate::arrow::storage_schema`].
    pub fn update(&mut self, batch: &RecordBatch) {
        let reads_rows = |column: &Column| column.nan_count.is_some() || column.measures || column.bounder.is_some();
        for column in self.columns.iter_mut().filter(|column| reads_rows(column)) {
            if column.update(batch).is_none() {
                (column.nan_count, column.measures, column.range, column.bounder) = (None, false, None, None);
            }
        }
    }

    pub fn finish(&self, footer: &ParquetMetaData) -> Metrics {
        let mut chunks = HashMap::<i32, Vec<&ColumnChunkMetaData>>::new();
        for chunk in footer.row_groups().iter().flat_map(|group| group.columns()) {
            let info = chunk.column_descr().self_type().get_basic_info();
            if info.has_id() {
                chunks.entry(info.id()).or_default().push(chunk);
            }
        }
        let mut metrics = Metrics::default();
        for column in &self.columns {
            if let Some(chunks) = chunks.get(&column.id) {
                *metrics.entry(column.id) = column.finish(chunks);
            }
        }
        metrics
    }

    /// For a file of another writer, whose rows were not seen. `ids` are the fields of its leaves, in their order.
    pub fn of_footer(mut self, footer: &ParquetMetaData, ids: &[i32]) -> Metrics {
        let mut metrics = Metrics::default();
        // Writers differ in what they count below a null.
        for column in self.columns.iter_mut().filter(|it| it.route.as_ref().is_some_and(|route| route.len() == 1)) {
            let Some(leaf) = ids.iter().position(|id| *id == column.id) else { continue };
            let chunks: Vec<_> = footer.row_groups().iter().filter_map(|group| group.columns().get(leaf)).collect();
            // Old statistics order bytes as signed, and those of floats may have met a NaN.
            let is_old = chunks.iter().filter_map(|chunk| chunk.statistics()).any(Statistics::is_min_max_deprecated);
            (column.nan_count, column.measures) = (None, is_old || column.primitive.is_floating());
            *metrics.entry(column.id) = column.finish(&chunks);
        }
        metrics
    }
}

impl Column {
    fn values(&self, batch: &RecordBatch) -> Option<ArrayRef> {
        let (top, below) = self.route.as_ref()?.split_first()?;
        below.iter().try_fold(batch.columns().get(*top)?.clone(), |parent, position| {
            let child = parent.as_struct_opt()?.columns().get(*position)?;
            nullif(child, &is_null(&parent).ok()?).ok()
        })
    }

    fn update(&mut self, batch: &RecordBatch) -> Option<()> {
        let values = self.values(batch)?;
        if let Some(bounder) = &mut self.bounder {
            match values.as_binary_view_opt() {
                Some(views) => views.iter().flatten().for_each(|wkb| bounder.add(wkb)),
                None => values.as_binary_opt::<i32>()?.iter().flatten().for_each(|wkb| bounder.add(wkb)),
            }
        } else if let Some(count) = &mut self.nan_count {
            *count += match values.as_primitive_opt::<Float32Type>() {
                Some(floats) => floats.iter().flatten().filter(|value| value.is_nan()).count(),
                None => values.as_primitive_opt::<Float64Type>()?.iter().flatten().filter(|v| v.is_nan()).count(),
            } as i64;
        } else if values.null_count() < values.len() {
            let first = |descending| {
                let order = sort_to_indices(&values, Some(SortOptions { descending, nulls_first: false }), Some(1));
                Datum::from_array(&values, *order.ok()?.values().first()? as usize)
            };
            self.range = Some(widen(self.range.take(), (first(false)?, first(true)?)));
        }
        Some(())
    }

    fn finish(&self, chunks: &[&ColumnChunkMetaData]) -> ColumnMetrics {
        let size = Some(chunks.iter().map(|chunk| chunk.compressed_size()).sum());
        if self.route.is_none() {
            return ColumnMetrics { size, ..ColumnMetrics::default() };
        }
        let (lower_bound, upper_bound) = match self.mode {
            _ if Space::of_type(&self.primitive).is_some() => {
                self.bounder.as_ref().and_then(Bounder::finish).map(BoundingBox::to_bounds).map(<(_, _)>::from).unzip()
            }
            // Engines disagree on the order of UUIDs, so any bounds would make one of them skip matching rows.
            MetricsMode::Bounds(length) if self.primitive != PrimitiveType::Uuid => {
                let range = if self.measures { self.range.clone() } else { self.footer_range(chunks) };
                let length = if matches!(self.primitive, PrimitiveType::Fixed(_)) { usize::MAX } else { length };
                range.map_or((None, None), |(min, max)| (Some(cut_down(min, length)), cut_up(max, length)))
            }
            _ => (None, None),
        };
        ColumnMetrics {
            size,
            value_count: Some(chunks.iter().map(|chunk| chunk.num_values()).sum()),
            null_count: chunks.iter().map(|chunk| null_count(chunk)).sum(),
            nan_count: self.nan_count,
            lower_bound,
            upper_bound,
        }
    }

    /// `None` if any row group with values has no bounds.
    fn footer_range(&self, chunks: &[&ColumnChunkMetaData]) -> Option<(Datum, Datum)> {
        let mut range = None;
        for chunk in chunks.iter().filter(|chunk| null_count(chunk) != Some(chunk.num_values())) {
            let statistics = chunk.statistics()?;
            let decode = |bytes: Option<&[u8]>| match (statistics, &self.primitive) {
                // Parquet keeps a small decimal as a little-endian integer.
                (Statistics::Int32(_) | Statistics::Int64(_), PrimitiveType::Decimal { .. }) => {
                    Datum::from_bytes(&bytes?.iter().rev().copied().collect::<Vec<_>>(), &self.primitive).ok()
                }
                _ => Datum::from_bytes(bytes?, &self.primitive).ok().filter(|value| !value.is_nan()),
            };
            range = Some(widen(range, (decode(statistics.min_bytes_opt())?, decode(statistics.max_bytes_opt())?)));
        }
        range
    }
}

fn null_count(chunk: &ColumnChunkMetaData) -> Option<i64> {
    chunk.statistics()?.null_count_opt()?.try_into().ok()
}

fn widen(range: Option<(Datum, Datum)>, (min, max): (Datum, Datum)) -> (Datum, Datum) {
    let Some((lower, upper)) = range else { return (min, max) };
    (if min < lower { min } else { lower }, if max > upper { max } else { upper })
}

impl ColumnMetrics {
    /// Bounds from another writer, who may have cut text short without raising the upper one.
    pub fn between(lower: Option<Datum>, upper: Option<Datum>) -> Self {
        let (lower_bound, upper_bound) =
            (lower.map(|it| cut_down(it, SHORT_BOUND)), upper.and_then(|it| cut_up(it, SHORT_BOUND)));
        Self { lower_bound, upper_bound, ..Self::default() }
    }
}

/// A lower bound of at most `length` characters or bytes.
fn cut_down(value: Datum, length: usize) -> Vec<u8> {
    match value {
        Datum::String(text) => text.chars().take(length).collect::<String>().into(),
        Datum::Bytes(bytes) => bytes.into_iter().take(length).collect(),
        other => other.to_bytes(),
    }
}

/// An upper bound of at most `length` characters or bytes, if there is one: the last that can be is raised by one.
fn cut_up(value: Datum, length: usize) -> Option<Vec<u8>> {
    fn raise<T>(mut units: Vec<T>, next: impl Fn(T) -> Option<T>) -> Option<Vec<T>> {
        loop {
            if let Some(raised) = next(units.pop()?) {
                units.push(raised);
                return Some(units);
            }
        }
    }
    match value {
        Datum::String(text) if text.chars().nth(length).is_some() => {
            let raised = raise(text.chars().take(length).collect(), |last| (last..=char::MAX).nth(1))?;
            Some(String::from_iter(raised).into())
        }
        Datum::Bytes(bytes) if bytes.len() > length => raise(bytes[..length].into(), |last: u8| last.checked_add(1)),
        other => Some(other.to_bytes()),
    }
}

/// Where each row group starts, in ascending order.
pub fn split_offsets(footer: &ParquetMetaData) -> Vec<i64> {
    let start = |chunk: &ColumnChunkMetaData| chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
    let mut offsets: Vec<_> =
        footer.row_groups().iter().filter_map(|group| group.columns().first()).map(start).collect();
    offsets.sort_unstable();
    offsets
}
