//! An Iceberg table as DataFusion's planner sees it: its filters prune files, and what is left becomes file tasks.

mod answers;
mod area;
mod parts;
mod predicate;
mod statistics;
mod tasks;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaBuilder, SchemaRef};
use async_trait::async_trait;
use calve_catalog::{Catalog, ObjectId, ScanCounts, ScanFilter, ScanPlan, Table, TableRead, TableState, Trace};
use calve_iceberg::{Field, Predicate, Schema};
use calve_proto::plan::Origin;
use calve_worker::scan::{Kept, Part, Scan, ScanExec};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result as DfResult, TableReference, plan_datafusion_err};
use datafusion::datasource::{ViewTable, provider_as_source, source_as_provider};
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableScan, TableType, cast, ident,
};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;
use roaring::RoaringTreemap;

use crate::run::{Reads, Site};
use crate::session::UTC;
use crate::{Error, Result};

pub(crate) use answers::answer_from_manifests;
pub(crate) use parts::read_parts;
pub(crate) use predicate::{matches_whole, matching, not_matching};
pub(crate) use statistics::Estimates;

#[derive(Debug, Clone, Default)]
pub(crate) struct ReadOptions {
    /// Metadata columns, which come after the table's own.
    pub(crate) hidden: Vec<Field>,
    /// The only columns to show, by their stored names.
    pub(crate) columns: Option<Vec<String>>,
    pub(crate) max_rows: Option<usize>,
    pub(crate) prune: Pruning,
    /// The table and branch, if it is the head of one that is read. Later commits there may conflict with the read.
    pub(crate) head: Option<(Table, String)>,
    pub(crate) chosen: Option<Arc<Chosen>>,
    /// The table's id, if these are just its present rows, whose changes a derived table can follow.
    pub(crate) source: Option<ObjectId>,
    /// The positions to leave out, by the paths of their files.
    pub(crate) without: Arc<HashMap<String, RoaringTreemap>>,
    /// Is told how large the files are that the filters leave.
    pub(crate) trace: Trace,
}

impl ReadOptions {
    pub(crate) fn only(files: impl Into<Chosen>) -> Self {
        Self { chosen: Some(Arc::new(files.into())), ..Self::default() }
    }

    /// Set unless the scan gives all the rows that the table's manifests tell of.
    fn left_out(&self) -> Option<&HashMap<String, RoaringTreemap>> {
        self.chosen.as_ref().map(|chosen| &chosen.without).or(Some(&*self.without).filter(|it| !it.is_empty()))
    }
}

/// Some of a table's files, to be read in place of those that a filter would pick.
#[derive(Debug)]
pub(crate) struct Chosen {
    pub(crate) plan: ScanPlan,
    /// The positions to leave out, by the paths of their files.
    pub(crate) without: HashMap<String, RoaringTreemap>,
}

impl From<ScanPlan> for Chosen {
    fn from(plan: ScanPlan) -> Self {
        Self { plan, without: HashMap::new() }
    }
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
    fields.extend(options.hidden.iter().cloned());
    let shown = Schema::new(table.schema.id(), fields);
    let schema = Arc::new(calve_iceberg::arrow::sql_schema(&shown)?);
    let (name, max_rows) = (table.name.clone(), options.max_rows);
    in_zone(
        Arc::new(Provider { catalog, table, shown, parts: Vec::new(), schema, options }),
        &name,
        time_zone,
        max_rows,
    )
}

/// Rows whose instants are in UTC, as a session in this zone sees them.
pub(crate) fn in_zone(
    provider: Arc<dyn TableProvider>,
    name: &str,
    time_zone: &str,
    max_rows: Option<usize>,
) -> Result<Arc<dyn TableProvider>> {
    let (name, schema) = (TableReference::bare(name), provider.schema());
    if time_zone == UTC && max_rows.is_none() {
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
    if max_rows.is_some() {
        plan = plan.limit(0, max_rows)?;
    }
    Ok(Arc::new(ViewTable::new(plan.project(columns)?.build()?, None)))
}

fn provider_of(scan: &TableScan) -> Option<Provider> {
    source_as_provider(&scan.source).ok()?.downcast_ref().cloned()
}

/// The table whose present rows a scan reads.
pub(crate) fn source_of(scan: &TableScan) -> Option<(ObjectId, TableState)> {
    let Provider { table, options, .. } = provider_of(scan)?;
    Some((options.source?, table))
}

/// The columns of a scan, out of another state of its table, or out of some of that state's files.
pub(crate) fn rescan(
    scan: &TableScan,
    name: String,
    state: &TableState,
    chosen: Option<Arc<Chosen>>,
) -> Result<LogicalPlan> {
    let mut provider = provider_of(scan).ok_or_else(|| plan_datafusion_err!("{} is not a table", scan.table_name))?;
    (provider.table, provider.options) =
        (state.clone(), ReadOptions { chosen, head: None, source: None, ..provider.options });
    Ok(LogicalPlanBuilder::scan(
        TableReference::bare(name),
        provider_as_source(Arc::new(provider)),
        scan.projection.clone(),
    )?
    .build()?)
}

/// Whether a scan is of a table that has been given the hidden column of this name.
pub(crate) fn has_hidden(scan: &TableScan, name: &str) -> bool {
    let has = |provider: &Provider| provider.options.hidden.iter().any(|column| column.name == name);
    source_as_provider(&scan.source).is_ok_and(|provider| provider.downcast_ref().is_some_and(has))
}

/// The scan of a plan's files, divided for so many threads.
pub(crate) fn scan(plan: &ScanPlan, table: &TableState, columns: Vec<Field>, threads: usize) -> DfResult<Scan> {
    let tasks = tasks::data(plan, table, &columns, threads)?;
    let mut scan = Scan::new(table.name.clone(), Origin::Table, columns, tasks)?;
    scan.deletes = plan.deletes.iter().map(|set| tasks::deletes(set, table)).try_collect()?;
    scan.name_mapping = table.metadata.mapping_for_scans().map_err(Error::from)?.map(Arc::new);
    Ok(scan)
}

#[derive(Debug, Clone)]
struct Provider {
    catalog: Arc<Catalog>,
    table: TableState,
    /// The columns that the query may name.
    shown: Schema,
    /// These come after them.
    parts: Vec<Part>,
    schema: SchemaRef,
    options: ReadOptions,
}

impl Provider {
    fn add_part(&mut self, part: Part) -> DfResult<()> {
        let mut schema = SchemaBuilder::from(self.schema.as_ref());
        schema.push(part.arrow_field()?);
        self.schema = Arc::new(schema.finish());
        self.parts.push(part);
        Ok(())
    }

    fn column(&self, index: usize) -> Option<Field> {
        match index.checked_sub(self.shown.fields().len()) {
            Some(index) => Some(self.parts.get(index)?.field(index)),
            None => self.shown.fields().get(index).cloned(),
        }
    }

    async fn plan(&self, state: &dyn Session, filters: &[Expr]) -> Result<ScanPlan> {
        let predicate = Predicate::and(filters.iter().map(|filter| matching(filter, &self.table.schema)));
        let plan = match self.options.prune {
            Pruning::Nothing => self.catalog.plan_scan(&self.table, ScanFilter::Unpruned).await,
            _ if filters.iter().any(predicate::may_fail) => {
                self.catalog.plan_scan(&self.table, ScanFilter::Live(&predicate)).await
            }
            _ => self.catalog.plan_scan(&self.table, &predicate).await,
        };
        if let Some((table, branch)) = self.options.head.clone() {
            Reads::of(state.config())?.add(TableRead { table, branch, filter: predicate });
        }
        Ok(plan?)
    }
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
        let plan = match &self.options.chosen {
            Some(chosen) => chosen.plan.clone(),
            None => self.plan(state, filters).await?,
        };
        let columns: Vec<Field> = match projection {
            Some(indexes) => indexes.iter().filter_map(|&index| self.column(index)).collect(),
            None => self.shown.fields().to_vec(),
        };

        self.options
            .trace
            .note_scanned(plan.files.iter().map(|it| it.file().size.unsigned_abs()).fold(0, u64::saturating_add));
        let mut scan = scan(&plan, table, columns, site.total_threads())?.with_parts(self.parts.clone())?;
        let ScanCounts { manifests_kept, manifests_skipped, files_kept, files_skipped, deletes_kept, deletes_skipped } =
            plan.counts;
        scan.kept = vec![
            Kept { what: "manifests", kept: manifests_kept, skipped: manifests_skipped },
            Kept { what: "files", kept: files_kept, skipped: files_skipped },
        ];
        if deletes_kept + deletes_skipped > 0 {
            scan.kept.push(Kept { what: "deletes", kept: deletes_kept, skipped: deletes_skipped });
        }
        scan.statistics = Arc::new(statistics::of(&plan, table, &scan));
        if let Some(without) = self.options.left_out() {
            tasks::leave_out(&mut scan, without)?;
            scan.statistics = Arc::new(Arc::unwrap_or_clone(scan.statistics).to_inexact());
        }
        scan.partitions = site.streams(&scan);
        scan.takes_hints = self.options.prune == Pruning::All;
        scan.limit = limit.filter(|_| filters.is_empty());
        scan.manifests = Some(Arc::new(tasks::Planned { files: plan.files, schema: Schema::clone(&table.schema) }));
        Ok(Arc::new(ScanExec::new(scan)))
    }
}
