//! GRANT and REVOKE, and the grants that a new object starts with.

use calve_proto::store as pb;

use super::rights::{first_owner, grantee_of_role, grantee_of_user};
use super::roles::Hierarchy;
use super::{AccessError, Guard, Principal, Privileges, ids_of, invalid, users};
use crate::objects::derivation_of;
use crate::records::{ACCESS, ACCOUNT_ID, Edit, Reader, access_key};
use crate::{Catalog, Ident, ObjectKind, ObjectPath, Result};

/// Some 2,000 grants.
const MOST_BYTES: usize = 256 << 10;
/// How many objects one store transaction changes.
const BATCH: usize = 4;

#[derive(Debug, Clone)]
pub enum GranteeName {
    User(Ident),
    Role(Ident),
    /// A role, or failing that a user.
    Either(Ident),
}

#[derive(Debug, Clone)]
pub enum GrantOn {
    Account,
    Object(ObjectPath),
    /// Those of a kind that a database or schema holds now.
    All(ObjectKind, ObjectPath),
    /// Those that will be created in it.
    Future(ObjectKind, ObjectPath),
}

impl GranteeName {
    pub(super) async fn resolve(&self, reader: &Reader) -> Result<pb::Grantee> {
        let roles = Hierarchy::read(reader).await?;
        match self {
            Self::User(name) => Ok(grantee_of_user(&users::existing(reader, &name.value).await?)),
            Self::Role(name) => roles.existing(name).map(grantee_of_role),
            Self::Either(name) => match (roles.named(&name.value), users::read(reader, &name.value).await?) {
                (Some(role), _) => Ok(grantee_of_role(role)),
                (None, Some(user)) => Ok(grantee_of_user(&user)),
                (None, None) => Err(AccessError::NotFound(format!("role or user {name}")).into()),
            },
        }
    }
}

impl GrantOn {
    fn kind(&self) -> Option<ObjectKind> {
        match self {
            Self::Account => None,
            Self::Object(path) => Some(path.kind()),
            Self::All(kind, _) | Self::Future(kind, _) => Some(*kind),
        }
    }

    /// The ids of the records to change, once the caller is found to be allowed to.
    async fn ids(&self, guard: &Guard) -> Result<Vec<String>> {
        let (Self::Object(path) | Self::All(_, path) | Self::Future(_, path)) = self else {
            return guard.require_on_account(Privileges::ADMIN).await.map(|()| vec![ACCOUNT_ID.to_owned()]);
        };
        if let Self::All(kind, _) | Self::Future(kind, _) = self
            && (kind.depth() <= path.kind().depth() || matches!(path, ObjectPath::Global(..)))
        {
            return invalid(format!("a {} holds no {kind}", path.kind()));
        }
        let entries = guard.find(&guard.names, path, Privileges::ADMIN).await?;
        let mut ids = Vec::from_iter(ids_of(&entries).pop().map(str::to_owned));
        if let Some(id) = ids.first()
            && crate::temporary::is_temporary(&guard.names.object(id).await?.0)
        {
            return Err(crate::Error::Temporary { table: path.name().to_string(), what: "shared" });
        }
        if let Self::All(kind, _) = self {
            for depth in path.kind().depth() + 1..=kind.depth() {
                let wanted = if depth == kind.depth() { *kind } else { ObjectKind::Schema };
                let mut children = Vec::new();
                for id in &ids {
                    children.extend(guard.names.children_of_kind(id, wanted).await?);
                }
                ids = children.into_iter().map(|child| child.object_id).collect();
            }
        }
        Ok(ids)
    }
}

/// A record that says nothing is left out, which is what keeps a transaction of many new tables small.
pub(crate) fn save(edit: &mut Edit, id: &str, mut access: pb::Access) -> Result<()> {
    if prost::Message::encoded_len(&access) > MOST_BYTES {
        return invalid(format!(
            "an object may have {MOST_BYTES} bytes of grants and tags; grant to roles, not to users"
        ));
    }
    access.owner.take_if(|owner| *owner == first_owner());
    edit.put(&ACCESS, access_key(id), &access);
    Ok(())
}

impl Guard {
    /// Makes the holder the owner of a new object. It gets the future grants of the nearest parent that has any for
    /// its kind, and whatever else `access` has.
    pub(crate) async fn endow(
        &self,
        edit: &mut Edit,
        parents: &[&str],
        (id, kind): (&str, ObjectKind),
        mut access: pb::Access,
    ) -> Result<()> {
        access.owner = Some(self.rights.as_owner()).filter(|owner| *owner != first_owner());
        for parent in parents.iter().rev() {
            if access.grants.is_empty() {
                let future = self.access(parent).await?.grants.into_iter();
                let own = future.filter(|grant| grant.future_kind.as_deref() == Some(kind.word()));
                access.grants = own.map(|grant| pb::Grant { future_kind: None, ..grant }).collect();
            }
        }
        if access == pb::Access::default() { Ok(()) } else { save(edit, id, access) }
    }
}

impl Catalog {
    /// Grants privileges or revokes them; without any, all but ADMIN. Says on how many objects that changed something.
    pub async fn grant(
        &self,
        principal: &Principal,
        privileges: Option<Privileges>,
        (on, to): (&GrantOn, &GranteeName),
        is_granted: bool,
    ) -> Result<usize> {
        let (principal, possible) = (&principal.at_once(), Privileges::grantable_on(on.kind()));
        let all = if is_granted { possible.difference(Privileges::ADMIN | Privileges::CREATE) } else { possible };
        let privileges = privileges.unwrap_or(all);
        if let Some(misfit) = privileges.difference(possible).names().next() {
            let kind = on.kind().map_or("the account".to_owned(), |kind| format!("a {kind}"));
            let fits = possible.names().collect::<Vec<_>>().join(", ");
            return invalid(format!("{misfit} is not a privilege on {kind}, which has {fits}"));
        }
        let guard = self.guard_now(principal).await?;
        let (ids, grantee) = (on.ids(&guard).await?, to.resolve(&guard.reader).await?);
        let future_kind = if let GrantOn::Future(kind, _) = on { Some(kind.word().to_owned()) } else { None };
        let template = pb::Grant {
            grantee: Some(grantee),
            privilege: String::new(),
            future_kind,
            granted_ms: self.now_ms(),
            granted_by: principal.name().to_owned(),
        };
        let change = |access: &mut pb::Access| {
            for privilege in privileges.names() {
                let is_it = |grant: &pb::Grant| {
                    (&grant.grantee, &grant.future_kind) == (&template.grantee, &template.future_kind)
                        && grant.privilege == privilege
                };
                if !is_granted {
                    access.grants.retain(|grant| !is_it(grant));
                } else if !access.grants.iter().any(is_it) {
                    access.grants.push(pb::Grant { privilege, ..template.clone() });
                }
            }
        };
        self.change_access(principal, &ids, &change).await
    }

    /// Says how many objects changed hands.
    pub async fn grant_ownership(
        &self,
        principal: &Principal,
        (on, to): (&GrantOn, &GranteeName),
        keeps_grants: bool,
    ) -> Result<usize> {
        if matches!(on, GrantOn::Account | GrantOn::Future(..)) {
            return invalid("only objects that exist can be given away; grant ADMIN instead");
        }
        let principal = &principal.at_once();
        let guard = self.guard_now(principal).await?;
        let (ids, owner) = (on.ids(&guard).await?, to.resolve(&guard.reader).await?);
        let mut runs_as_owner = on.kind().is_some_and(ObjectKind::runs_as_owner);
        for id in &ids {
            runs_as_owner = runs_as_owner || derivation_of(&guard.names.object(id).await?.0).is_some();
        }
        if runs_as_owner && !guard.acts_as(&owner.id) {
            let reason = format!("it would run with the rights of {}, which the caller does not have", owner.name);
            return Err(AccessError::Refused(reason).into());
        }
        let change = |access: &mut pb::Access| {
            access.owner = Some(owner.clone()).filter(|owner| *owner != first_owner());
            access.grants.retain(|_| keeps_grants);
        };
        self.change_access(principal, &ids, &change).await
    }

    async fn change_access(
        &self,
        principal: &Principal,
        ids: &[String],
        change: &(dyn Fn(&mut pb::Access) + Sync),
    ) -> Result<usize> {
        let mut total = 0;
        for batch in ids.chunks(BATCH) {
            let changed = self.edit(principal, |mut edit| async move {
                let mut changed = 0;
                for id in batch {
                    let before = edit.access(id).await?;
                    let mut access = before.clone();
                    change(&mut access);
                    if access != before {
                        changed += 1;
                        save(&mut edit, id, access)?;
                    }
                }
                Ok((edit, changed))
            });
            total += changed.await?;
        }
        Ok(total)
    }
}
