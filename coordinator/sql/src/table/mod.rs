//! An Iceberg table as DataFusion's planner sees it: its filters prune files, and what is left becomes file tasks.

mod predicate;
mod statistics;

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use calve_catalog::{Catalog, ScanCounts, ScanFile, Table};
use calve_iceberg::{Field, Predicate, Schema};
use calve_proto::plan::{FileTask, Origin, TableFile, file_task::Kind};
use calve_worker::scan::{self, Pruning, Scan, ScanExec};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as DfResult;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, TableProviderFilterPushDown, TableType, cast, ident};
use datafusion::physical_plan::ExecutionPlan;

use crate::run::Site;
use crate::session::UTC;
use crate::{Error, Result};

pub(crate) fn provider(catalog: Arc<Catalog>, table: Table, time_zone: &str) -> Result<Arc<dyn TableProvider>> {
    let schema = Arc::new(calve_iceberg::arrow::sql_schema(table.metadata.current_schema())?);
    let name = table.name.clone();
    let provider = Arc::new(Provider { catalog, table, schema: Arc::clone(&schema) });
    if time_zone == UTC {
        return Ok(provider);
    }
    // An instant's zone is part of its Arrow type, and is what casts and date functions go by.
    let columns = schema.fields().iter().map(|field| match *field.data_type() {
        DataType::Timestamp(unit, Some(_)) => {
            cast(ident(field.name()), DataType::Timestamp(unit, Some(time_zone.into()))).alias(field.name())
        }
        _ => ident(field.name()),
    });
    let scan =
        LogicalPlanBuilder::scan(datafusion::common::TableReference::bare(name), provider_as_source(provider), None)?;
    Ok(Arc::new(ViewTable::new(scan.project(columns)?.build()?, None)))
}

#[derive(Debug)]
struct Provider {
    catalog: Arc<Catalog>,
    table: Table,
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DfResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let (site, schema) = (Site::of(state.config())?, self.table.metadata.current_schema());
        let predicate = Predicate::and(filters.iter().map(|filter| predicate::translate(filter, schema)));
        let plan = self.catalog.plan_scan(&self.table, &predicate).await.map_err(Error::from)?;
        let columns: Vec<Field> = match projection {
            Some(indexes) => indexes.iter().filter_map(|&index| schema.fields().get(index).cloned()).collect(),
            None => schema.fields().to_vec(),
        };

        let bytes = plan.files.iter().map(|file| file.file().size as u64).fold(0, u64::saturating_add);
        let task_size = scan::task_size(bytes, site.total_threads());
        let tasks = plan.files.iter().flat_map(|file| tasks(file, schema, &columns, task_size)).collect();
        let mut scan = Scan::new(self.table.path().to_string(), Origin::Table, columns, tasks)?;
        let ScanCounts { manifests_kept, manifests_skipped, files_kept, files_skipped } = plan.counts;
        scan.pruning = Some(Pruning { manifests_kept, manifests_skipped, files_kept, files_skipped });
        scan.statistics = Arc::new(statistics::of(&plan.files, schema, &scan));
        scan.partitions = site.streams(&scan);
        scan.limit = limit.filter(|_| filters.is_empty());
        Ok(Arc::new(ScanExec::new(scan)))
    }
}

fn tasks(file: &ScanFile, schema: &Schema, columns: &[Field], task_size: u64) -> impl Iterator<Item = FileTask> {
    let floats =
        columns.iter().filter(|field| field.field_type.as_primitive().is_some_and(|primitive| primitive.is_floating()));
    let nan_count = |id| file.index.column(schema, id)?.stats(file.position).nan_count;
    let data = TableFile { maybe_nan: floats.map(|field| field.id).filter(|&id| nan_count(id) != Some(0)).collect() };
    let (entry, size) = (file.file(), file.file().size as u64);
    scan::split(size, &entry.split_offsets, task_size).into_iter().map(move |range| FileTask {
        location: entry.path.clone(),
        size,
        start: range.start,
        end: range.end,
        kind: Some(Kind::Data(data.clone())),
    })
}
