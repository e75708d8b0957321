//! A part of each list: a slice, or the element that `MODE` or `PERCENTILE_DISC` picks from the values of a group.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array, make_comparator};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, take};
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{ScalarFunctionArgs, ScalarUDF};
use itertools::Itertools;

use super::rows::{DOUBLE, INT, Row, takes, values};
use crate::functions::kernel::{Kernel, Types};

/// Positions start at 0, a negative one counts from the end, and the end is left out.
pub fn slice_list() -> Arc<ScalarUDF> {
    SLICE.function()
}

/// Where a row's elements are among the values of all rows.
fn elements(lists: &ListArray, row: &Row) -> std::ops::Range<u32> {
    lists.value_offsets()[row.index] as u32..lists.value_offsets()[row.index + 1] as u32
}

fn slice(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let lists = arguments[0].as_list::<i32>();
    let ranges: Vec<_> = values(arguments, |row| {
        let all = elements(lists, &row);
        let length = all.len() as i64;
        let place = |given: i64| all.start + (if given < 0 { given + length } else { given }).clamp(0, length) as u32;
        Ok(Some(place(row.int(1))..place(row.int(2))))
    })?;
    let kept = take(lists.values(), &UInt32Array::from_iter_values(ranges.iter().flatten().cloned().flatten()), None)?;
    let offsets = OffsetBuffer::from_lengths(ranges.iter().map(|range| range.as_ref().map_or(0, |range| range.len())));
    let nulls = ranges.iter().map(Option::is_some).collect();
    Ok(Arc::new(ListArray::try_new(lists.clone().into_parts().0, offsets, kept, Some(nulls))?))
}

const SLICE: Kernel = Kernel {
    name: "calve_slice",
    takes: "an array and two positions",
    types: |given| {
        let list = match given.first()? {
            DataType::Null => DataType::new_list(DataType::Null, true),
            list @ DataType::List(_) => list.clone(),
            _ => return None,
        };
        takes(given, &[list.clone(), INT, INT], 3, list)
    },
    run: slice,
};

/// The places of a list's elements that are not null, in ascending order, with the equal ones together.
type Runs<'a> = Vec<&'a [u32]>;

fn pick(arguments: &[ArrayRef], choose: impl Fn(&Row, Runs) -> Result<Option<u32>>) -> Result<ArrayRef> {
    let lists = arguments[0].as_list::<i32>();
    let (all, nulls) = (lists.values(), lists.values().logical_nulls());
    let compare = make_comparator(all, all, SortOptions::default())?;
    let order = |a: &u32, b: &u32| compare(*a as usize, *b as usize);
    let is_present = |place: &u32| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*place as usize));
    let places: UInt32Array = values(arguments, |row| {
        let sorted = elements(lists, &row).filter(is_present).sorted_unstable_by(order).collect_vec();
        choose(&row, sorted.chunk_by(|a, b| order(a, b).is_eq()).collect())
    })?;
    Ok(take(all, &places, None)?)
}

/// The first value by which so great a share of all is reached.
fn percentile(row: &Row, mut runs: Runs) -> Result<Option<u32>> {
    let (share, count, mut seen) = (row.double(1), runs.iter().map(|run| run.len()).sum::<usize>(), 0);
    if !(0.0..=1.0).contains(&share) {
        return exec_err!("the percentile of PERCENTILE_DISC is from 0 to 1, not {share}");
    }
    if row.int(2) < 0 {
        runs.reverse();
    }
    let reached = runs.into_iter().find(|run| {
        seen += run.len();
        seen as f64 / count as f64 >= share
    });
    Ok(reached.map(|run| run[0]))
}

fn element_types(given: &[DataType], others: &[DataType]) -> Option<Types> {
    let list @ DataType::List(element) = given.first()? else { return None };
    takes(given, &[std::slice::from_ref(list), others].concat(), 1 + others.len(), element.data_type().clone())
}

pub(super) const KERNELS: &[Kernel] = &[
    SLICE,
    // Of values that are equally frequent it gives the least.
    Kernel {
        name: "calve_mode",
        takes: "an array",
        types: |given| element_types(given, &[]),
        run: |arguments, _| {
            pick(arguments, |_, runs| Ok(runs.into_iter().rev().max_by_key(|run| run.len()).map(|run| run[0])))
        },
    },
    Kernel {
        name: "calve_percentile_disc",
        takes: "an array, a fraction, and -1 for a descending order",
        types: |given| element_types(given, &[DOUBLE, INT]),
        run: |arguments, _| pick(arguments, percentile),
    },
];
