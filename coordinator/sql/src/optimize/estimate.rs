//! How many rows a plan gives, and what is in their columns, as far as the manifests and `ANALYZE` tell.

use arrow::datatypes::{DataType, Field};
use calve_worker::integers::{is_integral, number};
use datafusion::common::{ColumnStatistics, JoinSide, JoinType, ScalarValue};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::{JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::work_table::WorkTableExec;
use itertools::Itertools;

use super::selectivity::selectivity;
use super::{Expr, Plan, index_of, projected};

/// For an input that does not say, such as a file that is being loaded.
const UNKNOWN_ROWS: f64 = 10_000.0;
/// For one step of a recursive query, which is better built anew each time than the table that it is joined with.
const STEP_ROWS: usize = 100;
const TEXT_BYTES: f64 = 32.0;

#[derive(Debug, Clone)]
pub(super) struct Estimate {
    pub(super) rows: f64,
    /// Whether every input said how many rows it has.
    pub(super) is_known: bool,
    pub(super) columns: Vec<Values>,
}

/// Of one column.
#[derive(Debug, Clone, Copy)]
pub(super) struct Values {
    /// The rows and the distinct values where the column comes from, before any filter.
    pub(super) origin_rows: f64,
    pub(super) distinct: f64,
    /// Whether those were counted, and not only bounded.
    pub(super) is_counted: bool,
    /// The most distinct values that filters have left.
    pub(super) left: f64,
    pub(super) range: Option<(f64, f64)>,
    pub(super) null_share: f64,
    pub(super) bytes: f64,
}

impl Values {
    fn unknown(field: &Field, rows: f64) -> Self {
        let distinct = if *field.data_type() == DataType::Boolean { rows.min(2.0) } else { rows };
        let bytes = field.data_type().primitive_width().map_or(TEXT_BYTES, |width| width as f64);
        Self { origin_rows: rows, distinct, is_counted: false, left: distinct, range: None, null_share: 0.05, bytes }
    }

    fn stored(field: &Field, rows: f64, known: &ColumnStatistics) -> Self {
        let bound = |value: Option<&ScalarValue>| Some(number(value?)? as f64);
        let range = bound(known.min_value.get_value()).zip(bound(known.max_value.get_value()));
        let (unknown, counted) = (Self::unknown(field, rows), known.distinct_count.get_value().map(|&it| it as f64));
        let distinct = counted.or(range.map(|(least, most)| most - least + 1.0)).unwrap_or(unknown.distinct);
        let distinct = distinct.clamp(1.0, rows);
        let per_row = |total: Option<&usize>| total.map(|&total| total as f64 / rows);
        Self {
            distinct,
            is_counted: counted.is_some() && is_integral(field.data_type()),
            left: distinct,
            range,
            null_share: per_row(known.null_count.get_value()).map_or(unknown.null_share, |share| share.min(1.0)),
            bytes: per_row(known.byte_size.get_value()).unwrap_or(unknown.bytes),
            ..unknown
        }
    }
}

impl Estimate {
    /// Of a node, from those of its inputs.
    pub(super) fn of(plan: &Plan, inputs: &[&Self]) -> Self {
        let (rows, columns) = match inputs {
            [] => return Self::of_leaf(plan),
            [input] => input.through(plan),
            [left, right] if let Some(joined) = joined(plan, left, right) => joined,
            [first, ..] => (inputs.iter().map(|input| input.rows).sum(), first.columns.clone()),
        };
        let rows = plan.fetch().map_or(rows, |most| rows.min(most as f64)).clamp(1.0, 1e30);
        let known = columns.into_iter().map(Some).chain(std::iter::repeat(None));
        let schema = plan.schema();
        let columns = schema.fields().iter().zip(known).map(|(field, known)| match known {
            Some(values) => Values { left: values.left.min(rows), ..values },
            None => Values::unknown(field, rows),
        });
        Self { rows, is_known: inputs.iter().all(|input| input.is_known), columns: columns.collect() }
    }

    fn of_leaf(plan: &Plan) -> Self {
        let statistics = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new()).ok();
        let known_rows = statistics.as_ref().and_then(|it| it.num_rows.get_value().copied());
        let known_rows = if plan.is::<WorkTableExec>() { Some(STEP_ROWS) } else { known_rows };
        let (rows, schema) = (known_rows.map_or(UNKNOWN_ROWS, |rows| rows.max(1) as f64), plan.schema());
        let values = |(index, field): (usize, &std::sync::Arc<Field>)| {
            let known = statistics.as_ref().and_then(|it| it.column_statistics.get(index));
            known.map_or_else(|| Values::unknown(field, rows), |known| Values::stored(field, rows, known))
        };
        Self { rows, is_known: known_rows.is_some(), columns: schema.fields().iter().enumerate().map(values).collect() }
    }

    /// The rows and the first columns of a node that has this as its one input.
    fn through(&self, plan: &Plan) -> (f64, Vec<Values>) {
        let schema = plan.schema();
        if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            let rows = self.rows * selectivity(filter.predicate(), &self.columns);
            (rows, projected(self.columns.clone(), filter.projection().as_deref()))
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let columns = projection.expr().iter().zip(schema.fields());
            (self.rows, columns.map(|(it, field)| self.values(&it.expr, field)).collect())
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            let groups = aggregate.group_expr();
            let keys = groups.expr().iter().zip(schema.fields()).map(|((key, _), field)| self.values(key, field));
            let keys = keys.collect_vec();
            if aggregate.mode().input_mode() == AggregateInputMode::Partial {
                return (self.rows, keys);
            }
            let combinations = |of: fn(&Values) -> f64| keys.iter().map(of).product::<f64>();
            let (rows, most) = (self.rows.min(combinations(|key| key.left)), combinations(|key| key.distinct));
            (rows, keys.iter().map(|&key| Values { origin_rows: key.origin_rows.min(most), ..key }).collect())
        } else {
            let input = plan.children()[0].schema();
            let kept = input.fields().iter().zip(schema.fields()).take_while(|(before, after)| before == after).count();
            (self.rows, self.columns[..kept].to_vec())
        }
    }

    /// Of an expression on these rows. It has no more values than its columns have together.
    pub(super) fn values(&self, expr: &Expr, field: &Field) -> Values {
        let inputs = collect_columns(expr).iter().filter_map(|it| self.columns.get(it.index()).copied()).collect_vec();
        let unknown = Values::unknown(field, self.rows);
        match inputs[..] {
            [only] if index_of(expr).is_some() => only,
            [only] => Values { range: None, bytes: unknown.bytes, ..only },
            [] => Values { distinct: 1.0, left: 1.0, ..unknown },
            _ => unknown,
        }
    }

    /// What a join needs to keep these rows.
    pub(super) fn bytes(&self) -> f64 {
        self.rows * self.columns.iter().map(|column| column.bytes).sum::<f64>()
    }
}

fn joined(plan: &Plan, left: &Estimate, right: &Estimate) -> Option<(f64, Vec<Values>)> {
    let (kind, on, filter, projection) = if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        (*join.join_type(), join.on(), join.filter(), join.projection.as_deref())
    } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        (*join.join_type(), &[][..], join.filter(), join.projection().as_deref())
    } else {
        plan.is::<CrossJoinExec>().then_some((JoinType::Inner, &[][..], None, None))?
    };
    let key = Field::new("", DataType::Int64, true);
    let keys = on.iter().map(|(own, other)| (left.values(own, &key), right.values(other, &key))).collect_vec();
    let mark = Values::unknown(&Field::new("", DataType::Boolean, true), 2.0);
    let values = |side, index: usize| match side {
        JoinSide::Left => left.columns[index],
        JoinSide::Right => right.columns[index],
        JoinSide::None => mark,
    };
    let passes = |filter: &JoinFilter| {
        let columns = filter.column_indices().iter().map(|it| values(it.side, it.index)).collect_vec();
        selectivity(filter.expression(), &columns)
    };
    let pairs = left.rows * right.rows / pairs_per_match(&keys) * filter.map_or(1.0, passes);
    let rows = match kind {
        JoinType::Inner => pairs,
        JoinType::Left => pairs.max(left.rows),
        JoinType::Right => pairs.max(right.rows),
        JoinType::Full => pairs.max(left.rows).max(right.rows),
        JoinType::LeftSemi => pairs.min(left.rows),
        JoinType::RightSemi => pairs.min(right.rows),
        JoinType::LeftAnti => (left.rows - pairs).max(left.rows / 3.0),
        JoinType::RightAnti => (right.rows - pairs).max(right.rows / 3.0),
        JoinType::LeftMark => left.rows,
        JoinType::RightMark => right.rows,
    };
    let inputs = plan.children();
    let (_, columns) = build_join_schema(&inputs[0].schema(), &inputs[1].schema(), &kind);
    Some((rows, projected(columns.into_iter().map(|it| values(it.side, it.index)).collect(), projection)))
}

/// One in so many pairs of rows agrees in these keys. Where the counts leave room for it, the keys are taken to be
/// those of the smaller table, which the larger refers to.
pub(super) fn pairs_per_match(keys: &[(Values, Values)]) -> f64 {
    let each = keys.iter().map(|(one, other)| {
        let (smaller, larger) = if one.origin_rows <= other.origin_rows { (one, other) } else { (other, one) };
        let referred_to = if larger.is_counted { larger.distinct } else { larger.distinct.min(smaller.distinct) };
        referred_to.max(smaller.left)
    });
    let rows = |side: fn(&(Values, Values)) -> f64| keys.iter().map(side).fold(1.0, f64::max);
    let most = rows(|keys| keys.0.origin_rows).min(rows(|keys| keys.1.origin_rows));
    each.clone().product::<f64>().min(most).max(each.fold(1.0, f64::max))
}
