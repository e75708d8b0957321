//! How the ranges of a key overlap among the files of a partition.

use std::cmp::Ordering;
use std::iter::successors;
use std::ops::Range;

use itertools::Itertools;

use super::by_partition;
use crate::{Datum, ScanFile, Schema, Transform};

/// A file's least and greatest value of a key, as ranks among those of its neighbours. Two spans that only touch do not
/// overlap, since a sorted stream may be cut between equal values.
pub(super) type Span = (usize, usize);

/// A file without bounds spans everything, and one with only nulls nothing.
pub(super) fn spans(files: &[&ScanFile], schema: &Schema, source_id: i32, transform: &Transform) -> Vec<Span> {
    let primitive = schema.field_by_id(source_id).and_then(|field| field.field_type.as_primitive());
    let keeps_order = !matches!(transform, Transform::Bucket(_));
    let bounds = |file: &&ScanFile| {
        let stats = file.index.column(schema, source_id).map(|it| it.stats(file.position)).unwrap_or_default();
        let key = |bound: Option<Datum>| transform.apply(&bound.filter(|_| keeps_order)?, primitive?).ok().flatten();
        let is_all_null = stats.null_count.is_some() && stats.null_count == stats.value_count;
        (!is_all_null).then(|| (key(stats.lower), key(stats.upper)))
    };
    let bounds = files.iter().map(bounds).collect_vec();
    let order = |a: &&Datum, b: &&Datum| a.partial_cmp(b).unwrap_or(Ordering::Equal);
    let values =
        bounds.iter().flatten().flat_map(|(lower, upper)| [lower, upper]).flatten().sorted_by(order).collect_vec();
    let rank = |value: &Datum| 1 + values.partition_point(|other| *other < value);
    let span = |(lower, upper): &(Option<Datum>, Option<Datum>)| {
        (lower.as_ref().map_or(0, rank), upper.as_ref().map_or(usize::MAX, rank))
    };
    bounds.iter().map(|bounds| bounds.as_ref().map_or((0, 0), span)).collect()
}

/// How well one key tells a table's files apart. Only files of one partition are compared.
#[derive(Clone, Debug, Default)]
pub struct Overlap {
    /// The files that hold one value.
    pub constant_files: usize,
    /// For each file, how many others it overlaps.
    pub overlaps: Vec<usize>,
    /// For each file, the most that span one value of its range, itself included.
    pub depths: Vec<usize>,
}

impl Overlap {
    pub fn of(files: &[ScanFile], schema: &Schema, source_id: i32, transform: &Transform) -> Self {
        let mut all = Self::default();
        for files in by_partition(files) {
            let spans = spans(&files, schema, source_id, transform);
            let (points, wide): (Vec<Span>, Vec<Span>) = spans.iter().partition(|(lower, upper)| lower == upper);
            let points = points.into_iter().map(|(value, _)| value).sorted().collect_vec();
            let lowers = wide.iter().map(|span| span.0).sorted().collect_vec();
            let uppers = wide.iter().map(|span| span.1).sorted().collect_vec();
            let below = |values: &[usize], rank| values.partition_point(|value| *value < rank);
            let up_to = |values: &[usize], rank| values.partition_point(|value| *value <= rank);
            let deepest = Maxima::of(lowers.iter().map(|&at| up_to(&lowers, at) - up_to(&uppers, at)).collect());
            for (lower, upper) in spans {
                let across = below(&lowers, upper) - up_to(&uppers, lower);
                let (overlaps, depth) = if lower == upper {
                    (across, across + 1)
                } else {
                    let depth = deepest.within(below(&lowers, lower)..below(&lowers, upper));
                    (across - 1 + below(&points, upper) - up_to(&points, lower), depth)
                };
                all.overlaps.push(overlaps);
                all.depths.push(depth);
            }
            all.constant_files += points.len();
        }
        all
    }
}

/// Some numbers, then the greater of each two, and so on.
struct Maxima(Vec<Vec<usize>>);

impl Maxima {
    fn of(numbers: Vec<usize>) -> Self {
        let halved =
            |level: &Vec<usize>| (level.len() > 1).then(|| level.iter().tuples().map(|(a, b)| *a.max(b)).collect());
        Self(successors(Some(numbers), halved).collect())
    }

    fn within(&self, Range { mut start, mut end }: Range<usize>) -> usize {
        let mut most = 0;
        for level in &self.0 {
            if start < end {
                most = most.max(level[start]).max(level[end - 1]);
            }
            (start, end) = (start.div_ceil(2), end / 2);
        }
        most
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_maximum_of_every_range() {
        let numbers = (0..37).map(|n| n * 17 % 41).collect_vec();
        let maxima = Maxima::of(numbers.clone());
        for (start, end) in (0..=numbers.len()).tuple_combinations() {
            assert_eq!(Some(&maxima.within(start..end)), numbers[start..end].iter().max());
        }
    }
}
