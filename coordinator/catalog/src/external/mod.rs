//! Tables at a location, which another system writes and Calve only reads.

mod create;
mod newest;
mod open;

use std::fmt;
use std::sync::Arc;

use calve_iceberg::{Field, TableMetadata, Version};
use calve_proto::store as pb;
use calve_storage::redact;
pub(crate) use open::{LastOpened, Opened};

use crate::{Error, Ident, Paths, Result, TableState};

/// Where a table is, and how it is to be read.
#[derive(Clone, PartialEq, Eq)]
pub struct External {
    /// As [`calve_storage::normalize`] spells it. It may hold a secret.
    location: String,
    pub format: pb::TableFormat,
    /// The snapshot that a query reads unless it names another.
    pub snapshot_id: Option<i64>,
    /// Whether filters skip row groups and pages, as well as files.
    pub row_group_filter: bool,
    /// The columns that the table shows, in this order. Empty for all.
    pub projection: Vec<String>,
    pub max_rows: Option<u64>,
    /// Whether the files are looked for beside the metadata, rather than where it says they are.
    pub allow_moved_paths: bool,
}

impl External {
    /// A relative path starts from this process's working folder.
    pub fn at(location: &str) -> Self {
        Self::of_format(pb::TableFormat::Iceberg, location)
    }

    pub fn of_format(format: pb::TableFormat, location: &str) -> Self {
        Self {
            format,
            location: calve_storage::normalize(location),
            snapshot_id: None,
            row_group_filter: true,
            projection: Vec::new(),
            max_rows: None,
            allow_moved_paths: false,
        }
    }

    /// The location without its secrets.
    pub fn shown_location(&self) -> String {
        redact(&self.location)
    }

    /// Whether another engine that is given its metadata reads the same rows as Calve.
    pub fn is_plain(&self) -> bool {
        self.format == pb::TableFormat::Iceberg && self.shows_all()
    }

    pub(crate) fn shows_all(&self) -> bool {
        !calve_storage::is_url(&self.location)
            && Self { row_group_filter: true, ..self.clone() } == Self::of_format(self.format, &self.location)
    }

    pub(crate) fn location(&self) -> &str {
        &self.location
    }
}

impl fmt::Debug for External {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("External").field("location", &self.shown_location()).finish_non_exhaustive()
    }
}

impl From<pb::ExternalTableObject> for External {
    fn from(record: pb::ExternalTableObject) -> Self {
        let format = record.format();
        let pb::ExternalTableObject {
            format: _,
            location,
            snapshot_id,
            row_group_filter,
            projection,
            max_rows,
            allow_moved_paths,
        } = record;
        Self { location, format, snapshot_id, row_group_filter, projection, max_rows, allow_moved_paths }
    }
}

impl From<External> for pb::ExternalTableObject {
    fn from(external: External) -> Self {
        let External { location, format, snapshot_id, row_group_filter, projection, max_rows, allow_moved_paths } =
            external;
        Self { location, format: format.into(), snapshot_id, row_group_filter, projection, max_rows, allow_moved_paths }
    }
}

/// A table's metadata as one statement sees it, whether the catalog or a location led to it.
#[derive(Debug, Clone)]
pub struct Located {
    /// What messages call the table.
    pub name: String,
    pub metadata: Arc<TableMetadata>,
    /// Without secrets.
    pub metadata_location: String,
    pub external: Option<External>,
    pub(crate) fence: crate::Fence,
    pub(crate) paths: Paths,
}

impl Located {
    /// The table at `version`, or without one as a query reads it by default.
    pub fn state(&self, version: Option<Version>) -> Result<TableState> {
        let pinned = self.external.as_ref().and_then(|external| external.snapshot_id);
        let version = version.or(pinned.map(Version::Snapshot)).unwrap_or(Version::Current);
        let paths = match &self.external {
            Some(external) if external.allow_moved_paths => Paths::moved(&self.metadata, &self.metadata_location),
            _ => self.paths.clone(),
        };
        let state =
            TableState::new(self.name.clone(), self.metadata.clone(), self.metadata_location.clone(), paths, &version)?;
        Ok(TableState { fence: self.fence.clone(), ..state })
    }

    /// The columns that the table shows by default.
    pub fn columns(&self) -> Result<Vec<Field>> {
        let state = self.state(None)?;
        Ok(self.projection(&state)?.unwrap_or_else(|| state.schema.fields().to_vec()))
    }

    /// The columns of `state` that the table shows, unless it shows all.
    pub fn projection(&self, state: &TableState) -> Result<Option<Vec<Field>>> {
        let Some(external) = self.external.as_ref().filter(|external| !external.projection.is_empty()) else {
            return Ok(None);
        };
        let mut columns: Vec<Field> = Vec::new();
        for name in &external.projection {
            let pick = |name: Ident| name.pick(state.schema.fields(), |field| &field.name);
            let refuse = |reason| Error::Projection { table: self.name.clone(), column: name.clone(), reason };
            let found = match pick(Ident::exact(name))? {
                None => pick(Ident::unquoted(name))?,
                exact => exact,
            };
            let column = found.ok_or_else(|| refuse("which the table does not have"))?;
            if columns.iter().any(|earlier| earlier.id == column.id) {
                return Err(refuse("twice"));
            }
            columns.push(column.clone());
        }
        Ok(Some(columns))
    }
}
