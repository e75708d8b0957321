//! Turns what a job names into the files to read.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;

use calve_proto::plan::SourceFile;
use calve_proto::store::JobInput;
use calve_proto::v1::ReadOptions;
use calve_storage::{FileInfo, Storage, local_path, redact};
use calve_worker::source::{Source, check_options_apply, describe};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;

use super::local::{LocalFile, LocalFiles};
use super::staging::Staging;
use super::{GLOB, MAX_FILES, WILDCARDS, is_hidden};
use crate::{Error, Result};

pub(super) async fn find(storage: &Storage, staging: &Staging, input: &JobInput) -> Result<Vec<Source>> {
    let options = input.options.clone().unwrap_or_default();
    let mut sources = Vec::new();
    for staged in &input.staged {
        let mut file = describe(&staged.name, &options)?;
        file.first_row = staged.first_row;
        sources.push(Source { location: staged.location.clone(), size: staged.size, file });
    }

    let local = LocalFiles::find(input.sources.iter().filter_map(|source| local_path(source)).collect()).await?;
    for LocalFile { path, metadata } in local.files {
        let mut file = describe(&path, &options)?;
        file.modified_ms =
            Some(metadata.mtime().saturating_mul(1000).saturating_add(metadata.mtime_nsec() / 1_000_000));
        sources.push(Source { location: path, size: metadata.size(), file });
    }

    let mut seen = HashSet::new();
    for source in input.sources.iter().filter(|source| local_path(source).is_none()) {
        if source.starts_with("s3://") {
            for FileInfo { location, size, etag, .. } in in_bucket(storage, source).await? {
                if seen.insert(location.clone()) {
                    sources.push(Source {
                        file: SourceFile { etag, ..describe(&location, &options)? },
                        location,
                        size,
                    });
                }
            }
        } else if seen.insert(source.clone()) {
            sources.push(download(storage, staging, source, &options).await?);
        }
    }
    if sources.len() > MAX_FILES {
        return Err(Error::ManyFiles);
    }
    check_options_apply(&options, sources.iter().map(|source| &source.file))?;
    Ok(sources)
}

/// An object, the objects under a prefix, or those that a glob matches, sorted.
async fn in_bucket(storage: &Storage, source: &str) -> Result<Vec<FileInfo>> {
    if !storage.resolve(source)?.1.is_root() {
        match storage.head(source).await {
            Err(calve_storage::Error::NotFound { .. }) => {}
            file => return Ok(vec![file?]),
        }
    }
    let (base, pattern) = match source.find(WILDCARDS).and_then(|wildcard| source[..wildcard].rfind('/')) {
        Some(slash) => (&source[..slash], &source[slash + 1..]),
        None => (source, "*"),
    };
    let pattern = glob::Pattern::new(pattern).map_err(|error| Error::unreadable(source, error.msg))?;
    let wanted = |file: &FileInfo| {
        let key = file.location.strip_prefix(base).unwrap_or_default().trim_start_matches('/');
        let folders = key.match_indices('/').map(|(slash, _)| &key[..slash]);
        // Consoles make an empty object for each folder.
        let is_folder = file.size == 0 && !key.rsplit('/').next().is_some_and(|name| name.contains('.'));
        !is_folder && !key.split('/').any(is_hidden) && folders.chain([key]).any(|key| pattern.matches_with(key, GLOB))
    };
    let (mut listing, mut files) = (storage.list(base), Vec::new());
    while let Some(file) = listing.try_next().await? {
        files.extend(Some(file).filter(wanted));
        if files.len() > MAX_FILES {
            return Err(Error::ManyFiles);
        }
    }
    files.sort_by(|a, b| a.location.cmp(&b.location));
    if files.is_empty() { Err(Error::NoFiles(redact(source))) } else { Ok(files) }
}

/// A URL is fetched once, because many servers have no ranges, or give other bytes each time.
async fn download(storage: &Storage, staging: &Staging, url: &str, options: &ReadOptions) -> Result<Source> {
    let (store, path) = storage.resolve(url)?;
    let file = describe(&redact(url), &ReadOptions { ignore_folder_names: true, ..options.clone() })?;
    let named = |error| calve_storage::Error::at(url, &error);
    let mut body = store.get(&path).await.map_err(named)?.into_stream();
    let mut writer = staging.writer()?;
    while let Some(bytes) = body.try_next().await.map_err(named)? {
        writer.write(bytes).await?;
    }
    let (location, size) = writer.finish().await?;
    Ok(Source { location, size, file })
}
