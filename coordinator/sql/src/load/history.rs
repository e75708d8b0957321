//! Which files a table has loaded. The record of a load is committed with its rows.
//!
//! A file is known by its location and its content. S3's ETag stands for the content; on disk, where copying a file
//! again would change that, a digest does.

use std::collections::{HashMap, HashSet};

use calve_catalog::{Catalog, Ledger};
use calve_proto::store::LoadedFile;

use crate::Result;
use crate::stage::StagedFile;

/// The name of a table's ledger.
pub(crate) const LOADS: &str = "loads";

/// The last entry for each of these locations. A failure does not hide an earlier success.
pub(super) async fn recall(catalog: &Catalog, ledger: &Ledger, files: &[StagedFile]) -> Result<HashMap<String, Past>> {
    let wanted: HashSet<&str> = files.iter().map(|file| file.info.location.as_str()).collect();
    let mut found = HashMap::<String, Past>::new();
    for part in ledger.record().parts.iter().filter(|_| !wanted.is_empty()) {
        for mut entry in ledger.entries::<LoadedFile>(catalog, part).await? {
            if wanted.contains(entry.location.as_str()) {
                entry.errors = Vec::new();
                let past = found.entry(std::mem::take(&mut entry.location)).or_default();
                let slot = if entry.has_failed { &mut past.failure } else { &mut past.load };
                *slot = Some(entry);
            }
        }
    }
    Ok(found)
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Past {
    pub(super) load: Option<LoadedFile>,
    pub(super) failure: Option<LoadedFile>,
}

/// Whether the file has not been written since the entry was made.
pub(super) fn is_untouched(entry: &LoadedFile, file: &StagedFile) -> bool {
    entry.size == file.info.size && entry.etag == etag(file)
}

pub(super) async fn has_same_content(entry: &LoadedFile, file: &StagedFile) -> Result<bool> {
    Ok(is_untouched(entry, file)
        || (entry.size == file.info.size && !entry.digest.is_empty() && entry.digest == digest(file).await?))
}

pub(super) fn etag(file: &StagedFile) -> String {
    file.info
        .etag
        .as_deref()
        .map_or_else(|| file.info.modified_ms.to_string(), |etag| etag.trim_matches('"').to_owned())
}

/// Empty unless the file is on disk and can be read. Loading it then tells why not.
pub(super) async fn digest(file: &StagedFile) -> Result<Vec<u8>> {
    let Some(path) = calve_storage::local_path(&file.info.location) else { return Ok(Vec::new()) };
    let hash =
        move || Ok::<_, std::io::Error>(blake3::Hasher::new().update_reader(std::fs::File::open(path)?)?.finalize());
    let hashed = tokio::task::spawn_blocking(hash).await.map_err(calve_catalog::Error::from)?;
    Ok(hashed.map(|hash| hash.as_bytes()[..16].to_vec()).unwrap_or_default())
}

pub(crate) fn status(entry: &LoadedFile) -> &'static str {
    match entry.rows_rejected {
        _ if entry.has_failed => "LOAD_FAILED",
        0 => "LOADED",
        _ => "PARTIALLY_LOADED",
    }
}
