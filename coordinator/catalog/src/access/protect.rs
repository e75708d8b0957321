//! Attaches policies and tags to objects, takes them off, and carries them over to clones and replacements.

use calve_iceberg::Schema;
use calve_proto::store::catalog_object::Kind;
use calve_proto::store::{self as pb, ColumnName};

use super::{Guard, Principal, Privileges, grants, ids_of, invalid, is_column};
use crate::objects::refs;
use crate::records::{CHILD_ADDED, Edit, NAMES, OBJECT, Reader, child_added_key, object_key, shelf_prefix};
use crate::temporary::is_temporary;
use crate::{Catalog, Error, ObjectKind, ObjectPath, Result};

const MOST_VALUE_CHARS: usize = 256;

#[derive(Debug, Clone)]
pub enum ProtectionChange {
    /// The first column is the one that is masked. `replaces` lets it take the place of another policy.
    SetMask {
        policy: ObjectPath,
        columns: Vec<ColumnName>,
        replaces: bool,
    },
    UnsetMask(ColumnName),
    AddRowFilter {
        policy: ObjectPath,
        columns: Vec<ColumnName>,
    },
    /// Without a policy, whichever the table has.
    DropRowFilter(Option<ObjectPath>),
    /// Without a value, the tag is taken off.
    Tag {
        tag: ObjectPath,
        column: Option<ColumnName>,
        value: Option<String>,
    },
}

fn is_same(a: Option<&ColumnName>, b: Option<&ColumnName>) -> bool {
    let key = |column: &ColumnName| column.field_id.ok_or_else(|| column.name.to_lowercase());
    a.map(key) == b.map(key)
}

impl Guard {
    /// A policy or tag that the holder may apply. The edit then conflicts with a drop of it.
    pub(crate) async fn take_into_use(&self, edit: &mut Edit, path: &ObjectPath) -> Result<pb::CatalogObject> {
        let object = self.object(&edit.before, path, Privileges::APPLY).await?;
        edit.put(&CHILD_ADDED, child_added_key(&object.id), &pb::ChildAdded {});
        Ok(object)
    }

    /// Of a policy or tag that was dropped, that is an administrator's privilege.
    pub(crate) async fn require_apply(&self, id: &str) -> Result<()> {
        match self.reader.place_of(id).await? {
            Some((ids, path)) => self.require(&refs(&ids), Privileges::APPLY, &path).await.map(drop),
            None => self.require_on_account(Privileges::ADMIN).await,
        }
    }

    /// The policies and tags of an object, and the tags that it inherits, as those of a copy that may lie elsewhere.
    pub(crate) async fn protection_for_copy(&self, ids: &[&str]) -> Result<pb::Access> {
        let mut copy = pb::Access::default();
        for (distance, id) in ids.iter().rev().enumerate() {
            let pb::Access { tags, masks, row_filter, .. } = self.access(id).await?;
            if distance == 0 {
                (copy.masks, copy.row_filter) = (masks, row_filter);
            }
            for tag in tags {
                if !copy.tags.iter().any(|own| own.tag_id == tag.tag_id && own.column == tag.column) {
                    copy.tags.push(tag);
                }
            }
        }
        Ok(copy)
    }
}

impl Catalog {
    /// Makes all the changes or none. A policy is given raw values, and could show them, so this needs APPLY on every
    /// policy that protects the object already.
    pub async fn protect(&self, principal: &Principal, path: &ObjectPath, changes: &[ProtectionChange]) -> Result<()> {
        let principal = &principal.at_once();
        self.edit(principal, |mut edit| async move {
            let guard = self.guard(principal, &edit.before).await?;
            let entries = guard.find(&edit.before, path, Privileges::ADMIN).await?;
            let object = guard.object(&guard.names, path, Privileges::ADMIN).await?;
            if is_temporary(&object) {
                return Err(Error::Temporary { table: path.name().to_string(), what: "given a policy or tag" });
            }
            for policy in guard.protection(&ids_of(&entries)).await?.policies() {
                guard.require_apply(policy.id.as_str()).await?;
            }
            let mut access = edit.access(&object.id).await?;
            for change in changes {
                apply(&guard, &mut edit, &mut access, change).await?;
            }
            grants::save(&mut edit, &object.id, access).map(|()| (edit, ()))
        })
        .await
    }
}

async fn apply(guard: &Guard, edit: &mut Edit, access: &mut pb::Access, change: &ProtectionChange) -> Result<()> {
    match change {
        ProtectionChange::SetMask { policy, columns, replaces } => {
            let policy_id = guard.take_into_use(edit, policy).await?.id;
            let is_rival = |mask: &pb::PolicyUse| is_same(mask.columns.first(), columns.first());
            if !replaces && access.masks.iter().any(|mask| is_rival(mask) && mask.policy_id != policy_id) {
                return invalid("the column has another masking policy; add FORCE to replace it");
            }
            access.masks.retain(|mask| !is_rival(mask));
            access.masks.push(pb::PolicyUse { policy_id, columns: columns.clone() });
        }
        ProtectionChange::UnsetMask(column) => access.masks.retain(|mask| !is_same(mask.columns.first(), Some(column))),
        ProtectionChange::AddRowFilter { policy, columns } => {
            let policy_id = guard.take_into_use(edit, policy).await?.id;
            if access.row_filter.replace(pb::PolicyUse { policy_id, columns: columns.clone() }).is_some() {
                return invalid("a table has at most one row access policy; drop the other in the same statement");
            }
        }
        ProtectionChange::DropRowFilter(policy) => {
            let dropped = access.row_filter.take().map(|filter| filter.policy_id);
            if let Some(policy) = policy
                && dropped != Some(guard.object(&edit.before, policy, Privileges::APPLY).await?.id)
            {
                return invalid(format!("{policy} is not on the table"));
            }
        }
        ProtectionChange::Tag { tag, column, value } => {
            let object = guard.take_into_use(edit, tag).await?;
            let Some(Kind::Tag(pb::TagObject { allowed_values: allowed, .. })) = object.kind else {
                return Err(Error::Inconsistent { key: object_key(&object.id) });
            };
            if value.as_ref().is_some_and(|value| value.chars().count() > MOST_VALUE_CHARS) {
                return invalid(format!("a tag's value has at most {MOST_VALUE_CHARS} characters"));
            } else if value.as_ref().is_some_and(|value| !allowed.is_empty() && !allowed.contains(value)) {
                return invalid(format!("{tag} allows only '{}'", allowed.join("', '")));
            }
            access.tags.retain(|own| own.tag_id != object.id || !is_same(own.column.as_ref(), column.as_ref()));
            let set = |value| pb::TagValue { tag_id: object.id, value, column: column.clone() };
            access.tags.extend(value.clone().map(set));
        }
    }
    Ok(())
}

/// Moves a table's policies and tags to the columns of the same names in the table that replaces it, which must have
/// them all: the grants are kept too, so a column under another name would be bare. An external table has no schema
/// here: it goes by names.
pub(crate) fn carry_over(access: &mut pb::Access, old: Option<&Schema>, new: Option<&Schema>) -> Result<()> {
    let name_of = |column: &ColumnName| match old {
        Some(old) => old.fields().iter().find(|field| is_column(column, field)).map(|field| field.name.clone()),
        None => Some(column.name.clone()),
    };
    let moved = |column: &ColumnName| {
        let name = name_of(column)?;
        let Some(new) = new else { return Some(ColumnName { field_id: None, name }) };
        let alike = new.fields().iter().find(|field| field.name.to_lowercase() == name.to_lowercase());
        new.field_by_name(&name)
            .or(alike)
            .map(|field| ColumnName { field_id: Some(field.id), name: field.name.clone() })
    };
    // Those of columns that were dropped.
    access.masks.retain(|mask| mask.columns.first().and_then(name_of).is_some());
    access.tags.retain(|tag| tag.column.iter().all(|column| name_of(column).is_some()));
    let arguments = access.masks.iter_mut().chain(&mut access.row_filter).flat_map(|used| &mut used.columns);
    for column in arguments.chain(access.tags.iter_mut().flat_map(|tag| &mut tag.column)) {
        let Some(new) = moved(column) else {
            return invalid(format!(
                "a policy or tag of the table needs the column {}; take that off first",
                column.name
            ));
        };
        *column = new;
    }
    Ok(())
}

/// A live object that has this policy or tag, if there is one. An edit of `reader` conflicts with a new use.
pub(crate) async fn user_of(guard: &Guard, reader: &Reader, object: &pb::CatalogObject) -> Result<Option<ObjectPath>> {
    let id = &object.id;
    reader.entry(&child_added_key(id)).await?;
    let uses = |access: &pb::Access| {
        access.masks.iter().chain(&access.row_filter).any(|used| used.policy_id == *id)
            || access.tags.iter().any(|tag| tag.tag_id == *id)
    };
    if let Some((_, path, _)) = guard.all_access(&uses).await?.pop() {
        return Ok(path);
    }
    for entry in guard.reader.list(&shelf_prefix(ObjectKind::Tag), None).await? {
        for tag in NAMES.decode(&entry)?.entries {
            let record = guard.reader.get(&OBJECT, &object_key(&tag.object_id)).await?.and_then(|it| it.kind);
            if matches!(record, Some(Kind::Tag(it)) if it.masking_policy_ids.contains(id))
                && let Some((_, path)) = guard.reader.place_of(&tag.object_id).await?
            {
                return Ok(Some(path));
            }
        }
    }
    Ok(None)
}
