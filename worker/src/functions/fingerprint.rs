//! A digest of a row, which stands for it where rows of any types must be told apart.
//!
//! It is stricter than SQL's equality: 0.0 and -0.0 differ, and two nulls do not. Digests of keys are stored, so the
//! encoding of the types that a key can have must never change.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use calve_iceberg::arrow::{Variants, is_variant};
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::ScalarUDF;

use super::kernel::Kernel;
use crate::external;

pub type Fingerprint = [u8; 16];

/// Appends the value of a row. Each marks its own end.
type Encoder = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()>>;

pub fn fingerprint() -> Arc<ScalarUDF> {
    let kernel = Kernel {
        name: "$fingerprint",
        takes: "one or more values",
        types: |given| (!given.is_empty()).then(|| (given.to_vec(), DataType::FixedSizeBinary(16))),
        run: |columns, _| {
            let digests = fingerprints(columns)?.into_flattened();
            Ok(Arc::new(FixedSizeBinaryArray::try_new(16, digests.into(), None)?))
        },
    };
    kernel.function()
}

pub fn fingerprints(columns: &[ArrayRef]) -> Result<Vec<Fingerprint>> {
    let (encoders, mut bytes) = (columns.iter().map(encoder).collect::<Result<Vec<_>>>()?, Vec::new());
    let digest = |row| {
        bytes.clear();
        encoders.iter().try_for_each(|encode| encode(row, &mut bytes))?;
        Ok(blake3::hash(&bytes).as_bytes().first_chunk().copied().unwrap_or_default())
    };
    (0..columns.first().map_or(0, |first| first.len())).map(digest).collect()
}

fn put(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend((bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

fn plain(encode: impl Fn(usize, &mut Vec<u8>) + 'static) -> Encoder {
    Box::new(move |row, out| {
        encode(row, out);
        Ok(())
    })
}

fn sequence(offsets: arrow::buffer::OffsetBuffer<i32>, item: Encoder) -> Encoder {
    Box::new(move |row, out| {
        out.extend((offsets[row + 1] - offsets[row]).to_le_bytes());
        (offsets[row]..offsets[row + 1]).try_for_each(|at| item(at as usize, out))
    })
}

fn encoder(column: &ArrayRef) -> Result<Encoder> {
    use DataType as D;
    let value = match column.data_type() {
        D::Dictionary(_, values) => return encoder(&cast(column, values)?),
        D::Null => plain(|_, _| ()),
        variant if is_variant(variant) => {
            let column = Arc::clone(column);
            // The key tells a date from its text, and the text tells 1 from 1.0.
            Box::new(move |row, out: &mut Vec<u8>| {
                if let Some(value) = Variants::new(&column).and_then(|all| all.get(row)).map_err(external)? {
                    value.sort_key(out).map_err(external)?;
                    put(value.to_json().map_err(external)?.as_bytes(), out);
                }
                Ok(())
            })
        }
        D::Struct(_) => {
            let members = column.as_struct().columns().iter().map(encoder).collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out: &mut Vec<u8>| members.iter().try_for_each(|encode| encode(row, out)))
        }
        D::Map(..) => {
            let map = column.as_map();
            sequence(map.offsets().clone(), encoder(&(Arc::new(map.entries().clone()) as ArrayRef))?)
        }
        D::List(item) | D::LargeList(item) | D::FixedSizeList(item, _) | D::ListView(item) | D::LargeListView(item) => {
            let (_, offsets, items, _) =
                cast(column, &D::List(Arc::clone(item)))?.as_list::<i32>().clone().into_parts();
            sequence(offsets, encoder(&items)?)
        }
        floats if floats.is_floating() => {
            let values = cast(column, &D::Float64)?.as_primitive::<Float64Type>().values().clone();
            plain(move |row, out| out.extend(if values[row].is_nan() { f64::NAN } else { values[row] }.to_le_bytes()))
        }
        D::Decimal128(..) | D::UInt64 => {
            let wide = if *column.data_type() == D::UInt64 {
                cast(column, &D::Decimal128(20, 0))?
            } else {
                Arc::clone(column)
            };
            let values = wide.as_primitive::<Decimal128Type>().values().clone();
            plain(move |row, out| out.extend(values[row].to_le_bytes()))
        }
        whole
            if whole.is_integer()
                || matches!(whole, D::Boolean | D::Date32 | D::Time64(_) | D::Timestamp(..) | D::Duration(_)) =>
        {
            let values = cast(column, &D::Int64)?.as_primitive::<Int64Type>().values().clone();
            plain(move |row, out| out.extend(values[row].to_le_bytes()))
        }
        text if text.is_string() => {
            let values = cast(column, &D::Utf8View)?.as_string_view().clone();
            plain(move |row, out| put(values.value(row).as_bytes(), out))
        }
        D::Binary | D::LargeBinary | D::BinaryView | D::FixedSizeBinary(_) => {
            let values = cast(column, &D::BinaryView)?.as_binary_view().clone();
            plain(move |row, out| put(values.value(row), out))
        }
        other => match other.primitive_width().zip(column.to_data().buffers().first().cloned()) {
            Some((width, values)) => plain(move |row, out| put(&values[row * width..][..width], out)),
            None => return not_impl_err!("comparing rows with a value of type {other}"),
        },
    };
    let nulls = column.logical_nulls();
    Ok(Box::new(move |row, out| {
        let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        out.push(is_valid.into());
        if is_valid { value(row, out) } else { Ok(()) }
    }))
}
