//! Writes manifests.

use super::read::present;
use super::{
    ColumnMetrics, DataFile, FieldSummary, FileContent, ManifestContent, ManifestEntry, ManifestFile, avro_schema,
};
use crate::avro::{ContainerWriter, Encoder};
use crate::value::decimal_length;
use crate::{Datum, Error, FormatVersion, PrimitiveType, Result, TableMetadata};

/// A manifest to store at `file.path`. `file` gets its snapshot id and sequence numbers when it joins a snapshot.
#[derive(Clone, Debug)]
pub struct NewManifest {
    pub file: ManifestFile,
    pub bytes: Vec<u8>,
}

/// Writes entries of one spec and one kind of content, in the table's format version.
pub fn write_manifest(
    metadata: &TableMetadata,
    spec_id: i32,
    content: ManifestContent,
    entries: impl IntoIterator<Item = ManifestEntry>,
    path: String,
) -> Result<NewManifest> {
    let mut writer = ManifestWriter::new(metadata, spec_id, content)?;
    entries.into_iter().try_for_each(|entry| writer.add(&entry))?;
    writer.finish(path)
}

pub(crate) struct ManifestWriter {
    container: ContainerWriter,
    version: FormatVersion,
    spec_id: i32,
    content: ManifestContent,
    partition: Vec<PartitionColumn>,
    tally: Tally,
}

impl ManifestWriter {
    pub(crate) fn new(metadata: &TableMetadata, spec_id: i32, content: ManifestContent) -> Result<Self> {
        let (version, spec) = (metadata.format_version(), metadata.required_spec(spec_id)?);
        if version == FormatVersion::V1 && content == ManifestContent::Deletes {
            return Err(Error::Update("delete files need format version 2".into()));
        }
        let types = metadata.partition_types(spec)?;
        // Readers bind the spec to the schema in the header, so that schema must have the spec's source columns.
        let mut schemas = [metadata.current_schema()].into_iter().chain(metadata.schemas().iter().rev());
        let schema = schemas
            .find(|schema| spec.fields.iter().all(|field| field.result_type(schema).is_ok()))
            .unwrap_or(metadata.current_schema());
        let mut header = vec![
            ("schema", serde_json::to_string(schema).map_err(Error::metadata)?),
            ("schema-id", schema.id().to_string()),
            ("partition-spec", serde_json::to_string(&spec.fields).map_err(Error::metadata)?),
            ("partition-spec-id", spec_id.to_string()),
            ("format-version", version.to_string()),
        ];
        if version > FormatVersion::V1 {
            header.push(("content", if content == ManifestContent::Data { "data" } else { "deletes" }.into()));
        }
        let avro_schema = avro_schema::manifest_entry(version, avro_schema::partition_fields(spec, &types)?);
        let column = |primitive| PartitionColumn { primitive, null: false, nan: false, lower: None, upper: None };
        Ok(Self {
            container: ContainerWriter::new(&avro_schema, header),
            version,
            spec_id,
            content,
            partition: types.into_iter().map(column).collect(),
            tally: Tally::default(),
        })
    }

    pub(crate) fn add(&mut self, entry: &ManifestEntry) -> Result<()> {
        let file = &entry.file;
        let is_data = file.content == FileContent::Data;
        if (file.spec_id, file.partition.len()) != (self.spec_id, self.partition.len())
            || is_data != (self.content == ManifestContent::Data)
        {
            return Err(Error::Update(format!("{} does not belong in a manifest of spec {}", file.path, self.spec_id)));
        }
        self.tally.add(entry)?;
        let mut partition = Encoder::default();
        for (column, value) in self.partition.iter_mut().zip(&file.partition) {
            column.encode(&mut partition, value.as_ref())?;
        }
        let encoder = self.container.next_record()?;
        encoder.long(entry.status as i32);
        match self.version {
            FormatVersion::V1 => encoder.long(present(entry.snapshot_id, "snapshot_id")?),
            _ => {
                for number in [entry.snapshot_id, entry.sequence_number, entry.file_sequence_number] {
                    encoder.optional(number, Encoder::long);
                }
            }
        }
        encode_file(encoder, file, &partition.output, self.version);
        Ok(())
    }

    /// Roughly the size so far.
    pub(crate) fn size(&self) -> usize {
        self.container.flushed_bytes()
    }

    pub(crate) fn finish(self, path: String) -> Result<NewManifest> {
        let bytes = self.container.finish()?;
        let file = self.tally.describe(ManifestFile {
            path,
            length: bytes.len() as i64,
            spec_id: self.spec_id,
            content: self.content,
            partitions: self.partition.iter().map(PartitionColumn::summary).collect(),
            ..ManifestFile::default()
        });
        Ok(NewManifest { file, bytes })
    }
}

/// What the manifest list says about a manifest's entries.
#[derive(Default)]
pub(super) struct Tally {
    /// By status.
    files: [i64; 3],
    rows: [i64; 3],
    min_sequence_number: Option<i64>,
}

impl Tally {
    pub(super) fn add(&mut self, entry: &ManifestEntry) -> Result<()> {
        let status = entry.status as usize;
        self.files[status] += 1;
        self.rows[status] = (self.rows[status].checked_add(entry.file.record_count))
            .ok_or_else(|| Error::manifest("its row count overflows"))?;
        if entry.is_live() {
            self.min_sequence_number = self.min_sequence_number.into_iter().chain(entry.sequence_number).min();
        }
        Ok(())
    }

    /// Where every entry inherits its sequence number, the minimum is left for the snapshot to lower.
    pub(super) fn describe(self, manifest: ManifestFile) -> ManifestFile {
        let [existing_files_count, added_files_count, deleted_files_count] = self.files.map(Some);
        let [existing_rows_count, added_rows_count, deleted_rows_count] = self.rows.map(Some);
        ManifestFile {
            min_sequence_number: self.min_sequence_number.unwrap_or(i64::MAX),
            added_files_count,
            existing_files_count,
            deleted_files_count,
            added_rows_count,
            existing_rows_count,
            deleted_rows_count,
            ..manifest
        }
    }
}

/// One partition field, and the values written for it so far.
struct PartitionColumn {
    primitive: PrimitiveType,
    null: bool,
    nan: bool,
    lower: Option<Datum>,
    upper: Option<Datum>,
}

impl PartitionColumn {
    fn encode(&mut self, encoder: &mut Encoder, value: Option<&Datum>) -> Result<()> {
        encoder.long(value.is_some());
        let Some(value) = value else {
            self.null = true;
            return Ok(());
        };
        let invalid = || Error::value(value.to_text(&self.primitive), format!("{} partition value", self.primitive));
        let value = value.clone().promote(&self.primitive).ok_or_else(invalid)?;
        match (&value, &self.primitive) {
            (Datum::Boolean(v), _) => encoder.boolean(*v),
            (Datum::Int(v), _) => encoder.long(*v),
            (Datum::Long(v), _) => encoder.long(*v),
            (Datum::Float(_) | Datum::Double(_), _) => encoder.raw(&value.to_bytes()),
            (Datum::String(v), _) => encoder.bytes(v),
            (Datum::Bytes(v), PrimitiveType::Binary) => encoder.bytes(v),
            (Datum::Bytes(v), PrimitiveType::Uuid) if v.len() == 16 => encoder.raw(v),
            (Datum::Bytes(v), PrimitiveType::Fixed(size)) if v.len() == *size as usize => encoder.raw(v),
            (Datum::Decimal(v), PrimitiveType::Decimal { precision, .. })
                if decimal_length(*v) <= avro_schema::decimal_size(*precision) =>
            {
                encoder.raw(&v.to_be_bytes()[16 - avro_schema::decimal_size(*precision)..]);
            }
            _ => return Err(invalid()),
        }
        if value.is_nan() {
            self.nan = true;
            return Ok(());
        }
        if self.lower.as_ref().is_none_or(|lower| value < *lower) {
            self.lower = Some(value.clone());
        }
        if self.upper.as_ref().is_none_or(|upper| value > *upper) {
            self.upper = Some(value);
        }
        Ok(())
    }

    /// Engines disagree on the order of UUIDs, and take missing bounds to mean "all null". So a range of UUIDs has no
    /// safe summary, and its manifest gets none.
    fn summary(&self) -> Option<FieldSummary> {
        (self.primitive != PrimitiveType::Uuid || self.lower == self.upper).then(|| FieldSummary {
            contains_null: self.null,
            contains_nan: Some(self.nan),
            lower_bound: self.lower.as_ref().map(Datum::to_bytes),
            upper_bound: self.upper.as_ref().map(Datum::to_bytes),
        })
    }
}

/// Follows [`avro_schema::data_file`]. `partition` is the encoded tuple.
pub(super) fn encode_file(encoder: &mut Encoder, file: &DataFile, partition: &[u8], version: FormatVersion) {
    /// Required in v1, and read by nobody.
    const BLOCK_SIZE: i64 = 64 << 20;
    let (v1, v3) = (version == FormatVersion::V1, version >= FormatVersion::V3);
    if !v1 {
        encoder.long(file.content as i32);
    }
    encoder.bytes(&file.path);
    encoder.bytes(file.format.name());
    encoder.raw(partition);
    encoder.long(file.record_count);
    encoder.long(file.size);
    if v1 {
        encoder.long(BLOCK_SIZE);
    }
    encode_metric(encoder, file, |column| column.size, Encoder::long);
    encode_metric(encoder, file, |column| column.value_count, Encoder::long);
    encode_metric(encoder, file, |column| column.null_count, Encoder::long);
    encode_metric(encoder, file, |column| column.nan_count, Encoder::long);
    encode_metric(encoder, file, |column| column.lower_bound.as_deref(), Encoder::bytes);
    encode_metric(encoder, file, |column| column.upper_bound.as_deref(), Encoder::bytes);
    encoder.optional(None::<&[u8]>, Encoder::bytes);
    encoder.array_or_null(&file.split_offsets, |encoder, offset| encoder.long(*offset));
    if !v1 {
        encoder.array_or_null(&file.equality_ids, |encoder, id| encoder.long(*id));
    }
    encoder.optional(file.sort_order_id, Encoder::long);
    if v3 {
        encoder.optional(file.first_row_id, Encoder::long);
    }
    if !v1 {
        encoder.optional(file.referenced_data_file.as_ref(), Encoder::bytes);
    }
    if v3 {
        encoder.optional(file.content_offset, Encoder::long);
        encoder.optional(file.content_size, Encoder::long);
    }
}

fn encode_metric<'a, T: Copy>(
    encoder: &mut Encoder,
    file: &'a DataFile,
    member: impl Fn(&'a ColumnMetrics) -> Option<T>,
    write: impl Fn(&mut Encoder, T),
) {
    let pairs: Vec<_> = file.metrics.iter().filter_map(|(id, column)| Some((id, member(column)?))).collect();
    encoder.array_or_null(&pairs, |encoder, (id, value)| {
        encoder.long(*id);
        write(encoder, *value);
    });
}
