//! Delta's deletion vectors. In a file, one has the very bytes of Iceberg's, so a scan reads it where it lies.

use calve_iceberg::{DataFile, read_deletion_vector};
use calve_storage::Storage;
use roaring::RoaringTreemap;

use crate::{Error, Result};

const INLINE: &str = "inline:";

/// The path that stands for a vector which the log itself holds.
pub(crate) fn inline_path(bitmaps: &[u8]) -> String {
    format!("{INLINE}{}", hex::encode(bitmaps))
}

/// The bitmaps of such a vector, in Roaring's portable form.
pub fn inline_vector(path: &str) -> Option<Vec<u8>> {
    hex::decode(path.strip_prefix(INLINE)?).ok()
}

pub async fn read_vector(storage: &Storage, vector: &DataFile) -> Result<RoaringTreemap> {
    let fault = |error: &dyn ToString| Error::corrupt(&vector.path, error.to_string());
    if let Some(bitmaps) = inline_vector(&vector.path) {
        return RoaringTreemap::deserialize_from(&bitmaps[..]).map_err(|it| fault(&it));
    }
    let range = vector.content_offset.unwrap_or(0).unsigned_abs()..vector.size.unsigned_abs();
    let blob = storage.read_range(&vector.path, range).await?;
    read_deletion_vector(&blob, vector.record_count.unsigned_abs()).map_err(|it| fault(&it))
}
