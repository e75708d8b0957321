//! Takes a file from the console, to tell its columns or to load it as a job.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::{Extension, Json};
use calve_proto::v1::{self, Format, Mode, ReadOptions, SubmitRequest};
use calve_sql::{JobDesk, Session};
use calve_tasks::Submission;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tonic::Status;

use super::{Console, Reply};
use crate::session::Caller;
use crate::status::{OrStatus, invalid};

const MOST_JOBS: usize = 500;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Upload {
    table: String,
    file: String,
    mode: Keeping,
    /// A load that is sent again under it is not made twice.
    id: String,
    /// Its name in the protocol.
    format: Option<String>,
    delimiter: String,
    skip_rows: u32,
    header: Option<bool>,
    decimal_comma: bool,
    thousands: String,
    encoding: String,
    date_format: String,
    null: Option<String>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Keeping {
    #[default]
    Create,
    Append,
    Overwrite,
}

async fn receive(console: &Console, session: &Session, upload: Upload, body: Body) -> Result<Submission, Status> {
    let format = upload.format.map_or(Some(Format::Unspecified), |name| Format::from_str_name(&name));
    let options = ReadOptions {
        format: format.ok_or_else(|| invalid("there is no such format"))?.into(),
        delimiter: upload.delimiter,
        skip_rows: upload.skip_rows,
        header: upload.header,
        nulls: upload.null.into_iter().collect(),
        date_format: upload.date_format,
        decimal_comma: upload.decimal_comma,
        thousands: upload.thousands,
        ignore_folder_names: false,
        encoding: upload.encoding,
    };
    let Upload { table, file, mode, id, .. } = upload;
    let request = SubmitRequest {
        table,
        job_id: id,
        create: mode == Keeping::Create,
        mode: if mode == Keeping::Overwrite { Mode::Overwrite } else { Mode::Append }.into(),
        options: Some(options),
        ..SubmitRequest::default()
    };
    let mut chunks = body.into_data_stream();
    let received = async {
        let mut submission =
            console.jobs.begin(&crate::jobs::to_submit(session.clone())?, request).await.or_status()?;
        if mode == Keeping::Create {
            submission.refuse_existing_table();
        }
        submission.start_file(file).await.or_status()?;
        while let Some(chunk) =
            chunks.try_next().await.map_err(|error| invalid(format_args!("the upload broke: {error}")))?
        {
            submission.write(chunk).await.or_status()?;
        }
        Ok(submission)
    };
    let received = received.await;
    // A browser reads no answer until it has sent all.
    while received.is_err() && chunks.next().await.is_some_and(|chunk| chunk.is_ok()) {}
    received
}

#[derive(Serialize)]
pub(super) struct Column {
    name: String,
    r#type: String,
}

pub(super) async fn preview(
    State(console): State<Arc<Console>>,
    Extension(caller): Extension<Caller>,
    Query(upload): Query<Upload>,
    body: Body,
) -> Reply<Vec<Column>> {
    let schema = receive(&console, &caller.session, upload, body).await?.preview().await.or_status()?;
    let columns =
        schema.fields().iter().map(|it| Column { name: it.name.clone(), r#type: calve_sql::type_text(&it.field_type) });
    Ok(Json(columns.collect()))
}

pub(super) async fn load(
    State(console): State<Arc<Console>>,
    Extension(caller): Extension<Caller>,
    Query(upload): Query<Upload>,
    body: Body,
) -> Reply<Job> {
    let job = receive(&console, &caller.session, upload, body).await?.submit().await.or_status()?;
    Ok(Json(Job::of(&console, job)))
}

pub(super) async fn job(
    State(console): State<Arc<Console>>,
    Extension(caller): Extension<Caller>,
    id: String,
) -> Reply<Job> {
    Ok(Json(Job::of(&console, console.jobs.desk.get(&caller.session.principal, &id).await.or_status()?)))
}

pub(super) async fn jobs(State(console): State<Arc<Console>>, Extension(caller): Extension<Caller>) -> Reply<Vec<Job>> {
    let recent = console.jobs.desk.recent(&caller.session.principal).await.or_status()?;
    Ok(Json(recent.into_iter().take(MOST_JOBS).map(|job| Job::of(&console, job)).collect()))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Job {
    id: String,
    table: String,
    state: String,
    error: String,
    user: String,
    rows: u64,
    source_rows: Option<u64>,
    source_files: u64,
    source_bytes: u64,
    submitted: i64,
    elapsed: i64,
}

impl Job {
    fn of(console: &Console, job: v1::Job) -> Self {
        Self {
            state: job.state().as_str_name().trim_start_matches("JOB_STATE_").to_lowercase(),
            elapsed: (job.finished_ms.unwrap_or_else(|| console.engine.catalog().now_ms()) - job.submitted_ms).max(0),
            id: job.job_id,
            table: job.table,
            error: job.error,
            user: job.user,
            rows: job.rows,
            source_rows: job.source_rows,
            source_files: job.source_files,
            source_bytes: job.source_bytes,
            submitted: job.submitted_ms,
        }
    }
}
