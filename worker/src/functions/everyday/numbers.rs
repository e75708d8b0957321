//! Rounding that keeps a number's type, conversion to numbers, logarithms that refuse what has none, and random numbers.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, i256};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::ScalarFunctionArgs;

use super::number_format::{Format, read_scaled};
use super::rows::{DOUBLE, INT, Latest, Row, TEXT, array, takes, values};
use crate::functions::kernel::{Kernel, Types};

const DIGITS: u8 = DECIMAL128_MAX_PRECISION;

#[derive(Clone, Copy)]
enum Rounding {
    Down,
    Up,
    TowardZero,
    HalfToEven,
}

impl Rounding {
    fn double(self, value: f64) -> f64 {
        match self {
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
            Self::TowardZero => value.trunc(),
            Self::HalfToEven => value.round_ties_even(),
        }
    }

    /// How many steps the rounded value is.
    fn steps(self, value: i128, step: i128) -> i128 {
        let (below, past) = (value.div_euclid(step), value.rem_euclid(step));
        let goes_up = match self {
            Self::Down => false,
            Self::Up => past > 0,
            Self::TowardZero => past > 0 && value < 0,
            Self::HalfToEven => past > step - past || (past == step - past && below % 2 != 0),
        };
        below + i128::from(goes_up)
    }
}

/// Without a number of places, a decimal loses its fraction. With one it keeps its scale, since that may be a column.
fn rounding_types(given: &[DataType]) -> Option<Types> {
    let (value, result) = match *given.first()? {
        DataType::Decimal128(precision, scale @ 0..) => {
            let scale = if given.len() == 1 { 0 } else { scale };
            (given[0].clone(), DataType::Decimal128((precision + 1).min(DIGITS), scale))
        }
        ref whole if whole.is_integer() => (INT, INT),
        _ => (DOUBLE, DOUBLE),
    };
    takes(given, &[value, INT], 1, result)
}

fn scale_of(data_type: &DataType) -> i8 {
    if let DataType::Decimal128(_, scale) = data_type { *scale } else { 0 }
}

/// Unscaled values as an array of the call's type, which they must fit.
fn exact(values: Decimal128Array, call: &ScalarFunctionArgs) -> Result<ArrayRef> {
    if let DataType::Decimal128(precision, scale) = *call.return_type() {
        let values = values.with_precision_and_scale(precision, scale)?;
        values.validate_decimal_precision(precision)?;
        return Ok(Arc::new(values));
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    Ok(cast_with_options(&values.with_precision_and_scale(DIGITS, 0)?, call.return_type(), &strict)?)
}

fn unscaled(arguments: &[ArrayRef], position: usize, row: &Row) -> i128 {
    let decimals = arguments[position].as_primitive_opt::<Decimal128Type>();
    decimals.map_or_else(|| row.int(position).into(), |decimals| decimals.value(row.index))
}

fn round(arguments: &[ArrayRef], call: &ScalarFunctionArgs, rounding: Rounding) -> Result<ArrayRef> {
    if *call.return_type() == DOUBLE {
        return array::<Float64Array, _>(arguments, |row| {
            let (value, places) = (row.double(0), row.int(1).clamp(-308, 308) as i32);
            let factor = 10_f64.powi(places.abs());
            let rounded = if places < 0 {
                rounding.double(value / factor) * factor
            } else {
                rounding.double(value * factor) / factor
            };
            Ok(Some(if rounded.is_finite() { rounded } else { value }))
        });
    }
    let (from, to) = (i64::from(scale_of(arguments[0].data_type())), i64::from(scale_of(call.return_type())));
    let power = |exponent: i64| 10_i128.pow(exponent.clamp(0, DIGITS.into()) as u32);
    let rounded = values(arguments, |row| {
        let places = row.int(1).clamp(from - i64::from(DIGITS), from);
        let rounded =
            rounding.steps(unscaled(arguments, 0, &row), power(from - places)).checked_mul(power(to - places));
        rounded.map(Some).ok_or_else(|| exec_datafusion_err!("overflow: a rounded number has more than 38 digits"))
    });
    exact(rounded?, call)
}

/// The first argument has the type of the result.
fn to_number(arguments: &[ArrayRef], call: &ScalarFunctionArgs, is_try: bool) -> Result<ArrayRef> {
    let DataType::Decimal128(precision, scale) = *call.return_type() else {
        return exec_err!("TO_NUMBER gives a NUMBER");
    };
    let (mut arguments, mut format) = (arguments[1..].to_vec(), Latest::new());
    arguments[0] = cast(&arguments[0], &TEXT)?;
    let numbers = values(&arguments, |row| {
        let (text, given) = (row.text(0), row.maybe_text(1).filter(|format| !format.eq_ignore_ascii_case("AUTO")));
        let number = match given {
            Some(given) => format.of(given, Format::new)?.read(text).and_then(|text| read_scaled(&text, scale.into())),
            None => read_scaled(text, scale.into()),
        };
        match (number.filter(|number| number.unsigned_abs() < 10_u128.pow(precision.into())), given) {
            (None, None) if !is_try => exec_err!("'{text}' is not a number that fits NUMBER({precision},{scale})"),
            (None, Some(format)) if !is_try => {
                exec_err!("'{text}' is not a number in the format '{format}' that fits NUMBER({precision},{scale})")
            }
            (number, _) => Ok(number),
        }
    });
    exact(numbers?, call)
}

const TO_NUMBER: Kernel = Kernel {
    name: "to_number",
    takes: "a number, or text and maybe its format",
    types: |given| match given {
        [like, DataType::Boolean | DataType::Int8] => Some((vec![like.clone(), DataType::Int8], like.clone())),
        _ => takes(given, &[given.first()?.clone(), TEXT, TEXT], 2, given.first()?.clone()),
    },
    run: |arguments, call| to_number(arguments, call, false),
};

/// A function of one double, which fails outside its domain.
fn partial(
    arguments: &[ArrayRef],
    name: &str,
    is_outside: fn(f64) -> bool,
    function: fn(f64) -> f64,
) -> Result<ArrayRef> {
    array::<Float64Array, _>(arguments, |row| match row.double(0) {
        value if is_outside(value) => exec_err!("{name}({value}) is not defined"),
        value => Ok(Some(function(value))),
    })
}

const LN: Kernel = Kernel {
    name: "ln",
    takes: "a number",
    types: |given| takes(given, &[DOUBLE], 1, DOUBLE),
    run: |arguments, _| partial(arguments, "LN", |value| value <= 0.0, f64::ln),
};

fn log(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    array::<Float64Array, _>(arguments, |row| match (row.double(0), row.double(1)) {
        (base, value) if base <= 0.0 || base == 1.0 || value <= 0.0 => exec_err!("LOG({base}, {value}) is not defined"),
        // These are exact at the powers of their bases.
        (10.0, value) => Ok(Some(value.log10())),
        (2.0, value) => Ok(Some(value.log2())),
        (base, value) => Ok(Some(value.log(base))),
    })
}

/// The step of the SplitMix64 generator, which gives unrelated results for neighbouring inputs.
fn scramble(bits: u64) -> u64 {
    let bits = bits.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// The type in which numbers are compared without loss.
fn common(numbers: &[DataType]) -> DataType {
    if numbers.iter().all(DataType::is_integer) {
        INT
    } else if numbers.iter().all(|number| number.is_integer() || matches!(number, DataType::Decimal128(..))) {
        DataType::Decimal128(DIGITS, numbers.iter().map(scale_of).max().unwrap_or(0))
    } else {
        DOUBLE
    }
}

fn uniform_types(given: &[DataType]) -> Option<Types> {
    let (bound, generator) = (common(given.get(..2)?), if given.get(2)?.is_floating() { DOUBLE } else { INT });
    takes(given, &[bound.clone(), bound.clone(), generator], 3, bound)
}

/// The generator is an integer, or a fraction such as `RAND()` gives.
fn drawn_bits(row: &Row) -> u64 {
    scramble(row.maybe_int(2).map_or_else(|| row.double(2).to_bits(), |bits| bits as u64))
}

/// Buckets count from 1. What is below the first is in 0, and the upper bound is past the last.
fn width_bucket(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    array::<Int64Array, _>(arguments, |row| {
        let count = row.int(3);
        let bucket = if *arguments[0].data_type() == DOUBLE {
            let (past, width) = (row.double(0) - row.double(1), row.double(2) - row.double(1));
            (width > 0.0 && width.is_finite() && !past.is_nan()).then(|| match past {
                _ if past >= width => count,
                ..0.0 => -1,
                _ => ((past * count as f64 / width) as i64).min(count.saturating_sub(1)),
            })
        } else {
            let [value, low, high] = [0, 1, 2].map(|position| i256::from_i128(unscaled(arguments, position, &row)));
            let bucket = || ((value.min(high) - low) * i256::from(count) / (high - low)).as_i128() as i64;
            (low < high).then(|| if value < low { -1 } else { bucket() })
        };
        match bucket.filter(|_| (1..i64::MAX).contains(&count)) {
            Some(bucket) => Ok(Some(bucket + 1)),
            None => {
                exec_err!("WIDTH_BUCKET takes a number, a lower bound, a greater upper bound, and 1 or more buckets")
            }
        }
    })
}

/// Both bounds are possible results.
fn uniform(arguments: &[ArrayRef], call: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let reversed = || exec_datafusion_err!("UNIFORM takes its lower bound first");
    if *call.return_type() == DOUBLE {
        return array::<Float64Array, _>(arguments, |row| {
            let (low, high, share) = (row.double(0), row.double(1), drawn_bits(&row) as f64 / u64::MAX as f64);
            (low <= high).then_some(Some(low + (high - low) * share)).ok_or_else(reversed)
        });
    }
    let drawn = values(arguments, |row| {
        let (low, high, bits) = (unscaled(arguments, 0, &row), unscaled(arguments, 1, &row), drawn_bits(&row));
        let bits = u128::from(bits) << 64 | u128::from(scramble(bits));
        (low <= high).then(|| low.checked_add_unsigned(bits % (high.abs_diff(low) + 1))).ok_or_else(reversed)
    });
    exact(drawn?, call)
}

const FLOOR: Kernel = Kernel {
    name: "floor",
    takes: "a number, and maybe a number of places",
    types: rounding_types,
    run: |arguments, call| round(arguments, call, Rounding::Down),
};

pub(super) const KERNELS: &[Kernel] = &[
    FLOOR,
    Kernel { name: "ceil", run: |arguments, call| round(arguments, call, Rounding::Up), ..FLOOR },
    Kernel { name: "trunc", run: |arguments, call| round(arguments, call, Rounding::TowardZero), ..FLOOR },
    Kernel { name: "round_half_to_even", run: |arguments, call| round(arguments, call, Rounding::HalfToEven), ..FLOOR },
    TO_NUMBER,
    Kernel { name: "try_to_number", run: |arguments, call| to_number(arguments, call, true), ..TO_NUMBER },
    LN,
    Kernel { name: "asin", run: |arguments, _| partial(arguments, "ASIN", |value| value.abs() > 1.0, f64::asin), ..LN },
    Kernel { name: "acos", run: |arguments, _| partial(arguments, "ACOS", |value| value.abs() > 1.0, f64::acos), ..LN },
    Kernel {
        name: "log",
        takes: "a base and a number",
        types: |given| takes(given, &[DOUBLE; 2], 2, DOUBLE),
        run: log,
    },
    Kernel {
        name: "sign",
        takes: "a number",
        types: |given| takes(given, &[DOUBLE], 1, INT),
        // NaN is greater than any number.
        run: |arguments, _| {
            array::<Int64Array, _>(arguments, |row| {
                Ok(Some(row.double(0).partial_cmp(&0.0).map_or(1, |sign| sign as i64)))
            })
        },
    },
    Kernel {
        name: "width_bucket",
        takes: "a number, two bounds and a number of buckets",
        types: |given| {
            let number = common(given.get(..3)?);
            takes(given, &[number.clone(), number.clone(), number, INT], 4, INT)
        },
        run: width_bucket,
    },
    // Its arguments are two random fractions, or a seed and the number of a row.
    Kernel {
        name: "random_bits",
        takes: "two numbers",
        types: |given| takes(given, &[DOUBLE; 2], 2, INT),
        run: |arguments, _| {
            let bits = |row: Row| scramble(scramble(row.double(0).to_bits()) ^ row.double(1).to_bits());
            array::<Int64Array, _>(arguments, |row| Ok(Some(bits(row) as i64)))
        },
    },
    Kernel {
        name: "uniform",
        takes: "two bounds and a generator, such as RANDOM()",
        types: uniform_types,
        run: uniform,
    },
];
