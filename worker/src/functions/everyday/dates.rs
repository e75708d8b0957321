//! Arithmetic on dates, times and timestamps, and conversions to them.

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Timelike};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::ScalarFunctionArgs;

use super::clock::{Clock, Moment, SECOND, after_epoch, nanos_since_epoch, out_of_range, to_utc};
use super::date_format::{Format, read_usual};
use super::number_format::read_scaled;
use super::rows::{INT, Latest, Row, TEXT, TIMESTAMP, array, takes};
use crate::functions::kernel::{Kernel, Types};

const NANO_TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Nanosecond, None);

/// A unit of the calendar or the clock.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DatePart {
    Months(i64),
    Days(i64),
    Nanos(i64),
}

/// The first name of each is the one that DataFusion knows.
const PARTS: [(DatePart, &str); 11] = [
    (DatePart::Months(12), "year y yy yyy yyyy yr years yrs"),
    (DatePart::Months(3), "quarter q qtr qtrs quarters"),
    (DatePart::Months(1), "month mm mon mons months"),
    (DatePart::Days(7), "week w wk weeks weekofyear woy wy weekiso week_iso weekofyeariso weekofyear_iso"),
    (DatePart::Days(1), "day d dd days dayofmonth"),
    (DatePart::Nanos(3600 * SECOND), "hour h hh hr hours hrs"),
    (DatePart::Nanos(60 * SECOND), "minute m mi min minutes mins"),
    (DatePart::Nanos(SECOND), "second s sec seconds secs"),
    (DatePart::Nanos(1_000_000), "millisecond ms msec milliseconds"),
    (DatePart::Nanos(1_000), "microsecond us usec microseconds"),
    (DatePart::Nanos(1), "nanosecond ns nsec nanosec nsecond nanoseconds nanosecs nseconds"),
];

impl DatePart {
    /// The part that has this name or abbreviation, and its usual name.
    pub fn named(name: &str) -> Option<(Self, &'static str)> {
        let (part, names) =
            PARTS.iter().find(|(_, names)| names.split(' ').any(|own| own.eq_ignore_ascii_case(name)))?;
        Some((*part, names.split(' ').next()?))
    }

    pub(super) fn on(clock: Clock, name: &str) -> Result<Self> {
        match Self::named(name) {
            Some((Self::Months(_) | Self::Days(_), name)) if clock.is_time => exec_err!("a TIME has no {name}"),
            Some((part, _)) => Ok(part),
            None => exec_err!("'{name}' is not a date or time part, such as year, week, day or minute"),
        }
    }

    /// The number of the unit that holds a local time. Weeks begin on Mondays.
    pub(super) fn number(self, local: NaiveDateTime) -> i128 {
        match self {
            Self::Months(months) => {
                (i64::from(local.year()) * 12 + i64::from(local.month0())).div_euclid(months).into()
            }
            Self::Days(days) => (i64::from(local.num_days_from_ce()) - 1).div_euclid(days).into(),
            Self::Nanos(nanos) => nanos_since_epoch(local).div_euclid(nanos.into()),
        }
    }

    /// The start of the unit that holds a local time.
    pub(super) fn start(self, local: NaiveDateTime) -> Option<NaiveDateTime> {
        let day = match self {
            Self::Months(months) => {
                NaiveDate::from_ymd_opt(local.year(), local.month() - local.month0() % months as u32, 1)?
            }
            Self::Days(days) => {
                let past = i64::from(local.weekday().num_days_from_monday()) % days;
                local.date().checked_sub_signed(TimeDelta::days(past))?
            }
            Self::Nanos(nanos) => {
                let of_day = i64::from(local.num_seconds_from_midnight()) * SECOND + i64::from(local.nanosecond());
                return local.checked_sub_signed(TimeDelta::nanoseconds(of_day % nanos));
            }
        };
        Some(day.and_time(NaiveTime::MIN))
    }

    /// Adding months to a day that the new month lacks gives that month's last.
    pub(super) fn add(self, time: NaiveDateTime, count: i64) -> Option<NaiveDateTime> {
        match self {
            Self::Months(months) => {
                let step = Months::new(count.checked_mul(months)?.unsigned_abs().try_into().ok()?);
                if count < 0 { time.checked_sub_months(step) } else { time.checked_add_months(step) }
            }
            Self::Days(days) => time.checked_add_signed(TimeDelta::try_days(count.checked_mul(days)?)?),
            Self::Nanos(nanos) => after_epoch(nanos_since_epoch(time) + i128::from(count) * i128::from(nanos)),
        }
    }

    fn last_day(self, local: NaiveDateTime) -> Option<NaiveDateTime> {
        Self::Days(1).add(self.add(self.start(local)?, 1)?, -1)
    }
}

/// The type in which an argument is taken as a date, a time or a timestamp.
pub(super) fn moment(given: Option<&DataType>) -> Option<DataType> {
    match given? {
        own @ (DataType::Date32 | DataType::Time64(_) | DataType::Timestamp(..)) => Some(own.clone()),
        other => (other.is_string() || other.is_null() || *other == DataType::Date64).then_some(TIMESTAMP),
    }
}

/// A result of the call's type, from the counts of its units.
pub(super) fn counts(
    arguments: &[ArrayRef],
    call: &ScalarFunctionArgs,
    mut count: impl FnMut(Row) -> Result<i64>,
) -> Result<ArrayRef> {
    Ok(cast(&array::<Int64Array, _>(arguments, |row| count(row).map(Some))?, call.return_type())?)
}

fn add(arguments: &[ArrayRef], call: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let (clock, mut part) = (Clock::of(call.return_type())?, Latest::new());
    counts(arguments, call, |row| {
        let (part, moment) = (*part.of(row.text(0), |name| DatePart::on(clock, name))?, clock.read(row.int(2))?);
        // A day later is the same time of day, though the clocks change. An hour later is always an hour.
        match part {
            DatePart::Nanos(_) => clock.count(part.add(moment.naive_utc(), row.int(1)).ok_or_else(out_of_range)?),
            _ if row.int(1) == 0 => Ok(row.int(2)),
            _ => clock.count_local(part.add(moment.naive_local(), row.int(1)).ok_or_else(out_of_range)?),
        }
    })
}

/// When the hour, minute or smaller unit that holds a moment began, in UTC.
fn start_in_utc(part: DatePart, moment: Moment) -> Result<NaiveDateTime> {
    part.start(moment.naive_local())
        .and_then(|start| start.checked_sub_offset(*moment.offset()))
        .ok_or_else(out_of_range)
}

fn difference(arguments: &[ArrayRef], call: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let (from, to) = (Clock::of(arguments[1].data_type())?, Clock::of(arguments[2].data_type())?);
    if from.is_time != to.is_time {
        return exec_err!("DATEDIFF cannot compare a TIME with a date or a timestamp");
    }
    let (zone, mut part) = (from.zone.or(to.zone), Latest::new());
    counts(arguments, call, |row| {
        let part = *part.of(row.text(0), |name| DatePart::on(from, name))?;
        let position = |clock: Clock, count| -> Result<i128> {
            let moment = clock.read(count)?;
            Ok(match (part, zone) {
                (DatePart::Nanos(_), Some(zone)) if clock.zone.is_none() => {
                    part.number(to_utc(start_in_utc(part, moment)?, zone)?)
                }
                (DatePart::Nanos(_), Some(_)) => part.number(start_in_utc(part, moment)?),
                _ => part.number(moment.naive_local()),
            })
        };
        (position(to, row.int(2))? - position(from, row.int(1))?).try_into().map_err(|_| out_of_range())
    })
}

fn truncate(arguments: &[ArrayRef], call: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let (clock, mut part) = (Clock::of(call.return_type())?, Latest::new());
    counts(arguments, call, |row| {
        let moment = clock.read(row.int(1))?;
        match *part.of(row.text(0), |name| DatePart::on(clock, name))? {
            part @ DatePart::Nanos(_) => clock.count(start_in_utc(part, moment)?),
            part => clock.count_local(part.start(moment.naive_local()).ok_or_else(out_of_range)?),
        }
    })
}

fn last_day(arguments: &[ArrayRef], call: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let (clock, date, mut part) = (Clock::of(arguments[0].data_type())?, Clock::of(call.return_type())?, Latest::new());
    counts(arguments, call, |row| match *part.of(row.text(1), |name| DatePart::on(clock, name))? {
        DatePart::Nanos(_) => exec_err!("LAST_DAY takes year, quarter, month or week"),
        part => date.count(part.last_day(clock.read(row.int(0))?.naive_local()).ok_or_else(out_of_range)?),
    })
}

/// Unlike with `DATEADD`, the end of a month leads to the end of a month.
fn add_months(arguments: &[ArrayRef], call: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let (clock, month) = (Clock::of(call.return_type())?, DatePart::Months(1));
    DatePart::on(clock, "month")?;
    counts(arguments, call, |row| {
        let local = clock.read(row.int(0))?.naive_local();
        let mut later = month.add(local, row.int(1));
        if local.day() == u32::from(local.num_days_in_month()) {
            later = later.and_then(|later| later.with_day(later.num_days_in_month().into()));
        }
        clock.count_local(later.ok_or_else(out_of_range)?)
    })
}

/// Year, month and day, and then hour, minute, second and nanosecond. Each carries over past its usual range.
fn from_parts(arguments: &[ArrayRef], call: &ScalarFunctionArgs) -> Result<ArrayRef> {
    use DatePart::{Days, Months, Nanos};
    let clock = Clock::of(call.return_type())?;
    let parts = [
        (Months(1), 1),
        (Days(1), 1),
        (Nanos(3600 * SECOND), 0),
        (Nanos(60 * SECOND), 0),
        (Nanos(SECOND), 0),
        (Nanos(1), 0),
    ];
    counts(arguments, call, |row| {
        let year = row.int(0).try_into().ok().and_then(|year| NaiveDate::from_ymd_opt(year, 1, 1));
        let time =
            (1..).zip(parts).try_fold(year.ok_or_else(out_of_range)?.into(), |time, (position, (part, first))| {
                part.add(time, row.int(position).checked_sub(first)?)
            });
        clock.count(time.ok_or_else(out_of_range)?)
    })
}

fn convert_timezone(arguments: &[ArrayRef], call: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let (clock, mut from, mut to) = (Clock::of(arguments[2].data_type())?, Latest::new(), Latest::new());
    let zone = |name: &str| {
        name.parse::<Tz>().map_err(|_| exec_datafusion_err!("'{name}' is not a time zone, such as 'Europe/Paris'"))
    };
    counts(arguments, call, |row| {
        let utc = to_utc(clock.read(row.int(2))?.naive_local(), *from.of(row.text(0), zone)?)?;
        let offset = chrono::Offset::fix(&to.of(row.text(1), zone)?.offset_from_utc_datetime(&utc));
        clock.count(utc.checked_add_offset(offset).ok_or_else(out_of_range)?)
    })
}

fn without_zone(of: &DataType) -> Option<DataType> {
    if let DataType::Timestamp(unit, _) = of { Some(DataType::Timestamp(*unit, None)) } else { None }
}

fn conversion_types(given: &[DataType]) -> Option<Types> {
    let result = match (given.first()?, given.get(1)?) {
        (DataType::Timestamp(_, zone), DataType::Timestamp(TimeUnit::Nanosecond, _)) => {
            DataType::Timestamp(TimeUnit::Nanosecond, zone.clone())
        }
        (like, _) => like.clone(),
    };
    let value = match &given[1] {
        number if number.is_numeric() => return takes(given, &[given[0].clone(), number.clone(), INT], 2, result),
        text if text.is_string() || text.is_null() => TEXT,
        DataType::Time64(_) if !matches!(result, DataType::Time64(_)) => return None,
        other => moment(Some(other))?,
    };
    takes(given, &[given[0].clone(), value, TEXT], 2, result)
}

/// Digits alone count seconds since 1970, or the smaller unit in which they are at least a year after it.
fn read_count(text: &str) -> Option<NaiveDateTime> {
    let count: i128 = text.trim().parse::<i64>().ok()?.into();
    let mut units =
        [(31_536_000_000, 1_000_000_000), (31_536_000_000_000, 1_000_000), (31_536_000_000_000_000, 1_000)].into_iter();
    after_epoch(count * units.find(|(limit, _)| count < *limit).map_or(1, |(_, nanos)| nanos))
}

fn convert(arguments: &[ArrayRef], call: &ScalarFunctionArgs, is_try: bool) -> Result<ArrayRef> {
    let (target, source) = (Clock::of(call.return_type())?, arguments[1].data_type());
    let (own_clock, mut arguments, mut format) = (Clock::of(source).ok(), arguments[1..].to_vec(), Latest::new());
    if source.is_numeric() {
        arguments[0] = cast(&arguments[0], &TEXT)?;
    }
    let what = match call.return_type() {
        DataType::Date32 => "date",
        DataType::Time64(_) => "time",
        _ => "timestamp",
    };
    let compact = Format::new("YYYYMMDD")?;
    let counts = array::<Int64Array, _>(&arguments, |row| {
        let (text, given) = (row.text(0), row.maybe_text(1).filter(|format| !format.eq_ignore_ascii_case("AUTO")));
        let utc = |time| (time, chrono::FixedOffset::east_opt(0));
        let reading = match (own_clock, given) {
            (Some(clock), _) => {
                let moment = clock.read(row.int(0))?;
                Some((moment.naive_local(), clock.zone.map(|_| *moment.offset())))
            }
            _ if source.is_numeric() => match row.int(1) {
                scale @ 0..=9 => read_scaled(text, 9 - scale).and_then(after_epoch).map(utc),
                _ => return exec_err!("the scale of a number of seconds is 0 to 9"),
            },
            (_, Some(given)) => format.of(given, Format::new)?.read(text),
            // Snowflake takes it for seconds, which its author seldom means.
            _ if text.trim().len() == 8 && text.trim().parse::<u32>().is_ok() && compact.read(text).is_some() => {
                return match is_try {
                    true => Ok(None),
                    false => exec_err!("'{text}' could be a date or a count of seconds; give the format 'YYYYMMDD'"),
                };
            }
            _ => read_count(text).map(utc).or_else(|| read_usual(text, target.is_time)),
        };
        let count = reading.map(|(local, offset)| match offset.filter(|_| target.zone.is_some()) {
            Some(offset) => target.count(local.checked_sub_offset(offset).ok_or_else(out_of_range)?),
            None => target.count_local(local),
        });
        match (count, given) {
            (count, _) if is_try => Ok(count.and_then(Result::ok)),
            (Some(count), _) => count.map(Some),
            (None, Some(format)) => exec_err!("'{text}' is not a {what} in the format '{format}'"),
            (None, None) => exec_err!("'{text}' is not recognized as a {what}; give its format"),
        }
    })?;
    Ok(cast(&counts, call.return_type())?)
}

pub(super) const TO_MOMENT: Kernel = Kernel {
    name: "to_date_or_time",
    takes: "text and its format, a date, a timestamp, or a number and its scale",
    types: conversion_types,
    run: |arguments, call| convert(arguments, call, false),
};

pub(super) const SINCE_EPOCH: Kernel = Kernel {
    name: "since_epoch",
    takes: "a date or a timestamp",
    types: |given| takes(given, &[moment(given.first())?, INT], 2, INT),
    run: |arguments, call| {
        let clock = Clock::of(arguments[0].data_type())?;
        counts(arguments, call, |row| {
            let number = DatePart::Nanos(row.int(1).max(1)).number(clock.read(row.int(0))?.naive_utc());
            number.try_into().map_err(|_| out_of_range())
        })
    },
};

pub(super) const KERNELS: &[Kernel] = &[
    TO_MOMENT,
    Kernel { name: "try_to_date_or_time", run: |arguments, call| convert(arguments, call, true), ..TO_MOMENT },
    SINCE_EPOCH,
    Kernel {
        name: "dateadd",
        takes: "a part, a number, and a date, a time or a timestamp",
        types: |given| moment(given.get(2)).and_then(|own| takes(given, &[TEXT, INT, own.clone()], 3, own)),
        run: add,
    },
    // For the parts that are smaller than a day, which turn a date into a timestamp.
    Kernel {
        name: "timeadd",
        takes: "a part, a number, and a date, a time or a timestamp",
        types: |given| match moment(given.get(2))? {
            DataType::Date32 => takes(given, &[TEXT, INT, DataType::Date32], 3, TIMESTAMP)
                .map(|_| (vec![TEXT, INT, TIMESTAMP], TIMESTAMP)),
            own => takes(given, &[TEXT, INT, own.clone()], 3, own),
        },
        run: add,
    },
    // For nanoseconds, which turn a date or a timestamp into a timestamp that holds them.
    Kernel {
        name: "calve_add_nanos",
        takes: "a part, a number, and a date, a time or a timestamp",
        types: |given| {
            let own = match moment(given.get(2))? {
                DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Nanosecond, zone),
                DataType::Date32 => NANO_TIMESTAMP,
                time => time,
            };
            (given.len() == 3).then(|| (vec![TEXT, INT, own.clone()], own))
        },
        run: add,
    },
    Kernel {
        name: "datediff",
        takes: "a part, and two dates, times or timestamps",
        types: |given| takes(given, &[TEXT, moment(given.get(1))?, moment(given.get(2))?], 3, INT),
        run: difference,
    },
    Kernel {
        name: "date_trunc",
        takes: "a part, and a date, a time or a timestamp",
        types: |given| moment(given.get(1)).and_then(|own| takes(given, &[TEXT, own.clone()], 2, own)),
        run: truncate,
    },
    Kernel {
        name: "last_day",
        takes: "a date or a timestamp, and maybe a part",
        types: |given| takes(given, &[moment(given.first())?, TEXT], 2, DataType::Date32),
        run: last_day,
    },
    Kernel {
        name: "add_months",
        takes: "a date or a timestamp, and a number",
        types: |given| moment(given.first()).and_then(|own| takes(given, &[own.clone(), INT], 2, own)),
        run: add_months,
    },
    Kernel {
        name: "date_from_parts",
        takes: "a year, a month and a day",
        types: |given| takes(given, &[INT; 3], 3, DataType::Date32),
        run: from_parts,
    },
    Kernel {
        name: "timestamp_from_parts",
        takes: "a year, a month, a day, an hour, a minute, a second and maybe nanoseconds",
        types: |given| takes(given, &[INT; 7], 6, TIMESTAMP),
        run: from_parts,
    },
    Kernel {
        name: "calve_from_nano_parts",
        takes: "a year, a month, a day, an hour, a minute, a second and nanoseconds",
        types: |given| takes(given, &[INT; 7], 7, NANO_TIMESTAMP),
        run: from_parts,
    },
    Kernel {
        name: "convert_timezone",
        takes: "one or two time zones, and a timestamp",
        types: |given| {
            let own = moment(given.get(2))?;
            let own = if own == DataType::Date32 { TIMESTAMP } else { own };
            let result = without_zone(&own)?;
            (given.len() == 3).then(|| (vec![TEXT, TEXT, own], result))
        },
        run: convert_timezone,
    },
];
