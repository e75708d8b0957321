//! A [`DataFile`] as one binary value that needs no schema, to pass between processes.
//!
//! After a version number come the file as in a v3 manifest but with no partition, the spec id, and the partition
//! values, each tagged with its representation.

use std::sync::LazyLock;

use super::read::decode_file;
use super::write::encode_file;
use super::{DataFile, MetricMaps, avro_schema};
use crate::avro::{Decoder, Encoder, Shape};
use crate::{Datum, Error, FormatVersion, PartitionSpec, PrimitiveType, Result};

const VERSION: i64 = 1;

/// A value's tag is its position here, counted from 1. Tag 0 is a null.
const REPRESENTATIONS: [PrimitiveType; 8] = [
    PrimitiveType::Boolean,
    PrimitiveType::Int,
    PrimitiveType::Long,
    PrimitiveType::Float,
    PrimitiveType::Double,
    PrimitiveType::Decimal { precision: 38, scale: 0 },
    PrimitiveType::String,
    PrimitiveType::Binary,
];

fn tag(value: &Datum) -> i32 {
    match value {
        Datum::Boolean(_) => 1,
        Datum::Int(_) => 2,
        Datum::Long(_) => 3,
        Datum::Float(_) => 4,
        Datum::Double(_) => 5,
        Datum::Decimal(_) => 6,
        Datum::String(_) => 7,
        Datum::Bytes(_) => 8,
    }
}

impl DataFile {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut encoder = Encoder::default();
        encoder.long(VERSION);
        encode_file(&mut encoder, self, &[], FormatVersion::V3);
        encoder.long(self.spec_id);
        encoder.array(&self.partition, |encoder, value| {
            encoder.long(value.as_ref().map_or(0, tag));
            encoder.bytes(value.as_ref().map(Datum::to_bytes).unwrap_or_default());
        });
        encoder.output
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        static SHAPE: LazyLock<Result<Shape>> =
            LazyLock::new(|| Shape::parse(&avro_schema::data_file(FormatVersion::V3, Vec::new())));
        let mut decoder = Decoder::new(bytes);
        let version = decoder.varint()?;
        if version != VERSION {
            return Err(Error::Unsupported(format!("version {version} of the data file record, from a newer Calve,")));
        }
        let shape = SHAPE.as_ref().map_err(Error::manifest)?;
        let mut maps = MetricMaps::default();
        let mut file = decode_file(&mut decoder, shape, &PartitionSpec::unpartitioned(), &mut maps)?;
        file.metrics = maps.to_metrics();
        file.spec_id = decoder.varint()?.try_into().map_err(Error::manifest)?;
        decoder.blocks(|decoder| {
            file.partition.push(match (decoder.varint()?, decoder.length_prefixed()?) {
                (0, _) => None,
                (tag @ 1..=8, bytes) => Some(Datum::from_bytes(bytes, &REPRESENTATIONS[tag as usize - 1])?),
                (tag, _) => return Err(Error::manifest(format!("a partition value has tag {tag}"))),
            });
            Ok(())
        })?;
        Ok(file)
    }
}
