//! Writes Avro's binary encoding.

#[derive(Default)]
pub(crate) struct Encoder {
    pub(crate) output: Vec<u8>,
}

impl Encoder {
    pub(crate) fn raw(&mut self, bytes: &[u8]) {
        self.output.extend_from_slice(bytes);
    }

    /// An `int` or a `long`: they are encoded alike.
    pub(crate) fn long(&mut self, value: impl Into<i64>) {
        let value = value.into();
        let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
        while zigzag >= 0x80 {
            self.output.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.output.push(zigzag as u8);
    }

    pub(crate) fn boolean(&mut self, value: bool) {
        self.output.push(value.into());
    }

    /// `bytes` or a `string`.
    pub(crate) fn bytes(&mut self, value: impl AsRef<[u8]>) {
        self.long(value.as_ref().len() as i64);
        self.raw(value.as_ref());
    }

    /// A union of null, first, and another type.
    pub(crate) fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.long(value.is_some());
        if let Some(value) = value {
            write(self, value);
        }
    }

    /// An `array` or a `map`.
    pub(crate) fn array<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        if !items.is_empty() {
            self.long(items.len() as i64);
            items.iter().for_each(|item| write(self, item));
        }
        self.long(0);
    }

    /// An optional array, null when empty.
    pub(crate) fn array_or_null<T>(&mut self, items: &[T], write: impl FnMut(&mut Self, &T)) {
        self.optional(Some(items).filter(|items| !items.is_empty()), |encoder, items| encoder.array(items, write));
    }
}
