//! Takes the rows that leave a table out of their files, and makes the change that is to be committed.

use std::collections::{HashMap, HashSet};

use calve_catalog::{ScanFile, ScanFilter, ScanPlan, TableChange, Target};
use calve_iceberg::{DataFile, FormatVersion, Predicate};
use calve_worker::scan::deleted_positions;
use calve_worker::write::{self, Deleted};
use datafusion::common::Result as DfResult;
use futures::future::{BoxFuture, ready};
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringTreemap;

use super::{Changing, bug};
use crate::Result;
use crate::query::Planner;
use crate::run::{self, Reads};
use crate::table::{self, Chosen};

impl<'a> Changing<'a> {
    /// Writes what is still to be written. It commits nothing.
    pub(crate) fn finish(mut self) -> BoxFuture<'a, Result<TableChange>> {
        Box::pin(async move {
            let scanned = Reads::of(self.planner.state.config())?.filters(&self.table.id, &self.branch);
            let read = Predicate::or(std::mem::take(&mut self.read).into_iter().chain(scanned));
            let mut positions = std::mem::take(&mut self.leaving.positions);
            for file in &self.removed {
                positions.remove(&file.file().path);
            }
            if !positions.is_empty() {
                let touched = self.touched(&read, &positions).await?;
                let can_merge = self.state.metadata.format_version() >= FormatVersion::V2;
                match can_merge && self.operation.merges_on_read(&self.properties)? {
                    true => self.write_deletes(touched, positions).await?,
                    false => self.copy_the_rest(touched, positions).await?,
                }
            }
            let read = (read != Predicate::False && self.operation.is_serializable(&self.properties)?).then_some(read);
            let Self { table, branch, added, removed, .. } = self;
            Ok(TableChange { branch, removed, read, ..TableChange::append(Target::Existing(table), added) })
        })
    }

    /// The files that rows leave, with all of their deletes: also those of rows that the change did not ask for.
    async fn touched(&self, read: &Predicate, positions: &HashMap<String, RoaringTreemap>) -> Result<ScanPlan> {
        let mut plan = self.planner.engine.catalog.plan_scan(&self.state, ScanFilter::Live(read)).await?;
        plan.files.retain(|file| positions.contains_key(&file.file().path));
        if plan.files.len() == positions.len() { Ok(plan) } else { Err(bug("a changed row lies in no file read")) }
    }

    /// Copy-on-write.
    async fn copy_the_rest(&mut self, plan: ScanPlan, without: HashMap<String, RoaringTreemap>) -> Result<()> {
        self.removed.extend(plan.files.iter().cloned());
        let rest = self.copy_of(Chosen { plan, without })?;
        let (Planner { engine, session, state, .. }, layout) = (self.planner, self.layout()?);
        self.added.extend(run::write(engine, session, state.clone(), &layout, &rest, &|_| ()).await?);
        Ok(())
    }

    /// Merge-on-read. A file with no row left is removed instead.
    async fn write_deletes(&mut self, plan: ScanPlan, mut leaving: HashMap<String, RoaringTreemap>) -> Result<()> {
        let scan = table::scan(&plan, &self.state, Vec::new(), 1)?;
        let files: HashMap<&str, &ScanFile> = plan.files.iter().map(|file| (file.file().path.as_str(), file)).collect();
        let (layout, has_vectors, mut emptied) = (self.layout()?, self.has_lineage(), HashSet::new());
        let mut with_new = |(path, mut positions): (String, RoaringTreemap)| -> DfResult<Option<Deleted>> {
            let file = files.get(path.as_str()).ok_or_else(|| bug("deletes were loaded for another file"))?;
            positions |= leaving.remove(&path).unwrap_or_default();
            if let Ok(rows) = u64::try_from(file.file().record_count) {
                // Another writer's deletes may name positions that the file does not have.
                positions.remove_range(rows..);
                if positions.len() == rows {
                    emptied.insert(path);
                    return Ok(None);
                }
            }
            let (spec_id, partition) = (file.spec.spec_id, file.file().partition.clone());
            let entry = DataFile { spec_id, partition, referenced_data_file: Some(path), ..DataFile::default() };
            Ok(Some(Deleted { entry, positions }))
        };
        let earlier = deleted_positions(scan, self.planner.state.task_ctx());
        let deleted = earlier.try_filter_map(|earlier| ready(with_new(earlier))).boxed();
        let storage = self.planner.engine.runtime.storage();
        self.added.extend(match has_vectors {
            true => write::vectors(storage, &layout, deleted).await?,
            false => write::position_files(storage, &layout, deleted).await?,
        });
        if !leaving.is_empty() {
            return Err(bug("the deletes of a file were not written"));
        }
        for file in &plan.files {
            let path = &file.file().path;
            if emptied.contains(path) {
                self.removed.push(file.clone());
            } else {
                let deletes = file.deletes.iter().filter_map(|&set| plan.deletes.get(set as usize));
                let is_own = |delete: &&ScanFile| delete.file().referenced_data_file.as_ref() == Some(path);
                let deletes = deletes.filter(|set| set.equality_ids.is_empty()).flat_map(|set| &set.files);
                self.removed.extend(deletes.filter(is_own).cloned());
            }
        }
        Ok(())
    }
}
