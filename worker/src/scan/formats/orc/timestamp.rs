//! ORC's timestamps: seconds since the start of 2015 on the writer's clock, and nanoseconds.

use arrow::array::timezone::Tz;
use arrow::datatypes::TimeUnit;
use chrono::{DateTime, Offset, TimeZone};
use datafusion::common::Result;

use crate::scan::formats::input::unsupported;

const START_OF_2015: i64 = 1_420_070_400;
const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// Gives what the writer's clock showed, as Iceberg's own reader does.
pub(super) struct Clock {
    /// `None` for UTC, which reaches years that a time zone's rules do not.
    zone: Option<Tz>,
    start: i64,
    nanos_per_unit: i128,
}

impl Clock {
    /// `zone` is named as in Java.
    pub(super) fn new(zone: &str, unit: TimeUnit) -> Result<Self> {
        let nanos_per_unit = if unit == TimeUnit::Nanosecond { 1 } else { 1_000 };
        if matches!(zone, "" | "UTC" | "GMT") {
            return Ok(Self { zone: None, start: START_OF_2015, nanos_per_unit });
        }
        let unknown = || unsupported(format!("an ORC file that was written in the time zone '{zone}'"));
        let zone: Tz = zone.parse().or_else(|_| zone.trim_start_matches("GMT").parse()).map_err(|_| unknown())?;
        let start = zone.with_ymd_and_hms(2015, 1, 1, 0, 0, 0).earliest().ok_or_else(unknown)?.timestamp();
        Ok(Self { zone: Some(zone), start, nanos_per_unit })
    }

    /// Units since 1970, rounded down, if they fit.
    pub(super) fn read(&self, seconds: i64, nanos: u64) -> Option<i64> {
        // The lowest bits count the zeros that were taken off. Some writers store a negative number before 1970.
        let (digits, zeros) = (i128::from(nanos as i64 >> 3), nanos as u32 & 7);
        let nanos = if zeros == 0 { digits } else { digits * 10i128.pow(zeros + 1) };
        let mut seconds = seconds.checked_add(self.start).filter(|_| nanos.abs() < NANOS_PER_SECOND)?;
        // Writers get the seconds by dividing milliseconds, which rounds towards 1970.
        if seconds < 0 && nanos > 999_999 {
            seconds = seconds.checked_sub(1)?;
        }
        if let Some(zone) = &self.zone {
            let offset = zone.offset_from_utc_datetime(&DateTime::from_timestamp(seconds, 0)?.naive_utc());
            seconds += i64::from(offset.fix().local_minus_utc());
        }
        (i128::from(seconds) * NANOS_PER_SECOND + nanos).div_euclid(self.nanos_per_unit).try_into().ok()
    }
}
