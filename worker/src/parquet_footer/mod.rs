//! Finds and decodes a Parquet file's footer, for tables' files and for those being loaded.

mod limits;

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader};

/// Most footers fit, so one request fetches the footer's length and the footer.
const FIRST_BYTES: u64 = 128 << 10;
const MAX_BYTES: u64 = 256 << 20;

/// `suffix` gives up to so many of the file's last bytes, and its size, which is returned too.
pub(crate) async fn read<F>(suffix: impl Fn(u64) -> F) -> Result<(ParquetMetaData, u64)>
where
    F: Future<Output = Result<(Bytes, u64)>>,
{
    let (mut tail, size) = suffix(FIRST_BYTES).await?;
    let Some(Ok(end)) = tail.last_chunk().map(FooterTail::try_new) else {
        return Err(fault("it does not end as a Parquet file does, so it is cut short or of another format"));
    };
    if end.is_encrypted_footer() {
        return Err(fault("it is encrypted, which is not supported"));
    }
    let length = (end.metadata_length() + FOOTER_SIZE) as u64;
    if length > size.min(MAX_BYTES) {
        return Err(fault(format!("its footer claims {length} of its {size} bytes; the limit is {MAX_BYTES}")));
    }
    if length > tail.len() as u64 {
        tail = suffix(length).await?.0;
    }
    let footer = &tail[tail.len().saturating_sub(length as usize)..tail.len().saturating_sub(FOOTER_SIZE)];
    limits::check(footer)?;
    Ok((ParquetMetaDataReader::decode_metadata(footer)?, size))
}

fn fault(reason: impl Into<String>) -> ParquetError {
    ParquetError::General(reason.into())
}
