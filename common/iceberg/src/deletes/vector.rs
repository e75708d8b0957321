//! The `deletion-vector-v1` blob: the deleted positions of one data file.

use roaring::{RoaringBitmap, RoaringTreemap};

use crate::{Error, Result};

const MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];

fn invalid(reason: impl ToString) -> Error {
    Error::CorruptVector(reason.to_string())
}

/// Appends a whole blob. Runs of positions are stored as runs.
pub(crate) fn write_deletion_vector(positions: &RoaringTreemap, output: &mut Vec<u8>) {
    let mut positions = positions.clone();
    positions.optimize();
    let mut body = MAGIC.to_vec();
    // Writing to memory cannot fail.
    let _ = positions.serialize_into(&mut body);
    output.extend((body.len() as u32).to_be_bytes());
    output.extend(&body);
    output.extend(crc32fast::hash(&body).to_be_bytes());
}

/// Reads a whole blob: length, magic, bitmaps and checksum. `cardinality` is the record count of its manifest entry.
pub fn read_deletion_vector(blob: &[u8], cardinality: u64) -> Result<RoaringTreemap> {
    let framed = blob.split_first_chunk().and_then(|(length, rest)| Some((length, rest.split_last_chunk()?)));
    let (length, (body, checksum)) = framed.ok_or_else(|| invalid(format!("it has only {} bytes", blob.len())))?;
    let bitmaps = body.strip_prefix(&MAGIC).ok_or_else(|| invalid("it lacks the magic bytes"))?;
    let length = u32::from_be_bytes(*length);
    if u64::from(length) != body.len() as u64 {
        return Err(invalid(format!("it states a length of {length} bytes, and has {}", body.len())));
    }
    if crc32fast::hash(body) != u32::from_be_bytes(*checksum) {
        return Err(invalid("its checksum does not match"));
    }
    let positions = read_bitmaps(bitmaps)?;
    if positions.len() != cardinality {
        return Err(invalid(format!("it holds {} positions, and its manifest says {cardinality}", positions.len())));
    }
    Ok(positions)
}

/// The library's own reader of this layout lets a repeated key replace the positions before it.
fn read_bitmaps(bytes: &[u8]) -> Result<RoaringTreemap> {
    let cut = || invalid("it ends before its last bitmap");
    let (count, mut rest) = bytes.split_first_chunk().ok_or_else(cut)?;
    let (mut bitmaps, mut previous) = (Vec::new(), -1);
    // Each round uses up input, and the count sizes nothing.
    for _ in 0..u64::from_le_bytes(*count) {
        let (key, after) = rest.split_first_chunk().ok_or_else(cut)?;
        let key = i32::from_le_bytes(*key);
        if key <= previous {
            return Err(invalid("its positions are negative or out of order"));
        }
        (rest, previous) = (after, key);
        // This checks every container, and allocates at most 256 KiB ahead of the input.
        let bitmap = RoaringBitmap::deserialize_from(&mut rest).map_err(|e| invalid(format!("bitmap {key}: {e}")))?;
        if !bitmap.is_empty() {
            bitmaps.push((key.cast_unsigned(), bitmap));
        }
    }
    if !rest.is_empty() {
        return Err(invalid(format!("{} bytes follow its last bitmap", rest.len())));
    }
    Ok(RoaringTreemap::from_bitmaps(bitmaps))
}
