//! A process's own folder in a directory that others may share, and the removal of those that killed ones left.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::TempDir;

#[derive(Debug)]
pub(crate) struct OwnFolder {
    folder: TempDir,
    /// The system releases it however the process ends.
    _lock: File,
}

impl OwnFolder {
    pub(crate) fn claim(parent: &Path, prefix: &str) -> io::Result<Self> {
        for entry in fs::read_dir(parent)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(prefix)
                && entry.file_type()?.is_dir()
                && let Err(error) = remove_if_abandoned(&entry.path())
            {
                tracing::debug!("left {} as it is: {error}", entry.path().display());
            }
        }
        let folder = TempDir::with_prefix_in(prefix, parent)?;
        let lock = File::open(folder.path())?;
        // On a file system without locks, no other process can take one and remove the folder.
        if let Err(error) = lock.lock() {
            tracing::debug!("cannot lock {}: {error}", folder.path().display());
        }
        Ok(Self { folder, _lock: lock })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let folder = File::open(path)?;
    folder.try_lock()?;
    // An empty one may be new, and about to be locked.
    if fs::read_dir(path)?.next().is_some() { fs::remove_dir_all(path) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_dead_process_left_is_removed() {
        let parent = TempDir::new().unwrap();
        let live = OwnFolder::claim(parent.path(), "calve-spill-").unwrap();
        let [dead, foreign] = ["calve-spill-dead", "datafusion-other"].map(|name| parent.path().join(name));
        for folder in [live.path(), &dead, &foreign] {
            fs::create_dir_all(folder.join("sort")).unwrap();
        }
        let _next = OwnFolder::claim(parent.path(), "calve-spill-").unwrap();
        assert_eq!([live.path(), &dead, &foreign].map(Path::exists), [true, false, true]);
    }
}
