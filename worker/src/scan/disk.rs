//! Keeps what scans fetch from remote Parquet files on a local disk, one file for each range, while the process lives.

use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use tempfile::NamedTempFile;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::runtime::folder::OwnFolder;

/// Ranges that arrive while so many bytes wait for the disk are not kept.
const MOST_WAITING_BYTES: usize = 64 << 20;
/// The index is in memory, so a small range counts as larger than it is.
const MOST_ENTRIES: u64 = 1 << 20;
const BLOCK_BYTES: u64 = 4 << 10;

/// A file's location and edition.
pub(super) type FileId = (Arc<str>, u64);

pub(crate) struct DiskCache {
    folder: OwnFolder,
    entries: Cache<(FileId, Range<u64>), Entry>,
    waiting: Arc<Semaphore>,
}

#[derive(Clone)]
struct Entry {
    path: PathBuf,
    checksum: blake3::Hash,
}

impl DiskCache {
    pub(crate) fn new(parent: &Path, bytes: u64) -> io::Result<Self> {
        let blocks = move |(_, range): &(FileId, Range<u64>), _: &Entry| {
            let blocks = (range.end - range.start).max(bytes / MOST_ENTRIES).div_ceil(BLOCK_BYTES).max(1);
            u32::try_from(blocks).unwrap_or(u32::MAX)
        };
        let remove = |_, entry: Entry, _| _ = std::fs::remove_file(entry.path);
        let entries = Cache::builder().max_capacity(bytes / BLOCK_BYTES).eviction_policy(EvictionPolicy::lru());
        let (folder, waiting) =
            (OwnFolder::claim(parent, "calve-cache-")?, Arc::new(Semaphore::new(MOST_WAITING_BYTES)));
        Ok(Self { folder, entries: entries.weigher(blocks).eviction_listener(remove).build(), waiting })
    }

    /// The bytes of each range, from the disk or else through `fetch`. A file that is lost or damaged is fetched again.
    pub(super) async fn get<E, F: Future<Output = Result<Vec<Bytes>, E>>>(
        self: &Arc<Self>,
        file: &FileId,
        ranges: &[Range<u64>],
        fetch: impl FnOnce(Vec<Range<u64>>) -> F,
    ) -> Result<Vec<Bytes>, E> {
        let (this, keys) = (Arc::clone(self), ranges.iter().map(|it| (file.clone(), it.clone())).collect::<Vec<_>>());
        let found = spawn_blocking(move || keys.iter().map(|key| this.read(key)).collect()).await;
        let found: Vec<_> = found.unwrap_or_else(|_| vec![None; ranges.len()]);
        let missing: Vec<_> = ranges.iter().zip(&found).filter(|(_, it)| it.is_none()).map(|it| it.0.clone()).collect();
        let fetched = if missing.is_empty() { Vec::new() } else { fetch(missing.clone()).await? };
        missing.into_iter().zip(&fetched).for_each(|(range, bytes)| self.keep((file.clone(), range), bytes.clone()));
        let mut fetched = fetched.into_iter();
        Ok(found.into_iter().filter_map(|found| found.or_else(|| fetched.next())).collect())
    }

    fn read(&self, key: &(FileId, Range<u64>)) -> Option<Bytes> {
        let entry = self.entries.get(key)?;
        let bytes = std::fs::read(&entry.path).ok().filter(|bytes| blake3::hash(bytes) == entry.checksum)?;
        metrics::counter!("calve_disk_cache_bytes_total").increment(bytes.len() as u64);
        Some(bytes.into())
    }

    fn keep(self: &Arc<Self>, key: (FileId, Range<u64>), bytes: Bytes) {
        let Ok(size) = u32::try_from(bytes.len()) else { return };
        let Ok(room) = Arc::clone(&self.waiting).try_acquire_many_owned(size) else { return };
        let this = Arc::clone(self);
        spawn_blocking(move || {
            let write = |mut file: NamedTempFile| file.write_all(&bytes).and_then(|()| Ok(file.keep()?.1));
            match NamedTempFile::new_in(this.folder.path()).and_then(write) {
                Ok(path) => this.entries.insert(key, Entry { path, checksum: blake3::hash(&bytes) }),
                Err(error) => tracing::debug!("cannot write to {}: {error}", this.folder.path().display()),
            }
            this.entries.run_pending_tasks();
            drop(room);
        });
    }
}
