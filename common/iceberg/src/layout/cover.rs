//! From partitions back to rows: a filter on the source columns that every row of some partitions passes.

use chrono::{Months, NaiveDate};
use itertools::Itertools;

use crate::{Datum, Op, PartitionField, PartitionSpec, Predicate, PrimitiveType, Schema, Transform};

/// With more values of one field than this, one range spans them all.
const MOST_RANGES: usize = 64;

impl PartitionSpec {
    /// Other rows may pass too. The values have the types that the fields have under `schema`.
    pub fn cover(&self, schema: &Schema, partitions: &[Vec<Option<Datum>>]) -> Predicate {
        Predicate::and(self.fields.iter().enumerate().map(|(position, field)| {
            let values = || partitions.iter().filter_map(|partition| partition.get(position));
            let null = values().any(Option::is_none).then_some(Predicate::IsNull(field.source_id));
            let others = of_values(field, schema, values().flatten().unique().cloned().collect());
            others.map_or(Predicate::True, |others| Predicate::or(null.into_iter().chain([others])))
        }))
    }
}

fn of_values(field: &PartitionField, schema: &Schema, mut values: Vec<Datum>) -> Option<Predicate> {
    let (field_id, source) = (field.source_id, schema.field_by_id(field.source_id)?.field_type.as_primitive()?);
    values.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    let range = |first: &Datum, last: &Datum| {
        let compare = |op, value| Predicate::Compare { field_id, op, value };
        let (from, to) = (start(&field.transform, source, first, 0)?, start(&field.transform, source, last, 1)?);
        Some(Predicate::And(vec![compare(Op::GtEq, from), compare(Op::Lt, to)]))
    };
    let one = |value: &Datum| match value {
        Datum::String(prefix) => Some(Predicate::StartsWith { field_id, prefix: prefix.clone() }),
        _ => range(value, value),
    };
    match &field.transform {
        Transform::Void => None,
        _ if values.is_empty() => Some(Predicate::False),
        Transform::Identity => (!values.iter().any(Datum::is_nan)).then_some(Predicate::In { field_id, values }),
        _ if values.len() > MOST_RANGES => range(values.first()?, values.last()?),
        _ => Some(Predicate::or(values.iter().map(one).collect::<Option<Vec<_>>>()?)),
    }
}

/// The least source value of the partition that is `later` ones after `value`, for a transform that keeps the order.
fn start(transform: &Transform, source: &PrimitiveType, value: &Datum, later: i32) -> Option<Datum> {
    let month = |months: i32| {
        let (epoch, span) = (NaiveDate::from_ymd_opt(1970, 1, 1)?, Months::new(months.unsigned_abs()));
        let first = if months < 0 { epoch.checked_sub_months(span) } else { epoch.checked_add_months(span) }?;
        Some(Datum::Int((first - epoch).num_days().try_into().ok()?))
    };
    let in_source = |days: Datum| match (days, source.ticks_per_second()) {
        (Datum::Int(days), Some(ticks)) => i64::from(days).checked_mul(86_400 * ticks).map(Datum::Long),
        (days, _) => Some(days),
    };
    match (transform, value) {
        (Transform::Truncate(width), Datum::Int(v)) => {
            v.checked_add(i32::try_from(*width).ok()? * later).map(Datum::Int)
        }
        (Transform::Truncate(width), Datum::Long(v)) => {
            v.checked_add(i64::from(*width) * i64::from(later)).map(Datum::Long)
        }
        (Transform::Truncate(width), Datum::Decimal(v)) => {
            v.checked_add(i128::from(*width) * i128::from(later)).map(Datum::Decimal)
        }
        (Transform::Hour, Datum::Int(v)) => {
            (i64::from(*v) + i64::from(later)).checked_mul(3_600 * source.ticks_per_second()?).map(Datum::Long)
        }
        (Transform::Day, Datum::Int(v)) => in_source(Datum::Int(v.checked_add(later)?)),
        (Transform::Month, Datum::Int(v)) => in_source(month(v.checked_add(later)?)?),
        (Transform::Year, Datum::Int(v)) => in_source(month(v.checked_add(later)?.checked_mul(12)?)?),
        _ => None,
    }
}
