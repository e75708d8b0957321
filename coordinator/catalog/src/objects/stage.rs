//! Prepares a new table, so that files can be written for it before it exists.

use std::sync::Arc;

use calve_iceberg::{FormatVersion, PartitionSpec, Properties, Schema, SortOrder, TableMetadata};

use super::{checked_comment, location};
use crate::parameters::{self, Inherited};
use crate::temporary::Temporary;
use crate::{Catalog, CreateMode, Error, Ident, ObjectId, ObjectPath, Principal, Result, Table, TablePath};

#[derive(Debug, Clone)]
pub struct TableDefinition {
    pub schema: Schema,
    pub spec: PartitionSpec,
    pub sort_order: SortOrder,
    pub properties: Properties,
    pub format_version: FormatVersion,
    /// A relative path under the warehouse. The table's location is this with a random suffix.
    pub base_location: Option<String>,
}

/// A table that exists once it is committed as [`crate::Target::New`]. Until then nothing records it.
#[derive(Debug, Clone)]
pub struct StagedTable {
    pub id: ObjectId,
    pub path: TablePath,
    pub metadata: Arc<TableMetadata>,
    pub(crate) inherited: Inherited,
    pub(crate) schema_id: String,
    pub(crate) mode: CreateMode,
    /// The table that had the name when this one was staged.
    replaces: Option<String>,
    /// That table as it was read, if the new rows come from it.
    pub(crate) read: Option<Box<Table>>,
}

impl StagedTable {
    /// Names the tables that the new rows come from. If the one to be replaced is among them, the commit conflicts
    /// with any other to it, whose rows would otherwise vanish.
    pub fn made_from(mut self, tables: &[Table]) -> Self {
        let was_replaced =
            |table: &&Table| Some(table.id.as_str()) == self.replaces.as_deref() || table.path() == self.path;
        self.read = tables.iter().filter(|table| table.external.is_none()).find(was_replaced).cloned().map(Box::new);
        self
    }
}

impl Catalog {
    /// Writes nothing. Gives `None` when IF NOT EXISTS finds the table.
    pub async fn stage_table(
        &self,
        principal: &Principal,
        path: &TablePath,
        definition: TableDefinition,
        mode: CreateMode,
    ) -> Result<Option<StagedTable>> {
        let object = ObjectPath::Table(path.clone());
        self.authorize_create(principal, &object, mode)?;
        object.check_new()?;
        let reader = self.reader(principal).await?;
        let mut parents = reader.walk(&ObjectPath::Schema(path.parent())).await?.into_iter();
        let [database, parent] = std::array::from_fn(|_| parents.next().unwrap_or_default());
        let temporary = principal.temporary.filter(Temporary::creates);
        let schema_id = temporary.map_or_else(|| parent.object_id.clone(), |own| own.parent_id(&parent.object_id));
        let taken = reader.child(&schema_id, &path.table).await?;
        match (&taken, mode) {
            (Some(_), CreateMode::Create) => return Err(Error::AlreadyExists(object)),
            (Some(_), CreateMode::IfNotExists) => return Ok(None),
            _ => {}
        }

        let TableDefinition { schema, spec, sort_order, mut properties, format_version, base_location } = definition;
        let inherited = Inherited::read(&reader, &[&database.object_id, &parent.object_id]).await?;
        if inherited.is_transient() {
            properties.insert(parameters::TRANSIENT.to_owned(), true.to_string());
        }
        parameters::check_table(&properties)?;
        checked_comment(properties.get("comment").cloned())?;
        let names = [database.name.clone(), parent.name.clone(), path.table.stored()];
        let root = temporary.map_or_else(|| self.warehouse().to_owned(), |own| own.folder(self.warehouse()));
        let location = location::pick(&root, &names, base_location.as_deref())?;
        let metadata =
            TableMetadata::create(schema, spec, sort_order, location, properties, format_version, self.now_ms())
                .map_err(|error| Error::table(path, error))?;
        Ok(Some(StagedTable {
            id: ObjectId(metadata.uuid().to_string()),
            path: TablePath {
                database: Ident::exact(database.name),
                schema: Ident::exact(parent.name),
                table: path.table.clone(),
            },
            metadata: Arc::new(metadata),
            inherited,
            schema_id,
            mode,
            replaces: taken.map(|entry| entry.object_id),
            read: None,
        }))
    }
}
