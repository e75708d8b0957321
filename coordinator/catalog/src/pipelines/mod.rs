//! Stages, file formats, pipes, streams and tasks, and the records of how far each has come.
//!
//! These [`items`] are objects like any other. What must change together with rows, as a stream's offset must, is a
//! [`marks`] record, which may keep snapshots from expiry as one of their [`readers`]. What grows without end is a
//! [`ledger`] behind such a record. [`runs`] are only a log.

mod items;
mod ledger;
mod marks;
mod readers;
mod runs;

use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_proto::store::pipeline_object::Part;
use calve_storage::Removal;
use calve_store::RecordType;
pub use items::Item;
pub use ledger::Ledger;
pub use marks::{Mark, Marked, Progress};

use crate::objects::{derivation_of, part_of};
use crate::records::Edit;
use crate::{Catalog, ObjectId, Result, Ties};

/// Lists what servers run by themselves, so that they need not read every object to find it.
const SCHEDULED_PREFIX: &str = "catalog/scheduled/";
const SCHEDULED: RecordType<pb::Scheduled> = RecordType::new("scheduled", 1);

fn is_scheduled(object: &pb::CatalogObject) -> bool {
    derivation_of(object).is_some()
        || matches!(part_of(object), Some(Part::Pipe(_) | Part::Task(_)))
        || Ties::of(object).follows()
}

/// For an object that gets a name.
pub(crate) fn enroll(edit: &mut Edit, object: &pb::CatalogObject) {
    if is_scheduled(object) {
        schedule(edit, &object.id);
    }
}

pub(crate) fn schedule(edit: &mut Edit, id: &str) {
    edit.put(&SCHEDULED, format!("{SCHEDULED_PREFIX}{id}"), &pb::Scheduled {});
}

pub(crate) fn unschedule(edit: &mut Edit, id: &str) {
    edit.delete(format!("{SCHEDULED_PREFIX}{id}"));
    edit.delete(runs::key(id));
}

/// For an object that is dropped. It lets go of its snapshots, and its tombstone keeps no secret.
pub(crate) async fn retire(edit: &mut Edit, object: &mut pb::CatalogObject) -> Result<()> {
    if is_scheduled(object) || matches!(object.kind, Some(Kind::Connection(_))) {
        unschedule(edit, &object.id);
    }
    if derivation_of(object).is_some() || matches!(part_of(object), Some(Part::Stream(_))) {
        let key = marks::key::<pb::Positions>(&object.id, "");
        for position in edit.get(&pb::Positions::KIND, &key).await?.unwrap_or_default().positions {
            let released = pb::Hold { table_id: position.table_id, is_released: true, ..Default::default() };
            readers::hold(edit, &object.id, &released, false).await?;
        }
        edit.delete(key);
    }
    if let Some(Kind::Pipeline(pb::PipelineObject { part: Some(part) })) = &mut object.kind {
        match part {
            Part::Stage(stage) => stage.access = None,
            Part::Integration(integration) => integration.access = None,
            Part::Task(_) => edit.delete(marks::key::<pb::Receipt>(&object.id, "")),
            _ => {}
        }
    }
    Ok(())
}

impl Catalog {
    /// The pipes, tasks and derived tables, and what follows an upstream or publishes. Some may lie in a dropped schema.
    pub async fn scheduled(&self) -> Result<Vec<ObjectId>> {
        let entries = self.store().list_all(SCHEDULED_PREFIX, None).await?.entries;
        Ok(entries
            .iter()
            .filter_map(|it| it.key.strip_prefix(SCHEDULED_PREFIX))
            .map(|id| ObjectId(id.into()))
            .collect())
    }

    /// Where a stage without a URL has its files. No table's location has a part that starts with a dot.
    pub fn stage_folder(&self, stage: &ObjectId) -> String {
        format!("{}/.stages/{stage}", self.warehouse())
    }

    /// Removes a purged table's load history and channels.
    pub(crate) async fn forget_progress(&self, table_id: &str) -> Result<()> {
        self.remove(Removal::Folder(ledger::area(self, table_id))).await?;
        self.delete_prefix(&marks::prefix(table_id)).await
    }
}
