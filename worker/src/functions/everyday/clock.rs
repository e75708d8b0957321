//! Between the counts that hold dates, times and timestamps, and the local time that they stand for.

use arrow::array::timezone::Tz;
use arrow::datatypes::DataType;
use chrono::{DateTime, FixedOffset, NaiveDateTime, Offset, TimeDelta, TimeZone, Timelike, Utc};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};

use crate::functions::instant::nanos_in;

pub(super) const SECOND: i64 = 1_000_000_000;
const DAY_SECONDS: i64 = 86_400;

/// A value without a zone has the offset zero. A date is at midnight, and a time is on the first day of 1970.
pub(super) type Moment = DateTime<FixedOffset>;

pub(super) fn out_of_range() -> DataFusionError {
    exec_datafusion_err!("a date or time is out of range")
}

pub(super) fn nanos_since_epoch(time: NaiveDateTime) -> i128 {
    i128::from(time.and_utc().timestamp()) * i128::from(SECOND) + i128::from(time.nanosecond())
}

pub(super) fn after_epoch(nanos: i128) -> Option<NaiveDateTime> {
    let (seconds, fraction) = (nanos.div_euclid(SECOND.into()), nanos.rem_euclid(SECOND.into()));
    Some(DateTime::from_timestamp(seconds.try_into().ok()?, fraction as u32)?.naive_utc())
}

/// How one type counts.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    /// None for a date.
    units_per_second: Option<i64>,
    pub(super) is_time: bool,
    pub(super) zone: Option<Tz>,
}

impl Clock {
    pub(super) fn of(data_type: &DataType) -> Result<Self> {
        let (unit, zone) = match data_type {
            DataType::Date32 => (None, None),
            DataType::Time64(unit) => (Some(*unit), None),
            DataType::Timestamp(unit, zone) => (Some(*unit), zone.as_deref().map(str::parse).transpose()?),
            other => return exec_err!("{other} is not a date, a time or a timestamp"),
        };
        let is_time = matches!(data_type, DataType::Time64(_));
        Ok(Self { units_per_second: unit.map(|unit| SECOND / nanos_in(unit)), is_time, zone })
    }

    pub(super) fn read(&self, count: i64) -> Result<Moment> {
        let utc = match self.units_per_second {
            None => DateTime::from_timestamp(count.saturating_mul(DAY_SECONDS), 0),
            Some(units) => {
                DateTime::from_timestamp(count.div_euclid(units), (count.rem_euclid(units) * (SECOND / units)) as u32)
            }
        };
        let utc = utc.ok_or_else(out_of_range)?.naive_utc();
        let offset = self.zone.map_or(Utc.fix(), |zone| zone.offset_from_utc_datetime(&utc).fix());
        // Past this check, asking for the local time cannot panic.
        utc.checked_add_offset(offset).ok_or_else(out_of_range)?;
        Ok(offset.from_utc_datetime(&utc))
    }

    /// The count for a time in UTC, rounded down. A time of day wraps around at midnight.
    pub(super) fn count(&self, utc: NaiveDateTime) -> Result<i64> {
        let seconds = utc.and_utc().timestamp();
        let Some(units) = self.units_per_second else { return Ok(seconds.div_euclid(DAY_SECONDS)) };
        let seconds = if self.is_time { seconds.rem_euclid(DAY_SECONDS) } else { seconds };
        let fraction = i64::from(utc.nanosecond()) / (SECOND / units);
        seconds.checked_mul(units).and_then(|whole| whole.checked_add(fraction)).ok_or_else(out_of_range)
    }

    pub(super) fn count_local(&self, local: NaiveDateTime) -> Result<i64> {
        self.count(self.zone.map_or(Ok(local), |zone| to_utc(local, zone))?)
    }
}

/// A local time that the zone has twice is the first of them. One that it skips moves on by the length of the gap.
pub(super) fn to_utc(local: NaiveDateTime, zone: Tz) -> Result<NaiveDateTime> {
    let before_gap = || Some(zone.offset_from_utc_datetime(&local.checked_sub_signed(TimeDelta::days(1))?));
    let offset = zone.offset_from_local_datetime(&local).earliest().or_else(before_gap);
    offset.and_then(|offset| local.checked_sub_offset(offset.fix())).ok_or_else(out_of_range)
}
