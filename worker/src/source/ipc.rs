//! Arrow IPC, as a file or a stream.
//!
//! Arrow's own readers allocate whatever length the bytes claim, which ends the process on a corrupt file. Its
//! decoders take the bytes that they are given.

use std::io::BufRead;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::convert::fb_to_schema;
use arrow::ipc::reader::{FileDecoder, StreamDecoder, read_footer_length};
use arrow::ipc::{Block, root_as_footer};
use calve_proto::plan::SourceFile;

use super::columns::Columns;
use super::object::Object;
use super::sink::Sink;
use super::{Emit, Error, Result};

const FORMAT: &str = "Arrow";
const MAGIC: &[u8] = b"ARROW1";

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>>>;

pub(super) fn schema(object: Object, file: &SourceFile) -> Result<SchemaRef> {
    Ok(open(object, file)?.0)
}

pub(super) fn read(
    object: Object,
    file: &SourceFile,
    columns: &Columns,
    batch_size: usize,
    sink: &mut Sink,
    emit: Emit,
) -> Result<()> {
    let (schema, batches) = open(object, file)?;
    let positions = columns.positions_in(&schema)?;
    for batch in batches {
        let batch = batch?;
        for offset in (0..batch.num_rows()).step_by(batch_size) {
            let part = batch.slice(offset, batch_size.min(batch.num_rows() - offset));
            if !emit(columns.convert(&part, &positions, sink)?) {
                return Ok(());
            }
        }
    }
    Ok(())
}

fn malformed(cause: impl ToString) -> Error {
    Error::malformed(FORMAT, cause)
}

fn open(object: Object, file: &SourceFile) -> Result<(SchemaRef, Batches)> {
    let magic = MAGIC.len() as u64;
    if object.size >= magic && object.blocking_range(FORMAT, 0..magic)? == MAGIC {
        return open_file(object);
    }
    let mut stream =
        Stream { input: object.blocking_reader(file)?, buffer: Buffer::default(), decoder: StreamDecoder::new() };
    let first = stream.next().transpose()?;
    let schema = stream.decoder.schema().ok_or_else(|| malformed("it has no schema"))?;
    Ok((schema, Box::new(first.map(Ok).into_iter().chain(stream))))
}

fn open_file(object: Object) -> Result<(SchemaRef, Batches)> {
    let cut_short = || malformed("its footer is missing");
    let footer_end = object.size.checked_sub(10).ok_or_else(cut_short)?;
    let trailer = object.blocking_range(FORMAT, footer_end..object.size)?;
    let length = read_footer_length(trailer.as_ref().try_into().map_err(malformed)?).map_err(malformed)?;
    let footer_start = footer_end.checked_sub(length as u64).ok_or_else(cut_short)?;
    let footer = object.blocking_range(FORMAT, footer_start..footer_end)?;
    let footer = root_as_footer(&footer).map_err(malformed)?;
    let schema = Arc::new(fb_to_schema(footer.schema().ok_or_else(cut_short)?));

    let fetch = move |block: &Block| {
        let start = block.offset().unsigned_abs();
        let length = block.bodyLength().unsigned_abs() + u64::from(block.metaDataLength().unsigned_abs());
        object.blocking_range(FORMAT, start..start.saturating_add(length)).map(Buffer::from)
    };
    let mut decoder = FileDecoder::new(schema.clone(), footer.version());
    for block in footer.dictionaries().iter().flatten() {
        decoder.read_dictionary(block, &fetch(block)?).map_err(malformed)?;
    }
    let blocks: Vec<Block> = footer.recordBatches().iter().flatten().copied().collect();
    let batches = blocks.into_iter().map(move |block| {
        decoder
            .read_record_batch(&block, &fetch(&block)?)
            .map_err(malformed)?
            .ok_or_else(|| malformed("a batch is missing"))
    });
    Ok((schema, Box::new(batches)))
}

struct Stream {
    input: Box<dyn BufRead>,
    buffer: Buffer,
    decoder: StreamDecoder,
}

impl Stream {
    fn batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.decoder.decode(&mut self.buffer).map_err(malformed)? {
                return Ok(Some(batch));
            }
            self.buffer = Buffer::from(self.input.fill_buf().map_err(|error| Error::of_io(FORMAT, error))?);
            self.input.consume(self.buffer.len());
            if self.buffer.is_empty() {
                return self.decoder.finish().map(|()| None).map_err(malformed);
            }
        }
    }
}

impl Iterator for Stream {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.batch().transpose()
    }
}
