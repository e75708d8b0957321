//! Creates, alters and verifies external volumes and catalog integrations, and keeps those in use from being dropped.

use std::collections::BTreeMap;
use std::sync::Arc;

use calve_proto::store as pb;
use calve_proto::store::catalog_object::Kind;
use calve_proto::store::connection::To;
use calve_storage::{STEPS, is_within};
use uuid::Uuid;

use super::registry::{CONNECTIONS, Connected};
use super::secrets::secrets_of;
use super::{Ties, refuse};
use crate::access::Guard;
use crate::objects::{Newcomer, checked_comment, new_object, put, table_part};
use crate::parameters::{SYNC, VOLUME};
use crate::records::{
    ACCOUNT, ACCOUNT_KEY, CHILD_ADDED, Edit, OBJECT, OBJECTS, Reader, child_added_key, kind_of, object_key,
};
use crate::{Catalog, CreateMode, Error, Ident, ObjectKind, ObjectPath, Principal, Privileges, Result, View};

const MOST_BYTES: usize = 64 << 10;

/// A location's name, and how each step went that was tried there.
pub type Verified = (String, Vec<(&'static str, Option<Result<(), String>>)>);

/// Conflicts with a drop of the connection.
async fn take_into_use(edit: &mut Edit, id: &str) -> Result<()> {
    if edit.get(&OBJECT, &object_key(id)).await?.is_none() {
        return refuse("the external volume or catalog integration that it needs was dropped".to_owned());
    }
    edit.put(&CHILD_ADDED, child_added_key(id), &pb::ChildAdded {});
    Ok(())
}

/// For an object that gets a name, or other ties.
pub(crate) async fn note_ties(edit: &mut Edit, object: &pb::CatalogObject) -> Result<()> {
    let ties = Ties::of(object);
    if ties.connection.is_some() {
        edit.put(&CHILD_ADDED, child_added_key(CONNECTIONS), &pb::ChildAdded {});
    }
    if !ties.integration_id().is_empty() {
        take_into_use(edit, ties.integration_id()).await?;
    }
    // A table that comes back after its volume was dropped is reached through whichever is around it now.
    if !ties.volume_id.is_empty() && edit.get(&OBJECT, &object_key(&ties.volume_id)).await?.is_some() {
        take_into_use(edit, &ties.volume_id).await?;
    }
    Ok(())
}

/// For an object that is dropped. A connection must be unused, and its tombstone keeps no secret.
pub(crate) async fn release_connection(edit: &mut Edit, object: &mut pb::CatalogObject) -> Result<()> {
    let path = ObjectPath::from_names(kind_of(object), [&object.name]);
    let Some(Kind::Connection(own)) = &mut object.kind else { return Ok(()) };
    own.sealed.clear();
    edit.put(&CHILD_ADDED, child_added_key(CONNECTIONS), &pb::ChildAdded {});
    check_unused(&edit.before, (&object.id, &path), None).await
}

/// With `within`, only the tables there count.
async fn check_unused(reader: &Reader, (id, path): (&str, &ObjectPath), within: Option<&str>) -> Result<()> {
    reader.entry(&child_added_key(id)).await?;
    let (reader, name) = (reader.aside(), path.name().stored());
    let parameter = if path.kind() == ObjectKind::ExternalVolume { &VOLUME } else { &SYNC };
    let is_default = |set: &[pb::ParameterValue]| {
        within.is_none() && set.iter().any(|set| set.name == parameter.name && set.value == name)
    };
    let used_by = |user: &dyn std::fmt::Display| {
        let what = within.map_or_else(|| path.to_string(), |url| format!("the location {url} of {path}"));
        refuse(format!("{what} is in use by {user}; drop or change that first"))
    };
    if is_default(&reader.get(&ACCOUNT, ACCOUNT_KEY).await?.unwrap_or_default().parameters) {
        return used_by(&format!("the account, as its {}", parameter.name));
    }
    for entry in reader.list(OBJECTS, None).await? {
        let (object, mut places) = (OBJECT.decode(&entry)?, Vec::new());
        let (ties, mut is_synced) = (Ties::of(&object), false);
        if let Ok(table) = table_part(&object) {
            places.extend(table.roots.iter().map(|root| &root.location).chain([&table.metadata_location]));
            is_synced = parameter.name == SYNC.name && table.catalog_sync.as_ref() == Some(&name);
        }
        let is_there = within.is_none_or(|url| places.iter().any(|place| is_within(place, url)));
        let is_tied = (ties.volume_id == id || ties.integration_id() == id) && is_there;
        if (is_tied || is_synced || is_default(&object.parameters))
            && let Some((_, user)) = reader.place_of(&object.id).await?
        {
            return used_by(&user);
        }
    }
    Ok(())
}

impl Catalog {
    /// A location decides by itself how it is reached, so two volumes must agree on what a URL means.
    async fn checked_connection(&self, edit: &Edit, path: &ObjectPath, new: &pb::Connection) -> Result<Kind> {
        if prost::Message::encoded_len(new) > MOST_BYTES {
            return Err(Error::DefinitionLength(path.to_string(), MOST_BYTES));
        }
        self.registry_at(&edit.before).await?;
        let (registry, none) = (self.registry(), Vec::new());
        let locations = if let Some(To::Volume(volume)) = &new.to { &volume.locations } else { &none };
        let others = registry.all.iter().filter(|it| it.path.name().stored() != path.name().stored());
        let known = others.flat_map(|it| it.locations().iter().map(|way| (&it.path, way)));
        let known: Vec<_> = known.chain(locations.iter().map(|way| (path, way))).collect();
        for way in locations {
            if is_within(&way.url, self.warehouse()) {
                return refuse(format!("{} lies in the warehouse, and a volume is for storage outside it", way.url));
            }
            let overlaps = |it: &pb::StorageLocation| is_within(&it.url, &way.url) || is_within(&way.url, &it.url);
            if let Some((holder, other)) = known.iter().find(|(_, it)| overlaps(it) && it.endpoint != way.endpoint) {
                let (url, other) = (&way.url, &other.url);
                return refuse(format!(
                    "{url} overlaps {other} of {holder}, which has another endpoint; tables name their files by URL alone"
                ));
            }
        }
        Ok(Kind::Connection(self.seal(new.clone()).await?))
    }

    /// Says whether it changed anything. Nothing is contacted.
    pub async fn create_connection(
        &self,
        principal: &Principal,
        (path, mode): (&ObjectPath, CreateMode),
        connection: &pb::Connection,
        comment: Option<String>,
    ) -> Result<bool> {
        path.check_new()?;
        let (principal, comment) = (&principal.at_once(), &checked_comment(comment)?);
        let created = self.edit(principal, |mut edit| async move {
            self.guard(principal, &edit.before).await?.parents_of_new(&edit.before, path).await?;
            let kind = self.checked_connection(&edit, path, connection).await?;
            let object = new_object(kind, &edit.before.parent_id(path).await?, comment.clone());
            self.enter(&mut edit, principal, Newcomer::new(path, mode, object)).await.map(|()| (edit, true))
        });
        mode.allow_taken(created.await)
    }

    /// `change` sees the secrets, and may say why it cannot be made.
    pub async fn alter_connection(
        &self,
        principal: &Principal,
        path: &ObjectPath,
        change: &(dyn Fn(&mut pb::Connection) -> Result<(), String> + Sync),
    ) -> Result<()> {
        let principal = &principal.at_once();
        self.edit(principal, |mut edit| async move {
            let guard = self.guard(principal, &edit.before).await?;
            guard.require_on_account(Privileges::USE_LOCATION).await?;
            let mut object = guard.object(&edit.before, path, Privileges::ADMIN).await?;
            let Some(Kind::Connection(own)) = &object.kind else { return Err(Error::Dropped(path.clone())) };
            // After the key was lost, the secrets can be given again.
            let opened = self.unseal(own).await;
            let mut next = opened.clone().unwrap_or_else(|_| own.shown.clone().unwrap_or_default());
            change(&mut next).or_else(refuse)?;
            if secrets_of(&mut next).any(|secret| secret == pb::Keys::HIDDEN) {
                opened?;
            }
            let (known, path) = (self.connected(&object.id)?, &ObjectPath::from_names(path.kind(), [&object.name]));
            for way in known.locations() {
                if !matches!(&next.to, Some(To::Volume(it)) if it.locations.iter().any(|it| it.url == way.url)) {
                    check_unused(&edit.before, (&object.id, path), Some(&way.url)).await?;
                }
            }
            object.kind = Some(self.checked_connection(&edit, path, &next).await?);
            note_ties(&mut edit, &object).await?;
            put(&mut edit, &object);
            Ok((edit, ()))
        })
        .await
    }

    /// One that may be used. Its name stands in a string, and so matches in any case unless it is in double quotes.
    pub(crate) async fn usable(&self, guard: &Guard, kind: ObjectKind, name: &str) -> Result<Arc<Connected>> {
        let quoted = name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
        let find = async |name| guard.object(&guard.reader, &ObjectPath::Global(kind, name), Privileges::USAGE).await;
        let object = match find(Ident::exact(quoted.unwrap_or(name))).await {
            Err(Error::NotFound(_)) if quoted.is_none() => find(Ident::unquoted(name)).await?,
            found => found?,
        };
        self.connected(&object.id)
    }

    /// Gives the stored name of the integration that tables are to be published to.
    pub(crate) async fn start_syncing(&self, edit: &mut Edit, guard: &Guard, name: &str) -> Result<String> {
        let found = self.usable(guard, ObjectKind::CatalogIntegration, name).await?;
        if found.integration().source() != pb::integration::Source::IcebergRest {
            return refuse(format!("CATALOG_SYNC needs an Iceberg REST catalog, which {} is not", found.path));
        }
        crate::pipelines::schedule(edit, &found.id);
        take_into_use(edit, &found.id).await.map(|()| found.path.name().stored())
    }

    /// The same parameters, with the stored names of the connections that they take into use.
    pub(crate) async fn connect_parameters(
        &self,
        edit: &mut Edit,
        guard: &Guard,
        parameters: &BTreeMap<String, Option<String>>,
    ) -> Result<BTreeMap<String, Option<String>>> {
        let mut connected = parameters.clone();
        for (name, value) in &mut connected {
            let Some(value) = value.as_mut().filter(|value| !value.is_empty()) else { continue };
            if name.eq_ignore_ascii_case(SYNC.name) {
                *value = self.start_syncing(edit, guard, value).await?;
            } else if name.eq_ignore_ascii_case(VOLUME.name) {
                let volume = self.usable(guard, ObjectKind::ExternalVolume, value).await?;
                take_into_use(edit, &volume.id).await?;
                *value = volume.path.name().stored();
            }
        }
        Ok(connected)
    }
}

impl View {
    /// Tries each of a volume's locations. Nothing is written unless the volume allows it.
    pub async fn verify_volume(&self, name: &str) -> Result<Vec<Verified>> {
        let catalog = self.catalog();
        let volume = catalog.usable(self.guard(), ObjectKind::ExternalVolume, name).await?;
        let probe = volume.allows_writes().then(|| format!(".calve-verify-{}", Uuid::new_v4()));
        let tries = volume.mounted().map(async |mounted| {
            let name = mounted.way.name.clone();
            let verdicts = catalog.storage().verify(catalog.warehouse(), mounted, probe.as_deref()).await;
            (name, STEPS.into_iter().zip(verdicts).collect())
        });
        Ok(futures::future::join_all(tries.collect::<Vec<_>>()).await)
    }

    /// How many namespaces a catalog has at its top, which shows that it answers and lets Calve in.
    pub async fn verify_integration(&self, name: &str) -> Result<usize> {
        let found = self.catalog().usable(self.guard(), ObjectKind::CatalogIntegration, name).await?;
        Ok(found.client(self.catalog().storage())?.namespaces(&[]).await?.len())
    }
}
