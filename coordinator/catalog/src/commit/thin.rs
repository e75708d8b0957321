//! Chooses the snapshots to remove from a table that has too many, so that its metadata stops growing.

#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate {
    pub(super) id: i64,
    pub(super) timestamp_ms: i64,
    /// Pinned, or retained by a branch or tag.
    pub(super) held: bool,
}

/// The ids to remove so that `cap` remain, if that many are free. `snapshots` are oldest first.
///
/// The first snapshot and the newest half of the cap stay. Among the rest, the one goes whose removal leaves the
/// smallest gap for its age, so that history gets sparser the older it is.
pub(super) fn excess(mut snapshots: Vec<Candidate>, cap: usize) -> Vec<i64> {
    let newest_ms = snapshots.last().map_or(0, |newest| newest.timestamp_ms);
    let loss = |before: &Candidate, candidate: &Candidate, after: &Candidate| {
        let gap = after.timestamp_ms.abs_diff(before.timestamp_ms) as f64 + 1.0;
        gap / (newest_ms.abs_diff(candidate.timestamp_ms) as f64 + 1.0)
    };
    let mut removed = Vec::new();
    while snapshots.len() > cap {
        let older = snapshots.windows(3).take((snapshots.len() - cap / 2).saturating_sub(1));
        let losses = older.enumerate().filter_map(|(at, window)| match window {
            [before, candidate, after] if !candidate.held => Some((at + 1, loss(before, candidate, after))),
            _ => None,
        });
        let Some((at, _)) = losses.min_by(|a, b| a.1.total_cmp(&b.1)) else { break };
        removed.push(snapshots.remove(at).id);
    }
    removed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_commits(count: i64, cap: usize, held: impl Fn(i64) -> bool) -> Vec<i64> {
        let mut kept = Vec::new();
        for id in 0..count {
            kept.push(Candidate { id, timestamp_ms: id * 1000, held: held(id) });
            let removed = excess(kept.clone(), cap);
            kept.retain(|snapshot| !removed.contains(&snapshot.id));
        }
        kept.iter().map(|snapshot| snapshot.id).collect()
    }

    #[test]
    fn history_gets_sparser_with_age_and_keeps_what_is_held() {
        let kept = after_commits(2000, 40, |id| id == 77);
        assert_eq!(kept.len(), 40);
        assert!(kept.contains(&77));
        assert_eq!(kept[20..], (1980..2000).collect::<Vec<_>>());
        let within = |range: std::ops::Range<i64>| kept.iter().filter(|id| range.contains(id)).count();
        assert!(0 < within(1000..1490) && within(1000..1490) < within(1490..1980), "{kept:?}");
    }

    #[test]
    fn held_snapshots_stay_even_past_the_cap() {
        assert_eq!(after_commits(10, 4, |_| true).len(), 10);
    }
}
