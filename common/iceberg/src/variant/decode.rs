//! Reads a variant one level at a time. Every length and offset is checked.

use super::{MAX_DEPTH, invalid, too_deep};
use crate::Result;

/// A value that is not yet decoded.
#[derive(Clone, Copy, Debug)]
pub struct Variant<'a> {
    dictionary: Dictionary<'a>,
    /// Exactly the bytes of this value.
    bytes: &'a [u8],
}

/// The outermost level of a variant.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Decimal {
        unscaled: i128,
        scale: u8,
    },
    Float(f32),
    Double(f64),
    String(&'a str),
    Binary(&'a [u8]),
    Uuid([u8; 16]),
    Date(i32),
    /// Microseconds since midnight.
    Time(i64),
    /// Microseconds since 1970, or nanoseconds.
    Timestamp {
        ticks: i64,
        is_nanos: bool,
        is_utc: bool,
    },
    Object(Container<'a>),
    Array(Container<'a>),
}

/// The fields of an object, or the elements of an array.
#[derive(Clone, Copy, Debug)]
pub struct Container<'a> {
    dictionary: Dictionary<'a>,
    count: usize,
    ids: Numbers<'a>,
    offsets: Numbers<'a>,
    data: &'a [u8],
}

/// The field names of one variant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dictionary<'a> {
    offsets: Numbers<'a>,
    names: &'a [u8],
}

/// Unsigned little-endian numbers of one to four bytes.
#[derive(Clone, Copy, Debug)]
struct Numbers<'a> {
    bytes: &'a [u8],
    width: usize,
}

fn cut_short() -> crate::Error {
    invalid("it is cut short, or an offset points past its end")
}

fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    bytes.split_off(..length).ok_or_else(cut_short)
}

fn fixed<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.first_chunk().copied().ok_or_else(cut_short)
}

fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| invalid("a string is not UTF-8"))
}

impl<'a> Numbers<'a> {
    fn take(bytes: &mut &'a [u8], count: usize, width: u8) -> Result<Self> {
        Ok(Self { bytes: take(bytes, count.saturating_mul(width.into()))?, width: width.into() })
    }

    fn get(self, index: usize) -> Result<usize> {
        let bytes = self.bytes.chunks_exact(self.width).nth(index).ok_or_else(cut_short)?;
        Ok(bytes.iter().rfold(0, |number, byte| number << 8 | usize::from(*byte)))
    }
}

impl<'a> Dictionary<'a> {
    pub(crate) fn new(mut metadata: &'a [u8]) -> Result<Self> {
        let [header] = fixed(take(&mut metadata, 1)?)?;
        if header & 0x0f != 1 {
            return Err(invalid(format_args!("its encoding has version {}, and Calve reads 1", header & 0x0f)));
        }
        let width = (header >> 6) + 1;
        let count = Numbers::take(&mut metadata, 1, width)?.get(0)?;
        Ok(Self { offsets: Numbers::take(&mut metadata, count.saturating_add(1), width)?, names: metadata })
    }

    pub(crate) fn len(self) -> usize {
        self.offsets.bytes.len() / self.offsets.width - 1
    }

    pub(crate) fn name(self, id: usize) -> Result<&'a str> {
        if id >= self.len() {
            return Err(invalid("a field's name is not in its metadata"));
        }
        text(self.names.get(self.offsets.get(id)?..self.offsets.get(id + 1)?).ok_or_else(cut_short)?)
    }

    /// The value that `bytes` start with.
    pub(crate) fn value(self, bytes: &'a [u8]) -> Result<Variant<'a>> {
        let (&header, mut rest) = bytes.split_first().ok_or_else(cut_short)?;
        let length = match (header & 3, header >> 2) {
            (0, 0..=2) => 0,
            (0, 3) => 1,
            (0, 4) => 2,
            (0, 5 | 11 | 14) => 4,
            (0, 8) => 5,
            (0, 6 | 7 | 12 | 13 | 17..=19) => 8,
            (0, 9) => 9,
            (0, 20) => 16,
            (0, 10) => 17,
            (0, 15 | 16) => Numbers::take(&mut rest, 1, 4)?.get(0)?,
            (0, other) => return Err(invalid(format_args!("it holds a value of the unknown type {other}"))),
            (1, length) => length.into(),
            _ => self.container(header, &mut rest).map(|_| 0)?,
        };
        take(&mut rest, length)?;
        Ok(Variant { dictionary: self, bytes: &bytes[..bytes.len() - rest.len()] })
    }

    fn container(self, header: u8, rest: &mut &'a [u8]) -> Result<Container<'a>> {
        let is_object = header & 3 == 2;
        let is_large = header & if is_object { 0x40 } else { 0x10 } != 0;
        let count = Numbers::take(rest, 1, if is_large { 4 } else { 1 })?.get(0)?;
        let ids = Numbers::take(rest, if is_object { count } else { 0 }, (header >> 4 & 3) + 1)?;
        let offsets = Numbers::take(rest, count.saturating_add(1), (header >> 2 & 3) + 1)?;
        Ok(Container { dictionary: self, count, ids, offsets, data: take(rest, offsets.get(count)?)? })
    }
}

impl<'a> Variant<'a> {
    pub fn new(metadata: &'a [u8], value: &'a [u8]) -> Result<Self> {
        Dictionary::new(metadata)?.value(value)
    }

    /// The encoded value, which is good for the metadata that it came with.
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// The value that `bytes` start with, which come from within this one.
    pub(crate) fn part(self, bytes: &'a [u8]) -> Result<Self> {
        self.dictionary.value(bytes)
    }

    pub fn decode(self) -> Result<Value<'a>> {
        let (&header, mut body) = self.bytes.split_first().ok_or_else(cut_short)?;
        let long = || fixed(body).map(i64::from_le_bytes);
        Ok(match (header & 3, header >> 2) {
            (0, 0) => Value::Null,
            (0, kind @ (1 | 2)) => Value::Boolean(kind == 1),
            (0, 3..=6) => Value::Integer(signed(body) as i64),
            (0, 7) => Value::Double(f64::from_le_bytes(fixed(body)?)),
            (0, 8..=10) => match fixed(take(&mut body, 1)?)? {
                [scale @ 0..=38] => Value::Decimal { unscaled: signed(body), scale },
                [scale] => return Err(invalid(format_args!("a decimal has the scale {scale}"))),
            },
            (0, 11) => Value::Date(i32::from_le_bytes(fixed(body)?)),
            (0, kind @ (12 | 13 | 18 | 19)) => {
                Value::Timestamp { ticks: long()?, is_nanos: kind >= 18, is_utc: kind % 2 == 0 }
            }
            (0, 14) => Value::Float(f32::from_le_bytes(fixed(body)?)),
            (0, 15) => Value::Binary(body.get(4..).ok_or_else(cut_short)?),
            (0, 16) => Value::String(text(body.get(4..).ok_or_else(cut_short)?)?),
            (0, 17) => Value::Time(long()?),
            (0, _) => Value::Uuid(fixed(body)?),
            (1, _) => Value::String(text(body)?),
            (2, _) => Value::Object(self.dictionary.container(header, &mut body)?),
            _ => Value::Array(self.dictionary.container(header, &mut body)?),
        })
    }

    /// The field of that name, if this is an object that has one.
    pub fn field(self, name: &str) -> Result<Option<Self>> {
        let Value::Object(fields) = self.decode()? else { return Ok(None) };
        // Writers disagree on the order of names, so a binary search could miss one.
        for index in 0..fields.count {
            if fields.name(index)? == name {
                return fields.item(index).map(Some);
            }
        }
        Ok(None)
    }

    /// The element at that index, from 0, if this is an array that has one.
    pub fn element(self, index: usize) -> Result<Option<Self>> {
        match self.decode()? {
            Value::Array(elements) if index < elements.count => elements.item(index).map(Some),
            _ => Ok(None),
        }
    }

    /// Decodes every level. Whatever walks a whole value calls this first, and is then bounded in depth and time.
    pub fn validate(self) -> Result<()> {
        self.validate_at(0)
    }

    fn validate_at(self, depth: usize) -> Result<()> {
        let value = self.decode()?;
        let (Value::Object(items) | Value::Array(items)) = value else { return Ok(()) };
        if depth == MAX_DEPTH {
            return Err(too_deep());
        }
        let mut unused = items.data.len();
        for index in 0..items.count {
            if let Value::Object(_) = value {
                items.name(index)?;
            }
            let item = items.item(index)?;
            // Items that shared their bytes could stand for a value of exponential size.
            unused = unused.checked_sub(item.bytes.len()).ok_or_else(|| invalid("its items overlap"))?;
            item.validate_at(depth + 1)?;
        }
        Ok(())
    }
}

/// Reads little-endian two's complement of up to sixteen bytes.
fn signed(bytes: &[u8]) -> i128 {
    let sign = if bytes.last().is_some_and(|byte| *byte >= 0x80) { -1 } else { 0 };
    bytes.iter().rfold(sign, |number, byte| number << 8 | i128::from(*byte))
}

impl<'a> Container<'a> {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Of an array.
    pub fn elements(&self) -> Result<Vec<Variant<'a>>> {
        (0..self.count).map(|index| self.item(index)).collect()
    }

    /// Of an object, in the order of their names.
    pub fn fields(&self) -> Result<Vec<(&'a str, Variant<'a>)>> {
        self.sorted_names()?.into_iter().map(|(name, index)| Ok((name, self.item(index)?))).collect()
    }

    pub(crate) fn item(&self, index: usize) -> Result<Variant<'a>> {
        self.dictionary.value(self.data.get(self.offsets.get(index)?..).ok_or_else(cut_short)?)
    }

    /// A field's place in the dictionary.
    pub(crate) fn id(&self, index: usize) -> Result<usize> {
        self.ids.get(index)
    }

    pub(crate) fn name(&self, index: usize) -> Result<&'a str> {
        self.dictionary.name(self.id(index)?)
    }

    /// An object's names and the indexes of their items, in the order of the names.
    pub(super) fn sorted_names(&self) -> Result<Vec<(&'a str, usize)>> {
        let mut names = (0..self.count).map(|index| Ok((self.name(index)?, index))).collect::<Result<Vec<_>>>()?;
        names.sort_unstable();
        Ok(names)
    }
}
