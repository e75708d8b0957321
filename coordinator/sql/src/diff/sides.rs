//! Finds the least that must be read of two states of a table to tell how their rows differ.

use std::collections::HashMap;
use std::sync::Arc;

use calve_catalog::{ScanPlan, TableState};
use calve_iceberg::{ScanFile, Snapshot};
use calve_worker::scan::deleted_positions;
use futures::TryStreamExt;
use itertools::Itertools;
use roaring::RoaringTreemap;

use crate::query::Planner;
use crate::table::Chosen;
use crate::{Result, table};

/// Past so many compactions, reading the files that they wrote is simpler than a scan between each two.
const MOST_SKIPS: usize = 16;

/// Rows that one state has and the other may lack.
#[derive(Clone)]
pub(crate) struct Side {
    pub(crate) state: TableState,
    pub(crate) chosen: Arc<Chosen>,
    pub(crate) weight: i64,
    /// Rows cancel only those of the same step.
    pub(crate) step: i64,
}

pub(crate) fn at(state: &TableState, snapshot: Option<Arc<Snapshot>>) -> TableState {
    TableState { snapshot, ..state.clone() }
}

pub(crate) fn have_same_rows(a: &TableState, b: &TableState) -> bool {
    a.snapshot.as_ref().map(|it| it.rows_id()) == b.snapshot.as_ref().map(|it| it.rows_id())
}

/// The differences between any states in a row add up to that of the first and the last, so compactions are left out.
pub(crate) async fn between(
    planner: &Planner<'_>,
    before: &TableState,
    after: &TableState,
    step: i64,
) -> Result<Vec<Side>> {
    if have_same_rows(before, after) {
        return Ok(Vec::new());
    }
    let since = before.snapshot.as_ref().map_or(i64::MAX, |it| it.sequence_number);
    let line = after.snapshot.iter().flat_map(|head| after.metadata.line_of(head.snapshot_id)).tuple_windows();
    let compactions =
        line.take_while(|(it, _)| it.sequence_number > since).filter(|(it, parent)| it.rows_id() == parent.rows_id());
    let compactions =
        compactions.take(MOST_SKIPS).map(|(it, parent)| (Arc::clone(parent), Arc::clone(it))).collect_vec();
    let (mut sides, mut end) = (Vec::new(), after.clone());
    for (parent, compacted) in compactions {
        sides.extend(of_files(planner, &at(after, Some(compacted)), &end, step).await?);
        end = at(after, Some(parent));
    }
    sides.extend(of_files(planner, before, &end, step).await?);
    Ok(sides)
}

/// The sides of each commit since `before` that may have added rows. Nothing if the history no longer tells them.
pub(crate) async fn of_appends(
    planner: &Planner<'_>,
    before: &TableState,
    after: &TableState,
    were_kept: bool,
) -> Result<Option<Vec<Side>>> {
    let Some(steps) = steps(before, after, were_kept) else { return Ok(None) };
    let mut sides = Vec::new();
    for (number, (from, to)) in (0..).zip(steps) {
        let found = between(planner, &from, &to, number).await?;
        if found.iter().any(|side| side.weight > 0) {
            sides.extend(found);
        }
    }
    Ok(Some(sides))
}

/// A run of appends and compactions is one step.
pub(crate) fn steps(before: &TableState, after: &TableState, were_kept: bool) -> Option<Vec<(TableState, TableState)>> {
    let Some(head) = &after.snapshot else { return Some(Vec::new()) };
    let since = before.snapshot.as_ref().map(|it| it.snapshot_id);
    let steps = after.metadata.steps_since(since, head.snapshot_id, were_kept)?.into_iter();
    let runs =
        steps.map(|(from, to)| (from, to.keeps_rows(), to)).coalesce(|earlier, later| match earlier.1 && later.1 {
            true => Ok((earlier.0, true, later.2)),
            false => Err((earlier, later)),
        });
    let steps = runs.map(|(from, _, to)| (at(after, from), at(after, Some(to))));
    Some(steps.filter(|(from, to)| !have_same_rows(from, to)).collect())
}

async fn of_files(planner: &Planner<'_>, before: &TableState, after: &TableState, step: i64) -> Result<Vec<Side>> {
    if have_same_rows(before, after) {
        return Ok(Vec::new());
    }
    let [old, new] = planner.engine.catalog.differing_files(before, after).await?;
    // Where a file of both has the same equality deletes in each, its rows differ just as its deleted positions do.
    let by_key = |plan: &ScanPlan| -> HashMap<String, Vec<(String, i64)>> {
        let of_file = |file: &ScanFile| {
            let sets = file
                .deletes
                .iter()
                .filter_map(|&set| plan.deletes.get(set as usize))
                .filter(|set| !set.equality_ids.is_empty());
            sets.flat_map(|set| &set.files)
                .map(|it| (it.file().path.clone(), it.file().sequence_number))
                .sorted()
                .collect()
        };
        plan.files
            .iter()
            .filter(|file| file.file().record_count >= 0)
            .map(|file| (file.file().path.clone(), of_file(file)))
            .collect()
    };
    let (old_keys, new_keys) = (by_key(&old), by_key(&new));
    let is_shared = |file: &&ScanFile| {
        old_keys.get(&file.file().path).is_some_and(|keys| new_keys.get(&file.file().path) == Some(keys))
    };
    let deleted = |plan: &ScanPlan, state| {
        deleted(planner, plan.part(plan.files.iter().filter(is_shared).cloned().collect()), state)
    };
    let (gone_before, gone_after) = futures::try_join!(deleted(&old, before), deleted(&new, after))?;

    let side = |plan: ScanPlan, state: &TableState, weight, own: &Positions, other: &Positions| {
        let (mut files, mut without) = (Vec::new(), HashMap::new());
        for file in &plan.files {
            if let Some((own, other)) = own.get(&file.file().path).zip(other.get(&file.file().path)) {
                let (wanted, mut rest) = (other - own, RoaringTreemap::new());
                if wanted.is_empty() {
                    continue;
                }
                rest.insert_range(..file.file().record_count.unsigned_abs());
                without.insert(file.file().path.clone(), rest - wanted);
            }
            files.push(file.clone());
        }
        let chosen = Arc::new(Chosen { plan: ScanPlan { counts: plan.counts, ..plan.part(files) }, without });
        (!chosen.plan.files.is_empty()).then(|| Side { state: state.clone(), chosen, weight, step })
    };
    Ok([side(old, before, -1, &gone_before, &gone_after), side(new, after, 1, &gone_after, &gone_before)]
        .into_iter()
        .flatten()
        .collect())
}

type Positions = HashMap<String, RoaringTreemap>;

async fn deleted(planner: &Planner<'_>, plan: ScanPlan, state: &TableState) -> Result<Positions> {
    Ok(deleted_positions(table::scan(&plan, state, Vec::new(), 1)?, planner.state.task_ctx()).try_collect().await?)
}
