//! Arrow's five layouts of lists, taken apart in one way.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::filter;
use arrow::datatypes::{DataType, FieldRef};

use super::convert::cast;
use crate::Result;

pub(super) fn list_item(data_type: &DataType) -> Option<&FieldRef> {
    use DataType as D;
    match data_type {
        D::List(item) | D::LargeList(item) | D::ListView(item) | D::LargeListView(item) => Some(item),
        D::FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

/// The items of all lists, and the offsets into them. `item` is the column's [`list_item`].
pub(super) fn list_parts(lists: &dyn Array, item: &FieldRef) -> Result<(ArrayRef, OffsetBuffer<i32>)> {
    let plain = cast(lists, &DataType::List(item.clone()))?;
    let plain = plain.as_list::<i32>();
    Ok((plain.values().clone(), plain.offsets().clone()))
}

/// The items of the lists that are not null. Slicing and nulls can leave others in the array, which must not be judged.
pub(super) fn visible_items(
    values: &ArrayRef,
    offsets: &OffsetBuffer<i32>,
    nulls: Option<&NullBuffer>,
) -> Result<ArrayRef> {
    let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    let values = values.slice(start, end - start);
    let Some(nulls) = nulls else { return Ok(values) };
    let mut visible = BooleanBufferBuilder::new(values.len());
    offsets.lengths().zip(nulls).for_each(|(length, valid)| visible.append_n(length, valid));
    Ok(filter(&values, &BooleanArray::new(visible.finish(), None))?)
}

/// The offsets into [`visible_items`].
pub(super) fn visible_offsets(offsets: &OffsetBuffer<i32>, nulls: Option<&NullBuffer>) -> OffsetBuffer<i32> {
    let length = |(row, length)| if nulls.is_some_and(|nulls| nulls.is_null(row)) { 0 } else { length };
    OffsetBuffer::from_lengths(offsets.lengths().enumerate().map(length))
}
