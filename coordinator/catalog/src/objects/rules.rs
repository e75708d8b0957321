//! Creates and alters masking policies, row access policies and tags.
//!
//! Tables name these by their ids, so one that is replaced keeps its id, and stays where it is used.

use calve_proto::store::catalog_object::Kind;
use calve_proto::store::{self as pb, SqlFunction};
use itertools::Itertools;

use super::tree::{Newcomer, holder_of, put};
use super::{checked_comment, new_object};
use crate::access::{Guard, invalid, user_of};
use crate::records::{Edit, object_key};
use crate::{Catalog, CreateMode, Error, ObjectKind, ObjectPath, Principal, Privileges, Result};

const MOST_BYTES: usize = 128 << 10;

#[derive(Debug, Clone)]
pub enum Definition {
    /// Its parameters, type and body.
    Policy(SqlFunction),
    /// The values that it allows, or none for any.
    Tag(Vec<String>),
}

#[derive(Debug, Clone)]
pub enum RuleChange {
    Body(String),
    /// With `None`, a tag allows any value.
    AllowValues(Option<Vec<String>>),
    ForbidValues(Vec<String>),
    /// `replaces` lets it take the place of the tag's policy for the same type.
    SetMask {
        policy: ObjectPath,
        replaces: bool,
    },
    UnsetMask(ObjectPath),
}

fn save(edit: &mut Edit, object: &pb::CatalogObject) -> Result<()> {
    check_size(object).map(|()| put(edit, object))
}

fn check_size(object: &pb::CatalogObject) -> Result<()> {
    match prost::Message::encoded_len(object) > MOST_BYTES {
        true => invalid(format!("a policy or tag may have {MOST_BYTES} bytes")),
        false => Ok(()),
    }
}

fn types(policy: &pb::PolicyObject) -> Vec<&str> {
    policy.function.iter().flat_map(|function| &function.parameters).map(|it| it.r#type.as_str()).collect()
}

impl Catalog {
    /// Says whether it changed anything.
    pub async fn create_rule(
        &self,
        principal: &Principal,
        path: &ObjectPath,
        mode: CreateMode,
        definition: &Definition,
        comment: Option<String>,
    ) -> Result<bool> {
        path.check_new()?;
        let (principal, comment) = (&principal.at_once(), &checked_comment(comment)?);
        let kind = &match definition.clone() {
            Definition::Tag(allowed_values) => Kind::Tag(pb::TagObject { allowed_values, masking_policy_ids: vec![] }),
            Definition::Policy(function) => {
                let filters_rows = path.kind() == ObjectKind::RowAccessPolicy;
                Kind::Policy(pb::PolicyObject { function: Some(function), filters_rows })
            }
        };
        self.edit(principal, |mut edit| async move {
            let guard = self.guard(principal, &edit.before).await?;
            guard.parents_of_new(&edit.before, path).await?;
            let new = new_object(kind.clone(), &edit.before.parent_id(path).await?, comment.clone());
            check_size(&new)?;
            match (holder_of(&edit, &new.parent_id, path).await?, mode) {
                (Some(_), CreateMode::IfNotExists) => return Ok((edit, false)),
                (Some(_), CreateMode::OrReplace) => {
                    let mut object = owned(&guard, &edit, path).await?;
                    let mut kind = kind.clone();
                    match (&object.kind, &mut kind) {
                        (Some(Kind::Tag(old)), Kind::Tag(new)) => {
                            new.masking_policy_ids.clone_from(&old.masking_policy_ids)
                        }
                        (Some(Kind::Policy(old)), Kind::Policy(new)) if types(old) == types(new) => {}
                        _ => {
                            if let Some(by) = user_of(&guard, &edit.before, &object).await? {
                                return Err(Error::InUse {
                                    path: format!("{path}, with other types,"),
                                    by: by.to_string(),
                                });
                            }
                        }
                    }
                    (object.kind, object.comment) = (Some(kind), comment.clone());
                    save(&mut edit, &object)?;
                }
                _ => self.enter(&mut edit, principal, Newcomer::new(path, mode, new)).await?,
            }
            Ok((edit, true))
        })
        .await
    }

    pub async fn alter_rule(&self, principal: &Principal, path: &ObjectPath, changes: &[RuleChange]) -> Result<()> {
        let principal = &principal.at_once();
        self.edit(principal, |mut edit| async move {
            let guard = self.guard(principal, &edit.before).await?;
            let mut object = owned(&guard, &edit, path).await?;
            for change in changes {
                match (change, &mut object.kind) {
                    (RuleChange::Body(body), Some(Kind::Policy(policy))) => {
                        policy.function.get_or_insert_default().body.clone_from(body);
                    }
                    (change, Some(Kind::Tag(tag))) => alter_tag(&guard, &mut edit, tag, change).await?,
                    _ => return Err(Error::Inconsistent { key: object_key(&object.id) }),
                }
            }
            save(&mut edit, &object).map(|()| (edit, ()))
        })
        .await
    }
}

async fn owned(guard: &Guard, edit: &Edit, path: &ObjectPath) -> Result<pb::CatalogObject> {
    let object = guard.object(&edit.before, path, Privileges::ADMIN).await?;
    guard.require_owner(&object.id, path).await.map(|()| object)
}

async fn alter_tag(guard: &Guard, edit: &mut Edit, tag: &mut pb::TagObject, change: &RuleChange) -> Result<()> {
    match change {
        RuleChange::Body(_) => return invalid("a tag has no body".to_owned()),
        RuleChange::AllowValues(None) => tag.allowed_values.clear(),
        RuleChange::AllowValues(Some(more)) => {
            tag.allowed_values = tag.allowed_values.iter().chain(more).unique().cloned().collect();
        }
        RuleChange::ForbidValues(values) => {
            tag.allowed_values.retain(|value| !values.contains(value));
            if tag.allowed_values.is_empty() {
                return invalid("the tag would allow no value; UNSET ALLOWED_VALUES lets it have any".to_owned());
            }
        }
        RuleChange::UnsetMask(policy) => {
            let id = guard.take_into_use(edit, policy).await?.id;
            tag.masking_policy_ids.retain(|own| *own != id);
        }
        RuleChange::SetMask { policy: path, replaces } => {
            let new = guard.policy(&guard.take_into_use(edit, path).await?.id).await?;
            if new.function.parameters.len() != 1 {
                return invalid(format!("{path} has several parameters, and a tag gives it only its own column"));
            }
            let mut kept = Vec::new();
            for id in std::mem::take(&mut tag.masking_policy_ids) {
                let other = guard.policy(&id).await?;
                if other.function.returns != new.function.returns {
                    kept.push(id);
                } else if other.id != new.id && !replaces {
                    return invalid(format!(
                        "the tag has another policy for {}; add FORCE to replace it",
                        new.function.returns
                    ));
                } else {
                    guard.require_apply(&id).await?;
                }
            }
            tag.masking_policy_ids = kept.into_iter().chain([new.id.to_string()]).collect();
        }
    }
    Ok(())
}
