//! An Iceberg table as DataFusion's planner sees it: its filters prune files, and what is left becomes file tasks.

mod predicate;
mod statistics;
mod tasks;

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use calve_catalog::{Catalog, ScanCounts, TableState};
use calve_iceberg::{Field, Predicate, Schema};
use calve_proto::plan::Origin;
use calve_worker::scan::{Kept, Scan, ScanExec};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result as DfResult, TableReference, plan_datafusion_err};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, TableProviderFilterPushDown, TableType, cast, ident};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

use crate::run::Site;
use crate::session::UTC;
use crate::{Error, Result};

#[derive(Debug, Clone, Default)]
pub(crate) struct ReadOptions {
    /// Metadata columns, which come after the table's own.
    pub(crate) hidden: Vec<Field>,
    /// The only columns to show, by their stored names.
    pub(crate) columns: Option<Vec<String>>,
    pub(crate) max_rows: Option<usize>,
    pub(crate) prune: Pruning,
}

/// What a scan may skip by its statistics.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Pruning {
    #[default]
    All,
    /// Manifests and files, but no row group or page.
    FilesOnly,
    Nothing,
}

pub(crate) fn provider(
    catalog: Arc<Catalog>,
    table: TableState,
    options: ReadOptions,
    time_zone: &str,
) -> Result<Arc<dyn TableProvider>> {
    let named = |name: &String| {
        let found = table.schema.fields().iter().find(|field| field.name == *name).cloned();
        found.ok_or_else(|| plan_datafusion_err!("table {} has no column {name}", table.name))
    };
    let mut fields = match &options.columns {
        Some(names) => names.iter().map(named).try_collect()?,
        None => table.schema.fields().to_vec(),
    };
    fields.extend(options.hidden);
    let shown = Schema::new(table.schema.id(), fields);
    let schema = Arc::new(calve_iceberg::arrow::sql_schema(&shown)?);
    let name = TableReference::bare(table.name.as_str());
    let provider = Arc::new(Provider { catalog, table, shown, schema: Arc::clone(&schema), prune: options.prune });
    if time_zone == UTC && options.max_rows.is_none() {
        return Ok(provider);
    }
    // An instant's zone is part of its Arrow type, and is what casts and date functions go by.
    let columns = schema.fields().iter().map(|field| match *field.data_type() {
        DataType::Timestamp(unit, Some(_)) if time_zone != UTC => {
            cast(ident(field.name()), DataType::Timestamp(unit, Some(time_zone.into()))).alias(field.name())
        }
        _ => ident(field.name()),
    });
    let mut plan = LogicalPlanBuilder::scan(name, provider_as_source(provider), None)?;
    if options.max_rows.is_some() {
        plan = plan.limit(0, options.max_rows)?;
    }
    Ok(Arc::new(ViewTable::new(plan.project(columns)?.build()?, None)))
}

#[derive(Debug)]
struct Provider {
    catalog: Arc<Catalog>,
    table: TableState,
    /// The columns that the query may name.
    shown: Schema,
    schema: SchemaRef,
    prune: Pruning,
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
        let (site, table) = (Site::of(state.config())?, &self.table);
        let predicate = Predicate::and(filters.iter().map(|filter| predicate::translate(filter, &table.schema)));
        let plan = match self.prune {
            Pruning::Nothing => self.catalog.plan_unpruned_scan(table).await,
            _ if filters.iter().any(predicate::may_fail) => self.catalog.plan_live_scan(table, &predicate).await,
            _ => self.catalog.plan_scan(table, &predicate).await,
        };
        let plan = plan.map_err(Error::from)?;
        let columns: Vec<Field> = match projection {
            Some(indexes) => indexes.iter().filter_map(|&index| self.shown.fields().get(index).cloned()).collect(),
            None => self.shown.fields().to_vec(),
        };

        let tasks = tasks::data(&plan, table, &columns, site.total_threads())?;
        let mut scan = Scan::new(table.name.clone(), Origin::Table, columns, tasks)?;
        scan.deletes = plan.deletes.iter().map(|set| tasks::deletes(set, table)).try_collect()?;
        scan.name_mapping = table.metadata.name_mapping().map_err(Error::from)?.map(Arc::new);
        let ScanCounts { manifests_kept, manifests_skipped, files_kept, files_skipped, deletes_kept, deletes_skipped } =
            plan.counts;
        scan.kept = vec![
            Kept { what: "manifests", kept: manifests_kept, skipped: manifests_skipped },
            Kept { what: "files", kept: files_kept, skipped: files_skipped },
        ];
        if deletes_kept + deletes_skipped > 0 {
            scan.kept.push(Kept { what: "deletes", kept: deletes_kept, skipped: deletes_skipped });
        }
        scan.statistics = Arc::new(statistics::of(&plan, &table.schema, &scan));
        scan.partitions = site.streams(&scan);
        scan.takes_hints = self.prune == Pruning::All;
        scan.limit = limit.filter(|_| filters.is_empty());
        Ok(Arc::new(ScanExec::new(scan)))
    }
}
