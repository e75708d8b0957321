//! View metadata, and the updates of the REST protocol that lead from one state of a view to the next.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::metadata::{LAST_ADDED, OtherFields, expand, next_file_name, resolve};
use crate::{Error, FormatVersion, Properties, Result, Schema};

const FORMAT_VERSION: i32 = 1;
const HISTORY_SIZE: &str = "version.history.num-entries";
const DEFAULT_HISTORY_SIZE: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ViewMetadata {
    pub view_uuid: Uuid,
    format_version: i32,
    pub location: String,
    current_version_id: i32,
    versions: Vec<ViewVersion>,
    version_log: Vec<LogEntry>,
    schemas: Vec<Schema>,
    #[serde(default)]
    pub properties: Properties,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ViewVersion {
    pub version_id: i32,
    pub timestamp_ms: i64,
    pub schema_id: i32,
    pub summary: Properties,
    pub representations: Vec<Representation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_catalog: Option<String>,
    pub default_namespace: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Representation {
    Sql { sql: String, dialect: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct LogEntry {
    timestamp_ms: i64,
    version_id: i32,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub enum ViewUpdate {
    AssignUuid { uuid: Uuid },
    UpgradeFormatVersion { format_version: i32 },
    AddSchema { schema: Schema },
    SetLocation { location: String },
    SetProperties { updates: Properties },
    RemoveProperties { removals: Vec<String> },
    AddViewVersion { view_version: ViewVersion },
    SetCurrentViewVersion { view_version_id: i32 },
}

fn invalid(reason: impl ToString) -> Error {
    Error::View(reason.to_string())
}

impl ViewMetadata {
    pub fn create(schema: Schema, version: ViewVersion, properties: Properties, now_ms: i64) -> Result<Self> {
        let empty = Self {
            view_uuid: Uuid::new_v4(),
            format_version: FORMAT_VERSION,
            location: String::new(),
            current_version_id: 0,
            versions: Vec::new(),
            version_log: Vec::new(),
            schemas: Vec::new(),
            properties,
            other: OtherFields::new(),
        };
        let updates = [
            ViewUpdate::AddSchema { schema },
            ViewUpdate::AddViewVersion { view_version: ViewVersion { schema_id: LAST_ADDED, ..version } },
            ViewUpdate::SetCurrentViewVersion { view_version_id: LAST_ADDED },
        ];
        empty.apply(&updates, now_ms)
    }

    /// Reads a metadata file, gzipped or not.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let view: Self = serde_json::from_slice(&expand(bytes)?).map_err(invalid)?;
        view.check().map(|()| view)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).map_err(invalid)
    }

    /// A fresh location for [`Self::to_bytes`], numbered after the file that it replaces.
    pub fn next_file_location(&self, previous: Option<&str>) -> String {
        format!("{}/metadata/{}", self.location, next_file_name(previous, false))
    }

    /// The current version, and its schema.
    pub fn current(&self) -> Result<(&ViewVersion, &Schema)> {
        let version = self.versions.iter().find(|it| it.version_id == self.current_version_id);
        let version = version.ok_or_else(|| invalid(format!("there is no version {}", self.current_version_id)))?;
        let schema = self.schemas.iter().find(|it| it.id() == version.schema_id);
        Ok((version, schema.ok_or_else(|| invalid(format!("there is no schema {}", version.schema_id)))?))
    }

    fn check(&self) -> Result<()> {
        match self.format_version {
            FORMAT_VERSION => self.current().map(drop),
            other => Err(Error::Unsupported(format!("version {other} of the view format"))),
        }
    }

    pub fn apply(&self, updates: &[ViewUpdate], now_ms: i64) -> Result<Self> {
        let (mut next, mut schema_added, mut version_added) = (self.clone(), None, None);
        for update in updates.iter().cloned() {
            match update {
                ViewUpdate::AssignUuid { uuid } if uuid == self.view_uuid => {}
                ViewUpdate::AssignUuid { .. } => return Err(invalid("its UUID cannot be changed")),
                ViewUpdate::UpgradeFormatVersion { format_version } => next.format_version = format_version,
                ViewUpdate::AddSchema { schema } => schema_added = Some(next.add_schema(schema)?),
                ViewUpdate::SetLocation { location } => next.location = location.trim_end_matches('/').to_owned(),
                ViewUpdate::SetProperties { updates } => next.properties.extend(updates),
                ViewUpdate::RemoveProperties { removals } => next.properties.retain(|key, _| !removals.contains(key)),
                ViewUpdate::AddViewVersion { view_version } => {
                    let schema_id = resolve(view_version.schema_id, schema_added);
                    version_added = Some(next.add_version(ViewVersion { schema_id, ..view_version })?);
                }
                ViewUpdate::SetCurrentViewVersion { view_version_id } => {
                    next.current_version_id = resolve(view_version_id, version_added);
                }
            }
        }
        next.check()?;
        if next.version_log.last().is_none_or(|last| last.version_id != next.current_version_id) {
            next.version_log.push(LogEntry { timestamp_ms: now_ms, version_id: next.current_version_id });
        }
        next.forget_old_versions().map(|()| next)
    }

    fn add_schema(&mut self, schema: Schema) -> Result<i32> {
        if let Some(known) = self.schemas.iter().find(|known| **known == schema.clone().with_id(known.id())) {
            return Ok(known.id());
        }
        schema.with_fresh_ids().validate(FormatVersion::V3)?;
        let id = self.schemas.iter().map(Schema::id).max().map_or(0, |last| last.saturating_add(1));
        self.schemas.push(schema.with_id(id));
        Ok(id)
    }

    fn add_version(&mut self, version: ViewVersion) -> Result<i32> {
        let mut dialects =
            version.representations.iter().map(|Representation::Sql { dialect, .. }| dialect.to_lowercase());
        if version.representations.is_empty() || !dialects.all_unique() {
            return Err(invalid("a version needs SQL, once for each of its dialects"));
        } else if self.schemas.iter().all(|schema| schema.id() != version.schema_id) {
            return Err(invalid(format!("there is no schema {}", version.schema_id)));
        }
        let is_same = |known: &&ViewVersion| {
            **known == ViewVersion { version_id: known.version_id, timestamp_ms: known.timestamp_ms, ..version.clone() }
        };
        if let Some(known) = self.versions.iter().find(is_same) {
            return Ok(known.version_id);
        }
        let version_id = self.versions.iter().map(|it| it.version_id).fold(0, i32::max).saturating_add(1);
        self.versions.push(ViewVersion { version_id, ..version });
        Ok(version_id)
    }

    fn forget_old_versions(&mut self) -> Result<()> {
        let size = self.properties.get(HISTORY_SIZE).map_or(Some(DEFAULT_HISTORY_SIZE), |size| size.parse().ok());
        let size =
            size.filter(|size| *size > 0).ok_or_else(|| invalid(format!("'{HISTORY_SIZE}' must be positive")))?;
        let others = self.versions.iter().map(|it| it.version_id).filter(|id| *id != self.current_version_id);
        let gone = others.sorted().rev().skip(size - 1).collect_vec();
        self.versions.retain(|version| !gone.contains(&version.version_id));
        if let Some(newest) = self.version_log.iter().rposition(|entry| gone.contains(&entry.version_id)) {
            self.version_log.drain(..=newest);
        }
        Ok(())
    }
}
