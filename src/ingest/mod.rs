//! `calve ingest`: submits a job, to this process or to a server, and follows it to its end.

mod args;
mod client;
mod progress;
mod upload;

use std::time::{Duration, Instant};

pub(crate) use args::Args;
use calve_proto::v1::{Job, JobState, SubmitRequest};
use futures::StreamExt;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tonic::{Code, Status};

use self::client::Client;
use self::progress::Progress;
use crate::error::Result;
use crate::output;

const RECONNECT_FOR: Duration = Duration::from_secs(20);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Failed(String),
    #[error("the load was cancelled, and nothing was committed")]
    Cancelled,
    #[error("{0} changed while it was being sent; nothing was loaded")]
    Changed(String),
    #[error(
        "{cause}. The job may have committed, or still may: run the same command with --job-id {job} to finish it \
         without loading twice"
    )]
    Lost { job: String, cause: String },
}

/// Whether the user has pressed Ctrl-C.
type Interrupt = watch::Receiver<bool>;

pub(crate) async fn run(args: Args, io: Handle) -> Result<()> {
    let started = Instant::now();
    let client = Client::open(&args.target, &io).await?;
    let interrupt = on_interrupt(&io)?;
    let progress = Progress::new();
    let outcome = load(&client, args.into_request(), &progress, &interrupt).await;
    drop(progress);
    client.close().await;

    let job = outcome?;
    match job.state() {
        JobState::Succeeded => output::note(format_args!("{}", progress::summary(&job, started.elapsed()))),
        JobState::Cancelled => return Err(Error::Cancelled.into()),
        _ => return Err(Error::Failed(job.error).into()),
    }
    Ok(())
}

async fn load(client: &Client, request: SubmitRequest, progress: &Progress, interrupt: &Interrupt) -> Result<Job> {
    loop {
        let submitted = client.submit(request.clone(), progress, interrupt).await?;
        let lost = |cause: crate::Error| Error::Lost { job: submitted.job_id.clone(), cause: cause.to_string() };
        let job = follow(client, submitted.clone(), progress, interrupt.clone()).await.map_err(lost)?;
        // An earlier run that was only waited for, perhaps of a process that was killed, does not use up this one.
        if !submitted.already_submitted || job.state() != JobState::Failed || *interrupt.borrow() {
            return Ok(Job { already_submitted: submitted.already_submitted, ..job });
        }
    }
}

/// A job outlives its server, so a broken watch is opened again: on the restarted server, or one beside it.
async fn follow(client: &Client, mut job: Job, progress: &Progress, mut interrupt: Interrupt) -> Result<Job> {
    let mut heard = Instant::now();
    loop {
        let mut is_heard = false;
        let watch = async {
            let mut changes = client.watch(&job.job_id).await?;
            while job.state() == JobState::Running {
                progress.show(&job);
                let change = tokio::select! {
                    change = changes.next() => change.unwrap_or_else(|| Err(Status::unavailable("the server stopped reporting").into())),
                    _ = interrupt.wait_for(|pressed| *pressed) => client.cancel(&job.job_id).await,
                };
                job = change.inspect(|_| is_heard = true)?;
            }
            Ok(())
        };
        let watched = watch.await;
        if is_heard {
            heard = Instant::now();
        }
        match watched {
            Err(crate::Error::Remote(status)) if is_passing(&status) && heard.elapsed() < RECONNECT_FOR => {
                tokio::time::sleep(RECONNECT_PAUSE).await;
            }
            watched => return watched.map(|()| job),
        }
    }
}

/// A status that the server did not send has a source.
fn is_passing(status: &Status) -> bool {
    status.code() == Code::Unavailable || std::error::Error::source(status).is_some()
}

/// The first Ctrl-C asks for the job to be cancelled. The second does not wait for that.
fn on_interrupt(io: &Handle) -> Result<Interrupt> {
    let mut signals = signal(SignalKind::interrupt()).map_err(crate::Error::Signals)?;
    let (pressed, interrupt) = watch::channel(false);
    io.spawn(async move {
        signals.recv().await;
        pressed.send_replace(true);
        signals.recv().await;
        std::process::exit(130);
    });
    Ok(interrupt)
}
