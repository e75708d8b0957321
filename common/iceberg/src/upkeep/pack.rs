//! Packs a partition's small and flawed files into bins, each of which becomes one file.

use itertools::Itertools;

use super::{Aim, Goal, Job, bytes_of};
use crate::ScanFile;

/// It bounds the size of a plan, and of the commit.
const MOST_FILES: usize = 10_000;

/// A bin takes files in the order given. In a clustered table it skips none, or the new file would overlap that one.
pub(super) fn jobs(
    goal: &Goal<'_>,
    files: &[&ScanFile],
    is_clustered: bool,
    is_flawed: impl Fn(&ScanFile) -> bool,
) -> Vec<Job> {
    let (mut bins, mut room) = (Vec::<Vec<&ScanFile>>::new(), None);
    for &file in files {
        let size = bytes_of([file]);
        if !is_flawed(file) && (goal.aim == Aim::Filters || !goal.is_small(file)) {
            room = room.filter(|_| !is_clustered);
            continue;
        }
        match (bins.last_mut(), room.and_then(|room: u64| room.checked_sub(size))) {
            (Some(bin), Some(left)) if bin.len() < MOST_FILES && goal.aim != Aim::Filters => {
                bin.push(file);
                room = Some(left);
            }
            _ => {
                bins.push(vec![file]);
                room = goal.target_size.checked_sub(size);
            }
        }
    }
    let mut jobs = Vec::new();
    while let Some(mut bin) = bins.pop() {
        let largest =
            bin.iter().enumerate().filter(|(_, it)| !is_flawed(it)).map(|(at, it)| (bytes_of([*it]), at)).max();
        match largest {
            Some(_) if bin.len() == 1 => {}
            Some((size, at)) if goal.outweighs(size, bytes_of(bin.iter().copied()) - size) => {
                bin.remove(at);
                bins.extend(is_clustered.then(|| bin.split_off(at)));
                bins.push(bin);
            }
            _ if bin.is_empty() => {}
            _ => {
                let run = bin.iter().map(|file| goal.run_of(file)).all_equal_value().ok().flatten();
                jobs.push(Job { files: bin.into_iter().cloned().collect(), run, reclusters: false });
            }
        }
    }
    jobs
}
