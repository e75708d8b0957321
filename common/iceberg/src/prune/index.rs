//! The live files of one manifest, laid out for repeated pruning.

use std::collections::HashMap;

use super::evaluate::{Bound, Domain};
use super::project::partition_column;
use super::stats::trusted_bounds;
use super::{ColumnStats, IndexedFile, Predicate};
use crate::geometry::BoundingBox;
use crate::manifest::for_each_entry;
use crate::{
    ColumnMetrics, DataFile, Datum, FileContent, FileFormat, ManifestFile, PartitionSpec, PrimitiveType, Result, Schema,
};

/// The empty cells that an index may have beyond one for each that is filled.
const FREE_PADDING: usize = 1 << 20;

/// It does not depend on the table's schema, so it stays valid when that changes. It does hold what entries inherit
/// from the manifest list, and of that, `first_row_id` differs before and after an upgrade to v3.
#[derive(Debug)]
pub struct ManifestIndex {
    files: Vec<IndexedFile>,
    columns: HashMap<i32, Column>,
    identity_hashes: Vec<u64>,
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

    fn cell(&self, file: usize) -> &Cell {
        self.cells.get(file).unwrap_or(&Self::UNKNOWN)
    }

    fn bounds(&self, file: usize) -> (Option<&[u8]>, Option<&[u8]>) {
        let bound = |start: usize, length: i32| self.bounds.get(start..start + usize::try_from(length).ok()?);
        let cell = self.cell(file);
        let lower = bound(cell.start, cell.lower_length);
        (lower, bound(cell.start + lower.map_or(0, <[u8]>::len), cell.upper_length))
    }
}

impl ManifestIndex {
    /// Indexes the bytes of a manifest. `spec` is the manifest's own.
    pub fn new(bytes: &[u8], manifest: &ManifestFile, spec: &PartitionSpec) -> Result<Self> {
        let mut index = Self { files: Vec::new(), columns: HashMap::new(), identity_hashes: Vec::new() };
        let mut padding = FREE_PADDING;
        for_each_entry(bytes, manifest, spec, |entry| {
            // Some writers list an index of their own as a data file. A Puffin file holds no rows.
            let is_index = (entry.file.content, entry.file.format) == (FileContent::Data, FileFormat::Puffin);
            if entry.is_live() && !is_index {
                index.push_metrics(&entry.file, &mut padding);
                index.files.push(entry.try_into()?);
            }
            Ok(())
        })?;
        index.identity_hashes = index.files.iter().map(IndexedFile::identity_hash).collect();
        index.identity_hashes.sort_unstable();
        index.files.shrink_to_fit();
        for column in index.columns.values_mut() {
            column.cells.shrink_to_fit();
            column.bounds.shrink_to_fit();
        }
        Ok(index)
    }

    /// `padding` is how many empty cells may yet be made. Metrics that need more are left unknown, which is always
    /// safe, so that files with ever new field ids cannot take memory in proportion to the square of their number.
    fn push_metrics(&mut self, file: &DataFile, padding: &mut usize) {
        for (id, metrics) in file.metrics.iter() {
            // The file lacks such a column, and its rows get a default or a partition value.
            if metrics.value_count == Some(0) && file.record_count > 0 {
                continue;
            }
            let column = self.columns.entry(id).or_default();
            if let Some(left) = padding.checked_sub(self.files.len() - column.cells.len()) {
                *padding = left + 1;
                column.push(self.files.len(), metrics);
            }
        }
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
        let column = |column: &Column| size_of::<Column>() + size_of_val(&*column.cells) + column.bounds.len();
        let parts = self.files.iter().map(IndexedFile::memory_size).chain(self.columns.values().map(column));
        size_of::<Self>() + size_of_val(&*self.identity_hashes) + parts.sum::<usize>()
    }

    /// Of every file, in ascending order.
    pub(crate) fn identity_hashes(&self) -> &[u64] {
        &self.identity_hashes
    }

    /// The lower and upper bound of a field in one file, as they were written.
    pub(crate) fn recorded_bounds(&self, field_id: i32, position: usize) -> (Option<&[u8]>, Option<&[u8]>) {
        self.columns.get(&field_id).map_or((None, None), |column| column.bounds(position))
    }

    /// The statistics of a primitive field outside lists and maps, if any file has metrics for it.
    pub fn column<'a>(&'a self, schema: &'a Schema, field_id: i32) -> Option<IndexedColumn<'a>> {
        let column = self.columns.get(&field_id)?;
        let placed = schema.place(field_id).filter(|placed| !placed.repeated)?;
        let primitive = placed.field.field_type.as_primitive()?;
        Some(IndexedColumn { column, files: &self.files, primitive, optional_parent: placed.optional_parent })
    }

    /// The positions of the files that may hold a matching row, judged by partition value and by column metrics.
    pub fn select(&self, predicate: &Predicate, schema: &Schema, spec: &PartitionSpec) -> Vec<usize> {
        let projected = predicate.project(schema, spec);
        let by_partition = Bound::new(&projected, &|id| partition_column(schema, spec, id));
        let by_metrics = self.metrics_filter(predicate, schema, |_| true);
        let may_match = |(position, file): &(usize, &IndexedFile)| {
            by_partition.may_match(&|(field, primitive)| partition_domain(file.partition.get(*field), primitive))
                && by_metrics(*position)
        };
        self.files.iter().enumerate().filter(may_match).map(|(position, _)| position).collect()
    }

    /// Tells whether the file at a position may hold a matching row, by the metrics of the fields that are `relevant`.
    pub(crate) fn metrics_filter<'a>(
        &'a self,
        predicate: &'a Predicate,
        schema: &'a Schema,
        relevant: impl Fn(i32) -> bool,
    ) -> impl Fn(usize) -> bool {
        let bound = Bound::new(predicate, &|id| self.column(schema, id).filter(|_| relevant(id)));
        move |position| bound.may_match(&|column| column.stats(position).into())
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
    files: &'a [IndexedFile],
    optional_parent: bool,
}

impl IndexedColumn<'_> {
    /// The statistics of the file at a position in the index.
    pub fn stats(&self, position: usize) -> ColumnStats {
        let (cell, (lower, upper)) = (self.column.cell(position), self.column.bounds(position));
        let is_geography = matches!(self.primitive, PrimitiveType::Geography { .. });
        let corners =
            lower.zip(upper).filter(|_| is_geography || matches!(self.primitive, PrimitiveType::Geometry { .. }));
        let area = corners.and_then(|(lower, upper)| BoundingBox::from_bounds(lower, upper, is_geography));
        let (lower, upper) = trusted_bounds(lower, upper, self.primitive);
        let known = |count: i64| (count >= 0).then_some(count);
        // Java missed the nulls that come from a null parent: of floats, which it counted itself, and in ORC files,
        // where it left those rows out of the values too.
        let counts_all_rows = self.files.get(position).is_some_and(|file| file.record_count == cell.value_count);
        let may_miss_nulls = self.optional_parent && (self.primitive.is_floating() || !counts_all_rows);
        ColumnStats {
            lower,
            upper,
            area,
            value_count: known(cell.value_count),
            null_count: known(cell.null_count).filter(|_| !may_miss_nulls),
            nan_count: if self.primitive.is_floating() { known(cell.nan_count) } else { Some(0) },
            size: known(cell.size),
        }
    }
}
