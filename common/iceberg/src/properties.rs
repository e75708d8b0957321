//! The table properties that Calve honours, with their defaults and checks.

use std::collections::BTreeMap;

use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};

use crate::error::excerpt;
use crate::{Error, FormatVersion, NameMapping, Result, Schema};

pub type Properties = BTreeMap<String, String>;

pub const FORMAT_VERSION: &str = "format-version";
pub const TARGET_FILE_SIZE: &str = "write.target-file-size-bytes";
pub const COMPRESSION_CODEC: &str = "write.parquet.compression-codec";
const COMPRESSION_LEVEL: &str = "write.parquet.compression-level";
const ROW_GROUP_SIZE: &str = "write.parquet.row-group-size-bytes";
const PAGE_SIZE: &str = "write.parquet.page-size-bytes";
const SHRED_VARIANTS: &str = "write.parquet.shred-variants";
const SHREDDING_SAMPLE: &str = "write.parquet.variant-inference-buffer-size";
pub const METRICS_DEFAULT: &str = "write.metadata.metrics.default";
/// Followed by a column's dotted name.
pub const METRICS_COLUMN_PREFIX: &str = "write.metadata.metrics.column.";
const METRICS_MAX_COLUMNS: &str = "write.metadata.metrics.max-inferred-column-defaults";
const METADATA_COMPRESSION: &str = "write.metadata.compression-codec";
const PREVIOUS_VERSIONS_MAX: &str = "write.metadata.previous-versions-max";
const MANIFEST_MERGE_ENABLED: &str = "commit.manifest-merge.enabled";
const MANIFEST_MIN_COUNT: &str = "commit.manifest.min-count-to-merge";
const MANIFEST_TARGET_SIZE: &str = "commit.manifest.target-size-bytes";
/// Whether an engine may delete the files that the table no longer needs.
pub const GC_ENABLED: &str = "gc.enabled";
/// The catalog integration that the table is published to. Empty for none, whatever its schema says.
pub const CATALOG_SYNC: &str = "calve.catalog-sync";
/// Where and in what format to write. Calve writes Parquet under the table's location, and a table that it takes over loses these.
pub const OF_OTHER_WRITERS: [&str; 3] = ["write.data.path", "write.metadata.path", "write.format.default"];
pub const MAX_SNAPSHOT_AGE: &str = "history.expire.max-snapshot-age-ms";
const MIN_SNAPSHOTS: &str = "history.expire.min-snapshots-to-keep";
const MAX_REF_AGE: &str = "history.expire.max-ref-age-ms";
/// Whether metadata files that the log no longer names may be deleted.
pub const DELETE_OLD_METADATA: &str = "write.metadata.delete-after-commit.enabled";
/// These two are followed by a column's dotted name.
pub const BLOOM_FILTER_PREFIX: &str = "write.parquet.bloom-filter-enabled.column.";
pub(crate) const BLOOM_FPP_PREFIX: &str = "write.parquet.bloom-filter-fpp.column.";
/// If set, upkeep writes the files again whose names do not show that they have those filters.
pub const SEARCH_OPTIMIZATION: &str = "calve.search-optimization";
/// Whether several keys of a sort order are reclustered along a `curve`, or `linear`: one after the other.
pub const CLUSTERING: &str = "calve.clustering";
/// If present, the name mapping holds even for files that have field ids.
pub const BY_NAME: &str = "calve.columns-by-name";
pub const NAME_MAPPING: &str = "schema.name-mapping.default";
pub(crate) const ENCRYPTION_KEY_ID: &str = "encryption.key-id";

pub const DEFAULT_TARGET_FILE_SIZE: usize = 512 << 20;
pub const COPY_ON_WRITE: &str = "copy-on-write";
pub const MERGE_ON_READ: &str = "merge-on-read";

/// The statements that change rows, each of which has properties of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Delete,
    Update,
    Merge,
}

impl Operation {
    /// The name of the property that picks between [`COPY_ON_WRITE`] and [`MERGE_ON_READ`].
    pub const fn mode(self) -> &'static str {
        match self {
            Self::Delete => "write.delete.mode",
            Self::Update => "write.update.mode",
            Self::Merge => "write.merge.mode",
        }
    }

    pub fn merges_on_read(self, properties: &Properties) -> Result<bool> {
        either(properties, self.mode(), COPY_ON_WRITE, MERGE_ON_READ).map(|is_first| !is_first)
    }

    pub fn set_merge_on_read(self, properties: &mut Properties) {
        properties.insert(self.mode().to_owned(), MERGE_ON_READ.to_owned());
    }

    /// Or else it has snapshot isolation.
    pub fn is_serializable(self, properties: &Properties) -> Result<bool> {
        either(properties, &self.mode().replace(".mode", ".isolation-level"), "serializable", "snapshot")
    }
}

/// Checks every property that Calve honours. Others belong to other engines, and are kept as they are.
pub fn validate(properties: &Properties) -> Result<()> {
    if properties.contains_key(ENCRYPTION_KEY_ID) {
        return Err(Error::Unsupported(format!("table encryption ('{ENCRYPTION_KEY_ID}')")));
    }
    if properties.contains_key(FORMAT_VERSION) {
        return Err(Error::Unsupported(format!("changing the table property '{FORMAT_VERSION}'")));
    }
    // Whoever sets these counts on them, and Calve would write Parquet under the table's location regardless.
    if let Some(name) = ["write.data.path", "write.metadata.path"].iter().find(|name| properties.contains_key(**name)) {
        return Err(Error::Unsupported(format!("the table property '{name}'")));
    }
    read(properties, "write.format.default", "parquet", |text| (text == "parquet").then_some(()))?;
    for operation in [Operation::Delete, Operation::Update, Operation::Merge] {
        operation.merges_on_read(properties)?;
        operation.is_serializable(properties)?;
    }
    number(properties, MAX_SNAPSHOT_AGE, 0, 0)?;
    if let Some(json) = properties.get(NAME_MAPPING).filter(|json| serde_json::from_str::<NameMapping>(json).is_err()) {
        let expected = "a name mapping in JSON".into();
        return Err(Error::Property { name: NAME_MAPPING.into(), value: excerpt(json), expected });
    }
    clusters_by_curve(properties)?;
    target_file_size(properties)?;
    parquet_compression(properties)?;
    row_group_size(properties)?;
    page_size(properties)?;
    shredding_sample(properties)?;
    gzip_metadata(properties)?;
    previous_versions_max(properties)?;
    manifest_merge(properties)?;
    metrics_max_columns(properties)?;
    let mut modes =
        properties.keys().filter(|name| *name == METRICS_DEFAULT || name.starts_with(METRICS_COLUMN_PREFIX));
    modes.try_for_each(|name| metrics_mode(properties, name).map(drop))
}

/// The properties to set and those to remove, to get from the one to the other.
pub(crate) fn difference(before: &Properties, after: &Properties) -> (Properties, Vec<String>) {
    let mut set = after.clone();
    set.retain(|name, value| before.get(name) != Some(value));
    (set, before.keys().filter(|name| !after.contains_key(*name)).cloned().collect())
}

/// Removes `format-version`, which picks a new table's version and is not stored.
pub fn take_format_version(properties: &mut Properties) -> Result<Option<FormatVersion>> {
    let version = read(properties, FORMAT_VERSION, "1, 2 or 3", |text| text.parse::<i64>().ok()?.try_into().ok())?;
    properties.remove(FORMAT_VERSION);
    Ok(version)
}

/// The size in bytes at which a writer starts a new data file.
pub fn target_file_size(properties: &Properties) -> Result<usize> {
    number(properties, TARGET_FILE_SIZE, 1, DEFAULT_TARGET_FILE_SIZE)
}

/// In bytes.
pub fn row_group_size(properties: &Properties) -> Result<usize> {
    number(properties, ROW_GROUP_SIZE, 1, 128 << 20)
}

/// In bytes.
pub fn page_size(properties: &Properties) -> Result<usize> {
    number(properties, PAGE_SIZE, 1, 1 << 20)
}

/// How many of a file's first rows decide how its variants are shredded, if they are.
pub fn shredding_sample(properties: &Properties) -> Result<Option<usize>> {
    let is_on = read(properties, SHRED_VARIANTS, "true or false", |text| text.parse().ok())?.unwrap_or(false);
    Ok(Some(number(properties, SHREDDING_SAMPLE, 1, 1000)?).filter(|_| is_on))
}

pub(crate) fn clusters_by_curve(properties: &Properties) -> Result<bool> {
    either(properties, CLUSTERING, "curve", "linear")
}

/// The fields outside lists and maps that get Bloom filters, each with its share of false positives.
///
/// Stored tables may have any value here, so as in Java, whatever is not `true` means off.
pub fn bloom_filters(properties: &Properties, schema: &Schema) -> Vec<(i32, f64)> {
    /// A lookup tries a filter for each row group, and a file has dozens.
    const FALSE_POSITIVES: f64 = 0.0005;
    let filter = |(name, value): (&String, &String)| {
        let column = name.strip_prefix(BLOOM_FILTER_PREFIX).filter(|_| value.eq_ignore_ascii_case("true"))?;
        let field = schema.place(schema.field_by_path(column, false)?.id).filter(|placed| !placed.repeated)?.field;
        let share = properties.get(&format!("{BLOOM_FPP_PREFIX}{column}")).and_then(|share| share.parse().ok());
        let share = share.filter(|share| (1e-9..1.0).contains(share)).unwrap_or(FALSE_POSITIVES);
        field.field_type.as_primitive().map(|_| (field.id, share))
    };
    properties.iter().filter_map(filter).collect()
}

/// How many snapshots a branch keeps, and at what age a branch or tag expires, unless it says so itself.
pub(crate) fn ref_retention(properties: &Properties) -> Result<(usize, usize)> {
    Ok((number(properties, MIN_SNAPSHOTS, 0, 1)?, number(properties, MAX_REF_AGE, 1, usize::MAX)?))
}

/// Whether a property that is on by default has been turned off.
pub fn is_off(properties: &Properties, name: &str) -> bool {
    properties.get(name).is_some_and(|value| !value.eq_ignore_ascii_case("true"))
}

/// The codec and level for data files. As in other engines, a codec without levels takes no notice of one.
pub fn parquet_compression(properties: &Properties) -> Result<Compression> {
    let codec = read(properties, COMPRESSION_CODEC, "zstd, snappy, gzip, lz4, brotli or uncompressed", |text| {
        Some(match text {
            "zstd" => Compression::ZSTD(ZstdLevel::default()),
            "snappy" => Compression::SNAPPY,
            "gzip" => Compression::GZIP(GzipLevel::default()),
            // Parquet deprecates its first LZ4 codec, whose framing readers disagree on.
            "lz4" | "lz4_raw" => Compression::LZ4_RAW,
            "brotli" => Compression::BROTLI(BrotliLevel::default()),
            "uncompressed" | "none" => Compression::UNCOMPRESSED,
            _ => return None,
        })
    })?
    .unwrap_or(Compression::ZSTD(ZstdLevel::default()));
    let levels = "a level of the codec: 1 to 22 for zstd, 0 to 9 for gzip, 0 to 11 for brotli";
    let levelled = read(properties, COMPRESSION_LEVEL, levels, |text| {
        Some(match codec {
            Compression::ZSTD(_) => Compression::ZSTD(ZstdLevel::try_new(text.parse().ok()?).ok()?),
            Compression::GZIP(_) => Compression::GZIP(GzipLevel::try_new(text.parse().ok()?).ok()?),
            Compression::BROTLI(_) => Compression::BROTLI(BrotliLevel::try_new(text.parse().ok()?).ok()?),
            other => other,
        })
    })?;
    Ok(levelled.unwrap_or(codec))
}

pub(crate) fn gzip_metadata(properties: &Properties) -> Result<bool> {
    either(properties, METADATA_COMPRESSION, "none", "gzip").map(|is_first| !is_first)
}

pub(crate) fn previous_versions_max(properties: &Properties) -> Result<usize> {
    Ok(number(properties, PREVIOUS_VERSIONS_MAX, 0, 100)?.max(1))
}

pub(crate) struct ManifestMerge {
    pub(crate) enabled: bool,
    pub(crate) min_count: usize,
    pub(crate) target_size: usize,
}

pub(crate) fn manifest_merge(properties: &Properties) -> Result<ManifestMerge> {
    Ok(ManifestMerge {
        enabled: read(properties, MANIFEST_MERGE_ENABLED, "true or false", |text| text.parse().ok())?.unwrap_or(true),
        min_count: number(properties, MANIFEST_MIN_COUNT, 0, 100)?,
        target_size: number(properties, MANIFEST_TARGET_SIZE, 1, 8 << 20)?,
    })
}

/// How much a manifest records about a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MetricsMode {
    None,
    Counts,
    /// Counts and bounds, with strings and binaries cut to this length.
    Bounds(usize),
}

pub(crate) fn metrics_mode(properties: &Properties, name: &str) -> Result<Option<MetricsMode>> {
    read(properties, name, "none, counts, truncate(length) or full", |text| match text {
        "none" => Some(MetricsMode::None),
        "counts" => Some(MetricsMode::Counts),
        "full" => Some(MetricsMode::Bounds(usize::MAX)),
        _ => {
            let length = text.strip_prefix("truncate(")?.strip_suffix(')')?.parse().ok()?;
            (length > 0).then_some(MetricsMode::Bounds(length))
        }
    })
}

/// How many columns get metrics when the table sets no default mode.
pub(crate) fn metrics_max_columns(properties: &Properties) -> Result<usize> {
    number(properties, METRICS_MAX_COLUMNS, 0, 100)
}

/// Whether a property that has two values has the first, which is its default.
fn either(properties: &Properties, name: &str, first: &str, second: &str) -> Result<bool> {
    let parse = |text: &str| [first, second].contains(&text).then_some(text == first);
    Ok(read(properties, name, &format!("{first} or {second}"), parse)?.unwrap_or(true))
}

fn number(properties: &Properties, name: &str, least: i64, default: usize) -> Result<usize> {
    let parse = |text: &str| text.parse::<i64>().ok().filter(|number| *number >= least)?.try_into().ok();
    Ok(read(properties, name, &format!("a whole number of at least {least}"), parse)?.unwrap_or(default))
}

/// Letter case does not matter, but spaces do: other engines would fail on a value that we had trimmed.
fn read<T>(all: &Properties, name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let invalid = |value| Error::Property { name: name.into(), value: excerpt(value), expected: expected.into() };
    all.get(name).map(|value| parse(&value.to_ascii_lowercase()).ok_or_else(|| invalid(value))).transpose()
}
