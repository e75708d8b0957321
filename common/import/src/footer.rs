//! What a Parquet file's footer tells of a file that another writer made.

use arrow::datatypes::{DataType, Fields};
use calve_iceberg::arrow::{field_id, with_mapped_ids};
use calve_iceberg::{NameMapping, parquet_footer};
use calve_storage::Storage;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;

use crate::{Error, Result};

/// How many footers are fetched at a time.
pub(crate) const AT_ONCE: usize = 32;

pub(crate) async fn read(storage: &Storage, location: &str, size: u64) -> Result<ParquetMetaData> {
    let suffix = |length: u64| async move {
        let bytes = storage.read_range(location, size.saturating_sub(length)..size).await;
        Ok((bytes.map_err(|error| ParquetError::External(error.into()))?, size))
    };
    let (footer, _) = parquet_footer::read(suffix).await.map_err(|error| {
        let outage = std::error::Error::source(&error).and_then(|it| it.downcast_ref::<calve_storage::Error>());
        outage.cloned().map_or_else(|| Error::corrupt(location, &error), Error::from)
    })?;
    Ok(footer)
}

/// By Parquet's own types, since other engines do not go by those that Arrow notes beside them.
pub(crate) fn fields(footer: &ParquetMetaData, location: &str) -> Result<Fields> {
    let schema = parquet_to_arrow_schema(footer.file_metadata().schema_descr(), None);
    Ok(schema.map_err(|error| Error::corrupt(location, error))?.fields)
}

pub struct Audit {
    pub rows: i64,
    /// Of those in the file. A new column must not get one of them.
    pub highest_field_id: i32,
    /// Whether a reader that goes by the file's field ids finds the same columns as one that goes by the mapping.
    pub ids_agree: bool,
}

pub async fn audit(storage: &Storage, location: &str, size: u64, mapping: Option<&NameMapping>) -> Result<Audit> {
    let footer = read(storage, location, size).await?;
    let own = fields(&footer, location)?;
    let mapped = |mapping: NameMapping| {
        with_mapped_ids(&own, Some(&mapping)).map(|it| named_ids(&it)).map_err(|it| Error::corrupt(location, it))
    };
    let mut ids_agree = true;
    if let Some(mapping) = mapping {
        let (by_id, by_name) = (mapped(mapping.clone())?, mapped(mapping.clone().overriding())?);
        // A column that the table does not have may keep an id that it does not use.
        ids_agree = by_id.iter().zip(&by_name).all(|(a, b)| a == b || (b.is_none() && !maps(mapping, *a)));
    }
    let highest_field_id = named_ids(&own).into_iter().flatten().max().unwrap_or(0);
    Ok(Audit { rows: footer.file_metadata().num_rows(), highest_field_id, ids_agree })
}

fn maps(mapping: &NameMapping, id: Option<i32>) -> bool {
    mapping.0.iter().any(|entry| entry.field_id == id || maps(&entry.fields, id))
}

/// Those of the columns and of the fields of structs, at every depth. The others are known by their place.
fn named_ids(fields: &Fields) -> Vec<Option<i32>> {
    fn within(data_type: &DataType) -> Vec<Option<i32>> {
        match data_type {
            DataType::Struct(fields) => named_ids(fields),
            DataType::List(item) => within(item.data_type()),
            DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
                pair.iter().flat_map(|side| within(side.data_type())).collect()
            }
            _ => Vec::new(),
        }
    }
    fields.iter().flat_map(|field| [field_id(field)].into_iter().chain(within(field.data_type()))).collect()
}
