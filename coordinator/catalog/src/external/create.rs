//! Gives a table at a location a name in the catalog.

use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;

use crate::objects::{Newcomer, SCHEMA, add, checked_comment, named, new_object};
use crate::{Catalog, CreateMode, Error, External, ObjectKind, ObjectPath, Principal, Privileges, Result, TablePath};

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
        self.authorize(principal, Privileges::USE_LOCATION).await?;
        object.check_new()?;
        let comment = &checked_comment(comment)?;
        let created = async {
            // A name that is taken settles the statement, whatever the location holds.
            if mode != CreateMode::OrReplace && self.reader(principal).await?.id(object).await.is_ok() {
                return Err(Error::AlreadyExists(object.clone()));
            }
            self.open_external(external).await?.into_located(path.to_string(), external).columns()?;
            self.edit(principal, |mut edit| async move {
                let (guard, schema) = (self.guard(principal, &edit.before).await?, &ObjectPath::Schema(path.parent()));
                let table = |id: &str| new_object(Kind::ExternalTable(external.clone().into()), id, comment.clone());
                match guard.parents_of_new(&edit.before, object).await {
                    Err(Error::NotFound(missing)) if missing == *schema => {
                        let made = new_object(SCHEMA, &edit.before.parent_id(schema).await?, None);
                        let (parents, owner) = ([made.parent_id.as_str()], guard.rights.as_owner().name);
                        let table = named(table(&made.id), &path.table.stored(), self.now_ms());
                        guard.endow(&mut edit, &parents, (&table.id, ObjectKind::Table), Default::default()).await?;
                        add(&mut edit, &pb::CatalogObject { owner, ..table }).await?;
                        self.enter(&mut edit, principal, Newcomer::new(schema, CreateMode::Create, made)).await?;
                    }
                    parents => {
                        let table = table(&parents?.pop().unwrap_or_default().object_id);
                        self.enter(&mut edit, principal, Newcomer::new(object, mode, table)).await?;
                    }
                }
                Ok((edit, true))
            })
            .await
        };
        mode.allow_taken(created.await)
    }
}
