//! Matches deletion vectors and position delete files with the data files of their partition.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use itertools::Itertools;

use super::Matched;
use crate::reserved::DELETE_FILE_PATH;
use crate::{Error, IndexedFile, Result, ScanFile};

/// `scope` has the positions of the partition's data files.
pub(super) fn attach(matched: &mut Matched, scope: &[usize], deletes: Vec<ScanFile>, use_bounds: bool) -> Result<()> {
    if deletes.is_empty() {
        return Ok(());
    }
    // A data file's rank is its place in the order of paths.
    let (positions, data): (Vec<usize>, Vec<&IndexedFile>) =
        scope.iter().map(|&at| (at, matched.data[at].file())).sorted_unstable_by_key(|(_, file)| &file.path).unzip();
    let (mut vectors, mut own, mut shared) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for delete in deletes {
        match reach(&delete, &data, use_bounds) {
            Reach::Several(ranks) => shared.push((ranks, delete)),
            Reach::One(rank) if data[rank].sequence_number > delete.file().sequence_number => {}
            Reach::One(rank) if delete.file().is_vector() => {
                if let Some(first) = vectors.insert(rank, delete.clone()) {
                    let (path, first, second) = (&data[rank].path, &first.file().path, &delete.file().path);
                    let reason = format!("the data file {path} has two deletion vectors, in {first} and {second}");
                    return Err(Error::CorruptSnapshot(reason));
                }
            }
            Reach::One(rank) => own.entry(rank).or_default().push(delete),
        }
    }
    let (shared, reached) = applicable(shared, &data, |rank| !vectors.contains_key(&rank));
    // A vector holds all the earlier position deletes of its data file, and replaces them.
    own.extend(vectors.into_iter().map(|(rank, vector)| (rank, vec![vector])));
    for (rank, files) in own {
        matched.add(Vec::new(), files, &[positions[rank]]);
    }
    matched.add(Vec::new(), shared, &reached.into_iter().map(|rank| positions[rank]).collect_vec());
    Ok(())
}

/// The data files that a delete file may name, by rank.
enum Reach {
    One(usize),
    Several(Range<usize>),
}

fn reach(delete: &ScanFile, data: &[&IndexedFile], use_bounds: bool) -> Reach {
    if let Some(path) = &delete.file().referenced_data_file {
        return data.binary_search_by(|file| file.path.cmp(path)).map_or(Reach::Several(0..0), Reach::One);
    }
    let (lower, upper) = match delete.index.recorded_bounds(DELETE_FILE_PATH, delete.position) {
        (Some(lower), Some(upper)) if lower > upper => (None, None),
        bounds if use_bounds => bounds,
        _ => (None, None),
    };
    let start = data.partition_point(|file| lower.is_some_and(|lower| file.path.as_bytes() < lower));
    // A writer may cut an upper bound without raising it, so it covers every path that starts with it.
    let is_covered = |path: &[u8]| upper.is_none_or(|upper| path <= upper || path.starts_with(upper));
    let end = data.partition_point(|file| is_covered(file.path.as_bytes()));
    match data.get(start..end) {
        Some([only]) if lower == upper && lower == Some(only.path.as_bytes()) => Reach::One(start),
        _ => Reach::Several(start..end.max(start)),
    }
}

/// The delete files that reach an `eligible` data file that is not newer than they are, and the ranks of those.
fn applicable(
    mut deletes: Vec<(Range<usize>, ScanFile)>,
    data: &[&IndexedFile],
    eligible: impl Fn(usize) -> bool,
) -> (Vec<ScanFile>, Vec<usize>) {
    deletes.sort_by_key(|(_, delete)| delete.file().sequence_number);
    let age = |rank: &usize| data[*rank].sequence_number;
    let mut newer = (0..data.len()).filter(|rank| eligible(*rank)).sorted_by_key(age).peekable();
    // Going from the oldest delete to the newest, each data file enters these once, and leaves `unreached` once.
    let (mut old_enough, mut unreached) = (BTreeSet::new(), BTreeSet::new());
    let (mut kept, mut reached) = (Vec::new(), Vec::new());
    for (ranks, delete) in deletes {
        while let Some(rank) = newer.next_if(|rank| age(rank) <= delete.file().sequence_number) {
            old_enough.insert(rank);
            unreached.insert(rank);
        }
        reached.extend(unreached.extract_if(ranks.clone(), |_| true));
        if old_enough.range(ranks).next().is_some() {
            kept.push(delete);
        }
    }
    (kept, reached)
}
