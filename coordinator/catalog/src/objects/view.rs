//! The catalog as one statement sees it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use calve_proto::store::catalog_object::Kind;
use calve_store::Revision;
use futures::future::try_join;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::table_part;
use crate::external::Opened;
use crate::parameters::Inherited;
use crate::readers::Running;
use crate::records::{NO_PARENT, Reader};
use crate::{
    Action, Catalog, Error, External, Ident, Located, ObjectId, ObjectInfo, ObjectPath, Principal, Result, SchemaPath,
    Securable, Table, TablePath,
};

const CONCURRENT_READS: usize = 32;

/// The catalog at one revision of the store. Keep it, or a clone, until the statement has read its last file: that
/// tells other processes that those files are in use.
#[derive(Clone)]
pub struct View(Arc<Inner>);

struct Inner {
    catalog: Arc<Catalog>,
    principal: Principal,
    reader: Reader,
    /// What each location led to, so that a statement sees one metadata file however often it names a table.
    opened: Mutex<HashMap<String, Arc<OnceCell<Opened>>>>,
    _running: Running,
}

impl Catalog {
    pub async fn view(self: &Arc<Self>, principal: &Principal) -> Result<View> {
        self.authorize(principal, Action::Use, Securable::Catalog)?;
        let _entered = self.readers.enter();
        let reader = self.reader(principal).await?;
        let running = self.readers.enter_at(reader.revision());
        Ok(View(Arc::new(Inner {
            catalog: self.clone(),
            principal: principal.clone(),
            reader,
            opened: Mutex::default(),
            _running: running,
        })))
    }
}

impl View {
    pub fn revision(&self) -> Revision {
        self.0.reader.revision()
    }

    /// Like every listing, in the order of the lower-case names.
    pub async fn databases(&self) -> Result<Vec<ObjectInfo>> {
        self.children(NO_PARENT).await
    }

    pub async fn database(&self, name: &Ident) -> Result<ObjectInfo> {
        self.info(self.id(ObjectPath::Database(name.clone())).await?).await
    }

    pub async fn schemas(&self, database: &Ident) -> Result<Vec<ObjectInfo>> {
        self.children(&self.id(ObjectPath::Database(database.clone())).await?).await
    }

    pub async fn schema(&self, path: &SchemaPath) -> Result<ObjectInfo> {
        self.info(self.id(ObjectPath::Schema(path.clone())).await?).await
    }

    pub async fn tables(&self, schema: &SchemaPath) -> Result<Vec<ObjectInfo>> {
        let schema_id = self.id(ObjectPath::Schema(schema.clone())).await?;
        let mut tables = self.children(&schema_id).await?;
        if let Some(temporary) = &self.0.principal.temporary {
            let own = self.children(&temporary.parent_id(&schema_id)).await?;
            tables.retain(|table| !temporary.hides_all() && own.iter().all(|own| own.name != table.name));
            tables.extend(own);
            tables.sort_by_cached_key(|table| table.name.to_lowercase());
        }
        Ok(tables)
    }

    /// The dropped children of a schema or database, or without one the dropped databases, that can be restored.
    pub async fn dropped(&self, parent: Option<ObjectPath>) -> Result<Vec<ObjectInfo>> {
        let parent_id = match parent {
            Some(parent) => self.id(parent).await?,
            None => NO_PARENT.to_owned(),
        };
        self.0.catalog.dropped_children(&self.0.reader, &parent_id).await
    }

    /// The parameters in force in a database or schema, or without one in the account.
    pub async fn parameters(&self, within: Option<&ObjectPath>) -> Result<Inherited> {
        let Inner { catalog, principal, reader, .. } = &*self.0;
        let Some(path) = within else { return Inherited::read(reader, &[]).await };
        catalog.authorize(principal, Action::Use, Securable::Object(path))?;
        let levels = reader.walk(path).await?;
        Inherited::read(reader, &levels.iter().take(2).map(|level| level.object_id.as_str()).collect::<Vec<_>>()).await
    }

    /// What the catalog itself knows of a table. None of its files is read.
    pub async fn table_info(&self, path: &TablePath) -> Result<ObjectInfo> {
        self.info(self.id(ObjectPath::Table(path.clone())).await?).await
    }

    pub async fn table(&self, path: &TablePath) -> Result<Table> {
        let Inner { catalog, principal, reader, .. } = &*self.0;
        let object = ObjectPath::Table(path.clone());
        catalog.authorize(principal, Action::Read, Securable::Object(&object))?;
        let mut levels = reader.walk(&object).await?.into_iter();
        let [database, schema, table] = std::array::from_fn(|_| levels.next().unwrap_or_default());
        let parents = [database.object_id.as_str(), &schema.object_id];
        let ((object, revision), inherited) =
            try_join(reader.object(&table.object_id), Inherited::read(reader, &parents)).await?;
        let (metadata, metadata_location, external) = match &object.kind {
            Some(Kind::ExternalTable(external)) => {
                let found = self.open(path.to_string(), &external.clone().into()).await?;
                (found.metadata, found.metadata_location, found.external)
            }
            _ => {
                let location = &table_part(&object)?.metadata_location;
                (catalog.files.metadata(location).await?, location.clone(), None)
            }
        };
        let committed = match reader.beneath(&object.id) {
            Some(location) => Some(catalog.files.metadata(location).await?),
            None => None,
        };
        Ok(Table {
            shares_files: table_part(&object).is_ok_and(|table| table.roots.iter().any(|root| !root.owned)),
            id: ObjectId(object.id),
            database: database.name,
            schema: schema.name,
            name: table.name,
            metadata,
            metadata_location,
            committed,
            inherited,
            revision,
            external,
        })
    }

    /// A table that is about to be written to. The commit makes these checks too, but by then the files are written.
    pub async fn writable_table(&self, path: &TablePath) -> Result<Table> {
        let object = ObjectPath::Table(path.clone());
        self.0.catalog.authorize(&self.0.principal, Action::Write, Securable::Object(&object))?;
        match self.table_info(path).await?.external {
            Some(_) => Err(Error::ReadOnly(path.clone())),
            None => self.table(path).await,
        }
    }

    /// The table at a location that the statement itself names.
    pub async fn table_at(&self, external: &External) -> Result<Located> {
        self.0.catalog.authorize(&self.0.principal, Action::NameLocation, Securable::Location(external.location()))?;
        self.open(external.shown_location(), external).await
    }

    async fn open(&self, name: String, external: &External) -> Result<Located> {
        let once = self.0.opened.lock().entry(external.location().to_owned()).or_default().clone();
        let opened = once.get_or_try_init(|| Box::pin(self.0.catalog.open_location(external.location()))).await?;
        Ok(opened.clone().into_located(name, external))
    }

    /// For what a schema holds beside tables.
    pub(super) fn reader_in(&self, schema: &SchemaPath) -> Result<&Reader> {
        self.0.catalog.authorize(
            &self.0.principal,
            Action::Use,
            Securable::Object(&ObjectPath::Schema(schema.clone())),
        )?;
        Ok(&self.0.reader)
    }

    async fn id(&self, path: ObjectPath) -> Result<String> {
        self.0.catalog.authorize(&self.0.principal, Action::Use, Securable::Object(&path))?;
        self.0.reader.id(&path).await
    }

    async fn info(&self, id: String) -> Result<ObjectInfo> {
        Ok(self.0.reader.object(&id).await?.0.into())
    }

    async fn children(&self, parent_id: &str) -> Result<Vec<ObjectInfo>> {
        let children = self.0.reader.children(parent_id, None).await?;
        stream::iter(children).map(|child| self.info(child.object_id)).buffered(CONCURRENT_READS).try_collect().await
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("principal", &self.0.principal).field("revision", &self.revision()).finish()
    }
}
