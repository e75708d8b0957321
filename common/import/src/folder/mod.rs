//! A folder of Parquet files, whose sub-folders may be Hive's `column=value`.

mod merge;
mod partitions;

use arrow::datatypes::{DataType, Fields, Schema as ArrowSchema, TimeUnit};
use calve_iceberg::arrow::schema_in_version;
use calve_iceberg::metrics::{MetricsCollector, split_offsets};
use calve_iceberg::{
    ColumnMetrics, DataFile, Datum, Field, FormatVersion, PrimitiveType, Properties, Schema, TableMetadata, Type,
};
use calve_storage::{FileInfo, Storage};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parquet::basic::Type as Physical;
use parquet::file::metadata::ParquetMetaData;

use crate::columns::names_of;
use crate::{Error, Files, Result, Source, SourceFile, footer, values};

/// A file, with what is kept of its footer.
pub(crate) struct Found {
    info: FileInfo,
    /// The names and values in its path.
    partition: Vec<(String, Option<String>)>,
    /// Its metrics are by the ids of `columns`.
    entry: DataFile,
    /// The top-level primitive ones.
    columns: Vec<(i32, String, PrimitiveType)>,
}

/// The files that hold rows, in the order of their names. Hadoop's rule says which are hidden.
pub(crate) async fn list(storage: &Storage, location: &str) -> Result<Vec<FileInfo>> {
    let (mut listing, mut files) = (storage.list(location), Vec::new());
    while let Some(file) = listing.try_next().await? {
        let mut parts = file.location[location.len()..].split('/');
        if parts.clone().any(|part| part == "_delta_log" || part == ".hoodie" || part.ends_with(".metadata.json")) {
            let reason = "it holds a table's log or metadata, so some of its files may have rows that were deleted";
            return Err(Error::unsupported(location, reason));
        }
        if file.size > 0 && !parts.any(|part| part.starts_with('.') || (part.starts_with('_') && !part.contains('='))) {
            files.push(file);
        }
    }
    files.sort_by(|a, b| a.location.cmp(&b.location));
    Ok(files)
}

pub(crate) fn stamp(files: &[FileInfo]) -> String {
    let mut digest = blake3::Hasher::new();
    files.iter().for_each(|file| _ = digest.update(format!("{file:?}").as_bytes()));
    digest.finalize().to_hex()[..32].to_owned()
}

pub(crate) async fn open(storage: &Storage, location: &str) -> Result<Source> {
    let listed = list(storage, location).await?;
    let Some(timestamp_ms) = listed.iter().map(|file| file.modified_ms).max() else {
        let (location, hint) = (calve_storage::redact(location), "give a folder that has some, and not a file");
        return Err(Error::NoTable { what: "Parquet file", location, hint });
    };
    let (stamp, mut columns, mut found) = (stamp(&listed), Vec::new(), Vec::new());
    let read =
        |info: FileInfo| async move { footer::read(storage, &info.location, info.size).await.map(|it| (info, it)) };
    let mut footers = stream::iter(listed).map(read).buffered(footer::AT_ONCE);
    while let Some((info, footer)) = footers.try_next().await? {
        let own = footer::fields(&footer, &info.location)?;
        let fault = |error: &dyn ToString| Error::unsupported(&info.location, error.to_string());
        let schema = schema_of(&footer, &own).map_err(|it| fault(&it))?;
        // They would become one column, with the values of one and the bounds of the other.
        if let Some(twin) = own.iter().duplicates_by(|field| field.name().to_lowercase()).next() {
            return Err(fault(&format!("its column {} differs from another only in letter case", twin.name())));
        }
        merge::fields(&mut columns, schema.fields()).map_err(|it| fault(&it))?;
        let entry = describe(&footer, &own, &schema).map_err(|it| fault(&it))?;
        let primitive = |it: &Field| Some((it.id, it.name.to_lowercase(), it.field_type.as_primitive()?.clone()));
        let (partition, columns) =
            (partitions::of(&info.location[location.len()..]), schema.fields().iter().filter_map(primitive).collect());
        found.push(Found { info, partition, entry, columns });
    }
    let partition_by = partitions::add_columns(&found, &mut columns)?;
    Ok(Source {
        location: location.to_owned(),
        id: String::new(),
        version: 0,
        timestamp_ms,
        stamp,
        comment: None,
        stored_names: names_of(columns.iter().collect()),
        columns,
        partition_by,
        is_by_name: true,
        files: Files::Folder(found),
    })
}

fn schema_of(footer: &ParquetMetaData, own: &Fields) -> calve_iceberg::Result<Schema> {
    /// Spark and Hive store an instant as INT96, which Arrow takes for nanoseconds without a zone.
    fn as_instants(field: &mut Field) {
        if field.field_type == PrimitiveType::TimestampNs.into() {
            field.field_type = PrimitiveType::Timestamptz.into();
        }
        field.field_type.children_mut().into_iter().for_each(as_instants);
    }
    let mut fields = schema_in_version(&ArrowSchema::new(own.clone()), FormatVersion::V3)?.fields().to_vec();
    let leaves = footer.file_metadata().schema_descr();
    for leaf in (0..leaves.num_columns()).filter(|leaf| leaves.column(*leaf).physical_type() == Physical::INT96) {
        fields.get_mut(leaves.get_column_root_idx(leaf)).into_iter().for_each(as_instants);
    }
    Ok(Schema::new(0, fields))
}

fn describe(footer: &ParquetMetaData, own: &Fields, schema: &Schema) -> calve_iceberg::Result<DataFile> {
    let leaves = footer.file_metadata().schema_descr();
    // Bounds are copied as they are stored, which suits only these.
    let id = |leaf: usize| {
        let root = leaves.get_column_root_idx(leaf);
        let is_plain = match own.get(root)?.data_type() {
            DataType::Timestamp(unit, _) => {
                matches!(unit, TimeUnit::Microsecond | TimeUnit::Nanosecond)
                    && leaves.column(leaf).physical_type() != Physical::INT96
            }
            DataType::Boolean | DataType::Date32 | DataType::Utf8 | DataType::Decimal128(..) => true,
            other => other.is_signed_integer(),
        };
        schema.fields().get(root).filter(|_| is_plain).map(|field| field.id)
    };
    let ids = (0..leaves.num_columns()).map(|leaf| id(leaf).unwrap_or(0)).collect_vec();
    Ok(DataFile {
        record_count: footer.file_metadata().num_rows(),
        metrics: MetricsCollector::new(schema, &Properties::new())?.of_footer(footer, &ids),
        split_offsets: split_offsets(footer),
        ..DataFile::default()
    })
}

/// Whether a column with these statistics may hold nothing but the value.
fn admits(metrics: &ColumnMetrics, primitive: &PrimitiveType, value: Option<&Datum>) -> bool {
    let bound = |bytes: &Option<Vec<u8>>| Datum::from_bytes(bytes.as_deref()?, primitive).ok();
    match (bound(&metrics.lower_bound), bound(&metrics.upper_bound), value) {
        (Some(lower), Some(upper), Some(value)) => lower <= *value && *value <= upper,
        (lower, _, value) => lower.is_none() || value.is_some(),
    }
}

pub(crate) fn files(found: &[Found], table: &TableMetadata) -> Result<Vec<SourceFile>> {
    let (schema, spec) = (table.current_schema(), table.default_spec());
    let by_name: std::collections::HashMap<_, _> =
        schema.fields().iter().map(|it| (it.name.to_lowercase(), it)).collect();
    let file = |Found { info, partition, entry, columns }: &Found| {
        let mut data = DataFile {
            path: info.location.clone(),
            size: info.size as i64,
            spec_id: spec.spec_id,
            metrics: Default::default(),
            ..entry.clone()
        };
        for (id, name, primitive) in columns {
            let fits = |it: &&&Field| match (&it.field_type, primitive) {
                (Type::Primitive(PrimitiveType::Long), PrimitiveType::Int) => true,
                (own, _) => own.as_primitive() == Some(primitive),
            };
            if let Some((column, metrics)) = by_name.get(name).filter(fits).zip(entry.metrics.get(*id)) {
                *data.metrics.entry(column.id) = metrics.clone();
            }
        }
        for (field, (name, text)) in spec.fields.iter().zip(partition) {
            let primitive = schema.field_by_id(field.source_id).and_then(|it| it.field_type.as_primitive());
            let unfit =
                || Error::unsupported(&info.location, format!("its folder's {name} is not of the column's type"));
            let value = text.as_deref().map(|text| primitive.and_then(|it| values::parse(text, it)).ok_or_else(unfit));
            let value = value.transpose()?;
            // Some readers take the folder's word, and others the file's.
            if let Some(own) =
                data.metrics.get(field.source_id).zip(primitive).filter(|(own, it)| !admits(own, it, value.as_ref()))
            {
                let reason = format!("its column {name}, of type {}, has other values than its folder says", own.1);
                return Err(Error::unsupported(&info.location, reason));
            }
            *data.metrics.entry(field.source_id) = Default::default();
            data.partition.push(value);
        }
        Ok(SourceFile { data, vector: None, modified_ms: info.modified_ms })
    };
    found.iter().map(file).collect()
}
