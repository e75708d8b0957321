//! Keeps columns of row groups decoded, in the half of the memory limit that operators are not using.
//!
//! A column is kept only when it is read for the second time, and only in place of one that has been idle for longer
//! than that took. So neither a single pass nor a table larger than the cache pushes out what is in use.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashlink::LruCache;
use parking_lot::Mutex;

use crate::scan::packed::Packed;

/// What an entry takes beside its values.
const ENTRY_BYTES: usize = 256;
/// One reading of a column is remembered for so many bytes of the limit, and takes some eighty.
const BYTES_PER_READING: usize = 8 << 10;
const MOST_READINGS: usize = 1 << 20;

/// A digest of all that decides a column's values in one file, and a row group.
pub(super) type Key = (u128, usize);

#[derive(Debug)]
pub(crate) struct ColumnCache {
    half_of_limit: usize,
    reserved_by_operators: AtomicUsize,
    /// Of all columns alive, also those that are being decoded, or still read after their eviction.
    bytes: Arc<AtomicUsize>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    clock: u64,
    /// With the time of the last use.
    kept: LruCache<Key, (u64, Arc<Column>)>,
    /// When columns that are not kept were last decoded. Nothing for those that are too large [`together`].
    readings: LruCache<Key, Option<u64>>,
}

/// A column of a row group, batch by batch.
#[derive(Debug)]
pub(super) struct Column {
    pub(super) pieces: Vec<Packed>,
    pub(super) bytes: usize,
    total: Arc<AtomicUsize>,
}

impl Column {
    pub(super) fn push(&mut self, piece: Packed) {
        let bytes = piece.bytes() + if self.pieces.is_empty() { ENTRY_BYTES } else { 0 };
        self.total.fetch_add(bytes, Relaxed);
        self.bytes += bytes;
        self.pieces.push(piece);
    }
}

impl Drop for Column {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

impl ColumnCache {
    pub(crate) fn new(memory_limit: usize) -> Self {
        let readings = LruCache::new((memory_limit / BYTES_PER_READING).min(MOST_READINGS));
        let state = Mutex::new(State { clock: 0, kept: LruCache::new_unbounded(), readings });
        Self { half_of_limit: memory_limit / 2, reserved_by_operators: 0.into(), bytes: Arc::default(), state }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    fn capacity(&self) -> usize {
        self.half_of_limit.saturating_sub(self.reserved_by_operators.load(Relaxed))
    }

    /// The most that the columns read from one row group may take.
    pub(super) fn most_per_group(&self) -> usize {
        self.half_of_limit / 16
    }

    pub(crate) fn give_way_to(&self, reserved_by_operators: usize) {
        self.reserved_by_operators.store(reserved_by_operators, Relaxed);
        self.make_room();
    }

    /// Says whether the columns that are still alive fit.
    pub(super) fn make_room(&self) -> bool {
        while self.bytes() > self.capacity() {
            let Some(_idlest) = self.state.lock().kept.remove_lru() else { return false };
        }
        true
    }

    /// Whether these columns of one row group are all kept, or with `may_fill` are worth keeping now.
    pub(super) fn serves(&self, keys: &[Key], may_fill: bool) -> bool {
        let state = self.state.lock();
        let missing: Vec<_> = keys.iter().filter(|key| !state.kept.contains_key(key)).collect();
        let readings = missing.iter().filter_map(|key| state.readings.peek(key).copied()).collect::<Option<Vec<_>>>();
        let Some(readings) = readings.filter(|_| may_fill && !missing.is_empty()) else { return missing.is_empty() };
        if state.readings.peek(&together(keys)) == Some(&None) {
            return false;
        }
        let has_room = self.bytes() + self.most_per_group() <= self.capacity();
        let idlest = state.kept.iter().next().map(|(_, (used, _))| used);
        let is_in_more_use = idlest.zip(readings.iter().min()).is_some_and(|(idlest, read)| idlest < read);
        let unread = missing.len() - readings.len();
        unread <= keys.len() / 2 && (has_room || is_in_more_use)
    }

    pub(super) fn note_decoded(&self, keys: &[Key]) {
        let mut state = self.state.lock();
        state.clock += 1;
        let now = state.clock;
        for key in keys {
            if !state.kept.contains_key(key) && state.readings.get(key) != Some(&None) {
                state.readings.insert(*key, Some(now));
            }
        }
    }

    pub(super) fn note_too_large(&self, keys: &[Key]) {
        self.state.lock().readings.insert(together(keys), None);
    }

    pub(super) fn get(&self, key: &Key) -> Option<Arc<Column>> {
        let mut state = self.state.lock();
        state.clock += 1;
        let now = state.clock;
        let (used, column) = state.kept.get_mut(key)?;
        *used = now;
        Some(Arc::clone(column))
    }

    pub(super) fn empty_column(&self) -> Column {
        Column { pieces: Vec::new(), bytes: 0, total: Arc::clone(&self.bytes) }
    }

    pub(super) fn keep(&self, key: Key, column: Column) -> Arc<Column> {
        let (column, mut state) = (Arc::new(column), self.state.lock());
        let now = state.clock;
        state.readings.remove(&key);
        state.kept.insert(key, (now, Arc::clone(&column)));
        column
    }
}

/// A key for a set of columns of one row group. That of a single column is its own.
fn together(keys: &[Key]) -> Key {
    keys.iter().fold((0, 0), |(sum, _), &(digest, group)| (sum.wrapping_add(digest), group))
}

#[cfg(test)]
mod tests {
    use arrow::array::Float64Array;

    use super::*;

    const LIMIT: usize = 2 << 20;

    /// Reads columns of 16 KiB as a scan does, and counts those that were kept.
    fn scan(cache: &ColumnCache, table: u128, groups: usize) -> usize {
        let read = |&group: &usize| {
            let key = (table, group);
            if !cache.serves(&[key], true) {
                cache.note_decoded(&[key]);
            } else if cache.get(&key).is_some() {
                return true;
            } else {
                let mut column = cache.empty_column();
                column.push(Packed::Plain(Arc::new(Float64Array::from(vec![0.0; 2048]))));
                assert!(cache.make_room());
                cache.keep(key, column);
            }
            false
        };
        (0..groups).filter(read).count()
    }

    #[test]
    fn what_is_in_use_stays_through_a_single_pass_and_goes_when_it_is_idle() {
        let cache = ColumnCache::new(LIMIT);
        assert_eq!([(); 3].map(|()| scan(&cache, 1, 50)), [0, 0, 50]);
        assert_eq!((scan(&cache, 2, 150), scan(&cache, 1, 50)), (0, 50));
        assert_eq!([(); 3].map(|()| scan(&cache, 3, 50)), [0, 0, 50]);
    }

    #[test]
    fn a_table_larger_than_the_cache_keeps_a_part_there() {
        let cache = ColumnCache::new(LIMIT);
        let hits = [(); 5].map(|()| scan(&cache, 1, 150));
        assert!(hits[2..].iter().all(|&hits| hits > 50) && cache.bytes() <= LIMIT / 2, "{hits:?}");
    }

    #[test]
    fn operators_take_its_memory() {
        let cache = ColumnCache::new(LIMIT);
        assert_eq!([(); 2].map(|()| scan(&cache, 1, 50)), [0, 0]);
        cache.give_way_to(LIMIT / 4);
        assert!((LIMIT / 5..=LIMIT / 4).contains(&cache.bytes()));
        cache.give_way_to(LIMIT / 2);
        assert_eq!((cache.bytes(), scan(&cache, 1, 50)), (0, 0));
    }
}
