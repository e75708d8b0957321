//! Keeps the properties that name columns in step with the schema.

use crate::properties::{BLOOM_FILTER_PREFIX, BLOOM_FPP_PREFIX, METRICS_COLUMN_PREFIX, NAME_MAPPING};
use crate::{Error, Field, MappedField, NameMapping, Properties, Result, Schema, TableMetadata};

/// Each is followed by a column's dotted name.
const COLUMN_PREFIXES: [&str; 5] = [
    METRICS_COLUMN_PREFIX,
    BLOOM_FILTER_PREFIX,
    BLOOM_FPP_PREFIX,
    "write.parquet.bloom-filter-ndv.column.",
    "write.parquet.stats-enabled.column.",
];

/// Java refuses every change of properties while the metrics of a missing column are set.
pub(crate) fn check_columns(properties: &Properties, schema: &Schema) -> Result<()> {
    let columns = schema.ids_by_path();
    let mut named = properties.keys().filter_map(|name| name.strip_prefix(METRICS_COLUMN_PREFIX));
    match named.find(|column| !columns.contains_key(*column)) {
        Some(column) => Err(Error::column(column, "the table has no such column to set the metrics of")),
        None => Ok(()),
    }
}

/// A column's properties go with it when it is renamed or dropped, and so never fall to another that takes its name.
pub(crate) fn move_properties(properties: &mut Properties, before: &Schema, schema: &Schema) {
    let before = before.ids_by_path();
    let column_of = |name: &str| {
        COLUMN_PREFIXES.into_iter().find_map(|prefix| Some((prefix, *before.get(name.strip_prefix(prefix)?)?)))
    };
    let moved: Vec<_> = properties.extract_if(.., |name, _| column_of(name).is_some()).collect();
    for (name, value) in moved {
        let renamed = column_of(&name).and_then(|(prefix, id)| Some(format!("{prefix}{}", schema.name_by_id(id)?)));
        properties.extend(renamed.map(|name| (name, value)));
    }
}

pub(super) fn follow(properties: &mut Properties, base: &TableMetadata, schema: &Schema) -> Result<()> {
    move_properties(properties, base.current_schema(), schema);
    if let Some(old) = base.name_mapping()? {
        let mut mapping = old.clone();
        extend(&mut mapping, schema.fields().iter().collect());
        if mapping != old {
            properties.insert(NAME_MAPPING.to_owned(), serde_json::to_string(&mapping).map_err(Error::Json)?);
        }
    }
    Ok(())
}

impl TableMetadata {
    /// The table's name mapping, or a new one, with the names that its columns have now.
    pub fn complete_name_mapping(&self) -> Result<NameMapping> {
        let mut mapping = self.name_mapping()?.unwrap_or_default();
        extend(&mut mapping, self.current_schema().fields().iter().collect());
        Ok(mapping)
    }
}

/// Maps the names that are new. A name never passes to another field, which would then show the first one's values.
fn extend(mapping: &mut NameMapping, fields: Vec<&Field>) {
    for field in fields {
        let is_free = mapping.find(&field.name).is_none();
        if mapping.0.iter().all(|mapped| mapped.field_id != Some(field.id)) {
            mapping.0.push(MappedField { field_id: Some(field.id), ..MappedField::default() });
        }
        if let Some(mapped) = mapping.0.iter_mut().find(|mapped| mapped.field_id == Some(field.id)) {
            mapped.names.extend(is_free.then(|| field.name.clone()));
            extend(&mut mapped.fields, field.field_type.children());
        }
    }
}
