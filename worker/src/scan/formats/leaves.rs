//! What a Parquet footer says of the leaves of nested columns, by which DataFusion's source skips nothing.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt64Array};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result, ScalarValue};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::PhysicalExpr;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::RowGroupMetaData;

use super::{Group, ParquetFile};
use crate::scan::parts::{Leaf, exactly, typed_values};

impl ParquetFile {
    /// Whether the file has only nulls in the leaf at a route.
    pub(in crate::scan) fn is_empty_at(&self, route: &[usize]) -> bool {
        let groups = self.footer.metadata.row_groups();
        self.leaf(route).is_some_and(|(leaf, _)| groups.iter().all(|group| is_empty(group, leaf)))
    }

    /// Those of the groups whose statistics do not rule out `hint`. The `leaves` are of columns of `schema`.
    pub(in crate::scan) fn matching_parts(
        &self,
        mut groups: Vec<Group>,
        hint: Arc<dyn PhysicalExpr>,
        schema: &SchemaRef,
        leaves: &[(usize, Leaf)],
    ) -> Result<Vec<Group>> {
        let bounds = leaves.iter().filter_map(|(column, leaf)| {
            let field = schema.field(*column);
            Some((field.name().as_str(), self.bounds(leaf, field.data_type())?))
        });
        let known = Groups { groups: self.footer.metadata.row_groups(), bounds: bounds.collect() };
        // A row group has bounds only if there is nothing in it to cast.
        let typed_only = |expr| Ok(typed_values(&expr).map_or(Transformed::no(expr), Transformed::yes));
        let builder = PruningPredicateBuilder::new().with_file_schema(Arc::clone(schema));
        // What cannot be judged by bounds is left to the filter.
        if let Some(Ok(kept)) = builder.build(hint.transform_up(typed_only).data()?).map(|it| it.prune(&known)) {
            groups.retain(|group| kept.get(group.index) != Some(&false));
        }
        Ok(groups)
    }

    /// The number and the field of the leaf at a route.
    fn leaf(&self, route: &[usize]) -> Option<(usize, &FieldRef)> {
        let (mut level, mut before, mut found) = (Some(self.fields()), 0, None);
        for &position in route {
            let field = level?.get(position)?;
            before += level?[..position].iter().map(count_leaves).sum::<usize>();
            level = if let DataType::Struct(children) = field.data_type() { Some(children) } else { None };
            found = Some(field);
        }
        let field = found.filter(|field| !field.data_type().is_nested())?;
        let stored = self.footer.metadata.file_metadata().schema_descr().columns().get(before)?;
        (stored.name() == field.name() && stored.path().parts().len() == route.len()).then_some((before, field))
    }

    fn bounds(&self, leaf: &Leaf, to: &DataType) -> Option<Bounds> {
        // The bounds of floats leave NaN out.
        let (number, field) =
            self.leaf(&leaf.route).filter(|_| self.can_prune_by(leaf.route[0]) && !to.is_floating())?;
        let others = match &leaf.others {
            Some(route) => Some(self.leaf(route)?.0),
            None => None,
        };
        let (groups, schema) = (self.footer.metadata.row_groups(), self.footer.metadata.file_metadata().schema_descr());
        let is_mixed = |group| others.is_some_and(|others| !is_empty(group, others));
        let mixed = BooleanArray::from(groups.iter().map(is_mixed).collect::<Vec<_>>());
        let converted = |bounds: ArrayRef| {
            let bounds = match (bounds.data_type(), to) {
                (from, to) if from == to => bounds,
                (DataType::Timestamp(from, Some(_)), DataType::Timestamp(unit, Some(_))) if from == unit => {
                    cast(&bounds, to).ok()?
                }
                _ => exactly(&bounds, to)?,
            };
            nullif(&bounds, &mixed).ok()
        };
        let stored = StatisticsConverter::from_column_index(number, field, schema).ok()?;
        let least = converted(stored.row_group_mins(groups).ok()?)?;
        let most = converted(stored.row_group_maxes(groups).ok()?)?;
        let nulls = groups.iter().enumerate().map(|(at, group)| {
            // A value that does not fit the type may be cast to null.
            let all_fit = (least.is_valid(at) && most.is_valid(at)) || (is_empty(group, number) && !mixed.value(at));
            null_count(group, number).filter(|_| all_fit)
        });
        Some(Bounds { nulls: Arc::new(nulls.collect::<UInt64Array>()), least, most })
    }
}

fn count_leaves(field: &FieldRef) -> usize {
    match field.data_type() {
        DataType::Struct(children) => children.iter().map(count_leaves).sum(),
        DataType::List(item) | DataType::Map(item, _) => count_leaves(item),
        _ => 1,
    }
}

fn null_count(group: &RowGroupMetaData, leaf: usize) -> Option<u64> {
    group.columns().get(leaf)?.statistics()?.null_count_opt()
}

fn is_empty(group: &RowGroupMetaData, leaf: usize) -> bool {
    null_count(group, leaf) == Some(group.num_rows() as u64)
}

/// With a value for each row group, or null where it is not known.
struct Bounds {
    least: ArrayRef,
    most: ArrayRef,
    nulls: ArrayRef,
}

struct Groups<'a> {
    groups: &'a [RowGroupMetaData],
    bounds: HashMap<&'a str, Bounds>,
}

impl PruningStatistics for Groups<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds.get(column.name()).map(|bounds| Arc::clone(&bounds.least))
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds.get(column.name()).map(|bounds| Arc::clone(&bounds.most))
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds.get(column.name()).map(|bounds| Arc::clone(&bounds.nulls))
    }

    fn num_containers(&self) -> usize {
        self.groups.len()
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(self.groups.iter().map(|group| group.num_rows() as u64))))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
