//! The warehouse's staging area, in which each job has a folder for its input.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use bytes::Bytes;
use calve_catalog::Catalog;
use calve_proto::store::JobInput;
use calve_proto::v1::Mode;
use calve_storage::{Marker, Removal, Storage, Upload, local_path};
use calve_store::{Entry, RecordType};
use futures::TryStreamExt;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use crate::{Error, Result};

/// No table's location has a part that starts with a dot.
const AREA: &str = ".staging";

const INPUT: RecordType<JobInput> = RecordType::new("job input", 2);
/// A server that knows only version 1 can take over a plain append, and would take any other job for one.
const PLAIN_INPUT: RecordType<JobInput> = RecordType::new("job input", 1);

/// One folder of the area.
#[derive(Clone)]
pub(crate) struct Staging {
    storage: Storage,
    warehouse: String,
    marker: Marker,
    location: String,
    /// A write to disk goes on when its caller is dropped, and must not land after the folder's removal.
    writes: TaskTracker,
    pub(crate) name: String,
}

fn area(catalog: &Catalog) -> String {
    format!("{}/{AREA}", catalog.warehouse())
}

impl Staging {
    pub(crate) fn new(catalog: &Catalog) -> Self {
        Self::named(catalog, &Uuid::new_v4().to_string())
    }

    pub(crate) fn named(catalog: &Catalog, name: &str) -> Self {
        Self {
            storage: catalog.storage().clone(),
            warehouse: catalog.warehouse().to_owned(),
            marker: catalog.marker().clone(),
            location: format!("{}/{name}", area(catalog)),
            writes: TaskTracker::new(),
            name: name.to_owned(),
        }
    }

    /// The folders that have anything in them.
    pub(crate) async fn all(catalog: &Catalog) -> Result<Vec<Self>> {
        let area = area(catalog);
        let mut names = BTreeSet::new();
        if let Some(path) = local_path(&area) {
            // A listing of objects would leave out files that were never finished.
            let unreadable = |error| Error::unreadable(&area, error);
            let mut entries = match tokio::fs::read_dir(path).await {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
                entries => entries.map_err(unreadable)?,
            };
            while let Some(entry) = entries.next_entry().await.map_err(unreadable)? {
                names.insert(entry.file_name().to_string_lossy().into_owned());
            }
        } else {
            let mut files = catalog.storage().list(&area);
            while let Some(file) = files.try_next().await? {
                names.extend(file.location.rsplit('/').nth(1).map(str::to_owned));
            }
        }
        Ok(names.iter().filter(|name| Uuid::try_parse(name).is_ok()).map(|name| Self::named(catalog, name)).collect())
    }

    fn new_location(&self) -> String {
        format!("{}/{}", self.location, Uuid::new_v4())
    }

    /// Stores a small object, and gives its location.
    pub(crate) async fn put(&self, bytes: Bytes) -> Result<String> {
        let (storage, location) = (self.storage.clone(), self.new_location());
        Ok(self.writes.spawn(async move { storage.write_fresh(&location, bytes).await.map(|()| location) }).await??)
    }

    pub(crate) fn writer(&self) -> Result<Upload> {
        Ok(self.storage.upload(self.new_location())?)
    }

    pub(crate) async fn write_input(&self, input: &JobInput) -> Result<()> {
        let is_plain = input.mode == i32::from(Mode::Append) && input.branch.is_empty() && input.more.is_empty();
        let record = if is_plain { PLAIN_INPUT } else { INPUT };
        Ok(self.storage.write_fresh(&format!("{}/input", self.location), record.encode(input)).await?)
    }

    pub(crate) async fn read_input(&self) -> Result<JobInput> {
        let key = format!("{}/input", self.location);
        Ok(INPUT.decode(&Entry::unstored(&key, self.read(&key).await?))?)
    }

    pub(crate) async fn read(&self, location: &str) -> Result<Bytes> {
        Ok(self.storage.read(location).await?)
    }

    /// What cannot be removed now is left to the next sweep.
    pub(crate) async fn remove(&self) {
        self.writes.close();
        self.writes.wait().await;
        let removed = self.storage.remove(&self.warehouse, &self.marker, Removal::Folder(self.location.clone())).await;
        if let Err(error) = removed {
            tracing::warn!(%error, folder = self.location, "cannot remove staged input");
        }
    }
}
