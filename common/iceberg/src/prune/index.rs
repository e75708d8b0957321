//! The live files of one manifest, laid out for repeated pruning.

use std::collections::HashMap;
use std::sync::Arc;

use super::columns::{Column, ColumnsBuilder};
use super::evaluate::{Bound, Domain};
use super::project::partition_column;
use super::stats::{trusted_bounds, whole_bounds};
use super::{ColumnStats, IndexedFile, Op, Predicate};
use crate::geometry::BoundingBox;
use crate::manifest::{Identities, for_each_bare_entry};
use crate::{Datum, FileContent, FileFormat, ManifestFile, PartitionSpec, PrimitiveType, Result, Schema};

/// The most files to make room for on the word of a manifest list.
const MOST_RESERVED: i64 = 1 << 17;

/// It does not depend on the table's schema, so it stays valid when that changes. It does hold what entries inherit
/// from the manifest list, and of that, `first_row_id` differs before and after an upgrade to v3.
#[derive(Debug)]
pub struct ManifestIndex {
    files: Vec<IndexedFile>,
    columns: HashMap<i32, Column>,
    identities: Arc<Identities>,
}

impl ManifestIndex {
    /// Indexes the bytes of a manifest. `spec` is the manifest's own.
    pub fn new(bytes: &[u8], manifest: &ManifestFile, spec: &PartitionSpec) -> Result<Self> {
        let listed = manifest.live_files().unwrap_or(0).clamp(0, MOST_RESERVED) as usize;
        let (mut files, mut columns) = (Vec::<IndexedFile>::with_capacity(listed), ColumnsBuilder::new());
        for_each_bare_entry(bytes, manifest, spec, |entry, metrics| {
            // Some writers list an index of their own as a data file. A Puffin file holds no rows.
            let is_index = (entry.file.content, entry.file.format) == (FileContent::Data, FileFormat::Puffin);
            if entry.is_live() && !is_index {
                columns.push(metrics, entry.file.record_count);
                files.push(entry.try_into()?);
            }
            Ok(())
        })?;
        files.shrink_to_fit();
        Ok(Self { identities: Identities::of(&files), files, columns: columns.finish() })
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
        let parts =
            self.files.iter().map(IndexedFile::memory_size).chain(self.columns.values().map(Column::memory_size));
        size_of::<Self>() + size_of::<u64>() * self.len() + parts.sum::<usize>()
    }

    pub(crate) fn identities(&self) -> &Arc<Identities> {
        &self.identities
    }

    /// The lower and upper bound of a field in one file, as they were written.
    pub(crate) fn recorded_bounds(&self, field_id: i32, position: usize) -> (Option<&[u8]>, Option<&[u8]>) {
        self.columns
            .get(&field_id)
            .map_or((None, None), |column| (column.lower.get(position), column.upper.get(position)))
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
        let mut positions: Vec<usize> = (0..self.files.len()).collect();
        self.drop_by_whole_numbers(predicate, schema, &mut positions);
        positions.retain(|&position| {
            let partition = &self.files[position].partition;
            by_partition.may_match(&|(field, primitive)| partition_domain(partition.get(*field), primitive))
                && by_metrics(position)
        });
        positions
    }

    /// A quick first pass for the commonest filter, a key or a time that is compared with a constant.
    fn drop_by_whole_numbers(&self, predicate: &Predicate, schema: &Schema, positions: &mut Vec<usize>) {
        let (field_id, op, value) = match predicate {
            Predicate::And(parts) => {
                return parts.iter().for_each(|part| self.drop_by_whole_numbers(part, schema, positions));
            }
            Predicate::Compare { field_id, op, value: Datum::Long(value) } => (field_id, op, *value),
            Predicate::Compare { field_id, op, value: Datum::Int(value) } => (field_id, op, i64::from(*value)),
            _ => return,
        };
        let (least, most) = match op {
            Op::Eq => (value, value),
            Op::Lt | Op::LtEq => (i64::MIN, value),
            Op::Gt | Op::GtEq => (value, i64::MAX),
            Op::NotEq => return,
        };
        let Some(IndexedColumn { column, primitive, .. }) = self.column(schema, *field_id) else { return };
        positions.retain(|&position| {
            let bounds = whole_bounds(column.lower.get(position), column.upper.get(position), primitive);
            bounds.is_none_or(|(lower, upper)| (lower <= most) & (least <= upper))
        });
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
    #[inline(always)]
    pub fn stats(&self, position: usize) -> ColumnStats {
        let Column { sizes, value_counts, null_counts, nan_counts, lower, upper } = self.column;
        let (lower, upper, value_count) = (lower.get(position), upper.get(position), value_counts.get(position));
        let is_geography = matches!(self.primitive, PrimitiveType::Geography { .. });
        let corners =
            lower.zip(upper).filter(|_| is_geography || matches!(self.primitive, PrimitiveType::Geometry { .. }));
        let area = corners.and_then(|(lower, upper)| BoundingBox::from_bounds(lower, upper, is_geography));
        let (lower, upper) = trusted_bounds(lower, upper, self.primitive);
        let known = |count: i64| (count >= 0).then_some(count);
        // Java missed the nulls that come from a null parent: of floats, which it counted itself, and in ORC files,
        // where it left those rows out of the values too.
        let counts_all_rows = || self.files.get(position).is_some_and(|file| file.record_count == value_count);
        let may_miss_nulls = self.optional_parent && (self.primitive.is_floating() || !counts_all_rows());
        ColumnStats {
            lower,
            upper,
            area,
            value_count: known(value_count),
            null_count: known(null_counts.get(position)).filter(|_| !may_miss_nulls),
            nan_count: if self.primitive.is_floating() { known(nan_counts.get(position)) } else { Some(0) },
            size: known(sizes.get(position)),
        }
    }
}
