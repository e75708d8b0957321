//! Rows as the bytes of a Parquet, CSV or JSON file.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use calve_iceberg::FormatVersion;
use calve_iceberg::arrow::{conform, is_variant, schema_in_version, storage_schema};
use calve_proto::plan::Unload;
use calve_proto::v1::Format;
use datafusion::common::{Result, exec_err};
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use crate::external;
use crate::render::{Values, csv_field, enclose, quote, quoted_field};

const ROW_GROUP_BYTES: usize = 64 << 20;

pub(super) enum Encoder {
    /// Its types are those of a table with such columns.
    Parquet(Box<ArrowWriter<Vec<u8>>>, calve_iceberg::Schema, SchemaRef),
    Csv(Csv),
    /// The keys of each row's object. None where the row is one variant.
    Json(Option<Vec<String>>),
}

pub(super) struct Csv {
    /// Empty once it is written.
    header: String,
    delimiter: char,
    quote: Option<char>,
    null: String,
}

impl Csv {
    fn field(&self, text: &str, out: &mut String) -> Result<()> {
        match self.quote {
            // A reader might take these for a null, or for the delimiter.
            Some(quote) if text == self.null || text.contains([',', ';', '\t', '|']) => quoted_field(text, quote, out),
            Some(quote) => csv_field(text, self.delimiter, quote, out),
            None if text.contains([self.delimiter, '\n', '\r']) => {
                return exec_err!(
                    "a value has the delimiter or a line end in it; set FIELD_OPTIONALLY_ENCLOSED_BY = '\"'"
                );
            }
            None => out.push_str(text),
        }
        Ok(())
    }

    fn row(&self, columns: &[Values], row: usize, cell: &mut String, out: &mut String) -> Result<()> {
        for (index, values) in columns.iter().enumerate() {
            out.extend((index > 0).then_some(self.delimiter));
            if values.is_null(row) {
                out.push_str(&self.null);
            } else {
                cell.clear();
                values.text(row, cell)?;
                self.field(cell, out)?;
            }
        }
        Ok(())
    }
}

impl Encoder {
    pub(super) fn new(how: &Unload, columns: &Schema) -> Result<Self> {
        let options = how.options.clone().unwrap_or_default();
        Ok(match options.format() {
            Format::Parquet => {
                let named =
                    columns.fields().iter().zip(&how.names).map(|(field, name)| Field::clone(field).with_name(name));
                let table =
                    schema_in_version(&Schema::new(named.collect_vec()), FormatVersion::V3).map_err(external)?;
                let schema = Arc::new(storage_schema(&table).map_err(external)?);
                let properties = WriterProperties::builder()
                    .set_compression(how.codec.parse()?)
                    .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
                let options = parquet::arrow::arrow_writer::ArrowWriterOptions::new()
                    .with_properties(properties.build())
                    .with_skip_arrow_metadata(true);
                Self::Parquet(
                    ArrowWriter::try_new_with_options(Vec::new(), Arc::clone(&schema), options)?.into(),
                    table,
                    schema,
                )
            }
            Format::Json if matches!(&columns.fields()[..], [only] if is_variant(only.data_type())) => Self::Json(None),
            Format::Json => Self::Json(Some(how.names.iter().map(|name| quote(name) + ":").collect())),
            _ => {
                let mut csv = Csv {
                    header: String::new(),
                    delimiter: options.delimiter.chars().next().unwrap_or(','),
                    quote: how.quote.as_ref().map_or(Some('"'), |quote| quote.chars().next()),
                    null: options.nulls.first().cloned().unwrap_or_default(),
                };
                let mut header = String::new();
                for (name, left) in
                    how.names.iter().zip((0..how.names.len()).rev()).filter(|_| options.header == Some(true))
                {
                    csv.field(name, &mut header)?;
                    header.push(if left == 0 { '\n' } else { csv.delimiter });
                }
                csv.header = header;
                Self::Csv(csv)
            }
        })
    }

    /// The bytes that are ready.
    pub(super) fn encode(&mut self, rows: &RecordBatch) -> Result<Vec<u8>> {
        if let Self::Parquet(writer, table, schema) = self {
            let columns = rows.columns().iter().zip(table.fields()).map(|(column, field)| conform(column, field));
            writer.write(&RecordBatch::try_new(Arc::clone(schema), columns.try_collect().map_err(external)?)?)?;
            return Ok(std::mem::take(writer.inner_mut()));
        }
        let columns =
            rows.schema_ref().fields().iter().zip(rows.columns()).map(|(field, array)| Values::new(field, array));
        let (columns, mut cell): (Vec<_>, _) = (columns.try_collect()?, String::new());
        let mut text = if let Self::Csv(csv) = self { std::mem::take(&mut csv.header) } else { String::new() };
        for row in 0..rows.num_rows() {
            match self {
                Self::Csv(csv) => csv.row(&columns, row, &mut cell, &mut text)?,
                Self::Json(Some(keys)) => {
                    // A variant would take `null` for JSON's own, so one that is missing is left out.
                    let members = keys.iter().zip(&columns).filter(|(_, values)| !values.is_missing_variant(row));
                    enclose(['{', '}'], members, &mut text, |(key, values), out| {
                        out.push_str(key);
                        values.json(row, out)
                    })?
                }
                _ => columns.iter().try_for_each(|only| only.json(row, &mut text))?,
            }
            text.push('\n');
        }
        Ok(text.into_bytes())
    }

    /// About how many bytes are not ready yet.
    pub(super) fn held(&self) -> u64 {
        if let Self::Parquet(writer, ..) = self { writer.in_progress_size() as u64 } else { 0 }
    }

    pub(super) fn finish(self) -> Result<Vec<u8>> {
        if let Self::Parquet(writer, ..) = self { Ok(writer.into_inner()?) } else { Ok(Vec::new()) }
    }
}
