//! Hands the streams of a stripe to `orc-rust`.
//!
//! The library gives out a decoder only for a column of a file. So the streams that make up one run of values are
//! wrapped in a file of their own, in memory, whose one column is flat and has no nulls.

use std::collections::HashMap;
use std::io::Read;

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use bytes::Bytes;
use datafusion::common::Result;
use orc_rust::array_decoder::{ArrayBatchDecoder, array_decoder_factory};
use orc_rust::compression::{Compression, Decompressor};
use orc_rust::proto::column_encoding::Kind as Encoding;
use orc_rust::proto::stream::Kind as StreamKind;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{
    ColumnEncoding, CompressionKind, Footer, PostScript, Stream, StripeFooter, StripeInformation, Type,
};
use orc_rust::reader::metadata::read_metadata;
use orc_rust::stripe::Stripe;
use prost_orc::Message;

use super::unsigned::Unsigned;
use crate::scan::formats::input::{corrupt, decode, unsupported};

pub(super) const MAX_FOOTER_BYTES: u64 = 256 << 20;
/// In a dictionary, or in the lists or maps of one column of a batch. They are allocated before they are read.
pub(super) const MAX_VALUES: usize = 1 << 27;
/// A chunk's header has 23 bits for its length.
const MAX_CHUNK_BYTES: u64 = 1 << 23;
const DEFAULT_CHUNK_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy)]
pub(super) struct Codec {
    kind: CompressionKind,
    chunk_bytes: u64,
    compression: Option<Compression>,
}

impl Codec {
    pub(super) fn new(kind: CompressionKind, chunk_bytes: Option<u64>) -> Result<Self> {
        let chunk_bytes = chunk_bytes.unwrap_or(DEFAULT_CHUNK_BYTES);
        if kind != CompressionKind::None && chunk_bytes > MAX_CHUNK_BYTES {
            return Err(corrupt(format!("its ORC compression chunks are said to have {chunk_bytes} bytes")));
        }
        let codec = Self { kind, chunk_bytes, compression: None };
        let mut file = codec.wrap(Type::default(), ColumnEncoding::default(), &[]);
        Ok(Self { compression: decode(|| read_metadata(&mut file))?.compression(), ..codec })
    }

    /// Decodes the footer of the file or of a stripe.
    pub(super) fn message<M: Message + Default>(&self, bytes: Bytes) -> Result<M> {
        self.check(&bytes)?;
        let mut plain = Vec::new();
        let mut reader = Decompressor::new(bytes, self.compression, Vec::new()).take(MAX_FOOTER_BYTES + 1);
        if decode(|| reader.read_to_end(&mut plain))? as u64 > MAX_FOOTER_BYTES {
            return Err(unsupported(format!("an ORC footer of more than {} MiB", MAX_FOOTER_BYTES >> 20)));
        }
        M::decode(plain.as_slice()).map_err(corrupt)
    }

    /// Checks the lengths that the library trusts: each chunk's, and the one that Snappy says it expands to.
    fn check(&self, mut bytes: &[u8]) -> Result<()> {
        let invalid = || corrupt("a compressed ORC chunk has an impossible length");
        while self.kind != CompressionKind::None && !bytes.is_empty() {
            let (&[low, middle, high], rest) = bytes.split_first_chunk().ok_or_else(invalid)?;
            let header = u32::from_le_bytes([low, middle, high, 0]);
            let (chunk, rest) = rest.split_at_checked(header as usize >> 1).ok_or_else(invalid)?;
            let is_snappy = self.kind == CompressionKind::Snappy && header & 1 == 0;
            if is_snappy && !prost::decode_length_delimiter(chunk).is_ok_and(|length| length as u64 <= MAX_CHUNK_BYTES)
            {
                return Err(invalid());
            }
            bytes = rest;
        }
        Ok(())
    }

    /// A file of one stripe and one column.
    fn wrap(&self, column: Type, encoding: ColumnEncoding, streams: &[(StreamKind, Bytes)]) -> Bytes {
        let mut file = Vec::with_capacity(streams.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() + 256);
        streams.iter().for_each(|(_, bytes)| file.extend_from_slice(bytes));
        let data_length = Some(file.len() as u64);
        let listed = |(kind, bytes): &(StreamKind, Bytes)| Stream {
            kind: Some(*kind as i32),
            column: Some(1),
            length: Some(bytes.len() as u64),
        };
        let (streams, columns) = (streams.iter().map(listed).collect(), vec![ColumnEncoding::default(), encoding]);
        let footer_length = self.append(&StripeFooter { streams, columns, ..Default::default() }, &mut file);
        let stripes = vec![StripeInformation { data_length, footer_length, ..Default::default() }];
        let root = Type { subtypes: vec![1], field_names: vec![String::new()], ..plain(Kind::Struct) };
        let postscript = PostScript {
            footer_length: self.append(&Footer { stripes, types: vec![root, column], ..Default::default() }, &mut file),
            metadata_length: Some(0),
            compression: Some(self.kind as i32),
            compression_block_size: Some(self.chunk_bytes),
            ..Default::default()
        };
        file.extend(postscript.encode_to_vec());
        file.push(postscript.encoded_len() as u8);
        file.into()
    }

    /// Appends a small message as one chunk that is not compressed, and gives the length of that.
    fn append(&self, message: &impl Message, file: &mut Vec<u8>) -> Option<u64> {
        let start = file.len();
        if self.kind != CompressionKind::None {
            file.extend(&(message.encoded_len() << 1 | 1).to_le_bytes()[..3]);
        }
        file.extend(message.encode_to_vec());
        Some((file.len() - start) as u64)
    }
}

fn plain(kind: Kind) -> Type {
    Type { kind: Some(kind as i32), ..Default::default() }
}

/// The fetched streams of one stripe, by column and kind. Each is given out once.
pub(super) struct Streams {
    pub(super) codec: Codec,
    pub(super) footer: StripeFooter,
    pub(super) bytes: HashMap<(usize, StreamKind), Bytes>,
}

impl Streams {
    /// Which of a column's values are not null. A column without nulls may lack this.
    pub(super) fn present(&mut self, id: usize) -> Result<Option<Values>> {
        let Some(bytes) = self.bytes.remove(&(id, StreamKind::Present)) else { return Ok(None) };
        self.decoder(plain(Kind::Boolean), ColumnEncoding::default(), &[(StreamKind::Data, bytes)]).map(Some)
    }

    pub(super) fn unsigned(&mut self, id: usize, stream: StreamKind) -> Result<Unsigned> {
        let bytes = self.bytes.remove(&(id, stream)).unwrap_or_default();
        self.codec.check(&bytes)?;
        let is_version_2 = self.encoding(id, Kind::Long)?.kind() == Encoding::DirectV2;
        Ok(Unsigned::new(Decompressor::new(bytes, self.codec.compression, Vec::new()), is_version_2))
    }

    /// The values of a column of a primitive type.
    pub(super) fn values(&mut self, id: usize, kind: Kind, data_type: &DataType) -> Result<Values> {
        let mut column = plain(kind);
        if let DataType::Decimal128(precision, scale) = *data_type {
            (column.precision, column.scale) = (Some(precision.into()), Some(scale as u32));
        }
        let kinds = [StreamKind::Data, StreamKind::Length, StreamKind::DictionaryData, StreamKind::Secondary];
        let streams: Vec<_> =
            kinds.into_iter().filter_map(|kind| Some((kind, self.bytes.remove(&(id, kind))?))).collect();
        self.decoder(column, self.encoding(id, kind)?, &streams)
    }

    fn encoding(&self, id: usize, kind: Kind) -> Result<ColumnEncoding> {
        let is_text = matches!(kind, Kind::String | Kind::Varchar | Kind::Char);
        let is_valid = |encoding: &&ColumnEncoding| match Encoding::try_from(encoding.kind.unwrap_or_default()) {
            Ok(Encoding::Direct | Encoding::DirectV2) => true,
            Ok(Encoding::Dictionary | Encoding::DictionaryV2) => {
                is_text && encoding.dictionary_size() as usize <= MAX_VALUES
            }
            Err(_) => false,
        };
        let encoding = self.footer.columns.get(id).filter(is_valid).cloned();
        encoding.ok_or_else(|| corrupt(format!("its ORC column number {id} has no valid encoding")))
    }

    fn decoder(&self, column: Type, encoding: ColumnEncoding, streams: &[(StreamKind, Bytes)]) -> Result<Values> {
        streams.iter().try_for_each(|(_, bytes)| self.codec.check(bytes))?;
        let mut file = self.codec.wrap(column, encoding, streams);
        let decoder = decode(|| {
            let metadata = read_metadata(&mut file)?;
            let stripe = Stripe::new(&mut file, &metadata, metadata.root_data_type(), &metadata.stripe_metadatas()[0])?;
            let column = &stripe.columns()[0];
            array_decoder_factory(column, &column.data_type().to_arrow_data_type(), &stripe)
        })?;
        Ok(Values(decoder))
    }
}

pub(super) struct Values(Box<dyn ArrayBatchDecoder>);

impl Values {
    /// An array of `length`, for whose nulls nothing is read.
    pub(super) fn next(&mut self, length: usize, nulls: Option<&NullBuffer>) -> Result<ArrayRef> {
        decode(|| self.0.next_batch(length, nulls))
    }
}
