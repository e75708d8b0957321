//! Reads manifests of any format version, by field id.

use super::write::Tally;
use super::{DataFile, EntryStatus, FileContent, FileFormat, ManifestContent, ManifestEntry, ManifestFile, MetricMaps};
use crate::avro::{Container, Decoder, Shape};
use crate::{Datum, Error, PartitionSpec, Result, TableMetadata};

/// Every entry, deleted ones too, with what it inherits from `manifest` filled in. `spec` is the manifest's own.
pub fn read_manifest(bytes: &[u8], manifest: &ManifestFile, spec: &PartitionSpec) -> Result<Vec<ManifestEntry>> {
    let mut entries = Vec::new();
    for_each_entry(bytes, manifest, spec, |entry| {
        entries.push(entry);
        Ok(())
    })?;
    Ok(entries)
}

/// The path and size of each live file. A Puffin file comes once for each of its vectors.
pub fn read_live_paths(bytes: &[u8], manifest: &ManifestFile, spec: &PartitionSpec) -> Result<Vec<(String, i64)>> {
    let mut files = Vec::new();
    for_each_bare_entry(bytes, manifest, spec, |entry, _| {
        files.extend(entry.is_live().then_some((entry.file.path, entry.file.size)));
        Ok(())
    })?;
    Ok(files)
}

/// Like [`read_manifest`], without holding the entries.
pub(crate) fn for_each_entry(
    bytes: &[u8],
    manifest: &ManifestFile,
    spec: &PartitionSpec,
    mut each: impl FnMut(ManifestEntry) -> Result<()>,
) -> Result<()> {
    for_each_bare_entry(bytes, manifest, spec, |mut entry, maps| {
        entry.file.metrics = maps.to_metrics();
        each(entry)
    })
}

/// The same, with each file's metrics beside it, where they need no memory of their own.
pub(crate) fn for_each_bare_entry(
    bytes: &[u8],
    manifest: &ManifestFile,
    spec: &PartitionSpec,
    mut each: impl FnMut(ManifestEntry, &MetricMaps) -> Result<()>,
) -> Result<()> {
    let (mut next_row_id, mut live, mut maps) = (manifest.first_row_id, 0, MetricMaps::default());
    Container::open(bytes)?.for_each(|decoder, shape| {
        let mut entry = decode_entry(decoder, shape, spec, &mut maps)?;
        if (entry.file.content == FileContent::Data) != (manifest.content == ManifestContent::Data) {
            return Err(Error::manifest("it mixes data files and delete files"));
        }
        inherit(&mut entry, manifest, &mut next_row_id)?;
        live += i64::from(entry.is_live());
        each(entry, &maps)
    })?;
    // An Avro file that is cut between two blocks is still well formed. One of the recorded length is whole. Any
    // other length proves little, since tools that rewrite paths leave it stale.
    match manifest.live_files() {
        _ if bytes.len() as i64 == manifest.length => Ok(()),
        Some(listed) if live < listed => {
            Err(Error::manifest(format!("it holds {live} live files, and the manifest list says {listed}")))
        }
        None if (bytes.len() as i64) < manifest.length => Err(Error::manifest(format!(
            "it has {} bytes, and the manifest list says {}",
            bytes.len(),
            manifest.length
        ))),
        _ => Ok(()),
    }
}

impl ManifestFile {
    /// Describes a manifest that an early v1 snapshot names directly, with no manifest list.
    pub fn from_manifest(path: &str, bytes: &[u8], snapshot_id: i64, metadata: &TableMetadata) -> Result<Self> {
        let spec_id = Container::open(bytes)?.header("partition-spec-id").unwrap_or("0");
        let spec = metadata.required_spec(spec_id.parse().map_err(Error::manifest)?)?;
        let (path, length) = (path.into(), bytes.len() as i64);
        let manifest = Self { path, length, spec_id: spec.spec_id, added_snapshot_id: snapshot_id, ..Self::default() };
        let mut tally = Tally::default();
        for_each_bare_entry(bytes, &manifest, spec, |entry, _| tally.add(&entry))?;
        Ok(tally.describe(manifest))
    }
}

fn inherit(entry: &mut ManifestEntry, manifest: &ManifestFile, next_row_id: &mut Option<i64>) -> Result<()> {
    entry.snapshot_id.get_or_insert(manifest.added_snapshot_id);
    // Sequence number 0 marks a manifest written under v1, where every entry has 0.
    if entry.status == EntryStatus::Added || manifest.sequence_number == 0 {
        entry.sequence_number.get_or_insert(manifest.sequence_number);
        entry.file_sequence_number.get_or_insert(manifest.sequence_number);
    }
    if !entry.is_live() {
        return Ok(());
    }
    present(entry.sequence_number, "sequence_number of an existing file")?;
    if let (None, Some(next)) = (entry.file.first_row_id, next_row_id) {
        entry.file.first_row_id = Some(*next);
        let end = next.checked_add(entry.file.record_count).filter(|end| end >= next);
        *next = end.ok_or_else(|| Error::manifest("its record counts do not give row ids"))?;
    }
    Ok(())
}

fn decode_entry(
    decoder: &mut Decoder,
    shape: &Shape,
    spec: &PartitionSpec,
    maps: &mut MetricMaps,
) -> Result<ManifestEntry> {
    let (mut status, mut snapshot_id, mut sequence_number, mut file_sequence_number) = (None, None, None, None);
    let mut file = None;
    decoder.record(shape, |decoder, id, shape| {
        match id {
            0 => status = decoder.long(shape)?,
            1 => snapshot_id = decoder.long(shape)?,
            2 => file = Some(decode_file(decoder, shape, spec, maps)?),
            3 => sequence_number = decoder.long(shape)?,
            4 => file_sequence_number = decoder.long(shape)?,
            _ => decoder.skip(shape)?,
        }
        Ok(())
    })?;
    let status = match present(status, "status")? {
        0 => EntryStatus::Existing,
        1 => EntryStatus::Added,
        2 => EntryStatus::Deleted,
        other => return Err(Error::Unsupported(format!("manifest entry status {other}"))),
    };
    Ok(ManifestEntry { status, snapshot_id, sequence_number, file_sequence_number, file: present(file, "data_file")? })
}

/// The metrics are left in `maps`.
pub(super) fn decode_file(
    decoder: &mut Decoder,
    shape: &Shape,
    spec: &PartitionSpec,
    maps: &mut MetricMaps,
) -> Result<DataFile> {
    maps.clear();
    let mut file = DataFile { spec_id: spec.spec_id, ..DataFile::default() };
    let (mut path, mut format, mut record_count, mut size) = (None, None, None, None);
    let mut partition = Vec::new();
    decoder.record(shape, |decoder, id, shape| {
        match id {
            100 => path = decoder.string(shape)?,
            101 => format = decoder.string(shape)?,
            102 => decoder.record(shape, |decoder, id, shape| decoder.datum(shape).map(|v| partition.push((id, v))))?,
            103 => record_count = decoder.long(shape)?,
            104 => size = decoder.long(shape)?,
            131 => refuse_encryption(decoder, shape)?,
            132 => decoder.array(shape, |decoder, shape| decoder.long(shape).map(|v| file.split_offsets.extend(v)))?,
            134 => {
                file.content = match decoder.long(shape)?.unwrap_or(0) {
                    0 => FileContent::Data,
                    1 => FileContent::PositionDeletes,
                    2 => FileContent::EqualityDeletes,
                    other => return Err(Error::Unsupported(format!("file content type {other}"))),
                }
            }
            135 => decoder.array(shape, |decoder, shape| decoder.int(shape).map(|id| file.equality_ids.extend(id)))?,
            140 => file.sort_order_id = decoder.int(shape)?,
            142 => file.first_row_id = decoder.long(shape)?,
            143 => file.referenced_data_file = decoder.string(shape)?.map(String::from),
            144 => file.content_offset = decoder.long(shape)?,
            145 => file.content_size = decoder.long(shape)?,
            _ => maps.read(decoder, id, shape).unwrap_or_else(|| decoder.skip(shape))?,
        }
        Ok(())
    })?;
    let format = present(format, "file_format")?;
    Ok(DataFile {
        path: present(path, "file_path")?.into(),
        format: (FileFormat::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(format)))
            .ok_or_else(|| Error::Unsupported(format!("the file format '{format}'")))?,
        partition: arrange(partition, spec)?,
        // Java wrote -1 for the Avro files that it imported.
        record_count: present(record_count.filter(|count| *count >= -1), "valid record_count")?,
        size: present(size.filter(|size| *size >= 0), "valid file_size_in_bytes")?,
        ..file
    })
}

/// Puts partition values in the spec's order. Early v1 writers did not keep the ids stable, only the positions.
fn arrange(values: Vec<(i32, Option<Datum>)>, spec: &PartitionSpec) -> Result<Vec<Option<Datum>>> {
    let find = |id| values.iter().find(|(found, _)| *found == id).map(|(_, value)| value.clone());
    match spec.fields.iter().map(|field| find(field.field_id)).collect() {
        Some(arranged) => Ok(arranged),
        None if values.len() == spec.fields.len() => Ok(values.into_iter().map(|(_, value)| value).collect()),
        None => Err(Error::manifest(format!("its partition values do not fit partition spec {}", spec.spec_id))),
    }
}

pub(super) fn refuse_encryption(decoder: &mut Decoder, key_metadata: &Shape) -> Result<()> {
    match decoder.bytes(key_metadata)? {
        None | Some([]) => Ok(()),
        Some(_) => Err(Error::Unsupported("table encryption".into())),
    }
}

pub(super) fn present<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| Error::manifest(format!("an entry has no {name}")))
}
