//! A metadata table as DataFusion's planner sees it: a source of rows, and a function of a row for each column.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use async_trait::async_trait;
use calve_iceberg::arrow::sql_field;
use calve_iceberg::{Field, StructType, Type};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as DfResult;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::cell::{Cell, array};
use crate::Result;

/// A row of `$files` has several values for each of a table's columns.
const BATCH_ROWS: usize = 1024;

pub(super) type Rows<R> = BoxStream<'static, Result<R>>;
/// Is told which columns are wanted.
type Source<R> = Box<dyn Fn(&Schema, &TaskContext) -> Rows<R> + Send + Sync>;
type Getter<R> = Box<dyn Fn(&R) -> Cell + Send + Sync>;

pub(super) struct Report<R> {
    source: Source<R>,
    /// Whether the rows are put in the plan, which can then be sent to workers. Otherwise they are streamed, and the
    /// plan runs in this process.
    is_small: bool,
    columns: Vec<(Field, Getter<R>)>,
}

impl<R: Send + 'static> Report<R> {
    /// For rows that the table's metadata file holds.
    pub(super) fn of(rows: impl Fn() -> Vec<R> + Send + Sync + 'static) -> Self {
        Self::small(move || stream::iter(rows()).map(Ok).boxed())
    }

    pub(super) fn small(rows: impl Fn() -> Rows<R> + Send + Sync + 'static) -> Self {
        Self { is_small: true, ..Self::streamed(move |_, _| rows()) }
    }

    pub(super) fn streamed(source: impl Fn(&Schema, &TaskContext) -> Rows<R> + Send + Sync + 'static) -> Self {
        Self { source: Box::new(source), is_small: false, columns: Vec::new() }
    }

    /// A struct without fields is left out.
    pub(super) fn column(
        mut self,
        name: &str,
        column_type: impl Into<Type>,
        value: impl Fn(&R) -> Cell + Send + Sync + 'static,
    ) -> Self {
        let column_type = column_type.into();
        if column_type != Type::Struct(StructType::default()) {
            self.columns.push((Field::new(0, name, column_type, false), Box::new(value)));
        }
        self
    }

    pub(super) fn provider(self, time_zone: &str) -> Result<Arc<dyn TableProvider>> {
        let field = |(column, _): &(Field, _)| {
            let field = sql_field(column)?;
            Ok(match *field.data_type() {
                DataType::Timestamp(unit, Some(_)) => {
                    field.with_data_type(DataType::Timestamp(unit, Some(time_zone.into())))
                }
                _ => field,
            })
        };
        let schema = Arc::new(Schema::new(self.columns.iter().map(field).collect::<Result<Vec<_>>>()?));
        Ok(Arc::new(Provider { columns: (0..self.columns.len()).collect(), report: Arc::new(self), schema }))
    }
}

pub(super) fn struct_of<'a>(fields: impl IntoIterator<Item = (&'a str, Type)>) -> Type {
    let fields = fields.into_iter().map(|(name, field_type)| Field::new(0, name, field_type, false)).collect();
    Type::Struct(StructType { fields })
}

pub(super) fn list_of(element: impl Into<Type>) -> Type {
    Type::list(0, element, false)
}

pub(super) fn map_of(key: impl Into<Type>, value: impl Into<Type>) -> Type {
    Type::map(0, key, 0, value, false)
}

/// Some or all of a report's columns.
struct Provider<R> {
    report: Arc<Report<R>>,
    columns: Arc<[usize]>,
    schema: SchemaRef,
}

impl<R> fmt::Debug for Provider<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MetadataTable").field("schema", &self.schema).finish()
    }
}

#[async_trait]
impl<R: Send + 'static> TableProvider for Provider<R> {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        limit: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let columns = projection.map_or_else(|| Arc::clone(&self.columns), |columns| columns.as_slice().into());
        let schema = Arc::new(self.schema.project(&columns)?);
        let wanted = Self { report: Arc::clone(&self.report), columns, schema: Arc::clone(&schema) };
        Ok(if self.report.is_small {
            let batches = wanted.execute(state.task_ctx()).try_collect().await?;
            MemorySourceConfig::try_new_exec(&[batches], schema, None)?
        } else {
            Arc::new(StreamingTableExec::try_new(schema, vec![Arc::new(wanted)], None, [], false, limit)?)
        })
    }
}

impl<R: Send + 'static> PartitionStream for Provider<R> {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (report, columns, schema) = (Arc::clone(&self.report), Arc::clone(&self.columns), Arc::clone(&self.schema));
        let rows = (report.source)(&schema, &context);
        let batches = rows.try_chunks(BATCH_ROWS).map(move |rows| {
            let rows = rows.map_err(|failed| failed.1)?;
            let getters = columns.iter().map(|&index| &report.columns[index].1);
            let arrays = getters
                .zip(schema.fields())
                .map(|(get, field)| array(rows.iter().map(get).collect(), field.data_type()));
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), arrays.collect::<DfResult<_>>()?, &options)?)
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}
