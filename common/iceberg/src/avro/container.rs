//! Avro's container file: a header, then compressed blocks of records.

use std::collections::HashMap;
use std::io::{Read, Write};

use apache_avro::Codec;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;

use super::{Decoder, Encoder, Shape};
use crate::error::excerpt;
use crate::{Error, Result};

const MAGIC: &[u8] = b"Obj\x01";
const BLOCK_BYTES: usize = 256 << 10;
/// Limits on what a file may expand to. Writers aim for manifests of 8 MiB, which hold some 100,000 records.
const MAX_EXPANDED_BYTES: usize = 1 << 30;
/// Also what `apache-avro` allows its codecs.
const MAX_BLOCK_BYTES: u64 = 512 << 20;
const MAX_RECORDS: u64 = 5_000_000;

pub(crate) struct Container<'a> {
    header: HashMap<&'a [u8], &'a [u8]>,
    marker: &'a [u8],
    blocks: Decoder<'a>,
}

impl<'a> Container<'a> {
    pub(crate) fn open(bytes: &'a [u8]) -> Result<Self> {
        let mut blocks = Decoder::new(bytes.strip_prefix(MAGIC).ok_or_else(|| Error::manifest("not an Avro file"))?);
        let mut header = HashMap::new();
        blocks.blocks(|decoder| {
            header.insert(decoder.length_prefixed()?, decoder.length_prefixed()?);
            Ok(())
        })?;
        Ok(Self { header, marker: blocks.take(16)?, blocks })
    }

    pub(crate) fn header(&self, key: &str) -> Option<&'a str> {
        str::from_utf8(self.header.get(key.as_bytes())?).ok()
    }

    /// Calls `record` for each record, one block in memory at a time.
    pub(crate) fn for_each(mut self, mut record: impl FnMut(&mut Decoder, &Shape) -> Result<()>) -> Result<()> {
        let schema = self.header("avro.schema").ok_or_else(|| Error::manifest("the Avro header has no schema"))?;
        let shape = Shape::parse(&serde_json::from_str(schema).map_err(Error::manifest)?)?;
        let codec = match self.header("avro.codec").unwrap_or("null") {
            "null" => Codec::Null,
            "deflate" => Codec::Deflate(Default::default()),
            "snappy" => Codec::Snappy,
            "zstandard" => Codec::Zstandard(Default::default()),
            "bzip2" => Codec::Bzip2(Default::default()),
            "xz" => Codec::Xz(Default::default()),
            other => return Err(Error::Unsupported(format!("the Avro codec '{}'", excerpt(other)))),
        };
        let (mut records, mut expanded, mut block) = (0u64, 0, Vec::new());
        while !self.blocks.is_empty() {
            let count = u64::try_from(self.blocks.varint()?).map_err(|_| Error::manifest("a count is negative"))?;
            let stored = self.blocks.length_prefixed()?;
            if self.blocks.take(16)? != self.marker {
                return Err(Error::manifest("a block does not end with the file's sync marker"));
            }
            expand(codec, stored, &mut block)?;
            if count > block.len() as u64 {
                return Err(Error::manifest(format!("a block of {} bytes claims {count} records", block.len())));
            }
            (records, expanded) = (records + count, expanded + block.len());
            if records > MAX_RECORDS || expanded > MAX_EXPANDED_BYTES {
                let limits = format!("more than {MAX_RECORDS} entries or 1 GiB");
                return Err(Error::Unsupported(format!("a manifest or manifest list of {limits}")));
            }
            let mut decoder = Decoder::new(&block);
            decoder.repeat(count, |decoder| record(decoder, &shape))?;
            if !decoder.is_empty() {
                return Err(Error::manifest("a block holds more than its count of records"));
            }
        }
        Ok(())
    }
}

/// Nearly all manifests are deflated, which `flate2` undoes in half the time that `apache-avro` takes.
fn expand(codec: Codec, stored: &[u8], block: &mut Vec<u8>) -> Result<()> {
    block.clear();
    if !matches!(codec, Codec::Deflate(_)) {
        block.extend_from_slice(stored);
        return codec.decompress(block).map_err(Error::manifest);
    }
    match DeflateDecoder::new(stored).take(MAX_BLOCK_BYTES).read_to_end(block).map_err(Error::manifest)? as u64 {
        MAX_BLOCK_BYTES => Err(Error::manifest("a block expands to 512 MiB or more")),
        _ => Ok(()),
    }
}

/// Writes a file with the `deflate` codec, which every Avro reader has.
pub(crate) struct ContainerWriter {
    file: Encoder,
    marker: [u8; 16],
    block: Encoder,
    records_in_block: i64,
}

impl ContainerWriter {
    pub(crate) fn new(schema: &serde_json::Value, mut header: Vec<(&str, String)>) -> Self {
        header.extend([("avro.schema", schema.to_string()), ("avro.codec", "deflate".into())]);
        let (mut file, marker) = (Encoder::default(), rand::random::<[u8; 16]>());
        file.raw(MAGIC);
        file.array(&header, |file, (key, value)| {
            file.bytes(key);
            file.bytes(value);
        });
        file.raw(&marker);
        Self { file, marker, block: Encoder::default(), records_in_block: 0 }
    }

    /// The encoder for one more record.
    pub(crate) fn next_record(&mut self) -> Result<&mut Encoder> {
        if self.block.output.len() >= BLOCK_BYTES {
            self.flush()?;
        }
        self.records_in_block += 1;
        Ok(&mut self.block)
    }

    /// The size of the file so far, less the block being filled.
    pub(crate) fn flushed_bytes(&self) -> usize {
        self.file.output.len()
    }

    fn flush(&mut self) -> Result<()> {
        let mut encoder = DeflateEncoder::new(Vec::new(), flate2::Compression::default());
        let block = encoder.write_all(&self.block.output).and_then(|()| encoder.finish()).map_err(Error::manifest)?;
        self.block.output.clear();
        self.file.long(std::mem::take(&mut self.records_in_block));
        self.file.bytes(block);
        self.file.raw(&self.marker);
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<Vec<u8>> {
        if self.records_in_block > 0 {
            self.flush()?;
        }
        Ok(self.file.output)
    }
}
