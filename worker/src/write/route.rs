//! Gives each row the key by which it is shuffled to a writer: its partition's, until that partition is hot.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaBuilder, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use futures::StreamExt;

use super::{Layout, report};
use crate::{Operator, UnaryExec};

const KEY: &str = "$writer";

/// A stream sends this many rows of a partition to one writer, then moves on to another. So a small partition makes
/// one file, and a large one keeps every writer busy.
const ROWS_PER_TURN: u64 = 1 << 20;

/// Rows are counted in this many slots, whatever the number of partitions. Two that share one only turn sooner.
const SLOTS: usize = 1 << 14;

pub(crate) type RouteExec = UnaryExec<Route>;

#[derive(Debug, Clone)]
pub(crate) struct Route(pub(crate) Arc<Layout>);

impl Operator for Route {
    const NAME: &str = "RouteExec";

    fn schema(&self, input: &Schema) -> SchemaRef {
        let stored = self.0.stored.fields();
        let rows = if report::is_carried(input, stored.len()) { input.fields() } else { stored };
        let mut schema = SchemaBuilder::from(rows);
        schema.push(Field::new(KEY, DataType::UInt64, false));
        Arc::new(schema.finish())
    }

    fn details(&self) -> Option<String> {
        let names: Vec<_> = self.0.spec.fields.iter().map(|field| field.name.as_str()).collect();
        Some(format!("partition=[{}]", names.join(", ")))
    }

    fn execute(node: &RouteExec, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (layout, schema, mut sent) = (Arc::clone(&node.operator.0), node.schema(), vec![0; SLOTS]);
        let routed =
            node.input.execute(partition, context)?.map(move |batch| route(&layout, &schema, &mut sent, &batch?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(node.schema(), routed)))
    }
}

impl RouteExec {
    pub(super) fn key(&self) -> Arc<dyn PhysicalExpr> {
        Arc::new(Column::new(KEY, self.schema().fields().len() - 1))
    }
}

fn route(layout: &Layout, schema: &SchemaRef, sent: &mut [u64], batch: &RecordBatch) -> Result<RecordBatch> {
    let (width, mut keys) = (layout.stored.fields().len(), vec![0; batch.num_rows()]);
    let with_keys = |columns: &[ArrayRef], keys: Vec<u64>| {
        let columns = columns.iter().chain(batch.columns().iter().skip(columns.len())).cloned();
        let keys: ArrayRef = Arc::new(UInt64Array::from(keys));
        Ok(RecordBatch::try_new(Arc::clone(schema), columns.take(schema.fields().len() - 1).chain([keys]).collect())?)
    };
    // Any writer can pass a report on.
    if report::any_in(batch, width) {
        return with_keys(&[], keys);
    }
    let batch = layout.conform(batch.columns())?;
    for group in layout.groups(&batch)? {
        let mut hasher = DefaultHasher::new();
        group.key.hash(&mut hasher);
        let partition = hasher.finish();
        let sent = &mut sent[partition as usize % SLOTS];
        let key = partition.wrapping_add(*sent / ROWS_PER_TURN);
        *sent += group.rows.len() as u64;
        group.rows.iter().for_each(|&row| keys[row as usize] = key);
    }
    with_keys(batch.columns(), keys)
}

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, Int32Array};
    use arrow::datatypes::UInt64Type;

    use super::*;
    use crate::write::tests::table;

    #[test]
    fn a_hot_partition_changes_its_key_and_a_cold_one_keeps_it() {
        let layout = Layout::of(&table("/t", true, &[]), Default::default()).unwrap();
        let schema = Route(layout.clone()).schema(&layout.stored);
        let values = Arc::new(Int32Array::from_iter_values((0..600_000).map(|row| i32::from(row == 0))));
        let batch = RecordBatch::try_new(layout.stored.clone(), vec![values.clone(), values]).unwrap();
        let mut sent = vec![0; SLOTS];
        let [first, second, third] = [(); 3].map(|()| {
            let routed = route(&layout, &schema, &mut sent, &batch).unwrap();
            let keys = routed.column(2).as_primitive::<UInt64Type>();
            (keys.value(0), keys.value(1))
        });
        assert_eq!(first, second);
        assert_eq!(first.0, third.0);
        assert_ne!(first.1, third.1);
    }
}
