//! Finds the metadata file that a location means.
//!
//! A catalog names its files `00003-UUID.metadata.json`. A table without one, as Hadoop's are, has `v3.metadata.json`
//! and a hint that holds `3`. The hint is written after the commit, so it may lag.

use calve_storage::{Storage, is_url, local_path, redact};
use futures::future::try_join_all;
use uuid::Uuid;

use crate::{Error, Result};

const HINT: &str = "version-hint.text";
/// A suffix comes before those that it ends in.
const SUFFIXES: [&str; 3] = [".gz.metadata.json", ".metadata.json", ".metadata.json.gz"];
const MAX_HINT_BYTES: usize = 1024;
const MAX_LISTED_CANDIDATES: usize = 20;

#[derive(Debug, PartialEq)]
enum Hint {
    Version(u64),
    /// A file's name without its suffix.
    Stem(String),
}

pub(super) async fn metadata_file(storage: &Storage, location: &str) -> Result<String> {
    if is_url(location) || location.ends_with(".json") || location.ends_with(".json.gz") {
        return Ok(location.to_owned());
    }
    // These faults would otherwise be reported of a hint, which the user never named.
    storage.resolve(location)?;
    if local_path(location).is_some() && storage.head(location).await.is_ok() {
        return Err(Error::NoTableAt { location: redact(location) });
    }
    for path in [format!("{location}/metadata"), location.to_owned()] {
        if let Some(name) = (Folder { storage, path: &path }).newest().await? {
            return Ok(format!("{path}/{name}"));
        }
    }
    Err(Error::NoTableAt { location: redact(location) })
}

struct Folder<'a> {
    storage: &'a Storage,
    path: &'a str,
}

impl Folder<'_> {
    /// A hint that leads to a file saves listing the folder, which also holds every manifest.
    async fn newest(&self) -> Result<Option<String>> {
        let hint = if_present(self.storage.read(&format!("{}/{HINT}", self.path)).await)?;
        let hint = hint.and_then(|bytes| Hint::parse(&bytes));
        let mut names = match &hint {
            None => Vec::new(),
            Some(Hint::Stem(stem)) => self.named(stem).await?,
            Some(Hint::Version(version)) => self.last_from(*version).await?,
        };
        if names.is_empty() {
            names = choose(self.storage.file_names(self.path).await?, hint.as_ref());
        }
        match (names.len(), hint) {
            (0, Some(hint)) => {
                let named = match hint {
                    Hint::Version(version) => format!("version {version}"),
                    Hint::Stem(stem) => format!("{stem:?}"),
                };
                Err(Error::BadHint { location: redact(&format!("{}/{HINT}", self.path)), named })
            }
            (0 | 1, _) => Ok(names.pop()),
            _ => {
                names.sort();
                names.truncate(MAX_LISTED_CANDIDATES);
                Err(Error::SeveralNewest { folder: redact(self.path), candidates: names })
            }
        }
    }

    /// The files of the last version in the unbroken run that starts at `first`.
    async fn last_from(&self, first: u64) -> Result<Vec<String>> {
        let mut last = Vec::new();
        for version in first..=u64::MAX {
            match self.named(&format!("v{version}")).await? {
                names if names.is_empty() => break,
                names => last = names,
            }
        }
        Ok(last)
    }

    async fn named(&self, stem: &str) -> Result<Vec<String>> {
        let look = async |suffix| {
            let name = format!("{stem}{suffix}");
            if_present(self.storage.head(&format!("{}/{name}", self.path)).await).map(|file| file.map(|_| name))
        };
        Ok(try_join_all(SUFFIXES.map(look)).await?.into_iter().flatten().collect())
    }
}

fn if_present<T>(result: calve_storage::Result<T>) -> Result<Option<T>> {
    match result {
        Err(calve_storage::Error::NotFound { .. }) => Ok(None),
        other => Ok(Some(other?)),
    }
}

impl Hint {
    /// A writer that died while replacing the hint leaves it empty or full of zeros, which says nothing.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_HINT_BYTES)?;
        let name = text.trim_start_matches('\u{feff}').trim().rsplit('/').next()?;
        if name.is_empty() || name.contains(char::is_control) {
            return None;
        }
        let stem = stem(name).unwrap_or(name);
        Some(stem.strip_prefix('v').unwrap_or(stem).parse().map_or_else(|_| Self::Stem(stem.to_owned()), Self::Version))
    }
}

fn stem(name: &str) -> Option<&str> {
    SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix))
}

fn version(name: &str) -> Option<u64> {
    let stem = stem(name)?;
    stem.strip_prefix('v').unwrap_or(stem).split(['-', '.', '_']).next()?.parse().ok()
}

/// The files of a listing that have an equal claim to be the newest. Those without a version count only if none has one.
fn choose(mut names: Vec<String>, hint: Option<&Hint>) -> Vec<String> {
    // A bare UUID is the name under which Hadoop writes a file before it commits it.
    names.retain(|name| !name.starts_with('.') && stem(name).is_some_and(|stem| Uuid::try_parse(stem).is_err()));
    let versions = || names.iter().filter_map(|name| version(name));
    let wanted = match hint {
        None => versions().max(),
        // The hinted version, or the highest if the hinted one has been cleaned up. An older one would give old rows.
        Some(&Hint::Version(hinted)) if versions().any(|version| version == hinted) => Some(hinted),
        Some(&Hint::Version(hinted)) => versions().max().max(Some(hinted)),
        Some(Hint::Stem(_)) => return Vec::new(),
    };
    names.retain(|name| version(name) == wanted);
    names
}

#[cfg(test)]
mod tests {
    use calve_storage::StorageOptions;

    use super::*;

    /// The name that is found among files with these stems or names, or the error.
    async fn found(hint: Option<&str>, files: &str) -> String {
        let table = tempfile::tempdir().unwrap();
        let folder = table.path().join("metadata");
        std::fs::create_dir(&folder).unwrap();
        for file in files.split_whitespace() {
            let suffix = if file.contains(".json") { "" } else { ".metadata.json" };
            std::fs::write(folder.join(format!("{file}{suffix}")), "").unwrap();
        }
        if let Some(hint) = hint {
            std::fs::write(folder.join(HINT), hint).unwrap();
        }
        let storage = Storage::new(StorageOptions::default(), tokio::runtime::Handle::current());
        let from = async |location: &std::path::Path| match metadata_file(&storage, location.to_str().unwrap()).await {
            Ok(file) => file.rsplit('/').next().unwrap().trim_end_matches(".metadata.json").to_owned(),
            Err(error) => error.to_string().replace(location.to_str().unwrap(), "").replace("/metadata", ""),
        };
        let name = from(table.path()).await;
        assert_eq!(name, from(&folder).await);
        name
    }

    #[tokio::test]
    async fn the_hint_decides_and_else_the_highest_version() {
        for (hint, files, newest) in [
            (None, "v1 v9 v10 v2", "v10"),
            (None, "00009-a 00010-b.gz 00002-c", "00010-b.gz"),
            (None, "v1 v2.metadata.json.gz", "v2.metadata.json.gz"),
            (None, "v1 ._v2 v3.metadata.json.crc 12345678-0000-4000-8000-000000000000 backup", "v1"),
            (None, "vfinal", "vfinal"),
            (Some(""), "v1 v2", "v2"),
            (Some("\0\0"), "v1 v2", "v2"),
            (Some("\u{feff} 2\r\n"), "v1 v2.gz v7", "v2.gz"),
            (Some("1"), "v1 v2.gz v3", "v3"),
            (Some("v1.metadata.json"), "v1 v2", "v2"),
            (Some("1"), "v7 v8", "v8"),
            (Some("1"), "00001-a 00002-b", "00001-a"),
            (Some("00001-a\n"), "00001-a 00001-b 00002-c", "00001-a"),
            (Some("s3://b/t/metadata/00001-a.metadata.json"), "00001-a 00001-b", "00001-a"),
        ] {
            assert_eq!(found(hint, files).await, newest, "{hint:?} {files}");
        }
    }

    #[tokio::test]
    async fn doubt_is_an_error() {
        for (hint, files, message) in [
            (None, "00001-a 00002-c 00002-b", "00002-b.metadata.json, 00002-c.metadata.json"),
            (Some("2"), "v2 v2.gz", "v2.gz.metadata.json, v2.metadata.json"),
            (None, "old new", "new.metadata.json, old.metadata.json"),
            (Some("3"), "v1 v2", "names version 3"),
            (Some("00002-b"), "00001-a", "names \"00002-b\""),
            (None, "", "no Iceberg table"),
        ] {
            let error = found(hint, files).await;
            assert!(error.contains(message), "{error}");
        }
    }
}
