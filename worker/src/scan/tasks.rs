//! Divides files among workers and threads: large files are split, small ones packed.

use std::cmp::Reverse;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use calve_proto::plan::{FileTask, TableFile, file_task::Kind};

/// Opening a file costs about as much as reading this many bytes.
const OPEN_COST: u64 = 64 << 10;
pub(super) const PACK_BYTES: u64 = 2 << 20;
const PACK_FILES: usize = 16;

pub(super) fn weight(task: &FileTask) -> u64 {
    task.end.saturating_sub(task.start)
}

/// The indexes of the delete sets that may apply to a task.
pub(super) fn deletes(task: &FileTask) -> &[u32] {
    match &task.kind {
        Some(Kind::Data(file)) => &file.deletes,
        _ => &[],
    }
}

/// The path of a task's file as its manifest spells it.
pub fn recorded_path(task: &FileTask) -> &str {
    match &task.kind {
        Some(Kind::Data(TableFile { path: Some(path), .. })) => path,
        _ => &task.location,
    }
}

/// The size of task at which `threads` threads finish reading `bytes` at about the same time.
pub fn task_size(bytes: u64, threads: usize) -> u64 {
    (bytes / (threads.max(1) as u64 * 16)).clamp(1 << 20, 128 << 20)
}

/// Cuts a file into ranges of about `target` bytes, at its row groups if the manifest lists them.
///
/// The ranges cover the file without gap or overlap whatever the offsets say, and a reader takes the row groups whose
/// middle lies in its range, so each is read exactly once.
pub fn split(size: u64, row_groups: &[i64], target: u64) -> Vec<Range<u64>> {
    /// Without offsets a range may hold no row group at all, so few are worth making.
    const BLIND_SPLIT: u64 = 32 << 20;
    let cuts: Vec<u64> = match row_groups {
        [] => (0..size).step_by(target.max(BLIND_SPLIT) as usize).take(1 << 16).collect(),
        [_, later @ ..] => later.iter().filter_map(|&offset| u64::try_from(offset).ok()).collect(),
    };
    let mut ranges = Vec::new();
    let mut start = 0;
    for cut in cuts {
        if cut < size && cut.saturating_sub(start) >= target.max(1) {
            ranges.push(start..cut);
            start = cut;
        }
    }
    ranges.push(start..size);
    ranges
}

/// Groups neighbouring small tasks, which one stream then opens all at once.
pub(super) fn pack(tasks: &[FileTask], streams: usize) -> Vec<Range<usize>> {
    let most_files = tasks.len().div_ceil(streams.max(1)).min(PACK_FILES);
    let mut packs: Vec<Range<usize>> = Vec::new();
    let mut bytes = 0;
    for (index, task) in tasks.iter().enumerate() {
        bytes += weight(task);
        match packs.last_mut() {
            Some(pack) if bytes <= PACK_BYTES && pack.len() < most_files => pack.end += 1,
            _ => {
                packs.push(index..index + 1);
                bytes = weight(task);
            }
        }
    }
    packs
}

/// Gives each task to one of `workers`: the one that its path hashes to, so that caches stay warm and a change of
/// workers moves few tasks, unless that one would get more than its share of the bytes.
pub fn assign(tasks: &[FileTask], workers: &[&str]) -> Vec<Vec<FileTask>> {
    let cost = |task: &FileTask| weight(task) + OPEN_COST;
    let share = tasks.iter().map(cost).sum::<u64>() / workers.len().max(1) as u64;
    let most = share + share / 20;
    let mut largest_first: Vec<usize> = (0..tasks.len()).collect();
    largest_first.sort_by_cached_key(|&index| Reverse(cost(&tasks[index])));

    let seeds: Vec<u64> = workers.iter().map(hash).collect();
    let mut loads = vec![0; workers.len()];
    let mut assigned = vec![Vec::new(); workers.len()];
    for index in largest_first {
        let task = &tasks[index];
        let (cost, key) = (cost(task), hash((&task.location, task.start)));
        let affinity = |&worker: &usize| mix(key ^ seeds[worker]);
        let with_room = (0..workers.len()).filter(|&worker| loads[worker] + cost <= most);
        let least_loaded = || (0..workers.len()).min_by_key(|&worker| loads[worker]);
        if let Some(worker) = with_room.max_by_key(affinity).or_else(least_loaded) {
            loads[worker] += cost;
            assigned[worker].push(index);
        }
    }
    let in_order = |mut indexes: Vec<usize>| {
        indexes.sort_unstable();
        indexes.into_iter().map(|index| tasks[index].clone()).collect()
    };
    assigned.into_iter().map(in_order).collect()
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Makes each bit depend on all. It runs for every pair of a task and a worker, where a whole hash is too slow.
fn mix(bits: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let bits = bits.wrapping_mul(ODD);
    (bits ^ (bits >> 32)).wrapping_mul(ODD)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(sizes: impl IntoIterator<Item = u64>) -> Vec<FileTask> {
        let file = |(i, size)| FileTask { location: format!("/f{i}"), size, start: 0, end: size, kind: None };
        sizes.into_iter().enumerate().map(file).collect()
    }

    #[test]
    fn ranges_cover_a_file_once_whatever_its_offsets_say() {
        assert_eq!(split(100, &[4, 30, 35, 70], 20), [0..30, 30..70, 70..100]);
        for offsets in [&[][..], &[4], &[70, 30, 4], &[4, -1, 100, 500, 50, 50]] {
            for size in [100, 100 << 20] {
                let ranges = split(size, offsets, 20);
                assert_eq!((ranges[0].start, ranges[ranges.len() - 1].end), (0, size));
                assert!(ranges.windows(2).all(|pair| pair[0].end == pair[1].start && pair[0].start < pair[0].end));
            }
        }
        assert_eq!(split(100 << 20, &[], 20).len(), 4);
    }

    #[test]
    fn small_files_are_packed_and_large_ones_stand_alone() {
        assert_eq!(pack(&files([10, 10, 50 << 20, 10, 10]), 1), [0..2, 2..3, 3..5]);
        assert_eq!(pack(&files([10; 40]), 1), [0..16, 16..32, 32..40]);
        assert_eq!(pack(&files([10; 4]), 2), [0..2, 2..4]);
    }

    #[test]
    fn workers_get_equal_shares_and_keep_most_tasks_when_one_joins() {
        let tasks = files((0..400).map(|i| (1 + i % 7) << 20));
        let three = assign(&tasks, &["a", "b", "c"]);
        assert_eq!(three.iter().map(Vec::len).sum::<usize>(), 400);
        assert!(tasks.iter().all(|task| three.iter().any(|share| share.contains(task))));
        let total: u64 = tasks.iter().map(weight).sum();
        assert!(three.iter().all(|share| share.iter().map(weight).sum::<u64>() > total * 29 / 100));

        let four = assign(&tasks, &["a", "b", "c", "d"]);
        let kept: usize = (0..3).map(|i| four[i].iter().filter(|task| three[i].contains(task)).count()).sum();
        assert!(kept > 240, "only {kept} of 400 tasks stayed with their worker");
    }
}
