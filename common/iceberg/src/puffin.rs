//! Puffin files: the footer that says where a file's blobs are, and new files of deletion vectors.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;

use itertools::Itertools;
use lz4_flex::frame::FrameDecoder;
use roaring::RoaringTreemap;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::deletes::write_deletion_vector;
use crate::error::excerpt;
use crate::reserved::POS;
use crate::{Error, Result};

const MAGIC: &[u8] = b"PFA1";
const VECTOR: &str = "deletion-vector-v1";
const COMPRESSED_FOOTER: u32 = 1;
/// Room for some 200,000 deletion vectors.
const MAX_FOOTER_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Blob {
    #[serde(rename = "type")]
    pub kind: String,
    pub offset: u64,
    pub length: u64,
    pub compression_codec: Option<String>,
    #[serde(default)]
    pub properties: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Footer {
    blobs: Vec<Blob>,
}

fn invalid(reason: impl ToString) -> Error {
    Error::CorruptPuffin(reason.to_string())
}

/// The blobs of a whole file. Each lies between the file's first magic and its footer.
pub fn blobs(file: &[u8]) -> Result<Vec<Blob>> {
    let parts = || {
        let (rest, flags) = file.strip_prefix(MAGIC)?.strip_suffix(MAGIC)?.split_last_chunk()?;
        let (rest, length) = rest.split_last_chunk()?;
        let length = usize::try_from(i32::from_le_bytes(*length)).ok()?;
        let (before, payload) = rest.split_at_checked(rest.len().checked_sub(length)?)?;
        Some((before.strip_suffix(MAGIC)?.len(), payload, u32::from_le_bytes(*flags)))
    };
    let (blob_bytes, payload, flags) = parts().ok_or_else(|| invalid("it is cut short, or has no Puffin footer"))?;
    let mut expanded = Vec::new();
    let json = match flags {
        0 => payload,
        COMPRESSED_FOOTER => {
            FrameDecoder::new(payload).take(MAX_FOOTER_BYTES as u64).read_to_end(&mut expanded).map_err(invalid)?;
            &expanded
        }
        _ => return Err(Error::Unsupported(format!("a Puffin footer with the flags {flags:#x}"))),
    };
    if json.len() >= MAX_FOOTER_BYTES {
        return Err(Error::Unsupported("a Puffin footer of 64 MiB or more".into()));
    }
    let Footer { blobs } = serde_json::from_slice(json).map_err(|error| invalid(excerpt(&error.to_string())))?;
    let (start, end) = (MAGIC.len() as u64, (MAGIC.len() + blob_bytes) as u64);
    match blobs.iter().find(|blob| blob.offset < start || blob.offset.saturating_add(blob.length) > end) {
        Some(Blob { offset, length, .. }) => Err(invalid(format!("it has no room for {length} bytes at {offset}"))),
        None => Ok(blobs),
    }
}

/// Where in a whole file the deletion vector of a data file lies.
pub fn find_vector(file: &[u8], data_file: &str) -> Result<Range<u64>> {
    let is_wanted = |blob: &Blob| {
        blob.kind == VECTOR && blob.properties.get("referenced-data-file").is_some_and(|p| p == data_file)
    };
    match blobs(file)?.into_iter().filter(is_wanted).at_most_one() {
        Ok(Some(Blob { compression_codec: None, offset, length, .. })) => Ok(offset..offset + length),
        Ok(Some(_)) => Err(invalid(format!("the deletion vector for {data_file} is compressed"))),
        Ok(None) => Err(invalid(format!("it holds no deletion vector for {data_file}"))),
        Err(_) => Err(invalid(format!("it holds several deletion vectors for {data_file}"))),
    }
}

/// A Puffin file of deletion vectors, built in memory.
#[derive(Debug)]
pub struct VectorFile {
    bytes: Vec<u8>,
    blobs: Vec<Value>,
}

impl Default for VectorFile {
    fn default() -> Self {
        Self { bytes: MAGIC.to_vec(), blobs: Vec::new() }
    }
}

impl VectorFile {
    /// Where the vector lies, which its manifest entry records as `content_offset` and `content_size`.
    pub fn add(&mut self, data_file: &str, positions: &RoaringTreemap) -> Range<u64> {
        let offset = self.bytes.len() as u64;
        write_deletion_vector(positions, &mut self.bytes);
        let end = self.bytes.len() as u64;
        self.blobs.push(json!({
            "type": VECTOR,
            "fields": [POS],
            // Neither is known before the commit.
            "snapshot-id": -1,
            "sequence-number": -1,
            "offset": offset,
            "length": end - offset,
            "properties": {"referenced-data-file": data_file, "cardinality": positions.len().to_string()},
        }));
        offset..end
    }

    /// The bytes of the vectors so far.
    pub fn len(&self) -> usize {
        self.bytes.len() - MAGIC.len()
    }

    pub fn is_empty(&self) -> bool {
        self.blobs.is_empty()
    }

    pub fn finish(self) -> Vec<u8> {
        let created_by = concat!("Calve ", env!("CARGO_PKG_VERSION"));
        let footer = json!({"blobs": self.blobs, "properties": {"created-by": created_by}}).to_string();
        let (length, flags) = ((footer.len() as u32).to_le_bytes(), [0; 4]);
        [&self.bytes[..], MAGIC, footer.as_bytes(), &length, &flags, MAGIC].concat()
    }
}
