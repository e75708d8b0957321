//! Copies a table's files under new paths, with all of its history.
//!
//! Each file is written after all that it names, under a name that follows from the source's. So one that exists is
//! whole and needs no second look, a round that was cut off goes on where it stopped, and the metadata comes last.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use calve_iceberg::file_name::metadata_number;
use calve_iceberg::reserved::DELETE_FILE_PATH;
use calve_iceberg::{
    DataFile, FileContent, FileFormat, ManifestEntry, ManifestFile, Snapshot, TableMetadata, puffin, write_manifest,
    write_manifest_list,
};
use calve_storage::normalize;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::lake::{Followed, mirror, refuse};
use crate::{Catalog, Error, Result, Table, TableState};

const CONCURRENT_FILES: usize = 8;
/// How long the files stay that a replica no longer needs.
pub(super) const LINGER_MS: i64 = 3600 * 1000;

/// Where the copy of each file lies.
#[derive(Clone)]
struct Renaming {
    from: String,
    to: String,
    /// See [`mirror::EDITION`].
    edition: String,
}

impl Renaming {
    fn path(&self, recorded: &str) -> String {
        let (path, to) = (normalize(recorded), &self.to);
        if let Some(within) = path.strip_prefix(&self.from).filter(|rest| rest.starts_with('/')) {
            return format!("{to}{within}");
        }
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", &path));
        format!("{to}/data/{}/{name}", &blake3::hash(format!("{}{folder}", self.edition).as_bytes()).to_hex()[..16])
    }

    fn list(&self, snapshot: &Snapshot) -> String {
        let own = || format!("{}/metadata/snap-{}.avro", self.to, snapshot.snapshot_id);
        snapshot.manifest_list.as_ref().map_or_else(own, |list| self.path(list))
    }
}

struct Copying<'a> {
    catalog: &'a Catalog,
    source: TableState,
    renaming: Renaming,
    /// The sizes of the replica's files.
    sizes: Mutex<HashMap<String, u64>>,
    /// In a full round, the manifests whose files have been looked for.
    checked: Option<Mutex<HashSet<String>>>,
    files: AtomicU64,
    bytes: AtomicU64,
}

/// Gives the replica's next metadata, and where that is stored.
pub(super) async fn run(
    catalog: &Catalog,
    source: &Table,
    before: (&TableMetadata, &str),
    (pinned, is_full): (&[i64], bool),
    counts: &mut Followed,
) -> Result<(TableMetadata, String)> {
    let (table, fault) = (&source.metadata, |error| Error::table(source.path(), error));
    let edition = table.properties().get(mirror::EDITION).cloned().unwrap_or_default();
    let renaming = Renaming { from: normalize(table.location()), to: before.0.location().to_owned(), edition };
    let listed = catalog.storage().list(&renaming.to).map_ok(|file| (normalize(&file.location), file.size));
    let sizes = Mutex::new(listed.try_collect().await?);
    let copying = Copying {
        catalog,
        source: source.located().state(None)?,
        renaming,
        sizes,
        checked: is_full.then(Mutex::default),
        files: 0.into(),
        bytes: 0.into(),
    };
    for snapshot in table.snapshots() {
        copying.snapshot(snapshot).await?;
    }
    for file in table.statistics_files() {
        copying.as_it_is(&file.statistics_path, file.file_size_in_bytes).await?;
    }
    let (list, path) = (|it: &Snapshot| copying.renaming.list(it), |it: &str| copying.renaming.path(it));
    let mut next = table.copied_over(before, pinned, list, path, catalog.now_ms()).map_err(fault)?;
    if source.ties.mirrored().is_some() {
        next = mirror::without_source(&next, catalog.now_ms()).map_err(fault)?.with_ids_taken(mirror::MOST_FOREIGN_ID);
    }
    // After a restore the folder has newer files than the catalog knows, and a reader without a catalog takes the highest.
    let is_metadata = |path: &&String| path.ends_with(".metadata.json");
    let highest = copying.sizes.lock().keys().filter(is_metadata).max_by_key(|path| metadata_number(path)).cloned();
    let location = next.next_file_location(highest.as_deref().or(Some(before.1))).map_err(fault)?;
    copying.store(&location, next.to_bytes().map_err(fault)?).await?;
    counts.files_copied += copying.files.into_inner();
    counts.bytes_copied += copying.bytes.into_inner();
    Ok((next, location))
}

impl Copying<'_> {
    fn size_at(&self, location: &str) -> Option<i64> {
        self.sizes.lock().get(&normalize(location)).map(|size| *size as i64)
    }

    fn count(&self, location: &str, size: u64) -> i64 {
        self.files.fetch_add(1, Ordering::Relaxed);
        self.bytes.fetch_add(size, Ordering::Relaxed);
        self.sizes.lock().insert(normalize(location), size);
        size as i64
    }

    async fn store(&self, location: &str, bytes: Vec<u8>) -> Result<i64> {
        // Readers may rely on one that is there.
        if let Some(size) = self.size_at(location) {
            return Ok(size);
        }
        let size = bytes.len() as u64;
        self.catalog.storage().replace(location, bytes.into()).await?;
        Ok(self.count(location, size))
    }

    async fn snapshot(&self, snapshot: &Arc<Snapshot>) -> Result<()> {
        let location = self.renaming.list(snapshot);
        if self.size_at(&location).is_some() && self.checked.is_none() {
            return Ok(());
        }
        let mut copies = Vec::new();
        let state = TableState { snapshot: Some(snapshot.clone()), ..self.source.clone() };
        for manifest in self.catalog.manifests(&state).await?.iter() {
            let path = self.renaming.path(&manifest.path);
            let is_new = self.checked.as_ref().is_some_and(|checked| checked.lock().insert(path.clone()));
            let own = ManifestFile { path: path.clone(), ..manifest.clone() };
            copies.push(match self.size_at(&path).filter(|_| !is_new && manifest.live_rows().is_some()) {
                Some(length) => ManifestFile { length, ..own },
                // Version 1 may lack the counts that later ones need.
                None => {
                    let ManifestFile { sequence_number, min_sequence_number, added_snapshot_id, first_row_id, .. } =
                        own;
                    let written = self.manifest(manifest, path).await?;
                    ManifestFile { sequence_number, min_sequence_number, added_snapshot_id, first_row_id, ..written }
                }
            });
        }
        let list = write_manifest_list(self.source.metadata.format_version(), snapshot, &copies);
        self.store(&location, list.map_err(|error| Error::table(&self.source.name, error))?).await.map(drop)
    }

    async fn manifest(&self, manifest: &ManifestFile, location: String) -> Result<ManifestFile> {
        let mut entries = self.catalog.manifest_entries(&self.source, manifest).await?;
        let live = entries.iter().filter(|entry| entry.is_live()).map(|entry| &entry.file).unique_by(|file| &file.path);
        let copies: Vec<_> = live.map(|file| self.file(file)).collect();
        stream::iter(copies).buffer_unordered(CONCURRENT_FILES).try_collect::<()>().await?;
        for ManifestEntry { file, .. } in &mut entries {
            file.path = self.renaming.path(&file.path);
            file.size = self.size_at(&file.path).unwrap_or(file.size);
            file.referenced_data_file = file.referenced_data_file.as_deref().map(|path| self.renaming.path(path));
            if file.content == FileContent::PositionDeletes {
                let (bounds, path) = (file.metrics.entry(DELETE_FILE_PATH), |it: Vec<u8>| {
                    self.renaming.path(&String::from_utf8_lossy(&it))
                });
                let only = bounds.lower_bound.take().filter(|lower| Some(lower) == bounds.upper_bound.as_ref());
                bounds.lower_bound = only.map(|it| path(it).into_bytes());
                bounds.upper_bound.clone_from(&bounds.lower_bound);
                file.split_offsets.clear();
            }
        }
        let (table, spec_id, content) = (self.source.metadata.clone(), manifest.spec_id, manifest.content);
        let written = spawn_blocking(move || write_manifest(&table, spec_id, content, entries, location)).await?;
        let written = written.map_err(|error| Error::table(&self.source.name, error))?;
        Ok(ManifestFile { length: self.store(&written.file.path, written.bytes).await?, ..written.file })
    }

    /// Position deletes name their data files within themselves.
    async fn file(&self, file: &DataFile) -> Result<()> {
        let (location, path, format) = (self.renaming.path(&file.path), file.path.clone(), file.format);
        if file.content != FileContent::PositionDeletes {
            return self.as_it_is(&file.path, file.size).await;
        } else if self.size_at(&location).is_some() {
            return Ok(());
        }
        self.source.fence.check(&self.source.name, [&path])?;
        let (bytes, renaming) = (self.catalog.files.read("delete file", &path).await?, self.renaming.clone());
        let rewritten = spawn_blocking(move || match format {
            FileFormat::Puffin => {
                puffin::with_data_files(&bytes, |it| renaming.path(it)).map_err(|it| Error::file(&path, it))
            }
            FileFormat::Parquet => Ok(calve_import::positions::with_data_files(&path, bytes, |it| renaming.path(it))?),
            _ => refuse(format!("{path} holds position deletes, and only those in Parquet can be replicated")),
        });
        self.store(&location, rewritten.await??).await.map(drop)
    }

    async fn as_it_is(&self, path: &String, size: i64) -> Result<()> {
        let (location, storage) = (self.renaming.path(path), self.catalog.storage());
        if self.size_at(&location) == Some(size) {
            return Ok(());
        }
        self.source.fence.check(&self.source.name, [path])?;
        let (mut chunks, mut upload) = (storage.stream(path).await?, storage.upload(location.clone())?);
        while let Some(chunk) = chunks.try_next().await? {
            upload.write(chunk).await?;
        }
        self.count(&location, upload.finish().await?.1);
        Ok(())
    }
}
