//! ORC data and delete files, read stripe by stripe.
//!
//! `orc-rust` decompresses and decodes the streams, but is not shown the file. It hides the attributes of types,
//! allocates by unchecked lengths, follows a cycle among types, and takes a damaged stream of nulls for no nulls.

mod column;
mod schema;
mod streams;
mod tail;
#[cfg(test)]
mod tests;
mod timestamp;
mod unsigned;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{Fields, Schema};
use datafusion::common::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use orc_rust::proto::StripeFooter;
use orc_rust::proto::stream::Kind;

use self::column::ColumnReader;
use self::schema::Column;
use self::streams::Streams;
use self::tail::{Stripe, Tail};
use super::input::{Input, corrupt};
use super::{Object, Run, Sequential};
use crate::batch_of;

struct OrcFile {
    input: Input,
    tail: Tail,
    columns: Vec<Column>,
    fields: Fields,
}

pub(in crate::scan) async fn open(object: Object) -> Result<Box<dyn Sequential>> {
    let input = Input::open(object).await?;
    let tail = Tail::read(&input).await?;
    let columns = schema::columns(&tail.types)?;
    let fields = columns.iter().map(|column| Arc::clone(&column.field)).collect();
    Ok(Box::new(OrcFile { input, tail, columns, fields }))
}

impl Sequential for OrcFile {
    fn fields(&self) -> &Fields {
        &self.fields
    }

    fn rows(&self) -> Option<u64> {
        Some(self.tail.rows)
    }

    fn read(
        self: Box<Self>,
        columns: &[usize],
        bytes: Range<u64>,
        batch_size: usize,
    ) -> BoxStream<'static, Result<Run>> {
        let stripes: Vec<_> =
            self.tail.stripes.iter().filter(|it| bytes.contains(&it.streams.start)).cloned().collect();
        let (file, columns): (Arc<Self>, Arc<[usize]>) = (self.into(), columns.into());
        let read = move |stripe| Arc::clone(&file).read_stripe(stripe, Arc::clone(&columns), batch_size.max(1));
        stream::iter(stripes).then(read).try_flatten().boxed()
    }
}

impl OrcFile {
    async fn read_stripe(
        self: Arc<Self>,
        stripe: Stripe,
        wanted: Arc<[usize]>,
        batch_size: usize,
    ) -> Result<BoxStream<'static, Result<Run>>> {
        let schema = Arc::new(Schema::new(self.fields.clone()).project(&wanted)?);
        let columns: Vec<_> = wanted.iter().filter_map(|&index| self.columns.get(index)).collect();
        let mut readers = Vec::new();
        if !columns.is_empty() && !stripe.rows.is_empty() {
            let mut streams = self.fetch(&stripe, &columns).await?;
            readers = columns.iter().map(|column| ColumnReader::new(column, &mut streams)).collect::<Result<_>>()?;
        }
        let end = stripe.rows.end;
        let runs = stripe.rows.step_by(batch_size).map(move |position| {
            let rows = (end - position).min(batch_size as u64) as usize;
            let arrays = readers.iter_mut().map(|reader| reader.next(rows, None)).collect::<Result<_>>()?;
            Ok(Run { position, batch: batch_of(Arc::clone(&schema), arrays, rows)? })
        });
        Ok(stream::iter(runs).boxed())
    }

    /// The streams that hold the values of `columns`, which ascend.
    async fn fetch(&self, stripe: &Stripe, columns: &[&Column]) -> Result<Streams> {
        let footer: StripeFooter = self.tail.codec.message(self.input.fetch(stripe.footer.clone()).await?)?;
        let is_wanted = |id| {
            let after = columns.partition_point(|column| column.ids.end <= id);
            columns.get(after).is_some_and(|column| column.ids.contains(&id))
        };
        let kinds = [Kind::Present, Kind::Data, Kind::Length, Kind::DictionaryData, Kind::Secondary];
        let (mut names, mut ranges, mut start) = (Vec::new(), Vec::new(), stripe.streams.start);
        for stream in &footer.streams {
            let (id, end) = (stream.column() as usize, start.saturating_add(stream.length()));
            // The accessor would turn a kind that it does not know into `Present`.
            let kind = kinds.into_iter().find(|&kind| stream.kind.unwrap_or_default() == kind as i32);
            if let Some(kind) = kind.filter(|_| is_wanted(id)) {
                names.push((id, kind));
                ranges.push(start..end);
            }
            start = end;
        }
        if start != stripe.streams.end {
            return Err(corrupt("the streams of an ORC stripe do not add up to its length"));
        }
        let bytes: HashMap<_, _> = names.into_iter().zip(self.input.fetch_all(&ranges).await?).collect();
        if bytes.len() != ranges.len() {
            return Err(corrupt("an ORC stripe lists a stream twice"));
        }
        Ok(Streams { codec: self.tail.codec, footer, bytes })
    }
}
