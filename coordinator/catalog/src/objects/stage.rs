//! Prepares a new table, so that files can be written for it before it exists.

use std::sync::Arc;

use calve_iceberg::{FormatVersion, PartitionSpec, Properties, Schema, SortOrder, TableMetadata};
use calve_proto::store::Derivation;
use uuid::Uuid;

use super::claims::Placed;
use super::{Place, checked_comment, location};
use crate::lake::refuse;
use crate::parameters::{self, Inherited};
use crate::temporary::Temporary;
use crate::{
    Catalog, CreateMode, Error, ErrorKind, Ident, ObjectId, ObjectPath, Principal, Privileges, Result, Siting, Table,
    TablePath, Ties,
};

#[derive(Debug, Clone)]
pub struct TableDefinition {
    pub schema: Schema,
    pub spec: PartitionSpec,
    pub sort_order: SortOrder,
    pub properties: Properties,
    pub format_version: FormatVersion,
    pub place: Place,
}

/// A table that exists once it is committed as [`crate::Target::New`]. Until then nothing records it.
#[derive(Debug, Clone)]
pub struct StagedTable {
    pub id: ObjectId,
    pub path: TablePath,
    pub metadata: Arc<TableMetadata>,
    /// Set for a dynamic table or a materialized view.
    pub derivation: Option<Derivation>,
    pub ties: Ties,
    /// The folder of existing files that it takes over.
    pub(crate) adopts: Option<String>,
    /// In another catalog, the metadata file that it takes the place of.
    pub(crate) replaces_remotely: Option<String>,
    pub(crate) inherited: Inherited,
    pub(crate) schema_id: String,
    pub(crate) mode: CreateMode,
    /// Whether a user chose its location.
    pub(crate) needs_claim: bool,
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
        self.stage_table_as(principal, path, definition, mode, None).await
    }

    /// With the `id` of a table that was staged before and never committed, the files written for that one fit this.
    pub async fn stage_table_as(
        &self,
        principal: &Principal,
        path: &TablePath,
        definition: TableDefinition,
        mode: CreateMode,
        id: Option<Uuid>,
    ) -> Result<Option<StagedTable>> {
        let TableDefinition { schema, spec, sort_order, properties, format_version, place } = definition;
        let create = |is_transient: bool| {
            let transient = is_transient.then(|| (parameters::TRANSIENT.to_owned(), true.to_string()));
            let properties = properties.into_iter().chain(transient).collect();
            let new = TableMetadata::create(schema, spec, sort_order, "", properties, format_version, self.now_ms())?;
            Ok(if let Some(id) = id { new.with_identity(id, "") } else { new })
        };
        self.stage(principal, path, mode, &place, create).await
    }

    /// For a table whose id and location another engine gives, since it has written files for it.
    pub async fn stage_metadata(
        &self,
        principal: &Principal,
        path: &TablePath,
        metadata: TableMetadata,
    ) -> Result<StagedTable> {
        let place = if metadata.location().is_empty() { Place::Usual } else { Place::At(metadata.location().into()) };
        let staged = self.stage(principal, path, CreateMode::Create, &place, |_| Ok(metadata)).await?;
        staged.ok_or_else(|| Error::AlreadyExists(ObjectPath::Table(path.clone())))
    }

    /// The location of the table that would be staged under this id, if no table has the id yet.
    pub async fn staged_location(
        &self,
        principal: &Principal,
        path: &TablePath,
        id: Uuid,
        place: &Place,
    ) -> Result<String> {
        let (guard, object) = (self.guard_now(principal).await?, ObjectPath::Table(path.clone()));
        let parents = guard.parents_of_new(&guard.names, &object).await?;
        if guard.names.has_known(&id.to_string()).await? {
            return Err(Error::AlreadyExists(object));
        }
        Ok(self.place(&guard, &parents, (&path.table.stored(), id), place).await?.location)
    }

    async fn stage(
        &self,
        principal: &Principal,
        path: &TablePath,
        mode: CreateMode,
        place: &Place,
        create: impl FnOnce(bool) -> calve_iceberg::Result<TableMetadata>,
    ) -> Result<Option<StagedTable>> {
        let object = ObjectPath::Table(path.clone());
        object.check_new()?;
        let (guard, temporary) = (self.guard_now(principal).await?, principal.temporary.filter(Temporary::creates));
        let (reader, needed) = (&guard.names, Privileges::to_create(object.kind()));
        let needed = if temporary.is_some() { Privileges::USAGE } else { needed };
        let parents = guard.find(reader, &ObjectPath::Schema(path.parent()), needed).await?;
        let [database, parent] = std::array::from_fn(|at| parents.get(at).cloned().unwrap_or_default());
        let schema_id = temporary.map_or_else(|| parent.object_id.clone(), |own| own.parent_id(&parent.object_id));
        let taken = reader.child(&schema_id, &path.table).await?;
        match (&taken, mode) {
            (Some(_), CreateMode::Create) => return Err(Error::AlreadyExists(object)),
            (Some(_), CreateMode::IfNotExists) => return Ok(None),
            (Some(_), CreateMode::OrReplace) => drop(guard.find(reader, &object, Privileges::ADMIN).await?),
            (None, _) => {}
        }

        let inherited = Inherited::read(reader, &[&database.object_id, &parent.object_id]).await?;
        let metadata = create(inherited.is_transient()).map_err(|error| Error::table(path, error))?;
        parameters::check_table(metadata.properties())?;
        checked_comment(metadata.properties().get("comment").cloned())?;
        let (name, id) = (path.table.stored(), metadata.uuid());
        let siting = match place {
            Place::Sited(siting) => siting.clone(),
            Place::Base(base) => Siting { base_location: Some(base.clone()), ..Siting::default() },
            _ => Siting::default(),
        };
        let upstream = match temporary {
            None => Box::pin(self.remote_home(&guard, &parents, path, &siting)).await?,
            Some(_) if matches!(place, Place::Sited(_)) => {
                return refuse("a temporary table lies in the warehouse, and has no volume or catalog".to_owned());
            }
            Some(_) => None,
        };
        if upstream.is_some()
            && (principal.in_transaction() || !matches!(place, Place::Usual | Place::Base(_) | Place::Sited(_)))
        {
            return refuse("a table is created in another catalog only by SQL, outside a transaction".to_owned());
        }
        // Unless it is told where, the other catalog chooses.
        let is_placed_there =
            upstream.is_some() && self.volume_for(&guard, &parents, siting.volume.as_deref()).await?.is_none();
        let Placed { location, needs_claim, volume_id } = match temporary {
            None if is_placed_there && siting.base_location.is_some() => {
                return refuse("in another catalog, BASE_LOCATION needs an EXTERNAL_VOLUME".to_owned());
            }
            None if is_placed_there => Placed::default(),
            None => self.place(&guard, &parents, (&name, id), place).await?,
            Some(own) => {
                let base = siting.base_location.as_deref();
                let names = [database.name.clone(), parent.name.clone(), name];
                Placed {
                    location: location::pick(&own.folder(self.warehouse()), &names, base, id)?,
                    ..Placed::default()
                }
            }
        };
        let replaced = match &taken {
            Some(entry) if upstream.is_some() => Some(reader.object(&entry.object_id).await?.0),
            _ => None,
        };
        let mut staged = StagedTable {
            id: ObjectId(id.to_string()),
            path: TablePath {
                database: Ident::exact(database.name),
                schema: Ident::exact(parent.name),
                table: path.table.clone(),
            },
            metadata: Arc::new(metadata.with_identity(id, &location)),
            inherited,
            schema_id,
            mode,
            needs_claim,
            replaces: taken.map(|entry| entry.object_id),
            read: None,
            derivation: None,
            ties: Ties { upstream, volume_id, ..Ties::default() },
            replaces_remotely: None,
            adopts: None,
        };
        match Box::pin(self.stage_remotely(&mut staged, replaced.as_ref())).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && mode == CreateMode::IfNotExists => Ok(None),
            staged_there => staged_there.map(|()| Some(staged)),
        }
    }
}
