//! The six maps of column metrics in a manifest's entry, read into buffers that serve one entry after another.

use std::ops::Range;

use super::{ColumnMetrics, Metrics};
use crate::Result;
use crate::avro::{Decoder, Shape};

#[derive(Default)]
pub(crate) struct MetricMaps {
    /// Sizes, and the numbers of values, of nulls and of NaNs, by field id.
    counts: [Vec<(i32, i64)>; 4],
    /// Where in `bytes` the lower and the upper bounds are.
    bounds: [Vec<(i32, Range<usize>)>; 2],
    bytes: Vec<u8>,
}

impl MetricMaps {
    pub(super) fn clear(&mut self) {
        self.counts.iter_mut().for_each(Vec::clear);
        self.bounds.iter_mut().for_each(Vec::clear);
        self.bytes.clear();
    }

    /// Reads a field of a data file, if it is one of the maps.
    pub(super) fn read(&mut self, decoder: &mut Decoder, field_id: i32, shape: &Shape) -> Option<Result<()>> {
        let Self { counts: [sizes, values, nulls, nans], bounds: [lower, upper], bytes } = self;
        let count = |decoder: &mut Decoder, shape: &Shape| decoder.long(shape);
        let bound = |decoder: &mut Decoder, shape: &Shape| {
            Ok(decoder.bytes(shape)?.map(|bound| {
                bytes.extend_from_slice(bound);
                bytes.len() - bound.len()..bytes.len()
            }))
        };
        Some(match field_id {
            108 => read_map(decoder, shape, 117, count, sizes),
            109 => read_map(decoder, shape, 119, count, values),
            110 => read_map(decoder, shape, 121, count, nulls),
            137 => read_map(decoder, shape, 138, count, nans),
            125 => read_map(decoder, shape, 126, bound, lower),
            128 => read_map(decoder, shape, 129, bound, upper),
            _ => return None,
        })
    }

    pub(crate) fn counts(&self) -> [&[(i32, i64)]; 4] {
        self.counts.each_ref().map(Vec::as_slice)
    }

    pub(crate) fn bounds(&self) -> [impl Iterator<Item = (i32, &[u8])>; 2] {
        self.bounds.each_ref().map(|map| map.iter().map(|(id, at)| (*id, &self.bytes[at.clone()])))
    }

    pub(super) fn to_metrics(&self) -> Metrics {
        type Member<T> = fn(&mut ColumnMetrics) -> &mut Option<T>;
        let counts: [Member<i64>; 4] =
            [|it| &mut it.size, |it| &mut it.value_count, |it| &mut it.null_count, |it| &mut it.nan_count];
        let bounds: [Member<Vec<u8>>; 2] = [|it| &mut it.lower_bound, |it| &mut it.upper_bound];
        let mut metrics = Metrics::default();
        for (map, member) in self.counts().into_iter().zip(counts) {
            map.iter().for_each(|(id, count)| *member(metrics.entry(*id)) = Some(*count));
        }
        for (map, member) in self.bounds().into_iter().zip(bounds) {
            map.for_each(|(id, bound)| *member(metrics.entry(id)) = Some(bound.to_vec()));
        }
        metrics
    }
}

fn read_map<T>(
    decoder: &mut Decoder,
    shape: &Shape,
    key_id: i32,
    mut read: impl FnMut(&mut Decoder, &Shape) -> Result<Option<T>>,
    pairs: &mut Vec<(i32, T)>,
) -> Result<()> {
    decoder.array(shape, |decoder, pair| {
        let (mut key, mut value) = (None, None);
        match pair {
            // As the specification has it. Most of a manifest is such pairs.
            Shape::Record(fields)
                if let [(first, Shape::Int), (second, shape)] = &fields[..]
                    && (*first, *second) == (key_id, key_id + 1) =>
            {
                (key, value) = (decoder.int(&Shape::Int)?, read(decoder, shape)?);
            }
            _ => decoder.record(pair, |decoder, id, shape| match id {
                _ if id == key_id => decoder.int(shape).map(|read| key = read),
                _ if id == key_id + 1 => read(decoder, shape).map(|read| value = read),
                _ => decoder.skip(shape),
            })?,
        }
        if let Some(pair) = key.zip(value) {
            pairs.push(pair);
        }
        Ok(())
    })
}
