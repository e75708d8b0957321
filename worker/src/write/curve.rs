//! Orders rows along a Hilbert curve through several keys, so that a stretch of rows has a narrow range of each.
//!
//! A key's coordinate is its rank among sampled values, so neither its type nor its skew matters.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::row::{RowConverter, Rows, SortField};
use calve_proto::plan::CurveAxis;
use datafusion::common::Result;
use itertools::Itertools;

const BITS: u32 = 10;
/// A place on the curve has 64 bits. Further keys only order the rows that share one.
pub(super) const MOST_AXES: usize = (u64::BITS / BITS) as usize;

fn comparable(values: &ArrayRef) -> Result<Rows> {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    Ok(converter.convert_columns(std::slice::from_ref(values))?)
}

pub(super) fn axis(sample: &ArrayRef) -> Result<CurveAxis> {
    let values = comparable(sample)?;
    let sorted = values.iter().sorted().collect_vec();
    let steps = (1..1 << BITS).filter_map(|step| sorted.get((step * sorted.len()) >> BITS));
    Ok(CurveAxis { steps: steps.map(|value| value.data().to_vec()).collect() })
}

/// Each row's place, from a column for each axis.
pub(super) fn places(axes: &[CurveAxis], keys: &[ArrayRef]) -> Result<ArrayRef> {
    let keys: Vec<Rows> = keys.iter().take(MOST_AXES).map(comparable).try_collect()?;
    let mut point = Vec::new();
    let place = |row| {
        point.clear();
        let rank = |(axis, key): (&CurveAxis, &Rows)| axis.steps.partition_point(|it| it[..] < *key.row(row).data());
        point.extend(axes.iter().zip(&keys).map(rank).map(|rank| rank as u64));
        place_of(&mut point, BITS)
    };
    Ok(Arc::new(UInt64Array::from_iter_values((0..keys.first().map_or(0, Rows::num_rows)).map(place))))
}

/// Skilling's method: undoes the turn and the reflection of each level, after which the bits are a Gray code.
fn place_of(point: &mut [u64], bits: u32) -> u64 {
    for level in (1..bits).rev() {
        let lower_bits = (1 << level) - 1;
        for axis in 0..point.len() {
            if (point[axis] >> level) & 1 == 1 {
                point[0] ^= lower_bits;
            } else {
                let differing = (point[0] ^ point[axis]) & lower_bits;
                point[0] ^= differing;
                point[axis] ^= differing;
            }
        }
    }
    let digits = (0..bits).rev().flat_map(|level| point.iter().map(move |value| (value >> level) & 1));
    digits.fold(0, |place, digit| (place << 1) | ((place & 1) ^ digit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_curve_visits_every_cell_once_in_steps_of_one() {
        for axes in [2, 3, 4] {
            let cells = (0..axes).map(|_| 0..8u64).multi_cartesian_product();
            let path = cells.map(|cell| (place_of(&mut cell.clone(), 3), cell)).sorted().collect_vec();
            assert!(path.iter().map(|(place, _)| *place).eq(0..1 << (3 * axes)));
            for ((_, from), (_, to)) in path.iter().tuple_windows() {
                assert_eq!(from.iter().zip(to).map(|(a, b)| a.abs_diff(*b)).sum::<u64>(), 1);
            }
        }
    }
}
