//! One value of a metadata table, and a column of them as an array.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int32Array, Int64Array,
    ListArray, MapArray, NullArray, StringArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use calve_iceberg::Datum;
use datafusion::common::{Result, exec_err};

#[derive(Default)]
pub(super) enum Cell {
    #[default]
    Null,
    Value(Datum),
    /// The fields of a struct, the elements of a list, or the pairs of a map.
    Group(Vec<Cell>),
}

impl Cell {
    pub(super) fn group<T: Into<Self>>(members: impl IntoIterator<Item = T>) -> Self {
        Self::Group(members.into_iter().map(Into::into).collect())
    }

    /// Null if there are no members: a manifest does not tell an empty list from one that was not recorded.
    pub(super) fn recorded<T: Into<Self>>(members: impl IntoIterator<Item = T>) -> Self {
        match Self::group(members) {
            Self::Group(members) if members.is_empty() => Self::Null,
            group => group,
        }
    }

    fn members(self) -> Vec<Self> {
        if let Self::Group(members) = self { members } else { Vec::new() }
    }
}

macro_rules! cell_from {
    ($($from:ty => $datum:ident),*) => {$(
        impl From<$from> for Cell {
            fn from(value: $from) -> Self {
                Self::Value(Datum::$datum(value.into()))
            }
        }
    )*};
}

cell_from!(bool => Boolean, i32 => Int, i64 => Long, &str => String, String => String);

impl From<Datum> for Cell {
    fn from(value: Datum) -> Self {
        Self::Value(value)
    }
}

impl<T: Into<Self>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<K: Into<Self>, V: Into<Self>> From<(K, V)> for Cell {
    fn from((key, value): (K, V)) -> Self {
        Self::Group(vec![key.into(), value.into()])
    }
}

pub(super) fn array(cells: Vec<Cell>, data_type: &DataType) -> Result<ArrayRef> {
    let nulls = Some(NullBuffer::from_iter(cells.iter().map(|cell| !matches!(cell, Cell::Null))));
    let length = cells.len();
    macro_rules! collect {
        ($datum:ident, $array:ty) => {{
            let value = |cell| match cell {
                Cell::Null => Ok(None),
                Cell::Value(Datum::$datum(value)) => Ok(Some(value)),
                _ => exec_err!("a manifest holds a value of another type where {data_type} is expected"),
            };
            cells.into_iter().map(value).collect::<Result<$array>>()?
        }};
    }
    Ok(match data_type {
        DataType::Null => Arc::new(NullArray::new(length)),
        DataType::Struct(fields) => {
            let mut rows: Vec<_> = cells.into_iter().map(|cell| cell.members().into_iter()).collect();
            let mut next_field = || rows.iter_mut().map(|row| row.next().unwrap_or_default()).collect();
            let columns = fields.iter().map(|field| array(next_field(), field.data_type())).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, length)?)
        }
        DataType::List(item) | DataType::Map(item, _) => {
            let rows: Vec<_> = cells.into_iter().map(Cell::members).collect();
            let offsets = OffsetBuffer::from_lengths(rows.iter().map(Vec::len));
            let items = array(rows.into_iter().flatten().collect(), item.data_type())?;
            if matches!(data_type, DataType::List(_)) {
                Arc::new(ListArray::try_new(Arc::clone(item), offsets, items, nulls)?)
            } else {
                Arc::new(MapArray::try_new(Arc::clone(item), offsets, items.as_struct().clone(), nulls, false)?)
            }
        }
        DataType::Boolean => Arc::new(collect!(Boolean, BooleanArray)),
        DataType::Int32 | DataType::Date32 => cast(&collect!(Int, Int32Array), data_type)?,
        DataType::Int64 | DataType::Time64(_) => cast(&collect!(Long, Int64Array), data_type)?,
        DataType::Timestamp(..) => cast(&collect!(Long, Int64Array), data_type)?,
        DataType::Float32 => Arc::new(collect!(Float, Float32Array)),
        DataType::Float64 => Arc::new(collect!(Double, Float64Array)),
        DataType::Decimal128(..) => Arc::new(collect!(Decimal, Decimal128Array).with_data_type(data_type.clone())),
        DataType::Utf8 | DataType::Utf8View => cast(&collect!(String, StringArray), data_type)?,
        // The bound of a long `fixed` is cut short, and so becomes null.
        _ => cast(&collect!(Bytes, BinaryArray), data_type)?,
    })
}
