//! SHOW GRANTS, and where policies and tags are used.

use calve_proto::store as pb;

use super::rights::{first_owner, grantee_of_role, grantee_of_user};
use super::roles::Hierarchy;
use super::{GranteeName, Guard, Privileges, Protection, ids_of, users};
use crate::objects::refs;
use crate::records::{ACCESS, ACCESS_PREFIX, ACCOUNT_ID};
use crate::{Ident, ObjectPath, Result, View};

#[derive(Debug, Clone)]
pub enum GrantsOf {
    /// Those on an object, or on the account.
    On(Option<ObjectPath>),
    FutureIn(ObjectPath),
    To(GranteeName),
    /// Who has been granted a role.
    Role(Ident),
}

#[derive(Debug, Clone)]
pub struct GrantInfo {
    pub privilege: String,
    /// As SQL names the kind.
    pub kind: String,
    pub name: String,
    pub grantee: pb::Grantee,
    pub granted_ms: Option<i64>,
    pub granted_by: Option<String>,
}

/// An object that has policies or tags of its own.
pub struct Reference {
    pub path: ObjectPath,
    pub protection: Protection,
}

fn info(privilege: &str, kind: &str, name: &str, grantee: pb::Grantee) -> GrantInfo {
    let [privilege, kind, name] = [privilege, kind, name].map(str::to_owned);
    GrantInfo { privilege, kind, name, grantee, granted_ms: None, granted_by: None }
}

fn rows(path: Option<&ObjectPath>, access: pb::Access, are_future: bool) -> Vec<GrantInfo> {
    let (kind, name) = path.map_or(("ACCOUNT", String::new()), |path| (path.kind().word(), path.dotted()));
    let owner = path.filter(|_| !are_future).map(|_| access.owner.unwrap_or_else(first_owner));
    let grants = access.grants.into_iter().filter(|grant| grant.future_kind.is_some() == are_future);
    let grants = grants.map(|grant| GrantInfo {
        granted_ms: Some(grant.granted_ms),
        granted_by: Some(grant.granted_by),
        ..info(&grant.privilege, grant.future_kind.as_deref().unwrap_or(kind), &name, grant.grantee.unwrap_or_default())
    });
    owner.map(|owner| info("OWNERSHIP", kind, &name, owner)).into_iter().chain(grants).collect()
}

impl Guard {
    /// The records of the live objects that are `wanted`, each with its ids and its path. The account has neither.
    pub(super) async fn all_access(
        &self,
        wanted: &(dyn Fn(&pb::Access) -> bool + Sync),
    ) -> Result<Vec<(Vec<String>, Option<ObjectPath>, pb::Access)>> {
        let mut found = Vec::new();
        for entry in self.reader.list(ACCESS_PREFIX, None).await? {
            let (id, access) = (entry.key.trim_start_matches(ACCESS_PREFIX), ACCESS.decode(&entry)?);
            if !wanted(&access) {
                continue;
            } else if id == ACCOUNT_ID {
                found.push((Vec::new(), None, access));
            } else if let Some((ids, path)) = self.reader.place_of(id).await? {
                found.push((ids, Some(path), access));
            }
        }
        Ok(found)
    }
}

impl View {
    /// Who does not monitor the object sees only the grants that count for him.
    pub async fn grants(&self, of: &GrantsOf) -> Result<Vec<GrantInfo>> {
        let (guard, roles) = (self.guard(), Hierarchy::read(&self.guard().reader).await?);
        let found = match of {
            GrantsOf::On(None) => self.shown(&[], rows(None, guard.access(ACCOUNT_ID).await?, false)).await?,
            GrantsOf::On(Some(path)) | GrantsOf::FutureIn(path) => {
                let entries = guard.find(&guard.names, path, Privileges::ANY).await?;
                let (ids, path) = (ids_of(&entries), path.as_stored(&entries));
                let access = guard.access(ids.last().copied().unwrap_or_default()).await?;
                self.shown(&ids, rows(Some(&path), access, matches!(of, GrantsOf::FutureIn(_)))).await?
            }
            GrantsOf::To(name) => self.grants_to(name, &roles).await?,
            GrantsOf::Role(name) => {
                self.authorize(Privileges::MONITOR).await?;
                let (role, users) = (roles.existing(name)?, users::all(&guard.reader).await?);
                let users = users.iter().filter(|user| user.role_ids.contains(&role.id)).map(grantee_of_user);
                let above = roles.roles().filter(|other| other.role_ids.contains(&role.id)).map(grantee_of_role);
                above.chain(users).map(|grantee| info("USAGE", "ROLE", &role.name, grantee)).collect()
            }
        };
        let mut live = Vec::new();
        for grant in found {
            let pb::Grantee { id, name, is_user } = &grant.grantee;
            let exists = match is_user {
                true => users::read(&guard.reader, name).await?.is_some_and(|user| user.id == *id),
                false => roles.by_id(id).is_some(),
            };
            live.extend(exists.then_some(grant));
        }
        Ok(live)
    }

    async fn shown(&self, ids: &[&str], mut grants: Vec<GrantInfo>) -> Result<Vec<GrantInfo>> {
        let sees_all = self.guard().held(ids).await?.contains(Privileges::MONITOR);
        grants.retain(|grant| sees_all || self.guard().acts_as(&grant.grantee.id));
        Ok(grants)
    }

    async fn grants_to(&self, name: &GranteeName, roles: &Hierarchy) -> Result<Vec<GrantInfo>> {
        let (guard, rights) = (self.guard(), &self.guard().rights);
        let grantee = name.resolve(&guard.reader).await;
        if !grantee.as_ref().is_ok_and(|it| it.id == rights.holder.id || rights.available.contains(&it.id)) {
            self.authorize(Privileges::MONITOR).await?;
        }
        let grantee = grantee?;
        let role_ids = match roles.by_id(&grantee.id) {
            Some(role) => role.role_ids.clone(),
            None => users::existing(&guard.reader, &grantee.name).await?.role_ids,
        };
        let granted = role_ids.iter().filter_map(|id| roles.by_id(id));
        let mut found: Vec<_> = granted.map(|role| info("USAGE", "ROLE", &role.name, grantee.clone())).collect();
        let names_it = |access: &pb::Access| {
            access.grants.iter().flat_map(|grant| &grant.grantee).chain(&access.owner).any(|it| *it == grantee)
        };
        let mut on_objects = Vec::new();
        for (_, path, access) in guard.all_access(&names_it).await? {
            on_objects.extend(rows(path.as_ref(), access, false).into_iter().filter(|row| row.grantee == grantee));
        }
        on_objects.sort_by(|a, b| a.name.cmp(&b.name));
        found.extend(on_objects);
        Ok(found)
    }

    /// Those in a database that the caller may see.
    pub async fn references(&self, database: &Ident) -> Result<Vec<Reference>> {
        let (guard, database_id, mut found) = (self.guard(), self.database(database).await?.id, Vec::new());
        let has_any = |it: &pb::Access| !it.tags.is_empty() || !it.masks.is_empty() || it.row_filter.is_some();
        for (ids, path, _) in guard.all_access(&has_any).await? {
            let ids = refs(&ids);
            if let Some(path) = path.filter(|_| ids.first() == Some(&database_id.as_str()))
                && guard.held(&ids).await?.contains(Privileges::ANY)
            {
                found.push(Reference { path, protection: guard.protection(&ids[ids.len() - 1..]).await? });
            }
        }
        found.sort_by_cached_key(|reference| reference.path.dotted());
        Ok(found)
    }
}
