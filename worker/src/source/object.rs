//! A file's bytes, fetched by ranges so that no request lasts long and little is held at once.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use calve_proto::plan::{Compression, SourceFile};
use calve_storage::Storage;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;

use super::{Error, Problem, Result};

/// Requests start small, for those who only want a sample, and double.
const REQUEST_BYTES: Range<u64> = 256 << 10..8 << 20;

#[derive(Clone)]
pub(super) struct Object {
    store: Arc<dyn ObjectStore>,
    path: Path,
    location: String,
    io: Handle,
    pub(super) size: u64,
}

impl Object {
    pub(super) fn new(storage: &Storage, location: &str, size: u64) -> Result<Self> {
        let (store, path) = storage.resolve(location)?;
        Ok(Self { store, path, location: location.to_owned(), io: storage.io().clone(), size })
    }

    pub(super) fn place(&self) -> (Arc<dyn ObjectStore>, Path) {
        (Arc::clone(&self.store), self.path.clone())
    }

    pub(super) fn error(&self, error: &object_store::Error) -> Error {
        calve_storage::Error::at(&self.location, error).into()
    }

    pub(super) async fn check_unchanged(&self, file: &SourceFile) -> Result<()> {
        let now = self.store.head(&self.path).await.map_err(|error| self.error(&error))?;
        // A bucket's listing has milliseconds, and its other answers have none.
        let touched = match &file.etag {
            Some(then) => now.e_tag.is_some_and(|now| now.trim_matches('"') != then.trim_matches('"')),
            None => file.modified_ms.is_some_and(|then| then != now.last_modified.timestamp_millis()),
        };
        if touched || now.size != self.size { Err(Problem::Changed.into()) } else { Ok(()) }
    }

    /// `format` is what the file is called if it points outside itself.
    pub(super) async fn ranges(&self, format: &'static str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.start > range.end || range.end > self.size) {
            return Err(Error::malformed(format, "it refers to bytes past its end"));
        }
        self.store.get_ranges(&self.path, ranges).await.map_err(|error| self.error(&error))
    }

    pub(super) fn blocking_range(&self, format: &'static str, range: Range<u64>) -> Result<Bytes> {
        Ok(self.io.block_on(self.ranges(format, &[range]))?.pop().unwrap_or_default())
    }

    /// As if the file ended there.
    pub(super) fn up_to(self, size: u64) -> Self {
        Self { size, ..self }
    }

    /// Some of the bytes, as they are stored. Reading them blocks.
    pub(super) fn blocking_part(self, bytes: Range<u64>) -> Box<dyn BufRead> {
        Box::new(Reader { object: self.up_to(bytes.end), position: bytes.start, buffer: Bytes::new() })
    }

    /// The content, decompressed. Reading it blocks.
    pub(super) fn blocking_reader(self, file: &SourceFile) -> Result<Box<dyn BufRead>> {
        let reader = Reader { object: self, position: 0, buffer: Bytes::new() };
        if file.compression() == Compression::None {
            return Ok(Box::new(reader));
        }
        let reader = codec(file.compression())
            .convert_read(reader)
            .map_err(|error| Error::malformed("a compressed file", error))?;
        Ok(Box::new(BufReader::with_capacity(1 << 16, reader)))
    }
}

pub(crate) fn codec(compression: Compression) -> FileCompressionType {
    match compression {
        Compression::None => FileCompressionType::UNCOMPRESSED,
        Compression::Gzip => FileCompressionType::GZIP,
        Compression::Zstd => FileCompressionType::ZSTD,
        Compression::Bzip2 => FileCompressionType::BZIP2,
        Compression::Xz => FileCompressionType::XZ,
    }
}

struct Reader {
    object: Object,
    /// Where the bytes after `buffer` start.
    position: u64,
    buffer: Bytes,
}

impl BufRead for Reader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.buffer.is_empty() && self.position < self.object.size {
            let end = self.object.size.min(self.position + self.position.clamp(REQUEST_BYTES.start, REQUEST_BYTES.end));
            self.buffer = self.object.blocking_range("a file", self.position..end).map_err(io::Error::other)?;
            if self.buffer.len() as u64 != end - self.position {
                return Err(io::Error::other(Error::from(Problem::Changed)));
            }
            self.position = end;
        }
        Ok(&self.buffer)
    }

    fn consume(&mut self, amount: usize) {
        self.buffer.advance(amount);
    }
}

impl Read for Reader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(into)?;
        self.consume(amount);
        Ok(amount)
    }
}
