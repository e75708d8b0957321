//! `count`, `min` and `max` of a table from its manifests, as far as those are exact. Only the other files are read.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::datatypes::DataType;
use calve_catalog::{ScanFile, ScanPlan};
use calve_iceberg::{Datum, Extent, Field, Predicate, Schema};
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{ExprSchema, Result, ScalarValue};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, Projection, TableScan, lit, when};
use itertools::Itertools;

use super::{Provider, Pruning, matches_whole, not_matching};

/// An optimized plan with such aggregates answered, if it has any.
pub(crate) async fn answer_from_manifests(plan: &LogicalPlan, state: &dyn Session) -> Result<Option<LogicalPlan>> {
    let mut questions = Vec::new();
    plan.apply(|node| {
        questions.extend(Question::of(node));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut answers = Vec::new();
    for question in questions {
        answers.push(question.answer(state).await?);
    }
    if answers.is_empty() {
        return Ok(None);
    }
    let mut answers = answers.into_iter();
    let answered = plan.clone().transform_down(|node| {
        Ok(match Question::of(&node).and_then(|_| answers.next()) {
            Some(answer) => Transformed::new(answer, true, TreeNodeRecursion::Jump),
            None => Transformed::no(node),
        })
    });
    answered.data().map(Some)
}

/// An aggregate without groups, over one table and at most a filter.
struct Question<'a> {
    aggregate: &'a Aggregate,
    filter: Option<&'a Expr>,
    scan: &'a TableScan,
    provider: Provider,
    calls: Vec<Call>,
}

enum Call {
    /// Of rows, or of a column's values.
    Count(Option<Field>),
    /// `min` or `max`, by how it compares with the other values.
    Extreme(Field, Ordering),
}

/// What the manifests tell of one call.
enum Finding {
    /// For each file, what it adds.
    Counts(Vec<Option<u64>>),
    /// The best value that is known to occur, and for each file whether it may have a better one.
    Best(Option<ScalarValue>, Vec<bool>),
}

impl<'a> Question<'a> {
    fn of(node: &'a LogicalPlan) -> Option<Self> {
        let LogicalPlan::Aggregate(aggregate) = node else { return None };
        let (filter, scan) = rows(&aggregate.input).filter(|_| aggregate.group_expr.is_empty())?;
        let source = source_as_provider(&scan.source).ok()?;
        let provider: &Provider = source.downcast_ref()?;
        if provider.options.left_out().is_some() || provider.options.prune == Pruning::Nothing || scan.fetch.is_some() {
            return None;
        }
        let call = |expr: &Expr| {
            let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else { return None };
            let ([argument], None) = (&call.params.args[..], &call.params.filter) else { return None };
            let column = || {
                let name = stored_name(argument, &aggregate.input)?;
                provider.table.schema.fields().iter().find(|field| field.name == name).cloned()
            };
            match call.func.name() {
                "count" if call.params.distinct => None,
                "count" if argument.as_literal().is_some_and(|value| !value.is_null()) => Some(Call::Count(None)),
                "count" => Some(Call::Count(Some(column()?))),
                "min" => Some(Call::Extreme(column()?, Ordering::Less)),
                "max" => Some(Call::Extreme(column()?, Ordering::Greater)),
                _ => None,
            }
        };
        let calls = aggregate.aggr_expr.iter().map(call).collect::<Option<_>>()?;
        Some(Self { aggregate, filter, scan, provider: provider.clone(), calls })
    }

    async fn answer(mut self, state: &dyn Session) -> Result<LogicalPlan> {
        let plan = self.provider.plan(state, &self.scan.filters).await?;
        let schema = Arc::clone(&self.provider.table.schema);
        let rejected = self.filter.map_or(Predicate::False, |filter| not_matching(filter, &schema));
        // The files of which every row is in the result.
        let whole = matches_whole(&plan.files, &rejected, &schema).zip(&plan.files);
        let whole = whole.map(|(matches, file)| matches && file.deletes.is_empty()).collect_vec();

        let mut findings = Vec::new();
        for (call, field) in self.calls.iter().zip(self.aggregate.schema.fields()) {
            findings.push(call.find(&plan.files, &whole, &schema, field.data_type())?);
        }
        let is_read = (0..whole.len()).map(|file| findings.iter().any(|it| it.needs(file))).collect_vec();
        let files = plan.files.into_iter().zip(&is_read).filter(|(_, read)| **read).map(|(file, _)| file).collect_vec();
        let reads_any = !files.is_empty();

        let mut outputs = Vec::new();
        for ((call, finding), column) in self.calls.iter().zip(findings).zip(self.aggregate.schema.columns()) {
            let read = Expr::Column(column.clone());
            let value = match (finding, call) {
                (Finding::Counts(counts), _) => {
                    let unread =
                        counts.iter().zip(&is_read).filter(|(_, read)| !**read).filter_map(|(count, _)| *count);
                    let count = lit(i64::try_from(unread.fold(0, u64::saturating_add)).unwrap_or(i64::MAX));
                    if reads_any { read + count } else { count }
                }
                (Finding::Best(None, _), _) if reads_any => read,
                (Finding::Best(None, _), _) => {
                    lit(ScalarValue::try_new_null(self.aggregate.schema.field_from_column(&column)?.data_type())?)
                }
                (Finding::Best(Some(best), _), _) if !reads_any => lit(best),
                (Finding::Best(Some(best), _), Call::Extreme(_, Ordering::Less)) => {
                    when(read.clone().lt(lit(best.clone())), read).otherwise(lit(best))?
                }
                (Finding::Best(Some(best), _), _) => {
                    when(read.clone().gt(lit(best.clone())), read).otherwise(lit(best))?
                }
            };
            outputs.push(value.alias_qualified(column.relation, column.name));
        }
        let input = if reads_any {
            self.provider.options.chosen = Some(Arc::new(ScanPlan { files, ..plan }.into()));
            with_source(self.aggregate, self.provider)?
        } else {
            LogicalPlanBuilder::empty(true).build()?
        };
        Projection::try_new_with_schema(outputs, Arc::new(input), Arc::clone(&self.aggregate.schema))
            .map(LogicalPlan::Projection)
    }
}

fn with_source(aggregate: &Aggregate, provider: Provider) -> Result<LogicalPlan> {
    let source = provider_as_source(Arc::new(provider));
    let replace = |node| match node {
        LogicalPlan::TableScan(mut scan) => {
            scan.source = Arc::clone(&source);
            Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
        }
        other => Ok(Transformed::no(other)),
    };
    LogicalPlan::Aggregate(aggregate.clone()).transform_up(replace).data()
}

/// The filter and the scan, if nothing else decides which rows a plan has.
fn rows(plan: &LogicalPlan) -> Option<(Option<&Expr>, &TableScan)> {
    match plan {
        LogicalPlan::Projection(node) => rows(&node.input),
        LogicalPlan::SubqueryAlias(node) => rows(&node.input),
        LogicalPlan::Filter(node) if let LogicalPlan::TableScan(scan) = &*node.input => {
            Some((Some(&node.predicate), scan))
        }
        LogicalPlan::TableScan(scan) if scan.filters.is_empty() => Some((None, scan)),
        _ => None,
    }
}

/// The table's column that a value of `plan` is, in whatever time zone.
fn stored_name<'a>(value: &Expr, plan: &'a LogicalPlan) -> Option<&'a str> {
    let index = match value {
        Expr::Column(column) => plan.schema().maybe_index_of_column(column)?,
        Expr::Alias(alias) => return stored_name(&alias.expr, plan),
        Expr::Cast(cast) => {
            let from = plan.schema().field_from_column(cast.expr.try_as_col()?).ok()?.data_type();
            return match (from, cast.field.data_type()) {
                (DataType::Timestamp(from, Some(_)), DataType::Timestamp(to, Some(_))) if from == to => {
                    stored_name(&cast.expr, plan)
                }
                _ => None,
            };
        }
        _ => return None,
    };
    match plan {
        LogicalPlan::Projection(node) => stored_name(node.expr.get(index)?, &node.input),
        LogicalPlan::SubqueryAlias(node) => {
            stored_name(&Expr::Column(node.input.schema().qualified_field(index).into()), &node.input)
        }
        _ => Some(plan.schema().field(index).name()),
    }
}

impl Call {
    fn find(&self, files: &[ScanFile], whole: &[bool], schema: &Schema, result: &DataType) -> Result<Finding> {
        match self {
            Self::Count(column) => {
                let count = |file: &ScanFile| match column {
                    Some(field) => file.extent(schema, field).values,
                    None => file.file().record_count.try_into().ok(),
                };
                Ok(Finding::Counts(files.iter().zip(whole).map(|(file, whole)| whole.then(|| count(file))?).collect()))
            }
            Self::Extreme(field, side) => {
                let extents = files.iter().map(|file| file.extent(schema, field)).collect_vec();
                let (best, needed) = extreme(&extents, whole, *side);
                let Some((best, primitive)) = best.zip(field.field_type.as_primitive()) else {
                    return Ok(Finding::Best(None, needed));
                };
                let best = ScalarValue::try_from_array(&best.to_array(primitive).map_err(crate::Error::from)?, 0)?;
                Ok(Finding::Best(Some(best.cast_to(result)?), needed))
            }
        }
    }
}

/// A bound that is no value still rules files out: those that lie wholly behind one which is sure to have a value.
fn extreme<'a>(extents: &'a [Extent], whole: &[bool], side: Ordering) -> (Option<&'a Datum>, Vec<bool>) {
    let ends = |extent: &'a Extent| match side {
        Ordering::Less => (extent.lower.as_ref(), extent.upper.as_ref()),
        _ => (extent.upper.as_ref(), extent.lower.as_ref()),
    };
    let beats = |a: &Datum, b: &Datum| a.partial_cmp(b) == Some(side);
    let better = |best: &'a Datum, next: &'a Datum| if beats(next, best) { next } else { best };
    let sure = || extents.iter().zip(whole).filter(|(it, whole)| **whole && it.values > Some(0)).map(|(it, _)| it);
    let best = sure().filter_map(|extent| ends(extent).0.filter(|bound| extent.holds(bound))).reduce(better);
    let at_worst = sure().filter_map(|extent| ends(extent).1).reduce(better);
    let may_beat = |extent: &'a Extent| {
        let is_in_reach = |bound| best.is_none_or(|it| beats(bound, it)) && at_worst.is_none_or(|it| !beats(it, bound));
        extent.values != Some(0) && ends(extent).0.is_none_or(is_in_reach)
    };
    (best, extents.iter().map(may_beat).collect())
}

impl Finding {
    fn needs(&self, file: usize) -> bool {
        match self {
            Self::Counts(counts) => counts[file].is_none(),
            Self::Best(_, needed) => needed[file],
        }
    }
}
