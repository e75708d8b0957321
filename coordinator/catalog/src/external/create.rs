//! Gives a table at a location a name in the catalog.

use calve_proto::store::catalog_object::Kind;

use crate::objects::{SCHEMA, add, checked_comment, make_room, new_object};
use crate::records::Edit;
use crate::{
    Action, Catalog, CreateMode, Error, External, ObjectPath, Principal, Result, SchemaPath, Securable, TablePath,
};

impl Catalog {
    /// Checks that the location holds a table that fits the options, and makes the table's schema if the database
    /// lacks it. Says whether anything changed.
    pub async fn create_external_table(
        &self,
        principal: &Principal,
        path: &TablePath,
        external: &External,
        mode: CreateMode,
        comment: Option<String>,
    ) -> Result<bool> {
        let object = &ObjectPath::Table(path.clone());
        self.authorize_create(principal, object, mode)?;
        self.authorize(principal, Action::NameLocation, Securable::Location(external.location()))?;
        object.check_new()?;
        let comment = &checked_comment(comment)?;
        let created = async {
            // A name that is taken settles the statement, whatever the location holds.
            if mode != CreateMode::OrReplace && self.reader(principal).await?.id(object).await.is_ok() {
                return Err(Error::AlreadyExists(object.clone()));
            }
            self.open_location(external.location()).await?.into_located(path.to_string(), external).columns()?;
            self.edit(principal, |mut edit| async move {
                let (schema_id, now_ms) = (self.schema_for(&mut edit, principal, path.parent()).await?, self.now_ms());
                let name = make_room(&mut edit, &schema_id, object, mode, principal, now_ms).await?;
                let kind = Kind::ExternalTable(external.clone().into());
                let table = new_object(kind, &schema_id, &name, comment.clone(), principal, now_ms);
                add(&mut edit, &table).await?;
                Ok((edit, true))
            })
            .await
        };
        match created.await {
            Err(Error::AlreadyExists(_)) if mode == CreateMode::IfNotExists => Ok(false),
            other => other,
        }
    }

    /// The id of a schema, which this edit makes if need be.
    async fn schema_for(&self, edit: &mut Edit, principal: &Principal, path: SchemaPath) -> Result<String> {
        let path = ObjectPath::Schema(path);
        let database_id = edit.before.parent_id(&path).await?;
        if let Some(entry) = edit.before.child(&database_id, path.name()).await? {
            return Ok(entry.object_id);
        }
        self.authorize_create(principal, &path, CreateMode::Create)?;
        let made = new_object(SCHEMA, &database_id, path.name(), None, principal, self.now_ms());
        add(edit, &made).await?;
        Ok(made.id)
    }
}
