//! Most JSON objects of a file differ from the one before only in their values, which spares parsing their names.

/// The text around the values of one object, and what each value is for.
#[derive(Default)]
pub(super) struct Pattern<'a> {
    members: Vec<(&'a str, Option<usize>)>,
    rest: &'a str,
}

impl<'a> Pattern<'a> {
    pub(super) fn start(&mut self, object: &'a str) {
        self.members.clear();
        self.rest = object;
    }

    /// `value` is the next one, as a slice of the object.
    pub(super) fn add(&mut self, value: &'a str, target: Option<usize>) {
        let (before, from) = self.rest.split_at(value.as_ptr().addr() - self.rest.as_ptr().addr());
        self.members.push((before, target));
        self.rest = &from[value.len()..];
    }

    /// Gives each value that is for something, for as long as the object fits. Says whether all of it did, which
    /// proves it to be valid.
    #[inline]
    pub(super) fn read(&self, mut object: &'a str, mut take: impl FnMut(usize, &'a str)) -> bool {
        for (before, target) in &self.members {
            let split = |from: &'a str| from.split_at_checked(plain_length(from.as_bytes())?);
            let Some((value, rest)) = after(object, before).and_then(split) else { return false };
            if let Some(target) = target {
                take(*target, value);
            }
            object = rest;
        }
        !self.members.is_empty() && object == self.rest
    }
}

/// Like `strip_prefix`, without a call of `memcmp` for the lengths that most names have.
#[inline]
fn after<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    let (a, b) = (start.as_bytes(), prefix.as_bytes());
    let is_equal = match b.len() {
        8..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
        17..=32 => a.first_chunk::<16>() == b.first_chunk() && a.last_chunk::<16>() == b.last_chunk(),
        _ => a == b,
    };
    is_equal.then_some(rest)
}

/// Of the value at the start, if it is a string without escapes, a number without an exponent, or a word.
#[inline]
fn plain_length(text: &[u8]) -> Option<usize> {
    let digits_end = |from: usize| from + text[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    match text {
        [b'"', rest @ ..] => {
            let end = rest.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
            (rest[end] == b'"').then_some(end + 2)
        }
        [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => Some(4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(5),
        _ => {
            let start = usize::from(text.first() == Some(&b'-'));
            let point =
                Some(digits_end(start)).filter(|end| *end == start + 1 || (*end > start && text[start] != b'0'))?;
            if text.get(point) == Some(&b'.') {
                Some(digits_end(point + 1)).filter(|end| *end > point + 1)
            } else {
                Some(point)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_differs_at_any_byte() {
        for length in 0..40 {
            let text = "a".repeat(length) + "!";
            assert_eq!(after(&text, &text[..length]), Some("!"));
            for at in 0..length {
                let mut other = text[..length].to_owned();
                other.replace_range(at..=at, "b");
                assert_eq!(after(&text, &other), None);
            }
        }
    }

    #[test]
    fn what_fits_is_json_with_those_values() {
        let (first, mut pattern) = (r#"{"a": 1,"b":2}"#, Pattern::default());
        pattern.start(first);
        pattern.add(&first[6..7], Some(0));
        pattern.add(&first[12..13], None);
        let plain = ["0", "-0.50", "120", "null", "true", "false", r#""""#, r#""é,}""#];
        let others =
            ["01", "-", "1.", ".5", "1e3", "+1", "nul", "nulls", "[1]", r#""a\"b""#, "\"\t\"", "\"", "", "1,\"a\":2"];
        for value in plain.iter().chain(&others).copied() {
            let (object, mut taken) = (format!(r#"{{"a": {value},"b":3}}"#), Vec::new());
            let fits = pattern.read(&object, |at, text| taken.push((at, text)));
            assert_eq!(fits, !others.contains(&value), "{value}");
            assert!(!fits || (taken == [(0, value)] && serde_json::from_str::<serde_json::Value>(&object).is_ok()));
        }
    }
}
