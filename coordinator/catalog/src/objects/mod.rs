//! Databases, schemas, tables, views, policies and tags, which share one way to be created, listed, renamed and dropped.
//!
//! A name entry under the parent's id leads to a record under the object's own id. No key holds a path, so a rename or
//! a drop is one small transaction however much lies below.

mod claims;
mod clone;
mod ddl;
mod functions;
mod location;
mod past;
mod register;
mod relations;
mod rules;
mod saved_views;
mod stage;
mod tree;
mod undrop;
mod view;

use std::fmt;
use std::sync::Arc;

use calve_iceberg::{Properties, TableMetadata};
use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_proto::store::pipeline_object::Part;
use calve_store::Revision;
pub(crate) use claims::LOCATION;
pub use claims::Place;
pub use clone::CloneSource;
pub(crate) use ddl::{SCHEMA, add_first_database, named, new_object};
pub use functions::FunctionError;
pub(crate) use location::{folder, is_picked, picked_folder};
pub(crate) use past::{buried, live_or_buried, remove_tombstone};
pub(crate) use register::collects;
pub use relations::Relation;
pub use rules::{Definition, RuleChange};
pub use saved_views::{NewView, SavedView, ViewChange};
pub use stage::{StagedTable, TableDefinition};
pub(crate) use tree::{Newcomer, add, bury, forget, holder_of, link, put, refs, reserve_id, unlink};
pub use view::View;

use crate::parameters::Inherited;
use crate::records::{kind_of, object_key};
use crate::{Error, External, Ident, Located, ObjectKind, Privileges, Protection, Result, TablePath, Ties};

/// Stays with an object through renames, and is never used again. A managed table's id is its Iceberg UUID.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(pub(crate) String);

impl ObjectId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug, Clone)]
pub struct ObjectInfo {
    pub id: ObjectId,
    pub kind: ObjectKind,
    pub name: String,
    pub created_ms: i64,
    pub owner: String,
    /// For a managed table, its `comment` property.
    pub comment: Option<String>,
    /// Set for a table at a location.
    pub external: Option<External>,
    /// What a database or schema itself sets, by name. A managed table has properties instead.
    pub parameters: Vec<(String, String)>,
    /// Whether a database or schema was created as transient.
    pub transient: bool,
    /// Whether it is a table that only this session sees.
    pub temporary: bool,
    /// Set in a listing of dropped objects.
    pub dropped_ms: Option<i64>,
    /// What other engines keep on a schema.
    pub properties: Properties,
    /// Set for a policy or a tag.
    pub definition: Option<Definition>,
    /// Set for a stage, a stream and the like.
    pub part: Option<Part>,
    /// Set for a dynamic table or a materialized view.
    pub derivation: Option<pb::Derivation>,
    pub ties: Ties,
}

impl From<pb::CatalogObject> for ObjectInfo {
    fn from(object: pb::CatalogObject) -> Self {
        let (temporary, kind) = (crate::temporary::is_temporary(&object), kind_of(&object));
        let (part, derivation, ties) = (part_of(&object).cloned(), derivation_of(&object).cloned(), Ties::of(&object));
        let (external, definition) = match object.kind {
            Some(Kind::ExternalTable(external)) => (Some(external.into()), None),
            Some(Kind::Policy(policy)) => (None, policy.function.map(Definition::Policy)),
            Some(Kind::Tag(tag)) => (None, Some(Definition::Tag(tag.allowed_values))),
            _ => (None, None),
        };
        Self {
            id: ObjectId(object.id),
            kind,
            name: object.name,
            created_ms: object.created_ms,
            owner: object.owner,
            comment: object.comment,
            external,
            parameters: object.parameters.into_iter().map(|set| (set.name, set.value)).collect(),
            transient: object.transient,
            temporary,
            dropped_ms: None,
            properties: object.properties.into_iter().collect(),
            definition,
            part,
            derivation,
            ties,
        }
    }
}

/// What to do when the name is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CreateMode {
    Create,
    IfNotExists,
    OrReplace,
}

impl CreateMode {
    /// Under IF NOT EXISTS, a name that is taken gives `false` or `None` in place of its error.
    pub(crate) fn allow_taken<T: Default>(self, created: Result<T>) -> Result<T> {
        match created {
            Err(Error::AlreadyExists(_)) if self == Self::IfNotExists => Ok(T::default()),
            other => other,
        }
    }
}

/// A table as one [`View`] saw it. The names are the stored spellings.
#[derive(Debug, Clone)]
pub struct Table {
    pub id: ObjectId,
    pub database: String,
    pub schema: String,
    pub name: String,
    pub metadata: Arc<TableMetadata>,
    pub metadata_location: String,
    /// Where the transaction has itself changed the table, the state beneath its changes. Row ids from its
    /// `next_row_id()` on, and sequence numbers above its last, are provisional.
    pub committed: Option<Arc<TableMetadata>>,
    /// Whether some of its files belong to the table that it was cloned from.
    pub shares_files: bool,
    /// The parameters of its schema, its database and the account.
    pub inherited: Inherited,
    /// The store revision that last changed this table.
    pub revision: Revision,
    /// Set for a table at a location.
    pub external: Option<External>,
    /// Set for a dynamic table or a materialized view.
    pub derivation: Option<pb::Derivation>,
    pub ties: Ties,
    /// What the caller may do with it.
    pub held: Privileges,
    pub protection: Arc<Protection>,
    pub(crate) fence: crate::Fence,
    pub(crate) paths: crate::Paths,
}

impl Table {
    pub fn path(&self) -> TablePath {
        TablePath {
            database: Ident::exact(&self.database),
            schema: Ident::exact(&self.schema),
            table: Ident::exact(&self.name),
        }
    }

    pub fn located(&self) -> Located {
        Located {
            name: self.path().to_string(),
            metadata: self.metadata.clone(),
            metadata_location: self.metadata_location.clone(),
            external: self.external.clone(),
            fence: self.fence.clone(),
            paths: self.paths.clone(),
        }
    }

    pub(crate) fn check_not_derived(&self) -> Result<()> {
        self.derivation
            .as_ref()
            .map_or(Ok(()), |it| Err(Error::Derived { table: self.path().to_string(), what: derived_kind(it) }))
    }

    /// Fails for a table that only follows its source.
    pub(crate) fn check_decides_rows(&self) -> Result<()> {
        let (what, remedy) = match &self.ties {
            Ties { replica: Some(_), .. } => ("a replica", "PROMOTE it"),
            ties if ties.stored().is_some() => {
                ("found by its location, with no catalog to commit to", "CONVERT it TO MANAGED")
            }
            _ => return Ok(()),
        };
        crate::lake::refuse(format!("table {} is {what}, and so read-only; {remedy} to write to it", self.path()))
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.external.is_some() { Err(Error::ReadOnly(self.path())) } else { Ok(()) }
    }
}

pub(crate) fn table_part(object: &pb::CatalogObject) -> Result<&pb::TableObject> {
    match &object.kind {
        Some(Kind::Table(table)) => Ok(table),
        _ => Err(Error::Inconsistent { key: object_key(&object.id) }),
    }
}

pub(crate) fn table_mut(object: &mut pb::CatalogObject) -> Result<&mut pb::TableObject> {
    match &mut object.kind {
        Some(Kind::Table(table)) => Ok(table),
        _ => Err(Error::Inconsistent { key: object_key(&object.id) }),
    }
}

/// A folder in which a table writes its own files.
pub(crate) fn own_root(location: &str) -> pb::TableRoot {
    pb::TableRoot { location: location.to_owned(), owned: true, is_adopted: false }
}

pub(crate) fn part_of(object: &pb::CatalogObject) -> Option<&Part> {
    if let Some(Kind::Pipeline(pipeline)) = &object.kind { pipeline.part.as_ref() } else { None }
}

pub(crate) fn derivation_of(object: &pb::CatalogObject) -> Option<&pb::Derivation> {
    if let Some(Kind::Table(table)) = &object.kind { table.derivation.as_ref() } else { None }
}

/// What messages call a table with this derivation.
pub fn derived_kind(derivation: &pb::Derivation) -> &'static str {
    if derivation.is_view { "materialized view" } else { "dynamic table" }
}

/// Comments are kept in the store, whose records must stay small.
pub(crate) fn checked_comment(comment: Option<String>) -> Result<Option<String>> {
    const LIMIT: usize = 64 * 1024;
    match comment {
        Some(comment) if comment.len() > LIMIT => Err(Error::CommentLength { length: comment.len(), limit: LIMIT }),
        comment => Ok(comment),
    }
}
