//! The views of what tasks and derived tables have lately done.

use arrow::array::RecordBatch;
use calve_catalog::{Item, ObjectKind, Privileges, View};
use calve_proto::store as pb;

use super::show::named;
use crate::Result;
use crate::statements::listing::{FoundSchema, Listing};

pub(super) fn state(run: &pb::Run) -> &'static str {
    run.state().as_str_name().trim_start_matches("STATE_")
}

/// An error may quote a value that only the owner may see, so runs are not for those who merely read the result.
async fn runs(view: &View, kind: ObjectKind, schemas: &[FoundSchema]) -> Result<Vec<(Item, pb::Run)>> {
    let mut rows = Vec::new();
    for item in super::find(view, kind, schemas, |_| true).await? {
        if item.held.intersects(Privileges::ADMIN | Privileges::OPERATE | Privileges::MONITOR) {
            rows.extend(view.catalog().runs(&item.info.id).await?.runs.into_iter().map(|run| (item.clone(), run)));
        }
    }
    Ok(rows)
}

fn listed(rows: &[(Item, pb::Run)]) -> Listing<'_, (Item, pb::Run)> {
    named(rows, |(item, _)| item)
        .text("state", |(_, run)| state(run))
        .maybe_text("error_message", |(_, run)| run.error.as_ref())
}

pub(crate) async fn of_tasks(view: &View, schemas: &[FoundSchema]) -> Result<RecordBatch> {
    listed(&runs(view, ObjectKind::Task, schemas).await?)
        .maybe_text("result", |(_, run)| run.note.as_ref())
        .text("scheduled_from", |(_, run)| if run.is_manual { "EXECUTE TASK" } else { "SCHEDULE" })
        .count("attempt_number", |(_, run)| Some(run.attempt.into()))
        .time("scheduled_time", |(_, run)| run.scheduled_ms)
        .time("query_start_time", |(_, run)| run.started_ms)
        .maybe_time("completed_time", |(_, run)| run.finished_ms)
        .finish()
}

pub(crate) async fn of_refreshes(view: &View, schemas: &[FoundSchema]) -> Result<RecordBatch> {
    listed(&runs(view, ObjectKind::Table, schemas).await?)
        .maybe_text("refresh_action", |(_, run)| Some(&run.action).filter(|it| !it.is_empty()))
        .maybe_text("refresh_action_reason", |(_, run)| run.note.as_ref())
        .text("refresh_trigger", |(_, run)| if run.is_manual { "MANUAL" } else { "SCHEDULED" })
        .count("rows_inserted", |(_, run)| Some(run.rows_inserted))
        .count("rows_deleted", |(_, run)| Some(run.rows_deleted))
        .time("data_timestamp", |(_, run)| run.scheduled_ms)
        .time("refresh_start_time", |(_, run)| run.started_ms)
        .maybe_time("refresh_end_time", |(_, run)| run.finished_ms)
        .finish()
}
