//! Integers, dates, times and decimals as 64-bit numbers, in whatever width they are held.

use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;

/// A decimal beyond 64 bits reads as the nearest number within them, which keeps every `<=` true.
#[derive(Debug, Clone)]
pub(crate) struct Integers {
    /// Is added to each of the values.
    base: i64,
    values: Values,
}

#[derive(Debug, Clone)]
enum Values {
    U8(ScalarBuffer<u8>),
    U16(ScalarBuffer<u16>),
    U32(ScalarBuffer<u32>),
    I32(ScalarBuffer<i32>),
    I64(ScalarBuffer<i64>),
    I128(ScalarBuffer<i128>),
}

/// Compiles `$body` for each width, with `$read` turning one of `$values` into its number.
macro_rules! each_width {
    ($integers:expr, |$values:ident, $read:ident| $body:expr) => {{
        let base = $integers.base;
        match &$integers.values {
            Values::U8($values) => each_width!($read = |it: u8| base.wrapping_add(it.into()), $body),
            Values::U16($values) => each_width!($read = |it: u16| base.wrapping_add(it.into()), $body),
            Values::U32($values) => each_width!($read = |it: u32| base.wrapping_add(it.into()), $body),
            Values::I32($values) => each_width!($read = |it: i32| i64::from(it), $body),
            Values::I64($values) => each_width!($read = |it: i64| it, $body),
            Values::I128($values) => each_width!($read = nearest, $body),
        }
    }};
    ($read:ident = $function:expr, $body:expr) => {{
        let $read = $function;
        $body
    }};
}

pub(crate) fn nearest(number: i128) -> i64 {
    number.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

pub fn is_integral(data_type: &DataType) -> bool {
    use DataType::{Date32, Decimal128, Int32, Int64, Time64, Timestamp};
    matches!(data_type, Int32 | Date32 | Int64 | Time64(_) | Timestamp(..) | Decimal128(..))
}

/// The number of a value that is not null.
pub fn number(value: &ScalarValue) -> Option<i128> {
    match *value {
        ScalarValue::Decimal128(number, ..) => number,
        _ if value.is_null() || !is_integral(&value.data_type()) => None,
        _ => Some(Integers::of(&value.to_array().ok()?)?.bounds(None)?.0.into()),
    }
}

impl Integers {
    pub(crate) fn of(array: &dyn Array) -> Option<Self> {
        fn values<T: ArrowNativeType>(data: &ArrayData) -> Option<ScalarBuffer<T>> {
            Some(ScalarBuffer::new(data.buffers().first()?.clone(), data.offset(), data.len()))
        }
        let width = array.data_type().primitive_width().filter(|_| is_integral(array.data_type()))?;
        let values = match (width, array.to_data()) {
            (4, data) => Values::I32(values(&data)?),
            (8, data) => Values::I64(values(&data)?),
            (_, data) => Values::I128(values(&data)?),
        };
        Some(Self { base: 0, values })
    }

    pub(crate) fn from_numbers(numbers: Vec<i64>) -> Self {
        Self { base: 0, values: Values::I64(numbers.into()) }
    }

    pub(crate) fn len(&self) -> usize {
        each_width!(self, |values, _read| values.len())
    }

    pub(crate) fn bytes(&self) -> usize {
        each_width!(self, |values, _read| values.inner().capacity())
    }

    pub(crate) fn for_each(&self, nulls: Option<&NullBuffer>, mut visit: impl FnMut(i64)) {
        each_width!(self, |values, read| match nulls {
            None => values.iter().for_each(|&value| visit(read(value))),
            Some(nulls) => nulls.valid_indices().for_each(|row| visit(read(values[row]))),
        })
    }

    /// The least and the greatest, unless all are null.
    pub(crate) fn bounds(&self, nulls: Option<&NullBuffer>) -> Option<(i64, i64)> {
        let (mut least, mut most) = (i64::MAX, i64::MIN);
        self.for_each(nulls, |number| (least, most) = (least.min(number), most.max(number)));
        (least <= most).then_some((least, most))
    }

    /// A copy in as few bytes as these bounds allow. Numbers outside them come out as others.
    pub(crate) fn narrowed(&self, (least, most): (i64, i64)) -> Self {
        let all = Picked::all(self.len());
        let values = match most.abs_diff(least) {
            0..=0xff => Values::U8(self.map(&all, |it| it.wrapping_sub(least) as u8).into()),
            0x100..=0xffff => Values::U16(self.map(&all, |it| it.wrapping_sub(least) as u16).into()),
            0x1_0000..=0xffff_ffff => Values::U32(self.map(&all, |it| it.wrapping_sub(least) as u32).into()),
            _ => return Self::from_numbers(self.map(&all, |it| it)),
        };
        Self { base: least, values }
    }

    pub(crate) fn map<T>(&self, picked: &Picked, convert: impl Fn(i64) -> T) -> Vec<T> {
        each_width!(self, |values, read| {
            let values = &values[..];
            match &picked.rows {
                None => values.iter().map(|&value| convert(read(value))).collect(),
                Some(rows) => rows.iter().map(|&row| convert(read(values[row as usize]))).collect(),
            }
        })
    }

    pub(crate) fn test(&self, passes: impl Fn(i64) -> bool) -> BooleanBuffer {
        each_width!(self, |values, read| BooleanBuffer::collect_bool(values.len(), |row| passes(read(values[row]))))
    }

    /// Leaves picked only the rows whose number passes.
    pub(crate) fn keep(&self, picked: &mut Picked, passes: impl Fn(i64) -> bool) {
        each_width!(self, |values, read| picked.keep_values(values, |value| passes(read(value))))
    }

    /// As `keep`, comparing in the width that the numbers are held in, many at a time.
    pub(crate) fn keep_within(&self, picked: &mut Picked, (least, most): (i64, i64)) {
        macro_rules! within {
            ($values:expr, $width:ty) => {{
                let [least, most] = [least, most].map(|bound| i128::from(bound) - i128::from(self.base));
                let (least, most) = (least.max(<$width>::MIN.into()), most.min(<$width>::MAX.into()));
                if least > most {
                    return picked.clear();
                }
                let (least, most) = (least as $width, most as $width);
                picked.keep_values($values, move |value| (least <= value) & (value <= most))
            }};
        }
        match &self.values {
            Values::U8(values) => within!(values, u8),
            Values::U16(values) => within!(values, u16),
            Values::U32(values) => within!(values, u32),
            Values::I32(values) => within!(values, i32),
            _ => self.keep(picked, move |number| (least <= number) & (number <= most)),
        }
    }

    pub(crate) fn to_array(
        &self,
        picked: &Picked,
        data_type: &DataType,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef, ArrowError> {
        let values = match data_type.primitive_width() {
            Some(4) => Buffer::from_vec(self.map(picked, |it| it as i32)),
            Some(8) => Buffer::from_vec(self.map(picked, |it| it)),
            _ => Buffer::from_vec(self.map(picked, i128::from)),
        };
        let data = ArrayData::builder(data_type.clone()).len(picked.count()).add_buffer(values).nulls(nulls);
        data.build().map(make_array)
    }
}

/// Some of a batch's rows, in their order.
#[derive(Debug, Clone)]
pub(crate) struct Picked {
    of: usize,
    rows: Option<Vec<u32>>,
}

impl Picked {
    pub(crate) fn all(of: usize) -> Self {
        Self { of, rows: None }
    }

    pub(crate) fn count(&self) -> usize {
        self.rows.as_ref().map_or(self.of, Vec::len)
    }

    /// Nothing if all are picked.
    pub(crate) fn rows(&self) -> Option<&[u32]> {
        self.rows.as_deref()
    }

    pub(crate) fn clear(&mut self) {
        self.rows = Some(Vec::new());
    }

    fn keep_values<T: Copy>(&mut self, values: &[T], passes: impl Fn(T) -> bool) {
        /// Multiplying eight bytes of 0 or 1 by this gathers them as the bits of the highest.
        const GATHER: u64 = 0x0102_0408_1020_4080;
        if self.rows.is_some() {
            return self.keep(|row| passes(values[row]));
        }
        let word = |values: &[T]| {
            let mut bytes = [0; 64];
            bytes.iter_mut().zip(values).for_each(|(byte, &value)| *byte = u8::from(passes(value)));
            let eights = bytes.as_chunks().0.iter().rev();
            eights.fold(0, |word, &eight| word << 8 | u64::from_le_bytes(eight).wrapping_mul(GATHER) >> 56)
        };
        let (whole, rest) = values.as_chunks::<64>();
        let words: Vec<u64> = whole.iter().map(|values| word(values)).chain([word(rest)]).collect();
        let count = words.iter().map(|word| word.count_ones() as usize).sum();
        if count < self.of {
            let mut rows = Vec::with_capacity(count);
            for (first, mut word) in (0..).step_by(64).zip(words) {
                rows.extend((0..word.count_ones()).map(|_| {
                    let row = first + word.trailing_zeros();
                    word &= word - 1;
                    row
                }));
            }
            self.rows = Some(rows);
        }
    }

    /// Every row is written and only some are counted, since a branch on the answer would be guessed wrongly.
    pub(crate) fn keep(&mut self, mut passes: impl FnMut(usize) -> bool) {
        let mut count = 0;
        let mut rows = match self.rows.take() {
            None => {
                let mut rows = vec![0; self.of];
                for row in 0..self.of {
                    rows[count] = row as u32;
                    count += usize::from(passes(row));
                }
                rows
            }
            Some(mut rows) => {
                for at in 0..rows.len() {
                    let row = rows[at];
                    rows[count] = row;
                    count += usize::from(passes(row as usize));
                }
                rows
            }
        };
        rows.truncate(count);
        self.rows = (count < self.of).then_some(rows);
    }
}
