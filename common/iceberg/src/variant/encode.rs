//! Writes variants.

use super::{Value, invalid};
use crate::Result;

/// The metadata of a variant that holds no object.
pub const EMPTY_METADATA: &[u8] = &[1, 0, 0];

/// A variant that owns its bytes.
#[derive(Debug)]
pub struct Encoded {
    pub metadata: Vec<u8>,
    pub value: Vec<u8>,
}

impl Value<'_> {
    /// Appends a scalar in the fewest bytes that hold it.
    pub fn encode(self, out: &mut Vec<u8>) -> Result<()> {
        let mut primitive = |kind: u8, parts: &[&[u8]]| {
            out.push(kind << 2);
            parts.iter().for_each(|part| out.extend_from_slice(part));
        };
        let length = |bytes: &[u8]| u32::try_from(bytes.len()).map(u32::to_le_bytes).map_err(|_| too_large());
        match self {
            Self::Null => primitive(0, &[]),
            Self::Boolean(value) => primitive(if value { 1 } else { 2 }, &[]),
            Self::Integer(value) => {
                let (kind, width) = match value {
                    -0x80..0x80 => (3, 1),
                    -0x8000..0x8000 => (4, 2),
                    -0x8000_0000..0x8000_0000 => (5, 4),
                    _ => (6, 8),
                };
                primitive(kind, &[&value.to_le_bytes()[..width]]);
            }
            Self::Decimal { unscaled, scale } => {
                let digits = unscaled.unsigned_abs().checked_ilog10().map_or(1, |log| log + 1);
                let (kind, width) = match digits.max(scale.into()) {
                    0..=9 => (8, 4),
                    10..=18 => (9, 8),
                    _ => (10, 16),
                };
                primitive(kind, &[&[scale], &unscaled.to_le_bytes()[..width]]);
            }
            Self::Float(value) => primitive(14, &[&value.to_le_bytes()]),
            Self::Double(value) => primitive(7, &[&value.to_le_bytes()]),
            Self::String(text) if text.len() < 64 => {
                out.push((text.len() as u8) << 2 | 1);
                out.extend_from_slice(text.as_bytes());
            }
            Self::String(text) => primitive(16, &[&length(text.as_bytes())?, text.as_bytes()]),
            Self::Binary(bytes) => primitive(15, &[&length(bytes)?, bytes]),
            Self::Uuid(bytes) => primitive(20, &[&bytes]),
            Self::Date(days) => primitive(11, &[&days.to_le_bytes()]),
            Self::Time(micros) => primitive(17, &[&micros.to_le_bytes()]),
            Self::Timestamp { ticks, is_nanos, is_utc } => {
                primitive(if is_nanos { 18 } else { 12 } + u8::from(!is_utc), &[&ticks.to_le_bytes()]);
            }
            Self::Object(_) | Self::Array(_) => return Err(invalid("an object or an array is no scalar")),
        }
        Ok(())
    }
}

fn too_large() -> crate::Error {
    invalid("it is larger than 4 GiB")
}

/// The bytes that each of some numbers needs, given the largest.
fn width(largest: usize) -> Result<u8> {
    let largest = u32::try_from(largest).map_err(|_| too_large())?;
    Ok((largest | 1).ilog2() as u8 / 8 + 1)
}

fn push_numbers(numbers: impl IntoIterator<Item = usize>, width: u8, out: &mut Vec<u8>) {
    numbers.into_iter().for_each(|number| out.extend_from_slice(&number.to_le_bytes()[..width.into()]));
}

/// The metadata in which each name's id is its index.
pub(super) fn metadata(names: &[&str]) -> Result<Vec<u8>> {
    let ends: Vec<usize> = names
        .iter()
        .scan(0, |end, name| {
            *end += name.len();
            Some(*end)
        })
        .collect();
    let width = width(names.len().max(ends.last().copied().unwrap_or(0)))?;
    let mut out = vec![(width - 1) << 6 | 1];
    push_numbers([names.len(), 0].into_iter().chain(ends), width, &mut out);
    out.extend(names.iter().flat_map(|name| name.bytes()));
    Ok(out)
}

/// An array or an object whose items are being appended to a buffer. Its header is put before them at the end.
pub(crate) struct ContainerBuilder {
    start: usize,
    ids: Vec<usize>,
    offsets: Vec<usize>,
}

impl ContainerBuilder {
    pub(crate) fn new(out: &[u8]) -> Self {
        Self { start: out.len(), ids: Vec::new(), offsets: Vec::new() }
    }

    /// Says that the bytes which are appended next are an element.
    pub(crate) fn element(&mut self, out: &[u8]) {
        self.offsets.push(out.len() - self.start);
    }

    /// Says that they are a field. Fields come in the order of their names.
    pub(crate) fn field(&mut self, id: usize, out: &[u8]) {
        self.ids.push(id);
        self.element(out);
    }

    pub(crate) fn finish_array(self, out: &mut Vec<u8>) -> Result<()> {
        self.finish(3, 0x10, out)
    }

    pub(crate) fn finish_object(self, out: &mut Vec<u8>) -> Result<()> {
        self.finish(2, 0x40, out)
    }

    fn finish(self, kind: u8, large_flag: u8, out: &mut Vec<u8>) -> Result<()> {
        let (count, size) = (self.offsets.len(), out.len() - self.start);
        let (id_width, offset_width) = (width(self.ids.iter().copied().max().unwrap_or(0))?, width(size)?);
        let (flag, count_width) = if count > 0xff { (large_flag, 4) } else { (0, 1) };
        let mut header = vec![flag | (id_width - 1) << 4 | (offset_width - 1) << 2 | kind];
        push_numbers([count], count_width, &mut header);
        push_numbers(self.ids, id_width, &mut header);
        push_numbers(self.offsets.into_iter().chain([size]), offset_width, &mut header);
        out.splice(self.start..self.start, header);
        Ok(())
    }
}
