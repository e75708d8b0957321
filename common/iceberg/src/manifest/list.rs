//! Reads and writes manifest lists.

use super::read::{present, refuse_encryption};
use super::{FieldSummary, ManifestContent, ManifestFile, avro_schema};
use crate::avro::{Container, ContainerWriter, Decoder, Encoder, Shape};
use crate::{Error, FormatVersion, Result, Snapshot};

/// Reads a list of any format version.
pub fn read_manifest_list(bytes: &[u8]) -> Result<Vec<ManifestFile>> {
    let mut manifests = Vec::new();
    Container::open(bytes)?.for_each(|decoder, shape| {
        manifests.push(decode(decoder, shape)?);
        Ok(())
    })?;
    Ok(manifests)
}

fn decode(decoder: &mut Decoder, shape: &Shape) -> Result<ManifestFile> {
    let mut manifest = ManifestFile::default();
    let (mut path, mut length, mut spec_id, mut snapshot_id) = (None, None, None, None);
    decoder.record(shape, |decoder, id, shape| {
        match id {
            500 => path = decoder.string(shape)?,
            501 => length = decoder.long(shape)?,
            502 => spec_id = decoder.int(shape)?,
            503 => snapshot_id = decoder.long(shape)?,
            504 => manifest.added_files_count = decoder.long(shape)?,
            505 => manifest.existing_files_count = decoder.long(shape)?,
            506 => manifest.deleted_files_count = decoder.long(shape)?,
            512 => manifest.added_rows_count = decoder.long(shape)?,
            513 => manifest.existing_rows_count = decoder.long(shape)?,
            514 => manifest.deleted_rows_count = decoder.long(shape)?,
            515 => manifest.sequence_number = decoder.long(shape)?.unwrap_or(0),
            516 => manifest.min_sequence_number = decoder.long(shape)?.unwrap_or(0),
            517 => {
                manifest.content = match decoder.long(shape)?.unwrap_or(0) {
                    0 => ManifestContent::Data,
                    1 => ManifestContent::Deletes,
                    other => return Err(Error::Unsupported(format!("manifest content type {other}"))),
                }
            }
            507 => manifest.partitions = decoder.collect(shape, decode_summary)?,
            519 => refuse_encryption(decoder, shape)?,
            520 => manifest.first_row_id = decoder.long(shape)?,
            _ => decoder.skip(shape)?,
        }
        Ok(())
    })?;
    Ok(ManifestFile {
        path: present(path, "manifest_path")?.into(),
        length: present(length, "manifest_length")?,
        spec_id: present(spec_id, "partition_spec_id")?,
        // Early v1 writers left it out. Their entries each name their snapshot.
        added_snapshot_id: snapshot_id.unwrap_or(-1),
        ..manifest
    })
}

fn decode_summary(decoder: &mut Decoder, shape: &Shape) -> Result<FieldSummary> {
    let mut summary = FieldSummary { contains_null: true, ..FieldSummary::default() };
    decoder.record(shape, |decoder, id, shape| {
        match id {
            509 => summary.contains_null = decoder.boolean(shape)?.unwrap_or(true),
            518 => summary.contains_nan = decoder.boolean(shape)?,
            510 => summary.lower_bound = decoder.bytes(shape)?.map(Vec::from),
            511 => summary.upper_bound = decoder.bytes(shape)?.map(Vec::from),
            _ => decoder.skip(shape)?,
        }
        Ok(())
    })?;
    Ok(summary)
}

/// Writes the list of a snapshot. The manifests already have their sequence numbers and row ids.
pub fn write_manifest_list(version: FormatVersion, snapshot: &Snapshot, manifests: &[ManifestFile]) -> Result<Vec<u8>> {
    let parent = snapshot.parent_snapshot_id.map_or_else(|| "null".into(), |id| id.to_string());
    let mut header = vec![
        ("snapshot-id", snapshot.snapshot_id.to_string()),
        ("parent-snapshot-id", parent),
        ("format-version", version.to_string()),
    ];
    header.extend((version > FormatVersion::V1).then(|| ("sequence-number", snapshot.sequence_number.to_string())));
    header.extend(snapshot.first_row_id.map(|id| ("first-row-id", id.to_string())));
    let mut writer = ContainerWriter::new(&avro_schema::manifest_file(version), header);
    for manifest in manifests {
        encode(writer.next_record()?, manifest, version)?;
    }
    writer.finish()
}

fn encode(encoder: &mut Encoder, manifest: &ManifestFile, version: FormatVersion) -> Result<()> {
    encoder.bytes(&manifest.path);
    encoder.long(manifest.length);
    encoder.long(manifest.spec_id);
    if version > FormatVersion::V1 {
        encoder.long(manifest.content as i32);
        encoder.long(manifest.sequence_number);
        encoder.long(manifest.min_sequence_number);
    }
    encoder.long(manifest.added_snapshot_id);
    for count in [
        manifest.added_files_count,
        manifest.existing_files_count,
        manifest.deleted_files_count,
        manifest.added_rows_count,
        manifest.existing_rows_count,
        manifest.deleted_rows_count,
    ] {
        match (version, count) {
            (FormatVersion::V1, _) => encoder.optional(count, Encoder::long),
            (_, Some(count)) => encoder.long(count),
            (_, None) => {
                let path = &manifest.path;
                return Err(Error::Unsupported(format!(
                    "writing to an upgraded table whose {path} has no file counts"
                )));
            }
        }
    }
    encoder.optional(manifest.partitions.as_deref(), |encoder, summaries| {
        encoder.array(summaries, |encoder, summary| {
            encoder.boolean(summary.contains_null);
            encoder.optional(summary.contains_nan, Encoder::boolean);
            encoder.optional(summary.lower_bound.as_ref(), Encoder::bytes);
            encoder.optional(summary.upper_bound.as_ref(), Encoder::bytes);
        });
    });
    encoder.optional(None::<&[u8]>, Encoder::bytes);
    if version >= FormatVersion::V3 {
        encoder.optional(manifest.first_row_id, Encoder::long);
    }
    Ok(())
}
