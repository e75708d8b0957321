//! Lines of snapshots, and new tables that start from a point on one.

use std::iter::successors;
use std::sync::Arc;

use uuid::Uuid;

use super::statistics::{OF_COLUMNS, OF_PARTITIONS};
use super::{MAIN_BRANCH, RefKind, Snapshot, SnapshotLogEntry, SnapshotRef, TableMetadata};
use crate::{ManifestFile, PartitionSpec, Schema, properties};

impl TableMetadata {
    /// The branch or tag that a name means: in that spelling, or else in another letter case.
    pub fn ref_like(&self, name: &str) -> Option<&str> {
        let (names, lower) = (|| self.refs.keys(), name.to_lowercase());
        let found = names().find(|it| *it == name).or_else(|| names().rfind(|it| it.to_lowercase() == lower));
        found.map(String::as_str)
    }

    /// A snapshot and those that led to it, newest first, as far back as they are kept.
    pub fn line_of(&self, snapshot_id: i64) -> impl Iterator<Item = &Arc<Snapshot>> {
        // The limit ends the walk even if a corrupt file makes a snapshot its own ancestor.
        successors(self.snapshot(snapshot_id), |child| self.snapshot(child.parent_snapshot_id?))
            .take(self.snapshots.len())
    }

    /// The snapshots that branches and tags point to, and those that a branch's own retention asks for.
    pub fn retained_by_refs(&self, now_ms: i64) -> impl Iterator<Item = i64> {
        self.refs.values().flat_map(move |head| {
            let count = head.min_snapshots_to_keep.and_then(|count| usize::try_from(count).ok()).unwrap_or(0).max(1);
            let since_ms = head.max_snapshot_age_ms.map_or(i64::MAX, |age| now_ms.saturating_sub(age));
            let line = self.line_of(head.snapshot_id).enumerate();
            line.take_while(move |(at, it)| *at < count || it.timestamp_ms >= since_ms).map(|(_, it)| it.snapshot_id)
        })
    }

    /// Whether a branch or tag has the rows that it had in `earlier`, in whatever files.
    pub fn has_rows_of(&self, earlier: &Self, name: &str) -> bool {
        let rows = |table: &Self| table.snapshot_of_ref(name).map(|head| head.rows_id());
        rows(self) == rows(earlier)
    }

    /// Whether nothing but upkeep can have come between `earlier` and this.
    pub fn is_tidied(&self, earlier: &Self) -> bool {
        self.refs.keys().chain(earlier.refs.keys()).all(|name| self.has_rows_of(earlier, name))
            && (self.format_version, &self.current_schema, &self.properties)
                == (earlier.format_version, &earlier.current_schema, &earlier.properties)
            && (&self.default_spec, &self.default_sort_order) == (&earlier.default_spec, &earlier.default_sort_order)
    }

    /// Whether a writer such as Flink deletes rows by their keys, as far as the history tells.
    pub fn gets_equality_deletes(&self) -> bool {
        let has_any = |it: &Snapshot, name| it.summary_count(name).is_some_and(|count| count > 0);
        self.snapshots.iter().any(|it| has_any(it, "added-equality-deletes") || has_any(it, "total-equality-deletes"))
    }

    /// The name of a branch that `main` could be fast-forwarded to, and whose head is from this time or later.
    pub fn branch_ahead_of_main(&self, since_ms: i64) -> Option<&str> {
        let main = self.current_snapshot()?.snapshot_id;
        let is_ahead = |head: &SnapshotRef| {
            self.snapshot(head.snapshot_id)
                .is_some_and(|it| head.kind == RefKind::Branch && it.timestamp_ms >= since_ms)
                && self.line_of(head.snapshot_id).any(|it| it.snapshot_id == main)
        };
        self.refs.iter().find(|(name, head)| *name != MAIN_BRANCH && is_ahead(head)).map(|(name, _)| name.as_str())
    }

    /// The table as a client sees it that asks only for the snapshots of branches and tags.
    pub fn with_heads_only(&self) -> Self {
        let mut slim = self.clone();
        slim.snapshots.retain(|snapshot| self.refs.values().any(|head| head.snapshot_id == snapshot.snapshot_id));
        slim
    }

    /// Of the snapshots made since `earlier`, keeps only those that a branch or tag points to. Each becomes the child
    /// of its nearest ancestor in `earlier`.
    pub fn forget_steps_since(&mut self, earlier: &Self) {
        let is_old = |id: i64| earlier.snapshot(id).is_some();
        let keep = |snapshot: &Arc<Snapshot>| {
            let id = snapshot.snapshot_id;
            if is_old(id) {
                return Some(snapshot.clone());
            }
            self.refs.values().any(|head| head.snapshot_id == id).then(|| {
                let parent_snapshot_id = self.line_of(id).map(|it| it.snapshot_id).find(|id| is_old(*id));
                Arc::new(Snapshot { parent_snapshot_id, ..Snapshot::clone(snapshot) })
            })
        };
        let kept: Vec<_> = self.snapshots.iter().filter_map(keep).collect();
        self.snapshot_log.retain(|entry| kept.iter().any(|it| it.snapshot_id == entry.snapshot_id));
        self.snapshots = kept;
    }

    /// A new table at `location` with one state of this one: `schema`, and a snapshot with its `manifests`. The caller
    /// copies the manifest list to where the new table's snapshot names it.
    ///
    /// The counters of sequence numbers, row ids and field ids carry on, since the shared files hold their values.
    pub fn fork(
        &self,
        snapshot: Option<&Snapshot>,
        manifests: &[ManifestFile],
        schema: Arc<Schema>,
        location: String,
        now_ms: i64,
    ) -> Self {
        let now_ms = snapshot.map_or(now_ms, |snapshot| snapshot.timestamp_ms.max(now_ms));
        let mut fork = Self {
            uuid: Uuid::new_v4(),
            location,
            last_updated_ms: now_ms,
            snapshots: Vec::new(),
            refs: Default::default(),
            snapshot_log: Vec::new(),
            metadata_log: Vec::new(),
            texts: Default::default(),
            ..self.clone()
        };
        fork.other.retain(|name, _| name != OF_COLUMNS && name != OF_PARTITIONS);
        if schema != self.current_schema {
            fork.go_back_to(schema, manifests);
        }
        if let Some(snapshot) = snapshot {
            // An engine that expired or purged the new table would delete files of the old one.
            fork.properties.insert(properties::GC_ENABLED.into(), "false".into());
            let snapshot_id = snapshot.snapshot_id;
            let own_list = || fork.metadata_file_location(&format!("snap-{snapshot_id}-{}.avro", Uuid::new_v4()));
            let manifest_list = snapshot.manifest_list.is_some().then(own_list);
            fork.snapshots.push(Arc::new(Snapshot { manifest_list, ..snapshot.clone() }));
            fork.refs.insert(MAIN_BRANCH.into(), SnapshotRef::new(RefKind::Branch, snapshot_id));
            fork.snapshot_log.push(SnapshotLogEntry { timestamp_ms: now_ms, snapshot_id });
        }
        fork
    }

    /// Makes an older schema the current one. Partitioning and order by columns that it lacks are given up.
    fn go_back_to(&mut self, schema: Arc<Schema>, manifests: &[ManifestFile]) {
        let fits = |spec: &PartitionSpec| spec.validate(&schema).is_ok();
        let unused_id = self.specs.iter().map(|spec| spec.spec_id).fold(0, i32::max).saturating_add(1);
        self.specs.retain(|spec| fits(spec) || manifests.iter().any(|manifest| manifest.spec_id == spec.spec_id));
        if !fits(&self.default_spec) {
            self.default_spec = self.specs.iter().rfind(|spec| fits(spec)).cloned().unwrap_or_else(|| {
                let unpartitioned = Arc::new(PartitionSpec { spec_id: unused_id, fields: Vec::new() });
                self.specs.push(unpartitioned.clone());
                unpartitioned
            });
        }
        if self.default_sort_order.validate(&schema).is_err() {
            self.default_sort_order = Arc::default();
            self.sort_orders.retain(|order| order.order_id != 0);
            self.sort_orders.push(Arc::default());
        }
        crate::alter::names::move_properties(&mut self.properties, &self.current_schema, &schema);
        self.current_schema = schema;
    }
}
