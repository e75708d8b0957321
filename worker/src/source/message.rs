//! Rows that a client streams, which are read as those of a file are.

use arrow::array::RecordBatch;
use bytes::Bytes;
use calve_iceberg::Field;
use calve_proto::plan::{Rules, SourceFile};

use super::columns::Columns;
use super::sink::Sink;
use super::text::json;
use super::{Result, Sample};

#[derive(Debug, Clone)]
pub enum Message {
    Arrow(Vec<RecordBatch>),
    Json(Bytes),
}

impl Message {
    pub fn size(&self) -> usize {
        match self {
            Self::Arrow(batches) => {
                let columns = batches.iter().flat_map(RecordBatch::columns);
                columns
                    .map(|column| column.to_data().get_slice_memory_size().unwrap_or(column.get_array_memory_size()))
                    .sum()
            }
            Self::Json(text) => text.len(),
        }
    }

    /// Nothing if it has no batch.
    pub fn sample(&self) -> Result<Option<Sample>> {
        Ok(match self {
            Self::Arrow(batches) => batches.first().map(|batch| Sample::declared(batch.schema())),
            Self::Json(text) => Some(Sample::guessed(json::guess_from(&text[..], &SourceFile::default(), true)?)),
        })
    }

    /// Its rows as `columns`, in their storage types. Errors call it by `name`.
    pub fn read(&self, name: &str, columns: &[Field], rules: Rules) -> Result<Vec<RecordBatch>> {
        let file = SourceFile { name: name.to_owned(), rules: Some(rules), ..SourceFile::default() };
        let read = || {
            let (mut sink, columns, mut rows) = (Sink::new(columns, &file)?, Columns::new(columns, &file)?, Vec::new());
            match self {
                Self::Arrow(batches) => {
                    for batch in batches {
                        rows.push(columns.convert(batch, &columns.positions_in(batch.schema_ref())?, &mut sink)?);
                    }
                }
                Self::Json(text) => json::read_from(&text[..], &file, &columns, 8192, &mut sink, &mut |batch| {
                    rows.push(batch);
                    true
                })?,
            }
            Ok(rows)
        };
        read().map_err(|error: super::Error| error.in_file(&file))
    }
}
