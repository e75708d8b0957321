//! A client's filter becomes a predicate that keeps at least the files that the filter could match.
//!
//! The client filters the rows again, so whatever is not understood exactly simply prunes nothing. Engines differ on
//! whether a negation matches a null, so here it may.

use calve_iceberg::{Datum, Field, Op, Predicate, PrimitiveType, Schema, TableMetadata};
use serde_json::Value;

use crate::{Error, Result};

pub(super) struct Columns<'a> {
    pub(super) metadata: &'a TableMetadata,
    pub(super) schema: &'a Schema,
    pub(super) in_any_case: bool,
}

/// Each comparison, with its negation and with what it is when its sides are swapped.
const COMPARISONS: [(&str, Op, Op, Op); 6] = [
    ("eq", Op::Eq, Op::NotEq, Op::Eq),
    ("not-eq", Op::NotEq, Op::Eq, Op::NotEq),
    ("lt", Op::Lt, Op::GtEq, Op::Gt),
    ("lt-eq", Op::LtEq, Op::Gt, Op::GtEq),
    ("gt", Op::Gt, Op::LtEq, Op::Lt),
    ("gt-eq", Op::GtEq, Op::Lt, Op::LtEq),
];

fn part<'a>(filter: &'a Value, names: &[&str]) -> Result<&'a Value> {
    let missing = || Error::bad(format!("a filter of type {} needs {}", filter["type"], names.join(" or ")));
    names.iter().find_map(|name| filter.get(name)).ok_or_else(missing)
}

impl Columns<'_> {
    /// Nothing for a column that only another of the table's schemas has.
    pub(super) fn find(&self, name: &str) -> Result<Option<&Field>> {
        let is_known = || self.metadata.schemas().iter().any(|it| it.field_by_path(name, self.in_any_case).is_some());
        match self.schema.field_by_path(name, self.in_any_case) {
            None if !is_known() => Err(Error::bad(format!("the table has no column {name}"))),
            found => Ok(found),
        }
    }

    /// The column that a term is, unless it is something else, or lies in a list or a map.
    fn column(&self, term: &Value) -> Result<Option<(i32, &PrimitiveType)>> {
        let field = match term {
            Value::String(name) => self.find(name)?,
            _ if term["type"] != "reference" => None,
            _ => match term["name"].as_str().or(term["term"].as_str()) {
                Some(name) => self.find(name)?,
                None => term["id"].as_i64().and_then(|id| self.schema.field_by_id(id.try_into().ok()?)),
            },
        };
        let is_single = |field: &&Field| {
            self.schema
                .lineage(field.id)
                .iter()
                .rev()
                .skip(1)
                .all(|it| matches!(it.field_type, calve_iceberg::Type::Struct(_)))
        };
        Ok(field.filter(is_single).and_then(|field| Some((field.id, field.field_type.as_primitive()?))))
    }

    pub(super) fn predicate(&self, filter: &Value, negated: bool) -> Result<Predicate> {
        let constant = |value: bool| Ok(if value != negated { Predicate::True } else { Predicate::False });
        let kind = match filter {
            Value::Bool(value) => return constant(*value),
            _ => {
                filter["type"].as_str().ok_or_else(|| Error::bad("a filter is true, false or an object with a type"))?
            }
        };
        match kind {
            "true" | "false" => constant(kind == "true"),
            "not" => self.predicate(part(filter, &["child"])?, !negated),
            "and" | "or" => {
                let sides = [
                    self.predicate(part(filter, &["left"])?, negated)?,
                    self.predicate(part(filter, &["right"])?, negated)?,
                ];
                Ok(if (kind == "and") != negated { Predicate::and(sides) } else { Predicate::or(sides) })
            }
            _ => Ok(self.test(kind, filter, negated)?.unwrap_or(Predicate::True)),
        }
    }

    fn test(&self, kind: &str, filter: &Value, negated: bool) -> Result<Option<Predicate>> {
        // In `left` and `right` a string is a value, whereas a `term` is the name of a column.
        let is_swapped = filter.get("right").is_some_and(|right| right["type"] == "reference");
        let term = part(filter, &["term", "child", if is_swapped { "right" } else { "left" }])?;
        let column = if term.is_string() && filter.get("term").is_none() { None } else { self.column(term)? };
        let value = || part(filter, &["value", if is_swapped { "left" } else { "right" }]);
        let is_negative = negated != kind.starts_with("not-");
        let or_null = |field_id, test| Predicate::or([test, Predicate::IsNull(field_id)]);
        Ok(match kind {
            "is-null" | "not-null" => {
                column.map(|(id, _)| if is_negative { Predicate::NotNull(id) } else { Predicate::IsNull(id) })
            }
            "is-nan" | "not-nan" => column
                .map(|(id, _)| if is_negative { or_null(id, Predicate::NotNan(id)) } else { Predicate::IsNan(id) }),
            "starts-with" | "not-starts-with" => {
                let prefix = unwrapped(value()?).as_str().filter(|_| !is_swapped).map(str::to_owned);
                column.zip(prefix).map(|((field_id, _), prefix)| match is_negative {
                    true => or_null(field_id, Predicate::NotStartsWith { field_id, prefix }),
                    false => Predicate::StartsWith { field_id, prefix },
                })
            }
            "in" | "not-in" => {
                let values = part(filter, &["values"])?;
                let values = values.get("values").unwrap_or(values).as_array();
                let values = values.ok_or_else(|| Error::bad("the values of a filter are a list"))?;
                column.and_then(|(field_id, of)| {
                    let values = values.iter().map(|value| exact(value, of)).collect::<Option<_>>()?;
                    Some(match is_negative {
                        true => or_null(field_id, Predicate::NotIn { field_id, values }),
                        false => Predicate::In { field_id, values },
                    })
                })
            }
            _ => {
                let find = |wanted: &dyn Fn(&str, Op) -> bool| COMPARISONS.into_iter().find(|it| wanted(it.0, it.1));
                let unknown = || Error::bad(format!("there is no filter of type {kind}"));
                let (_, op, opposite, _) = find(&|name, _| name == kind).ok_or_else(unknown)?;
                let op = if negated { opposite } else { op };
                let op = find(&|_, own| is_swapped && own == op).map_or(op, |it| it.3);
                let value = value()?;
                column.and_then(|(field_id, of)| {
                    let test = Predicate::Compare { field_id, op, value: exact(value, of)? };
                    let nan = (negated && of.is_floating()).then_some(Predicate::IsNan(field_id));
                    Some(if negated || is_negative {
                        or_null(field_id, Predicate::or(nan.into_iter().chain([test])))
                    } else {
                        test
                    })
                })
            }
        })
    }
}

fn unwrapped(literal: &Value) -> &Value {
    if literal["type"] == "literal" { &literal["value"] } else { literal }
}

/// Nothing for a value that would have to be rounded.
fn exact(literal: &Value, of: &PrimitiveType) -> Option<Datum> {
    use PrimitiveType as P;
    let value = unwrapped(literal);
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let fraction =
        text.split_once('.').map_or("", |(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next().unwrap_or(""));
    let places = fraction.trim_end_matches('0').len();
    match (of, value.as_i64()) {
        (P::Date, Some(days)) => days.try_into().ok().map(Datum::Int),
        (P::Time | P::Timestamp | P::Timestamptz, Some(micros)) => Some(Datum::Long(micros)),
        (P::Time | P::Timestamp | P::Timestamptz, _) if places > 6 => None,
        (P::Decimal { scale, .. }, _) if places > *scale as usize || text.contains(['e', 'E']) => None,
        _ => Datum::from_json(value, of).ok(),
    }
}
