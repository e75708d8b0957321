//! Numbers as text: exact reading, and formats such as `$9,999.00`.

use datafusion::common::{Result, exec_err};

/// The number times ten to the `scale`, rounded half away from zero. Nothing if it is no number, or too large.
pub(super) fn read_scaled(text: &str, scale: i64) -> Option<i128> {
    let text = text.trim();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (digits, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let kept = whole.len() as i64 + i64::from(exponent.parse::<i16>().ok()?) + scale;
    let Ok(kept) = usize::try_from(kept) else { return Some(0) };
    let mut padded = digits().chain(std::iter::repeat(b'0')).map(|digit| i128::from(digit - b'0'));
    let value =
        padded.by_ref().take(kept).try_fold(0_i128, |value, digit| value.checked_mul(10)?.checked_add(digit))?;
    let value = value.checked_add((padded.next()? >= 5).into())?;
    Some(if text.starts_with('-') { -value } else { value })
}

#[derive(Clone, Copy, PartialEq)]
enum Element {
    /// Whether it shows a leading or trailing zero.
    Digit(bool),
    Group,
    Point,
    /// What it shows for a number that is not negative.
    Sign(char),
    /// The number as it is, with no padding.
    Minimal,
    Literal(char),
}

#[derive(Default)]
pub(super) struct Format {
    elements: Vec<Element>,
    has_dollar: bool,
    /// No zero before the point.
    is_blank: bool,
    is_compact: bool,
    /// Whether its letters are capitals.
    hexadecimal: Option<bool>,
}

impl Format {
    pub(super) fn new(text: &str) -> Result<Self> {
        let (mut format, mut rest, mut is_quoted) = (Self::default(), text, false);
        while let Some(next) = rest.chars().next() {
            let starts = |name: &str| rest.get(..name.len()).is_some_and(|head| head.eq_ignore_ascii_case(name));
            let name = ["TME", "TM9", "TM", "FM", "MI"].into_iter().find(|name| !is_quoted && starts(name));
            rest = &rest[name.map_or(next.len_utf8(), str::len)..];
            let mut push = |element| format.elements.push(element);
            match (name, next.to_ascii_uppercase()) {
                (_, '"') => is_quoted = !is_quoted,
                _ if is_quoted => push(Element::Literal(next)),
                (Some("TM9" | "TM"), _) => push(Element::Minimal),
                (Some("FM"), _) => format.is_compact = !format.is_compact,
                (Some("MI"), _) => push(Element::Sign(' ')),
                (None, 'S') => push(Element::Sign('+')),
                (None, '0' | '9') => push(Element::Digit(next == '0')),
                (None, 'X') => {
                    push(Element::Digit(false));
                    format.hexadecimal = Some(next == 'X');
                }
                (None, ',' | 'G') => push(Element::Group),
                (None, '.' | 'D') => push(Element::Point),
                (None, '$') => format.has_dollar = true,
                (None, 'B') => format.is_blank = true,
                (None, ' ' | ';' | ':' | '-' | '=' | '/' | '(' | ')') => push(Element::Literal(next)),
                _ => {
                    let element = name.map_or(next.to_string(), str::to_owned);
                    return exec_err!("the number format '{text}' has {element}, which is not supported");
                }
            }
        }
        let (whole, fraction) = format.digits();
        let (digits, minimal) = (whole.len() + fraction.len(), format.count(Element::Minimal));
        if digits > 38
            || minimal + usize::from(digits > 0) != 1
            || format.count(Element::Point) > usize::from(format.hexadecimal.is_none())
        {
            return exec_err!("'{text}' is not a number format, such as '9,999.00', with 1 to 38 digits");
        }
        Ok(format)
    }

    fn count(&self, wanted: Element) -> usize {
        self.elements.iter().filter(|element| **element == wanted).count()
    }

    /// For each digit before the point, and after it, whether it shows a zero.
    fn digits(&self) -> (Vec<bool>, Vec<bool>) {
        let mut sides = self.elements.split(|element| *element == Element::Point).map(|side| {
            side.iter()
                .filter_map(|element| if let Element::Digit(zero) = element { Some(*zero) } else { None })
                .collect()
        });
        (sides.next().unwrap_or_default(), sides.next().unwrap_or_default())
    }

    /// One character for each digit of the format, and whether the number is negative.
    fn places(&self, number: &str) -> (Vec<char>, bool) {
        let (whole, fraction) = self.digits();
        let width = whole.len() + fraction.len();
        let value = read_scaled(number, fraction.len() as i64);
        let has_sign = self.elements.iter().any(|element| matches!(element, Element::Sign(_)));
        let digits = value.map(|value| match self.hexadecimal {
            Some(_) if value < 0 && !has_sign => format!("{value:038x}")[38 - width.min(32)..].to_owned(),
            Some(_) => format!("{:0width$x}", value.unsigned_abs()),
            None => format!("{:0width$}", value.unsigned_abs()),
        });
        let is_negative = value.map_or(number.starts_with('-'), |value| value < 0);
        let Some(digits) = digits.filter(|digits| digits.len() == width) else {
            return (vec!['#'; width], is_negative);
        };
        let mut places: Vec<char> =
            if self.hexadecimal == Some(true) { digits.to_uppercase() } else { digits }.chars().collect();
        let blank = |(place, shows_zero): (&mut char, &bool)| (*place == '0' && !shows_zero).then(|| *place = ' ');
        let leading = whole.len().saturating_sub(usize::from(!self.is_blank));
        places.iter_mut().zip(&whole).take(leading).map_while(blank).for_each(drop);
        places.iter_mut().rev().zip(fraction.iter().rev()).map_while(blank).for_each(drop);
        (places, is_negative)
    }

    pub(super) fn write(&self, number: &str) -> String {
        let (places, is_negative) = self.places(number);
        let is_digit = |element: &Element| matches!(element, Element::Digit(_) | Element::Point);
        let first = self.elements.iter().position(is_digit);
        let sign_at = self.elements.iter().position(|element| matches!(element, Element::Sign(_)));
        // The sign and the dollar stand right before the first digit that is shown.
        let floating = match sign_at.map(|at| (at, self.elements[at])) {
            None if self.hexadecimal.is_some() => None,
            None => Some(' '),
            Some((at, Element::Sign('+'))) if Some(at) < first => Some('+'),
            Some(_) => None,
        };
        let sign = |positive| if is_negative { '-' } else { positive };
        let mut prefix = Some(floating.map(sign).into_iter().chain(self.has_dollar.then_some('$')).collect::<Vec<_>>());
        let (mut text, mut places) = (String::new(), places.into_iter());
        for element in &self.elements {
            let shown = match *element {
                Element::Literal(character) => {
                    text.push(character);
                    continue;
                }
                Element::Minimal => {
                    text.push_str(number);
                    continue;
                }
                Element::Sign(_) if floating.is_some() => continue,
                Element::Sign(positive) => sign(positive),
                Element::Digit(_) => places.next().unwrap_or(' '),
                Element::Group if prefix.is_some() => ' ',
                Element::Group => ',',
                Element::Point => '.',
            };
            let before = prefix.take_if(|_| is_digit(element) && shown != ' ').unwrap_or_default();
            text.extend(before.into_iter().chain([shown]).filter(|shown| !self.is_compact || *shown != ' '));
        }
        text
    }

    /// The plain number, if the text fits the format.
    pub(super) fn read(&self, text: &str) -> Option<String> {
        let literal =
            |element: &Element| if let Element::Literal(character) = element { Some(*character) } else { None };
        let before: String = self.elements.iter().map_while(literal).collect();
        let after: Vec<char> = self.elements.iter().rev().map_while(literal).collect();
        let after: String = after.into_iter().rev().collect();
        let text = text.trim().strip_prefix(before.trim_start())?.strip_suffix(after.trim_end())?.trim();
        if self.count(Element::Minimal) > 0 {
            return Some(text.to_owned());
        }
        let last = self.elements.iter().rfind(|element| literal(element).is_none());
        let (is_negative, text) = match last {
            Some(Element::Sign(_)) => (text.ends_with('-'), text.strip_suffix(['+', '-']).unwrap_or(text)),
            _ => (text.starts_with('-'), text.strip_prefix(['+', '-']).unwrap_or(text)),
        };
        let text = if self.has_dollar { text.trim().strip_prefix('$')? } else { text.trim() };
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        // A separator must stand where the format has one, so that `1,5` is not taken for 15.
        let places = self.elements.iter().take_while(|element| **element != Element::Point).collect::<Vec<_>>();
        let mut places = places.into_iter().rev().filter(|place| matches!(place, Element::Digit(_) | Element::Group));
        let fits = whole.chars().rev().all(|character| match character {
            ',' => places.next() == Some(&Element::Group),
            _ => places.any(|place| *place != Element::Group),
        });
        let (whole, radix) = (whole.replace(',', ""), if self.hexadecimal.is_some() { 16 } else { 10 });
        let is_plain = whole.chars().chain(fraction.chars()).all(|digit| digit.is_digit(radix));
        if !fits || !is_plain || fraction.len() > self.digits().1.len() {
            return None;
        }
        let whole = if radix == 16 { i128::from_str_radix(&whole, radix).ok()?.to_string() } else { whole };
        Some(format!("{}{whole}.{fraction}", if is_negative { "-" } else { "" }))
    }
}
