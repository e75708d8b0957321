//! Takes in the files and the Arrow data that clients stream to the job service.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use calve_proto::v1::submit_arrow_request::Part as ArrowPart;
use calve_proto::v1::submit_files_request::Part as FilePart;
use calve_proto::v1::{SubmitArrowRequest, SubmitFilesRequest, SubmitRequest};
use calve_sql::Session;
use calve_tasks::{Jobs, Submission};
use futures::{StreamExt, TryStreamExt, stream};
use tonic::{Status, Streaming};

use crate::MAX_MESSAGE_BYTES;
use crate::flight::decode;
use crate::status::{OrStatus, invalid};

pub(crate) async fn files(
    jobs: &Arc<Jobs>,
    session: &Session,
    mut messages: Streaming<SubmitFilesRequest>,
) -> Result<Submission, Status> {
    let Some(FilePart::Request(request)) = next(&mut messages).await?.part else { return Err(out_of_order()) };
    let mut submission = begin(jobs, session, request).await?;
    loop {
        match next(&mut messages).await?.part {
            Some(FilePart::Name(name)) => submission.start_file(name).await.or_status()?,
            Some(FilePart::TableNumber(number)) => submission.choose_table(number).await.or_status()?,
            Some(FilePart::Data(data)) => submission.write(data.into()).await.or_status()?,
            Some(FilePart::Finish(_)) => return end(&mut messages).await.map(|()| submission),
            Some(FilePart::Request(_)) | None => return Err(out_of_order()),
        }
    }
}

pub(crate) async fn arrow(
    jobs: &Arc<Jobs>,
    session: &Session,
    mut messages: Streaming<SubmitArrowRequest>,
) -> Result<Submission, Status> {
    let Some(ArrowPart::Request(request)) = next(&mut messages).await?.part else { return Err(out_of_order()) };
    let mut submission = begin(jobs, session, request).await?;
    let mut batches = Batches { messages, decoder: StreamDecoder::new(), buffer: Buffer::default(), finished: false };
    let first = batches.next().await?;
    let schema = batches.decoder.schema().ok_or_else(|| invalid("the Arrow stream has no schema"))?;
    let rest =
        stream::try_unfold(batches, |mut batches| async { Ok(batches.next().await?.map(|batch| (batch, batches))) });
    let all = stream::iter(first.map(Ok)).chain(rest).map_err(|status: Status| status.message().to_owned());
    submission.stage_arrow(schema, all).await.or_status()?;
    Ok(submission)
}

async fn begin(jobs: &Arc<Jobs>, session: &Session, request: SubmitRequest) -> Result<Submission, Status> {
    let mut submission = jobs.begin(session, request).await.or_status()?;
    submission.check_table().await.or_status()?;
    Ok(submission)
}

pub(crate) async fn next<T>(messages: &mut Streaming<T>) -> Result<T, Status> {
    messages.message().await?.ok_or_else(|| invalid("the stream ended without `finish`, so nothing was loaded"))
}

async fn end<T>(messages: &mut Streaming<T>) -> Result<(), Status> {
    messages.message().await?.map_or(Ok(()), |_| Err(out_of_order()))
}

fn out_of_order() -> Status {
    invalid("the stream must start with `request` and end with `finish`, and have each only once")
}

struct Batches {
    messages: Streaming<SubmitArrowRequest>,
    decoder: StreamDecoder,
    buffer: Buffer,
    finished: bool,
}

impl Batches {
    async fn next(&mut self) -> Result<Option<RecordBatch>, Status> {
        let mut held = 0;
        while !self.finished {
            if let Some(batch) = decode::ipc(|| self.decoder.decode(&mut self.buffer))? {
                return Ok(Some(batch));
            }
            if held > MAX_MESSAGE_BYTES {
                return Err(invalid(format_args!(
                    "a batch may have {} MiB; send smaller ones",
                    MAX_MESSAGE_BYTES >> 20
                )));
            }
            match next(&mut self.messages).await?.part {
                Some(ArrowPart::Data(data)) => (held, self.buffer) = (held + data.len(), Buffer::from_vec(data)),
                Some(ArrowPart::Finish(_)) => {
                    decode::ipc(|| self.decoder.finish())?;
                    end(&mut self.messages).await?;
                    self.finished = true;
                }
                Some(ArrowPart::Request(_)) | None => return Err(out_of_order()),
            }
        }
        Ok(None)
    }
}
