//! What ties Calve to storage and to catalogs outside its warehouse.
//!
//! External volumes and catalog integrations are [`connections`], which every process holds in its [`registry`]. A table
//! may have an upstream that decides its rows: a [`remote`] catalog, files that it [`mirror`]s, or the table whose
//! [`replica`] it is. A database may be a [`link`]. All of these [`follow`] their upstream until they are
//! [`convert`]ed or promoted. Managed tables go the other way, and are [`publish`]ed.

mod connections;
mod convert;
mod creation;
mod follow;
mod link;
mod mirror;
mod protection;
mod publish;
mod registry;
mod remote;
mod replica;
mod secrets;
mod siting;

use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_proto::store::upstream::Of;

use crate::records::{Edit, Reader};
use crate::{Catalog, Error, ErrorKind, ObjectPath, Result};
pub use connections::Verified;
pub(crate) use connections::{note_ties, release_connection};
pub use convert::Conversion;
pub use follow::{Followed, Refresh};
pub(crate) use link::{check_fits_parent, is_linked, take_new_name};
pub(crate) use registry::{Connected, Lake};
pub(crate) use remote::name_of;
pub use replica::NewReplica;
pub use siting::{Binding, Siting};

/// What an object has to do with other storage and catalogs.
#[derive(Debug, Clone, Default)]
pub struct Ties {
    pub upstream: Option<pb::Upstream>,
    /// Empty for none.
    pub volume_id: String,
    pub link: Option<pb::Link>,
    /// Of a table or a database.
    pub replica: Option<pb::Replica>,
    /// Without its secrets.
    pub connection: Option<pb::Connection>,
}

impl Ties {
    pub(crate) fn of(object: &pb::CatalogObject) -> Self {
        match &object.kind {
            Some(Kind::Table(table)) => Self::of_table(table),
            Some(Kind::Database(pb::DatabaseObject { link, replica })) => Self {
                volume_id: replica.as_ref().map(|it| it.volume_id.clone()).unwrap_or_default(),
                link: link.clone(),
                replica: replica.clone(),
                ..Self::default()
            },
            Some(Kind::Connection(own)) => Self { connection: own.shown.clone(), ..Self::default() },
            _ => Self::default(),
        }
    }

    fn of_table(table: &pb::TableObject) -> Self {
        let of = table.upstream.as_ref().and_then(|it| it.of.as_ref());
        let replica = if let Some(Of::Replica(replica)) = of { Some(replica.clone()) } else { None };
        Self { upstream: table.upstream.clone(), volume_id: table.volume_id.clone(), replica, ..Self::default() }
    }

    /// Empty for none.
    pub fn integration_id(&self) -> &str {
        let of_link = self.link.as_ref().map(|link| &link.integration_id);
        self.upstream.as_ref().map(|it| &it.integration_id).or(of_link).map_or("", String::as_str)
    }

    pub fn remote(&self) -> Option<&pb::RemoteTable> {
        if let Of::Remote(remote) = self.upstream.as_ref()?.of.as_ref()? { Some(remote) } else { None }
    }

    pub fn stored(&self) -> Option<&pb::StoredTable> {
        if let Of::Stored(stored) = self.upstream.as_ref()?.of.as_ref()? { Some(stored) } else { None }
    }

    /// For a table whose Iceberg metadata Calve makes from another format.
    pub(crate) fn mirrored(&self) -> Option<&pb::StoredTable> {
        self.stored().filter(|it| it.format() != pb::TableFormat::Iceberg)
    }

    /// Whether a server may have to refresh it. A linked table that nobody has used is left alone.
    pub(crate) fn follows(&self) -> bool {
        let is_loaded = |it: &pb::Upstream| self.remote().is_none() || !it.uuid.is_empty();
        self.link.is_some() || self.replica.is_some() || self.upstream.as_ref().is_some_and(is_loaded)
    }
}

fn fail<T>(kind: ErrorKind, reason: String) -> Result<T> {
    Err(Error::Lake { kind, reason })
}

pub(crate) fn refuse<T>(reason: String) -> Result<T> {
    fail(ErrorKind::Invalid, reason)
}

/// The newest record of a live object, in an edit that is applied only while that stays the newest.
struct Current {
    edit: Edit,
    object: pb::CatalogObject,
    path: ObjectPath,
    ties: Ties,
}

impl Catalog {
    async fn current(&self, id: &str) -> Result<Current> {
        let edit = Edit::on(Reader::newest(self.store()).await?);
        self.registry_at(&edit.before.aside()).await?;
        let Some((_, path)) = edit.before.aside().place_of(id).await? else {
            return fail(ErrorKind::Conflict, "the table or database was dropped or replaced meanwhile".to_owned());
        };
        let object = edit.before.object(id).await?.0;
        Ok(Current { ties: Ties::of(&object), edit, object, path })
    }

    /// Says whether it was applied. For what may safely be done again.
    async fn apply(&self, edit: Edit) -> Result<bool> {
        Ok(self.store().commit(edit.into_txn()).await? != calve_store::Outcome::Rejected)
    }
}
