//! Avro's container file, streamed: a header, then compressed blocks that each end with the file's marker.

use apache_avro::Codec;
use bytes::{Buf, Bytes, BytesMut};
use datafusion::common::Result;
use prost::encoding::{decode_varint, encode_varint};

use crate::scan::formats::input::{Input, corrupt, unsupported};

const MAGIC: &[u8] = b"Obj\x01";
const MARKER_BYTES: usize = 16;
const FETCH_BYTES: u64 = 4 << 20;
/// Also what `apache-avro` lets a block expand to.
const MAX_BLOCK_BYTES: usize = 512 << 20;
const MAX_BLOCK_RECORDS: usize = 1 << 24;
/// Small blocks are decoded together, until they fill a batch or this.
const GROUP_BYTES: usize = 16 << 20;

/// Whole records, decompressed.
#[derive(Default)]
pub(super) struct Records {
    pub(super) count: usize,
    pub(super) bytes: Vec<u8>,
}

pub(super) struct Container {
    cursor: Cursor,
    codec: Codec,
    marker: Bytes,
    /// A block that would have overfilled the last group.
    held: Option<Records>,
}

impl Container {
    /// Also gives the header's schema.
    pub(super) async fn open(input: Input) -> Result<(Self, Bytes)> {
        let mut cursor = Cursor { input, fetched: 0, buffer: BytesMut::new() };
        if cursor.take(MAGIC.len()).await? != MAGIC {
            return Err(corrupt("it does not start as an Avro file does"));
        }
        let (mut schema, mut codec) = (None, Codec::Null);
        loop {
            let entries = cursor.long().await?;
            match entries {
                0 => break,
                ..0 => _ = cursor.length().await?,
                _ => (),
            }
            for _ in 0..entries.unsigned_abs() {
                let (key, value) = (cursor.bytes().await?, cursor.bytes().await?);
                match key.as_ref() {
                    b"avro.schema" => schema = Some(value),
                    b"avro.codec" => {
                        let name = String::from_utf8_lossy(&value);
                        codec = name.parse().map_err(|_| unsupported(format!("the Avro codec '{name}'")))?;
                    }
                    _ => (),
                }
            }
        }
        let marker = cursor.take(MARKER_BYTES).await?;
        let schema = schema.ok_or_else(|| corrupt("its Avro header has no schema"))?;
        Ok((Self { cursor, codec, marker, held: None }, schema))
    }

    /// At least one record, and more than `wanted` only if a single block has that many.
    pub(super) async fn next(&mut self, wanted: usize) -> Result<Option<Records>> {
        let mut group = self.held.take().unwrap_or_default();
        while group.count < wanted && group.bytes.len() < GROUP_BYTES && !self.cursor.is_at_end() {
            let mut block = self.block().await?;
            if group.count == 0 {
                group = block;
            } else if group.count + block.count > wanted {
                self.held = Some(block);
                break;
            } else {
                group.count += block.count;
                group.bytes.append(&mut block.bytes);
            }
        }
        Ok((group.count > 0).then_some(group))
    }

    async fn block(&mut self) -> Result<Records> {
        let count = self.cursor.length().await?;
        let mut bytes = Vec::from(self.cursor.bytes().await?);
        if self.cursor.take(MARKER_BYTES).await? != self.marker {
            return Err(corrupt("an Avro block does not end with the file's sync marker"));
        }
        self.codec.decompress(&mut bytes).map_err(corrupt)?;
        if count > bytes.len() || (count == 0 && !bytes.is_empty()) {
            return Err(corrupt("an Avro block does not hold its count of records"));
        }
        if count > MAX_BLOCK_RECORDS {
            return Err(unsupported(format!("an Avro block of more than {MAX_BLOCK_RECORDS} records")));
        }
        Ok(Records { count, bytes })
    }
}

struct Cursor {
    input: Input,
    fetched: u64,
    buffer: BytesMut,
}

impl Cursor {
    fn is_at_end(&self) -> bool {
        self.buffer.is_empty() && self.fetched == self.input.size
    }

    /// Buffers `length` bytes, or all that are left.
    async fn fill(&mut self, length: usize) -> Result<()> {
        if self.buffer.len() < length && self.fetched < self.input.size {
            let end = self.input.size.min(self.fetched + FETCH_BYTES.max((length - self.buffer.len()) as u64));
            self.buffer.extend_from_slice(&self.input.fetch(self.fetched..end).await?);
            self.fetched = end;
        }
        Ok(())
    }

    async fn take(&mut self, length: usize) -> Result<Bytes> {
        if length as u64 > self.buffer.len() as u64 + (self.input.size - self.fetched) {
            return Err(corrupt("it ends in the middle of its Avro header or of a block"));
        }
        if length > MAX_BLOCK_BYTES {
            return Err(unsupported(format!("an Avro block of more than {} MiB", MAX_BLOCK_BYTES >> 20)));
        }
        self.fill(length).await?;
        Ok(self.buffer.copy_to_bytes(length))
    }

    /// Avro's varints are those of Protocol Buffers.
    async fn long(&mut self) -> Result<i64> {
        self.fill(10).await?;
        let zigzag = decode_varint(&mut self.buffer).map_err(|_| corrupt("a number is cut short or too long"))?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    async fn length(&mut self) -> Result<usize> {
        usize::try_from(self.long().await?).map_err(|_| corrupt("a length or a count is negative"))
    }

    async fn bytes(&mut self) -> Result<Bytes> {
        let length = self.length().await?;
        self.take(length).await
    }
}

/// What goes before and after `length` bytes of records to make a file of one uncompressed block.
pub(super) fn frame(schema: &str, count: usize, length: usize) -> (Vec<u8>, &'static [u8]) {
    const MARKER: &[u8] = &[0; MARKER_BYTES];
    let long = |value: usize, head: &mut Vec<u8>| encode_varint((value as u64) << 1, head);
    let mut head = MAGIC.to_vec();
    long(1, &mut head);
    for text in ["avro.schema", schema] {
        long(text.len(), &mut head);
        head.extend_from_slice(text.as_bytes());
    }
    long(0, &mut head);
    head.extend_from_slice(MARKER);
    long(count, &mut head);
    long(length, &mut head);
    (head, MARKER)
}
