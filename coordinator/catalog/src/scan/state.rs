//! One table at one snapshot, and the manifests that make it up.

use std::sync::Arc;

use calve_iceberg::{
    ManifestEntry, ManifestFile, ManifestIndex, PartitionSpec, Schema, Snapshot, TableMetadata, Version,
};
use calve_storage::{is_within, redact};

use crate::{Catalog, Error, Fence, Paths, Result};

/// All that a scan needs to know of a table. Reading was authorized when the table was looked up.
#[derive(Clone, Debug)]
pub struct TableState {
    /// What messages call the table.
    pub name: String,
    pub metadata: Arc<TableMetadata>,
    pub metadata_location: String,
    /// `None` before the first commit.
    pub snapshot: Option<Arc<Snapshot>>,
    pub schema: Arc<Schema>,
    pub paths: Paths,
    pub fence: Fence,
}

impl TableState {
    pub fn new(
        name: String,
        metadata: Arc<TableMetadata>,
        metadata_location: String,
        paths: Paths,
        version: &Version,
    ) -> Result<Self> {
        let (snapshot, schema) = metadata.at(version).map_err(|source| Error::table(&name, source))?;
        Ok(Self { name, metadata, metadata_location, snapshot, schema, paths, fence: Fence::default() })
    }

    pub(crate) fn spec_of(&self, manifest: &ManifestFile) -> Result<&Arc<PartitionSpec>> {
        self.metadata.spec(manifest.spec_id).ok_or_else(|| {
            let reason = format!("its partition spec {} is not one of the table's", manifest.spec_id);
            Error::file(&self.paths.locate(&manifest.path), calve_iceberg::Error::CorruptManifest(reason))
        })
    }

    /// Adds the likely cause to a failure to open a file of a table that is not where it was written.
    fn explain(&self, error: Error) -> Error {
        let recorded = self.metadata.location();
        let has_moved = self.paths.is_as_recorded() && !is_within(&self.metadata_location, recorded);
        match error {
            Error::MissingFile { .. } | Error::Storage(_) if has_moved => {
                Error::Moved { table: self.name.clone(), recorded: redact(recorded), cause: Box::new(error) }
            }
            other => other,
        }
    }
}

impl Catalog {
    /// The snapshot's manifests, with their paths as recorded.
    pub async fn manifests(&self, table: &TableState) -> Result<Arc<Vec<ManifestFile>>> {
        let Some(snapshot) = &table.snapshot else { return Ok(Arc::default()) };
        let listed = self.files.manifests(&table.metadata, snapshot, &table.paths).await;
        let listed = listed.map_err(|error| table.explain(error))?;
        table.fence.check(&table.name, listed.iter().map(|manifest| &manifest.path)).map(|()| listed)
    }

    /// Every entry of a manifest, deleted ones too.
    pub async fn manifest_entries(&self, table: &TableState, manifest: &ManifestFile) -> Result<Vec<ManifestEntry>> {
        let entries = self.files.entries(manifest, table.spec_of(manifest)?, &table.paths).await;
        entries.map_err(|error| table.explain(error))
    }

    pub(crate) async fn index(&self, table: &TableState, manifest: &ManifestFile) -> Result<Arc<ManifestIndex>> {
        self.files
            .index(table.metadata.uuid(), manifest, table.spec_of(manifest)?, &table.paths)
            .await
            .map_err(|error| table.explain(error))
    }
}
