//! Removes the rows whose keys a load has. The keys are read from the files that it has written.

use std::sync::Arc;

use calve_catalog::{Paths, ScanFile, ScanPlan, TableState};
use calve_iceberg::{AddedFiles, Datum, Field, ManifestIndex, PrimitiveType, Schema, Version};
use datafusion::common::JoinType;
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, ident, lit};
use futures::TryStreamExt;
use itertools::Itertools;

use super::{Load, column};
use crate::change::{Changing, bug};
use crate::query::Planner;
use crate::run::Attempt;
use crate::session::UTC;
use crate::table::{self, ReadOptions};
use crate::{Error, Result};

const ROWS: &str = "$rows";

/// The ids of a key's columns. A name matches as that of a file's column does: exactly, or else in any letter case.
pub(crate) fn key_ids(table: &str, schema: &Schema, names: &[String]) -> Result<Vec<i32>> {
    let refuse = |reason: String| Error::Load { table: table.to_owned(), reason };
    if names.is_empty() {
        return match schema.identifier_field_ids() {
            [] => Err(refuse("an upsert needs a key; name its columns, as with --key".to_owned())),
            ids => Ok(ids.to_vec()),
        };
    }
    let id = |name: &String| {
        let alike = schema.fields().iter().filter(|field| field.name.to_lowercase() == name.to_lowercase());
        let field = schema.fields().iter().find(|field| field.name == *name).or_else(|| alike.exactly_one().ok());
        match field {
            None => Err(Error::NoColumn { table: table.to_owned(), column: format!("{name:?}") }),
            Some(field) if has_exact_equality(field) => Ok(field.id),
            Some(Field { name, field_type, .. }) => {
                Err(refuse(format!("column {name} cannot be part of a key, since its type is {field_type}")))
            }
        }
    };
    names.iter().map(id).process_results(|ids| ids.unique().collect())
}

fn has_exact_equality(field: &Field) -> bool {
    use PrimitiveType::{Double, Float, Geography, Geometry, Unknown, Variant};
    let is_inexact =
        |it: &PrimitiveType| matches!(it, Float | Double | Variant | Geometry { .. } | Geography { .. } | Unknown);
    field.field_type.as_primitive().is_some_and(|it| !is_inexact(it))
}

pub(super) async fn delete(changing: &mut Changing<'_>, load: &Load) -> Result<u64> {
    if let Some(shield) = changing.shield().await? {
        return Err(shield.refusal("an upsert"));
    }
    let (planner, state) = (changing.planner, &changing.state);
    let equal = |(&id, part): (&i32, Expr)| Ok::<_, Error>(column(state, id)?.eq(part));
    let on: Vec<_> = load.key.iter().zip(parts(load)).map(equal).try_collect()?;
    let rows = changing.rows()?.join_on(keys(planner, state, load)?.build()?, JoinType::LeftSemi, on)?;
    changing.delete(planner.analyzed(rows.build()?)?).await
}

/// Fails if two new rows have one key, since their order is not kept, or if a key has a null, which equals nothing.
pub(super) async fn check(planner: &Planner<'_>, load: &Load) -> Result<()> {
    let (name, metadata) = (load.target.path().to_string(), Arc::clone(load.target.metadata()));
    let state = TableState::new(name, metadata, String::new(), Paths::default(), &Version::Current)?;
    let is_faulty = parts(load).map(Expr::is_null).fold(ident(ROWS).gt(lit(1_i64)), Expr::or);
    let faults = keys(planner, &state, load)?.aggregate(parts(load), [count(lit(1_i64)).alias(ROWS)])?;
    let plan = planner.analyzed(faults.filter(is_faulty)?.limit(0, Some(1))?.build()?)?;

    let mut attempt = Attempt::first(planner.engine, planner.session, planner.state.clone()).await?;
    let batches: Vec<_> = loop {
        match async { attempt.start(&plan).await?.try_collect().await }.await {
            Ok(batches) => break batches,
            Err(error) => attempt = attempt.after(error).await?,
        }
    };
    let Some(fault) = batches.iter().find(|batch| batch.num_rows() > 0) else { return Ok(()) };
    let mut values = Vec::new();
    for (&id, array) in load.key.iter().zip(fault.columns()) {
        let name = state.schema.name_by_id(id).unwrap_or_default();
        let primitive = state.schema.field_by_id(id).and_then(|field| field.field_type.as_primitive());
        let Some((value, primitive)) = Datum::from_array(array, 0).zip(primitive) else {
            let reason = format!("a row of the input has no value for the key column {name}");
            return Err(Error::Load { table: state.name, reason });
        };
        values.push(format!("{name} = {}", value.to_text(primitive)));
    }
    let reason = format!("several rows of the input have the key {}; leave one row for each key", values.join(", "));
    Err(Error::Load { table: state.name, reason })
}

/// The columns of [`keys`].
fn parts(load: &Load) -> impl Iterator<Item = Expr> {
    load.key.iter().map(|id| ident(part_name(*id)))
}

fn part_name(id: i32) -> String {
    format!("$key{id}")
}

/// The keys of the new rows, in the types of `table`.
fn keys(planner: &Planner<'_>, table: &TableState, load: &Load) -> Result<LogicalPlanBuilder> {
    let mut plan = ScanPlan::default();
    // Manifests that are never stored make the files, with their statistics, look like any others.
    for manifest in AddedFiles::write(&table.metadata, 0, &load.files, String::new)?.manifests {
        let spec = table.metadata.spec(manifest.file.spec_id).ok_or_else(|| bug("a new file has an unknown spec"))?;
        let index = Arc::new(ManifestIndex::new(&manifest.bytes, &manifest.file, spec)?);
        plan.files.extend((0..index.len()).map(|position| ScanFile::new(&index, position, spec)));
    }
    let options = ReadOptions::only(plan);
    let provider = table::provider(Arc::clone(&planner.engine.catalog), table.clone(), options, UTC)?;
    let named = |&id: &i32| column(table, id).map(|column| column.alias(part_name(id)));
    let columns: Vec<_> = load.key.iter().map(named).try_collect()?;
    Ok(LogicalPlanBuilder::scan("$new", provider_as_source(provider), None)?.project(columns)?)
}
