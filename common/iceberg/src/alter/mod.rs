//! Changes to a table's definition, each checked against the specification's rules for evolution.

mod columns;
mod layout;
pub(crate) mod names;
mod retype;

pub use columns::Position;
pub use retype::Matching;

use crate::metadata::evolved_fields;
use crate::{
    Error, FormatVersion, PartitionField, Properties, Result, Schema, SortOrder, TableChange, TableMetadata,
    TableUpdate, properties,
};

/// A table's definition as some steps have left it. After a step that fails, it is of no further use.
#[derive(Debug)]
pub struct Alteration<'a> {
    base: &'a TableMetadata,
    version: FormatVersion,
    schema: Schema,
    last_column_id: i32,
    partition_fields: Vec<PartitionField>,
    sort_order: SortOrder,
    properties: Properties,
}

impl<'a> Alteration<'a> {
    pub fn new(base: &'a TableMetadata) -> Self {
        Self {
            base,
            version: base.format_version(),
            schema: Schema::clone(base.current_schema()),
            last_column_id: base.last_column_id(),
            partition_fields: base.default_spec().fields.clone(),
            sort_order: SortOrder::clone(base.default_sort_order()),
            properties: base.properties().clone(),
        }
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    /// `format-version` upgrades the table, and is not stored.
    pub fn set_properties(&mut self, mut updates: Properties) -> Result<()> {
        if let Some(version) = properties::take_format_version(&mut updates)? {
            if version < self.version {
                return Err(Error::Update(format!(
                    "downgrading from format version {} to {version} is not possible; copy the rows to a new table",
                    self.version
                )));
            }
            self.version = version;
        }
        names::check_columns(&updates, &self.schema)?;
        self.properties.extend(updates);
        Ok(())
    }

    pub fn remove_property(&mut self, name: &str) -> Result<()> {
        if name == properties::FORMAT_VERSION {
            return Err(Error::Update("a table's format version cannot be unset".into()));
        }
        self.properties.remove(name);
        Ok(())
    }

    /// The fields that were optional and no longer are. The caller has to show that no row holds a null in them.
    pub fn tightened(&self) -> Vec<i32> {
        let was_optional = |id: &i32| self.base.current_schema().field_by_id(*id).is_some_and(|old| !old.required);
        let required = self.schema.walk().into_iter().filter(|placed| placed.field.required);
        required.map(|placed| placed.field.id).filter(was_optional).collect()
    }

    /// The change, which has no updates if the definition is as it was.
    pub fn finish(self) -> Result<TableChange> {
        let Self { base, version, schema, partition_fields, sort_order, mut properties, .. } = self;
        let mut change = TableChange::new(base);
        if version != base.format_version() {
            change = change.update(TableUpdate::UpgradeFormatVersion { format_version: version });
        }

        let repartitioned = partition_fields != base.default_spec().fields;
        let mut fields = if repartitioned { evolved_fields(base, partition_fields) } else { partition_fields };
        let reshaped = schema != **base.current_schema();
        if reshaped || repartitioned {
            change.updates.extend(layout::free_names(base, &schema, &mut fields));
        }
        if reshaped {
            names::follow(&mut properties, base, &schema)?;
            change = change.set_schema(base, schema);
        }
        if repartitioned {
            change = change.set_evolved_fields(base, fields);
        }
        if sort_order.fields != base.default_sort_order().fields {
            change = change.set_sort_order(base, sort_order);
        }

        let (set, removals) = properties::difference(base.properties(), &properties);
        if !removals.is_empty() {
            change = change.remove_properties(removals);
        }
        if !set.is_empty() {
            change = change.set_properties(set);
        }
        base.apply(&change, None, base.last_updated_ms())?;
        Ok(change)
    }

    /// An error that names a column.
    fn refuse(&self, id: i32, problem: impl std::fmt::Display) -> Error {
        Error::column(&self.schema.name_by_id(id).unwrap_or_else(|| id.to_string()), problem)
    }
}
