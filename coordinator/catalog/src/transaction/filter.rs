//! The stored form of what a transaction has read. It may match more rows than were read, and never fewer.

use calve_iceberg::{Datum, Op, Predicate};
use calve_proto::store::filter::Kind;
use calve_proto::store::filter_value::Value;
use calve_proto::store::{Filter, FilterValue};
use prost::Message;

/// For one branch of one table. A filter that grows past this matches every row.
const MAX_BYTES: usize = 16 << 10;
/// A longer list is kept as the range that it spans.
const MAX_VALUES: usize = 256;
/// Well within what protocol buffers decode.
const MAX_DEPTH: usize = 32;

const COMPARISONS: [(Op, Kind); 6] = [
    (Op::Eq, Kind::Eq),
    (Op::NotEq, Kind::NotEq),
    (Op::Lt, Kind::Lt),
    (Op::LtEq, Kind::LtEq),
    (Op::Gt, Kind::Gt),
    (Op::GtEq, Kind::GtEq),
];

pub(super) fn nothing() -> Filter {
    Filter { kind: Kind::Or.into(), ..Filter::default() }
}

/// Widens a filter that began as [`nothing`], and says whether that changed it.
pub(super) fn widen(filter: &mut Filter, predicate: &Predicate) -> bool {
    add(filter, encode(predicate, 0))
}

/// Widens a filter by another that began as [`nothing`].
pub(super) fn include(filter: &mut Filter, other: &Filter) {
    let parts = if other.kind() == Kind::Or { &other.parts[..] } else { std::slice::from_ref(other) };
    for part in parts {
        add(filter, part.clone());
    }
}

fn add(filter: &mut Filter, part: Filter) -> bool {
    if filter.kind() != Kind::Or || filter.parts.contains(&part) {
        return false;
    }
    let is_everything = part.kind() == Kind::True;
    filter.parts.push(part);
    if is_everything || filter.encoded_len() > MAX_BYTES {
        *filter = Filter::default();
    }
    true
}

fn encode(predicate: &Predicate, depth: usize) -> Filter {
    let leaf = |kind: Kind, field_id: &i32, values: &[Datum]| Filter {
        kind: kind.into(),
        field_id: *field_id,
        values: values.iter().map(encode_value).collect(),
        parts: Vec::new(),
    };
    let join = |kind: Kind, parts| Filter { kind: kind.into(), parts, ..Filter::default() };
    let each = |parts: &[Predicate]| parts.iter().map(|part| encode(part, depth + 1)).collect();
    match predicate {
        Predicate::False => join(Kind::False, Vec::new()),
        Predicate::And(parts) if depth < MAX_DEPTH => join(Kind::And, each(parts)),
        Predicate::Or(parts) if depth < MAX_DEPTH => join(Kind::Or, each(parts)),
        Predicate::Compare { field_id, op, value } => {
            let kind = COMPARISONS.iter().find(|(known, _)| known == op).map_or(Kind::True, |(_, kind)| *kind);
            leaf(kind, field_id, std::slice::from_ref(value))
        }
        Predicate::In { field_id, values } if values.len() <= MAX_VALUES => leaf(Kind::In, field_id, values),
        Predicate::In { field_id, values } if !values.iter().any(Datum::is_nan) => {
            let least = values.iter().reduce(|a, b| if b < a { b } else { a });
            let most = values.iter().reduce(|a, b| if b > a { b } else { a });
            let ends = [Kind::GtEq, Kind::LtEq].into_iter().zip(least.into_iter().chain(most));
            join(Kind::And, ends.map(|(kind, end)| leaf(kind, field_id, std::slice::from_ref(end))).collect())
        }
        Predicate::IsNull(field_id) => leaf(Kind::IsNull, field_id, &[]),
        Predicate::NotNull(field_id) => leaf(Kind::NotNull, field_id, &[]),
        Predicate::StartsWith { field_id, prefix } => {
            leaf(Kind::StartsWith, field_id, &[Datum::String(prefix.clone())])
        }
        // The others seldom rule a file out.
        _ => Filter::default(),
    }
}

pub(super) fn decode(filter: &Filter) -> Predicate {
    let field_id = filter.field_id;
    let Some(values) = filter.values.iter().map(decode_value).collect::<Option<Vec<_>>>() else {
        return Predicate::True;
    };
    match (filter.kind(), values.as_slice()) {
        (Kind::False, _) => Predicate::False,
        (Kind::And, _) => Predicate::and(filter.parts.iter().map(decode)),
        (Kind::Or, _) => Predicate::or(filter.parts.iter().map(decode)),
        (Kind::In, _) => Predicate::In { field_id, values },
        (Kind::IsNull, _) => Predicate::IsNull(field_id),
        (Kind::NotNull, _) => Predicate::NotNull(field_id),
        (Kind::StartsWith, [Datum::String(prefix)]) => Predicate::StartsWith { field_id, prefix: prefix.clone() },
        (kind, [value]) if let Some((op, _)) = COMPARISONS.iter().find(|(_, known)| *known == kind) => {
            Predicate::Compare { field_id, op: *op, value: value.clone() }
        }
        _ => Predicate::True,
    }
}

fn encode_value(datum: &Datum) -> FilterValue {
    let value = match datum.clone() {
        Datum::Boolean(value) => Value::Boolean(value),
        Datum::Int(value) => Value::Int(value),
        Datum::Long(value) => Value::Long(value),
        Datum::Float(value) => Value::Float(value),
        Datum::Double(value) => Value::Double(value),
        Datum::Decimal(value) => Value::Decimal(value.to_be_bytes().into()),
        Datum::String(value) => Value::Text(value),
        Datum::Bytes(value) => Value::Binary(value),
    };
    FilterValue { value: Some(value) }
}

fn decode_value(value: &FilterValue) -> Option<Datum> {
    Some(match value.value.clone()? {
        Value::Boolean(value) => Datum::Boolean(value),
        Value::Int(value) => Datum::Int(value),
        Value::Long(value) => Datum::Long(value),
        Value::Float(value) => Datum::Float(value),
        Value::Double(value) => Datum::Double(value),
        Value::Decimal(bytes) => Datum::Decimal(i128::from_be_bytes(bytes.try_into().ok()?)),
        Value::Text(value) => Datum::String(value),
        Value::Binary(value) => Datum::Bytes(value),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(predicates: impl IntoIterator<Item = Predicate>) -> Predicate {
        let mut filter = nothing();
        for predicate in predicates {
            widen(&mut filter, &predicate);
        }
        decode(&Filter::decode(&filter.encode_to_vec()[..]).unwrap())
    }

    fn compare(op: Op, value: i64) -> Predicate {
        Predicate::Compare { field_id: 1, op, value: Datum::Long(value) }
    }

    #[test]
    fn small_filters_are_kept_as_they_are() {
        let values = vec![Datum::Decimal(-5), Datum::Decimal(i128::MAX)];
        let mut all: Vec<_> = COMPARISONS.iter().map(|(op, _)| compare(*op, -7)).collect();
        all.push(Predicate::And(vec![Predicate::In { field_id: 2, values }, Predicate::IsNull(3)]));
        all.push(Predicate::StartsWith { field_id: 4, prefix: "é".into() });
        assert_eq!(stored(all.iter().chain(&all).cloned()), Predicate::Or(all));
    }

    #[test]
    fn large_filters_only_get_wider() {
        let list = Predicate::In { field_id: 1, values: (5..200_000).rev().map(Datum::Long).collect() };
        assert_eq!(stored([list]), Predicate::And(vec![compare(Op::GtEq, 5), compare(Op::LtEq, 199_999)]));
        assert_eq!(stored((0..2000).map(|key| compare(Op::Eq, key))), Predicate::True);
        let deep = (0..200).fold(compare(Op::Eq, 0), |inner, key| Predicate::Or(vec![compare(Op::Eq, key), inner]));
        assert_eq!(stored([deep]), Predicate::True);
    }
}
