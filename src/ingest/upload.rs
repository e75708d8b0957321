//! Submits a job to a server, and sends the local files along unless the server sees the very same ones.

use std::error::Error as _;

use calve_proto::v1::jobs_client::JobsClient;
use calve_proto::v1::submit_files_request::Part;
use calve_proto::v1::{Finish, IdentifyFilesRequest, Job, SubmitFilesRequest, SubmitRequest};
use calve_storage::{local_path, normalize};
use calve_tasks::{LocalFile, LocalFiles};
use tokio::fs::File;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Response, Status};

use super::progress::Progress;
use super::{Error, Interrupt};
use crate::error::Result;
use crate::remote::Channel;

const CHUNK_BYTES: usize = 1 << 20;

pub(super) async fn submit(
    mut client: JobsClient<Channel>,
    mut request: SubmitRequest,
    progress: &Progress,
    interrupt: &Interrupt,
) -> Result<Job> {
    // `file://` is how a user names a path on the server.
    let is_local = |source: &String| !source.starts_with("file:") && local_path(&normalize(source)).is_some();
    let (local, others): (Vec<_>, Vec<_>) = request.sources.iter().cloned().partition(is_local);
    let local: Vec<String> = local.iter().map(|source| normalize(source)).collect();
    let files = LocalFiles::find(local.iter().filter_map(|source| local_path(source)).collect()).await?;
    let id = request.job_id.clone();
    if local.is_empty() || sees(&mut client, local, &files).await? {
        request.sources = request.sources.iter().map(|source| normalize(source)).collect();
        return answer(client.submit(request).await, id);
    }

    request.sources = others;
    let (parts, messages) = mpsc::channel(2);
    let mut interrupt = interrupt.clone();
    let send = async move {
        let sent = tokio::select! {
            sent = send(&parts, request, &files.files, progress) => sent,
            _ = interrupt.wait_for(|pressed| *pressed) => Err(Error::Cancelled.into()),
        };
        drop(parts);
        sent
    };
    // A stream that ends without its last message starts no job, and the server's complaint is then beside the point.
    let (_, reply) =
        futures::try_join!(send, async { answer(client.submit_files(ReceiverStream::new(messages)).await, id) })?;
    Ok(reply)
}

async fn sees(client: &mut JobsClient<Channel>, sources: Vec<String>, files: &LocalFiles) -> Result<bool> {
    match client.identify_files(IdentifyFilesRequest { sources }).await {
        Err(status) if status.code() == Code::PermissionDenied => Ok(false),
        reply => Ok(reply?.into_inner().identity == files.identity()),
    }
}

/// Without an answer from the server, the job may have started all the same.
fn answer(reply: Result<Response<Job>, Status>, job: String) -> Result<Job> {
    match reply {
        Err(status) if status.source().is_some() => {
            Err(Error::Lost { job, cause: crate::Error::from(status).to_string() }.into())
        }
        reply => Ok(reply?.into_inner()),
    }
}

async fn send(
    parts: &mpsc::Sender<SubmitFilesRequest>,
    request: SubmitRequest,
    files: &[LocalFile],
    progress: &Progress,
) -> Result<()> {
    // If the call has ended, its reply says why.
    let send = async |part| parts.send(SubmitFilesRequest { part: Some(part) }).await.is_ok();
    let total = files.iter().map(|file| file.metadata.len()).sum();
    let mut sent = 0;
    send(Part::Request(request)).await;
    for LocalFile { path, metadata } in files {
        let unreadable = |cause| crate::Error::Read { what: path.clone(), cause };
        let mut file = File::open(path).await.map_err(unreadable)?;
        send(Part::Name(path.clone())).await;
        loop {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            sent += file.read_buf(&mut chunk).await.map_err(unreadable)? as u64;
            if chunk.is_empty() {
                break;
            }
            if !send(Part::Data(chunk)).await {
                return Ok(());
            }
            progress.show_upload(sent, total);
        }
        let now = file.metadata().await.map_err(unreadable)?;
        if (now.len(), now.modified().ok()) != (metadata.len(), metadata.modified().ok()) {
            return Err(Error::Changed(path.clone()).into());
        }
    }
    send(Part::Finish(Finish {})).await;
    Ok(())
}
