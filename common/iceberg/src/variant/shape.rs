//! What most of a sample of variants look like, which decides the columns that they are shredded into.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;

use super::{Value, Variant};
use crate::Result;

/// A field gets a column if one in this many variants has it.
const RAREST: usize = 10;
/// At all depths together.
pub(crate) const MOST_FIELDS: usize = 100;
const MOST_DEPTH: usize = 8;
const LONGEST_NAME: usize = 128;

#[derive(Debug, PartialEq)]
pub(crate) enum Shape {
    /// Values stay as they are.
    Encoded,
    Scalar(Kind),
    /// In the order of the names.
    Object(Vec<(String, Shape)>),
}

/// The type of a column of scalars.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Boolean,
    Integer,
    Decimal { precision: u8, scale: u8 },
    Float,
    Double,
    String,
    Binary,
    Uuid,
    Date,
    Time,
    Timestamp { is_nanos: bool, is_utc: bool },
}

impl Kind {
    pub(crate) fn of(value: Value<'_>) -> Option<Self> {
        Some(match value {
            Value::Null | Value::Object(_) | Value::Array(_) => return None,
            Value::Boolean(_) => Self::Boolean,
            Value::Integer(_) => Self::Integer,
            Value::Decimal { unscaled, scale } => {
                let holds = |digits: &u8| scale <= *digits && unscaled.unsigned_abs() < 10_u128.pow((*digits).into());
                Self::Decimal { precision: [18, 38].into_iter().find(holds)?, scale }
            }
            Value::Float(_) => Self::Float,
            Value::Double(_) => Self::Double,
            Value::String(_) => Self::String,
            Value::Binary(_) => Self::Binary,
            Value::Uuid(_) => Self::Uuid,
            Value::Date(_) => Self::Date,
            Value::Time(_) => Self::Time,
            Value::Timestamp { is_nanos, is_utc, .. } => Self::Timestamp { is_nanos, is_utc },
        })
    }
}

impl Shape {
    pub(crate) fn of<'a>(sample: impl Iterator<Item = Result<Variant<'a>>>) -> Result<Self> {
        let mut tally = Tally::default();
        for variant in sample {
            tally.add(variant?, 0)?;
        }
        let mut counts = Vec::new();
        tally.list_counts(&mut counts);
        let last_place = counts.into_iter().k_largest(MOST_FIELDS).nth(MOST_FIELDS - 1).unwrap_or(0);
        let mut room = MOST_FIELDS;
        Ok(tally.shape(tally.count.div_ceil(RAREST).max(last_place), &mut room))
    }
}

/// The values that the sample has at one path.
#[derive(Default)]
struct Tally<'a> {
    count: usize,
    objects: usize,
    arrays: usize,
    scalars: BTreeMap<Kind, usize>,
    fields: BTreeMap<&'a str, Tally<'a>>,
}

impl<'a> Tally<'a> {
    fn add(&mut self, variant: Variant<'a>, depth: usize) -> Result<()> {
        self.count += 1;
        match variant.decode()? {
            Value::Array(_) => self.arrays += 1,
            Value::Object(fields) => {
                self.objects += 1;
                for index in (0..fields.len()).take_while(|_| depth < MOST_DEPTH) {
                    self.fields.entry(fields.name(index)?).or_default().add(fields.item(index)?, depth + 1)?;
                }
            }
            scalar => Kind::of(scalar).into_iter().for_each(|kind| *self.scalars.entry(kind).or_default() += 1),
        }
        Ok(())
    }

    fn list_counts(&self, counts: &mut Vec<usize>) {
        for field in self.fields.values() {
            counts.push(field.count);
            field.list_counts(counts);
        }
    }

    /// Takes up to `room` of the fields that were counted at `least` so often.
    fn shape(&self, least: usize, room: &mut usize) -> Shape {
        match self.scalars.iter().max_by_key(|(_, count)| **count) {
            Some((&kind, &count)) if count > self.objects.max(self.arrays) => return Shape::Scalar(kind),
            _ if self.arrays > self.objects => return Shape::Encoded,
            _ => {}
        }
        // Some readers take names without regard to letter case, or fail on odd ones.
        let mut taken = HashSet::new();
        let mut is_usable = |name: &str| {
            (1..=LONGEST_NAME).contains(&name.len())
                && !name.contains(char::is_control)
                && taken.insert(name.to_lowercase())
        };
        let frequent = self.fields.iter().filter(|(_, field)| field.count >= least);
        let frequent = frequent.sorted_by_key(|(_, field)| Reverse(field.count));
        let chosen = frequent.filter(|(name, _)| is_usable(name)).take(*room).collect_vec();
        *room -= chosen.len();
        let mut fields = chosen.iter().map(|(name, field)| (name.to_string(), field.shape(least, room))).collect_vec();
        fields.sort_by(|(a, _), (b, _)| a.cmp(b));
        if fields.is_empty() { Shape::Encoded } else { Shape::Object(fields) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::variant::Encoded;

    fn shape(documents: &[String]) -> Shape {
        let encoded = documents.iter().map(|json| Encoded::from_json(json).unwrap()).collect_vec();
        Shape::of(encoded.iter().map(|it| Variant::new(&it.metadata, &it.value))).unwrap()
    }

    /// How many fields it has, and how deep they go.
    fn measure(shape: &Shape) -> (usize, usize) {
        let Shape::Object(fields) = shape else { return (0, 0) };
        let inner = fields.iter().map(|(_, field)| measure(field));
        inner.fold((0, 0), |(count, depth), (within, below)| (count + 1 + within, depth.max(below + 1)))
    }

    #[test]
    fn frequent_fields_get_their_most_frequent_type() {
        let mut documents = vec![r#"{"n": 1, "p": 1.50, "tags": [1], "": 1}"#.to_owned(); 19];
        documents.push(r#"{"n": "one", "p": 2.5, "rare": 1}"#.into());
        let price = Shape::Scalar(Kind::Decimal { precision: 18, scale: 2 });
        let fields = [("n", Shape::Scalar(Kind::Integer)), ("p", price), ("tags", Shape::Encoded)];
        assert_eq!(shape(&documents), Shape::Object(fields.map(|(name, shape)| (name.into(), shape)).into()));
        assert_eq!(shape(&["{}".into(), "null".into()]), Shape::Encoded);
    }

    #[test]
    fn a_shape_is_limited_in_width_and_depth() {
        let wide = format!("{{{}}}", (0..500).map(|n| format!(r#""f{n}": {{"x": 1}}"#)).join(","));
        assert_eq!(measure(&shape(&[wide])).0, MOST_FIELDS);
        let deep = format!("{}1{}", r#"{"a":"#.repeat(50), "}".repeat(50));
        assert_eq!(measure(&shape(&[deep])), (MOST_DEPTH, MOST_DEPTH));
    }
}
