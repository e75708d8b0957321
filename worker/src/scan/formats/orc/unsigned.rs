//! ORC's two run-length encodings, for integers without a sign: the lengths of lists, and nanoseconds.
//!
//! `orc-rust` has no way to give these as they are, and would allocate by a length before it could be checked.

use std::io::{self, BufReader, Read};

use arrow::buffer::NullBuffer;
use datafusion::common::Result;

use crate::scan::formats::input::decode;

pub(super) struct Unsigned {
    input: BufReader<Box<dyn Read + Send>>,
    is_version_2: bool,
    run: std::vec::IntoIter<u64>,
}

impl Unsigned {
    pub(super) fn new(input: impl Read + Send + 'static, is_version_2: bool) -> Self {
        Self { input: BufReader::new(Box::new(input)), is_version_2, run: Default::default() }
    }

    /// `length` numbers. Nothing is read for a null, which gives zero.
    pub(super) fn next(&mut self, length: usize, nulls: Option<&NullBuffer>) -> Result<Vec<u64>> {
        let is_null = |index| nulls.is_some_and(|nulls| nulls.is_null(index));
        decode(|| (0..length).map(|index| if is_null(index) { Ok(0) } else { self.one() }).collect())
    }

    fn one(&mut self) -> io::Result<u64> {
        loop {
            if let Some(value) = self.run.next() {
                return Ok(value);
            }
            self.run = if self.is_version_2 { self.run_2()? } else { self.run_1()? }.into_iter();
        }
    }

    fn run_1(&mut self) -> io::Result<Vec<u64>> {
        match self.byte()? as i8 {
            literals @ ..0 => (0..literals.unsigned_abs()).map(|_| self.varint()).collect(),
            repeats => {
                let (step, first) = (i64::from(self.byte()? as i8), self.varint()?);
                Ok((0..i64::from(repeats) + 3).map(|index| first.wrapping_add_signed(index * step)).collect())
            }
        }
    }

    fn run_2(&mut self) -> io::Result<Vec<u64>> {
        let header = self.byte()?;
        if header >> 6 == 0 {
            let value = self.packed(1, u32::from((header >> 3) + 1) * 8)?;
            return Ok(value.repeat(usize::from(header & 7) + 3));
        }
        let (code, count) = (header >> 1 & 31, usize::from(u16::from_be_bytes([header & 1, self.byte()?])) + 1);
        match header >> 6 {
            1 => self.packed(count, width(code)),
            2 => self.patched(count, width(code)),
            _ => self.deltas(count, code),
        }
    }

    fn patched(&mut self, count: usize, value_bits: u32) -> io::Result<Vec<u64>> {
        let (third, fourth) = (self.byte()?, self.byte()?);
        let (base_bits, patch_bits) = (u32::from((third >> 5) + 1) * 8, width(third & 31));
        let (gap_bits, patches) = (u32::from(fourth >> 5) + 1, usize::from(fourth & 31));
        let entry_bits = (0..32).map(width).find(|&bits| bits >= gap_bits + patch_bits);
        let entry_bits = entry_bits.ok_or_else(|| io::Error::other("an ORC patch is too wide"))?;
        let (stored, sign) = (self.packed(1, base_bits)?.pop().unwrap_or_default(), 1 << (base_bits - 1));
        let base = if stored & sign == 0 { stored } else { (stored ^ sign).wrapping_neg() };
        let (mut values, mut index) = (self.packed(count, value_bits)?, 0);
        for entry in self.packed(patches, entry_bits)? {
            index += (entry >> patch_bits) as usize;
            let value = values.get_mut(index).ok_or_else(|| io::Error::other("an ORC patch is outside its run"))?;
            *value |= (entry & ((1 << patch_bits) - 1)).unbounded_shl(value_bits);
        }
        Ok(values.into_iter().map(|value| value.wrapping_add(base)).collect())
    }

    /// The first step has a sign, which the others share. A code of zero means that all are the same.
    fn deltas(&mut self, count: usize, code: u8) -> io::Result<Vec<u64>> {
        let (mut value, zigzag) = (self.varint()?, self.varint()?);
        let (first, rest) = (zigzag.div_ceil(2), count.saturating_sub(2));
        let rest = if code == 0 { vec![first; rest] } else { self.packed(rest, width(code))? };
        let step = |step| {
            value = if zigzag & 1 == 0 { value.wrapping_add(step) } else { value.wrapping_sub(step) };
            value
        };
        Ok([0, first].into_iter().chain(rest).take(count).map(step).collect())
    }

    /// Numbers of `bits` each, highest bit first, padded at the end to a whole byte.
    fn packed(&mut self, count: usize, bits: u32) -> io::Result<Vec<u64>> {
        let (mut buffer, mut held) = (0u128, 0);
        let next = |_| {
            while held < bits {
                (buffer, held) = (buffer << 8 | u128::from(self.byte()?), held + 8);
            }
            held -= bits;
            Ok((buffer >> held) as u64 & u64::MAX >> (64 - bits))
        };
        (0..count).map(next).collect()
    }

    fn varint(&mut self) -> io::Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(io::Error::other("an ORC number is too long"))
    }

    fn byte(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.input.read_exact(&mut byte).map(|()| byte[0])
    }
}

/// The number of bits that a code of five stands for.
fn width(code: u8) -> u32 {
    match u32::from(code) {
        code @ ..24 => code + 1,
        code @ ..28 => 26 + (code - 24) * 2,
        code => 40 + (code - 28) * 8,
    }
}
