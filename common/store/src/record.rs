//! The envelope of every stored value: its kind and version, around a protocol buffer.

use std::marker::PhantomData;

use bytes::Bytes;
use prost::Message;

use crate::{Entry, Error, Result};

#[derive(Message)]
struct Envelope {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(uint32, tag = "2")]
    version: u32,
    #[prost(bytes = "bytes", tag = "3")]
    body: Bytes,
}

/// One kind of record, declared as a constant: `const JOB: RecordType<Job> = RecordType::new("job", 1)`.
///
/// Raise the version when an older Calve would do harm by ignoring, or by dropping, a new field.
#[derive(Debug)]
pub struct RecordType<M> {
    kind: &'static str,
    version: u32,
    message: PhantomData<fn() -> M>,
}

impl<M: Message + Default> RecordType<M> {
    pub const fn new(kind: &'static str, version: u32) -> Self {
        Self { kind, version, message: PhantomData }
    }

    pub fn encode(&self, message: &M) -> Bytes {
        let body = message.encode_to_vec().into();
        Envelope { kind: self.kind.to_owned(), version: self.version, body }.encode_to_vec().into()
    }

    pub fn decode(&self, entry: &Entry) -> Result<M> {
        let what = || format!("the {} record at {}", self.kind, entry.key);
        let corrupt = |cause: String| Error::Corrupt { what: what(), cause };
        let envelope = Envelope::decode(entry.value.clone()).map_err(|error| corrupt(error.to_string()))?;
        if envelope.kind != self.kind {
            return Err(corrupt(format!("its kind is {:?}", envelope.kind)));
        }
        if envelope.version > self.version {
            return Err(Error::NewerVersion { what: what(), found: envelope.version, supported: self.version });
        }
        M::decode(envelope.body).map_err(|error| corrupt(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: RecordType<String> = RecordType::new("note", 1);
    const NEW: RecordType<String> = RecordType::new("note", 2);

    fn stored(value: Bytes) -> Entry {
        Entry::unstored("notes/1", value)
    }

    #[test]
    fn the_encoding_is_fixed_and_older_versions_are_read() {
        let value = OLD.encode(&"hi".to_owned());
        assert_eq!(&value[..], b"\x0a\x04note\x10\x01\x1a\x04\x0a\x02hi");
        assert_eq!(NEW.decode(&stored(value)).unwrap(), "hi");
    }

    #[test]
    fn newer_versions_other_kinds_and_noise_are_refused() {
        let error = OLD.decode(&stored(NEW.encode(&String::new()))).unwrap_err();
        assert!(error.to_string().starts_with("the note record at notes/1 has version 2"), "{error}");
        for value in [RecordType::new("job", 1).encode(&String::new()), Bytes::new(), "noise".into()] {
            assert!(matches!(OLD.decode(&stored(value)), Err(Error::Corrupt { .. })));
        }
    }
}
