//! The policies and tags that are in force on a table.

use std::sync::Arc;

use calve_iceberg::Field;
use calve_proto::store::catalog_object::Kind;
use calve_proto::store::{self as pb, ColumnName, SqlFunction};
use futures::future::try_join_all;

use super::Guard;
use crate::objects::live_or_buried;
use crate::records::object_key;
use crate::{Error, Ident, ObjectId, Result, SchemaPath};

#[derive(Debug, Clone, Default)]
pub struct Protection {
    pub row_filter: Option<Attached>,
    /// Each masks the first of its columns.
    pub masks: Vec<Attached>,
    /// The table's own first, then its schema's, then its database's.
    pub tags: Vec<Tagged>,
}

#[derive(Debug, Clone)]
pub struct Attached {
    pub policy: Arc<Policy>,
    pub columns: Vec<ColumnName>,
}

#[derive(Debug, Clone)]
pub struct Tagged {
    pub id: ObjectId,
    pub name: String,
    pub value: String,
    pub column: Option<ColumnName>,
    /// How many levels above the table it is set.
    pub distance: usize,
    pub policies: Vec<Arc<Policy>>,
}

#[derive(Debug)]
pub struct Policy {
    pub id: ObjectId,
    /// Where the names in its body are looked for. None once that schema, or the policy, is dropped.
    pub schema: Option<SchemaPath>,
    /// With the policy's name.
    pub function: SqlFunction,
}

impl Protection {
    /// Every policy that may hide something.
    pub fn policies(&self) -> impl Iterator<Item = &Arc<Policy>> {
        let attached = self.row_filter.iter().chain(&self.masks).map(|attached| &attached.policy);
        attached.chain(self.tags.iter().flat_map(|tag| &tag.policies))
    }

    pub fn has_policies(&self) -> bool {
        self.policies().next().is_some()
    }

    /// The tags of a column, or without one of the table, the nearest first.
    pub fn tags_of(&self, field: Option<&Field>) -> impl Iterator<Item = &Tagged> {
        let is_own =
            move |tag: &&Tagged| tag.column.as_ref().zip(field).is_some_and(|(it, field)| is_column(it, field));
        self.tags.iter().filter(is_own).chain(self.tags.iter().filter(|tag| tag.column.is_none()))
    }
}

/// A column without an id is an external table's, and goes by its name.
pub fn is_column(name: &ColumnName, field: &Field) -> bool {
    name.field_id.map_or_else(|| field.name.to_lowercase() == name.name.to_lowercase(), |id| id == field.id)
}

impl Guard {
    /// Of the last of these objects, with what it inherits from the others.
    pub(crate) async fn protection(&self, ids: &[&str]) -> Result<Protection> {
        self.resolve(try_join_all(ids.iter().rev().map(|id| self.access(id)).collect::<Vec<_>>()).await?).await
    }

    /// The policies and tags that these records name: an object's own, and then those above it.
    pub(crate) async fn resolve(&self, records: Vec<pb::Access>) -> Result<Protection> {
        let mut protection = Protection::default();
        for (distance, access) in records.into_iter().enumerate() {
            for pb::PolicyUse { policy_id, columns } in access.masks {
                protection.masks.push(Attached { policy: self.policy(&policy_id).await?, columns });
            }
            if let Some(pb::PolicyUse { policy_id, columns }) = access.row_filter {
                protection.row_filter = Some(Attached { policy: self.policy(&policy_id).await?, columns });
            }
            for pb::TagValue { tag_id, value, column } in access.tags {
                let (object, mut policies) = (self.even_dropped(&tag_id).await?, Vec::new());
                let Some(Kind::Tag(tag)) = object.kind else {
                    return Err(Error::Inconsistent { key: object_key(&tag_id) });
                };
                for id in &tag.masking_policy_ids {
                    policies.push(self.policy(id).await?);
                }
                let name = self.reader.place_of(&tag_id).await?.map(|(_, path)| path.dotted());
                let name = name.unwrap_or_else(|| Ident::exact(object.name).to_string());
                protection.tags.push(Tagged { id: ObjectId(tag_id), name, value, column, distance, policies });
            }
        }
        Ok(protection)
    }

    pub(crate) async fn policy(&self, id: &str) -> Result<Arc<Policy>> {
        let object = self.even_dropped(id).await?;
        let Some(Kind::Policy(policy)) = object.kind else { return Err(Error::Inconsistent { key: object_key(id) }) };
        let schema = self.reader.place_of(id).await?.and_then(|(_, path)| Some(path.in_schema()?.parent()));
        let function = SqlFunction { name: object.name, ..policy.function.unwrap_or_default() };
        Ok(Arc::new(Policy { id: ObjectId(object.id), schema, function }))
    }

    /// A policy or tag goes on protecting a table that was dropped before it, and is then restored.
    async fn even_dropped(&self, id: &str) -> Result<pb::CatalogObject> {
        Ok(live_or_buried(&self.reader, id).await?.ok_or_else(|| Error::Inconsistent { key: object_key(id) })?.0)
    }
}
