//! The catalog's keys in the store, and the record that each holds.

mod direct;
mod edit;
mod reader;

use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_proto::store::pipeline_object::Part;
use calve_store::RecordType;
pub(crate) use edit::{Backoff, Edit, Sent, not_applied, send};
pub(crate) use reader::Reader;

use crate::ObjectKind;

pub(crate) const PREFIX: &str = "catalog/";
/// A store has this key once it holds a catalog.
pub const ROOT_KEY: &str = "catalog/root";
pub(crate) const ACCOUNT_KEY: &str = "catalog/account";
pub(crate) const TOKENS: &str = "catalog/tokens/";
pub(crate) const READERS: &str = "catalog/readers/";
pub(crate) const READERS_WANTED_KEY: &str = "catalog/readers-wanted";
pub(crate) const OBJECTS: &str = "catalog/objects/";
pub(crate) const TOMBSTONES: &str = "catalog/tombstones/";
pub(crate) const UNFINISHED_CLONES: &str = "catalog/unfinished-clones/";
pub(crate) const PURGES: &str = "catalog/purged/";
/// Where Calve kept tombstones before it recorded past names.
pub(crate) const OLD_TOMBSTONES: &str = "catalog/dropped/";
pub(crate) const ROLES_KEY: &str = "catalog/roles";
pub(crate) const USERS: &str = "catalog/users/";
pub(crate) const ACCESS_PREFIX: &str = "catalog/access/";
/// Stands for the account where an object's id is wanted.
pub(crate) const ACCOUNT_ID: &str = "account";
/// The parent id of every database.
pub(crate) const NO_PARENT: &str = "";

pub(crate) const ROOT: RecordType<pb::CatalogRoot> = RecordType::new("catalog", 1);
pub(crate) const ACCOUNT: RecordType<pb::Account> = RecordType::new("account", 1);
pub(crate) const NAMES: RecordType<pb::NameGroup> = RecordType::new("names", 1);
pub(crate) const OBJECT: RecordType<pb::CatalogObject> = RecordType::new("object", 6);
pub(crate) const CHILD_ADDED: RecordType<pb::ChildAdded> = RecordType::new("child-added", 1);
pub(crate) const TOMBSTONE: RecordType<pb::Tombstone> = RecordType::new("tombstone", 6);
pub(crate) const PAST_NAME: RecordType<pb::PastName> = RecordType::new("past-name", 1);
pub(crate) const ORIGIN: RecordType<pb::CloneOrigin> = RecordType::new("origin", 1);
pub(crate) const UNFINISHED: RecordType<pb::UnfinishedClone> = RecordType::new("unfinished-clone", 1);
pub(crate) const TOKEN: RecordType<pb::TokenOutcome> = RecordType::new("token", 1);
pub(crate) const PINS: RecordType<pb::TablePins> = RecordType::new("pins", 2);
pub(crate) const FUNCTIONS: RecordType<pb::FunctionGroup> = RecordType::new("functions", 1);
pub(crate) const TURN: RecordType<pb::Turn> = RecordType::new("turn", 1);
pub(crate) const ROLES: RecordType<pb::Roles> = RecordType::new("roles", 1);
pub(crate) const USER: RecordType<pb::User> = RecordType::new("user", 1);
pub(crate) const ACCESS: RecordType<pb::Access> = RecordType::new("access", 1);
pub(crate) const CLAIM: RecordType<pb::LocationClaim> = RecordType::new("location", 1);
pub(crate) const READER: RecordType<pb::OldestReader> = RecordType::new("reader", 1);
pub(crate) const READERS_WANTED: RecordType<pb::ReadersWanted> = RecordType::new("readers-wanted", 1);
pub(crate) const PURGED: RecordType<pb::Purged> = RecordType::new("purged", 1);

/// The oldest versions of an object's record and tombstone that can hold it. Writing those lets an older Calve go on
/// using whatever it understands.
pub(crate) fn types_for(object: &pb::CatalogObject) -> (RecordType<pb::CatalogObject>, RecordType<pb::Tombstone>) {
    let version = match &object.kind {
        Some(Kind::Connection(_)) => 6,
        Some(Kind::Database(it)) if it.link.is_some() || it.replica.is_some() => 6,
        Some(Kind::Schema(it)) if !it.namespace.is_empty() => 6,
        Some(Kind::ExternalTable(it)) if it.format() != pb::TableFormat::Iceberg => 6,
        Some(Kind::Table(it)) if it.upstream.is_some() || !it.volume_id.is_empty() || it.catalog_sync.is_some() => 6,
        Some(Kind::Table(it)) if it.roots.iter().any(|root| root.is_adopted) => 6,
        Some(Kind::Pipeline(_) | Kind::Table(pb::TableObject { derivation: Some(_), .. })) => 5,
        Some(Kind::View(_) | Kind::Policy(_) | Kind::Tag(_)) => 4,
        _ if !object.properties.is_empty() => 4,
        _ if object.transient || !object.parameters.is_empty() => 3,
        Some(Kind::ExternalTable(_)) => 2,
        _ => 1,
    };
    (RecordType::new("object", version), RecordType::new("tombstone", version))
}

pub(crate) fn kind_of(object: &pb::CatalogObject) -> ObjectKind {
    match &object.kind {
        Some(Kind::Database(_)) => ObjectKind::Database,
        Some(Kind::Schema(_)) => ObjectKind::Schema,
        Some(Kind::Table(_) | Kind::ExternalTable(_)) | None => ObjectKind::Table,
        Some(Kind::View(_)) => ObjectKind::View,
        Some(Kind::Policy(policy)) if policy.filters_rows => ObjectKind::RowAccessPolicy,
        Some(Kind::Policy(_)) => ObjectKind::MaskingPolicy,
        Some(Kind::Tag(_)) => ObjectKind::Tag,
        Some(Kind::Connection(object)) => match object.shown.as_ref().and_then(|it| it.to.as_ref()) {
            Some(pb::connection::To::Volume(_)) => ObjectKind::ExternalVolume,
            _ => ObjectKind::CatalogIntegration,
        },
        Some(Kind::Pipeline(object)) => match object.part {
            Some(Part::Stage(_)) => ObjectKind::Stage,
            Some(Part::FileFormat(_)) | None => ObjectKind::FileFormat,
            Some(Part::Integration(_)) => ObjectKind::StorageIntegration,
            Some(Part::Pipe(_)) => ObjectKind::Pipe,
            Some(Part::Stream(_)) => ObjectKind::Stream,
            Some(Part::Task(_)) => ObjectKind::Task,
        },
    }
}

/// Which of the kinds that share their names with tables an entry is for. Any other counts as a table.
pub(crate) fn kind_among_tables(entry: &pb::NameEntry) -> ObjectKind {
    match (entry.is_view, entry.is_stream) {
        (true, _) => ObjectKind::View,
        (_, true) => ObjectKind::Stream,
        _ => ObjectKind::Table,
    }
}

pub(crate) fn is_of_kind(entry: &pb::NameEntry, kind: ObjectKind) -> bool {
    (entry.is_view, entry.is_stream) == (kind == ObjectKind::View, kind == ObjectKind::Stream)
}

/// The parent id of the objects of a kind. Most kinds have names of their own, apart from those of tables.
pub(crate) fn shelf(parent_id: &str, kind: ObjectKind) -> String {
    match kind.has_own_names() {
        true => format!("{}+{parent_id}", kind.word().to_lowercase().replace(' ', "-")),
        false => parent_id.to_owned(),
    }
}

/// The names of all policies or tags of a kind, in every schema.
pub(crate) fn shelf_prefix(kind: ObjectKind) -> String {
    format!("catalog/names/{}", shelf("", kind))
}

/// The id of the object that a parent id stands for. That of a shelf or a temporary table has more before it.
pub(crate) fn schema_of(parent_id: &str) -> &str {
    parent_id.rsplit(['~', '+']).next().unwrap_or(parent_id)
}

pub(crate) fn user_key(name: &str) -> String {
    format!("{USERS}{}", name.to_lowercase())
}

pub(crate) fn access_key(id: &str) -> String {
    format!("{ACCESS_PREFIX}{id}")
}

/// It ends in a slash, so that those of the locations within begin with it.
pub(crate) fn claim_key(location: &str) -> String {
    format!("catalog/locations/{location}/")
}

pub(crate) fn names_prefix(parent_id: &str) -> String {
    format!("catalog/names/{parent_id}/")
}

/// The name comes last and is never parsed back, so it needs no escaping.
pub(crate) fn names_key(parent_id: &str, name: &str) -> String {
    names_prefix(parent_id) + &name.to_lowercase()
}

/// The records under it hold no id, so a clone of the schema copies them as they are.
pub(crate) fn functions_prefix(schema_id: &str) -> String {
    format!("catalog/functions/{schema_id}/")
}

pub(crate) fn object_key(id: &str) -> String {
    format!("{OBJECTS}{id}")
}

pub(crate) fn child_added_key(parent_id: &str) -> String {
    format!("catalog/child-added/{parent_id}")
}

pub(crate) fn tombstone_key(id: &str) -> String {
    format!("{TOMBSTONES}{id}")
}

pub(crate) fn purged_key(id: &str) -> String {
    format!("{PURGES}{id}")
}

pub(crate) fn old_tombstone_key(id: &str) -> String {
    format!("{OLD_TOMBSTONES}{id}")
}

/// A name may hold a slash, so the keys of longer names can have this prefix too.
pub(crate) fn past_names_prefix(parent_id: &str, name: Option<&str>) -> String {
    format!("catalog/past-names/{parent_id}/{}", name.map(|name| name.to_lowercase() + "/").unwrap_or_default())
}

/// Those that one process makes for a name are in the order of their making.
pub(crate) fn new_past_name_key(object: &pb::CatalogObject) -> String {
    past_names_prefix(&object.parent_id, Some(&object.name)) + &uuid::Uuid::now_v7().to_string()
}

pub(crate) fn origin_key(clone_id: &str) -> String {
    format!("catalog/origins/{clone_id}")
}

pub(crate) fn unfinished_key(id: &str) -> String {
    format!("{UNFINISHED_CLONES}{id}")
}

pub(crate) fn pins_key(table_id: &str) -> String {
    format!("catalog/pins/{table_id}")
}

pub(crate) fn turns_prefix(table_id: &str) -> String {
    format!("catalog/turns/{table_id}/")
}
