//! Where a table's rows belong: their types, their partition, and their order within a file.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, is_null, nullif, take_record_batch};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use calve_iceberg::arrow::{Shredding, conform, is_variant, storage_schema};
use calve_iceberg::file_name::{Marks, Run, filter_bits};
use calve_iceberg::properties::{
    BLOOM_FILTER_PREFIX, METRICS_COLUMN_PREFIX, METRICS_DEFAULT, bloom_filters, shredding_sample,
};
use calve_iceberg::{
    Datum, Field, NullOrder, PartitionSpec, Properties, Schema, SortDirection, SortOrder, TableMetadata, Transform,
    reserved,
};
use calve_proto::plan as pb;
use datafusion::common::{HashMap, Result, exec_datafusion_err};

use super::curve;
use crate::external;

#[derive(Debug, Clone)]
pub struct Layout {
    pub(super) schema: Schema,
    pub(super) spec: PartitionSpec,
    pub(super) order: SortOrder,
    pub(super) location: String,
    pub(super) properties: Properties,
    pub(super) stored: SchemaRef,
    /// How many rows decide how a file's variants are shredded. With none, they are not.
    pub(super) sample_rows: usize,
    /// The fields that get Bloom filters, each with its share of false positives.
    pub(super) filters: Vec<(i32, f64)>,
    pub(super) rewriting: Option<pb::Rewriting>,
}

/// The rows of one batch that share a partition.
pub(super) struct Group {
    /// Equal for equal partitions, in every process.
    pub(super) key: Box<[u8]>,
    pub(super) partition: Vec<Option<Datum>>,
    pub(super) rows: Vec<u32>,
}

impl Group {
    pub(super) fn take(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        Ok(match (self.rows.first(), self.rows.last()) {
            (Some(&first), Some(&last)) if (last - first) as usize + 1 == self.rows.len() => {
                batch.slice(first as usize, self.rows.len())
            }
            _ => take_record_batch(batch, &UInt32Array::from(self.rows.clone()))?,
        })
    }
}

impl Layout {
    pub(super) fn new(
        schema: Schema,
        spec: PartitionSpec,
        order: SortOrder,
        location: String,
        properties: Properties,
    ) -> Result<Arc<Self>> {
        let stored = Arc::new(storage_schema(&schema).map_err(external)?);
        let sample_rows = match stored.fields().iter().any(|field| is_variant(field.data_type())) {
            true => shredding_sample(&properties).map_err(external)?.unwrap_or(0),
            false => 0,
        };
        let (filters, rewriting) = (bloom_filters(&properties, &schema), None);
        Ok(Arc::new(Self { schema, spec, order, location, properties, stored, sample_rows, filters, rewriting }))
    }

    /// How many columns a file may come to have.
    pub(super) fn most_file_columns(&self) -> usize {
        let shredded = self.stored.fields().iter().filter(|it| self.sample_rows > 0 && is_variant(it.data_type()));
        self.stored.flattened_fields().len().max(1) + shredded.count() * Shredding::MOST_COLUMNS
    }

    /// `properties` are the table's, with what it inherits.
    pub fn of(table: &TableMetadata, properties: Properties) -> Result<Arc<Self>> {
        Self::new(
            Schema::clone(table.current_schema()),
            PartitionSpec::clone(table.default_spec()),
            SortOrder::clone(table.default_sort_order()),
            table.location().to_owned(),
            properties,
        )
    }

    pub fn columns(&self) -> &[Field] {
        self.schema.fields()
    }

    /// The same, with the columns of row lineage after the table's own.
    pub fn with_lineage(&self) -> Result<Arc<Self>> {
        let (mut fields, mut properties) = (self.schema.fields().to_vec(), self.properties.clone());
        for mut field in reserved::lineage_columns() {
            // A column of the table may have the name. Readers go by the id, but fail on a name that a file has twice.
            while self.schema.field_by_name(&field.name).is_some() {
                field.name.push('_');
            }
            // Bounds would leave out the values that nulls inherit.
            properties.insert(format!("{METRICS_COLUMN_PREFIX}{}", field.name), "none".to_owned());
            fields.push(field);
        }
        let schema = Schema::new(self.schema.id(), fields);
        Self::new(schema, self.spec.clone(), self.order.clone(), self.location.clone(), properties)
    }

    /// The same, for upkeep.
    pub fn rewriting(&self, rewriting: pb::Rewriting) -> Arc<Self> {
        Arc::new(Self { rewriting: Some(rewriting), ..self.clone() })
    }

    pub(super) fn is_paced(&self) -> bool {
        self.rewriting.as_ref().is_some_and(|it| it.is_paced)
    }

    fn axes(&self) -> &[pb::CurveAxis] {
        self.rewriting.as_ref().map_or(&[], |it| &it.curve)
    }

    /// The table's columns that hold the keys of its order.
    pub fn key_columns(&self) -> Vec<&Field> {
        let holds_key = |column: &&Field| {
            self.order.fields.iter().any(|key| self.schema.lineage(key.source_id).first() == Some(column))
        };
        self.schema.fields().iter().filter(holds_key).collect()
    }

    /// A curve through the keys, fitted to a sample of [`Self::key_columns`].
    pub fn curve(&self, sample: &RecordBatch) -> Result<Vec<pb::CurveAxis>> {
        let columns = sample.columns().iter().zip(self.key_columns());
        let columns = columns.map(|(column, field)| Ok((&field.name, conform(column, field).map_err(external)?)));
        let sample = RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?;
        self.keys(&sample)?.iter().take(curve::MOST_AXES).map(curve::axis).collect()
    }

    /// For a file of an unpartitioned table that is copied, and not written.
    pub fn location_for_copy(&self) -> String {
        format!(
            "{}/data/{}",
            self.location.trim_end_matches('/'),
            Marks { run: None, filters: filter_bits([].into_iter()) }.new_name()
        )
    }

    pub(super) fn new_file_name(&self) -> String {
        let filters = filter_bits(self.filters.iter().map(|(id, _)| *id));
        Marks { run: self.rewriting.as_ref().and_then(|it| Run::parse(&it.run)), filters }.new_name()
    }

    /// Other engines may count on a file's order, and a curve is none that they know.
    pub(super) fn sort_order_id(&self) -> Option<i32> {
        self.axes().is_empty().then_some(self.order.order_id)
    }

    /// For the table's position delete files. Readers tell a file's one target by the whole bounds of its paths.
    pub(super) fn for_position_deletes(&self) -> Result<Arc<Self>> {
        let mut properties = self.properties.clone();
        properties.retain(|name, _| !name.starts_with(METRICS_COLUMN_PREFIX) && !name.starts_with(BLOOM_FILTER_PREFIX));
        properties.insert(METRICS_DEFAULT.to_owned(), "full".to_owned());
        let schema = Schema::new(0, reserved::position_delete_columns());
        Self::new(schema, PartitionSpec::unpartitioned(), SortOrder::unsorted(), self.location.clone(), properties)
    }

    pub(crate) fn to_proto(&self) -> Result<pb::Layout> {
        Ok(pb::Layout {
            schema: serde_json::to_string(&self.schema).map_err(external)?,
            partition_spec: serde_json::to_string(&self.spec).map_err(external)?,
            sort_order: serde_json::to_string(&self.order).map_err(external)?,
            location: self.location.clone(),
            properties: self.properties.clone().into_iter().collect(),
            rewriting: self.rewriting.clone(),
        })
    }

    pub(crate) fn from_proto(layout: pb::Layout) -> Result<Arc<Self>> {
        let plain = Self::new(
            serde_json::from_str(&layout.schema).map_err(external)?,
            serde_json::from_str(&layout.partition_spec).map_err(external)?,
            serde_json::from_str(&layout.sort_order).map_err(external)?,
            layout.location,
            layout.properties.into_iter().collect(),
        )?;
        Ok(layout.rewriting.map(|it| plain.rewriting(it)).unwrap_or(plain))
    }

    /// The table's columns, which come first in `columns`, as they are stored. A value that does not fit is an error.
    pub(super) fn conform(&self, columns: &[ArrayRef]) -> Result<RecordBatch> {
        let columns = columns.iter().zip(self.schema.fields()).map(|(column, field)| conform(column, field));
        Ok(RecordBatch::try_new(Arc::clone(&self.stored), columns.collect::<Result<_, _>>().map_err(external)?)?)
    }

    /// Divides a conformed batch by partition, in the order in which the partitions first appear.
    pub(super) fn groups(&self, batch: &RecordBatch) -> Result<Vec<Group>> {
        let values = self.partition_values(batch)?;
        if values.is_empty() {
            return Ok(vec![Group {
                key: Box::default(),
                partition: Vec::new(),
                rows: (0..batch.num_rows() as u32).collect(),
            }]);
        }
        let converter =
            RowConverter::new(values.iter().map(|value| SortField::new(value.data_type().clone())).collect())?;
        let keys = converter.convert_columns(&values)?;
        let mut groups: Vec<Group> = Vec::new();
        let mut positions = HashMap::new();
        for (row, key) in keys.iter().enumerate() {
            let position = *positions.entry(key).or_insert_with(|| {
                let partition = values.iter().map(|value| Datum::from_array(value, row)).collect();
                groups.push(Group { key: key.data().into(), partition, rows: Vec::new() });
                groups.len() - 1
            });
            groups[position].rows.push(row as u32);
        }
        Ok(groups)
    }

    /// The columns by which conformed rows sort into their partitions, and within those into the table's order.
    pub(super) fn sort_keys(&self, batch: &RecordBatch) -> Result<Vec<(ArrayRef, SortOptions)>> {
        let (mut leading, keys) = (self.partition_values(batch)?, self.keys(batch)?);
        if !self.axes().is_empty() {
            leading.push(curve::places(self.axes(), &keys)?);
        }
        let options = self.order.fields.iter().map(|field| {
            SortOptions::new(field.direction == SortDirection::Descending, field.null_order == NullOrder::First)
        });
        Ok(leading
            .into_iter()
            .map(|values| (values, SortOptions::default()))
            .chain(keys.into_iter().zip(options))
            .collect())
    }

    fn keys(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.order.fields.iter().map(|field| self.transformed(batch, field.source_id, &field.transform)).collect()
    }

    fn partition_values(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.spec.fields.iter().map(|field| self.transformed(batch, field.source_id, &field.transform)).collect()
    }

    fn transformed(&self, batch: &RecordBatch, source_id: i32, transform: &Transform) -> Result<ArrayRef> {
        let mut column: Option<ArrayRef> = None;
        for field in self.schema.lineage(source_id) {
            column = match &column {
                None => batch.column_by_name(&field.name).cloned(),
                // Beneath a null struct a field's slot may hold anything, yet its value is null.
                Some(parent) => match parent.as_struct_opt().and_then(|fields| fields.column_by_name(&field.name)) {
                    Some(child) => Some(nullif(child, &is_null(parent)?)?),
                    None => return Err(exec_datafusion_err!("field {} is inside a list or a map", field.name)),
                },
            };
        }
        let column = column.ok_or_else(|| exec_datafusion_err!("the table has no field with id {source_id}"))?;
        transform.apply_array(&column).map_err(external)
    }
}
