//! The files on this machine that paths, folders and globs name. Clients and servers find them the same way.

use std::collections::HashSet;
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::{GLOB, MAX_FILES, WILDCARDS, is_hidden};
use crate::{Error, Result};

#[derive(Debug)]
pub struct LocalFile {
    pub path: String,
    pub metadata: Metadata,
}

/// In the order of the sources, and sorted within each. A file that is named twice, also through a link, is there once.
#[derive(Debug, Default)]
pub struct LocalFiles {
    pub files: Vec<LocalFile>,
    seen: HashSet<PathBuf>,
}

impl LocalFiles {
    /// Finds the files of absolute paths. It is an error if one matches none.
    pub async fn find(sources: Vec<PathBuf>) -> Result<Self> {
        let find = move || {
            let mut files = Self::default();
            for source in sources {
                if !files.add_source(&source)? {
                    return Err(Error::NoFiles(source.display().to_string()));
                }
            }
            Ok(files)
        };
        tokio::task::spawn_blocking(find).await?
    }

    /// Equal in two processes only if they see the very same files. A copy at the same path has another inode or
    /// another time of change, which no program can set.
    pub fn identity(&self) -> Vec<u8> {
        let mut digest = Sha256::new();
        for LocalFile { path, metadata: file } in &self.files {
            digest.update(format!(
                "{path}\0{:?}",
                (file.dev(), file.ino(), file.size(), file.ctime(), file.ctime_nsec())
            ));
        }
        digest.finalize().to_vec()
    }

    fn add_source(&mut self, source: &Path) -> Result<bool> {
        let unreadable = |cause: &dyn ToString| Error::unreadable(source.display(), cause.to_string());
        match source.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            _ => return self.add(source),
        }
        // A folder that exists is meant as it is spelled, even with a bracket in its name.
        let base = source.ancestors().find(|folder| folder.exists()).unwrap_or(source);
        let pattern = source.strip_prefix(base).unwrap_or(source).to_string_lossy();
        if !pattern.contains(WILDCARDS) {
            return Ok(false);
        }
        let pattern = format!("{}/{pattern}", glob::Pattern::escape(base.to_string_lossy().trim_end_matches('/')));
        let mut any = false;
        for path in glob::glob_with(&pattern, GLOB).map_err(|error| unreadable(&error.msg))? {
            let path = path.map_err(|error| unreadable(&error))?;
            if !path.strip_prefix(base).unwrap_or(&path).iter().any(|name| is_hidden(&name.to_string_lossy())) {
                any |= self.add(&path)?;
            }
        }
        Ok(any)
    }

    /// Says whether there is any file at or under the path.
    fn add(&mut self, path: &Path) -> Result<bool> {
        let unreadable = |error| Error::unreadable(path.display(), error);
        let metadata = path.metadata().map_err(unreadable)?;
        if !metadata.is_dir() && !metadata.is_file() {
            return Err(Error::unreadable(path.display(), "it is a pipe or a device; save its content to a file"));
        }
        // This also ends the walk where a link leads back to a folder above it.
        if !self.seen.insert(path.canonicalize().map_err(unreadable)?) {
            return Ok(true);
        }
        if metadata.is_file() {
            let path = path.to_str().ok_or_else(|| Error::unreadable(path.display(), "its name is not UTF-8"))?;
            self.files.push(LocalFile { path: path.to_owned(), metadata });
            return if self.files.len() > MAX_FILES { Err(Error::ManyFiles) } else { Ok(true) };
        }
        let names = path.read_dir().map_err(unreadable)?.map(|entry| entry.map(|entry| entry.file_name()));
        let mut names = names.collect::<Result<Vec<_>, _>>().map_err(unreadable)?;
        names.retain(|name| !is_hidden(&name.to_string_lossy()));
        names.sort();
        names.iter().try_fold(false, |any, name| Ok(self.add(&path.join(name))? || any))
    }
}
