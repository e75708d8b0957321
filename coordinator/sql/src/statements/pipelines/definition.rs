//! The statements that would create a pipeline's objects again, less their credentials.

use calve_catalog::{ErrorKind, Ident, Item, Privileges, View};
use calve_proto::store as pb;
use calve_proto::store::pipeline_object::Part;
use calve_proto::store::stream::Mode;
use itertools::Itertools;

use crate::Result;
use crate::derived::create::lag_text;
use crate::parse::{format_text, string_text};
use crate::statements::definition::ended;

/// Nothing if it is gone, or the caller may not know of it.
async fn name_of(view: &View, id: &str) -> Result<Option<String>> {
    match view.item_by_id(id, Privileges::ANY).await {
        Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::NotFound) => Ok(None),
        found => Ok(found?.map(|item| item.path.dotted())),
    }
}

pub(super) async fn integration_name(view: &View, stage: &pb::Stage) -> Result<Option<String>> {
    if stage.integration_id.is_empty() { Ok(None) } else { name_of(view, &stage.integration_id).await }
}

pub(super) async fn table_name(view: &View, stream: &pb::Stream) -> Result<Option<String>> {
    name_of(view, &stream.table_id).await
}

pub(crate) async fn of(view: &View, name: &str, item: &Item) -> Result<String> {
    let option = |name: &str, text: &str| (!text.is_empty()).then(|| format!("{name} = {}", string_text(text)));
    let (mut clauses, mut body) = (vec![Some(format!("CREATE OR REPLACE {} {name}", item.info.kind.word()))], None);
    match &item.info.part {
        Some(Part::Stage(stage)) => clauses.extend([
            option("URL", &stage.url),
            integration_name(view, stage).await?.map(|name| format!("STORAGE_INTEGRATION = {name}")),
            stage.access.as_ref().and_then(|access| option("ENDPOINT", &access.endpoint)),
            stage.access.as_ref().and_then(|access| option("REGION", &access.region)),
            stage.file_format.as_ref().map(|format| format!("FILE_FORMAT = ({})", format_text(format))),
        ]),
        Some(Part::FileFormat(format)) => clauses.push(Some(format_text(format))),
        Some(Part::Pipe(pipe)) => {
            clauses.push(Some(
                format!("AUTO_INGEST = {} POLL_INTERVAL_SECONDS = {}", pipe.is_automatic, pipe.poll_seconds)
                    .to_uppercase(),
            ));
            body = Some(&pipe.sql);
        }
        Some(Part::Stream(stream)) => clauses.extend([
            Some(format!(
                "ON TABLE {}",
                table_name(view, stream).await?.unwrap_or_else(|| "/* not found */".to_owned())
            )),
            (stream.mode() != Mode::Default)
                .then(|| format!("{} = TRUE", stream.mode().as_str_name().trim_start_matches("MODE_"))),
        ]),
        Some(Part::Task(task)) => {
            clauses.extend([
                option("SCHEDULE", &task.schedule),
                Some(format!(
                    "TASK_AUTO_RETRY_ATTEMPTS = {} SUSPEND_TASK_AFTER_NUM_FAILURES = {}",
                    task.retries, task.most_failures
                )),
                Some(format!(
                    "USER_TASK_TIMEOUT_MS = {} USER_TASK_MINIMUM_TRIGGER_INTERVAL_IN_SECONDS = {}",
                    task.timeout_ms, task.trigger_seconds
                )),
                (!task.after.is_empty()).then(|| format!("AFTER {}", task.after.iter().map(Ident::exact).join(", "))),
                (!task.condition.is_empty()).then(|| format!("WHEN {}", task.condition)),
            ]);
            body = Some(&task.sql);
        }
        Some(Part::Integration(_)) | None => {}
    }
    clauses.extend([
        item.info.comment.as_ref().and_then(|text| option("COMMENT", text)),
        body.map(|sql| format!("AS {sql}")),
    ]);
    Ok(ended(clauses.into_iter().flatten().join("\n")))
}

/// What follows a derived table's columns and properties.
pub(crate) fn of_derivation(derivation: &pb::Derivation) -> String {
    let mode = derivation.mode().as_str_name().trim_start_matches("MODE_");
    format!("\nTARGET_LAG = {} REFRESH_MODE = {mode}\nAS {}", string_text(&lag_text(derivation)), derivation.sql)
}
