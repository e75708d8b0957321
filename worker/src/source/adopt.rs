//! Lets a Parquet file join a table as it is, if every engine will then read from it what a load would have written.

use arrow::datatypes::{DataType, Field as ArrowField, Fields};
use calve_iceberg::arrow::{field_id, storage_field};
use calve_iceberg::metrics::{MetricsCollector, split_offsets};
use calve_iceberg::{DataFile, Field, FileFormat, NameMapping, PrimitiveType, TableMetadata};
use calve_storage::Storage;
use itertools::Itertools;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type as Physical;

use super::error::quote;
use super::{Error, Problem, Result, Source};

/// The file's entry for a manifest, without its path. `mapping` gains the names in which the file differs by letter case.
pub async fn adopt(
    storage: &Storage,
    source: &Source,
    table: &TableMetadata,
    mapping: &mut NameMapping,
    is_exact: bool,
) -> Result<DataFile> {
    let adopted = async {
        let footer = super::parquet::footer(&mut source.object(storage)?).await?;
        let (footer, leaves) = (footer.metadata(), footer.parquet_schema());
        if let Some(old) = leaves.columns().iter().find(|leaf| leaf.physical_type() == Physical::INT96) {
            return Err(unfit(old.name(), "has INT96 timestamps"));
        }
        // Other engines do not go by the types that Arrow notes beside the file's own.
        let own = parquet_to_arrow_schema(leaves, None).map_err(|error| Error::malformed("Parquet", error))?;
        let (mut next, mut ids, schema) = (mapping.clone(), Vec::new(), table.current_schema());
        let fitting = Fitting { is_exact, has_ids: own.fields().iter().any(|field| field_id(field).is_some()) };
        fitting.fields(own.fields(), schema.fields(), &mut next, &mut ids)?;
        let metrics = MetricsCollector::new(schema, table.properties())?.of_footer(footer, &ids);
        for column in schema.fields().iter().filter(|column| column.required) {
            let is_optional = |leaf: usize| leaves.get_column_root(leaf).is_optional();
            let has_no_null = |leaf| {
                footer
                    .row_groups()
                    .iter()
                    .all(|group| group.column(leaf).statistics().and_then(|it| it.null_count_opt()) == Some(0))
            };
            let leaf =
                (0..ids.len()).find(|leaf| schema.lineage(ids[*leaf]).first().is_some_and(|root| root.id == column.id));
            if leaf.is_some_and(|leaf| is_optional(leaf) && !has_no_null(leaf)) {
                return Err(unfit(&column.name, "is NOT NULL, and the file does not show that it has no null"));
            }
        }
        *mapping = next;
        Ok(DataFile {
            format: FileFormat::Parquet,
            spec_id: table.default_spec().spec_id,
            record_count: footer.file_metadata().num_rows(),
            size: source.size as i64,
            metrics,
            split_offsets: split_offsets(footer),
            ..DataFile::default()
        })
    };
    super::reading(&source.file, adopted).await
}

fn unfit(column: &str, reason: impl ToString) -> Error {
    Problem::Unfit { column: quote(column), reason: reason.to_string() }.into()
}

struct Fitting {
    is_exact: bool,
    /// Readers then go by those, and not by the names.
    has_ids: bool,
}

impl Fitting {
    fn fields(&self, own: &Fields, table: &[Field], mapping: &mut NameMapping, ids: &mut Vec<i32>) -> Result<()> {
        let mut found = Vec::new();
        for field in own {
            let alike = || {
                table
                    .iter()
                    .filter(|it| !self.is_exact && it.name.to_lowercase() == field.name().to_lowercase())
                    .exactly_one()
                    .ok()
            };
            let column =
                table.iter().find(|it| it.name == *field.name()).or_else(alike).filter(|it| !found.contains(&it.id));
            let column = column.ok_or_else(|| unfit(field.name(), "is not one of the table's"))?;
            if mapping.find(field.name()).is_some_and(|mapped| !self.has_ids && mapped.field_id != Some(column.id)) {
                return Err(unfit(
                    field.name(),
                    "has the name that another column had in files that were added before",
                ));
            }
            found.push(column.id);
            let is_new = mapping.find(field.name()).is_none();
            let mapped = mapping.0.iter_mut().find(|mapped| mapped.field_id == Some(column.id));
            mapped.into_iter().filter(|_| is_new).for_each(|mapped| mapped.names.push(field.name().clone()));
            self.field(field, column, mapping, ids)?;
        }
        let is_needed = |it: &&Field| it.required || it.initial_default.is_some() || it.write_default.is_some();
        let lacking = table.iter().filter(is_needed).find(|it| !found.contains(&it.id));
        lacking.map_or(Ok(()), |column| Err(unfit(&column.name, "is missing, and is NOT NULL or has a default")))
    }

    fn field(&self, own: &ArrowField, column: &Field, mapping: &mut NameMapping, ids: &mut Vec<i32>) -> Result<()> {
        use DataType as D;
        if self.has_ids && field_id(own) != Some(column.id) {
            return Err(unfit(own.name(), "has another field id than the table's"));
        }
        let (stored, children, mut none) =
            (storage_field(column)?, column.field_type.children(), NameMapping::default());
        let inner = mapping
            .0
            .iter_mut()
            .find(|it| it.field_id == Some(column.id))
            .map_or(&mut none, |mapped| &mut mapped.fields);
        let nested: Vec<&ArrowField> = match own.data_type() {
            D::Struct(fields) => fields.iter().map(AsRef::as_ref).collect(),
            D::List(item) => vec![item],
            D::Map(entries, _) if let D::Struct(pair) = entries.data_type() => pair.iter().map(AsRef::as_ref).collect(),
            _ => Vec::new(),
        };
        let is_special = matches!(
            column.field_type.as_primitive(),
            Some(PrimitiveType::Variant | PrimitiveType::Geometry { .. } | PrimitiveType::Geography { .. })
        );
        let lacks_value = |(own, child): (&&ArrowField, &&Field)| child.required && own.is_nullable();
        match (own.data_type(), stored.data_type()) {
            _ if is_special => return Err(unfit(own.name(), format!("is a {}", column.field_type))),
            (D::Struct(fields), D::Struct(_))
                if children
                    .iter()
                    .all(|it| !it.required || fields.find(&it.name).is_some_and(|(_, own)| !own.is_nullable())) =>
            {
                return self.fields(fields, &children.into_iter().cloned().collect_vec(), inner, ids);
            }
            (D::List(_), D::List(_)) | (D::Map(..), D::Map(..)) if !nested.iter().zip(&children).any(lacks_value) => {
                return nested
                    .into_iter()
                    .zip(children)
                    .try_for_each(|(own, child)| self.field(own, child, inner, ids));
            }
            (D::Utf8, D::Utf8View) | (D::Binary, D::BinaryView) | (D::Int8 | D::Int16, D::Int32) => {}
            (D::Timestamp(unit, zone), D::Timestamp(wanted, other))
                if unit == wanted && zone.is_some() == other.is_some() => {}
            (found, wanted) if found == wanted && !found.is_nested() => {}
            (found, _) => {
                return Err(unfit(
                    own.name(),
                    format!("is {found} in the file, and {} in the table", column.field_type),
                ));
            }
        }
        ids.push(column.id);
        Ok(())
    }
}
