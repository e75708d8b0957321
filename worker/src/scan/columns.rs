//! Finds a table's columns in a file by field id, and supplies those that the file lacks.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field as ArrowField, FieldRef, Fields, SchemaRef};
use calve_iceberg::arrow::{field_id, initial_default, sql_field, with_mapped_ids};
use calve_iceberg::{Field, MappedField, NameMapping, Type, reserved};
use calve_proto::plan::TableFile;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue, exec_err, internal_datafusion_err};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, case, is_not_null, lit};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;

use super::adapt::{Adapt, How};
use super::formats::has_nanoseconds;
use super::nan;
use super::parts::{IsEmpty, Leaf, Needs, Part, is_group};
use crate::{batch_of, external};

type Expr = Arc<dyn PhysicalExpr>;

/// The name of the column of row positions, which comes after a file's own.
pub(super) const POSITION: &str = "$position";

/// The columns to get from a file.
pub(super) struct Wanted<'a> {
    pub(super) fields: &'a [Field],
    /// What some of the fields stand for.
    pub(super) parts: &'a [Part],
    /// The fields, as queries see them.
    pub(super) schema: SchemaRef,
    pub(super) mapping: Option<&'a NameMapping>,
    /// The path and entry of a data file. A delete file has none, and must itself hold all that is wanted.
    pub(super) data: Option<(&'a str, &'a TableFile)>,
}

impl<'a> Wanted<'a> {
    pub(super) fn part(&self, field: &Field) -> Option<&'a Part> {
        Part::behind(field, self.parts)
    }

    /// For each field, the table's column that it is, or is a part of.
    fn columns(&self) -> impl Iterator<Item = &'a Field> {
        self.fields.iter().map(|field| self.part(field).map_or(field, Part::column))
    }
}

pub(super) struct FileColumns {
    decoded: Fields,
    narrowed: Fields,
    leaves: Vec<(usize, Leaf)>,
    needed: Vec<usize>,
    /// Each wanted column, from the file's.
    from_file: Vec<Expr>,
    /// The same, from a batch of the needed ones.
    from_batch: Vec<Expr>,
    schema: SchemaRef,
}

impl FileColumns {
    /// `decoded_as` gives the type in which the format will decode one of the `stored` columns. A format that can
    /// leave out the fields of a struct gives `is_empty`.
    pub(super) fn new(
        stored: &Fields,
        wanted: &Wanted,
        decoded_as: impl Fn(usize, &DataType, &Field) -> DataType,
        is_empty: Option<IsEmpty>,
    ) -> Result<Self> {
        let evident = wanted.mapping.is_none().then(|| evident_mapping(stored, wanted)).flatten();
        let mapped = with_mapped_ids(stored, wanted.mapping.or(evident.as_ref())).map_err(external)?;
        let mut finder =
            Finder { by_id: HashMap::new(), whole: stored, stored: stored.to_vec(), mapped: mapped.to_vec(), wanted };
        for (index, id) in mapped.iter().enumerate().filter_map(|(index, field)| Some((index, field_id(field)?))) {
            if finder.by_id.insert(id, index).is_some() {
                return exec_err!("two of its columns have the field id {id}");
            }
        }
        // Nanoseconds are decoded if any part of a column has them.
        for field in wanted.columns().sorted_by_key(|field| !has_nanoseconds(field)).unique_by(|field| field.id) {
            let Some(&index) = finder.by_id.get(&field.id) else { continue };
            for column in [&mut finder.stored[index], &mut finder.mapped[index]] {
                *column =
                    Arc::new(column.as_ref().clone().with_data_type(decoded_as(index, column.data_type(), field)));
            }
        }
        let (decoded, leaves) = (finder.stored.clone().into(), finder.leaves());
        is_empty.into_iter().for_each(|is_empty| finder.narrow(is_empty));
        let from_file = wanted.fields.iter().zip(wanted.schema.fields()).map(|(field, to)| finder.find(field, to));
        let from_file: Vec<Expr> = from_file.try_collect()?;
        let needed =
            from_file.iter().flat_map(collect_columns).map(|column| column.index()).sorted().dedup().collect_vec();
        let in_batch = |column: &Column| {
            let index = needed.binary_search(&column.index()).ok()?;
            Some(Arc::new(Column::new(column.name(), index)) as Expr)
        };
        let from_batch = from_file.iter().map(|expr| substitute(Arc::clone(expr), in_batch)).try_collect()?;
        Ok(Self {
            decoded,
            narrowed: finder.stored.into(),
            leaves,
            needed,
            from_file,
            from_batch,
            schema: Arc::clone(&wanted.schema),
        })
    }

    /// All of the file's columns, in the types in which they are to be decoded.
    pub(super) fn decoded(&self) -> &Fields {
        &self.decoded
    }

    /// The same, without what the wanted parts have no need of.
    pub(super) fn narrowed(&self) -> &Fields {
        &self.narrowed
    }

    /// The wanted parts that are leaves of the file, by their indexes.
    pub(super) fn leaves(&self) -> &[(usize, Leaf)] {
        &self.leaves
    }

    /// The columns to read, in order. One past the file's last stands for the rows' positions.
    pub(super) fn needed(&self) -> &[usize] {
        &self.needed
    }

    /// A condition on the wanted columns, as one on the file's.
    pub(super) fn in_file_terms(&self, condition: Expr) -> Result<Expr> {
        substitute(condition, |column| self.from_file.get(column.index()).cloned())
    }

    /// Makes the wanted columns from a batch of the needed ones.
    pub(super) fn assemble(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let column = |expr: &Expr| expr.evaluate(batch)?.into_array(rows).map(nan::unified);
        let columns = self.from_batch.iter().map(column).try_collect()?;
        Ok(batch_of(Arc::clone(&self.schema), columns, rows)?)
    }
}

/// For a file with neither ids nor a mapping, which early migrations from Hive left. Java numbers its columns from 1,
/// and other engines go by name. It is read only where the two agree.
fn evident_mapping(stored: &Fields, wanted: &Wanted) -> Option<NameMapping> {
    if stored.iter().any(|column| field_id(column).is_some()) {
        return None;
    }
    let mut mapping = Vec::new();
    for field in wanted.columns() {
        let by_position = usize::try_from(field.id).ok()?.checked_sub(1).filter(|&index| index < stored.len());
        let by_name = stored.iter().position(|column| column.name().eq_ignore_ascii_case(&field.name));
        if by_position != by_name || (by_name.is_some() && field.field_type.as_primitive().is_none()) {
            return None;
        }
        mapping.extend(by_name.map(|index| MappedField::named(field.id, stored[index].name())));
    }
    Some(NameMapping(mapping))
}

fn substitute(expr: Expr, replacement: impl Fn(&Column) -> Option<Expr>) -> Result<Expr> {
    expr.transform_up(|expr| {
        let Some(column) = expr.downcast_ref::<Column>() else { return Ok(Transformed::no(expr)) };
        Ok(Transformed::yes(replacement(column).ok_or_else(|| internal_datafusion_err!("{column} is not read"))?))
    })
    .data()
}

struct Finder<'a> {
    /// The file's columns as it has them, and as they are read.
    whole: &'a Fields,
    stored: Vec<FieldRef>,
    /// The same columns, with the ids that the name mapping adds.
    mapped: Vec<FieldRef>,
    by_id: HashMap<i32, usize>,
    wanted: &'a Wanted<'a>,
}

impl Finder<'_> {
    fn leaves(&self) -> Vec<(usize, Leaf)> {
        let leaf = |(position, field)| {
            let part = self.wanted.part(field)?;
            let index = *self.by_id.get(&part.column().id)?;
            Some((position, Leaf::of(part, index, &self.mapped[index])?))
        };
        self.wanted.fields.iter().enumerate().filter_map(leaf).collect()
    }

    /// Cuts the columns of which parts are wanted down to what is wanted of them in all.
    fn narrow(&mut self, is_empty: IsEmpty) {
        let wanted = self.wanted;
        for id in wanted.fields.iter().filter_map(|field| Some(wanted.part(field)?.column().id)).unique() {
            let Some(&index) = self.by_id.get(&id) else { continue };
            let (mut needs, stored) = (Needs::default(), &self.mapped[index]);
            for (field, _) in wanted.fields.iter().zip(wanted.columns()).filter(|(_, column)| column.id == id) {
                match wanted.part(field) {
                    Some(part) => needs.add_part(stored, part, &|route| is_empty(&[&[index], route].concat())),
                    None => needs.add_field(stored, field),
                }
            }
            (self.stored[index], self.mapped[index]) = (needs.cut(&self.stored[index]), needs.cut(stored));
        }
    }

    fn part(&self, part: &Part, to: &FieldRef) -> Result<Expr> {
        let column = match self.by_id.get(&part.column().id).map(|&index| (index, &self.mapped[index])) {
            Some((index, stored)) if part.is_of_variant() && is_group(self.whole[index].data_type()) => {
                Arc::new(Column::new(stored.name(), index))
            }
            _ => self.find(part.column(), &Arc::new(sql_field(part.column()).map_err(external)?))?,
        };
        Ok(Arc::new(Adapt { column, how: How::Take(part.clone()), output: Arc::clone(to) }))
    }

    fn find(&self, field: &Field, to: &FieldRef) -> Result<Expr> {
        if let Some(part) = self.wanted.part(field) {
            return self.part(part, to);
        }
        let Some((path, file)) = self.wanted.data else {
            return match self.by_id.get(&field.id) {
                Some(&index) if holds(&self.mapped[index], field) => Ok(self.column(index, field, to)),
                _ => exec_err!("it lacks the column {}, which says what is deleted", field.name),
            };
        };
        let position = || Arc::new(Column::new(POSITION, self.stored.len())) as Expr;
        let inherited = match (field.id, file.first_row_id) {
            (reserved::FILE, _) => return Ok(lit(ScalarValue::Utf8View(Some(path.to_owned())))),
            (reserved::POS, _) => return Ok(position()),
            // A snapshot from before the upgrade to version 3 has no lineage.
            (reserved::ROW_ID | reserved::LAST_UPDATED_SEQUENCE_NUMBER, None) => {
                return Ok(lit(ScalarValue::Int64(None)));
            }
            (reserved::ROW_ID, Some(first)) => Arc::new(BinaryExpr::new(position(), Operator::Plus, lit(first))),
            (reserved::LAST_UPDATED_SEQUENCE_NUMBER, Some(_)) => lit(file.sequence_number),
            _ => return self.table_column(field, to, file),
        };
        let Some(&index) = self.by_id.get(&field.id) else { return Ok(inherited) };
        let stored = self.column(index, field, to);
        case(None, vec![(is_not_null(Arc::clone(&stored))?, stored)], Some(inherited))
    }

    /// The specification's order: the file's own id, an identity partition value, the name mapping, the default.
    fn table_column(&self, field: &Field, to: &FieldRef, file: &TableFile) -> Result<Expr> {
        let mut field = field.clone();
        default_to_partition(&mut field, &file.partition)?;
        let is_preferred =
            |&&index: &&usize| field_id(&self.stored[index]).is_some() || !file.partition.contains_key(&field.id);
        match self.by_id.get(&field.id).filter(is_preferred) {
            Some(&index) => Ok(self.column(index, &field, to)),
            None => Ok(lit(ScalarValue::try_from_array(&initial_default(&field, 1).map_err(external)?, 0)?)),
        }
    }

    fn column(&self, index: usize, field: &Field, to: &FieldRef) -> Expr {
        let stored = &self.mapped[index];
        let column = Arc::new(Column::new(stored.name(), index));
        let cast = |column| Arc::new(CastExpr::new(column, to.data_type().clone(), None));
        match (stored.data_type(), to.data_type()) {
            (from, to) if from == to && !to.is_nested() => column,
            // Pruning sees through DataFusion's own cast, so the conversions that keep every value use it.
            (DataType::Int32, DataType::Int64) | (DataType::Float32, DataType::Float64) => cast(column),
            (DataType::Timestamp(from, Some(_)), DataType::Timestamp(to, Some(_))) if from == to => cast(column),
            _ => {
                let how = How::Evolve { stored: Arc::clone(stored), field: field.clone() };
                Arc::new(Adapt { column, how, output: Arc::clone(to) })
            }
        }
    }
}

/// Makes the file's identity partition values stand in for the fields that it lacks.
fn default_to_partition(field: &mut Field, partition: &HashMap<i32, String>) -> Result<()> {
    if let Some(value) = partition.get(&field.id) {
        field.initial_default = Some(serde_json::from_str(value).map_err(external)?);
    }
    match &mut field.field_type {
        Type::Struct(inner) => inner.fields.iter_mut().try_for_each(|field| default_to_partition(field, partition)),
        _ => Ok(()),
    }
}

/// Whether a stored column has every field within `field`.
fn holds(stored: &ArrowField, field: &Field) -> bool {
    let (Type::Struct(wanted), DataType::Struct(stored)) = (&field.field_type, stored.data_type()) else { return true };
    wanted.fields.iter().all(|field| stored.iter().any(|it| field_id(it) == Some(field.id) && holds(it, field)))
}
