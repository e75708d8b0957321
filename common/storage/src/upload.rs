//! Writes an object of any size, a piece at a time.

use bytes::Bytes;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;

use crate::{Error, Result, Storage};

/// S3 takes 10,000 parts, so this allows 80 GB.
const PART_BYTES: usize = 8 << 20;

/// The object appears, whole and durable, when this is finished, and not at all if it is dropped before.
pub struct Upload {
    /// Taken when the object is finished.
    parts: Option<BufWriter>,
    io: Handle,
    location: String,
    size: u64,
}

impl Storage {
    pub fn upload(&self, location: String) -> Result<Upload> {
        let (store, path) = self.resolve(&location)?;
        let parts = BufWriter::with_capacity(store, path, PART_BYTES).with_max_concurrency(2);
        Ok(Upload { parts: Some(parts), io: self.io().clone(), location, size: 0 })
    }
}

impl Upload {
    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.size += bytes.len() as u64;
        if let Some(parts) = &mut self.parts {
            parts.put(bytes).await.map_err(|error| Error::at(&self.location, &error))?;
        }
        Ok(())
    }

    /// Gives the object's location and size.
    pub async fn finish(&mut self) -> Result<(String, u64)> {
        let location = self.location.clone();
        if let Some(mut parts) = self.parts.take()
            && let Err(error) = parts.shutdown().await
        {
            return Err(Error::Unavailable { location, cause: error.to_string() });
        }
        Ok((location, self.size))
    }
}

/// S3 keeps the parts of an unfinished upload, and no listing shows them.
impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut parts) = self.parts.take() {
            self.io.spawn(async move { parts.abort().await });
        }
    }
}
