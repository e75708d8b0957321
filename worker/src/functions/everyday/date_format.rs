//! Formats of dates and times, such as `YYYY-MM-DD HH24:MI:SS.FF3`, for writing and for reading.

use std::fmt::Write;
use std::iter::once;
use std::sync::LazyLock;

use chrono::format::{Fixed, Item, Numeric, Pad, Parsed, StrftimeItems, parse_and_remainder};
use chrono::{FixedOffset, NaiveDateTime, Timelike};
use datafusion::common::{Result, exec_datafusion_err};

use super::clock::Moment;

#[derive(Clone)]
enum Element {
    Item(Item<'static>),
    /// So many digits of the second's fraction.
    Fraction(usize),
    /// Hours, and with a separator minutes too.
    Offset(Option<&'static str>),
    Literal(char),
}

const fn number(field: Numeric) -> Element {
    Element::Item(Item::Numeric(field, Pad::Zero))
}

const fn word(field: Fixed) -> Element {
    Element::Item(Item::Fixed(field))
}

/// A name comes before any that it begins with.
const ELEMENTS: [(&str, Element); 19] = [
    ("YYYY", number(Numeric::Year)),
    ("UUUU", number(Numeric::Year)),
    ("YY", number(Numeric::YearMod100)),
    ("MMMM", word(Fixed::LongMonthName)),
    ("MON", word(Fixed::ShortMonthName)),
    ("MM", number(Numeric::Month)),
    ("DD", number(Numeric::Day)),
    ("DY", word(Fixed::ShortWeekdayName)),
    ("HH24", number(Numeric::Hour)),
    ("HH12", number(Numeric::Hour12)),
    ("HH", number(Numeric::Hour)),
    ("AM", word(Fixed::UpperAmPm)),
    ("PM", word(Fixed::UpperAmPm)),
    ("MI", number(Numeric::Minute)),
    ("SS", number(Numeric::Second)),
    ("FF", Element::Fraction(9)),
    ("TZH:TZM", Element::Offset(Some(":"))),
    ("TZHTZM", Element::Offset(Some(""))),
    ("TZH", Element::Offset(None)),
];

/// The elements without leading zeros. They count only as whole words, so that `hours` stays as it is.
const SHORT: [(&str, Numeric); 8] = [
    ("Y", Numeric::YearMod100),
    ("MO", Numeric::Month),
    ("D", Numeric::Day),
    ("H24", Numeric::Hour),
    ("H12", Numeric::Hour12),
    ("H", Numeric::Hour),
    ("ME", Numeric::Minute),
    ("S", Numeric::Second),
];

/// A local time, and its offset if the text gave one.
pub(super) type Reading = (NaiveDateTime, Option<FixedOffset>);

pub(crate) struct Format(Vec<Element>);

fn after<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    text.split_at_checked(start.len()).filter(|(head, _)| head.eq_ignore_ascii_case(start)).map(|(_, rest)| rest)
}

impl Format {
    /// One with a `%` field is strftime's.
    pub(crate) fn new(format: &str) -> Result<Self> {
        if !format.contains('%') {
            return Ok(Self::of_elements(format));
        }
        let items = StrftimeItems::new(format).parse_to_owned();
        let items = items.map_err(|_| exec_datafusion_err!("the format '{format}' has an unknown % field"))?;
        Ok(Self(items.into_iter().map(Element::Item).collect()))
    }

    fn of_elements(format: &str) -> Self {
        let (mut elements, mut rest, mut is_quoted, mut in_word) = (Vec::new(), format, false, false);
        while let Some(next) = rest.chars().next() {
            let short = || {
                let whole = |rest: &&str| !in_word && !rest.starts_with(char::is_alphanumeric);
                SHORT.into_iter().find_map(|(name, field)| {
                    Some((Element::Item(Item::Numeric(field, Pad::None)), after(rest, name).filter(whole)?))
                })
            };
            let found = ELEMENTS.into_iter().find_map(|(name, element)| Some((element, after(rest, name)?)));
            let (element, left) = match found.or_else(short).filter(|_| !is_quoted) {
                Some((Element::Fraction(_), left)) if let Some(digit @ b'0'..=b'9') = left.bytes().next() => {
                    (Element::Fraction(usize::from(digit - b'0')), &left[1..])
                }
                Some(found) => found,
                None => (Element::Literal(next), &rest[next.len_utf8()..]),
            };
            in_word = rest[..rest.len() - left.len()].ends_with(char::is_alphanumeric);
            match element {
                Element::Literal('"') => is_quoted = !is_quoted,
                element => elements.push(element),
            }
            rest = left;
        }
        Self(elements)
    }

    pub(super) fn write(&self, moment: Moment) -> Result<String> {
        let mut text = String::new();
        let written = self.0.iter().try_for_each(|element| match element {
            Element::Item(item) => write!(text, "{}", moment.format_with_items(once(item))),
            Element::Fraction(digits) => text.write_str(&format!("{:09}", moment.nanosecond())[..*digits]),
            Element::Offset(separator) => {
                let minutes = moment.offset().local_minus_utc() / 60;
                write!(text, "{}{:02}", if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60)?;
                separator.map_or(Ok(()), |separator| write!(text, "{separator}{:02}", minutes.abs() % 60))
            }
            Element::Literal(character) => text.write_char(*character),
        });
        written.map(|()| text).map_err(|_| exec_datafusion_err!("the format has a field that cannot be written"))
    }

    pub(crate) fn read(&self, text: &str) -> Option<Reading> {
        let mut fields = Parsed::new();
        self.read_start(text.trim(), &mut fields)?.is_empty().then(|| complete(fields))?
    }

    /// Gives the text that is left.
    fn read_start<'a>(&self, mut text: &'a str, fields: &mut Parsed) -> Option<&'a str> {
        for (index, element) in self.0.iter().enumerate() {
            text = match element {
                // The library reads either length of name with the long field.
                Element::Item(Item::Fixed(Fixed::ShortMonthName)) => {
                    parse_and_remainder(fields, text, once(Item::Fixed(Fixed::LongMonthName))).ok()?
                }
                Element::Item(item) => parse_and_remainder(fields, text, once(item)).ok()?,
                Element::Fraction(_) => {
                    let (digits, rest) = text.split_at(text.bytes().take(9).take_while(u8::is_ascii_digit).count());
                    fields.set_nanosecond(format!("{digits:0<9}").parse().ok()?).ok()?;
                    rest
                }
                Element::Offset(_) => read_offset(text, fields)?,
                Element::Literal(' ') => text.trim_start(),
                // Whole seconds need no point.
                Element::Literal('.') if matches!(self.0.get(index + 1), Some(Element::Fraction(_))) => {
                    text.strip_prefix('.').unwrap_or(text)
                }
                Element::Literal(character) => after(text, character.encode_utf8(&mut [0; 4]))?,
            };
        }
        Some(text)
    }
}

fn read_offset<'a>(text: &'a str, fields: &mut Parsed) -> Option<&'a str> {
    if let Some(rest) = after(text, "Z").or_else(|| after(text, "UTC")) {
        return fields.set_offset(0).ok().map(|()| rest);
    }
    let two_digits = |text: &'a str| {
        let (digits, rest) =
            text.split_at_checked(2).filter(|(digits, _)| digits.bytes().all(|b| b.is_ascii_digit()))?;
        Some((digits.parse::<i64>().ok()?, rest))
    };
    let (hours, rest) = two_digits(text.strip_prefix(['+', '-'])?)?;
    let (minutes, rest) = two_digits(rest.strip_prefix(':').unwrap_or(rest)).unwrap_or((0, rest));
    let sign = if text.starts_with('-') { -1 } else { 1 };
    fields.set_offset(sign * (hours * 3600 + minutes * 60)).ok().filter(|()| minutes < 60).map(|()| rest)
}

/// What the text leaves out is taken from the first moment of 1970. A field that is set stays as it is.
fn complete(mut fields: Parsed) -> Option<Reading> {
    let seconds = fields.offset();
    if fields.timestamp().is_none() {
        if fields.to_naive_date().is_err() {
            if fields.year_mod_100().is_none() {
                _ = fields.set_year(1970);
            }
            _ = (fields.set_month(1), fields.set_day(1));
        }
        if fields.hour_mod_12().is_none() {
            _ = fields.set_hour12(12);
        }
        _ = (fields.set_ampm(false), fields.set_minute(0), fields.set_second(0));
    }
    let local =
        fields.to_naive_datetime_with_offset(seconds.unwrap_or(0)).ok().filter(|_| fields.second() != Some(60))?;
    Some((local, if let Some(seconds) = seconds { Some(FixedOffset::east_opt(seconds)?) } else { None }))
}

/// Reads text that comes without a format: a date unless only a time is wanted, then maybe a time and an offset.
pub(super) fn read_usual(text: &str, is_time: bool) -> Option<Reading> {
    fn formats(texts: &[&str]) -> Vec<Format> {
        texts.iter().map(|text| Format::of_elements(text)).collect()
    }
    static DATES: LazyLock<Vec<Format>> =
        LazyLock::new(|| formats(&["YYYY-MM-DD", "DD-MON-YYYY", "MM/DD/YYYY", "DY, DD MON YYYY"]));
    static TIMES: LazyLock<Vec<Format>> =
        LazyLock::new(|| formats(&["HH12:MI:SS.FF AM", "HH12:MI AM", "HH24:MI:SS.FF", "HH24:MI", "HH24"]));
    let first = |formats: &[Format], text, before: &Parsed| {
        formats.iter().find_map(|format| {
            let mut fields = before.clone();
            Some((format.read_start(text, &mut fields)?, fields))
        })
    };
    let (mut rest, mut fields) = (text.trim(), Parsed::new());
    match first(&DATES, rest, &fields) {
        // With a short year, `01-02-03` could be any of three days.
        Some((_, date)) if date.year()? < 100 && !rest.contains(&format!("{:04}", date.year()?)) => return None,
        Some(("", date)) => return complete(date).filter(|_| !is_time),
        Some((left, date)) => (rest, fields) = (left.strip_prefix(['T', 't', ' '])?, date),
        None if is_time => (),
        None => return None,
    }
    (rest, fields) = first(&TIMES, rest, &fields)?;
    (rest.is_empty() || read_offset(rest.trim_start(), &mut fields)?.is_empty()).then(|| complete(fields))?
}
