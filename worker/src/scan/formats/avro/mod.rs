//! Avro data and delete files.
//!
//! `arrow-avro` decodes the records, but is not shown the file. It takes a cut last block for the end, ignores sync
//! markers, sets no limit to decompression, and never returns from a block that holds more than its count of records.

mod container;
mod schema;
#[cfg(test)]
mod tests;

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, NullArray, RecordBatch, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow_avro::reader::ReaderBuilder;
use datafusion::common::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use self::container::{Container, Records};
use self::schema::{Translation, plain_name};
use super::input::{Input, corrupt, decode};
use super::{Object, Run, Sequential};
use crate::batch_of;

struct AvroFile {
    container: Container,
    schema: Translation,
}

pub(in crate::scan) async fn open(object: Object) -> Result<Box<dyn Sequential>> {
    let (container, schema) = Container::open(Input::open(object).await?).await?;
    Ok(Box::new(AvroFile { container, schema: Translation::of(&schema)? }))
}

impl Sequential for AvroFile {
    fn fields(&self) -> &Fields {
        &self.schema.fields
    }

    fn rows(&self) -> Option<u64> {
        None
    }

    /// The file is one part: a row's position is known only to who has counted the rows before it.
    fn read(
        self: Box<Self>,
        columns: &[usize],
        bytes: Range<u64>,
        batch_size: usize,
    ) -> BoxStream<'static, Result<Run>> {
        if !bytes.contains(&0) {
            return stream::empty().boxed();
        }
        let (columns, batch_size): (Arc<[usize]>, _) = (columns.into(), batch_size.max(1));
        let groups = stream::try_unfold((self, 0), move |(mut file, position)| {
            let columns = Arc::clone(&columns);
            async move {
                let Some(records) = file.container.next(batch_size).await? else { return Result::<_>::Ok(None) };
                let batch = file.decode(&records, &columns)?;
                let runs = (0..records.count).step_by(batch_size).map(move |start| {
                    let batch = batch.slice(start, batch_size.min(batch.num_rows() - start));
                    Ok(Run { position: position + start as u64, batch })
                });
                Ok(Some((stream::iter(runs), (file, position + records.count as u64))))
            }
        });
        groups.try_flatten().boxed()
    }
}

impl AvroFile {
    fn decode(&self, records: &Records, columns: &[usize]) -> Result<RecordBatch> {
        // The block claims one record more than is asked for, so that a second batch shows any bytes left over.
        let (head, tail) = container::frame(&self.schema.plain, records.count + 1, records.bytes.len());
        let file = head.as_slice().chain(records.bytes.as_slice()).chain(tail);
        let builder = ReaderBuilder::new().with_batch_size(records.count).with_projection(columns.to_vec());
        let (first, second) = decode(|| {
            let mut reader = builder.build(file)?;
            Ok::<_, ArrowError>((reader.next().transpose()?, reader.next()))
        })?;
        let batch = first.filter(|batch| batch.num_rows() == records.count && second.is_none());
        let batch = batch.ok_or_else(|| corrupt("an Avro block does not hold its count of records"))?;

        let schema = SchemaRef::new(Schema::new(self.schema.fields.clone()).project(columns)?);
        let arrays =
            batch.columns().iter().zip(schema.fields()).map(|(array, field)| reshape(array, field.data_type()));
        let arrays = arrays.collect::<Result<_, _>>().map_err(corrupt)?;
        Ok(batch_of(schema, arrays, records.count)?)
    }
}

/// Gives an array of the plain schema the names and logical types of the file's own.
fn reshape(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let nulls = array.nulls().cloned();
    Ok(match to {
        DataType::Null => Arc::new(NullArray::new(array.len())),
        DataType::Struct(fields) if let Some(record) = array.as_struct_opt() => {
            let mut stored = record.fields().iter().zip(record.columns()).peekable();
            let column = |(position, field): (usize, &FieldRef)| match stored
                .next_if(|(stored, _)| *stored.name() == plain_name(position))
            {
                Some((_, column)) => reshape(column, field.data_type()),
                None => Ok(Arc::new(NullArray::new(array.len())) as ArrayRef),
            };
            let columns = fields.iter().enumerate().map(column).collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, array.len())?)
        }
        DataType::List(element) if let Some(list) = array.as_list_opt::<i32>() => {
            let values = reshape(list.values(), element.data_type())?;
            Arc::new(ListArray::try_new(Arc::clone(element), list.offsets().clone(), values, nulls)?)
        }
        DataType::Map(entries, _) if let Some(list) = array.as_list_opt::<i32>() => {
            let pairs = reshape(list.values(), entries.data_type())?.as_struct().clone();
            Arc::new(MapArray::try_new(Arc::clone(entries), list.offsets().clone(), pairs, nulls, false)?)
        }
        _ => cast(array, to)?,
    })
}
