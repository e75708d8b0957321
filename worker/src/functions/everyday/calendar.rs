//! Functions that place a date or a timestamp in the calendar: among months, weekdays, and slices of equal length.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array};
use arrow::datatypes::DataType;
use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::ScalarFunctionArgs;

use super::clock::{Clock, out_of_range};
use super::dates::{DatePart, counts, moment};
use super::rows::{INT, Latest, TEXT, takes, values};
use crate::functions::kernel::Kernel;

/// A date or a timestamp.
fn dated(given: Option<&DataType>) -> Option<DataType> {
    moment(given).filter(|own| !matches!(own, DataType::Time64(_)))
}

/// In millionths. What is left over whole months counts as a share of 31 days.
fn months_between(later: NaiveDateTime, earlier: NaiveDateTime) -> i128 {
    const MONTH_SECONDS: i128 = 31 * 86_400;
    let is_last = |time: NaiveDateTime| time.day() == u32::from(time.num_days_in_month());
    let into_month = |time: NaiveDateTime| i128::from(time.day() * 86_400 + time.num_seconds_from_midnight());
    let is_whole = later.day() == earlier.day() || (is_last(later) && is_last(earlier));
    let seconds = (DatePart::Months(1).number(later) - DatePart::Months(1).number(earlier)) * MONTH_SECONDS
        + if is_whole { 0 } else { into_month(later) - into_month(earlier) };
    (seconds * 1_000_000 + seconds.signum() * MONTH_SECONDS / 2) / MONTH_SECONDS
}

/// The nearest date that is the named day of the week, after the given one or, for a `direction` of -1, before it.
fn weekday(arguments: &[ArrayRef], call: &ScalarFunctionArgs, direction: i64) -> Result<ArrayRef> {
    let (clock, date) = (Clock::of(arguments[0].data_type())?, Clock::of(call.return_type())?);
    counts(arguments, call, |row| {
        let (local, name) = (clock.read(row.int(0))?.naive_local(), row.text(1));
        let is_named = |day: &&str| name.trim_start().get(..2).is_some_and(|start| start.eq_ignore_ascii_case(day));
        let wanted = ["mo", "tu", "we", "th", "fr", "sa", "su"].iter().position(is_named);
        let wanted = wanted.ok_or_else(|| exec_datafusion_err!("'{name}' is not a day of the week"))?;
        let ahead = wanted as i64 - i64::from(local.weekday().num_days_from_monday());
        Ok(date.count(local)? + direction * ((direction * ahead - 1).rem_euclid(7) + 1))
    })
}

/// Slices are counted from the start of 1970, and those of weeks from the Monday before it.
fn time_slice(arguments: &[ArrayRef], call: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let (clock, mut part) = (Clock::of(call.return_type())?, Latest::new());
    counts(arguments, call, |row| {
        let (part, length) = (*part.of(row.text(2), |name| DatePart::on(clock, name))?, i128::from(row.int(1)));
        let edge = match row.maybe_text(3).unwrap_or("START") {
            _ if length < 1 => return exec_err!("the length of a slice in TIME_SLICE is 1 or more"),
            _ if matches!(part, DatePart::Nanos(_)) && *call.return_type() == DataType::Date32 => {
                return exec_err!("TIME_SLICE of a date takes year, quarter, month, week or day");
            }
            edge if edge.eq_ignore_ascii_case("START") => 0,
            edge if edge.eq_ignore_ascii_case("END") => length,
            edge => return exec_err!("TIME_SLICE gives the 'START' or the 'END' of a slice, not '{edge}'"),
        };
        let local = clock.read(row.int(0))?.naive_local();
        let origin = part.start(NaiveDate::default().into()).ok_or_else(out_of_range)?;
        let units = (part.number(local) - part.number(origin)).div_euclid(length) * length + edge;
        clock.count_local(units.try_into().ok().and_then(|units| part.add(origin, units)).ok_or_else(out_of_range)?)
    })
}

const NEXT_DAY: Kernel = Kernel {
    name: "next_day",
    takes: "a date or a timestamp, and the name of a day of the week",
    types: |given| takes(given, &[dated(given.first())?, TEXT], 2, DataType::Date32),
    run: |arguments, call| weekday(arguments, call, 1),
};

pub(super) const KERNELS: &[Kernel] = &[
    NEXT_DAY,
    Kernel { name: "previous_day", run: |arguments, call| weekday(arguments, call, -1), ..NEXT_DAY },
    Kernel {
        name: "months_between",
        takes: "two dates or timestamps",
        types: |given| takes(given, &[dated(given.first())?, dated(given.get(1))?], 2, DataType::Decimal128(27, 6)),
        run: |arguments, call| {
            let (later, earlier) = (Clock::of(arguments[0].data_type())?, Clock::of(arguments[1].data_type())?);
            let months: Decimal128Array = values(arguments, |row| {
                Ok(Some(months_between(later.read(row.int(0))?.naive_local(), earlier.read(row.int(1))?.naive_local())))
            })?;
            Ok(Arc::new(months.with_data_type(call.return_type().clone())))
        },
    },
    Kernel {
        name: "time_slice",
        takes: "a date or a timestamp, a length, a part, and maybe 'START' or 'END'",
        types: |given| dated(given.first()).and_then(|own| takes(given, &[own.clone(), INT, TEXT, TEXT], 3, own)),
        run: time_slice,
    },
    // Rounds down to so many digits of a second.
    Kernel {
        name: "calve_to_digits",
        takes: "a time or a timestamp, and a number of digits",
        types: |given| moment(given.first()).and_then(|own| takes(given, &[own.clone(), INT], 2, own)),
        run: |arguments, call| {
            let clock = Clock::of(call.return_type())?;
            counts(arguments, call, |row| {
                let part = DatePart::Nanos(10_i64.pow(9 - row.int(1).clamp(0, 9) as u32));
                clock.count(part.start(clock.read(row.int(0))?.naive_utc()).ok_or_else(out_of_range)?)
            })
        },
    },
];
