//! The keys of a join's build side as a set that a scan can test millions of rows against in a millisecond or two.
//!
//! DataFusion's own filter looks each row up in the hash table, which for integers is many times slower.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::conjunction;
use datafusion::physical_expr::expressions::{BinaryExpr, in_list, lit};
use datafusion::physical_plan::PhysicalExpr;

use crate::integers::{Integers, Picked};

type Expr = Arc<dyn PhysicalExpr>;

/// A bit for each number between the bounds is always affordable up to here.
const FEW_BITS: u64 = 1 << 21;
const MOST_BITS_PER_KEY: u64 = 64;
const MIX: u64 = 0x9e37_79b9_7f4a_7c15;
/// Up to so many keys are listed, since Parquet's statistics and Bloom filters can then be asked for each.
const FEW_KEYS: usize = 20;

/// A condition that rows meet whose `keys` are each among the numbers of its column, and the bytes that it holds.
pub(crate) fn condition(keys: &[Expr], schema: &Schema, columns: &[Vec<ArrayRef>]) -> Result<Option<(Expr, usize)>> {
    let (mut tests, mut bytes) = (Vec::<Expr>::new(), 0);
    for (key, arrays) in keys.iter().zip(columns) {
        let Some(set) = KeySet::of(arrays) else { return Ok(Some((lit(false), 0))) };
        let (least, most) = set.bounds;
        // Such a bound may stand for a larger decimal.
        if least == i64::MIN || most == i64::MAX {
            return Ok(None);
        }
        let literals = |numbers: Vec<i64>| {
            let all = Picked::all(numbers.len());
            let array = Integers::from_numbers(numbers).to_array(&all, &key.data_type(schema)?, None)?;
            (0..array.len()).map(|row| ScalarValue::try_from_array(&array, row).map(lit)).collect::<Result<Vec<_>>>()
        };
        for (operator, bound) in [Operator::GtEq, Operator::LtEq].into_iter().zip(literals(vec![least, most])?) {
            tests.push(Arc::new(BinaryExpr::new(Arc::clone(key), operator, bound)));
        }
        if arrays.iter().map(|array| array.len()).sum::<usize>() <= FEW_KEYS {
            let mut numbers = Vec::new();
            for (keys, array) in arrays.iter().filter_map(|array| Some((Integers::of(array)?, array))) {
                keys.for_each(array.nulls(), |number| numbers.push(number));
            }
            tests.push(in_list(Arc::clone(key), literals(numbers)?, &false, schema)?);
        } else {
            bytes += set.bytes();
            tests.push(Arc::new(AmongKeys { key: Arc::clone(key), set: Arc::new(set) }));
        }
    }
    Ok(Some((conjunction(tests), bytes)))
}

/// May hold a few more numbers than were put in, and never fewer.
pub(crate) struct KeySet {
    pub(crate) bounds: (i64, i64),
    words: Vec<u64>,
    /// For keys that lie far apart, `words` is a Bloom filter, and this takes a hash to its word.
    shift: Option<u32>,
}

impl KeySet {
    /// Nothing if there are no keys but nulls.
    pub(crate) fn of(arrays: &[ArrayRef]) -> Option<Self> {
        let keys = arrays.iter().filter_map(|array| Some((Integers::of(array)?, array.nulls()))).collect::<Vec<_>>();
        let bounds = keys.iter().filter_map(|(keys, nulls)| keys.bounds(*nulls));
        let (least, most) = bounds.reduce(|all, next| (all.0.min(next.0), all.1.max(next.1)))?;
        let (count, span) = (keys.iter().map(|(keys, _)| keys.len()).sum::<usize>(), most.abs_diff(least));
        let (length, shift) = if span < FEW_BITS.max(count as u64 * MOST_BITS_PER_KEY) {
            (span as usize / 64 + 1, None)
        } else {
            let length = (count / 2).next_power_of_two().max(512);
            (length, Some(64 - length.ilog2()))
        };
        let mut words = vec![0; length + 1];
        for (keys, nulls) in keys {
            keys.for_each(nulls, |key| {
                let (word, bits) = place(key, least, shift);
                words[word] |= bits;
            });
        }
        Some(Self { bounds: (least, most), words, shift })
    }

    #[inline]
    pub(crate) fn contains(&self, key: i64) -> bool {
        has(&self.words, place(key, self.bounds.0, self.shift))
    }

    /// Leaves picked only the rows whose key is in the set. Each kind of set has a loop of its own.
    pub(crate) fn keep(&self, keys: &Integers, picked: &mut Picked) {
        let (words, least) = (&self.words[..], self.bounds.0);
        match self.shift {
            None => keys.keep(picked, move |key| has(words, place(key, least, None))),
            Some(shift) => keys.keep(picked, move |key| has(words, place(key, least, Some(shift)))),
        }
    }

    /// Whether a number between these two may be in the set.
    pub(crate) fn meets(&self, (least, most): (i64, i64)) -> bool {
        let (least, most) = (least.max(self.bounds.0), most.min(self.bounds.1));
        if least > most || self.shift.is_some() {
            return least <= most;
        }
        let [first, last] = [least, most].map(|key| key.abs_diff(self.bounds.0) as usize);
        (first / 64..=last / 64).any(|word| {
            let from = if word == first / 64 { u64::MAX << (first % 64) } else { u64::MAX };
            let to = if word == last / 64 { u64::MAX >> (63 - last % 64) } else { u64::MAX };
            self.words[word] & from & to != 0
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }
}

/// The last word is empty, and stands for all that lie beyond, so that nothing branches.
#[inline]
fn has(words: &[u64], (word, bits): (usize, u64)) -> bool {
    words.get(word.min(words.len().wrapping_sub(1))).is_some_and(|word| word & bits == bits)
}

#[inline]
fn place(key: i64, least: i64, shift: Option<u32>) -> (usize, u64) {
    let offset = key.wrapping_sub(least) as u64;
    match shift {
        None => ((offset / 64) as usize, 1 << (offset % 64)),
        Some(shift) => {
            let product = u128::from(offset) * u128::from(MIX);
            let hash = product as u64 ^ (product >> 64) as u64;
            ((hash >> shift) as usize, 1 << (hash % 64) | 1 << (hash / 64 % 64))
        }
    }
}

impl fmt::Debug for KeySet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KeySet of {} bytes", self.bytes())
    }
}

/// True where `key` may be in the set.
#[derive(Debug)]
pub(crate) struct AmongKeys {
    pub(crate) key: Arc<dyn PhysicalExpr>,
    pub(crate) set: Arc<KeySet>,
}

impl PhysicalExpr for AmongKeys {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.key.nullable(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let array = self.key.evaluate(batch)?.into_array(batch.num_rows())?;
        let keys = Integers::of(&array).ok_or_else(|| internal_datafusion_err!("{} is no integer", self.key))?;
        let found = BooleanArray::new(keys.test(|key| self.set.contains(key)), array.nulls().cloned());
        Ok(ColumnarValue::Array(Arc::new(found)))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.key]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        let key = children.pop().ok_or_else(|| internal_datafusion_err!("{self} needs its key"))?;
        Ok(Arc::new(Self { key, set: Arc::clone(&self.set) }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for AmongKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "among_keys({})", self.key)
    }
}

impl PartialEq for AmongKeys {
    fn eq(&self, other: &Self) -> bool {
        self.key.eq(&other.key) && Arc::ptr_eq(&self.set, &other.set)
    }
}

impl Eq for AmongKeys {}

impl Hash for AmongKeys {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.key, Arc::as_ptr(&self.set)).hash(state);
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;

    use super::*;

    fn set(keys: &[i64]) -> KeySet {
        let array = Int64Array::from_iter(keys.iter().copied().map(Some).chain([None]));
        KeySet::of(&[Arc::new(array)]).unwrap()
    }

    #[test]
    fn near_keys_are_held_exactly() {
        let keys = [-70, -6, 57, 58, 200];
        let set = set(&keys);
        for least in -100..260 {
            assert_eq!(set.contains(least), keys.contains(&least));
            for most in least..260 {
                assert_eq!(set.meets((least, most)), keys.iter().any(|key| (least..=most).contains(key)));
            }
        }
        assert!(!set.contains(i64::MIN) && !set.contains(i64::MAX) && set.meets((i64::MIN, i64::MAX)));
    }

    #[test]
    fn far_keys_are_all_held_with_few_others() {
        for step in [1000, 1 << 20, 1 << 40] {
            let keys: Vec<i64> = (-5000..5000).map(|n| n * step * 2).chain([i64::MIN, i64::MAX]).collect();
            let set = set(&keys);
            assert!(keys.iter().all(|&key| set.contains(key) && set.meets((key, key))));
            assert!((-5000..5000).filter(|n| set.contains((n * 2 + 1) * step)).count() < 300, "{step}");
        }
    }
}
