//! Finds the files of a partition whose keys overlap, and which are worth sorting together.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;

use super::overlap::{Span, spans};
use super::{Aim, Goal, Job, bytes_of};
use crate::ScanFile;
use crate::file_name::Run;

/// One writer sorts up to so many files of the target size, or so many bytes if that is more. For a statement it
/// sorts that many times more.
const MOST_TARGETS: u64 = 8;
const LEAST_LIMIT: u64 = 1 << 30;
/// What is too large for one sort is sorted in parts, at most this often. Parts of a curve gain nothing from meeting.
const MOST_LEVELS: u8 = 3;
const MOST_LEVELS_OF_CURVE: u8 = 1;

struct Member<'a> {
    file: &'a ScanFile,
    /// Or else the file's position, for one that is a run by itself.
    run: Result<Run, usize>,
    /// One for each key that counts.
    spans: Vec<Span>,
}

impl Member<'_> {
    fn level(&self) -> u8 {
        self.run.map_or(0, |run| run.level)
    }
}

type Group<'a> = Vec<&'a Member<'a>>;

fn size(group: &[&Member<'_>]) -> u64 {
    bytes_of(group.iter().map(|member| member.file))
}

fn has_several_runs(group: &[&Member<'_>]) -> bool {
    !group.iter().map(|member| member.run).all_equal()
}

/// Adds a job for each group of overlapping files, and gives the other files, with neighbours next to each other.
pub(super) fn take_overlapping<'a>(goal: &Goal<'_>, files: &[&'a ScanFile], jobs: &mut Vec<Job>) -> Vec<&'a ScanFile> {
    let (schema, order) = (goal.metadata.current_schema(), goal.metadata.default_sort_order());
    let keys = order.fields.iter().take(if goal.is_curved { usize::MAX } else { 1 });
    let by_key = keys.map(|key| spans(files, schema, key.source_id, &key.transform)).collect_vec();
    let member = |(at, &file)| Member {
        file,
        run: goal.run_of(file).ok_or(at),
        spans: by_key.iter().map(|spans| spans[at]).collect(),
    };
    let members = files.iter().enumerate().map(member).collect_vec();

    let limit = goal.target_size.saturating_mul(MOST_TARGETS).max(LEAST_LIMIT);
    let limit = if goal.aim == Aim::Thorough { limit.saturating_mul(MOST_TARGETS) } else { limit };
    let most_levels = if goal.is_curved { MOST_LEVELS_OF_CURVE } else { MOST_LEVELS };
    // Each with whether it is only a part of what overlaps.
    let (mut open, mut taken) = (vec![(members.iter().collect_vec(), false)], HashSet::new());
    while let Some((candidates, is_part)) = open.pop() {
        for mut group in overlapping(candidates, goal.is_curved) {
            let bytes = size(&group);
            let runs = group.iter().copied().into_group_map_by(|member| member.run).into_values();
            let in_order = runs.chain([apart(&group)]).max_by_key(|part| size(part)).unwrap_or_default();
            if goal.outweighs(size(&in_order), bytes - size(&in_order)) {
                let paths: HashSet<_> = in_order.iter().map(|member| &member.file.file().path).collect();
                group.retain(|member| !paths.contains(&member.file.file().path));
                open.push((group, is_part));
            } else if bytes <= limit {
                let level = group.iter().map(|it| it.level()).fold(0, u8::max).saturating_add(is_part.into());
                let run = Some(Run { id: rand::random::<u64>() >> 16, order_id: order.order_id, level });
                taken.extend(group.iter().map(|member| &member.file.file().path));
                jobs.push(Job { files: group.iter().map(|it| it.file.clone()).collect(), run, reclusters: true });
            } else if group.iter().any(|member| member.level() >= most_levels) {
                group.retain(|member| member.level() < most_levels);
                open.push((group, is_part));
            } else {
                open.extend(parts(group, limit).into_iter().map(|part| (part, true)));
            }
        }
    }
    let mut rest = members.iter().filter(|member| !taken.contains(&member.file.file().path)).collect_vec();
    // The files of a run were written in the order of the curve.
    rest.sort_by_key(|member| if goal.is_curved { (Some(member.run), (0, 0)) } else { (None, member.spans[0]) });
    rest.into_iter().map(|member| member.file).collect()
}

/// The groups in which files of different runs overlap. Along a curve nearly all do in some key, so that is one group.
fn overlapping(members: Group<'_>, is_curved: bool) -> Vec<Group<'_>> {
    let keys = members.first().map_or(0, |member| member.spans.len());
    let mut chains = (0..keys).flat_map(|key| chains(members.clone(), key)).filter(|chain| has_several_runs(chain));
    if is_curved { chains.next().map(|_| members.clone()).into_iter().collect() } else { chains.collect() }
}

/// The largest files, as far as their first keys do not overlap: those of a table that was loaded in order.
fn apart<'a>(group: &[&'a Member<'a>]) -> Group<'a> {
    let (mut spans, mut members) = (BTreeSet::<Span>::new(), group.to_vec());
    members.sort_by_key(|member| Reverse(size(&[member])));
    members.retain(|member| {
        let (lower, upper) = member.spans[0];
        let is_apart = spans.range(..(upper, 0)).next_back().is_none_or(|before| before.1 <= lower);
        spans.extend(is_apart.then_some((lower, upper)));
        is_apart
    });
    members
}

/// Divides files at the values of a key that none spans.
fn chains(mut members: Group<'_>, key: usize) -> Vec<Group<'_>> {
    members.sort_by_key(|member| member.spans[key]);
    let (mut chains, mut reached) = (Vec::<Group<'_>>::new(), 0);
    for member in members {
        let (lower, upper) = member.spans[key];
        match chains.last_mut() {
            Some(chain) if lower < reached => chain.push(member),
            _ => chains.push(vec![member]),
        }
        reached = reached.max(upper);
    }
    chains
}

fn parts(group: Group<'_>, limit: u64) -> Vec<Group<'_>> {
    let (mut parts, mut bytes) = (Vec::<Group<'_>>::new(), 0u64);
    for member in group {
        bytes = bytes.saturating_add(size(&[member]));
        match parts.last_mut() {
            Some(part) if bytes <= limit => part.push(member),
            _ => {
                parts.push(vec![member]);
                bytes = size(&[member]);
            }
        }
    }
    parts
}
