//! Dates and times in text. Only spellings that can mean one day are read without being named.

use std::fmt::Write;

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::string_to_time_nanoseconds;
use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};

/// Dates with dots are written day first wherever they are used.
const UNAMBIGUOUS: [&str; 8] =
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];

const AMBIGUOUS: [&str; 4] = ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"];

pub(super) struct Moment {
    /// In UTC, if the text names a zone.
    pub(super) at: NaiveDateTime,
    pub(super) has_time: bool,
    pub(super) has_zone: bool,
}

/// Whether a format names a whole date and nothing else.
pub(in crate::source) fn is_date_format(format: &str) -> bool {
    let (date, mut text) = (NaiveDate::from_ymd_opt(2024, 11, 23).unwrap_or_default(), String::new());
    write!(text, "{}", date.format(format)).is_ok() && NaiveDate::parse_from_str(&text, format) == Ok(date)
}

/// A date, then perhaps a time, then perhaps a zone.
pub(super) fn moment(text: &str, format: Option<&str>) -> Option<Moment> {
    let (date, rest) = match format {
        Some(format) => date_as(text, format).or_else(|| iso_date(text).filter(|_| !format.starts_with("%Y-")))?,
        None => iso_date(text).or_else(|| UNAMBIGUOUS.iter().find_map(|format| date_as(text, format)))?,
    };
    let midnight = date.and_time(NaiveTime::MIN);
    if rest.is_empty() {
        return Some(Moment { at: midnight, has_time: false, has_zone: false });
    }
    let rest = rest.strip_prefix(['T', 't', ' '])?;
    let digits = rest.find(|c: char| !c.is_ascii_digit() && !":.".contains(c)).unwrap_or(rest.len());
    let half_of_day = rest.get(digits..digits + 3).is_some_and(|half| [" AM", " PM", " am", " pm"].contains(&half));
    let (clock, zone) = rest.split_at(digits + if half_of_day { 3 } else { 0 });
    let local = midnight.checked_add_signed(TimeDelta::nanoseconds(time(clock)?))?;
    let at = match zone.trim_start() {
        "" | "Z" | "z" => local,
        zone => local.and_local_timezone(zone.parse::<Tz>().ok()?).single()?.naive_utc(),
    };
    Some(Moment { at, has_time: true, has_zone: !zone.is_empty() })
}

/// Nanoseconds since midnight.
pub(super) fn time(text: &str) -> Option<i64> {
    string_to_time_nanoseconds(text).ok().filter(|nanos| *nanos < 86_400_000_000_000)
}

/// Whether the text is a date whose day, month and year only the user can tell apart.
pub(super) fn is_ambiguous(text: &str) -> bool {
    let with_short_year = ["%d/%m/%y", "%m/%d/%y"];
    AMBIGUOUS.iter().chain(&with_short_year).any(|format| moment(text, Some(format)).is_some())
}

/// The common case, without the cost of a format string.
#[inline]
pub(super) fn iso_date(text: &str) -> Option<(NaiveDate, &str)> {
    let (date, rest) = text.split_at_checked(10)?;
    let [a, b, c, d, b'-', e, f, b'-', g, h] = *date.as_bytes() else { return None };
    let digits = [a, b, c, d, e, f, g, h].map(|byte| u32::from(byte.wrapping_sub(b'0')));
    let [a, b, c, d, e, f, g, h] = Some(digits).filter(|digits| digits.iter().all(|digit| *digit < 10))?;
    Some((NaiveDate::from_ymd_opt((a * 1000 + b * 100 + c * 10 + d) as i32, e * 10 + f, g * 10 + h)?, rest))
}

fn date_as<'a>(text: &'a str, format: &str) -> Option<(NaiveDate, &'a str)> {
    // `%Y` also takes the 24 of 01.02.24, for a year of the first century.
    NaiveDate::parse_and_remainder(text, format).ok().filter(|(date, _)| (1000..=9999).contains(&date.year()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_with_one_meaning_are_read() {
        for text in ["2024-02-01", "2024/2/1", "01.02.2024", "1 Feb 2024", "February 1, 2024", "2024-02-01T05:30+0530"]
        {
            assert_eq!(moment(text, None).unwrap().at.to_string(), "2024-02-01 00:00:00", "{text}");
        }
        assert_eq!(moment("2/1/2024 1:05 PM", Some("%m/%d/%Y")).unwrap().at.to_string(), "2024-02-01 13:05:00");
    }

    #[test]
    fn others_are_not() {
        for text in ["01/02/2024", "01/02/03", "01.02.24", "2024-02-30", "2024-02-01 x", "1.2.3"] {
            assert!(moment(text, None).is_none(), "{text}");
        }
        assert!(is_date_format("%d/%m/%y"));
        assert!(["%d/%m", "%d/%m/%Y %H:%M", "%Q", "DD/MM/YYYY"].iter().all(|format| !is_date_format(format)));
    }
}
