//! Numbers in text, read exactly. Arrow's parsers drop the digits that a decimal has no room for.

use std::borrow::Cow;

/// The marks with which numbers are written.
#[derive(Clone, Copy, Default)]
pub(super) struct Marks {
    pub(super) decimal_comma: bool,
    pub(super) thousands: Option<char>,
    /// Whether a comma is a decimal one, unless the number could be read in another way.
    pub(super) takes_clear_comma: bool,
}

impl Marks {
    pub(super) fn are_given(self) -> bool {
        self.decimal_comma || self.thousands.is_some()
    }

    /// The text with a decimal point and no grouping. `None` if the marks are not where they belong.
    pub(super) fn plain(self, text: &str) -> Option<Cow<'_, str>> {
        match unusual_negative(text) {
            Some(amount) => Some(format!("-{}", self.ungrouped(amount)?).into()),
            None => self.ungrouped(text),
        }
    }

    fn ungrouped(self, text: &str) -> Option<Cow<'_, str>> {
        if self.takes_clear_comma && text.contains(',') {
            let with = |decimal_comma, thousands| {
                Self { decimal_comma, thousands: Some(thousands), takes_clear_comma: false }.ungrouped(text)
            };
            return with(true, '.').filter(|_| with(false, ',').is_none());
        }
        let Some(thousands) = self.thousands.or(self.decimal_comma.then_some('.')) else { return Some(text.into()) };
        let (whole, fraction) = match text.split_once(if self.decimal_comma { ',' } else { '.' }) {
            Some((whole, fraction)) => (whole, Some(fraction)),
            None => (text, None),
        };
        let is_mark = |c: char| c == thousands || (thousands == ' ' && c.is_whitespace());
        let mut groups = whole.split(is_mark);
        let mut plain = groups.next()?.to_owned();
        let first = plain.trim_start_matches(['-', '+']);
        let may_group = (1..=3).contains(&first.len()) && !first.starts_with('0');
        for group in groups {
            plain += Some(group).filter(|group| may_group && group.len() == 3)?;
        }
        (!plain.contains('.'))
            .then(|| fraction.map_or_else(|| plain.clone(), |fraction| format!("{plain}.{fraction}")).into())
    }

    /// Whether the text is a number under the marks of some country.
    pub(super) fn fit_any(text: &str) -> bool {
        let all = [(true, '.'), (true, ' '), (false, ',')];
        text.contains(',')
            && all.into_iter().any(|(decimal_comma, thousands)| {
                let plain = Self { decimal_comma, thousands: Some(thousands), ..Self::default() }.plain(text);
                plain.is_some_and(|plain| Number::parse(&plain).is_some())
            })
    }
}

/// The amount in `−1.5`, `(1.5)` or `1.5-`, as typographers and accountants write negative numbers. Without any mark
/// the last two are as likely labels.
fn unusual_negative(text: &str) -> Option<&str> {
    let accounted = || text.strip_suffix('-').or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    text.strip_prefix('\u{2212}').or_else(|| accounted().filter(|amount| amount.contains(['.', ','])))
}

/// The usual kind of number, such as `-12.50`: few digits, no exponent and no leading zero. It has one reading.
pub(super) struct Short {
    digits: i64,
    scale: u8,
    is_negative: bool,
}

impl Short {
    /// A double holds any whole number of this many digits.
    const LONGEST: usize = f64::DIGITS as usize;
    const POWERS: [i64; Self::LONGEST] = {
        let (mut powers, mut exponent) = ([1; Self::LONGEST], 1);
        while exponent < Self::LONGEST {
            powers[exponent] = powers[exponent - 1] * 10;
            exponent += 1;
        }
        powers
    };

    #[inline]
    pub(super) fn parse(text: &str) -> Option<Self> {
        let is_negative = text.starts_with('-');
        let bytes = &text.as_bytes()[usize::from(is_negative)..];
        if bytes.len() > Self::LONGEST || !matches!(bytes, [b'1'..=b'9', ..] | [b'0'] | [b'0', b'.', ..]) {
            return None;
        }
        let (mut digits, mut scale) = (0, 0);
        for (index, &byte) in bytes.iter().enumerate() {
            match byte {
                b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
                b'.' if scale == 0 && index + 1 < bytes.len() => scale = (bytes.len() - index - 1) as u8,
                _ => return None,
            }
        }
        Some(Self { digits, scale, is_negative })
    }

    /// The number times ten to the power of `scale`, if that takes only a few zeros.
    #[inline]
    pub(super) fn scaled(&self, scale: u8) -> Option<i128> {
        let power = Self::POWERS.get(usize::from(scale.checked_sub(self.scale)?))?;
        Some(i128::from(if self.is_negative { -self.digits } else { self.digits }) * i128::from(*power))
    }

    /// Both sides of the division are exact, so its result is the nearest double.
    #[inline]
    pub(super) fn double(&self) -> f64 {
        let size = self.digits as f64 / Self::POWERS[usize::from(self.scale)] as f64;
        if self.is_negative { -size } else { size }
    }
}

/// The parts of `-12.50e3`.
pub(super) struct Number<'a> {
    text: &'a str,
    pub(super) whole: &'a str,
    pub(super) fraction: &'a str,
    pub(super) exponent: Option<i16>,
}

impl<'a> Number<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, Some(exponent.parse().ok()?)),
            None => (unsigned, None),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let number = Self { text, whole, fraction, exponent };
        (whole.len() + fraction.len() > 0 && number.digits().all(|digit| digit.is_ascii_digit())).then_some(number)
    }

    fn digits(&self) -> impl Iterator<Item = u8> {
        self.whole.bytes().chain(self.fraction.bytes())
    }

    /// The number times ten to the power of `scale`, if that is whole.
    pub(super) fn scaled(&self, scale: u8) -> Option<i128> {
        let shift = i64::from(self.exponent.unwrap_or(0)) + i64::from(scale) - self.fraction.len() as i64;
        let kept = (self.whole.len() + self.fraction.len()) as i64 + shift.min(0);
        let mut value = 0_i128;
        for (digit, position) in self.digits().zip(0..) {
            if position < kept {
                value = value.checked_mul(10)?.checked_add((digit - b'0').into())?;
            } else if digit != b'0' {
                return None;
            }
        }
        let value = value.checked_mul(10_i128.checked_pow(shift.max(0).try_into().ok()?)?)?;
        Some(if self.text.starts_with('-') { -value } else { value })
    }

    /// Whether this is a code rather than an amount, like `007` or `+4930123`: as a number it would read differently.
    pub(super) fn is_code(&self) -> bool {
        (self.whole.len() > 1 && self.whole.starts_with('0'))
            || (self.text.starts_with('+') && !self.text.contains('.'))
    }

    /// Whether the nearest double prints with the same digits.
    pub(super) fn fits_double(&self) -> bool {
        if self.exponent.is_none() && self.whole.len() + self.fraction.len() <= f64::DIGITS as usize {
            return true;
        }
        let digits: String = self.digits().map(char::from).collect();
        let digits = digits.trim_matches('0');
        let Some(precision) = digits.len().checked_sub(1) else { return true };
        precision < 40
            && self.text.parse::<f64>().is_ok_and(|value| {
                let printed = format!("{:.precision$e}", value.abs());
                printed.split('e').next().is_some_and(|mantissa| mantissa.replace('.', "") == digits)
            })
    }

    /// Whether this could also be a whole number with a point between its thousands, like `1.000`.
    pub(super) fn may_be_grouped(&self) -> bool {
        self.exponent.is_none() && self.fraction.len() == 3 && self.whole.len() <= 3 && self.whole != "0"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scaling_is_exact_or_refused() {
        for (text, scale, scaled) in [
            ("-12.50", 1, Some(-125)),
            ("12.55", 1, None),
            ("1.5E+3", 0, Some(1500)),
            ("25e-2", 2, Some(25)),
            ("1e-30", 2, None),
            (".5", 2, Some(50)),
            ("12345678901234567890123456789012345678", 0, Some(12345678901234567890123456789012345678)),
            ("1e39", 0, None),
        ] {
            assert_eq!(Number::parse(text).unwrap().scaled(scale), scaled, "{text}");
        }
        assert!(["", ".", "-", "1e", "1_0", "0x1", "1.2.3"].iter().all(|text| Number::parse(text).is_none()));
    }

    #[test]
    fn short_numbers_are_read_as_any_other() {
        let mut digits = 1_u64;
        for round in 0..20_000 {
            digits = digits.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let (whole, fraction) = (digits % 10_u64.pow(round % 8), (digits >> 32) % 10_u64.pow(round % 7));
            let text = format!("{}{whole}.{fraction:03}", ["", "-"][round as usize % 3 % 2]);
            for text in [&text[..], text.split('.').next().unwrap()] {
                let (short, number) = (Short::parse(text).unwrap(), Number::parse(text).unwrap());
                assert_eq!(short.double().to_bits(), text.parse::<f64>().unwrap().to_bits(), "{text}");
                assert_eq!(short.scaled(9), number.scaled(9), "{text}");
                assert!(number.fits_double() && !number.is_code(), "{text}");
            }
        }
        let others = ["", "-", "007", "-01", "+1", "1.", ".5", "1.2.3", "1e3", "1,5", "1234567890123456"];
        assert!(others.iter().all(|text| Short::parse(text).is_none()));
    }

    #[test]
    fn a_double_is_chosen_only_if_it_keeps_every_digit() {
        for (text, fits) in
            [("0.30000000000000004", true), ("9007199254740993", false), ("1e999", false), ("0e5", true)]
        {
            assert_eq!(Number::parse(text).unwrap().fits_double(), fits, "{text}");
        }
    }

    #[test]
    fn marks_must_be_in_their_places() {
        let german = Marks { decimal_comma: true, ..Marks::default() };
        assert_eq!(german.plain("-1.234.567,5").unwrap(), "-1234567.5");
        assert!(["(1.000,5)", "1000,5-", "\u{2212}1000,5"].iter().all(|text| german.plain(text).unwrap() == "-1000.5"));
        assert!(["1.5", "0.125", "1234.567"].iter().all(|text| german.plain(text).is_none()));
    }
}
