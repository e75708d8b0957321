//! Copies the live rows of some files, as they are stored, through the scan and the writer.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use calve_catalog::ScanPlan;
use calve_iceberg::upkeep::{Goal, Job};
use calve_iceberg::{DataFile, properties};
use calve_proto::plan::{CurveAxis, Rewriting};
use calve_worker::write::Layout;
use datafusion::execution::SessionState;
use datafusion::functions::math::expr_fn::random;
use datafusion::logical_expr::{ident, lit};
use futures::TryStreamExt;

use super::whole::live_rows;
use super::{Changing, ROW_ID, SEQUENCE_NUMBER};
use crate::query::Planner;
use crate::run::{self, Input, Progress, Share};
use crate::statements::select;
use crate::table::{Chosen, ReadOptions};
use crate::{Error, Result};

/// About so many rows give a curve its shape.
const SAMPLE_ROWS: f64 = 10_000.0;

impl Changing<'_> {
    pub(super) fn copy_of(&self, chosen: Chosen) -> Result<Input> {
        let mut columns: Vec<_> = self.state.schema.fields().iter().map(|field| ident(&field.name)).collect();
        if self.has_lineage() {
            columns.extend(self.lineage(ident(ROW_ID), Some(ident(SEQUENCE_NUMBER)))?);
        }
        Ok(Input::Query(self.scan(ReadOptions::only(chosen))?.project(columns)?.build()?.into()))
    }

    /// Writes the files that are to take the place of a job's, which are among those of `whole`. It commits nothing.
    pub(crate) async fn rewrite(
        &self,
        whole: &ScanPlan,
        job: &Job,
        goal: &Goal<'_>,
        share: Share,
    ) -> Result<Vec<DataFile>> {
        let Planner { engine, session, state, .. } = self.planner;
        let (mut state, mut properties, plan) = (state.clone(), self.properties.clone(), whole.part(job.files.clone()));
        state.config_mut().set_extension(Arc::new(share));
        if !job.reclusters && job.bytes() <= goal.target_size {
            // The writer only estimates a file's size, and a bin that came out as two would be picked again.
            properties.insert(properties::TARGET_FILE_SIZE.to_owned(), i64::MAX.to_string());
        }
        let layout = self.layout_with(properties)?;
        let curve = if job.run.is_some() && goal.is_curved {
            self.curve(&layout, &plan, state.clone()).await?
        } else {
            Vec::new()
        };
        let run = job.run.map(|run| run.to_string()).unwrap_or_default();
        let layout = layout.rewriting(Rewriting { run, curve, is_paced: share.is_background });

        let known_rows: u64 = plan.files.iter().filter_map(|file| live_rows(file, &plan)).sum();
        let rows = self.copy_of(plan.into())?;
        let files = run::write(engine, session, state, &layout, &rows, &|_| ()).await?;
        match Progress::of(&files).rows {
            written if written < known_rows => Err(Error::RowsLost { received: known_rows, written }),
            _ => Ok(files),
        }
    }

    async fn curve(&self, layout: &Layout, plan: &ScanPlan, state: SessionState) -> Result<Vec<CurveAxis>> {
        let rows: f64 = plan.files.iter().map(|file| file.file().record_count as f64).sum();
        let keys = layout.key_columns().into_iter().map(|field| ident(&field.name));
        let all = self.scan(ReadOptions::only(plan.clone()))?;
        let sample = all.filter(random().lt(lit(SAMPLE_ROWS / rows.max(1.0))))?.project(keys)?.build()?;
        let batches = select::start(self.planner.engine, self.planner.session, state, &sample).await?;
        let batches: Vec<RecordBatch> = batches.try_collect().await?;
        let Some(first) = batches.first() else { return Ok(Vec::new()) };
        Ok(layout.curve(&concat_batches(first.schema_ref(), &batches)?)?)
    }
}
