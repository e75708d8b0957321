//! Turns a filter on rows into a filter on partition values.

use super::{Op, Predicate};
use crate::{Datum, PartitionField, PartitionSpec, PrimitiveType, Schema, Transform};

impl Predicate {
    /// A predicate on the spec's partition field ids that holds for the partition of every matching row.
    pub fn project(&self, schema: &Schema, spec: &PartitionSpec) -> Self {
        match self {
            Self::True | Self::False => self.clone(),
            Self::And(parts) => Self::and(parts.iter().map(|part| part.project(schema, spec))),
            Self::Or(parts) => Self::or(parts.iter().map(|part| part.project(schema, spec))),
            leaf => {
                Self::and(spec.fields.iter().filter(|f| Some(f.source_id) == leaf.field_id()).filter_map(|field| {
                    let source = schema.field_by_id(field.source_id)?.field_type.as_primitive()?;
                    field.transform.check(source).ok()?;
                    Projection { field, source }.leaf(leaf)
                }))
            }
        }
    }
}

/// The position and type of each partition field that can prune, by its id.
pub(super) fn partition_column(schema: &Schema, spec: &PartitionSpec, id: i32) -> Option<(usize, PrimitiveType)> {
    let (position, field) = spec.fields.iter().enumerate().find(|(_, field)| field.field_id == id)?;
    Some((position, field.result_type(schema).ok()?))
}

struct Projection<'a> {
    field: &'a PartitionField,
    source: &'a PrimitiveType,
}

impl Projection<'_> {
    /// `None` where the partition value says nothing about the leaf.
    fn leaf(&self, leaf: &Predicate) -> Option<Predicate> {
        use Predicate as P;
        let field_id = self.field.field_id;
        Some(match (&self.field.transform, leaf.clone()) {
            (Transform::Void, _) => return None,
            (_, P::IsNull(_)) => P::IsNull(field_id),
            (_, P::NotNull(_)) => P::NotNull(field_id),
            (Transform::Identity, P::Compare { op, value, .. }) => P::Compare { field_id, op, value },
            (Transform::Identity, P::In { values, .. }) => P::In { field_id, values },
            (Transform::Identity, P::NotIn { values, .. }) => P::NotIn { field_id, values },
            (Transform::Identity, P::IsNan(_)) => P::IsNan(field_id),
            (Transform::Identity, P::NotNan(_)) => P::NotNan(field_id),
            (Transform::Identity, P::StartsWith { prefix, .. }) => P::StartsWith { field_id, prefix },
            (Transform::Identity, P::NotStartsWith { prefix, .. }) => P::NotStartsWith { field_id, prefix },
            (_, P::Compare { op: Op::Eq, value, .. }) => self.one_of(&[value])?,
            (_, P::In { values, .. }) => self.one_of(&values)?,
            (Transform::Bucket(_), _) => return None,
            (_, P::Compare { op: Op::Lt, value, .. }) => self.at_most(&step(value, -1))?,
            (_, P::Compare { op: Op::LtEq, value, .. }) => self.at_most(&value)?,
            (_, P::Compare { op: Op::Gt, value, .. }) => self.at_least(&step(value, 1))?,
            (_, P::Compare { op: Op::GtEq, value, .. }) => self.at_least(&value)?,
            (Transform::Truncate(width), P::StartsWith { prefix, .. }) => {
                P::StartsWith { field_id, prefix: prefix.chars().take(*width as usize).collect() }
            }
            // A longer prefix can fail after the part that the partition value keeps.
            (Transform::Truncate(width), P::NotStartsWith { prefix, .. })
                if prefix.chars().count() <= *width as usize =>
            {
                P::NotStartsWith { field_id, prefix }
            }
            _ => return None,
        })
    }

    fn apply(&self, value: &Datum) -> Option<Datum> {
        self.field.transform.apply(value, self.source).ok()?
    }

    /// Early Java writers rounded times before 1970 towards zero, which put rows one partition too high.
    fn legacy_neighbour(&self, partition: &Datum) -> Option<Datum> {
        let transform = &self.field.transform;
        let rounds = transform.is_temporal() && (transform, self.source) != (&Transform::Day, &PrimitiveType::Date);
        match partition {
            Datum::Int(period @ ..0) if rounds => Some(Datum::Int(period + 1)),
            _ => None,
        }
    }

    fn one_of(&self, values: &[Datum]) -> Option<Predicate> {
        let mut partitions = Vec::new();
        for value in values {
            let partition = self.apply(value)?;
            partitions.extend(self.legacy_neighbour(&partition));
            partitions.push(partition);
            partitions.extend(self.wrapped_as_int(value));
        }
        Some(Predicate::In { field_id: self.field.field_id, values: partitions })
    }

    fn at_most(&self, value: &Datum) -> Option<Predicate> {
        let (field_id, partition) = (self.field.field_id, self.apply(value)?);
        let value = self.legacy_neighbour(&partition).unwrap_or(partition);
        let lowest = match self.source {
            PrimitiveType::Int => vec![Datum::Int(i32::MIN)],
            PrimitiveType::Long => vec![Datum::Long(i64::MIN), Datum::Long(i32::MIN.into())],
            _ => Vec::new(),
        };
        // Truncating the lowest integers wraps around to a partition near the top.
        let wrapped = lowest.iter().flat_map(|low| [self.apply(low).filter(|p| p > low), self.wrapped_as_int(low)]);
        let wrapped = wrapped.flatten().map(|value| Predicate::Compare { field_id, op: Op::Eq, value });
        Some(Predicate::or([Predicate::Compare { field_id, op: Op::LtEq, value }].into_iter().chain(wrapped)))
    }

    fn at_least(&self, value: &Datum) -> Option<Predicate> {
        let partition = self.apply(value)?;
        let wrapped = matches!(self.field.transform, Transform::Truncate(_)) && partition > *value;
        (!wrapped).then_some(Predicate::Compare { field_id: self.field.field_id, op: Op::GtEq, value: partition })
    }

    /// Where a long's partition wrapped around to, if its column was still an int.
    fn wrapped_as_int(&self, value: &Datum) -> Option<Datum> {
        let (Datum::Long(long), Transform::Truncate(_)) = (value, &self.field.transform) else { return None };
        let int = Datum::Int((*long).try_into().ok()?);
        let partition = self.field.transform.apply(&int, &PrimitiveType::Int).ok()??;
        partition.clone().promote(self.source).filter(|_| partition > int)
    }
}

/// The next value up or down, which makes a strict comparison inclusive. Keeping the value is merely less sharp.
fn step(value: Datum, by: i8) -> Datum {
    match value {
        Datum::Int(v) => Datum::Int(v.saturating_add(by.into())),
        Datum::Long(v) => Datum::Long(v.saturating_add(by.into())),
        Datum::Decimal(v) => Datum::Decimal(v.saturating_add(by.into())),
        other => other,
    }
}
