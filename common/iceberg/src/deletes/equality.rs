//! Matches equality delete files with the data files of their scope.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use itertools::Itertools;

use super::Matched;
use crate::prune::Domain;
use crate::{Predicate, ScanFile, Schema, TableMetadata};

/// `scope` has the positions of the data files within reach.
pub(super) fn attach(
    matched: &mut Matched,
    scope: &[usize],
    deletes: Vec<ScanFile>,
    metadata: &TableMetadata,
    use_bounds: bool,
) {
    let mut by_key = BTreeMap::<Vec<i32>, Vec<ScanFile>>::new();
    for delete in deletes {
        by_key.entry(delete.file().equality_ids.clone()).or_default().push(delete);
    }
    for (ids, deletes) in by_key {
        let keys =
            ids.iter().filter(|_| use_bounds).filter_map(|&id| Some((id, &**metadata.schema_with(id)?))).collect_vec();
        let data = scope.iter().map(|&at| Extent::of(&matched.data[at], &keys)).collect_vec();
        let Some(all_data) = data.iter().cloned().reduce(Extent::union) else { continue };
        let (files, extents): (Vec<_>, Vec<_>) = (deletes.into_iter())
            .map(|delete| (Extent::of(&delete, &keys), delete))
            .filter_map(|(extent, delete)| extent.may_delete_from(&all_data).then_some((delete, extent)))
            .unzip();
        let Some(all_deletes) = extents.into_iter().reduce(Extent::union) else { continue };
        let reached = scope.iter().zip(&data).filter(|(_, extent)| all_deletes.may_delete_from(extent));
        matched.add(ids, files, &reached.map(|(at, _)| *at).collect_vec());
    }
}

/// Leaves out the equality delete files that cannot delete a row that matches. A deleted row shares only its key with
/// the row in the delete file, so what that file holds in other columns says nothing.
pub(super) fn matching(deletes: &[ScanFile], predicate: &Predicate, schema: &Schema) -> Vec<ScanFile> {
    let (mut filters, mut kept) = (HashMap::new(), Vec::new());
    for delete in deletes {
        let key = &delete.file().equality_ids;
        let new_filter = || delete.index.metrics_filter(predicate, schema, |id| key.contains(&id));
        if key.is_empty()
            || filters.entry((Arc::as_ptr(&delete.index), key)).or_insert_with(new_filter)(delete.position)
        {
            kept.push(delete.clone());
        }
    }
    kept
}

/// The sequence numbers of some files, and what their key columns may hold.
#[derive(Clone)]
struct Extent {
    oldest: i64,
    newest: i64,
    keys: Vec<Domain>,
}

impl Extent {
    /// `keys` has each key column with a schema that has it, since it may have been dropped.
    fn of(file: &ScanFile, keys: &[(i32, &Schema)]) -> Self {
        let domain = |&(id, schema): &(i32, &Schema)| {
            file.index.column(schema, id).map_or(Domain::ANYTHING, |column| column.stats(file.position).into())
        };
        let number = file.file().sequence_number;
        Self { oldest: number, newest: number, keys: keys.iter().map(domain).collect() }
    }

    fn union(self, other: Self) -> Self {
        let keys = self.keys.into_iter().zip(other.keys).map(|(ours, theirs)| ours.union(theirs)).collect();
        Self { oldest: self.oldest.min(other.oldest), newest: self.newest.max(other.newest), keys }
    }

    /// An equality delete spares the rows of its own commit.
    fn may_delete_from(&self, data: &Self) -> bool {
        data.oldest < self.newest && self.keys.iter().zip(&data.keys).all(|(ours, theirs)| ours.overlaps(theirs))
    }
}
