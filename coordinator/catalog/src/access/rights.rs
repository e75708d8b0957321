//! The roles that a session, or an object's owner, has at one moment.

use std::collections::HashSet;

use calve_proto::store as pb;
use futures::future::try_join;

use super::roles::{ACCOUNT_ADMIN, Hierarchy, PUBLIC};
use super::{ADMIN, AccessError, Principal, is_same_name, users};
use crate::Result;
use crate::records::Reader;

#[derive(Debug)]
pub struct Rights {
    /// The user, or the owner in whose place something runs.
    pub(super) holder: pb::Grantee,
    /// The ids of those whose grants count.
    pub(super) grantees: HashSet<String>,
    /// The role that the session or the user has chosen.
    pub(super) primary: Option<pb::Grantee>,
    /// The ids of the roles that the session could choose.
    pub(super) available: HashSet<String>,
    roles: Vec<String>,
    current: String,
}

pub(super) fn grantee_of_role(role: &pb::Role) -> pb::Grantee {
    pb::Grantee { id: role.id.clone(), name: role.name.clone(), is_user: false }
}

pub(super) fn grantee_of_user(user: &pb::User) -> pb::Grantee {
    pb::Grantee { id: user.id.clone(), name: user.name.clone(), is_user: true }
}

/// The owner of whatever has no record that names another.
pub(super) fn first_owner() -> pb::Grantee {
    pb::Grantee { id: ADMIN.to_owned(), name: ADMIN.to_owned(), is_user: true }
}

impl Rights {
    /// A role that was chosen and has since been revoked counts for nothing.
    pub(super) async fn of(reader: &Reader, principal: &Principal) -> Result<Self> {
        if let Some(owner) = &principal.owner {
            return Box::pin(Self::in_place_of(reader, owner)).await;
        }
        let (user, all) = try_join(users::read(reader, principal.name()), Hierarchy::read(reader)).await?;
        let gone = || AccessError::Refused(format!("user {} does not exist, or is disabled", principal.name()));
        let user = user.filter(|user| !user.disabled).ok_or_else(gone)?;
        // An administrator could grant himself any role, and so may choose any.
        let choices = |held: &HashSet<String>| match held.contains(ACCOUNT_ADMIN) {
            true => all.roles().map(|role| role.id.clone()).collect(),
            false => held.clone(),
        };
        let mut held = all.closure(&user.role_ids);
        if let Some(name) = principal.restriction() {
            held = all.closure(all.named(name).map(|role| &role.id).filter(|id| choices(&held).contains(*id)));
        }
        let available = choices(&held);
        let wanted = principal.roles.primary.as_ref().or(principal.restriction()).or(user.default_role.as_ref());
        let choose = |name: &String| all.named(name).filter(|role| available.contains(&role.id));
        let primary = wanted.and_then(choose).or_else(|| principal.restriction().and_then(choose));
        // Without a role, what the token creates would be the user's, and a view would run with all his rights.
        if let Some(name) = principal.restriction().filter(|_| primary.is_none()) {
            return Err(
                AccessError::Refused(format!("the token is restricted to role {name}, which its user lacks")).into()
            );
        }
        let mut grantees = all.closure(primary.map(|role| &role.id));
        if !principal.roles.is_alone {
            grantees.extend(held);
            grantees.extend(principal.restriction().is_none().then(|| user.id.clone()));
        }
        let mut own = all.roles().filter(|role| user.role_ids.contains(&role.id) && grantees.contains(&role.id));
        let only = own.next().filter(|_| own.next().is_none());
        Ok(Self {
            holder: grantee_of_user(&user),
            roles: all.roles().filter(|role| grantees.contains(&role.id)).map(|role| role.name.clone()).collect(),
            current: primary.or(only).map_or(PUBLIC, |role| &role.name).to_owned(),
            primary: primary.map(grantee_of_role),
            grantees,
            available,
        })
    }

    /// As if the owner had signed in. Policies then go by its roles.
    async fn in_place_of(reader: &Reader, owner: &pb::Grantee) -> Result<Self> {
        let is_disabled = owner.is_user && users::read(reader, &owner.name).await?.is_some_and(|user| user.disabled);
        let gone = || AccessError::Refused(format!("the owner {} was dropped, or is disabled", owner.name));
        let rights = Self::of_owner(reader, owner).await?.filter(|_| !is_disabled).ok_or_else(gone)?;
        if owner.is_user {
            return Self::of(reader, &Principal::named(&owner.name)).await;
        }
        let all = Hierarchy::read(reader).await?;
        let roles = all.roles().filter(|role| rights.grantees.contains(&role.id)).map(|role| role.name.clone());
        Ok(Self { roles: roles.collect(), current: owner.name.clone(), primary: Some(owner.clone()), ..rights })
    }

    /// Nothing if the owner was dropped.
    pub(super) async fn of_owner(reader: &Reader, owner: &pb::Grantee) -> Result<Option<Self>> {
        let all = Hierarchy::read(reader).await?;
        let direct = match owner.is_user {
            true => {
                users::read(reader, &owner.name).await?.filter(|user| user.id == owner.id).map(|user| user.role_ids)
            }
            false => all.by_id(&owner.id).map(|role| vec![role.id.clone()]),
        };
        Ok(direct.map(|direct| Self {
            holder: owner.clone(),
            grantees: all.closure(&direct).into_iter().chain([owner.id.clone()]).collect(),
            primary: None,
            available: HashSet::new(),
            roles: Vec::new(),
            current: String::new(),
        }))
    }

    pub(super) fn is_admin(&self) -> bool {
        self.grantees.contains(ACCOUNT_ADMIN)
    }

    pub(crate) fn holder_name(&self) -> &str {
        &self.holder.name
    }

    pub(crate) fn holder_id(&self) -> &str {
        &self.holder.id
    }

    /// Who owns what the session creates.
    pub(crate) fn as_owner(&self) -> pb::Grantee {
        let role = self.primary.clone().filter(|role| role.id != ACCOUNT_ADMIN || self.holder.id != ADMIN);
        role.unwrap_or_else(|| self.holder.clone())
    }

    /// The names of all roles in force, inherited ones too.
    pub fn roles(&self) -> &[String] {
        &self.roles
    }

    pub fn has_role(&self, name: &str) -> bool {
        self.roles.iter().any(|own| is_same_name(own, name))
    }

    /// The chosen role, or else the user's only one, or else PUBLIC.
    pub fn current_role(&self) -> &str {
        &self.current
    }
}
