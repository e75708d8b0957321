//! Guesses a column's type from a sample of its texts: the narrowest that keeps every value as it is written.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use calve_proto::plan::SourceFile;
use itertools::Itertools;
use serde_json::value::RawValue;

use super::json::FORMAT;
use super::nested::{Text, members_of};
use super::numbers::{Marks, Number};
use super::values::MARKS_ADVICE;
use super::{Spelling, dates};
use crate::source::columns::{MAX_COLUMNS, fold};
use crate::source::error::{Place, quote};
use crate::source::{Error, Problem, Result};

#[derive(Default)]
pub(in crate::source) enum Guess {
    #[default]
    Empty,
    Boolean,
    Number(Digits),
    /// NaN or an infinity, which are numbers only among others.
    NotFinite,
    Date,
    Time,
    Timestamp,
    Timestamptz,
    String,
    List(Box<Guess>),
    Struct(Guesses),
    Unclear(Box<Unclear>),
}

/// What a column's numbers need.
#[derive(Clone, Copy)]
pub(in crate::source) struct Digits {
    fit_long: bool,
    fit_double: bool,
    /// The most digits before and after the point. `None` if one has no such digits.
    decimal: Option<(usize, usize)>,
}

/// A number or a date that only the user can say how to read.
pub(in crate::source) struct Unclear {
    is_number: bool,
    value: String,
    advice: String,
    line: u64,
    file: String,
}

impl Guess {
    pub(in crate::source) fn of_text(text: &str, spelling: &Spelling) -> Self {
        let text = text.trim();
        let is = |word: &&str| text.eq_ignore_ascii_case(word);
        let plain = spelling.marks.plain(text);
        match plain.as_deref().and_then(|plain| Some((plain, Number::parse(plain)?))) {
            Some((_, number)) if number.is_code() => Self::String,
            Some((plain, number)) => Self::Number(Digits {
                fit_long: plain.parse::<i64>().is_ok(),
                fit_double: number.fits_double(),
                decimal: number.exponent.is_none().then_some((number.whole.len(), number.fraction.len())),
            }),
            None if text.is_empty() => Self::Empty,
            None if ["true", "false"].iter().any(is) => Self::Boolean,
            None if ["nan", "inf", "-inf", "infinity", "-infinity"].iter().any(is) => Self::NotFinite,
            None if Marks::fit_any(text) || Number::parse(text).is_some() => Self::unclear(true, text, spelling),
            None => Self::of_string(text, spelling),
        }
    }

    /// A text that is no number, or that JSON says is none.
    fn of_string(text: &str, spelling: &Spelling) -> Self {
        match spelling.moment(text) {
            Some(moment) if moment.has_zone => Self::Timestamptz,
            Some(moment) if moment.has_time => Self::Timestamp,
            Some(_) => Self::Date,
            // Without seconds it is as likely a score or a length of time.
            None if text.matches(':').count() == 2 && dates::time(text).is_some() => Self::Time,
            None if dates::is_ambiguous(text) => Self::unclear(false, text, spelling),
            None => Self::String,
        }
    }

    fn unclear(is_number: bool, text: &str, spelling: &Spelling) -> Self {
        let advice = if is_number { MARKS_ADVICE.into() } else { spelling.date_advice(text) };
        Self::Unclear(Box::new(Unclear { is_number, value: quote(text), advice, line: 0, file: String::new() }))
    }

    pub(super) fn on_line(mut self, line: u64) -> Self {
        if let Self::Unclear(unclear) = &mut self {
            unclear.line = line;
        }
        self
    }

    fn name_file(&mut self, file: &SourceFile) {
        match self {
            Self::Unclear(unclear) => unclear.file = file.name.clone(),
            Self::List(element) => element.name_file(file),
            Self::Struct(members) => members.columns.iter_mut().for_each(|(_, guess)| guess.name_file(file)),
            _ => {}
        }
    }

    /// For a text that no option applies to.
    pub(in crate::source) fn settled(self) -> Self {
        if matches!(self, Self::Unclear(_)) { Self::String } else { self }
    }

    pub(super) fn is_typed(&self) -> bool {
        !matches!(self, Self::Empty | Self::String | Self::NotFinite)
    }

    pub(in crate::source) fn merge(&mut self, other: Self) {
        use Guess::*;
        *self = match (std::mem::take(self), other) {
            (Empty, only) | (only, Empty) => only,
            (Number(a), Number(b)) => Number(Digits {
                fit_long: a.fit_long && b.fit_long,
                fit_double: a.fit_double && b.fit_double,
                decimal: a.decimal.zip(b.decimal).map(|(a, b)| (a.0.max(b.0), a.1.max(b.1))),
            }),
            (Number(digits), NotFinite) | (NotFinite, Number(digits)) => {
                Number(Digits { fit_long: false, decimal: None, ..digits })
            }
            (Date, later @ (Timestamp | Timestamptz)) | (later @ (Timestamp | Timestamptz), Date) => later,
            (List(mut a), List(b)) => {
                a.merge(*b);
                List(a)
            }
            (Struct(mut a), Struct(b)) => {
                b.columns.into_iter().for_each(|(name, guess)| a.member(&name).merge(guess));
                Struct(a)
            }
            (Unclear(a), Number(_) | NotFinite) | (Number(_) | NotFinite, Unclear(a)) if a.is_number => Unclear(a),
            (Unclear(a), Date | Timestamp | Timestamptz) | (Date | Timestamp | Timestamptz, Unclear(a))
                if !a.is_number =>
            {
                Unclear(a)
            }
            (a, b) if std::mem::discriminant(&a) == std::mem::discriminant(&b) => a,
            _ => String,
        };
    }

    fn add_json(&mut self, json: &str, spelling: &Spelling, line: u64, depth: usize) -> Result<()> {
        let invalid = |error| Error::malformed(FORMAT, error);
        if matches!(self, Self::Empty) && json.starts_with(['{', '[']) {
            *self = if json.starts_with('{') { Self::Struct(Guesses::default()) } else { Self::List(Box::default()) };
        }
        match (&mut *self, json.as_bytes().first()) {
            _ if depth > calve_iceberg::Schema::MAX_DEPTH => return Err(Problem::Deep.into()),
            (Self::String, _) | (_, Some(b'n')) => {}
            (Self::Struct(members), Some(b'{')) => members.add_object(json, spelling, line, depth + 1)?,
            (Self::List(element), Some(b'[')) => {
                for item in serde_json::from_str::<Vec<&RawValue>>(json).map_err(invalid)? {
                    element.add_json(item.get(), spelling, line, depth + 1)?;
                }
            }
            (_, Some(b'{' | b'[')) => *self = Self::String,
            (_, Some(b'"')) => match serde_json::from_str(json).map_err(invalid)? {
                Text(text) if spelling.is_null(&text) => {}
                Text(text) => self.merge(Self::of_string(&text, spelling).on_line(line)),
            },
            _ => self.merge(Self::of_text(json, spelling)),
        }
        Ok(())
    }

    pub(in crate::source) fn into_field(self, name: &str) -> Result<Field> {
        Ok(Field::new(name, self.into_type(name)?, true))
    }

    fn into_type(self, name: &str) -> Result<DataType> {
        Ok(match self {
            Self::Boolean => DataType::Boolean,
            Self::Number(Digits { fit_long: true, .. }) => DataType::Int64,
            Self::Number(Digits { decimal: Some((..=38, 0)), .. }) => DataType::Decimal128(38, 0),
            Self::Number(Digits { fit_double: true, decimal: None | Some((_, 1..)), .. }) => DataType::Float64,
            Self::Number(Digits { decimal: Some((whole, scale)), .. }) if whole + scale <= 38 => {
                DataType::Decimal128(38, scale as i8)
            }
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Self::List(element) => DataType::List(Arc::new(Field::new("element", element.into_type(name)?, true))),
            Self::Struct(members) if !members.columns.is_empty() => DataType::Struct(
                members.columns.into_iter().map(|(name, guess)| guess.into_field(&name)).try_collect()?,
            ),
            Self::Unclear(unclear) => {
                let Unclear { value, advice, line, file, .. } = *unclear;
                let error = Problem::Ambiguous { column: quote(name), value, advice }.at(Place::Line(line));
                return Err(error.in_file(&SourceFile { name: file, ..SourceFile::default() }));
            }
            Self::Empty | Self::NotFinite | Self::String | Self::Number(_) | Self::Struct(_) => DataType::Utf8,
        })
    }
}

/// Named guesses, in the order in which the names first appear.
#[derive(Default)]
pub(in crate::source) struct Guesses {
    columns: Vec<(String, Guess)>,
    by_name: HashMap<String, usize>,
}

impl Guesses {
    fn member(&mut self, name: &str) -> &mut Guess {
        let index = *self.by_name.entry(fold(name)).or_insert_with(|| {
            self.columns.push((name.trim().to_owned(), Guess::Empty));
            self.columns.len() - 1
        });
        &mut self.columns[index].1
    }

    pub(super) fn add_object(&mut self, json: &str, spelling: &Spelling, line: u64, depth: usize) -> Result<()> {
        for (Text(key), value) in members_of(json, Vec::new())? {
            self.member(&key).add_json(value.get(), spelling, line, depth)?;
            if self.columns.len() > MAX_COLUMNS {
                return Err(Problem::ManyColumns.into());
            }
        }
        Ok(())
    }

    pub(in crate::source) fn in_file(mut self, file: &SourceFile) -> Vec<(String, Guess)> {
        self.columns.iter_mut().for_each(|(_, guess)| guess.name_file(file));
        self.columns
    }
}

impl FromIterator<(String, Guess)> for Guesses {
    fn from_iter<I: IntoIterator<Item = (String, Guess)>>(columns: I) -> Self {
        let columns = columns.into_iter().collect_vec();
        Self { by_name: columns.iter().map(|(name, _)| fold(name)).zip(0..).collect(), columns }
    }
}
