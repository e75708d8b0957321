//! Finds the data files of a table that may hold rows for a predicate.

use std::collections::HashMap;
use std::sync::Arc;

use calve_iceberg::{
    FileContent, FileFormat, IndexedFile, ManifestContent, ManifestFile, ManifestFilter, ManifestIndex, PartitionSpec,
    Predicate,
};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{Catalog, Error, Result, Table};

const CONCURRENT_MANIFESTS: usize = 16;

#[derive(Debug, Clone, Default)]
pub struct ScanPlan {
    /// In the order of the manifest list.
    pub files: Vec<ScanFile>,
    pub counts: ScanCounts,
}

/// A live Parquet data file, as a row of its manifest's index, which also holds its column statistics.
#[derive(Debug, Clone)]
pub struct ScanFile {
    pub index: Arc<ManifestIndex>,
    pub position: usize,
    /// The spec that the file's partition values follow.
    pub spec: Arc<PartitionSpec>,
}

impl ScanFile {
    pub fn file(&self) -> &IndexedFile {
        self.index.file(self.position)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ScanCounts {
    pub manifests_kept: usize,
    pub manifests_skipped: usize,
    pub files_kept: usize,
    /// With the files of skipped manifests, where the manifest list counts them.
    pub files_skipped: usize,
}

impl Catalog {
    /// Plans a scan of the table's current snapshot. Reading was authorized when the [`Table`] was looked up.
    pub async fn plan_scan(&self, table: &Table, predicate: &Predicate) -> Result<ScanPlan> {
        let Some(snapshot) = table.metadata.current_snapshot() else { return Ok(ScanPlan::default()) };
        let name = table.path().to_string();
        let manifests = self.files.manifests(&name, snapshot).await?;
        let schema = table.metadata.current_schema();
        let mut counts = ScanCounts::default();

        let mut filters = HashMap::new();
        let mut wanted = Vec::new();
        for manifest in manifests.iter().filter(|manifest| manifest.may_have_live_files()) {
            let spec = table.metadata.spec(manifest.spec_id).ok_or_else(|| {
                let reason = format!("its partition spec {} is not one of the table's", manifest.spec_id);
                let source = calve_iceberg::Error::CorruptManifest(reason).into();
                Error::File { location: manifest.path.clone(), source }
            })?;
            // Deletes are refused wherever they apply, so that a table does not answer only some queries.
            if manifest.content == ManifestContent::Deletes {
                if self.files.index(manifest, spec).await?.is_empty() {
                    continue;
                }
                return Err(Error::Unsupported { table: name, feature: "delete files".into() });
            }
            let filter = filters.entry(spec.spec_id).or_insert_with(|| ManifestFilter::new(predicate, schema, spec));
            if filter.may_match(manifest) {
                wanted.push(self.scan_manifest(table, predicate, manifest, spec));
            } else {
                let live_files = manifest.live_files().and_then(|count| count.try_into().ok()).unwrap_or(0);
                counts.manifests_skipped += 1;
                counts.files_skipped = counts.files_skipped.saturating_add(live_files);
            }
        }

        let mut files = Vec::new();
        let mut scanned = stream::iter(wanted).buffered(CONCURRENT_MANIFESTS);
        while let Some((kept, skipped)) = scanned.try_next().await? {
            counts.manifests_kept += 1;
            counts.files_skipped = counts.files_skipped.saturating_add(skipped);
            files.extend(kept);
        }
        counts.files_kept = files.len();
        Ok(ScanPlan { files, counts })
    }

    /// The files to read, and how many were skipped.
    async fn scan_manifest(
        &self,
        table: &Table,
        predicate: &Predicate,
        manifest: &ManifestFile,
        spec: &Arc<PartitionSpec>,
    ) -> Result<(Vec<ScanFile>, usize)> {
        let index = self.files.index(manifest, spec).await?;
        let unsupported = |feature| Err(Error::Unsupported { table: table.path().to_string(), feature });
        if index.files().iter().any(|file| file.content != FileContent::Data) {
            return unsupported("delete files".into());
        }
        if let Some(file) = index.files().iter().find(|file| file.format != FileFormat::Parquet) {
            return unsupported(format!("{} data files, such as {}", file.format, file.path));
        }
        let positions = index.select(predicate, table.metadata.current_schema(), spec);
        let skipped = index.len() - positions.len();
        let file = |position| ScanFile { index: index.clone(), position, spec: spec.clone() };
        Ok((positions.into_iter().map(file).collect(), skipped))
    }
}
