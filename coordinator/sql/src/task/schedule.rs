//! When a task runs.

use std::str::FromStr;

use arrow::array::timezone::Tz;
use chrono::DateTime;
use croner::Cron;
use itertools::Itertools;

use crate::{Error, Result, millis, parse_duration};

pub(crate) enum Schedule {
    /// Counted from when the task was resumed.
    Every {
        ms: i64,
    },
    Cron(Box<Cron>, Tz),
}

impl Schedule {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let invalid = |hint: &str| Error::option(format!("SCHEDULE '{text}'"), hint);
        match &text.split_whitespace().collect_vec()[..] {
            [using, cron, rest @ ..] if using.eq_ignore_ascii_case("USING") && cron.eq_ignore_ascii_case("CRON") => {
                let hint = "write five fields and a time zone, as in 'USING CRON 0 9 * * MON-FRI Europe/Paris'";
                let [fields @ .., zone] = <&[_; 6]>::try_from(rest).map_err(|_| invalid(hint))?;
                let cron = Cron::from_str(&fields.join(" ")).map_err(|error| invalid(&error.to_string()))?;
                let schedule = Self::Cron(cron.into(), zone.parse().map_err(|_| invalid(hint))?);
                schedule.next_after(0, 0).map(|_| schedule).ok_or_else(|| invalid("no such time ever comes"))
            }
            _ => {
                let ms = parse_duration(&text.to_lowercase()).ok().map(millis).filter(|ms| *ms >= 1000);
                ms.map(|ms| Self::Every { ms })
                    .ok_or_else(|| invalid("give a time of at least a second, such as '5 minutes', or USING CRON"))
            }
        }
    }

    pub(crate) fn next_after(&self, resumed_ms: i64, last_ms: i64) -> Option<i64> {
        let since_ms = last_ms.max(resumed_ms);
        match self {
            Self::Every { ms } => Some(resumed_ms + ((since_ms - resumed_ms) / ms + 1) * ms),
            Self::Cron(cron, zone) => {
                let since = DateTime::from_timestamp(since_ms.div_euclid(1000), 0)?.with_timezone(zone);
                Some(cron.find_next_occurrence(&since, false).ok()?.timestamp_millis())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(text: &str) -> i64 {
        DateTime::parse_from_rfc3339(text).unwrap().timestamp_millis()
    }

    #[test]
    fn an_interval_keeps_its_beat_and_passes_over_missed_runs() {
        let schedule = Schedule::parse("5 MINUTES").unwrap();
        assert_eq!(schedule.next_after(1_000, 0), Some(301_000));
        assert_eq!(schedule.next_after(1_000, 950_000), Some(1_201_000));
    }

    #[test]
    fn cron_follows_its_zone_through_a_change_of_clocks() {
        let schedule = Schedule::parse("USING CRON 0 9 * * MON-FRI Europe/Paris").unwrap();
        assert_eq!(schedule.next_after(0, ms("2026-03-27T07:00:00Z")), Some(ms("2026-03-27T08:00:00Z")));
        assert_eq!(schedule.next_after(0, ms("2026-03-27T08:00:00.4Z")), Some(ms("2026-03-30T07:00:00Z")));
    }

    #[test]
    fn others_are_refused() {
        for text in ["", "5", "10 ms", "USING CRON * * * * *", "USING CRON 0 0 30 2 * UTC", "USING CRON * * * * * Mars"]
        {
            assert!(Schedule::parse(text).is_err(), "{text}");
        }
    }
}
