//! The live files of one manifest, laid out for repeated pruning.

use std::collections::HashMap;

use super::evaluate::{Bound, Domain};
use super::project::partition_column;
use super::stats::trusted_bounds;
use super::{ColumnStats, Predicate};
use crate::manifest::for_each_entry;
use crate::{
    ColumnMetrics, DataFile, Datum, FileContent, FileFormat, ManifestEntry, ManifestFile, PartitionSpec, PrimitiveType,
    Result, Schema,
};

/// It does not depend on the table's schema, so it stays valid when that changes. It does hold what entries inherit
/// from the manifest list, and of that, `first_row_id` differs before and after an upgrade to v3.
#[derive(Debug)]
pub struct ManifestIndex {
    files: Vec<IndexedFile>,
    columns: HashMap<i32, Column>,
}

/// A live file, less its column metrics.
#[derive(Clone, Debug, PartialEq)]
pub struct IndexedFile {
    pub path: String,
    pub content: FileContent,
    pub format: FileFormat,
    /// In bytes.
    pub size: i64,
    pub record_count: i64,
    /// In the types that the fields had when the manifest was written: see [`Datum::promote`].
    pub partition: Vec<Option<Datum>>,
    /// Ascending and within the file, or else empty.
    pub split_offsets: Vec<i64>,
    /// The data sequence number.
    pub sequence_number: i64,
    pub first_row_id: Option<i64>,
    pub sort_order_id: Option<i32>,
}

/// One field's metrics for every file, up to the last that has any.
#[derive(Debug, Default)]
struct Column {
    cells: Vec<Cell>,
    bounds: Vec<u8>,
}

/// Negative numbers stand for unknown.
#[derive(Clone, Copy, Debug)]
struct Cell {
    size: i64,
    value_count: i64,
    null_count: i64,
    nan_count: i64,
    /// Where in [`Column::bounds`] the lower bound starts. The upper follows it.
    start: usize,
    lower_length: i32,
    upper_length: i32,
}

impl Column {
    const UNKNOWN: Cell =
        Cell { size: -1, value_count: -1, null_count: -1, nan_count: -1, start: 0, lower_length: -1, upper_length: -1 };

    fn push(&mut self, file: usize, metrics: &ColumnMetrics) {
        let start = self.bounds.len();
        let [lower_length, upper_length] = [&metrics.lower_bound, &metrics.upper_bound].map(|bound| {
            let Some((bytes, Ok(length))) = bound.as_ref().map(|bytes| (bytes, bytes.len().try_into())) else {
                return -1;
            };
            self.bounds.extend(bytes);
            length
        });
        let [size, value_count, null_count, nan_count] =
            [metrics.size, metrics.value_count, metrics.null_count, metrics.nan_count].map(|count| count.unwrap_or(-1));
        self.cells.resize(file, Self::UNKNOWN);
        self.cells.push(Cell { size, value_count, null_count, nan_count, start, lower_length, upper_length });
    }

    fn bound(&self, start: usize, length: i32) -> Option<&[u8]> {
        self.bounds.get(start..start + usize::try_from(length).ok()?)
    }
}

impl ManifestIndex {
    /// Indexes the bytes of a manifest. `spec` is the manifest's own.
    pub fn new(bytes: &[u8], manifest: &ManifestFile, spec: &PartitionSpec) -> Result<Self> {
        let mut index = Self { files: Vec::new(), columns: HashMap::new() };
        for_each_entry(bytes, manifest, spec, |entry| {
            if entry.is_live() {
                index.push(entry);
            }
            Ok(())
        })?;
        index.files.shrink_to_fit();
        for column in index.columns.values_mut() {
            column.cells.shrink_to_fit();
            column.bounds.shrink_to_fit();
        }
        Ok(index)
    }

    fn push(&mut self, entry: ManifestEntry) {
        let DataFile { path, content, format, size, record_count, partition, mut split_offsets, metrics, .. } =
            entry.file;
        for (id, column) in metrics.iter() {
            self.columns.entry(id).or_default().push(self.files.len(), column);
        }
        if !split_offsets.is_sorted_by(|a, b| a < b) || split_offsets.iter().any(|offset| !(0..size).contains(offset)) {
            split_offsets.clear();
        }
        self.files.push(IndexedFile {
            path,
            content,
            format,
            size,
            record_count,
            partition,
            split_offsets,
            sequence_number: entry.sequence_number.unwrap_or(0),
            first_row_id: entry.file.first_row_id,
            sort_order_id: entry.file.sort_order_id,
        });
    }

    pub fn len(&self) -> usize {
        self.files.len()
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn files(&self) -> &[IndexedFile] {
        &self.files
    }

    /// The file at a position that [`Self::select`] gave.
    pub fn file(&self, position: usize) -> &IndexedFile {
        &self.files[position]
    }

    /// The bytes held, for a cache to weigh.
    pub fn memory_size(&self) -> usize {
        let value = |value: &Datum| match value {
            Datum::String(text) => text.len(),
            Datum::Bytes(bytes) => bytes.len(),
            _ => 0,
        };
        let file = |file: &IndexedFile| {
            let partition = size_of_val(&*file.partition) + file.partition.iter().flatten().map(value).sum::<usize>();
            size_of::<IndexedFile>() + file.path.len() + size_of_val(&*file.split_offsets) + partition
        };
        let column = |column: &Column| size_of::<Column>() + size_of_val(&*column.cells) + column.bounds.len();
        size_of::<Self>() + self.files.iter().map(file).chain(self.columns.values().map(column)).sum::<usize>()
    }

    /// The statistics of a primitive field outside lists and maps, if any file has metrics for it.
    pub fn column<'a>(&'a self, schema: &'a Schema, field_id: i32) -> Option<IndexedColumn<'a>> {
        let column = self.columns.get(&field_id)?;
        let placed = schema.place(field_id).filter(|placed| !placed.repeated)?;
        let primitive = placed.field.field_type.as_primitive()?;
        Some(IndexedColumn { column, primitive, may_miss_nulls: primitive.is_floating() && placed.optional_parent })
    }

    /// The positions of the files that may hold a matching row, judged by partition value and by column metrics.
    pub fn select(&self, predicate: &Predicate, schema: &Schema, spec: &PartitionSpec) -> Vec<usize> {
        let projected = predicate.project(schema, spec);
        let by_partition = Bound::new(&projected, &|id| partition_column(schema, spec, id));
        let by_metrics = Bound::new(predicate, &|id| self.column(schema, id));
        let may_match = |(position, file): &(usize, &IndexedFile)| {
            by_partition.may_match(&|(field, primitive)| partition_domain(file.partition.get(*field), primitive))
                && by_metrics.may_match(&|column| column.stats(*position).into())
        };
        self.files.iter().enumerate().filter(may_match).map(|(position, _)| position).collect()
    }
}

fn partition_domain(value: Option<&Option<Datum>>, primitive: &PrimitiveType) -> Domain {
    match value.map(|value| value.clone().map(|value| value.promote(primitive))) {
        Some(None) => Domain::exactly(None),
        Some(Some(promoted @ Some(_))) => Domain::exactly(promoted),
        None | Some(Some(None)) => Domain::ANYTHING,
    }
}

/// One column of a [`ManifestIndex`], read as its type in some schema.
#[derive(Clone, Copy, Debug)]
pub struct IndexedColumn<'a> {
    column: &'a Column,
    primitive: &'a PrimitiveType,
    /// Java counted the nulls of floats itself, and missed those whose parent struct is null.
    may_miss_nulls: bool,
}

impl IndexedColumn<'_> {
    /// The statistics of the file at a position in the index.
    pub fn stats(&self, position: usize) -> ColumnStats {
        let cell = self.column.cells.get(position).unwrap_or(&Column::UNKNOWN);
        let lower = self.column.bound(cell.start, cell.lower_length);
        let upper = self.column.bound(cell.start + lower.map_or(0, <[u8]>::len), cell.upper_length);
        let (lower, upper) = trusted_bounds(lower, upper, self.primitive);
        let known = |count: i64| (count >= 0).then_some(count);
        ColumnStats {
            lower,
            upper,
            value_count: known(cell.value_count),
            null_count: known(cell.null_count).filter(|_| !self.may_miss_nulls),
            nan_count: if self.primitive.is_floating() { known(cell.nan_count) } else { Some(0) },
            size: known(cell.size),
        }
    }
}
