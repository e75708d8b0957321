//! Parses a column of texts to its type. A value is read as it is written, or refused.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BinaryViewArray, BooleanArray, FixedSizeBinaryArray, NullBufferBuilder,
    PrimitiveArray, StringViewArray,
};
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, Time64MicrosecondType,
    TimestampMicrosecondType, TimestampNanosecondType,
};
use calve_iceberg::{Field, PrimitiveType};
use calve_proto::plan::SourceFile;
use chrono::{DateTime, NaiveTime, Utc};
use itertools::Itertools;

use super::dates::{self, Moment};
use super::numbers::{Marks, Number, Short};
use super::{nested, trim};
use crate::functions::DateFormat;
use crate::source::error::{Place, quote};
use crate::source::{Error, Problem, Result};

pub(super) const MARKS_ADVICE: &str = ": pass --decimal-comma or --thousands to say what its marks mean";

/// How a file writes its values.
#[derive(Clone, Default)]
pub(in crate::source) struct Spelling {
    nulls: Vec<String>,
    date_format: Option<String>,
    timestamp_format: Option<Arc<DateFormat>>,
    /// Of an instant that names none, unless that is UTC.
    zone: Option<Tz>,
    pub(super) marks: Marks,
    /// The types were guessed from a sample, so nobody has agreed to lose a leading zero or a digit.
    guessed_types: bool,
}

impl Spelling {
    pub(in crate::source) fn standard(guessed_types: bool) -> Self {
        Self { guessed_types, ..Self::default() }
    }

    pub(super) fn new(file: &SourceFile, decimal_comma: bool, thousands: Option<char>) -> Self {
        let (options, rules) = (file.options.clone().unwrap_or_default(), file.rules.clone().unwrap_or_default());
        let pattern = Some(rules.timestamp_format).filter(|it| !it.is_empty());
        Self {
            nulls: options.nulls,
            date_format: Some(options.date_format).filter(|format| !format.is_empty()),
            timestamp_format: pattern.and_then(|it| DateFormat::new(&it).ok()).map(Arc::new),
            zone: Some(rules.time_zone).filter(|zone| zone != "+00:00").and_then(|zone| zone.parse().ok()),
            marks: Marks { decimal_comma, thousands, takes_clear_comma: false },
            guessed_types: file.guessed_types,
        }
    }

    #[inline]
    pub(super) fn is_null(&self, text: &str) -> bool {
        self.nulls.iter().any(|null| null == trim(text))
    }

    pub(super) fn moment(&self, text: &str) -> Option<Moment> {
        match self.timestamp_format.as_ref().and_then(|format| format.read(text)) {
            Some((local, offset)) => {
                let at = offset.map_or(Some(local), |offset| local.checked_sub_offset(offset))?;
                Some(Moment { at, has_time: true, has_zone: offset.is_some() })
            }
            None => dates::moment(text, self.date_format.as_deref()),
        }
    }

    fn timestamp(&self, text: &str, is_instant: bool) -> Option<DateTime<Utc>> {
        let moment = self.moment(text)?;
        match self.zone.filter(|_| is_instant && !moment.has_zone) {
            Some(zone) => Some(moment.at.and_local_timezone(zone).earliest()?.to_utc()),
            None => Some(moment.at.and_utc()),
        }
    }

    pub(in crate::source) fn column(&self, texts: &[Option<&str>], field: &Field) -> Result<ArrayRef> {
        use PrimitiveType as T;
        let Some(primitive) = field.field_type.as_primitive() else {
            let texts = texts.iter().map(|text| text.map(str::trim).filter(|text| !text.is_empty()));
            return nested::column(
                &texts.collect_vec(),
                field,
                &Self { zone: self.zone, ..Self::standard(self.guessed_types) },
            );
        };
        let cells = Cells { texts, field, spelling: self };
        let zone = matches!(primitive, T::Timestamptz | T::TimestamptzNs).then_some("+00:00");
        let fixed = |values: Vec<Option<Vec<u8>>>, length: u32| {
            FixedSizeBinaryArray::try_from_sparse_iter_with_size(values.into_iter(), length as i32)
                .map_err(|error| Error::malformed("text", error))
        };
        Ok(match *primitive {
            T::Boolean => Arc::new(BooleanArray::from(cells.parse(boolean)?)),
            T::Int => Arc::new(cells.numbers::<Int32Type>(|text| self.whole(text)?.try_into().ok())?),
            T::Long => Arc::new(cells.numbers::<Int64Type>(|text| self.whole(text))?),
            T::Float => Arc::new(cells.numbers::<Float32Type>(|text| self.float(text))?),
            T::Double => {
                let double = |text: &str| self.short(text).map(|short| short.double()).or_else(|| self.float(text));
                Arc::new(cells.numbers::<Float64Type>(double)?)
            }
            T::Decimal { precision, scale } => {
                let limit = 10_u128.pow(precision.into());
                let values = cells.numbers::<Decimal128Type>(|text| {
                    let short = self.short(text).and_then(|short| short.scaled(scale));
                    let value = short.or_else(|| self.number(text, |number| number.scaled(scale)));
                    value.filter(|value| value.unsigned_abs() < limit)
                })?;
                let values = values.with_precision_and_scale(precision, scale as i8);
                Arc::new(values.map_err(|error| Error::malformed("text", error))?)
            }
            T::Date => Arc::new(cells.numbers::<Date32Type>(|text| self.date(text))?),
            T::Time => Arc::new(cells.numbers::<Time64MicrosecondType>(|text| Some(dates::time(text)? / 1000))?),
            T::Timestamp | T::Timestamptz => {
                let micros = |text: &str| Some(self.timestamp(text, zone.is_some())?.timestamp_micros());
                Arc::new(cells.numbers::<TimestampMicrosecondType>(micros)?.with_timezone_opt(zone))
            }
            T::TimestampNs | T::TimestamptzNs => {
                let nanos = |text: &str| self.timestamp(text, zone.is_some())?.timestamp_nanos_opt();
                Arc::new(cells.numbers::<TimestampNanosecondType>(nanos)?.with_timezone_opt(zone))
            }
            T::Uuid => Arc::new(fixed(cells.parse(|text| uuid::Uuid::try_parse(text).ok().map(Vec::from))?, 16)?),
            T::Fixed(length) => Arc::new(fixed(
                cells.parse(|text| hex::decode(text).ok().filter(|b| b.len() == length as usize))?,
                length,
            )?),
            T::Binary => Arc::new(BinaryViewArray::from_iter(cells.parse(|text| hex::decode(text).ok())?)),
            // They stay text, which is parsed when the column is conformed.
            T::Variant | T::Geometry { .. } | T::Geography { .. } | T::Unknown => Arc::new(StringViewArray::from_iter(
                texts.iter().map(|text| text.filter(|text| !text.trim().is_empty())),
            )),
            T::String => Arc::new(StringViewArray::from_iter(texts.iter().copied())),
        })
    }

    #[inline]
    fn short(&self, text: &str) -> Option<Short> {
        Short::parse(text).filter(|_| !self.marks.are_given())
    }

    #[inline]
    fn date(&self, text: &str) -> Option<i32> {
        let date = match dates::iso_date(text) {
            Some((date, "")) if self.date_format.is_none() => date,
            _ => self.moment(text).filter(|moment| moment.at.time() == NaiveTime::MIN)?.at.date(),
        };
        Some(date.to_epoch_days())
    }

    fn number<T>(&self, text: &str, convert: impl FnOnce(&Number) -> Option<T>) -> Option<T> {
        let plain = self.marks.plain(text)?;
        convert(&Number::parse(&plain).filter(|number| !(self.guessed_types && number.is_code()))?)
    }

    #[inline]
    fn whole(&self, text: &str) -> Option<i64> {
        self.short(text).and_then(|short| short.scaled(0)?.try_into().ok()).or_else(|| self.any_whole(text))
    }

    fn any_whole(&self, text: &str) -> Option<i64> {
        self.number(text, |number| (self.marks.are_given() || !number.may_be_grouped()).then(|| number.scaled(0))?)?
            .try_into()
            .ok()
    }

    fn float<F: std::str::FromStr + Into<f64> + Copy>(&self, text: &str) -> Option<F> {
        let plain = self.marks.plain(text)?;
        let value: F = plain.parse().ok()?;
        if !value.into().is_finite() {
            // An infinity is spelled out. Digits that make one are an overflow.
            return (!plain.contains(|c: char| c.is_ascii_digit())).then_some(value);
        }
        (!self.guessed_types || self.number(text, |number| Some(number.fits_double()))?).then_some(value)
    }

    /// What would let a text be read as `primitive`.
    fn advice(&self, text: &str, primitive: Option<&PrimitiveType>) -> String {
        use PrimitiveType as T;
        let is_number = matches!(primitive, Some(T::Int | T::Long | T::Float | T::Double | T::Decimal { .. }));
        let is_dated =
            matches!(primitive, Some(T::Date | T::Timestamp | T::Timestamptz | T::TimestampNs | T::TimestamptzNs));
        let has_digits = text.contains(|c: char| c.is_ascii_digit());
        let advice = match primitive {
            Some(T::Binary | T::Fixed(_)) => ": write bytes as hexadecimal digits",
            _ if !has_digits => ". If it stands for null, pass it to --null",
            _ if is_number && (Marks::fit_any(text) || text.contains(char::is_whitespace)) => MARKS_ADVICE,
            _ if is_dated && self.moment(text).is_none() => return self.date_advice(text),
            _ if self.guessed_types => {
                ". The type was guessed from the first rows: create the table first, to choose it"
            }
            Some(T::Int | T::Long) if Number::parse(text).is_some_and(|number| number.may_be_grouped()) => MARKS_ADVICE,
            Some(T::Decimal { .. }) if Number::parse(text).is_some() => ": it has more digits than the type holds",
            _ => "",
        };
        advice.into()
    }

    /// Why a text is not read as a date or a timestamp, and what would help.
    pub(super) fn date_advice(&self, text: &str) -> String {
        const NUMBER: &str = "a number is not a timestamp. Load it into a BIGINT column, and convert that with \
                              to_timestamp_millis or to_timestamp_seconds";
        let is_compact = dates::moment(text, Some("%Y%m%d")).is_some();
        let is_number = Number::parse(text).is_some();
        let date = text.split([' ', 'T']).next().unwrap_or(text);
        match self.date_format.as_deref().map(quote) {
            _ if self.moment(date).is_some() => ": what follows the date is not a time, with perhaps a zone".into(),
            Some(format) if is_number && !is_compact => {
                format!(": it does not match --date-format {format}, and {NUMBER}")
            }
            Some(format) => format!(": it does not match --date-format {format}"),
            None if is_number && is_compact => ": if it is a year, a month and a day, pass --date-format %Y%m%d".into(),
            None if is_number => format!(": {NUMBER}"),
            None => ": pass --date-format, such as %d/%m/%Y or %m/%d/%Y".into(),
        }
    }
}

struct Cells<'a> {
    texts: &'a [Option<&'a str>],
    field: &'a Field,
    spelling: &'a Spelling,
}

impl Cells<'_> {
    /// Spaces around a value mean nothing, and so a blank one is null.
    fn parse<T>(&self, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<Option<T>>> {
        let mut values = Vec::with_capacity(self.texts.len());
        for (row, text) in self.texts.iter().enumerate() {
            let text = text.map(trim).filter(|text| !text.is_empty());
            values.push(text.map(|text| parse(text).ok_or_else(|| self.invalid(row, text))).transpose()?);
        }
        Ok(values)
    }

    /// The same, straight into an array.
    fn numbers<T: ArrowPrimitiveType>(&self, parse: impl Fn(&str) -> Option<T::Native>) -> Result<PrimitiveArray<T>> {
        let (mut values, mut nulls) = (Vec::with_capacity(self.texts.len()), NullBufferBuilder::new(self.texts.len()));
        for (row, text) in self.texts.iter().enumerate() {
            let text = trim(text.unwrap_or_default());
            nulls.append(!text.is_empty());
            values.push(match text {
                "" => T::default_value(),
                _ => parse(text).ok_or_else(|| self.invalid(row, text))?,
            });
        }
        Ok(PrimitiveArray::new(values.into(), nulls.finish()))
    }

    #[cold]
    fn invalid(&self, row: usize, text: &str) -> Error {
        let Field { name, field_type, .. } = self.field;
        let advice = self.spelling.advice(text, field_type.as_primitive());
        Problem::Value { column: quote(name), value: quote(text), expected: field_type.to_string(), advice }
            .at(Place::Index(row))
    }
}

fn boolean(text: &str) -> Option<bool> {
    let is = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    if is(["true", "t", "yes", "y", "1"]) { Some(true) } else { is(["false", "f", "no", "n", "0"]).then_some(false) }
}
