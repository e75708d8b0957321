//! Roles, which are granted to users and to each other.

use std::collections::HashSet;

use calve_proto::store as pb;
use prost::Message;
use uuid::Uuid;

use super::{ADMIN, AccessError, GranteeName, Principal, Privileges, RoleChoice, invalid, is_same_name, users};
use crate::objects::checked_comment;
use crate::records::{Edit, ROLES, ROLES_KEY, Reader};
use crate::{Catalog, CreateMode, Ident, Result, View};

/// The ids of the two roles that always exist, which are also their names.
pub(super) const ACCOUNT_ADMIN: &str = "accountadmin";
pub(super) const PUBLIC: &str = "public";
/// Some 4,000 roles.
const MOST_BYTES: usize = 512 << 10;

pub(super) struct Hierarchy(pb::Roles);

impl Hierarchy {
    pub(super) async fn read(reader: &Reader) -> Result<Self> {
        let built_in = |name: &str| pb::Role { id: name.into(), name: name.into(), ..Default::default() };
        let first = || pb::Roles { roles: vec![built_in(ACCOUNT_ADMIN), built_in(PUBLIC)] };
        Ok(Self(reader.get(&ROLES, ROLES_KEY).await?.unwrap_or_else(first)))
    }

    pub(super) fn roles(&self) -> impl Iterator<Item = &pb::Role> {
        self.0.roles.iter()
    }

    pub(super) fn by_id(&self, id: &str) -> Option<&pb::Role> {
        self.roles().find(|role| role.id == id)
    }

    pub(super) fn named(&self, name: &str) -> Option<&pb::Role> {
        self.roles().find(|role| is_same_name(&role.name, name))
    }

    pub(super) fn existing(&self, name: &Ident) -> Result<&pb::Role> {
        Ok(self.named(&name.value).ok_or_else(|| AccessError::NotFound(format!("role {name}")))?)
    }

    /// Those of the roles that exist, with PUBLIC and all that they inherit.
    pub(super) fn closure<'a>(&'a self, ids: impl IntoIterator<Item = &'a String>) -> HashSet<String> {
        let mut pending: Vec<&str> = ids.into_iter().map(String::as_str).chain([PUBLIC]).collect();
        let mut all = HashSet::new();
        while let Some(id) = pending.pop() {
            if let Some(role) = self.by_id(id).filter(|role| all.insert(role.id.clone())) {
                pending.extend(role.role_ids.iter().map(String::as_str));
            }
        }
        all
    }

    fn save(mut self, edit: &mut Edit) -> Result<()> {
        if self.0.encoded_len() > MOST_BYTES {
            return invalid(format!("all roles together may have {MOST_BYTES} bytes, with their comments"));
        }
        self.0.roles.sort_by_cached_key(|role| role.name.to_lowercase());
        edit.put(&ROLES, ROLES_KEY.to_owned(), &self.0);
        Ok(())
    }

    fn remove(&mut self, name: &Ident) -> Result<()> {
        let id = self.existing(name)?.id.clone();
        if [ACCOUNT_ADMIN, PUBLIC].contains(&id.as_str()) {
            return invalid(format!("role {name} is built in, and cannot be dropped or replaced"));
        }
        self.0.roles.retain(|role| role.id != id);
        self.0.roles.iter_mut().for_each(|role| role.role_ids.retain(|granted| *granted != id));
        Ok(())
    }
}

/// Adds an id to a list or takes it out, and says whether that changed the list.
fn set_member(ids: &mut Vec<String>, id: &str, is_member: bool) -> bool {
    let was_member = ids.iter().any(|own| own == id);
    ids.retain(|own| own != id);
    ids.extend(is_member.then(|| id.to_owned()));
    was_member != is_member
}

impl Catalog {
    /// Runs a change to users or roles, which is an administrator's to make.
    pub(super) async fn administer<T, F>(&self, principal: &Principal, change: impl Fn(Edit) -> F) -> Result<T>
    where
        F: Future<Output = Result<(Edit, T)>>,
    {
        self.authorize(principal, Privileges::ADMIN).await?;
        self.edit(&principal.at_once(), change).await
    }

    /// Says whether it changed anything, as do the others here.
    pub async fn create_role(
        &self,
        principal: &Principal,
        name: &Ident,
        mode: CreateMode,
        comment: Option<String>,
    ) -> Result<bool> {
        name.check_length()?;
        let comment = &checked_comment(comment)?;
        self.administer(principal, |mut edit| async move {
            let mut all = Hierarchy::read(&edit.before).await?;
            match (all.named(&name.value), mode) {
                (None, _) => {}
                (Some(_), CreateMode::Create) => return Err(AccessError::AlreadyExists(format!("role {name}")).into()),
                (Some(_), CreateMode::IfNotExists) => return Ok((edit, false)),
                (Some(_), CreateMode::OrReplace) => all.remove(name)?,
            }
            let (id, created_ms, comment) = (Uuid::new_v4().simple().to_string(), self.now_ms(), comment.clone());
            all.0.roles.push(pb::Role { id, name: name.stored(), created_ms, comment, role_ids: Vec::new() });
            all.save(&mut edit).map(|()| (edit, true))
        })
        .await
    }

    /// Its grants stay in their records, and lead nowhere.
    pub async fn drop_role(&self, principal: &Principal, name: &Ident, if_exists: bool) -> Result<bool> {
        self.administer(principal, |mut edit| async move {
            let mut all = Hierarchy::read(&edit.before).await?;
            if if_exists && all.named(&name.value).is_none() {
                return Ok((edit, false));
            }
            all.remove(name)?;
            all.save(&mut edit).map(|()| (edit, true))
        })
        .await
    }

    /// Grants roles to a user or to another role, or revokes them.
    pub async fn grant_roles(
        &self,
        principal: &Principal,
        names: &[Ident],
        to: &GranteeName,
        is_granted: bool,
    ) -> Result<bool> {
        self.administer(principal, |mut edit| async move {
            let (mut all, mut changed) = (Hierarchy::read(&edit.before).await?, false);
            let ids = names.iter().map(|name| Ok(all.existing(name)?.id.clone())).collect::<Result<Vec<_>>>()?;
            if ids.iter().any(|id| id == PUBLIC) {
                return invalid("every user and role has PUBLIC, so it is neither granted nor revoked");
            }
            let grantee = to.resolve(&edit.before).await?;
            if grantee.is_user {
                let mut user = users::existing(&edit.before, &grantee.name).await?;
                if user.id == ADMIN && !is_granted && ids.iter().any(|id| id == ACCOUNT_ADMIN) {
                    return invalid("admin always has ACCOUNTADMIN");
                }
                user.role_ids.retain(|id| all.by_id(id).is_some());
                ids.iter().for_each(|id| changed |= set_member(&mut user.role_ids, id, is_granted));
                users::save(&mut edit, &user)?;
            } else {
                if is_granted && grantee.id != PUBLIC && all.closure(&ids).contains(&grantee.id) {
                    return invalid(format!("role {} would then be granted to itself", grantee.name));
                }
                for role in all.0.roles.iter_mut().filter(|role| role.id == grantee.id) {
                    ids.iter().for_each(|id| changed |= set_member(&mut role.role_ids, id, is_granted));
                }
                all.save(&mut edit)?;
            }
            Ok((edit, changed))
        })
        .await
    }
}

impl View {
    /// Those that the session could choose, or for a monitor of the account all.
    pub async fn roles(&self) -> Result<Vec<pb::Role>> {
        let (guard, sees_all) = (self.guard(), self.monitors_account().await?);
        let mut all = Hierarchy::read(&guard.reader).await?.0.roles;
        all.retain(|role| sees_all || guard.rights.available.contains(&role.id));
        Ok(all)
    }

    /// The choice of that role alone, if the session may make it.
    pub async fn choose_role(&self, name: &Ident) -> Result<RoleChoice> {
        let (rights, all) = (&self.guard().rights, Hierarchy::read(&self.guard().reader).await?);
        match all.named(&name.value).filter(|role| rights.available.contains(&role.id)) {
            Some(role) => Ok(RoleChoice { primary: Some(role.name.clone()), is_alone: true }),
            None => {
                let user = &rights.holder.name;
                Err(AccessError::Refused(format!("role {name} does not exist, or user {user} may not use it")).into())
            }
        }
    }
}
