//! The column metrics of a manifest's files, gathered field by field and packed into few bytes.

use std::collections::HashMap;

use crate::manifest::MetricMaps;

/// The empty cells that an index may have beyond one for each that is filled.
const FREE_PADDING: usize = 1 << 20;
/// Stands for a count or a length that was not recorded.
const UNKNOWN: i64 = -1;

/// One field's metrics for every file, up to the last that has any. Counts are negative where they are unknown.
#[derive(Debug)]
pub(super) struct Column {
    pub(super) sizes: Numbers,
    pub(super) value_counts: Numbers,
    pub(super) null_counts: Numbers,
    pub(super) nan_counts: Numbers,
    pub(super) lower: Bounds,
    pub(super) upper: Bounds,
}

impl Column {
    pub(super) fn memory_size(&self) -> usize {
        let counts = [&self.sizes, &self.value_counts, &self.null_counts, &self.nan_counts].map(|it| it.bytes.len());
        size_of::<Self>() + counts.iter().sum::<usize>() + self.lower.memory_size() + self.upper.memory_size()
    }
}

/// Each is its distance from the least, in as many bytes as the greatest needs: in none, if all are equal.
#[derive(Debug)]
pub(super) struct Numbers {
    len: usize,
    least: i64,
    width: usize,
    /// With room after the last, so that any can be read as eight bytes.
    bytes: Box<[u8]>,
}

impl Numbers {
    fn new(numbers: impl ExactSizeIterator<Item = i64> + Clone) -> Self {
        let (least, greatest) = numbers.clone().fold((i64::MAX, i64::MIN), |(a, b), n| (a.min(n), b.max(n)));
        let (len, width) = (numbers.len(), 8 - greatest.abs_diff(least).leading_zeros() as usize / 8);
        let mut bytes = Vec::new();
        if width > 0 {
            bytes = vec![0; len * width + 8];
            for (position, number) in numbers.enumerate() {
                bytes[position * width..][..8].copy_from_slice(&number.abs_diff(least).to_le_bytes());
            }
        }
        Self { len, least, width, bytes: bytes.into() }
    }

    #[inline(always)]
    pub(super) fn get(&self, position: usize) -> i64 {
        if position >= self.len {
            return UNKNOWN;
        }
        let Some(word) = self.bytes[position * self.width..].first_chunk() else { return self.least };
        self.least.wrapping_add_unsigned(u64::from_le_bytes(*word) & (u64::MAX >> (64 - 8 * self.width)))
    }
}

#[derive(Debug)]
pub(super) struct Bounds {
    lengths: Numbers,
    /// Needless where all have one length.
    starts: Option<Numbers>,
    bytes: Box<[u8]>,
}

impl Bounds {
    fn new<'a>(bounds: impl ExactSizeIterator<Item = Option<&'a [u8]>> + Clone) -> Self {
        let lengths = Numbers::new(bounds.clone().map(|bound| bound.map_or(UNKNOWN, |bound| bound.len() as i64)));
        let mut bytes = Vec::with_capacity(bounds.clone().flatten().map(<[u8]>::len).sum());
        let append = |bound: Option<&[u8]>| {
            let start = bytes.len() as i64;
            bytes.extend_from_slice(bound.unwrap_or_default());
            start
        };
        let starts: Vec<i64> = bounds.map(append).collect();
        Self { starts: (lengths.width > 0).then(|| Numbers::new(starts.iter().copied())), lengths, bytes: bytes.into() }
    }

    #[inline(always)]
    pub(super) fn get(&self, position: usize) -> Option<&[u8]> {
        let length = usize::try_from(self.lengths.get(position)).ok()?;
        let start = self.starts.as_ref().map_or(position * length, |starts| starts.get(position) as usize);
        self.bytes.get(start..start + length)
    }

    fn memory_size(&self) -> usize {
        self.lengths.bytes.len() + self.starts.as_ref().map_or(0, |starts| starts.bytes.len()) + self.bytes.len()
    }
}

/// One field's metrics for one file, in the order of [`MetricMaps`].
#[derive(Clone, Copy, PartialEq)]
struct Cell {
    counts: [i64; 4],
    /// The start and the end in [`ColumnsBuilder::bounds`].
    bounds: [Option<(u32, u32)>; 2],
}

const EMPTY: Cell = Cell { counts: [UNKNOWN; 4], bounds: [None; 2] };

pub(super) struct ColumnsBuilder {
    fields: Vec<(i32, Vec<Cell>)>,
    positions: HashMap<i32, usize>,
    /// The position of the field that was last written to. Writers list the fields in the same order each time.
    last: usize,
    bounds: Vec<u8>,
    /// For each file, whether it is known to have rows.
    has_rows: Vec<bool>,
    /// How many empty cells may yet be made. Metrics that need more are left unknown, which is always safe, so that
    /// files with ever new field ids cannot take memory in proportion to the square of their number.
    padding: usize,
}

impl ColumnsBuilder {
    pub(super) fn new() -> Self {
        let (fields, positions) = (Vec::new(), HashMap::new());
        Self { fields, positions, last: 0, bounds: Vec::new(), has_rows: Vec::new(), padding: FREE_PADDING }
    }

    /// Takes the metrics of one more file.
    pub(super) fn push(&mut self, maps: &MetricMaps, record_count: i64) {
        for (kind, map) in maps.counts().into_iter().enumerate() {
            for &(id, count) in map {
                if let Some(cell) = self.cell(id) {
                    cell.counts[kind] = count.max(UNKNOWN);
                }
            }
        }
        for (kind, map) in maps.bounds().into_iter().enumerate() {
            for (id, bound) in map {
                let start = u32::try_from(self.bounds.len()).ok();
                self.bounds.extend_from_slice(bound);
                let end = u32::try_from(self.bounds.len()).ok();
                if let Some(cell) = self.cell(id) {
                    cell.bounds[kind] = start.zip(end);
                }
            }
        }
        self.has_rows.push(record_count > 0);
    }

    /// That of a field, for the file that is being pushed.
    #[inline(always)]
    fn cell(&mut self, id: i32) -> Option<&mut Cell> {
        let next = if self.last + 1 < self.fields.len() { self.last + 1 } else { 0 };
        self.last = if self.fields.get(next).is_some_and(|field| field.0 == id) { next } else { self.position(id) };
        let (cells, file) = (&mut self.fields[self.last].1, self.has_rows.len());
        if cells.len() <= file {
            self.padding = self.padding.checked_sub(file - cells.len())? + 1;
            cells.resize(file + 1, EMPTY);
        }
        cells.last_mut()
    }

    fn position(&mut self, id: i32) -> usize {
        *self.positions.entry(id).or_insert_with(|| {
            self.fields.push((id, Vec::new()));
            self.fields.len() - 1
        })
    }

    pub(super) fn finish(self) -> HashMap<i32, Column> {
        let pack = |(id, mut cells): (i32, Vec<Cell>)| {
            for (cell, has_rows) in cells.iter_mut().zip(&self.has_rows) {
                // The file lacks such a column, and its rows get a default or a partition value.
                if matches!(cell.counts, [_, 0, ..]) && *has_rows {
                    *cell = EMPTY;
                }
            }
            let cells = &cells[..=cells.iter().rposition(|cell| *cell != EMPTY)?];
            let [sizes, value_counts, null_counts, nan_counts] =
                [0, 1, 2, 3].map(|kind| Numbers::new(cells.iter().map(|cell| cell.counts[kind])));
            let bound = |(start, end): (u32, u32)| &self.bounds[start as usize..end as usize];
            let [lower, upper] = [0, 1].map(|kind| Bounds::new(cells.iter().map(|cell| cell.bounds[kind].map(bound))));
            Some((id, Column { sizes, value_counts, null_counts, nan_counts, lower, upper }))
        };
        self.fields.into_iter().filter_map(pack).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_values_read_back_as_they_were() {
        for (numbers, width) in [([7, 7, 7], 0), ([254, -1, 0], 1), ([255, -1, 0], 2), ([i64::MAX, -1, i64::MAX], 8)] {
            let packed = Numbers::new(numbers.into_iter());
            assert_eq!(([0, 1, 2].map(|at| packed.get(at)), packed.get(3), packed.width), (numbers, UNKNOWN, width));
        }
        let (a, bc, de): (&[u8], &[u8], &[u8]) = (b"a", b"bc", b"de");
        for bounds in
            [[Some(bc), Some(de), Some(bc)], [Some(a), None, Some(de)], [Some(&a[..0]), Some(a), None], [None; 3]]
        {
            let packed = Bounds::new(bounds.into_iter());
            assert_eq!(([0, 1, 2].map(|at| packed.get(at)), packed.get(3)), (bounds, None));
        }
    }
}
