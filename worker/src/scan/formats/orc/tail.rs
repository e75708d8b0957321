//! The end of an ORC file, which says where everything else is.

use std::ops::Range;

use datafusion::common::Result;
use orc_rust::proto::{CompressionKind, Footer, PostScript, Type};
use prost_orc::Message;

use super::streams::{Codec, MAX_FOOTER_BYTES};
use crate::scan::formats::input::{Input, corrupt, unsupported};

const MAGIC: &str = "ORC";
/// Most footers come with the first request.
const FIRST_FETCH_BYTES: u64 = 64 << 10;

pub(super) struct Tail {
    pub(super) codec: Codec,
    pub(super) types: Vec<Type>,
    pub(super) stripes: Vec<Stripe>,
    pub(super) rows: u64,
}

#[derive(Clone)]
pub(super) struct Stripe {
    pub(super) streams: Range<u64>,
    pub(super) footer: Range<u64>,
    /// Positions in the file.
    pub(super) rows: Range<u64>,
}

impl Tail {
    pub(super) async fn read(input: &Input) -> Result<Self> {
        let fetched = input.size.saturating_sub(FIRST_FETCH_BYTES);
        let mut bytes = input.fetch(fetched..input.size).await?;
        let (postscript, before) = postscript(&bytes).ok_or_else(|| corrupt("it does not end as an ORC file does"))?;
        bytes.truncate(before);
        if let [major @ (1..), minor, ..] = postscript.version[..] {
            return Err(unsupported(format!("version {major}.{minor} of ORC")));
        }
        let compression = postscript.compression.unwrap_or_default();
        let kind = CompressionKind::try_from(compression);
        let kind = kind.map_err(|_| unsupported(format!("the ORC compression with number {compression}")))?;
        let codec = Codec::new(kind, postscript.compression_block_size)?;

        let (end, length) = (fetched + before as u64, postscript.footer_length());
        let start = end.checked_sub(length).filter(|_| length <= MAX_FOOTER_BYTES);
        let start = start.ok_or_else(|| corrupt(format!("its ORC footer is said to have {length} bytes")))?;
        let footer: Footer = codec.message(match start.checked_sub(fetched) {
            Some(start) => bytes.slice(start as usize..),
            None => input.fetch(start..end).await?,
        })?;
        // Without its key, an encrypted column reads as masked values.
        if footer.encryption.as_ref().is_some_and(|encryption| !encryption.variants.is_empty()) {
            return Err(unsupported("an ORC file with encrypted columns"));
        }
        let stripes = stripes(&footer, start).ok_or_else(|| corrupt("its ORC stripes do not fit its size or rows"))?;
        Ok(Self { codec, stripes, rows: footer.number_of_rows(), types: footer.types })
    }
}

/// Also gives the number of bytes before it.
fn postscript(bytes: &[u8]) -> Option<(PostScript, usize)> {
    let (&length, rest) = bytes.split_last()?;
    let start = rest.len().checked_sub(length.into())?;
    PostScript::decode(&rest[start..]).ok().filter(|script| script.magic() == MAGIC).map(|script| (script, start))
}

/// Stripes must follow each other, end by `limit`, and hold the file's rows.
fn stripes(footer: &Footer, limit: u64) -> Option<Vec<Stripe>> {
    let (mut stripes, mut end, mut rows) = (Vec::new(), MAGIC.len() as u64, 0u64);
    for stripe in &footer.stripes {
        let start = Some(stripe.offset()).filter(|&start| start >= end)?;
        let middle = start.checked_add(stripe.index_length())?.checked_add(stripe.data_length())?;
        let first_row = rows;
        (end, rows) = (middle.checked_add(stripe.footer_length())?, rows.checked_add(stripe.number_of_rows())?);
        stripes.push(Stripe { streams: start..middle, footer: middle..end, rows: first_row..rows });
    }
    (end <= limit && rows == footer.number_of_rows()).then_some(stripes)
}
