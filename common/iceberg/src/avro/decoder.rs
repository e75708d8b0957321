//! Reads Avro's binary encoding. Values are borrowed from the input, so no length read from it sizes an allocation.

use super::Shape;
use crate::value::decimal_from_bytes;
use crate::{Datum, Error, Result};

pub(crate) struct Decoder<'a> {
    rest: &'a [u8],
}

#[cold]
fn unexpected(expected: &str) -> Error {
    Error::manifest(format!("a field that should be {expected} has another Avro type"))
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline(always)]
    pub(crate) fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).ok_or_else(|| Error::manifest("it ends in the middle of a value"))
    }

    fn take_array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(Error::manifest)
    }

    #[inline(always)]
    pub(crate) fn varint(&mut self) -> Result<i64> {
        let mut zigzag = 0u64;
        for (index, byte) in self.rest.iter().take(10).enumerate() {
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if *byte < 0x80 {
                self.rest = &self.rest[index + 1..];
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(Error::manifest("a number is cut short or too long"))
    }

    #[inline(always)]
    pub(crate) fn length_prefixed(&mut self) -> Result<&'a [u8]> {
        let length = usize::try_from(self.varint()?).map_err(|_| Error::manifest("a length is negative"))?;
        self.take(length)
    }

    /// The shape of the next value: for a union, that of the branch taken.
    #[inline(always)]
    fn branch<'s>(&mut self, shape: &'s Shape) -> Result<&'s Shape> {
        let Shape::Union(branches) = shape else { return Ok(shape) };
        let branch = usize::try_from(self.varint()?).ok().and_then(|index| branches.get(index));
        branch.ok_or_else(|| Error::manifest("a union has no such branch"))
    }

    #[inline(always)]
    pub(crate) fn long(&mut self, shape: &Shape) -> Result<Option<i64>> {
        match self.branch(shape)? {
            Shape::Null => Ok(None),
            Shape::Int | Shape::Long => self.varint().map(Some),
            _ => Err(unexpected("a number")),
        }
    }

    #[inline(always)]
    pub(crate) fn int(&mut self, shape: &Shape) -> Result<Option<i32>> {
        self.long(shape)?.map(i32::try_from).transpose().map_err(Error::manifest)
    }

    pub(crate) fn boolean(&mut self, shape: &Shape) -> Result<Option<bool>> {
        match self.branch(shape)? {
            Shape::Null => Ok(None),
            Shape::Boolean => Ok(Some(self.take(1)? != [0])),
            _ => Err(unexpected("a boolean")),
        }
    }

    #[inline(always)]
    pub(crate) fn bytes(&mut self, shape: &Shape) -> Result<Option<&'a [u8]>> {
        match self.branch(shape)? {
            Shape::Null => Ok(None),
            Shape::Bytes { size: Some(size), .. } => self.take(*size).map(Some),
            Shape::Bytes { size: None, .. } | Shape::String | Shape::UuidString => self.length_prefixed().map(Some),
            _ => Err(unexpected("bytes or a string")),
        }
    }

    pub(crate) fn string(&mut self, shape: &Shape) -> Result<Option<&'a str>> {
        self.bytes(shape)?.map(str::from_utf8).transpose().map_err(Error::manifest)
    }

    /// Any primitive, by its representation.
    pub(crate) fn datum(&mut self, shape: &Shape) -> Result<Option<Datum>> {
        let shape = self.branch(shape)?;
        Ok(match shape {
            Shape::Null => None,
            Shape::Boolean => self.boolean(shape)?.map(Datum::Boolean),
            Shape::Int => self.int(shape)?.map(Datum::Int),
            Shape::Long => self.long(shape)?.map(Datum::Long),
            Shape::Float => Some(Datum::Float(f32::from_le_bytes(self.take_array()?))),
            Shape::Double => Some(Datum::Double(f64::from_le_bytes(self.take_array()?))),
            Shape::String => self.string(shape)?.map(|text| Datum::String(text.into())),
            Shape::UuidString => {
                let uuid = uuid::Uuid::try_parse_ascii(self.length_prefixed()?).map_err(Error::manifest)?;
                Some(Datum::Bytes(uuid.as_bytes().into()))
            }
            Shape::Bytes { decimal: false, .. } => self.bytes(shape)?.map(|bytes| Datum::Bytes(bytes.into())),
            Shape::Bytes { decimal: true, .. } => {
                let unscaled = self.bytes(shape)?.and_then(decimal_from_bytes);
                Some(Datum::Decimal(unscaled.ok_or_else(|| Error::manifest("a decimal is not 1 to 16 bytes long"))?))
            }
            _ => return Err(unexpected("a primitive")),
        })
    }

    /// Calls `field` with the id of each field, whose value it must read or skip.
    pub(crate) fn record(
        &mut self,
        shape: &Shape,
        mut field: impl FnMut(&mut Self, i32, &Shape) -> Result<()>,
    ) -> Result<()> {
        match self.branch(shape)? {
            Shape::Null => Ok(()),
            Shape::Record(fields) => fields.iter().try_for_each(|(id, shape)| field(self, *id, shape)),
            _ => Err(unexpected("a record")),
        }
    }

    /// Calls `item` for each element. A null array has none.
    pub(crate) fn array(&mut self, shape: &Shape, mut item: impl FnMut(&mut Self, &Shape) -> Result<()>) -> Result<()> {
        match self.branch(shape)? {
            Shape::Null => Ok(()),
            Shape::Array(items) => self.blocks(|decoder| item(decoder, items)),
            _ => Err(unexpected("an array")),
        }
    }

    /// The elements of an array, or `None` for a null.
    pub(crate) fn collect<T>(
        &mut self,
        shape: &Shape,
        mut item: impl FnMut(&mut Self, &Shape) -> Result<T>,
    ) -> Result<Option<Vec<T>>> {
        let (shape, mut items) = (self.branch(shape)?, Vec::new());
        self.array(shape, |decoder, shape| item(decoder, shape).map(|item| items.push(item)))?;
        Ok((*shape != Shape::Null).then_some(items))
    }

    /// Walks the items of an array or a map.
    pub(crate) fn blocks(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            let count = self.varint()?;
            if count == 0 {
                return Ok(());
            }
            if count < 0 {
                let _size_in_bytes = self.varint()?;
            }
            self.repeat(count.unsigned_abs(), &mut item)?;
        }
    }

    /// Every item must use up some input, so that a corrupt count cannot keep the loop going.
    pub(crate) fn repeat(&mut self, count: u64, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        for _ in 0..count {
            let before = self.rest.len();
            item(self)?;
            if self.rest.len() == before {
                return Err(Error::manifest("it repeats an empty value"));
            }
        }
        Ok(())
    }

    pub(crate) fn skip(&mut self, shape: &Shape) -> Result<()> {
        let shape = self.branch(shape)?;
        match shape {
            Shape::Null => Ok(()),
            Shape::Boolean => self.take(1).map(drop),
            Shape::Int | Shape::Long => self.varint().map(drop),
            Shape::Float => self.take(4).map(drop),
            Shape::Double => self.take(8).map(drop),
            Shape::String | Shape::UuidString | Shape::Bytes { .. } => self.bytes(shape).map(drop),
            Shape::Array(items) => self.blocks(|decoder| decoder.skip(items)),
            Shape::Map(values) => self.blocks(|decoder| decoder.length_prefixed().and_then(|_| decoder.skip(values))),
            Shape::Record(fields) => fields.iter().try_for_each(|(_, shape)| self.skip(shape)),
            Shape::Union(_) => Err(Error::manifest("a union holds a union")),
        }
    }
}
