//! Reads the metadata at a location.

use std::sync::Arc;

use bytes::Bytes;
use calve_iceberg::{TableMetadata, Version};
use calve_import::{Held, Source};
use calve_proto::store::TableFormat;
use calve_storage::redact;
use tokio::task::spawn_blocking;

use super::{External, Located, newest};
use crate::files::{Weighed, metadata_size, weighed};
use crate::{Catalog, Error, Paths, Result};

const PARSED_BYTES: u64 = 64 << 20;
const HELD_BYTES: u64 = 128 << 20;

/// What was last read at each location.
pub(crate) struct LastOpened {
    /// Another system may put a new file under an old name, as when it drops a table and makes it again. So a file is
    /// fetched for every statement, and only its parsing is saved.
    parsed: Weighed<String, (Bytes, Arc<TableMetadata>)>,
    /// Each with the stamp of its source.
    held: Weighed<(TableFormat, String), (String, Opened)>,
}

impl Default for LastOpened {
    fn default() -> Self {
        Self { parsed: weighed(PARSED_BYTES), held: weighed(HELD_BYTES) }
    }
}

/// The metadata file that a location led to.
#[derive(Clone)]
pub(crate) struct Opened {
    pub(crate) metadata: Arc<TableMetadata>,
    /// Without secrets.
    pub(crate) location: String,
    paths: Paths,
}

impl Opened {
    pub(crate) fn into_located(self, name: String, external: &External) -> Located {
        Located {
            name,
            metadata: self.metadata,
            metadata_location: self.location,
            external: Some(external.clone()),
            fence: Default::default(),
            paths: self.paths,
        }
    }
}

impl Catalog {
    pub(crate) async fn open_external(&self, external: &External) -> Result<Opened> {
        match external.format {
            TableFormat::Iceberg => self.open_location(external.location()).await,
            format => {
                let version = external.snapshot_id.map(Version::Snapshot).unwrap_or_default();
                self.hold(format, external.location(), &version, None).await
            }
        }
    }

    pub(crate) async fn open_location(&self, location: &str) -> Result<Opened> {
        let file = newest::metadata_file(self.storage(), location).await?;
        let (bytes, location) = (self.files.read("metadata file", &file).await?, redact(&file));
        if let Some((known, _)) = self.opened.parsed.get(&location).await.filter(|(known, _)| known.0 == bytes) {
            return Ok(Opened { metadata: known.1.clone(), location, paths: Paths::default() });
        }
        let content = bytes.clone();
        let metadata = match spawn_blocking(move || TableMetadata::from_bytes(&content)).await? {
            Ok(metadata) => Arc::new(metadata),
            Err(source) => return Err(Error::File { location, source: source.into() }),
        };
        let size = bytes.len() + metadata_size(&metadata);
        self.opened.parsed.insert(location.clone(), (Arc::new((bytes, metadata.clone())), size)).await;
        Ok(Opened { metadata, location, paths: Paths::default() })
    }

    /// Opens a Delta table or a folder of Parquet files as an Iceberg table that exists only in memory.
    /// For the newest state, a table that has not changed costs one listing. Its columns keep the ids of `earlier`.
    pub(crate) async fn hold(
        &self,
        format: TableFormat,
        location: &str,
        version: &Version,
        earlier: Option<&TableMetadata>,
    ) -> Result<Opened> {
        let (key, is_newest) = ((format, location.to_owned()), *version == Version::Current);
        if is_newest
            && let Some((known, _)) = self.opened.held.get(&key).await
            && calve_import::is_current(self.storage(), format, location, &known.0).await?
        {
            return Ok(known.1.clone());
        }
        let source = Source::open(self.storage(), format, location, version).await?;
        let Held { metadata, files } = source.hold(self.storage(), earlier).await?;
        let bytes = metadata_size(&metadata) + files.values().map(|file| file.len()).sum::<usize>();
        let opened = Opened { metadata: Arc::new(metadata), location: redact(location), paths: Paths::held(files) };
        if is_newest {
            self.opened.held.insert(key, (Arc::new((source.stamp, opened.clone())), bytes)).await;
        }
        Ok(opened)
    }
}
