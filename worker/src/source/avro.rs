//! Avro's object container files, through the reader of tables' data files.

use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use futures::{StreamExt, TryStreamExt};

use super::object::Object;
use super::{Batches, Error, Result};

pub(super) async fn read(object: &Object, batch_size: usize) -> Result<(SchemaRef, Batches)> {
    let ((store, path), object) = (object.place(), object.clone());
    let explain = move |error: DataFusionError| match error.find_root() {
        DataFusionError::ObjectStore(cause) => object.error(cause),
        other => Error::malformed("Avro", other.message()),
    };
    let (schema, batches) = crate::scan::read_avro(store, path, batch_size).await.map_err(&explain)?;
    Ok((schema, batches.map_err(explain).boxed()))
}
