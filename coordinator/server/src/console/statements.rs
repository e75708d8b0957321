//! Runs the console's statements. An answer is lines of JSON: the columns, each row, and last how it ended.

use std::convert::Infallible;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::{Extension, Json};
use calve_catalog::ErrorKind;
use calve_proto::store::PlanStep;
use calve_sql::{Answer, Culprit, Outcome, Rows, Session, holds_secret, type_name};
use calve_worker::render::Values;
use futures::{StreamExt, stream};
use http::Uri;
use serde::Serialize;

use super::{Console, Refusal, Reply, Standing};
use crate::session::Caller;
use crate::status::{OrStatus, invalid};

/// Its places count UTF-16 units, as the browser does.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Piece {
    from: usize,
    to: usize,
    holds_secret: bool,
}

fn units(text: &str) -> usize {
    text.encode_utf16().count()
}

pub(super) async fn split(script: String) -> Json<Vec<Piece>> {
    let (mut done, mut to) = (0, 0);
    let piece = |sql: &str| {
        let start = sql.as_ptr().addr() - script.as_ptr().addr();
        let from = to + units(&script[done..start]);
        (done, to) = (start + sql.len(), from + units(sql));
        Piece { from, to, holds_secret: holds_secret(sql) }
    };
    Json(calve_sql::split(&script).into_iter().map(piece).collect())
}

#[derive(Serialize)]
struct Heading<'a> {
    columns: Vec<Column<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Column<'a> {
    name: &'a str,
    r#type: &'static str,
    is_number: bool,
}

#[derive(Serialize)]
struct Ending {
    message: Option<String>,
    error: Option<String>,
    place: Option<[usize; 2]>,
    #[serde(flatten)]
    standing: Standing,
}

fn line(value: &impl Serialize, out: &mut Vec<u8>) {
    // Text and numbers always have a form in JSON, and a vector takes all of it.
    let _ = serde_json::to_writer(&mut *out, value);
    out.push(b'\n');
}

fn ending(sql: &str, session: &Session, outcome: calve_sql::Result<Option<String>>) -> Vec<u8> {
    let error = outcome.as_ref().err();
    let place = error.and_then(|error| Culprit::of(error)?.find(sql));
    let ending = Ending {
        error: error.map(ToString::to_string),
        place: place.map(|place| [place.start, place.end].map(|offset| units(&sql[..offset]))),
        message: outcome.ok().flatten(),
        standing: session.into(),
    };
    let mut out = Vec::new();
    line(&ending, &mut out);
    out
}

/// Hanging up cancels the statement. The editor says where it takes the session to stand, since a statement that was
/// meant for a transaction must not commit by itself.
pub(super) async fn run(
    State(console): State<Arc<Console>>,
    Extension(caller): Extension<Caller>,
    uri: Uri,
    sql: String,
) -> Result<Body, Refusal> {
    let shown = uri.query().map(|_| Query::<Standing>::try_from_uri(&uri)).transpose().map_err(invalid)?;
    if shown.is_some_and(|Query(shown)| shown != Standing::from(&caller.session)) {
        let message =
            "nothing was run: the session is no longer in the transaction, schema or branch that the page showed";
        let refusal = calve_sql::Error::Job { kind: ErrorKind::Conflict, message: message.into() };
        return Ok(ending(&sql, &caller.session, Err(refusal)).into());
    }
    let (session, outcome) = match console.engine.parse(&caller.session, &sql) {
        Ok(statement) => caller.execute(&console.engine, None, &statement, None).await?,
        Err(error) => (caller.session, Err(error)),
    };
    let whole = |outcome| Ok(ending(&sql, &session, outcome).into());
    let Rows { schema, batches } = match outcome.and_then(Outcome::answer) {
        Ok(Answer::Rows(rows)) => rows,
        Ok(Answer::Message(message)) => return whole(Ok(Some(message))),
        Err(error) => return whole(Err(error)),
    };
    let columns = schema.fields().iter().map(|field| Column {
        name: field.name(),
        r#type: type_name(field),
        is_number: field.data_type().is_numeric(),
    });
    let mut heading = Vec::new();
    line(&Heading { columns: columns.collect() }, &mut heading);
    let rest = stream::unfold(Some((batches, sql, session)), async |state| {
        let (mut batches, sql, session) = state?;
        Some(match batches.next().await.map(|batch| Ok(lines(&batch?)?)) {
            Some(Ok(lines)) => (lines, Some((batches, sql, session))),
            Some(Err(error)) => (ending(&sql, &session, Err(error)), None),
            None => (ending(&sql, &session, Ok(None)), None),
        })
    });
    Ok(Body::from_stream(stream::iter([heading]).chain(rest).map(Ok::<_, Infallible>)))
}

/// Every value is text, since the browser's numbers would lose digits.
fn lines(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let columns =
        batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, array)| Values::new(field, array));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let mut out = Vec::new();
    for row in 0..batch.num_rows() {
        let cell = |values: &Values<'_>| {
            let mut text = String::new();
            if values.is_null(row) { Ok(None) } else { values.text(row, &mut text).map(|()| Some(text)) }
        };
        line(&columns.iter().map(cell).collect::<Result<Vec<_>, _>>()?, &mut out);
    }
    Ok(out)
}

#[derive(Serialize)]
pub(super) struct Running {
    id: String,
    state: &'static str,
    user: String,
    elapsed: i64,
    text: String,
    plan: Vec<Step>,
}

/// With the names of `information_schema.query_plans`.
#[derive(Serialize)]
struct Step {
    depth: u32,
    operator: String,
    table_name: Option<String>,
    tasks: Option<u32>,
    row_count: Option<u64>,
    compute_time: Option<f64>,
    files_kept: Option<u64>,
    files_skipped: Option<u64>,
}

/// What `SHOW QUERIES` gives, and the plans. It is asked each second, and so is not put in the history.
pub(super) async fn running(
    State(console): State<Arc<Console>>,
    Extension(caller): Extension<Caller>,
) -> Reply<Vec<Running>> {
    let (engine, now_ms) = (&console.engine, console.engine.catalog().now_ms());
    let step = |PlanStep { depth, operator, table, tasks, rows, compute_us, files_kept, files_skipped }| Step {
        depth,
        operator,
        table_name: table,
        tasks,
        row_count: rows,
        compute_time: compute_us.map(|time| time as f64 / 1000.0),
        files_kept,
        files_skipped,
    };
    let shown = engine.running_for(&caller.session).await.or_status()?.into_iter().map(|(statement, plan)| Running {
        state: if statement.is_queued { "queued" } else { "running" },
        elapsed: (now_ms - statement.started_ms).max(0),
        id: statement.id,
        user: statement.user,
        text: statement.text,
        plan: plan.into_iter().map(step).collect(),
    });
    Ok(Json(shown.collect()))
}
